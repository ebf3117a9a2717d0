"""`Committee`: the mean of several trained models' probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jclf.data.archive import json_array, read_json_array
from jclf.data.encoding import Encoding, encode, encode_with
from jclf.errors import InputError
from jclf.models.built_in import BuiltIn
from jclf.models.candidate import Fit
from jclf.models.own import as_built_in
from jclf.models.settings import require_count
from jclf.models.trainable import Trainable
from jclf.training.examples import Encoded, Examples, Probabilities, Shape
from jclf.training.history import History
from jclf.training.job import Context
from jclf.training.memo import Params
from jclf.training.workers import in_parallel

Shares = TypeVar("Shares", np.ndarray, Array)


@dataclass(frozen=True, repr=False)
class Committee(BuiltIn):
    """Train each of `members` with the seeds 0 to `size` − 1, and average their probabilities.

    Networks from different seeds err on different rows, so their mean is better than any one. In a sweep it costs
    nothing for the runs that the sweep has anyway.

    Attributes:
        members: A model, or several.
    """

    members: Any
    size: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        members = tuple(map(as_built_in, self.members if isinstance(self.members, list | tuple) else [self.members]))
        if not members or not all(isinstance(member, BuiltIn) and not member.parts for member in members):
            raise InputError(f"A committee is made of models such as jclf.MLP(), not {self.members!r}.")
        if (self.scale, self.class_weight) != ("auto", None):
            raise InputError("Give scale and class_weight to the members of a committee.")
        object.__setattr__(self, "members", members)
        require_count(self, "size")

    @property
    def parts(self) -> list[tuple[BuiltIn, int]]:
        return [(member, seed) for member in self.members for seed in range(self.size if member.uses_seed else 1)]

    def joint_probabilities(self, of_parts: Sequence[Shares]) -> Shares:
        """Whether the parts were trained by `fit`, or are a sweep's runs."""
        return sum(of_parts[1:], of_parts[0]) / len(of_parts)

    def joint_history(self, of_parts: Sequence[History]) -> History:
        """The first member's curves. A committee has diverged if any member has, and collapsed only if all have."""
        statuses = [history.status for history in of_parts]
        sound = next((status for status in statuses if status != "collapsed"), "collapsed")
        return of_parts[0]._replace(status="diverged" if "diverged" in statuses else sound)

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        """Its seeds are fixed, so the key plays no part."""
        prepared = {kind: train.prepared_as(kind) for kind in {member.preparation for member in self.members}}

        def fit_part(part: tuple[BuiltIn, int]) -> Fit:
            member, seed = part
            own = prepared[member.preparation]
            params, history = member.fit(own, jax.random.key(seed), context)
            return Fit(params | {"encoding": json_array(own.encoding.to_json())}, history)

        fits = in_parallel(fit_part, self.parts)
        params = {f"{index}/{name}": value for index, fit in enumerate(fits) for name, value in fit.params.items()}
        return Fit(Params(params), self.joint_history([fit.history for fit in fits]))

    def probabilities(self, params: Params, x: Encoded) -> Probabilities:
        encoded, parts = cache(lambda encoding: encode(encoding, x)), self.trained_parts(params)
        return self.joint_probabilities([member.probabilities(own, encoded(how)) for member, own, how in parts])

    def apply(self, params: Params, x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        parts = self.trained_parts(params)
        return self.joint_probabilities([member.apply(own, encode_with(jnp, how, x)) for member, own, how in parts])

    def trained_parts(self, params: Params) -> list[tuple[BuiltIn, Params, Encoding]]:
        def part(index: int, member: BuiltIn) -> tuple[BuiltIn, Params, Encoding]:
            own = Params({name.partition("/")[2]: v for name, v in params.items() if name.startswith(f"{index}/")})
            return member, own, Encoding.from_json(read_json_array(own.pop("encoding")))

        return params.memo.get(self, lambda: [part(index, member) for index, (member, _) in enumerate(self.parts)])

    def identified(self, shape: Shape) -> Self:
        return self._knowing(members=tuple(member.identified(shape) for member in self.members))

    def check(self, shape: Shape, train_rows: int) -> None:
        for member in self.members:
            member.check(shape, train_rows)

    def complexity(self, shape: Shape) -> float:
        return sum(member.complexity(shape) for member, _ in self.parts)

    @property
    def preparation(self) -> str:
        """Each member prepares the rows in its own way, and keeps that encoding among its parameters."""
        return "raw"

    @property
    def can_be_saved(self) -> bool:  # type: ignore[override]
        return all(member.can_be_saved for member in self.members)

    @property
    def memorises(self) -> bool:
        return any(member.memorises for member in self.members)

    @property
    def settings(self) -> dict[str, Any]:
        return {"size": self.size}

    def to_json(self) -> dict[str, Any]:
        members = [member.to_json() for member in self.members]
        return {"kind": "Committee", "settings": {"members": members, "size": self.size}}

    def in_words(self, shape: Shape) -> str:
        what = "small neural networks" if all(isinstance(member, Trainable) for member in self.members) else "models"
        return f"the average of {len(self.parts)} {what}, with {self.complexity(shape):,.0f} weights in all"

    def __repr__(self) -> str:
        return f"Committee({', '.join(f'{self.size if m.uses_seed else 1} x {m.brief}' for m in self.members)})"
