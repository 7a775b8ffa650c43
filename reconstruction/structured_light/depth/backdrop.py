"""Telling the plant from the table that it stands on, and from whatever stands still around it."""

from dataclasses import dataclass

import cv2
import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.geometry import transform_points, unit
from phytoscan.reconstruction.structured_light.depth.range_image import RangeImage

_BLOCKS = 30_000  # Pixels to which the depth maps are thinned.
_SLICE = 10.0  # mm of height that share a reach.
_MARGIN = 3.0  # mm that are cut in front of the backdrop, for its noise.
_TABLE_ERROR = 1.5  # mm by which a real table may lie above its calibrated surface.
_SQUARE = 0.4  # mm: the grid on which a stem's foot is tied to the stem above it.
_CLEARANCE = 0.1  # mm above the table, beyond the noise, from which a stem's foot is kept.
_UPRIGHT = 0.6  # The most that a wall's normal points upwards.
_LEAST_LEVER = 0.1  # Of the distance from the axis. A surface with less faces outwards, and slides along itself.
_SMALLEST_PART = 40  # Thinned pixels. Less stands still by chance.
_TELLING_SHARE = 0.4  # Of a still part's pixels: those that turning would have moved.


@dataclass(frozen=True, eq=False)
class Backdrop:
    """`reach` (k,): how far from the axis, in mm, the nearest still thing is in each slice of height; inf if none."""

    reach: np.ndarray

    def keeps(self, surfels: np.ndarray, noise: float) -> np.ndarray:
        """(N,) bool: the surfels, in the table's frame and with `noise` mm, that are neither table nor backdrop."""
        x, y, z, upward = surfels[:, 0], surfels[:, 1], surfels[:, 2], surfels[:, 5]
        top = _TABLE_ERROR + 3 * noise
        kept = z > top
        # Near the surface only an upright wall with more of itself above is kept, so that a stem keeps its foot.
        foot = np.flatnonzero(~kept & (z > _CLEARANCE + 2 * noise) & (upward < _UPRIGHT))
        kept[foot] = _beneath(surfels[foot], surfels[kept & (z < 2 * top)])
        if np.isfinite(self.reach).any():
            kept &= np.hypot(x, y) < self.reach.take((z / _SLICE).astype(int), mode="clip")
        return kept


def _beneath(points: np.ndarray, above: np.ndarray) -> np.ndarray:
    """(N,) bool: the points whose square of the table is, or touches, one that has a point `above`."""
    here, there = (np.floor(some[:, :2] / _SQUARE).astype(int) @ [1 << 24, 1] for some in (points, above))
    return np.isin(here, np.unique(there)[:, None] + np.add.outer([-1 << 24, 0, 1 << 24], [-1, 0, 1]).ravel())


def find_backdrop(images: list[RangeImage], turn: float, camera: Camera, table_from_camera: np.ndarray) -> Backdrop:
    """Find what stayed put in the first stops, at least `turn` degrees apart, though turning would have moved it.

    A pot on the axis looks still too, but turning slides it along itself, and so it is not backdrop.
    """
    step = max(1, int(np.sqrt(images[0].depth.size / _BLOCKS)))
    depths = np.array([image.depth[::step, ::step] for image in images])
    tolerance = images[0].spacing + 5 * images[0].noise
    depth = np.fmax.reduce(depths)
    pixels = np.stack(np.meshgrid(*(np.arange(0, side, step) for side in camera.size)), axis=-1)
    rays = np.dstack([camera.normalise(pixels), np.ones_like(depth)])
    points = transform_points(table_from_camera, rays * depth[..., None])
    still = (np.sum(depth - depths < tolerance, axis=0) >= 2) & (points[..., 2] > _MARGIN)
    normals = unit(np.cross(*np.gradient(points, axis=(0, 1))))
    lever = np.abs(points[..., 0] * normals[..., 1] - points[..., 1] * normals[..., 0])
    radius = np.hypot(points[..., 0], points[..., 1])
    telling = (lever * np.radians(turn) > 3 * tolerance) & (lever > _LEAST_LEVER * radius)
    solid = cv2.morphologyEx(still.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    parts = cv2.connectedComponents(solid)[1].astype(int)
    sizes, votes = np.bincount(parts.ravel()), np.bincount(parts.ravel(), telling.ravel())
    fixed = ((sizes >= _SMALLEST_PART) & (votes > _TELLING_SHARE * sizes))[parts] & (parts > 0)
    slices = (points[fixed][:, 2] / _SLICE).astype(int)
    reach = np.full(slices.max(initial=0) + 4, np.inf)
    for shift in range(-2, 3):
        np.minimum.at(reach, np.maximum(slices + shift, 0), radius[fixed] - _MARGIN)
    return Backdrop(reach)
