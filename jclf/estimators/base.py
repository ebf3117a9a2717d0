"""scikit-learn's conventions, met once for all the estimators."""

import numbers
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from jclf.data.dataset import Dataset
from jclf.data.limits import check_cells
from jclf.data.schema import Column
from jclf.errors import InputError
from jclf.fitted.model import Model, fit_rows
from jclf.models.built_in import BuiltIn
from jclf.training.examples import Labels, Probabilities, Shape

ARRAYS: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32, np.uint8]}


class Adapter(ClassifierMixin, BaseEstimator):
    model_: Model
    only: ClassVar[dict[str, tuple]] = {}
    """Parameters of scikit-learn's class for which jclf has only some values."""

    def predict(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return self.classes_[self._answers(rows)[0]]

    def _answers(self, rows: np.ndarray) -> tuple[Labels, Probabilities]:
        """As in scikit-learn, they follow the estimator's attributes as those are now."""
        raise NotImplementedError

    def _dataset(self, X: Any, y: Any, sample_weight: Any = None) -> Dataset:
        for name, allowed in self.only.items():
            if getattr(self, name) not in allowed:
                choices = " or ".join(repr(value) for value in allowed if value != "deprecated")
                raise InputError(f"jclf's {type(self).__name__} takes {name}={choices}, not {getattr(self, name)!r}.")
        X, y = validate_data(self, X, y, **ARRAYS)
        if y.dtype.kind not in "iu":  # Whole numbers always pass, and the check takes a tenth of a small fit.
            check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(len(y), sample_weight)
        if sample_weight is not None:
            sample_weight = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
        # As text the labels are taken at their word, where numbers could be refused as looking continuous.
        return Dataset(dense(X), self._names()[codes], weights=sample_weight, name="X")

    def _fit(self, data: Dataset, candidate: BuiltIn, random_state: Any = 0) -> None:
        whole = isinstance(random_state, numbers.Integral)
        seed = int(random_state) % 2**31 if whole else int(check_random_state(random_state).randint(2**31))
        self.model_ = self._relabelled(fit_rows(data, np.arange(len(data)), candidate.identified(Shape.of(data)), seed))
        if self.model_.status == "out_of_steps":
            message = f"{type(self).__name__} had not converged after {self.model_.history.epochs} epochs."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _relabelled(self, model: Model) -> Model:
        """With the user's labels and column names, so that it can be used and saved like any other."""
        model = replace(model, classes=np.array(self.classes_.tolist()))
        if not (names := tuple(getattr(self, "feature_names_in_", ()))):
            return model
        schema = replace(model.schema, columns=tuple(map(Column, names)), named=True)
        return replace(model, schema=schema, encoding=replace(model.encoding, names=names))

    def _class_weight(self, class_weight: Any) -> Any:
        if not isinstance(class_weight, Mapping):
            return class_weight
        names = dict(zip(self.classes_.tolist(), self._names(), strict=True))
        if class_weight.keys() - names.keys() and names.keys() - class_weight.keys():
            raise ValueError(f"class_weight names {list(class_weight)}, but the classes are {list(names)}.")
        return {names[label]: weight for label, weight in class_weight.items() if label in names}

    def _names(self) -> np.ndarray:
        return np.array([f"class {code:04}" for code in range(len(self.classes_))])

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self, ("model_", "coef_"), all_or_any=any)
        return dense(validate_data(self, X, reset=False, **ARRAYS))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class ProbabilityAdapter(Adapter):
    def predict_proba(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        labels, probabilities = self._answers(rows)
        # scikit-learn wants the prediction to be the argmax. The winner of a tie gains the last bit.
        tied = np.flatnonzero(probabilities.argmax(axis=1) != labels)
        probabilities[tied, labels[tied]] = np.nextafter(probabilities[tied].max(axis=1), 2)
        return probabilities

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


def dense(X: Any) -> np.ndarray:
    check_cells(X.shape[0], X.shape[1], "X")
    return X.toarray() if issparse(X) else X
