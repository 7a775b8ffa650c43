"""A cloud as a pyramid of sparse voxel grids, with the features that the default network reads.

Sums over points are taken in integers, so that nothing here depends on the order of the points.
"""

from typing import Any, NamedTuple

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.jit import kernel

VOXEL_FEATURES, PLACE_FEATURES, POINT_FEATURES = 16, 8, 8
_BITS, _FINE = 20, 256  # of a voxel's index along one axis, and steps within one voxel


class Level(NamedTuple):
    """Tables of voxel indices, -1 where there is none. Arrays, or tensors once they are in a batch.

    - `around` (V, 27): the voxels of the 3 x 3 x 3 block; column 26 - k is opposite column k.
    - `children` (V', 8): for each voxel of the next coarser level, this level's voxel in each octant.
    - `parents` (V, 8): the reverse of that. A voxel's parent stands in the column of its octant.
    """

    around: Any
    children: Any
    parents: Any


class Voxels(NamedTuple):
    """`features` (V, 16 or 24) of the finest voxels, `levels` from fine to coarse, and N points.

    `voxel` (N,) is each point's voxel and `points` (N, 8) its own place in it and its colour. `places` (V, 3) is
    the mean of each voxel's points, in voxels.
    """

    features: Any
    levels: list[Level]
    voxel: Any
    points: Any
    places: Any


def seen_colours(cloud: Cloud) -> np.ndarray | None:
    """(N, 3) uint8 RGB from the views that see each point, black where none does. None if it tells nothing."""
    colour = cloud.colour
    if colour is None or (colour == colour[:1]).all():
        return None
    if cloud.visible is None or not cloud.views:
        return colour
    return colour * (cloud.visible.view(np.uint8) @ np.ones(cloud.views, np.float32) > 0)[:, None]


def voxelise(
    xyz: np.ndarray,
    colour: np.ndarray | None,
    matrix: np.ndarray,
    levels: int,
    zoom: float = 1.0,
    across: float | None = None,
) -> Voxels:
    """The pyramid of points (N, 3), which the (3, 3) `matrix` takes to units of the finest voxel.

    `colour` is as `seen_colours` gives it. `zoom` says how many times finer than the model's usual voxel that is.
    For a plant that stands on the origin and is `across` voxels in size, eight more features say where each voxel is.
    """
    keys, within, corner = locate(xyz, matrix)
    voxel, keys = _number(keys, _order(keys))
    colour = np.zeros((len(xyz), 3), np.uint8) if colour is None else np.ascontiguousarray(colour)
    features, points = _describe(voxel, len(keys), within, colour, float(np.log2(zoom)))
    places = _places(keys, features)
    if across is not None:
        features = _with_place(features, places, corner, across)
    return Voxels(features, _pyramid(keys, levels), voxel, points, places)


def delegates(xyz: np.ndarray, voxels: Voxels) -> np.ndarray:
    """(V,) one of the points (N, 3) for each voxel, chosen by its place so that their order does not matter."""
    return _delegates(np.require(xyz, np.float32, ["C", "W"]), voxels.voxel, len(voxels.places))


@kernel
def _delegates(xyz: np.ndarray, voxel: np.ndarray, count: int) -> np.ndarray:
    chosen = np.full(count, -1)
    for point in range(len(xyz)):
        other = chosen[voxel[point]]
        if other < 0 or (xyz[point, 2], xyz[point, 0], xyz[point, 1]) < (xyz[other, 2], xyz[other, 0], xyz[other, 1]):
            chosen[voxel[point]] = point
    return chosen


def join(parts: list[Voxels]) -> Voxels:
    """Several clouds as one, with no voxel of one next to a voxel of another."""

    def tables(pieces: list[np.ndarray], targets: list[np.ndarray]) -> np.ndarray:
        result, row, offset = np.empty((sum(map(len, pieces)), *pieces[0].shape[1:]), np.int32), 0, 0
        for piece, target in zip(pieces, targets, strict=True):
            _shift(piece.reshape(-1), offset, result[row : row + len(piece)].reshape(-1))
            row, offset = row + len(piece), offset + len(target)
        return result

    levels = []
    for same in zip(*(part.levels for part in parts), strict=True):
        around, children, parents = map(list, zip(*same, strict=True))
        levels.append(Level(tables(around, around), tables(children, around), tables(parents, children)))
    features, _, voxel, points, places = map(list, zip(*parts, strict=True))
    voxel_of_point = tables(voxel, features)
    return Voxels(np.concatenate(features), levels, voxel_of_point, np.concatenate(points), np.concatenate(places))


def _order(keys: np.ndarray) -> np.ndarray:
    """As `argsort`. Where each key has room for its own index, a plain sort does that three times as fast."""
    bits = len(keys).bit_length()
    if keys.max() >> (63 - bits):
        return np.argsort(keys)
    return np.sort(keys << bits | np.arange(len(keys))) & ((1 << bits) - 1)


def _pyramid(keys: np.ndarray, levels: int) -> list[Level]:
    """Coarsen down to one voxel, then find each level's neighbours among the children of its parents' neighbours."""
    links: list[tuple[np.ndarray, np.ndarray]] = []
    while len(keys) > 1 or len(links) < levels:
        keys, children, parents = _coarsen(keys)
        links.append((children, parents))
    around, result = np.where(np.arange(27) == 13, 0, -1).astype(np.int32)[None], []
    for children, parents in reversed(links):
        around = _neighbours(around, children, len(parents))
        result.append(Level(around, children, parents))
    return result[::-1][:levels]


def locate(xyz: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Z-order key (N,) of each point's voxel, its place (N, 3) in it from 0 to 255, and the grid's corner (3,)."""
    return _morton(np.require(xyz, np.float32, ["C", "W"]), np.array(matrix, float, order="C"))


@kernel
def _morton(xyz: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lowest = np.full(3, np.inf)
    for point in range(len(xyz)):
        for axis in range(3):
            value = matrix[axis, 0] * xyz[point, 0] + matrix[axis, 1] * xyz[point, 1] + matrix[axis, 2] * xyz[point, 2]
            lowest[axis] = min(lowest[axis], value)
    keys, within = np.empty(len(xyz), np.int64), np.empty((len(xyz), 3), np.uint8)
    for point in range(len(xyz)):
        key = 0
        for axis in range(3):
            value = matrix[axis, 0] * xyz[point, 0] + matrix[axis, 1] * xyz[point, 1] + matrix[axis, 2] * xyz[point, 2]
            fine = int(min(value - lowest[axis], 2.0**_BITS - 1) * _FINE)
            within[point, axis], bits = fine & (_FINE - 1), fine >> 8
            bits = (bits | bits << 32) & 0x1F00000000FFFF
            bits = (bits | bits << 16) & 0x1F0000FF0000FF
            bits = (bits | bits << 8) & 0x100F00F00F00F00F
            bits = (bits | bits << 4) & 0x10C30C30C30C30C3
            key |= ((bits | bits << 2) & 0x1249249249249249) << axis
        keys[point] = key
    return keys, within, lowest


@kernel
def _places(keys: np.ndarray, features: np.ndarray) -> np.ndarray:
    places = np.empty((len(keys), 3), np.float32)
    for voxel in range(len(keys)):
        for axis in range(3):
            bits = keys[voxel] >> axis & 0x1249249249249249
            bits = (bits | bits >> 2) & 0x10C30C30C30C30C3
            bits = (bits | bits >> 4) & 0x100F00F00F00F00F
            bits = (bits | bits >> 8) & 0x1F0000FF0000FF
            bits = (bits | bits >> 16) & 0x1F00000000FFFF
            places[voxel, axis] = ((bits | bits >> 32) & 0x1FFFFF) + 0.5 + features[voxel, axis] / 4
    return places


@kernel(fastmath=True)
def _with_place(features: np.ndarray, places: np.ndarray, corner: np.ndarray, across: float) -> np.ndarray:
    """Adds the place as a share of the plant, the direction from its axis, and how near the axis and the base are.

    Convolutions alone learn only slowly which way is outwards, and that is what parts one long leaf from the next.
    """
    result = np.empty((len(features), VOXEL_FEATURES + PLACE_FEATURES), np.float32)
    for voxel in range(len(features)):
        for column in range(VOXEL_FEATURES):
            result[voxel, column] = features[voxel, column]
        x, y, z = places[voxel, 0] + corner[0], places[voxel, 1] + corner[1], places[voxel, 2] + corner[2]
        out, scale = np.hypot(x, y), 3 / across
        shares = x * scale, y * scale, z * scale - 1, out * scale - 0.5
        nearness = x / (out + 4), y / (out + 4), 8 / (out + 8), 8 / (max(z, 0.0) + 8)
        for column, value in enumerate(shares + nearness):
            result[voxel, VOXEL_FEATURES + column] = min(max(value, -4.0), 4.0)
    return result


@kernel
def _number(keys: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's index (N,) among the sorted distinct keys, and those keys."""
    voxel, distinct, count = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64), 0
    for point in order:
        if count == 0 or keys[point] != distinct[count - 1]:
            distinct[count] = keys[point]
            count += 1
        voxel[point] = count - 1
    return voxel, distinct[:count]


@kernel
def _describe(
    voxel: np.ndarray, count: int, within: np.ndarray, colour: np.ndarray, zoom: float
) -> tuple[np.ndarray, np.ndarray]:
    """A point has its offset (3), colour (3) and whether it has one. A voxel has their means and six second moments.

    Colour is the logarithm of brightness, redness and blueness, less their means over the cloud. So neither the
    exposure nor the white balance matters.
    """
    logarithm = np.empty(256, np.int64)
    for level in range(256):
        logarithm[level] = int(1024 * np.log(level + 6.0))
    sums, overall = np.zeros((count, 14), np.int64), np.zeros(4, np.int64)
    points = np.zeros((len(voxel), POINT_FEATURES), np.float32)
    for point in range(len(voxel)):
        row = sums[voxel[point]]
        x, y, z = np.int64(within[point, 0]) - 128, np.int64(within[point, 1]) - 128, np.int64(within[point, 2]) - 128
        for column, value in enumerate((x, y, z, x * x, y * y, z * z, x * y, x * z, y * z, 1)):
            row[column] += value
        points[point, 0], points[point, 1], points[point, 2] = x / 64, y / 64, z / 64
        if colour[point, 0] | colour[point, 1] | colour[point, 2]:
            red, green, blue = logarithm[colour[point, 0]], logarithm[colour[point, 1]], logarithm[colour[point, 2]]
            for column, value in enumerate((2 * green, 6 * (red - green), 4 * (blue - green), 1024)):
                row[10 + column] += value
                overall[column] += value
                points[point, 3 + column] = value / 1024
    usual = np.zeros(3)
    for band in range(3):
        usual[band] = overall[band] / max(overall[3], 1)
    for point in range(len(voxel)):
        for band in range(3):
            points[point, 3 + band] -= usual[band] * points[point, 6]
    features = np.zeros((count, VOXEL_FEATURES), np.float32)
    for index in range(count):
        row, result = sums[index], features[index]
        for axis in range(3):
            result[axis] = row[axis] / (64 * row[9])
        for column, (a, b) in enumerate(((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))):
            result[3 + column] = 2 * (row[3 + column] / (64 * 64 * row[9]) - result[a] * result[b])
        if row[13]:
            for band in range(3):
                result[10 + band] = row[10 + band] / row[13] - usual[band]
        result[9], result[13], result[14], result[15] = 1, row[13] > 0, zoom, 1 / row[9]
    return features, points


@kernel
def _coarsen(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The next level's sorted keys, and the `children` and `parents` tables between the two."""
    coarse, parents, count = np.empty(len(keys), np.int64), np.full((len(keys), 8), -1, np.int32), 0
    for index in range(len(keys)):
        if count == 0 or keys[index] >> 3 != coarse[count - 1]:
            coarse[count] = keys[index] >> 3
            count += 1
        parents[index, keys[index] & 7] = count - 1
    children = np.full((count, 8), -1, np.int32)
    for index in range(len(keys)):
        children[parents[index, keys[index] & 7], keys[index] & 7] = index
    return coarse[:count], children, parents


@kernel
def _neighbours(coarse_around: np.ndarray, children: np.ndarray, count: int) -> np.ndarray:
    around, block = np.empty((count, 27), np.int32), np.empty(64, np.int32)
    for parent in range(len(children)):
        # The 4 x 4 x 4 fine voxels that the parent's children can touch.
        for cell in range(64):
            x, y, z = (cell & 3) + 1, (cell >> 2 & 3) + 1, (cell >> 4) + 1
            other = coarse_around[parent, (x >> 1) + 3 * (y >> 1) + 9 * (z >> 1)]
            block[cell] = children[other, (x & 1) + 2 * (y & 1) + 4 * (z & 1)] if other >= 0 else -1
        for octant in range(8):
            child, corner = children[parent, octant], (octant & 1) + 4 * (octant >> 1 & 1) + 16 * (octant >> 2)
            if child >= 0:
                for step in range(27):
                    around[child, step] = block[corner + step % 3 + 4 * (step // 3 % 3) + 16 * (step // 9)]
    return around


@kernel
def _shift(table: np.ndarray, offset: int, result: np.ndarray) -> None:
    for index in range(len(table)):
        result[index] = table[index] + offset if table[index] >= 0 else -1
