"""Robust cylinder fits to a short stretch of a tube."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.sampling import principal_axes, search_tree, subsample

_SECTORS, _RINGS = 8, 4


class Cylinder(NamedTuple):
    """A stretch of tube, in mm.

    `support` is the share of its wall that points cover, and `purity` the share of the points near it that lie on the
    wall. Along `direction`, points reach from `back` to `front` of the `centre`.
    """

    centre: np.ndarray
    direction: np.ndarray
    radius: float
    support: float = 0.0
    purity: float = 0.0
    back: float = 0.0
    front: float = 0.0

    def reversed(self) -> "Cylinder":
        return self._replace(direction=-self.direction, back=-self.front, front=-self.back)


def half_window(radius: float, cell: float) -> float:
    """Half the length of tube that one fit sees: enough to fix its direction."""
    return max(2.0 * radius, 4.0 * cell)


def fit_cylinder(points: np.ndarray, guess: Cylinder, cell: float, stiffness: float = 0.03) -> Cylinder:
    """Fit the `points` (N, 3) near `guess`, which lie about `cell` mm apart, ignoring branches and clutter.

    `stiffness` pulls the direction and radius towards the guess, which settles a wall seen from one side only.
    """
    state = np.array([*guess.centre, *guess.direction, guess.radius, 0, 0, 0, 0], float)
    _fit(points, state, half_window(guess.radius, cell), float(cell), float(stiffness))
    return Cylinder(state[:3], state[3:6], *state[6:].tolist())


def find_cylinders(points: np.ndarray, cell: float, seeds: int = 50) -> list[Cylinder]:
    """Well-supported cylinders of any radius and direction, sampled from all over `points` (N, 3)."""
    found = []
    for scale in (1, 2, 4, 8):
        coarse = thin(points, cell * scale).points
        if len(coarse) < 12:
            break
        near = search_tree(coarse).query(coarse[subsample(coarse, seeds)], min(72, len(coarse) // 2))[1]
        centres, spreads, axes = principal_axes(coarse[near])
        radii = np.hypot(spreads[:, 1], spreads[:, 2])
        for i in np.flatnonzero(spreads[:, 0] > 1.1 * radii):
            found.append(fit_cylinder(points, Cylinder(centres[i], axes[i, 0], radii[i]), cell, 0.003))
    return [cylinder for cylinder in found if cylinder.support > 0.35]


@kernel(fastmath=True)
def _fit(points: np.ndarray, state: np.ndarray, half: float, cell: float, stiffness: float) -> None:
    """Gauss-Newton with Tukey weights, in the guess's own frame. `state` holds a `Cylinder`'s fields."""
    wx, wy, wz, start = state[3], state[4], state[5], state[6]
    ux, uy, uz = (-wy, wx, 0.0) if abs(wz) < 0.7 else (0.0, -wz, wy)
    norm = np.sqrt(ux * ux + uy * uy + uz * uz) + 1e-30
    ux, uy, uz = ux / norm, uy / norm, uz / norm
    vx, vy, vz = wy * uz - wz * uy, wz * ux - wx * uz, wx * uy - wy * ux
    reach = 2.0 * start + 2.0 * cell
    local, count = np.empty((len(points), 3)), 0
    for i in range(len(points)):
        x, y, z = points[i, 0] - state[0], points[i, 1] - state[1], points[i, 2] - state[2]
        t = x * wx + y * wy + z * wz
        if abs(t) <= half and x * x + y * y + z * z - t * t <= reach * reach:
            local[count, 0], local[count, 1] = x * ux + y * uy + z * uz, x * vx + y * vy + z * vz
            local[count, 2] = t / half
            count += 1
    if count < 5:
        return

    # Unknowns: the axis's offset in u and v, its drift in each over half the window, and the radius.
    p, row, system = np.zeros(5), np.empty(6), np.empty((5, 6))
    p[4] = start
    tight = max(0.35 * start, 1.2 * cell)
    for iteration in range(9):
        cutoff = tight * max(1.0, 2.2 - 0.3 * iteration)
        system.fill(0.0)
        for i in range(count):
            residual, a, b = _residual(local[i, 0], local[i, 1], local[i, 2], p, half)
            if abs(residual) < cutoff:
                weight = (1 - (residual / cutoff) ** 2) ** 2
                row[0], row[1], row[2], row[3], row[4], row[5] = a, b, a * local[i, 2], b * local[i, 2], 1.0, residual
                for j in range(5):
                    for k in range(6):
                        system[j, k] += weight * row[j] * row[k]
        total = system[4, 4] + 1.0
        for j in range(5):
            pull = total * (1e-3 if j < 2 else stiffness / 3 if j < 4 else stiffness)
            system[j, j] += pull
            system[j, 5] += pull * ((start if j == 4 else 0.0) - p[j])
        for j in range(5):
            for k in range(5):
                if k != j:
                    factor = system[k, j] / system[j, j]
                    for m in range(6):
                        system[k, m] -= factor * system[j, m]
        for j in range(5):
            p[j] += system[j, 5] / system[j, j]
        p[4] = max(p[4], 0.2 * cell)

    covered, inliers, near, back, front = np.zeros(_SECTORS * _RINGS), 0, 1e-9, 1.0, -1.0
    for i in range(count):
        t = local[i, 2]
        residual, a, b = _residual(local[i, 0], local[i, 1], t, p, half)
        near += residual < 0.7 * p[4] + cell
        if abs(residual) < max(0.2 * p[4], 0.7 * cell):
            sector = 4 * (a > 0) + 2 * (b > 0) + (abs(a) > abs(b))
            covered[min(int((t + 1) / 2 * _RINGS), _RINGS - 1) * _SECTORS + sector] = 1.0
            inliers, back, front = inliers + 1, min(back, t), max(front, t)
    du, dv = p[2] / half, p[3] / half
    norm = np.sqrt(1 + du * du + dv * dv)
    for axis, (u, v, w) in enumerate(((ux, vx, wx), (uy, vy, wy), (uz, vz, wz))):
        state[axis] += p[0] * u + p[1] * v
        state[3 + axis] = (w + du * u + dv * v) / norm
    # A few branches that cross a large wall touch many of its sectors, but leave it nearly empty.
    filled = inliers * cell * cell / (4 * np.pi * p[4] * half)
    state[6], state[7], state[8] = p[4], min(covered.sum() / len(covered), 1.8 * filled), inliers / near
    state[9], state[10] = back * half, front * half


@kernel(inline="always")
def _residual(u: float, v: float, t: float, p: np.ndarray, half: float) -> tuple[float, float, float]:
    """A point's distance outside the wall, and its direction from the axis."""
    a, b = u - p[0] - p[2] * t, v - p[1] - p[3] * t
    slant = (a * p[2] + b * p[3]) ** 2 / (half * half + p[2] * p[2] + p[3] * p[3])
    distance = np.sqrt(max(a * a + b * b - slant, 1e-12))
    return distance - p[4], a / distance, b / distance
