"""One camera and a turning plant, so that the same backdrop stands behind it in every view."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks.accuracy.booth import count_pieces
from phytoscan.reconstruction.carving.reconstruct import reconstruct_booth
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.reconstruction.carving.silhouettes.borders import Window, find_windows
from tests.reconstruction.booth_scenes import (
    bead_plant,
    camera_at,
    draw,
    draw_all,
    furthest_from,
    photograph,
    share_kept,
)

SIZE = (300, 300)
PLANT = bead_plant()[::2] + np.array([0, 0, 40, 0])
POT = np.array([[*PLANT[0, :2], z, 50] for z in range(0, 45, 5)])
GREEN, PURPLE, CLAY = (70, 130, 45), (110, 40, 120), (180, 95, 60)


def circle(count, size=SIZE, focal=520):
    turns = 2 * np.pi * np.arange(count) / count
    eyes = np.column_stack([1200 * np.cos(turns), 1200 * np.sin(turns), np.full(count, 650)])
    return [camera_at(f"stop_{stop:02d}", eye, (0, 0, 230), size, focal) for stop, eye in enumerate(eyes)]


CAMERAS = circle(16)
SHAPES = list(zip(draw_all(CAMERAS, PLANT), draw_all(CAMERAS, POT), strict=True))


def folded(colour, seed=0):
    creases = np.random.default_rng(seed).uniform(0.25, 1.2, (24, 5))
    return cv2.resize(creases, SIZE, interpolation=cv2.INTER_CUBIC)[..., None] * colour


def with_rail(camera):
    wall = np.full((300, 300, 3), (205.0, 205, 200))
    wall[120:135] = (70, 70, 80)
    return wall


def in_a_room(camera):
    room = cv2.resize(np.random.default_rng(1).uniform(120, 230, (9, 9, 1)), SIZE, interpolation=0)[..., None] * [
        1,
        1,
        1,
    ]
    room[15:-10, 35:-35] = folded((40, 40, 48))[15:-10, 35:-35]
    return room


def on_a_table(camera):
    wall, turns = np.full((300, 300, 3), (40.0, 70, 170)), np.linspace(0, 2 * np.pi, 60)
    rim = camera.project(np.column_stack([170 * np.cos(turns), 170 * np.sin(turns), 0 * turns]))
    return cv2.fillConvexPoly(wall, np.rint(rim).astype(np.int32), (225, 225, 220))


BACKDROPS = {
    "black cloth": lambda camera: folded((50, 48, 52)),
    "white cloth": lambda camera: folded((205, 205, 200)),
    "blue cloth": lambda camera: folded((40, 70, 170)),
    "a rail": with_rail,
    "cloth in a room": in_a_room,
    "a table": on_a_table,
}


def photographs(backdrop, colour=GREEN):
    rng, images = np.random.default_rng(0), []
    for camera, (plant, pot) in zip(CAMERAS, SHAPES, strict=True):
        light = cv2.resize(rng.uniform(0.7, 1.2, (12, 12)), SIZE)[..., None]
        scene = np.where(plant[..., None], light * colour, np.where(pot[..., None], light * CLAY, backdrop(camera)))
        images.append(np.clip(scene + rng.normal(0, 1.5, scene.shape), 0, 255).astype(np.uint8))
    return images


def assert_plant_and_pot(result):
    assert share_kept(result.hull, PLANT) == 1
    assert share_kept(result.hull, POT[2:]) == 1
    assert furthest_from(np.vstack([PLANT, POT]), result.cloud.xyz) < 25
    assert result.summary["flags"] == []


@pytest.mark.parametrize(("backdrop", "colour"), [*((name, GREEN) for name in BACKDROPS), ("a rail", PURPLE)])
def test_the_cloud_is_the_plant_and_its_pot_whatever_stands_behind(backdrop, colour):
    images = photographs(BACKDROPS[backdrop], colour)
    floor = 0.0 if backdrop == "a table" else None
    assert_plant_and_pot(reconstruct_booth(CAMERAS, images, settings=BoothSettings(4), floor=floor))


def test_black_bars_show_nothing_and_are_no_backdrop():
    images = [np.pad(image, ((0, 0), (50, 50), (0, 0))) for image in photographs(BACKDROPS["black cloth"])]
    images = [cv2.imdecode(cv2.imencode(".jpg", image)[1], cv2.IMREAD_COLOR) for image in images]
    wide = circle(16, (400, 300))
    result = reconstruct_booth(wide, images, settings=BoothSettings(4))
    assert_plant_and_pot(result)
    assert result.summary["cameras"] == [camera.to_dict() for camera in wide]
    assert result.silhouettes[3][:, 50:-50][SHAPES[3][0]].mean() > 0.9


def test_a_black_backdrop_is_not_taken_for_bars():
    images = [np.where(plant[..., None], GREEN, 0).astype(np.uint8) for plant, _ in SHAPES]
    assert find_windows(images) == [Window()] * 16
    assert find_windows([np.pad(image + 30, ((20, 24), (0, 0), (0, 0))) for image in images])[0] == Window(0, 0, 22, 26)


@pytest.mark.parametrize("fault", ["erased", "shifted"])
def test_a_stalk_two_pixels_wide_survives_a_few_misses(fault):
    cameras = circle(40, (400, 400), 700)
    stalk = np.column_stack([np.linspace(PLANT[60, :3], (40, 130, 470), 150), np.full(150, 1.2)])
    masks = draw_all(cameras, np.vstack([PLANT, stalk]))
    for view in (3, 14, 27):
        elsewhere = draw(cameras[view], stalk + np.array([0, 0, 10, 0])) if fault == "shifted" else False
        masks[view] = draw(cameras[view], PLANT) | elsewhere
    result = reconstruct_booth(cameras, None, masks)
    assert share_kept(reconstruct_booth(cameras, None, masks, BoothSettings(refine=False)).hull, stalk) < 0.7
    assert share_kept(result.hull, stalk) > 0.97
    assert count_pieces(result.cloud.xyz, result.hull.grid.voxel) == 1
    assert result.summary["flags"] == []


def test_views_from_one_side_are_too_few_however_many():
    cameras = [replace(camera, name=str(view)) for view, camera in enumerate(circle(72)[:12])]
    assert "few_views" in reconstruct_booth(cameras, None, draw_all(cameras, PLANT)).summary["flags"]


def test_a_black_pot_stays_and_the_paper_under_it_goes():
    images = []
    for camera, (plant, pot) in zip(CAMERAS, SHAPES, strict=True):
        paper = np.rint(camera.project([[-190, -230, 0], [190, -230, 0], [190, 230, 0], [-190, 230, 0]]))
        scene = cv2.fillConvexPoly(np.full((300, 300, 3), (90, 70, 120), np.uint8), paper.astype(np.int32), (225,) * 3)
        scene[pot], scene[plant] = (22, 22, 22), GREEN
        images.append(scene)
    assert_plant_and_pot(reconstruct_booth(CAMERAS, images, settings=BoothSettings(4), floor=0.0))


def test_a_leaf_that_hangs_to_the_floor_is_no_table():
    leaf = np.column_stack([np.linspace(PLANT[40, :3], (190, 0, 0), 60), np.full(60, 8)])
    images = [
        photograph(plant | pot | draw(camera, leaf)) for camera, (plant, pot) in zip(CAMERAS, SHAPES, strict=True)
    ]
    hull = reconstruct_booth(CAMERAS, images, settings=BoothSettings(4), floor=0.0).hull
    assert share_kept(hull, np.vstack([PLANT, POT, leaf])) == 1
