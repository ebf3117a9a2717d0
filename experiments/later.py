"""Do the sets of classes keep their promise on fresh rows, and is drift named when it is there and only then?"""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import jclf
from experiments import common, guesses
from experiments.calibration import BLENDED, gaussian
from experiments.claims import write_claims
from experiments.common import Out, Quick, TablesOnly
from jclf.cli.process import clean_exits, note
from jclf.readers.builtin.downloads import data_dir

COVERAGE, DATA_SETS, ROWS, FRESH_ROWS = 0.95, 100, 400, 5_000
SIZES, REPEATS = (30, 100, 500), 10
DRAWS = {"2 classes": gaussian(1.7), "5 classes": gaussian(2.5, classes=5)}


def recoded(column: pd.Series) -> pd.Series:
    """Each value gets a new name."""
    return column.map(lambda value: f"code {value}", na_action="ignore")


CHANGES: dict[str, tuple[bool, Callable[[pd.Series], pd.Series]]] = {
    # whether it is for numbers, and the change
    "doubled": (True, lambda column: 2 * column),
    "divided by 12": (True, lambda column: column / 12),
    "recoded": (False, recoded),
}


def sets(quick: bool) -> Iterator[dict]:
    for number, (name, draw) in enumerate(DRAWS.items()):
        note(name)
        for repeat in range(2 if quick else DATA_SETS):
            generator = np.random.default_rng([number, repeat])
            results = jclf.sweep(draw(generator, ROWS), BLENDED, coverage=COVERAGE, score_train=False, progress=False)
            fresh = draw(generator, FRESH_ROWS)
            possible = results.refit().possible(fresh).to_numpy()
            found = {
                "covered": possible[np.arange(len(fresh)), fresh.y].mean(),
                "one class": np.mean(possible.sum(1) == 1),
            }
            yield {"data": name, **found, "one class, as foretold": results.expected["one_class"].value}


def drift(quick: bool) -> Iterator[dict]:
    """Train on half of a real table, and check samples of the other half, as they are and with one column changed."""
    for number, (name, frame) in enumerate(list(guesses.real_tables(data_dir()).items())[: 1 if quick else None]):
        note(name)
        for repeat in range(1 if quick else REPEATS):
            generator = np.random.default_rng([number, repeat])
            shuffled = frame.iloc[generator.permutation(len(frame))[:10_000]]
            others = shuffled.iloc[len(shuffled) // 2 :]
            model = jclf.fit(jclf.Dataset(shuffled.iloc[: len(shuffled) // 2], "y"), jclf.KNN(1))
            for size in (size for size in SIZES if size <= len(others)):
                sample, where = others.sample(size, random_state=generator), {"table": name, "rows": size}
                yield where | {"change": "none", "named": not model.drift(sample).empty}
                for change, (for_numbers, changed) in CHANGES.items():
                    if columns := [own.name for own in model.schema.columns if own.is_number == for_numbers]:
                        column = columns[generator.integers(len(columns))]
                        found = model.drift(sample.assign(**{column: changed(sample[column])}))
                        yield where | {"change": change, "named": column in found.index}


def tabulate(folder: Path) -> None:
    by_set, by_sample = (common.read_records(folder, name) for name in ("sets", "drift"))
    covered = by_set.groupby("data").covered
    spread = {"5th percentile": covered.quantile(0.05), "95th percentile": covered.quantile(0.95)}
    table = by_set.groupby("data").mean().assign(**spread, **{"data sets": covered.size()})
    named = by_sample.pivot_table("named", "change", "rows", sort=False)
    preface = f"""Written by `python -m experiments.later`.

**Sets.** Each simulated data set has {ROWS} rows of overlapping Gaussian classes, and gets a sweep of \
{len(BLENDED)} candidates with a coverage of {COVERAGE}. The refitted winner's sets are then checked on \
{FRESH_ROWS:,} fresh rows. The percentiles are of the coverage, over the data sets.

**Drift.** Each of {by_sample.table.nunique()} real tables is halved at random {REPEATS} times. Samples of one half \
are checked against a model of the other, as they are and with one column, drawn at random, changed. A column that is \
nearly always 0 hardly changes when it is doubled, and those count as misses. For the unchanged samples, the figure \
is the share with any warning at all."""
    tables = {"Sets on fresh rows": table, "The share of samples in which the drift is named": named}
    common.save_tables(folder, "Sets of classes, and drift", preface, tables)
    write_claims(folder.parent)


def main(quick: Quick = False, out: Out = None, tables_only: TablesOnly = False) -> None:
    with clean_exits(), warnings.catch_warnings(action="ignore"):
        folder = common.study_folder("later", out, quick)
        if not tables_only:
            common.save_records(folder, drift=[pd.DataFrame(drift(quick))], sets=[pd.DataFrame(sets(quick))])
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
