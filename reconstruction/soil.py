"""The soil's level, from the photographs that look into the pot.

Silhouettes cannot show it: a hull heaps a mound on every pot. But the crumbs of the soil line up between two
photographs only when both are laid on a plane at the soil's own height.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.formats.images import as_rgb8
from phytoscan.core.numba_internals import allocation_free
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.carving.carver import carve
from phytoscan.reconstruction.carving.hull import CHUNK, Hull
from phytoscan.reconstruction.carving.volume import Grid, find_shared_volume

_SIDE = 176  # Cells across the pot: about 1 mm each, the size of a crumb.
_SUBSAMPLES = 2  # Along each side of a cell, so that finer grain averages out.
_TILE = 22  # Cells along the side of a piece of soil small enough to be level.
_GRAIN = 2.0  # Cells. Anything broader is shading, which differs between views.
_GREEN = 1.06  # Foliage is greener than this, against both red and blue.
_SMALLEST_POT = 15.0  # mm of radius.
_FLARE = 0.3  # mm of radius for each mm up. A pot, or the shadow at its foot, narrows less, and its mound more.
_COARSE = 2  # Voxels of the plant's hull along each side of one that is enough to place the pot.
_OPENING = 0.88  # The share of the pot's radius that is clear of its wall.
_DEEPEST, _HIGHEST = 0.6, 0.2  # The soil's range below and above the rim, in radii of the pot.
_UNEVEN = 0.08  # How far the soil strays from its level, in radii of the pot.
_LOWEST_VIEW = 14.0  # Degrees above the rim. A flatter view sees little but the far wall.
_MOST_VIEWS = 8
_CHANCE = 3.5  # Standard deviations that the best of a tile's heights reaches by luck.
_LEAST_EVIDENCE = 20.0  # The votes that a level needs. Photographs given to the wrong cameras reach 15.


class Pot(NamedTuple):
    """The `centre` (3,) of a pot's rim, and its `radius`, in mm."""

    centre: np.ndarray
    radius: float


def find_soil(cameras: Sequence[Camera], images: Sequence[np.ndarray | None] | None, hull: Hull) -> float | None:
    """The z of the soil in mm, or None if there is no pot or two photographs do not show the same bare soil.

    `images` holds one photograph a camera, None where it is missing, and `hull` is what they carved.
    """
    pot = find_pot(hull) if images is not None else None
    if images is None or pot is None:
        return None
    views = _steep_views([(one, image) for one, image in zip(cameras, images, strict=True) if image is not None], pot)
    if len(views) < 2:
        return None
    cell = 2 * pot.radius / _SIDE
    textures = np.array(parallel_map(lambda view: _texture(*view, pot), views))
    eyes = np.array([(camera.centre - pot.centre) / cell for camera, _ in views])
    heights = np.arange(-_DEEPEST * _SIDE / 2, _HIGHEST * _SIDE / 2, 0.6)
    level = _agreed_height(_match_tiles(textures, eyes, heights), heights)
    return None if level is None else float(pot.centre[2] + level * cell)


def carve_for_pot(cameras: Sequence[Camera], masks: Sequence[np.ndarray], grid: Grid) -> Hull:
    """A coarse hull that holds the whole pot, where a strict one is cut down to the part that every camera sees."""
    coarse = Grid.from_bounds(np.ravel(grid.bounds), _COARSE * grid.voxel)
    return carve(cameras, masks, coarse, find_shared_volume(cameras).quorum)


def find_pot(hull: Hull) -> Pot | None:
    """The shoulder of the lowest thick solid in a hull, if any. Leaves are thin, so no wide circle fits in them."""
    if not len(hull.chunks):
        return None
    low, high = CHUNK * hull.chunks.min(axis=0), CHUNK * (hull.chunks.max(axis=0) + 1)
    stride = int(np.ceil((high - low)[:2].max() / 100))
    x, y = (axis.ravel() for axis in np.mgrid[low[0] : high[0] : stride, low[1] : high[1] : stride])
    rows, circles, widest = len(range(low[0], high[0], stride)), [], 0.0
    for z in range(low[2], high[2], stride):
        solid = hull.contains(np.column_stack([x, y, np.full(len(x), z)])).reshape(rows, -1)
        clearance = cv2.distanceTransform(np.pad(solid, 1).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)[1:-1, 1:-1]
        radius = (clearance.max() - 0.5) * stride * hull.grid.voxel
        widest = max(widest, radius)
        if widest > _SMALLEST_POT and radius < widest / 2:
            break
        middle = clearance.ravel() >= clearance.max() - 0.5
        circles.append((x[middle].mean(), y[middle].mean(), z, radius))
    if widest <= _SMALLEST_POT:
        return None
    shoulder = max(circles, key=lambda circle: circle[3] + _FLARE * circle[2] * hull.grid.voxel)
    *place, radius = [circle for circle in circles if circle[3] > 0.95 * shoulder[3]][-1]
    return Pot(hull.grid.centres(np.array([place]))[0].astype(float), float(radius))


def _steep_views(views: list[tuple[Camera, np.ndarray]], pot: Pot) -> list[tuple[Camera, np.ndarray]]:
    """The views that see into the pot best. Far flatter ones would only smear the grain into streaks."""
    offsets = np.array([camera.centre - pot.centre for camera, _ in views]).reshape(-1, 3)
    elevations = np.degrees(np.arctan2(offsets[:, 2], np.hypot(offsets[:, 0], offsets[:, 1])))
    second = np.sort(elevations)[-2] if len(views) > 1 else np.inf
    steep = np.flatnonzero(elevations >= max(_LOWEST_VIEW, second / 2))
    picks = np.linspace(0, len(steep), min(len(steep), _MOST_VIEWS), endpoint=False).astype(int)
    return [views[view] for view in steep[picks]]


def _texture(camera: Camera, image: np.ndarray, pot: Pot) -> np.ndarray:
    """(side, side) what shows through the pot's opening, laid on the rim's plane, with x along the rows.

    It is the grain of the brightness, scaled to the same contrast everywhere, and 0 on foliage and on the pot.
    """
    square, fine = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]), _SIDE * _SUBSAMPLES
    pixels = camera.project(pot.centre + np.pad(pot.radius * square, ((0, 0), (0, 1))))
    if not np.isfinite(pixels).all():
        return np.zeros((_SIDE, _SIDE), np.float32)
    warp = cv2.getPerspectiveTransform(pixels.astype(np.float32), ((square + 1) * fine / 2 - 0.5).astype(np.float32))
    laid = as_rgb8(cv2.warpPerspective(image, warp, (fine, fine))).astype(np.float32)
    red, green, blue = cv2.split(cv2.resize(laid, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA))
    out = np.hypot(*np.mgrid[:_SIDE, :_SIDE] - (_SIDE - 1) / 2) / (_SIDE / 2)
    brightness = red + green + blue
    bare = (green < _GREEN * np.maximum(red, blue)) & (brightness > 0) & (out < _OPENING)
    bare = cv2.erode(bare.view(np.uint8), np.ones((3, 3), np.uint8)).astype(np.float32)

    def local_mean(values: np.ndarray, reach: float) -> np.ndarray:
        return cv2.GaussianBlur(values * bare, (0, 0), reach) / (cv2.GaussianBlur(bare, (0, 0), reach) + 1e-6)

    grain = brightness - local_mean(brightness, _GRAIN)
    return grain * bare / np.sqrt(local_mean(grain**2, _GRAIN) + 0.25)


def _match_tiles(textures: np.ndarray, eyes: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """(tiles, heights) how well the views agree on each tile of the pot, if it lay at each height above the rim.

    The unit is what unrelated white noise would give. `eyes` (V, 3) and `heights` are cells from the rim's centre.
    """
    middles = np.arange(0, _SIDE - _TILE + 1, _TILE // 2) + (_TILE - _SIDE) / 2
    tiles = np.stack(np.meshgrid(middles, middles), axis=-1).reshape(-1, 1, 1, 2)
    tiles = tiles[np.linalg.norm(tiles, axis=-1).ravel() <= (_OPENING * _SIDE - _TILE) / 2]
    # Where the ray from each tile to each camera crosses the rim's plane.
    share = heights[:, None] / (heights[:, None] - eyes[:, 2])
    corners = np.rint(tiles + share[..., None] * (eyes[:, :2] - tiles) + (_SIDE - _TILE) / 2).astype(np.int32)
    scores = np.empty(corners.shape[:2], np.float32)
    _correlate(textures, corners.reshape(-1, len(eyes), 2), np.empty((3, _TILE, _TILE), np.float32), scores.reshape(-1))
    return scores


@allocation_free
def _correlate(textures: np.ndarray, corners: np.ndarray, sums: np.ndarray, scores: np.ndarray) -> None:
    """For each set of `corners` (V, 2): the products of all pairs of the tiles there, over their size by chance.

    `sums` is room for running totals: of the views so far, of their squares, and by column of both results.
    """
    for case in range(len(corners)):
        sums[:] = 0
        for view in range(len(textures)):
            left, top = corners[case, view, 0], corners[case, view, 1]
            if min(left, top) < 0 or max(left, top) > _SIDE - _TILE:
                continue
            for row in range(_TILE):
                for column in range(_TILE):
                    value = textures[view, np.uint64(top + row), np.uint64(left + column)]
                    sums[2, 0, column] += value * sums[0, row, column]
                    sums[2, 1, column] += value * value * sums[1, row, column]
                    sums[0, row, column] += value
                    sums[1, row, column] += value * value
        products, variance = 0.0, 2.0 * _TILE  # The extra variance keeps a few bare cells from counting as a match.
        for column in range(_TILE):
            products, variance = products + sums[2, 0, column], variance + sums[2, 1, column]
        scores[case] = products / variance**0.5


def _agreed_height(scores: np.ndarray, heights: np.ndarray) -> float | None:
    """The height that most tiles vote for, each by how far its best match beats luck; None without a clear majority."""
    if not scores.any():
        return None
    # Neighbouring cells are not independent, so luck is measured: a true match is never below zero.
    luck = max(1.0, float(np.sqrt(np.mean(np.square(np.append(scores[scores < 0], 0))))))
    votes, best = np.maximum(scores.max(axis=1) / luck - _CHANCE, 0), heights[scores.argmax(axis=1)]
    together = np.abs(best[:, None] - best) < _UNEVEN * _SIDE / 2
    winners = votes * together[(together @ votes).argmax()]
    if winners.sum() < max(_LEAST_EVIDENCE, votes.sum() / 2):
        return None
    return float(np.average(best, weights=winners))
