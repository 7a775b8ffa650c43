"""A batch's output folder: one folder and record for each scan, and the two tables that sum them up."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import natural_key, parsing, read_json, safe_name, write_json
from phytoscan.core.formats.tables import write_table
from phytoscan.traits.rows import TraitRow

STATUSES = ("failed", "empty", "flagged", "ok")
RECORD, CLOUD, TRAITS, TILES = "result.json", "cloud.ply", "traits.json", "views.json"
REPORT, THUMBNAIL = "report.html", "thumbnail.jpg"


def digest(*parts: Any) -> str:
    """A short fingerprint of plain data."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Result:
    """What became of one capture.

    `key` names its folder under `plants`, and `frames` is a fingerprint of its pictures. `stamps` holds, for each
    finished stage, a fingerprint of all that went into it; `made_with` says the same for people. `headline` has the
    whole-plant traits as [value, unit, flag].
    """

    key: str
    plant: str
    time: str
    capture: str
    frames: str
    status: str = "failed"
    message: str = "the run was interrupted"
    points: int = 0
    stamps: dict[str, str] = field(default_factory=dict)
    made_with: dict[str, Any] = field(default_factory=dict)
    headline: dict[str, list[Any]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    def order(self) -> tuple[Any, ...]:
        return natural_key(self.plant), self.plant, self.time, self.key

    def replaces(self, old: "Result") -> bool:
        """Whether `old` is this same scan, from before it was repaired, imported again or renamed."""
        if old.capture == self.capture:
            return old.status == "failed" or old.frames == self.frames
        return (old.plant, old.time, old.frames) == (self.plant, self.time, self.frames)


def plant_folder(output: Path, key: str) -> Path:
    return output / "plants" / key


def unreadable_key(source: Path) -> str:
    """The key of a capture whose manifest cannot be read, so that its plant is unknown."""
    return f"{safe_name(source.name)}-{digest(str(source))[:8]}"


def read_result(folder: Path) -> Result | None:
    """The record in a plant's folder. One that is missing or damaged is None, so that the plant is done again."""
    with suppress(OSError, InputError), parsing(folder, "result"):
        data = read_json(folder / RECORD)
        del data["format"]
        return replace(Result(**data), key=folder.name)
    return None


def write_result(output: Path, result: Result) -> None:
    write_json(plant_folder(output, result.key) / RECORD, asdict(result))


def remove_leftovers(folder: Path) -> None:
    """Delete the half-written files of a killed run."""
    for path in folder.glob(".partial-*"):
        if path.is_file():
            path.unlink(missing_ok=True)


class Ledger:
    """Every result in an output folder, from this run and earlier ones."""

    def __init__(self, output: Path) -> None:
        self.output = output
        found = map(read_result, output.glob("plants/*"))
        self.earlier = {result.key: result for result in found if result}
        self.current: dict[str, Result] = {}

    def add(self, result: Result) -> None:
        self.earlier.pop(result.key, None)
        # A watched capture that was unreadable at first comes back under its proper key.
        if unreadable := self.current.pop(unreadable_key(Path(result.capture)), None):
            self.earlier |= {} if unreadable.key == result.key else {unreadable.key: unreadable}
        self.current[result.key] = result

    def drop_replaced(self) -> None:
        """Delete earlier results of the scans that this run has done under another key."""
        related: dict[str, list[Result]] = {}
        for result in self.current.values():
            for link in (result.capture, result.frames):
                related.setdefault(link, []).append(result)
        for old in list(self.earlier.values()):
            if any(new.replaces(old) for link in (old.capture, old.frames) for new in related.get(link, ())):
                shutil.rmtree(plant_folder(self.output, self.earlier.pop(old.key).key))

    def results(self) -> list[Result]:
        """In table order. Earlier results that other settings or models made are flagged."""
        methods = {(result.made_with.get("rig"), result.stamps.get("method")) for result in self.current.values()}
        methods = {(rig, method) for rig, method in methods if method}
        results = list(self.current.values())
        for old in self.earlier.values():
            rivals = {method for rig, method in methods if rig == old.made_with.get("rig")}
            if old.status in ("ok", "flagged") and rivals and old.stamps.get("method") not in rivals:
                note = "outdated: made with another version, model or settings than the latest run"
                old = replace(old, status="flagged", message="; ".join(filter(None, [old.message, note])))
            results.append(old)
        return sorted(results, key=Result.order)


def _trait_rows(output: Path, results: Iterable[Result]) -> Iterator[list[Any]]:
    for result in results:
        path = plant_folder(output, result.key) / TRAITS
        if result.status in ("ok", "flagged") and path.exists():
            yield from ([*row, result.time] for row in read_json(path)["rows"])


def write_tables(output: Path, results: list[Result]) -> None:
    """Write `traits.csv` and `status.csv`, reading one plant's rows at a time."""
    write_table(output / "traits.csv", (*TraitRow._fields, "time"), _trait_rows(output, results))
    rows = ((r.plant, r.status, r.message, r.time, f"plants/{r.key}") for r in results)
    write_table(output / "status.csv", ("plant", "status", "message", "time", "folder"), rows)
