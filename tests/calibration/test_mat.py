import numpy as np
import pytest

from benchmarks.scenes.calibration import walk_round_mat
from phytoscan.calibration.mat import pose_from_mat
from phytoscan.calibration.mat_print import paint_out_mat
from phytoscan.calibration.targets.boards import MATS, parse_board
from phytoscan.calibration.targets.printing import board_picture
from phytoscan.core.errors import InputError
from phytoscan.simulation.booth import render_silhouettes
from phytoscan.simulation.turntable_rig import cylinder


def loaders(pictures):
    return {name: (lambda picture=picture: picture) for name, picture in pictures.items()}


@pytest.mark.parametrize("paper", ["a3", "a4"])
def test_a_walk_round_a_mat_gives_poses_in_millimetres_with_z_up(paper):
    truth, pictures = walk_round_mat(MATS[paper], 12, np.random.default_rng(0), scale=0.6)
    pictures["of the floor"] = np.full_like(pictures["view_00"], 128)
    found = pose_from_mat(loaders(pictures))
    assert (found.mat, found.quality.verdict) == (parse_board(MATS[paper]), "good")
    assert found.left_out == {"of the floor": "too little of the mat shows"}
    leaf = np.array([40.0, -30, 250])
    for true, camera in zip(truth, found.cameras, strict=True):
        assert camera.name == true.name
        assert np.linalg.norm(camera.centre - true.centre) < 0.01 * np.linalg.norm(true.centre)
        assert np.linalg.norm(camera.project(leaf) - true.project(leaf)) < 4


def test_a_calibration_board_is_never_taken_for_a_mat_with_other_squares():
    truth, pictures = walk_round_mat("charuco:10x8:32", 5, np.random.default_rng(0), scale=0.6, elevation=45)
    with pytest.raises(InputError, match="whole ChArUco board"):
        pose_from_mat(loaders(pictures))
    found = pose_from_mat(loaders(pictures), "charuco:10x8:32")
    assert np.linalg.norm(found.cameras[0].centre - truth[0].centre) < 7


@pytest.mark.parametrize("colour", [(45, 60, 30), (18, 18, 17)], ids=["leaf", "black pot"])
def test_the_print_is_painted_out_and_what_stands_before_it_stays(colour):
    (camera, *_), pictures = walk_round_mat(MATS["a3"], 1, np.random.default_rng(0))
    thing = render_silhouettes(cylinder(120, 160), [camera])[0]
    picture = np.where(thing[..., None], np.uint8(colour), pictures[camera.name])
    dark = paint_out_mat(picture, camera, parse_board(MATS["a3"])).max(axis=2) < 80
    assert np.count_nonzero(dark & ~thing) < 0.1 * np.count_nonzero((picture.max(axis=2) < 80) & ~thing)
    assert dark[thing].mean() > 0.995


def test_a_mat_is_blank_in_the_middle():
    picture = board_picture(parse_board(MATS["a3"]), 20)
    assert picture[40:-40, 40:-40].min() == 255 and picture[20:40].mean() < 150


def test_pictures_without_a_mat_are_refused_with_the_cause():
    dark = {str(number): np.full((240, 320), 9, np.uint8) for number in range(4)}
    with pytest.raises(InputError, match=r"mat was found in fewer than 3 pictures: in 0, .* dark"):
        pose_from_mat(loaders(dark))
    with pytest.raises(InputError, match="must be a ChArUco board"):
        pose_from_mat(loaders(dark), "chessboard:9x7:20")
