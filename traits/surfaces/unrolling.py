"""A first flat map of a blade, which is taken for a ribbon that may arch, curl and twist."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.core.jit import kernel

_PATCHES = 32  # Enough to follow a grass leaf that curls right round.
_LINK = 2.6  # Patch radii within which two patches are neighbours.
_PATCH_AREA = 1.7  # The area of a patch over its radius squared, as farthest-point sampling packs them.


class Ribbon(NamedTuple):
    """K patches of a blade, at `centres` (K, 3). Each is flattened by its `frames` (K, 2, 3) and `offsets` (K, 2).

    `roundness` is a section's least variance over its greatest: 0 for a flat blade and 1 for a closed tube.
    """

    centres: np.ndarray
    frames: np.ndarray
    offsets: np.ndarray
    roundness: float

    def flatten(self, points: np.ndarray) -> np.ndarray:
        """(N, 2) mm along and across the blade, for `points` (N, 3) on or near it."""
        return _flatten(points, self.centres, self.frames, self.offsets)


def unroll(points: np.ndarray) -> Ribbon:
    """The ribbon through a blade's `points` (N, 3), of which at least three differ."""
    counts, centres, spreads, radius = _patches(points, min(_PATCHES, max(len(points) // 3, 3)))
    along = _main_coordinate(_distances_over_surface(centres, _LINK * radius), counts)
    length = np.ptp(along) + radius
    width = _PATCH_AREA * len(centres) * radius**2 / length

    degree = int(min(2 + length / width / 3, 7, (len(centres) - 1) // 2))
    basis = np.vander(2 * (along - (along.min() + along.max()) / 2) / length, degree + 1, increasing=True)
    weighted = basis.T * counts
    curve = np.linalg.solve(weighted @ basis + 1e-9 * np.eye(degree + 1), weighted @ centres)
    spine = basis @ curve
    tangents = unit(basis[:, :-1] @ (curve * np.arange(degree + 1)[:, None])[1:])

    # Across is where the points near a place on the spine spread most, square to it.
    square = np.eye(3) - tangents[:, :, None] * tangents[:, None]
    aside = centres - spine
    scatter = square @ (spreads + aside[:, :, None] * aside[:, None]) @ square
    nearness = counts * np.exp(-0.5 * ((along[:, None] - along) / max(width, length / 12)) ** 2)
    variances, axes = np.linalg.eigh(square @ (nearness @ scatter.reshape(-1, 9)).reshape(-1, 3, 3) @ square)
    across, roundness = axes[..., 2], float(variances[:, 1].sum() / (variances[:, 2].sum() + 1e-30))
    order = np.argsort(along)
    flips = np.where((across[order[1:]] * across[order[:-1]]).sum(axis=1) < 0, -1, 1)
    across[order[1:]] *= np.cumprod(flips)[:, None]
    along[order] = np.append(0, np.cumsum(np.linalg.norm(np.diff(spine[order], axis=0), axis=1)))
    frames = np.stack([tangents, across], axis=1)
    return Ribbon(centres, frames, np.outer(along, [1, 0]) - np.einsum("kad,kd->ka", frames, spine), roundness)


def _main_coordinate(distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(K,) the places on a line that best keep the `distances` (K, K): classical scaling, with `weights` (K,)."""
    share, squares = weights / weights.sum(), distances**2
    means = squares @ share
    products = (means + means[:, None] - squares - means @ share) / 2
    root = np.sqrt(share)
    values, vectors = np.linalg.eigh(products * root * root[:, None])
    return vectors[:, -1] / root * np.sqrt(values[-1])


@kernel
def _patches(points: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Split points by farthest-point sampling, which no turn or order of the points changes.

    Gives the patches' counts, centres and covariances, and their radius.
    """
    size = len(points)
    x, y, z = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    gap, patch = (x - x.mean()) ** 2 + (y - y.mean()) ** 2 + (z - z.mean()) ** 2, np.zeros(size, np.int64)
    seed, used, radius = gap.argmax(), 0, 0.0
    gap[:] = np.inf
    while used < most and gap[seed] > 0:
        radius = np.sqrt(gap[seed])
        sx, sy, sz = x[seed], y[seed], z[seed]
        for i in range(size):
            squared = (x[i] - sx) ** 2 + (y[i] - sy) ** 2 + (z[i] - sz) ** 2
            patch[i] = used if squared < gap[i] else patch[i]
            gap[i] = min(squared, gap[i])
        seed, used = gap.argmax(), used + 1
    counts, centres, spreads = np.zeros(used), np.zeros((used, 3)), np.zeros((used, 3, 3))
    for i in range(size):
        counts[patch[i]] += 1
    for i in range(size):
        for a in range(3):
            centres[patch[i], a] += points[i, a] / counts[patch[i]]
    for i in range(size):
        k = patch[i]
        for a in range(3):
            for b in range(3):
                spreads[k, a, b] += (points[i, a] - centres[k, a]) * (points[i, b] - centres[k, b]) / counts[k]
    return counts, centres, spreads, radius


@kernel
def _distances_over_surface(centres: np.ndarray, reach: float) -> np.ndarray:
    """(K, K) lengths of the cheapest ways from patch to patch. A leap past `reach` costs its square."""
    size = len(centres)
    length, cost = np.empty((size, size)), np.empty((size, size))
    for i in range(size):
        for j in range(size):
            squared = 0.0
            for a in range(3):
                squared += (centres[i, a] - centres[j, a]) ** 2
            length[i, j] = np.sqrt(squared)
            cost[i, j] = max(length[i, j], squared / reach)
    for k in range(size):
        for i in range(size):
            for j in range(size):
                if cost[i, k] + cost[k, j] < cost[i, j]:
                    cost[i, j], length[i, j] = cost[i, k] + cost[k, j], length[i, k] + length[k, j]
    return length


@kernel(fastmath=True)
def _flatten(points: np.ndarray, centres: np.ndarray, frames: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    x, y, z = points[:, 0].astype(np.float32), points[:, 1].astype(np.float32), points[:, 2].astype(np.float32)
    gap, patch = np.full(len(x), 1e30, np.float32), np.zeros(len(x), np.int32)
    for k in range(len(centres)):
        cx, cy, cz = np.float32(centres[k, 0]), np.float32(centres[k, 1]), np.float32(centres[k, 2])
        for i in range(len(x)):
            squared = (x[i] - cx) * (x[i] - cx) + (y[i] - cy) * (y[i] - cy) + (z[i] - cz) * (z[i] - cz)
            patch[i] = np.int32(k) if squared < gap[i] else patch[i]
            gap[i] = min(squared, gap[i])
    flat = np.empty((len(x), 2))
    for i in range(len(x)):
        k = patch[i]
        for a in range(2):
            flat[i, a] = offsets[k, a] + frames[k, a, 0] * x[i] + frames[k, a, 1] * y[i] + frames[k, a, 2] * z[i]
    return flat
