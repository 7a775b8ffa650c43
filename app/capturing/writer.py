"""What a scan puts on disk: its frames, and the files that go with them."""

import errno
import os
import shutil
import struct
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from phytoscan.acquisition.rig import Rig
from phytoscan.acquisition.sequences import Taken
from phytoscan.core.calibration import Calibration, background_path
from phytoscan.core.capture import Capture, CaptureWriter, Stored, refuse_overwrite
from phytoscan.core.errors import InputError
from phytoscan.core.threads import parallel_map

COLOUR_CHANNELS = 3
PNG_START, PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"


@lru_cache(maxsize=64)
def _read_png(path: Path, version: tuple[int, ...]) -> tuple[Stored, tuple[int, int]]:
    """A PNG file and its (height, width), without decoding it. It is read again only when `version` changes."""
    data = path.read_bytes()
    if not (data.startswith(PNG_START) and data.endswith(PNG_END) and len(data) > 40):
        raise InputError(f"{path}: not a whole PNG file. Record the empty rig again")
    width, height = struct.unpack_from(">II", data, 16)
    return Stored.of(data), (height, width)


def _backgrounds(calibration: Calibration, calibration_file: Path) -> dict[str, Stored]:
    found = {}
    for camera in calibration.cameras:
        if (path := background_path(calibration_file, camera.name)).exists():
            stat = path.stat()
            found[camera.name], shape = _read_png(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns))
            camera.check_image(shape, path)
    return found


class Destination:
    """Makes the captures of one rig. Backgrounds are copied and not linked, so that no capture can harm another."""

    def __init__(self, rig: Rig, calibration: Calibration) -> None:
        self._rig, self._calibration = rig, calibration
        carved = rig.rig_kind.method == "carving"
        # Sensor noise leaves photographs little to gain, while stripes on black shrink to a fifth.
        self._compress = not carved if rig.settings.compress is None else rig.settings.compress
        self._backgrounds = _backgrounds(calibration, rig.calibration_file) if carved and rig.calibration_file else {}

    def check(self, folder: Path) -> None:
        """Refuse now what would fail only after the plant had moved."""
        refuse_overwrite(folder)
        nearest = next(parent for parent in folder.resolve().parents if parent.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"{folder}: cannot be made, because {nearest} is not a folder that can be written to")
        # Frames seldom compress to under half a byte a pixel.
        frames = max(1, len(self._rig.angles)) * (len(self._rig.patterns or ()) + COLOUR_CHANNELS)
        needed = frames * sum(camera.size[0] * camera.size[1] for camera in self._calibration.cameras) // 2
        needed += sum(len(stored.data) for stored in self._backgrounds.values())
        if (free := shutil.disk_usage(nearest).free) < needed:
            message = f"No space left on device: {free / 1e6:.0f} MB free, and a capture takes {needed / 1e6:.0f}"
            raise OSError(errno.ENOSPC, message, str(folder))

    def begin(self, folder: Path, plant: str, time: str) -> CaptureWriter:
        """A replayed capture keeps the time at which its frames were taken."""
        recording = self._rig.recording
        return CaptureWriter(
            folder, self._rig.kind, plant, self._calibration, recording.capture.time if recording else time
        )

    def add(self, writer: CaptureWriter, frames: Sequence[Taken]) -> None:
        def add(frame: Taken) -> None:
            shot = frame.shot
            place = (frame.role, frame.camera, frame.stop, frame.pattern, shot.bayer, shot.info)
            if shot.stored:
                writer.add_stored(shot.stored, *place)
            else:
                writer.add(shot.image, *place, compress=self._compress)

        parallel_map(add, frames)

    def finish(self, writer: CaptureWriter, devices: dict[str, Any], angles: Sequence[float] = ()) -> Capture:
        parallel_map(lambda item: writer.add_stored(item[1], "background", item[0]), self._backgrounds.items())
        if recording := self._rig.recording:
            for frame in recording.extras:
                place = (frame.role, frame.camera, frame.stop, frame.index, frame.bayer, frame.info)
                writer.add_stored(recording.stored(frame), *place)
            devices = {**recording.capture.devices, "replay_of": recording.capture.folder.resolve().name}
            angles = angles if recording.capture.angles else ()
        patterns = self._rig.patterns
        return writer.finish(tuple(angles), patterns.to_dict() if patterns else None, devices)

    def save(self, folder: Path, plant: str, time: str, frames: Sequence[Taken], devices: dict[str, Any]) -> Capture:
        with self.begin(folder, plant, time) as writer:
            self.add(writer, frames)
            return self.finish(writer, devices)
