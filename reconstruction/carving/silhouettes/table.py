"""The turntable's top or the printed mat under a pot. It holds together in 3D, and is backdrop all the same."""

from dataclasses import dataclass

import cv2
import numpy as np

from phytoscan.reconstruction.carving.silhouettes.colour_tables import is_leafy, shares
from phytoscan.reconstruction.carving.silhouettes.small_views import SmallView

_LAYER_MM = 4.0  # A coarse voxel or so.
_SMALLEST_MM = 40.0  # Of radius.
_INNER = 0.75  # Of the table's radius. No pot reaches further out.
_CONE_HEIGHT = 1 / 3  # Of its radius: where the cone over it has narrowed, for cameras up to 50 degrees above.
_SHADE = 0.5  # Of its brightness. What is darker cannot be told from a black pot or a shaded leaf.
_RARE_COLOUR = 1e-4  # A share of its pixels: noise.
_CLEARLY_GREEN = 1.15  # Green light from a wall tints a table by less.
_CELLS = 8  # Along a radius, in which the table's surface is looked for.
_LEAST_FILLED = 0.45  # Of its circle. A sheet of paper fills 0.6, and a pot with a leaf on the floor much less.
_LIT = 0.75  # The quantile of the rim's brightness that lies in no shadow.


@dataclass(frozen=True, eq=False)
class Table:
    """A flat disc of `radius` mm about `centre` (3,), or the disc round a mat."""

    centre: np.ndarray
    radius: float

    def picture(self, view: SmallView, share: float = 1.0) -> np.ndarray:
        """(h, w) bool: where a view shows the table, out to a `share` of its radius, or would but for the plant."""
        turns = np.linspace(0, 2 * np.pi, 120)
        circle = np.column_stack([np.cos(turns), np.sin(turns), np.zeros_like(turns)])
        return ~view.beside(self.centre + share * self.radius * circle)

    def colours(self, view: SmallView) -> np.ndarray:
        """Bool for each bin: the colours of the table's near rim, before which nothing stands but a leaf."""
        rim = self.picture(view) & ~self.picture(view, _INNER)
        rows = np.flatnonzero(rim.any(axis=1))
        rim[: rows[len(rows) // 2] if len(rows) else None] = False
        pixels = view.pixels[rim]
        light = pixels.max(axis=1, initial=0)
        plain = (light >= _SHADE * np.quantile(light, _LIT)) if len(light) else light > 0
        return shares(view.bins[rim][plain & ~is_leafy(pixels, _CLEARLY_GREEN)]) > _RARE_COLOUR

    def within_rim(self, points: np.ndarray) -> np.ndarray:
        """Those of the points (N, 3) that may be a pot's."""
        return points[np.linalg.norm(points[:, :2] - self.centre[:2], axis=1) < _INNER * self.radius]


def find_table(points: np.ndarray, floor: float) -> Table | None:
    """The table at z = `floor`, if the surface points (N, 3) of a hull hold one.

    Cameras that look down leave a cone on a table or a mat, where a pot would rise straight.
    """
    heights = points[:, 2] - floor
    if not len(points) or heights.min() > _LAYER_MM:
        return None
    lowest = np.ascontiguousarray(points[heights <= _LAYER_MM, :2])
    centre, radius = cv2.minEnclosingCircle(lowest)
    if radius < _SMALLEST_MM:
        return None
    filled = len(np.unique(np.floor(lowest * _CELLS / radius), axis=0)) / (np.pi * _CELLS**2)
    ring = np.linalg.norm(points[np.abs(heights - _CONE_HEIGHT * radius) < _LAYER_MM, :2] - centre, axis=1)
    narrows = not len(ring) or np.median(ring) < _INNER * radius
    return Table(np.array([*centre, floor]), radius) if narrows and filled > _LEAST_FILLED else None
