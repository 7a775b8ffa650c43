"""A camera, a turntable and no projector: from an uncalibrated rig to a cloud."""

import shutil

import numpy as np
import pytest

from benchmarks.scenes.calibration import axis_errors
from phytoscan.acquisition.opening import open_rig
from phytoscan.app.calibrating.live import calibrate_turntable_live
from phytoscan.app.capturing.scan import scan
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.core.calibration import background_path, read_calibration
from phytoscan.core.formats.images import read_image
from phytoscan.simulation.turntable_rig import on_photo_table, photo_turntable_calibration
from tests.core.formats.test_video import write_video

BOARD, SCALE = "charuco:6x8:56", 0.375


def calibrate(folder, cameras):
    with open_rig("photo-turntable-sim", simulation={"scale": SCALE, "cameras": cameras}) as rig:
        rig.calibration = None
        calibrate_turntable_live(rig, BOARD, folder / "rig.json", step=30, keep=folder / "pictures")
    return folder


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    return calibrate(tmp_path_factory.mktemp("one camera"), 1)


def test_a_rig_is_calibrated_scanned_replayed_and_carved_without_its_true_calibration(one, cli, tmp_path):
    found = read_calibration(one / "rig.json")
    assert {name: step["verdict"] for name, step in found.quality.details["steps"].items()} == {
        "lenses": "good",
        "turntable": "good",
    }
    assert found.turntable.scale == pytest.approx(1.002, abs=3e-4)
    rig = open_rig("photo-turntable-sim", simulation={"scale": SCALE}, calibration=one / "rig.json")
    capture = scan(rig, "P1", tmp_path / "P1")
    assert [len(capture.select(role)) for role in ("colour", "background", "pattern")] == [15, 1, 0]
    assert cli("scan", "--rig", "photo-turntable-sim", "--replay", capture.folder, "-o", tmp_path / "again").code == 0
    assert (tmp_path / "again" / "stop014-colour-camera.png").is_file()
    cloud = reconstruct(tmp_path / "again").cloud
    assert cloud.channels().shape[1] == 48 and 0 <= cloud.xyz[:, 2].min() < 10
    assert cloud.xyz[:, 2].max() == pytest.approx(on_photo_table(rig.scene.plant.mesh).vertices[:, 2].max(), rel=0.02)


def test_kept_pictures_and_videos_of_them_give_the_same_rig(one, cli, tmp_path):
    filmed = tmp_path / "filmed"
    shutil.copytree(one / "pictures" / "background", filmed / "background")
    for name in ("lens", "flat", "leaning"):
        write_video(filmed / f"{name}.mp4", [read_image(path) for path in sorted(one.glob(f"pictures/{name}/*.png"))])
    for source in (one / "pictures", filmed):
        output = tmp_path / f"{source.name}.json"
        assert cli("calibrate", "turntable", source, "--board", BOARD, "-o", output).code == 0
        degrees, millimetres = axis_errors(photo_turntable_calibration(SCALE), read_calibration(output))
        assert degrees < 0.5 and millimetres < 12  # 0.8% of the distance, most of it the principal point's.
        assert background_path(output, "camera").is_file()


def test_several_cameras_are_posed_against_each_other_by_the_table(cli, tmp_path):
    calibrate(tmp_path, 2)
    assert cli("calibrate", "turntable", tmp_path / "pictures", "--board", BOARD, "-o", tmp_path / "b.json").code == 0
    truth = photo_turntable_calibration(SCALE, 2)
    for found in (read_calibration(tmp_path / name) for name in ("rig.json", "b.json")):
        apart = [np.linalg.norm(rig.cameras[0].centre - rig.cameras[1].centre) for rig in (found, truth)]
        assert apart[0] == pytest.approx(apart[1], rel=0.005)
    settings = {
        "simulation": {"scale": SCALE, "cameras": 2},
        "calibration": tmp_path / "rig.json",
        "scan": {"stops": 2},
    }
    capture = scan("photo-turntable-sim", "P1", tmp_path / "P1", settings=settings)
    assert [view.camera.name for view in capture.views()][1:3] == ["stop_00_cam_01", "stop_01_cam_00"]


def test_doctor_and_the_wrong_routine(cli, tmp_path):
    rig = ("--rig", "photo-turntable-sim", "--set", "simulation.scale=0.05")
    for _ in range(2):
        done = cli("doctor", *rig, "--pictures", tmp_path)
        assert done.code == 0 and "full turn" in done.out and "warning" not in done.out
    shutil.copy(__file__, tmp_path / "camera.png")
    assert "not an earlier result" in cli("doctor", *rig, "--pictures", tmp_path).err
    assert "run phytoscan calibrate turntable" in cli("calibrate", "projector", *rig, "-o", tmp_path / "a.json").err
