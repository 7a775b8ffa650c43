"""Branching skeletons, from the rings of points that lie equally far along a plant."""

from dataclasses import dataclass

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.graphs import Edges, components
from phytoscan.core.spatial.paths import Paths, last_of


@dataclass(frozen=True, eq=False)
class Skeleton:
    """A rooted tree of K points, parents before children; each point and its parent bound a cylinder.

    - `points` (K, 3) and `radii` (K,) in mm; `parents` (K,), -1 at the root.
    - `orders` (K,): 0 on the main stem, 1 on petioles and rachises, 2 on their branches, and so on.
    - `leaves` (K,): the rank of the leaf, or 0. `bridged` (K,): no data lies between the point and its parent.
    """

    points: np.ndarray
    radii: np.ndarray
    parents: np.ndarray
    orders: np.ndarray
    leaves: np.ndarray
    bridged: np.ndarray


@dataclass(frozen=True, eq=False)
class Rings:
    """K rings: `centres` (K, 3), `radii`, `counts` and `parents` (-1 at a root), and each point's `ring` or -1."""

    centres: np.ndarray
    radii: np.ndarray
    counts: np.ndarray
    parents: np.ndarray
    ring: np.ndarray

    def axes(self) -> list[np.ndarray]:
        """Split the forest into unbranched runs of rings, parents first. At a fork the longest way goes on."""
        parents = self.parents.tolist()
        steps = np.linalg.norm(self.centres - self.centres[self.parents], axis=1).tolist()
        reach, heir = [0.0] * len(parents), [-1] * len(parents)
        for child in reversed(range(len(parents))):
            parent = parents[child]
            if parent >= 0 and reach[child] + steps[child] >= reach[parent]:
                reach[parent], heir[parent] = reach[child] + steps[child], child
        axes = []
        for first, parent in enumerate(parents):
            if parent < 0 or heir[parent] != first:
                axis = [first]
                while heir[axis[-1]] >= 0:
                    axis.append(heir[axis[-1]])
                axes.append(np.array(axis))
        return axes


def find_rings(points: np.ndarray, edges: Edges, paths: Paths, step: float) -> Rings:
    """Cut `points` (N, 3) into connected bands of path cost, `step` wide.

    `paths` may pass through further vertices, numbered from N, which carry a branch across a gap but join no ring.
    """
    count = len(points)
    cost = paths.cost[:count]
    reached = np.flatnonzero(np.isfinite(cost))
    reached = reached[np.argsort(cost[reached], kind="stable")]
    level = np.full(count, -1.0)
    level[reached] = np.floor(cost[reached] / step)
    band = components(count, edges.where(level[edges.a] == level[edges.b]))
    first = reached[np.sort(np.unique(band[reached], return_index=True)[1])]
    number = np.full(count, -1)
    number[band[first]] = np.arange(len(first))
    ring = np.where(level >= 0, number[band], -1)

    anchor = last_of(paths.previous, (np.arange(len(paths.previous)) < count) | (paths.previous < 0))
    before = paths.previous[first]
    parents = np.where(before >= 0, np.append(ring, -1)[np.minimum(anchor[before], count)], -1)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(ring[reached], values, len(first)) / counts

    counts = np.bincount(ring[reached], minlength=len(first))
    centres = np.column_stack([mean(column) for column in points[reached].T])
    directions = unit(centres - centres[np.where(parents >= 0, parents, np.arange(len(first)))])
    offsets = points[reached] - centres[ring[reached]]
    return Rings(
        centres, mean(np.linalg.norm(np.cross(offsets, directions[ring[reached]]), axis=1)), counts, parents, ring
    )
