"""Stalks that arch under their own weight, and measures along a centre line. Angles here are radians."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from phytoscan.core.geometry import unit


class Curve(NamedTuple):
    """`points` (..., n, 3) in mm with a right-handed frame at each: `along`, `left` and `up`."""

    points: np.ndarray
    along: np.ndarray
    left: np.ndarray
    up: np.ndarray

    def pick(self, *index: int | slice | np.ndarray) -> "Curve":
        return Curve(*(array[index] for array in self))


def arch(
    start: np.ndarray,
    direction: np.ndarray,
    length: ArrayLike,
    droop: ArrayLike,
    steps: int,
    swerve: ArrayLike = 0.0,
    roll: ArrayLike = 0.0,
    twist: ArrayLike = 0.0,
    stiffness: float = 1.0,
) -> Curve:
    """Curves of `steps` even points that leave `start` (..., 3) along the unit `direction` (..., 3).

    The other arguments are (...). The angle to straight down shrinks by the factor exp(-`droop`) by the tip, and a
    `stiffness` above one keeps the base straighter. The bearing turns by `swerve`. The frame starts rolled by `roll`
    about the curve and rolls by `twist` more.
    """
    length, droop, swerve, roll, twist = (np.asarray(x)[..., None] for x in (length, droop, swerve, roll, twist))
    share = np.linspace(0, 1, steps)
    bearing = np.arctan2(direction[..., 1:2], direction[..., :1]) + swerve * share
    from_down = np.arccos(np.clip(-direction[..., 2:], -1, 1)) * np.exp(-droop * share**stiffness)
    return trace(start, from_down, bearing, roll + twist * share, length[..., 0])


def trace(start: np.ndarray, from_down: np.ndarray, bearing: np.ndarray, roll: np.ndarray, length: ArrayLike) -> Curve:
    """Curves of `length` (...) from `start` (..., 3), given three angles (..., n) at each of their even points.

    These are the angle from straight down, the compass bearing, and the roll of the frame about the curve.
    """
    length, steps = np.asarray(length)[..., None], from_down.shape[-1]
    reach = np.sin(from_down)
    along = np.stack([reach * np.cos(bearing), reach * np.sin(bearing), -np.cos(from_down)], axis=-1)
    level = np.stack([-np.sin(bearing), np.cos(bearing), np.zeros_like(bearing)], axis=-1)
    rolled = roll[..., None]
    left = np.cos(rolled) * level + np.sin(rolled) * np.cross(along, level)
    travelled = np.cumsum(along, axis=-2) - (along + along[..., :1, :]) / 2
    return Curve(start[..., None, :] + travelled * length[..., None] / (steps - 1), along, left, np.cross(along, left))


def meander(rng: np.random.Generator, count: int, steps: int, waves: float = 1.5) -> np.ndarray:
    """(count, steps) smooth random values of about unit size that start at zero, with up to some `waves` waves."""
    pace, phase = rng.uniform(0, 2 * np.pi * waves, (count, 1, 3)), rng.uniform(0, 2 * np.pi, (count, 1, 3))
    values = np.sin(np.linspace(0, 1, steps)[:, None] * pace + phase).sum(axis=-1)
    return 0.6 * (values - values[:, :1])


def leave_stalk(upward: np.ndarray, bearing: ArrayLike, angle: ArrayLike) -> np.ndarray:
    """Unit directions (..., 3) at `angle` (...) from a stalk's unit direction `upward` (..., 3), towards `bearing`."""
    bearing, angle = np.asarray(bearing), np.asarray(angle)[..., None]
    compass = np.stack([np.cos(bearing), np.sin(bearing), np.zeros_like(bearing)], axis=-1)
    return np.cos(angle) * upward + np.sin(angle) * unit(np.cross(np.cross(upward, compass), upward))


def branch_off(host: Curve, spread: ArrayLike, lift: ArrayLike) -> np.ndarray:
    """Unit directions (..., 3) at `spread` from the host's frames (positive to the left), raised by `lift`."""
    spread, lift = np.asarray(spread)[..., None], np.asarray(lift)[..., None]
    return np.cos(lift) * (np.cos(spread) * host.along + np.sin(spread) * host.left) + np.sin(lift) * host.up


def arc_lengths(path: np.ndarray) -> np.ndarray:
    """(n,) distance along a path (n, 3) to each of its points."""
    return np.r_[0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))]


def point_at(path: np.ndarray, distance: ArrayLike) -> np.ndarray:
    """The points (..., 3) at `distance` (...) along a path (n, 3), or its ends."""
    arc = arc_lengths(path)
    return np.stack([np.interp(np.asarray(distance, float), arc, column) for column in path.T], axis=-1)
