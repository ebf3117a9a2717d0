"""`Evaluation`: how a trained model does on other rows."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jclf.data.arrays import as_frame
from jclf.data.display import Display, Shown
from jclf.data.drift import drift_notes
from jclf.data.names import match_name
from jclf.data.queries import Queries
from jclf.data.schema import UNSEEN, Schema
from jclf.data.tables.ids import id_codes
from jclf.data.tables.labels import BLANK_LABEL, UNKNOWN_LABEL, match_labels
from jclf.data.wording import Note, counted, listing
from jclf.errors import InputError
from jclf.readers.new_rows import read_queries
from jclf.scores import bootstrap
from jclf.scores.bootstrap import Estimate
from jclf.scores.metrics import NAMES, RANKINGS, confusion_table, estimate_of, shown
from jclf.training.examples import Labels, Probabilities

MOST_BY_VALUES = 30


class Answered(NamedTuple):
    """Labelled rows, and what a model said of them."""

    truth: Labels
    predicted: Labels
    probabilities: Probabilities
    units: Int[np.ndarray, " rows"]
    """Equal for the rows of one subject."""
    possible: Bool[np.ndarray, "rows classes"] | None = None
    repeats: float = 1
    """How often each row is here, as with several seeds."""

    def take(self, rows: np.ndarray) -> "Answered":
        return Answered(*(part[rows] if isinstance(part, np.ndarray) else part for part in self))  # type: ignore[arg-type]

    def rate(self, hits: Bool[np.ndarray, " rows"], among: Any = slice(None)) -> Estimate:
        """The share of hits among some of the rows."""
        if not (count := len(hits := hits[among])):
            return Estimate(np.nan, np.nan, np.nan)
        units, estimate = self.units[among], Estimate(*[float(hits.mean())] * 3)
        if len(np.unique(units)) < count:  # For rows that are independent, Wilson's interval is all it takes.
            estimate = bootstrap.fixed(bootstrap.resample(hits[None], np.ones(count), units), 0)
        return bootstrap.at_least_binomial(estimate, count / self.repeats)

    def rates(self, positive: int | None) -> dict[str, Estimate]:
        rates, is_right = {}, self.truth == self.predicted
        if positive is not None:
            is_positive, flagged = self.truth == positive, self.predicted == positive
            rates["sensitivity"] = self.rate(flagged, is_positive)
            rates["specificity"] = self.rate(~flagged, ~is_positive)
            rates["precision"] = self.rate(is_positive, flagged)
        if self.possible is not None:
            has_one = self.possible.sum(axis=1) == 1
            rates["coverage"] = self.rate(self.possible[np.arange(len(has_one)), self.truth])
            rates["one_class"] = self.rate(has_one)
            rates["one_class_right"] = self.rate(is_right, has_one)
        return rates

    def scores(self, positive: int | None) -> dict[str, Estimate]:
        metrics = {metric: shown(metric, estimate_of(metric, *self[:4], positive)) for metric in NAMES}
        return metrics | self.rates(positive)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Shown):
    """What `Model.evaluate` returns."""

    rows: int
    """How many have a label, and so were scored."""
    scores: Mapping[str, Estimate]
    """The sweep's metrics, and the rates of the positive class and of any sets, each with its 95% interval."""
    expected: Mapping[str, Estimate]
    """Those of the scores that the sweep foretold."""
    positive: Any
    """The class that the rates are about."""
    confusion: pd.DataFrame | None
    """Counts, with the true class down the side."""
    by: pd.DataFrame | None
    """The rows, error and rates for each value of the column that was asked for."""
    drift: pd.DataFrame | None
    """As `Model.drift`. None for a model that was saved without a description of its training rows."""
    notes: tuple[Note, ...]
    """On reading the rows."""

    @property
    def error(self) -> float | None:
        """None if no row has a label."""
        return self.scores["error"].value if self.scores else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the error."""
        return self.scores["error"][1:] if self.scores else None

    @property
    def worse(self) -> list[str]:
        """The scores that have fallen short of what was expected, by more than the luck of both sets of rows."""
        worse = []
        for name, expected in self.expected.items():
            if name in self.scores:
                found, is_loss = self.scores[name], name in NAMES and name not in RANKINGS
                high, low = (found, expected) if is_loss else (expected, found)
                worse += [name] * bool(high.value - low.value > np.hypot(high.value - high.low, low.high - low.value))
        return worse

    def table(self) -> pd.DataFrame:
        """The scores with their intervals, beside what was expected."""
        table = pd.DataFrame(self.scores.values(), index=list(self.scores), columns=["value", "95% from", "to"])
        expected = pd.Series({name: estimate.value for name, estimate in self.expected.items()})
        return table.assign(expected=expected) if self.expected else table

    def to_json(self) -> dict[str, Any]:
        """What `jclf evaluate --json` prints."""
        found: dict[str, Any] = {"rows": self.rows, "error": self.error, "interval": self.interval}
        for name, (value, *interval) in self.scores.items():
            if name != "error":
                found |= {name: value, f"{name}_interval": interval}
        found |= {"positive": self.positive, "expected": dict(self.expected), "worse": self.worse}
        tables = {"by": self.by, "drift": self.drift}
        found |= {name: None if own is None else own.rename(index=str).to_dict("index") for name, own in tables.items()}
        return without_nan(found | {"notes": list(self.notes)})

    def _display(self) -> Display:
        parts: Display = ["No row has a label that the model knows, so only drift was checked."]
        if self.scores:
            about = "" if self.positive is None else f" The positive class is {self.positive!r}."
            parts = [f"Scored on {counted(self.rows, 'labelled row')}.{about}", self.table()]
            parts += [f"Worse than the sweep expected: {', '.join(self.worse)}."] * bool(self.worse)
            parts += [self.by] * (self.by is not None)
        if self.drift is None:
            return [
                *parts,
                "Drift was not checked: this model has no description of its training rows. Train it again.",
            ]
        return [*parts, *drift_notes(self.drift), *["No column has drifted from training."] * self.drift.empty]


def read_for_evaluation(
    schema: Schema, source: Any, by: str | None, groups: str | None, subjects: str | None, reading: Mapping[str, Any]
) -> tuple[Queries, Int[np.ndarray, " rows"], pd.Series | None]:
    """The rows, their units, and their values of the column `by`. Only `subjects` may be absent from the source."""
    if not all(isinstance(name, str | None) for name in (by, groups)):
        raise InputError(
            "by and groups are each the name of one column. The labels too go in the rows, under the target's name."
        )
    queries = read_queries(schema, source, ids=[name for name in (by, groups or subjects) if name], **reading)
    columns = {} if queries.ids is None else {name: own.to_numpy() for name, own in queries.ids.items()}
    columns |= dict(queries.left_out)
    if queries.labels is not None:
        columns[schema.target or "class"] = queries.labels

    def column(name: str) -> pd.Series | None:
        if own := match_name(name, list(columns)):
            return pd.Series(columns[own], name=own)
        return as_frame(schema, queries.x, [own])[own] if (own := match_name(name, list(schema.places))) else None

    for name in (by, groups):
        if name and column(name) is None:
            raise InputError(f"These rows have no column {name!r}.")
    named = groups or subjects
    units = queries.groups if named is None or column(named) is None else column(named)
    values = column(by) if by else None
    if by and (feature := match_name(by, list(schema.places))) and feature not in queries.texts:
        read = as_frame(schema, queries.x, [feature])[feature]  # with the model's own spellings and units
        is_new = queries.x[:, schema.places[feature][0]] == UNSEEN
        values = read.astype(object).mask(is_new, "(new)") if read.dtype == "category" else read
    return queries, np.arange(len(queries)) if units is None else id_codes(pd.Categorical(units)), values


def evaluation_of(
    queries: Queries,
    answers: tuple,
    by: pd.Series | None,
    classes: np.ndarray,
    positive: int | None,
    expected: Mapping[str, Estimate],
    drift: pd.DataFrame | None,
) -> Evaluation:
    """`answers` are the fields of `Answered` after the truth."""
    truth = np.full(len(queries), BLANK_LABEL) if queries.labels is None else match_labels(classes, queries.labels)
    notes = (*queries.notes, *notes_on_labels(truth, classes))
    label = None if positive is None else classes[positive].item()
    if not (truth >= 0).any():
        return Evaluation(0, {}, expected, label, None, None, drift, notes)

    rows, answered, names = np.flatnonzero(truth != BLANK_LABEL), Answered(truth, *answers), classes.tolist()
    if (truth == UNKNOWN_LABEL).any():  # They become one more class, which is never possible.
        names, more = [*names, "(never seen)"], ((0, 0), (0, 1))
        answered = answered._replace(
            truth=np.where(truth == UNKNOWN_LABEL, len(classes), truth),
            probabilities=np.pad(answered.probabilities, more),
            possible=None if answered.possible is None else np.pad(answered.possible, more),
        )
    answered = answered.take(rows)
    labels = np.array(names, object)
    confusion = confusion_table(labels[answered.truth], labels[answered.predicted], names)
    table = None if by is None else scores_by(answered, by.iloc[rows].reset_index(drop=True), positive)
    return Evaluation(len(rows), answered.scores(positive), expected, label, confusion, table, drift, notes)


def notes_on_labels(truth: Labels, classes: np.ndarray) -> Iterator[Note]:
    if unknown := np.count_nonzero(truth == UNKNOWN_LABEL):
        effect = (
            "They count as wrong" if (truth >= 0).any() else f"Nothing was scored: it knows {listing(classes.tolist())}"
        )
        yield Note("labels", f"Found {counted(unknown, 'row')} with a label that the model has never seen. {effect}.")


def scores_by(answered: Answered, values: pd.Series, positive: int | None) -> pd.DataFrame:
    """Numbers and dates with many values are cut into quarters."""
    if values.dtype.kind == "O":
        values = values.astype(object).infer_objects()
        with suppress(ValueError, TypeError):  # Numbers from a file come as text.
            numbers = pd.to_numeric(values)
            values = numbers if numbers.nunique() == values.nunique() > MOST_BY_VALUES else values
    if values.dtype.kind in "iufMm" and values.nunique() > MOST_BY_VALUES:
        quarters = values.groupby(pd.qcut(values.rank(), 4, duplicates="drop"), observed=True)
        groups = {f"{_short(own.min())} to {_short(own.max())}": own.index for _, own in quarters}
    else:
        groups = {_short(value): own.index for value, own in values.groupby(values, observed=True)}
    groups |= {"(blank)": values.index[values.isna()]} if values.isna().any() else {}

    table = {}
    for name, rows in groups.items():
        own = answered.take(rows.to_numpy())
        error, low, high = own.rate(own.truth != own.predicted)
        rates = {rate: estimate.value for rate, estimate in own.rates(positive).items()}
        table[name] = {"rows": len(rows), "error": error, "low": low, "high": high} | rates
    return pd.DataFrame.from_dict(table, orient="index").rename_axis(values.name)


def _short(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value).removeprefix("0 days ").removesuffix(" 00:00:00")


def without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {name: without_nan(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(without_nan, value))
    return None if isinstance(value, float) and np.isnan(value) else value
