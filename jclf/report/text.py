"""Tables as CSV, Markdown and LaTeX."""

import re
from typing import Any

import pandas as pd

from jclf.selection.means import marked, remarks

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, these two would be read as its options
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
}


def to_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers are left alone.

    The index is written too, unless it only numbers the rows.
    """
    table = marked(table, digits=6)
    if any(table.index.names) or not pd.api.types.is_integer_dtype(table.index):
        table = table.reset_index(allow_duplicates=True)

    def defused(value: Any) -> Any:
        formula = isinstance(value, str) and len(value) > 1 and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
        return f"'{value}" if formula and not _NUMBER.fullmatch(value) else value

    safe = table.apply(lambda column: column if pd.api.types.is_numeric_dtype(column) else column.map(defused))
    return safe.rename(columns=defused).to_csv(index=False, lineterminator="\n")


def to_markdown(table: pd.DataFrame, digits: int = 3) -> str:
    """A Markdown table. A table of means shows their spread over seeds."""
    header, *body = (
        [re.sub(r"([\\|*_`<\[$~&])", r"\\\1", cell).replace("\n", " ") for cell in row] for row in cells(table, digits)
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def to_latex(table: pd.DataFrame, digits: int = 3) -> str:
    """A plain `tabular`, which needs no package."""
    header, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in cells(table, digits))
    columns = "l" * table.index.nlevels + "r" * table.shape[1]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", header, r"\hline", *body, r"\end{tabular}", ""])


def latex_text(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def to_terminal(table: pd.DataFrame, digits: int = 3) -> str:
    """Aligned columns: the index on the left, values on the right."""
    rows, levels = cells(table, digits), table.index.nlevels
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(cell.ljust(widths[i]) if i < levels else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def cells(table: pd.DataFrame, digits: int = 3) -> list[list[str]]:
    """The header and the rows as text, with the index first. A table of means shows their spread and failures."""
    corner = [str(name or "") for name in table.index.names]
    if table.columns.name:
        corner[-1] += f" / {table.columns.name}"

    def text(value: Any) -> str:
        return "" if pd.isna(value) is True else f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    spreads = {place: f"± {text(spread)}" for place, spread in remarks(table, "spread").items()}
    failed, rows = remarks(table, "failed"), [[*corner, *map(str, table.columns)]]
    for i, (index, *values) in enumerate(table.itertuples(name=None)):
        parts = ((text(value), spreads.get((i, j)), failed.get((i, j))) for j, value in enumerate(values))
        means = (" ".join(filter(None, cell)) for cell in parts)
        rows.append([*map(str, index if table.index.nlevels > 1 else [index]), *means])
    return rows
