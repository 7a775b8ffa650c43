"""Neighbour graphs over points, and their connected parts.

With SciPy's pairs, components or shortest paths in place of ours, finding a shoot's organs takes a tenth to a quarter
longer for each.
"""

from typing import NamedTuple

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.spatial.grid import cell_keys, row_key, thin
from phytoscan.core.spatial.sampling import search_tree

_CELLS_A_REACH = 2.5  # One point of a part in each such cell finds a gap nearly as well as all of them.


class Edges(NamedTuple):
    """Undirected edges: the indices of their two ends, and a cost each."""

    a: np.ndarray
    b: np.ndarray
    cost: np.ndarray

    def where(self, kept: np.ndarray) -> "Edges":
        return Edges(self.a.compress(kept), self.b.compress(kept), self.cost.compress(kept))

    def among(self, members: np.ndarray) -> "Edges":
        """The edges with both ends in the boolean mask `members`."""
        return self.where(members.take(self.a) & members.take(self.b))

    def weighted(self, factor: float | np.ndarray) -> "Edges":
        return Edges(self.a, self.b, self.cost * factor)

    def shifted(self, offset: int) -> "Edges":
        return Edges(self.a + offset, self.b + offset, self.cost)


def join(*parts: Edges) -> Edges:
    return Edges(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def neighbour_edges(points: np.ndarray, reach: float) -> Edges:
    """Edges, costed by length, between all `points` (N, 3) within `reach` mm of each other."""
    if not len(points):
        return _measured(points, np.empty(0, int), np.empty(0, int))
    # With points sorted by grid cell, a point's neighbours lie in nine runs, whose starts only ever move forwards.
    keys = cell_keys(points - points.min(axis=0), reach)
    order = np.argsort(keys, kind="stable")
    ordered, keys, room = points.take(order, axis=0).astype(float), keys[order], 12 * len(points)
    while True:
        a, b, cost = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
        count = _pairs(ordered, keys, order, float(reach), a, b, cost)
        if count <= room:
            return Edges(a[:count], b[:count], cost[:count])
        room = count


@kernel
def _pairs(
    points: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    reach: float,
    a: np.ndarray,
    b: np.ndarray,
    cost: np.ndarray,
) -> int:
    """Fill in as many edges as there is room for, and count them all. Five of the nine runs give each pair once."""
    count = 0
    for row in range(4, 9):
        first, shift = 0, row_key(0, row)
        for i in range(len(points)):
            while first < len(points) and (first <= i or keys[first] < keys[i] + shift - 1):
                first += 1
            j = first
            while j < len(points) and keys[j] <= keys[i] + shift + 1:
                x, y, z = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1], points[j, 2] - points[i, 2]
                if x * x + y * y + z * z <= reach * reach:
                    if count < len(a):
                        a[count], b[count], cost[count] = order[i], order[j], np.sqrt(x * x + y * y + z * z)
                    count += 1
                j += 1
    return count


def _measured(points: np.ndarray, a: np.ndarray, b: np.ndarray) -> Edges:
    return Edges(a.astype(np.int32), b.astype(np.int32), np.linalg.norm(points[a] - points[b], axis=1))


def components(count: int, edges: Edges) -> np.ndarray:
    """(count,) the connected part that each vertex is in, from 0."""
    return _unite(np.arange(count), np.asarray(edges.a, np.int32), np.asarray(edges.b, np.int32))


@kernel
def _unite(part: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Union-find in which a vertex points only to a lower one, so that one pass upwards numbers the parts."""
    for edge in range(len(a)):
        i, j = np.int64(a[edge]), np.int64(b[edge])
        while part[i] != part[j]:
            if part[i] < part[j]:
                i, j = j, i
            above, part[i] = part[i], part[j]
            i = above
    parts = 0
    for vertex in range(len(part)):
        if part[vertex] == vertex:
            part[vertex], parts = parts, parts + 1
        else:
            part[vertex] = part[part[vertex]]
    return part


def gap_edges(points: np.ndarray, part: np.ndarray, shortest: float, longest: float) -> Edges:
    """Edges, costed by length, across the gaps of up to `longest` mm between the parts (N,) of `points` (N, 3).

    The reach doubles from `shortest`, and parts once joined are not joined again, so long edges are a last resort.
    """
    found = [Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))]
    reach = shortest
    while len(part) and part.max() > 0 and reach < 2 * longest:
        cells = thin(points, reach / _CELLS_A_REACH)
        sample = np.unique(part.astype(np.int64) * len(cells.points) + cells.cell, return_index=True)[1]
        # Every such edge has an end outside the largest part.
        minor = sample[part[sample] != np.bincount(part).argmax()]
        pairs = search_tree(points[minor]).sparse_distance_matrix(
            search_tree(points[sample]), min(reach, longest), output_type="ndarray"
        )
        a, b = minor[pairs["i"]], sample[pairs["j"]]
        apart = (part[a] != part[b]) & ((a < b) | ~np.isin(b, minor))
        found.append(_measured(points, a[apart], b[apart]))
        part = components(part.max() + 1, Edges(part[a[apart]], part[b[apart]], found[-1].cost))[part]
        reach *= 2
    return join(*found)
