"""Rig files, connecting, and the simulated scene."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from phytoscan.acquisition.devices import CameraArray, Light
from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.rig import Rig
from phytoscan.acquisition.rig_file import ScanSettings, read_rig_file
from phytoscan.app.capturing.rig_setup import EXAMPLES, write_rig_file
from phytoscan.core.errors import DeviceError, InputError
from phytoscan.core.geometry import rigid, transform_points
from phytoscan.simulation.turntable_rig import sphere


@pytest.fixture
def examples(tmp_path):
    for name in EXAMPLES:
        write_rig_file(name, tmp_path / f"{name}.toml")
    return tmp_path


def test_the_examples_describe_real_rigs(examples):
    built = {name: open_rig(examples / f"{name}.toml") for name in EXAMPLES}  # opened, never connected
    assert {name: [type(device).__name__ for device in rig.devices.values()] for name, rig in built.items()} == {
        "booth": ["StepperConveyor", "Controller", "BaslerCameras"],
        "turntable": ["StepperTurntable", "HdmiProjector", "UsbCamera"],
        "turntable-flash": ["GrblTurntable", "FlashProjector", "BaslerCameras"],
        "photo-turntable": ["StepperTurntable", "Controller", "UsbCamera"],
    }
    assert built["booth"].calibration_file == examples / "booth.json" and built["booth"].calibration is None
    assert built["turntable"].angles == tuple(range(0, 360, 24))


@pytest.mark.parametrize(
    ("example", "changes", "cause"),
    [
        ("booth", {"cameras": {"exposure": 2}}, "exposure: unknown key"),
        ("booth", {"cameras": {"serials": {"cam_01": "SERIAL-00"}}}, "SERIAL-00 is given to 2 cameras"),
        ("booth", {"cameras": {"each": {"cam_99": {}}}}, "cam_99 is not a camera"),
        ("booth", {"cameras": {"trigger": "action"}}, "need broadcast"),
        ("booth", {"cameras": {"trigger": "action", "broadcast": "255.255.255.255"}}, "own subnet"),
        ("booth", {"controller": {"driver": "grbl"}}, "GRBL drives only a turntable"),
        ("booth", {"controller": {"driver": "simulated"}}, "cannot be mixed"),
        ("booth", {"controller": None, "conveyor": None}, r"needs a \[controller\]"),
        ("turntable", {"cameras": {"exposure_ms": 20}}, "use 16.67"),
        ("turntable", {"projector": {"source": "flash"}}, "need a Basler camera"),
        ("turntable", {"scan": {"stops": 10**6}}, "stops"),
        ("turntable", {"projector": None}, "photo-turntable"),
        ("photo-turntable", {"turntable": None}, r"needs \[turntable\]"),
        ("photo-turntable", {"kind": "gantry"}, "one of booth, turntable, photo-turntable"),
        ("turntable-flash", {"turntable": {"home_switch": True}}, "cannot home"),
    ],
)
def test_a_rig_that_cannot_work_is_refused_by_name(examples, example, changes, cause):
    with pytest.raises(InputError, match=f"{example}.toml: .*{cause}"):
        read_rig_file(examples / f"{example}.toml", **changes)


def test_a_rig_file_as_windows_saves_it(tmp_path):
    text = 'kind = "booth"\r\n[cameras]\r\ndriver = "basler"\r\ntransport = "emulator"\r\ntrigger = "software"\r\n'
    (tmp_path / "rig.TOML").write_text(
        f"\ufeff{text}exposure_ms = 2\r\nserials = {{ left = 22334455 }}\r\n", newline=""
    )
    assert read_rig_file(tmp_path / "rig.TOML").cameras.serials == {"left": "22334455"}


class Stub(CameraArray, Light):
    grab = switch = is_on = None

    def __init__(self, name, connect=lambda: None, halt=lambda: None):
        super().__init__(name)
        self._connect, self._halt, self.released = connect, halt, threading.Event()
        self._release = self.released.set


def failing(message):
    def fail():
        raise DeviceError(message)

    return fail


def test_connecting_has_a_time_limit_and_names_every_failure():
    unstuck = threading.Event()
    stuck, broken, good = Stub("stuck", unstuck.wait), Stub("broken", failing("broken: no power")), Stub("good")
    rig = Rig("rig", "booth", stuck, ScanSettings(connect_s=2), light=broken, conveyor=good)
    with pytest.raises(DeviceError, match=r"^rig: broken: no power; stuck: did not connect within 2 s$"):
        rig.connect()
    unstuck.set()
    assert all(device.released.wait(60) for device in (good, broken, stuck))


def test_a_device_that_fails_to_stop_leaves_none_of_the_others_running(caplog):
    halted = []
    motor, lamp = Stub("motor", halt=failing("motor: lost")), Stub("lamp", halt=lambda: halted.append("lamp"))
    with pytest.raises(KeyboardInterrupt), Rig("rig", "booth", Stub("cameras"), conveyor=motor, light=lamp):
        raise KeyboardInterrupt
    assert halted and motor.released.is_set() and lamp.released.is_set()


def test_the_simulated_camera_sees_the_tables_angle_as_the_calibration_says():
    with open_rig("turntable-sim", simulation={"scale": 0.25}) as rig:
        rig.scene.place(sphere(20, (50, 0, 120)))
        for degrees in (0, 90, 216):
            assert rig.turn_to(degrees) == degrees
            rows, columns = np.nonzero(rig.take_colour()["camera"].pixels[:190, :, 1] > 3)
            centre = transform_points(rig.calibration.turntable.world_from_table(degrees), (50, 0, 120))
            assert np.median([columns, rows], axis=1) == pytest.approx(
                rig.calibration.cameras[0].project(centre), abs=2
            )


def test_a_board_and_a_bumped_camera_show_in_the_simulated_booth():
    with open_rig("booth-sim", simulation={"scale": 0.05}) as rig:
        pose = rigid(rig.calibration.cameras[5].camera_from_world[:3, :3].T, (200, 200, 400))
        rig.scene.place_board(np.zeros((8, 8), np.uint8), (100, 100), pose)
        before = np.argwhere(rig.take_colour()["cam_05"].pixels[..., 1] < 80).mean(axis=0)
        cameras = list(rig.scene.truth.cameras)
        cameras[5] = replace(cameras[5], camera_from_world=rigid(np.eye(3), (30, 0, 0)) @ cameras[5].camera_from_world)
        rig.scene.truth = replace(rig.scene.truth, cameras=cameras)
        after = np.argwhere(rig.take_colour()["cam_05"].pixels[..., 1] < 80).mean(axis=0)
        assert after - before == pytest.approx([0, 4], abs=0.7)
        assert rig.calibration.cameras[5] is not cameras[5]
