"""Point spacing, and thinning a cloud to one point a grid cell."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from phytoscan.core.jit import kernel


def search_tree(points: np.ndarray) -> cKDTree:
    """A k-d tree that is quick to build."""
    return cKDTree(points, balanced_tree=False, compact_nodes=False)


def subsample(points: np.ndarray, count: int) -> np.ndarray:
    """Indices of about `count` of `points` (N, 3), picked by a hash of position, so their order does not matter."""
    if len(points) <= count:
        return np.arange(len(points))
    return np.flatnonzero(scatter(points) < count / len(points))


def scatter(points: np.ndarray) -> np.ndarray:
    """(N,) numbers spread evenly from 0 to 1, each fixed by the position of one of `points` (N, 3)."""
    return _scatter(np.require(points, np.float32, ["C", "W"]).view(np.uint32))


@kernel
def _scatter(bits: np.ndarray) -> np.ndarray:
    out = np.empty(len(bits), np.float32)
    for i in range(len(bits)):
        state = np.uint64(0)
        for axis in range(3):
            state = (state + np.uint64(bits[i, axis])) * np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
        out[i] = (state * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(40)) / 2.0**24
    return out


def spacing(points: np.ndarray) -> float:
    """The side in mm of the square of surface that one of `points` (N, 3) stands for, in the sparser parts."""
    kept = points[subsample(points, 30_000)]
    neighbours = min(12, len(kept) - 1)
    if neighbours < 1:
        return 0.0
    reach = search_tree(kept).query(points[subsample(points, 600)], [neighbours + 1])[0]
    return float(np.quantile(reach, 0.7) * np.sqrt(np.pi / neighbours * len(kept) / len(points)))


def lattice_pitch(points: np.ndarray) -> float | None:
    """The voxel's side in mm if `points` (N, 3) are the centres of cubic voxels, as a visual hull's are."""
    sample = points[subsample(points, 4000)].astype(float)
    steps = [np.diff(np.unique(column.round(3))) for column in sample.T]
    if len(sample) < 100 or min(map(len, steps)) < 3:
        return None
    pitch = float(np.median(steps[2][steps[2] < 1.5 * steps[2].min()]))
    multiples = np.concatenate(steps) / pitch
    is_lattice = np.mean(np.abs(multiples - multiples.round()) < 0.05) > 0.98 and multiples.min() > 0.9
    # Coordinates that were only rounded lie on a lattice too, but on one far finer than their spacing.
    return pitch if is_lattice and pitch > 0.4 * spacing(points) else None


def span(points: np.ndarray) -> float:
    """The diagonal in mm of the box round `points` (N, 3), with strays left out."""
    low, high = np.quantile(points[subsample(points, 5000)], [0.005, 0.995], axis=0)
    return float(np.linalg.norm(high - low))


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
    while 1 << bits < 1.3 * len(points):
        bits += 1
    table = np.full(1 << bits, -1, np.int32)
    cell, keys, sums = np.empty(len(points), np.int32), np.empty(len(points), np.int64), np.empty((len(points), 4))
    used = 0
    for i in range(len(points)):
        key = 0
        for axis in range(3):
            # The odd offset keeps cell faces off the planes of a voxel lattice.
            key = key << 21 | (int(np.floor(points[i, axis] / size + 0.137)) + (1 << 20)) & 0x1FFFFF
        slot = (key * 0x2545F4914F6CDD1D >> 64 - bits) & (1 << bits) - 1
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


def principal_axes(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centres (..., 3), standard deviations (..., 3) and axes (..., 3, 3) in rows, widest first, of (..., K, 3)."""
    centres = groups.mean(axis=-2)
    offsets = groups - centres[..., None, :]
    variances, vectors = np.linalg.eigh(np.swapaxes(offsets, -1, -2) @ offsets / groups.shape[-2])
    return centres, np.sqrt(np.maximum(variances[..., ::-1], 0)), np.swapaxes(vectors, -1, -2)[..., ::-1, :]
