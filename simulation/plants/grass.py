"""Grasses: a stem of nested sheaths, two ranks of arching blades, a whorl of rolled ones, and tillers."""

from dataclasses import dataclass, replace

import numpy as np

from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.simulation.mesh import Mesh, ellipsoid, merge, sheets, tube
from phytoscan.simulation.plant import Axis
from phytoscan.simulation.plants.blades import blade_widths, lay_on_midribs, paint_blades
from phytoscan.simulation.plants.curves import Curve, meander, trace
from phytoscan.simulation.plants.shoot import STEM_STEPS, Shoot, draw_greens, grow_stem, node_indices

ROWS, COLUMNS = 56, 9
SHARE = np.linspace(0, 1, ROWS)
ACROSS = np.linspace(1, -1, COLUMNS)
FIRST_HUGS, LATER_HUGS = 0.55, 0.15  # The chance that a blade runs up along the stem before it opens.
SNAPS = 0.17  # The chance that a blade has a kink where it gave way under its weight.
REMNANT = 0.35  # The chance that the coleoptile or a dead leaf still sits at the foot.
TILLERS_FROM = 4  # Leaves that a plant has before its first tiller.
TILLER_ANGLES = (12, 42)  # Degrees from the main stem.
BROADEST_BLADE = 0.42  # Its width as a share of its length, which only a first leaf reaches.
THINNEST_STEM = 0.6  # mm of radius.
MOST_ROLL = 3.3  # Radians from the midrib to an edge: the edges of a rolled blade just overlap.


@dataclass(frozen=True)
class GrassHabit:
    """How one grass grows. Lengths are mm and angles radians."""

    leaves: float  # How many have appeared. The fraction is how far the youngest has come.
    first_blade: float
    growth: float  # Each of the early blades is this many times as long as the one before.
    longest_blade: float
    blade_width: float  # As a share of its length, for a later blade. The first is broader.
    first_sheath: float  # The height of the first collar.
    collar_gap: float  # From one collar to the next, as a share of the blade's length.
    girth: float  # The stem's radius, as a share of the widest blade's width.
    whorl: float  # Leaves that have appeared but whose collars have not.
    leaf_angle: float
    droop: float
    twist: float
    ruffle: float
    scatter: float  # Of the leaves' bearings about their two ranks.
    lean: float
    tillers: float
    withered: float  # The share of the lowest leaves that hang shrivelled.
    shed: float  # The share of the lowest leaves that are gone.


def grow_grass(rng: np.random.Generator, habit: GrassHabit) -> Shoot:
    """The main stem, and smaller copies of it that spread from its foot."""
    colours = draw_greens(rng)
    shoot = _culm(rng, habit, colours)
    parts = [shoot.body]
    for _ in range(int(habit.tillers) if habit.leaves > TILLERS_FROM else 0):
        younger = replace(habit, leaves=habit.leaves * rng.uniform(0.4, 0.8), first_blade=1.8 * habit.first_blade)
        bearing = rng.uniform(0, 2 * np.pi)
        outward = np.array([np.cos(bearing), np.sin(bearing), 0])
        turn = rotation_about(np.cross([0, 0, 1], outward), rng.uniform(*TILLER_ANGLES))
        tiller = _culm(rng, younger, colours).body.transformed(rigid(turn, outward * shoot.stem.radius[0]))
        parts.append(replace(tiller, instance=np.array(0)))
    return replace(shoot, body=merge(parts))


def _culm(rng: np.random.Generator, habit: GrassHabit, colours: tuple[np.ndarray, np.ndarray]) -> Shoot:
    number = np.arange(int(habit.shed * habit.leaves), max(2, int(np.ceil(habit.leaves))))
    age, count = np.maximum(habit.leaves - number, 0.15), len(number)
    # 0 for a leaf whose collar shows, and 1 for the youngest in the whorl.
    youth = (1 - age / habit.whorl).clip(0, 1) * (number > number[0])
    second = rng.uniform(1.3, 2.4)
    grown = habit.first_blade * np.where(number > 0, second * habit.growth ** (number - 1.0), 1)
    # Blades lengthen from one to the next, and level off smoothly at the longest.
    grown = (grown**-3.0 + habit.longest_blade**-3.0) ** (-1 / 3) * rng.lognormal(0, 0.07, count)
    length = grown * (1 - youth ** rng.uniform(1.4, 3.5)).clip(0.1)
    slender = habit.blade_width * np.interp(number, [0, 1, 2], [rng.uniform(2, 3.8), rng.uniform(0.9, 1.4), 1])
    width = grown * slender.clip(max=BROADEST_BLADE) * rng.lognormal(0, 0.08, count) * (1 - 0.55 * youth)

    gaps = habit.collar_gap * grown * rng.lognormal(0, 0.3, count) * ((age - habit.whorl + 0.8) / 1.4).clip(0, 1)
    gaps[0] = habit.first_sheath + rng.uniform(0, 0.35) * grown[0] * (number[0] > 0)
    collars = np.cumsum(gaps)
    stem = grow_stem(rng, collars[-1], habit.lean, rng.uniform(0.01, 0.05))
    nodes = node_indices(collars, collars[-1])
    girth = max(THINNEST_STEM, habit.girth * width.max() * np.interp(habit.leaves, [2, 8], [0.9, 1.1]))
    # Each sheath ends at its collar, and the stem is thinner above it.
    sheaths_ended = (np.arange(STEM_STEPS)[:, None] > nodes).sum(axis=1)
    radius = girth * (1 - rng.uniform(0.05, 0.45) * sheaths_ended / count)
    radius *= 1 + rng.uniform(-0.25, 0.3) * np.linspace(0, 1, STEM_STEPS) ** 3

    bearing = rng.uniform(0, 2 * np.pi) + np.pi * number + rng.normal(0, habit.scatter, count)
    bearing += np.cumsum(rng.normal(rng.normal(0, habit.scatter / 2), habit.scatter / 3, count))
    wrap = radius[nodes] * (1 - 0.55 * youth**2)
    withered = (number < habit.withered * habit.leaves - 1) & (youth == 0)
    width = np.where(withered, width * rng.uniform(0.3, 0.8, count), width)
    midribs = _midribs(rng, habit, stem.pick(nodes), bearing, wrap, length, youth, number, withered)
    blades = _blades(rng, habit, midribs, length, width, wrap, youth, number)
    ranks = np.arange(1, count + 1)
    parts = [
        _sheaths(rng, stem, radius, bearing[0], colours[1]),
        sheets(blades, paint_blades(rng, blades.shape, colours[0]), FOLIAGE, ranks).as_blades(count),
    ]
    if rng.random() < REMNANT:
        foot = stem.points[rng.integers(0, 22)] + np.r_[rng.normal(0, 0.8 * girth, 2), 0]
        parts.append(ellipsoid(foot, np.diag(girth * rng.uniform([0.4, 0.4, 1], [1.1, 1.1, 3])), colours[1], STEMWORK))
    leaves = tuple(
        Axis(np.vstack([stem.points[node], path]), np.full(ROWS + 1, 0.2), 0, int(rank))
        for node, path, rank in zip(nodes, midribs.points, ranks, strict=True)
    )
    return Shoot(
        merge(parts), Axis(stem.points, radius), nodes, leaves, np.column_stack([length, blade_widths(blades)])
    )


def _sheaths(rng: np.random.Generator, stem: Curve, radius: np.ndarray, bearing: float, colour: np.ndarray) -> Mesh:
    """The stem, flattened so that it is widest in the plane of the leaves."""
    mesh = tube(stem.points[::2], radius[::2], colour, STEMWORK, sides=12)
    rings = mesh.vertices.reshape(-1, 12, 3)
    wide = np.array([np.cos(bearing), np.sin(bearing), 0])
    narrow, spokes = np.cross([0, 0, 1], wide), rings - rings.mean(axis=1, keepdims=True)
    stretch = rng.uniform(0, 0.25) * (np.outer(wide, wide) - np.outer(narrow, narrow))
    rings = rings + spokes @ stretch * np.minimum(np.linspace(4, 0, len(rings)), 1)[:, None, None]
    # The top is open, as the mouth of the last sheath is.
    return replace(mesh, vertices=rings.reshape(-1, 3)).select(np.arange(len(mesh.faces) - 2 * 12))


def _midribs(
    rng: np.random.Generator,
    habit: GrassHabit,
    collars: Curve,
    bearing: np.ndarray,
    wrap: np.ndarray,
    length: np.ndarray,
    youth: np.ndarray,
    number: np.ndarray,
    withered: np.ndarray,
) -> Curve:
    """Each blade leaves the sheath along the stem, opens to its angle, and arches or snaps under its weight."""
    count, youth = len(length), youth[:, None]

    def draw(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (count, 1))

    outward = np.column_stack([np.cos(bearing), np.sin(bearing), np.zeros(count)])
    older = 1 + 0.5 * (number[-1] - number[:, None]) / max(number[-1], 3)
    angle = habit.leaf_angle * draw(0.55, 1.35) * older * (1 - youth) ** 1.5 + draw(0.0, 0.1)
    opening = np.where(youth > 0, draw(0.02, 0.18), draw(0.004, 0.06))
    hugging = rng.random((count, 1)) < np.where(number[:, None] == 0, FIRST_HUGS, LATER_HUGS)
    opening = np.where(hugging, opening + draw(0.05, 0.6) / (1 + number[:, None]) ** 0.7, opening)
    tilt = 0.01 + angle * (1 - np.exp(-SHARE / opening))
    weight = np.interp(length / length.max(), [0.15, 0.8], [0.35, 1])[:, None] * (1 - youth) ** 1.3
    weight *= np.where(number[:, None] == 0, draw(0, 1.3), 1)
    bend = habit.droop * draw(0.45, 1.5) * weight * SHARE ** draw(1, 2.6)
    snap = (rng.random((count, 1)) < SNAPS) * weight * draw(0.3, 1.6) / (1 + np.exp((draw(0.3, 0.8) - SHARE) / 0.02))
    snap += withered[:, None] * draw(1, 3) * (1 - np.exp(-SHARE / draw(0.04, 0.3)))
    tilt = np.minimum(tilt + bend + snap + 0.12 * SHARE * meander(rng, count, ROWS), draw(2.6, 3.3))
    # A leaning stem tips the blades on one side further out, and those on the other further in.
    toward, aside = (collars.along * outward).sum(axis=1), np.cross(outward, collars.along)[:, 2]
    tilt += toward[:, None] * (1 + draw(-0.6, 0.8) * SHARE)
    # A leaf that starts out beyond the upright falls over backwards.
    tilt = np.where((toward[:, None] < -angle) & (rng.random((count, 1)) < 0.5), tilt - 2 * (bend + snap), tilt).clip(
        -3
    )
    swerve = rng.normal(0, 0.25, (count, 1)) * SHARE + 0.08 * meander(rng, count, ROWS)
    twist = habit.twist * rng.laplace(0, 1, (count, 1)) * SHARE ** draw(1, 2) + 0.15 * meander(rng, count, ROWS)
    curve = trace(np.zeros((count, 3)), np.pi - tilt, bearing[:, None] + swerve, twist, length)
    turns = np.array([rotation_about(axis, -np.degrees(by)).T for axis, by in zip(outward, aside, strict=True)])
    points, along, left, up = (array @ turns for array in curve)
    return Curve(points + (collars.points - wrap[:, None] * up[:, 0])[:, None], along, left, up)


def _blades(
    rng: np.random.Generator,
    habit: GrassHabit,
    midribs: Curve,
    length: np.ndarray,
    width: np.ndarray,
    wrap: np.ndarray,
    youth: np.ndarray,
    number: np.ndarray,
) -> np.ndarray:
    """Grids (k, ROWS, COLUMNS, 3) of blades that clasp the stem at `wrap` mm from its centre, and unroll above it."""
    length, half, wrap, youth, first = (x[:, None, None] for x in (length, width / 2, wrap, youth, number == 0))
    share = SHARE[:, None]

    def draw(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, length.shape)

    broadest = rng.uniform(0.35, 0.6) + draw(-0.08, 0.08) + 0.05 * first
    base = np.minimum(wrap * draw(1.6, 2.8) * (1 + 0.3 * youth) / half, 0.9)
    rising = base + (1 - base) * np.sin(np.pi / 2 * np.minimum(share / broadest, 1)) ** draw(0.8, 1.8)
    falling = 1 - (np.maximum(share - broadest, 0) / (1 - broadest)) ** 2
    reach = half * rising * falling.clip(0) ** np.where(first, draw(0.45, 0.9), draw(0.8, 1.5))
    # The radius of the cross-section widens from the sheath's, slowly for a leaf that is still in the whorl.
    unrolling = wrap * draw(1.5, 5) + length * (draw(0.0, 0.05) + youth * draw(0.15, 0.7))
    clasp = np.exp(-share * length / unrolling)
    cupping = (rng.normal(0.35, 0.3) + draw(-0.35, 0.35) + youth * draw(0, 1.6)) / half
    roll = -np.minimum((clasp / wrap + (1 - clasp) * cupping) * reach, MOST_ROLL) * np.abs(ACROSS)
    side = np.sign(ACROSS)
    waves = np.sin(draw(10, 42) * share * (1 + 0.15 * side) + draw(0, 6.3) + 2 * side + 2 * np.sin(draw(4, 12) * share))
    ripple = habit.ruffle * draw(0.4, 1.4) * (1 - clasp) * (1 - 0.8 * first) * reach * ACROSS**2 * waves
    along = np.broadcast_to(share, roll.shape)
    return lay_on_midribs(midribs, along, reach * ACROSS / length, draw(0, 0.5) * (1 - clasp), roll, ripple / length)
