"""What grows on the main stem, and which of that is a leaf."""

from dataclasses import dataclass

import numpy as np

from phytoscan.core.spatial.paths import last_of
from phytoscan.traits.geometry.curves import Centreline
from phytoscan.traits.shoots.habits import Habit
from phytoscan.traits.shoots.parts import AIR, Parts, surroundings
from phytoscan.traits.shoots.tree import Tree, grow_tree

_STALK = 0.1  # The cost of a mm of stalk. It is low, so that a long leaf does not take a short cut to the stem.
_MISS = 0.2  # Of the plant's size: the cost of starting from a stalk that only passes the stem.
_FARTHEST_FOOT = 8  # Stem radii over which the hidden foot of a stalk is bridged.
_SESSILE = 1.0  # Blade radii: the cost of a blade on the stem itself, where it might be a leaflet that leans on it.
_SHARED, _CROWN = 3.0, 8.0  # Stem radii from the axis, and past the tip, within which young leaves may lie together.


@dataclass(frozen=True, eq=False)
class Branching:
    """A `tree` whose roots are the rings `inside` (K,) the `stem`, and the feet of the stalks that leave it.

    `branch` (P,) names the first part of the branch that each part is on. It is -1 for the stem, for what nothing
    holds, and for a `shared` (P,) stalk, which forks so near the stem that it may be the feet of several organs.
    `gap` (K,) is the mm that are hidden between the stem and a foot.
    """

    tree: Tree
    stem: Centreline
    inside: np.ndarray
    shared: np.ndarray
    branch: np.ndarray
    gap: np.ndarray

    @property
    def radius(self) -> float:
        """The stem's usual radius in mm, by which nearness is judged. It is never much finer than the cloud."""
        return float(np.median(self.stem.radii)) + self.tree.parts.tissue.cell / 2


def find_branching(parts: Parts, stem: Centreline, way: np.ndarray, habit: Habit) -> Branching:
    """`way` holds the stem's own rings."""
    rings, cell = parts.rings, parts.tissue.cell
    along, distance = stem.locate(rings.centres)
    radius = stem.radius_at(along)
    clearance = distance - radius
    inside = clearance < 0.5 * radius + cell
    inside[way] = True
    start, gap = _starts(parts, stem, inside, clearance, radius)
    tree = grow_tree(parts, start, _STALK, inside, _SESSILE * habit.has_leaflets)

    usual = float(np.median(stem.radii))
    past_tip = np.clip(
        (rings.centres - stem.points[-1]) @ stem.chord(0.6 * stem.length, stem.length), 0, _CROWN * usual
    )
    is_near = distance < np.hypot(_SHARED * usual + 2 * cell, np.where(along >= stem.length, past_tip, 0))
    limbs = tree.order[tree.area[tree.order] > 0]
    is_fork = np.bincount(tree.parent[limbs], minlength=len(tree.parent)) > 1
    has_stayed_near = tree.from_root(~tree.of_rings(is_near)) == 0
    is_stem = tree.of_rings(inside)
    shared = (tree.total(is_fork & has_stayed_near) > 0) & ~is_stem
    if not habit.has_petioles:  # Every blade of a grass is a leaf, of the main stem or of a tiller.
        shared = tree.is_ring & ~is_stem & np.isfinite(tree.cost)
    is_first = (tree.parent < 0) | (is_stem | shared)[tree.parent] | (~tree.is_ring & (not habit.has_petioles))
    branch = np.where(is_stem | shared | ~np.isfinite(tree.cost), -1, last_of(tree.parent, is_first))
    return Branching(tree, stem, inside, shared, branch, gap)


def _starts(
    parts: Parts, stem: Centreline, inside: np.ndarray, clearance: np.ndarray, radius: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(K,) the cost of starting from each ring: nothing on the stem, and little at a foot that points at its axis.

    Also returns the mm (K,) that are hidden before each foot.
    """
    rings, cell = parts.rings, parts.tissue.cell
    touching, outer = rings.touching, rings.touching.among(~inside)
    is_joined = np.zeros(len(inside), bool)
    is_joined[touching.a[inside[touching.b]]] = is_joined[touching.b[inside[touching.a]]] = True
    is_nearest = clearance < _FARTHEST_FOOT * radius + 4 * cell
    is_nearest[np.where(clearance[outer.a] > clearance[outer.b], outer.a, outer.b)] = False
    feet = np.flatnonzero(~inside & (is_joined | is_nearest))
    middles, axes = (column[feet] for column in surroundings(rings.centres, outer, 4))
    extent = np.linalg.norm(middles - rings.centres[feet], axis=1)
    radius, gap = radius[feet], np.where(is_joined[feet], 0, clearance[feet])
    steps = np.linspace(-1, 1, 41) * (extent + 2.5 * clearance[feet] + 3 * radius)[:, None]
    line = middles[:, None] + steps[..., None] * axes[:, None]
    miss = stem.locate(line.reshape(-1, 3))[1].reshape(steps.shape).min(axis=1)
    missed = np.clip((miss - 0.7 * radius - cell / 2 - 0.15 * gap) / (0.6 * radius + cell), 0, 1)
    is_stub = np.bincount(np.append(outer.a, outer.b), minlength=len(inside))[feet] == 0
    missed = np.where(is_stub, np.where(is_joined[feet], 0.2, 0.7), missed)
    start, gaps = np.where(inside, 0, np.inf), np.zeros(len(inside))
    start[feet], gaps[feet] = 1.5 * AIR * gap + _MISS * parts.tissue.size * missed, gap
    return start, gaps
