"""The bare parts of a rice panicle: its stem, the neck, and the feet of its branches."""

import numpy as np

from phytoscan.core.spatial.graphs import components, neighbour_edges
from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.sampling import spacing, span
from phytoscan.traits.geometry.curves import Centreline
from phytoscan.traits.geometry.tubes import find_stem

GRAIN_LENGTH = 7.0  # mm, roughly.
_THICKEST = 4.0  # mm of radius. Anything thicker is the holder, which is labelled as stem too.
_FOOT = 1.5  # mm up the stem within which the holder's top is still among its points.
_SWELLING, _SWELLING_MARGIN = 1.3, 0.15  # A stem this many times its least radius, plus these mm, carries a branch.
_WALL = 0.6  # mm either side of the stem's radius that hold its own points.
_BRANCH_START = 4.0  # mm of a branch, along the stem and out from it, that show where it began.
_STANDS_CLEAR = 0.8  # mm out from the wall that a branch reaches and a roughness does not.
_FEWEST_IN_BRANCH = 10  # Points.
_LEAST_SLOPE = 0.3  # mm out for each mm up. A flatter guess would carry a branch too far down.


def _cell(straw: np.ndarray) -> float:
    return max(spacing(straw), span(straw) / 400, 0.25)


def find_culm(straw: np.ndarray) -> Centreline | None:
    """The stem, and as much of the rachis as shows, among the points (N, 3) of class stem."""
    return find_stem(thin(straw, _cell(straw)).points, _cell(straw), _THICKEST) if len(straw) >= 20 else None


def find_neck(culm: Centreline, straw: np.ndarray, grains: np.ndarray) -> float:
    """How far along the culm the lowest branch leaves it, or branches that cling to it make it swell."""
    least = np.minimum.accumulate(np.where(culm.along > 2, culm.radii, np.inf))
    swollen = culm.along[culm.radii > _SWELLING * least + _SWELLING_MARGIN]
    return min([_first_branch(culm, straw, grains), *swollen[:1].tolist()])


def _first_branch(culm: Centreline, straw: np.ndarray, grains: np.ndarray) -> float:
    points = np.vstack([straw, grains])
    near = ((points > culm.points.min(axis=0) - 8) & (points < culm.points.max(axis=0) + 8)).all(axis=1)
    points, is_grain = points[near], np.flatnonzero(near) >= len(straw)
    along, distance = culm.locate(points)
    out = distance - culm.radius_at(along)
    on_wall = (np.abs(out) < _WALL) & ~is_grain
    noise = 1.48 * float(np.median(np.abs(out[on_wall]))) if on_wall.any() else 0.2
    beside = np.flatnonzero(
        (out > max(0.25, 3 * noise)) & (out < _BRANCH_START) & (along > _FOOT) & (along < culm.length)
    )
    beside = beside[np.argsort(along[beside], kind="stable")]
    part = components(len(beside), neighbour_edges(points[beside], 2 * max(spacing(points), 0.2) + 0.3))
    for number in part[np.sort(np.unique(part, return_index=True)[1])]:
        own = beside[part == number]
        first = float(along[own[0]])
        foot = own[along[own] < first + _BRANCH_START]
        if is_grain[foot].mean() > 0.5 and len(own) > _FEWEST_IN_BRANCH and culm.length - first < GRAIN_LENGTH:
            break  # Grains that reach down past the end of the bare stem.
        if np.ptp(along[own]) > _BRANCH_START and out[own].max() > _STANDS_CLEAR and len(own) > _FEWEST_IN_BRANCH:
            return _carried_back(along[foot], out[foot] + 0.5 * culm.radius_at(first))
    return culm.length


def _carried_back(along: np.ndarray, depth: np.ndarray) -> float:
    """Where a branch began. It shows only once it has left the wall, so its outer edge is drawn back to the axis."""
    steps = ((along - along[0]) / 0.8).astype(int)
    edge = np.array([(along[steps == step].mean(), depth[steps == step].max()) for step in np.unique(steps)])
    slope = np.polyfit(edge[:, 0], edge[:, 1], 1)[0] if len(edge) > 2 else 0.5
    return float(
        np.clip(edge[0, 0] - edge[0, 1] / max(slope, _LEAST_SLOPE), max(0, along[0] - _BRANCH_START), along[0])
    )


def stem_diameter(culm: Centreline, neck: float, straw: np.ndarray) -> float:
    """Twice the median distance from the axis of the points of the bare stem, or of its first 4 mm."""
    along, distance = culm.locate(straw)
    stop = min(max(neck, 4.0), culm.length)
    bare = (along > min(_FOOT, stop / 3)) & (along < stop) & (distance < 1.6 * culm.radius_at(along) + 0.2)
    return 2 * float(np.median(distance[bare])) if bare.sum() >= 5 else culm.diameter(0, stop)


def branch_feet(culm: Centreline, neck: float, straw: np.ndarray) -> np.ndarray:
    """(B, 3) the middle of each stub of stem class that stands out from the rachis."""
    cell = max(_cell(straw), 0.3)
    points = thin(straw, cell).points
    along, distance = culm.locate(points)
    out = distance - culm.radius_at(along) - max(0.5, cell)
    points = points[(out > 0) & (out < 2) & (along > max(neck, _FOOT))]
    part = components(len(points), neighbour_edges(points, 2.5 * cell))
    stubs = np.flatnonzero(np.bincount(part) >= max(3, 0.9 / cell**2))
    return np.array([points[part == stub].mean(axis=0) for stub in stubs]).reshape(-1, 3)
