"""`Committee`: the mean of several trained models' probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jclf.errors import InputError
from jclf.models.candidate import Candidate, Context, Fit, History, Params, Probabilities
from jclf.models.examples import Encoded, Examples, Shape


@dataclass(frozen=True, repr=False)
class Committee(Candidate):
    """Train each of `members` with the seeds 0 to `size` − 1, and average their probabilities.

    Networks from different seeds err on different rows, so their mean is better than any one. In a sweep it costs
    nothing for the runs that the sweep has anyway.

    Attributes:
        members: A model, or several that prepare their rows alike.
    """

    members: Any
    size: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        members = tuple(self.members) if isinstance(self.members, list | tuple) else (self.members,)
        if not members or not all(isinstance(member, Candidate) and not member.parts for member in members):
            raise InputError(f"A committee is made of models such as jclf.MLP(), not {self.members!r}.")
        if len({member.preparation for member in members}) > 1:
            raise InputError("The members of a committee must prepare their rows alike. Give them the same scale.")
        if (self.scale, self.class_weight) != ("auto", None):
            raise InputError("Give scale and class_weight to the members of a committee.")
        object.__setattr__(self, "members", members)
        self._require_count("size")

    @property
    def parts(self) -> list[tuple[Candidate, int]]:
        return [(member, seed) for member in self.members for seed in range(self.size if member.uses_seed else 1)]

    @property
    def preparation(self) -> str:
        return self.members[0].preparation

    @property
    def memorises(self) -> bool:
        return any(member.memorises for member in self.members)

    @property
    def described(self) -> dict[str, Any]:
        return {"size": self.size}

    @property
    def setting_names(self) -> list[str]:
        return ["members", "size"]

    def complexity(self, shape: Shape) -> float:
        return sum(member.complexity(shape) for member, _ in self.parts)

    def check(self, shape: Shape, train_rows: int) -> None:
        for member in self.members:
            member.check(shape, train_rows)

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        """Its seeds are fixed, so the key plays no part."""
        fits = [member.fit(train, jax.random.key(seed), context) for member, seed in self.parts]
        params = {f"{index}/{name}": value for index, fit in enumerate(fits) for name, value in fit.params.items()}
        return Fit(params, joint_history([fit.history for fit in fits]))

    def probabilities(self, params: Params, x: Encoded) -> Probabilities:
        return np.mean([member.probabilities(own, x) for member, own in self.trained_parts(params)], axis=0)

    def apply(self, params: Params, x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        return sum(member.apply(own, x) for member, own in self.trained_parts(params)) / len(self.parts)

    def trained_parts(self, params: Params) -> Iterator[tuple[Candidate, Params]]:
        for index, (member, _) in enumerate(self.parts):
            prefix = f"{index}/"
            yield member, {name.removeprefix(prefix): v for name, v in params.items() if name.startswith(prefix)}

    def to_json(self) -> dict[str, Any]:
        members = [member.to_json() for member in self.members]
        return {"kind": "Committee", "settings": {"members": members, "size": self.size}}

    def __repr__(self) -> str:
        return f"Committee({self.size} x {' + '.join(map(repr, self.members))})"


def joint_history(histories: list[History]) -> History:
    """The first member's curves. A committee has diverged if any member has, and collapsed only if all have."""
    statuses = [history.status for history in histories]
    sound = next((status for status in statuses if status != "collapsed"), "collapsed")
    return histories[0]._replace(status="diverged" if "diverged" in statuses else sound)
