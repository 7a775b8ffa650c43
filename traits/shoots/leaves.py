"""Which branches of the main stem are ranked organs, which are pieces of one, and which have no rank."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.spatial.sampling import search_tree
from phytoscan.traits.geometry.curves import points_at
from phytoscan.traits.judges import Clues, judge_named
from phytoscan.traits.shoots.branches import Branching
from phytoscan.traits.shoots.courses import Course, trace_course
from phytoscan.traits.shoots.habits import Habit

# What a branch may be. A piece is a leaflet whose stalk is hidden, a scrap of a blade, or a ranked shoot beside its
# leaf. What has no rank is a side shoot, a tiller's leaf, a truss or the growing tip.
LEAF, PIECE, UNRANKED = range(3)
_STUB = 4.0  # Stem radii. A stalk that is shorter, and bears no blade, is only a bump on the stem.
_STEEP = 35.0  # Degrees from the stem.
_BESIDE, _FOOT = 2.5, 10.0  # Stem radii: from its axis or tip, and from either of its ends.
_AXIL = (30.0, 6.0)  # Degrees of bearing, and stem radii of height, within which two branches share an axil.
_KEPT = 0.2  # The share of the judge's doubt that is kept where it is overruled, so that it can still raise a flag.
MAX_BRANCHES = 1000


class Branch(NamedTuple):
    """The parts numbered in `members`, which start at part `first`. `given` is the number that someone gave it."""

    first: int
    members: np.ndarray
    course: Course
    given: int = 0


class Ranking(NamedTuple):
    """The `order` (L,) of the leaves from the lowest, and for each pair the chance (L, L) that the two are swapped."""

    order: np.ndarray
    swaps: np.ndarray


def trace_branches(branching: Branching, habit: Habit) -> list[Branch]:
    """Everything on the main stem that may be a ranked organ, lowest first."""
    tree, branch = branching.tree, branching.branch
    firsts = np.unique(branch[branch >= 0])
    firsts = firsts[(tree.area[firsts] > 0) | (tree.reach[firsts] > _STUB * branching.radius)]
    firsts = firsts[np.argsort(-tree.reach[firsts], kind="stable")[:MAX_BRANCHES]]
    members = [np.flatnonzero(branch == first) for first in firsts]
    found = [
        Branch(first, own, trace_course(branching, own, first, habit))
        for first, own in zip(firsts, members, strict=True)
    ]
    return sorted(found, key=lambda one: one.course.place)


def overrule(chances: np.ndarray, clues: Clues, habit: Habit) -> np.ndarray:
    """The judge's `chances` (B, 3), corrected where a plant unlike any that it has seen cannot be what it says."""
    chances = chances.copy()
    if habit.has_leaflets:
        # A stalk with no blade, if it is steep or at the tip, is the stub of a shoot or the stem's own end.
        is_stub = (clues["blades"] == 0) & ((clues["angle"] < _STEEP) | (clues["below_tip"] < np.log1p(_BESIDE)))
        # A blade that lies wholly along the stem's axis is a stretch of the stem that was labelled wrongly.
        length = np.exp(clues["length_in_radii"])
        is_stem = (clues["stalk"] == 0) & (length * np.sin(np.radians(clues["tip_angle"])) < 1.5)
        chances[is_stub | (is_stem & (clues["below_tip"] > np.log1p(_FOOT)))] = np.arange(3) == UNRANKED
    elif not habit.has_petioles:
        # Tillers start at the foot, so a blade that leaves the stem higher up is not of one.
        is_own = (clues["aside"] < np.log1p(_BESIDE)) & (clues["above_base"] > np.log1p(_FOOT))
        chances[is_own, LEAF] += (1 - _KEPT) * chances[is_own, UNRANKED]
        chances[is_own, UNRANKED] *= _KEPT
    else:
        # Between the rosette and the buds everything has a rank, and the longest at a node stands for it.
        own = np.flatnonzero(np.minimum(clues["above_base"], clues["below_tip"]) > np.log1p(_FOOT))
        chances[own, np.where(clues["length_beside"][own] < 0, LEAF, PIECE)] += (1 - _KEPT) * chances[own, UNRANKED]
        chances[own, UNRANKED] *= _KEPT
        # A leaf and the shoot in its axil are one organ.
        in_axil = (clues["larger_turn"] < _AXIL[0]) & (np.abs(np.sinh(clues["larger_rise"])) < _AXIL[1])
        own = own[in_axil[own]]
        chances[own, PIECE] += (1 - _KEPT) * chances[own, LEAF]
        chances[own, LEAF] *= _KEPT
    return chances


def decide(chances: np.ndarray) -> np.ndarray:
    """Each branch's fate, from its `chances` (B, 3) of each."""
    return np.where(chances[:, LEAF] > 0.5, LEAF, np.where(chances[:, PIECE] > chances[:, UNRANKED], PIECE, UNRANKED))


def gather_leaves(branching: Branching, branches: list[Branch], chances: np.ndarray, habit: Habit) -> list[Branch]:
    """The branches that are leaves, each with its pieces and any shared stalk that is then its own."""
    tree, fates = branching.tree, decide(chances)
    leaves = [one for one, fate in zip(branches, fates, strict=True) if fate == LEAF]
    if not leaves:
        return []
    owner = np.full(len(tree.parent), -1)
    for one, fate in zip(branches, fates, strict=True):
        owner[one.members] = -1 if fate == PIECE else 0
    for number, leaf in enumerate(leaves, 1):
        owner[leaf.members] = number
    lines = np.vstack([points_at(leaf.course.line, np.linspace(0.1, 1, 24) * leaf.course.length) for leaf in leaves])
    search = search_tree(lines)
    for piece in (one for one, fate in zip(branches, fates, strict=True) if fate == PIECE):
        line, holder = piece.course.line, tree.parent[piece.first]
        # A scrap that another blade holds goes with it. Any other goes to the leaf whose course it keeps closest to.
        distance, nearest = search.query(points_at(line[1:], np.linspace(0, 0.5, 8) * piece.course.length))
        owner[piece.members] = np.bincount(nearest // 24, 1 / (distance + branching.radius)).argmax() + 1
        if holder >= tree.ring_count and owner[holder] >= 0:
            owner[piece.members] = owner[holder]
    bearing = np.where(tree.is_ring, -1, owner)
    highest, lowest = tree.largest(bearing), -tree.largest(np.where(bearing < 0, -np.inf, -bearing))
    owner = np.where(branching.shared & (highest == lowest), highest, owner)
    whole = []
    for number, leaf in enumerate(leaves, 1):
        members = np.flatnonzero(owner == number)
        is_same = len(members) == len(leaf.members)
        whole.append(
            leaf if is_same else Branch(leaf.first, members, trace_course(branching, members, leaf.first, habit))
        )
    return whole


def given_leaves(branching: Branching, numbers: np.ndarray, habit: Habit) -> list[Branch]:
    """The leaves that `numbers` (P,) gives. Each starts where its largest branch does."""
    tree, leaves = branching.tree, []
    for number in np.unique(numbers[numbers > 0])[:MAX_BRANCHES].tolist():
        members = np.flatnonzero((numbers == number) & (np.isfinite(tree.cost)) & ~tree.of_rings(branching.inside))
        on_branch = members[branching.branch[members] >= 0]
        if len(on_branch):
            first = int(np.bincount(branching.branch[on_branch], tree.bulk[on_branch]).argmax())
        else:
            members = np.flatnonzero(numbers == number)
            first = int(members[tree.cost[members].argmin()])
        leaves.append(Branch(first, members, trace_course(branching, members, first, habit), number))
    return leaves


def rank_leaves(leaves: list[Branch], clues: Clues, radius: float) -> Ranking:
    """Order by place on the stem. Where nodes crowd, as in a whorl, a judge moves younger-looking leaves up."""
    if not leaves:
        return Ranking(np.zeros(0, int), np.zeros((0, 0)))
    shift, log_spread = judge_named("order")(clues).T
    place, variance = np.array([leaf.course.place for leaf in leaves]) / radius + shift, np.exp(2 * log_spread)
    apart = np.abs(place[None] - place[:, None]) / np.sqrt(variance[None] + variance[:, None])
    return Ranking(np.argsort(place, kind="stable"), 1 / (1 + np.exp(np.minimum(apart, 30))))
