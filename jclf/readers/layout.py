"""Find the table in a sheet: below any title, above any footer, with or without a header."""

import re
from collections.abc import Collection
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from jclf.data.names import name_key, spelling_key
from jclf.data.tables.cells import BLANKS
from jclf.data.tables.numbers import numbers_and_words
from jclf.data.tables.table import Table, distinct_names
from jclf.data.wording import Note, counted, some_rows
from jclf.errors import InputError
from jclf.readers.sheet import Sheet

_SAMPLE_ROWS = 1_000
_MOST_TITLE_ROWS = 30
_SUMMARY = re.compile(r"((grand |sub)?total(s|es| general)?|sum|suma|average|promedio):?")
_LIKE_A_NUMBER = re.compile(r"\W*\d")

Lines = Int[np.ndarray, " rows"]


def find_table(
    sheet: Sheet, header: bool | None, decimal: str | None, expected: Collection[str], new_rows: bool
) -> Table:
    """`expected` holds column names that the caller is about to look for: they give a header away.

    With `new_rows`, a last row that has only a name in it is kept, since it too needs a prediction.
    """
    notes = list(sheet.notes)
    rows = np.flatnonzero(sheet.filled.any(axis=1))
    if titles := _count_titles(sheet, rows, expected):
        notes.append(Note("layout", f"Skipped {counted(titles, sheet.row_word)} above the table."))
        rows = rows[titles:]
    if header is None:
        header = _has_header(sheet, rows, expected)
        if not header:
            notes.append(Note("layout", "There is no header, so the columns are called column1, column2 and so on."))
    top = int(rows[0])
    if header:
        rows = rows[1:]
        if (repeats := _repeats_of(sheet, top, rows)).any():
            notes.append(Note("layout", f"Skipped {counted(repeats.sum(), 'repeat')} of the header."))
            rows = rows[~repeats]
        if count := _count_descriptions(sheet, rows, new_rows):
            skipped = some_rows(sheet.lines[rows[:count]], sheet.row_word)
            notes.append(Note("layout", f"Skipped {skipped}: below the header, but describing the columns."))
            rows = rows[count:]
    while len(rows) > 1 and _is_footer(sheet, rows, new_rows):
        notes.append(
            Note("layout", f"Skipped {sheet.row_word} {sheet.lines[rows[-1]]}, a note or total below the table.")
        )
        rows = rows[:-1]
    if not len(rows):
        raise InputError(f"{sheet.source} has a header and no rows.")

    used = np.asarray(sheet.filled[rows].any(axis=0))
    names = sheet.row(top) if header else [""] * len(used)
    if header:
        names[0] = names[0].removeprefix("# ")  # As NumPy's savetxt writes it.
        if _has_row_names(sheet, top, rows):
            names = ["", *names[:-1]]
        elif sheet.separator:
            _check_lengths(sheet, rows, int(np.flatnonzero(sheet.filled[top])[-1]) + 1, sheet.lengths[top])
        kept = np.flatnonzero(used | np.array([bool(name) for name in names]))
    else:
        usual = int(np.bincount(sheet.lengths[rows]).argmax())
        _check_lengths(sheet, rows, usual, usual)
        # Only position identifies these columns, so an empty one keeps its place unless it is at an edge.
        kept = np.arange(used.argmax(), np.flatnonzero(used)[-1] + 1) if len(rows) > 1 else np.arange(usual)

    frame = pa.table(list(sheet.columns(rows, kept)), names=distinct_names(names[j] for j in kept)).to_pandas()
    frame.index = pd.Index(sheet.lines[rows])
    # A row of empty cells has separators, unless the table has only one column. A line of spaces has none.
    blank = np.flatnonzero(~np.asarray(sheet.filled.any(axis=1)) & ((sheet.lengths > 1) | (sheet.width == 1)))
    blank_rows = tuple(sheet.lines[blank[(blank > top) & (blank < rows[-1])]].tolist())
    return Table(frame, sheet.source, sheet.row_word, header, decimal, sheet.separator, tuple(notes), blank_rows)


def _kinds(cells: list[str] | pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The cells as numbers (NaN where they are not), and which of them are words."""
    texts = pa.array(cells, pa.large_string())
    numbers, words = numbers_and_words(texts)
    blank = pc.is_in(texts, pa.array(BLANKS, texts.type)).to_numpy(zero_copy_only=False)
    return numbers, words & ~blank


def _numeric_columns(sheet: Sheet, rows: Lines) -> Bool[np.ndarray, " columns"]:
    """Those that start with more numbers than words."""
    sample = rows[: int(np.clip(200_000 // sheet.width, 20, _SAMPLE_ROWS))]
    numbers, words = (part.reshape(sheet.width, -1) for part in _kinds(sheet.cells(sample, np.arange(sheet.width))))
    return np.isfinite(numbers).sum(axis=1) > words.sum(axis=1)


def _count_descriptions(sheet: Sheet, rows: Lines, new_rows: bool) -> int:
    """The rows under a header that give its units or its survey's questions. Qualtrics ends them with one of JSON."""
    for position, row in enumerate(rows[:2]):
        if any(cell.startswith('{"ImportId"') for cell in sheet.row(row)):
            return position + 1
    if len(rows) < 5 or (words := _kinds(cells := sheet.row(rows[0]))[1]).sum() < 2:
        return 0
    # Words over every numeric column, and nothing that comes back. A row of data would share its class with others.
    above_numbers = [cells[j] for j in np.flatnonzero(_numeric_columns(sheet, rows[1:]) & sheet.filled[rows[0]])]
    if len(set(above_numbers) if new_rows else above_numbers) < 2 or any(map(_LIKE_A_NUMBER.match, above_numbers)):
        return 0
    filled = np.flatnonzero(sheet.filled[rows[0]])
    return int(words[filled].all() and not any(sheet.holds(rows[1:_SAMPLE_ROWS], j, cells[j]).any() for j in filled))


def _count_titles(sheet: Sheet, rows: Lines, expected: Collection[str]) -> int:
    """A title is much emptier than the rows of the table, or somewhat emptier and set apart from them."""
    counts = sheet.filled[rows[:_SAMPLE_ROWS]].sum(axis=1)
    usual = np.sort(counts)[len(counts) // 2]
    wanted = {name_key(name) for name in expected}
    for position, (row, following) in enumerate(pairwise(rows[: _MOST_TITLE_ROWS + 1])):
        cells, count = sheet.row(row), counts[position]
        if count >= usual and not cells[0].startswith("#"):
            return position
        if count > 1 and wanted & {name_key(cell) for cell in cells} and count >= usual - 1:
            return position
        if not _kinds(cells)[1].any():
            return position  # Numbers alone are a row with blanks, not a title.
        words_follow = _kinds(sheet.row(following))[1].sum() >= max(usual - 1, count + 1)
        set_apart = following > row + 1 or counts[position + 1] - count > 1
        commented = cells[0].startswith("#") and sheet.lengths[row] != sheet.lengths[following]
        if not (count == 1 or commented or (words_follow and set_apart) or _is_stub(sheet, rows, position)):
            return position
    return min(len(rows) - 1, _MOST_TITLE_ROWS)


def _is_stub(sheet: Sheet, rows: Lines, position: int) -> bool:
    """Whether a row fills at most half of what a row of words soon after it fills."""
    count = sheet.filled[rows[position]].sum()
    return any(_kinds(sheet.row(row))[1].sum() >= 2 * count for row in rows[position + 1 : position + 6])


def _has_header(sheet: Sheet, rows: Lines, expected: Collection[str]) -> bool:
    """A header differs from what is below it: words above numbers, or words that never come back."""
    top = sheet.row(rows[0])
    values, words = _kinds(top)
    wanted = {name_key(name) for name in expected}
    body = rows[1:][~_repeats_of(sheet, rows[0], rows[1:])]
    if any(name_key(top[j]) in wanted and not sheet.holds(body, j, top[j]).any() for j in np.flatnonzero(words)):
        return True
    numeric, sample = _numeric_columns(sheet, body), body[:_SAMPLE_ROWS]
    above_numbers, numbers_on_top = np.count_nonzero(numeric & words), np.count_nonzero(numeric & np.isfinite(values))
    recurring = unique = 0
    for j in np.flatnonzero(words & ~numeric):
        if sheet.holds(body, j, top[j]).any():
            recurring += 1
        elif len(sheet.cells(sample, [j]).unique()) <= len(sample) / 2:
            unique += 1

    numbers = values[np.isfinite(values)]
    if not len(body):
        return False
    if not numbers_on_top:
        return bool(above_numbers + unique >= recurring)
    # Years, wavelengths and pandas' 0, 1, 2 are names too. What gives them away is their order.
    in_order = len(numbers) > 1 and (np.diff(numbers) > 0).all()
    if not recurring and (above_numbers > numbers_on_top or (in_order and (above_numbers or unique))):
        return True
    if len(numbers) > 2 and np.array_equal(numbers, np.arange(len(numbers))):
        return True
    if above_numbers and not recurring:
        raise InputError(
            f"{sheet.source}, {sheet.row_word} {sheet.lines[rows[0]]} mixes words and numbers, so it could be "
            "a header or data. Pass --header or --no-header (header= in Python)."
        )
    return False


def _repeats_of(sheet: Sheet, top: int, rows: Lines) -> np.ndarray:
    """Files that were joined end to end carry their header several times."""
    header = sheet.row(top)
    same = np.full(len(rows), _kinds(header)[1].any())
    for j, name in enumerate(header):
        if not same.any():
            break
        same[same] = sheet.holds(rows[same], j, name)
    return same


def _is_footer(sheet: Sheet, rows: Lines, new_rows: bool) -> bool:
    """Whether the last row is a total, or a lone remark, and not the like of any row above it."""
    last, before = rows[-1], rows[-2]
    first = sheet.filled[last].argmax()
    text = sheet.row(last)[first]
    lone = sheet.filled[last].sum() == 1 and first == sheet.filled[rows[0]].argmax() and _kinds([text])[1][0]
    like_a_row = sheet.lengths[last] == sheet.lengths[before] and np.isnan(_kinds([sheet.row(before)[first]])[0][0])
    remark = " " in text and (":" in text or not (new_rows and like_a_row))
    apart = last > before + 1 or remark or text.startswith("#")
    if not (_SUMMARY.fullmatch(spelling_key(text)) or (lone and apart and sheet.filled[rows[0]].sum() > 1)):
        return False
    return not sheet.holds(rows[:-1], first, text).any()


def _has_row_names(sheet: Sheet, top: int, rows: Lines) -> bool:
    """R starts each row with a distinct name or number, for which the header has no cell."""
    width = sheet.lengths[top]
    if (sheet.lengths[rows] != width + 1).any() or not sheet.filled[rows, width].any():
        return False
    first = sheet.cells(rows, [0])
    return len(first.unique()) == len(rows) and not (_kinds(first)[0] % 1 > 0).any()


def _check_lengths(sheet: Sheet, rows: Lines, least: int, most: int) -> None:
    """A cell too many or too few shifts the others into the wrong columns, so it is never let through."""
    lengths = sheet.lengths[rows]
    short = lengths < min(least, np.bincount(lengths).argmax())
    long = np.asarray(sheet.filled[rows, most:].any(axis=1))
    if (wrong := short | long).any():
        row = wrong.argmax()
        advice = "Add what is missing, leaving unknown cells blank."
        if long[row]:
            advice = f"Put quotes around any value that holds the separator {sheet.separator!r}."
        raise InputError(
            f"{sheet.source}, {sheet.row_word} {sheet.lines[rows[row]]} has {counted(lengths[row], 'cell')}, "
            f"but the table has {counted(least, 'column')}. {advice}"
        )
