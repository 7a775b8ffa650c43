import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scenes.calibration import photograph
from phytoscan.app.calibrating.board_frames import find_boards
from phytoscan.calibration.targets.boards import Board, parse_board
from phytoscan.calibration.targets.detection import Detection, detect_board, explain_miss
from phytoscan.calibration.targets.printing import board_picture
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import rigid, rotation_about, transform_points

CAMERA = Camera("c", (800, 600), [[900, 0, 405], [0, 900, 290], [0, 0, 1]], [-0.15, 0.05, 0, 0, 0])
CHARUCO, CHESSBOARD, DOTS = map(parse_board, ["charuco:8x6:30", "chessboard:7x5:30", "dots:7x5:30"])


def shown(board, spin=20, shift=(0, 0, 520), **options):
    """A picture of the board, tilted by 35 degrees, and where its points truly are."""
    turn = rotation_about((1, 0.5, 0), 35) @ rotation_about((0, 0, 1), spin)
    pose = rigid(turn, shift - turn @ board.centre)
    picture = photograph(CAMERA, board, pose, np.random.default_rng(0), **options)
    return picture, CAMERA.project(transform_points(pose, board.points))


def worst_error(found, truth, board):
    return min(np.abs(found.pixels - truth[ids[found.ids]]).max() for ids in board.renumberings)


@pytest.mark.parametrize("board", [CHARUCO, CHESSBOARD, DOTS], ids=str)
@pytest.mark.parametrize("spin", [20, 110, 200])
@pytest.mark.parametrize("inverted", [False, True])
def test_every_point_is_found_to_a_tenth_of_a_pixel(board, spin, inverted):
    picture, truth = shown(board, spin)
    found = detect_board(255 - picture if inverted else picture, board)
    assert len(found.ids) == len(board.points)
    assert worst_error(found, truth, board) < 0.1


def test_part_of_a_charuco_board_is_enough():
    picture, truth = shown(CHARUCO, shift=(215, 0, 520))
    found = detect_board(picture, CHARUCO)
    assert 8 <= len(found.ids) < 25
    assert worst_error(found, truth, CHARUCO) < 0.15


@pytest.mark.parametrize("legacy", [False, True])
def test_opencvs_own_print_is_found_in_both_layouts(legacy):
    texture = np.pad(CHARUCO.charuco(legacy).generateImage((960, 720)), 60, constant_values=255)
    picture, truth = shown(CHARUCO, texture=texture)
    found = detect_board(picture, CHARUCO)
    assert len(found.ids) == 35
    assert worst_error(found, truth, CHARUCO) < 0.1


def test_part_of_an_old_print_with_odd_columns_is_numbered_as_the_whole_views_show():
    board = parse_board("charuco:9x6:30")
    whole = np.pad(board.charuco(legacy=True).generateImage((540, 360)), 30, constant_values=255)
    pictures = {"whole": ("", lambda: whole), "middle": ("", lambda: whole[:, 140:460])}
    found = find_boards({"": pictures}, board)[""]["middle"]
    assert len(found.ids) >= 15
    assert np.allclose(found.pixels + np.array([140, 0]), 2 * board.points[found.ids, :2] + 29.5, atol=0.1)


def test_opencv_reads_our_print_with_the_same_ids():
    picture = np.pad(board_picture(CHARUCO, 60), 30, constant_values=255)
    corners, ids, *_ = cv2.aruco.CharucoDetector(CHARUCO.charuco()).detectBoard(picture)
    assert len(ids) == 35
    assert np.allclose(corners.reshape(-1, 2), 2 * CHARUCO.points[ids.ravel(), :2] + 29.5, atol=0.1)


def test_sixteen_bits_a_tone_curve_and_uneven_light_move_no_corner():
    picture, truth = shown(CHESSBOARD, grey=True)
    dim = ((picture / 255) ** 0.45 * np.linspace(1000, 4000, 800)).astype(np.uint16)
    found = detect_board(dim, CHESSBOARD)
    assert len(found.ids) == 35
    assert worst_error(found, truth, CHESSBOARD) < 0.1


def test_a_large_picture_is_searched_small_and_measured_whole():
    picture, truth = shown(CHARUCO, grey=True)
    found = detect_board(cv2.resize(picture, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC), CHARUCO)
    assert len(found.ids) == 35
    assert worst_error(found, 4 * truth + 1.5, CHARUCO) < 0.4


@pytest.mark.parametrize(
    ("spoil", "word"),
    [
        (lambda picture: picture // 90, "dark"),
        (lambda picture: cv2.convertScaleAbs(picture, alpha=30), "saturated"),
        (lambda picture: cv2.GaussianBlur(picture, (0, 0), 7), "blurred"),
    ],
)
def test_a_miss_is_explained(spoil, word):
    picture = spoil(shown(CHARUCO)[0])
    assert word in explain_miss(picture, CHARUCO)


@pytest.mark.parametrize(
    ("printed", "stated", "hint"),
    [
        ("chessboard:7x5:30", "chessboard:8x6:30", "7x5 inner corners"),
        ("chessboard:7x5:30", "chessboard:5x4:30", "7x5 inner corners"),
        ("charuco:8x6:30:5x5_100", "charuco:8x6:30", "5x5"),
        ("charuco:8x6:30", "charuco:6x8:30", "swapped"),
    ],
)
def test_another_board_than_stated_is_not_used_and_is_described(printed, stated, hint):
    picture = shown(parse_board(printed))[0]
    assert not len(detect_board(picture, parse_board(stated)).ids)
    assert hint in explain_miss(picture, parse_board(stated))


@pytest.mark.parametrize("board", [CHARUCO, CHESSBOARD, DOTS], ids=str)
@pytest.mark.parametrize("shape", [(1, 1), (3, 400), (120, 160)])
def test_noise_holds_no_board(board, shape):
    picture = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert not len(detect_board(picture, board).ids)
    assert explain_miss(picture, board)


@pytest.mark.parametrize(("ids", "usable"), [([0, 1, 7], 0), ([0, 1, 2, 3], 0), ([0, 1, 2, 7], 0), ([0, 1, 7, 8], 1)])
def test_a_view_needs_four_corners_that_fix_a_homography(ids, usable):
    assert Detection(np.array(ids), np.zeros((len(ids), 2)), (9, 9)).usable(CHARUCO) == usable


@given(st.sampled_from(["charuco", "chessboard", "dots"]), st.integers(3, 30), st.integers(3, 30), st.integers(4, 800))
def test_a_board_reads_back_from_its_text(kind, columns, rows, quarters):
    board = Board(kind, columns, rows, quarters / 4)
    assert str(parse_board(str(board).upper())) == str(board)


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "chess:9x7:75",
        "chessboard:9x7",
        "dots:2x7:5",
        "charuco:5x7:0.03",
        "charuco:5x7:30:31",
        "charuco:5x7:30:none",
        "charuco:20x20:9:4x4_50",
    ],
)
def test_a_bad_board_is_refused(spec):
    with pytest.raises(InputError, match="board"):
        parse_board(spec)
