"""Fitting an ellipsoid of a roughly known size to part of its surface, among the points of others."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.numba_internals import inlined

SKIN = 0.15  # mm. A point this near an ellipsoid, and facing the same way, lies on it.
_FACING = np.cos(np.radians(28))
_FIRST_PATCH = 1.2  # mm round a seed: less than the width of a grain.
_ROUNDS = 14


class Ellipsoid(NamedTuple):
    """`centre` (3,) mm, right-handed unit `axes` (3, 3) in rows, and the `radii` (3,) mm along them."""

    centre: np.ndarray
    axes: np.ndarray
    radii: np.ndarray

    def heights(self, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The heights (N,) of `points` (N, 3) above the surface, and which of them (N,) face as it does."""
        heights, cosines = _heights(points, normals, *self)
        return heights, cosines > _FACING

    def touches(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """(N,) bool: the points that lie on the surface."""
        heights, facing = self.heights(points, normals)
        return facing & (np.abs(heights) < SKIN)

    def refitted(self, points: np.ndarray, normals: np.ndarray, usual: np.ndarray, spread: float) -> "Ellipsoid":
        """The ellipsoid moved a little, to suit these points. The arguments are those of `grow_ellipsoid`."""
        moved = Ellipsoid(self.centre.copy(), self.axes.copy(), self.radii.copy())
        _refine(points, normals, *moved, usual, spread, self.centre, _ROUNDS // 2)
        return moved


def grow_ellipsoid(
    points: np.ndarray, normals: np.ndarray, seed: np.ndarray, normal: np.ndarray, usual: np.ndarray, spread: float
) -> Ellipsoid:
    """The ellipsoid through a `seed` (3,) with this `normal`, among `points` and `normals` (N, 3) that point in or out.

    Its radii are expected to be `usual` (3,), longest first, with logarithms that vary by `spread`.
    """
    offsets = points - seed
    close = np.einsum("ij,ij->i", offsets, offsets) < _FIRST_PATCH**2
    inward = normal * np.copysign(1, offsets[close].sum(axis=0) @ normal)
    # The normals all lie nearly square to the length, so the frame is in order of how far they spread along it.
    tangential = normals[close] - np.outer(normals[close] @ inward, inward)
    axes = np.linalg.eigh(tangential.T @ tangential + len(points) * np.outer(inward, inward))[1].T.copy()
    axes[0] *= np.linalg.det(axes)
    grown = Ellipsoid(seed + inward * usual[2], axes, usual.copy())
    _refine(points, normals, *grown, usual, spread, seed, 0)
    return grown


@inlined
def _locate(
    points: np.ndarray, i: int, centre: np.ndarray, axes: np.ndarray, radii: np.ndarray, local: np.ndarray
) -> float:
    """Point i's height above an ellipsoid. `local` (2, 3) gets its place and the normal, in the ellipsoid's frame."""
    level = slope = 0.0
    for a in range(3):
        local[0, a] = 0.0
        for b in range(3):
            local[0, a] += axes[a, b] * (points[i, b] - centre[b])
        local[1, a] = local[0, a] / radii[a] ** 2
        level, slope = level + local[0, a] * local[1, a], slope + local[1, a] ** 2
    level, slope = np.sqrt(level), np.sqrt(slope) + 1e-12
    for a in range(3):
        local[1, a] /= slope
    return (level - 1) * level / slope


@inlined
def _facing(normals: np.ndarray, i: int, axes: np.ndarray, local: np.ndarray) -> float:
    cosine = 0.0
    for a in range(3):
        for b in range(3):
            cosine += local[1, a] * axes[a, b] * normals[i, b]
    return abs(cosine)


@kernel(fastmath=True)
def _heights(
    points: np.ndarray, normals: np.ndarray, centre: np.ndarray, axes: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's height above an ellipsoid, and the cosine between its normal and the ellipsoid's."""
    heights, facing, local = np.empty(len(points)), np.empty(len(points)), np.empty((2, 3))
    for i in range(len(points)):
        heights[i] = _locate(points, i, centre, axes, radii, local)
        facing[i] = _facing(normals, i, axes, local)
    return heights, facing


@kernel(fastmath=True)
def _refine(
    points: np.ndarray,
    normals: np.ndarray,
    centre: np.ndarray,
    axes: np.ndarray,
    radii: np.ndarray,
    usual: np.ndarray,
    spread: float,
    start: np.ndarray,
    first_round: int,
) -> None:
    """Move, turn and stretch an ellipsoid in place by Gauss-Newton, over a patch that widens round `start`."""
    local, row, system = np.empty((2, 3)), np.empty(10), np.empty((9, 10))
    for round_ in range(first_round, _ROUNDS):
        reach, skin = _FIRST_PATCH + 0.5 * round_, SKIN * max(1.4, 3 - 0.25 * round_)
        system[:] = 0
        for i in range(len(points)):
            if (points[i, 0] - start[0]) ** 2 + (points[i, 1] - start[1]) ** 2 + (
                points[i, 2] - start[2]
            ) ** 2 > reach**2:
                continue
            height = _locate(points, i, centre, axes, radii, local)
            if abs(height) > skin or _facing(normals, i, axes, local) < _FACING:
                continue
            for a in range(3):
                b, c = (a + 1) % 3, (a + 2) % 3
                row[a] = local[1, a]
                row[3 + a] = local[0, b] * local[1, c] - local[0, c] * local[1, b]
                row[6 + a] = local[0, a] * local[1, a]
            row[9] = height
            weight = (1 - (height / skin) ** 2) ** 2 / SKIN**2
            for a in range(9):
                for b in range(10):
                    system[a, b] += weight * row[a] * row[b]
        for a in range(3):
            system[a, a] += 1.0  # Damping: a step of about a millimetre or half a radian at most.
            system[3 + a, 3 + a] += 4.0
            system[6 + a, 6 + a] += 1 / spread**2
            system[6 + a, 9] += np.log(usual[a] / radii[a]) / spread**2
        _eliminate(system)
        for a in range(3):
            radii[a] *= np.exp(system[6 + a, 9])
            for b in range(3):
                centre[b] += system[a, 9] * axes[a, b]
        for a in range(3):
            b, c, cosine, sine = (a + 1) % 3, (a + 2) % 3, np.cos(system[3 + a, 9]), np.sin(system[3 + a, 9])
            for k in range(3):
                axes[b, k], axes[c, k] = (
                    cosine * axes[b, k] + sine * axes[c, k],
                    cosine * axes[c, k] - sine * axes[b, k],
                )


@inlined
def _eliminate(system: np.ndarray) -> None:
    """Solve a positive definite system in place. Its last column is the right-hand side, and then the answer."""
    size = len(system)
    for pivot in range(size):
        for column in range(size, pivot - 1, -1):
            system[pivot, column] /= system[pivot, pivot]
        for other in range(size):
            if other != pivot:
                for column in range(size, pivot - 1, -1):
                    system[other, column] -= system[other, pivot] * system[pivot, column]
