"""The black bars that a video format or another program has put round pictures. They show nothing, not backdrop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from phytoscan.core.camera import Camera

_BLACK = 20  # The highest level of a bar. Video's black is 16.
_EVEN = 2  # Levels by which a bar's lines differ.
_RINGING_PX = 2  # Lines beside a bar that compression has mixed with it.
_WIDEST = 0.36  # Of the frame, for each bar. An upright phone picture in a wide video leaves 0.34.
_LEAST_LIT = 0.6  # Of the line beside a bar. If less of it is lighter, the black is the backdrop itself.
_SAMPLES = 32  # Along each line.
_BLOCK_PX = 16  # The side of a block of JPEG or video compression.
_STRAY_LIT = 0.01  # Of a bar's usual line: noise.


@dataclass(frozen=True)
class Window:
    """The part of a picture inside its bars, as pixels cut from each side."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0

    def __bool__(self) -> bool:
        return any((self.left, self.right, self.top, self.bottom))

    def crop(self, image: np.ndarray | None) -> np.ndarray | None:
        if image is None or not self:
            return image
        return np.ascontiguousarray(image[self.top : len(image) - self.bottom, self.left : image.shape[1] - self.right])

    def pad(self, mask: np.ndarray) -> np.ndarray:
        """A cropped (h, w) mask at the picture's full size."""
        return np.pad(mask, ((self.top, self.bottom), (self.left, self.right))) if self else mask

    def camera(self, camera: Camera) -> Camera:
        """The camera whose whole frame is this window."""
        if not self:
            return camera
        size = camera.size[0] - self.left - self.right, camera.size[1] - self.top - self.bottom
        return replace(camera, size=size, matrix=camera.matrix - [[0, 0, self.left], [0, 0, self.top], [0, 0, 0]])


def find_windows(images: Sequence[np.ndarray | None]) -> list[Window]:
    """One window for each 8-bit picture. A bar counts when all the pictures of one size have it."""
    by_shape: dict[tuple[int, ...], list[np.ndarray]] = {}
    for image in images:
        if image is not None:
            by_shape.setdefault(image.shape, []).append(image)
    windows = {shape: _window(alike) for shape, alike in by_shape.items()}
    return [Window() if image is None else windows[image.shape] for image in images]


def _window(images: list[np.ndarray]) -> Window:
    if any(image[0, 0].max() > _BLACK and image[-1, -1].max() > _BLACK for image in images):
        return Window()
    left, right = _bars([np.atleast_3d(image) for image in images])
    top, bottom = _bars([np.atleast_3d(image[:, left : image.shape[1] - right]).swapaxes(0, 1) for image in images])
    return Window(left, right, top, bottom)


def _bars(images: list[np.ndarray]) -> tuple[int, int]:
    """The widths of the bars at the left and the right."""
    lines = np.array([image[:: max(1, len(image) // _SAMPLES)] for image in images]).reshape(-1, *images[0].shape[1:])
    levels = np.maximum.reduce([lines[..., channel] for channel in range(lines.shape[-1])])
    return _bar(levels), _bar(levels[:, ::-1])


def _bar(levels: np.ndarray) -> int:
    """How many of the first columns of (samples, columns) levels are a bar."""
    black = float(np.median(levels[:, 0]))
    lit = (levels > black + _EVEN).mean(axis=0)
    width = int(np.argmax(lit > _LEAST_LIT))
    # Within a block of compression from the picture, a bar is not quite even.
    even = (
        not (levels[:, : max(width - _BLOCK_PX, width // 2)] > black + _BLACK).any()
        and np.median(lit[: max(width, 1)]) < _STRAY_LIT
    )
    return width + _RINGING_PX if black <= _BLACK and 0 < width <= _WIDEST * len(lit) and even else 0
