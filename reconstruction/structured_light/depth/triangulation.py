"""Projector coordinates to depth, through the distortion of both lenses."""

from typing import Any

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert
from phytoscan.core.numba_internals import allocation_free, inlined
from phytoscan.core.threads import parallel_ranges
from phytoscan.reconstruction.structured_light.decoding.stack import Decoded
from phytoscan.reconstruction.views.lens_table import lens_of, lens_table, through_lens

# Rays are undistorted at every fourth pixel. Between those they bend by about a thousandth of a pixel.
_STEP = 4
# Of the projector's longer side. Ordinary calibrations are out by half of this; a wrong period is out by more.
_OFF_LINE = 0.012
_NEAR_LINE = 0.0015  # The same, for telling which of two poses is the calibration's.
_LEAST_CROSSING = 0.15  # The sine of the angle between a stripe and the line along which depth moves a point.
_LEAST_DECODED = 1000  # Pixels, below which a stop says nothing about its description.
_TRIAL_ROWS = 32  # On which a pose is tried.
_MISFIT_SHARE = (
    0.02  # Of the pixels. If more misfit, and the inverse pose puts most of those right, it is the true one.
)
_AVERTED_SHARE = 0.8  # Of the surface. No projector lights the far side of a surface, and noise turns at most half.
_PARALLEL_SHARE = 0.9  # Of the decoded pixels. If more rays run along their stripes, the wrong axis was coded.
_LEAST_PLACED = 0.2  # Of the decoded pixels. Glints and stray light spoil far fewer than the rest.


@inlined
def ray_at(rays: np.ndarray, x: int, y: int) -> tuple[Any, Any]:
    """(x / z, y / z) of a pixel, from `Triangulator.rays`."""
    column, row, right, down = x // _STEP, y // _STEP, x % _STEP / _STEP, y % _STEP / _STEP
    upper = rays[row, column] + right * (rays[row, column + 1] - rays[row, column])
    lower = rays[row + 1, column] + right * (rays[row + 1, column + 1] - rays[row + 1, column])
    ray = upper + down * (lower - upper)
    return ray.real, ray.imag


@allocation_free
def _intersect(
    first: int,
    last: int,
    rays: np.ndarray,
    table: np.ndarray,
    pose: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    slant: float,
    off_line: float,
    depth: np.ndarray,
) -> tuple[int, int, int]:
    """Fill in `depth`. Counts the pixels that were decoded, that have too little parallax, and that were placed."""
    lens, (tx, ty, tz) = lens_of(table, 0), (pose[0, 3], pose[1, 3], pose[2, 3])
    decoded = parallel = placed = 0
    for y in range(first, last):
        for x in range(depth.shape[1]):
            depth[y, x] = np.nan
            # A lens table has a pixel's corner at whole numbers.
            u, v = columns[y, x] + 0.5 if len(columns) else 0.0, rows[y, x] + 0.5 if len(rows) else 0.0
            if u != u or v != v:
                continue
            decoded += 1
            a, b = ray_at(rays, x, y)
            dx = pose[0, 0] * a + pose[0, 1] * b + pose[0, 2]
            dy = pose[1, 0] * a + pose[1, 1] * b + pose[1, 2]
            dz = pose[2, 0] * a + pose[2, 1] * b + pose[2, 2]
            # The camera's ray is a line in the projector's picture. Solve for the depth at which p u + q v fits.
            along_u, along_v = dx * tz - dz * tx, dy * tz - dz * ty
            if len(columns) and len(rows):
                p, q = along_u * lens.fx, along_v * lens.fy
                target = p * u + q * v
            elif len(columns):
                p, q, target = 1.0, slant, u + 0.5 * slant
            else:
                p, q, target = 0.0, 1.0, v
            nx, ny = p * lens.fx, p * lens.skew + q * lens.fy
            if (nx * along_u + ny * along_v) ** 2 <= _LEAST_CROSSING**2 * (nx**2 + ny**2) * (along_u**2 + along_v**2):
                parallel += 1
                continue
            level = target - p * lens.cx - q * lens.cy
            t = z = found_u = found_v = 0.0
            for _ in range(12):
                t = (level * tz - nx * tx - ny * ty) / (nx * dx + ny * dy - level * dz)
                z = tz + t * dz
                found_u, found_v = through_lens(lens, (tx + t * dx) / z, (ty + t * dy) / z)
                miss = target - p * found_u - q * found_v
                level += miss
                if abs(miss) < 1e-3 * (abs(p) + abs(q)):
                    inside = -2 < found_u < lens.width + 2 and -2 < found_v < lens.height + 2
                    apart = abs(found_u - u) + abs(found_v - v) if len(columns) and len(rows) else 0.0
                    if inside and t > 0 and z > 0 and apart < off_line * max(lens.width, lens.height):
                        depth[y, x] = t
                        placed += 1
                    break
    return decoded, parallel, placed


class Triangulator:
    """A camera and a projector. `depth(decoded)` may be called for any number of stops, from any thread."""

    def __init__(self, camera: Camera, projector: Camera) -> None:
        self.camera, self.projector = camera, projector
        grid = np.meshgrid(*(np.arange(0, side + _STEP, _STEP) for side in camera.size))
        self.rays = camera.normalise(np.stack(grid, axis=-1)).view(complex)[..., 0]
        self._pose = projector.camera_from_world @ invert(camera.camera_from_world)
        self._table = lens_table([projector])

    def depth(self, decoded: Decoded) -> np.ndarray:
        """(h, w) float32 millimetres along the camera's z; NaN where rejected.

        With both axes coded, a pixel whose column and row lie far from its ray's picture is rejected.
        """
        self.camera.check_image(decoded.confidence.shape, "the pattern frames")
        depth, absent = np.empty(self.camera.shape, np.float32), np.empty((0, 0), np.float32)
        coded = [absent if axis is None else axis for axis in (decoded.columns, decoded.rows)]
        arguments = (self.rays, self._table, self._pose, *coded, float(decoded.slant), _OFF_LINE, depth)
        found, parallel, placed = np.sum(parallel_ranges(_intersect, len(depth), *arguments), axis=0)
        if found < _LEAST_DECODED:
            return depth
        if parallel > _PARALLEL_SHARE * found:
            raise InputError("the stripes run along the line from camera to projector: code the other axis")
        if self._fits_inverse(coded, decoded):
            raise InputError(
                "the frames fit the inverse of the projector's pose. Import them with --inverse-pose, "
                "or without it if it was given"
            )
        if placed < _LEAST_PLACED * found:
            raise InputError(
                f"{1 - placed / found:.0%} of the decoded pixels do not fit the calibration. Check the pattern layout "
                "and each phase's sign, the projector's size, --inverse-pose, and that the calibration is this rig's "
                "and in the same projector pixels"
            )
        if self._faces_away(depth):
            raise InputError(
                "the patterns run backwards, so the surface would face away from the projector. "
                "Check each phase's sign, and the projector's flips"
            )
        return depth

    def _fits_inverse(self, coded: list[np.ndarray], decoded: Decoded) -> bool:
        """Whether the inverse pose fits far better.

        With both axes coded, a wrong pose leaves pixels off their lines. With one, it can only put them outside the
        projector's picture, so a small object does not show it.
        """
        scratch, lit = np.empty(self.camera.shape, np.float32), np.flatnonzero(decoded.confidence[:, ::8].any(axis=1))
        rows = lit[:: 1 + len(lit) // _TRIAL_ROWS].tolist()

        def misfit(pose: np.ndarray) -> float:
            arguments = (self.rays, self._table, pose, *coded, float(decoded.slant), _NEAR_LINE, scratch)
            found, _, placed = np.sum([(1, 0, 1), *(_intersect(row, row + 1, *arguments) for row in rows)], axis=0)
            return 1 - placed / found

        as_given = misfit(self._pose)
        return as_given > _MISFIT_SHARE and misfit(invert(self._pose)) < as_given / 4

    def _faces_away(self, depth: np.ndarray) -> bool:
        """Whether nearly all of the surface has the camera on one side of it and the projector on the other."""
        grid = depth[::_STEP, ::_STEP]
        rows, columns = np.nonzero(np.isfinite(grid[:-1, :-1] + grid[1:, :-1] + grid[:-1, 1:]))
        rows, columns = (index[:: 1 + len(index) // _LEAST_DECODED] for index in (rows, columns))

        def point(row: np.ndarray, column: np.ndarray) -> np.ndarray:
            ray = self.rays[row, column]
            return np.column_stack([ray.real, ray.imag, np.ones(len(ray))]) * grid[row, column, None]

        here = point(rows, columns)
        to_camera = np.cross(point(rows + 1, columns) - here, point(rows, columns + 1) - here)
        averted = np.einsum("nd,nd->n", to_camera, invert(self._pose)[:3, 3] - here) < 0
        return len(averted) > _LEAST_DECODED / 10 and bool(averted.mean() > _AVERTED_SHARE)

    def points(self, depth: np.ndarray) -> np.ndarray:
        """(h, w, 3) float32 positions in the camera's frame, of a depth map."""
        pixels = np.argwhere(np.isfinite(depth))
        xyz = np.repeat(depth[..., None], 3, axis=2)
        xyz[pixels[:, 0], pixels[:, 1], :2] *= self.camera.normalise(pixels[:, ::-1])
        return xyz
