import cv2
import numpy as np
import pytest

from phytoscan.core.formats.images import read_image
from phytoscan.reconstruction.carving.silhouettes.single import silhouette
from tests.reconstruction.booth_scenes import bead_plant, draw, ring

PLANT = draw(ring()[1], bead_plant())


def picture(mask, plant, backdrop, vignetting=0.3, noise=2.0, seed=0):
    rows, columns = np.indices(mask.shape) / np.reshape(mask.shape, (2, 1, 1)) - 0.5
    light = 1 - 2 * vignetting * (rows**2 + columns**2)
    image = np.where(mask[..., None], plant, backdrop) * light[..., None]
    return np.clip(image + np.random.default_rng(seed).normal(0, noise, image.shape), 0, 255).astype(np.uint8)


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.mark.parametrize(
    ("plant", "backdrop"),
    [
        ((35, 42, 30), (160, 158, 145)),
        ((120, 180, 90), (250, 250, 250)),
        ((230, 220, 60), (225, 225, 220)),
        ((60, 120, 40), (30, 70, 200)),
        ((60, 120, 40), (120, 170, 230)),
        ((60, 120, 40), (190, 40, 40)),
        ((60, 120, 40), (110, 110, 110)),
        ((60, 120, 40), (12, 12, 12)),
        ((30, 60, 25), (60, 230, 70)),
    ],
)
def test_no_setting_is_needed_on_a_plain_backdrop(plant, backdrop):
    assert iou(silhouette(picture(PLANT, plant, backdrop)), PLANT) > 0.98


def test_a_plant_may_fill_most_of_the_frame():
    bush = cv2.dilate(PLANT.view(np.uint8), np.ones((90, 130))).view(bool)
    bush[330:] = True
    assert bush.mean() > 0.65
    assert iou(silhouette(picture(bush, (35, 42, 30), (160, 158, 145))), bush) > 0.98


def test_a_shadow_on_a_coloured_backdrop_is_not_plant():
    backdrop = np.where(np.roll(PLANT, 25, axis=1)[..., None], (18, 42, 120), (30, 70, 200))
    assert iou(silhouette(picture(PLANT, (60, 120, 40), backdrop)), PLANT) > 0.98


def test_an_empty_noisy_booth_has_no_silhouette():
    assert silhouette(picture(PLANT & False, 0, (170, 170, 160), noise=6)).mean() < 1e-3


def test_grey_sixteen_bit_and_tiny_pictures():
    image = picture(PLANT, (35, 42, 30), (200, 200, 200))
    assert iou(silhouette(image[..., 1]), PLANT) > 0.98
    assert np.array_equal(silhouette(image.astype(np.uint16) * 257), silhouette(image))
    assert silhouette(image[:2, :1]).shape == (2, 1)


def test_thresholds_include_their_own_value():
    image = np.array([[(227, 242, 122), (228, 0, 0), (0, 243, 0), (0, 0, 123)]], np.uint8)
    assert silhouette(image, (227, 242, 122)).tolist() == [[True, False, False, False]]


def test_an_empty_booth_picture_removes_clutter_even_if_the_lamps_have_dimmed():
    clutter = np.where(np.indices((*PLANT.shape, 1)).sum(axis=0) % 100 < 20, (120, 110, 90), (230, 228, 220))
    image, empty = picture(PLANT, (35, 50, 30), 0.85 * clutter), picture(PLANT & False, 0, clutter, seed=1)
    assert iou(silhouette(image, background=empty), PLANT) > 0.98
    assert iou(silhouette(image), PLANT) < 0.5


def test_a_dark_fixture_behind_a_dark_plant_cuts_no_hole():
    booth = np.full((480, 360, 3), 200)
    booth[200:230] = (35, 42, 30)
    found = silhouette(picture(PLANT, (35, 42, 30), booth), background=picture(PLANT & False, 0, booth, seed=1))
    assert found[PLANT].all()


def test_an_empty_picture_of_another_backdrop_is_ignored():
    image, stale = picture(PLANT, (60, 120, 40), (220, 220, 220)), picture(PLANT & False, 0, (30, 70, 200))
    assert iou(silhouette(image, background=stale), PLANT) > 0.98


def test_real_photographs_match_their_annotations(real_data):
    folder = real_data("maxi-marvin-tomato")
    paths = sorted((folder / "images").glob("*.png"))
    assert len(paths) == 11
    for path in paths:
        found, labels = silhouette(read_image(path)), read_image(folder / "annotations" / path.name)
        assert found[(labels >= 1) & (labels <= 4)].mean() >= 0.98, path.name
        assert (labels[found] == 0).mean() < 0.01, path.name
