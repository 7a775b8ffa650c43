"""Which points of a carved cloud are cut off, or were carved by too few views, because they leave the pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.reconstruction.carving.volume import MANY_VIEWS, Grid, quorum_of
from phytoscan.reconstruction.views.lens_table import count_views

WHOLE, OUT_OF_FRAME, CUT = range(3)

_POT_SHARE = 0.15  # Of the height that the cameras see: the bottom, where the pot always leaves the frames.
_SAMPLE = 20_000  # Points that are enough to tell whether any part is clipped.
_NEAR_SAMPLES = 4  # On either side of a clipped point of the sample.
_STEP = 1.5  # Voxels along a normal: just outside the hull.
_DETAIL_SHARE = 0.2  # Of what the usual view holds. A view that holds less shows some detail, or something else.
_ROD_RADIUS_MM = 10.0  # The most that a stick's hull measures, where few views see it.
_ROD_LENGTH_MM = 20.0  # Of what lies below the clipped part, which must be as straight and as bare.
_GREEN = 1.05  # A shoot is greener than this, against both red and blue.


@dataclass(frozen=True, eq=False)
class Clipping:
    """`level` (N,) uint8 of each point, the views whose `frames` the plant leaves, and whether the `volume` cuts it."""

    level: np.ndarray
    frames: list[str]
    volume: bool


def _pot_height(cameras: Sequence[Camera], middle: np.ndarray) -> float:
    reach = max(np.linalg.norm(camera.centre - middle) for camera in cameras)
    axis = middle + np.linspace(-reach, reach, 401)[:, None] * [0, 0, 1]
    counts = count_views(cameras, axis)
    heights = axis[counts >= quorum_of(counts.max()), 2]
    return float(heights[0] + _POT_SHARE * np.ptp(heights))


def _outside(grid: Grid, points: np.ndarray) -> np.ndarray:
    """(N,) bool: beyond a side or the top of the volume."""
    lower, upper = grid.bounds + np.array([[-0.5], [0.5]]) * grid.voxel
    x, y, z = points.T
    return (x < lower[0]) | (x > upper[0]) | (y < lower[1]) | (y > upper[1]) | (z > upper[2])


def find_clipping(
    cameras: Sequence[Camera], grid: Grid, xyz: np.ndarray, normals: np.ndarray, quorum: int
) -> Clipping | None:
    """How the surface (N, 3) of a hull is clipped, if it is. `quorum` views had to see each of its voxels."""
    stride = len(xyz) // _SAMPLE + 1
    sample = xyz[::stride] + _STEP * grid.voxel * normals[::stride]
    pot = _pot_height(cameras, sample.mean(axis=0, dtype=float))
    above = sample[:, 2] > pot
    framed = np.array([count_views([camera], sample[above]).sum() for camera in cameras])
    whole = framed >= _DETAIL_SHARE * np.median(framed)
    wide = [camera for camera, shows in zip(cameras, whole, strict=True) if shows]
    # So many views carve a part well enough, though others lose it.
    enough = min(len(wide), max(MANY_VIEWS, quorum))
    cut, short = above & _outside(grid, sample), above & (count_views(wide, sample) < enough)
    if not (cut | short).any():
        return None
    # Points that follow each other lie close together, so only those near a clipped one of the sample are tested.
    nearby = np.convolve(cut | short, np.ones(2 * _NEAR_SAMPLES + 1))[_NEAR_SAMPLES:-_NEAR_SAMPLES] > 0
    suspects = np.flatnonzero(np.repeat(nearby, stride)[: len(xyz)])
    beyond = xyz[suspects] + _STEP * grid.voxel * normals[suspects]
    seeing = count_views(wide, beyond)
    others = count_views([camera for camera in cameras if camera not in wide], beyond)
    level = np.zeros(len(xyz), np.uint8)
    level[suspects] = np.select(
        [beyond[:, 2] <= pot, _outside(grid, beyond) | (seeing + others < quorum), seeing < enough],
        [WHOLE, CUT, OUT_OF_FRAME],
    )
    left = np.flatnonzero(whole & (framed < above.sum()) & short.any())
    return Clipping(level, [cameras[view].name for view in left.tolist()], bool(cut.any()))


def is_bare_stick(xyz: np.ndarray, colour: np.ndarray, clipped: np.ndarray) -> bool:
    """Whether the `clipped` (N,) points are all the top of one upright, straight rod that is not green."""
    top = xyz[clipped].astype(float)
    red, green, blue = np.median(colour[clipped], axis=0)
    if green > _GREEN * max(red, blue):
        return False
    foot = top[top[:, 2].argmin()]
    below = xyz[(xyz[:, 2] > foot[2] - _ROD_LENGTH_MM) & ~clipped]
    rod = np.vstack([top, below[np.linalg.norm(below[:, :2] - foot[:2], axis=1) < 3 * _ROD_RADIUS_MM]])
    heights = np.column_stack([rod[:, 2] - foot[2], np.ones(len(rod))])
    line = np.linalg.lstsq(heights, rod[:, :2], rcond=None)[0]
    return bool(np.linalg.norm(rod[:, :2] - heights @ line, axis=1).max() < _ROD_RADIUS_MM)
