"""The days and dates of a design sheet, as people type them."""

import re
from datetime import datetime, timedelta
from functools import lru_cache

from dateutil import parser

from phytoscan.core.errors import InputError
from phytoscan.core.formats.tables import MISSING, Table

# A spreadsheet shows a date that lost its format as the days since this one.
_SERIAL_START = datetime(1899, 12, 30)
_SERIALS = (25_000, 80_000)  # 1968 to 2119

_DAY = re.compile(
    r"(?:day|d|das|dap|dat|t)?[\s_]*([+-]?\d+(?:[.,]\d+)?(?:e[+-]\d\d?)?)\s*(?:days?|d|das|dap|dat)?", re.IGNORECASE
)
_YEAR_LAST = re.compile(r"(?<![\d:/.-])(\d{1,2})\s*([/.-])\s*(\d{1,2})\s*\2\s*(\d{4}|\d{2})(?!\d)")
_CLOCK = re.compile(r"\d{1,2}:\d{2}(:\d{2})?\s*([ap]\.?m\.?)?|\d{1,2}\s*[ap]\.?m\.?", re.IGNORECASE)


def read_days_and_times(table: Table) -> tuple[list[float | None], list[str]]:
    """Each row's day number or None, and its ISO date and time or an empty text.

    They come from the columns `day`, `date` and `time`. `day` may hold dates, and `time` may hold the clock alone.
    """
    day, date, time = (_cells(table, column) for column in ("day", "date", "time"))
    if not any(_is_day_number(cell) for cell in day) and not any(date):
        day, date = [""] * len(table), day
    if not any(day) and not any(date) and all(_is_day_number(cell) for cell in time if cell):
        day, time = time, [""] * len(table)
    moments = [_join(*cells) for cells in zip(date, time, strict=True)]
    day_first = _day_comes_first(moments, table)
    days, times = [], []
    for line, number, moment in zip(table.lines, day, moments, strict=True):
        try:
            days.append(_day_number(number) if number else None)
            times.append(_iso(moment, day_first) if moment else "")
        except ValueError as error:
            raise InputError(f"{table.source}: line {line}: {error}") from None
    return days, times


def _cells(table: Table, column: str) -> list[str]:
    cells = table.text(column) if column in table else [""] * len(table)
    return ["" if cell.casefold() in MISSING else cell.replace("\N{MINUS SIGN}", "-") for cell in cells]


def _join(date: str, time: str) -> str:
    if not _CLOCK.fullmatch(time):
        return time or date
    # A workbook gives its dates with midnight attached.
    return date and f"{re.sub(r'[T ]00:00(:00)?$', '', date)} {time}"


def _is_day_number(cell: str) -> bool:
    return bool(_DAY.fullmatch(cell)) and _day_number(cell) < _SERIALS[0]


def _day_number(cell: str) -> float:
    match = _DAY.fullmatch(cell)
    if not match:
        raise ValueError(f"day {cell!r} is not a number")
    return float(match[1].replace(",", "."))


def _day_comes_first(cells: list[str], table: Table) -> bool:
    """Whether 03/04/2026 is the third of April. Another date of the column must show it; points always mean so."""
    dates = [(line, match) for line, cell in zip(table.lines, cells, strict=True) if (match := _YEAR_LAST.search(cell))]
    day_first = [line for line, date in dates if int(date[1]) > 12 or date[2] == "."]
    month_first = [line for line, date in dates if int(date[3]) > 12]
    if day_first and month_first:
        raise InputError(
            f"{table.source}: the date on line {day_first[0]} has its day first, and that on line {month_first[0]} "
            "its month. Write dates as 2026-04-03"
        )
    doubtful = [(line, date) for line, date in dates if int(date[1]) != int(date[3])]
    if doubtful and not day_first and not month_first:
        line, date = doubtful[0]
        raise InputError(
            f"{table.source}: line {line}: in {date[0]!r} either the day or the month may come first. "
            "Write dates as 2026-04-03"
        )
    return bool(day_first)


@lru_cache(4096)
def _iso(cell: str, day_first: bool) -> str:
    if re.fullmatch(r"\d{5}([.,]\d+)?", cell) and _SERIALS[0] <= (serial := _day_number(cell)) <= _SERIALS[1]:
        return (_SERIAL_START + timedelta(seconds=round(serial * 86_400))).isoformat()
    day_first = day_first and bool(_YEAR_LAST.search(cell))
    try:
        # What the text leaves out comes from the default, so two defaults show whether anything is left out.
        one, other = (
            parser.parse(cell, dayfirst=day_first, default=default)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
    except (ValueError, OverflowError):
        raise ValueError(f"{cell!r} is not a date. Write dates as 2026-04-03, or 2026-04-03 14:30") from None
    if one != other:
        raise ValueError(f"the date {cell!r} lacks its year, month or day. Write dates as 2026-04-03")
    return one.isoformat(timespec="seconds")
