"""Columns that say which subject a row comes from, although nobody named them as the groups."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jclf.data.dependence.consequence import Readings, points_of, split_or_whole
from jclf.data.dependence.guess import Codes, Guess, Rows, to_turn_off
from jclf.data.dependence.sets import can_be_folded, scrambled
from jclf.data.names import named_as_id, named_as_subject


class Subjects(NamedTuple):
    column: str | None
    """None if keeping its values together would change nothing."""
    guess: Guess


def find_subjects(rows: Rows, identical: Codes) -> Subjects | None:
    """A column that was left out, is named like an id, and repeats. Of several that matter, the coarsest."""
    counts = {
        name: len(np.unique(codes))
        for name, codes in rows.ids.items()
        if (named_as_subject(name) or named_as_id(name))
        and np.bincount(codes).max() <= len(rows) / 3
        and can_be_folded(codes, rows.y)
    }
    repeating = sorted((name for name in counts if counts[name] < 0.95 * len(rows)), key=counts.__getitem__)
    if not repeating:
        return None
    # A patient is plainly a subject. A shop or a manager is one only if its rows give each other away.
    column = next((n for n in repeating if named_as_subject(n) or _give_away(rows, identical, rows.ids[n])), None)
    name = column or repeating[0]
    suspected, evidence = _described(name, counts[name], len(rows))
    flag = "To confirm that, pass it as --groups."
    if column is None:
        return Subjects(None, Guess("subjects", suspected, f"{evidence}, which hardly matters", None, flag, False))
    flag += " " + to_turn_off("subjects", "To mix the subjects")
    return Subjects(column, Guess("subjects", suspected, evidence, "Each value was kept in one fold.", flag, True))


def possible_subjects(rows: Rows) -> Iterator[Guess]:
    """Other columns with repeated values that are named like a subject, or whose many values each go with one class.

    New rows may well share their values, as they share a town, so these are only pointed out.
    """
    guessing, classes = len(rows) - np.bincount(rows.y).max(), rows.y.max() + 1
    features = zip(rows.schema.columns, rows.x.T, strict=True) if rows.schema.source_columns else ()
    columns = [(column.name, values, bool(column.levels)) for column, values in features]
    for name, values, nominal in [*columns, *((name, codes, True) for name, codes in rows.ids.items())]:
        if not nominal and (values[:100] % 1 > 0).any():
            continue
        sizes = np.unique(values[~np.isnan(values)], return_counts=True)[1]
        if len(sizes) < 5 or sizes.mean() < 1.5 or sizes.max() > len(rows) / 3:
            continue
        like_codes = (nominal or sizes.std() < sizes.mean() / 4) and len(sizes) >= max(10, 3 * classes)
        if named_as_subject(name) or (like_codes and one_column_mistakes(values, rows.y) <= 0.2 * guessing):
            flag = "If it is one, pass it as --groups, or the error will be too low for new subjects."
            yield Guess("subjects", *_described(name, len(sizes), int(sizes.sum())), None, flag, True)


def one_column_mistakes(values: np.ndarray, y: Codes) -> int:
    return int(np.count_nonzero(_class_of_the_others(values, y) != y))


def _class_of_the_others(values: np.ndarray, y: Codes) -> Codes:
    """Guess each row's class from the other rows with its value or, if there are none, from the next value."""
    _, codes = np.unique(values, return_inverse=True)
    counts = np.zeros((codes.max() + 1, y.max() + 1), np.int32)
    np.add.at(counts, (codes, y), 1)
    others = counts[codes]
    others[np.arange(len(y)), y] -= 1
    alone = ~others.any(axis=1)
    others[alone] = counts[np.abs(codes[alone] - 1) % len(counts)]
    return others.argmax(axis=1)


def _described(name: str, values: int, rows: int) -> tuple[str, str]:
    return (
        f"Column {name!r} looks like a subject id",
        f"it has {values:,} values with about {rows / values:.0f} rows each",
    )


def _give_away(rows: Rows, identical: Codes, codes: Codes) -> bool:
    """Whether a model would gain from the other rows of a set: by learning its class, or by their being near."""
    order = scrambled(identical, rows.y)
    y, codes = rows.y[order], pd.factorize(codes[order])[0]
    commonest = np.bincount(y).argmax()
    by_set = np.where(np.bincount(codes)[codes] > 1, _class_of_the_others(codes, y), commonest)
    readings = Readings(by_set != y, commonest != y, codes)
    if readings.ignored.mean() < readings.heeded.mean() and readings.differ(sureness=2):
        return True
    return split_or_whole(points_of(rows, order), y, codes).differ(sureness=2)
