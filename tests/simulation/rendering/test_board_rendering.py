from dataclasses import replace

import cv2
import numpy as np
import pytest

from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert, rigid, rotation_about
from phytoscan.simulation.booth import booth_calibration
from phytoscan.simulation.rendering.boards import BACK, render_board
from phytoscan.simulation.rendering.look import Look

FLAT = Look(unevenness=0, vignetting=0, seams=False)
SQUARE = 30.0
CHESS = np.kron(np.indices((7, 8)).sum(axis=0) % 2, np.full((5, 5), 255)).astype(np.uint8)
SIZE = (8 * SQUARE, 7 * SQUARE)


def pose(camera, axis=(0, 1, 0), degrees=0.0, shift=(0, 0, 1000)):
    centred = rigid(np.eye(3), (-SIZE[0] / 2, -SIZE[1] / 2, 0))
    return invert(camera.camera_from_world) @ rigid(rotation_about(axis, degrees), shift) @ centred


def corner_errors(camera, world_from_board, look=FLAT):
    """Where the print's corners appear, less where OpenCV projects them."""
    image = render_board(camera, CHESS, SIZE, world_from_board, look=look, grey=True).astype(float)
    points = np.array([(x, y, 0) for y in range(1, 7) for x in range(1, 8)]) * SQUARE
    placed = camera.camera_from_world @ world_from_board
    rotation = cv2.Rodrigues(placed[:3, :3])[0]
    expected = cv2.projectPoints(points, rotation, placed[:3, 3], camera.matrix, camera.distortion)[0][:, 0]
    # A blurred corner is a saddle, whose place a smooth weight gives without the bias of cornerSubPix.
    errors = []
    for x, y in expected:
        rows, columns = np.mgrid[round(y) - 14 : round(y) + 15, round(x) - 14 : round(x) + 15]
        dx, dy = (columns - x) / 3, (rows - y) / 3
        weighted = image[rows, columns] * np.exp(-(dx**2 + dy**2) / 2)
        weighted -= np.exp(-(dx**2 + dy**2) / 2) * image[rows, columns].mean()
        slope = [(weighted * dx).sum(), (weighted * dy).sum()]
        bend = [[(weighted * (a * b - (a is b))).sum() for a in (dx, dy)] for b in (dx, dy)]
        errors.append(-3 * np.linalg.solve(bend, slope))
    return np.array(errors)


@pytest.mark.parametrize(("axis", "degrees"), [((0, 1, 0), 0), ((0, 0, 1), 23), ((1, 2, 0.5), 45)])
def test_corners_fall_where_opencv_projects_them(axis, degrees):
    camera = replace(booth_calibration().cameras[6], distortion=[-0.3, 0.2, 0.002, -0.001, 0.05])
    errors = corner_errors(camera, pose(camera, axis, degrees, (20, 150, 1000)))
    assert np.abs(errors.mean(axis=0)).max() < 0.005
    assert np.abs(errors).max() < 0.025


def test_the_print_is_not_mirrored_and_the_back_is_blank():
    camera = booth_calibration(0.1).cameras[6]
    texture = np.array([[0, 255], [255, 255]], np.uint8)
    front, back = (render_board(camera, texture, SIZE, pose(camera, degrees=d), look=FLAT) for d in (0, 180))
    x, y = camera.matrix[:2, 2].astype(int)
    assert front[y - 15, x - 15].max() < 30 < 120 < front[y - 15, x + 15].min()
    assert np.abs(back[y - 20 : y + 20, x - 20 : x + 20] - BACK * FLAT.level * FLAT.gains(camera)).max() <= 1


@pytest.mark.parametrize(
    ("degrees", "shift", "seen"), [(0, (200, 0, 1000), True), (0, (0, 0, -1000), False), (80, (0, 0, 40), True)]
)
def test_boards_partly_in_view_or_behind_the_camera(degrees, shift, seen):
    camera = booth_calibration(0.1).cameras[6]
    image = render_board(camera, CHESS, SIZE, pose(camera, degrees=degrees, shift=shift), look=FLAT)
    assert (image != FLAT.backdrop(camera)).any() == seen


def test_a_colour_texture_is_refused():
    with pytest.raises(InputError, match="one uint8 channel"):
        render_board(booth_calibration(0.1).cameras[0], np.zeros((4, 4, 3), np.uint8), SIZE, np.eye(4))
