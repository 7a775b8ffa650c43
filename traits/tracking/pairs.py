"""How two scans of a plant fit together, for every way in which the pot may have been turned between them."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.traits.tracking.changes import (
    Blades,
    describe_blades,
    lean_costs,
    place_changes,
    shape_changes,
    straying_costs,
    unmatched_costs,
    weigh,
)
from phytoscan.traits.tracking.sketch import Sketch

TURNS = 24  # Evenly spaced turns about z that are tried. Each is then refined within its step.
STEP = 2 * np.pi / TURNS
_GUIDING_BLADES = 30  # So many of the largest blades are enough to find the turn.
_FORK_MOVED = 0.15  # As a share of the plant's size. A fork that rises more may have lost its lowest leaves.
_ODD_SWING, _ODD_MOVE = 0.5, 0.15  # A match counts half in a fit at these radians, or this share of the plant's size.

Match = tuple[np.ndarray, np.ndarray]


class Fits(NamedTuple):
    """The `costs` (TURNS,) of fitting scan a to scan b, by `turns` about `origins` (2, 3) and then `shifts`."""

    costs: np.ndarray
    turns: np.ndarray
    shifts: np.ndarray
    origins: np.ndarray
    usual_rise: float

    def later_from_earlier(self, step: int) -> np.ndarray:
        rotation = rotation_about((0, 0, 1), np.degrees(self.turns[step]))
        return rigid(rotation, self.origins[1] + self.shifts[step] - rotation @ self.origins[0])


def fit_scans(a: Sketch, b: Sketch, usual_rise: float = np.inf) -> Fits:
    """Both must have blades. Scans are recentred, so they are laid together by a point on the stem."""
    return min((_fit_about(a, b, origins, usual_rise) for origins in _origins(a, b)), key=lambda fits: fits.costs.min())


def link_costs(a: Sketch, b: Sketch, fits: Fits, step: int, trust: float = 1.0) -> np.ndarray:
    """(A, B): the cost of each two blades being one, less that of their being two. Below zero they are likely one.

    A `trust` below one makes being two cheaper.
    """
    first, second = describe_blades(a, fits.origins[0]), describe_blades(b, fits.origins[1])
    places = place_changes(first, second, fits.turns[[step]], fits.shifts[[step]])
    shapes = shape_changes(first, second, fits.usual_rise)
    costs = weigh(shapes) + weigh(places)[0] - trust * unmatched_costs(first, second)
    return costs + straying_costs(first, second, fits.turns[step], best_match(costs))


def best_match(costs: np.ndarray) -> Match:
    """The rows and columns of the cheapest pairs, each used once at most. A pair must cost less than zero."""
    rows, columns = linear_sum_assignment(np.minimum(costs, 0))
    kept = costs[rows, columns] < 0
    return rows[kept], columns[kept]


def _origins(a: Sketch, b: Sketch) -> list[np.ndarray]:
    """The two forks and, if those lie at unlike heights, the two points as far up the stem as the lower of them."""
    forks, feet = np.array([a.fork, b.fork]), np.array([a.foot, b.foot])
    heights = np.linalg.norm(forks - feet, axis=1)
    if np.ptp(heights) <= _FORK_MOVED * np.linalg.norm(b.midribs - b.fork, axis=2).max():
        return [forks]
    return [forks, feet + (forks - feet) * (heights.min() / np.maximum(heights, 1e-6))[:, None]]


def _fit_about(first: Sketch, second: Sketch, origins: np.ndarray, usual_rise: float) -> Fits:
    a, b = describe_blades(first, origins[0], _GUIDING_BLADES), describe_blades(second, origins[1], _GUIDING_BLADES)
    unmoved = weigh(shape_changes(a, b, usual_rise)) - unmatched_costs(a, b)
    turns, shifts = STEP * np.arange(TURNS), np.zeros((TURNS, 3))
    matched = _matched(unmoved + weigh(place_changes(a, b, turns, shifts)))
    turns, shifts = _refine(a, b, turns, matched)
    costs = unmoved + weigh(place_changes(a, b, turns, shifts))
    return Fits(
        (costs * _matched(costs)).sum(axis=(1, 2)) + lean_costs(a, b, turns), turns, shifts, origins, usual_rise
    )


def _matched(costs: np.ndarray) -> np.ndarray:
    """(K, A, B) bool: the best match under each turn."""
    matched = np.zeros(costs.shape, bool)
    for one, of_turn in zip(matched, costs, strict=True):
        one[best_match(of_turn)] = True
    return matched


def _refine(a: Blades, b: Blades, turns: np.ndarray, matched: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The turns that best align the matched blades' directions, and the shifts that then align their bases."""
    weights = matched * (a.maturity[:, None] + 0.1)
    swings = b.directions * a.directions[:, None].conj() * np.exp(-1j * turns)[:, None, None, None]
    mean_swing = (weights[..., None] * swings / (1 + (np.angle(swings) / _ODD_SWING) ** 2)).sum(axis=(1, 2, 3))
    turns = turns + np.clip(np.angle(mean_swing), -STEP / 2, STEP / 2)
    flat = b.flat[:, 0] - np.exp(1j * turns)[:, None, None] * a.flat[:, None, 0]
    gaps = np.stack(np.broadcast_arrays(flat.real, flat.imag, b.heights[:, 0] - a.heights[:, None, 0]), axis=-1)
    weights = weights / (1 + (gaps**2).sum(axis=-1) / (_ODD_MOVE * b.size) ** 2)
    return turns, (weights[..., None] * gaps).sum(axis=(1, 2)) / (weights.sum(axis=(1, 2))[:, None] + 0.1)
