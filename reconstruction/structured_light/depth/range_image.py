"""One stop's depth map to surfels, less the pixels that fly between surfaces."""

from dataclasses import dataclass

import cv2
import numpy as np

from phytoscan.core.numba_internals import allocation_free
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.structured_light.decoding.stack import Decoded
from phytoscan.reconstruction.structured_light.depth.triangulation import Triangulator, ray_at

_STEEPEST = 5.0  # Depth over width of a pixel, past which two neighbours are on different surfaces.
_SPECK = 10  # Pixels. A smaller island of depth is a glint.
_RIM_WEIGHT = 0.2  # Of a pixel at a surface's edge, which sees some of what lies behind.
_UNEVEN = 8.0  # How fast a pixel's weight falls with the squared share by which the light changes across it.
_BAND = 64  # Rows that one thread takes.
_QUARTILE = 1.425  # The lower quartile of the size of third differences, for noise with a deviation of one.


@dataclass(frozen=True, eq=False)
class RangeImage:
    """(h, w) `depth` in mm (NaN where there is none), its `confidence` and the uint16 `light` on the scene.

    `spacing` is a pixel's width and `noise` that of the depth, in mm.
    """

    depth: np.ndarray
    confidence: np.ndarray
    light: np.ndarray
    spacing: float
    noise: float

    @property
    def jump(self) -> float:
        """The largest change of depth between neighbours on one surface."""
        return _STEEPEST * self.spacing + 4 * self.noise


def _noise(depth: np.ndarray) -> float:
    """From the lower quartile of third differences, along the calmer axis, so that shape hardly counts as noise."""
    step = 1 + max(depth.shape) // 150
    bends = [np.abs(np.diff(lines, 3)) for lines in (depth[::step], depth[:, ::step].T)]
    known = [bend[np.isfinite(bend)] for bend in bends]
    return min((float(np.percentile(bend, 25)) / _QUARTILE for bend in known if bend.size), default=0.0)


def range_image(depth: np.ndarray, decoded: Decoded, focal: float) -> RangeImage:
    """Measure a depth map taken at a focal length in pixels, and clear it of specks, in place."""
    rows = depth[:: 1 + len(depth) // 200]
    known = rows[np.isfinite(rows)]
    spacing = float(np.median(known if known.size else np.nan_to_num(np.fmax.reduce(depth, None), nan=1.0))) / focal
    image = RangeImage(depth, decoded.confidence, decoded.texture.astype(np.uint16), spacing, _noise(depth))
    left, top, width, height = cv2.boundingRect(np.isfinite(depth).view(np.uint8))
    if width:
        window = depth[top : top + height, left : left + width]
        levels = np.fmin(window * np.float32(8 / image.jump), 32_767).astype(np.int16)
        window[cv2.filterSpeckles(levels, 32_767, _SPECK, 8)[0] == 32_767] = np.nan
    return image


@allocation_free
def _fit_planes(
    first: int,
    last: int,
    depth: np.ndarray,
    confidence: np.ndarray,
    light: np.ndarray,
    rays: np.ndarray,
    jump: float,
    reach: int,
    out: np.ndarray,
) -> int:
    height, width = depth.shape
    f, count = np.float32, 0
    for y in range(max(first, reach), min(last, height - reach)):
        for x in range(reach, width - reach):
            z = depth[y, x]
            if z != z:
                continue
            n = sx = sy = sxx = sxy = syy = sz = sxz = syz = f(0)
            joined = 0
            for dy in range(-reach, reach + 1):
                for dx in range(-reach, reach + 1):
                    dz, ring = depth[np.uint64(y + dy), np.uint64(x + dx)] - z, max(abs(dx), abs(dy), 1)
                    if abs(dz) < jump * ring:
                        i, j = f(dx), f(dy)
                        joined += ring == 1
                        n, sx, sy, sz = n + f(1), sx + i, sy + j, sz + dz
                        sxx, sxy, syy, sxz, syz = sxx + i * i, sxy + i * j, syy + j * j, sxz + i * dz, syz + j * dz
            if joined < 3:
                continue
            # A strip one pixel wide has no slope across it; the small addition makes it face the camera.
            xx, xy, yy = sxx - sx * sx / n + 0.01, sxy - sx * sy / n, syy - sy * sy / n + 0.01
            xz, yz, scale = sxz - sx * sz / n, syz - sy * sz / n, 1 / (xx * yy - xy * xy)
            slope_x, slope_y = (yy * xz - xy * yz) * scale, (xx * yz - xy * xz) * scale
            if reach > 1:
                z += (sz - slope_x * sx - slope_y * sy) / n
            a, b = ray_at(rays, x, y)
            per_a = slope_x / z / (ray_at(rays, x + 1, y)[0] - a)
            per_b = slope_y / z / (ray_at(rays, x, y + 1)[1] - b)
            nz = -1 - a * per_a - b * per_b
            shrink = 1 / np.sqrt(per_a * per_a + per_b * per_b + nz * nz)
            facing = shrink * shrink / (1 + a * a + b * b)
            out[count, 0], out[count, 1], out[count, 2] = a * z, b * z, z
            out[count, 3], out[count, 4], out[count, 5] = per_a * shrink, per_b * shrink, nz * shrink
            # Blur mixes in more of the brighter side, so where the light changes the code is not that of the centre.
            across, down = f(light[y, x + 1]) - f(light[y, x - 1]), f(light[y + 1, x]) - f(light[y - 1, x])
            evenness = 1 / (1 + _UNEVEN * (across * across + down * down) / (f(light[y, x]) + 1) ** 2)
            weight = facing * evenness * confidence[y, x] ** 4 * (1 if joined == 9 else _RIM_WEIGHT)
            out[count, 6] = max(weight, 1e-6)
            count += 1
    return count


def to_surfels(image: RangeImage, triangulator: Triangulator) -> np.ndarray:
    """Surfels (N, 7) in the camera's frame. Those seen at a slant, dimly or at an edge weigh less.

    Normals come from a plane through 3 x 3 pixels. A noisy scan takes up to 7 x 7, and its depth from the plane too.
    """
    reach = int(np.clip(0.5 + 3 * image.noise / image.spacing, 1, 3))

    def band(first: int) -> np.ndarray:
        out = np.empty((np.count_nonzero(np.isfinite(image.depth[first : first + _BAND])), 7), np.float32)
        arguments = (image.depth, image.confidence, image.light, triangulator.rays, image.jump, reach, out)
        return out[: _fit_planes(first, first + _BAND, *arguments)]

    return np.concatenate(parallel_map(band, range(0, len(image.depth), _BAND)))
