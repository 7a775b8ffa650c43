"""The little that tracking needs to know of a scan: where each blade lies, and its size and shape."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import STEMWORK
from phytoscan.core.spatial.graphs import components, gap_edges, join, neighbour_edges
from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.paths import Paths, shortest_paths
from phytoscan.core.spatial.sampling import spacing, span, subsample

STATIONS = 5  # Points along a midrib.
MAX_POINTS = 20_000  # More add nothing to a sketch.
_CELL_SPACINGS = 1.5  # Cells this many point spacings wide are nearly all occupied.
_REACH_CELLS = 1.9  # Enough to reach the cells that touch at a corner.
_CROSSING = 6.0  # A step from one blade onto another costs this much more, so paths keep to the stalks.
_BASE_SPACINGS = 3.0  # A base is the mean of the first points of its blade, over this many spacings.
_FOOT_SHARE = 0.01  # The lowest stemwork points that make the foot.


class Sketch(NamedTuple):
    """One scan's B blades and L leaves, in mm in the scan's own frame.

    - `numbers` (B,) of the blades. `midribs` (B, STATIONS, 3) run from base to tip, with `widths` (B, STATIONS).
    - `areas` (B,), and `stalks` (B,): the way from the foot of the stem to each blade's base.
    - `foot` (3,), and `fork` (3,), where the ways to the blades first part.
    - `ranks` (L,) of the leaves, their `leaf_centres` (L, 3), and `leaf_blades` (L, B): each blade's share in each.
    """

    numbers: np.ndarray
    midribs: np.ndarray
    widths: np.ndarray
    areas: np.ndarray
    stalks: np.ndarray
    foot: np.ndarray
    fork: np.ndarray
    ranks: np.ndarray
    leaf_centres: np.ndarray
    leaf_blades: np.ndarray


def sketch_plant(cloud: Cloud) -> Sketch:
    """Sketch a shoot whose cloud has `label`, and `blade` and `instance` where it has such organs."""
    none = np.zeros(len(cloud), np.int32)
    blade, rank = (none if values is None else values for values in (cloud.blade, cloud.instance))
    own = np.flatnonzero((np.asarray(cloud.label) >= STEMWORK) | (blade > 0))
    kept = own[subsample(cloud.xyz.take(own, axis=0), MAX_POINTS)]
    # However few points a blade or a leaf has, one of them is kept.
    for values in (blade, rank):
        lost = own[~np.isin(values[own], values[kept])]
        kept = np.union1d(kept, lost[np.unique(values[lost], return_index=True)[1]])
    xyz, blade, rank = cloud.xyz[kept], np.maximum(blade[kept], 0), np.maximum(rank[kept], 0)
    numbers, blade, counts = _indices(blade)
    ranks, rank, _ = _indices(rank)
    leaf_centres = _means(xyz, rank, len(ranks) + 1)[1:]
    shared = np.bincount(rank * len(counts) + blade, minlength=(len(ranks) + 1) * len(counts))
    leaf_blades = (shared.reshape(-1, len(counts)) / np.maximum(counts, 1))[1:, 1:]

    step = max(spacing(xyz), 1e-3)
    areas = counts[1:] * step**2
    points, owner = _thin_by_blade(xyz, blade, _CELL_SPACINGS * step)
    foot, paths = _paths_from_foot(points, owner, _REACH_CELLS * _CELL_SPACINGS * step)

    midribs, widths = np.zeros((len(numbers), STATIONS, 3)), np.zeros((len(numbers), STATIONS))
    ways = []
    for i in range(len(numbers)):
        own = np.flatnonzero(owner == i + 1)
        way = paths.back_from(own[paths.cost[own].argmin()])
        near = own[paths.cost[own] <= paths.cost[way[-1]] + _BASE_SPACINGS * step]
        midribs[i], widths[i] = _midrib(xyz[blade == i + 1], points[near].mean(axis=0))
        ways.append(points[way])
    stalks = np.array([np.linalg.norm(np.diff(way, axis=0), axis=1).sum() for way in ways])
    fork = _fork(ways, areas, foot, span(points))
    return Sketch(numbers, midribs, widths + step, areas, stalks, foot, fork, ranks, leaf_centres, leaf_blades)


def _indices(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers above zero, each point's place among them from 1, and the points at each place from 0."""
    present = np.unique(numbers[numbers > 0])
    place = np.searchsorted(present, numbers, side="right")
    return present, place, np.bincount(place, minlength=len(present) + 1)


def _means(points: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    sums = np.column_stack([np.bincount(group, column, count) for column in points.T])
    return sums / np.maximum(np.bincount(group, minlength=count), 1)[:, None]


def _thin_by_blade(xyz: np.ndarray, blade: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    cell = thin(xyz, size).cell
    _, first, group = np.unique(cell * np.int64(blade.max() + 1) + blade, return_index=True, return_inverse=True)
    return _means(xyz, group, len(first)), blade[first]


def _paths_from_foot(points: np.ndarray, owner: np.ndarray, reach: float) -> tuple[np.ndarray, Paths]:
    edges = neighbour_edges(points, reach)
    edges = join(edges, gap_edges(points, components(len(points), edges), reach, span(points)).weighted(2.0))
    a, b = owner[edges.a], owner[edges.b]
    edges = edges.weighted(np.where((a != b) & (a > 0) & (b > 0), _CROSSING, 1.0))
    stem = np.flatnonzero(owner == 0) if (owner == 0).any() else np.arange(len(points))
    lowest = stem[points[stem, 2] <= np.quantile(points[stem, 2], _FOOT_SHARE)]
    start = np.full(len(points), np.inf)
    start[lowest] = 0
    return points[lowest].mean(axis=0), shortest_paths(edges, start)


def _midrib(points: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres and widths of bands round the base. Straight distances do not suffer from holes in the blade."""
    distance = np.linalg.norm(points - base, axis=1)
    band = np.rint(np.minimum(distance / max(np.quantile(distance, 0.99), 1e-6), 1) * (STATIONS - 1)).astype(int)
    filled = np.unique(band)
    midrib = _means(points, band, STATIONS)
    midrib = np.column_stack([np.interp(np.arange(STATIONS), filled, column) for column in midrib[filled].T])
    along = np.gradient(midrib, axis=0)
    along /= np.maximum(np.linalg.norm(along, axis=1, keepdims=True), 1e-6)
    aside = np.cross(points - midrib[band], along[band])
    # An evenly filled strip is the root of 12 times as wide as its standard deviation.
    return midrib, np.sqrt(12 * _means(aside**2, band, STATIONS).sum(axis=1))


def _fork(ways: list[np.ndarray], areas: np.ndarray, foot: np.ndarray, size: float) -> np.ndarray:
    """The highest place that the ways to all blades of any size pass close to."""
    ways = [way for way, area in zip(ways, areas, strict=True) if area >= 0.02 * areas.max()]
    if not ways:
        return foot
    trunk = max(ways, key=len)
    nearest = [np.linalg.norm(trunk[:, None] - way, axis=2) for way in ways]
    last = int(np.argmax(np.append(np.max([gaps.min(axis=1) for gaps in nearest], axis=0), np.inf) > 0.04 * size))
    place = max(last - 1, 0)
    return np.mean([way[gaps[place].argmin()] for way, gaps in zip(ways, nearest, strict=True)], axis=0)
