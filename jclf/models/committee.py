"""`Committee`: the mean of several trained models' probabilities."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jclf.core.devices import cores
from jclf.data.encoding import Encoding, encode, encode_with
from jclf.errors import InputError
from jclf.models.archive import json_array, read_json_array
from jclf.models.candidate import Candidate, Context, Fit, History, Params, Probabilities
from jclf.models.examples import Encoded, Examples, Shape
from jclf.models.trainable import Trainable


@dataclass(frozen=True, repr=False)
class Committee(Candidate):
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
        members = tuple(self.members) if isinstance(self.members, list | tuple) else (self.members,)
        if not members or not all(isinstance(member, Candidate) and not member.parts for member in members):
            raise InputError(f"A committee is made of models such as jclf.MLP(), not {self.members!r}.")
        if (self.scale, self.class_weight) != ("auto", None):
            raise InputError("Give scale and class_weight to the members of a committee.")
        object.__setattr__(self, "members", members)
        self._require_count("size")

    @property
    def parts(self) -> list[tuple[Candidate, int]]:
        return [(member, seed) for member in self.members for seed in range(self.size if member.uses_seed else 1)]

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
    def described(self) -> dict[str, Any]:
        return {"size": self.size}

    @property
    def setting_names(self) -> list[str]:
        return ["members", "size"]

    def complexity(self, shape: Shape) -> float:
        return sum(member.complexity(shape) for member, _ in self.parts)

    def in_words(self, shape: Shape) -> str:
        what = "small neural networks" if all(isinstance(member, Trainable) for member in self.members) else "models"
        return f"the average of {len(self.parts)} {what}, with {self.complexity(shape):,.0f} weights in all"

    def check(self, shape: Shape, train_rows: int) -> None:
        for member in self.members:
            member.check(shape, train_rows)

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        """Its seeds are fixed, so the key plays no part."""
        prepared = {kind: train.prepared_as(kind) for kind in {member.preparation for member in self.members}}
        cancelled = threading.Event()

        def tick(share: float) -> None:
            if cancelled.is_set():
                raise CancelledError

        def fit_part(member: Candidate, seed: int) -> Fit:
            own = prepared[member.preparation]
            params, history = member.fit(own, jax.random.key(seed), context._replace(tick=tick))
            return Fit(params | {"encoding": json_array(own.encoding.to_json())}, history)

        with ThreadPoolExecutor(cores()) as pool:
            try:
                fits = list(pool.map(fit_part, *zip(*self.parts, strict=True)))
            finally:
                cancelled.set()  # so that Ctrl-C need not wait for the others
        params = {f"{index}/{name}": value for index, fit in enumerate(fits) for name, value in fit.params.items()}
        return Fit(params, joint_history([fit.history for fit in fits]))

    def probabilities(self, params: Params, x: Encoded) -> Probabilities:
        encoded = cache(lambda encoding: encode(encoding, x))
        parts = self.trained_parts(params)
        return np.mean([member.probabilities(own, encoded(encoding)) for member, own, encoding in parts], axis=0)

    def apply(self, params: Params, x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        parts = self.trained_parts(params)
        return sum(member.apply(own, encode_with(jnp, encoding, x)) for member, own, encoding in parts) / len(
            self.parts
        )

    def trained_parts(self, params: Params) -> Iterator[tuple[Candidate, Params, Encoding]]:
        for index, (member, _) in enumerate(self.parts):
            own = {name.partition("/")[2]: value for name, value in params.items() if name.startswith(f"{index}/")}
            yield member, own, Encoding.from_json(read_json_array(own.pop("encoding")))

    def to_json(self) -> dict[str, Any]:
        members = [member.to_json() for member in self.members]
        return {"kind": "Committee", "settings": {"members": members, "size": self.size}}

    def __repr__(self) -> str:
        return f"Committee({', '.join(f'{self.size if m.uses_seed else 1} x {m.brief}' for m in self.members)})"


def joint_history(histories: list[History]) -> History:
    """The first member's curves. A committee has diverged if any member has, and collapsed only if all have."""
    statuses = [history.status for history in histories]
    sound = next((status for status in statuses if status != "collapsed"), "collapsed")
    return histories[0]._replace(status="diverged" if "diverged" in statuses else sound)
