"""The design sheet: which plant each scan shows, on which day, and under which treatments."""

import logging
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from phytoscan.app.experiments.dates import read_days_and_times
from phytoscan.core.capture import MANIFEST
from phytoscan.core.crops import find_crop
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.tables import MISSING, Table, read_table
from phytoscan.core.units import millimetres, upright

log = logging.getLogger(__name__)

MAX_ROWS = 100_000

_OWN_COLUMNS = ("file", "plant", "day", "date", "time", "kind", "units", "up")
_ALIASES = {
    "file": ["files", "filename", "file_name", "path", "file_path"],
    "plant": ["plant_id", "plantid", "plant_name"],
    "day": ["days", "das", "dap"],
    "time": ["timestamp", "datetime", "date_time"],
    "up": ["up_axis"],
}


@dataclass(frozen=True)
class Description:
    """What a sheet says of one scan. Whatever it leaves out is empty, and comes from the scan or the run's options."""

    plant: str = ""
    day: float | None = None
    time: str = ""
    kind: str = ""
    units: str = ""
    up: str = ""
    factors: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    """A row describes the scan in `file`, or with no file, the scans of its plant."""

    line: int
    file: Path | None
    description: Description

    def __str__(self) -> str:
        return f"line {self.line} ({self.file.name if self.file else self.description.plant})"


@dataclass(frozen=True)
class Design:
    path: Path
    rows: list[Row]


def read_design(path: PathLike) -> Design:
    """Read a design sheet in CSV or Excel. Every column that is not one of phytoscan's own is a factor."""
    table = _read_table(path)
    if not 0 < len(table) <= MAX_ROWS:
        raise InputError(f"{path}: a design sheet has from 1 to {MAX_ROWS:,} rows, and this one has {len(table):,}")
    days, times = read_days_and_times(table)
    files, plants, kinds, units, ups = (_cells(table, name) for name in ("file", "plant", "kind", "units", "up"))
    factors = {name: table.text(name) for name in table.columns if name and name not in _OWN_COLUMNS}
    _warn_of_spellings(path, {"plant": plants, **factors})
    folder, rows = Path(path).resolve().parent, []
    for i, line in enumerate(table.lines):
        with naming(f"{path}: line {line}"):
            if not files[i] and not plants[i]:
                raise InputError("it names neither a file nor a plant")
            levels = {name: cells[i] for name, cells in factors.items()}
            description = Description(plants[i], days[i], times[i], *_checked(kinds[i], units[i], ups[i]), levels)
        rows.append(Row(line, _locate(folder, files[i]) if files[i] else None, description))
    _refuse_contradictions(path, rows)
    return Design(Path(path), rows)


def _refuse_contradictions(path: PathLike, rows: list[Row]) -> None:
    seen: dict[tuple[object, ...], Row] = {}
    for row in rows:
        first = seen.setdefault((row.file, row.description.plant, row.description.day, row.description.time), row)
        if first.description != row.description:
            raise InputError(f"{path}: {first} and {row} say different things of the same scan")


def _read_table(path: PathLike) -> Table:
    try:
        return read_table(path, ["file"], _ALIASES)
    except InputError as no_file:
        try:
            return read_table(path, ["plant"], _ALIASES)
        except InputError as no_plant:
            if str(no_plant) == str(no_file):
                raise
            raise InputError(f"{no_file}. A design sheet needs a column named file, or one named plant") from None


def _cells(table: Table, column: str) -> list[str]:
    return table.text(column) if column in table else [""] * len(table)


def _checked(kind: str, units: str, up: str) -> tuple[str, str, str]:
    kind, units, up = ("" if cell.casefold() in MISSING else cell.lower() for cell in (kind, units, up))
    millimetres(units or "mm")
    upright(up or "z")
    return kind and find_crop(kind).name, units, up


def _locate(folder: Path, cell: str) -> Path:
    """A sheet made on Windows has backslashes, and Explorer copies a path with quotation marks round it."""
    path = Path(os.path.realpath(folder / cell.strip('"').replace("\\", "/")))
    return path.parent if path.name == MANIFEST else path


def _warn_of_spellings(path: PathLike, columns: dict[str, list[str]]) -> None:
    """Levels that differ only in letter case stay apart, since the genotypes Aa and aa do."""
    for name, cells in columns.items():
        spellings = defaultdict(set)
        for cell in cells:
            spellings[cell.casefold()].add(cell)
        if clash := next((sorted(group) for group in spellings.values() if len(group) > 1), None):
            log.warning("%s: in the column %s, %s are taken to differ.", path, name, " and ".join(clash))
