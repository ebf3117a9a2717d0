"""`fit`, and the trained `Model` that it returns."""

import os
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PyTree

from jclf.data.archive import json_array, npz_bytes, write_atomically
from jclf.data.dataset import Dataset
from jclf.data.encoding import Encoding, encode, encode_with
from jclf.data.queries import Queries
from jclf.data.schema import Schema
from jclf.errors import InputError
from jclf.fast.search import Neighbours
from jclf.fitted.summary import Summary, coefficients, summarise
from jclf.models.built_in import BuiltIn
from jclf.models.candidate import Candidate
from jclf.models.knn import KNN
from jclf.models.logistic import Logistic
from jclf.models.mixture import Mixture
from jclf.models.own import as_built_in
from jclf.models.settings import is_plain
from jclf.models.trainable import Trainable
from jclf.pretrained.features import pretrained_features, with_pretrained
from jclf.pretrained.weights import WEIGHTS
from jclf.readers.new_rows import read_queries
from jclf.training.devices import host_mesh, local_mesh
from jclf.training.examples import Encoded, Examples, Labels, Probabilities, Shape
from jclf.training.history import History
from jclf.training.job import Context
from jclf.training.memo import Params
from jclf.version import __version__

FORMAT = 3
WARNINGS = {
    "collapsed": "collapsed: it predicts one class for every row, and knows no more than the class shares.",
    "separable": "found the classes separable, so its coefficients have no finite optimum. Use l2 > 0.",
}


class Decision(NamedTuple):
    """Predict the class `positive` from this probability up, and otherwise the likeliest of the others."""

    positive: int
    threshold: float

    def labels(self, probabilities: Probabilities) -> Labels:
        others = np.where(np.arange(probabilities.shape[1]) == self.positive, -1, probabilities).argmax(axis=1)
        # In float32, as a sweep keeps its probabilities, so that a vote share equal to the threshold stays equal.
        return np.where(
            probabilities[:, self.positive].astype(np.float32) >= np.float32(self.threshold), self.positive, others
        )


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A trained model with all it needs to read new rows.

    Its methods take any `source` of rows: a DataFrame, an array, a `Dataset`, a file or a folder of images.
    """

    candidate: Candidate
    params: Params
    history: History
    classes: np.ndarray
    schema: Schema
    encoding: Encoding
    decision: Decision | None = None
    """Set by a sweep with `recall`."""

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
        return self.history.status

    @property
    def loss_curve(self) -> pd.DataFrame:
        """Training and validation loss by epoch, and whatever its objective logged."""
        return self.history.frame()

    def predict(self, source: Any) -> np.ndarray:
        return self.predict_with_proba(source)[0]

    def predict_proba(self, source: Any) -> Probabilities:
        """A column for each of `classes`."""
        return self.predict_with_proba(source)[1]

    def predict_with_proba(self, source: Any) -> tuple[np.ndarray, Probabilities]:
        labels, probabilities = self.answers(self.encoded(source))
        return self.classes[labels if self.decision is None else self.decision.labels(probabilities)], probabilities

    def answers(self, x: Encoded) -> tuple[Labels, Probabilities]:
        """For rows that are already `encoded`: indices into `classes`, before any threshold, and probabilities."""
        return self._built_in.predict(self.params, x)

    def encoded(self, source: Any) -> Encoded:
        """The rows with blanks imputed and categories encoded, or an image's pretrained features."""
        queries = source if isinstance(source, Queries) else read_queries(self.schema, source)
        if queries is not source:  # Whoever read the rows themselves has the notes on them.
            for note in queries.notes:
                if note.kind != "resized":
                    warnings.warn(note, RuntimeWarning, stacklevel=2)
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
        """Logistic and networks: probabilities as a pure function, for `jax.jit`, `jax.vmap` and `jax.grad`.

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
            "weights": WEIGHTS if self.uses_pretrained else None,
            "params": list(self.params),
        }
        arrays = {f"params.{name}": np.asarray(value) for name, value in self.params.items()}
        arrays |= {name: candidate.probe(params) for name, (candidate, params) in self.parts_with_code().items()}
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
    return fit_rows(data, np.arange(len(data)), candidate.identified(Shape.of(data)), seed)


def fit_rows(data: Dataset, rows: Int[np.ndarray, " rows"], candidate: BuiltIn, seed: int) -> Model:
    """The candidate must have been `identified`, with its code as that is now."""
    train = Examples(data, rows, form=candidate.form)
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
