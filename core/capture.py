"""A capture: a folder of losslessly stored frames and one `capture.json` that is enough to reconstruct them."""

import hashlib
import os
import secrets
import shutil
import time as clock
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from phytoscan.core.calibration import Calibration
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import FORMAT, PathLike, json_text, parsing, read_json, safe_name
from phytoscan.core.formats.images import BAYER, decode_image, demosaic, encode_image
from phytoscan.core.rigs import RigKind, View, find_rig, still_views, turning_views

MANIFEST = "capture.json"
UNFINISHED = ".unfinished-"
ABANDONED_AFTER_S = 60

Role = Literal["colour", "mask", "background", "pattern"]


@dataclass(frozen=True)
class Frame:
    """One stored image.

    `stop` counts turntable stops and `index` the patterns within a stop, both from 0. `bayer` is set when the file
    holds the sensor's raw mosaic. `info` is what the camera said of the frame, such as its counter and timestamp.
    """

    file: str
    sha256: str
    role: Role
    camera: str
    stop: int = 0
    index: int = 0
    bayer: str | None = None
    info: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Stored:
    """An image file's bytes, ready to go into any number of captures without being encoded or hashed again."""

    data: bytes = field(repr=False)
    suffix: str
    sha256: str

    @classmethod
    def of(cls, data: bytes, suffix: str = ".png") -> Self:
        return cls(data, suffix.lower(), hashlib.sha256(data).hexdigest())


@dataclass(frozen=True, eq=False)
class Capture:
    """The record of one scan. Frames stay on disk until `load` is called.

    `rig` names one of `core.rigs.RIGS`. `angles` holds the commanded table angle of each stop in degrees, `patterns`
    the pattern sequence as `PatternSequence.to_dict` gives it, and `devices` the settings that the devices reported.
    """

    folder: Path
    rig: str
    plant: str
    time: str
    calibration: Calibration
    frames: tuple[Frame, ...]
    angles: tuple[float, ...] = ()
    patterns: dict[str, Any] | None = None
    devices: dict[str, Any] = field(default_factory=dict)

    @property
    def rig_kind(self) -> RigKind:
        return find_rig(self.rig)

    def views(self, calibration: Calibration | None = None) -> list[View]:
        """One posed camera for each picture of the plant. `calibration` replaces the capture's own."""
        source = calibration or self.calibration
        used = replace(source, cameras=tuple(source.camera(camera.name) for camera in self.calibration.cameras))
        return turning_views(used, self.angles or (0.0,)) if self.rig_kind.has_table else still_views(used)

    def frame_of(self, view: View, role: Role) -> Frame | None:
        """A view's frame of a role, if it has one. A camera's first background serves the stops that have none."""
        frames = self.select(role, view.source, view.stop)
        if not frames and role == "background":
            frames = self.select(role, view.source)
        return frames[0] if frames else None

    def select(self, role: Role, camera: str | None = None, stop: int | None = None) -> list[Frame]:
        """The frames of a role, of one camera or stop if given, in order of stop and index."""
        found = [f for f in self.frames if f.role == role and camera in (None, f.camera) and stop in (None, f.stop)]
        return sorted(found, key=lambda frame: (frame.stop, frame.index))

    def read_bytes(self, frame: Frame) -> bytes:
        """A frame's file, checked against its checksum."""
        path = self.folder / frame.file
        data = path.read_bytes()
        if hashlib.sha256(data).hexdigest() != frame.sha256:
            raise InputError(f"{path}: checksum mismatch; the file was truncated or changed after the scan")
        return data

    def load(self, frame: Frame, raw: bool = False) -> np.ndarray:
        """A frame's pixels, (h, w) or RGB (h, w, 3), checked for checksum and size. `raw` skips demosaicing."""
        path = self.folder / frame.file
        image = decode_image(self.read_bytes(frame), path)
        self.calibration.camera(frame.camera).check_image(image.shape, path)
        return demosaic(image, frame.bayer) if frame.bayer and not raw else image


def read_capture(folder: PathLike) -> Capture:
    """Open a capture, given its folder or its `capture.json`."""
    root = Path(folder).parent if Path(folder).name == MANIFEST else Path(folder)
    manifest = root / MANIFEST
    if not manifest.is_file():
        cause = f"it has no {MANIFEST}" if root.exists() else "there is no such folder"
        raise InputError(f"{root}: not a capture: {cause}")
    with parsing(manifest, "capture"):
        data = read_json(manifest)
        frames = tuple(Frame(**frame) for frame in data["frames"])
        for frame in frames:
            if Path(frame.file).anchor or ".." in Path(frame.file).parts:
                raise ValueError(f"frame {frame.file!r} lies outside the capture")
            if frame.bayer not in (None, *BAYER):
                raise ValueError(f"frame {frame.file!r} has the unknown Bayer layout {frame.bayer!r}")
        return Capture(
            folder=root,
            rig=find_rig(data["rig"]).name,
            plant=str(data["plant"]),
            time=str(data["time"]),
            calibration=Calibration.from_dict(data["calibration"]),
            frames=frames,
            angles=tuple(float(angle) for angle in data.get("angles", ())),
            patterns=data.get("patterns"),
            devices=data.get("devices", {}),
        )


def _write_durably(path: Path, data: bytes) -> None:
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _claim(folder: Path) -> int | None:
    """Lock a folder until the descriptor is closed or the process dies. None if it is taken or cannot be locked."""
    if os.name != "posix":
        return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _sweep(parent: Path) -> None:
    """Delete the unfinished captures that killed programs left behind."""
    for folder in parent.glob(f"{UNFINISHED}*"):
        with suppress(OSError):
            # The age covers the moment between a writer making its folder and locking it.
            if clock.time() - folder.stat().st_mtime > ABANDONED_AFTER_S and (lock := _claim(folder)) is not None:
                shutil.rmtree(folder, ignore_errors=True)
                os.close(lock)


def refuse_overwrite(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder}: already exists, and a capture is never overwritten")


class CaptureWriter:
    """Builds a capture under a hidden name. It appears whole at `finish`, or not at all.

        with CaptureWriter(folder, "booth", "plant 7", calibration) as writer:
            writer.add(image, "colour", "cam_00")
            capture = writer.finish()

    `add` may be called from several threads.
    """

    def __init__(self, folder: PathLike, rig: str, plant: str, calibration: Calibration, time: str | None = None):
        self.folder, self.rig, self.plant, self.calibration = Path(folder), find_rig(rig).name, plant, calibration
        self.time = time or now()
        with parsing("time", "date and time, such as 2026-05-27T14:30"):
            datetime.fromisoformat(self.time)
        refuse_overwrite(self.folder)
        self._partial = self.folder.resolve().with_name(UNFINISHED + secrets.token_hex(6))
        _sweep(self._partial.parent)
        with self._naming_errors():
            self._partial.mkdir(parents=True)
        self._lock = _claim(self._partial)
        self._frames: list[Frame] = []

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        """A full disk names no file, and other errors name the hidden folder."""
        try:
            yield
        except OSError as error:
            error.filename, error.filename2 = str(self.folder), None
            raise

    def add(
        self,
        image: np.ndarray,
        role: Role,
        camera: str,
        stop: int = 0,
        index: int = 0,
        bayer: str | None = None,
        info: dict[str, Any] | None = None,
        original: Path | None = None,
        compress: bool = True,
    ) -> Frame:
        """Store an image as PNG, or as a copy of `original`, the file that it was decoded from."""
        self.calibration.camera(camera).check_image(image.shape, original or f"the {role} frame")
        data = original.read_bytes() if original else encode_image(image, compress=compress)
        stored = Stored.of(data, original.suffix if original else ".png")
        return self.add_stored(stored, role, camera, stop, index, bayer, info)

    def add_stored(
        self,
        stored: Stored,
        role: Role,
        camera: str,
        stop: int = 0,
        index: int = 0,
        bayer: str | None = None,
        info: dict[str, Any] | None = None,
    ) -> Frame:
        """Store an image that is encoded already, and whose size the caller has checked."""
        place = f"stop{stop:03d}-" if find_rig(self.rig).has_table or stop else ""
        number = f"{index:03d}" if role == "pattern" or index else ""
        name = f"{place}{role}{number}-{safe_name(camera)}{stored.suffix}"
        with self._naming_errors():
            _write_durably(self._partial / name, stored.data)
        frame = Frame(name, stored.sha256, role, camera, stop, index, bayer, info or {})
        self._frames.append(frame)
        return frame

    def finish(
        self,
        angles: tuple[float, ...] = (),
        patterns: dict[str, Any] | None = None,
        devices: dict[str, Any] | None = None,
    ) -> Capture:
        """Write the manifest and give the capture its name."""
        manifest = {
            "format": FORMAT,
            "rig": self.rig,
            "plant": self.plant,
            "time": self.time,
            "devices": devices or {},
            "patterns": patterns,
            "angles": list(angles),
            "calibration": self.calibration.to_dict(),
            "frames": [asdict(frame) for frame in sorted(self._frames, key=lambda frame: frame.file)],
        }
        final = self.folder.resolve()
        with self._naming_errors():
            _write_durably(self._partial / MANIFEST, json_text(manifest).encode())
            _sync_folder(self._partial)
            refuse_overwrite(self.folder)
            if final.exists():
                final.rmdir()
            self._partial.rename(final)
            _sync_folder(final.parent)
        return read_capture(self.folder if self.folder.name else final)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._partial, ignore_errors=True)
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def now() -> str:
    """The local time, as a capture records it."""
    return datetime.now().astimezone().isoformat(timespec="seconds")
