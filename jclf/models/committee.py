"""`Committee`: the mean of several trained models' probabilities."""

from dataclasses import dataclass
from typing import Any

from jclf.data.wording import counted
from jclf.errors import InputError
from jclf.models.mixture import Mixture, Part
from jclf.models.settings import require_count
from jclf.models.trainable import Trainable
from jclf.training.examples import Shape


@dataclass(frozen=True, repr=False)
class Committee(Mixture):
    """Train each of `members` with the seeds 0 to `size` − 1, and average their probabilities.

    Networks from different seeds err on different rows, so their mean is better than any one. In a sweep it costs
    nothing for the runs that the sweep has anyway.

    Attributes:
        members: A model, or several.
    """

    size: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.members or any(isinstance(member, Mixture) for member in self.members):
            raise InputError(f"A committee is made of models such as jclf.MLP(), not {list(self.members)!r}.")
        require_count(self, "size")

    @property
    def parts(self) -> list[Part]:
        return [(member, seed) for member in self.members for seed in range(self.size if member.uses_seed else 1)]

    @property
    def votes(self) -> list[float]:
        return [1] * len(self.parts)

    @property
    def settings(self) -> dict[str, Any]:
        return {"size": self.size}

    def to_json(self) -> dict[str, Any]:
        members = [member.to_json() for member in self.members]
        return {"kind": "Committee", "settings": {"members": members, "size": self.size}}

    @property
    def plain_name(self) -> str:
        if len(self.members) == 1:
            return f"{len(self.parts)} × {self.members[0].plain_name}"
        cycles = {member.settings.get("cycles") for member in self.members}
        length = counted(cycles.pop() or 0, "cycle") if len(cycles) == 1 and None not in cycles else ""
        return self._named(f"Committee of {len(self.parts)} models", length)

    def in_words(self, shape: Shape) -> str:
        what = "small neural networks" if all(isinstance(member, Trainable) for member in self.members) else "models"
        return f"the average of {len(self.parts)} {what}, with {self.complexity(shape):,.0f} weights in all"

    def __repr__(self) -> str:
        return f"Committee({', '.join(f'{self.size if m.uses_seed else 1} x {m.brief}' for m in self.members)})"
