"""Whatever goes wrong, a scan ends in a whole capture of the right plant or in a named failure."""

import ast
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from phytoscan.acquisition.devices import PositionLostError
from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.simulated.faults import Fault
from phytoscan.app.capturing.scan import BeltError, scan, scan_list
from phytoscan.core.capture import read_capture
from phytoscan.core.errors import DeviceError

BOOTH = {"simulation": {"scale": 0.03}}
TABLE = {"simulation": {"scale": 0.125}, "scan": {"stops": 2}}


def sums(capture):
    return {frame.file: frame.sha256 for frame in capture.frames}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Each plant scanned by itself, with no faults."""
    folder = tmp_path_factory.mktemp("alone")
    found = {plant: sums(scan("booth-sim", plant, folder / plant, settings=BOOTH)) for plant in "abc"}
    assert found["a"] != found["b"] != found["c"]
    return found | {"rice": sums(scan("turntable-sim", "rice", folder / "rice", settings=TABLE))}


def test_two_hundred_scans_under_random_faults(tmp_path):
    # In a process of its own, since it forks and the test runner's process holds threads.
    script = f"from tests.acquisition.campaign import *; print([*map(dict, campaign({str(tmp_path)!r}, range(200)))])"
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    endings, struck = ast.literal_eval(done.stdout)
    assert sum(endings.values()) == 200
    assert min(endings[ending] for ending in ("whole", "named failure", "killed")) >= 15
    assert min(struck[fault] for fault in (*get_args(Fault), "full_disk", "kill")) >= 10


@pytest.mark.parametrize("fault", ["missed_trigger", "late_frame", "incomplete_buffer", "stray_trigger"])
def test_camera_7_fails_on_plant_2_of_3_and_no_frame_is_misfiled(tmp_path, alone, fault):
    rig = open_rig("booth-sim", **BOOTH)
    rig.scene.faults.plan(fault, "cam_07", after=1)
    for plant, folder in zip("abc", scan_list(rig, list("abc"), tmp_path), strict=True):
        assert sums(read_capture(folder)) == alone[plant]
    assert rig.retaken


@pytest.mark.parametrize("fault", ["missed_trigger", "incomplete_buffer", "unplugged_camera"])
def test_a_lasting_camera_fault_ends_the_list_and_it_can_go_on(tmp_path, alone, fault):
    with open_rig("booth-sim", **BOOTH) as rig:
        rig.scene.faults.plan(fault, "cam_07", after=1, times=1 if fault == "unplugged_camera" else 4)
        with pytest.raises(BeltError, match=r"^cam_07: .* 1 of 3 plants are recorded.*--from b$"):
            scan_list(rig, list("abc"), tmp_path)
        assert [path.name for path in tmp_path.iterdir()] == ["a"]
        assert not rig.scene.lamps
        rig.cameras.plug_in()
        scan_list(rig, list("bc"), tmp_path)
    assert [sums(read_capture(tmp_path / plant)) for plant in "abc"] == [alone[plant] for plant in "abc"]


def test_a_plant_that_was_not_recorded_stays_for_the_next_run(tmp_path):
    rig = open_rig("booth-sim", **BOOTH)
    rig.scene.faults.plan("missed_trigger", "cam_00", times=4)
    with pytest.raises(DeviceError, match="cam_00: no frame came"):
        scan(rig, "a", tmp_path / "a")
    scan(rig, "a", tmp_path / "a")
    assert (rig.scene.pot, rig.scene.pot_at_sensor) == (0, False)


def test_a_reset_at_any_moment_of_a_turntable_scan_is_noticed(tmp_path, alone):
    for moment in range(100):
        rig = open_rig("turntable-sim", **TABLE)
        rig.scene.faults.plan("controller_reset", after=moment)
        try:
            capture = scan(rig, "rice", tmp_path / str(moment))
        except PositionLostError as error:
            assert "was reset" in str(error) and not list(tmp_path.glob(f"{moment}")) and not list(tmp_path.glob(".*"))
            continue
        assert sums(capture) == alone["rice"]  # It came before the homing, or after the last frame.
        if moment > 5:
            break
    assert moment > 15


@pytest.mark.parametrize("source", ["hdmi", "flash"])
@pytest.mark.parametrize("fault", ["black_pattern", "stale_pattern"])
def test_any_black_or_late_frame_is_taken_again(source, fault):
    with open_rig("turntable-sim", projector={"source": source}, **TABLE) as rig:
        good = [shot.image for shot in rig.take_patterns()["camera"]]
        for index in range(len(good)):
            rig.scene.faults.plan(fault, after=index)
            assert np.array_equal([shot.image for shot in rig.take_patterns()["camera"]], good), index
        assert rig.retaken >= len(good) - 3  # Where the plant is dark anyway, the fault changes nothing.


def test_a_late_colour_picture_is_taken_again(tmp_path, alone):
    rig = open_rig("turntable-sim", **TABLE)

    def after_first_stop(done, total, message):
        if done == 1:
            rig.scene.faults.plan("stale_pattern")

    assert sums(scan(rig, "rice", tmp_path / "rice", progress=after_first_stop)) == alone["rice"]
    assert rig.retaken == 1


def test_a_frame_that_stays_black_is_named():
    with open_rig("turntable-sim", **TABLE) as rig:
        show = rig.projector.show
        rig.projector.show = lambda index: show(1 if index == 4 else index)
        with pytest.raises(DeviceError, match="frame 4, phase step 2 of the columns, is black"):
            rig.take_patterns()
