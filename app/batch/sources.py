"""Finding the captures and clouds that a run was given, and telling which scan each one is."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from phytoscan.app.batch.results import RECORD, digest, file_digest
from phytoscan.core.capture import MANIFEST, read_capture
from phytoscan.core.errors import InputError, PhytoscanError, describe
from phytoscan.core.formats.clouds.dispatch import CLOUD_SUFFIXES, read_cloud_meta
from phytoscan.core.formats.files import natural_key

# What stands in place of a rig's name for a scan that comes as a cloud.
NO_RIG = "cloud"

# A cloud is known by this much of each end of its file, so that planning need not read gigabytes.
_END_BYTES = 16_384
# Notes and tables have these suffixes too.
_AMBIGUOUS_SUFFIXES = (".txt", ".csv", ".tsv")
_POINT_LINE = re.compile(rb"[\s\0]*([-+\d.,eEnNaA\"\0]+[\s,;|\0]+){2,}[-+\d.,eEnNaA\"\0]+[\s,;|\0]*")


@dataclass(frozen=True)
class Scan:
    """A capture or a cloud, as it describes itself. `frames` is a fingerprint of its pictures or its points.

    One that cannot be read has a `fault`, and its path for a fingerprint.
    """

    path: Path
    plant: str
    time: str
    frames: str
    rig: str = NO_RIG
    manifest_sha256: str = ""
    fault: str = ""


def identify(path: Path) -> Scan:
    is_cloud = path.suffix.lower() in CLOUD_SUFFIXES and not path.is_dir()
    try:
        return _identify_cloud(path) if is_cloud else _identify_capture(path)
    except (PhytoscanError, OSError) as error:
        return Scan(path, path.stem if is_cloud else path.name, "", str(path), fault=describe(error))


def _identify_capture(path: Path) -> Scan:
    if path.is_file():
        raise InputError(f"{path}: neither a capture nor a cloud in a known format: {' '.join(CLOUD_SUFFIXES)}")
    capture = read_capture(path)
    frames = digest([frame.sha256 for frame in capture.frames])
    return Scan(path, capture.plant, capture.time, frames, capture.rig, file_digest(path / MANIFEST))


def _identify_cloud(path: Path) -> Scan:
    with path.open("rb") as file:
        start = file.read(_END_BYTES)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _END_BYTES))
        frames = digest(size, hashlib.sha256(start + file.read()).hexdigest())
    meta, time = read_cloud_meta(path), ""
    with suppress(KeyError, TypeError, ValueError):
        time = datetime.fromisoformat(meta["time"]).isoformat()
    return Scan(path, str(meta.get("plant") or path.stem), time, frames)


def find_scans(sources: Iterable[Path], output: Path, whole_only: bool = False) -> Iterator[Path]:
    """Each source that is a capture or a cloud, and those at any depth under the others.

    A folder that holds captures gives no clouds, since those are likely to be the captures' own. Unless `whole_only`
    is set, what should be a scan and is not comes too, so that it gets its failed row.
    """
    for source in sources:
        if source.is_dir():
            captures, files = _walk(source, output, whole_only)
            found = captures or [path.resolve() for path in files if _is_cloud(path)]
            yield from found if found or whole_only else [source]
        elif source.exists() or not whole_only:
            yield source.parent if source.name == MANIFEST else source


def find_captures(sources: Iterable[Path], output: Path, whole_only: bool = False) -> Iterator[Path]:
    """The captures at any depth under some folders."""
    for source in sources:
        yield from _walk(source, output, whole_only)[0]


def _walk(source: Path, output: Path, whole_only: bool) -> tuple[list[Path], list[Path]]:
    """The captures under a folder, and the files that lie neither in a capture nor in a result."""
    captures, others, seen = [], [], set()
    for name, folders, files in os.walk(source, followlinks=True):
        folder = Path(name)
        place = folder.resolve()
        has_frames = any(file.startswith(("colour-", "stop000-")) for file in files)
        if MANIFEST in files or (has_frames and not whole_only):
            folders.clear()
            captures.append(place)
        elif place in seen or place == output / "plants" or (RECORD in files and folder != source):
            folders.clear()
        else:
            seen.add(place)
            # What is still being written has a hidden name.
            folders[:] = sorted((child for child in folders if not child.startswith(".")), key=natural_key)
            others += [folder / file for file in sorted(files, key=natural_key) if not file.startswith(".")]
    return captures, others


def _is_cloud(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in _AMBIGUOUS_SUFFIXES:
        return suffix in CLOUD_SUFFIXES
    try:
        with path.open("rb") as file:
            lines = file.read(_END_BYTES).split(b"\n")
    except OSError:
        return True  # It gets a failed row that names the cause.
    return len(lines) > 2 and bool(_POINT_LINE.fullmatch(lines[-2]))
