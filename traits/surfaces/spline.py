"""Smooth sheets: quadratic B-splines from a flat map to space."""

from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpbsv

from phytoscan.core.jit import kernel
from phytoscan.core.numba_internals import inlined


class Spline(NamedTuple):
    """`controls` (A, B, 3) mm, over a flat map with knots `pitch` (2,) mm apart from `corner` (2,)."""

    controls: np.ndarray
    corner: np.ndarray
    pitch: np.ndarray

    @property
    def spans(self) -> tuple[int, int]:
        """The number of pieces along and across."""
        return self.controls.shape[0] - 2, self.controls.shape[1] - 2

    @property
    def piece_area(self) -> float:
        return self.pitch[0] * self.pitch[1]

    def at(self, flat: np.ndarray) -> np.ndarray:
        """(N, 3) the sheet's points at places `flat` (N, 2) on the map."""
        return _evaluate(*self, flat)

    def normals(self, flat: np.ndarray) -> np.ndarray:
        """(N, 3) unit normals at places `flat` (N, 2), on the side where heights are above zero."""
        return _normals(*self, flat)

    def drop(self, points: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Places (N, 2) nearer beneath `points` (N, 3) than the guesses `flat`, and the points' signed heights (N,)."""
        return _drop(*self, points, flat)


def fit_spline(
    points: np.ndarray, flat: np.ndarray, weights: np.ndarray, spans: tuple[int, int], bending: float, waving: float
) -> Spline:
    """The sheet of `spans` pieces that passes nearest `points` (N, 3) at their places `flat` (N, 2).

    `bending` is the cost of any curve and `waving` that of a change of curve, against the points on one piece.
    """
    corner, sides = box(flat, weights)
    pitch, rows, columns = np.maximum(sides, 1e-3 * max(sides)) / spans, spans[0] + 2, spans[1] + 2
    share = weights.sum() / (spans[0] * spans[1])
    bands = share * bending * _roughness(rows, columns, 2) + share * waving * _roughness(rows, columns, 3)
    sums = _add_points(bands, points, flat, weights, corner, pitch, columns)
    controls = dpbsv(bands.T, sums, lower=True, overwrite_ab=True)[1]
    return Spline(np.ascontiguousarray(controls).reshape(rows, columns, 3), corner, pitch)


@cache
def _roughness(rows: int, columns: int, order: int) -> np.ndarray:
    """The quadratic form that sums the squares of all the controls' differences of one `order`.

    It is banded: [i, d] joins control i to control i + d.
    """

    def squares(size: int, times: int) -> np.ndarray:
        differences = np.diff(np.eye(size), times, axis=0)
        return differences.T @ differences

    terms = [comb(order, k) * np.kron(squares(rows, order - k), squares(columns, k)) for k in range(order + 1)]
    form = np.sum(terms, axis=0)
    return np.column_stack([np.pad(form.diagonal(d), (0, d)) for d in range(3 * columns + 1)])


@kernel
def box(flat: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corner and the sides of the box round the places that have any weight."""
    low, high = np.full(2, np.inf), np.full(2, -np.inf)
    for i in range(len(flat)):
        if weights[i] > 0:
            for a in range(2):
                low[a], high[a] = min(low[a], flat[i, a]), max(high[a], flat[i, a])
    return low, high - low


@inlined
def _basis(place: float, controls: int) -> tuple[int, tuple[float, float, float], tuple[float, float, float]]:
    """The first of the three controls that act at `place`, their weights and the slopes of those. Ends run straight."""
    first = min(max(int(place), 0), controls - 3)
    t = min(max(place - first, 0.0), 1.0)
    past = place - first - t
    before, after = (1 - t) * (1 - t) / 2 + past * (t - 1), t * t / 2 + past * t
    return first, (before, 1 - before - after, after), (t - 1, 1 - 2 * t, t)


@kernel(fastmath=True)
def _add_points(
    bands: np.ndarray,
    points: np.ndarray,
    flat: np.ndarray,
    weights: np.ndarray,
    corner: np.ndarray,
    pitch: np.ndarray,
    columns: int,
) -> np.ndarray:
    """Add the points' normal equations to the banded matrix, and give their right-hand side (controls, 3)."""
    rows = len(bands) // columns
    pieces, values = np.zeros((rows - 2, columns - 2, 9, 12)), np.empty(12)
    for n in range(len(points)):
        row, along, _ = _basis((flat[n, 0] - corner[0]) / pitch[0], rows)
        column, across, _ = _basis((flat[n, 1] - corner[1]) / pitch[1], columns)
        for i in range(3):
            values[9 + i] = points[n, i]
            for j in range(3):
                values[3 * i + j] = along[i] * across[j]
        for a in range(9):
            factor = weights[n] * values[a]
            for b in range(12):
                pieces[row, column, a, b] += factor * values[b]
    sums = np.zeros((len(bands), 3))
    for row in range(rows - 2):
        for column in range(columns - 2):
            for a in range(9):
                control = (row + a // 3) * columns + column + a % 3
                for b in range(a, 9):
                    bands[control, (row + b // 3) * columns + column + b % 3 - control] += pieces[row, column, a, b]
                for b in range(3):
                    sums[control, b] += pieces[row, column, a, 9 + b]
    return sums


@inlined
def _mix(controls: np.ndarray, row: int, column: int, along: tuple, across: tuple) -> tuple[float, float, float]:
    x = y = z = 0.0
    for i in range(3):
        for j in range(3):
            r, c, weight = np.uint64(row + i), np.uint64(column + j), along[i] * across[j]
            x, y, z = x + weight * controls[r, c, 0], y + weight * controls[r, c, 1], z + weight * controls[r, c, 2]
    return x, y, z


@kernel(fastmath=True)
def _evaluate(controls: np.ndarray, corner: np.ndarray, pitch: np.ndarray, flat: np.ndarray) -> np.ndarray:
    points = np.empty((len(flat), 3))
    for n in range(len(flat)):
        row, along, _ = _basis((flat[n, 0] - corner[0]) / pitch[0], controls.shape[0])
        column, across, _ = _basis((flat[n, 1] - corner[1]) / pitch[1], controls.shape[1])
        points[n, 0], points[n, 1], points[n, 2] = _mix(controls, row, column, along, across)
    return points


@inlined
def unit_vector(x: float, y: float, z: float) -> tuple[float, float, float]:
    scale = 1 / np.sqrt(x * x + y * y + z * z + 1e-30)
    return x * scale, y * scale, z * scale


@inlined
def _unit_cross(ux: float, uy: float, uz: float, vx: float, vy: float, vz: float) -> tuple[float, float, float]:
    return unit_vector(uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx)


@kernel(fastmath=True)
def _normals(controls: np.ndarray, corner: np.ndarray, pitch: np.ndarray, flat: np.ndarray) -> np.ndarray:
    normals = np.empty((len(flat), 3))
    for n in range(len(flat)):
        row, along, along_slope = _basis((flat[n, 0] - corner[0]) / pitch[0], controls.shape[0])
        column, across, across_slope = _basis((flat[n, 1] - corner[1]) / pitch[1], controls.shape[1])
        ux, uy, uz = _mix(controls, row, column, along_slope, across)
        vx, vy, vz = _mix(controls, row, column, along, across_slope)
        normals[n, 0], normals[n, 1], normals[n, 2] = _unit_cross(ux, uy, uz, vx, vy, vz)
    return normals


@kernel(fastmath=True)
def _drop(
    controls: np.ndarray, corner: np.ndarray, pitch: np.ndarray, points: np.ndarray, flat: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One Gauss-Newton step for each point, damped where the map is squeezed."""
    moved, heights = np.empty_like(flat), np.empty(len(flat))
    for n in range(len(flat)):
        row, along, along_slope = _basis((flat[n, 0] - corner[0]) / pitch[0], controls.shape[0])
        column, across, across_slope = _basis((flat[n, 1] - corner[1]) / pitch[1], controls.shape[1])
        x, y, z = _mix(controls, row, column, along, across)
        ux, uy, uz = _mix(controls, row, column, along_slope, across)
        vx, vy, vz = _mix(controls, row, column, along, across_slope)
        x, y, z = points[n, 0] - x, points[n, 1] - y, points[n, 2] - z
        uu = max(ux * ux + uy * uy + uz * uz, pitch[0] ** 2 / 4) * 1.001
        vv = max(vx * vx + vy * vy + vz * vz, pitch[1] ** 2 / 4) * 1.001
        uv, u, v = ux * vx + uy * vy + uz * vz, x * ux + y * uy + z * uz, x * vx + y * vy + z * vz
        determinant = max(uu * vv - uv * uv, uu * vv / 4)
        moved[n, 0] = flat[n, 0] + pitch[0] * (u * vv - v * uv) / determinant
        moved[n, 1] = flat[n, 1] + pitch[1] * (v * uu - u * uv) / determinant
        nx, ny, nz = _unit_cross(ux, uy, uz, vx, vy, vz)
        heights[n] = x * nx + y * ny + z * nz
    return moved, heights
