"""A first flat map of a blade, which is taken for a ribbon that may arch, curl and twist."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv, dsyevr

from phytoscan.core.jit import kernel
from phytoscan.traits.surfaces.spline import unit_vector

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
    order = along.argsort()
    low, high = float(along[order[0]]), float(along[order[-1]])
    length = high - low + radius
    width = _PATCH_AREA * len(centres) * radius**2 / length

    powers = np.arange(int(min(2 + length / width / 3, 7, (len(centres) - 1) // 2)) + 1)
    basis = np.vander((2 * along - (low + high)) / length, len(powers), increasing=True)
    weighted = basis.T * counts
    curve = dposv(weighted @ basis + 1e-9 * np.eye(len(powers)), weighted @ centres)[1]
    spine, slopes = basis @ curve, basis[:, :-1] @ (curve * powers[:, None])[1:]
    aside = centres - spine
    nearness = counts * np.exp(-0.5 * ((along[:, None] - along) / max(width, length / 12)) ** 2)
    return Ribbon(centres, *_frames(order, spine, slopes, spreads + aside[:, :, None] * aside[:, None], nearness))


@kernel(fastmath=True)
def _frames(
    order: np.ndarray, spine: np.ndarray, slopes: np.ndarray, scatter: np.ndarray, nearness: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """A ribbon's frames, offsets and roundness, walking along the `spine` (K, 3) in `order`.

    Across is where the points near a place spread most, square to the spine: `nearness` (K, K) weighs each patch's
    `scatter` (K, 3, 3) about it.
    """
    frames, offsets = np.empty((len(order), 2, 3)), np.zeros((len(order), 2))
    along, least, most, before = 0.0, 0.0, 1e-30, order[0]
    for k in order:
        x, y, z = unit_vector(slopes[k, 0] + 1e-12, slopes[k, 1], slopes[k, 2])
        u = unit_vector(-y, x, 0.0) if abs(z) < 0.7 else unit_vector(0.0, -z, y)
        v = y * u[2] - z * u[1], z * u[0] - x * u[2], x * u[1] - y * u[0]
        uu = uv = vv = 0.0
        for a in range(3):
            for b in range(3):
                near = 0.0
                for j in range(len(order)):
                    near += nearness[k, j] * scatter[j, a, b]
                uu, uv, vv = uu + u[a] * near * u[b], uv + u[a] * near * v[b], vv + v[a] * near * v[b]
        turn, contrast = np.arctan2(2 * uv, uu - vv) / 2, np.hypot(2 * uv, uu - vv)
        least, most = least + uu + vv - contrast, most + uu + vv + contrast
        agreement = squared = 0.0
        for a in range(3):
            frames[k, 0, a], frames[k, 1, a] = (x, y, z)[a], np.cos(turn) * u[a] + np.sin(turn) * v[a]
            agreement += frames[k, 1, a] * frames[before, 1, a]
            squared += (spine[k, a] - spine[before, a]) ** 2
        along, before = along + np.sqrt(squared), k
        offsets[k, 0] = along
        for a in range(3):
            frames[k, 1, a] *= -1.0 if agreement < 0 else 1.0
            offsets[k, 0] -= frames[k, 0, a] * spine[k, a]
            offsets[k, 1] -= frames[k, 1, a] * spine[k, a]
    return frames, offsets, least / most


def _main_coordinate(distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(K,) the places on a line that best keep the `distances` (K, K): classical scaling, with `weights` (K,)."""
    share, squares = weights / weights.sum(), distances**2
    means, root, last = squares @ share, np.sqrt(share), len(share)
    products = (means + means[:, None] - squares - means @ share) / 2
    values, vectors = dsyevr(products * root * root[:, None], range="I", il=last, iu=last)[:2]
    return vectors[:, 0] / root * values[0] ** 0.5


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
