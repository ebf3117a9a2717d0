"""A text file or a worksheet as a grid of texts, before anything is known about its header."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from jclf.data import limits
from jclf.data.names import match_name, spelling_key, suggestion
from jclf.data.tables.cells import as_text
from jclf.data.wording import listing
from jclf.errors import InputError
from jclf.readers.files import open_zip, read_bytes, reading
from jclf.readers.hidden import hidden_parts

# In order of preference: a comma comes last because the others' files are full of decimal commas.
_SEPARATORS = ("\t", ";", "|", ",")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_LINES = 200
_CELLS_PER_BATCH = 200_000
_END = "\0end"

NumberedRows = Iterable[tuple[int, list[str]]]


@dataclass(frozen=True)
class Sheet:
    columns: list[pa.Array]
    """Trimmed texts, with short rows padded by empty ones."""
    filled: Bool[np.ndarray, "rows columns"]
    lengths: Int[np.ndarray, " rows"]
    """How many cells each row had before padding."""
    lines: Int[np.ndarray, " rows"]
    """Where each row starts in the file, counting from 1."""
    source: str
    separator: str | None
    """None for a worksheet."""
    notes: tuple[str, ...] = ()

    @property
    def row_word(self) -> str:
        return "line" if self.separator else "row"

    def row(self, index: int | np.integer) -> list[str]:
        return [column[index].as_py() for column in self.columns]


def read_text(path: Path, expected: Collection[str], encoding: str | None = None) -> Sheet:
    """Any delimited text. `expected` holds column names, by which a one-column file is recognised."""
    raw = read_bytes(path)
    # Counting bytes is quick and needs no memory, so it comes before decoding.
    line_ends = raw.count(b"\n") or raw.count(b"\r")
    limits.check_table_cells(line_ends, str(path))
    limits.check_table_cells(line_ends + max(raw.count(mark.encode()) for mark in _SEPARATORS), str(path))
    encoding = encoding or _encoding_of(raw, path)

    def lines() -> Iterator[str]:
        return (line.removeprefix("\ufeff") for line in io.TextIOWrapper(io.BytesIO(raw), encoding))

    with reading(path, "a table"):
        sample = list(islice(filter(str.strip, lines()), _SAMPLE_LINES))
        separator = _find_separator(sample, expected)
        if separator == " ":  # Spaces come in runs, so they could not be counted above.
            limits.check_table_cells(line_ends * len(sample[-1].split()), str(path))
        return _assemble(_numbered_rows(lines(), separator, path), str(path), separator)


def _encoding_of(raw: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    # Of those that fit, the strictest. The library's own ranking takes UTF-8 with a few symbols for Windows-1252.
    fitting = [match.encoding for match in from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf)]
    if not fitting or ("utf_16" not in fitting and b"\0" in raw):
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. If it is a table, save it as CSV UTF-8, or give "
            "its --encoding (encoding= in Python)."
        )
    return min(fitting, key=_ENCODINGS.index)


def read_workbook(path: Path, sheet: str | None, expected: Collection[str]) -> Sheet:
    """The chosen sheet, or the only one that holds a table, or the only one with the expected columns."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with reading(path, "a workbook"):
        if path.suffix.lower() != ".xls":
            _check_workbook_size(path)
        workbook = CalamineWorkbook.from_path(path)
        if sheet is None:
            names = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        elif found := match_name(sheet, workbook.sheet_names):
            names = [found]
        else:
            raise InputError(
                f"{path} has no sheet {sheet!r}.{suggestion(sheet, workbook.sheet_names)} "
                f"Its sheets are {listing(workbook.sheet_names)}."
            )
        merges = path.suffix.lower() != ".ods"  # The parser does not report them for OpenDocument.
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=merges) for name in names}
        sheets = {name: cells for name, cells in sheets.items() if cells.height}
        if not sheets:
            raise InputError(f"{path} is empty.")
        tables = [name for name, cells in sheets.items() if min(cells.height, cells.width) > 1] or [*sheets]
        if len(tables) > 1 and expected:
            tops = {name: chain.from_iterable(sheets[name].to_python(nrows=30)) for name in tables}
            wanted = {spelling_key(name) for name in expected}
            tables = [name for name in tables if wanted & {spelling_key(str(c)) for c in tops[name]}] or tables
        if len(tables) > 1:
            raise InputError(
                f"{path} has several sheets with data: {listing(tables)}. Choose one with --sheet (sheet= in Python)."
            )
        cells = sheets[tables[0]]
        limits.check_table_cells((cells.total_height + 1) * (cells.total_width + 1), str(path))
        values = cells.to_python(skip_empty_area=False)
        # A label that is merged down several rows is stored only in the first.
        for (top, left), (bottom, right) in (cells.merged_cell_ranges or []) if merges else []:
            for row in values[top + 1 : bottom + 1] if left == right < len(values[0]) else []:
                row[left] = values[top][left]
        rows = ([as_text(cell) for cell in row] for row in values)
        notes: tuple[str, ...] = (f"Read the sheet {tables[0]!r}.",) if len(sheets) > 1 else ()
        if hidden := hidden_parts(path, tables[0], workbook.sheet_names.index(tables[0])):
            notes += (f"The sheet has hidden {' and '.join(hidden)}. They are read like the others.",)
        return _assemble(enumerate(rows, 1), str(path), None, notes)


def _check_workbook_size(path: Path) -> None:
    """The parser allocates a sheet's whole rectangle, which one far-off cell can make enormous."""
    with open_zip(path) as archive:
        for name in archive.namelist():
            if not name.startswith("xl/worksheets/"):
                continue
            with archive.open(name) as stream:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', stream.read(4096))
            if corner:
                width = sum((letter - ord("A") + 1) * 26**i for i, letter in enumerate(corner[1][::-1]))
                limits.check_table_cells(width * int(corner[2]), str(path))


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_separator(sample: list[str], expected: Collection[str]) -> str:
    """The separator that cuts most lines into the same number of cells."""
    if not sample or (len(expected) <= 2 and spelling_key(sample[0]).strip('"') in map(spelling_key, expected)):
        return _SEPARATORS[0]
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0]):  # Excel's way of saying it.
        return declared[1]

    def agreement(separator: str) -> float:
        lengths = Counter(len(row) for row in _split(sample, separator))
        return max((count for length, count in lengths.items() if length > 1), default=0) / lengths.total()

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores.values())
    only_decimal_commas = best == scores[","] and not re.search(r"\D,|,\D", "".join(sample))
    if (best < 0.5 or only_decimal_commas) and agreement(" ") > max(best, 0.5):
        return " "
    return next(separator for separator, score in scores.items() if score >= 0.6 * best)


def _numbered_rows(lines: Iterable[str], separator: str, path: Path) -> NumberedRows:
    # An unclosed quote swallows the rest of a file without complaint: a last line of our own shows it.
    reader = _split(chain(lines, [_END]), separator)
    start = 1
    try:
        for row in reader:
            if row == [_END]:
                return
            if row and row[-1].rstrip().endswith(_END):
                break
            end = reader.line_num  # type: ignore[attr-defined]
            if end > start and _holds_whole_rows(row, separator):
                raise InputError(
                    f'{path}, lines {start} to {end} look like rows of the table, but two quotes (") make one cell '
                    "of them. Remove the quotes or, if it is one cell, its line breaks."
                )
            yield start, row
            start = end + 1
    except csv.Error:
        pass  # The one error of a lenient reader is a cell of absurd length, which has the same cause.
    raise InputError(f'{path}, line {start}: a quote (") opens and is never closed. Close it or remove it.')


def _holds_whole_rows(row: list[str], separator: str) -> bool:
    """Whether a row of several lines would be several rows but for its quotes, as with ditto or inch marks."""
    lines = [line.split(separator) for line in separator.join(row).split("\n")]
    if len(row) < 2 or any(len(line) != len(row) for line in lines):
        return False
    columns = zip(*lines, strict=True)
    return len(lines) > 3 or any(all(re.match(r" *[-+]?\d", cell) for cell in column) for column in columns)


def _assemble(rows: NumberedRows, source: str, separator: str | None, notes: tuple[str, ...] = ()) -> Sheet:
    """Gather rows into Arrow arrays a batch at a time: as Python strings they take ten times the room."""
    batches, batch, lines = [], [], []
    cells = width = 0
    for line, row in rows:
        lines.append(line)
        batch.append(row)
        cells, width = cells + len(row), max(width, len(row))
        if cells > _CELLS_PER_BATCH:
            limits.check_table_cells(len(lines) * width, source)
            batches.append(pa.array(batch, pa.large_list(pa.large_string())))
            batch, cells = [], 0
    limits.check_table_cells(len(lines) * width, source)
    lists = pa.concat_arrays([*batches, pa.array(batch, pa.large_list(pa.large_string()))])
    del batches

    texts = pc.utf8_trim_whitespace(lists.values)
    starts, lengths = lists.offsets.to_numpy()[:-1], np.diff(lists.offsets.to_numpy())
    columns = [texts.take(pa.array(starts + j, mask=lengths <= j)).fill_null("") for j in range(width)]
    filled = np.zeros((len(lines), width), dtype=bool, order="F")
    for j, column in enumerate(columns):
        filled[:, j] = pc.binary_length(column).to_numpy() > 0
    if not filled.any():
        raise InputError(f"{source} is empty.")
    return Sheet(columns, filled, lengths, np.array(lines), source, separator, notes)
