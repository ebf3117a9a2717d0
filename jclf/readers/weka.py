"""Weka's ARFF files, through liac-arff. It lacks dates, row weights and declarations that span lines."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from jclf.data.tables.table import Table
from jclf.data.wording import Note
from jclf.readers.files import read_bytes, reading
from jclf.readers.sheet import encoding_of

WEIGHTS = "(weight)"
_NAME = r"""(?im)^[ \t]*@attribute\s+('[^'\n]*'|"[^"\n]*"|[^\s{]+)\s*"""
_WEIGHT = re.compile(r",?\s*\{\s*([\d.eE+-]+)\s*\}\s*$")


def read_arff(path: Path, expected: Collection[str], encoding: str | None) -> Table:
    import arff

    raw = read_bytes(path)
    with reading(path, "an ARFF file"):
        text = "\n".join(raw.decode(encoding or encoding_of(raw, path)).removeprefix("\ufeff").splitlines())
        header, *rest = re.split(r"(?im)^[ \t]*@data\b.*", text, maxsplit=1)
        lines = [line.strip() for line in "".join(rest).split("\n")]
        weighed = [_WEIGHT.search(line) if line.endswith("}") else None for line in lines]
        bare = [line[: found.start()] if found else line for line, found in zip(lines, weighed, strict=True)]
        parsed = arff.loads(_plain_header(header) + "@data" + "\n".join(bare))
        frame = pd.DataFrame(parsed["data"], columns=[name for name, _ in parsed["attributes"]])
        for name, kind in parsed["attributes"]:
            if isinstance(kind, list):
                frame[name] = pd.Categorical(frame[name], list(dict.fromkeys(filter(None, kind))))
            elif kind != "STRING":
                frame[name] = frame[name].astype(float)
        rows = (found for line, found in zip(lines, weighed, strict=True) if line and not line.startswith("%"))
        weights = [float(found[1]) if found else 1.0 for found in rows]
    if set(weights) <= {1.0}:
        return Table.from_frame(frame, str(path))
    note = Note("reading", "The rows have weights, which training uses.")
    return replace(Table.from_frame(frame.assign(**{WEIGHTS: weights}), str(path)), weights=WEIGHTS, notes=(note,))


def _plain_header(header: str) -> str:
    """Each declaration on one line, with as many lines as before, so that errors name the right one."""

    def unwrapped(found: re.Match) -> str:
        levels = " ".join(line.strip() for line in found[2].split("\n"))
        return f"@attribute {found[1]} {levels}" + "\n" * found[0].count("\n")

    header = re.sub(_NAME + r"""(\{(?:'[^'\n]*'|"[^"\n]*"|[^}])*+\}).*""", unwrapped, header)
    header = re.sub(_NAME + r"(?<=\s)(?:date|string)\b.*", r"@attribute \1 string", header)
    # The library would cut the fraction off a value that is declared an integer, where Weka keeps it.
    return re.sub(_NAME + r"(?<=\s)(?:integer|real|numeric)\b.*", r"@attribute \1 numeric", header)
