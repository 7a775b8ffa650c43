"""One-sided leaf area, of scanned surfaces and of visual hulls."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.spatial.sampling import principal_axes, scatter, search_tree, spacing, subsample
from phytoscan.core.threads import parallel_map

_PATCH = 48  # Points in one patch of blade.
_PROBES = 250  # Patches a leaf.
_REACHES = (5.0, 12.0, 36.0)  # mm: within a blade, across one, and across its neighbours.

# Weights of `hull_features`, from `python -m benchmarks.accuracy_traits --fit-area`.
HULL_WEIGHTS = np.array([1.41, 0.665, 0.483, -0.893, -0.322, 5.249, -6.719, 1.178, -4.225, -0.264])


class _Patches(NamedTuple):
    """For each patch: the mm2 a point stands for in the patch's outline and in its whole ball, and its shape."""

    area: np.ndarray
    ball_area: np.ndarray
    thickness: np.ndarray
    lopsidedness: np.ndarray


def leaf_areas(points: np.ndarray, rank: np.ndarray, leaves: int, voxel: float | None) -> np.ndarray:
    """(leaves + 1,) mm2 of blade by rank, from blade `points` (N, 3) and their `rank` (N,); rank 0 is of no leaf.

    A scanned blade counts once, whether one side shows or both. A hull of `voxel` mm is corrected for its excess.
    """
    if len(points) < _PATCH:
        return np.zeros(leaves + 1)
    if voxel:
        owner, area, features = hull_features(points, rank, voxel)
        return np.bincount(owner, area * hull_factor(features, HULL_WEIGHTS), leaves + 1)
    probes, share = _probes(points, rank)
    # Dense scans are thinned, so that a patch is wide beside the noise and the blade's own thickness.
    pitch = spacing(points)
    reach = min(_REACHES[0], np.sqrt(len(points) / (leaves + 1)) * pitch / 6)
    return np.bincount(rank[probes], share * _patches(points, probes, pitch, reach).area, leaves + 1)


def hull_features(points: np.ndarray, rank: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample a hull's blades: each sample's rank (P,), the mm2 (P,) that it seems to stand for, and features (P, 10).

    A hull is thick where a blade is cupped, and fills the gaps where blades crowd. The features say how thick
    and how crowded the foliage is at three scales, and how large the leaf is.
    """
    probes, share = _probes(points, rank)
    fine, middle, coarse = parallel_map(lambda reach: _patches(points, probes, voxel, reach), _REACHES)
    ratios = [fine.area, fine.ball_area, middle.ball_area, coarse.ball_area] / middle.area
    shapes = [fine.thickness, middle.thickness, middle.lopsidedness, coarse.thickness]
    owner, area = rank[probes], share * middle.area
    size = np.log(np.bincount(owner, area)[owner].clip(100, 100_000) / 3000)
    return owner, area, np.column_stack([np.ones(len(probes)), *np.log(ratios.clip(0.1, 30)), *shapes, size])


def hull_factor(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(P,) the true share of a seeming area. It levels off at 1.08, so foliage unlike any fitted is not inflated."""
    return np.exp(0.08 - np.logaddexp(0, 20 * (0.08 - features @ weights)) / 20)


def _probes(points: np.ndarray, rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices of a sample of each leaf's points, and how many points each stands for."""
    counts = np.bincount(rank)
    probes = np.flatnonzero(scatter(points) * counts[rank] < _PROBES)
    return probes, counts[rank[probes]] / np.bincount(rank[probes])[rank[probes]]


def _patches(points: np.ndarray, probes: np.ndarray, pitch: float, reach: float) -> _Patches:
    """Flatten the patch of about `reach` mm radius round each probe onto its own plane."""
    wanted = int(len(points) * _PATCH * pitch**2 / (np.pi * reach**2))
    sparse = points[subsample(points, max(wanted, 4 * _PATCH))].astype(float)
    distances, near = search_tree(sparse).query(points[probes], _PATCH)
    groups, radius, kept = sparse[near], np.maximum(distances[:, -1], 1e-6), len(sparse) / len(points)
    centres, spreads, axes = principal_axes(groups)
    flat = (groups - centres[:, None]) @ np.swapaxes(axes[:, :2], 1, 2)
    flat = np.take_along_axis(flat, np.argsort(flat[..., :1], axis=1), axis=1)
    return _Patches(
        np.maximum(_area_per_point(flat) * kept, 1e-12),
        np.pi * radius**2 / _PATCH * kept,
        spreads[:, 2] / radius,
        np.linalg.norm(centres - points[probes], axis=1) / radius,
    )


@kernel
def _area_per_point(flat: np.ndarray) -> np.ndarray:
    """For patches (P, K, 2) sorted by x: the convex hull's area over the number of points inside it.

    Leaving out the hull's corners makes this unbiased for random points (Efron, 1965), at a sheet's edge too.
    """
    patches, size, _ = flat.shape
    out, chain = np.zeros(patches), np.empty((size, 2))
    for patch in range(patches):
        area, corners = 0.0, 0
        for side in (1.0, -1.0):
            top = 0
            for i in range(size):
                x, y = flat[patch, i, 0], side * flat[patch, i, 1]
                while top > 1 and (chain[top - 1, 0] - chain[top - 2, 0]) * (y - chain[top - 2, 1]) >= (
                    chain[top - 1, 1] - chain[top - 2, 1]
                ) * (x - chain[top - 2, 0]):
                    top -= 1
                chain[top, 0], chain[top, 1] = x, y
                top += 1
            for i in range(1, top):
                area += (chain[i, 0] - chain[i - 1, 0]) * (chain[i, 1] + chain[i - 1, 1]) / 2
            corners += top - 1
        out[patch] = area / max(size - corners, 1)
    return out
