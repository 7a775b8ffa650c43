"""The branches of the main stem, and the whole leaves that they make up."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phytoscan.core.crops import GrowthForm
from phytoscan.core.geometry import rotation_about
from phytoscan.traits.geometry.curves import points_at, turn_about
from phytoscan.traits.numbers import distinct
from phytoscan.traits.shoots.branches import Branching
from phytoscan.traits.shoots.courses import Branch, Course, stem_direction, trace_course
from phytoscan.traits.shoots.habits import HABITS, Habit
from phytoscan.traits.shoots.ranking.shapes import HANGING, Shapes
from phytoscan.traits.shoots.tree import Tree

_STUB = 4.0  # Stem radii. A stalk that is shorter, and bears no blade, is only a bump on the stem.
_ROOTED = 2.0  # Stem radii. A stalk that misses the axis by less grows from the stem, and is no piece of a leaf.
_NEAR_COMPOUND, _NEAR_SIMPLE = 0.25, 0.08  # Of a leaf's length: how far from its course a piece of it may lie.
_KIN = 2.0  # How many times farther it may lie if a model put the two together, and nearer if it did not.
MAX_BRANCHES = 1000


class Groups(NamedTuple):
    """The leaf that a model put each part (P,) in, and most of each branch (B,); 0 for none."""

    of_parts: np.ndarray
    of_branches: np.ndarray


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
    return sorted(found, key=lambda one: one.course.along)


def gather_leaves(
    branching: Branching,
    branches: list[Branch],
    shapes: Shapes,
    is_leaf: np.ndarray,
    groups: Groups | None,
    form: GrowthForm,
) -> list[Branch]:
    """The `branches` in the mask `is_leaf` (B,), each with its pieces and any shared stalk that is then its own."""
    tree, chosen = branching.tree, np.flatnonzero(is_leaf)
    if not len(chosen):
        return []
    host = _hosts(branching, branches, shapes, chosen, groups and groups.of_branches, form)
    owner = np.full(len(tree.parent), -1)
    for one, number in zip(branches, host, strict=True):
        owner[one.members] = number
    highest, lowest = tree.largest(owner), -tree.largest(np.where(owner < 0, -np.inf, -owner))
    owner = np.where(branching.shared & (highest == lowest), highest, owner).astype(int)
    if groups and HABITS[form].has_leaflets:
        owner = _by_groups(tree, owner, groups.of_parts)
        owner[[branches[index].first for index in chosen]] = host[chosen]
    leaves = []
    for number, index in enumerate(chosen, 1):
        first, members, course = branches[index].first, np.flatnonzero(owner == number), branches[index].course
        if not np.array_equal(members, branches[index].members):
            course = trace_course(branching, members, first, HABITS[form])
        is_its_leaf = (host == number) & (shapes.angle > HANGING) & (shapes.size > shapes.size[index])
        if form == "inflorescence" and is_its_leaf.any():
            course = _at_shoot(branching, branches[np.argmax(is_its_leaf * shapes.size)].course, course)
        leaves.append(Branch(first, members, course))
    return leaves


def _hosts(
    branching: Branching,
    branches: list[Branch],
    shapes: Shapes,
    chosen: np.ndarray,
    groups: np.ndarray | None,
    form: GrowthForm,
) -> np.ndarray:
    """(B,) which of the `chosen` (L,) each branch is a piece of, from 1; 0 for a side shoot, a truss or a tiller's."""
    courses, is_compound = [one.course for one in branches], HABITS[form].has_leaflets
    lines = np.array([points_at(courses[i].line, np.linspace(0.05, 1, 24) * courses[i].length) for i in chosen])
    starts = [points_at(course.line[1:], np.linspace(0, 0.5, 8) * course.length) for course in courses]
    apart = np.array([np.linalg.norm(lines[:, :, None] - own, axis=-1).min(axis=1).mean(axis=1) for own in starts])
    apart /= branching.radius * ((_NEAR_COMPOUND if is_compound else _NEAR_SIMPLE) * shapes.length[chosen] + 2)
    if groups is not None:
        apart *= np.where((groups[:, None] == groups[chosen]) & (groups[chosen] > 0), 1 / _KIN, _KIN)
    if form == "inflorescence":  # A stem leaf and the shoot in its axil are one organ.
        apart[shapes.in_one_axil(form)[:, chosen] > 0.5] = 0
        apart[shapes.is_rosette] = np.inf
    elif is_compound:
        apart[(shapes.stalk > _STUB) & (shapes.miss < _ROOTED)] = np.inf
    host = (apart.argmin(axis=1) + 1) * (apart.min(axis=1) < 1)
    host[chosen] = np.arange(len(chosen)) + 1
    return host


def _by_groups(tree: Tree, owner: np.ndarray, group: np.ndarray) -> np.ndarray:
    """(P,) each part's `owner`, with a leaflet moved to the leaf that has most of its `group` (P,) and little else.

    Where two leaves touch, the nearest stalk is often the wrong one.
    """
    group, leaf = distinct(np.append(0, group))[1][1:], np.maximum(owner, 0)
    table = np.zeros((leaf.max() + 1, group.max() + 1))
    np.add.at(table, (leaf, group), tree.of_blades(tree.parts.blades.areas))
    is_match = 2 * table > np.maximum(table.sum(axis=0), table.sum(axis=1, keepdims=True))
    is_match[0] = is_match[:, 0] = False
    moves = ~tree.is_ring & is_match.any(axis=0)[group] & (is_match.any(axis=1)[leaf] | (owner < 0))
    return np.where(moves, is_match.argmax(axis=0)[group], owner)


def _at_shoot(branching: Branching, leaf: Course, shoot: Course) -> Course:
    """A hanging `leaf` with the node and the bearing of the `shoot` in its axil, which is too stiff to have twisted."""
    up = stem_direction(branching.stem, shoot.along)
    turn = rotation_about(up, turn_about(up, np.cross(up, leaf.direction), np.cross(up, shoot.direction)))
    return replace(shoot, line=np.vstack([shoot.line[0], leaf.line[1:]]), direction=turn @ leaf.direction)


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
