"""A user's own kind of `Candidate`, with jclf's defaults for all that the contract leaves out."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import PRNGKeyArray

from jclf.errors import InputError
from jclf.models.built_in import BuiltIn, no_setting
from jclf.models.candidate import Candidate, Fit
from jclf.models.scikit import ScikitLearn, is_estimator
from jclf.models.settings import comparable, fields_of
from jclf.training.examples import Encoded, Examples, Probabilities, Shape
from jclf.training.identity import UNKNOWN
from jclf.training.job import Context


def as_built_in(value: Any) -> Any:
    """Any candidate or scikit-learn classifier, in the form that the rest of jclf works with."""
    if is_estimator(value):
        return ScikitLearn(value)
    return Own(value) if isinstance(value, Candidate) and not isinstance(value, BuiltIn) else value


@dataclass(frozen=True, repr=False, eq=False)
class Own(BuiltIn):
    """It equals the candidate that it wraps. Its code may be any Python, which cannot be traced."""

    candidate: Candidate

    identity: ClassVar[str] = UNKNOWN

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        return self.candidate.fit(train, key, context)

    def probabilities(self, params: Any, x: Encoded) -> Probabilities:
        shares = np.array(self.candidate.probabilities(params, x), float)
        if shares.ndim != 2 or (shares < 0).any() or (np.abs(shares.sum(axis=1) - 1) > 1e-3).any():
            raise InputError(f"{self}.probabilities must give a row of shares that sum to 1 for each row of x.")
        return shares

    def complexity(self, shape: Shape) -> float:
        return self.candidate.complexity(shape)

    @property
    def uses_seed(self) -> bool:  # type: ignore[override]
        return self.candidate.uses_seed

    @property
    def as_given(self) -> Candidate:
        return self.candidate

    @property
    def kind(self) -> str:
        return type(self.candidate).__name__

    @property
    def settings(self) -> dict[str, Any]:
        return fields_of(self.candidate)

    def with_settings(self, **changes: Any) -> Self:
        if unknown := changes.keys() - self.settings.keys():
            raise no_setting(self.kind, min(unknown), self.settings)
        return type(self)(dataclasses.replace(self.candidate, **changes))

    def __eq__(self, other: object) -> bool:
        other = as_built_in(other)
        same_kind = isinstance(other, Own) and type(other.candidate) is type(self.candidate)
        return same_kind and comparable(self.settings) == comparable(other.settings)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(tuple(map(comparable, self.settings.values())))  # as a dataclass's own

    def __repr__(self) -> str:
        return repr(self.candidate)
