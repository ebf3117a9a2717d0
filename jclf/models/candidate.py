"""The contract of a model: `Candidate`, which is all that a new kind needs, and the optional `Bundled`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import PRNGKeyArray

from jclf.models.settings import changed_fields
from jclf.training.examples import Encoded, Examples, Probabilities, Shape
from jclf.training.history import History
from jclf.training.job import Context, Job, Outcome


class Fit(NamedTuple):
    """What `Candidate.fit` returns: the learned arrays by name, and how training went."""

    params: dict[str, np.ndarray]
    history: History = History()


@dataclass(frozen=True, repr=False)
class Candidate(ABC):
    """A kind of model, as a frozen dataclass of its settings with three methods."""

    uses_seed: ClassVar[bool] = False
    """Whether `fit` uses its key. If not, one run stands for every seed."""

    @abstractmethod
    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        """Learn parameters from the training rows."""

    @abstractmethod
    def probabilities(self, params: Any, x: Encoded) -> Probabilities:
        """A probability for each row and class."""

    @abstractmethod
    def complexity(self, shape: Shape) -> float:
        """The number of parameters, or its equivalent: what "smallest" means in a comparison."""

    def __repr__(self) -> str:
        """The label in results: the kind of model, and the settings that are not at their defaults."""
        return f"{type(self).__name__}({', '.join(changed_fields(self))})"


class Bundled(ABC):
    """For a kind of candidate of which several train faster together than apart."""

    @classmethod
    @abstractmethod
    def bundles(cls, candidates: Sequence[Self], shape: Shape) -> list[list[Self]]:
        """Group the candidates that can share their work."""

    @classmethod
    @abstractmethod
    def evaluate(cls, bundle: Sequence[Self], job: Job) -> Iterable[tuple[Self, int, Outcome]]:
        """Train a bundle for each seed, and predict the held-out rows."""


def kinds(base: Any = Candidate) -> dict[str, Any]:
    """Every kind of candidate that has been imported, by name."""
    found: dict[str, Any] = {}
    for kind in base.__subclasses__():
        found |= {kind.__name__: kind} | kinds(kind)
    return found
