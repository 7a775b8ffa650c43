"""Cameras in the form that kernels use.

In kernels a pixel's corner, not its centre, is at whole numbers, so that the nearest pixel is a truncation.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from phytoscan.core.camera import Camera, distort
from phytoscan.core.numba_internals import allocation_free, inlined

_STRETCH_MARGIN = 1.02  # A factor for what lies between the sampled points.
_SHEAR_MARGIN = 1.1  # The same for shear, which varies faster round the frame.

_distort = inlined(distort)


class Lens(NamedTuple):
    """One row of a lens table. `p` gives pixels at once for a pinhole, and normalised coordinates if `distorted`."""

    p: Any
    k: Any
    width: float
    height: float
    fx: float
    skew: float
    cx: float
    fy: float
    cy: float
    reach: float  # The normalised radius past which nothing is seen.
    stretch: float  # Bounds on the diagonal and off-diagonal terms of the distortion's Jacobian, within reach.
    shear: float
    distorted: bool


@lru_cache(1024)
def _distortion_bounds(camera: Camera) -> tuple[float, float, float]:
    """`reach`, `stretch` and `shear` of a camera with distortion."""
    (fx, skew, cx), (_, fy, cy) = camera.matrix[:2]
    y = max(abs(cy), abs(camera.size[1] - cy), 1) / fy
    corner = np.hypot((max(abs(cx), abs(camera.size[0] - cx), 1) + abs(skew) * y) / fx, y)
    radii = np.linspace(0, min(camera.max_radius, 4 * corner), 96)
    circles = radii[:, None] * np.exp(2j * np.pi * np.arange(24) / 24)
    k, step = camera.coefficients, 1e-6
    at = np.array(distort(circles.real, circles.imag, k))
    beyond = np.flatnonzero(np.hypot(*at).min(axis=1) > 1.05 * corner)
    last = beyond[0] if beyond.size else len(radii) - 1
    by_x = np.abs(distort(circles.real + step, circles.imag, k) - at)[:, : last + 1] / step
    by_y = np.abs(distort(circles.real, circles.imag + step, k) - at)[:, : last + 1] / step
    return (
        radii[last],
        _STRETCH_MARGIN * max(by_x[0].max(), by_y[1].max()),
        _SHEAR_MARGIN * max(by_x[1].max(), by_y[0].max()),
    )


def lens_table(cameras: Sequence[Camera], world_from_points: np.ndarray | None = None) -> np.ndarray:
    """(V, 35) float64 for `lens_of`. The (4, 4) `world_from_points` lets a kernel work in voxel indices."""
    table = np.zeros((len(cameras), 35))
    for row, camera in zip(table, cameras, strict=True):
        matrix = camera.matrix + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
        pose = camera.camera_from_world if world_from_points is None else camera.camera_from_world @ world_from_points
        row[24:31] = *camera.size, *matrix[0], *matrix[1, 1:]
        if camera.distortion.any():
            row[:12], row[12:24], row[31:] = pose[:3].ravel(), camera.coefficients, (*_distortion_bounds(camera), 1)
        else:
            row[:12] = (matrix @ pose[:3]).ravel()
    return table


def moved_table(table: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """A lens table in which each view sees the world after its own (4, 4) transform."""
    return np.hstack([(table[:, :12].reshape(-1, 3, 4) @ moves).reshape(-1, 12), table[:, 12:]])


@inlined
def lens_of(table: np.ndarray, view: int) -> Lens:
    """A row as plain values, which stay in registers through a loop."""
    r = table[np.uint64(view)]
    p = r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8], r[9], r[10], r[11]
    k = r[12], r[13], r[14], r[15], r[16], r[17], r[18], r[19], r[20], r[21], r[22], r[23]
    return Lens(p, k, r[24], r[25], r[26], r[27], r[28], r[29], r[30], r[31], r[32], r[33], r[34] > 0)


@inlined
def pinhole(lens: Lens, x: float, y: float, z: float) -> tuple[float, float, float]:
    """The two image coordinates before distortion, and the depth in millimetres."""
    p = lens.p
    depth = p[11] + p[8] * x + p[9] * y + p[10] * z
    scale = 1.0 / depth
    return (p[3] + p[0] * x + p[1] * y + p[2] * z) * scale, (p[7] + p[4] * x + p[5] * y + p[6] * z) * scale, depth


@inlined
def through_lens(lens: Lens, a: float, b: float) -> tuple[float, float]:
    """Pixel coordinates of normalised ones."""
    x, y = _distort(a, b, lens.k)
    return lens.fx * x + lens.skew * y + lens.cx, lens.fy * y + lens.cy


@inlined
def project(lens: Lens, x: float, y: float, z: float) -> tuple[float, float, float, bool]:
    """Column, row, depth, and whether the point is in front of the camera and within its frame."""
    u, v, depth = pinhole(lens, x, y, z)
    seen = depth > 0
    if lens.distorted:
        seen &= u * u + v * v <= lens.reach * lens.reach
        u, v = through_lens(lens, u, v)
    return u, v, depth, seen & (u >= 0) & (u < lens.width) & (v >= 0) & (v < lens.height)


@allocation_free
def _count_views(table: np.ndarray, x: np.ndarray, y: np.ndarray, z: np.ndarray, counts: np.ndarray) -> None:
    for view in range(len(table)):
        lens = lens_of(table, view)
        for i in range(len(x)):
            counts[i] += project(lens, x[i], y[i], z[i])[3]


def count_views(cameras: Sequence[Camera], points: np.ndarray) -> np.ndarray:
    """(N,) how many cameras have each of the points (N, 3) in their frame."""
    counts = np.zeros(len(points), np.int32)
    _count_views(lens_table(cameras), *np.ascontiguousarray(points.T, float), counts)
    return counts


def pixel_size(camera: Camera, point: np.ndarray) -> float:
    """Millimetres that one pixel spans at the distance of a (3,) point."""
    return float(np.linalg.norm(point - camera.centre) / np.sqrt(camera.matrix[0, 0] * camera.matrix[1, 1]))
