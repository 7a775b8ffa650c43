"""A rice panicle's axis, neck and branches, from class labels alone."""

from dataclasses import dataclass

import numpy as np

from phytoscan.core.cloud import UNLABELLED
from phytoscan.core.crops import PANICLE_CLASSES
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import unit
from phytoscan.core.spatial.graphs import Edges, components, gap_edges, join, neighbour_edges
from phytoscan.core.spatial.grid import Cells, thin
from phytoscan.core.spatial.paths import Paths, peak_regions, shortest_paths
from phytoscan.core.spatial.sampling import search_tree, spacing, span
from phytoscan.traits.geometry.curves import Centreline, arc_lengths, points_at, smooth
from phytoscan.traits.geometry.skeleton import Skeleton
from phytoscan.traits.panicles.culm import GRAIN_LENGTH, branch_feet, find_culm, find_neck, stem_diameter
from phytoscan.traits.panicles.grains import Grains, find_grains

GRAIN, STEM = PANICLE_CLASSES.index("panicle"), PANICLE_CLASSES.index("stem")
MIN_POINTS = 20
_TOUCHING = 2.3  # Cells between points of one surface, with one empty cell allowed between them.
_HOLDER_REACH = 20.0  # mm from the stem's foot, seen from above.
_HOLDER_LIP = 2.0  # mm that a holder's rim may stand above the stem's foot.


@dataclass(frozen=True, eq=False)
class PanicleOrgans:
    """All lengths are mm.

    - `axis`: from the top of the holder to the tip. The neck, where the lowest branch leaves it, is `neck` along.
    - `stem_diameter`: below the neck. It is NaN if no stem was found, and the axis then starts at the lowest grain.
    - `branches` (B, 3): the foot of each primary branch if the rachis shows (`feet_seen`), or else its free end.
    - `attached` (N,): the cloud's panicle points, less strays and the holder.
    - `grains`: None if the scan is too coarse to tell them apart.
    """

    axis: Centreline
    neck: float
    stem_diameter: float
    branches: np.ndarray
    feet_seen: bool
    attached: np.ndarray
    grains: Grains | None

    @property
    def skeleton(self) -> Skeleton:
        """The axis, and one cylinder to the foot of each branch that shows one."""
        axis, feet = self.axis, self.branches[: len(self.branches) * self.feet_seen]
        joints = np.maximum(np.searchsorted(axis.along, axis.locate(feet)[0]) - 1, 0)
        count, ranks = len(axis.points), np.arange(len(feet)) + 1
        return Skeleton(
            np.vstack([axis.points, feet]),
            np.append(axis.radii, axis.radii[joints] / 2),
            np.append(np.arange(count) - 1, joints),
            np.append(np.zeros(count, int), np.ones_like(ranks)),
            np.append(np.zeros(count, int), ranks),
            np.append(axis.bridged, np.zeros(len(feet), bool)),
        )


def find_panicle(xyz: np.ndarray, label: np.ndarray) -> PanicleOrgans:
    """Find the parts of one panicle: `xyz` (N, 3) in mm with z up, and rice classes in `label` (N,).

    Raises `InputError` if there are too few panicle points.
    """
    xyz = np.asarray(xyz, np.float32)
    label = np.where(np.isfinite(xyz).all(axis=1), label, UNLABELLED)
    grains, straw = xyz[label == GRAIN], xyz[label == STEM]
    if len(grains) < MIN_POINTS or span(grains) < 1:
        raise InputError(f"fewer than {MIN_POINTS} separate points are labelled as panicle (class {GRAIN})")
    culm = find_culm(straw)
    neck = find_neck(culm, straw, grains) if culm else 0.0
    if culm:
        label[np.flatnonzero(label == GRAIN)[_is_holder(grains, culm, neck)]] = UNLABELLED
        grains = xyz[label == GRAIN]
    start = culm.at(neck) if culm else grains[np.argsort(grains[:, 2])[len(grains) // 1000]]

    stalks = straw[straw[:, 2] > start[2]] if culm else straw[:0]
    cells = thin(np.vstack([grains, stalks]), _cell_size(grains))
    grain_cell = cells.cell[: len(grains)]
    edges, paths, solid = _paths_from(start, cells, grain_cell)
    tip = int(grain_cell[np.argmax(np.where(solid, paths.cost, -1)[grain_cell])])
    rachis = _rachis(
        cells.points[solid], np.vstack([start, cells.points[paths.back_from(tip)]]), grains[grain_cell == tip]
    )

    diameter = stem_diameter(culm, neck, straw) if culm else np.nan
    axis, neck = _joined(culm, neck, rachis, diameter)
    feet_seen = culm is not None and (~culm.bridged).mean() * culm.length - neck > 0.5 * (axis.length - neck)
    if culm and feet_seen:
        branches = branch_feet(culm, neck, straw)
    else:
        branches = _free_ends(cells, edges.among(solid), np.where(solid, paths.cost, 0), tip)
    attached = label == GRAIN
    attached[attached] = solid[grain_cell]
    branches = branches[np.argsort(axis.locate(branches)[0])]
    return PanicleOrgans(axis, neck, diameter, branches, bool(feet_seen), attached, find_grains(xyz[attached]))


def _cell_size(points: np.ndarray) -> float:
    """mm: a little more than the points' spacing, but no finer than the branches need."""
    return max(1.2 * spacing(points), span(points) / 200)


def _is_holder(points: np.ndarray, culm: Centreline, neck: float) -> np.ndarray:
    """(N,) the panicle `points` (N, 3) in pieces that lie round the stem's foot, wholly below the neck."""
    foot = culm.points[0]
    ceiling = max(culm.at(neck)[2], foot[2] + _HOLDER_LIP)
    if not (points[:, 2] < ceiling).any() or np.count_nonzero(points[:, 2] > ceiling) < MIN_POINTS:
        return np.zeros(len(points), bool)
    cells = thin(points, _cell_size(points))
    part = components(len(cells.points), neighbour_edges(cells.points, _TOUCHING * cells.size))[cells.cell]
    elsewhere = (points[:, 2] > ceiling) | (np.linalg.norm(points[:, :2] - foot[:2], axis=1) > _HOLDER_REACH)
    return np.bincount(part, elsewhere)[part] == 0


def _paths_from(start: np.ndarray, cells: Cells, grain_cell: np.ndarray) -> tuple[Edges, Paths, np.ndarray]:
    """The graph of the cells, paths through it from `start`, and which cells are neither specks nor far strays."""
    near = neighbour_edges(cells.points, _TOUCHING * cells.size)
    part = components(len(cells.points), near)
    sizes, body = np.bincount(part), np.bincount(part[grain_cell]).argmax()
    edges = join(near, gap_edges(cells.points, part, 4 * cells.size, 3 * GRAIN_LENGTH).weighted(1.2))
    whole = components(len(cells.points), edges)
    solid = (sizes[part] >= min(10, sizes[body])) & (whole == whole[np.argmax(part == body)])
    reach = np.where(solid, np.linalg.norm(cells.points - start, axis=1), np.inf)
    return edges, shortest_paths(edges, np.where(reach < reach.min() + 2 * cells.size, reach, np.inf)), solid


def _rachis(cells: np.ndarray, path: np.ndarray, end: np.ndarray) -> np.ndarray:
    """(M, 3) a smooth line to the farthest of the points `end`. `path` runs over the grains; this, through them."""
    line = np.vstack([path[:-1], end[np.linalg.norm(end - path[max(-8, -len(path))], axis=1).argmax()]])
    tree = search_tree(cells)
    for _ in range(3):
        length = arc_lengths(line)[-1] + 1e-6
        line = points_at(line, np.linspace(0, length, 41))
        tangents = unit(np.gradient(smooth(line, length / 10), axis=0))
        for i, near in enumerate(tree.query_ball_point(line[1:-1], GRAIN_LENGTH), 1):
            shift = cells[near].mean(axis=0) - line[i] if near else np.zeros(3)
            line[i] += shift - tangents[i] * (shift @ tangents[i])
        line = smooth(line, length / 6, np.r_[1e3, np.ones(39), 1e3])
    return line


def _joined(culm: Centreline | None, neck: float, rachis: np.ndarray, diameter: float) -> tuple[Centreline, float]:
    """The whole axis, tapering from the neck, and the neck's place on it."""
    stem = culm.between(0, neck, 1.0) if culm and neck > 0 else Centreline(rachis[:1], np.zeros(1), np.zeros(1, bool))
    points = np.vstack([stem.points[:-1], rachis])
    along = arc_lengths(points)
    neck = float(along[len(stem.points) - 1])
    radii = np.interp(along, [neck, along[-1]], [np.nan_to_num(diameter / 2), 0])
    return Centreline(points, radii, np.append(stem.bridged[:-1], np.zeros(len(rachis), bool))), neck


def _free_ends(cells: Cells, edges: Edges, outward: np.ndarray, tip: int) -> np.ndarray:
    """(B, 3) the ends, other than the main tip, that stand clear of the rest for longer than a secondary branch."""
    regions = peak_regions(outward, edges.where(edges.cost < 1.8 * cells.size), 1.0, 10, 1.5 * GRAIN_LENGTH)
    return cells.points[np.setdiff1d(regions, [-1, regions[tip]])]
