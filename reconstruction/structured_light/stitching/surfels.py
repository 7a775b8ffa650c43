"""Oriented, weighted points, and what is done to them on a grid of cells: merging and matching.

Surfels are one (N, 7) float32 array: position in millimetres, unit normal, and a weight that is larger the more
precisely the point was measured.
"""

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.numba_internals import allocation_free, inlined
from phytoscan.core.spatial.grid import FACE_OFFSET, REACH_CELLS, cell_key, row_key
from phytoscan.core.threads import parallel_ranges

XYZ, NORMAL, WEIGHT = np.s_[:, :3], np.s_[:, 3:6], np.s_[:, 6]

_OPPOSED = -0.3  # The cosine between two normals that belong to the two faces of a leaf.
_ALIKE = 0.5  # The cosine between two normals that may belong to the same surface.


@inlined
def first_from(keys: np.ndarray, key: int) -> int:
    """The index of the first of the sorted keys that is not below `key`."""
    low, size = 0, len(keys)
    while size > 1:
        half = size >> 1
        low += half if keys[low + half - 1] < key else 0
        size -= half
    return low + (keys[low] < key)


@allocation_free
def _keys(start: int, stop: int, points: np.ndarray, cell: float, keys: np.ndarray) -> None:
    for i in range(start, stop):
        keys[i] = cell_key(points, i, cell)


@allocation_free
def _move(start: int, stop: int, points: np.ndarray, pose: np.ndarray, out: np.ndarray) -> None:
    for i in range(start, stop):
        for axis in range(3):
            a, b, c = pose[axis, 0], pose[axis, 1], pose[axis, 2]
            out[i, axis] = a * points[i, 0] + b * points[i, 1] + c * points[i, 2] + pose[axis, 3]
            out[i, 3 + axis] = a * points[i, 3] + b * points[i, 4] + c * points[i, 5]
        out[i, 6] = points[i, 6]


@allocation_free
def _merge(keys: np.ndarray, order: np.ndarray, points: np.ndarray, sums: np.ndarray, out: np.ndarray) -> int:
    count = lead = 0
    for at in range(len(order)):
        i = order[at]
        if at == 0 or keys[at] != keys[at - 1]:
            lead = i
        # The two faces of a leaf can share a cell.
        side = int(
            points[i, 3] * points[lead, 3] + points[i, 4] * points[lead, 4] + points[i, 5] * points[lead, 5] < _OPPOSED
        )
        for column in range(6):
            sums[side, column] += np.float64(points[i, 6]) * points[i, column]
        sums[side, 6] += points[i, 6]
        if at + 1 == len(order) or keys[at + 1] != keys[at]:
            for side in range(2):
                if sums[side, 6] > 0:
                    length = np.sqrt(sums[side, 3] ** 2 + sums[side, 4] ** 2 + sums[side, 5] ** 2) + 1e-30
                    for axis in range(3):
                        out[count, axis] = sums[side, axis] / sums[side, 6]
                        out[count, 3 + axis] = sums[side, 3 + axis] / length
                    out[count, 6] = sums[side, 6]
                    count += 1
                    for column in range(7):
                        sums[side, column] = 0
    return count


@allocation_free
def _nearest(
    start: int, stop: int, keys: np.ndarray, points: np.ndarray, cell: float, queries: np.ndarray, found: np.ndarray
) -> None:
    for i in range(start, stop):
        key, least = cell_key(queries, i, cell), np.float32(cell * cell)
        x, y = (queries[i, 0] / cell + FACE_OFFSET) % 1, (queries[i, 1] / cell + FACE_OFFSET) % 1
        for row in (4, 3, 5, 1, 7, 0, 2, 6, 8):
            # The query's own row comes first, and most often rules the others out.
            if ((y, 0.0, 1 - y)[row % 3] ** 2 + (x, 0.0, 1 - x)[row // 3] ** 2) * cell * cell >= least:
                continue
            middle = row_key(key, row)
            j = first_from(keys, middle - 1)
            while j < len(keys) and keys[j] <= middle + 1:
                apart = facing = np.float32(0)
                for axis in range(3):
                    apart += (points[j, axis] - queries[i, axis]) ** 2
                    facing += points[j, 3 + axis] * queries[i, 3 + axis]
                if apart < least and facing > _ALIKE:
                    found[i], least = j, apart
                j += 1


def _sorted_keys(surfels: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    keys = np.empty(len(surfels), np.int64)
    parallel_ranges(_keys, len(keys), surfels, float(cell), keys, grain=100_000)
    order = np.argsort(keys)
    keys = keys[order]
    if len(keys) and max(surfels[:: 1 + len(keys) // 1000, :3].max(), -surfels[0, :3].min()) > cell * REACH_CELLS:
        raise InputError(f"the points lie too far from the origin for a spacing of {cell:.3g} mm")
    return keys, order


def moved(surfels: np.ndarray, new_from_old: np.ndarray) -> np.ndarray:
    """A copy in another frame."""
    out = np.empty(surfels.shape, np.float32)
    pose = np.array(new_from_old, float, order="C")
    parallel_ranges(_move, len(out), np.ascontiguousarray(surfels), pose, out, grain=100_000)
    return out


def merge(surfels: np.ndarray, voxel: float) -> np.ndarray:
    """The weighted mean of each voxel's surfels; of those facing each way, if they face opposite ways."""
    out = np.empty_like(surfels)
    return out[: _merge(*_sorted_keys(surfels, voxel), surfels, np.zeros((2, 7)), out)].copy()


class Neighbours:
    """Surfels sorted into cells, to find those within `radius` mm. `surfels` holds them in their new `order`."""

    def __init__(self, surfels: np.ndarray, radius: float) -> None:
        self.radius = float(radius)
        self.keys, self.order = _sorted_keys(surfels, radius)
        self.surfels = surfels.take(self.order, axis=0)

    def nearest(self, queries: np.ndarray) -> np.ndarray:
        """(M,) index of the nearest surfel that faces within 60 degrees of each query (M, 7); -1 if there is none."""
        found = np.full(len(queries), -1)
        if len(self.keys):
            arguments = (self.keys, self.surfels, self.radius, np.ascontiguousarray(queries), found)
            parallel_ranges(_nearest, len(found), *arguments, grain=5000)
        return found

    def heights(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the queries that have a neighbour, and how far each lies above its surface, in mm."""
        found = self.nearest(queries)
        matched = np.flatnonzero(found >= 0)
        here, there = queries[matched], self.surfels[found[matched]]
        return matched, np.einsum("nd,nd->n", here[XYZ] - there[XYZ], here[NORMAL] + there[NORMAL]) / 2
