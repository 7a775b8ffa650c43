from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.reconstruction.carving.carver import carve
from phytoscan.reconstruction.carving.reconstruct import reconstruct_booth
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.reconstruction.carving.volume import Grid
from phytoscan.reconstruction.soil import find_pot, find_soil
from phytoscan.simulation.booth import BOUNDS, booth_calibration, render_booth, render_silhouettes
from phytoscan.simulation.mesh import merge, tube
from phytoscan.simulation.tomato import grow_tomato

GRID = Grid.from_bounds(np.ravel(BOUNDS), 3.0)


def photographed(mesh):
    cameras = booth_calibration(0.4).cameras
    images = [*render_booth(mesh, cameras[:5], np.random.default_rng(0)), *[None] * 10]
    return cameras, images, carve(cameras, render_silhouettes(mesh, cameras), GRID)


@cache
def potted(seed):
    plant = grow_tomato(np.random.default_rng(seed), height=250)
    return plant, *photographed(plant.mesh)


@pytest.mark.parametrize("seed", range(3))
def test_the_soil_of_a_simulated_plant(seed):
    plant, cameras, images, hull = potted(seed)
    assert find_soil(cameras, images, hull) == pytest.approx(plant.axes[0].path[0, 2], abs=1.5)


def test_grey_and_sixteen_bit_photographs_give_the_same_level():
    plant, cameras, images, hull = potted(0)
    for change in (lambda image: image[..., 0].copy(), lambda image: image.astype(np.uint16) * 257):
        changed = [None if image is None else change(image) for image in images]
        assert find_soil(cameras, changed, hull) == pytest.approx(plant.axes[0].path[0, 2], abs=1.5)


def test_no_level_without_two_photographs_of_the_same_soil():
    _, cameras, images, hull = potted(0)
    assert find_soil(cameras, None, hull) is None
    assert find_soil(cameras, [None] * 15, hull) is None
    assert find_soil(cameras, [images[0], *[None] * 14], hull) is None
    assert find_soil(cameras, [*images[2:5], *images[:2], *images[5:]], hull) is None


@pytest.mark.parametrize("cover", [(0.1, 0.1, 0.1), (0.2, 0.4, 0.1)], ids=["black", "green"])
def test_no_level_under_a_plain_cover(cover):
    mesh = potted(0)[0].mesh
    colour = mesh.colour.copy()
    colour[mesh.faces[mesh.label == 0]] = cover
    assert find_soil(*photographed(replace(mesh, colour=colour))) is None


def test_the_strict_rule_cuts_the_pot_but_not_the_soil():
    plant = potted(0)[0]
    mesh = replace(
        plant.mesh, vertices=np.float32(0.6 * (plant.mesh.vertices - plant.axes[0].path[0]) + [200, 200, 40])
    )
    cameras, images, hull = photographed(mesh)
    assert find_soil(cameras, images, hull) is None
    settings = BoothSettings(2.0, np.ravel(BOUNDS), strict=True)
    cloud = reconstruct_booth(cameras, images, render_silhouettes(mesh, cameras), settings).cloud
    assert cloud.meta["soil"] == pytest.approx(40, abs=1.5)


def test_a_shadow_or_saucer_wider_than_the_pot_is_not_its_rim():
    def post(bottom, top, radius):
        return tube(np.array([[200, 200, bottom], [200, 200, top]]), np.full(2, radius), np.zeros(3), 0, sides=32)

    cameras = booth_calibration(0.2).cameras
    masks = render_silhouettes(merge([post(200.0, 205.0, 105.0), post(205.0, 350.0, 80.0)]), cameras)
    pot = find_pot(carve(cameras, masks, GRID))
    assert (pot.centre[2], pot.radius) == pytest.approx((350, 80), abs=8)


def test_no_pot_is_found_in_a_bare_plant_or_an_empty_booth():
    mesh = potted(0)[0].mesh
    cameras, images, hull = photographed(mesh.select(mesh.label > 0))
    assert find_soil(cameras, images, hull) is None
    assert find_pot(type(hull).empty(GRID)) is None


def test_the_real_tomatos_soil_lies_a_little_below_the_rim_at_any_voxel(real_data):
    folder = real_data("maxi-marvin-tomato")
    cameras = read_cameras(folder / "camera_poses").cameras
    masks = [cv2.imread(str(path), 0) > 0 for path in sorted(folder.glob("annotations/*.png"))]
    photographs = {int(path.stem[-2:]): cv2.imread(str(path))[..., ::-1] for path in folder.glob("images/*.png")}
    hulls = [reconstruct_booth(cameras, None, masks, BoothSettings(voxel)).hull for voxel in (1.5, 3.0)]
    fine, coarse = (find_soil(cameras, [photographs.get(view) for view in range(15)], hull) for hull in hulls)
    assert 15 < find_pot(hulls[0]).centre[2] - fine < 45
    assert coarse == pytest.approx(fine, abs=2)
    images = [photographs.get(view) for view in range(15)]
    strict = reconstruct_booth(cameras, images, masks, BoothSettings(2.0, strict=True)).cloud
    assert strict.meta["soil"] == pytest.approx(fine, abs=2)
