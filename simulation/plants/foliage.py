"""Broad leaves of any outline, simple or compound, grown many at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.simulation.mesh import Mesh, merge, sheets, tube
from phytoscan.simulation.plant import Axis
from phytoscan.simulation.plants.blades import blade_widths, lay_on_midribs, paint_blades
from phytoscan.simulation.plants.curves import Curve, arch, branch_off, meander, trace

STALK_STEPS, ROWS = 17, 26
SHARE = np.linspace(0, 1, ROWS)
ACROSS = np.array([1, 0.7, 0.35, 0, -0.35, -0.7, -1])


@dataclass(frozen=True)
class LeafShape:
    """One plant's leaves. Shares are of the blade's length unless a comment says otherwise; angles are radians."""

    stalk: float  # Petiole and rachis, as a share of the whole leaf.
    stalk_girth: float  # Their radius, as a share of the stem's.
    pairs: float  # Of side leaflets on a grown leaf. Below one, the leaf is simple.
    first_pair: float  # Where the lowest pair stands, as a share of the stalk.
    leaflet: float  # The length of a side leaflet.
    blade_width: float
    broadest: float  # Where the blade is broadest.
    base: float  # 0.4 gives a round base, and 2 one that tapers into a winged stalk.
    tip: float  # 0.5 gives a round tip, and 1.5 a drawn-out one.
    heart: float  # How far the base's lobes reach back.
    lobing: float  # The depth of the cuts, as a share of the half width.
    lobes: float
    droop: float  # Of the stalk.
    levelling: float  # How far a blade turns from its stalk's direction towards its resting slope, from 0 to 1.
    hang: float  # That resting slope, below the level.
    wilt: float  # How far a blade bends down along its length.
    fold: float
    curl: float
    ruffle: float


class Buds(NamedTuple):
    """Where k leaves grow: `node` and unit `direction` (k, 3), and (k,) arrays for the rest.

    `length` and the stalk's `radius` are mm. `maturity` runs from 0 to 1, and `rank` is 0 for a leaf that has none.
    """

    node: np.ndarray
    direction: np.ndarray
    length: np.ndarray
    radius: np.ndarray
    maturity: np.ndarray
    pairs: np.ndarray
    rank: np.ndarray


class Foliage(NamedTuple):
    """k leaves, each one's centre line from node to tip, and the length and width (k, 2) of its terminal blade."""

    mesh: Mesh
    axes: tuple[Axis, ...]
    blades: np.ndarray


def grow_leaves(
    rng: np.random.Generator, shape: LeafShape, buds: Buds, colours: tuple[np.ndarray, np.ndarray]
) -> Foliage:
    """A leaf from each bud, in the `colours` of blade and stalk."""
    count, maturity = len(buds.length), buds.maturity
    share = (shape.stalk * rng.uniform(0.8, 1.15, count) * (0.7 + 0.3 * maturity)).clip(0.01, 0.85)
    if shape.pairs >= 1:  # The simple first leaves of a plant with compound ones have short stalks.
        share *= np.where(buds.pairs > 0, 1, rng.uniform(0.3, 0.8))
    droop = shape.droop * rng.uniform(0.4, 1.5, count) * maturity
    stalks = arch(buds.node, buds.direction, share * buds.length, droop, STALK_STEPS, rng.normal(0, 0.2, count))
    radii = buds.radius[:, None] * np.linspace(1.15, rng.uniform(0.5, 0.95), STALK_STEPS)
    radii[:, -2:] *= [0.9, 0.65]  # The stalk flattens into its blade.
    ends, sizes = stalks.pick(slice(None), -1), (1 - share) * buds.length
    parts = [tube(stalks.points, radii, colours[1], STEMWORK, buds.rank, sides=7)]
    points, headings, girths, owner = ends.points, ends.along, radii[:, -2], np.arange(count)

    if buds.pairs.any():
        host = np.repeat(owner, 2 * buds.pairs)
        place_in_leaf = np.concatenate([np.arange(2 * pairs) for pairs in buds.pairs])
        step = (place_in_leaf // 2) / np.maximum(buds.pairs[host] - 1, 1)
        lowest = np.where(buds.pairs[host] > 1, min(shape.first_pair, 0.5), max(shape.first_pair, 0.6))
        place = lowest + step * (0.88 - lowest) + rng.normal(0, 0.04 * (1 - lowest))
        joints = stalks.pick(host, np.rint(place.clip(0, 1) * (STALK_STEPS - 1)).astype(int))
        size = sizes[host] * shape.leaflet * np.exp(rng.normal(0, 0.08 + 0.4 * max(0.85 - shape.leaflet, 0), len(host)))
        spread = (-1.0) ** place_in_leaf * rng.normal(rng.uniform(1.0, 1.55), 0.18, len(host))
        heading = branch_off(joints, spread * (0.5 + 0.5 * maturity[host]), rng.normal(0.15, 0.22, len(host)))
        petiolules = arch(joints.points, heading, buds.radius[host] + size * rng.uniform(0.02, 0.2), 0.05, 4)
        parts.append(tube(petiolules.points, 0.5 * buds.radius[host, None], colours[1], STEMWORK, buds.rank[host], 5))
        points, headings = np.vstack([points, petiolules.points[:, -1]]), np.vstack([headings, heading])
        sizes, owner = np.r_[sizes, np.minimum(size, sizes[host])], np.r_[owner, host]
        girths = np.r_[girths, 0.5 * buds.radius[host]]

    midribs = _midribs(rng, shape, points, headings, sizes, maturity[owner])
    blades = _blades(rng, shape, midribs, 1.2 * girths / sizes, maturity[owner])
    painted = paint_blades(rng, blades.shape, colours[0])
    parts.append(sheets(blades, painted, FOLIAGE, buds.rank[owner]).as_blades(len(blades)))
    axes = tuple(
        Axis(
            np.vstack([stalks.points[leaf], midribs.points[leaf, 1:]]), np.r_[radii[leaf], 0 * SHARE[1:]], 0, int(rank)
        )
        for leaf, rank in enumerate(buds.rank)
    )
    return Foliage(merge(parts), axes, np.column_stack([sizes[:count], blade_widths(blades[:count])]))


def _midribs(
    rng: np.random.Generator,
    shape: LeafShape,
    start: np.ndarray,
    heading: np.ndarray,
    length: np.ndarray,
    maturity: np.ndarray,
) -> Curve:
    count, maturity = len(length), maturity[:, None]
    from_down = np.arccos(np.clip(-heading[:, 2:], -1, 1))
    resting = np.pi / 2 - shape.hang + rng.normal(0, 0.25, (count, 1))
    from_down = from_down + shape.levelling * np.sqrt(maturity) * (resting - from_down) * (1 - np.exp(-SHARE / 0.07))
    bend = shape.wilt * rng.uniform(0.4, 1.5, (count, 1)) * (0.4 + 0.6 * maturity) * SHARE ** rng.uniform(0.7, 1.6)
    from_down = np.maximum(from_down - bend + 0.08 * meander(rng, count, ROWS), rng.uniform(-0.4, 0.3, (count, 1)))
    swerve, roll, twist = rng.normal(0, 0.2, (3, count, 1)) * np.reshape([1, *rng.uniform(0.5, 2.2, 2)], (3, 1, 1))
    bearing = np.arctan2(heading[:, 1:2], heading[:, :1]) + swerve * SHARE
    return trace(start, from_down, bearing, roll + twist * SHARE, length)


def _blades(
    rng: np.random.Generator, shape: LeafShape, midribs: Curve, neck: np.ndarray, maturity: np.ndarray
) -> np.ndarray:
    """Grids (k, ROWS, 7, 3). A blade starts as wide as its stalk, whose radius is the share `neck` (k,) of it."""
    share, side, maturity = SHARE[:, None], np.sign(ACROSS), maturity[:, None, None]

    def draw(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, maturity.shape)

    half = shape.blade_width / 2 * draw(0.87, 1.13) * (0.7 + 0.3 * maturity)
    broadest = shape.broadest * draw(0.9, 1.1)
    rising, falling = np.minimum(share / broadest, 1), np.maximum(share - broadest, 0) / (1 - broadest)
    envelope = np.sin(np.pi / 2 * rising) ** shape.base * (1 - falling**2).clip(0) ** shape.tip
    cuts = 1 - np.abs(np.sin(np.pi * (shape.lobes * draw(0.85, 1.15) * share + draw(0, 0.2) * side)))
    envelope = envelope * (1 - (shape.lobing * draw(0.5, 1.3)).clip(max=0.85) * cuts) * (1 + draw(-0.08, 0.08) * side)
    across = np.maximum(half * envelope, neck[:, None, None] * (1 - share)) * ACROSS
    offset = np.abs(across)
    along = share + offset * (shape.lobing * share * (1 - share) * 2 - shape.heart * (1 - rising))
    # Young blades are still folded, and a narrow base is a gutter.
    fold = shape.fold + draw(-0.15, 0.15) + (1 - maturity) ** 2 * draw(0, 1.1) + 0.25 * shape.base * (1 - rising) ** 2
    roll = (shape.curl + draw(-0.35, 0.35)) * offset / half
    waves = np.sin(draw(6, 20) * share + draw(0, 6.3) + 2 * side)
    return lay_on_midribs(midribs, along, across, fold, roll, shape.ruffle * offset * np.abs(ACROSS) * waves)
