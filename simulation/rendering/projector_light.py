"""From a traced view and a projector bitmap to a camera frame: gamma, mirrors, defocus, ambient light and noise."""

from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np

from phytoscan.core.calibration import Calibration
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.jit import kernel

_MARGIN = 12  # cells of the light grid around the lit part, for the blur's tails
_BLURRIEST = 2.5  # times the blur at the focus


@dataclass(frozen=True)
class Optics:
    """What spoils a frame. Light is given as a share of the camera's full scale, on a white surface.

    - `gamma`: the projector gives out (level / 255) ** gamma, and `black` of its white when it is off.
    - `exposure`: the projector's white, face on, at the `focus` distance in mm. Over 1, pale surfaces saturate.
    - `defocus`: the projector's blur (sigma, in columns) at that distance. It grows nearer and farther.
    - `camera_blur`: sigma in pixels. `noise`: sigma in 8-bit levels at mid grey; less in the dark.
    - `edge_rays`: 1, 5 or 13 rays for each pixel that straddles an edge or a shadow's border.
    """

    gamma: float = 1.0
    black: float = 0.005
    exposure: float = 0.95
    ambient: float = 0.04
    focus: float = 490.0
    defocus: float = 0.5
    camera_blur: float = 0.5
    noise: float = 1.0
    edge_rays: int = 5


@dataclass(frozen=True, eq=False)
class Samples:
    """N rays that met a surface.

    `pixel` (N,) is the camera pixel's flat index and `albedo` (N, 3) is scaled by the ray's share of that pixel.
    `light` (N,) is the projector's irradiance, 0 in shadow. `place` (N, 2) is the projector's (column, row), as a
    continuous position, and `depth` (N,) is mm along the projector's axis.
    """

    pixel: np.ndarray
    albedo: np.ndarray
    light: np.ndarray
    place: np.ndarray
    depth: np.ndarray


@dataclass(frozen=True, eq=False)
class TracedView:
    """What the camera sees at one stop. `shade` lights it with any pattern.

    The truth at each pixel's centre is kept as images, NaN where there is none: `xyz` (H, W, 3) in the world, and
    `projector_xy` (H, W, 2), the projector's (column, row), where it lights the surface.
    """

    calibration: Calibration
    camera: Camera
    projector: Camera
    optics: Optics
    samples: Samples
    xyz: np.ndarray
    projector_xy: np.ndarray

    def shade(
        self, bitmap: np.ndarray | int, rng: np.random.Generator | None = None, colour: bool = False, bits: int = 8
    ) -> np.ndarray:
        """The frame under a uint8 `bitmap` (rows, columns), or one level. With no `rng` there is no noise.

        It is (H, W), or (H, W, 3) RGB with `colour`; uint8, or uint16 of full scale 2 ** bits - 1 over 8 `bits`.
        """
        if np.ndim(bitmap) and np.shape(bitmap) != self.projector.shape:
            raise InputError(f"the projector shows {self.projector.shape} rows and columns, not {np.shape(bitmap)}")
        sharp, soft = self._light_fields(np.broadcast_to(np.asarray(bitmap, np.uint8), self.projector.shape))
        _, cells, softness, light = self._lookup
        albedo = self.samples.albedo if colour else self._grey
        image: np.ndarray = np.zeros((*self.camera.shape, albedo.shape[1]), np.float32)
        flat = image.reshape(-1, albedo.shape[1])
        _gather_light(flat, self.samples.pixel, albedo, light, cells, softness, sharp, soft, self.optics.ambient)
        if self.optics.camera_blur:
            image = cv2.GaussianBlur(image, (0, 0), self.optics.camera_blur)
        noise, start = _noise_bank(image.size), int(rng.integers(image.size)) if rng else 0
        sigma = self.optics.noise / 255 if rng else 0.0
        _expose(image.reshape(-1), noise[start : start + image.size], sigma, 2.0**bits - 1)
        return image.astype(np.uint8 if bits <= 8 else np.uint16).reshape(self.camera.shape + (3,) * colour)

    @cached_property
    def _grey(self) -> np.ndarray:
        return self.samples.albedo @ np.array([[0.299], [0.587], [0.114]], np.float32)

    @cached_property
    def _lookup(self) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray, np.ndarray]:
        """The bitmap's lit window, and each sample's place on that window's light grid, softness and light."""
        samples, optics, lit = self.samples, self.optics, self.samples.light > 0
        places = samples.place[lit] if lit.any() else np.zeros((1, 2))
        low = np.array([places[:, 0].min(), places[:, 1].min()])
        high = np.array([places[:, 0].max(), places[:, 1].max()])
        corner = np.maximum((low - _MARGIN) // 2 * 2, 0).astype(int)  # even, so that odd rows stay odd
        window = np.s_[corner[1] : int(high[1]) + _MARGIN, corner[0] : int(high[0]) + _MARGIN]
        per_pixel, first = ((2, 1), (2, 1)) if self.calibration.row_shift else ((2, 2), (1.5, 1.5))
        cells = np.where(lit[:, None], (samples.place - corner) * per_pixel + first, 0).astype(np.float32)
        softness = np.minimum(((samples.depth - optics.focus) / (0.4 * optics.focus)) ** 2, 1).astype(np.float32)
        return window, cells, softness, (samples.light * optics.exposure).astype(np.float32)

    def _light_fields(self, bitmap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The light that leaves the lit window, on a grid of half a column: at the focus, and at its blurriest."""
        optics, shift = self.optics, self.calibration.row_shift
        response = optics.black + (1 - optics.black) * np.linspace(0, 1, 256, dtype=np.float32) ** optics.gamma
        mirrors = cv2.LUT(np.ascontiguousarray(bitmap[self._lookup[0]]), response)
        grid = _diamond_grid(mirrors, shift) if shift else np.pad(mirrors.repeat(2, 0).repeat(2, 1), 1)
        if not optics.defocus:
            return grid, grid
        sharp, soft = (cv2.GaussianBlur(grid, (0, 0), 2 * optics.defocus * factor) for factor in (1, _BLURRIEST))
        return sharp, soft


def _diamond_grid(mirrors: np.ndarray, shift: float) -> np.ndarray:
    """Diamond mirrors on a square grid. Half of its cells are mirror centres; four mirrors meet at each of the rest."""
    rows, columns = mirrors.shape
    grid = np.zeros((rows + 2, 2 * columns + 4), np.float32)
    odd = 3 if shift > 0 else 1
    grid[1 : rows + 1 : 2, 2 : 2 + 2 * columns : 2] = mirrors[::2]
    grid[2 : rows + 1 : 2, odd : odd + 2 * columns : 2] = mirrors[1::2]
    spread = np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]], np.float32) / 4
    return cv2.filter2D(grid, -1, spread, borderType=cv2.BORDER_CONSTANT)


@cache
def _noise_bank(size: int) -> np.ndarray:
    """Frames take a random stretch of this, which is ten times quicker than drawing their own."""
    return np.random.default_rng(size).standard_normal(2 * size, np.float32)


@kernel(fastmath=True)
def _gather_light(
    image: np.ndarray,
    pixel: np.ndarray,
    albedo: np.ndarray,
    light: np.ndarray,
    cells: np.ndarray,
    softness: np.ndarray,
    sharp: np.ndarray,
    soft: np.ndarray,
    ambient: float,
) -> None:
    for sample in range(len(pixel)):
        x, y = int(cells[sample, 0]), int(cells[sample, 1])
        right, down = cells[sample, 0] - x, cells[sample, 1] - y
        given = 0.0
        for row, row_weight in ((y, 1 - down), (y + 1, down)):
            for column, weight in ((x, 1 - right), (x + 1, right)):
                crisp = sharp[row, column]
                given += row_weight * weight * (crisp + softness[sample] * (soft[row, column] - crisp))
        for channel in range(albedo.shape[1]):
            image[pixel[sample], channel] += albedo[sample, channel] * (ambient + light[sample] * given)


@kernel(fastmath=True)
def _expose(image: np.ndarray, noise: np.ndarray, sigma: float, full_scale: float) -> None:
    """Add read and shot noise, clip and round, in place."""
    for index in range(len(image)):
        level = image[index] + noise[index] * sigma * np.sqrt(0.2 + 1.6 * image[index])
        image[index] = np.floor(min(max(level, 0.0), 1.0) * full_scale + 0.5)
