"""A closed surface round a hull, by marching cubes over its voxels' centres."""

from functools import cache
from itertools import product

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.reconstruction.carving.hull import Hull
from phytoscan.reconstruction.carving.surface import surface_points

MAX_POINTS = 4_000_000

_CORNERS = np.array(list(product((0, 1), repeat=3)))
_KEY = np.array([1 << 34, 1 << 17, 1])

Edge = tuple[int, int]  # A cube's occupied corner and the empty one next to it.


def _loops(case: int) -> list[list[Edge]]:
    """The closed paths that the surface traces on a cube whose occupied corners are the bits of `case`.

    On a face with two occupied corners opposite each other, they are kept joined. Both cubes that share a face draw the
    same lines on it, which is what closes the surface.
    """
    following: dict[Edge, Edge] = {}
    for (normal, u, v), side in product(((4, 2, 1), (2, 1, 4), (1, 4, 2)), (0, 1)):
        ring = [side * normal + corner for corner in (0, u, u + v, v)][:: 1 if side else -1]
        full = [case >> corner & 1 for corner in ring]
        for start in range(4):
            if full[start] and not full[(start + 1) % 4]:
                end = next(n for n in range(start + 2, start + 5) if full[n % 4])
                following[ring[end % 4], ring[(end - 1) % 4]] = ring[start], ring[(start + 1) % 4]
    loops = []
    while following:
        loops.append([next(iter(following))])
        while (edge := following.pop(loops[-1][-1])) != loops[-1][0]:
            loops[-1].append(edge)
    return loops


@cache
def _triangulate(loop: tuple[Edge, ...]) -> tuple[float, tuple[tuple[Edge, Edge, Edge], ...]]:
    """The triangles that fill a loop with the shortest diagonals, and their length.

    A diagonal within a face of the cube could be drawn by the next cube too, so it counts as very long.
    """
    if len(loop) < 3:
        return 0.0, ()
    first, last = _CORNERS[list(loop[0])].mean(axis=0), _CORNERS[list(loop[-1])].mean(axis=0)
    length = float(np.linalg.norm(first - last)) + 100 * ((first == last) & (first != 0.5)).any()
    options = []
    for apex in range(1, len(loop) - 1):
        (left, before), (right, after) = _triangulate(loop[: apex + 1]), _triangulate(loop[apex:])
        options.append((length + left + right, (*before, (loop[0], loop[apex], loop[-1]), *after)))
    return min(options)


@cache
def _table() -> tuple[np.ndarray, np.ndarray]:
    """For each case, how many triangles it has, and their vertices as (256, 5, 3, 2) pairs of corners."""
    counts, triangles = np.zeros(256, int), np.zeros((256, 5, 3, 2), np.uint8)
    for case in range(1, 255):
        found = [triangle for loop in _loops(case) for triangle in _triangulate(tuple(loop))[1]]
        counts[case], triangles[case, : len(found)] = len(found), found
    return counts, triangles


def hull_mesh(hull: Hull) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices (M, 3) in mm, outward-facing triangles (F, 3), and (M,) the point of the hull's cloud by each vertex.

    The mesh is watertight: every edge belongs to exactly two triangles. Its vertices are the middles of the voxel faces
    that border empty space.
    """
    xyz, grid = surface_points(hull)[0], hull.grid
    if len(xyz) > MAX_POINTS:
        raise InputError(f"a mesh is made of at most {MAX_POINTS:,} points, not {len(xyz):,}. Use a larger --voxel")
    voxels = np.floor((xyz - grid.lower) / grid.voxel).astype(np.int64)
    # A cube is named by its upper corner. Its corners are voxel centres.
    keys, corner_keys = voxels @ _KEY, _CORNERS @ _KEY
    cubes = np.sort((keys[:, None] + corner_keys).ravel())
    cubes = cubes[np.diff(cubes, prepend=-1) > 0]
    lowest = (cubes[:, None] // _KEY % (1 << 17) - 1).astype(np.int32)
    cases = sum(hull.contains(lowest + corner.astype(np.int32)).astype(int) << n for n, corner in enumerate(_CORNERS))
    counts, triangles = _table()
    cube, nth = np.nonzero(np.arange(5) < counts[cases][:, None])
    inside, outside = np.moveaxis(triangles[np.asarray(cases)[cube], nth], -1, 0)
    order = np.argsort(keys)
    point = order[np.searchsorted(keys[order], cubes[cube, None] + (corner_keys - corner_keys[-1])[inside])]
    # Corners are numbered in binary, so their difference is a step of 1, 2 or 4 either way.
    face = 9 * point + (outside.astype(np.int8) - inside.astype(np.int8) + 4)
    used = np.zeros(9 * len(xyz), bool)
    used[face] = True
    owners, step = np.divmod(np.flatnonzero(used), 9)
    vertices = grid.centres(voxels[owners] + np.sign(step - 4)[:, None] * _CORNERS[np.abs(step - 4)] / 2)
    return vertices.astype(np.float32), (used.cumsum(dtype=np.int32) - 1)[face], owners
