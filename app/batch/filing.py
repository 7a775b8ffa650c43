"""Which folder each scan's result belongs in, although scans are moved, copied, renamed and repaired between runs."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from phytoscan.app.batch.ledger import Ledger
from phytoscan.app.batch.plan import Job, Planner, time_of
from phytoscan.app.batch.results import Result, digest, file_digest
from phytoscan.app.batch.sources import NO_RIG, Scan
from phytoscan.app.experiments.design import Description
from phytoscan.core.formats.files import safe_name

log = logging.getLogger(__name__)

Entry = tuple[Scan, Description | None]
# A scan's plant, time, day and fingerprint.
Identity = tuple[str, str, float | None, str]


def plan_jobs(planner: Planner, ledger: Ledger, entries: Iterable[Entry]) -> list[Job]:
    """One job for each distinct scan. An earlier result of the same scan keeps its folder, or has it renamed."""
    index = _Index(ledger)
    distinct = _without_copies([(scan, row or index.remembered_row(scan)) for scan, row in entries], index)
    # Exact matches come first, so that a changed scan cannot take the folder of one that is unchanged.
    exact = [index.take_same(scan, row) for scan, row in distinct]
    jobs = []
    for (scan, row), same in zip(distinct, exact, strict=True):
        earlier = same or index.take_forerunner(scan, row)
        identity = _identity(scan, row)
        if earlier and (earlier.plant == identity[0] or scan.fault):
            key = earlier.key
        else:
            key = free_key(ledger, identity[0], identity[1:], index.taken)
            if earlier:
                ledger.rename(earlier.key, key)
        index.taken.add(key)
        jobs.append(planner.plan(scan, row, key, earlier))
    for key in index.superseded(distinct):
        ledger.remove(key)
    return jobs


def free_key(ledger: Ledger, plant: str, scan: object, taken: Iterable[str] = ()) -> str:
    """A new folder's name: the plant's id made safe, and a fingerprint of `scan`."""
    keys = (f"{safe_name(plant)}-{digest(scan, attempt)[:8]}" for attempt in count())
    return next(key for key in keys if key not in ledger.results and key not in taken)


def _identity(scan: Scan, row: Description | None) -> Identity:
    row = row or Description()
    return row.plant or scan.plant, time_of(scan, row), row.day, scan.frames


def _identity_of(result: Result) -> Identity:
    return result.plant, result.time, result.day, result.frames


def _without_copies(entries: list[Entry], index: "_Index") -> list[Entry]:
    groups: dict[Identity, list[Entry]] = defaultdict(list)
    for scan, row in entries:
        groups[_identity(scan, row)].append((scan, row))
    distinct: list[Entry] = []
    for group in groups.values():
        originals: dict[str, Entry] = {}
        # Of several copies, the one that was measured before stays.
        for scan, row in sorted(group, key=lambda entry: str(entry[0].path) not in index.by_path):
            whole = file_digest(scan.path) if len(group) > 1 and scan.rig == NO_RIG and not scan.fault else ""
            original = originals.setdefault(whole, (scan, row))[0]
            if original.path != scan.path:
                log.warning("%s is a copy of %s, and is left out.", scan.path, original.path)
        distinct += originals.values()
    return distinct


class _Index:
    """The earlier results in several orders, and the keys that this run's scans have `taken`."""

    def __init__(self, ledger: Ledger) -> None:
        self.by_path: dict[str, list[Result]] = defaultdict(list)
        self.by_frames: dict[str, list[Result]] = defaultdict(list)
        self.by_identity: dict[Identity, list[Result]] = defaultdict(list)
        self.by_name: dict[tuple[str, str, str, float | None], list[Result]] = defaultdict(list)
        for result in ledger.in_order():
            self.by_name[Path(result.capture).name, result.plant, result.time, result.day].append(result)
            self.by_path[result.capture].append(result)
            self.by_frames[result.frames].append(result)
            self.by_identity[_identity_of(result)].append(result)
        self.ledger = ledger
        self.taken: set[str] = set()

    def remembered_row(self, scan: Scan) -> Description | None:
        """What an earlier run's sheet said of this scan, so that a run with no sheet undoes nothing."""
        described = (result for result in self._related(scan) if result.design)
        return next((Description(**result.design) for result in described), None)

    def take_same(self, scan: Scan, row: Description | None) -> Result | None:
        same = self.by_identity.get(_identity(scan, row), [])
        return self._take(sorted(same, key=lambda result: (not result.edited, result.capture != str(scan.path))))

    def take_forerunner(self, scan: Scan, row: Description | None) -> Result | None:
        """The result of this scan from before it was repaired, corrected, imported again or described otherwise."""
        failed = [result for result in self.by_path.get(str(scan.path), []) if result.status == "failed"]
        related = (
            result
            for result in self._related(scan)
            if result.frames == scan.frames or scan.fault or _identity_of(result)[:3] == _identity(scan, row)[:3]
        )
        plant, time, day, _ = _identity(scan, row)
        namesakes = self.by_name.get((scan.path.name, plant, time, day), []) if scan.rig == NO_RIG else []
        # A cloud was both moved and changed. Without a day, one of its name in another folder may be another scan.
        moved = (old for old in namesakes if time or day is not None or not Path(old.capture).exists())
        return self._take(related) or self._take(failed) or self._take(moved)

    def _related(self, scan: Scan) -> Iterable[Result]:
        """The results made from this path, and those of the same scan from a path that is gone."""
        for result in self.by_path.get(str(scan.path), []):
            if result.frames == scan.frames or (scan.rig == NO_RIG and scan.time in ("", result.time)):
                yield result
        for result in self.by_frames.get(scan.frames, []):
            is_same_name = Path(result.capture).name == scan.path.name
            if result.key not in self.taken and is_same_name and not Path(result.capture).exists():
                yield result

    def _take(self, candidates: Iterable[Result]) -> Result | None:
        for result in candidates:
            if result.key not in self.taken:
                self.taken.add(result.key)
                return result
        return None

    def superseded(self, entries: list[Entry]) -> set[str]:
        """The keys of second results of these scans: of a copy, or of an attempt that failed."""
        others = [result for entry in entries for result in self.by_identity.get(_identity(*entry), [])]
        for path in {str(scan.path) for scan, _ in entries}:
            others += [result for result in self.by_path.get(path, []) if result.status == "failed"]
        return {result.key for result in others if result.key in self.ledger.results} - self.taken
