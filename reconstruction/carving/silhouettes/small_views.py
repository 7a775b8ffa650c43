"""Views at a resolution that is low enough to carve and draw a coarse hull several times over."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.reconstruction.carving.silhouettes.colour_tables import bins_of
from phytoscan.reconstruction.views.visibility import draw_depth

_SMALL_SIDE_PX = 320  # The longer side of the pictures that colours are learnt from.
_MARGIN = 0.08  # Of the frame's width: the strip at each side where backdrop is looked for first.


def grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)).view(bool)


def side_strips(width: int) -> tuple[slice, slice]:
    columns = max(1, round(_MARGIN * width))
    return slice(columns), slice(-columns, None)


@dataclass(frozen=True, eq=False)
class SmallView:
    """A view at low resolution: its `pixels` (h, w, 3), their `bins`, and the silhouette that it gave `alone`."""

    camera: Camera
    pixels: np.ndarray
    bins: np.ndarray
    alone: np.ndarray

    @classmethod
    def of(cls, camera: Camera, image: np.ndarray, silhouette: np.ndarray) -> "SmallView":
        small = camera.scaled(min(1.0, _SMALL_SIDE_PX / max(camera.size)))
        pixels, mask = (
            cv2.resize(full, small.size, interpolation=cv2.INTER_NEAREST_EXACT)
            for full in (image, silhouette.view(np.uint8))
        )
        return cls(small, pixels, bins_of(pixels), mask.view(bool))

    @cached_property
    def sides(self) -> np.ndarray:
        sides = np.zeros(self.bins.shape, bool)
        for strip in side_strips(self.camera.size[0]):
            sides[:, strip] = True
        return sides

    @property
    def open_rows(self) -> np.ndarray:
        """(h, 1) bool: the rows that are clear of whatever spans the frame, as a rail or a table does."""
        strips = side_strips(self.camera.size[0])
        left, right = (np.asarray(self.alone[:, strip].any(axis=1, keepdims=True)) for strip in strips)
        slope = len(left) // 20  # The rows by which a level rail may climb across the frame.
        return ~(grown(left, slope) & grown(right, slope))

    def drawn(self, points: np.ndarray) -> np.ndarray:
        """(h, w) bool: the pixels that the points (N, 3) of a coarse hull cover."""
        # At a spacing of nothing, each point covers 2 x 2 pixels.
        return grown(draw_depth(points, self.camera, 0.0).covered(self.camera), 1)

    def beside(self, points: np.ndarray) -> np.ndarray:
        """(h, w) bool: the pixels outside the convex outline of points (N, 3)."""
        pixels, canvas = self.camera.project(points[:: len(points) // 2000 + 1]), np.ones(self.bins.shape, np.uint8)
        if len(pixels := pixels[np.isfinite(pixels).all(axis=1)].clip(-1e4, 1e4).astype(np.int32)):
            cv2.fillConvexPoly(canvas, cv2.convexHull(pixels), 0)
        return canvas.view(bool)
