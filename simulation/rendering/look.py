"""The booth's light and its cameras' faults: backdrop, colour casts, vignetting, blur and noise."""

import zlib
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.jit import kernel

_NOISE_ROWS = 256


@dataclass(frozen=True)
class Look:
    """How a booth's pictures look. The defaults are close to Maxi-Marvin's. Shares are of the walls' brightness."""

    level: float = 172.0  # Of the walls in the middle of a picture, out of 255.
    tint: tuple[float, float, float] = (1.0, 0.99, 0.92)
    cast: float = 0.012  # Spread of the cameras' gains, band by band.
    unevenness: float = 0.035  # Of the walls.
    vignetting: float = 0.12  # Share lost in the corners.
    seams: bool = True  # Dark joints between the walls' panels.
    floor: float = 0.0  # Share of the picture that the dark conveyor fills, in a camera that looks down.
    front_light: float = 0.62
    translucency: float = 0.16
    sheen: float = 0.17
    flare: float = 0.05
    blur: float = 0.9  # Standard deviation in pixels, in a picture 1920 pixels high.
    noise: float = 2.0  # Standard deviation in grey levels, at the walls' brightness.
    seed: int = 0  # Fixes what differs between cameras but not between pictures.

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Look":
        """Some other booth of the same kind."""
        return cls(
            level=rng.uniform(150, 225),
            tint=(rng.uniform(0.95, 1), rng.uniform(0.97, 1), rng.uniform(0.88, 1)),
            cast=rng.uniform(0.004, 0.025),
            unevenness=rng.uniform(0.02, 0.07),
            vignetting=rng.uniform(0.04, 0.18),
            floor=rng.uniform(0.05, 0.25) * (rng.random() < 0.6),
            front_light=rng.uniform(0.42, 0.95),
            translucency=rng.uniform(0.05, 0.28),
            sheen=rng.uniform(0.08, 0.26),
            flare=rng.uniform(0.015, 0.09),
            blur=rng.uniform(0.7, 1.5),
            noise=rng.uniform(1, 3),
            seed=int(rng.integers(2**31)),
        )

    def _own(self, camera: Camera, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(camera.name.encode()), purpose])

    def gains(self, camera: Camera) -> np.ndarray:
        """(3,) the RGB that a camera records for white light of strength one."""
        rng = self._own(camera, 0)
        return np.array(self.tint) * rng.normal(1, self.cast, 3) * rng.normal(1, 3 * self.cast)

    def falloff(self, camera: Camera, column: np.ndarray, row: np.ndarray) -> np.ndarray:
        """The share of the light that the lens passes to these pixels."""
        width, height = camera.size
        square = ((2 * column - width) ** 2 + (2 * row - height) ** 2) / (width**2 + height**2)
        return 1 - self.vignetting * np.minimum(square, 1)

    def backdrop(self, camera: Camera) -> np.ndarray:
        """(h, w, 3) uint8: the empty booth, before blur and noise."""
        rng, (width, height) = self._own(camera, 1), camera.size
        patches = cv2.resize(rng.normal(1, self.unevenness, (4, 3)), (64, 64), interpolation=cv2.INTER_CUBIC)
        centres = (np.arange(64) + 0.5) / 64
        light = patches * self.falloff(camera, centres * width, centres[:, None] * height)
        if self.floor and camera.camera_from_world[2, 2] < -0.3:
            edge = 1 - self.floor * rng.uniform(0.6, 1.4) + rng.normal(0, 0.1) * (centres - 0.5)
            light *= np.interp(centres[:, None] - edge, [-0.12, 0.1], [1, 0.25])
        colour = self.level * self.gains(camera)
        image = cv2.resize(np.rint(light[..., None] * colour).clip(0, 255).astype(np.uint8), camera.size)
        for upright in np.flatnonzero(self.seams & (rng.random(2) < 0.3)):
            ends = np.column_stack([[0, 1], rng.uniform(0.03, 0.97) + rng.normal(0, 0.015, 2)])
            start, end = np.rint((ends[:, ::-1] if upright else ends) * camera.size).astype(int).tolist()
            darkness = 0.38 * min(1, height / 640)
            cv2.line(image, start, end, (colour * (1 - darkness)).tolist(), max(1, height // 640), cv2.LINE_AA)
        return image

    def expose(self, image: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """A sharp uint8 picture as the sensor records it: blurred, and noisy if there is an `rng`."""
        blur = self.blur * max(0.5, max(image.shape) / 1920)
        image = cv2.GaussianBlur(image, (2 * int(2.5 * blur + 0.5) + 1,) * 2, blur) if blur else image.copy()
        if rng is not None and self.noise:
            rows = image.reshape(len(image), -1)
            pool = _noise_pool(rows.shape[1])
            # Shot noise grows with the root of the light.
            spread = self.noise * np.sqrt(0.15 + 0.85 * np.arange(256) / self.level)
            _add_noise(rows, pool, rng.integers(len(pool) - rows.shape[1], size=len(rows)), spread.astype(np.float32))
        return image


@cache
def _noise_pool(row_length: int) -> np.ndarray:
    """Drawing a number for every pixel would take longer than the rest of the picture, so rows are cut from these."""
    return np.random.default_rng(0).standard_normal(_NOISE_ROWS * row_length, np.float32)


@kernel
def _add_noise(rows: np.ndarray, pool: np.ndarray, starts: np.ndarray, spread: np.ndarray) -> None:
    for index in range(len(rows)):
        row, noise = rows[index], pool[starts[index] :]
        for column in range(len(row)):
            value = np.float32(row[column]) + spread[row[column]] * noise[column] + np.float32(0.5)
            row[column] = np.int32(min(max(value, np.float32(0)), np.float32(255)))
