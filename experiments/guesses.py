"""The part of the calibration study that judges guesses: on honest tables, and on the faults that they are for."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jclf
from experiments.simulated_tables import FAULTS, HONEST, Generator
from jclf.cli.process import note
from jclf.data.names import named_as_id
from jclf.readers.sources import TableOptions, read_table

TARGETS = {
    "tables/penguins.csv": "species",
    "tables/titanic.csv": "Survived",
    "tables/winequality-red.csv": "quality",
    "tables/adult.data": "column15",
    "tables/breast_cancer_kaggle.csv": "diagnosis",
    "tables/pima_header.csv": "Outcome",
    "tables/Raisin_Dataset.xlsx": "Class",
    "tables/eu_azodyn_cp1252.csv": "Variété",
    "tables/eu_car_bom.csv": "class",
    "formats/vote.arff": "Class",
    "formats/heart_scale": "label",
    "formats/binary.dta": "admit",
    "more/page-blocks.csv.gz": "class",
    "more/khan.csv.gz": "class",
    "more/access.csv.gz": "ACTION",
}
HAS_COPIES = "winequality-red"
"""Its source repeats 240 records. They are a real fault, so they are taken out."""
ORDERS = ("as drawn", "one column", "two columns", "class", "class and a column")


@cache
def real_tables(folder: Path) -> dict[str, pd.DataFrame]:
    """Each with its target last, as y."""
    if not (suite := sorted(folder.glob("suite/*.csv.gz"))):
        raise jclf.InputError(f"{folder} has no suite/ of real tables. Set JCLF_DATA_DIR.")
    tables = {}
    for path, target in [*((path, "class") for path in suite), *((folder / n, t) for n, t in TARGETS.items())]:
        frame = read_table(path, TableOptions(), [target]).frame
        frame = frame.drop(columns=target).assign(y=frame[target]).apply(_as_numbers_if_they_are)
        name = path.name.partition(".")[0]
        tables[name] = frame.drop_duplicates() if name == HAS_COPIES else frame
    return tables


def _as_numbers_if_they_are(column: pd.Series) -> pd.Series:
    """So that sorting by it is sorting by size."""
    if not isinstance(column.dtype, pd.StringDtype):
        return column
    blank = column.isin(["", "?", "NA"])
    numbers = pd.to_numeric(column.mask(blank).str.replace(",", "."), errors="coerce")
    return numbers if (numbers.notna() | blank).all() else column


def in_order(frame: pd.DataFrame, order: str, rng: Generator) -> pd.DataFrame:
    one, other = rng.choice(frame.columns[:-1], 2, replace=False)
    by = dict(zip(ORDERS, ([], [one], [one, other], ["y"], ["y", one]), strict=True))[order]
    return frame.sort_values(by, ascending=(rng.random(len(by)) < 0.7).tolist(), kind="stable") if by else frame


def honest_tables(folder: Path, rounds: int) -> Iterator[tuple[str, str, str, pd.DataFrame]]:
    """The family, the name, the order and the rows of each."""
    rng = np.random.default_rng(0)
    for repeat in range(rounds):
        for name, frame in real_tables(folder).items():
            for order in ORDERS:
                rows = min(len(frame), (150, 6_000, 500, 1_500)[repeat % 4])
                yield "real", name, order, in_order(frame.sample(rows, random_state=rng), order, rng)
        for family, draws in HONEST.items():
            for order in ORDERS:
                for draw in (draws * 5)[:5]:
                    yield family, draw.__name__, order, in_order(draw(rng), order, rng)


def outcome(frame: pd.DataFrame) -> dict[str, Any]:
    """For each kind of guess: "acted" if it changed the answer, "noted" if it was raised but did not, or else "no"."""
    verdicts = dict.fromkeys(FAULTS, "no")
    try:
        data = jclf.Dataset(frame, "y")
    except jclf.InputError:  # These tables are otherwise sound, so it has stopped to ask about a column.
        return verdicts | {"rows": len(frame), "serial": "acted", "real rows removed": 0}
    for guess in data.units.guesses:
        verdicts[guess.kind] = "acted" if guess.matters else "noted"
    if data.column_guesses and not all(named_as_id(name) for name in data.left_out if name in data.timelines):
        verdicts["serial"] = "acted"
    removed = data.row_names[data.units.made_up]
    return verdicts | {
        "rows": len(frame),
        "kept together": data.units.copies is not None,
        "real rows removed": np.count_nonzero(removed >= 0),
        "made-up rows removed": np.count_nonzero(removed < 0),
        "made-up rows": np.count_nonzero(frame.index < 0),
    }


def judge_guesses(folder: Path, quick: bool) -> pd.DataFrame:
    note("Guesses on honest tables")
    honest = honest_tables(folder, rounds=4)
    records = [
        {"fault": "none", "family": family, "table": name, "order": order} | outcome(frame)
        for number, (family, name, order, frame) in enumerate(honest)
        if not quick or number % 100 == 0
    ]
    note("Guesses on faults")
    for number, (fault, draws) in enumerate(FAULTS.items()):
        for repeat in range(1 if quick else 200):
            draw = draws[repeat % len(draws)]
            frame = draw(np.random.default_rng([number, repeat]))
            records.append({"fault": fault, "family": "simulated", "table": draw.__name__} | outcome(frame))
    return pd.DataFrame(records)


def guess_tables(records: pd.DataFrame) -> dict[str, pd.DataFrame]:
    honest, rows = records[records.fault == "none"], {}
    for kind in FAULTS:
        faulty = records[records.fault == kind]
        # Copies stay in one fold even where a note is all that they are worth.
        caught = faulty[kind] != "no" if kind.endswith("copies") else faulty[kind] == "acted"
        rows[kind] = {
            "acts on honest tables": (honest[kind] == "acted").mean(),
            "only a note on them": (honest[kind] == "noted").mean(),
            "catches its fault": caught.mean(),
            "tables with the fault": len(faulty),
        }
    acted = (honest[list(FAULTS)] == "acted").any(axis=1)
    by_family = pd.concat([honest, honest.assign(family="all")]).assign(acted=acted).groupby("family", sort=False)
    families = {"tables": by_family.size(), "any guess acts": by_family.acted.mean()}
    smote = records[records.fault == "made_up"][["made-up rows", "made-up rows removed", "real rows removed"]]
    return {
        "Each kind of guess": pd.DataFrame.from_dict(rows, orient="index").rename_axis("guess"),
        "Honest tables by family": pd.DataFrame(families | {"rows removed": by_family["real rows removed"].sum()}),
        "The tables with SMOTE, in all": smote.sum().astype(int).to_frame("rows").rename_axis("count"),
    }
