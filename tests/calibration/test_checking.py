from functools import cache

import numpy as np
import pytest

from benchmarks.scenes.calibration import BOOTH_BOARD as BOARD
from benchmarks.scenes.calibration import exact_sightings, knocked, volume_errors
from phytoscan.app.calibrating.operators import follow
from phytoscan.calibration.checking import check_board
from phytoscan.calibration.plant_check import check_silhouettes
from phytoscan.core.errors import InputError
from phytoscan.simulation.booth import booth_calibration, render_silhouettes
from phytoscan.simulation.tomato import grow_tomato

TRUTH = booth_calibration(distortion=True)
HALF = booth_calibration(0.5, distortion=True)


def board_check(actual, cameras=slice(None)):
    rng = np.random.default_rng(0)
    views = exact_sightings(actual.cameras[cameras], BOARD, {"": follow("check", TRUTH, BOARD, rng)}, rng, noise=0.2)[
        ""
    ]
    return check_board(TRUTH, BOARD, views)


@cache
def plant():
    return grow_tomato(np.random.default_rng(1), height=450).mesh


def silhouettes(actual):
    return dict(zip((c.name for c in actual.cameras), render_silhouettes(plant(), actual.cameras), strict=True))


def test_an_untouched_booth_passes_and_cameras_behind_the_board_are_unchecked():
    found = board_check(TRUTH)
    assert found.passed
    assert found.corrected is TRUTH
    assert "cam_12" in found.unchecked


@pytest.mark.parametrize("axis", [(1, 0, 0), (0, 1, 0), (0, 0, 1)])
@pytest.mark.parametrize("name", ["cam_00", "cam_04"])
def test_a_board_names_the_turned_camera_and_corrects_it(name, axis):
    actual = knocked(TRUTH, name, axis)
    found = board_check(actual)
    assert [one.camera for one in found.moved] == [name]
    assert found.moved[0].degrees == pytest.approx(0.2, abs=0.04)
    assert volume_errors(actual.cameras, found.corrected.cameras, TRUTH.bounds)[0] < 0.3


def test_two_turned_cameras_are_both_named():
    found = board_check(knocked(knocked(TRUTH, "cam_01", (1, 0, 0)), "cam_05", (0, 1, 0), 3))
    assert [one.camera for one in found.moved] == ["cam_01", "cam_05"]


def test_of_two_cameras_neither_is_blamed_and_one_is_too_few():
    found = board_check(knocked(TRUTH, "cam_01", (1, 0, 0)), slice(2))
    assert not (found.passed or found.moved or found.corrected)
    with pytest.raises(InputError, match="two views"):
        board_check(TRUTH, slice(1))


@pytest.mark.parametrize("degrees", [0.2, 1.5])
def test_a_plant_names_the_turned_camera(degrees):
    actual = knocked(HALF, "cam_07", (0.6, 0.8, 0), degrees)
    found = check_silhouettes(HALF, silhouettes(actual))
    assert [one.camera for one in found.moved] == ["cam_07"]
    assert found.moved[0].degrees == pytest.approx(degrees, abs=0.05)
    assert check_silhouettes(found.corrected, silhouettes(actual)).passed


def test_a_spoilt_silhouette_corrects_nothing_and_an_empty_booth_checks_nothing():
    masks = silhouettes(HALF)
    found = check_silhouettes(HALF, masks | {"cam_03": np.zeros_like(masks["cam_03"])})
    assert "cam_03" in found.doubt
    assert found.corrected is None
    with pytest.raises(InputError, match="too little"):
        check_silhouettes(HALF, {name: np.zeros_like(mask) for name, mask in masks.items()})
