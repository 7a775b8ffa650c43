from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scenes.calibration import BOOTH_BOARD as BOARD
from benchmarks.scenes.calibration import POT, board_poses, exact_sightings, knocked, volume_errors
from phytoscan.app.calibrating.operators import follow
from phytoscan.calibration.booth import solve_booth
from phytoscan.calibration.colour import colour_gains
from phytoscan.calibration.guidance import Guide
from phytoscan.calibration.solving.model import RigParameters, lens_matrix, linearise, residuals, transforms
from phytoscan.calibration.solving.observations import gather
from phytoscan.calibration.targets.boards import parse_board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.core.camera import Camera
from phytoscan.core.geometry import look_at, rigid, rotation_about
from phytoscan.simulation.booth import booth_calibration

TRUTH = booth_calibration(distortion=True)


def session(seed=0, count=36, board=BOARD, cameras=TRUTH.cameras, **options):
    rng = np.random.default_rng(seed)
    poses = board_poses(replace(TRUTH, cameras=cameras), board, count, rng)
    return exact_sightings(cameras, board, poses, rng, **options)


def solved(sightings, board=BOARD, **options):
    return solve_booth(board, sightings, "origin", POT, TRUTH.bounds, **options)


def errors(result):
    return volume_errors(TRUTH.cameras, result.calibration.cameras, TRUTH.bounds)


def says(result, *words):
    return any(all(word in finding.text for word in words) for finding in result.findings)


@given(st.integers(0, 10_000))
def test_projection_is_opencvs_and_its_derivatives_are_right(seed):
    rng, board = np.random.default_rng(seed), parse_board("chessboard:4x4:40")
    seen = gather(board, {"pose": {"a": Detection(np.arange(16), np.zeros((16, 2)), (9, 9))}})[0]
    lens = rng.normal([1000, 1.5, 500, 400, 0, 0, 0, 0, 0], [99, 0.2, 99, 99, 0.2, 0.1, 0.01, 0.01, 0.1])
    camera, pose = transforms(rng.normal([[0] * 6, [0, 0, 0, 0, 0, 500]], [0.2, 0.2, 1, 30, 30, 30]))
    model = RigParameters(lens[None], camera[None], pose[None], rng.normal(size=9))
    turn = cv2.Rodrigues(camera[:3, :3])[0]
    opencv = cv2.projectPoints(model.world_points(seen), turn, camera[:3, 3], lens_matrix(lens), lens[4:])[0]
    terms = linearise(model, seen)
    assert np.allclose(terms[..., -1], opencv.reshape(-1, 2), atol=1e-6)

    step = 1e-6 * rng.normal(size=30)
    stepped = replace(model.plus(step[:24]), world_from_board=pose @ transforms(step[None, 24:]))
    assert np.allclose(residuals(stepped, seen) - terms[..., -1], terms[..., :30] @ step, atol=1e-7)
    assert np.allclose(stepped.minus(model), step[:24], atol=1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_the_stated_uncertainty_covers_the_error_without_dwarfing_it(seed):
    result = solved(session(seed))
    absolute, aligned = errors(result)
    assert result.verdict == result.calibration.quality.verdict == "good"
    assert aligned < result.figures["uncertainty_mm"] < 8 * aligned
    assert absolute < min(0.2, result.figures["uncertainty_from_origin_mm"])
    assert 0.13 < result.calibration.quality.rms_px < result.calibration.quality.held_out_rms_px < 0.15


def test_stray_corners_a_wrong_view_and_a_view_of_three_corners_do_no_harm():
    sightings, rng = session(), np.random.default_rng(1)
    for found in (found for views in sightings.values() for found in views.values()):
        stray = rng.random(len(found.ids)) < 0.02
        found.pixels[stray] += rng.normal(0, 25, (stray.sum(), 2))
    sightings["pose_002"]["cam_02"] = sightings["pose_017"]["cam_02"]
    whole = sightings["pose_003"]["cam_03"]
    sightings["pose_003"]["cam_03"] = replace(whole, ids=whole.ids[:3], pixels=whole.pixels[:3])
    result = solved(sightings)
    assert result.verdict == "good"
    assert errors(result)[0] < 0.2
    assert says(result, "dropped", "cam_02 at pose_002")
    assert says(result, "skipped", "cam_03 at pose_003")


@pytest.mark.parametrize("spec", ["chessboard:7x5:35", "dots:6x6:35"])
def test_a_symmetric_board_may_be_numbered_from_any_corner(spec):
    board, rng = parse_board(spec), np.random.default_rng(2)
    sightings = session(board=board)
    for name, views in sightings.items():
        for camera, found in views.items():
            turn = 0 if name == "origin" else rng.integers(len(board.renumberings))
            views[camera] = replace(found, ids=board.renumberings[turn][found.ids])
    assert errors(solved(sightings, board))[1] < 0.2


def test_a_bent_and_creased_board_is_measured_along_with_the_cameras():
    x, y, _ = (BOARD.points - BOARD.centre).T
    bent = BOARD.points + np.column_stack([0.001 * x, -0.001 * y, (x / 100) ** 2 - np.mean((x / 100) ** 2)])
    result = solved(session(points=bent + np.random.default_rng(0).normal(0, 0.1, bent.shape)))
    assert result.calibration.quality.held_out_rms_px < 0.16
    assert errors(result)[1] < 0.2


def test_wide_lenses_of_mixed_sizes():
    def wide(index, size, focal):
        eye = [200 + 600 * np.cos(index), 200 + 600 * np.sin(index), 500]
        matrix = [[focal, 0, size[0] / 2 + 9], [0, focal, size[1] / 2 - 7], [0, 0, 1]]
        return Camera(f"c{index}", size, matrix, [-0.28, 0.09, 0, 0, 0], look_at(eye, [200, 200, 300]))

    cameras = (wide(0, (1280, 720), 700), wide(1, (640, 480), 420), wide(2, (1920, 1080), 1300))
    result = solved(session(cameras=cameras, count=30))
    for true, found in zip(cameras, result.calibration.cameras, strict=True):
        assert np.linalg.norm(true.centre - found.centre) < 1.5
        assert found.matrix[0, 0] == pytest.approx(true.matrix[0, 0], rel=2e-3)


def test_known_lenses_are_kept_and_need_few_poses():
    result = solved(session(count=16), lenses=knocked(TRUTH, "cam_04", (1, 0, 0), 5))
    assert all(
        (a.distortion == b.distortion).all() for a, b in zip(TRUTH.cameras, result.calibration.cameras, strict=True)
    )
    assert errors(result)[0] < 0.2


def test_a_camera_that_shares_no_pose_is_named():
    sightings = session()
    for name in list(sightings):
        sightings[f"{name} alone"] = {"cam_07": sightings[name].pop("cam_07")}
    result = solved(sightings)
    assert result.verdict == "refused"
    assert says(result, "links cam_07 to")


@pytest.mark.parametrize("noise", [0.0, 0.2])
def test_parallel_poses_are_refused_however_well_they_fit(noise):
    first = follow("check", TRUTH, BOARD, None)
    poses = {
        str(i): rigid(np.eye(3), shift) @ first for i, shift in enumerate([(0, 0, 0), (60, 0, 90), (-50, 40, -80)])
    }
    cameras = [TRUTH.cameras[index] for index in (0, 1, 5)]
    result = solve_booth(BOARD, exact_sightings(cameras, BOARD, poses, np.random.default_rng(0), noise=noise))
    assert result.verdict == "refused"
    assert says(result, "Poor conditioning")


def test_a_camera_knocked_in_mid_session_spoils_the_verdict():
    before = session()
    rng = np.random.default_rng(0)
    poses = board_poses(TRUTH, BOARD, 36, rng)
    after = exact_sightings(knocked(TRUTH, "cam_06", (0, 1, 0)).cameras, BOARD, dict(list(poses.items())[18:]), rng)
    result = solved(before | after)
    assert result.verdict != "good"
    assert says(result, "cam_06")


def test_without_an_origin_up_is_guessed_and_the_verdict_says_so():
    result = solve_booth(BOARD, session())
    heights = [camera.centre[2] for camera in result.calibration.cameras]
    assert result.verdict == "poor"
    assert says(result, "origin")
    assert np.mean(heights[:5]) - np.mean(heights[10:]) == pytest.approx(1490, abs=30)


def test_gains_undo_the_cameras_casts_despite_glare():
    rng, names = np.random.default_rng(0), list("abcde")
    casts = dict(zip(names, rng.uniform(0.7, 1.2, (5, 3)), strict=True))

    def view(name, light):
        return Detection(np.zeros(0), np.zeros((0, 2)), (1, 1), casts[name] * light * (1 + 0.4 * (rng.random() < 0.08)))

    lights = rng.uniform(0.3, 0.6, (40, 3))
    sightings = {
        str(i): {n: view(n, light) for n in rng.choice(names, 3, replace=False)} for i, light in enumerate(lights)
    }
    gains = colour_gains(sightings, [*names, "unseen"])
    corrected = np.array([casts[name] * gains[name] for name in names])
    assert np.allclose(corrected, corrected[0], rtol=0.01)
    assert "unseen" not in gains


def test_following_the_guide_ends_in_a_good_calibration():
    rng, guide = np.random.default_rng(0), Guide(BOARD, [camera.name for camera in TRUTH.cameras])
    step = "origin"
    while not guide.enough:
        name = step if step == "origin" else str(len(guide.sightings))
        guide.add(name, exact_sightings(TRUTH.cameras, BOARD, {name: follow(step, TRUTH, BOARD, rng)}, rng)[name])
        step = guide.advice()
    assert 20 < len(guide.sightings) < 60
    assert "." not in guide.coverage()
    assert solved(guide.sightings).verdict == "good"


def test_the_guide_asks_for_what_is_missing_and_gives_up_on_what_never_comes():
    camera, guide, rng = TRUTH.cameras[5], Guide(BOARD, ["cam_05"]), np.random.default_rng(0)
    turn = rotation_about((0, 1, 0), 35)  # The printed side then faces the picture's left.
    pose = np.linalg.inv(camera.camera_from_world) @ rigid(turn, [0, -300, 1300] - turn @ BOARD.centre)
    guide.add("a", exact_sightings([camera], BOARD, {"a": pose}, rng)["a"])
    advice = guide.advice()
    assert advice.lean != "left"
    assert advice.place != "top"
    assert guide.coverage().splitlines()[-1] == "..."
    for _ in range(30):
        guide.advice()
    assert guide.enough
