"""Findings about the data itself: how its rows depend on each other, and columns that give too much away."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jclf.data.dataset import Dataset
from jclf.data.dependence.guess import Guess
from jclf.data.dependence.sets import identical_rows
from jclf.data.dependence.subjects import one_column_mistakes, possible_subjects
from jclf.data.wording import Note, counted
from jclf.engine.splits import Split
from jclf.selection.findings import Finding

SAMPLED_ROWS = 5_000
FINDING_KINDS = {
    "copies": "duplicates",
    "near_copies": "duplicates",
    "sequence": "ordered_rows",
    "subjects": "possible_groups",
    "made_up": "synthetic_rows",
}
Pairs = Sequence[tuple[np.ndarray, np.ndarray]]


def data_findings(data: Dataset, splits: Sequence[Split]) -> Iterator[Finding | Note]:
    yield from (Finding("no_pretrained", note) for note in data.notes if getattr(note, "kind", None) == "no_pretrained")
    units = data.units
    pairs = [(split.train, split.held_out) for split in splits if split.held_out is not None and split.share == 1]
    guesses = [_as_carried_out(guess, data, pairs) for guess in units.guesses if pairs or guess.kind != "sequence"]
    if data.groups is None and units.subjects is None and "subjects" not in data.guesses_off:
        rows = data.as_rows()
        ids = {name: codes for name, codes in rows.ids.items() if units.order is None or name not in data.timelines}
        guesses += possible_subjects(replace(rows, ids=ids).take(units.originals))
    for guess in guesses:
        yield Finding(FINDING_KINDS[guess.kind], str(guess)) if guess.matters else Note(guess.kind, str(guess))
    if "copies" in data.guesses_off and (repeats := len(data) - identical_rows(data.x).max() - 1):
        yield Note(
            "copies", f"As asked, the {counted(repeats, 'row')} with an earlier row's features went into any fold."
        )
    if data.test is not None:
        yield from _test_overlap(data, data.test.counted_rows)
    yield from _rare_classes(data.subset(units.rows) if len(units.rows) < len(data) else data)
    if data.schema.image_shape is None:
        yield from _target_leaks(data, units.originals)


def _as_carried_out(guess: Guess, data: Dataset, pairs: Pairs) -> Guess:
    """The user's own splits may have overruled a guess."""
    units = data.units

    def most_cut(codes: np.ndarray) -> int:
        return max((len(np.intersect1d(codes[train], codes[held_out])) for train, held_out in pairs), default=0)

    if guess.action is None:
        return guess
    if guess.kind == "made_up":
        overruled, effect = any(np.isin(units.made_up, held_out).any() for _, held_out in pairs), "score them"
    elif units.order is not None and guess.kind == "sequence":
        # Each end of a stretch of held-out rows may cut one block.
        overruled, effect = most_cut(units.codes) > 4 * len(units.order.sequences), "put neighbours on both sides"
    elif units.subjects is not None and guess.kind == "subjects":
        overruled, effect = most_cut(data.as_rows().ids[units.subjects]) > 0, "put subjects on both sides"
    else:
        assert units.copies is not None
        overruled, effect = most_cut(units.copies) > len(data) / 1_000, "put copies on both sides"
    action = f"Your splits {effect}, which flatters the error. A number of folds would not."
    return replace(guess, action=action, matters=True) if overruled else guess


def _test_overlap(data: Dataset, rows: np.ndarray) -> Iterator[Finding]:
    seen, made_up = data.overlap.seen[rows], data.overlap.made_up[rows]
    effect = "This is no test of new rows." if (seen | made_up).all() else "The headline leaves them out."
    of_all = f"of the {len(rows):,} test rows"
    if seen.any():
        yield Finding("test_overlap", f"{seen.sum():,} {of_all}, or their subjects, are also in training. {effect}")
    if made_up.any():
        yield Finding("test_made_up", f"{made_up.sum():,} {of_all} look made up by SMOTE. {effect}")
    if data.overlap.within_sequence and not seen.all():
        yield Finding(
            "test_in_sequence",
            "The training rows form a sequence, and the test rows lie in between them. So the headline is for new rows "
            "from among these ones. For another stretch, or other subjects, sweep without the test set.",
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
    if data.schema.width < 2 or guessing < 10:
        return
    mistakes = np.array([one_column_mistakes(column, y) for column in data.x[rows].T])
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
            column = data.schema.columns[index]
            name = repr(column.name) + ("" if column.word is None else f" with its word {column.word!r}")
            yield Finding(
                "target_leak",
                f"Column {name} alone gives the class of {1 - mistakes[index] / len(y):.1%} of "
                "the rows. If it would not be known when predicting, leave it out with --drop.",
            )
