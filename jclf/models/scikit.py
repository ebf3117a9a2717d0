"""Any scikit-learn classifier or pipeline as a candidate. `sweep` and `fit` wrap them in this by themselves."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pickle import PicklingError
from types import FunctionType
from typing import Any, ClassVar, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jclf.data.arrays import as_frame
from jclf.errors import InputError
from jclf.models.built_in import BuiltIn, no_setting
from jclf.models.candidate import Fit
from jclf.models.settings import show
from jclf.training.examples import Encoded, Examples, Labels, Probabilities, Shape
from jclf.training.identity import UNKNOWN
from jclf.training.job import Context

LIBRARIES = ("sklearn", "numpy", "scipy", "pandas", "builtins", "collections", "copyreg", "functools")


def is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and hasattr(value, "fit") and not isinstance(value, type)


@dataclass(frozen=True, repr=False, eq=False)
class ScikitLearn(BuiltIn):
    """The estimator gets filled-in, one-hot, unscaled rows, and the user's own labels.

    One that picks its own columns, with a `ColumnTransformer`, gets the table as it was read, blanks and all.
    """

    estimator: Any
    varied: tuple[str, ...] = field(default=(), kw_only=True)
    """The estimator's parameters that a grid has set."""

    can_be_saved: ClassVar[bool] = False

    def __post_init__(self) -> None:
        from sklearn.base import clone, is_classifier

        super().__post_init__()
        if not is_classifier(self.estimator):
            raise InputError(f"{self} is not a classifier.")
        object.__setattr__(self, "estimator", clone(self.estimator))  # so that later changes to theirs do not reach it

    @property
    def kind(self) -> str:
        return type(self.estimator).__name__

    @property
    def uses_seed(self) -> bool:  # type: ignore[override]
        return bool(self._unset_seeds)

    @property
    def preparation(self) -> str:
        parts = [self.estimator, *self.estimator.get_params().values()]
        return "raw" if any(type(part).__name__ == "ColumnTransformer" for part in parts) else "plain"

    @property
    def memorises(self) -> bool:
        """Trees do, and there is no telling for the rest."""
        return True

    @property
    def settings(self) -> dict[str, Any]:
        return {name: self.estimator.get_params()[name] for name in self.varied}

    def with_settings(self, **changes: Any) -> Self:
        from sklearn.base import clone

        if unknown := changes.keys() - self.estimator.get_params().keys():
            raise no_setting(self.kind, min(unknown), self.estimator.get_params())
        return replace(self, estimator=clone(self.estimator).set_params(**changes), varied=(*self.varied, *changes))

    def trains_on_host(self, shape: Shape) -> bool:
        return True

    def complexity(self, shape: Shape) -> float:
        """Unknown, so it counts as large: as large as the data."""
        return float(shape.rows * (shape.features + shape.classes))

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        from sklearn.base import clone

        estimator = clone(self.estimator)
        estimator.set_params(**dict.fromkeys(self._unset_seeds, int(jax.random.key_data(key)[-1])))
        params: Any = {"estimator": estimator, "classes": train.data.classes, "schema": train.data.schema}
        labels = train.data.classes[train.y] if train.data.classes.dtype.kind != "f" else train.y
        estimator.fit(self._rows(params, train.x), labels, **self._weights(train))
        return Fit(params | {"learned": pd.Index(labels).unique().sort_values(), "codes": _codes(labels, train.y)})

    def predict(self, params: Any, x: Encoded) -> tuple[Labels, Probabilities]:
        """Without `predict_proba`, the probabilities are the softmax of its scores: good for ranking, and no more."""
        from scipy.special import softmax

        estimator, rows = params["estimator"], self._rows(params, x)
        own = params["learned"].get_indexer(estimator.predict(rows))
        if hasattr(estimator, "predict_proba"):
            shares = estimator.predict_proba(rows)
        elif hasattr(estimator, "decision_function"):
            scores = estimator.decision_function(rows)
            shares = softmax(np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores, axis=1)
        else:
            shares = np.eye(len(params["codes"]))[own]
        probabilities = np.zeros((len(x), len(params["classes"])))
        probabilities[:, params["codes"]] = shares
        return params["codes"][own], probabilities

    def probabilities(self, params: Any, x: Encoded) -> Probabilities:
        return self.predict(params, x)[1]

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "settings": {"estimator": {"code": repr(self)}}}

    def identified(self, shape: Shape) -> Self:
        digest, other_code = self._contents
        return self._knowing(identity=UNKNOWN + digest if other_code else digest)

    def _rows(self, params: Any, x: Encoded) -> Any:
        if self.preparation != "raw" or params["schema"].image_shape:
            return x
        frame = as_frame(params["schema"], x)
        return frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))

    def _weights(self, train: Examples) -> dict[str, np.ndarray]:
        from sklearn.utils.validation import has_fit_parameter

        if train.data.weights is None or (train.data.weights == 1).all():
            return {}
        name, last = self.estimator.steps[-1] if hasattr(self.estimator, "steps") else (None, self.estimator)
        if not has_fit_parameter(last, "sample_weight"):
            raise InputError(f"{self} cannot take the rows' weights.")
        return {f"{name}__sample_weight" if name else "sample_weight": train.data.weights}

    @cached_property
    def _unset_seeds(self) -> list[str]:
        return [
            name
            for name, value in self.estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]

    @cached_property
    def _contents(self) -> tuple[str, tuple]:
        """A digest of all that is in it, and the classes and functions there that a user may have edited."""
        from joblib.hashing import NumpyHasher

        other_code = []

        class Hasher(NumpyHasher):
            def save(self, part: Any) -> None:
                if isinstance(part, type | FunctionType) and str(part.__module__).partition(".")[0] not in LIBRARIES:
                    other_code.append(part)
                    part = part.__qualname__
                super().save(part)

        try:
            return Hasher().hash(self.estimator), tuple(other_code)
        except PicklingError, TypeError:  # It holds something like an open file.
            return "", (self.estimator,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScikitLearn) and self._contents == other._contents

    def __hash__(self) -> int:
        return hash(self._contents)

    def __repr__(self) -> str:
        if steps := getattr(self.estimator, "steps", None):
            return " > ".join(type(step).__name__ if hasattr(step, "transformers") else show(step) for _, step in steps)
        return show(self.estimator)


def _codes(labels: np.ndarray, y: Labels) -> Labels:
    """The class code of each label that training saw, in scikit-learn's sorted order."""
    return y[np.unique(labels, return_index=True)[1]]
