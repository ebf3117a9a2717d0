"""`Blend`: a weighted mean of a few candidates' probabilities. `selection.blending` chooses them and their weights."""

import math
import numbers
from dataclasses import dataclass, field
from typing import Any, Self

from jclf.data.wording import counted
from jclf.errors import InputError
from jclf.models.mixture import Mixture, Part
from jclf.training.examples import Shape


@dataclass(frozen=True, repr=False)
class Blend(Mixture):
    """In a sweep, `Blend()` picks a few of the other candidates and weighs them by their held-out probabilities.

    It trains nothing of its own. Its score there comes from rows that did not choose the weights.

    Attributes:
        members: The candidates to pick from, if not all the others. Each is trained with seed 0.
        weights: One for each member, to leave nothing to choose.
        picked_from: Set by a sweep. In another sweep it picks from these again, as its weights have seen the rows.
    """

    members: Any = ()
    weights: Any = None
    picked_from: tuple = field(default=(), kw_only=True, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(isinstance(member, Blend) for member in self.members):
            raise InputError("A blend cannot hold another blend. Give it that one's members.")
        if self.weights is None:
            return
        weights = tuple(self.weights) if hasattr(self.weights, "__iter__") else (self.weights,)
        are_numbers = all(isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf for weight in weights)
        if not (are_numbers and 0 < len(weights) == len(self.members)):
            raise InputError(f"A blend takes a weight above 0 for each of its members, not {self.weights!r}.")
        object.__setattr__(self, "weights", tuple(map(float, weights)))

    @property
    def is_settled(self) -> bool:
        return self.weights is not None

    @property
    def shares(self) -> dict[Any, float]:
        """Each member's part of the whole."""
        weights, shares = self.weights or [1.0] * len(self.members), dict.fromkeys(self.members, 0.0)
        for member, weight in zip(self.members, weights, strict=True):
            shares[member] += weight / sum(weights)
        return shares

    @property
    def parts(self) -> list[Part]:
        return list(self._by_part)

    @property
    def votes(self) -> list[float]:
        return list(self._by_part.values())

    @property
    def _by_part(self) -> dict[Part, float]:
        """A network may be in it both alone and in a committee. It is trained once."""
        votes: dict[Part, float] = {}
        for member, share in self.shares.items():
            parts = member.singles
            for part in parts:
                votes[part] = votes.get(part, 0) + share / len(parts)
        return votes

    def unsettled(self) -> Self:
        """With any choice that a sweep made for it undone."""
        return type(self)(self.picked_from) if self.picked_from else self

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def to_json(self) -> dict[str, Any]:
        members = [member.to_json() for member in self.members]
        settings = {"members": members, "weights": self.weights and list(self.weights)}
        return {"kind": "Blend", "settings": settings, "was_chosen": bool(self.picked_from)}

    @property
    def plain_name(self) -> str:
        return f"Blend of {counted(len(self.shares), 'model')}" if self.is_settled else "Blend"

    def in_words(self, shape: Shape) -> str:
        members = (f"{member.plain_name} ({share:.0%})" for member, share in self.shares.items())
        return f"a weighted average of these: {'; '.join(members)}"

    def __repr__(self) -> str:
        if not self.is_settled:
            return "Blend()"
        return f"Blend({', '.join(f'{share:.0%} {member.kind}' for member, share in self.shares.items())})"
