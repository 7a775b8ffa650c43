"""Small simulated scans under random faults, each judged against a scan of the same plants with none."""

import errno
import os
import signal
import threading
from collections import Counter
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.simulated.faults import Faults
from phytoscan.app.capturing.scan import scan, scan_list
from phytoscan.core import capture as capture_module
from phytoscan.core.capture import read_capture
from phytoscan.core.errors import PhytoscanError, describe

PLANTS = ("a", "b", "c")
SETTINGS = {
    "booth-sim": {"simulation": {"scale": 0.03}},
    "turntable-sim": {"simulation": {"scale": 0.125}, "scan": {"stops": 2}},
}
# Each is the chance at one occasion, set so that about one scan in two suffers the fault.
RATES = {
    "booth-sim": {"missed_trigger": 0.03, "incomplete_buffer": 0.03, "late_frame": 0.03, "stray_trigger": 0.02}
    | {"unplugged_camera": 0.015, "garbled_line": 0.1, "controller_reset": 0.02},
    "turntable-sim": {"missed_trigger": 0.03, "incomplete_buffer": 0.03, "late_frame": 0.03, "stray_trigger": 0.02}
    | {"unplugged_camera": 0.015, "garbled_line": 0.1, "controller_reset": 0.03}
    | {"black_pattern": 0.02, "stale_pattern": 0.02},
}
NAMES = ("cam", "controller", "conveyor", "turntable", "light", "No space left on device")


@cache
def _memory(rig_name):
    return {}


def _open(rig_name):
    """A rig that renders each view only once in all, since rendering is most of a scan's time."""
    rig = open_rig(rig_name, **SETTINGS[rig_name])
    scene, render, seen = rig.scene, rig.scene.photograph, _memory(rig_name)

    def photograph(colour):
        view = (
            scene.plant_id,
            round(scene.angle % 360, 6),
            scene.lamps,
            colour,
            hash(np.asarray(scene.picture).tobytes()),
        )
        if view not in seen:
            seen[view] = render(colour)
        return seen[view]

    scene.photograph = photograph
    return rig


def _run(rig, folder, on_capture):
    if rig.kind == "booth":
        scan_list(rig, PLANTS, folder, on_capture=on_capture)
    else:
        on_capture(scan(rig, PLANTS[0], folder / PLANTS[0]))


def _same(capture, right, noise):
    """Whether a capture is whole and holds the right frames: the same files, or the same but for `noise` levels."""

    def same(frame, other):
        capture.read_bytes(frame)
        return (
            frame.sha256 == other.sha256 or np.abs(capture.load(frame) - right.load(other).astype(int)).max() <= noise
        )

    layouts = [(one.plant, one.angles, [frame.file for frame in one.frames]) for one in (capture, right)]
    return layouts[0] == layouts[1] and all(map(same, capture.frames, right.frames))


def reference(rig_name, folder):
    """Each plant's capture when nothing goes wrong."""
    found = {}
    _run(_open(rig_name), folder, lambda capture: found.update({capture.plant: capture}))
    assert len({capture.frames[0].sha256 for capture in found.values()}) == len(found)
    return found


def _failing_write(after, fail):
    """The capture's own file writer, until the `after`th file, of which only half arrives."""
    write, count, turn = capture_module._write_durably, [0], threading.Lock()

    def failing(path, data):
        with turn:
            count[0] += 1
            broken = count[0] > after
        write(path, data[: len(data) // 2] if broken else data)
        if broken:
            fail()

    return mock.patch.object(capture_module, "_write_durably", failing)


def _full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def trial(seed, rig_name, folder, expected):
    """Run one scan, check it, and return how it ended and which faults struck."""
    rng = np.random.default_rng(seed)
    rig, struck, announced = _open(rig_name), Counter(), []
    rig.scene.faults = Faults({fault: rate for fault, rate in RATES[rig_name].items() if rng.random() < 0.35}, seed)
    disaster, after = rng.choice(["none", "full_disk", "kill"], p=[0.6, 0.2, 0.2]), int(rng.integers(48))
    if disaster == "kill" and _killed(rig, folder, after, announced):
        ending = "killed"
    else:
        folder = folder.with_name(f"{folder.name}-again") if disaster == "kill" else folder
        announced.clear()
        with _failing_write(after if disaster == "full_disk" else np.inf, _full_disk):
            try:
                _run(rig, folder, lambda capture: announced.append(capture.plant))
                ending = "whole"
            except (PhytoscanError, OSError) as error:
                ending = "named failure"
                assert any(name in describe(error) for name in NAMES), error
                struck["full_disk"] += "No space" in describe(error)
        assert not list(folder.glob(".*")), "a partial capture was left behind"
        assert not (rig.scene.lamps or np.any(rig.scene.picture) or any(d.connected for d in rig.devices.values()))
    found = {path.name: read_capture(path) for path in folder.glob("[!.]*")}
    # A black projector in place of a pattern that lights nothing anyway gives the right picture, with other noise.
    noise = 4 * any("pattern" in fault for fault in rig.scene.faults.rates)
    assert all(_same(found[plant], expected[plant], noise) for plant in found), f"seed {seed}: a capture is mixed up"
    assert set(announced) <= set(found), f"seed {seed}: a finished capture was lost"
    assert ending != "whole" or len(found) == len(expected)
    return ending, +struck + Counter(fault for fault, _ in rig.scene.faults.struck) + Counter(
        ["kill"] * (ending == "killed")
    )


def _killed(rig, folder, after, announced):
    """Scan in a child process that dies by SIGKILL part way through a file. False if it ended before that."""
    heard, told = os.pipe()
    if not (child := os.fork()):
        try:
            with _failing_write(after, lambda: os.kill(os.getpid(), signal.SIGKILL)):
                _run(rig, folder, lambda capture: os.write(told, capture.plant.encode()))
        finally:
            os._exit(0)
    os.close(told)
    with os.fdopen(heard) as pipe:
        announced += pipe.read()
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def campaign(folder, seeds):
    """Counts of the endings, and of the faults that struck."""
    expected = {name: reference(name, Path(folder, name)) for name in SETTINGS}
    endings, struck = Counter(), Counter()
    for seed in seeds:
        name = list(SETTINGS)[seed % 2]
        ending, faults = trial(seed, name, Path(folder, str(seed)), expected[name])
        endings[ending] += 1
        struck += faults
    return endings, struck
