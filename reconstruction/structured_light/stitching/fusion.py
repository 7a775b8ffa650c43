"""Registered views to one clean surface."""

from collections.abc import Sequence

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.jit import kernel
from phytoscan.core.numba_internals import allocation_free, inlined
from phytoscan.core.spatial.grid import FACE_OFFSET, row_key
from phytoscan.core.threads import parallel_map, parallel_ranges
from phytoscan.reconstruction.structured_light.stitching.surfels import Neighbours, first_from, merge, moved

_SLAB = 60_000  # Points that are fused at once, which fit in the cache.
_STRIDE = 50  # One point in this many is enough to place the slabs.
_LANES = 32  # Neighbours are padded to a multiple of this, so that the sums vectorise whole.
_REACH = 2.4  # In sigmas.
_SPECK = 100  # Camera pixels.
_LEAST_SUPPORT = 0.1  # The weight behind a point's smoothed place, against that of the best point near it.
_WIDEST_SIGMA = 10  # In spacings. The work grows with its square.
_NARROW_SUPPORT = 0.15  # Of `_LEAST_SUPPORT`: what is asked even of the narrowest filter.


def fuse(patches: Sequence[np.ndarray], poses: Sequence[np.ndarray], voxel: float) -> np.ndarray:
    """One surfel a voxel, from each patch moved by its pose. It goes by slabs of height, which fit in the cache."""
    heights = [patch[::_STRIDE, :3] @ pose[2, :3] + pose[2, 3] for patch, pose in zip(patches, poses, strict=True)]
    ordered = np.sort(np.concatenate(heights))
    # A slab ends where a layer of voxels does.
    layers = np.unique(np.floor(ordered[_SLAB // _STRIDE :: _SLAB // _STRIDE] / voxel))
    floors = ((layers - FACE_OFFSET) * voxel).astype(np.float32)

    def split(view: int) -> list[np.ndarray]:
        slabs = np.searchsorted(floors, moved(patches[view], poses[view])[:, 2], side="right").astype(np.uint16)
        ends = np.bincount(slabs, minlength=len(floors) + 1).cumsum()
        return np.split(np.argsort(slabs, kind="stable").astype(np.int32), ends[:-1])

    def fuse_slab(members: tuple[np.ndarray, ...]) -> np.ndarray:
        views = zip(patches, poses, members, strict=True)
        return merge(np.concatenate([moved(patch.take(own, axis=0), pose) for patch, pose, own in views]), voxel)

    return np.concatenate(parallel_map(fuse_slab, zip(*parallel_map(split, range(len(patches))), strict=True)))


@kernel(fastmath=True)
def _smooth_point(
    points: np.ndarray, i: int, near: np.ndarray, count: int, radius: float, sigma: float, out: np.ndarray
) -> None:
    """Smooth point i among the first `count` columns of `near` (7, m), and put its support in place of its weight."""
    f = np.float32
    reach, fade = f(radius**2), f(1 / (16 * sigma**2))
    x, y, z, nx, ny, nz = points[i, 0], points[i, 1], points[i, 2], points[i, 3], points[i, 4], points[i, 5]
    total = rise = sx = sy = sz = f(0)
    for j in range(count):
        dx, dy, dz, mx, my, mz = near[0, j] - x, near[1, j] - y, near[2, j] - z, near[3, j], near[4, j], near[5, j]
        apart, facing = dx * dx + dy * dy + dz * dz, nx * mx + ny * my + nz * mz
        # Measured along the mean of the two normals, a neighbour on the same arc is level with the point.
        height = (dx * (nx + mx) + dy * (ny + my) + dz * (nz + mz)) * f(0.5)
        # Raised to the eighth power, this is a Gaussian to within 4% of its peak, and far quicker.
        bell = max(f(1) - max(apart - height * height, f(0)) * fade, f(0))
        bell *= bell
        bell *= bell
        weight = bell * bell * near[6, j] * max(facing, f(0)) * f(apart < reach)
        total += weight
        rise += weight * height
        sx, sy, sz = sx + weight * mx, sy + weight * my, sz + weight * mz
    scale = f(1) / (np.sqrt(sx * sx + sy * sy + sz * sz) + f(1e-30))
    out[i, 3], out[i, 4], out[i, 5], out[i, 6] = sx * scale, sy * scale, sz * scale, total
    for axis in range(3):
        out[i, axis] = points[i, axis] + out[i, 3 + axis] * rise / total


@kernel
def _smooth(
    start: int,
    stop: int,
    keys: np.ndarray,
    points: np.ndarray,
    radius: float,
    sigma: float,
    out: np.ndarray,
    firm: np.ndarray,
) -> None:
    """The points of a cell share their neighbours, which are laid out once in columns so that the sums vectorise."""
    near, runs = np.zeros((7, 0), np.float32), np.empty((2, 9), np.int64)
    for row in range(9 if start < stop else 0):
        runs[0, row] = runs[1, row] = first_from(keys, row_key(keys[start], row) - 1)
    # A narrow filter gathers less weight.
    count, best, least = 0, np.float32(0), _LEAST_SUPPORT * min(1.0, _NARROW_SUPPORT + (_REACH * sigma / radius) ** 2)
    for i in range(start, stop):
        if i == start or keys[i] != keys[i - 1]:
            count = _advance(keys, keys[i], runs)
            if count + _LANES > near.shape[1]:
                near = np.zeros((7, 2 * count + _LANES), np.float32)
            best = _lay_out(points, runs, near)
        _smooth_point(points, i, near, -(-count // _LANES) * _LANES, radius, sigma, out)
        firm[i], out[i, 6] = out[i, 6] >= least * best, points[i, 6]


@inlined
def _advance(keys: np.ndarray, key: int, runs: np.ndarray) -> int:
    """Move `runs` (2, 9), where each row of cells starts and ends, on to a later cell. Counts the points in them."""
    count = 0
    for row in range(9):
        for end in range(2):
            while runs[end, row] < len(keys) and keys[runs[end, row]] < row_key(key, row) - 1 + 3 * end:
                runs[end, row] += 1
        count += runs[1, row] - runs[0, row]
    return count


@inlined
def _lay_out(points: np.ndarray, runs: np.ndarray, near: np.ndarray) -> np.float32:
    """Copy the runs' points into the columns of `near`, with weightless ones after them. Gives the greatest weight."""
    at, best = np.uint64(0), np.float32(0)
    for row in range(9):
        for j in range(np.uint64(runs[0, row]), np.uint64(runs[1, row])):
            for column in range(7):
                near[column, at] = points[j, column]
            at, best = at + np.uint64(1), max(best, points[j, 6])
    for spare in range(_LANES):
        near[6, np.int64(at) + spare] = 0
    return best


@allocation_free
def _join_cells(keys: np.ndarray, roots: np.ndarray) -> None:
    """Give touching cells, by their sorted keys, the same root."""
    for cell in range(len(keys)):
        roots[cell] = cell
        for row in range(5):
            middle = row_key(keys[cell], row)
            other = first_from(keys, middle - 1)
            while other < cell and keys[other] <= middle + 1:
                a, b = cell, other
                while roots[a] != a or roots[b] != b:
                    roots[a], roots[b] = roots[roots[a]], roots[roots[b]]
                    a, b = roots[a], roots[b]
                roots[max(a, b)] = min(a, b)
                other += 1
    for cell in range(len(keys)):
        roots[cell] = roots[roots[cell]]


def _clump_sizes(keys: np.ndarray) -> np.ndarray:
    """For each point, by its sorted cell key, the number of points that it is joined to through touching cells."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    counts, roots = np.diff(starts, append=len(keys)), np.empty(len(starts), np.int64)
    _join_cells(keys[starts], roots)
    return np.bincount(roots, counts)[roots].repeat(counts)


def clean(surfels: np.ndarray, spacing: float, voxel: float, sigma: float) -> np.ndarray:
    """Smooth surfels with a Gaussian of `sigma` mm, and drop specks and poor points that lie beside good ones.

    They were measured `spacing` mm apart and fused at `voxel` mm. A plain Gaussian mean of positions would thin a
    stem by sigma squared over its radius. Here a point moves only along its normal, by the Gaussian mean of its
    neighbours' heights over the arc that their normals describe.
    """
    pitch = max(spacing, voxel)
    if sigma > _WIDEST_SIGMA * pitch:
        raise InputError(
            f"sigma may be at most {_WIDEST_SIGMA} times the spacing of {pitch:.3g} mm: raise the voxel too"
        )
    cells, out = Neighbours(surfels, _REACH * max(sigma, pitch)), np.empty_like(surfels)
    firm = np.empty(len(out), bool)
    arguments = (cells.keys, cells.surfels, cells.radius, max(float(sigma), 1e-6), out, firm)
    parallel_ranges(_smooth, len(out), *arguments, grain=2000)
    firm[firm] = _clump_sizes(cells.keys[firm]) >= _SPECK * (spacing / pitch) ** 2
    return out.compress(firm, axis=0)
