"""Whole scans through the real drivers, each on its stand-in, against the pure simulation."""

import cv2
import numpy as np
import pytest

from phytoscan.acquisition.drivers import basler
from phytoscan.acquisition.drivers.flash_images import flash_images
from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.simulated.devices import mosaic
from phytoscan.app.capturing.scan import scan, scan_list
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.core.calibration import write_calibration
from phytoscan.core.capture import read_capture
from phytoscan.core.formats.images import demosaic
from tests.acquisition.emulator import Emulator, pulse
from tests.acquisition.fake_pylon import FakePylon
from tests.acquisition.fake_webcam import FakeWebcam


def booth_on_stand_ins(folder, board, scale, plants):
    """Captures by 15 emulated Basler cameras, which the firmware's trigger pin fires at the pot that its belt holds."""
    scene = open_rig("booth-sim", simulation={"scale": scale}).scene
    scene.line_up(plants)
    write_calibration(folder / "booth.json", scene.truth)
    emulator = Emulator(folder, [camera.name for camera in scene.truth.cameras], scene.truth.cameras[0].size)
    rig = open_rig(
        "booth-sim",
        calibration=folder / "booth.json",
        cameras=emulator.settings(timeout_s=300),
        controller=board.controller(),
        scan={"settle_s": 0, "light_s": 0},
    )

    def on_trigger(belt, light):
        scene.pot, scene.lamps = (belt - 1000) // 12_000, bool(light)
        emulator.show(scene.photograph())
        pulse(rig.cameras)

    board.tell(f"plants 12000 1000 2400 {len(plants)}")
    board.on_trigger = on_trigger
    return [read_capture(path) for path in scan_list(rig, plants, folder / "captures")]


def test_a_booth_of_emulated_cameras_and_firmware_gives_the_simulations_plant(tmp_path, board):
    captures = booth_on_stand_ins(tmp_path, board, 0.2, ["a", "b"])
    for capture in captures:
        assert {frame.bayer for frame in capture.frames} == {"RG"}
        settings = {"simulation": {"scale": 0.2}, "cameras": {"bayer": "RG"}}
        pure = scan("booth-sim", capture.plant, tmp_path / capture.plant, settings=settings)
        assert [frame.sha256 for frame in capture.frames] == [frame.sha256 for frame in pure.frames]
    ours, theirs = (reconstruct(one, voxel=4, refine=False).cloud for one in (captures[-1], pure))
    assert len(ours) > 1000
    assert np.array_equal(ours.xyz, theirs.xyz) and np.array_equal(ours.view_colours, theirs.view_colours)
    report = board.tell()
    assert (report["triggers"], report["light"], report["powered"]) == (2, 0, 0)


@pytest.fixture
def table(tmp_path):
    """The scene, and the pure simulation's capture of it."""
    rig = open_rig("turntable-sim", simulation={"scale": 0.25}, scan={"stops": 2})
    write_calibration(tmp_path / "table.json", rig.calibration)
    return rig, scan(rig, "rice", tmp_path / "pure")


def assert_same_scan(capture, pure):
    assert capture.angles == pure.angles and capture.patterns == pure.patterns
    for ours, theirs in zip(capture.select("pattern"), pure.select("pattern"), strict=True):
        assert np.array_equal(capture.load(ours), pure.load(theirs)), ours.file


def test_a_turntable_with_a_webcam_a_real_window_and_firmware(tmp_path, table, board, chip, desktop, monkeypatch):
    simulated, pure = table
    scene, webcam = simulated.scene, FakeWebcam(size=(320, 256), delay=1)

    def develop(seen):
        scene.angle, scene.picture = seen
        return cv2.cvtColor(scene.photograph(colour=False)[0], cv2.COLOR_GRAY2BGR)

    chip.screen = desktop.pixels
    webcam.look, webcam.develop = lambda: (board.tell()["table"] * 360 / 9600, chip.light()), develop
    monkeypatch.setattr(cv2, "VideoCapture", webcam)
    settings = {
        "calibration": tmp_path / "table.json",
        "cameras": webcam.settings(),
        "projector": {"driver": "dlp4500", "latency_frames": 0},
        "controller": board.controller(),
        "turntable": {"home_switch": False},
        "scan": {"stops": 2, "settle_s": 0},
    }
    capture = scan("turntable-sim", "rice", tmp_path / "real", settings=settings)
    assert_same_scan(capture, pure)
    assert capture.devices["cameras"]["settle_frames"] in (1, 2)
    assert not (chip.light().any() or chip.opened or chip.refused or webcam.open or board.tell()["powered"])


def test_a_turntable_with_flash_patterns_a_triggered_basler_and_grbl(tmp_path, table, grbl_board, chip, monkeypatch):
    simulated, pure = table
    scene, pylon = simulated.scene, FakePylon(["usb"])

    def on_pattern(picture):
        scene.angle, scene.picture = grbl_board.steps * 360 / 9600, picture
        pylon.pulse()

    chip.flash, chip.on_pattern = flash_images(simulated.patterns), on_pattern
    pylon.picture = lambda device: scene.photograph(colour=False)[0]
    pylon.devices[0].faults.extend([None] * 5 + ["miss"])
    monkeypatch.setattr(basler, "import_extra", lambda module, extra: pylon)
    cameras = {"serials": {"camera": pylon.devices[0].serial}, "size": (320, 256), "pixel_format": "Mono8"}
    settings = {
        "calibration": tmp_path / "table.json",
        "cameras": pylon.settings(exposure_ms=10, **cameras),
        "projector": {"driver": "dlp4500", "source": "flash"},
        "controller": grbl_board.controller(),
        "turntable": {"home_switch": False},
        "scan": {"stops": 2, "settle_s": 0},
    }
    assert_same_scan(scan("turntable-sim", "rice", tmp_path / "real", settings=settings), pure)
    assert not (chip.opened or chip.refused or pylon.devices[0].owner)


def test_a_photo_turntable_with_two_webcams_and_firmware(tmp_path, board, monkeypatch):
    scene = open_rig("photo-turntable-sim", simulation={"scale": 0.0625, "cameras": 2}).scene
    write_calibration(tmp_path / "rig.json", scene.truth)
    webcams = {device: FakeWebcam(size=(96, 128)) for device in ("side", "top")}
    for number, webcam in enumerate(webcams.values()):
        webcam.look = lambda: (board.tell()["table"] * 360 / 9600, board.tell()["light"])
        webcam.develop = lambda seen, number=number: np.full((128, 96, 3), seen[1] * (seen[0] + number), np.uint8)
    monkeypatch.setattr(cv2, "VideoCapture", lambda device, backend: webcams[device](device, backend))
    settings = {
        "calibration": tmp_path / "rig.json",
        "cameras": webcams["side"].settings(device={"cam_00": "side", "cam_01": "top"}),
        "controller": board.controller(),
        "turntable": {"home_switch": False},
        "scan": {"stops": 3, "settle_s": 0, "light_s": 0},
    }
    capture = scan("photo-turntable-sim", "P1", tmp_path / "P1", settings=settings)
    levels = [capture.load(capture.frame_of(view, "colour")).max() for view in capture.views()]
    assert levels == [0, 1, 120, 121, 240, 241]
    assert not (board.tell()["light"] or board.tell()["powered"] or any(webcam.open for webcam in webcams.values()))


@pytest.mark.parametrize("bayer", ["RG", "BG", "GR", "GB"])
def test_the_simulated_mosaic_is_the_one_that_opencv_undoes(bayer):
    assert (demosaic(mosaic(np.full((8, 8, 3), (9, 90, 200), np.uint8), bayer), bayer) == (9, 90, 200)).all()
