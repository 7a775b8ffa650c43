from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import look_at
from phytoscan.reconstruction.carving import carver as carving
from phytoscan.reconstruction.carving.carver import carve
from phytoscan.reconstruction.carving.hull import Hull
from phytoscan.reconstruction.carving.packed_masks import grow_masks, pack_masks, pick_pixels
from phytoscan.reconstruction.carving.volume import Grid, find_shared_volume
from tests.reconstruction.booth_scenes import BOUNDS, bead_plant, camera_at, draw_all, ring

seeds = st.integers(0, 10**6)


def dense(hull):
    occupied = np.zeros(hull.grid.shape, bool)
    occupied[tuple(hull.indices().T)] = True
    return occupied


def brute_force(cameras, masks, grid, quorum, misses=0):
    centres = grid.centres(np.indices(grid.shape).reshape(3, -1).T)
    seeing, rejecting = np.zeros((2, len(centres)), int)
    for camera, mask in zip(cameras, masks, strict=True):
        pixels = np.floor(camera.project(centres) + 0.5)
        seen = ((pixels >= 0) & (pixels < camera.size)).all(axis=1)
        columns, rows = pixels[seen].astype(int).T
        rejecting[seen] += ~mask[rows, columns]
        seeing += seen
    return ((rejecting <= misses) & (seeing >= quorum)).reshape(grid.shape)


def random_view(rng, name):
    """A camera outside, near or inside the volume, of any size, skew and distortion, and a blotchy mask."""
    size = rng.integers(20, 200, 2)
    eye = rng.normal(0, rng.choice([25, 100, 400]), 3)
    focal = size.mean() * max(0.5, np.linalg.norm(eye) / 150) * rng.uniform(0.7, 1.3, 2)
    centre = size * rng.uniform(0.3, 0.7, 2)
    matrix = [[focal[0], rng.normal(0, 3), centre[0]], [0, focal[1], centre[1]], [0, 0, 1]]
    spreads = np.array([0.15, 0.03, 0.002, 0.002, 0.005, 0.02, 0.005, 0.001, 0.001, 1e-4, 0.001, 1e-4])
    distortion = rng.normal(0, spreads)[: rng.choice([0, 0, 1, 5, 12])]
    pose = look_at(eye, rng.normal(0, 10, 3), rng.normal(size=3))
    blotches = cv2.resize(rng.random(rng.integers(2, 20, 2)), size.tolist(), interpolation=cv2.INTER_CUBIC)
    return Camera(name, size, matrix, distortion, pose), blotches > rng.uniform(-0.1, 0.4)


@given(seeds)
def test_carver_equals_brute_force_on_random_rigs(seed):
    rng = np.random.default_rng(seed)
    cameras, masks = zip(*(random_view(rng, str(view)) for view in range(rng.integers(1, 7))), strict=True)
    shape, voxel = rng.permutation([rng.integers(1, 140), *rng.integers(5, 45, 2)]), rng.uniform(0.3, 2.5)
    grid = Grid(tuple((rng.normal(0, 5, 3) - shape * voxel / 2).tolist()), voxel, tuple(shape.tolist()))
    some = int(rng.integers(1, len(cameras) + 1))
    for rule in ((len(cameras), 0), (some, 0), (some, int(rng.integers(1, 4)))):
        hull, expected = carve(cameras, masks, grid, *rule), brute_force(cameras, masks, grid, *rule)
        assert np.array_equal(dense(hull), expected)
        assert hull.count == expected.sum()


def test_many_views_and_any_thread_count_give_the_same_voxels(monkeypatch):
    cameras, grid = ring(72, size=(90, 120), focal=225), Grid.from_bounds(BOUNDS, 7)
    masks = draw_all(cameras, bead_plant(stalk=9)[::3])
    found = []
    for threads in "1", "3":
        monkeypatch.setenv("PHYTOSCAN_THREADS", threads)
        found.append(carve(cameras, masks, grid))
    assert np.array_equal(found[0].indices(), found[1].indices())
    assert found[0].count > 300
    assert np.array_equal(dense(carve(cameras, masks, grid, 50, 22)), brute_force(cameras, masks, grid, 50, 22))
    assert np.array_equal(dense(found[0]), brute_force(cameras, masks, grid, 72))


def test_a_lens_does_not_fold_distant_voxels_into_its_frame():
    camera = camera_at("wide", (0, -100, 0), (0, 0, 0), (100, 100), 100, distortion=[-0.3])
    hull = carve([camera], [np.ones((100, 100), bool)], Grid.from_bounds([-400, 0, -2, 400, 4, 2], 4))
    assert 40 < np.abs(hull.grid.centres(hull.indices())[:, 0]).max() < 60


def test_memory_follows_the_plant_and_not_the_volume():
    cameras = ring()
    masks = draw_all(cameras, bead_plant())
    small, vast = (carve(cameras, masks, Grid.from_bounds([-side] * 3 + [side] * 3, 2)) for side in (512, 3072))
    assert vast.count == small.count > 10_000
    assert vast.rows.nbytes == small.rows.nbytes


@pytest.mark.parametrize(("voxel", "message"), [(0.001, "the limit is"), (1e-300, "the limit is"), (5000, "no voxel")])
def test_an_absurd_grid_is_refused(voxel, message):
    with pytest.raises(InputError, match=message):
        Grid.from_bounds(BOUNDS, voxel)


def test_a_hull_too_large_to_hold_is_refused(monkeypatch):
    monkeypatch.setattr(carving, "MAX_CHUNKS", 100)
    with pytest.raises(InputError, match="too large"):
        carve(ring(3), [np.ones((480, 360), bool)] * 3, Grid.from_bounds(BOUNDS, 2))


@pytest.mark.parametrize("cameras", [ring(15), ring(4), ring(24)[:5], ring(8, focal=20_000)], ids=len)
def test_the_derived_volume_holds_all_that_enough_cameras_see(cameras):
    shared = find_shared_volume(cameras)
    middle, size = shared.bounds.mean(axis=0), np.ptp(shared.bounds, axis=0)
    grid = Grid.from_bounds([middle - size, middle + size], size.max() / 40)
    seen = grid.centres(carve(cameras, [np.ones(c.shape, bool) for c in cameras], grid, shared.quorum).indices())
    seen = seen[np.abs(seen - (0, 0, 250)).max(axis=1) < 1200]
    assert (seen > shared.bounds[0]).all()
    assert (seen < shared.bounds[1]).all()
    assert (np.ptp(seen, axis=0) > 0.6 * size).all()


def test_inverted_poses_are_named():
    cameras = [replace(c, camera_from_world=np.diag([-1, 1, -1, 1]) @ c.camera_from_world) for c in ring()]
    with pytest.raises(InputError, match="inverted"):
        find_shared_volume(cameras)


@given(seeds)
def test_packed_masks_grow_and_sample_like_plain_ones(seed):
    rng = np.random.default_rng(seed)
    mask, radius = rng.random(rng.integers(1, 100, 2)) < 0.01, int(rng.integers(0, 40))
    packed = pack_masks([mask])
    grown = np.unpackbits(grow_masks(packed, [radius]).words(0).view(np.uint8), axis=1, bitorder="little")
    assert np.array_equal(grown[: len(mask), : mask.shape[1]], ndimage.maximum_filter(mask, 2 * radius + 1))
    columns, rows = pick_pixels(packed.words(0), 20).T
    assert len(rows) == min(20, packed.count(0)) == min(20, mask.sum())
    assert mask[rows, columns].all()


def test_voxels_can_be_added_found_and_numbered():
    first, second = np.random.default_rng(0).integers(0, 40, (2, 500, 3))
    hull = Hull.empty(Grid((0, 0, 0), 1, (40, 40, 40))).with_voxels(first).with_voxels(second)
    assert hull.count == len(np.unique(np.vstack([first, second]), axis=0))
    assert np.array_equal(hull.indices()[hull.numbers(second)], second)
    assert np.array_equal(hull.contains(np.indices((40, 40, 40)).reshape(3, -1).T), dense(hull).ravel())
