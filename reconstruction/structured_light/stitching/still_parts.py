"""Finding the walls and the floor in scans of a turning object, when neither the axis nor the scanner's place is known.

A backdrop is a surface that lies in the same place in two scans. So does a pot on the axis, but turning only slides
that along itself, which is not so of a wall about any upright axis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from phytoscan.core.spatial import sampling
from phytoscan.core.spatial.graphs import components, neighbour_edges
from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.sampling import principal_axes, search_tree
from phytoscan.core.threads import parallel_map

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

_CELL_SPACINGS = 3.0  # Scans are compared as the means of cells this wide, which calms their noise.
_MOST_CELLS = 40_000  # Larger scans get wider cells.
_NEIGHBOURS = 12  # Cells that a normal is fitted to.
_REACH_CELLS = 2.5  # Within this, two cells are neighbours.
_SPARSE_CELLS = 3.5  # Where a cell's last neighbour is further than this, cells are too few to join up.
_LEAST_TURN_DEGREES = 5.0  # Between two scans, for them to tell what is still.
_SAME_FACING = np.cos(np.radians(20))  # Between the normals of one surface in two scans.
_LEVEL = 0.8  # The upward part of a floor's normal. It allows for a scanner that looks down by 35 degrees.
_SOLID_SHARE = 0.7  # Of a still cell's neighbours, that are still too. Moving surfaces cross only along lines.
_LEAST_CELLS, _LEAST_SHARE = 60, 0.02  # Of a still surface, in cells and as a share of its scan.
_STEEPEST_AXIS = 0.7  # The tangent of the tilt that a pot's axis may have.
_ROUNDNESS = 0.4  # How far a pot's normals may miss its axis, as a share of its width. A wall's miss by all of it.
_STRAY_SHARE = 0.02  # Of the cells, that may lie under the floor.
_CONTINUATION = 0.1  # The slope by which a hidden part of a wall may leave the plane of the nearest part that is known.


@dataclass(frozen=True, eq=False)
class _Scan:
    """A scan's cells: `points`, unoriented `normals` and `neighbours`, and the `cell` of each of its points.

    `sparse` marks the cells of far things, whose points lie much further apart than the rest.
    """

    points: np.ndarray
    normals: np.ndarray
    neighbours: np.ndarray
    cell: np.ndarray
    sparse: np.ndarray
    tree: "cKDTree"
    roughness: float

    @classmethod
    def of(cls, xyz: np.ndarray, size: float) -> "_Scan":
        cells = thin(xyz, size)
        tree = search_tree(cells.points)
        distances, neighbours = tree.query(cells.points, np.arange(min(_NEIGHBOURS, len(cells.points))) + 1)
        sparse = distances[:, -1] > _SPARSE_CELLS * size
        _, spreads, axes = principal_axes(cells.points[neighbours])
        return cls(cells.points, axes[:, 2], neighbours, cells.cell, sparse, tree, float(np.median(spreads[:, 2])))


def find_still_parts(scans: Sequence[np.ndarray], angles: Sequence[float], spacing: float) -> list[np.ndarray]:
    """For each of the `scans` (N, 3), taken at `angles` in degrees about z, (N,) bool: true on its walls and floor."""
    size = spacing * max(_CELL_SPACINGS, float(np.sqrt(max(map(len, scans)) / _MOST_CELLS)))
    thinned = parallel_map(lambda xyz: _Scan.of(xyz, size), scans)
    tolerance = max(0.5 * spacing, 4 * float(np.median([scan.roughness for scan in thinned])))

    def find(view: int) -> np.ndarray:
        scan, turns = thinned[view], np.abs((np.subtract(angles, angles[view]) + 180) % 360 - 180)
        others = [other for other in np.argsort(turns, kind="stable") if turns[other] >= _LEAST_TURN_DEGREES][:2]
        if not others:
            return np.zeros(len(scan.cell), bool)
        still = np.any([_twinned(scan, thinned[other], size, tolerance) for other in others], axis=0)
        still &= still[scan.neighbours].mean(axis=1) >= _SOLID_SHARE
        return _backdrop(scan, still, size, tolerance, np.radians(turns[others[0]]))[scan.cell]

    found = parallel_map(find, range(len(scans)))
    far = [scan.sparse[scan.cell] & ~cut for scan, cut in zip(thinned, found, strict=True)]
    if all(3 * _LEAST_CELLS < own.sum() < len(own) / 2 for own in far):
        # A second look at the far things alone, in cells that hold two or three of their points.
        rest = [xyz[own] for xyz, own in zip(scans, far, strict=True)]
        wider = float(np.median([sampling.spacing(xyz) for xyz in rest])) / 2
        for cut, own, more in zip(found, far, find_still_parts(rest, angles, wider), strict=True):
            cut[own] = more
    return found


def _twinned(scan: _Scan, other: _Scan, size: float, tolerance: float) -> np.ndarray:
    """(cells,) bool: where the other scan has the same surface in the same place."""
    distance, nearest = other.tree.query(scan.points, distance_upper_bound=_REACH_CELLS * size)
    nearest = nearest.clip(max=len(other.points) - 1)
    height = np.einsum("nd,nd->n", scan.points - other.points[nearest], scan.normals)
    facing = np.einsum("nd,nd->n", scan.normals, other.normals[nearest])
    return np.isfinite(distance) & (np.abs(height) < tolerance) & (np.abs(facing) > _SAME_FACING)


def _surfaces(scan: _Scan, chosen: np.ndarray, size: float) -> Iterator[np.ndarray]:
    """The indices of each large connected piece of the `chosen` cells."""
    if len(cells := np.flatnonzero(chosen)):
        part = components(len(cells), neighbour_edges(scan.points[cells], _REACH_CELLS * size))
        for large in np.flatnonzero(np.bincount(part) >= max(_LEAST_CELLS, _LEAST_SHARE * len(scan.points))):
            yield cells[part == large]


def _is_wall(points: np.ndarray, normals: np.ndarray, tolerance: float, turn: float) -> bool:
    """Whether a turn of `turn` radians about any nearly upright axis would have moved this surface off itself."""
    centred = points - points.mean(axis=0)
    moments = np.cross(centred, normals)
    width = np.sqrt(np.mean(np.sum(centred[:, :2] ** 2, axis=1)))
    # A turn lifts a point off the surface by the moment of its normal about the axis, which is linear in the axis's
    # tilt and place.
    design = np.column_stack([moments[:, :2], normals[:, :2]])
    axis = np.linalg.lstsq(design, -moments[:, 2], rcond=None)[0]
    if np.hypot(*axis[:2]) > _STEEPEST_AXIS:
        axis = np.append([0, 0], np.linalg.lstsq(design[:, 2:], -moments[:, 2], rcond=None)[0])
    lever = np.sqrt(np.mean((design @ axis + moments[:, 2]) ** 2))
    return bool(lever > _ROUNDNESS * width and lever * turn > 3 * tolerance)


def _backdrop(scan: _Scan, still: np.ndarray, size: float, tolerance: float, turn: float) -> np.ndarray:
    level, cut = np.abs(scan.normals[:, 2]) > _LEVEL, np.zeros(len(still), bool)
    for cells in _surfaces(scan, still & ~level, size):
        if _is_wall(scan.points[cells], scan.normals[cells], tolerance, turn):
            cut |= _continued(scan, cells, tolerance)
    # A floor has nothing under it, which tells it from the soil in a pot or a leaf that lies flat.
    for cells in sorted(_surfaces(scan, still & level, size), key=lambda cells: scan.points[cells, 2].mean()):
        centre, _, axes = principal_axes(scan.points[cells])
        heights = (scan.points[~cut] - centre) @ (axes[2] * np.sign(axes[2, 2]))
        if np.count_nonzero(heights < -3 * tolerance) <= _STRAY_SHARE * len(heights):
            cut |= np.abs((scan.points - centre) @ axes[2]) < max(2 * tolerance, size / 2)
    return cut


def _continued(scan: _Scan, cells: np.ndarray, tolerance: float) -> np.ndarray:
    """(cells,) bool: a still surface, with its rim and with the parts of it that the object hides in other scans."""
    distance, nearest = search_tree(scan.points[cells]).query(scan.points)
    known = cells[nearest]
    height = np.einsum("nd,nd->n", scan.points - scan.points[known], scan.normals[known])
    return np.abs(height) < 2 * tolerance + _CONTINUATION * distance
