"""Samples of a cloud that do not depend on its order, and its spacing, span and axes."""

from typing import TYPE_CHECKING

import numpy as np

from phytoscan.core.jit import kernel

_TREE_POINTS = 30_000  # A surface is still a surface with so few, and their tree is built quickly.
_LEAST_DISTINCT = 0.9  # Of the points. Below this, copies are removed first.
_NEIGHBOURS = 12  # Enough that a lattice and a random scatter give the same spacing.
_QUERIES = 600  # Points at which the spacing is measured.
_SPARSER = 0.7  # The quantile of their spacings that stands for the sparser parts.
_SPAN_POINTS = 5000  # Enough for the quantiles below.
_STRAYS = 0.005  # Of the points, at each end of an axis.

if TYPE_CHECKING:
    from scipy.spatial import cKDTree


def search_tree(points: np.ndarray) -> "cKDTree":
    """A k-d tree that is quick to build."""
    from scipy.spatial import cKDTree

    return cKDTree(points, balanced_tree=False, compact_nodes=False)


def subsample(points: np.ndarray, count: int) -> np.ndarray:
    """Indices of about `count` of `points` (N, 3), picked by a hash of position, so their order does not matter."""
    if len(points) <= count:
        return np.arange(len(points))
    picked = np.flatnonzero(scatter(points) < count / len(points))
    # Copies of one point are all picked or all left, so a cloud of mostly such is sampled by its order.
    return picked if count / 4 <= len(picked) <= 4 * count else np.arange(0, len(points), len(points) // max(count, 1))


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
    kept = points[subsample(points, _TREE_POINTS)]
    if len(np.unique(scatter(kept))) < _LEAST_DISTINCT * len(kept):  # Copies of a point stand for no surface.
        points = np.unique(points, axis=0)
        kept = points[subsample(points, _TREE_POINTS)]
    neighbours = min(_NEIGHBOURS, len(kept) - 1)
    if neighbours < 1:
        return 0.0
    reach = search_tree(kept).query(points[subsample(points, _QUERIES)], [neighbours + 1])[0]
    return float(np.quantile(reach, _SPARSER) * np.sqrt(np.pi / neighbours * len(kept) / len(points)))


def span(points: np.ndarray) -> float:
    """The diagonal in mm of the box round `points` (N, 3), with strays left out."""
    low, high = np.quantile(points[subsample(points, _SPAN_POINTS)], [_STRAYS, 1 - _STRAYS], axis=0)
    return float(np.linalg.norm(high - low))


def principal_axes(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centres (..., 3), standard deviations (..., 3) and axes (..., 3, 3) in rows, widest first, of (..., K, 3)."""
    centres = groups.mean(axis=-2)
    offsets = groups - centres[..., None, :]
    variances, vectors = np.linalg.eigh(np.swapaxes(offsets, -1, -2) @ offsets / groups.shape[-2])
    return centres, np.sqrt(np.maximum(variances[..., ::-1], 0)), np.swapaxes(vectors, -1, -2)[..., ::-1, :]


def own_frame(points: np.ndarray) -> np.ndarray:
    """The rigid (4, 4) transform that centres `points` (N, 3) and turns their widest horizontal spread to x.

    A cloud that is shifted or turned about z lands in the same place, so a grid laid over it there cuts it alike.
    """
    centre = points.mean(axis=0, dtype=float)
    flat = (points[:, 0] - centre[0]) + 1j * (points[:, 1] - centre[1])
    turn = np.angle((flat * flat).sum(dtype=complex)) / 2
    along = (flat * np.exp(-1j * turn)).real
    if (along * along) @ along < 0:
        turn += np.pi
    own_from_world = np.eye(4)
    own_from_world[:2, :2] = [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]
    own_from_world[:3, 3] = -own_from_world[:3, :3] @ centre
    return own_from_world
