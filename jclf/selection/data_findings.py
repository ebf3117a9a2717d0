"""Findings about the data itself: how its rows depend on each other, and columns that give too much away."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from jclf.data.dataset import Dataset
from jclf.data.dependence.copies import first_rows
from jclf.data.dependence.units import Units, units_of, unseen_test_rows
from jclf.data.tables.ids import named_as_subject
from jclf.data.wording import counted
from jclf.engine.splits import Split
from jclf.selection.findings import Finding

SAMPLED_ROWS = 5_000
NOTE = "note"
"""The kind of a remark that does not change the conclusion."""
_TO_SHUFFLE = "pass --independent-rows (independent_rows=True in Python)"


def data_findings(data: Dataset, splits: Sequence[Split]) -> Iterator[Finding]:
    units = units_of(data)
    folds = [(split.train, split.held_out) for split in splits if split.held_out is not None and split.share == 1]
    distinct = units.rows
    if units.order is not None and folds:
        yield _ordered_rows(units, folds)
    if len(units.made_up) and folds:
        yield _synthetic_rows(data, units, folds)
    if units.copies is not None:
        distinct = np.sort(units.rows[first_rows(units.copies[units.rows])])
        yield _duplicates(data, units.copies, units.rows, distinct, folds)
    if data.test is not None and (seen := np.count_nonzero(~unseen_test_rows(data)[data.test.counted_rows])):
        total = len(data.test.counted_rows)
        effect = "The headline leaves them out." if seen < total else "This is no test of new rows."
        yield Finding(
            "test_overlap", f"{seen:,} of the {total:,} test rows, or their subjects, are also in training. {effect}"
        )
    yield from _rare_classes(data.subset(units.rows) if len(units.rows) < len(data) else data)
    if data.schema.image_shape is None:
        yield from _target_leaks(data, distinct)
        if data.groups is None:
            yield from _possible_groups(data, units, distinct, folds)


Folds = Sequence[tuple[np.ndarray, np.ndarray]]


def _most_cut(codes: np.ndarray, folds: Folds) -> int:
    """The most sets of rows that any one split has on both sides."""
    return max((len(np.intersect1d(codes[train], codes[held_out])) for train, held_out in folds), default=0)


def _ordered_rows(units: Units, folds: Folds) -> Finding:
    assert units.order is not None
    order = "the file" if units.order.name is None else repr(units.order.name)
    effect = (
        f"Whole blocks of rows were held out, since shuffled folds would flatter the error. To shuffle, {_TO_SHUFFLE}."
    )
    # Each end of a stretch of held-out rows may cut one block.
    if _most_cut(units.codes, folds) > 4 * len(units.order.sequences):
        effect = "Your splits put neighbours on both sides, which flatters the error. A number of folds would not."
    return Finding(
        "ordered_rows",
        f"In the order of {order}, neighbouring rows differ only {units.order.ratio:.0%} as much as distant ones, as "
        f"in a time series or with several rows for each subject. {effect}",
    )


def _synthetic_rows(data: Dataset, units: Units, folds: Folds) -> Finding:
    effect = (
        "They were left out of the folds. Some may have been missed, so the error may still be too low: sweep the "
        f"original rows if you have them. If they are real, {_TO_SHUFFLE}."
    )
    if any(np.isin(units.made_up, held_out).any() for _, held_out in folds):
        effect = "Your splits score them, which flatters the error. A number of folds would leave them out."
    return Finding(
        "synthetic_rows",
        f"{len(units.made_up):,} of the {len(data):,} rows, such as row {data.row_names[units.made_up[0]]}, lie on a "
        f"line between two others of their class, as rows made by SMOTE do. {effect}",
    )


def _duplicates(data: Dataset, copies: np.ndarray, rows: np.ndarray, distinct: np.ndarray, folds: Folds) -> Finding:
    repeats = np.setdiff1d(rows, distinct)
    original, cut = np.argmax(copies == copies[repeats[0]]), _most_cut(copies, folds)
    effect = "Some lie on both sides of a split, which flatters the error." if cut else "Copies were kept in one fold."
    return Finding(
        "duplicates" if len(repeats) >= len(rows) * (0.005 if cut else 0.2) else NOTE,
        f"{len(repeats):,} of the {len(rows):,} rows repeat the features of an earlier one, exactly or nearly (row "
        f"{data.row_names[repeats[0]]} repeats row {data.row_names[original]}). {effect}",
    )


def _rare_classes(data: Dataset) -> Iterator[Finding]:
    rows = np.bincount(data.y, minlength=len(data.classes))
    rare = (rows < 5) | ((rows < 20) & (rows < rows.mean() / 10))
    labels = data.classes.tolist()
    parts = [f"{labels[index]!r} has {counted(rows[index], 'row')}" for index in np.flatnonzero(rare)]
    if data.groups is not None:
        groups = pd.Series(data.whole_groups).groupby(data.y).nunique()
        parts += [f"{labels[index]!r} occurs in 1 group only" for index in groups.index[groups == 1] if not rare[index]]
    if parts:
        more = f", and {len(parts) - 6} more classes are as rare" if len(parts) > 6 else ""
        yield Finding("rare_class", f"Class {', '.join(parts[:6])}{more}: too few to learn or to score reliably.")


def _target_leaks(data: Dataset, rows: np.ndarray) -> Iterator[Finding]:
    if len(rows) > SAMPLED_ROWS:
        rows = np.random.default_rng(0).choice(rows, SAMPLED_ROWS, replace=False)
    y = data.y[rows]
    guessing = len(y) - np.bincount(y).max()
    if len(data.features) < 2 or guessing < 10:
        return
    mistakes = np.array([_one_column_mistakes(column, y) for column in data.x[rows].T])
    leaks = np.flatnonzero(mistakes <= 0.03 * guessing)
    # When most columns are that good, or several measurements line the classes up and another column comes close,
    # the classes are just far apart.
    measured = [
        values
        for values in data.x[rows][:, leaks].T
        if len(np.unique(values)) > 10 and np.count_nonzero(np.diff(y[values.argsort()])) < 2 * len(data.classes)
    ]
    far_apart = len(measured) > 1 and np.delete(mistakes, leaks).min(initial=guessing) <= guessing / 2
    if len(leaks) <= max(1, len(mistakes) // 2) and not far_apart:
        for index in leaks[:5]:
            yield Finding(
                "target_leak",
                f"Column {data.features[index]!r} alone gives the class of {1 - mistakes[index] / len(y):.1%} of "
                "the rows. If it would not be known when predicting, leave it out with --drop.",
            )


def _possible_groups(data: Dataset, units: Units, rows: np.ndarray, folds: Folds) -> Iterator[Finding]:
    if units.subjects is not None and not _most_cut(data.left_out[units.subjects], folds):
        yield Finding(
            "possible_groups",
            f"Column {units.subjects!r} looks like a subject id, so each of its values was kept in one fold. To "
            f"confirm that, pass it as --groups. To mix the subjects, {_TO_SHUFFLE}.",
        )
        return
    y = data.y[rows]
    guessing = len(y) - np.bincount(y).max()
    categories = {column.name for column in data.schema.columns if column.levels} | set(data.left_out)
    columns = dict(zip(data.features, data.x.T, strict=True)) if data.schema.source_columns else {}
    for name, column in (columns | data.left_out).items():
        if units.order is not None and name in data.timelines:
            continue
        sizes = pd.Series(column[rows]).value_counts().to_numpy()
        if len(sizes) < 5 or sizes.mean() < 1.5 or sizes.max() > len(rows) / 3:
            continue
        nominal = name in categories or (sizes.std() < sizes.mean() / 4 and np.all(column % 1 == 0))
        many = len(sizes) >= max(10, 3 * len(data.classes))
        if named_as_subject(name) or (nominal and many and _one_column_mistakes(column[rows], y) <= 0.2 * guessing):
            yield Finding(
                "possible_groups",
                f"Column {name!r} looks like a subject id: {len(sizes):,} values with about {sizes.mean():.0f} "
                "rows each. If it is, pass it as --groups, or the error will be too low for new subjects.",
            )


def _one_column_mistakes(values: np.ndarray, y: np.ndarray) -> int:
    """Guess each row's class from the other rows with its value or, if there are none, from the next value."""
    _, codes = np.unique(values, return_inverse=True)
    counts = np.zeros((codes.max() + 1, y.max() + 1), np.int32)
    np.add.at(counts, (codes, y), 1)
    others = counts[codes]
    others[np.arange(len(y)), y] -= 1
    alone = ~others.any(axis=1)
    others[alone] = counts[np.abs(codes[alone] - 1) % len(counts)]
    return int(np.count_nonzero(others.argmax(axis=1) != y))
