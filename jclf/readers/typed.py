"""Table formats that carry their own types, each through its library's reader."""

import io
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from jclf.data import limits
from jclf.data.tables.cells import as_text
from jclf.data.tables.table import Table
from jclf.data.wording import Note, listing
from jclf.readers.files import PACKED_SUFFIXES, read_bytes, reading
from jclf.readers.weka import read_arff

_LIBSVM_LINE = re.compile(rb"\s*[-+]?[\d.]+(\s+qid:\d+)?(\s+\d+:[-+\d.eE]+)+\s*(#.*)?")
Reader = Callable[[Path, Collection[str], str | None], Table]
"""From a path, the columns that are expected, and any encoding that the user gave."""


def reader_for(path: Path) -> Reader | None:
    suffix = (path.with_suffix("") if path.suffix.lower() in PACKED_SUFFIXES else path).suffix.lower()
    if path.is_dir() or suffix in (".parquet", ".pq"):
        return _read_parquet
    if suffix in (".arff", ".dta"):
        return read_arff if suffix == ".arff" else _read_stata
    return _read_libsvm if suffix != ".csv" and _looks_like_libsvm(path) else None


def parquet_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*.parquet") if path.is_file() and path.name[0] not in "._")


def _read_parquet(path: Path, expected: Collection[str], encoding: str | None) -> Table:
    import pyarrow.parquet as pq

    with reading(path, "a Parquet file"):
        files, cells, size = parquet_files(path) if path.is_dir() else [path], 0, 0
        for file in map(pq.ParquetFile, files):
            cells += file.metadata.num_rows * file.metadata.num_columns
            limits.check_table_cells(cells, str(path))
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            limits.check_unpacked_size(sum(group.total_byte_size for group in groups), str(path))
            # A long text that repeats is stored once, so the true size shows only while reading.
            for batch in file.iter_batches(batch_size=1024):
                size += batch.nbytes
                limits.check_unpacked_size(size, str(path))
        frame = (
            pq.read_table(list(map(str, files)), partitioning="hive").to_pandas()
            if path.is_dir()
            else pd.read_parquet(path)
        )
    # A named index is a column that pandas has set aside, and a CSV file would have it first.
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return Table.from_frame(frame.reset_index(named) if named else frame, str(path))


def _read_stata(path: Path, expected: Collection[str], encoding: str | None) -> Table:
    """A column is categories if most of its values have labels. An income with one for its top code is a number."""
    with (
        reading(path, "a Stata file"),
        pd.read_stata(io.BytesIO(read_bytes(path)), convert_categoricals=False, iterator=True) as reader,
    ):
        frame, label_sets = reader.read(), reader.value_labels()
        set_names = reader._lbllist  # pandas has no public way to say which set of labels a column uses.
    notes = []
    for name, set_name in zip(frame.columns, set_names, strict=True):
        labels, values = label_sets.get(set_name, {}), frame[name].dropna().unique()
        labelled = [value for value in values if value in labels]
        if 2 * len(labelled) > len(values):
            spelt = {value: labels.get(value, as_text(value)) for value in sorted(values)}
            frame[name] = pd.Categorical(frame[name].map(spelt), list(dict.fromkeys(spelt.values())), ordered=True)
        elif labelled:
            examples = listing(f"{as_text(value)}: {labels[value]}" for value in sorted(labelled))
            notes.append(
                Note("reading", f"Read {name!r} as numbers, although some of its values have labels: {examples}.")
            )
    return replace(Table.from_frame(frame, str(path)), notes=tuple(notes))


def _looks_like_libsvm(path: Path) -> bool:
    """The format has no suffix of its own."""
    with reading(path, "a file"), path.open("rb") as file:
        start = read_bytes(path)[: 1 << 20] if path.suffix.lower() in PACKED_SUFFIXES else file.read(1 << 20)
    lines = [line for line in start.splitlines()[:20] if len(line.split()) > 1 and not line.startswith(b"#")]
    return bool(lines and _LIBSVM_LINE.fullmatch(lines[0]))


def _read_libsvm(path: Path, expected: Collection[str], encoding: str | None) -> Table:
    from sklearn.datasets import load_svmlight_file

    with reading(path, "a LIBSVM file"):
        x, y, queries = load_svmlight_file(io.BytesIO(read_bytes(path)), zero_based=True, query_id=True)
    # Zeros are not written, so a file of new rows may never mention the last features of training.
    numbers = [int(name[7:]) for name in expected if re.fullmatch(r"feature\d+", name)]
    first, last = min([1, x.indices.min(initial=1), *numbers]), max([x.shape[1] - 1, *numbers])
    limits.check_table_cells(x.shape[0] * last, str(path))
    values = np.pad(x.toarray(), ((0, 0), (0, last + 1 - x.shape[1])))[:, first:]
    frame, ids = pd.DataFrame(values, columns=[f"feature{n}" for n in range(first, last + 1)]), {"qid": queries}
    if len(queries) != len(y):
        ids = {}
    return Table(frame.assign(**ids, label=y), str(path), ids=tuple(ids))
