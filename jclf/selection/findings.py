"""Plain statements of what is wrong with a result or its data, each with its evidence."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jclf.data.dataset import Dataset
from jclf.data.folds import copies_of, unseen_test_rows
from jclf.data.table import counted
from jclf.models.candidate import FAILED
from jclf.selection.headline import Headline
from jclf.selection.scoreboard import Scoreboard
from jclf.selection.splits import Split

SUBJECT_NAME = re.compile(
    r"(^|[^a-z])(id|subject|subj|patient|participant|person|speaker|user|customer|client|animal|donor|family"
    r"|sujeto|paciente|participante|persona|individuo|usuario|cliente|alumno|familia)(id)?($|[^a-z])"
)
SAMPLED_ROWS = 5_000


class Finding(NamedTuple):
    kind: str
    message: str

    def __str__(self) -> str:
        return f"[{self.kind}] {self.message}"


def result_findings(best: Headline, board: Scoreboard, runs: pd.DataFrame) -> Iterator[Finding]:
    score, guess = best.score, board.baseline(best.metric)
    if score.high >= guess:
        rival = "the class shares" if best.metric == "log_loss" else "the commonest class"
        yield Finding(
            "chance",
            f"The winner is not shown to beat always guessing {rival}: its {best.metric.replace('_', ' ')} is "
            f"{score.value:.3f} ({score.low:.3f} to {score.high:.3f}), and guessing gets {guess:.3f}.",
        )
    train_error = np.mean([run.train_error for run in board.runs_of(best.candidate)])
    if best.interval[0] - train_error > 0.1 and not best.candidate.memorises:
        yield Finding(
            "overfit",
            f"The winner's error is {train_error:.3f} on the rows it was trained on but {best.error:.3f} on "
            "others. More rows, a smaller model or a larger penalty may help.",
        )
    if len(failed := runs[runs.status.isin(FAILED)]):
        counts = " and ".join(f"{count:,} {status}" for status, count in failed.status.value_counts().items())
        yield Finding(
            "failed_runs",
            f"Of {counted(len(runs), 'run')}, {counts}, among them {failed.model.iloc[0]}. A candidate that "
            "ever diverged, or always collapsed to one class, is passed over.",
        )


def data_findings(data: Dataset, splits: Sequence[Split]) -> Iterator[Finding]:
    distinct = np.arange(len(data))
    if (copies := copies_of(data.x)) is not None:
        distinct = np.sort(np.unique(copies, return_index=True)[1])
        yield _duplicates(data, copies, distinct, splits)
    if data.test is not None and (seen := np.count_nonzero(~unseen_test_rows(data))):
        effect = "The headline leaves them out." if seen < len(data.test) else "This is no test of new rows."
        yield Finding(
            "test_overlap",
            f"{seen:,} of the {len(data.test):,} test rows, or their subjects, are also in training. {effect}",
        )
    yield from _rare_classes(data)
    if data.schema.image_shape is None:
        yield from _target_leaks(data, distinct)
        if data.groups is None:
            yield from _possible_groups(data, distinct)


def _duplicates(data: Dataset, copies: np.ndarray, distinct: np.ndarray, splits: Sequence[Split]) -> Finding:
    repeat = np.setdiff1d(np.arange(len(data)), distinct)[0]
    original = np.argmax(copies == copies[repeat])
    cut = any(s.held_out is not None and np.isin(copies[s.held_out], copies[s.train]).any() for s in splits)
    effect = "Some lie on both sides of a split, which flatters the error." if cut else "Copies were kept in one fold."
    return Finding(
        "duplicates",
        f"{len(data) - len(distinct):,} of the {len(data):,} rows repeat the features of an earlier one (row "
        f"{data.row_names[repeat]} repeats row {data.row_names[original]}). {effect}",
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
    # When most columns are that good, the classes are just far apart.
    if len(leaks) <= max(1, len(mistakes) // 2):
        for index in leaks[:5]:
            yield Finding(
                "target_leak",
                f"Column {data.features[index]!r} alone gives the class of {1 - mistakes[index] / len(y):.1%} of "
                "the rows. If it would not be known when predicting, leave it out with --drop.",
            )


def _possible_groups(data: Dataset, rows: np.ndarray) -> Iterator[Finding]:
    y = data.y[rows]
    guessing = len(y) - np.bincount(y).max()
    categories = {column.name for column in data.schema.columns if column.levels} | set(data.left_out)
    columns = dict(zip(data.features, data.x.T, strict=True)) if data.schema.source_columns else {}
    for name, column in (columns | data.left_out).items():
        sizes = pd.Series(column[rows]).value_counts().to_numpy()
        if len(sizes) < 5 or sizes.mean() < 1.5 or sizes.max() > len(rows) / 3:
            continue
        named = SUBJECT_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
        nominal = name in categories or (sizes.std() < sizes.mean() / 4 and np.all(column % 1 == 0))
        many = len(sizes) >= max(10, 3 * len(data.classes))
        if named or (nominal and many and _one_column_mistakes(column[rows], y) <= 0.2 * guessing):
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
