"""Procedural tomato plants, standing in the middle of the booth."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from phytoscan.core.crops import STEMWORK
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import unit
from phytoscan.simulation.mesh import merge, tube
from phytoscan.simulation.plant import Axis, Plant, TrueSkeleton
from phytoscan.simulation.plants.cultivars import Form, draw_form
from phytoscan.simulation.plants.curves import arc_lengths, leave_stalk
from phytoscan.simulation.plants.leaves import Grower, Organ
from phytoscan.simulation.plants.pots import Pot, Stick
from phytoscan.simulation.plants.shoot import spiral
from phytoscan.simulation.plants.truth import TrueLeaf, shoot_traits

HEIGHTS = (20.0, 1000.0)  # mm
# Each pair below is a table for `np.interp`: sizes in mm, and a typical plant's value at each. The shoot is the part of
# the stem above the seed leaves.
STEM_RADIUS_BY_HEIGHT = [20, 120, 350, 700], [1.25, 2.3, 4.1, 5.5]  # mm
STAKED_BY_HEIGHT = [80, 280], [0.1, 0.93]  # The chance of a stick.
SEED_LEAVES_BY_HEIGHT = [150, 400], [1, 0]  # The chance that they are still there.
FIRST_TRUSS_BY_HEIGHT = [350, 650], [0, 0.7]  # Its chance.
LEAVES_BY_SHOOT = [3, 15, 70, 250, 650], [1.3, 2.2, 4, 6.3, 9.5]
LONGEST_LEAF_BY_SHOOT = [2, 15, 70, 250, 450, 700], [14, 45, 115, 240, 320, 365]  # mm

TIED_ALL_THE_WAY = 0.35  # Of the staked plants. The rest have one tie.
FASTEST_WINDING = 0.022  # Radians round the stick for each mm of height.
SIDE_SHOOT_LEAF = 170.0  # mm. A shorter leaf has no shoot in its axil.


@dataclass(frozen=True, eq=False)
class _Layout:
    """The leaves from the lowest up: height above the soil and length (mm), bearing (radians), and age (0 to 1)."""

    height: np.ndarray
    bearing: np.ndarray
    length: np.ndarray
    age: np.ndarray
    pairs: np.ndarray
    seed_leaves: int


def grow_tomato(
    rng: np.random.Generator,
    cultivar: str | None = None,
    height: float | None = None,
    pot: bool = True,
    stick: bool | None = None,
    trusses: int = 0,
) -> Plant:
    """A tomato plant in the booth's frame. What is left as None is drawn at random.

    `height` is that of the stem's tip above the soil, in mm; random plants have 40 to 740. The plant's `axes` are
    its stem and then the petiole and rachis of each leaf by rank, each of which starts at its node. A tall plant may
    have a first truss of buds; `trusses` adds that many older ones, in flower or in fruit.
    """
    form = draw_form(rng, cultivar)
    height = 40 + 700 * rng.beta(1.3, 1.0) if height is None else height
    if not HEIGHTS[0] <= height <= HEIGHTS[1]:
        raise InputError(f"a simulated tomato is {HEIGHTS[0]:g} to {HEIGHTS[1]:g} mm high, not {height:g}")
    container = Pot.draw(
        rng, np.r_[rng.normal(200, 5, 2), rng.uniform(np.interp(height, [100, 400], [60, 25]), 85)], height
    )
    base = container.centre + np.r_[rng.normal(0, container.radius / 14, 2), 0]
    girth = form.girth * np.interp(height, *STEM_RADIUS_BY_HEIGHT)
    staked = rng.random() < np.interp(height, *STAKED_BY_HEIGHT) if stick is None else stick
    support = Stick.draw(rng, base, height, girth) if staked else None

    layout = _lay_out_leaves(rng, form, height)
    stem, nodes = _grow_stem(rng, form, layout, base, height, girth, support)
    grower = Grower(rng, form, container.lift if pot else np.asarray)
    leaves = _grow_leaves(grower, layout, stem, nodes, support)
    extras = _grow_shoots(grower, layout, stem, nodes, leaves) + _grow_trusses(grower, stem, nodes, trusses)

    shade = np.linspace(rng.uniform(0.75, 1), 1.1, len(stem.path))[:, None]
    stalk = tube(stem.path, stem.radius, form.stem_colour * shade, STEMWORK, sides=14)
    body = merge([stalk, *(organ.mesh for organ in leaves + extras)])
    parts = [body, *([container.mesh(rng)] if pot else [])]
    if support:
        parts.append(support.mesh(rng, stem.path, stem.radius))
    axes = (stem, *(leaf.rachis._replace(parent=0) for leaf in leaves))
    petiolules = [stalk._replace(parent=rank) for rank, leaf in enumerate(leaves, 1) for stalk in leaf.stalks]
    skeleton = TrueSkeleton.from_axes([*axes, *petiolules, *(extra.rachis._replace(parent=0) for extra in extras)])
    midlines = [TrueLeaf(leaf.rachis.path, leaf.length, *leaf.end_blade) for leaf in leaves]
    traits = shoot_traits(body, stem, nodes, midlines)
    return Plant("tomato", form.cultivar, merge(parts), skeleton, traits, axes)


def _lay_out_leaves(rng: np.random.Generator, form: Form, height: float) -> _Layout:
    hypocotyl = min(rng.uniform(30, 70), height * rng.uniform(0.6, 0.88))
    shoot = height - hypocotyl
    typical = form.leafiness * np.interp(shoot, *LEAVES_BY_SHOOT)
    count = max(1, round(typical + rng.normal(0, 0.4)))
    age = np.linspace(1, 0, count)
    # Internodes lengthen up the stem, and the youngest have yet to stretch.
    internodes = np.interp(
        age, [0, 0.15, 0.35, 0.7, 1], [0.4, 0.9, 1.25, 0.95, rng.uniform(0.35, 0.8)]
    ) * rng.lognormal(0, 0.22, count)
    heights = hypocotyl + np.cumsum(internodes) / internodes.sum() * (shoot - np.clip(0.025 * height, 1, 14))
    bearing = spiral(rng, count, form.scatter)
    longest = form.leaf_size * np.interp(shoot, *LONGEST_LEAF_BY_SHOOT)
    youngest = rng.uniform(0.2, 0.45)
    length = longest * np.interp(age, [0, 0.2, 0.45, 0.8, 1], [youngest, 0.68, 0.95, 1.03, rng.uniform(0.75, 1)])
    length = length * rng.uniform(0.88, 1.1, count)
    # The first leaves are the simplest, and every leaf has all its leaflets from the start.
    pairs = np.minimum(np.interp(np.arange(count), [0, 2.5], [1.9, 3.2]), length / 20) + rng.uniform(-0.3, 0.9, count)
    pairs = pairs.clip(0).astype(int)
    if rng.random() > np.interp(height, *SEED_LEAVES_BY_HEIGHT):
        return _Layout(heights, bearing, length, age, pairs, 0)
    across = bearing[0] + np.pi / 2 + np.array([0, np.pi]) + rng.normal(0, 0.15, 2)
    size = np.interp(height, [20, 150], [28, 50]) * rng.uniform(0.75, 1.25) * rng.uniform(0.93, 1.07, 2)
    size = np.sort(size)[::-1]  # The longer of a pair has the lower rank.
    return _Layout(
        np.r_[hypocotyl, hypocotyl, heights],
        np.r_[across, bearing],
        np.r_[size, length],
        np.r_[1, 1, age],
        np.r_[0, 0, pairs],
        2,
    )


def _grow_stem(
    rng: np.random.Generator,
    form: Form,
    layout: _Layout,
    base: np.ndarray,
    height: float,
    girth: float,
    stick: Stick | None,
) -> tuple[Axis, np.ndarray]:
    """The stem, and the index on it of each leaf's node."""
    step = min(3.0, height / 40)
    rise = np.linspace(0, height, round(height / step) + 1)
    nodes = np.abs(rise[:, None] - layout.height).argmin(axis=0)
    # The stem kinks away from each leaf, and rights itself over the next internodes.
    slope, kink = np.zeros((len(rise), 2)), rng.uniform(0.02, 0.16)
    for node, bearing in zip(nodes, layout.bearing, strict=True):
        slope[node:] -= kink * np.exp((rise[node] - rise[node:, None]) / 120) * [np.cos(bearing), np.sin(bearing)]
    free = rise - (stick.tied if stick else 0)
    bearing = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.8) * rise / height
    lean = form.lean * np.interp(free, [0, 40, 400], [0, 1, rng.uniform(0, 1.2)]) * (1 if stick else 0.7)
    slope += lean[:, None] * np.column_stack([np.cos(bearing), np.sin(bearing)])
    drift = np.cumsum(slope, axis=0) * rise[1]
    radius = girth * np.interp(rise / height, [0, 0.3, 0.6, 0.85, 1], [rng.uniform(0.8, 1.1), 1, 0.97, 0.75, 0.5])
    radius *= 1 + rng.uniform(0.04, 0.16) * np.exp(-(((rise[:, None] - rise[nodes]) / (2 * girth)) ** 2)).max(axis=1)
    xy = base[:2] + drift - drift[0]
    if stick:
        xy = _tie(rng, xy, rise, radius, stick)
    xy = gaussian_filter1d(xy, 2.0, axis=0, mode="nearest")
    return Axis(np.column_stack([xy, base[2] + rise]), radius), nodes


def _tie(rng: np.random.Generator, xy: np.ndarray, rise: np.ndarray, radius: np.ndarray, stick: Stick) -> np.ndarray:
    """The stem's xy (n, 2) drawn to the stick at the top tie, and kept from passing through it."""
    pole, touching = stick.at(rise)[:, :2], radius + stick.radius
    tie = np.abs(rise - stick.tied).argmin()
    bearing = np.arctan2(*(xy[0] - pole[0])[::-1]) + rng.normal(0, 0.6)
    target = pole[tie] + (touching[tie] + rng.exponential(1.2)) * np.array([np.cos(bearing), np.sin(bearing)])
    apart = xy + np.minimum(rise / stick.tied, 1)[:, None] * (target - xy[tie]) - pole
    # A stem that meets the stick slides round it, so its bearing from the stick may change only slowly.
    around = np.unwrap(np.arctan2(apart[:, 1], apart[:, 0]))
    most = FASTEST_WINDING * rise[1]
    around = around[0] + np.r_[0, np.cumsum(np.diff(around).clip(-most, most))]
    distance = np.maximum(np.linalg.norm(apart, axis=1), touching)
    if rng.random() < TIED_ALL_THE_WAY:
        slack = np.interp(rise, [0, 60, stick.tied, stick.tied + 60], [1, 0.15, 0.15, 1]) if stick.tied > 60 else 1
        distance = touching + slack * (distance - touching)
    return pole + distance[:, None] * np.column_stack([np.cos(around), np.sin(around)])


def _heading(stem: Axis, node: int, bearing: float, degrees: float) -> np.ndarray:
    """The unit direction at `degrees` from the stem's, towards a compass `bearing`."""
    upward = unit(stem.path[min(node + 2, len(stem.path) - 1)] - stem.path[node - 2])
    return leave_stalk(upward, bearing, np.radians(degrees))


def _clear_of(stick: Stick, node: np.ndarray, bearing: float) -> float:
    """The nearest bearing on which a petiole passes the stick."""
    x, y, _ = stick.at(node[2] - stick.foot[2]) - node
    blocked = np.arcsin(min(0.7, (stick.radius + 2) / np.hypot(x, y)))
    off = (bearing - np.arctan2(y, x) + np.pi) % (2 * np.pi) - np.pi
    return float(bearing if abs(off) > blocked else bearing - off + np.copysign(blocked, off))


def _grow_leaves(grower: Grower, layout: _Layout, stem: Axis, nodes: np.ndarray, stick: Stick | None) -> list[Organ]:
    leaves = []
    for index, node in enumerate(nodes):
        start, length, age = stem.path[node], layout.length[index], layout.age[index]
        bearing = _clear_of(stick, start, layout.bearing[index]) if stick else layout.bearing[index]
        opening = np.interp(age, [0, 0.4, 1], [0.45, 0.9, 1.08]) * np.interp(length, [20, 220], [0.65, 1])
        angle = np.clip(grower.form.leaf_angle * opening + grower.rng.normal(0, 9), 20, 115)
        if index < layout.seed_leaves:
            leaves.append(grower.seed_leaf(start, _heading(stem, node, bearing, angle + 15), length, index + 1))
        else:
            leaves.append(
                grower.resting_leaf(
                    start, _heading(stem, node, bearing, angle), length, age, layout.pairs[index], index + 1
                )
            )
    return leaves


def _grow_shoots(grower: Grower, layout: _Layout, stem: Axis, nodes: np.ndarray, leaves: list[Organ]) -> list[Organ]:
    """What is neither stem nor leaf: the growing tip, shoots in the axils, and the first truss."""
    rng, length = grower.rng, arc_lengths(stem.path)[-1]
    tip = np.interp(length, [20, 500], [4, 36]) * rng.uniform(0.7, 1.3)
    organs = [grower.shoot(stem.path[-1], _heading(stem, len(stem.path) - 1, rng.uniform(0, 6.3), 10), tip)]
    for node, leaf, age in zip(nodes, leaves, layout.age, strict=True):
        if leaf.length > SIDE_SHOOT_LEAF and age > 0.2 and rng.random() < grower.form.shoots:
            x, y, _ = leaf.rachis.path[2] - leaf.rachis.path[0]
            heading = _heading(stem, node, np.arctan2(y, x), rng.uniform(22, 40))
            organs.append(grower.shoot(stem.path[node + 1], heading, rng.uniform(25, 90)))
    if rng.random() < np.interp(length, *FIRST_TRUSS_BY_HEIGHT):
        node = (nodes[-3] + nodes[-2]) // 2
        heading = _heading(stem, node, rng.uniform(0, 6.3), rng.uniform(35, 65))
        organs.append(grower.truss(stem.path[node], heading, rng.uniform(22, 60)))
    return organs


def _grow_trusses(grower: Grower, stem: Axis, nodes: np.ndarray, count: int) -> list[Organ]:
    """Trusses on the upper half of the stem, each between two leaves."""
    rng, between = grower.rng, (nodes[:-1] + nodes[1:])[len(nodes) // 2 :] // 2
    organs = []
    for node in rng.permutation(between)[:count] if count else ():
        length = rng.uniform(0.06, 0.2) * arc_lengths(stem.path)[-1]
        fruit = length * rng.uniform(0.05, 0.2) * (rng.random() < 0.4)
        heading = _heading(stem, node, rng.uniform(0, 2 * np.pi), rng.uniform(30, 75))
        organs.append(grower.truss(stem.path[node], heading, length, fruit))
    return organs
