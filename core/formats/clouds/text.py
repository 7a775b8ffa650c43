"""Clouds as columns of text, with or without a header."""

import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError, NotACloudError
from phytoscan.core.formats.clouds.columns import (
    XYZ,
    StoredCloud,
    as_records,
    axis_of,
    check_count,
    from_records,
    guess_names,
    is_standard,
    to_blocks,
)
from phytoscan.core.formats.clouds.placing import true_positions
from phytoscan.core.formats.files import open_text
from phytoscan.core.formats.tables import HEADER_WITHIN, MISSING, column_key
from phytoscan.core.units import spelt_unit

# None is any run of white space. It comes last, because "1, 2, 3" splits on it too.
_SEPARATORS = (";", "\t", "|", ",", None)
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)
# A spreadsheet's #N/A or #DIV/0! starts a damaged row, not a comment.
_COMMENT = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")
_RENAME = "Name the columns in a header, as in: x y z label, or id,X (m),Y (m),Z (m)"
# So many rows whose first cell counts up by one are no coincidence.
_COUNTED_ROWS = 20


@dataclass
class _Layout:
    """Where the numbers start, how they are separated, the columns' names and the count of points, if stated."""

    start: int
    separator: str | None
    names: list[str] | None
    count: int | None


def _cells(line: str, separator: str | None) -> list[str]:
    return [cell.strip().strip("\"'").strip() for cell in line.replace("\N{MINUS SIGN}", "-").split(separator)]


def _names(line: str, separator: str | None) -> list[str]:
    """The cells of a header. Between spaces, a unit in brackets belongs to the name before it."""
    line = line.lstrip("/#% ")
    return _cells(line if separator else re.sub(r"(?<=\w)\s+(?=[(\[])", "", line), separator)


def _names_axes(names: list[str]) -> bool:
    return {found[0] for name in names if (found := axis_of(name))} == set(XYZ)


def _header(above: list[tuple[int, str]], separator: str | None, width: int) -> list[str] | None:
    """The columns' names, from the numbered lines of text above rows of `width` cells. The others are titles."""
    for position, (_, line) in reversed(list(enumerate(above))):
        for names in (_names(line, own) for own in (separator, *_SEPARATORS)):
            if _names_axes(names):
                return _with_units(names, above[position + 1 :], separator)
    for number, line in above:
        names = [name for name in _names(line, separator) if name]
        if (
            len(_cells(line, separator)) >= width
            and sum(bool(_NUMBER.fullmatch(name)) for name in names) >= width - 1 > 0
        ):
            raise InputError(f"line {number} is not a row of at least x, y and z: {line[:60]!r}")
        # An index column may have no name, which only a separator can show.
        fits = line == above[-1][1] and max(3, width - bool(separator)) <= len(names) <= width
        has_axes = set(XYZ) <= set(column_key(line).split("_"))
        if fits or has_axes:
            kind = InputError if has_axes else NotACloudError
            raise kind(f"line {number} looks like a header, but is not understood: {line[:60]!r}. {_RENAME}")
    return None


def _with_units(names: list[str], below: list[tuple[int, str]], separator: str | None) -> list[str]:
    """The names, with the units from a row of them under the header."""
    for number, line in below:
        cells = _names(line, separator)
        units = {at: column_key(cell) for at, cell in enumerate(cells[: len(names)]) if axis_of(names[at])}
        if len(units) >= 3 and all(map(spelt_unit, units.values())):
            names = [f"{name} ({units[at]})" if at in units else name for at, name in enumerate(names)]
        elif not _COMMENT.match(line):
            raise InputError(f"line {number} is neither a point nor the units mm, cm or m: {line[:60]!r}")
    return names


def _find_layout(lines: Iterable[str]) -> _Layout:
    above: list[tuple[int, str]] = []
    named, count, index = False, None, -1
    for index, line in enumerate(islice(lines, HEADER_WITHIN)):
        for separator in _SEPARATORS:
            cells = [cell for cell in _cells(line, separator) if cell]
            numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
            # A row with one bad cell is a row too, so that it is refused and not skipped as a title.
            row = numbers >= 3 and (named or numbers >= len(cells) - 1)
            if row and not _COMMENT.match(line) and all(cell.count(" ") < 2 for cell in cells if not named):
                return _Layout(index, separator, _header(above, separator, len(cells)), count)
        if re.match(r"\s*([+-]?\d[\d.e+-]*[\s,;]+){2}", line):
            raise InputError(f"line {index + 1} is not a row of at least x, y and z: {line.strip()[:60]!r}")
        if stated := re.fullmatch(r"\s*(\d+)[\s,;]*", line):
            count = int(stated[1])
        elif column_key(line):
            above.append((index + 1, line.rstrip()))
            named = named or any(_names_axes(_names(line, separator)) for separator in _SEPARATORS)
    if not named or index + 1 == HEADER_WITHIN:
        raise NotACloudError(f"no rows of x, y and z found in its first {HEADER_WITHIN} lines")
    return _Layout(index + 1, None, _header(above, None, 0), count)


def _clean_rows(lines: Iterable[str], layout: _Layout) -> Iterator[list[float]]:
    """The slow way, for what spreadsheets add: quotes, decimal commas, empty cells and rows, columns of text."""
    width = len(layout.names or ())
    for number, line in enumerate(islice(lines, layout.start, None), layout.start + 1):
        cells = _cells(line, layout.separator)
        if not any(cells) or _COMMENT.match(line):
            continue
        width = width or len(cells)
        if len(cells) < width or any(cells[width:]):
            raise InputError(f"line {number} has {len(cells)} columns, where {width} are expected")
        row = []
        for column, cell in enumerate(cells[:width]):
            try:
                row.append(float(cell.replace(",", ".")))
            except ValueError:
                if cell.casefold() not in MISSING and (not layout.names or is_standard(layout.names[column])):
                    raise InputError(f"line {number}: {cell[:40]!r} is not a number") from None
                row.append(np.nan)
        yield row


def _read_values(path: Path) -> tuple[_Layout, np.ndarray]:
    with open_text(path) as file:
        layout = _find_layout(file)
        while layout.names and not layout.names[-1]:
            layout.names.pop()
        file.seek(0)
        try:
            with warnings.catch_warnings(action="ignore"):  # NumPy warns of a file with no rows.
                values = np.loadtxt(
                    file, delimiter=layout.separator, skiprows=layout.start, ndmin=2, quotechar='"', comments=None
                )
            if layout.names is None or len(layout.names) == values.shape[1]:
                return layout, values
        except ValueError:
            pass
        file.seek(0)
        rows, batches = _clean_rows(file, layout), []
        while batch := list(islice(rows, 10_000)):
            batches.append(np.array(batch))
    return layout, np.concatenate(batches) if batches else np.zeros((0, len(layout.names or ())))


def _check_unnamed(values: np.ndarray) -> None:
    """Refuse columns without names where numbers that are no coordinates would be taken for some."""
    if len(values) < _COUNTED_ROWS or values.shape[1] < 3:
        return
    fractions = values[1:_COUNTED_ROWS] % 1 > 0
    if values.shape[1] > 3 and fractions[:, 3].any() and (np.diff(values[1:, 0]) == 1).all():
        raise InputError(f"its first column counts the rows, so it is not x. {_RENAME}")
    if fractions[:, :3].all() and np.array_equal(values[0], np.arange(values.shape[1])):
        raise InputError(f"its first row numbers the columns, so it is not a point. {_RENAME}")


def read_text_cloud(path: Path) -> StoredCloud:
    layout, values = _read_values(path)
    check_count(len(values))
    if layout.count not in (None, len(values)):
        raise InputError(f"it holds {len(values):,} points, but its count line says {layout.count:,}")
    filled = ~np.isnan(values).all(axis=0)
    if layout.names is None:
        values = values[:, filled] if filled.sum() >= 3 and not filled.all() else values
        _check_unnamed(values)
        return from_records(as_records(guess_names(values, path.suffix.lower() == ".pts"), values))
    keep = [index for index, name in enumerate(layout.names) if name and (filled[index] or is_standard(name))]
    return from_records(as_records([layout.names[index] for index in keep], values[:, keep]))


def write_text_cloud(path: Path, cloud: Cloud) -> None:
    """A header and one row a point. Nine digits bring every float32 back exactly."""
    separator = {".csv": ",", ".tsv": "\t"}.get(path.suffix.lower(), " ")
    blocks = to_blocks(cloud)
    if "shift" in cloud.meta:  # Text has nowhere to record it.
        blocks[0] = (XYZ, true_positions(cloud))
    formats = {"<f4": "%.9g", "<f8": "%r"}
    row = separator.join(formats.get(array.dtype.str, "%d") for names, array in blocks for _ in names) + "\n"
    with path.open("w", encoding="utf-8", newline="") as file:
        header = separator.join(name for names, _ in blocks for name in names)
        file.write(f"{'//' if separator == ' ' else ''}{header}\n")
        for start in range(0, len(cloud), 10_000):
            batch = np.hstack([array[start : start + 10_000].astype(object) for _, array in blocks])
            file.write(row * len(batch) % tuple(batch.ravel()))
