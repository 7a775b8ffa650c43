"""A sparse set of voxels: one bit each, stored only near the plant."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phytoscan.core.numba_internals import count_bits, inlined
from phytoscan.reconstruction.carving.volume import Grid

CHUNK = 16

Lookup = tuple[np.ndarray, np.ndarray, np.ndarray]


@inlined
def number_at(lookup: Lookup, x: int, y: int, z: int) -> int:
    """For kernels: where a voxel comes in `Hull.indices()`, or -1 if it is empty. It may lie just outside the grid."""
    directory, rows, firsts = lookup
    chunk = directory[(x >> 4) + 1, (y >> 4) + 1, (z >> 4) + 1] - 1
    row = np.int64(rows[chunk, z & 15, y & 15]) if chunk >= 0 else 0
    return firsts[chunk, z & 15, y & 15] + count_bits(row & (1 << (x & 15)) - 1) if row >> (x & 15) & 1 else -1


@dataclass(frozen=True, eq=False)
class Hull:
    """The occupied voxels of a grid, in chunks of 16 x 16 x 16.

    `chunks` (M, 3) int32 holds each chunk's place along x, y and z. Bit x of `rows[m, z, y]`, (M, 16, 16) uint16, is
    set when that voxel of chunk m is occupied.
    """

    grid: Grid
    chunks: np.ndarray
    rows: np.ndarray

    @classmethod
    def empty(cls, grid: Grid) -> "Hull":
        return cls(grid, np.zeros((0, 3), np.int32), np.zeros((0, CHUNK, CHUNK), np.uint16))

    def with_voxels(self, indices: np.ndarray) -> "Hull":
        """This hull and the voxels with these (N, 3) indices."""
        x, y, z = np.asarray(indices, np.int64).T
        places = np.vstack([self.chunks, np.asarray(indices, np.int64) >> 4])
        _, first, chunk = np.unique(places @ [1, 1 << 16, 1 << 32], return_index=True, return_inverse=True)
        rows = np.zeros((len(first), CHUNK, CHUNK), np.uint16)
        rows[chunk[: len(self.chunks)]] = self.rows
        row = chunk[len(self.chunks) :] << 8 | (z & 15) << 4 | y & 15
        np.bitwise_or.at(rows.reshape(-1), row, (1 << (x & 15)).astype(np.uint16))
        return Hull(self.grid, places[first].astype(np.int32), rows)

    def __and__(self, other: "Hull") -> "Hull":
        """The voxels that two hulls on one grid both hold."""
        theirs = other.directory[tuple(self.chunks.T + 1)] - 1
        return Hull(self.grid, self.chunks[theirs >= 0], self.rows[theirs >= 0] & other.rows[theirs[theirs >= 0]])

    @cached_property
    def count(self) -> int:
        """The number of occupied voxels."""
        return int(np.bitwise_count(self.rows.reshape(-1).view(np.uint64)).sum(dtype=np.int64))

    @cached_property
    def directory(self) -> np.ndarray:
        """int32 [x + 1, y + 1, z + 1]: one more than the number of the chunk at that place, or 0 for none."""
        directory = np.zeros([-(-side // CHUNK) + 2 for side in self.grid.shape], np.int32)
        directory[tuple(self.chunks.T + 1)] = np.arange(1, len(self.chunks) + 1)
        return directory

    @cached_property
    def firsts(self) -> np.ndarray:
        """int32, shaped like `rows`: how many occupied voxels come before each row."""
        counts = np.bitwise_count(self.rows)
        return counts.cumsum(dtype=np.int32).reshape(counts.shape) - counts

    @property
    def lookup(self) -> Lookup:
        """What `number_at` takes."""
        return self.directory, self.rows, self.firsts

    def numbers(self, indices: np.ndarray) -> np.ndarray:
        """(N,) where these occupied voxels (N, 3) come in `indices()`."""
        x, y, z = indices.T
        row = self.directory[(x >> 4) + 1, (y >> 4) + 1, (z >> 4) + 1] - 1, z & 15, y & 15
        return self.firsts[row] + np.bitwise_count(self.rows[row] & (1 << (x & 15)) - 1)

    def indices(self) -> np.ndarray:
        """(count, 3) int32 indices of the occupied voxels."""
        at = np.flatnonzero(np.unpackbits(self.rows.view(np.uint8), bitorder="little").view(bool))
        within = np.column_stack([at & 15, at >> 4 & 15, at >> 8 & 15]).astype(np.int32)
        return self.chunks[at >> 12] * CHUNK + within

    def contains(self, indices: np.ndarray) -> np.ndarray:
        """(N,) bool for (N, 3) voxel indices, which may lie one chunk outside the grid."""
        if not len(self.chunks):
            return np.zeros(len(indices), bool)
        x, y, z = indices.T
        chunk = self.directory[(x >> 4) + 1, (y >> 4) + 1, (z >> 4) + 1] - 1
        return (chunk >= 0) & (self.rows[chunk, z & 15, y & 15] >> (x & 15) & 1 > 0)
