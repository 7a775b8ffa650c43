"""Tables: workbooks and CSV as spreadsheets save them, and CSV that a spreadsheet will not run as formulas."""

import csv
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, atomic_path, read_text
from phytoscan.core.formats.sheets import SHEET_SUFFIXES, read_sheets

MAX_BYTES = 1_000_000_000
HEADER_WITHIN = 100
WORKBOOK = ""  # The separator of a table that was not read from text.
MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}"])

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_WITH_MARK = re.compile(r"[+-]?[\d.,]*?([.,])\d+(?:[eE][+-]?\d+)?")
_SPACES = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(\D|$))")


class NoHeaderError(InputError):
    """No row of a table names the columns that are needed."""


def column_key(name: str) -> str:
    """A column's name as it is compared: `" Leaf Angle "` and `leaf-angle` are both `leaf_angle`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


@dataclass(frozen=True)
class Table:
    """Cells as text. `columns` are `column_key`s, `header` the names as typed, and `lines` each row's line number.

    `blank_lines` are the numbers of the empty rows below the header, which `rows` leaves out.
    """

    source: str
    columns: tuple[str, ...]
    header: tuple[str, ...]
    rows: list[list[str]]
    lines: list[int]
    separator: str
    header_line: int
    blank_lines: list[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    def text(self, column: str) -> list[str]:
        if self.columns.count(column) != 1:
            raise InputError(f"{self.source}: {'two columns are' if column in self else 'no column is'} named {column}")
        index = self.columns.index(column)
        return [row[index] for row in self.rows]

    def numbers(self, column: str) -> np.ndarray:
        """(n,) float64, NaN for an empty cell. The decimal mark may be a point or a comma."""
        cells = [_SPACES.sub("", cell.replace("\N{MINUS SIGN}", "-")) for cell in self.text(column)]
        decimal = self._decimal_mark(cells, column)
        values = np.full(len(cells), np.nan)
        for index, cell in enumerate(cells):
            if cell.casefold() not in MISSING:
                try:
                    values[index] = _number(cell, decimal)
                except ValueError:
                    raise self._fault(index, column, "is not a number") from None
        return values

    def _decimal_mark(self, cells: list[str], column: str) -> str:
        if not any("," in cell or "." in cell for cell in cells):
            return "."  # Whole numbers read the same under either.
        marks = _decimal_evidence(cells) or _decimal_evidence(cell for row in self.rows for cell in row)
        if self.separator == WORKBOOK and any("." in cell for cell in cells):
            marks.add(".")  # Its numeric cells were spelt with a point.
        if len(marks) == 1:
            return marks.pop()
        if "," in marks and any("," in cell for cell in cells) and any("." in cell for cell in cells):
            index = next(index for index, cell in enumerate(cells) if "," in cell)
            raise self._fault(index, column, "has a decimal comma where other rows have a point")
        doubtful = [index for index, cell in enumerate(cells) if "," in cell]
        if doubtful and self.separator != ";":
            raise self._fault(doubtful[0], column, "may hold a decimal comma or thousands; write it with a point")
        return "," if doubtful else "."

    def _fault(self, index: int, column: str, cause: str) -> InputError:
        return InputError(f"{self.source}: line {self.lines[index]}: {column} {self.text(column)[index]!r} {cause}")


def _decimal_evidence(cells: Iterable[str]) -> set[str]:
    """The marks that some cell can only mean as its decimal mark. `1,234` shows nothing; `1,23` shows a comma."""
    numbers = (_WITH_MARK.fullmatch(cell) for cell in cells if "." in cell or "," in cell)
    return {
        number[1]
        for number in numbers
        if number and number[0].count(number[1]) == 1 and not _GROUPED[number[1]].fullmatch(number[0])
    }


def _number(cell: str, decimal: str) -> float:
    whole, _, fraction = cell.partition(decimal)
    thousands = "," if decimal == "." else "."
    if "_" in cell or (thousands in whole and not _GROUPED[thousands].fullmatch(whole)):
        raise ValueError(cell)
    value = float(whole.replace(thousands, "") + (f".{fraction}" if fraction else ""))
    if not math.isfinite(value):
        raise ValueError(cell)
    return value


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def read_table(
    path: PathLike,
    required: Sequence[str] = (),
    aliases: Mapping[str, str | Sequence[str]] | None = None,
    marks_header: Callable[[str], object] = bool,
) -> Table:
    """Read a workbook, or text with commas, semicolons, tabs or bars, skipping titles above the header and empty rows.

    The header is the first row that has all the `required` columns, on the first sheet that has one. `aliases` gives
    other names for columns, either as `{"plant": ["pot", "id"]}` or as `{"pot": "plant"}`. Where no one column is
    required, `marks_header` says which names show a row to be the header.
    """
    names: dict[str, str] = {}
    for name, other in (aliases or {}).items():
        names |= {column_key(name): other} if isinstance(other, str) else {column_key(one): name for one in other}
    try:
        return _table(_best_reading(Path(path), set(required), names, marks_header), path)
    except csv.Error as error:
        raise InputError(f"{path}: not a valid table: {error}") from error


@dataclass(frozen=True)
class _Reading:
    """One way to read a file: a header on the line `line`, and `rows`, which gives every row with its line number."""

    line: int
    header: list[str]
    columns: tuple[str, ...]
    separator: str
    rows: Callable[[], Iterator[tuple[int, list[str]]]]

    @property
    def width(self) -> int:
        """How many of the header's cells hold a letter."""
        return sum(bool(re.search(r"[^\W\d_]", key)) for key in self.columns)


def _text_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=False)
    return ((reader.line_num, row) for row in reader)


def _best_reading(
    path: Path, required: set[str], names: dict[str, str], marks_header: Callable[[str], object]
) -> _Reading:
    pages: Iterable[dict[str, Any]]
    if path.suffix.lower() in SHEET_SUFFIXES:
        pages = ({WORKBOOK: partial(enumerate, rows, 1)} for rows in read_sheets(path))
    elif path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a table may hold at most {MAX_BYTES / 1e9:g} GB")
    else:
        text = read_text(path)
        pages = [{separator: partial(_text_rows, text, separator) for separator in ",;\t|"}]
    nearest = required
    for page in pages:
        readings = []
        for separator, rows in page.items():
            for line, row in islice(rows(), HEADER_WITHIN):
                keys = [column_key(cell) for cell in row]
                # An alias stands in only where the column's own name is absent.
                columns = tuple(key if names.get(key, key) in keys else names[key] for key in keys)
                nearest = min(nearest, required - set(columns), key=len)
                if required <= set(columns) and any(columns) and any(map(marks_header, row)):
                    readings.append(_Reading(line, [cell.strip() for cell in row], columns, separator, rows))
        if readings:
            # The widest row wins, so that a title which happens to name a column is passed over.
            return min(readings, key=lambda reading: (-reading.width, reading.line))
    cause = f"no header row with the column {', '.join(sorted(nearest))}" if required else "no header row"
    raise NoHeaderError(f"{path}: {cause}")


def _table(reading: _Reading, path: PathLike) -> Table:
    header, rows, lines, blanks = reading.header, [], [], []
    for line, row in reading.rows():
        cells = [_unescape(cell.strip().replace("\N{NO-BREAK SPACE}", " ")) for cell in row]
        if line > reading.line and not any(cells):
            blanks.append(line)
        if line <= reading.line or not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(f"{path}: line {line} has more cells than the header's {len(header)}")
        rows.append(cells[: len(header)] + [""] * (len(header) - len(cells)))
        lines.append(line)
    return Table(str(path), reading.columns, tuple(header), rows, lines, reading.separator, reading.line, blanks)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return None if isinstance(value, float | np.floating) and math.isnan(value) else value


def write_table(
    path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]], verbatim: Collection[str] = ()
) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe; NaN is left empty.

    `verbatim` names the columns that hold our own symbols and never a user's text. They get no apostrophe.
    """
    ours = {index for index, name in enumerate(header) if name in verbatim}
    with atomic_path(path) as unfinished, unfinished.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows([cell if index in ours else _cell(cell) for index, cell in enumerate(row)] for row in rows)
