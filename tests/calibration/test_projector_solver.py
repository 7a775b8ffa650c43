from dataclasses import replace

import numpy as np
import pytest

from benchmarks.scenes.calibration import board_poses, exact_corners, volume_errors
from phytoscan.app.calibrating.operators import follow
from phytoscan.calibration.checking import check_board
from phytoscan.calibration.projector import solve_projector
from phytoscan.calibration.response import response_from_ramp
from phytoscan.calibration.targets.boards import parse_board
from phytoscan.calibration.targets.printing import board_picture
from phytoscan.calibration.targets.projector_corners import LitBoard, read_lit_board
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import rigid, rotation_about, transform_points
from phytoscan.core.patterns.named import pattern_sequence
from phytoscan.simulation.rendering.projector_light import Optics
from phytoscan.simulation.structured_light import trace_board
from phytoscan.simulation.turntable_rig import turntable_calibration
from tests.calibration.test_booth_solver import says

BOARD = parse_board("charuco:8x6:22")
TRUTH = turntable_calibration(0.5, distortion=True)
VOLUME = np.array([[-60.0, -50, 30], [60, 50, 190]])


def lit_poses(poses, truth=TRUTH, noise=0.05):
    rng = np.random.default_rng(0)
    devices = (truth.cameras[0], truth.projector)
    return {
        name: LitBoard(*(exact_corners(d, BOARD, pose, rng, noise) for d in devices)) for name, pose in poses.items()
    }


def ten_poses():
    return board_poses(TRUTH, BOARD, 10, np.random.default_rng(3), origin=False)


def shape_error(result, truth=TRUTH):
    found = result.calibration
    return volume_errors([*truth.cameras, truth.projector], [*found.cameras, found.projector], VOLUME, least=2)[1]


def traced(pose, gamma=1.0):
    edge = BOARD.square / 2
    texture, paper = np.pad(board_picture(BOARD), 60, constant_values=255), pose @ rigid(np.eye(3), [-edge, -edge, 0])
    return trace_board(TRUTH, texture, tuple(np.add(BOARD.size, 2 * edge)), paper, Optics(gamma=gamma))


def test_diamond_mirrors_and_a_centre_outside_the_picture():
    matrix = TRUTH.projector.matrix + np.outer([0, 150, 0], [0, 0, 1])
    truth = replace(TRUTH, projector=replace(TRUTH.projector, matrix=matrix))
    result = solve_projector(BOARD, lit_poses(ten_poses(), truth), row_shift=0.5)
    assert result.verdict == "good"
    assert np.allclose(result.calibration.projector.matrix, matrix, atol=5)
    assert result.calibration.projector.matrix[1, 2] > 1140
    assert shape_error(result, truth) < result.figures["uncertainty_mm"] < 1


def test_three_parallel_poses_are_refused():
    first = follow("check", TRUTH, BOARD, None)
    poses = {str(i): rigid(np.eye(3), shift) @ first for i, shift in enumerate([(0, 0, 0), (30, 50, 9), (-30, -40, 0)])}
    result = solve_projector(BOARD, lit_poses(poses, noise=0.01))
    assert result.verdict == "refused"
    assert says(result, "Poor conditioning", "parallel")


@pytest.mark.parametrize("flip", [(-1, 1), (1, -1)])
def test_a_flipped_projector_is_refused(flip):
    poses = lit_poses(ten_poses())
    for pose in poses.values():
        pose.projector.pixels[:] = (pose.projector.pixels - [455.5, 569.5]) * flip + [455.5, 569.5]
    result = solve_projector(BOARD, poses)
    assert result.verdict == "refused"
    assert says(result, "Poor conditioning", "flip")


def test_a_pose_whose_board_slipped_under_the_patterns_is_dropped():
    poses = lit_poses(ten_poses())
    poses["pose_004"].projector.pixels[:] += [9, -14]
    result = solve_projector(BOARD, poses)
    assert says(result, "dropped", "pose_004")
    assert shape_error(result) < 0.3


@pytest.mark.parametrize(("layout", "gamma"), [("phase-both", 2.2), ("opencv-gray", 1.0), ("slstudio-2x3", 2.2)])
def test_corners_are_subpixel_and_a_pose_with_swapped_stacks_is_dropped_and_named(layout, gamma):
    poses, rng = ten_poses(), np.random.default_rng(0)
    sequence = pattern_sequence(layout, (912, 1140), 0.5, 12 if layout == "slstudio-2x3" else None)
    view = traced(poses["pose_004"], gamma)
    frames = [view.shade(bitmap, rng) for bitmap in sequence.bitmaps()]
    lit = read_lit_board(frames, sequence, BOARD)
    truth = TRUTH.projector.project(transform_points(poses["pose_004"], BOARD.points[lit.projector.ids]))
    assert len(truth) > 20
    assert np.sqrt(np.mean((lit.projector.pixels - truth) ** 2)) < (0.2 if layout == "slstudio-2x3" else 0.1)
    if layout == "slstudio-2x3":
        assert np.allclose(lit.response, np.linspace(0, 1, 33) ** gamma, atol=0.03)

    axes = [getattr(pattern.block, "axis", None) for pattern in sequence.frames]
    columns, rows = ([i for i, axis in enumerate(axes) if axis == name] for name in ("columns", "rows"))
    order = np.arange(len(frames))
    order[columns + rows] = rows + columns
    swapped = read_lit_board([frames[index] for index in order], sequence, BOARD)
    result = solve_projector(BOARD, lit_poses(poses) | {"pose_004": swapped})
    assert result.verdict == "good"
    assert result.figures["poses"] == 9
    assert says(result, "Dropped pose_004")


def test_patterns_of_one_axis_cannot_calibrate():
    with pytest.raises(InputError, match="both"):
        read_lit_board([], pattern_sequence("phase"), BOARD)


def test_a_ramp_gives_the_response():
    view = traced(follow("check", TRUTH, BOARD, None), gamma=2.2)
    frames = [view.shade(level) for level in range(0, 256, 15)]
    assert np.allclose(response_from_ramp(frames), np.linspace(0, 1, 18) ** 2.2, atol=0.01)
    with pytest.raises(InputError, match="black to white"):
        response_from_ramp(frames[::-1])


@pytest.mark.parametrize("axis", [(1, 0, 0), (0, 1, 0)])
def test_a_check_notices_a_knocked_projector_and_corrects_nothing(axis):
    def check(truth):
        lit = lit_poses({"": follow("check", TRUTH, BOARD, None)}, truth)[""]
        return check_board(TRUTH, BOARD, {"camera": lit.camera, "projector": lit.projector})

    pose = rigid(rotation_about(axis, 0.2)) @ TRUTH.projector.camera_from_world
    knocked = check(replace(TRUTH, projector=replace(TRUTH.projector, camera_from_world=pose)))
    assert check(TRUTH).passed
    assert "disagree" in knocked.doubt
    assert knocked.corrected is None
