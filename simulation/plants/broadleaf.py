"""Broadleaf plants: seed leaves, then leaves on a stem that may be as short as a rosette's, and branches."""

from dataclasses import dataclass, replace

import numpy as np

from phytoscan.core.crops import STEMWORK
from phytoscan.simulation.mesh import Mesh, merge, tube
from phytoscan.simulation.plant import Axis
from phytoscan.simulation.plants.curves import Curve, arch, leave_stalk
from phytoscan.simulation.plants.foliage import Buds, Foliage, LeafShape, grow_leaves
from phytoscan.simulation.plants.shoot import STEM_STEPS, Shoot, draw_greens, grow_stem, node_indices, spiral
from phytoscan.simulation.plants.trusses import grow_truss

BRANCH_STEPS = 30
SMALLEST_BUD = 2.0  # Stem radii. A shorter leaf is hidden in the stem's tip.
SMALLEST_LEAF = 7.0  # Stem radii. People who label scans take a shorter leaf for part of that tip.
TRUSSES_FROM, PODS_FROM = 5, 8  # Leaves that a plant has before it flowers, and before it sets pods.
# Ages of a node's leaf, which is 1 when it is full-grown.
BRANCH_AGE, TRUSS_AGES, POD_AGE = 1.1, (0.3, 2.5), 0.8
SEED_LEAVES_KEPT = ([3, 9], [1, 0.1])  # Numbers of true leaves, and the chance that seed leaves are left at each.
LEAFLETS_FROM = 9  # Stem radii. A shorter leaf has no side leaflets yet.


@dataclass(frozen=True)
class BroadleafHabit:
    """How one broadleaf plant grows. Lengths are mm and angles radians."""

    leaves: float  # True leaves on the main stem. The fraction is how far the youngest has come.
    unfolding: float  # How many younger leaves appear while one grows to its full size.
    seed_leaf: float  # Its length.
    seed_leaf_width: float  # As a share of its blade's length.
    seed_leaf_stalk: float  # As a share of its length.
    hypocotyl: float
    internode: float
    girth: float  # The seedling's stem radius.
    first_leaf: float
    longest_leaf: float
    divergence: float  # Degrees from one leaf to the next.
    opposite: float  # How many nodes, from the lowest, bear two leaves.
    simple_leaves: float  # How many leaves, from the lowest, have no side leaflets.
    leaf_angle: float
    lean: float
    branching: float  # The chance of a branch in a grown leaf's axil.
    trusses: float  # The chance of a stalk of buds or fruit at an upper node.
    pods: float  # The chance of pods at a node of a grown plant.
    shed: float  # The share of the lowest leaves that have fallen.


def grow_broadleaf(rng: np.random.Generator, habit: BroadleafHabit, shape: LeafShape) -> Shoot:
    colours = draw_greens(rng)
    girth = habit.girth * (1 + 0.2 * habit.leaves) ** rng.uniform(0.55, 1.1)
    number, level, age, length, bearing = _lay_out(rng, habit, girth)
    stretch = np.interp(age, [0, 0.6, 1.4], [0.06, 0.35, 1]) * np.interp(
        level, [0, rng.uniform(2, 9)], [rng.uniform(0.3, 1), 1]
    )
    internodes = habit.internode * stretch * rng.lognormal(0, 0.22, len(age)) * (np.diff(level, prepend=-1) > 0)
    heights = habit.hypocotyl + np.cumsum(internodes)
    total = np.r_[habit.hypocotyl, heights][-1] + girth * rng.uniform(0.2, 2.5) * min(1, 0.3 + habit.leaves)
    stem = grow_stem(rng, total, habit.lean, rng.uniform(0.01, 0.1))
    seed_node, nodes = node_indices(np.array([habit.hypocotyl] * 2), total), node_indices(heights, total)
    taper = np.interp(habit.leaves, [0, 6], [1, rng.uniform(0.4, 0.75)])
    radius = girth * np.interp(np.linspace(0, 1, STEM_STEPS), [0, 0.4, 1], [rng.uniform(0.9, 1.25), 1, taper])
    radius *= np.interp(np.linspace(total, 0, STEM_STEPS), [0, 4 * girth], [rng.uniform(0.45, 0.9), 1])
    parts = [tube(stem.points[::2], radius[::2], colours[1], STEMWORK, sides=12)]

    ranked: list[tuple[np.ndarray, Foliage]] = []
    kept = (number >= int(habit.shed * habit.leaves)) & ((number >= 3) | (habit.leaves < 7) | (rng.random() < 0.7))
    in_bud = length < SMALLEST_LEAF * min(girth, 2 * habit.girth)
    buds = _buds(rng, habit, shape, stem.pick(nodes), radius[nodes], bearing, length, age, number)
    if in_bud.any():
        tip = grow_leaves(rng, shape, Buds(*(array[in_bud] for array in buds)), colours).mesh
        parts.append(replace(tip, label=np.array(STEMWORK), blade=np.array(0)))
    kept &= ~in_bud
    if not kept.any() or rng.random() < np.interp(habit.leaves, *SEED_LEAVES_KEPT):
        across = np.r_[bearing, rng.uniform(0, 7)][0] + np.pi / 2 + np.array([0, np.pi]) + rng.normal(0, 0.15, 2)
        ranked.append((seed_node, _seed_leaves(rng, habit, shape, stem.pick(seed_node), across, girth, colours)))
    if kept.any():
        buds = Buds(*(array[kept] for array in buds))._replace(rank=np.arange(kept.sum()) + 1 + 2 * len(ranked))
        ranked.append((nodes[kept], grow_leaves(rng, shape, buds, colours)))
    parts += [foliage.mesh for _, foliage in ranked]

    for node, towards, size, leaf_age in zip(nodes, bearing, length, age, strict=True):
        at = stem.pick(node)
        if leaf_age > BRANCH_AGE and rng.random() < habit.branching * min(1, leaf_age / age[0] + 0.15):
            leaves = rng.uniform(0.25, 0.8) * leaf_age * habit.unfolding
            parts.append(_branch(rng, habit, shape, at, towards, 0.65 * radius[node], leaves, colours))
        if habit.leaves > TRUSSES_FROM and TRUSS_AGES[0] < leaf_age < TRUSS_AGES[1] and rng.random() < habit.trusses:
            heading, reach = leave_stalk(at.along, towards + np.pi, rng.uniform(0.5, 1.2)), size * rng.uniform(0.2, 0.6)
            fruit = reach * rng.uniform(0.05, 0.16) * (rng.random() < 0.5)
            parts.append(grow_truss(rng, at.points, heading, reach, 0.35 * radius[node], fruit, colours)[0])
        if habit.leaves > PODS_FROM and leaf_age > POD_AGE and rng.random() < habit.pods:
            parts.append(_pods(rng, at, habit.longest_leaf * rng.uniform(0.08, 0.2), colours[1]))
    return Shoot(
        merge(parts),
        Axis(stem.points, radius),
        np.concatenate([at for at, _ in ranked]),
        tuple(axis for _, foliage in ranked for axis in foliage.axes),
        np.vstack([foliage.blades for _, foliage in ranked]),
    )


def _lay_out(rng: np.random.Generator, habit: BroadleafHabit, girth: float) -> tuple[np.ndarray, ...]:
    """For each true leaf: its number, its node's number, its age (1 when it is full-grown), length and bearing."""
    number = np.arange(int(np.ceil(habit.leaves)))
    paired = 2 * int(habit.opposite)
    level = np.where(number < paired, number // 2, number - paired // 2)
    second = (number < paired) & (number % 2 == 1)
    age = (habit.leaves - number + second * rng.uniform(0.6, 1)) / habit.unfolding
    grown = np.interp(number, [0, rng.uniform(2.5, 6)], [habit.first_leaf, max(habit.first_leaf, habit.longest_leaf)])
    length = grown * _grown_share(age) * rng.lognormal(0, 0.1, len(number))
    length = length[np.lexsort((-length, level))]  # The longer of a pair has the lower rank.
    turns = np.where(second, 180, np.where(number <= paired, 90, habit.divergence)) if paired else habit.divergence
    bearing = spiral(rng, len(number), rng.uniform(4, 22), turns)
    shown = length > SMALLEST_BUD * min(girth, 2 * habit.girth)
    return number[shown], level[shown], age[shown], length[shown], bearing[shown]


def _grown_share(age: np.ndarray) -> np.ndarray:
    """A leaf's share of its final length: an S-curve that passes nine tenths at an age of 1."""
    return 1 - np.exp(-2.4 * age**1.35)


def _buds(
    rng: np.random.Generator,
    habit: BroadleafHabit,
    shape: LeafShape,
    nodes: Curve,
    radius: np.ndarray,
    bearing: np.ndarray,
    length: np.ndarray,
    age: np.ndarray,
    number: np.ndarray,
) -> Buds:
    """Leaves of these lengths and ages on a stem of `radius`. The young ones stand upright."""
    angle = habit.leaf_angle * np.interp(age, [0, 0.8, 3], [0.3, 0.95, 1.2]) + rng.normal(0, 0.13, len(age))
    pairs = np.minimum(shape.pairs, 1 + number * rng.uniform(0.3, 1) + rng.uniform(0, 1.3, len(age))).astype(int)
    pairs *= (number >= int(habit.simple_leaves)) & (length > LEAFLETS_FROM * radius)
    stalk = shape.stalk_girth * radius * np.interp(length / radius, [4, 40], [0.75, 1.1])
    direction = leave_stalk(nodes.along, bearing, angle.clip(0.1, 1.75))
    return Buds(nodes.points, direction, length, stalk, age.clip(0, 1), pairs, np.zeros(len(age), int))


def _seed_leaves(
    rng: np.random.Generator,
    habit: BroadleafHabit,
    shape: LeafShape,
    nodes: Curve,
    bearing: np.ndarray,
    girth: float,
    colours: tuple[np.ndarray, np.ndarray],
) -> Foliage:
    """Two smooth, simple blades. Their stalks lengthen as the plant grows."""
    broadest, base, tip, levelling, wilt = rng.uniform([0.4, 0.6, 0.5, 0, 0.2], [0.65, 1.9, 1.0, 0.45, 2.4])
    stalk = habit.seed_leaf_stalk * np.interp(habit.leaves, [0, 2.5], [0.45, 1])
    outline = {"blade_width": habit.seed_leaf_width, "broadest": broadest, "base": base, "tip": tip}
    smooth = {"pairs": 0, "heart": 0, "lobing": 0, "ruffle": 0.03, "droop": 0.1}
    shape = replace(shape, stalk=stalk, levelling=levelling, wilt=wilt, **outline, **smooth)
    direction = leave_stalk(nodes.along, bearing, rng.uniform(0.3, 1.15) + rng.normal(0, 0.12, 2))
    length = habit.seed_leaf * np.sort(rng.lognormal(0, 0.07, 2))[::-1] * np.interp(habit.leaves, [0, 2], [0.75, 1])
    radius = np.full(2, min(girth, 1.2 * habit.girth) * rng.uniform(0.5, 0.8))
    buds = Buds(nodes.points, direction, length, radius, np.ones(2), np.zeros(2, int), np.array([1, 2]))
    return grow_leaves(rng, shape, buds, colours)


def _branch(
    rng: np.random.Generator,
    habit: BroadleafHabit,
    shape: LeafShape,
    node: Curve,
    bearing: float,
    girth: float,
    leaves: float,
    colours: tuple[np.ndarray, np.ndarray],
) -> Mesh:
    """A side shoot that turns upwards, with smaller leaves that have no rank."""
    number = np.arange(int(np.ceil(min(leaves, 4))))
    age = (leaves - number) / habit.unfolding
    places = np.cumsum(habit.internode * np.interp(age, [0, 1.2], [0.15, 1]) * rng.lognormal(0, 0.3, len(age)))
    heading = leave_stalk(node.along, bearing + rng.normal(0, 0.2), rng.uniform(0.35, 0.9))
    stalk = arch(node.points, heading, places[-1] + girth, -rng.uniform(0, 0.12), BRANCH_STEPS, rng.normal(0, 0.3))
    at, radius = node_indices(places, places[-1] + girth, BRANCH_STEPS), girth * np.linspace(1, 0.6, BRANCH_STEPS)
    length = habit.longest_leaf * rng.uniform(0.5, 0.9) * _grown_share(age) + 6 * girth
    bearings = bearing + np.pi / 2 + np.radians(habit.divergence) * number + rng.normal(0, 0.35, len(age))
    buds = _buds(rng, habit, shape, stalk.pick(at), radius[at], bearings, length, age, number + 3)
    return merge(
        [tube(stalk.points, radius, colours[1], STEMWORK, sides=8), grow_leaves(rng, shape, buds, colours).mesh]
    )


def _pods(rng: np.random.Generator, node: Curve, length: float, colour: np.ndarray) -> Mesh:
    """A few pods that hug the stem, and count as stemwork."""
    count = int(rng.integers(1, 7))
    heading = leave_stalk(np.tile(node.along, (count, 1)), rng.uniform(0, 7, count), rng.uniform(0.4, 2, count))
    pods = arch(np.tile(node.points, (count, 1)), heading, length * rng.uniform(0.7, 1.2, count), 0.4, 6)
    return tube(pods.points, length * 0.09 * np.array([0.3, 0.9, 1, 1, 0.9, 0.3]), colour, STEMWORK, sides=6)
