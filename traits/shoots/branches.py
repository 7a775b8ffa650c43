"""What grows on the main stem, cut into branches."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.paths import last_of
from phytoscan.traits.geometry.curves import Centreline, angles_between
from phytoscan.traits.shoots.habits import Habit
from phytoscan.traits.shoots.parts import AIR, Parts, surroundings
from phytoscan.traits.shoots.tree import Tree, grow_tree

_STALK = 0.1  # The cost of a mm of stalk. It is low, so that a long leaf does not take a short cut to the stem.
_MISS = 0.2  # Of the plant's size: the cost of starting from a stalk that only passes the stem.
_SKIN = 0.5  # Stem radii outside its wall, within which a ring is still of the stem.
_HIT, _DRIFT = 0.7, 0.15  # A stalk points at the axis if it misses by this many radii, and this share of any gap.
_STUB_MISSES = (0.2, 0.7)  # The share of a miss that a lone ring counts as, when it touches the stem and when not.
_STOUTEST = 1 / 50  # Of the plant's size. A stem that seems stouter is the knot of stalks in a rosette's heart.
_ROD = 6.0  # Stem radii. On an inflorescence, a bare stalk as long as this is an organ.
_PARTING = (10.0, 45.0)  # The most stem radii from the stem, and degrees apart, at which two organs part.
_LONG_FORK = (8.0, 0.45)  # Stem radii, and the share of the longer stalk, that the shorter has at a long fork.
_SHARED, _CROWN = 3.0, 8.0  # Stem radii from the axis, and past the tip, within which young leaves may lie together.


@dataclass(frozen=True, eq=False)
class Branching:
    """A `tree` whose roots are the rings `inside` (K,) the `stem`, and the feet of the stalks that leave it.

    `branch` (P,) names the first part of the branch that each part is on. It is -1 for the stem, for what nothing
    holds, and for a `shared` (P,) stalk, which forks so near the stem that it may be the feet of several organs.
    `forked` (P,) marks the rings at which two long stalks part, as a leaf's seldom do.
    `gap` (K,) is the mm that are hidden between the stem and a foot.
    """

    tree: Tree
    stem: Centreline
    inside: np.ndarray
    shared: np.ndarray
    branch: np.ndarray
    forked: np.ndarray
    gap: np.ndarray

    @cached_property
    def radius(self) -> float:
        return usual_radius(self.stem, self.tree.parts)


def usual_radius(stem: Centreline, parts: Parts) -> float:
    """The stem's, in mm, by which nearness is judged. It is never much finer than the cloud."""
    return min(float(np.median(stem.radii)), _STOUTEST * parts.tissue.size) + parts.tissue.cell / 2


def find_branching(parts: Parts, stem: Centreline, way: np.ndarray, habit: Habit) -> Branching:
    """`way` holds the stem's own rings."""
    rings, cell = parts.rings, parts.tissue.cell
    along, distance = stem.locate(rings.centres)
    radius = stem.radius_at(along)
    clearance = distance - radius
    inside = clearance < _SKIN * radius + cell
    inside[way] = True
    start, gap = _starts(parts, stem, inside, clearance, radius, habit.farthest_foot)
    sessile_cost = habit.sessile_cost * (stem.length - along > _SHARED * radius)
    tree = grow_tree(parts, start, _STALK, inside, sessile_cost)
    is_stem, is_held = tree.of_rings(inside), np.isfinite(tree.cost)
    usual = usual_radius(stem, parts)
    is_side = _long_side_stalks(tree, usual)
    forked = tree.beyond(is_side) > 0
    if habit.has_petioles:
        shared = (tree.total(_forks_near(tree, stem, along, distance, not habit.has_leaflets)) > 0) & ~is_stem
        is_first = (is_stem | shared)[tree.parent] | (is_side & _is_parting(tree, usual) & habit.has_leaflets)
    else:  # Every blade of a grass is a leaf, of the main stem or of a tiller.
        shared, is_first = tree.is_ring & is_held & ~is_stem, np.ones(len(is_stem), bool)
    branch = np.where(is_stem | shared | ~is_held, -1, last_of(tree.parent, is_first | (tree.parent < 0)))
    return Branching(tree, stem, inside, shared, branch, forked, gap)


def _forks_near(tree: Tree, stem: Centreline, along: np.ndarray, distance: np.ndarray, rods: bool) -> np.ndarray:
    """(P,) bool: the rings that fork before they get clear of the stem. `Centreline.locate` placed them."""
    radius, centres = float(np.median(stem.radii)), tree.parts.rings.centres
    past_tip = np.clip((centres - stem.points[-1]) @ stem.chord(0.6 * stem.length, stem.length), 0, _CROWN * radius)
    is_near = distance < np.hypot(_SHARED * radius + 2 * tree.parts.tissue.cell, past_tip * (along >= stem.length))
    limbs = tree.order[(tree.area[tree.order] > 0) | (rods & (tree.reach[tree.order] > _ROD * radius))]
    is_fork = np.bincount(tree.parent[limbs], minlength=len(tree.parent)) > 1
    return is_fork & (tree.from_root(~tree.of_rings(is_near)) == 0)


def _long_side_stalks(tree: Tree, radius: float) -> np.ndarray:
    """(P,) bool: where a leafy side stalk starts that is not much shorter than the stalk that it leaves."""
    stalk = tree.farthest(tree.steps * tree.is_ring * (tree.area > 0))
    is_side = tree.heirs(stalk)[tree.parent] != np.arange(len(stalk))
    rival = np.maximum(stalk, tree.from_root(tree.steps))[tree.parent]
    return is_side & (tree.parent >= 0) & (stalk > np.maximum(_LONG_FORK[0] * radius, _LONG_FORK[1] * rival))


def _is_parting(tree: Tree, radius: float) -> np.ndarray:
    """(P,) bool: where a stalk veers off early and gently, as a leaf does from the shoot in its axil."""
    ahead = tree.points[tree.walk(tree.heirs(tree.reach), np.arange(len(tree.parent)), 8)[-1]]
    fork = tree.points[tree.parent]
    is_early = tree.from_root(tree.steps)[tree.parent] < _PARTING[0] * radius
    return is_early & (angles_between(unit(ahead - fork), unit(ahead[tree.parent] - fork)) < _PARTING[1])


def _starts(
    parts: Parts, stem: Centreline, inside: np.ndarray, clearance: np.ndarray, radius: np.ndarray, farthest: float
) -> tuple[np.ndarray, np.ndarray]:
    """(K,) the cost of starting from each ring: nothing on the stem, and little at a foot that points at its axis.

    Also returns the mm (K,) that are hidden before each foot.
    """
    rings, cell = parts.rings, parts.tissue.cell
    touching, outer = rings.touching, rings.touching.among(~inside)
    is_joined = np.zeros(len(inside), bool)
    is_joined[touching.a[inside[touching.b]]] = is_joined[touching.b[inside[touching.a]]] = True
    is_nearest = clearance < farthest * radius + 4 * cell
    is_nearest[np.where(clearance[outer.a] > clearance[outer.b], outer.a, outer.b)] = False
    feet = np.flatnonzero(~inside & (is_joined | is_nearest))
    middles, axes, _ = (column[feet] for column in surroundings(rings.centres, outer, 4))
    extent = np.linalg.norm(middles - rings.centres[feet], axis=1)
    radius, gap = radius[feet], np.where(is_joined[feet], 0, clearance[feet])
    steps = np.linspace(-1, 1, 41) * (extent + 2.5 * clearance[feet] + 3 * radius)[:, None]
    line = middles[:, None] + steps[..., None] * axes[:, None]
    miss = stem.locate(line.reshape(-1, 3))[1].reshape(steps.shape).min(axis=1)
    hit = _HIT * radius + cell / 2 + _DRIFT * gap
    missed = np.clip((miss - hit) / (2 * (1 - _HIT) * radius + cell), 0, 1)
    is_stub = np.bincount(np.append(outer.a, outer.b), minlength=len(inside))[feet] == 0
    missed = np.where(is_stub, np.where(is_joined[feet], *_STUB_MISSES), missed)
    start, gaps = np.where(inside, 0, np.inf), np.zeros(len(inside))
    start[feet], gaps[feet] = 1.5 * AIR * gap + _MISS * parts.tissue.size * missed, gap
    return start, gaps
