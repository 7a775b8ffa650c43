"""Smoothing and normals, for clouds that come without."""

from collections.abc import Callable

import numpy as np

from phytoscan.core.spatial.sampling import search_tree
from phytoscan.core.threads import parallel_ranges

_GRAIN = 50_000  # Points whose neighbourhoods are held at once.
_FILTER_NEIGHBOURS = 24  # On a surface these reach nearly three point spacings, where a fitting Gaussian has died out.
_PLANE_NEIGHBOURS = 16  # Enough to even out a voxel's steps, and few enough to follow a stem.


def _by_neighbourhood(xyz: np.ndarray, k: int, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """(N, 3): `function` of the offsets (n, k, 3) from each point to its nearest points, a piece at a time."""
    tree, out = search_tree(xyz), np.empty(xyz.shape, np.float32)

    def work(start: int, stop: int) -> None:
        for first in range(start, stop, _GRAIN):
            rows = tree.indices[first : min(first + _GRAIN, stop)]
            index = tree.query(xyz[rows], [*range(1, min(k, len(xyz)) + 1)])[1]
            out[rows] = function(xyz[index] - xyz[rows, None])

    parallel_ranges(work, len(xyz), grain=_GRAIN)
    return out


def gaussian_filter(xyz: np.ndarray, sigma: float) -> np.ndarray:
    """Points (N, 3), each moved to the Gaussian-weighted mean of its nearest. `sigma` is in mm."""

    def shift(offsets: np.ndarray) -> np.ndarray:
        weights = np.exp(-(offsets**2).sum(axis=2, keepdims=True) / (2 * sigma**2))
        return (weights * offsets).sum(axis=1) / weights.sum(axis=1)

    return xyz + _by_neighbourhood(xyz, _FILTER_NEIGHBOURS, shift)


def estimate_normals(xyz: np.ndarray) -> np.ndarray:
    """(N, 3) unit normals of the planes through each point's nearest, towards the side that the surface bulges."""

    def normal(offsets: np.ndarray) -> np.ndarray:
        middle = offsets.mean(axis=1)
        centred = offsets - middle[:, None]
        least = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred)[1][:, :, 0]
        return np.where((least * middle).sum(axis=1, keepdims=True) > 0, -least, least)

    return _by_neighbourhood(xyz, _PLANE_NEIGHBOURS, normal)
