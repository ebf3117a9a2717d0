"""`fit`, and the trained `Model` that it returns."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PyTree

from jclf.data.archive import json_array, npz_bytes, write_atomically
from jclf.data.background import background_of
from jclf.data.dataset import Dataset
from jclf.data.display import Display, Shown
from jclf.data.drift import Census, census_of, find_drift, sample_of
from jclf.data.encoding import Encoding, encode, encode_with
from jclf.data.oddities import doubts_by_row
from jclf.data.positive import default_positive
from jclf.data.queries import Queries
from jclf.data.schema import Schema
from jclf.data.tables.labels import code_of
from jclf.data.wording import listing
from jclf.errors import InputError
from jclf.fast.search import Neighbours
from jclf.fitted import explanations
from jclf.fitted.answers import Decision, Sets
from jclf.fitted.evaluation import Evaluation, evaluation_of, read_for_evaluation
from jclf.fitted.maps import explain_images
from jclf.fitted.summary import Summary, coefficients, summarise
from jclf.models.built_in import BuiltIn
from jclf.models.candidate import Candidate
from jclf.models.knn import KNN
from jclf.models.logistic import Logistic
from jclf.models.mixture import Mixture
from jclf.models.own import as_built_in
from jclf.models.settings import is_count, is_plain
from jclf.models.trainable import Trainable
from jclf.pretrained.features import pretrained_features, with_pretrained
from jclf.pretrained.weights import WEIGHTS
from jclf.readers.new_rows import read_queries
from jclf.scores.bootstrap import Estimate
from jclf.training.devices import host_mesh, local_mesh
from jclf.training.examples import Encoded, Examples, Labels, Probabilities, Shape
from jclf.training.history import History
from jclf.training.job import Context
from jclf.training.memo import Params
from jclf.version import __version__

FORMAT = 4
FEW_ROWS, MOST_BACKGROUND = 30, 100
NO_DESCRIPTION = "This model has no description of its training rows."
WARNINGS = {
    "collapsed": "collapsed: it predicts one class for every row, and knows no more than the class shares.",
    "separable": "found the classes separable, so its coefficients have no finite optimum. Use l2 > 0.",
}


@dataclass(frozen=True, repr=False, eq=False)
class Model(Shown):
    """A trained model with all it needs to read new rows.

    Its methods take any `source` of rows: a DataFrame, an array, a `Dataset`, a file or a folder of images.

    Attributes:
        candidate: Its settings.
        classes: The labels, in the order of the probabilities: sorted, unless a pandas categorical declares one.
        decision: The threshold, from a sweep with `recall`.
        sets: The rule of `possible`, from a sweep with `coverage`.
        expected: The scores that its sweep foretold.
        background: The made-up rows that `explain` compares with.
    """

    candidate: Candidate
    params: Params
    history: History
    classes: np.ndarray
    schema: Schema
    encoding: Encoding
    decision: Decision | None = None
    sets: Sets | None = None
    positive: int | None = None
    expected: Mapping[str, Estimate] = field(default_factory=dict)
    subjects: str | None = None
    background: Float[np.ndarray, "made_up columns"] | None = None
    census: Census | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "params", Params(self.params))

    @cached_property
    def _built_in(self) -> BuiltIn:
        return as_built_in(self.candidate)

    @property
    def uses_pretrained(self) -> bool:
        return self._built_in.form.features != "pixels"

    @property
    def status(self) -> str:
        """How training ended, such as "converged"."""
        return self.history.status

    @property
    def loss_curve(self) -> pd.DataFrame:
        """Training and validation loss by epoch, and whatever its objective logged."""
        return self.history.frame()

    def predict(self, source: Any) -> np.ndarray:
        """The class of each row."""
        return self.predict_with_proba(source)[0]

    def predict_proba(self, source: Any) -> Probabilities:
        """A column for each of `classes`."""
        return self.predict_with_proba(source)[1]

    def predict_with_proba(self, source: Any) -> tuple[np.ndarray, Probabilities]:
        """Both of those, for the work of one."""
        labels, probabilities = self._decided(source)
        return self.classes[labels], probabilities

    def possible(self, source: Any) -> pd.DataFrame:
        """After a sweep with `coverage`: a column for each class, which is True where that is not ruled out."""
        if self.sets is None:
            raise InputError("Sets of classes need a model from a sweep with a coverage, such as coverage=0.95.")
        queries = self._read(source)
        return pd.DataFrame(self.sets.possible(*self._decided(queries)), queries.row_names, self.classes)

    def doubts(self, source: Any) -> pd.Series:
        """For each row, its columns that are blank, unseen or far out, such as "blank: age; unseen: port"."""
        queries = self._read(source, warn=False)
        return pd.Series(doubts_by_row(self.schema, queries.x, queries.texts), queries.row_names, name="doubts")

    def explain(self, source: Any, of: Any = None, background: Any = None, orders: int = 1) -> pd.DataFrame:
        """Shapley values: a column for each source column or pixel, and `baseline`. A row sums to its probability.

        Args:
            of: The class whose probability to explain. By default, the one that is predicted for each row.
            background: Rows to compare with, in place of the model's own made-up ones.
            orders: Past 8 columns the values are sampled. Four times the orders halve their noise.
        """
        if not is_count(orders):
            raise InputError(f"orders must be a whole number of at least 1, not {orders!r}.")
        queries, against = self._read(source), self._background(background)
        classes = self._decided(queries)[0] if of is None else np.full(len(queries), code_of(self.classes, of))
        if self.schema.image_shape:
            table = explain_images(
                self._built_in.form.features, self._shares, self.schema, queries, classes, against, orders
            )
        else:
            table = explanations.explain_table(self._shares, self.schema, queries.x, classes, against, orders)
        return table.set_axis(queries.row_names)

    def effects(self, source: Any, column: str) -> pd.DataFrame:
        """The mean probability of each class (across) if all these rows had one value (down) in a source column.

        The values span those of the rows or, for under 30 rows, those of training. For free text they are words.
        """
        x = self._read(source).x
        known = x if len(x) >= FEW_ROWS or self.background is None else self.background
        return explanations.effects(self._shares, self.schema, x, column, known).set_axis(self.classes, axis="columns")

    def drift(self, source: Any) -> pd.DataFrame:
        """A row for each column that has drifted: some `values`, their share in `training` and `now`, and `p`."""
        if self.census is None:
            raise InputError(f"{NO_DESCRIPTION} Train it again to check for drift.")
        return find_drift(self.schema, self.census, self._read(source, warn=False).x)

    def evaluate(self, source: Any, by: str | None = None, groups: str | None = None, **reading: Any) -> Evaluation:
        """Score it on labelled rows, and check them for drift.

        Args:
            by: A column for each of whose values to give the scores too.
            groups: The column of subjects, whose rows are resampled together. By default, that of the sweep.
            reading: `decimal`, `header`, `sheet` or `encoding`, as for `load`.
        """
        queries, units, values = read_for_evaluation(self.schema, source, by, groups, self.subjects, reading)
        labels, probabilities = self._decided(queries)
        return evaluation_of(
            queries,
            (labels, probabilities, units, self.sets and self.sets.possible(labels, probabilities)),
            values,
            self.classes,
            self.positive,
            self.expected,
            None if self.census is None else self.drift(queries),
        )

    def _decided(self, source: Any) -> tuple[Labels, Probabilities]:
        labels, probabilities = self.answers(self.encoded(source))
        return labels if self.decision is None else self.decision.labels(probabilities), probabilities

    def _shares(self, x: np.ndarray) -> Probabilities:
        return self.answers(encode(self.encoding, x))[1]

    def _background(self, given: Any) -> np.ndarray:
        if given is None and self.background is None:
            raise InputError(f"{NO_DESCRIPTION} Train it again or, in Python, give some rows as background=.")
        x = self.background if given is None else self._read(given).x
        assert x is not None
        return x if len(x) <= (1 if self.schema.image_shape else MOST_BACKGROUND) else background_of(self.schema, x)

    def _read(self, source: Any, warn: bool = True) -> Queries:
        if isinstance(source, Queries):  # Whoever read the rows themselves has the notes on them.
            return source
        queries = read_queries(self.schema, source)
        for note in queries.notes:
            if warn and note.kind != "resized":
                warnings.warn(note, RuntimeWarning, stacklevel=3)
        return queries

    def answers(self, x: Encoded) -> tuple[Labels, Probabilities]:
        """For rows that are already `encoded`: indices into `classes`, before any threshold, and probabilities."""
        return self._built_in.predict(self.params, x)

    def encoded(self, source: Any) -> Encoded:
        """The rows with blanks imputed and categories encoded, or an image's pretrained features."""
        queries = self._read(source)
        if not self.uses_pretrained:
            return encode(self.encoding, queries.x)
        features = pretrained_features(self.schema, queries, progress=True)
        return np.hstack([queries.x, features]) if self._built_in.form.features == "both" else features

    def neighbours(self, source: Any) -> Neighbours:
        """KNN: the distances, in scaled units, and positions in the training data of each row's neighbours."""
        return self._as(KNN, "neighbours").neighbours(self.params, self.encoded(source))

    def coefficients(self) -> pd.DataFrame:
        """Logistic: log-odds per unit of each term. With two classes, those of the second against the first."""
        self._as(Logistic, "coefficients")
        table = coefficients(self.params, self.encoding.names)
        return table.set_axis(self.classes[-table.shape[1] :], axis="columns")

    def summary(self) -> Summary:
        """Logistic(l2=0): standard errors, p-values, intervals and odds ratios."""
        self._as(Logistic, "a summary")
        return summarise(self.params, self.encoding, self.schema, self.classes)

    def apply(self, x: Any) -> Float[Array, "rows classes"]:
        """Probabilities as a pure function, for `jax.jit`, `jax.vmap` and `jax.grad`.

        `x` holds unscaled numbers laid out as in `Dataset.x`, or images. One row may come without its row axis.
        """
        if self.uses_pretrained:
            raise InputError(f"{self.candidate} cannot be differentiated: it takes pretrained features, not pixels.")
        x, width = jnp.asarray(x, float), self.schema.width
        if x.shape in ((width,), self.schema.image_shape):
            return self.apply(x.reshape(1, width))[0]
        if x.size != len(x) * width:
            raise InputError(f"The model takes rows of {width} numbers, and these have shape {x.shape}.")
        return self._built_in.apply(self.params, encode_with(jnp, self.encoding, x.reshape(len(x), width)))

    def flax(self) -> tuple[Any, PyTree]:
        """Networks: the Flax module and its variables. Apply them to `scaled(source)`."""
        return self._as(Trainable, "a Flax module").flax(self.params)

    def scaled(self, source: Any) -> np.ndarray:
        """Networks: the rows as the module sees them."""
        rows = self._as(Trainable, "scaled rows").scaled(self.params, self.encoded(source))
        return rows.reshape(len(rows), *self.params["row_shape"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file of arrays and JSON, which `load_model` reads."""
        content = self.to_bytes()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(path), content)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write one ONNX file, from source columns to `probabilities` and `prediction`. It needs `jclf[onnx]`."""
        try:
            from jclf.export.file import onnx_bytes
        except ModuleNotFoundError as error:
            raise InputError(f"Export needs the package {error.name}: pip install 'jclf[onnx]'.") from error
        content = onnx_bytes(self._built_in, self.params, self.schema, self.encoding, self.classes, self._answered)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(path), content)

    def _answered(self, labels: Array, probabilities: Array) -> tuple[Array, dict[str, Array]]:
        """What follows the candidate's own answer, for rows that are being traced."""
        labels = labels if self.decision is None else self.decision.labels(probabilities, jnp)
        return labels, {} if self.sets is None else {"possible": self.sets.possible(labels, probabilities)}

    def to_bytes(self) -> bytes:
        if not self._built_in.can_be_saved:
            raise InputError(f"{self.candidate} cannot be saved: that would take pickle, which jclf never uses.")
        about = {
            "format": FORMAT,
            "written_by": f"jclf {__version__}",
            "candidate": self._built_in.to_json(),
            "status": self.history.status,
            "epochs": self.history.epochs,
            "logged": self.history.logged,
            "precision": self.history.precision,
            "classes": self.classes.tolist(),
            "schema": self.schema.to_json(),
            "encoding": self.encoding.to_json(),
            "decision": self.decision,
            "sets": self.sets,
            "positive": self.positive,
            "expected": {name: own for name, own in self.expected.items() if np.isfinite(own).all()},
            "subjects": self.subjects,
            "weights": WEIGHTS if self.uses_pretrained else None,
            "params": list(self.params),
        }
        arrays = {f"params.{name}": np.asarray(value) for name, value in self.params.items()}
        arrays |= {name: candidate.probe(params) for name, (candidate, params) in self.parts_with_code().items()}
        if self.census is not None:
            arrays |= {f"census.{name}": array for name, array in self.census._asdict().items()}
        arrays |= {} if self.background is None else {"background": self.background}
        return npz_bytes({"model": json_array(about), "curves": self.history.curves, **arrays})

    def parts_with_code(self) -> dict[str, tuple[Any, Params]]:
        """The networks in it that need a user's code to predict, by the name of their probe in a file."""
        parts = {"probe": (self._built_in, self.params)}
        if isinstance(self.candidate, Mixture):
            members = enumerate(self.candidate.trained_parts(self.params))
            parts = {f"probe{index}": (member, own) for index, (member, own, _) in members}
        return {
            name: (candidate, params)
            for name, (candidate, params) in parts.items()
            if candidate.code_to_predict and not is_plain(getattr(candidate, candidate.code_to_predict))
        }

    def _as(self, kind: Any, what: str) -> Any:
        if not isinstance(self.candidate, kind):
            name = "a network" if kind is Trainable else kind.__name__
            raise InputError(f"Only {name} has {what}, and this model is {self.candidate}.")
        return self.candidate

    def _display(self) -> Display:
        facts = {"Model": self._built_in.plain_name, "Settings": repr(self.candidate), "Training": self.status}
        facts["Reads"] = listing(self.schema.places, 30) or f"images of shape {self.schema.image_shape}"
        facts["Classes"] = listing(self.classes.tolist(), 30)
        if self.decision:
            positive = self.classes[self.decision.positive].item()
            facts["Threshold"] = f"{positive!r} from a probability of {self.decision.threshold:.3g}"
        facts |= {"Coverage of its sets": f"{self.sets.coverage:g}"} if self.sets else {}
        facts |= {f"Expected {name}": "{:.3f} ({:.3f} to {:.3f})".format(*own) for name, own in self.expected.items()}
        return [pd.DataFrame({"": facts})]

    def __repr__(self) -> str:
        return f"Model({self.candidate}, {len(self.classes)} classes, {self.status})"


def fit(data: Dataset, candidate: Any, *, seed: int = 0) -> Model:
    """Train one model on all the rows, apart from any test set."""
    require_dataset(data)
    if not isinstance(candidate := as_built_in(candidate), BuiltIn):
        raise InputError(f"fit takes one model such as jclf.Logistic(), not {candidate!r}.")
    if isinstance(candidate, Mixture) and not candidate.is_settled:
        raise InputError("A blend's weights are chosen on held-out rows. Sweep it and refit, or give it weights.")
    data = data if candidate.form.features == "pixels" else with_pretrained(data.subset(slice(None)), progress=True)
    model = fit_rows(data, np.arange(len(data)), candidate.identified(Shape.of(data)), seed)
    return described(model, data, data.counted_rows, data.whole_groups)


def described(
    model: Model, data: Dataset, rows: Int[np.ndarray, " some"], units: Int[np.ndarray, " rows"] | None
) -> Model:
    """With what `explain` and `evaluate` need to know of its training rows."""
    sample = sample_of(rows, data.schema.width)
    x, units = data.x[sample], None if units is None else units[sample]
    summaries: dict[str, Any] = {
        "background": background_of(data.schema, x),
        "census": census_of(data.schema, x, units),
    }
    return replace(model, positive=default_positive(data, rows), subjects=data.groups_column, **summaries)


def fit_rows(data: Dataset, rows: Int[np.ndarray, " rows"], candidate: BuiltIn, seed: int, capacity: int = 0) -> Model:
    """The candidate must have been `identified`, with its code as that is now. See `Examples` for `capacity`."""
    train = Examples(data, rows, capacity, candidate.form)
    candidate.check(train.shape, len(train))
    mesh = host_mesh() if candidate.trains_on_host(train.shape) else local_mesh(0, 1)
    params, history = candidate.fit(train, jax.random.key(seed), Context(mesh))
    if history.status == "diverged":
        raise InputError(f"{candidate} diverged in epoch {history.epochs}. Lower the learning rate.")
    if history.status in WARNINGS:
        warnings.warn(f"{candidate} {WARNINGS[history.status]}", RuntimeWarning, stacklevel=3)
    return Model(candidate.as_given, Params(params), history, data.classes, data.schema, train.encoding)


def require_dataset(data: Any) -> None:
    if not isinstance(data, Dataset):
        raise InputError(f"Expected data from jclf.load(...) or jclf.Dataset(x, y), not {type(data).__name__}.")
