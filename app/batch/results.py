"""The record of one scan's result, and the files of its folder."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import natural_key, parsing, read_json, write_json
from phytoscan.traits.rows import TraitRow

STATUSES = ("failed", "empty", "flagged", "ok")

RECORD, CLOUD, SUMMARY, TRAITS, TILES = "result.json", "cloud.ply", "cloud.json", "traits.json", "views.json"
REPORT, THUMBNAIL, DRAWING, ORGANS, MTG = "report.html", "thumbnail.jpg", "drawing.json", "organs.npz", "plant.mtg"
# Every other file in a plant's folder is the user's, and is left alone.
OWN_FILES = (CLOUD, SUMMARY, TRAITS, TILES, REPORT, THUMBNAIL, DRAWING, ORGANS, MTG)

# The traits that each notice puts its flag on. None stands for all.
NOTICED_TRAITS: dict[str, tuple[str, ...] | None] = {
    "outdated": None,
    "not_redone": None,
    "shrank": ("height",),
    "jumped": ("height",),
    "leaf_missing": ("leaf_count", "blade_count", "total_leaf_area"),
}


def digest(*parts: Any) -> str:
    """A short fingerprint of plain data."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_state(path: Path) -> list[int]:
    """A file's size and time of change, which show without reading it that it is as it was. Empty if it is absent."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [status.st_size, status.st_mtime_ns]


@dataclass(frozen=True)
class Result:
    """What became of one scan.

    - `key` names its folder under `plants`. `capture` is the path of its capture or its cloud, and `frames` a
      fingerprint of what that holds. `design` is its row of the design sheet.
    - `message` is the cause if it failed or is empty, and otherwise its flags. Some of those are `notices`, which come
      from comparing it with other scans and runs; each has a sentence.
    - `stamps` holds a fingerprint of all that went into each finished stage, and `made_with` says the same for people.
    - `headline` has the whole-plant traits as [value, unit, flag], and `form` is the plant's growth form.
    - `edited` names what someone corrected: `label`, `instance`, `blade` or `soil`. `soil` is that correction, in mm.
    - `series` is what tracking gave it: the new numbers of its `leaves` and `blades`, and `first_from_scan`, the
      (4, 4) transform into the frame of the plant's first scan.
    - `files` lists the folder's files, `label_digests` fingerprints the cloud's labels as they were written, and
      `source_state` and `cloud_state` are the `file_state` of the input cloud and of the result's own.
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
    design: dict[str, Any] = field(default_factory=dict)
    notices: dict[str, str] = field(default_factory=dict)
    form: str = ""
    edited: list[str] = field(default_factory=list)
    soil: float | None = None
    series: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    label_digests: dict[str, str] = field(default_factory=dict)
    source_state: list[int] = field(default_factory=list)
    cloud_state: list[int] = field(default_factory=list)

    @property
    def is_measured(self) -> bool:
        return self.status in ("ok", "flagged")

    @property
    def failure(self) -> str:
        """Why the latest attempt failed, even if an earlier result still stands. Empty if it did not."""
        return self.message if self.status == "failed" else self.notices.get("not_redone", "")

    @property
    def day(self) -> float | None:
        """The day that the design sheet gives."""
        return self.design.get("day")

    @property
    def factors(self) -> dict[str, str]:
        return self.design.get("factors", {})

    def order(self) -> tuple[Any, ...]:
        return natural_key(self.plant), self.plant, self.day or 0, self.time, self.key

    def noting(self, changes: Mapping[str, str]) -> "Result":
        """The result with these notices added, and those whose sentence is empty taken away."""
        notices = {code: sentence for code, sentence in sorted({**self.notices, **changes}.items()) if sentence}
        if notices == self.notices or self.status == "failed":
            return self
        if self.status == "empty":
            return replace(self, notices=notices)
        own = [flag for flag in self.message.split("; ") if flag and flag not in self.notices]
        flags = [*own, *notices]
        return replace(self, notices=notices, status="flagged" if flags else "ok", message="; ".join(flags))


def plant_folder(output: Path, key: str) -> Path:
    return output / "plants" / key


def read_result(folder: Path) -> Result | None:
    """The record in a plant's folder. One that is missing or damaged is None, so that the plant is done again."""
    with suppress(OSError, InputError), parsing(folder, "result"):
        data = read_json(folder / RECORD)
        del data["format"]
        return replace(Result(**data), key=folder.name)
    return None


def write_result(folder: Path, result: Result) -> None:
    write_json(folder / RECORD, asdict(result))


def read_rows(folder: Path, result: Result | None = None) -> list[TraitRow]:
    """A result's traits as the tables have them: under the plant's present id, and with its notices among the flags."""
    result = result or read_result(folder)
    if result is None or not result.is_measured:
        return []
    with parsing(folder / TRAITS, "table of traits"):
        rows = [TraitRow(result.plant, *row[1:]) for row in read_json(folder / TRAITS)["rows"]]
    return [_with_notices(row, result) for row in rows] if result.notices else rows


def _with_notices(row: TraitRow, result: Result) -> TraitRow:
    flags = {code for code in result.notices if row.trait in (NOTICED_TRAITS.get(code) or (row.trait,))}
    return row._replace(flag=";".join(sorted(flags.union(filter(None, row.flag.split(";"))))))
