"""Where a blade ends on its flat map, and the triangles inside that outline."""

from typing import NamedTuple

import cv2
import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.traits.surfaces.spline import box


class Chart(NamedTuple):
    """A square grid on a flat map: `shape` nodes, `step` mm apart from `corner` (2,)."""

    corner: np.ndarray
    step: float
    shape: tuple[int, int]

    @classmethod
    def round(cls, flat: np.ndarray, step: float, border: float) -> "Chart":
        """The grid that holds the places `flat` (N, 2) in its middle, with `border` mm to spare."""
        low, sides = box(flat, np.ones(len(flat)))
        steps = np.ceil((sides + 2 * border) / step)
        return cls(low + (sides - step * steps) / 2, step, (int(steps[0]) + 1, int(steps[1]) + 1))

    def in_steps(self, flat: np.ndarray) -> np.ndarray:
        return (flat - self.corner) / self.step

    def in_mm(self, places: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(places) * self.step + self.corner


@kernel
def gaps_to_points(places: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """(rows, columns) each node's distance from the nearest of `places` (N, 2), all in steps of the grid."""
    squared, nearest = np.full((rows, columns), np.inf), np.full((rows, columns, 2), np.inf)
    for n in range(len(places)):
        u, v = places[n, 0], places[n, 1]
        for i in range(int(u), int(u) + 2):
            for j in range(int(v), int(v) + 2):
                if (u - i) ** 2 + (v - j) ** 2 < squared[i, j]:
                    squared[i, j], nearest[i, j, 0], nearest[i, j, 1] = (u - i) ** 2 + (v - j) ** 2, u, v
    for down, right in ((1, 1), (-1, -1), (1, -1), (-1, 1)):
        for i in range(0, rows, 1) if down > 0 else range(rows - 1, -1, -1):
            for j in range(0, columns, 1) if right > 0 else range(columns - 1, -1, -1):
                for a, b in ((i - down, j), (i, j - right)):
                    if 0 <= a < rows and 0 <= b < columns:
                        u, v = nearest[a, b, 0], nearest[a, b, 1]
                        if (u - i) ** 2 + (v - j) ** 2 < squared[i, j]:
                            squared[i, j], nearest[i, j, 0], nearest[i, j, 1] = (u - i) ** 2 + (v - j) ** 2, u, v
    return np.sqrt(squared)


def depth_inside(gaps: np.ndarray, radius: float, fill: bool, deepest: int) -> np.ndarray:
    """How far each node lies inside the outline that a disc of `radius` draws as it rolls round the points.

    `gaps` is from `gaps_to_points`, and all lengths are steps. Outside is negative, and nothing is over `deepest`.
    With `fill`, enclosed holes count as inside.
    """
    free = gaps >= radius
    free[0] = free[-1] = free[:, 0] = free[:, -1] = True
    if fill:
        region = cv2.connectedComponents(free.view(np.uint8), connectivity=4)[1]
        free = region == region[0, 0]
    return _depth(gaps, free, deepest)


@kernel(fastmath=True)
def _depth(gaps: np.ndarray, free: np.ndarray, deepest: int) -> np.ndarray:
    """Each free node is the centre of an empty disc. Only those beside a node that is not free shape the outline."""
    rows, columns = gaps.shape
    depth = np.empty((rows, columns), np.float32)
    for i in range(rows):
        for j in range(columns):
            depth[i, j] = -gaps[i, j] if free[i, j] else deepest
    for i in range(rows):
        for j in range(columns):
            up, down, left, right = max(i - 1, 0), min(i + 1, rows - 1), max(j - 1, 0), min(j + 1, columns - 1)
            if free[i, j] and not (free[up, j] and free[down, j] and free[i, left] and free[i, right]):
                gap, reach = np.float32(gaps[i, j]), int(gaps[i, j]) + deepest
                for a in range(max(i - reach, 0), min(i + reach + 1, rows)):
                    for b in range(max(j - reach, 0), min(j + reach + 1, columns)):
                        at = np.uint64(a), np.uint64(b)
                        depth[at] = min(depth[at], np.sqrt(np.float32((a - i) ** 2 + (b - j) ** 2)) - gap)
    return depth


@kernel
def triangulate(depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places (V, 2) in steps, and triangles (F, 3), of the part of a grid where `depth` is above zero."""
    rows, columns = depth.shape
    # A node has three possible vertices: itself, and the outline's crossing of its edge down and of its edge right.
    vertex = np.full((rows, columns, 3), -1, np.int32)
    places, faces = np.empty((3 * rows * columns, 2)), np.empty((4 * rows * columns, 3), np.int32)
    count = 0
    for i in range(rows):
        for j in range(columns):
            if depth[i, j] > 0:
                vertex[i, j, 0], places[count, 0], places[count, 1] = count, i, j
                count += 1
            for kind, a, b in ((1, i + 1, j), (2, i, j + 1)):
                if a < rows and b < columns and (depth[i, j] > 0) != (depth[a, b] > 0):
                    share = min(max(depth[i, j] / (depth[i, j] - depth[a, b]), 0.01), 0.99)
                    vertex[i, j, kind] = count
                    places[count, 0], places[count, 1] = i + share * (a - i), j + share * (b - j)
                    count += 1
    made = 0
    for i in range(rows - 1):
        for j in range(columns - 1):
            first = last = -1
            for a, b, kind in ((0, 0, 0), (0, 0, 1), (1, 0, 0), (1, 0, 2), (1, 1, 0), (0, 1, 1), (0, 1, 0), (0, 0, 2)):
                corner = vertex[i + a, j + b, kind]
                if corner < 0:
                    continue
                if first < 0:
                    first = corner
                    continue
                if last >= 0:
                    faces[made, 0], faces[made, 1], faces[made, 2] = first, last, corner
                    made += 1
                last = corner
    return places[:count], faces[:made]


def without_scraps(depth: np.ndarray, least: float) -> np.ndarray:
    """`depth`, with every island that is smaller than the share `least` of the largest put outside."""
    count, island = cv2.connectedComponents((depth > 0).view(np.uint8), connectivity=4)
    if count < 3:
        return depth
    sizes = np.bincount(island.ravel())
    return np.where(
        (island > 0) & (sizes.take(np.asarray(island, np.int32)) < least * sizes[1:].max()), np.float32(-1), depth
    )
