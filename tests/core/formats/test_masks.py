import cv2
import numpy as np
import pytest

from phytoscan.core.errors import InputError
from phytoscan.core.formats.masks import backdrop_of_files, read_mask
from tests.reconstruction.booth_scenes import bead_plant, draw_all, ring

MASKS = draw_all(ring(3), bead_plant(stalk=2))
ROWS = np.arange(480)[:, None]


def painted(mask, plant, backdrop, dtype=np.uint8):
    return np.where(mask[..., None], plant, backdrop).astype(dtype)


def photograph_with(alpha):
    return np.dstack([np.random.default_rng(0).integers(1, 255, (480, 360, 3)), alpha]).astype(np.uint8)


def as_jpeg(image):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 80])[1], cv2.IMREAD_UNCHANGED)


EXACT = {
    "0 and 1": lambda mask: painted(mask, 1, 0),
    "class numbers": lambda mask: (mask * np.where(ROWS < 200, 255, ROWS // 8)).astype(np.uint8),
    "16-bit leaf numbers": lambda mask: (mask * (1 + ROWS // 12 * 50)).astype(np.uint16),
    "1 for backdrop and 2 for plant": lambda mask: painted(mask, 2, 1),
    "black on white": lambda mask: painted(mask, 0, 255),
    "colours on white": lambda mask: painted(mask, (255, 255, 0), (255, 255, 255)),
    "Matplotlib's colours": lambda mask: painted(mask, (36, 231, 253, 255), (84, 1, 68, 255)),
    "alpha of a photograph": lambda mask: photograph_with(255 * mask),
    "alpha over white": lambda mask: painted(mask, (255, 255, 255, 255), (255, 255, 255, 0)),
    "black on nothing": lambda mask: painted(mask, (0, 0, 0, 128), (0, 0, 0, 0)),
    "the plant erased": lambda mask: photograph_with(255 * ~mask),
    "a transparent border": lambda mask: np.dstack(
        [painted(mask, (255, 255, 255), 0), painted(mask | (ROWS > 3), 255, 0)]
    ),
    "a PNG of a JPEG": lambda mask: as_jpeg(painted(mask, 255, 0)),
}


def read_back(folder, save, suffix, *options):
    paths = [folder / f"{view}{suffix}" for view in range(3)]
    for path, mask in zip(paths, MASKS, strict=True):
        cv2.imwrite(str(path), save(mask), options)
    return [read_mask(path, backdrop_of_files(paths)) for path in paths]


@pytest.mark.parametrize("form", EXACT)
def test_every_lossless_form_gives_the_same_mask(tmp_path, form):
    assert np.array_equal(read_back(tmp_path, EXACT[form], ".png"), MASKS)


@pytest.mark.parametrize("quality", [50, 75, 90, 100])
@pytest.mark.parametrize(("plant", "backdrop"), [(255, 0), (0, 255), (100, 0), ((0, 255, 0), (0, 0, 0))])
def test_jpeg_moves_no_outline(tmp_path, quality, plant, backdrop):
    found = read_back(tmp_path, lambda mask: painted(mask, plant, backdrop), ".jpg", cv2.IMWRITE_JPEG_QUALITY, quality)
    assert np.not_equal(found, MASKS).sum() < 0.015 * np.sum(MASKS)


def test_a_feathered_edge_is_cut_half_way(tmp_path):
    found = read_back(tmp_path, lambda mask: photograph_with(cv2.GaussianBlur(255.0 * mask, (0, 0), 1)), ".png")
    assert np.sum(found) == pytest.approx(np.sum(MASKS), rel=0.02)


@pytest.mark.parametrize("form", ["0 and 1", "class numbers"])
def test_class_numbers_do_not_survive_jpeg_and_are_refused(tmp_path, form):
    wide = cv2.dilate(MASKS[0].view(np.uint8), np.ones((30, 30))).view(bool)
    with pytest.raises(InputError, match=r"0\.jpg: JPEG has blurred its class numbers"):
        read_back(tmp_path, lambda mask: EXACT[form](wide), ".jpg")


def test_one_inverted_mask_stays_inverted_so_that_its_view_is_named(tmp_path):
    found = read_back(tmp_path, lambda mask: painted(mask ^ (mask is MASKS[1]), 255, 0), ".png")
    assert np.array_equal(found, [MASKS[0], ~MASKS[1], MASKS[2]])
