"""A flowering stem like Arabidopsis's: a rosette, a few leaves with shoots in their axils, siliques, and buds."""

from dataclasses import dataclass, replace

import numpy as np

from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.simulation.mesh import Mesh, ellipsoid, merge, tube
from phytoscan.simulation.plant import Axis
from phytoscan.simulation.plants.curves import Curve, arch, leave_stalk, meander, trace
from phytoscan.simulation.plants.foliage import Buds, Foliage, LeafShape, grow_leaves
from phytoscan.simulation.plants.shoot import STEM_STEPS, Shoot, draw_greens, grow_stem, node_indices, spiral

# The radius along a silique, as a share of its largest.
POD_PROFILE = np.array([0.5, 0.95, 1, 1, 1, 0.9, 0.4])
FINE = 12  # Times as many points on the stem as other shoots have, since siliques may be under a millimetre apart.
STUB = (8.0, 45.0)  # mm that are left of a side shoot which was cut off.


@dataclass(frozen=True)
class InflorescenceHabit:
    """How one flowering stem grows. Lengths are mm and angles radians."""

    siliques: float
    internode: float  # Between siliques, on average.
    pedicel: float
    silique: float
    silique_girth: float  # Its radius.
    silique_angle: float
    girth: float  # The stem's radius.
    stem_leaves: float
    leaf_internode: float
    branching: float  # The chance of a shoot in a stem leaf's axil.
    pruning: float  # The chance that such a shoot, or one from the rosette, has been cut off.
    rosette_leaves: float
    longest_leaf: float
    lean: float
    scatter: float  # Degrees of spread about the golden angle.
    pedicel_girth: float  # As a share of the silique's.
    silique_curve: float  # How far a silique bends upwards along its length.


def grow_inflorescence(rng: np.random.Generator, habit: InflorescenceHabit, shape: LeafShape) -> Shoot:
    """The stem's leaves, each with its shoot, and then its siliques are ranked. The rosette's leaves are not."""
    colours, leaves, siliques = draw_greens(rng), int(habit.stem_leaves), int(habit.siliques)
    bare = habit.leaf_internode * rng.uniform(0.5, 1.6, leaves + 1)
    heights = np.cumsum(np.r_[bare, _internodes(rng, habit, siliques - 1)])
    total = heights[-1] + 2
    steps = FINE * STEM_STEPS + 1
    stem, nodes = grow_stem(rng, total, habit.lean, rng.uniform(0.02, 0.1), steps), node_indices(heights, total, steps)
    radius = habit.girth * np.linspace(1.1, 0.55, steps)
    bearing = spiral(rng, len(nodes), habit.scatter)
    ranks = np.arange(1, len(nodes) + 1)
    pods = _siliques(rng, habit, stem.pick(nodes[leaves:]), bearing[leaves:], ranks[leaves:], colours)
    rod = tube(stem.points[::FINE], radius[::FINE], colours[1], STEMWORK, sides=8)
    parts = [rod, pods.mesh, _buds(rng, habit, stem, colours[0])]
    organs = [pods]
    if leaves:
        length = habit.longest_leaf * rng.uniform(0.4, 1.2) * np.linspace(1, 0.6, leaves)
        direction = leave_stalk(stem.along[nodes[:leaves]], bearing[:leaves], rng.uniform(0.8, 1.6, leaves))
        width, wilt, curl = rng.uniform([0.14, 0.3, -0.4], [0.42, 3.5, 2.2])
        sessile = replace(shape, stalk=0.04, broadest=0.42, base=0.8, blade_width=width, wilt=wilt, curl=curl)
        organs.insert(0, _leaves(rng, sessile, stem.points[nodes[:leaves]], direction, length, ranks[:leaves], colours))
        parts.append(organs[0].mesh)
    for node, towards, rank in zip(nodes[:leaves], bearing, ranks, strict=False):
        if rng.random() < habit.branching:
            grow = _stub if rng.random() < habit.pruning else _side_shoot
            parts.append(replace(grow(rng, habit, stem.pick(node), towards, colours), instance=np.array(rank)))
    if count := int(habit.rosette_leaves):
        direction = leave_stalk(
            np.tile([0.0, 0, 1], (count, 1)), spiral(rng, count, habit.scatter), rng.uniform(1.1, 1.55, count)
        )
        length = habit.longest_leaf * rng.uniform(0.5, 1.1, count)
        start = np.outer(np.linspace(1, 5, count), [0, 0, 1])
        parts.append(_leaves(rng, shape, start, direction, length, np.zeros(count, int), colours).mesh)
        for towards in rng.uniform(0, 2 * np.pi, rng.binomial(3, max(habit.pruning, 0) / 2)):
            parts.append(_stub(rng, habit, stem.pick(0), towards, colours))
    axes = tuple(axis for organ in organs for axis in organ.axes)
    return Shoot(merge(parts), Axis(stem.points, radius), nodes, axes, np.vstack([organ.blades for organ in organs]))


def _internodes(rng: np.random.Generator, habit: InflorescenceHabit, count: int) -> np.ndarray:
    """They vary widely, and the youngest have yet to stretch."""
    return habit.internode * rng.gamma(3, 1 / 3, count) * np.interp(np.arange(count)[::-1], [0, 6], [0.25, 1])


def _leaves(
    rng: np.random.Generator,
    shape: LeafShape,
    start: np.ndarray,
    direction: np.ndarray,
    length: np.ndarray,
    ranks: np.ndarray,
    colours: tuple[np.ndarray, np.ndarray],
) -> Foliage:
    buds = Buds(start, direction, length, length / 50, np.ones(len(length)), np.zeros(len(length), int), ranks)
    return grow_leaves(rng, shape, buds, colours)


def _siliques(
    rng: np.random.Generator,
    habit: InflorescenceHabit,
    nodes: Curve,
    bearing: np.ndarray,
    ranks: np.ndarray,
    colours: tuple[np.ndarray, np.ndarray],
) -> Foliage:
    """Each is a pedicel of stemwork and a pod, which counts as a blade."""
    count = len(bearing)
    grown = np.interp(np.arange(count)[::-1], [0, rng.uniform(2, 8)], [0.3, 1]) * rng.lognormal(0, 0.13, count)
    angle = habit.silique_angle * (0.5 + 0.5 * grown.clip(max=1)) + rng.normal(0, 0.13, count)
    heading = leave_stalk(nodes.along, bearing, angle)
    pedicels = arch(nodes.points, heading, habit.pedicel * np.sqrt(grown), rng.normal(0, 0.05, count), 4)
    heading = leave_stalk(nodes.along, bearing + rng.normal(0, 0.1, count), angle * rng.uniform(0.45, 1.05, count))
    droop = rng.normal(-habit.silique_curve, 0.07, count)
    pods = arch(pedicels.points[:, -1], heading, habit.silique * grown, droop, len(POD_PROFILE))
    girth, thin = habit.silique_girth * np.sqrt(grown), habit.silique_girth * habit.pedicel_girth
    parts = [
        tube(pedicels.points, thin, colours[1], STEMWORK, ranks, sides=5),
        tube(pods.points, girth[:, None] * POD_PROFILE, 1.2 * colours[0], FOLIAGE, ranks, sides=6).as_blades(count),
    ]
    paths = np.concatenate([pedicels.points, pods.points[:, 1:]], axis=1)
    axes = tuple(Axis(path, np.full(len(path), thin), 0, int(rank)) for path, rank in zip(paths, ranks, strict=True))
    return Foliage(merge(parts), axes, np.column_stack([habit.silique * grown, 2 * girth]))


def _buds(rng: np.random.Generator, habit: InflorescenceHabit, stem: Curve, colour: np.ndarray) -> Mesh:
    """The knot of buds and flowers at a stem's tip."""
    count, size = int(rng.integers(3, 12)), habit.silique_girth * rng.uniform(1, 2)
    centres = stem.points[-1] + rng.normal(0, 1.3 * size, (count, 3))
    return ellipsoid(centres, np.tile(np.diag([size, size, 1.7 * size]), (count, 1, 1)), 1.5 * colour, FOLIAGE, sides=6)


def _stub(
    rng: np.random.Generator,
    habit: InflorescenceHabit,
    node: Curve,
    bearing: float,
    colours: tuple[np.ndarray, np.ndarray],
) -> Mesh:
    stalk = arch(node.points, leave_stalk(node.along, bearing, rng.uniform(0.3, 1.0)), rng.uniform(*STUB), -0.2, 8)
    return tube(stalk.points, habit.girth * rng.uniform(0.5, 0.9), colours[1], STEMWORK, sides=6)


def _side_shoot(
    rng: np.random.Generator,
    habit: InflorescenceHabit,
    node: Curve,
    bearing: float,
    colours: tuple[np.ndarray, np.ndarray],
) -> Mesh:
    count = max(1, int(habit.siliques * 0.55 * rng.random() ** 2))
    places = np.cumsum(
        np.r_[habit.leaf_internode * rng.uniform(0.2, 1 + 0.2 * count), _internodes(rng, habit, count - 1)]
    )
    tilt = np.linspace(rng.uniform(0.5, 1.1), rng.uniform(0.05, 0.6), STEM_STEPS // 2)
    stalk = trace(node.points, np.pi - tilt, bearing + 0.2 * meander(rng, 1, len(tilt))[0], 0 * tilt, places[-1] + 2)
    joints = stalk.pick(node_indices(places, places[-1] + 2, len(tilt)))
    pods = _siliques(rng, habit, joints, spiral(rng, count, habit.scatter), np.zeros(count, int), colours)
    rod = tube(stalk.points, habit.girth * np.linspace(0.7, 0.45, len(tilt)), colours[1], STEMWORK, sides=6)
    return merge([rod, pods.mesh, _buds(rng, habit, stalk, colours[0])])
