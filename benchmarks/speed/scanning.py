"""Full-size booth sets from 15 cameras of pylon's emulator to checksummed, synced captures on disk.

The belt and the plant's sway take no time here, so this is the pace of the software alone. `--full` records a
day's 500 sets, in each of three ways.
"""

import os
import shutil
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

from benchmarks.speed.rows import Job, Race
from benchmarks.timing import best_of
from phytoscan.acquisition.drivers.basler import BaslerCameras
from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.rig import Rig
from phytoscan.acquisition.rig_file import BaslerSettings
from phytoscan.acquisition.simulated.devices import mosaic
from phytoscan.app.capturing.scan import scan_list
from phytoscan.core.calibration import background_path, write_calibration
from phytoscan.core.capture import Capture
from phytoscan.core.formats.images import write_image


def prepare(folder: Path) -> tuple[BaslerSettings, list[np.ndarray]]:
    """Render a plant for the emulator to send, and the empty booth for the calibration to keep."""
    scene = open_rig("booth-sim").scene
    assert scene
    scene.lamps = True
    names = [camera.name for camera in scene.truth.cameras]
    raws = [mosaic(picture, "RG") for picture in scene.photograph()]
    scene.place(None)
    write_calibration(folder / "booth.json", scene.truth)
    for name, raw, empty in zip(names, raws, scene.photograph(), strict=True):
        write_image(folder / f"{name}.bmp", raw)
        write_image(background_path(folder / "booth.json", name), empty)
    feed = {"TestImageSelector": "Off", "ImageFileMode": "On"}
    settings = {
        "driver": "basler",
        "transport": "emulator",
        "trigger": "software",
        "exposure_ms": 1,
        "timeout_s": 30,
        "size": raws[0].shape[::-1],
        "serials": {name: f"0815-{number:04d}" for number, name in enumerate(names)},
        "each": {name: {"nodes": {**feed, "ImageFilename": str(folder / f"{name}.bmp")}} for name in names},
    }
    return BaslerSettings.model_validate(settings), raws


def sustain(rig: Rig, folder: Path, sets: int) -> tuple[float, float, float]:
    """Seconds a set, and resident gigabytes over the second and the last quarter of the run."""
    times, memory = [], []

    def note(capture: Capture) -> None:
        times.append(time.perf_counter())
        memory.append(psutil.Process().memory_info().rss / 1e9)
        shutil.rmtree(capture.folder)

    scan_list(rig, [str(number) for number in range(sets)], folder, on_capture=note)
    quarter = sets // 4
    return (times[-1] - times[0]) / (sets - 1), max(memory[quarter : 2 * quarter]), max(memory[-quarter:])


def plain_script(raws: list[np.ndarray], folder: Path) -> None:
    """What a rig's own script usually does: demosaic and save each frame in turn, with no checksum and no sync."""
    for number, raw in enumerate(raws):
        cv2.imwrite(str(folder / f"plain{number}.png"), cv2.cvtColor(raw, cv2.COLOR_BayerRGGB2BGR))


def disk_alone(raws: list[np.ndarray], folder: Path) -> None:
    with (folder / "raw").open("wb") as file:
        file.writelines(raw.data for raw in raws)
        file.flush()
        os.fsync(file.fileno())


def measure(folder, full):
    settings, raws = prepare(folder)
    plain = best_of(lambda: plain_script(raws, folder), 2, warm_up=False)
    cases: dict[str, dict] = {"Record 15 raw frames": {}}
    if full:
        cases["Record them with backgrounds"] = {"calibration": folder / "booth.json"}
        cases["Record them compressed"] = {"scan": {"compress": True}}
        yield Job("Write and sync 15 frames' bytes alone", best_of(lambda: disk_alone(raws, folder), 3))
    for name, changes in cases.items():
        rig = open_rig("booth-sim", **changes)
        rig.cameras = BaslerCameras(settings)
        seconds, early, late = sustain(rig, folder / "captures", 500 if full else 24)
        yield Race(name, seconds, "`cv2.imwrite`", plain)
        if full:
            yield from (Job(f"{name}, early", seconds, early), Job(f"{name}, late", seconds, late))
