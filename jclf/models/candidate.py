"""What every model has in common."""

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
import pandas as pd
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jclf.errors import InputError
from jclf.models.examples import Encoded, Examples, Shape
from jclf.models.identity import fingerprint, in_a_library
from jclf.models.scaling import SCALES
from jclf.models.settings import as_json, is_count, show

Params = dict[str, np.ndarray]
Probabilities = Float[np.ndarray, "rows classes"]
Labels = Int[np.ndarray, " rows"]
CURVES = ("epoch", "train_loss", "validation_loss", "held_out_error")
FAILED = ("diverged", "collapsed")


class History(NamedTuple):
    """How training went."""

    status: str = "converged"
    """converged, out_of_steps, diverged, collapsed or separable."""
    epochs: int = 0
    curves: Float[np.ndarray, "points 4"] = np.empty((0, 4), np.float32)
    """The columns of `CURVES`. Those that were not measured are NaN, or may be left off."""

    def for_record(self, points: int = 1_000) -> "History":
        """With every n-th epoch and the last. A sweep keeps so many runs that it cannot afford them all."""
        if self.curves.shape == (0, len(CURVES)):
            return self
        stride = max(1, math.ceil(len(self.curves) / points))
        kept = np.minimum(np.arange(stride, len(self.curves) + stride, stride), len(self.curves)) - 1
        curves = np.full((len(kept), len(CURVES)), np.nan, np.float32)
        curves[:, : self.curves.shape[1]] = self.curves[kept]
        return self._replace(curves=curves)

    def frame(self) -> pd.DataFrame:
        """The curves by epoch. There is a held-out error only if it was asked for."""
        frame = pd.DataFrame(self.curves, columns=CURVES[: self.curves.shape[1]]).astype({"epoch": int})
        return frame.set_index("epoch").iloc[:, : 2 if np.isnan(self.curves[:, 3:]).all() else 3]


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


class Job(NamedTuple):
    """What a bundle of candidates is trained on, and asked about."""

    train: Examples
    queries: Encoded
    truth: Labels
    """The queries' labels, only for scoring them after each epoch."""
    seeds: Sequence[int]
    score_train: bool
    score_epochs: bool
    context: Context


@dataclass(frozen=True, kw_only=True, repr=False)
class Candidate(ABC):
    """A model's settings. A new kind of model needs only `fit`, `probabilities` and `complexity`.

    Attributes:
        scale: "auto", "standard", "minmax", "robust", "ramps" or "none"; see `scaling.fit_scaling`.
        class_weight: "balanced", or a weight for some of the labels.
    """

    scale: str = "auto"
    class_weight: Any = None

    uses_seed: ClassVar[bool] = False
    always_shown: ClassVar[tuple[str, ...]] = ()
    can_be_saved: ClassVar[bool] = True
    code_to_predict: ClassVar[str | None] = None
    """The setting that, if it is code, `load_model` must be given again."""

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

    def apply(self, params: Params, x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        """`probabilities` as a pure JAX function."""
        raise InputError(f"Only logistic regression and networks can be differentiated, and this model is {self}.")

    def has_tiny_steps(self, shape: Shape) -> bool:
        """Whether its seeds should share a `vmap` even on a CPU."""
        return False

    def trains_on_host(self, shape: Shape) -> bool:
        """Whether it leaves an accelerator free for other jobs."""
        return False

    def resolved(self, shape: Shape) -> Self:
        """These settings with every default filled in for data of this shape."""
        return self

    @property
    def preparation(self) -> str:
        """What is done about blanks and extreme values before training.

        "plain" fills blanks with medians. "guarded" also pulls extreme values in, and adds indicators of
        blanks and codes. "robust" also squashes the numbers, and "ramps" adds ramps to that.
        "complete rows" leaves out the training rows that have a blank. "raw" does nothing at all.
        """
        return {"auto": "guarded", "robust": "robust", "ramps": "ramps"}.get(self.scale, "plain")

    def inputs(self, shape: Shape) -> int:
        """The most columns that its prepared rows have."""
        return shape.inputs(self.preparation)

    @property
    def parts(self) -> list[tuple["Candidate", int]]:
        """For a committee, the candidates and seeds whose probabilities it averages."""
        return []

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

    @classmethod
    def evaluate_splits(cls, bundle: Sequence[Self], jobs: Sequence[Job]) -> list[list[tuple[Self, int, Outcome]]]:
        """`evaluate` for jobs that differ only in their rows. Networks can train on them all at once."""
        return [list(cls.evaluate(bundle, job)) for job in jobs]

    @classmethod
    def working_bytes(cls, bundle: Sequence[Self], shape: Shape) -> int:
        """About how much memory a bundle needs for each seed and split that trains at once, besides the rows."""
        return 0

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, the model's own before those that all models have."""
        common = [field.name for field in dataclasses.fields(Candidate)]
        own = [field.name for field in dataclasses.fields(self) if field.name not in common]
        return {name: getattr(self, name) for name in (*own, *common)}

    @property
    def described(self) -> dict[str, Any]:
        """The settings that get a column in the table of runs."""
        return self.settings

    @property
    def setting_names(self) -> list[str]:
        """The settings that a grid may vary."""
        return list(self.described)

    def with_settings(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def to_json(self) -> dict[str, Any]:
        """Its identity. For a kind of model that a user wrote, that includes the code of its class."""
        saved = {"kind": type(self).__name__, "settings": {name: as_json(v) for name, v in self.settings.items()}}
        return saved if in_a_library(type(self).__module__) else saved | {"code": fingerprint(type(self))}

    def __repr__(self) -> str:
        """The label in results: the kind of model, and the settings that are not at their defaults."""
        return f"{type(self).__name__}({', '.join(self._changed_settings())})"

    @property
    def brief(self) -> str:
        """Its label within that of a committee."""
        return repr(self)

    def in_words(self, shape: Shape) -> str:
        """What it is, for a reader who does not know jclf's names."""
        return f"a model of the kind {self.kind}"

    def _changed_settings(self) -> list[str]:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        changed = {name: v for name, v in self.settings.items() if name in self.always_shown or v != defaults[name]}
        return [f"{name}={show(value)}" for name, value in changed.items()]

    def _require_choice(self, name: str, choices: Sequence[Any]) -> None:
        if (value := getattr(self, name)) not in choices:
            raise InputError(f"Unknown {name} {value!r}. Use one of: {', '.join(map(str, choices))}.")

    def _require_count(self, name: str, optional: bool = False) -> None:
        value = getattr(self, name)
        if not (is_count(value) or (optional and value is None)):
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")

    def _require_number(
        self, name: str, *, above: float = -math.inf, at_least: float = -math.inf, below: float = math.inf
    ) -> None:
        value = getattr(self, name)
        if not (isinstance(value, numbers.Real) and above < float(value) < below and float(value) >= at_least):
            lower = f"above {above:g}" if above > at_least else f"of at least {at_least:g}"
            upper = f" and under {below:g}" if below < math.inf else ""
            raise InputError(f"{name} must be a number {lower}{upper}, not {value!r}.")
        object.__setattr__(self, name, float(value))


def grouped(candidates: Iterable[Any], key: Callable[[Any], Any]) -> list[list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for candidate in candidates:
        groups.setdefault(key(candidate), []).append(candidate)
    return list(groups.values())
