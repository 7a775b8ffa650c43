"""A hull's boundary voxels and their outward normals."""

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.numba_internals import allocation_free, count_bits, inlined, trailing_zeros
from phytoscan.core.threads import parallel_ranges
from phytoscan.reconstruction.carving.hull import CHUNK, Hull

_SIDE = CHUNK + 4
_FIELD, _BIAS = 20, 1 << 19
_FALLOFF = 4.5  # Voxels squared: twice the variance of the weights, which smooths over the hull's steps.


def _moment_table() -> np.ndarray:
    """[dz, dy, five bits along x]: the weighted offsets of those voxels, with x, y and z packed in one integer."""
    dz, dy, dx = np.mgrid[-2:3, -2:3, -2:3]
    weight = np.rint(100 * np.exp(-(dx**2 + dy**2 + dz**2) / _FALLOFF)).astype(np.int64)
    packed = weight * (dx + (dy << _FIELD) + (dz << 2 * _FIELD))
    return np.ascontiguousarray(packed @ (np.arange(32) >> np.arange(5)[:, None] & 1))


_MOMENTS = _moment_table()
_WEAK = 400.0**2  # A flat face gives about 2,000.


@allocation_free
def _surround(directory: np.ndarray, rows: np.ndarray, place: np.ndarray, out: np.ndarray) -> None:
    """A chunk with two voxels of its neighbours all round, as (20, 20) rows of 20 bits."""
    out[:] = 0
    for dz in range(-1, 2):
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                chunk = directory[place[0] + 1 + dx, place[1] + 1 + dy, place[2] + 1 + dz] - 1
                if chunk < 0:
                    continue
                for z in range(max(0, 16 * dz + 2), min(_SIDE, 16 * dz + 18)):
                    for y in range(max(0, 16 * dy + 2), min(_SIDE, 16 * dy + 18)):
                        row = np.int64(rows[np.uint64(chunk), np.uint64((z - 2) & 15), np.uint64((y - 2) & 15)])
                        out[np.uint64(z * _SIDE + y)] |= (row << (16 * dx + 18)) >> 16 & 0xFFFFF


@inlined
def _exposed(block: np.ndarray, at: int) -> int:
    """The voxels of a row that have an empty face neighbour."""
    row = block[np.uint64(at)]
    sides = block[np.uint64(at - 1)] & block[np.uint64(at + 1)] & row << 1 & row >> 1
    return (row & ~(sides & block[np.uint64(at - _SIDE)] & block[np.uint64(at + _SIDE)])) >> 2 & 0xFFFF


@allocation_free
def _across_sheet(block: np.ndarray, at: int, x: int, nx: float, ny: float, nz: float) -> tuple[float, float, float]:
    """The direction in which the voxels nearby spread least, on the side of (nx, ny, nz).

    A sheet or thread one voxel thick has as much behind it as in front, so its centre of mass gives no normal.
    """
    xx = yy = zz = xy = xz = yz = 0.0
    for dz in range(-2, 3):
        for dy in range(-2, 3):
            bits = block[at + dz * _SIDE + dy] >> x & 31
            while bits:
                dx = trailing_zeros(bits) - 2
                bits &= bits - 1
                xx, yy, zz, xy, xz, yz = (
                    xx + dx * dx,
                    yy + dy * dy,
                    zz + dz * dz,
                    xy + dx * dy,
                    xz + dx * dz,
                    yz + dy * dz,
                )
    shift = max(xx + abs(xy) + abs(xz), yy + abs(xy) + abs(yz), zz + abs(xz) + abs(yz)) + 1
    nx, ny, nz = nx + 0.3, ny + 0.5, nz + 0.8
    for _ in range(10):
        nx, ny, nz = (
            (shift - xx) * nx - xy * ny - xz * nz,
            (shift - yy) * ny - xy * nx - yz * nz,
            (shift - zz) * nz - xz * nx - yz * ny,
        )
    return nx, ny, nz


@allocation_free
def _count_points(
    start: int,
    stop: int,
    directory: np.ndarray,
    chunks: np.ndarray,
    rows: np.ndarray,
    block: np.ndarray,
    counts: np.ndarray,
) -> None:
    for chunk in range(start, stop):
        _surround(directory, rows, chunks[chunk], block)
        count = 0
        for n in range(CHUNK * CHUNK):
            count += count_bits(_exposed(block, ((n >> 4) + 2) * _SIDE + (n & 15) + 2))
        counts[chunk] = count


@allocation_free
def _write_points(
    start: int,
    stop: int,
    directory: np.ndarray,
    chunks: np.ndarray,
    rows: np.ndarray,
    block: np.ndarray,
    lower: tuple[float, float, float],
    voxel: float,
    xyz: np.ndarray,
    normals: np.ndarray,
) -> None:
    point = np.uint64(0)
    for chunk in range(start, stop):
        _surround(directory, rows, chunks[chunk], block)
        for n in range(CHUNK * CHUNK):
            y, z = n & 15, n >> 4
            at = (z + 2) * _SIDE + y + 2
            bits = _exposed(block, at)
            while bits:
                x = trailing_zeros(bits)
                bits &= bits - 1
                moment = _BIAS + (_BIAS << _FIELD) + (_BIAS << 2 * _FIELD)
                for dz in range(5):
                    for dy in range(5):
                        moment -= _MOMENTS[dz, dy, block[np.uint64(at + (dz - 2) * _SIDE + dy - 2)] >> x & 31]
                nx = float((moment & 2 * _BIAS - 1) - _BIAS)
                ny = float((moment >> _FIELD & 2 * _BIAS - 1) - _BIAS)
                nz = float((moment >> 2 * _FIELD) - _BIAS)
                if nx * nx + ny * ny + nz * nz < _WEAK:
                    nx, ny, nz = _across_sheet(block, at, x, nx, ny, nz)
                scale = 1 / np.sqrt(nx * nx + ny * ny + nz * nz)
                normals[point, 0], normals[point, 1], normals[point, 2] = nx * scale, ny * scale, nz * scale
                xyz[point, 0] = lower[0] + (CHUNK * chunks[chunk, 0] + x + 0.5) * voxel
                xyz[point, 1] = lower[1] + (CHUNK * chunks[chunk, 1] + y + 0.5) * voxel
                xyz[point, 2] = lower[2] + (CHUNK * chunks[chunk, 2] + z + 0.5) * voxel
                point += np.uint64(1)


def surface_points(hull: Hull, limit: int = 2**31) -> tuple[np.ndarray, np.ndarray]:
    """Centres (N, 3) in mm and outward unit normals (N, 3), both float32, of the voxels with an empty face neighbour.

    Space outside the grid is empty. A normal points away from the centre of mass of the 5 x 5 x 5 voxels round its own.
    Points that follow each other lie close together. More than `limit` points are refused before they are stored.
    """
    data, grid = (hull.directory, hull.chunks, hull.rows), hull.grid
    counts = np.zeros(len(hull.chunks) + 1, np.int64)

    def count(start: int, stop: int) -> None:
        _count_points(start, stop, *data, np.empty(_SIDE * _SIDE, np.int64), counts[1:])

    parallel_ranges(count, len(hull.chunks), grain=64)
    firsts = counts.cumsum()
    if firsts[-1] > limit:
        raise InputError(
            f"voxels of {grid.voxel:g} mm would give {firsts[-1]:,} points, and the limit for this many views is "
            f"{limit:,}. Use a larger --voxel"
        )
    xyz, normals = np.empty((firsts[-1], 3), np.float32), np.empty((firsts[-1], 3), np.float32)

    def write(start: int, stop: int) -> None:
        block, first = np.empty(_SIDE * _SIDE, np.int64), firsts[start]
        _write_points(start, stop, *data, block, grid.lower, grid.voxel, xyz[first:], normals[first:])

    parallel_ranges(write, len(hull.chunks), grain=64)
    return xyz, normals
