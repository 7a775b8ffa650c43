"""What a batch has to do: which captures there are, and the fingerprints that tell finished work from outdated."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from phytoscan.app.batch.ledger import CLOUD, REPORT, TRAITS, Result, digest, plant_folder, unreadable_key
from phytoscan.app.learning.segment import load_model, model_path
from phytoscan.core.calibration import background_folder, read_calibration
from phytoscan.core.capture import MANIFEST, Capture, read_capture
from phytoscan.core.cloud import CLASSES
from phytoscan.core.errors import InputError, PhytoscanError, describe
from phytoscan.core.formats.files import PathLike, list_files, natural_key, safe_name
from phytoscan.core.formats.images import IMAGE_SUFFIXES
from phytoscan.reconstruction.carving.settings import BoothSettings

USUAL_KIND = {"booth": "tomato", "turntable": "rice"}


@dataclass(frozen=True)
class Job:
    """One capture's work, as plain data that can travel to another machine.

    `result` has the capture's identity, and `stamps` is what its stages must bear when done: none if the capture
    cannot be read, in which case `result.message` says why.
    """

    output: Path
    result: Result
    stamps: dict[str, str]
    settings: dict[str, Any]
    calibration: Path | None
    model: str
    kind: str
    soil: float | None = None

    @property
    def folder(self) -> Path:
        return plant_folder(self.output, self.result.key)

    def is_done(self, earlier: Result | None) -> bool:
        if earlier is None or earlier.status == "failed" or earlier.stamps != self.stamps:
            return False
        return all((self.folder / name).exists() for name in (CLOUD, TRAITS, REPORT))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_captures(sources: Iterable[Path], output: Path, whole_only: bool = False) -> Iterator[Path]:
    """Each source that is a capture, and the captures at any depth under the others.

    Unless `whole_only` is set, what should be a capture and is not comes too, so that it gets its failed row.
    """
    for source in sources:
        found = list(_captures_under(source, output, whole_only)) if source.is_dir() else []
        yield from found if found or whole_only else [source.parent if source.name == MANIFEST else source]


def _captures_under(source: Path, output: Path, whole_only: bool) -> Iterator[Path]:
    seen = set()
    for name, folders, files in os.walk(source, followlinks=True):
        folder = Path(name)
        if MANIFEST in files or (not whole_only and any(file.startswith(("colour-", "stop000-")) for file in files)):
            folders.clear()
            yield folder
        elif (place := folder.resolve()) in seen or place == output / "plants":
            folders.clear()
        else:
            seen.add(place)
            # A capture that is still being written has a hidden name.
            folders[:] = sorted((child for child in folders if not child.startswith(".")), key=natural_key)


class Planner:
    """Turns captures into jobs. Bad settings are refused here, once, and not once for each plant."""

    def __init__(
        self,
        output: Path,
        model: PathLike | None = None,
        kind: str | None = None,
        settings: BoothSettings | None = None,
        calibration: PathLike | None = None,
        soil: float | None = None,
    ) -> None:
        self.output, self.soil, self.version = output, soil, version("phytoscan")
        self.settings = settings or BoothSettings()
        self.calibration = None if calibration is None else Path(calibration).resolve()
        self.calibration_digest = None
        if self.calibration:
            beside = background_folder(self.calibration)
            backgrounds = list_files(beside, IMAGE_SUFFIXES) if beside.is_dir() else []
            self.calibration_digest = digest(
                read_calibration(self.calibration).to_dict(), *map(file_digest, backgrounds)
            )
        if kind not in (None, *CLASSES):
            raise InputError(f"kind must be one of {', '.join(CLASSES)}, not {kind!r}")
        self.kind = kind if model is None else _kind_of(model, kind)
        self.model = model if model is None or model in CLASSES else Path(model).resolve()
        self.model_digests = {str(name): file_digest(model_path(name)) for name in [*CLASSES, self.model] if name}

    def plan(self, source: Path) -> Job:
        try:
            capture = read_capture(source)
        except (PhytoscanError, OSError) as error:
            result = Result(unreadable_key(source), source.name, "", str(source), str(source), message=describe(error))
            return Job(self.output, result, {}, {}, None, "", "")
        kind = self.kind or USUAL_KIND[capture.rig]
        model, soil = str(self.model or kind), self.soil if kind == "tomato" else None
        booth_only: dict[str, Any] = {} if capture.rig == "booth" else {"strict": False, "thresholds": None}
        settings = asdict(replace(self.settings, **booth_only))
        made_with = {
            "phytoscan": self.version,
            "rig": capture.rig,
            "capture_sha256": file_digest(capture.folder / MANIFEST),
            "calibration": str(self.calibration or "the capture's own"),
            **settings,
            "kind": kind,
            "soil": soil,
            "model": model,
            "model_sha256": self.model_digests[model],
        }
        cloud = digest(self.version, settings, made_with["capture_sha256"], self.calibration_digest)
        method = digest(self.version, settings, self.model_digests[model], kind, soil)
        result = replace(_identify(capture), made_with=made_with)
        stamps = {"cloud": cloud, "method": method}
        return Job(self.output, result, stamps, settings, self.calibration, model, kind, soil)


def _identify(capture: Capture) -> Result:
    """A key that stays the same when the capture is moved or its calibration is corrected."""
    frames = digest([frame.sha256 for frame in capture.frames])
    key = f"{safe_name(capture.plant)}-{digest(capture.time, frames, capture.folder.name)[:8]}"
    return Result(key, capture.plant, capture.time, str(capture.folder), frames)


def _kind_of(model: PathLike, kind: str | None) -> str:
    classes = load_model(model).classes
    for name, ours in CLASSES.items():
        if kind in (None, name) and classes == ours:
            return name
    if kind and len(classes) == len(CLASSES[kind]) and all(name.isdigit() for name in classes):
        return kind
    known = "; ".join(f"{name} has {', '.join(ours)}" for name, ours in CLASSES.items() if kind in (None, name))
    hint = "" if kind else ". If its classes are only numbered, give --kind"
    raise InputError(f"{model}: traits cannot be measured from its classes {', '.join(classes)} ({known}){hint}")
