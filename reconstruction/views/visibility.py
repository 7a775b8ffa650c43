"""What each camera makes of a cloud: the pixel under every point, and whether the point is really seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.formats.images import as_rgb8
from phytoscan.core.numba_internals import allocation_free, inlined, prefetch
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.views.lens_table import Lens, lens_of, lens_table, project

_BATCH = 256
_SPAN = 16384  # Points whose colours stay in the cache while every view fills them in.
_UNSEEN_GREY = 96
_DOUBTFUL = 0.01  # The weight of a pixel that may be part backdrop.
_GRAZING = 0.4  # The squared cosine of 51 degrees.
_WIDE_POINT = 0.7  # Cells. A point of a larger radius is not covered by the 2 x 2 round it.
_WIDEST_POINT = 64.0  # Cells of radius, which bounds the work for a point at the lens.


@dataclass(frozen=True, eq=False)
class DepthMap:
    """`depth` (rows, columns) float32: mm to the nearest point in each square of `cell` pixels; inf where none.

    The frame starts at [1, 1]: a rim of one cell lies round it.
    """

    depth: np.ndarray
    cell: float

    def covered(self, camera: Camera) -> np.ndarray:
        """bool for the cells whose middle is in the frame: those that the cloud covers."""
        height, width = (max(1, int(side / self.cell + 0.5)) for side in camera.shape)
        return np.isfinite(self.depth[1 : height + 1, 1 : width + 1])


@dataclass(frozen=True, eq=False)
class Samples:
    """`view_colours` (N, V, 3) uint8, `visible` (N, V) bool, display `colour` (N, 3) uint8, and V depth maps."""

    view_colours: np.ndarray
    visible: np.ndarray
    colour: np.ndarray
    depth_maps: list[DepthMap]


@allocation_free
def _locate(table: np.ndarray, view: int, xyz: np.ndarray, out: np.ndarray) -> None:
    """Column, row and depth of up to 256 flat points. Out of frame they are 0, 0 and infinity."""
    lens = lens_of(table, view)
    for i in range(len(xyz) // 3):
        u, v, depth, seen = project(lens, xyz[3 * i], xyz[3 * i + 1], xyz[3 * i + 2])
        out[i], out[_BATCH + i], out[2 * _BATCH + i] = u if seen else 0, v if seen else 0, depth if seen else np.inf


@allocation_free
def _draw(
    table: np.ndarray, xyz: np.ndarray, near: float, cell: float, out: np.ndarray, work: np.ndarray, places: np.ndarray
) -> None:
    """Put each point's depth in the 2 x 2 cells round it, or in all within `near` / depth cells if that is more."""
    flat, (height, width), scale = out.reshape(-1), out.shape, 1 / cell
    for first in range(0, len(xyz), 3 * _BATCH):
        batch, close = xyz[first : first + 3 * _BATCH], False
        _locate(table, np.int64(0), batch, work)
        for i in range(len(batch) // 3):
            places[i] = np.int32(work[_BATCH + i] * scale + 0.5) * np.int32(width) + np.int32(work[i] * scale + 0.5)
            close |= near > _WIDE_POINT * work[2 * _BATCH + i]
        for i in range(len(batch) // 3):
            depth = np.float32(work[2 * _BATCH + i])
            for step in (0, 1, width, width + 1):
                at = np.uint64(places[i] + step)
                flat[at] = flat[at] if flat[at] < depth else depth
        for i in range(len(batch) // 3 if close else 0):
            u, v, radius = (
                work[i] * scale + 1,
                work[_BATCH + i] * scale + 1,
                min(near / work[2 * _BATCH + i], _WIDEST_POINT),
            )
            for y in range(max(0, int(v - radius)), min(height, int(v + radius) + 1)):
                for x in range(max(0, int(u - radius)), min(width, int(u + radius) + 1)):
                    out[y, x] = min(out[y, x], work[2 * _BATCH + i])


@inlined
def _face(xyz: np.ndarray, normals: np.ndarray, eye: np.ndarray, weights: np.ndarray) -> None:
    """The signed square of the cosine between each flat normal and the way to the camera."""
    ex, ey, ez = eye[0], eye[1], eye[2]
    for i in range(len(normals) // 3):
        dx, dy, dz = ex - xyz[3 * i], ey - xyz[3 * i + 1], ez - xyz[3 * i + 2]
        toward = dx * normals[3 * i] + dy * normals[3 * i + 1] + dz * normals[3 * i + 2]
        weights[i] = toward * abs(toward) / (dx * dx + dy * dy + dz * dz)


@inlined
def _inward(
    lens: Lens,
    mask: np.ndarray,
    xyz: np.ndarray,
    normals: np.ndarray,
    point: int,
    spacing: float,
    u: float,
    v: float,
    weight: float,
) -> tuple[Any, Any]:
    """The pixel and weight for the display colour of a point that is seen at a slant, at (u, v).

    Such a point may lie on the outline, where the backdrop bleeds in. So the pixel is taken from a little inside, or,
    on a part too thin for that, counts only if there is nothing better.
    """
    at, width = 3 * point, np.int64(lens.width)
    x, y = xyz[at] - 2 * spacing * normals[at], xyz[at + 1] - 2 * spacing * normals[at + 1]
    inner_u, inner_v, _, seen = project(lens, x, y, xyz[at + 2] - 2 * spacing * normals[at + 2])
    if seen:
        inner = np.int64(inner_v) * width + np.int64(inner_u)
        middle = np.int64((v + inner_v) / 2) * width + np.int64((u + inner_u) / 2)
        if mask[np.uint64(inner >> 3)] >> (inner & 7) & mask[np.uint64(middle >> 3)] >> (middle & 7) & 1:
            return middle, weight
    return np.int64(v) * width + np.int64(u), np.float32(_DOUBTFUL) * weight


@allocation_free
def _sample(
    table: np.ndarray,
    view: int,
    eye: np.ndarray,
    xyz: np.ndarray,
    normals: np.ndarray,
    spacing: float,
    nearest: np.ndarray,
    cell: float,
    picture: np.ndarray,
    mask: np.ndarray,
    colours: np.ndarray,
    visible: np.ndarray,
    blend: np.ndarray,
    work: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Fill in one view of some points, and add its weighted colours and their weights to `blend` (n, 4).

    Each step is a loop of its own, so that the arithmetic is vectorised and the scattered reads overlap.
    """
    lens = lens_of(table, view)
    scale, width, stride = 1 / cell, np.int32(lens.width), np.int32(nearest.shape[1])
    depths, views, shown = nearest.reshape(-1), np.uint64(len(table)), places[2 * _BATCH :]
    for first in range(0, len(xyz) // 3, _BATCH):
        batch = xyz[3 * first : 3 * (first + _BATCH)]
        count, slot = len(batch) // 3, np.uint64(first * len(table) + view)
        _locate(table, view, batch, work)
        for i in range(count):
            weights[i] = 0.5
        _face(batch, normals[3 * first : 3 * (first + _BATCH)], eye, weights)
        for i in range(count):
            u, v, depth = work[i], work[_BATCH + i], work[2 * _BATCH + i]
            places[i] = np.int32(v) * width + np.int32(u) if depth < np.inf else -1
            places[_BATCH + i] = np.int32(v * scale + 1) * stride + np.int32(u * scale + 1)
            # A slanted surface is nearer at the neighbouring points that share its cell.
            weights[_BATCH + i] = depth - spacing * (4 - 2 * weights[i]) if weights[i] > 0 else np.inf
        seen = np.uint64(0)
        for i in range(count):
            prefetch(picture, 3 * places[i])
            clear = weights[_BATCH + i] < depths[np.uint32(places[_BATCH + i])]
            visible[slot + np.uint64(i) * views], shown[seen] = clear, i
            seen += np.uint64(clear)
        if not len(picture):
            continue
        for i in range(count):
            at, to = np.uint64(3 * max(places[i], 0)), (slot + np.uint64(i) * views) * np.uint64(3)
            rgb = picture[at] | np.int32(picture[at + np.uint64(1)]) << 8 | np.int32(picture[at + np.uint64(2)]) << 16
            rgb = rgb if places[i] >= 0 else 0
            colours[to], colours[to + np.uint64(1)], colours[to + np.uint64(2)] = rgb, rgb >> 8, rgb >> 16
        for i in shown[:seen]:
            pixel, weight, point = np.int64(places[i]), weights[i], first + i
            if len(mask) and weight < _GRAZING:
                pixel, weight = _inward(lens, mask, xyz, normals, point, spacing, work[i], work[_BATCH + i], weight)
            for channel in range(3):
                blend[np.uint64(point), channel] += weight * picture[np.uint64(3 * pixel + channel)]
            blend[np.uint64(point), 3] += weight


@allocation_free
def _display(xyz: np.ndarray, blend: np.ndarray, out: np.ndarray) -> None:
    """Average the views' colours. A point that no photograph sees takes the colour of a near one that is seen."""
    weights, before, after = blend[:, 3], -1, 0
    for point in range(len(out)):
        before = point if weights[point] > _DOUBTFUL else before
        while after < len(out) and (after < point or weights[after] <= _DOUBTFUL):
            after += 1
        source = after if after < len(out) else before
        if weights[point] > 0:
            source = point
        elif before >= 0 and before != source:
            nearer = 0.0
            for axis in range(3):
                nearer += abs(xyz[after, axis] - xyz[point, axis]) - abs(xyz[before, axis] - xyz[point, axis])
            source = before if nearer > 0 else after
        for channel in range(3):
            out[point, channel] = blend[source, channel] / weights[source] + 0.5 if source >= 0 else _UNSEEN_GREY


def _picture(camera: Camera, image: np.ndarray | None, gains: Sequence[float] | None) -> np.ndarray:
    """A view's RGB bytes, flat, with its gains applied. Empty if it has no image."""
    if image is None:
        return np.zeros(0, np.uint8)
    camera.check_image(image.shape)
    pixels = as_rgb8(image)
    if gains is not None:
        pixels = cv2.LUT(pixels, np.rint(np.arange(256)[None, :, None] * np.array(gains)).clip(0, 255).astype(np.uint8))
    return np.require(pixels, requirements=("C", "W")).reshape(-1)


def draw_depth(xyz: np.ndarray, camera: Camera, spacing: float) -> DepthMap:
    """Draw points (N, 3) that lie `spacing` mm apart as a surface without holes."""
    points = np.ascontiguousarray(xyz, np.float32)
    depths = points[:: len(points) // 500 + 1] @ camera.camera_from_world[2, :3] + camera.camera_from_world[2, 3]
    typical = depths[depths > 0].mean() if (depths > 0).any() else np.inf
    cell = max(1.0, float(spacing * camera.matrix.diagonal()[:2].max() / typical))
    depth = np.full([int(side / cell) + 3 for side in camera.shape], np.inf, np.float32)
    near = float(0.5 * spacing * camera.matrix.diagonal()[:2].max() / cell)
    _draw(lens_table([camera]), points.reshape(-1), near, cell, depth, np.empty(3 * _BATCH), np.empty(_BATCH, np.int32))
    return DepthMap(depth, cell)


def sample_views(
    xyz: np.ndarray,
    normals: np.ndarray | None,
    cameras: Sequence[Camera],
    images: Sequence[np.ndarray | None] | None,
    spacing: float,
    gains: Sequence[Sequence[float] | None] | None = None,
    distrusted: Sequence[int] = (),
    silhouettes: Sequence[np.ndarray] | None = None,
) -> Samples:
    """Look at points (N, 3), about `spacing` mm apart, through each camera.

        samples = sample_views(cloud.xyz, cloud.normals, cameras, images, spacing=1.0)

    A view's colour is its nearest pixel times its RGB `gains`, hidden or not; it is black out of frame or with no
    image. A point is visible when it is in frame, faces the camera (if there are `normals`) and has no other point in
    front. The display colour averages the photographs that see the point, favouring those that face it. `distrusted`
    views give their colours but count as seeing nothing. With (h, w) bool `silhouettes` and `normals`, the display
    colour avoids pixels on the outline.
    """
    points, views = np.ascontiguousarray(xyz, np.float32), len(cameras)
    facing = np.zeros((0, 3), np.float32) if normals is None else np.ascontiguousarray(normals, np.float32)
    frames = zip(cameras, images or [None] * views, gains or [None] * views, strict=True)
    pictures = parallel_map(lambda frame: _picture(*frame), frames)
    masks = [np.zeros(0, np.uint8)] * views
    if silhouettes is not None and normals is not None:
        for camera, mask in zip(cameras, silhouettes, strict=True):
            camera.check_image(mask.shape, "the mask")
        masks = parallel_map(lambda mask: np.packbits(mask, bitorder="little"), silhouettes)
    table, eyes = lens_table(cameras), [camera.centre.astype(np.float32) for camera in cameras]
    maps = parallel_map(lambda camera: draw_depth(points, camera, spacing), cameras)
    nearest = [np.full_like(m.depth, -np.inf) if view in distrusted else m.depth for view, m in enumerate(maps)]
    colours, visible = np.zeros((len(points), views, 3), np.uint8), np.zeros((len(points), views), bool)
    colour = np.empty((len(points), 3), np.uint8)

    def fill(first: int) -> None:
        span = slice(first, first + _SPAN)
        blend = np.zeros((len(points[span]), 4), np.float32)
        work = np.empty(3 * _BATCH), np.empty(3 * _BATCH, np.int32), np.empty(2 * _BATCH, np.float32)
        geometry = points[span].reshape(-1), facing[span].reshape(-1), float(spacing)
        outputs = colours[span].reshape(-1), visible[span].reshape(-1), blend
        for view in range(views):
            _sample(
                table,
                view,
                eyes[view],
                *geometry,
                nearest[view],
                maps[view].cell,
                pictures[view],
                masks[view],
                *outputs,
                *work,
            )
        _display(points[span], blend, colour[span])

    parallel_map(fill, range(0, len(points), _SPAN))
    return Samples(colours, visible, colour, maps)
