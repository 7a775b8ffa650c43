"""The course of one organ: from its node on the stem's axis, along its stalk and through its last blade."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.traits.geometry.curves import Centreline, arc_lengths, points_at, smooth
from phytoscan.traits.geometry.cylinders import Cylinder, fit_cylinder
from phytoscan.traits.shoots.blades import middle_line
from phytoscan.traits.shoots.branches import Branching
from phytoscan.traits.shoots.habits import Habit

CHORD = 30.0  # A leaf's direction is the chord over its first this many mm, and the stem's over as many round a node.
_STIFFNESS = 0.006  # Of a parabola through the start of a stalk, against weights of about 1 for clean rings.
_LOOSE = 0.6  # Of the cost of its hold, that counts against a blade being the tip. A midrib then leaps to no scrap.
_HANG = 0.4  # The most mm that a leaf drops for each mm between its node and its foot.
_OUTWARD, _ALONG = 0.7, 0.6  # What counts of a blade's radius, and of a mm along the tree, against a mm straight out.
_GAIN = 0.15  # The mm that a stalk must come nearer to the axis for each mm that it is followed back.


@dataclass(frozen=True, eq=False)
class Course:
    """`line` (M, 3) starts at the node, `along` mm up the stem.

    `foot` (3,) is where the organ first shows, and `direction` (3,) the unit chord over its first 30 mm. `stalk` is the
    mm of stalk that shows, `gap` the mm that are hidden at its foot, and `miss` those by which it points past the
    stem's axis. `area` is the mm2 of its blades.
    """

    line: np.ndarray
    along: float
    foot: np.ndarray
    direction: np.ndarray
    stalk: float
    gap: float
    miss: float
    area: float

    @cached_property
    def length(self) -> float:
        return float(arc_lengths(self.line)[-1])


class Branch(NamedTuple):
    """The parts numbered in `members`, which start at part `first`. `given` is the number that someone gave it."""

    first: int
    members: np.ndarray
    course: Course
    given: int = 0


def stem_direction(stem: Centreline, along: float | np.ndarray) -> np.ndarray:
    """The stem's upward direction (..., 3) at nodes."""
    return stem.chord(along - CHORD / 2, along + CHORD / 2)


def trace_course(branching: Branching, members: np.ndarray, first: int, habit: Habit) -> Course:
    """The course of the organ that is made of the parts numbered in `members`, and starts at part `first`."""
    tree, stem, count = branching.tree, branching.stem, branching.tree.ring_count
    parts, tissue = tree.parts, tree.parts.tissue
    blades = members[members >= count] - count
    way = _main_way(branching, members, first, habit)
    rings = [part for part in way if part < count]
    pieces = [parts.rings.centres[rings]]
    for part in way[len(rings) :]:
        cells, start = tissue.foliage[parts.blades.blade == part - count], tissue.foliage[tree.foot[part - count]]
        if part != way[0] and tree.parent[part] not in way:
            start = cells[np.linalg.norm(cells - pieces[-1][-1], axis=1).argmin()]
        if len(pieces) > 1:  # This blade hangs on the last, which is followed only as far as their meeting.
            pieces[-1] = pieces[-1][: np.linalg.norm(pieces[-1] - start, axis=1).argmin() + 1]
        pieces.append(middle_line(cells, start, tissue.foliage_cell))
    line, stalk = np.vstack(pieces), float(tree.steps[rings[1:]].sum() + len(rings[:1]) * 3 * tissue.cell)
    foot = line[0].copy() if rings else tissue.foliage[tree.foot[way[0] - count]]
    (foot_along,), (distance,) = stem.locate(foot[None])
    along, radius = foot_along, float(stem.radius_at(foot_along))
    gap = (
        branching.gap[rings[0]]
        if rings and tree.parent[rings[0]] < 0
        else max(distance - radius - 2 * tissue.foliage_cell, 0)
    )
    if habit.has_petioles:
        weights = np.full(len(line), 0.1)
        if len(rings) >= 3:
            line[: len(rings)], weights[: len(rings)] = _stalk_centres(branching, np.array(rings))
        window = min(max(8 * tissue.cell, 3.5 * radius), max(arc_lengths(line)[-1] / 3, tissue.cell))
        line, along, miss = _carry_back(line, weights, stem, window, tissue.cell, 3 * radius + 2 * distance)
        # A leaf that hangs has bent down since it left the stem, and its line is not followed back up.
        if along > foot_along + _HANG * distance + tissue.cell and points_at(line, CHORD)[2] < line[0, 2]:
            along = foot_along + _HANG * distance
            line[0], miss = stem.at(along), min(miss, gap)
    else:
        line, miss = np.vstack([stem.at(along), line]), 0.0
    line = np.vstack([line[0], smooth(line, 3 * tissue.cell + tissue.foliage_cell)[1:-1], line[-1]])
    direction = unit(points_at(line, CHORD) - line[0])
    return Course(line, along, foot, direction, stalk, gap, miss, float(parts.blades.areas[blades].sum()))


def _main_way(branching: Branching, members: np.ndarray, first: int, habit: Habit) -> list[int]:
    """The parts from the foot of the organ, through `first`, to its end.

    The end is far out both along the tree and as the crow flies, which a side leaflet that points back is not.
    """
    tree = branching.tree
    is_member = np.zeros(len(tree.parent) + 1, bool)
    is_member[members] = True
    while is_member[tree.parent[first]] and branching.shared[tree.parent[first]]:
        first = tree.parent[first]
    is_beyond = tree.from_root(np.arange(len(tree.parent)) == first)[members] > 0
    radii = tree.of_blades(tree.parts.blades.radii)[members]
    outward = np.linalg.norm(tree.points[members] - tree.points[first], axis=1) + _OUTWARD * radii
    travelled = (tree.travelled - _LOOSE * tree.of_blades(tree.hold_costs))[members] - tree.travelled[first]
    merit = outward + _ALONG * np.where(is_beyond, travelled, 0)
    may_end = (radii > 0) if habit.has_leaflets and radii.any() else is_beyond | (not is_beyond.any())
    end = anchor = int(members[np.where(may_end, merit, -np.inf).argmax()])
    if is_beyond.any() and end not in members[is_beyond]:  # The stalk to this piece is hidden.
        own = members[is_beyond]
        anchor = int(own[np.linalg.norm(tree.points[own] - tree.points[end], axis=1).argmin()])
    way = tree.way_to(anchor).tolist()
    return way[way.index(first) if first in way else 0 :] + [end] * (end != anchor)


def _stalk_centres(branching: Branching, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres (M, 3) of a run of rings, and a weight (M,) for how cleanly each lies in a tube.

    A hull webs the corner between a petiole and the stem, which draws a ring's mean aside but not a cylinder.
    """
    rings, tissue = branching.tree.parts.rings, branching.tree.parts.tissue
    centres, quality = rings.centres[run], np.zeros(len(run))
    index = np.arange(len(run))
    directions = unit(centres[np.minimum(index + 2, index[-1])] - centres[np.maximum(index - 2, 0)])
    first = index[arc_lengths(centres) < 1.4 * CHORD][:20]
    radius = float(np.quantile(rings.radii[run[first]], 0.3))
    is_near = np.linalg.norm(rings.centres - centres[0], axis=1) < 1.4 * CHORD + 8 * tissue.cell
    wall = tissue.stemwork[(is_near & ~branching.inside)[rings.ring]]
    for i in first:
        fit = fit_cylinder(wall, Cylinder(centres[i], directions[i], radius), tissue.cell, 0.1)
        centres[i], quality[i] = fit.centre, fit.support * fit.purity
    share = rings.counts[run] / np.median(rings.counts[run[first]])
    return centres, np.minimum(share, 1 / share) * (quality + 0.1)


def _carry_back(
    centres: np.ndarray, weights: np.ndarray, stem: Centreline, window: float, cell: float, reach: float
) -> tuple[np.ndarray, float, float]:
    """Fit a parabola to the first `window` mm of `centres` (M, 3), and follow it up to `reach` mm back to the stem.

    Returns the line from the nearest place on the stem's axis, how far along that is, and the mm missed by.
    """
    arc = arc_lengths(centres) / window
    basis, weights = arc[:, None] ** np.arange(3), weights * np.exp(-0.5 * arc**2) + 1e-6
    for _ in range(3):
        normal = basis.T * weights @ basis + np.diag([1e-12, 1e-9, _STIFFNESS])
        curve = np.linalg.solve(normal, basis.T * weights @ centres)
        weights = weights / (1 + (np.linalg.norm(basis @ curve - centres, axis=1) / cell) ** 2)
    back = np.linspace(0, -reach / window, 80)
    # Far from the data the bend is not trusted, and the line goes on straight.
    bent = np.maximum(back, -0.5)
    along, distance = stem.locate(curve[0] + np.outer(back, curve[1]) + np.outer(bent * (2 * back - bent), curve[2]))
    # A stalk that runs beside the stem is about as near to it everywhere, and is not followed far.
    nearest = int(np.argmin(distance - _GAIN * back * window))
    line = np.vstack([stem.at(along[nearest]), np.where(arc[:, None] < 1, basis @ curve, centres)])
    return line, float(along[nearest]), float(distance[nearest])
