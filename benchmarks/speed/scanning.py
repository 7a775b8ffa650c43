"""Full-size booth sets from 15 cameras of pylon's emulator to checksummed, synced captures on disk.

The belt and the plant's sway take no time here, so this is the pace of the software alone.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

from benchmarks.timing import best_of, print_table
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


def sustain(rig: Rig, folder: Path, sets: int) -> tuple[float, float, float, float]:
    """Seconds a set, megabytes a capture, and resident megabytes over the second and the last quarter of the run."""
    times, memory, sizes = [], [], []

    def note(capture: Capture) -> None:
        times.append(time.perf_counter())
        memory.append(psutil.Process().memory_info().rss / 1e6)
        sizes.append(sum(path.stat().st_size for path in capture.folder.iterdir()) / 1e6)
        shutil.rmtree(capture.folder)

    scan_list(rig, [str(number) for number in range(sets)], folder, on_capture=note)
    quarter = sets // 4
    return (times[-1] - times[0]) / (sets - 1), sizes[-1], max(memory[quarter : 2 * quarter]), max(memory[-quarter:])


def plain_script(raws: list[np.ndarray], folder: Path) -> None:
    """What a rig's own script usually does: demosaic and save each frame in turn, with no checksum and no sync."""
    for number, raw in enumerate(raws):
        cv2.imwrite(str(folder / f"plain{number}.png"), cv2.cvtColor(raw, cv2.COLOR_BayerRGGB2BGR))


def disk_alone(raws: list[np.ndarray], folder: Path) -> None:
    with (folder / "raw").open("wb") as file:
        file.writelines(raw.data for raw in raws)
        file.flush()
        os.fsync(file.fileno())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="run 500 sets, a day's worth, instead of 24")
    sets = 500 if parser.parse_args().full else 24
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        settings, raws = prepare(folder)
        plain = best_of(lambda: plain_script(raws, folder), 2, warm_up=False)
        disk = best_of(lambda: disk_alone(raws, folder), 3)
        rows: list[list[object]] = [
            ["Baseline: demosaic and cv2.imwrite, in turn", plain, 1 / plain, 1.0, "", "", ""],
            ["Floor: the raw bytes written and synced", disk, 1 / disk, plain / disk, "", "", ""],
        ]
        cases: dict[str, dict] = {
            "scan --list": {},
            "scan --list, with backgrounds": {"calibration": folder / "booth.json"},
            "scan --list, compress = true": {"scan": {"compress": True}},
        }
        for label, changes in cases.items():
            rig = open_rig("booth-sim", **changes)
            rig.cameras = BaslerCameras(settings)
            seconds, *megabytes = sustain(rig, folder / "captures", sets)
            rows.append([label, seconds, 1 / seconds, plain / seconds, *map(round, megabytes)])
    header = ["", "s a set", "sets a second", "x baseline", "MB a capture", "MB resident, early", "MB resident, late"]
    print_table(
        f"Recording {sets} booth sets: 15 x 1080 x 1920 raw Bayer, simulated, through pylon's emulator", header, rows
    )


if __name__ == "__main__":
    main()
