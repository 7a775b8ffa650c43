import json
import re
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.scenes.calibration import POT, axis_errors, board_poses, exact_sightings, knocked, volume_errors
from phytoscan.acquisition.opening import open_rig
from phytoscan.app.calibrating.board_frames import stop_angles
from phytoscan.app.calibrating.corner_tables import read_booth_corners, write_corners
from phytoscan.app.calibrating.live import calibrate_booth_live, calibrate_projector_live, calibrate_turntable_live
from phytoscan.app.calibrating.operators import SimulatedOperator
from phytoscan.app.capturing.scan import scan
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.calibration.targets.boards import MATS, parse_board
from phytoscan.core.calibration import background_path, read_calibration, write_calibration
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.cameras.opencv import read_opencv_pair
from phytoscan.core.formats.images import read_image, write_image
from phytoscan.core.geometry import invert, rigid, transform_points
from phytoscan.core.rigs import still_views, turning_views
from phytoscan.simulation.booth import booth_calibration
from phytoscan.simulation.rendering.look import Look
from phytoscan.simulation.turntable_rig import photo_turntable_calibration, sphere, turntable_calibration
from tests.core.formats.test_video import write_video

BOARD, SMALL_BOARD = "charuco:6x8:48", "charuco:7x6:26"
TRUTH = booth_calibration(0.3, distortion=True)
TABLE = turntable_calibration(0.5, tilt=2, offset=5, distortion=True)


def fails(outcome, *words):
    return outcome.code == 1 and outcome.err.count("\n") == 1 and all(str(word) in outcome.err for word in words)


@pytest.fixture(scope="module")
def booth(tmp_path_factory):
    """A folder with a live calibration, its pictures, and a plant scanned after a camera was knocked."""
    folder = tmp_path_factory.mktemp("booth")
    with open_rig("booth-sim", simulation={"scale": 0.3}) as rig:
        rig.scene.truth = TRUTH
        rig.calibration = calibrate_booth_live(rig, BOARD, folder / "booth.json", keep=folder / "poses").calibration
        rig.scene.truth = knocked(TRUTH, "cam_08", (0, 1, 0), 0.5)
        rig.scene.place(rig.scene.plant.mesh)
        scan(rig, "plant", folder / "plant")
    return folder


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    with open_rig("turntable-sim", simulation={"scale": 0.5, "gamma": 2.2}, scan={"stops": 4}) as rig:
        rig.scene.truth = TABLE
        calibrate_projector_live(rig, SMALL_BOARD, folder / "rig.json", keep=folder / "poses")
        result = calibrate_turntable_live(rig, SMALL_BOARD, folder / "rig.json", step=30, keep=folder / "stops")
        rig.calibration = result.calibration
        rig.scene.place(sphere(25, (12, 5, 108)))
        scan(rig, "sphere", folder / "sphere")
    return folder


def test_a_live_booth_gives_poses_backgrounds_gains_and_a_page(booth):
    found = read_calibration(booth / "booth.json")
    assert found.quality.verdict == "good"
    assert volume_errors(TRUTH.cameras, found.cameras, TRUTH.bounds)[0] < 0.2
    for camera in TRUTH.cameras:
        assert (
            np.abs(
                read_image(background_path(booth / "booth.json", camera.name)) - Look().backdrop(camera).astype(int)
            ).mean()
            < 3
        )
    casts = np.array([Look().gains(camera) for camera in TRUTH.cameras])
    assert ((casts * [found.gains[c.name] for c in TRUTH.cameras]).std(axis=0) < 0.4 * casts.std(axis=0)).all()
    assert (booth / "booth.html").read_text().count("data:image/png") == 15


@pytest.mark.parametrize("source", ["poses", "booth.corners.csv"])
def test_kept_pictures_and_corners_give_the_same_calibration(booth, cli, tmp_path, source):
    outcome = cli(
        "calibrate", "booth", booth / source, "--board", BOARD, "--origin-at", *POT, "-o", tmp_path / "a.json"
    )
    assert outcome.code == 0
    assert "good" in outcome.out
    for again, live in zip(
        *(read_calibration(p).cameras for p in (tmp_path / "a.json", booth / "booth.json")), strict=True
    ):
        assert np.allclose(again.camera_from_world, live.camera_from_world, atol=0.01)
    assert background_path(tmp_path / "a.json", "cam_03").exists() == (source == "poses")


def test_a_folder_for_each_camera(booth, cli, tmp_path):
    for path in booth.glob("poses/[op]*/cam_0[05].png"):
        (tmp_path / "in" / path.stem).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "in" / path.stem / f"{path.stem}-{path.parent.name}.PNG")
    assert cli("calibrate", "booth", tmp_path / "in", "--board", BOARD, "-o", tmp_path / "two.json").code == 0
    first, second = read_calibration(tmp_path / "two.json").cameras
    apart = np.linalg.norm(TRUTH.cameras[0].centre - TRUTH.cameras[5].centre)
    assert np.linalg.norm(first.centre - second.centre) == pytest.approx(apart, rel=2e-3)


def test_videos_that_began_at_different_times(booth, cli, tmp_path):
    """The board is held still for a few frames in each pose."""
    poses, rng = [booth / "poses" / "origin", *sorted(booth.glob("poses/pose*"))], np.random.default_rng(0)
    holds = rng.integers(3, 9, len(poses))
    for camera, late in (("cam_00", 0), ("cam_05", 7)):
        pictures = [read_image(pose / f"{camera}.png") for pose in poses]
        write_video(
            tmp_path / f"{camera}.MP4", [p for p, n in zip(pictures, holds, strict=True) for _ in range(n)][late:]
        )
    done = cli("calibrate", "booth", tmp_path, "--board", BOARD, "-o", tmp_path / "two.json")
    assert done.code == 0 and "cam_05 began" in done.out
    first, second = read_calibration(tmp_path / "two.json").cameras
    apart = np.linalg.norm(TRUTH.cameras[0].centre - TRUTH.cameras[5].centre)
    assert (second.name, np.linalg.norm(first.centre - second.centre)) == ("cam_05", pytest.approx(apart, rel=5e-3))


def test_check_names_the_camera_and_an_old_capture_is_reconstructed_under_the_correction(booth, cli, tmp_path):
    outcome = cli("calibrate", "check", booth / "plant")
    assert outcome.code == 3
    assert re.findall(r"(\w+) has moved", outcome.out) == ["cam_08"]
    fixed = tmp_path / "fixed.json"
    assert cli("calibrate", "check", booth / "plant", "--calibration", booth / "booth.json", "-o", fixed).code == 0
    assert "No camera has moved" in cli("calibrate", "check", booth / "plant", "--calibration", fixed).out
    assert [background_path(fixed, name).exists() for name in ("cam_07", "cam_08")] == [True, False]
    old, new = (reconstruct(booth / "plant", calibration=c, refine=False, strict=True) for c in (None, fixed))
    assert new.summary["voxels"] > 1.1 * old.summary["voxels"]


def test_check_from_a_recorded_board_pose_and_live(booth, cli, tmp_path):
    write_calibration(tmp_path / "off.json", knocked(read_calibration(booth / "booth.json"), "cam_02", (1, 0, 0)))
    pose = ["calibrate", "check", booth / "poses" / "origin", "--board", BOARD, "--calibration"]
    assert cli(*pose, booth / "booth.json").code == 0
    assert "cam_02 has moved: turned 0.20 degrees" in cli(*pose, tmp_path / "off.json").out
    assert (
        "No camera has moved"
        in cli("calibrate", "check", "--rig", "booth-sim", "--set", "simulation.scale=0.3", "--board", BOARD).out
    )


def test_a_refused_result_never_replaces_a_file(cli, tmp_path):
    board, rng, output = parse_board(BOARD), np.random.default_rng(0), tmp_path / "booth.json"
    first = board_poses(TRUTH, board, 2, rng)["pose_000"]
    poses = {f"<b>{i}": rigid(np.eye(3), (0, 40 * i, 60 * (i == 1))) @ first for i in range(3)}
    write_corners(tmp_path / "parallel.csv", exact_sightings(TRUTH.cameras[:2], board, poses, rng))
    write_calibration(output, TRUTH)
    before = output.read_bytes()
    assert fails(
        cli("calibrate", "booth", tmp_path / "parallel.csv", "--board", BOARD, "-o", output),
        "parallel.csv",
        "conditioning",
    )
    assert output.read_bytes() == before
    page = (tmp_path / "booth.refused.html").read_text()
    assert "&lt;b&gt;1" in page
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("spoil", "word"),
    [(lambda image: image // 250, "dark"), (lambda image: cv2.GaussianBlur(image, (0, 0), 6), "blurred")],
)
def test_no_board_found_says_where_and_why(booth, cli, tmp_path, spoil, word):
    for pose in ("a", "b", "c"):
        for name in ("cam_00.png", "cam_01.png"):
            image = read_image(booth / "poses" / "origin" / name)
            write_image(tmp_path / "in" / pose / name, spoil(image) if name == "cam_01.png" else image)
    outcome = cli("calibrate", "booth", tmp_path / "in", "--board", BOARD, "-o", tmp_path / "out" / "a.json")
    assert fails(outcome, tmp_path / "in" / "a" / "cam_01.png", word)
    assert not (tmp_path / "out").exists()


def test_an_operator_who_stops_early_gets_a_refusal_and_keeps_the_corners(tmp_path):
    class Tired(SimulatedOperator):
        def prepare(self, step):
            return isinstance(step, str) and super().prepare(step)

    with open_rig("booth-sim", simulation={"scale": 0.3}) as rig, pytest.raises(InputError, match="refused"):
        calibrate_booth_live(rig, BOARD, tmp_path / "a.json", operator=Tired(rig.scene, parse_board(BOARD)))
    assert [path.name for path in tmp_path.iterdir()] == ["a.corners.csv"]


def test_a_live_turntable_rig_then_measures_a_sphere(table):
    from benchmarks.scenes.turntable import fit_sphere

    found = read_calibration(table / "rig.json")
    assert found.quality.verdict == found.quality.details["optics"]["verdict"] == "good"
    assert found.row_shift == 0.5
    assert np.allclose(found.response, np.linspace(0, 1, 33) ** 2.2, atol=0.02)
    assert axis_errors(TABLE, found)[0] < 0.05
    centre, diameter, _ = fit_sphere(reconstruct(table / "sphere", refine=False).cloud.xyz.astype(float))
    assert diameter == pytest.approx(25, abs=0.06)
    assert [np.hypot(*centre[:2]), centre[2]] == pytest.approx([13, 108], abs=0.06)
    assert read_calibration(table / "rig.previous.json").turntable is None


def test_each_steps_findings_stay_in_the_file(table):
    steps = read_calibration(table / "rig.json").quality.details["steps"]
    assert [(name, step["verdict"]) for name, step in steps.items()] == [("projector", "good"), ("turntable", "good")]
    assert steps["projector"] == read_calibration(table / "rig.previous.json").quality.details["steps"]["projector"]


@pytest.mark.parametrize("degrees", [0, 0.2])
def test_a_new_projector_calibration_keeps_the_table_only_while_it_holds(table, cli, tmp_path, degrees):
    write_calibration(tmp_path / "rig.json", knocked(TABLE, "camera", (0, 1, 0), degrees))
    poses = sorted(table.glob("poses/*"))[:6]
    done = cli("calibrate", "projector", *poses, "--board", SMALL_BOARD, "-o", tmp_path / "rig.json")
    found = read_calibration(tmp_path / "rig.json")
    if degrees:
        assert found.turntable is None and "Calibrate the table again" in done.out
    else:
        assert axis_errors(TABLE, found)[0] < 0.05 and "axis is kept" in done.out
        for device in (lambda rig: rig.cameras[0], lambda rig: rig.projector):
            true, now = (device(rig).project(rig.turntable.origin + 100 * rig.turntable.axis) for rig in (TABLE, found))
            assert now == pytest.approx(true, abs=0.2)


@pytest.mark.parametrize("name", ["rig.html", "rig.previous.json", "rig.background/holiday.png"])
def test_a_users_file_beside_the_calibration_is_never_replaced(table, cli, tmp_path, name):
    write_calibration(tmp_path / "rig.json", TABLE)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert fails(cli("calibrate", "projector", table / "poses", "-o", tmp_path / "rig.json"), name, "would replace")
    assert (tmp_path / name).read_text() == "mine"


def test_the_turntable_rig_from_its_kept_pictures(table, cli, tmp_path):
    output = ["--board", SMALL_BOARD, "-o", tmp_path / "rig.json"]
    assert cli("calibrate", "projector", *sorted(table.glob("poses/*"))[:6], *output).code == 0
    assert fails(cli("calibrate", "turntable", table / "stops", *output), "projector that would be lost")
    assert (
        "counter-clockwise"
        in cli("calibrate", "turntable", table / "stops", "--calibration", tmp_path / "rig.json", *output).out
    )
    again, live = read_calibration(tmp_path / "rig.json"), read_calibration(table / "rig.json")
    assert np.allclose(again.projector.centre, live.projector.centre, atol=1)
    assert np.allclose(again.turntable.origin, live.turntable.origin, atol=1)
    check = ["calibrate", "check", table / "poses" / "pose_009", "--board", SMALL_BOARD, "--calibration", output[-1]]
    assert cli(*check).code == 0
    assert fails(
        cli("calibrate", "projector", table / "poses", "--patterns", "gray-both", *output), "pose_000", "frames"
    )


@pytest.mark.parametrize(
    ("names", "angles"),
    [
        (["stop_000", "stop_024"], [0, 24]),
        (["-7.5", "a-15"], [-7.5, 15]),
        (["IMG_1", "IMG_2"], None),
        (["a", "b"], None),
    ],
)
def test_angles_come_from_names_unless_those_only_count(tmp_path, names, angles):
    files = [tmp_path / f"{name}.png" for name in names]
    assert stop_angles(files, 12) == [0, 12]
    if angles:
        assert stop_angles(files, None) == angles
    else:
        with pytest.raises(InputError, match="--step"):
            stop_angles(files, None)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0;a;35;1;1", "line 4: the board .* has corners 0 to 34"),
        ("0;a;1;999;1", "line 4: the corner lies outside"),
        ("0;a;0;5;5", "lines 3 and 4 give the same corner"),
        (";a;1;5;5", "line 4: camera is empty"),
        ("0;a;1;-1;-1\n0;a;2;;\n0,0;a;0;1,5;2,25", None),
    ],
)
def test_corner_tables_as_spreadsheets_save_them(tmp_path, rows, message):
    (path := tmp_path / "corners.csv").write_text(f"Corners\nCamera;Pose;Corner;X;Y\n0;a;0;1,5;2,25\n{rows}\n")
    if message:
        with pytest.raises(InputError, match=message):
            read_booth_corners(path, parse_board(BOARD), (640, 480))
    else:
        assert read_booth_corners(path, parse_board(BOARD), (640, 480))["a"]["cam_00"].pixels.tolist() == [[1.5, 2.25]]


def test_exports_project_as_the_calibration_does(cli, tmp_path):
    write_calibration(tmp_path / "booth.json", TRUTH)
    for kind, name in (("tomatowur", "wur"), ("colmap", "sparse"), ("opencv", "booth.yml")):
        assert cli("calibrate", "export", tmp_path / "booth.json", "--to", kind, "-o", tmp_path / name).code == 0
    point, true = np.array([[120.0, 260, 500]]), TRUTH.cameras[12]
    assert np.allclose(read_cameras(tmp_path / "wur").camera("cam_12").project(point), true.project(point))
    assert abs(json.loads((tmp_path / "wur" / "12.json").read_text())["extrinsics"][2][3]) < 2

    storage = cv2.FileStorage(str(tmp_path / "booth.yml"), cv2.FILE_STORAGE_READ)
    keys = ("rotation", "translation", "camera_matrix", "camera_distortion")
    stored = [storage.getNode("cameras").at(12).getNode(key).mat() for key in keys]
    assert np.allclose(cv2.projectPoints(point, *stored)[0], true.project(point))

    lens = np.array((tmp_path / "sparse" / "cameras.txt").read_text().splitlines()[13].split()[4:], float)
    pose = np.array((tmp_path / "sparse" / "images.txt").read_text().splitlines()[25].split()[1:8], float)
    matrix, turn = (
        np.array([[lens[0], 0, lens[2]], [0, lens[1], lens[3]], [0, 0, 1]]),
        Rotation.from_quat(pose[[1, 2, 3, 0]]),
    )
    assert np.allclose(
        cv2.projectPoints(point, turn.as_rotvec(), pose[4:], matrix, lens[4:])[0], true.project(point) + 0.5
    )
    assert fails(
        cli("calibrate", "export", tmp_path / "booth.json", "--to", "colmap", "-o", tmp_path / "wur"), "exists"
    )


@pytest.mark.parametrize(("kind", "name"), [("tomatowur", "wur"), ("colmap", "sparse"), ("opencv", "rig.yml")])
@pytest.mark.parametrize("rig", [TRUTH, TABLE, photo_turntable_calibration(0.5, 2)], ids=["booth", "table", "photo"])
def test_every_export_imports_to_the_same_cameras(cli, tmp_path, rig, kind, name):
    write_calibration(tmp_path / "rig.json", rig)
    assert cli("calibrate", "export", tmp_path / "rig.json", "--to", kind, "-o", tmp_path / name).code == 0
    found = read_cameras(tmp_path / name)
    # OpenCV's file of a projector rig has the camera's frame for its world, and holds the table as well.
    pairs = [(still_views(rig), still_views(found))] * (kind != "opencv" or not rig.projector)
    if kind == "opencv" and rig.turntable:
        origin = np.array([0.0, 0, 90])
        for true, view in zip(turning_views(rig, [0, 100]), turning_views(found, [0, 100]), strict=True):
            assert np.allclose(view.camera.project(origin), true.camera.project(origin))
        assert found.turntable.scale == rig.turntable.scale
    for true, view in (pair for before, after in pairs for pair in zip(before, after, strict=False)):
        assert (view.camera.name, view.camera.size) == (true.camera.name, true.camera.size)
        for part in ("matrix", "coefficients", "camera_from_world"):
            assert np.allclose(getattr(view.camera, part), getattr(true.camera, part), rtol=0, atol=1e-9)
    assert len(found.cameras) == len(rig.cameras) + (kind == "colmap" and rig.projector is not None)


def test_a_projector_rig_round_trips_through_opencv_yaml(cli, tmp_path):
    write_calibration(tmp_path / "rig.json", replace(TABLE, row_shift=0))
    assert cli("calibrate", "export", tmp_path / "rig.json", "--to", "opencv", "-o", tmp_path / "rig.yml").code == 0
    pair, point = read_opencv_pair(tmp_path / "rig.yml"), [10.0, 20, 500]
    projector = pair.calibration(pair.size("camera"), pair.size("projector")).projector
    in_world = transform_points(invert(TABLE.cameras[0].camera_from_world), point)
    assert np.allclose(projector.project(point), TABLE.projector.project(in_world))


def test_a_printed_board_is_true_to_scale(cli, tmp_path):
    assert "A4" in cli("calibrate", "board", "--board", "chessboard:5x7:25", "-o", tmp_path / "board.svg").out
    page = (tmp_path / "board.svg").read_text()
    paths = [
        np.array(re.findall(r"[\d.]+", d), float).reshape(-1, 2) * 25.4 / 72
        for d in re.findall(r'<path d="(M[^"]*)"', page)
    ]
    assert np.allclose(np.ptp(paths[0], axis=0), [210, 297], atol=1e-3)
    assert np.allclose(np.ptp(paths[1], axis=0), [150, 200], atol=1e-3)
    assert np.allclose(np.diff([tick[0, 0] for tick in paths[2:153]]), 1, atol=1e-3)
    assert cli("calibrate", "board", "-o", tmp_path / "board.pdf").code == 0
    assert (tmp_path / "board.pdf").read_bytes().startswith(b"%PDF")
    for paper in MATS:
        assert paper.capitalize() in cli("calibrate", "mat", "--paper", paper, "-o", tmp_path / "mat.pdf").out
    assert fails(cli("calibrate", "board", "--paper", "a4", "-o", tmp_path / "large.pdf"), "too large")
