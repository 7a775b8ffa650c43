"""Where branches leave the main stem, and in which direction."""

from dataclasses import dataclass, replace

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.graphs import components
from phytoscan.core.spatial.paths import shortest_paths
from phytoscan.traits.geometry.curves import Centreline, angle_between, arc_lengths, points_at
from phytoscan.traits.geometry.cylinders import Cylinder, fit_cylinder
from phytoscan.traits.geometry.skeleton import Rings, find_rings
from phytoscan.traits.shoots.tissue import Tissue

CHORD = 30.0  # A leaf's direction is the chord over this many mm of its petiole.
RING = 2.5  # Cells along a branch in one ring.
_LEAP = 5.0  # Cost of a mm through the air: above 1 / sin(angle) for the steepest petiole, so paths follow it.


@dataclass(frozen=True, eq=False)
class Branch:
    """The start of a leaf, or of something that may be one.

    `path` (M, 3) runs from its node, `along` mm up the main stem, and `cells` are the tissue cells that it starts with.
    `gap` is the mm of it that no data shows, and `size` the mm that were followed. A `sessile` one shows a blade but
    no stemwork; a `shoot` stands in the axil of a leaf.
    """

    along: float
    path: np.ndarray
    cells: np.ndarray
    gap: float
    size: float
    sessile: bool = False
    shoot: bool = False

    @property
    def direction(self) -> np.ndarray:
        return unit(points_at(self.path, CHORD) - self.path[0])


def stem_direction(stem: Centreline, along: float) -> np.ndarray:
    """The stem's upward direction at a node."""
    return stem.chord(along - CHORD / 2, along + CHORD / 2)


def stem_clearance(tissue: Tissue, stem: Centreline) -> np.ndarray:
    """(S,) mm that each stemwork cell lies outside the main stem, whose own cells get zero or less."""
    along, distance = stem.locate(tissue.stemwork)
    radius = stem.radius_at(along)
    return distance - radius - np.maximum(0.3 * radius, tissue.cell)


def find_branches(tissue: Tissue, stem: Centreline, clearance: np.ndarray) -> list[Branch]:
    """The branches that point at the stem's axis, and do not merely pass by it, lowest first."""
    radius = float(np.median(stem.radii))
    outside = clearance > 0
    edges = tissue.stem_edges.among(outside)
    start = np.where(outside & (clearance < 8 * radius + 4 * tissue.cell), _LEAP * clearance, np.inf)
    rings = find_rings(tissue.stemwork, edges, shortest_paths(edges, start), RING * tissue.cell)
    ring_clearance = np.bincount(rings.ring + 1, clearance)[1:] / rings.counts
    found = []
    for axis in rings.axes():
        forks_early = ring_clearance[axis[0]] < radius + 3 * tissue.cell
        # Wider rings are of a sheet, such as the top of the pot where it was labelled as stem.
        if len(axis) >= 3 and (rings.parents[axis[0]] < 0 or forks_early):
            is_stalk = np.median(rings.radii[axis[:16]]) < 1.2 * radius + tissue.cell
            if is_stalk and (branch := _trace(tissue, rings, axis, clearance, stem)):
                found.append(branch)
    branches = _sort_out_axils(found, stem, tissue.cell)
    return sorted(branches + _leaves_by_blade(tissue, stem, clearance, branches), key=lambda branch: branch.along)


def _stalk_centres(rings: Rings, axis: np.ndarray, points: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """The centres (M, 3) of a run of rings, and how cleanly (M,) each lies in a tube, from 0 to 1.

    A hull webs the corner between a petiole and the stem, which draws a ring's mean aside but not a cylinder.
    """
    centres, quality = rings.centres[axis], np.zeros(len(axis))
    index = np.arange(len(axis))
    directions = unit(centres[np.minimum(index + 2, index[-1])] - centres[np.maximum(index - 2, 0)])
    radius = float(np.quantile(rings.radii[axis], 0.3))
    near = points[np.linalg.norm(points - centres[0], axis=1) < arc_lengths(centres)[-1] + 8 * cell]
    for i, guess in enumerate(zip(centres, directions, strict=True)):
        fitted = fit_cylinder(near, Cylinder(*guess, radius), cell, 0.1)
        quality[i] = fitted.support * fitted.purity
        centres[i] = fitted.centre
    return centres, quality


def _trace(tissue: Tissue, rings: Rings, axis: np.ndarray, clearance: np.ndarray, stem: Centreline) -> Branch | None:
    """Carry the start of a run of rings back to the stem's axis; None if it misses, or is no stalk."""
    cell, size = tissue.cell, float(arc_lengths(rings.centres[axis])[-1])
    radius = float(stem.radius_at(stem.locate(rings.centres[axis[:1]])[0])[0])
    if size < 1.2 * radius:
        return None
    window = max(8 * cell, 3.5 * radius)
    axis = axis[: max(3, np.searchsorted(arc_lengths(rings.centres[axis]), max(2.5 * window, 1.4 * CHORD)))]
    centres, quality = _stalk_centres(rings, axis, tissue.stemwork[clearance > 0], cell)
    cells = np.flatnonzero(np.isin(rings.ring, axis[: max(3, np.searchsorted(arc_lengths(centres), window))]))
    gap = float(clearance[cells].min())
    # The first rings are cut on a slant by the stem, and the last by the end of the branch.
    share = rings.counts[axis] / np.median(rings.counts[axis])
    weights = np.minimum(share, 1 / share) * (quality + 0.1)
    # Beside the stick, the first rings may be of a web and not of the petiole: the fit is then straighter without them.
    skips = [skip for skip in (0, 2, 4) if not skip or len(axis) - skip >= 6]
    fits = [
        _carry_back(centres[n:], weights[n:], stem, window, cell, 5 * radius + 3 * gap + 3 * n * cell) for n in skips
    ]
    path, along, miss, _ = min(
        zip(fits, skips, strict=True), key=lambda fit: fit[0][3] + fit[0][2] / window + 0.05 * fit[1]
    )[0]

    angle = angle_between(points_at(path, CHORD) - path[0], stem_direction(stem, along))
    misses = miss > 0.9 * radius + 1.2 * cell + 0.15 * gap or size < 1.5 * gap
    misses |= bool(np.linalg.norm(path[1] - path[0]) > 9 * radius + 8 * cell)
    runs_alongside = angle > 155 or (angle < 8 and stem.length - along > 4 * radius)
    # The mound that a hull raises over the pot is often labelled as stem, and has ridges that look like stalks.
    is_ridge = np.median(rings.radii[axis]) > cell and np.median(quality) < (0.45 if along < 8 * radius else 0.25)
    return None if misses or runs_alongside or is_ridge else Branch(along, path, cells, gap * (gap > 2 * cell), size)


def _carry_back(
    centres: np.ndarray, weights: np.ndarray, stem: Centreline, window: float, cell: float, reach: float
) -> tuple[np.ndarray, float, float, float]:
    """Fit a parabola to the first `window` mm of `centres` (M, 3), and follow it `reach` mm back towards the stem.

    Returns the path from the nearest place on the stem's axis, how far along that is, the mm missed by, and the bend.
    """
    arc = arc_lengths(centres) / window
    basis, weights = arc[:, None] ** np.arange(3), weights * np.exp(-0.5 * arc**2)
    for _ in range(3):
        normal = basis.T * weights @ basis + np.diag([1e-9, 1e-9, 0.006])
        curve = np.linalg.solve(normal, basis.T * weights @ centres)
        weights = weights / (1 + (np.linalg.norm(basis @ curve - centres, axis=1) / cell) ** 2)
    back = np.linspace(0, -(reach + 6 * cell) / window, 120)
    # Far from the data the bend is not trusted, and the line goes on straight.
    bent = np.maximum(back, -0.5)
    along, distance = stem.locate(curve[0] + np.outer(back, curve[1]) + np.outer(bent * (2 * back - bent), curve[2]))
    nearest = int(distance.argmin())
    path = np.vstack([stem.at(along[nearest]), np.where(arc[:, None] < 1, basis @ curve, centres)])
    return path, float(along[nearest]), float(distance[nearest]), float(np.linalg.norm(curve[2]) / window)


def _sort_out_axils(found: list[Branch], stem: Centreline, cell: float) -> list[Branch]:
    """Of the branches on one side of one node, join the pieces of the petiole and mark the rest as shoots."""
    groups: list[list[Branch]] = []
    for branch in sorted(found, key=lambda branch: -branch.size):
        group = next((group for group in groups if _same_axil(group[0], branch, stem, cell)), None)
        if group is None:
            groups.append(group := [])
        group.append(branch)
    branches = []
    for group in groups:
        up = stem_direction(stem, group[0].along)
        # A shoot may outgrow its leaf, but always stands above it.
        large = [branch for branch in group if branch.size >= min(0.4 * group[0].size, CHORD)]
        leaf = max(large, key=lambda branch: angle_between(branch.direction, up) - 3 * branch.gap / cell)
        limit = angle_between(leaf.direction, up) - 15
        shoots = [branch for branch in group if not branch.gap and angle_between(branch.direction, up) < limit]
        pieces = np.concatenate([branch.cells for branch in group if branch not in shoots])
        branches += [replace(leaf, cells=pieces), *(replace(shoot, shoot=True) for shoot in shoots)]
    return branches


def _same_axil(a: Branch, b: Branch, stem: Centreline, cell: float, degrees: float = 40) -> bool:
    if abs(a.along - b.along) > 3 * stem.radius_at(a.along) + 3 * cell + a.gap + b.gap:
        return False
    up = stem_direction(stem, a.along)
    return angle_between(np.cross(a.direction, up), np.cross(b.direction, up)) < degrees


def _leaves_by_blade(tissue: Tissue, stem: Centreline, clearance: np.ndarray, branches: list[Branch]) -> list[Branch]:
    """Leaves whose petioles are too short or crowded to follow, found by the way from a blade down to the stem."""
    outside = clearance > 0
    stalk = components(tissue.stem_count, tissue.stem_edges.among(outside))
    is_taken = np.isin(stalk, stalk[np.concatenate([branch.cells for branch in branches])] if branches else [])
    ways = shortest_paths(tissue.stem_edges, np.where(outside, np.inf, 0))
    touched, touching = tissue.blade[tissue.contacts.b], tissue.contacts.a
    blades, sizes = np.unique(tissue.blade[tissue.blade >= 0], return_counts=True)
    radius = float(np.median(stem.radii)) + tissue.cell / 2
    found: list[Branch] = []
    for blade in blades[np.argsort(-sizes, kind="stable")]:
        holds = touching[touched == blade]
        is_carried = is_taken[holds].any()
        holds = holds[is_taken[holds] == is_carried]
        if not len(holds) or ways.cost[holds].min() > 25 * radius:
            continue
        way = ways.back_from(holds[ways.cost[holds].argmin()])
        along = float(stem.locate(tissue.stemwork[way[:1]])[0][0])
        # Lower down, a blade that hangs on a known branch and touches the stem is only leaning on it.
        if (is_carried and along < stem.length - 8 * radius) or along < 2 * radius:
            continue
        cells = np.flatnonzero(tissue.blade == blade)
        node = stem.at(along := max(along - radius, 0))
        reach = np.linalg.norm(tissue.points[cells] - node, axis=1)
        path = np.vstack(
            [node, tissue.stemwork[way[3::4]], tissue.points[cells[reach <= np.median(reach)]].mean(axis=0)]
        )
        first = np.concatenate(
            [way[len(way) // 2 :][outside[way[len(way) // 2 :]]], cells[reach < reach.min() + radius]]
        )
        leaf = Branch(along, path, first, 0.0, float(reach.max()), sessile=True)
        is_known = any(_same_axil(other, leaf, stem, tissue.cell, 55) for other in branches + found)
        is_known |= any(np.isin(way, other.cells).sum() >= 3 for other in branches)
        if reach.max() > 4 * radius and not is_known:
            found.append(leaf)
    return found
