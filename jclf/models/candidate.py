"""What every model has in common, and `grid`."""

import dataclasses
import itertools
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Int, PRNGKeyArray

from jclf.core.devices import local_mesh
from jclf.core.training import Progress, State
from jclf.errors import InputError
from jclf.models.examples import Encoded, Examples, Shape
from jclf.models.scaling import SCALES

Params = dict[str, np.ndarray]
Probabilities = Float[np.ndarray, "rows classes"]
Labels = Int[np.ndarray, " rows"]
FAILED = ("diverged", "collapsed")


class History(NamedTuple):
    """How training went."""

    status: str = "converged"
    """converged, out_of_steps, diverged, collapsed or separable."""
    epochs: int = 0
    curves: Float[np.ndarray, "points 3"] = np.empty((0, 3), np.float32)
    """Epoch, training loss, and validation loss (NaN without early stopping)."""

    def thinned(self, points: int = 1_000) -> "History":
        """With every n-th epoch and the last. A sweep keeps so many runs that it cannot afford them all."""
        stride = max(1, math.ceil(len(self.curves) / points))
        kept = np.minimum(np.arange(stride, len(self.curves) + stride, stride), len(self.curves)) - 1
        return self._replace(curves=self.curves[kept])


class Fit(NamedTuple):
    params: Params
    history: History = History()


class Outcome(NamedTuple):
    """One candidate and seed, trained and asked about the held-out rows."""

    history: History
    train_predicted: Labels | None
    predicted: Labels
    probabilities: Probabilities


class Context(NamedTuple):
    """Where to compute, and whom to tell what share is done. `tick` may raise to cancel the work."""

    mesh: Mesh
    tick: Callable[[float], None] = lambda _: None

    @classmethod
    def default(cls) -> "Context":
        return cls(local_mesh(0, 1))


class Job(NamedTuple):
    train: Examples
    queries: Encoded
    query_capacity: int
    seeds: Sequence[int]
    score_train: bool
    context: Context


@dataclass(frozen=True, kw_only=True, repr=False)
class Candidate(ABC):
    """A model's settings. A new kind of model needs only `fit`, `probabilities` and `complexity`.

    Attributes:
        scale: "auto", "standard", "minmax" or "none"; see `scaling.fit_scaling`.
        class_weight: "balanced", or a weight for some of the labels.
    """

    scale: str = "auto"
    class_weight: Any = None

    uses_seed: ClassVar[bool] = False
    always_shown: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if isinstance(value := getattr(self, field.name), np.generic):
                object.__setattr__(self, field.name, value.item())
        self._require_choice("scale", SCALES)
        if isinstance(self.class_weight, Mapping | list | tuple):
            pairs = [(np.asarray(label).item(), weight) for label, weight in dict(self.class_weight).items()]
            if not all(isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf for _, weight in pairs):
                raise InputError(f"Class weights must be numbers above 0, not {self.class_weight!r}.")
            object.__setattr__(self, "class_weight", tuple((label, float(weight)) for label, weight in pairs))
        else:
            self._require_choice("class_weight", (None, "balanced"))

    @abstractmethod
    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        """Learn parameters from the training rows."""

    @abstractmethod
    def probabilities(self, params: Params, x: Encoded) -> Probabilities:
        """A probability for each row and class."""

    @abstractmethod
    def complexity(self, shape: Shape) -> float:
        """The number of parameters, or its equivalent: what "smallest" means in a comparison."""

    def predict(self, params: Params, x: Encoded) -> tuple[Labels, Probabilities]:
        probabilities = self.probabilities(params, x)
        return probabilities.argmax(axis=1), probabilities

    def resolved(self, shape: Shape) -> Self:
        """These settings with every default filled in for data of this shape."""
        return self

    @property
    def preparation(self) -> str:
        """What is done about blanks and wild cells before training.

        "plain" fills blanks with medians. "robust" also takes wild cells as blank, and adds indicators of the
        blanks. "complete rows" leaves out the training rows that have a blank.
        """
        return "robust" if self.scale == "auto" else "plain"

    @property
    def memorises(self) -> bool:
        """Whether it gets its training rows right by construction, so that doing so is no sign of overfitting."""
        return False

    def check(self, shape: Shape, train_rows: int) -> None:  # noqa: B027
        """Raise `InputError` if these settings cannot work on such data."""

    @classmethod
    def bundles(cls, candidates: Sequence[Self], shape: Shape) -> list[list[Self]]:
        """Group the candidates that `evaluate` can handle together faster than apart."""
        return [[candidate] for candidate in candidates]

    @classmethod
    def evaluate(cls, bundle: Sequence[Self], job: Job) -> Iterator[tuple[Self, int, Outcome]]:
        """Train a bundle for each seed, and predict the held-out rows."""
        for candidate, seed in itertools.product(bundle, job.seeds):
            params, history = candidate.fit(job.train, jax.random.key(seed), job.context)
            on_train = candidate.predict(params, job.train.x)[0] if job.score_train else None
            yield candidate, seed, Outcome(history, on_train, *candidate.predict(params, job.queries))

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, the model's own before the common ones."""
        names = [field.name for field in dataclasses.fields(self)]
        return {name: getattr(self, name) for name in names[2:] + names[:2]}

    def to_json(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, "settings": self.settings}

    def __repr__(self) -> str:
        """The label in results: the kind of model, and the settings that are not at their defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        shown = (
            f"{name}={show(value)}"
            for name, value in self.settings.items()
            if name in self.always_shown or value != defaults[name]
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _require_choice(self, name: str, choices: Sequence[Any]) -> None:
        if (value := getattr(self, name)) not in choices:
            raise InputError(f"Unknown {name} {value!r}. Use one of: {', '.join(map(str, choices))}.")

    def _require_count(self, name: str, optional: bool = False) -> None:
        value = getattr(self, name)
        if not (is_count(value) or (optional and value is None)):
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")

    def _require_number(self, name: str, interval: str, optional: bool = False) -> None:
        """`interval` is written like "(0, 1]"."""
        value = getattr(self, name)
        if optional and value is None:
            return
        low, high = map(float, interval[1:-1].split(","))
        closed_ends = [end for end, mark in ((low, interval[0]), (high, interval[-1])) if mark in "[]"]
        if not (isinstance(value, numbers.Real) and (low < float(value) < high or value in closed_ends)):
            raise InputError(f"{name} must be a number in {interval}, not {value!r}.")
        object.__setattr__(self, name, float(value))


def is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 1


def show(value: Any) -> str:
    """A setting as it reads in a label."""
    if isinstance(value, float):
        return np.format_float_positional(value, trim="-") if 1e-4 <= value < 1e6 else f"{value:.12g}"
    if isinstance(value, tuple) and all(isinstance(pair, tuple) for pair in value):  # class weights
        return "{" + ", ".join(f"{label}: {show(weight)}" for label, weight in value) + "}"
    return getattr(value, "__name__", "custom").strip("<>") if callable(value) else str(value)


def grouped(candidates: Iterable[Any], key: Callable[[Any], Any]) -> list[list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for candidate in candidates:
        groups.setdefault(key(candidate), []).append(candidate)
    return list(groups.values())


def history_of(state: State, seed: int, member: int, validated: bool = False) -> History:
    """Read one member's history from a finished `State` that is on the host."""
    status = {Progress.RUNNING: "out_of_steps", Progress.CONVERGED: "converged", Progress.DIVERGED: "diverged"}
    ran = int(state.epochs[seed, member])
    curves = np.column_stack([np.arange(ran) + 1, state.curves[seed, :ran, :, member]]).astype(np.float32)
    if not validated:
        curves[:, 2] = np.nan
    return History(status[Progress(int(state.progress[seed, member]))], ran, curves)


MAX_GRID = 20_000


def grid(model: type[Candidate] | Candidate, **settings: Any) -> list[Candidate]:
    """A candidate for every combination of settings.

    A list, tuple, range or array gives the values to try, and anything else is held fixed. One network with
    two hidden layers is therefore `hidden=[(10, 5)]`.

    >>> grid(KNN, k=[1, 5], weights="distance")
    [KNN(k=1, weights=distance), KNN(k=5, weights=distance)]
    """
    names = [field.name for field in dataclasses.fields(model)]
    choices: dict[str, Any] = {}
    for name, values in settings.items():
        if name not in names:
            kind = (model if isinstance(model, type) else type(model)).__name__
            raise InputError(f"{kind} has no setting {name!r}. It has: {', '.join(names)}.")
        several = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        choices[name] = (values if isinstance(values, range) else list(values)) if several else [values]
        if not choices[name]:
            raise InputError(f"No values were given for {name}.")
    if (size := math.prod(map(len, choices.values()))) > MAX_GRID:
        raise InputError(f"The grid has {size:,} candidates, and the limit is {MAX_GRID:,}. Use coarser steps.")
    combinations = (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))
    return [model(**c) if isinstance(model, type) else dataclasses.replace(model, **c) for c in combinations]
