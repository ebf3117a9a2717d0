"""Hidden rows and columns of a worksheet. The workbook parser reads them like any others, and does not say so."""

import re
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from zipfile import ZipFile

from jclf.readers.files import open_zip


def hidden_parts(path: Path, sheet: str, position: int) -> list[str]:
    """Which of "rows" and "columns" the sheet hides. The binary formats, .xls and .xlsb, are not looked into."""
    suffix = path.suffix.lower()
    if suffix not in (".xlsx", ".xlsm", ".ods"):
        return []
    with open_zip(path) as archive:
        if suffix == ".ods":
            xml = archive.read("content.xml").split(b"<table:table ")[position + 1]
            tags, hidden = (rb"table:table-row", rb"table:table-column"), rb'table:visibility="(collapse|filter)"'
        else:
            xml = archive.read(_sheet_file(archive, sheet))
            tags, hidden = (rb"(\w+:)?row", rb"(\w+:)?col"), rb'hidden="(1|true)"'
    if not re.search(hidden, xml):
        return []
    parts = zip(("rows", "columns"), tags, strict=True)
    return [part for part, tag in parts if re.search(b"<" + tag + rb" [^>]*" + hidden, xml)]


def _sheet_file(archive: ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    entry = next(entry for entry in sheets if entry.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
    return str(PurePosixPath("/xl", target)).removeprefix("/")
