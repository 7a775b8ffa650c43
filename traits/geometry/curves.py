"""Centrelines: polylines with a radius."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.sampling import search_tree


def arc_lengths(points: np.ndarray) -> np.ndarray:
    """(M,) distance along a polyline (M, 3) from its first point."""
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def points_at(points: np.ndarray, along: ArrayLike) -> np.ndarray:
    """Points (..., 3) at these distances along a polyline (M, 3), held to its two ends."""
    return _interpolated(points, arc_lengths(points), along)


def _interpolated(points: np.ndarray, arc: np.ndarray, along: ArrayLike) -> np.ndarray:
    return np.stack([np.interp(np.asarray(along), arc, column) for column in points.T], axis=-1)


def angle_between(a: np.ndarray, b: np.ndarray) -> float:
    """Degrees, 0 to 180, between two vectors."""
    return math.degrees(math.acos(max(-1.0, min(1.0, (a @ b) / (math.sqrt((a @ a) * (b @ b)) + 1e-30)))))


def angles_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Degrees (...), 0 to 180, between unit vectors (..., 3)."""
    return np.degrees(np.arccos(np.clip((a * b).sum(axis=-1), -1, 1)))


def turn_about(axis: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """Degrees, -180 to 180, counter-clockwise round a unit `axis` from `a` to `b`, which are square to it."""
    return math.degrees(math.atan2(np.cross(a, b) @ axis, a @ b))


def smooth(points: np.ndarray, width: float, weights: np.ndarray | None = None) -> np.ndarray:
    """A polyline (M, 3) refitted by local parabolas over `width` mm, which unlike a mean do not shorten a bend."""
    if len(points) < 4:
        return points
    along = arc_lengths(points)
    offsets = (along[None] - along[:, None]) / width
    basis = offsets[..., None] ** np.arange(3)
    weighted = basis * (np.exp(-0.5 * offsets**2) * (1 if weights is None else weights) + 1e-12)[..., None]
    normal = np.swapaxes(weighted, 1, 2) @ basis + np.diag([0, 1e-6, 1e-3])
    return np.linalg.solve(normal, np.swapaxes(weighted, 1, 2) @ points)[:, 0]


@dataclass(frozen=True, eq=False)
class Centreline:
    """`points` (M, 3) and `radii` (M,) in mm, base first. `bridged` (M,) marks points that no data supports."""

    points: np.ndarray
    radii: np.ndarray
    bridged: np.ndarray

    @cached_property
    def along(self) -> np.ndarray:
        """(M,) mm from the base."""
        return arc_lengths(self.points)

    @cached_property
    def _search(self) -> Any:
        return search_tree(self.points)

    @cached_property
    def _tangents(self) -> np.ndarray:
        return unit(np.gradient(self.points, axis=0))

    @property
    def length(self) -> float:
        return float(self.along[-1])

    @property
    def shows_from(self) -> float:
        """How far along the line the first point is that data supports."""
        return float(self.along[self.bridged.argmin()])

    def at(self, along: ArrayLike) -> np.ndarray:
        """Points (..., 3) at these distances from the base, held to the two ends."""
        return _interpolated(self.points, self.along, along)

    def radius_at(self, along: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(along), self.along, self.radii)

    def chord(self, start: ArrayLike, stop: ArrayLike) -> np.ndarray:
        """Unit vectors (..., 3) from one distance along the line to another."""
        return unit(self.at(stop) - self.at(start))

    def between(self, start: float, stop: float, step: float) -> "Centreline":
        """The stretch between two distances from the base, with points about `step` mm apart."""
        along = np.linspace(start, stop, max(2, round((stop - start) / step) + 1))
        return Centreline(self.at(along), self.radius_at(along), np.interp(along, self.along, self.bridged) > 0.5)

    def is_bridged(self, start: float, stop: float) -> bool:
        return bool(self.bridged[(self.along >= start) & (self.along <= stop)].any())

    def hidden_share(self, start: float, stop: float) -> float:
        """The share of a stretch that no data supports."""
        return float(np.interp(np.linspace(start, stop, 100), self.along, self.bridged).mean())

    def diameter(self, start: float, stop: float) -> float:
        """The median diameter of what was seen of a stretch; NaN if none of it was."""
        stretch = self.between(start, stop, max(stop - start, 1e-6) / 200)
        seen = stretch.radii[~stretch.bridged]
        return 2 * float(np.median(seen)) if len(seen) else np.nan

    def locate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For `points` (N, 3): how far along the line their nearest place is, and how far they are from it."""
        nearest, tangents = self._search.query(points)[1], self._tangents
        shift = np.einsum("ij,ij->i", points - self.points[nearest], tangents[nearest])
        along = np.clip(self.along[nearest] + shift, 0, self.length)
        return along, np.linalg.norm(points - self.at(along), axis=1)
