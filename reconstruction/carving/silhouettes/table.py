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
_INK = 0.5  # Of its brightness. Darker marks cannot be told from a black pot by their colour.
_RARE_COLOUR = 1e-4  # A share of its pixels: noise.
_CLEARLY_GREEN = 1.15  # Green light from a wall tints a table by less.
_FOOT_MM = 25.0  # The height at which a pot's width is taken, clear of the heaps that a hull leaves on ink.
_TAPER = 1.4  # How much wider than there a pot may be at its rim.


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

    def _near_rim(self, view: SmallView) -> tuple[np.ndarray, float]:
        """(h, w) bool on the part of the table that nothing stands before, and the brightness below which is ink."""
        rim = self.picture(view) & ~self.picture(view, _INNER)
        if not len(rows := np.flatnonzero(rim.any(axis=1))):
            return rim, 0.0
        rim[: rows[len(rows) // 2]] = False
        return rim, _INK * float(np.quantile(view.pixels[rim].max(axis=1), 0.75))

    def colours(self, view: SmallView) -> np.ndarray:
        """Bool for each bin: the table's colours in a view, apart from ink and from what may be a leaf."""
        rim, ink = self._near_rim(view)
        plain = (view.pixels[rim].max(axis=1) >= ink) & ~is_leafy(view.pixels[rim], _CLEARLY_GREEN)
        return shares(view.bins[rim][plain]) > _RARE_COLOUR

    def pot(self, points: np.ndarray) -> np.ndarray:
        """Those of a hull's surface points (N, 3) that lie over the pot's foot, or not much further out."""
        offsets = points - self.centre
        inner = np.linalg.norm(offsets[:, :2], axis=1) < _INNER * self.radius
        foot = points[inner & (np.abs(offsets[:, 2] - _FOOT_MM) < _LAYER_MM), :2]
        if not len(foot):
            return points[:0]
        middle = np.median(foot, axis=0)
        widest = _TAPER * np.median(np.linalg.norm(foot - middle, axis=1))
        return points[np.linalg.norm(points[:, :2] - middle, axis=1) < widest]

    def erase_ink(self, mask: np.ndarray, image: np.ndarray, view: SmallView, pot: np.ndarray) -> None:
        """Clear, in a photograph's silhouette, the dark pixels that lie on the table and beside the `pot` (N, 3)."""
        beside = (self.picture(view, 1.05) & ~view.drawn(pot)).view(np.uint8)
        at = np.flatnonzero(mask & cv2.resize(beside, mask.shape[::-1], interpolation=cv2.INTER_NEAREST).view(bool))
        pixels = image.reshape(-1, 3)[at]
        mask.flat[at[(pixels.max(axis=1, initial=0) < self._near_rim(view)[1]) & ~is_leafy(pixels)]] = False


def find_table(points: np.ndarray, floor: float) -> Table | None:
    """The table at z = `floor`, if the surface points (N, 3) of a hull hold one.

    Cameras that look down leave a cone on a table or a mat, where a pot would rise straight.
    """
    heights = points[:, 2] - floor
    if not len(points) or heights.min() > _LAYER_MM:
        return None
    centre, radius = cv2.minEnclosingCircle(np.ascontiguousarray(points[heights <= _LAYER_MM, :2]))
    ring = np.linalg.norm(points[np.abs(heights - _CONE_HEIGHT * radius) < _LAYER_MM, :2] - centre, axis=1)
    is_cone = radius > _SMALLEST_MM and (not len(ring) or np.median(ring) < _INNER * radius)
    return Table(np.array([*centre, floor]), radius) if is_cone else None
