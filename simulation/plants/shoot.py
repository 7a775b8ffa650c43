"""What the growth forms share: a habit drawn from ranges, a leaning stem, and a shoot before it is potted."""

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from phytoscan.simulation.mesh import Mesh
from phytoscan.simulation.plant import Axis
from phytoscan.simulation.plants.curves import Curve, meander, trace

GOLDEN_ANGLE = 137.5
STEM_STEPS = 120  # Enough for each node of a crowded stem to have a point of its own.

Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Shoot:
    """A plant with no pot, whose `stem` leaves the soil at the origin. Lengths are mm.

    For each of the k ranked leaves, from the lowest: `nodes` (k,) is the index of its node on the stem, `leaves` has
    its centre line from that node to its tip, and `blades` (k, 2) the length and width of its terminal blade. Of two
    broad leaves at one node, the longer comes first.
    """

    body: Mesh
    stem: Axis
    nodes: np.ndarray
    leaves: tuple[Axis, ...]
    blades: np.ndarray


def draw_values(rng: np.random.Generator, ranges: Ranges) -> dict[str, float]:
    """One value from each range. A wide range of positive values is drawn evenly in its logarithm."""
    return {
        name: float(low * (high / low) ** rng.random() if 0 < 3 * low < high else rng.uniform(low, high))
        for name, (low, high) in ranges.items()
    }


def draw_greens(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """RGB (3,) from 0 to 1 of a plant's leaves and of its stems, which are paler and may be tinged with purple."""
    hue, saturation, value = rng.uniform([0.19, 0.25, 0.22], [0.36, 0.75, 0.55])
    green = np.array(colorsys.hsv_to_rgb(hue - 0.02, saturation * 0.85, value * rng.uniform(0.95, 1.4)))
    stem = green + rng.random() ** 2 * (value * np.array([1.15, 0.95, 0.9]) - green)
    return np.array(colorsys.hsv_to_rgb(hue, saturation, value)), stem


def grow_stem(rng: np.random.Generator, length: float, lean: float, wobble: float, steps: int = STEM_STEPS) -> Curve:
    """A stem from the origin that leans by about `lean` radians and wanders by `wobble`."""
    share, bearing = np.linspace(0, 1, steps), rng.uniform(0, 2 * np.pi)
    at_base, at_tip = lean * rng.uniform([0.2, -0.3], [1.1, 1.6])
    slope = np.outer(at_base + (at_tip - at_base) * share, [np.cos(bearing), np.sin(bearing)])
    slope += wobble * meander(rng, 2, steps, 2.0).T
    tilt = np.minimum(np.linalg.norm(slope, axis=1), 1.3)
    return trace(np.zeros(3), np.pi - tilt, np.arctan2(slope[:, 1], slope[:, 0]), 0 * share, length)


def spiral(
    rng: np.random.Generator, count: int, scatter: float, divergence: np.ndarray | float = GOLDEN_ANGLE
) -> np.ndarray:
    """(count,) bearings in radians, which wind either way by `divergence` degrees each, give or take `scatter`."""
    turns = rng.choice([-1, 1]) * rng.normal(divergence, scatter, count)
    return rng.uniform(0, 2 * np.pi) + np.radians(np.cumsum(turns))


def node_indices(distances: np.ndarray, length: float, steps: int = STEM_STEPS) -> np.ndarray:
    """The index of the point that lies each of `distances` (k,) along a stem of `length` mm."""
    return np.rint(distances / length * (steps - 1)).astype(int).clip(1, steps - 1)
