import cv2
import numpy as np
import pytest

from phytoscan.core.calibration import Calibration, Turntable
from phytoscan.core.camera import Camera
from phytoscan.core.capture import CaptureWriter
from phytoscan.core.crops import CROPS
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import look_at
from phytoscan.core.rigs import RIGS, find_rig, turning_views

MATRIX = [[50, 0, 16], [0, 50, 12], [0, 0, 1]]
CAMERAS = [
    Camera(name, (32, 24), MATRIX, [], look_at([500, 0, z], [0, 0, 50])) for name, z in (("low", 0), ("top", 300))
]
TABLE = Turntable([0, 0, 1], [10, -5, 20], scale=1.01)


def test_every_rig_names_a_known_crop_and_unknown_rigs_are_refused():
    assert all(kind.usual_crop in CROPS for kind in RIGS.values())
    assert find_rig(" Booth").moves == "conveyor"
    with pytest.raises(InputError, match="booth, turntable, photo-turntable, not 'gantry'"):
        find_rig("gantry")


def test_a_view_sees_the_plant_where_the_camera_sees_it_turned():
    point = np.array([40.0, 10, 80])
    views = turning_views(Calibration(CAMERAS, turntable=TABLE), [0, 30])
    assert [view.camera.name for view in views] == ["stop_00_low", "stop_00_top", "stop_01_low", "stop_01_top"]
    turned = cv2.Rodrigues(np.radians([0, 0, 30.3]))[0] @ point + TABLE.origin
    assert views[3].camera.project(point) == pytest.approx(CAMERAS[1].project(turned))


def test_each_view_finds_its_frames_and_shares_its_cameras_background(tmp_path):
    calibration = Calibration(CAMERAS[:1], turntable=TABLE, gains={"low": (1, 2, 3)})
    with CaptureWriter(tmp_path / "scan", "photo-turntable", "P1", calibration) as writer:
        for stop in range(2):
            writer.add(np.full((24, 32), stop, np.uint8), "colour", "low", stop)
        writer.add(np.full((24, 32), 9, np.uint8), "background", "low")
        capture = writer.finish((0, 180))
    _, second = capture.views()
    assert (second.camera.name, second.gains) == ("stop_01", (1, 2, 3))
    assert [capture.load(capture.frame_of(second, role))[0, 0] for role in ("colour", "background")] == [1, 9]
    assert capture.frame_of(second, "mask") is None
    with pytest.raises(InputError, match="calibrate turntable"):
        capture.views(Calibration(CAMERAS))
