from dataclasses import replace

import numpy as np
import pytest

from benchmarks.scenes.calibration import axis_errors, exact_corners
from phytoscan.app.calibrating.operators import follow
from phytoscan.calibration.targets.boards import parse_board
from phytoscan.calibration.turntable import solve_turntable
from phytoscan.core.calibration import Quality
from phytoscan.core.geometry import rigid
from phytoscan.simulation.turntable_rig import true_table_pose, turntable_calibration
from tests.calibration.test_booth_solver import says

BOARD = parse_board("charuco:10x8:18")
RIG = turntable_calibration(tilt=2, offset=5, distortion=True)
OPTICS = replace(RIG, turntable=None)


def turned(scale=1.0, angles=range(0, 360, 24), mountings=("flat",), board=BOARD, slip=0.0, lift=0.0):
    """The true rig, and what its camera sees of a board that is off centre and numbered from any corner."""
    truth, rng, stops = replace(RIG, turntable=replace(RIG.turntable, scale=scale)), np.random.default_rng(0), {}
    for mounting in mountings:
        placed = np.linalg.inv(true_table_pose(truth.turntable, 0)) @ follow(mounting, truth, board, rng)
        for angle in angles:
            pose = (
                true_table_pose(truth.turntable, angle + rng.normal(0, slip)) @ rigid(np.eye(3), (7, -4, lift)) @ placed
            )
            found = exact_corners(truth.cameras[0], board, pose, rng, noise=0.05)
            stops[mounting, angle] = replace(found, ids=rng.choice(board.renumberings)[found.ids])
    return truth, stops


@pytest.mark.parametrize("scale", [1.0, -1.004, 0.5, 2.0])
@pytest.mark.parametrize("board", [BOARD, parse_board("chessboard:9x7:18")], ids=str)
def test_axis_surface_direction_and_scale(scale, board):
    truth, stops = turned(scale, board=board, lift=3)
    result = solve_turntable(board, stops, OPTICS, height=3)
    degrees, millimetres = axis_errors(truth, result.calibration)
    assert result.verdict == "good"
    assert degrees < min(0.05, result.figures["axis_uncertainty_degrees"])
    assert millimetres < 0.05
    assert result.calibration.turntable.scale == pytest.approx(scale, abs=2e-4)
    assert says(result, "gear ratio") == (abs(abs(scale) - 1) > 0.1)


def test_stops_that_miss_their_angles_are_measured_and_leave_the_axis_alone():
    truth, stops = turned(mountings=("flat", "leaning"), slip=0.2)
    result = solve_turntable(BOARD, stops, OPTICS)
    assert max(axis_errors(truth, result.calibration)) < 0.05
    assert result.figures["stop_error_degrees"] == pytest.approx(0.2, abs=0.07)


def test_a_leaning_board_gives_the_surface_by_its_lowest_edge():
    truth, stops = turned(-1, range(0, 360, 12), ("leaning",), lift=10)
    result = solve_turntable(BOARD, stops, OPTICS, height=10)
    assert max(axis_errors(truth, result.calibration)) < 0.05
    assert says(result, "No board lay flat")


def test_the_lens_is_solved_too_if_there_is_no_calibration():
    found = solve_turntable(BOARD, turned(mountings=("flat", "leaning"))[1]).calibration
    assert found.cameras[0].matrix[0, 0] == pytest.approx(2000, rel=2e-3)


def test_a_short_sweep_a_still_table_and_lost_steps_are_not_good():
    assert solve_turntable(BOARD, turned(angles=range(0, 20, 4))[1], OPTICS).verdict == "refused"
    assert says(solve_turntable(BOARD, turned(1e-6)[1], OPTICS), "did not turn")
    assert says(solve_turntable(BOARD, turned(slip=1.5)[1], OPTICS), "losing steps")
    assert solve_turntable(BOARD, turned(angles=[0, 90])[1], OPTICS).verdict == "refused"


def test_a_poor_projector_calibration_stays_poor_however_often_the_table_is_added():
    calibration = replace(OPTICS, quality=Quality(0.9, 2.0, "poor"))
    for _ in range(2):
        calibration = solve_turntable(BOARD, turned()[1], calibration).calibration
        assert calibration.quality.verdict == "poor"
        assert calibration.quality.details["optics"]["rms_px"] == 0.9
