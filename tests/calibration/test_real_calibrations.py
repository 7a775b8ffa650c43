import pytest

from benchmarks.accuracy.calibration import PROJECTORS, real_tomato, real_turntable, real_webcams
from benchmarks.scenes.calibration import knocked
from phytoscan.calibration.plant_check import check_silhouettes
from phytoscan.core.calibration import read_calibration


@pytest.mark.parametrize(
    ("name", "limit", "poses", "focal", "baseline"),
    [("sl-slstudio", 0.21, 6, 2602, 166), ("sl-procam-graycode-calib", 0.28, 5, 1885, 680)],
)
def test_real_projectors(real_data, cli, tmp_path, name, limit, poses, focal, baseline):
    folders, board, patterns, size = PROJECTORS[name]
    options = ["--patterns", patterns, "--projector", size, "--board", board, "-o", tmp_path / "rig.json"]
    assert cli("calibrate", "projector", *sorted(real_data(name).glob(folders)), *options).code == 0
    found = read_calibration(tmp_path / "rig.json")
    assert found.quality.rms_px < found.quality.held_out_rms_px < limit
    assert found.quality.details["poses"] == poses
    assert found.quality.details["rejected_share"] <= 0.02
    assert found.projector.matrix[0, 0] == pytest.approx(focal, rel=0.01)
    assert sum(found.projector.centre**2) ** 0.5 == pytest.approx(baseline, rel=0.02)


def test_real_webcams(real_data):
    result, ours, authors, distance = real_webcams(real_data("board-corners") / "four-webcams")
    assert ours < authors == pytest.approx(1.64, abs=0.005)
    assert distance < 0.02
    assert result.verdict == "poor"


def test_real_turntable(real_data):
    result = real_turntable(real_data("board-corners") / "turntable")
    assert result.calibration.cameras[0].matrix[0, 0] == pytest.approx(4673.9, rel=0.005)
    assert result.figures["camera_to_axis_mm"] == pytest.approx(5446, rel=0.005)
    assert abs(result.calibration.turntable.scale) == pytest.approx(1.0002, abs=5e-4)


def test_real_tomato(real_data, tmp_path):
    calibration, masks = real_tomato(real_data("maxi-marvin-tomato"), tmp_path)
    assert check_silhouettes(calibration, masks).passed
    for name, axis in (("cam_03", (0, 1, 0)), ("cam_07", (0, 0, 1))):
        assert [one.camera for one in check_silhouettes(knocked(calibration, name, axis), masks).moved] == [name]
