"""`SweepClassifier`."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from jclf.data.dataset import Dataset
from jclf.data.oddities import MOST_UNNAMED_COLUMNS
from jclf.data.tables.labels import match_labels
from jclf.errors import InputError
from jclf.estimators.base import ProbabilityAdapter, dense
from jclf.selection.sweep import sweep
from jclf.training.examples import Labels, Probabilities


class SweepClassifier(ProbabilityAdapter):
    """A whole sweep as one estimator: `fit` compares the candidates and refits the winner.

    It takes a DataFrame as it is, with categories and blanks. The parameters are those of `jclf.sweep`, `keep` and
    `independent_rows` those of `jclf.Dataset`, and `save` is as for `Results.about`.

    Attributes:
        results_: The sweep's `Results`.
        model_: The refitted `Model`.
    """

    def __init__(
        self,
        candidates: Any = None,
        *,
        seeds: Any = 1,
        cv: Any = None,
        metric: str | None = None,
        positive: Any = None,
        recall: float | None = None,
        coverage: float | None = None,
        race: bool | None = None,
        save: Any = None,
        keep: Any = (),
        independent_rows: bool = False,
    ) -> None:
        self.candidates, self.seeds, self.cv, self.metric = candidates, seeds, cv, metric
        self.positive, self.recall, self.coverage, self.save = positive, recall, coverage, save
        self.race, self.keep, self.independent_rows = race, keep, independent_rows

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` has the subject of each row, which no split then separates."""
        table, y = self._table(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(table, y)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InputError("y has only one class, and a sweep needs at least two.")
        data = Dataset(table, y, groups=groups, keep=self.keep, independent_rows=self.independent_rows, name="X")
        aim = {
            name: getattr(self, name) for name in ("seeds", "cv", "metric", "positive", "recall", "coverage", "race")
        }
        self.results_ = sweep(data, self.candidates, **aim, progress=False).about(self.save)
        self.model_ = self.results_.refit()
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """With a `recall`, the predicted class follows the threshold, and need not be the likeliest."""
        return super().predict_proba(X) if self.recall is None else self._answers(self._rows(X))[1]

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self._table(X, reset=False)

    def _answers(self, rows: Any) -> tuple[Labels, Probabilities]:
        places = match_labels(self.model_.classes, self.classes_)
        labels, probabilities = self.model_.predict_with_proba(rows)
        return match_labels(self.classes_, labels), probabilities[:, places]

    def _table(self, X: Any, reset: bool) -> Any:
        """An array is read as a table too, so that it may have blanks and words. Only a wide one stays an array."""
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = dense(validate_data(self, X, reset=reset, accept_sparse="csr", dtype=None, ensure_all_finite="allow-nan"))
        if not reset:
            return pd.DataFrame(X).infer_objects() if self.model_.schema.source_columns else X
        is_wide = X.shape[1] > MOST_UNNAMED_COLUMNS and X.dtype.kind in "iuf" and not np.isnan(X).any()
        return X if is_wide else pd.DataFrame(X).infer_objects()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
