"""A closed surface round a hull, by marching cubes over its voxels' centres."""

from functools import cache
from itertools import product

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.numba_internals import allocation_free
from phytoscan.reconstruction.carving.hull import Hull, Lookup, number_at
from phytoscan.reconstruction.carving.surface import surface_points

MAX_POINTS = 4_000_000

_CORNERS = np.array(list(product((0, 1), repeat=3)))
_PLACES = _CORNERS @ [9, 3, 1]  # Of the corners, in a block of 3 x 3 x 3 voxels.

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


@allocation_free
def _find_cases(solid: Lookup, voxels: np.ndarray, cases: np.ndarray) -> None:
    """`cases` (N, 8) gets the case of the cube that has each of `voxels` (N, 3) at each of its corners."""
    for n in range(len(voxels)):
        around = 0
        for place in range(27):
            x, y, z = voxels[n, 0] + place // 9, voxels[n, 1] + place // 3 % 3, voxels[n, 2] + place % 3
            around |= (1 if number_at(solid, x - 1, y - 1, z - 1) >= 0 else 0) << place
        for own in range(8):
            case = 0
            for corner in range(8):
                case |= (around >> 13 + _PLACES[corner] - _PLACES[own] & 1) << corner
            cases[n, own] = case


@allocation_free
def _draw(
    surface: Lookup, voxels: np.ndarray, cubes: np.ndarray, counts: np.ndarray, triangles: np.ndarray, out: np.ndarray
) -> None:
    """Write the triangles of `cubes` (C, 3: a voxel, its corner, the case) as the voxel faces that they join.

    A face is 9 times its voxel's number in `surface`, and its side: corners are numbered in binary, so the difference
    between two is a step of 1, 2 or 4 either way.
    """
    written = 0
    for cube in cubes:
        x, y, z = voxels[cube[0], 0], voxels[cube[0], 1], voxels[cube[0], 2]
        x, y, z = x - _CORNERS[cube[1], 0], y - _CORNERS[cube[1], 1], z - _CORNERS[cube[1], 2]
        for triangle in triangles[cube[2], : counts[cube[2]]]:
            for vertex in range(3):
                inside, outside = np.int64(triangle[vertex, 0]), np.int64(triangle[vertex, 1])
                number = number_at(surface, x + _CORNERS[inside, 0], y + _CORNERS[inside, 1], z + _CORNERS[inside, 2])
                out[written, vertex] = 9 * number + outside - inside + 4
            written += 1


def hull_mesh(hull: Hull) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices (M, 3) in mm, outward-facing triangles (F, 3), and (M,) the point of the hull's cloud by each vertex.

    The mesh is watertight: every edge belongs to exactly two triangles. Its vertices are the middles of the voxel faces
    that border empty space.
    """
    xyz, grid = surface_points(hull)[0], hull.grid
    if len(xyz) > MAX_POINTS:
        raise InputError(f"a mesh is made of at most {MAX_POINTS:,} points, not {len(xyz):,}. Use a larger --voxel")
    voxels = np.floor((xyz - grid.lower) / grid.voxel).astype(np.int64)
    cases, (counts, triangles) = np.empty((len(voxels), 8), np.uint8), _table()
    _find_cases(hull.lookup, voxels, cases)
    # Several surface voxels share a cube. It is drawn from the one at its first triangle's first vertex.
    drawers = np.where(counts > 0, triangles[:, 0, 0, 0], -1).astype(np.int8)
    voxel, corner = np.nonzero(drawers[cases] == np.arange(8, dtype=np.int8))
    cubes, surface = np.column_stack([voxel, corner, cases[voxel, corner]]), Hull.empty(grid).with_voxels(voxels)
    faces = np.empty((counts[cubes[:, 2]].sum(), 3), np.int32)
    _draw(surface.lookup, voxels, cubes, counts, triangles, faces)
    used, points = np.zeros(9 * len(xyz), bool), np.empty(len(xyz), np.int64)
    used[faces], points[surface.numbers(voxels)] = True, np.arange(len(xyz))
    numbers, side = np.divmod(np.flatnonzero(used), 9)
    steps = np.arange(-4, 5)
    offsets = (np.sign(steps)[:, None] * _CORNERS[np.abs(steps)] * grid.voxel / 2).astype(np.float32)
    return xyz[points[numbers]] + offsets[side], (used.cumsum(dtype=np.int32) - 1)[faces], points[numbers]
