"""Exact farthest-point sampling, ball queries and nearest neighbours. Of equally distant points the first wins.

Points are sorted along a space-filling curve and cut into buckets, so that most buckets are dismissed by their box.
SciPy has nothing for the first two. With its k-d tree for the third, Panicle-3D takes about 1.5 times as long to label
a cloud. `python -m benchmarks segmentation --full` compares them.
"""

from typing import NamedTuple

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.threads import parallel_ranges

_LAST = 2**31 - 1
_RUN = 256  # Points whose distances a ball query works out in one vectorised loop.
_COINCIDENT = 1e-8  # Added to squared distances, so that a point on top of another gets a finite weight.


class _Buckets(NamedTuple):
    points: np.ndarray  # (B, 3, size) float32. The last bucket is filled with copies of its last point.
    rows: np.ndarray  # (B, size) int32: where each came from.
    lower: np.ndarray  # (3, B)
    upper: np.ndarray


def _as_points(xyz: np.ndarray) -> np.ndarray:
    return np.require(xyz, np.float32, ["C", "W"])


@kernel
def _curve_codes(xyz: np.ndarray) -> np.ndarray:
    """(N,) each point's Morton code, from ten bits an axis, above its row number."""
    lowest, highest = xyz[0].copy(), xyz[0].copy()
    for point in range(len(xyz)):
        for axis in range(3):
            lowest[axis] = min(lowest[axis], xyz[point, axis])
            highest[axis] = max(highest[axis], xyz[point, axis])
    scale = 1023 / max(highest[0] - lowest[0], highest[1] - lowest[1], highest[2] - lowest[2], 1e-20)
    codes = np.empty(len(xyz), np.int64)
    for point in range(len(xyz)):
        code = 0
        for axis in range(3):
            bits = int((xyz[point, axis] - lowest[axis]) * scale) & 1023
            bits = (bits | bits << 16) & 0x030000FF
            bits = (bits | bits << 8) & 0x0300F00F
            bits = (bits | bits << 4) & 0x030C30C3
            code |= ((bits | bits << 2) & 0x09249249) << axis
        codes[point] = code << 32 | point
    return codes


def _buckets(xyz: np.ndarray, size: int) -> _Buckets:
    order = (np.sort(_curve_codes(xyz)) & _LAST).astype(np.int32)
    index = np.concatenate([order, np.full(-len(order) % size, order[-1])]).reshape(-1, size)
    points = np.ascontiguousarray(xyz.take(index, axis=0).transpose(0, 2, 1))
    return _Buckets(points, index, points.min(axis=2).T.copy(), points.max(axis=2).T.copy())


@kernel
def _box_distances(lower: np.ndarray, upper: np.ndarray, x: float, y: float, z: float, out: np.ndarray) -> None:
    zero = np.float32(0)
    for box in range(len(out)):
        dx = max(lower[0, box] - x, x - upper[0, box], zero)
        dy = max(lower[1, box] - y, y - upper[1, box], zero)
        dz = max(lower[2, box] - z, z - upper[2, box], zero)
        out[box] = dx * dx + dy * dy + dz * dz


@kernel
def _farthest(xyz: np.ndarray, buckets: _Buckets, first: int, chosen: np.ndarray) -> None:
    points, index, lower, upper = buckets
    count, size = index.shape
    distance = np.full((count, size), np.inf, np.float32)
    # A float that is not negative sorts like its bits, and a maximum of integers vectorises.
    bits = distance.view(np.int32)
    keys = np.full(count, np.int64(bits[0, 0]) << 32)
    to_box = np.empty(count, np.float32)
    box_bits = to_box.view(np.int32)
    for step in range(len(chosen)):
        chosen[step] = first
        x, y, z = xyz[first, 0], xyz[first, 1], xyz[first, 2]
        _box_distances(lower, upper, x, y, z, to_box)
        best = 0
        for box in range(count):
            if box_bits[box] < keys[box] >> 32:
                for at in range(size):
                    dx, dy, dz = points[box, 0, at] - x, points[box, 1, at] - y, points[box, 2, at] - z
                    distance[box, at] = min(distance[box, at], dx * dx + dy * dy + dz * dz)
                key = 0
                for at in range(size):
                    key = max(key, np.int64(bits[box, at]) << 32 | (_LAST - index[box, at]))
                keys[box] = key
            best = max(best, keys[box])
        first = _LAST - (best & _LAST)


def farthest_points(xyz: np.ndarray, count: int, first: int = 0) -> np.ndarray:
    """(count,) indices into finite points (N, 3), each the farthest from those before it.

    Once every distinct point is taken, the rest of the indices are 0.
    """
    xyz, chosen = _as_points(xyz), np.empty(count, np.int64)
    # Every step looks at every bucket's box, so a large cloud is quicker with larger buckets.
    _farthest(xyz, _buckets(xyz, 64 if len(xyz) < 8192 else 256), int(first), chosen)
    return chosen


@kernel
def _nearest(
    start: int, stop: int, queries: np.ndarray, buckets: _Buckets, total: int, found: np.ndarray, squared: np.ndarray
) -> None:
    points, index, lower, upper = buckets
    count, size = index.shape
    k = min(found.shape[1], total)
    to_box, distance = np.empty(count, np.float32), np.empty(size, np.float32)
    box_bits, bits, squared_bits = to_box.view(np.int32), distance.view(np.int32), squared.view(np.int32)
    best = np.empty(k, np.int64)
    for query in range(start, stop):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        _box_distances(lower, upper, x, y, z, to_box)
        worst = np.int64(_LAST - 1) << 32
        best[:] = worst
        while True:
            closest = np.int64(_LAST) << 32
            for box in range(count):
                closest = min(closest, np.int64(box_bits[box]) << 32 | box)
            if closest >> 32 > worst >> 32:
                break
            box = int(closest) & _LAST
            box_bits[box] = _LAST
            for at in range(size):
                dx, dy, dz = points[box, 0, at] - x, points[box, 1, at] - y, points[box, 2, at] - z
                distance[at] = dx * dx + dy * dy + dz * dz
            for at in range(min(size, total - box * size)):
                key = np.int64(bits[at]) << 32 | index[box, at]
                if key < worst:
                    slot = k - 1
                    while slot > 0 and best[slot - 1] > key:
                        best[slot] = best[slot - 1]
                        slot -= 1
                    best[slot] = key
                    worst = best[k - 1]
        for slot in range(found.shape[1]):
            key = best[slot if slot < k else 0]
            found[query, slot], squared_bits[query, slot] = key & _LAST, key >> 32


def nearest(xyz: np.ndarray, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices and squared distances (Q, k) of the points (N, 3) nearest to each query (Q, 3), nearest first.

    With fewer than `k` points, the nearest fills the rest. Meant for N up to some tens of thousands.
    """
    found, squared = np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32)
    arguments = _as_points(queries), _buckets(_as_points(xyz), 32), len(xyz), found, squared
    parallel_ranges(_nearest, len(queries), *arguments, grain=8192)
    return found, squared


@kernel
def _scan_ball(points: np.ndarray, centre: np.ndarray, radius: float, found: np.ndarray, squared: np.ndarray) -> int:
    """Put the first points (3, N) in a ball into `found` and `squared`, which have room for `_RUN` too many."""
    wanted, count = len(found) - _RUN, 0
    limit, distance = np.float32(radius * radius), np.empty(_RUN, np.float32)
    x, y, z = centre[0], centre[1], centre[2]
    for start in range(0, points.shape[1], _RUN):
        xs, ys, zs = points[0, start : start + _RUN], points[1, start : start + _RUN], points[2, start : start + _RUN]
        for at in range(len(xs)):
            dx, dy, dz = xs[at] - x, ys[at] - y, zs[at] - z
            distance[at] = dx * dx + dy * dy + dz * dz
        for at in range(len(xs)):
            found[count], squared[count] = start + at, distance[at]
            count += distance[at] <= limit
        if count >= wanted:
            return wanted
    return count


@kernel
def _balls(start: int, stop: int, points: np.ndarray, centres: np.ndarray, radius: float, out: np.ndarray) -> None:
    found, squared = np.zeros(out.shape[1] + _RUN, np.int64), np.empty(out.shape[1] + _RUN, np.float32)
    for centre in range(start, stop):
        count = _scan_ball(points, centres[centre], radius, found, squared)
        for slot in range(out.shape[1]):
            out[centre, slot] = found[slot if slot < count else 0]


def ball_query(xyz: np.ndarray, centres: np.ndarray, radius: float, k: int) -> np.ndarray:
    """(Q, k) indices of the first points (N, 3) within `radius` of each centre, which is one of the points.

    Where a ball holds fewer than `k`, its first fills the rest.
    """
    out = np.empty((len(centres), k), np.int64)
    parallel_ranges(_balls, len(centres), _as_points(xyz.T), _as_points(centres), float(radius), out, grain=512)
    return out


@kernel
def _density(xyz: np.ndarray, points: np.ndarray, radius: float, variance: float, most: int) -> np.ndarray:
    found, squared = np.empty(most + _RUN, np.int64), np.empty(most + _RUN, np.float32)
    out, factor = np.empty(len(xyz), np.float32), np.float32(-0.5 / variance)
    for point in range(len(xyz)):
        count, total = _scan_ball(points, xyz[point], radius, found, squared), np.float32(0)
        for slot in range(count):
            total += np.exp(squared[slot] * factor)
        out[point] = total / count
    return out


def ball_density(xyz: np.ndarray, radius: float, variance: float, most: int = 128) -> np.ndarray:
    """(N,) PointConv's density: the mean of an unscaled Gaussian over the first `most` points in each one's ball."""
    return _density(_as_points(xyz), _as_points(xyz.T), float(radius), float(variance), most)


def interpolation(coarse: np.ndarray, fine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices and inverse-square-distance weights (F, 3) that carry values from points (N, 3) to points (F, 3)."""
    index, squared = nearest(coarse, fine, 3)
    weights = 1 / (squared + np.float32(_COINCIDENT))
    return index, weights / (weights[:, :1] + weights[:, 1:2] + weights[:, 2:])
