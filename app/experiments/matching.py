"""Giving each scan its row of the design sheet."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

from phytoscan.app.batch.sources import Scan
from phytoscan.app.experiments.design import Description, Design, Row
from phytoscan.core.errors import InputError

log = logging.getLogger(__name__)

NAMED_IN_A_WARNING = 10


class Matcher:
    """Finds a sheet's rows by a scan's path, else by its file's name alone, else by its plant."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self._by_path: dict[Path, list[Row]] = defaultdict(list)
        self._by_name: dict[str, list[Row]] = defaultdict(list)
        self._by_plant: dict[str, list[Row]] = defaultdict(list)
        for row in design.rows:
            if row.file is None:
                self._by_plant[_loosely(row.description.plant)].append(row)
            elif row.file.exists():
                self._by_path[row.file].append(row)
            else:
                self._by_name[row.file.name.casefold()].append(row)
        self._taken_by: dict[int, Scan] = {}

    def files(self) -> list[Path]:
        """The sheet's files that exist."""
        return list(self._by_path)

    def describe(self, scan: Scan) -> list[Description]:
        """What the sheet says of a scan: nothing, one description, or several if it lists the file several times."""
        rows = self._by_path.get(scan.path) or self._named(scan) or self._of_plant(scan)
        for row in rows:
            other = self._taken_by.setdefault(row.line, scan)
            is_for_one_scan = row.file is not None or row.description.day is not None
            if is_for_one_scan and other.frames != scan.frames and other.path != scan.path:
                raise InputError(
                    f"{self.design.path}: {row} fits both {other.path} and {scan.path}. "
                    "Give each scan a row with its file, as a path from the sheet's folder"
                )
        return [row.description for row in rows]

    def _named(self, scan: Scan) -> list[Row]:
        """People type a file's name without its folder or its suffix, and in another letter case."""
        rows = self._by_name.get(scan.path.name.casefold()) or self._by_name.get(scan.path.stem.casefold(), [])
        if len(rows) > 1:
            rows = [row for row in rows if row.file and row.file.parent.name == scan.path.parent.name]
        return rows

    def _of_plant(self, scan: Scan) -> list[Row]:
        rows = self._by_plant.get(_loosely(scan.plant), [])
        rows = [row for row in rows if row.description.plant == scan.plant] or rows
        if len({row.description.plant for row in rows}) > 1:
            return []
        if scan.time and all(row.description.time for row in rows):
            same_date = [row for row in rows if row.description.time[:10] == scan.time[:10]]
            return sorted(same_date, key=lambda row: abs(_clock(row.description.time) - _clock(scan.time)))[:1]
        if any(row.description != rows[0].description for row in rows):
            raise InputError(
                f"{self.design.path}: {rows[0]} and {rows[1]} both fit {scan.path}. "
                "Add a column that gives each row's file, or its date"
            )
        return rows

    def report(self, undescribed: Sequence[Scan]) -> None:
        """Warn of the scans that the sheet lacks, and of the rows that no scan has taken."""
        unused = [row for row in self.design.rows if row.line not in self._taken_by]
        if undescribed:
            names = _some(scan.path for scan in undescribed)
            log.warning("%s has no row for %d of the scans: %s", self.design.path, len(undescribed), names)
        if unused:
            log.warning("%s has no scan for %d of its rows: %s", self.design.path, len(unused), _some(unused))


def _loosely(plant: str) -> str:
    """A spreadsheet drops the leading zeros of a number."""
    return plant.lstrip("0") if plant.isdigit() else plant.casefold()


def _clock(time: str) -> float:
    """Minutes since midnight."""
    moment = datetime.fromisoformat(time)
    return 60 * moment.hour + moment.minute


def _some(items: Iterable[object]) -> str:
    names = [str(item) for item in items]
    more = len(names) - NAMED_IN_A_WARNING
    return ", ".join(names[:NAMED_IN_A_WARNING]) + (f" and {more:,} more" if more > 0 else "")
