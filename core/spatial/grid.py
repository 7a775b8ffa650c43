"""One key for each cell of a cubic grid, and thinning a cloud to one point a cell."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phytoscan.core.jit import kernel

_BITS = 21  # For each axis, so a grid reaches a million cells each way from the origin.
REACH_CELLS = 1 << (_BITS - 1)
FACE_OFFSET = 0.137  # Cells. It keeps faces off the planes of a voxel lattice, where rounding would pick the cell.
_HASH = 0x2545F4914F6CDD1D
_TABLE_ROOM = 1.3  # Slots for each point, at least, which keeps the searches in a hash table short.


@kernel(inline="always")
def cell_key(points: np.ndarray, i: int, size: float) -> int:
    """For kernels: the key of the cell of side `size` that holds `points[i, :3]`. Keys sort by x, then y, then z."""
    key: Any = 0
    for axis in range(3):
        key = key << _BITS | np.int64(
            min(max(points[i, axis] / size + FACE_OFFSET + REACH_CELLS, 2.0), 2.0 * REACH_CELLS - 3)
        )
    return key


@kernel(inline="always")
def row_key(key: int, row: int) -> int:
    """For kernels: the middle of `row` 0 to 8 of the three-cell rows round a cell. A row's keys are consecutive."""
    return key + ((row // 3 - 1) << 2 * _BITS) + ((row % 3 - 1) << _BITS)


def cell_keys(points: np.ndarray, size: float) -> np.ndarray:
    """(N,) int64: the key of the cell of side `size` that holds each of `points` (N, 3)."""
    return _keys(np.require(points, np.float32, ["C", "W"]), float(size))


@kernel
def _keys(points: np.ndarray, size: float) -> np.ndarray:
    keys = np.empty(len(points), np.int64)
    for i in range(len(points)):
        keys[i] = cell_key(points, i, size)
    return keys


@dataclass(frozen=True, eq=False)
class Cells:
    """The mean `points` (M, 3) and `counts` (M,) of grid cells of side `size`, and each point's `cell` (N,)."""

    points: np.ndarray
    counts: np.ndarray
    cell: np.ndarray
    size: float


def thin(points: np.ndarray, size: float) -> Cells:
    """Merge `points` (N, 3) by grid cell. Cells come in the grid's order, whatever the order of the points."""
    cell, keys, sums = _bin(np.require(points, np.float32, ["C", "W"]), float(size))
    order = np.argsort(keys)
    place = np.empty(len(order), np.int32)
    place[order] = np.arange(len(order))
    sums = sums[order]
    return Cells(sums[:, :3] / sums[:, 3:], sums[:, 3], place[cell], size)


@kernel
def _bin(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's cell, and each cell's key and sums of x, y, z and 1, through an open hash table."""
    bits = 4
    while 1 << bits < _TABLE_ROOM * len(points):
        bits += 1
    table = np.full(1 << bits, -1, np.int32)
    cell, keys, sums = np.empty(len(points), np.int32), np.empty(len(points), np.int64), np.empty((len(points), 4))
    used = 0
    for i in range(len(points)):
        key = cell_key(points, i, size)
        slot = (key * _HASH >> 64 - bits) & (1 << bits) - 1
        while table[slot] >= 0 and keys[table[slot]] != key:
            slot = (slot + 1) & (1 << bits) - 1
        if table[slot] < 0:
            table[slot], keys[used] = used, key
            for axis in range(4):
                sums[used, axis] = 0.0
            used += 1
        cell[i] = table[slot]
        for axis in range(3):
            sums[cell[i], axis] += points[i, axis]
        sums[cell[i], 3] += 1.0
    return cell, keys[:used], sums[:used]
