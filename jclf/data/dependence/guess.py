"""The one form of every guess about the rows, and what guesses are made from.

A rule may raise a suspicion, by comparing the table with honest data of its shape. Unless the case is plain, a cheap
model then tries both readings (`consequence.py`), and only a suspicion that changes the answer is acted on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float, Int, Num

from jclf.data.schema import Schema

Codes = Int[np.ndarray, " rows"]
"""Equal for the rows that belong together."""
ROW_GUESSES = ("copies", "near_copies", "sequence", "subjects", "made_up")


@dataclass(frozen=True)
class Guess:
    kind: str
    """One of `ROW_GUESSES`, or "serial"."""
    suspected: str
    evidence: str
    action: str | None
    """What is done about it, if anything is."""
    flag: str
    """How the user settles it."""
    matters: bool
    """Whether the answer depends on it. Then it is a finding, and otherwise a note."""

    def __str__(self) -> str:
        return f"{self.suspected}: {self.evidence}. {self.action or 'Nothing was done about it.'} {self.flag}"


def to_turn_off(kind: str, wish: str) -> str:
    return f"{wish}, pass --no-guess {kind}, or --independent-rows for no such guess at all (also keywords in Python)."


@dataclass(frozen=True)
class Rows:
    """The parts of a `Dataset` that guesses look at."""

    schema: Schema
    x: Num[np.ndarray, "rows columns"]
    y: Codes
    names: np.ndarray
    groups: Codes | None = None
    ids: Mapping[str, Codes] = field(default_factory=dict)
    """The columns that were left out as ids or text."""
    timelines: Mapping[str, Float[np.ndarray, " rows"]] = field(default_factory=dict)
    pretrained: Float[np.ndarray, "rows 768"] | None = None
    files: np.ndarray | None = None
    texts: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Int[np.ndarray, " some"]) -> Rows:
        """`rows` are in rising order."""
        if len(rows) == len(self):
            return self
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows],
            names=self.names[rows],
            groups=None if self.groups is None else self.groups[rows],
            ids={name: codes[rows] for name, codes in self.ids.items()},
            timelines={name: moments[rows] for name, moments in self.timelines.items()},
            pretrained=None if self.pretrained is None else self.pretrained[rows],
            files=None if self.files is None else self.files[rows],
            texts={name: own[rows] for name, own in self.texts.items()},
        )
