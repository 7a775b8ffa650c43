"""Excel and OpenDocument workbooks, as cells of text."""

import datetime
from collections.abc import Iterator
from pathlib import Path

from phytoscan.core.errors import InputError

SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_BYTES = 100_000_000


def read_sheets(path: Path) -> Iterator[list[list[str]]]:
    """The rows of each visible sheet in turn, from its first row. Dates become ISO 8601, and formulas their values."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a workbook may hold at most {MAX_BYTES / 1e6:g} MB")
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            for about in book.sheets_metadata:
                if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
                    sheet = book.get_sheet_by_name(about.name, load_merged_cells=path.suffix.lower() != ".ods")
                    rows = [[_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
                    # A cell that is merged downwards, such as a treatment, holds for each of its rows.
                    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                        for row in rows[top + 1 : bottom + 1]:
                            row[left : left + 1] = rows[top][left : left + 1]
                    yield rows
    except CalamineError as error:
        raise InputError(f"{path}: not a workbook that can be read ({error})") from error


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # The digits that a spreadsheet keeps, and 7 for 7.0.
    return cell.isoformat() if isinstance(cell, datetime.date | datetime.time) else str(cell)
