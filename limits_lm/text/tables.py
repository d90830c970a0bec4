"""CSV and TSV files as experiments and spreadsheets write them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from limits_lm.errors import UserError
from limits_lm.storage.outputs import PathLike
from limits_lm.text.reading import read_lines

_SEPARATORS = "\t,;|"
_LINES_ABOVE_HEADER = 100
# Signed numbers, dashes and endings such as -ing start with these signs too, but compute and call nothing.
_FORMULA = re.compile(r"\s*(?:=\s*[^\s=]|[-+@].*\w\s*(?:\(|\|)|[-+]\s*[\d.]+\s*[-+*/^&]\s*[\w(])", re.DOTALL)
Rows = list[tuple[int, list[str]]]  # each with the number of its first line


@dataclass(frozen=True)
class Table:
    """Every row is as long as the header, and has something in it."""

    source: str
    separator: str
    header: list[str]
    rows: list[list[str]]
    line_numbers: list[int]

    def column(self, name: str) -> list[str]:
        """Letter case and spaces around a name matter only where they tell two columns apart."""
        places = [place for place, own in enumerate(self.header) if own == name]
        places = places or [place for place, own in enumerate(self.header) if _plain(own) == _plain(name)]
        if len(places) != 1:
            raise UserError(f"{self.source} has {len(places) or 'no'} columns named {name!r} among {self.header}")
        return [row[places[0]] for row in self.rows]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().casefold())


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _find_header(lines: list[str], column: str, source: str) -> tuple[int, str]:
    """The first line that names the column among others, and the separator by which it does."""

    def naming(separators: str) -> list[tuple[int, str, list[str]]]:
        split = (
            (index, separator, _cells(line, separator))
            for index, line in enumerate(lines[:_LINES_ABOVE_HEADER])
            for separator in separators
        )
        return [entry for entry in split if _plain(column) in map(_plain, entry[2])]

    # Spaces come last, since a title may have the column's name among its words.
    found = naming(_SEPARATORS) or naming(" ")
    if not found:
        start = [line[:80] for line in lines if line.strip()][:2]
        raise UserError(
            f"{source} has no column {column!r}: " + (f"it starts with {start}" if start else "it is empty")
        )
    index, separator, _ = next((entry for entry in found if sum(map(bool, entry[2])) > 1), found[0])
    return index, separator


def _quoted_rows(lines: list[str], first: int, separator: str) -> Rows:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    rows, number = [], first
    try:
        for cells in reader:
            rows.append((number, cells))
            number = first + reader.line_num
    except csv.Error as error:
        raise csv.Error(f"line {number}: a cell in quotation marks is not closed properly ({error})") from None
    return rows


def _parse(lines: list[str], first: int, separator: str, source: str) -> Rows:
    """Quotation marks enclose cells, unless they are plainly the text's own, as in most tab-separated corpora."""
    bare = [(number, line.split(separator)) for number, line in enumerate(lines, first)]
    bare_fits = len({len(cells) for _, cells in bare if "".join(cells).strip()}) == 1
    try:
        quoted = _quoted_rows(lines, first, separator)
    except csv.Error as error:
        if not bare_fits:
            raise UserError(f"{source}, {error}") from None
        return bare
    # If each line is a whole row, then a cell that runs over several is someone's speech, from "Yes to sir."
    return bare if bare_fits and len(quoted) < len(bare) else quoted


def read_table(path: PathLike, column: str, encoding: str = "utf-8") -> Table:
    """`column` is a name in the header. What stands above the header is left out, and so are empty rows."""
    source = "standard input" if str(path) == "-" else str(path)
    if Path(path).suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UserError(f"{source} is a workbook; save its sheet as CSV")
    lines = [text for block in read_lines(path, encoding) for text in block.texts]
    index, separator = _find_header(lines, column, source)
    (_, header), *rows = _parse(lines[index:], index + 1, separator, source)
    rows = [(number, cells) for number, cells in rows if "".join(cells).strip()]
    if all(len(cells) == len(header) + 1 and not cells[-1] for _, cells in rows):  # each row ends with a separator
        rows = [(number, cells[:-1]) for number, cells in rows]
    needed = 1 + list(map(_plain, header)).index(_plain(column))
    for number, cells in rows:
        # Empty cells at the end of a row are often left out.
        if not needed <= len(cells) <= len(header):
            hint = f"; a cell with {separator!r} in it needs quotation marks" * (len(cells) > len(header))
            raise UserError(f"{source}, line {number}: {len(cells)} cells, but the header has {len(header)}{hint}")
        cells += [""] * (len(header) - len(cells))
    return Table(source, separator, header, [cells for _, cells in rows], [number for number, _ in rows])


def is_formula(cell: str) -> bool:
    """Whether a spreadsheet would compute the cell, where it should show it."""
    return _FORMULA.match(cell) is not None


def table_text(rows: Iterable[Sequence[str]], separator: str) -> str:
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows(rows)
    return out.getvalue()
