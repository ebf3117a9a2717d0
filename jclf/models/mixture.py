"""What a `Committee` and a `Blend` share: they are a weighted mean of several trained models' probabilities."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jclf.data.archive import json_array, read_json_array
from jclf.data.encoding import Encoding, encode, encode_with
from jclf.data.schema import PRETRAINED_WIDTH
from jclf.errors import InputError
from jclf.models.built_in import BuiltIn
from jclf.models.candidate import Fit
from jclf.models.own import as_built_in
from jclf.models.trainable import Trainable
from jclf.training.examples import Encoded, Examples, Form, Probabilities, Shape
from jclf.training.grouping import grouped
from jclf.training.history import History
from jclf.training.job import Context
from jclf.training.memo import Params
from jclf.training.workers import in_parallel

Part = tuple[BuiltIn, int]
"""A model and its seed."""


@dataclass(frozen=True, repr=False)
class Mixture(BuiltIn):
    members: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        members = tuple(map(as_built_in, self.members if isinstance(self.members, list | tuple) else [self.members]))
        if not all(isinstance(member, BuiltIn) for member in members):
            raise InputError(f"A {self.kind.lower()} is made of models such as jclf.MLP(), not {self.members!r}.")
        if (self.scale, self.class_weight) != ("auto", None):
            raise InputError(f"Give scale and class_weight to the members of a {self.kind.lower()}.")
        if self.features == "pretrained":
            if not members:
                raise InputError("Give features to the candidates that a blend picks from.")
            members = tuple(member.with_settings(features="pretrained") for member in members)
            object.__setattr__(self, "features", "pixels")
        object.__setattr__(self, "members", members)

    @property
    @abstractmethod
    def votes(self) -> list[float]:
        """How much each of its `parts` counts."""

    @property
    def is_settled(self) -> bool:
        """Whether its votes are known."""
        return True

    def joint_probabilities[Shares: (np.ndarray, Array)](self, of_parts: Sequence[Shares]) -> Shares:
        """Whether the parts were trained by `fit`, or are a sweep's runs."""
        votes = self.votes
        weighted = [vote * shares for vote, shares in zip(votes, of_parts, strict=True)]
        return sum(weighted[1:], weighted[0]) / sum(votes)

    def joint_history(self, of_parts: Sequence[History]) -> History:
        """The first part's curves. The whole has diverged if any part has, and collapsed only if all have."""
        statuses = [history.status for history in of_parts]
        sound = next((status for status in statuses if status != "collapsed"), "collapsed")
        return of_parts[0]._replace(status="diverged" if "diverged" in statuses else sound)

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        """Its seeds are fixed, so the key plays no part."""
        prepared = {form: train.prepared_as(form) for form in {member.form for member, _ in self.parts}}

        fits: dict[Part, Fit] = {}

        def fit_together(job: tuple[list[Any], int]) -> None:
            (first, *others), seed = job
            rest = prepared[first.form], jax.random.key(seed), context
            own = first.fit_bundle([first, *others], *rest) if others else {first: first.fit(*rest)}
            fits.update(((member, seed), fit) for member, fit in own.items())

        in_parallel(fit_together, list(_jobs(self.parts, train.shape)))
        params = Params()
        for index, (member, seed) in enumerate(self.parts):
            own = fits[member, seed].params | {"encoding": json_array(prepared[member.form].encoding.to_json())}
            params.update((f"{index}/{name}", value) for name, value in own.items())
        return Fit(params, self.joint_history([fits[part].history for part in self.parts]))

    def probabilities(self, params: Params, x: Encoded) -> Probabilities:
        rows = dict.fromkeys(("pixels", "pretrained"), x)
        if self.form.features == "both":
            rows = {"pixels": x[:, :-PRETRAINED_WIDTH], "pretrained": x[:, -PRETRAINED_WIDTH:]}
        encoded, parts = cache(lambda how, features: encode(how, rows[features])), self.trained_parts(params)
        return self.joint_probabilities(
            [each.probabilities(own, encoded(how, each.features)) for each, own, how in parts]
        )

    def apply(self, params: Params, x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        encoded, parts = cache(lambda how: encode_with(jnp, how, x)), self.trained_parts(params)
        return self.joint_probabilities([member.apply(own, encoded(how)) for member, own, how in parts])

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
    def form(self) -> Form:
        features = {member.features for member, _ in self.parts} or {"pixels"}
        return Form(self.preparation, features.pop() if len(features) == 1 else "both")

    @property
    def can_be_saved(self) -> bool:  # type: ignore[override]
        return all(member.can_be_saved for member in self.members)

    @property
    def memorises(self) -> bool:
        return any(member.memorises for member in self.members)


def _jobs(parts: Sequence[Part], shape: Shape) -> Iterator[tuple[list[Any], int]]:
    """Networks of one seed share a run where they would in a sweep. They go first, as they take longest."""
    for alike in sorted(grouped(parts, lambda part: (type(part[0]), part[0].form, part[1])), key=_is_quick):
        members: list[Any] = [member for member, _ in alike]
        bundles = [[member] for member in members] if _is_quick(alike) else members[0].bundles(members, shape)
        yield from ((bundle, alike[0][1]) for bundle in bundles)


def _is_quick(alike: Sequence[Part]) -> bool:
    return not isinstance(alike[0][0], Trainable)
