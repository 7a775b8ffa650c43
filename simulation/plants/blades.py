"""Leaf blades: a lobed outline, laid along a midrib, then folded, curled and ruffled."""

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.simulation.plants.curves import Curve

ACROSS = np.array([1, 0.55, 0.07, 0, -0.07, -0.55, -1])


def _outline(
    rng: np.random.Generator, count: int, rows: int, width: np.ndarray, lobing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Flat coordinates along and across, each (count, rows, 7), for blades of length one."""
    share = np.linspace(0, 1, rows)[:, None]
    side = (ACROSS < 0).astype(int)

    def by_side(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (count, 1, 2))[..., side]

    # Broadest near the base, and from there anything between an ellipse and a wedge. Deep lobes go with a wedge.
    broadest = rng.uniform(0.2, 0.36, (count, 1, 1))
    rising, falling = np.minimum(share / broadest, 1), np.maximum(share - broadest, 0) / (1 - broadest)
    taper = (2.3 - 2 * lobing).clip(1.3) * rng.uniform(0.85, 1.15, (count, 1, 1))
    envelope = np.sin(np.pi / 2 * rising) ** 0.7 * (1 - falling**taper)
    teeth = rng.uniform(3.6, 6, (count, 1, 1)) * share ** rng.uniform(0.85, 1.1, (count, 1, 1)) + by_side(0, 0.5)
    lobe = np.interp(teeth % 1, [0, 0.25, 0.55, 0.8, 1], [0, 0.55, 0.9, 1, 0])
    cut = lobing * by_side(0.75, 1.25) * (1.3 - 0.75 * share) * np.minimum(1, 7 * share)
    reach = width / 2 * by_side(0.95, 1.25) * envelope * (1 - cut.clip(0, 0.9) * (1 - lobe)) * ACROSS
    # Side veins, and so the lobes at their ends, point back at the base and forward further on.
    sweep = np.minimum(-0.35 + 2.6 * share, 0.85)
    return (share + np.abs(reach) * sweep).clip(max=1), reach


def shape_blades(
    rng: np.random.Generator, midribs: Curve, width: np.ndarray, lobing: np.ndarray, curl: float, ruffle: float
) -> np.ndarray:
    """Grids (k, rows, 7, 3) of k blades whose middle columns are `midribs`, and whose outside is their upper face.

    `width` (k,) is a share of the midrib's length, and `lobing` (k,) is 0 for a smooth edge.
    """
    count, rows, _ = midribs.points.shape
    along, across = _outline(rng, count, rows, width[:, None, None], lobing[:, None, None])

    def draw(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (count, 1, 1))

    offset = np.abs(across)
    roll = curl * draw(-0.4, 1.3) * offset / (width[:, None, None] / 2)
    fold = draw(-0.15, 0.55)
    waves = np.sin(draw(7, 18) * along + draw(0, 6.3) + 2 * np.sign(across))
    return lay_on_midribs(midribs, along, across, fold, roll, 0.14 * ruffle * offset * np.abs(ACROSS) * waves)


def lay_on_midribs(
    midribs: Curve, along: np.ndarray, across: np.ndarray, fold: np.ndarray, roll: np.ndarray, ripple: np.ndarray
) -> np.ndarray:
    """Grids (k, rows, columns, 3) of k flat blades, bent to follow their midribs.

    The other arguments broadcast to (k, rows, columns). `along`, `across` and `ripple` are shares of the midrib's
    length. Each half leaves the midrib `fold` radians above the level, and has turned down by `roll` at each point.
    """
    count, rows, _ = midribs.points.shape
    place = along * (rows - 1)
    row = np.floor(place).astype(int).clip(0, rows - 2)
    blade, part = np.arange(count)[:, None, None], (place - row)[..., None]
    centre, left, up = (
        (1 - part) * array[blade, row] + part * array[blade, row + 1]
        for array in (midribs.points, midribs.left, midribs.up)
    )
    # Each half is an arc, so that curling keeps the blade's area.
    slope, chord = fold - roll / 2, np.abs(across) * np.sinc(roll / (2 * np.pi))
    rise = chord * np.sin(slope) + ripple
    length = np.linalg.norm(np.diff(midribs.points, axis=1), axis=2).sum(axis=1)[:, None, None, None]
    return centre + length * ((np.sign(across) * chord * np.cos(slope))[..., None] * left + rise[..., None] * up)


def blade_widths(grids: np.ndarray) -> np.ndarray:
    """(k,) mm across the widest row of each of k grids (k, rows, columns, 3), as if it were pressed flat."""
    edge_to_edge = np.diff(grids, axis=2)
    middle = np.gradient(grids[:, :, grids.shape[2] // 2], axis=1)
    across = np.cross(edge_to_edge, unit(middle)[:, :, None])
    return np.linalg.norm(across, axis=-1).sum(axis=2).max(axis=1)


def paint_blades(rng: np.random.Generator, shape: tuple[int, ...], colour: np.ndarray) -> np.ndarray:
    """Colours for grids of `shape` (k, rows, columns, 3): mottled, each blade its own shade, with a pale midrib."""
    shade = rng.normal(1, 0.06, (shape[0], 1, 1, 1)) * rng.normal(1, 0.05, (*shape[:3], 1))
    return colour * shade * np.where(np.arange(shape[2])[:, None] == shape[2] // 2, [1.35, 1.25, 1.25], 1)
