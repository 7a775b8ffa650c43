"""How unlikely it is that a blade of one scan grew into a blade of a later one. Costs are negative log-likelihoods."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from phytoscan.traits.tracking.sketch import Sketch

# The cost of each kind of change, for one unit of `surprise`. The weights were chosen so that true matches beat their
# rivals on every second real series of tomato, sorghum and maize; docs/accuracy.md scores the others apart.
WEIGHTS = {
    "base_moved": 0.2,
    "centre_moved": 0.25,
    "bearing_changed": 0.85,
    "heading_changed": 0.75,
    "shorter": 0.6,
    "longer": 0.4,
    "narrower": 1.1,
    "smaller": 1.2,
    "larger": 0.3,
    "stalk_shorter": 0.8,
    "rose": 0.3,
    "left_its_level": 2.0,
    "outline_changed": 1.0,
    "bend_changed": 0.85,
    "share_changed": 0.45,
}
LEAN_WEIGHT = 1.0
STRAYING_WEIGHT, LAGGING_WEIGHT = 1.5, 1.0
# The cost of a new blade: a fixed part, and a part that grows with its size.
BIRTH = (2.0, 10.0)
# That of a lost blade: a fixed part, and parts that grow with its size and its `youth`: the lowest fall first.
DEATH = (4.0, 1.0, 6.0)

# The changes from one scan to the next that are no surprise.
_USUAL_SHRINKING = 0.1  # Of a length, as a share.
_USUAL_NARROWING = 0.15  # Of a width, as a share: blades curl.
_USUAL_STALK_CHANGE = 0.08  # As a share of the plant's size.
_LEAST_RISE = 0.03  # Of a blade's base, as a share of the plant's size.
_USUAL_GROWTH = 0.08  # Of a length, as a share, while the whole plant stands still.
_YOUTH = 1.3  # A new blade grows this much faster than the plant's leaf area; the largest, by one less.
_USUAL_OUTLINE_CHANGE = 0.04  # Widths, as a share of the blade's length.
_USUAL_BEND_CHANGE = 0.03  # Sideways, as a share of the blade's length.
_USUAL_SHARE_CHANGE = 0.15  # Of `maturity`.
_USUAL_SWING = 0.3  # Radians.
_USUAL_LEAN_CHANGE = 0.08  # Radians.
_USUAL_SWAY = 0.05  # As a share of the plant's size.
_USUAL_STRAYING = 0.1  # As a share of the plant's size.
_USUAL_LAG = 0.15  # Of a blade's growth in length behind that of its neighbours, as a share.
_NEIGHBOURLY = 0.12  # As a share of the plant's size: blades whose bases lie this close tend to share a stalk.
_UPRIGHT = 0.2  # A blade that reaches out by less than this share of its length has no sure heading.
_USUAL_DRIFT = np.array([0.05, 0.15])  # Of a base and of a centre, as shares of the blade's length.


class Blades(NamedTuple):
    """What is compared of a scan's B blades. Horizontal vectors are complex numbers, so that a turn is a product.

    - `flat` (B, 2) and `heights` (B, 2): the base and the centre, in mm from `origin` (3,), a point on the stem.
    - `directions` (B, 2): the bearing from the stem, and the heading from base to tip. They are of length one,
      or shorter as they grow unsure.
    - `lengths`, `widths`, `stalks` (from the origin), `ways` and `levels` (of the base, from the foot) and `areas`,
      each (B,).
    - `outlines` (B, STATIONS) are widths, and `bends` (B, STATIONS - 2) sideways offsets, over the length.
    - `maturity` (B,) is the size against the largest.
    - `size`: the plant's radius. `lean`: that of the stem below the origin, in radians.
    """

    origin: np.ndarray
    flat: np.ndarray
    heights: np.ndarray
    directions: np.ndarray
    lengths: np.ndarray
    widths: np.ndarray
    stalks: np.ndarray
    ways: np.ndarray
    levels: np.ndarray
    areas: np.ndarray
    outlines: np.ndarray
    bends: np.ndarray
    maturity: np.ndarray
    size: float
    lean: complex


def describe_blades(sketch: Sketch, origin: np.ndarray, count: int | None = None) -> Blades:
    """Of all of a sketch's blades, or of the `count` largest."""
    which = np.sort(np.argsort(-sketch.areas, kind="stable")[:count])
    midribs, widths, areas = sketch.midribs[which] - origin, sketch.widths[which], sketch.areas[which]
    flat, middle = midribs[..., 0] + 1j * midribs[..., 1], midribs.shape[1] // 2
    lengths = np.linalg.norm(np.diff(midribs, axis=1), axis=2).sum(axis=1) + widths[:, 0] / 2
    size = max(float(np.sqrt(np.mean(np.sum(midribs[:, -1] ** 2, axis=1)))), 1e-3)
    chords, stem = flat[:, -1] - flat[:, 0], origin - sketch.foot
    # A blade that stands over the stem has no bearing, and an upright one has no heading.
    sway = _USUAL_SWAY * size + 0.1 * np.abs(midribs[:, middle, 2])
    bearings = flat[:, middle] / np.hypot(np.abs(flat[:, middle]), sway)
    headings = chords / np.hypot(np.abs(chords), _UPRIGHT * lengths)
    return Blades(
        origin=origin,
        flat=flat[:, [0, middle]],
        heights=midribs[:, [0, middle], 2],
        directions=np.column_stack([bearings, headings]),
        lengths=lengths,
        widths=widths.max(axis=1),
        stalks=sketch.stalks[which] - np.linalg.norm(stem),
        ways=sketch.stalks[which],
        levels=midribs[:, 0, 2] + stem[2],
        areas=areas,
        outlines=widths / lengths[:, None],
        bends=(chords.conj()[:, None] * (flat[:, 1:-1] - flat[:, :1])).imag / lengths[:, None] ** 2,
        maturity=np.sqrt(areas / areas.max()),
        size=size,
        lean=complex(*stem[:2]) / max(float(np.linalg.norm(stem)), 0.2 * size),
    )


def surprise(change: np.ndarray, usual: np.ndarray | float) -> np.ndarray:
    """It grows slowly, so that one odd measure of a torn or badly labelled blade does not outweigh all the rest."""
    return np.log1p((change / usual) ** 2)


def _growth(a: Blades, b: Blades) -> float:
    """The plant's own clock, which serves for any species and any time between scans."""
    return float(abs(np.log(b.areas.sum() / a.areas.sum())))


def shape_changes(a: Blades, b: Blades, usual_rise: float) -> dict[str, np.ndarray]:
    """(A, B) for each kind of change that does not depend on how the pot stood.

    `usual_rise` is how many mm this plant's blades tend to rise or sink above its foot; infinite if it is not known.
    Without it, a regular spiral of leaves would fit itself one leaf higher as well as it fits where it is.
    """

    def change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return after[None] - before[:, None]

    def spread(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.sqrt(np.mean(change(before, after) ** 2, axis=2))

    length, width = change(np.log(a.lengths), np.log(b.lengths)), change(np.log(a.widths), np.log(b.widths))
    side, stalk = change(np.log(a.areas), np.log(b.areas)) / 2, change(a.stalks, b.stalks) / b.size
    way = change(a.ways, b.ways) / (a.size + a.ways.min())
    room = _USUAL_GROWTH + _growth(a, b) * (_YOUTH - a.maturity[:, None])
    both_grown = np.minimum(a.maturity[:, None], b.maturity)
    return {
        "shorter": surprise(np.minimum(length, 0), _USUAL_SHRINKING),
        "longer": surprise(np.maximum(length, 0), room),
        "narrower": surprise(np.minimum(width, 0), _USUAL_NARROWING),
        "smaller": surprise(np.minimum(side, 0), _USUAL_SHRINKING),
        "larger": surprise(np.maximum(side, 0), room),
        "stalk_shorter": surprise(np.minimum(stalk, 0), _USUAL_STALK_CHANGE),
        "rose": np.maximum(way, 0) / room,
        "left_its_level": both_grown * surprise(change(a.levels, b.levels), usual_rise + _LEAST_RISE * b.size),
        "outline_changed": both_grown * surprise(spread(a.outlines, b.outlines), _USUAL_OUTLINE_CHANGE),
        "bend_changed": both_grown * surprise(spread(a.bends, b.bends), _USUAL_BEND_CHANGE),
        "share_changed": surprise(change(a.maturity, b.maturity), _USUAL_SHARE_CHANGE),
    }


def place_changes(a: Blades, b: Blades, turns: np.ndarray, shifts: np.ndarray) -> dict[str, np.ndarray]:
    """(K, A, B) for each kind of movement, after `a` is turned by `turns` (K,) radians and moved by `shifts` (K, 3)."""
    rotors, (x, y, z) = np.exp(1j * turns)[:, None, None, None], shifts.T[..., None, None, None]
    moved = np.hypot(np.abs(rotors * a.flat[:, None] + (x + 1j * y) - b.flat), a.heights[:, None] + z - b.heights)
    moved = surprise(moved, (1 + _growth(a, b)) * (_USUAL_SWAY * b.size + _USUAL_DRIFT * b.lengths[:, None]))
    swung = surprise(np.abs(rotors * a.directions[:, None] - b.directions), _USUAL_SWING)
    return {
        "base_moved": moved[..., 0],
        "centre_moved": moved[..., 1],
        "bearing_changed": swung[..., 0],
        "heading_changed": swung[..., 1],
    }


def straying_costs(a: Blades, b: Blades, turn: float, match: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """(A, B). A growing stalk carries its leaflets along together, so a blade moves and grows as its neighbours do."""

    def bases(blades: Blades, turn: float) -> np.ndarray:
        flat = np.exp(1j * turn) * blades.flat[:, 0]
        return np.column_stack([flat.real, flat.imag, blades.heights[:, 0]])

    before, after, (rows, columns) = bases(a, turn), bases(b, 0), match
    apart = np.linalg.norm(before[:, None] - before[rows], axis=2) / (_NEIGHBOURLY * a.size)
    weights = np.exp(-(apart**2) / 2) * a.maturity[rows] ** 2
    weights[rows, np.arange(len(rows))] = 0
    total = weights.sum(axis=1, keepdims=True)
    expected = before + weights @ (after[columns] - before[rows]) / np.maximum(total, 1e-9)
    strayed = surprise(np.linalg.norm(expected[:, None] - after, axis=2), _USUAL_STRAYING * b.size)
    growth = np.log(b.areas / a.areas[:, None]) / 2
    lag = (weights @ growth[rows, columns])[:, None] / np.maximum(total, 1e-9) - growth
    lagged = surprise(np.maximum(lag, 0), _USUAL_LAG)
    # True matches stray by about one, so this chooses among matches without favouring new blades.
    # A blade that is larger than its neighbours leads them, and one with none has nothing to follow.
    return (STRAYING_WEIGHT * (strayed - 1) + LAGGING_WEIGHT * lagged) * total / (total + a.maturity[:, None] ** 2)


def weigh(changes: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.sum([WEIGHTS[name] * change for name, change in changes.items()], axis=0)


def unmatched_costs(a: Blades, b: Blades) -> np.ndarray:
    """(A, B): the cost of one blade having fallen and the other being new."""
    deaths = DEATH[0] + DEATH[1] * a.maturity + DEATH[2] * youth(a)
    return deaths[:, None] + BIRTH[0] + BIRTH[1] * b.maturity


def youth(blades: Blades) -> np.ndarray:
    """(B,) from 0 for the blade with the shortest way from the foot, towards 1 for those far beyond it."""
    beyond = blades.ways - blades.ways.min()
    return beyond / (beyond + _USUAL_STALK_CHANGE * blades.size)


def lean_costs(a: Blades, b: Blades, turns: np.ndarray) -> np.ndarray:
    """(K,). A stem tends to keep its lean, which tells the two ways round of a seedling with two equal leaves."""
    return LEAN_WEIGHT * surprise(np.abs(np.exp(1j * turns) * a.lean - b.lean), _USUAL_LEAN_CHANGE)
