import numpy as np
import pytest

from phytoscan.app.pictures import (
    PAPER,
    UNKNOWN,
    Viewpoint,
    draw_cloud,
    draw_points,
    number_colours,
    point_colours,
    side_by_side,
)
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import PANICLE, SHOOT
from phytoscan.core.errors import InputError


def test_x_runs_right_z_runs_up_and_the_nearer_point_shows():
    xyz = np.array([[0, 0, 0], [100, 0, 0], [0, 0, 100], [0, -50, 0]])
    colours = np.uint8([[200, 0, 0], [0, 200, 0], [0, 200, 0], [0, 0, 200]])
    view = Viewpoint.fitting(xyz, (200, 200), azimuth=-90, elevation=0)
    pixels = np.rint(view.project(xyz)[:, :2]).astype(int)
    assert pixels[1, 0] > pixels[0, 0] and pixels[2, 1] < pixels[0, 1]
    image = draw_points(xyz, colours, view)
    assert image[pixels[:, 1], pixels[:, 0]].argmax(axis=1).tolist() == [2, 1, 1, 2]


def test_a_sparse_surface_is_drawn_closed_in_its_class_colour():
    xyz = np.insert(np.indices((40, 40)).reshape(2, -1).T, 1, 0, axis=1)
    image = draw_cloud(Cloud(xyz, label=np.full(len(xyz), 2)), "label", (150, 150), elevation=0, kind="maize")
    assert np.abs(image[50:100, 50:100] / np.array(SHOOT.colours[2]) - 1).max() < 0.15


@pytest.mark.parametrize("xyz", [np.zeros((0, 3)), np.ones((1, 3)), np.array([[np.nan, 0, 0], [1, 2, 3]])])
def test_clouds_with_next_to_nothing_in_them(xyz):
    image = draw_cloud(Cloud(xyz, colour=np.zeros_like(xyz)), size=(30, 40))
    assert image.shape == (40, 30, 3) and (image != PAPER).any() == bool(len(xyz))


def test_missing_labels_are_named():
    with pytest.raises(InputError, match="no label"):
        draw_cloud(Cloud(np.zeros((2, 3))), "label")


def test_panels_share_the_first_height():
    assert side_by_side([np.zeros((40, 30, 3), np.uint8), np.zeros((80, 20, 3), np.uint8)]).shape == (40, 40, 3)


def test_classes_are_coloured_by_name_and_no_crop_is_guessed():
    xyz, label = np.zeros((3, 3)), [0, 1, -1]
    swapped = point_colours(Cloud(xyz, label=label, meta={"classes": ["stem", "panicle"]}), "label")
    assert list(map(tuple, swapped)) == [PANICLE.colours[1], PANICLE.colours[0], UNKNOWN]
    unknown = set(map(tuple, point_colours(Cloud(xyz, label=label), "label")))
    assert len(unknown) == 3 and not unknown & {*PANICLE.colours, *SHOOT.colours}


def test_thirty_leaves_all_look_different():
    colours = number_colours(np.arange(31)).astype(float)
    apart = np.linalg.norm(colours[:, None] - colours, axis=2) + 1000 * np.eye(31)
    assert apart.min() > 30
