"""A text file or a worksheet as a grid of texts, before anything is known about its header."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from jclf.data import limits
from jclf.data.names import match_name, spelling_key, suggestion
from jclf.data.tables.cells import as_text
from jclf.data.wording import Note, listing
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
    texts: pa.Array
    """The trimmed cells, row after row, and then an empty one that stands for those which a short row lacks."""
    lengths: Int[np.ndarray, " rows"]
    """How many cells each row has."""
    filled: Bool[np.ndarray, "rows columns"]
    lines: Int[np.ndarray, " rows"]
    """Where each row starts in the file, counting from 1."""
    source: str
    separator: str | None
    """None for a worksheet."""
    notes: tuple[Note, ...] = ()

    @property
    def row_word(self) -> str:
        return "line" if self.separator else "row"

    @property
    def width(self) -> int:
        return self.filled.shape[1]

    @cached_property
    def _starts(self) -> Int[np.ndarray, " rows"]:
        return np.cumsum(self.lengths) - self.lengths

    def cells(self, rows: Any, columns: Any) -> pa.Array:
        """The cells of these rows in the first of these columns, then in the second, and so on."""
        across = np.asarray(columns)[:, None]
        return self.texts.take(
            np.where(across < self.lengths[rows], self._starts[rows] + across, len(self.texts) - 1).ravel()
        )

    def row(self, index: int | np.integer) -> list[str]:
        return self.cells([index], np.arange(self.width)).to_pylist()

    def columns(self, rows: Int[np.ndarray, " rows"], columns: Int[np.ndarray, " columns"]) -> Iterator[pa.Array]:
        step = max(1, _CELLS_PER_BATCH // len(rows))
        for batch in (self.cells(rows, columns[start : start + step]) for start in range(0, len(columns), step)):
            yield from (batch[start : start + len(rows)] for start in range(0, len(batch), len(rows)))

    def holds(self, rows: Int[np.ndarray, " rows"], column: int | np.integer, text: str) -> Bool[np.ndarray, " rows"]:
        return pc.equal(self.cells(rows, [column]), text).to_numpy(zero_copy_only=False)


def read_text(path: Path, expected: Collection[str], encoding: str | None = None) -> Sheet:
    """Any delimited text. `expected` holds column names, by which a one-column file is recognised."""
    raw = read_bytes(path)
    # Counting bytes is quick and needs no memory, so it comes before decoding.
    line_ends = raw.count(b"\n") or raw.count(b"\r")
    limits.check_table_cells(line_ends, str(path))
    limits.check_table_cells(line_ends + max(raw.count(mark.encode()) for mark in _SEPARATORS), str(path))
    encoding = encoding or encoding_of(raw, path)

    def lines() -> Iterator[str]:
        return (line.removeprefix("\ufeff") for line in io.TextIOWrapper(io.BytesIO(raw), encoding))

    with reading(path, "a table"):
        sample = list(islice(filter(str.strip, lines()), _SAMPLE_LINES))
        quote = _find_quote(sample)
        separator = _find_separator(sample, expected, quote)
        if separator == " ":  # Spaces come in runs, so they could not be counted above.
            limits.check_table_cells(line_ends * len(sample[-1].split()), str(path))
        return _assemble(_numbered_rows(lines(), separator, quote, path), str(path), separator)


def encoding_of(raw: bytes, path: Path) -> str:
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
        notes: tuple[Note, ...] = (Note("layout", f"Read the sheet {tables[0]!r}."),) if len(sheets) > 1 else ()
        if hidden := hidden_parts(path, tables[0], workbook.sheet_names.index(tables[0])):
            notes += (Note("layout", f"The sheet has hidden {' and '.join(hidden)}. They are read like the others."),)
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


def _find_quote(sample: list[str]) -> str:
    """Single quotes, if they enclose whole cells and do nothing else. In '90s and 't Hooft they are apostrophes."""
    if "'" not in (text := "".join(sample)):
        return '"'
    others, enclosed = re.subn(r"(?m)(?:^|(?<=[,;|\t ]))'(?:[^'\n]|'')*'(?=[,;|\t ]|$)", "", text)
    return "'" if enclosed >= len(sample) / 2 and "'" not in others and '"' not in others else '"'


def _split(lines: Iterable[str], separator: str, quote: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True)


def _find_separator(sample: list[str], expected: Collection[str], quote: str) -> str:
    """The separator that cuts most lines into the same number of cells."""
    if not sample or (len(expected) <= 2 and spelling_key(sample[0]).strip(quote) in map(spelling_key, expected)):
        return _SEPARATORS[0]
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0]):  # Excel's way of saying it.
        return declared[1]

    def agreement(separator: str) -> float:
        try:
            lengths = Counter(len(row) for row in _split(sample, separator, quote))
        except csv.Error:  # Under the wrong separator, a line of a wide table is one cell of absurd length.
            return 0.0
        return max((count for length, count in lengths.items() if length > 1), default=0) / lengths.total()

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores.values())
    only_decimal_commas = best == scores[","] and not re.search(r"\D,|,\D", "".join(sample))
    if (best < 0.5 or only_decimal_commas) and agreement(" ") > max(best, 0.5):
        return " "
    return next(separator for separator, score in scores.items() if score >= 0.6 * best)


def _numbered_rows(lines: Iterable[str], separator: str, quote: str, path: Path) -> NumberedRows:
    # An unclosed quote swallows the rest of a file without complaint: a last line of our own shows it.
    reader = _split(chain(lines, [_END]), separator, quote)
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
                    f"{path}, lines {start} to {end} look like rows of the table, but two quotes ({quote}) make one "
                    "cell of them. Remove the quotes or, if it is one cell, its line breaks."
                )
            yield start, row
            start = end + 1
    except csv.Error:
        pass  # The one error of a lenient reader is a cell of absurd length, which has the same cause.
    raise InputError(f"{path}, line {start}: a quote ({quote}) opens and is never closed. Close it or remove it.")


def _holds_whole_rows(row: list[str], separator: str) -> bool:
    """Whether a row of several lines would be several rows but for its quotes, as with ditto or inch marks."""
    lines = [line.split(separator) for line in separator.join(row).split("\n")]
    if len(row) < 2 or any(len(line) != len(row) for line in lines):
        return False
    columns = zip(*lines, strict=True)
    return len(lines) > 3 or any(all(re.match(r" *[-+]?\d", cell) for cell in column) for column in columns)


def _assemble(rows: NumberedRows, source: str, separator: str | None, notes: tuple[Note, ...] = ()) -> Sheet:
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
    lists = pa.concat_arrays([*batches, pa.array([*batch, [""]], pa.large_list(pa.large_string()))])
    del batches

    texts, lengths = pc.utf8_trim_whitespace(lists.values), np.diff(lists.offsets.to_numpy())[:-1]
    if pc.any(pc.starts_with(texts, "'")).as_py():  # A spreadsheet keeps single quotes, and puts its own around them.
        texts = pc.replace_substring_regex(texts, r"^'([^']*)'$", r"\1")
    filled = np.zeros((len(lines), width), dtype=bool)
    filled[np.arange(width) < lengths[:, None]] = pc.binary_length(texts).to_numpy()[:-1] > 0
    if not filled.any():
        raise InputError(f"{source} is empty.")
    return Sheet(texts, lengths, filled, np.array(lines), source, separator, notes)
