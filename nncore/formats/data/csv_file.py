"""CSV as programs and spreadsheets write it, in any country."""

from __future__ import annotations

import array
import csv
import io
import itertools
import re
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nncore.errors import UsageError
from nncore.ir import Array
from nncore.limits import MOST_TEXT_BYTES, read_text

_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_SURVEYED_ROWS = 50


@dataclass(frozen=True)
class CsvTable:
    headings: list[str]
    """Of the columns of numbers; empty if the file has none."""
    numbers: Array
    """float64 `[rows, columns]`."""
    words: list[tuple[str, list[str]]]
    """The other columns, each after its heading."""
    lines: Sequence[int]


def read_csv(path: Path) -> CsvTable:
    """Titles above the table and empty rows are skipped. Any other cell that is out of place is an error."""
    rows = _rows(read_text(path, MOST_TEXT_BYTES))
    head = list(itertools.islice(rows, _SURVEYED_ROWS))
    filled = [len(cells) for _, cells in head if _is_data(cells)]
    if not filled:
        raise UsageError("it holds no rows of numbers")
    width = max(filled, key=lambda count: (filled.count(count), count))
    start = next(place for place, (_, cells) in enumerate(head) if _starts_table(cells, width))
    start += _numbers_the_columns(head[start][1], [cells for _, cells in head[start + 1 :]])
    headings = head[start - 1][1] if start and len(head[start - 1][1]) >= width else []
    surveyed = [cells for _, cells in head[start:] if len(cells) == width]
    used = [column for column in range(width) if any(cells[column] for cells in surveyed)]
    numeric = [column for column in used if any(_NUMBER.fullmatch(cells[column]) for cells in surveyed)]
    words: dict[int, list[str]] = {column: [] for column in used if column not in numeric}
    marks, numbers, lines = _DecimalMarks(), bytearray(), array.array("q")
    for line, cells in itertools.chain(head[start:], rows):
        if len(cells) != width:
            raise UsageError(f"line {line} has {len(cells)} columns, but the others have {width}")
        numbers += marks.numbers([cells[column] for column in numeric], line).data
        lines.append(line)
        for column, listed in words.items():
            listed.append(cells[column])
    marks.finish()
    named = [headings[column] for column in numeric] if headings else []
    texts = [(headings[column] if headings else "", listed) for column, listed in words.items()]
    return CsvTable(named, np.frombuffer(numbers).reshape(len(lines), len(numeric)), texts, lines)


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each with its line, and without empty cells at its end."""
    last = re.sub(r'"[^"]*"', "", text.rstrip()[-(2**16) :].splitlines()[-1]) if text.strip() else ""
    is_spaced = len(last.split()) > 1 and all(map(_NUMBER.fullmatch, last.split()))
    delimiter = next((mark for mark in ";\t|," if mark in last), " " if is_spaced else ",")
    reader = csv.reader((line[0] for line in _LINE.finditer(text)), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                cells[0] = cells[0].removeprefix("#").lstrip() if cells[0].startswith("# ") else cells[0]
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(f"line {reader.line_num} is not CSV: {error}") from None


def _is_data(cells: Sequence[str]) -> bool:
    filled = list(filter(None, cells))
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in filled) >= len(filled)


def _starts_table(cells: Sequence[str], width: int) -> bool:
    """A full row with any number in it is no heading, lest a row of data with a mistake in it be lost."""
    return any(map(_NUMBER.fullmatch, cells)) if len(cells) == width else _is_data(cells) and len(cells) > 1


def _numbers_the_columns(cells: Sequence[str], later: Sequence[Sequence[str]]) -> bool:
    """pandas heads an array's columns 0, 1, 2... An index column, or only fractions below, gives that away."""
    counted = list(itertools.takewhile(str.isdecimal, cells[not cells[0] :]))
    if len(counted) < 2 or counted != list(map(str, range(len(counted)))) or not later:
        return False
    has_index = not cells[0] and bool(later[0][0])
    return has_index or all(not cell.lstrip("-").isdecimal() for row in later for cell in row[: len(counted)])


class _DecimalMarks:
    """A file has points or commas. `1,234` is a fraction only if another number shows that."""

    def __init__(self) -> None:
        self.first: dict[str, tuple[int, str]] = {}
        self.commas_are_decimal = False

    def numbers(self, cells: Sequence[str], line: int) -> Array:
        joined = "\n".join(cells)
        for mark in ".,":
            if mark in joined and mark not in self.first:
                self.first[mark] = line, next(cell for cell in cells if mark in cell)
        if "," in joined and not self.commas_are_decimal:
            self.commas_are_decimal = any("," in cell and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in cells)
        plain = joined.replace(",", ".").replace("\N{MINUS SIGN}", "-").split("\n")
        try:
            return np.array(plain, float).reshape(len(cells))
        except ValueError:
            wrong = next(cell for cell in cells if not _is_plain(cell))
            if not wrong:
                raise UsageError(f"line {line} has an empty cell; write nan for a missing value") from None
            raise UsageError(f"line {line} has {reprlib.repr(wrong)}, which is not a plain number") from None

    def finish(self) -> None:
        if "," in self.first and ("." in self.first or not self.commas_are_decimal):
            line, cell = self.first[","]
            doubt = f"line {line} has {cell!r}, whose comma may set off thousands or a fraction"
            raise UsageError(f"{doubt}; save the numbers with a decimal point and nothing else")


def _is_plain(cell: str) -> bool:
    try:
        float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return False
    return "\n" not in cell


def as_csv(columns: Sequence[tuple[str, Sequence[object]]]) -> bytes:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""

    def cell(value: object) -> str:
        is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
        return "'" * is_formula + str(value)

    text = io.StringIO()
    rows = zip(*((heading, *cells) for heading, cells in columns), strict=True)
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")
