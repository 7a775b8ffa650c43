"""Quick pictures of clouds, with no display or graphics driver."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import ANATOMIES, CROPS, Anatomy
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import look_at

Colouring = Literal["colour", "label", "instance", "blade"]

PAPER = (250, 250, 247)
UNKNOWN = (175, 175, 175)
DISTINCT_COLOURS = 64  # Numbers this far apart share a colour. More could not be told apart anyway.


@dataclass(frozen=True, eq=False)
class Viewpoint:
    """A parallel view of `size` (width, height): `screen_from_world` (3, 4) gives column, row and depth in pixels."""

    screen_from_world: np.ndarray
    size: tuple[int, int]

    @classmethod
    def fitting(cls, xyz: np.ndarray, size: tuple[int, int], azimuth: float, elevation: float) -> "Viewpoint":
        """The view that fits points (N, 3), from `azimuth` degrees counter-clockwise of +x and `elevation` above."""
        turn, tilt = np.radians([azimuth, np.clip(elevation, -89.99, 89.99)])
        eye = [np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)]
        rotation = look_at(eye, (0, 0, 0))[:3, :3]
        seen = rotation @ xyz.T if len(xyz) else np.zeros((3, 1))
        low, high = seen.min(axis=1), seen.max(axis=1)
        scale = 0.93 * (np.array(size) / np.maximum(high - low, 1e-6)[:2]).min()
        shift = np.r_[(np.array(size) - 1) / 2, 0] - scale * (low + high) / 2
        return cls(np.column_stack([scale * rotation, shift]), size)

    def project(self, xyz: ArrayLike) -> np.ndarray:
        """Column, row and depth (..., 3) of points (..., 3), for drawing over the picture."""
        return np.asarray(xyz) @ self.screen_from_world[:, :3].T + self.screen_from_world[:, 3]


@cache
def _distinct_colours() -> np.ndarray:
    """(DISTINCT_COLOURS, 3) uint8. Each is as far in CIELAB as can be from all before it, and from grey."""
    levels = np.linspace(20, 245, 14)
    rgb = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(-1, 3)
    lab = cv2.cvtColor((np.vstack([rgb, UNKNOWN])[None] / 255).astype(np.float32), cv2.COLOR_RGB2Lab)[0]
    grey, lab = lab[-1], lab[:-1]
    lightness, chroma = lab[:, 0], np.hypot(lab[:, 1], lab[:, 2])
    # Colours that show on white paper, keep their hue when shaded, and do not glare.
    usable = (lightness > 35) & (lightness < 80) & (chroma > 22) & (chroma < 72)
    rgb, lab = rgb[usable], lab[usable]
    room, chosen = np.linalg.norm(lab - grey, axis=1), []
    for _ in range(DISTINCT_COLOURS):
        chosen.append(room.argmax())
        room = np.minimum(room, np.linalg.norm(lab - lab[chosen[-1]], axis=1))
    return rgb[chosen].astype(np.uint8)


def number_colours(numbers: ArrayLike) -> np.ndarray:
    """(..., 3) uint8 RGB for leaves or blades numbered from 1. Zero and below are grey."""
    numbers = np.asarray(numbers, int)
    colours = _distinct_colours()[(numbers - 1) % DISTINCT_COLOURS]
    return np.where(numbers[..., None] > 0, colours, UNKNOWN).astype(np.uint8)


def class_names(cloud: Cloud, kind: str | None = None) -> tuple[str, ...]:
    """The names of a cloud's classes: those that it records, or else its kind's. Empty if neither is known."""
    crop = CROPS.get(str(kind or cloud.meta.get("kind")))
    return tuple(cloud.meta.get("classes") or (crop.classes if crop else ()))


def anatomy_with(names: Sequence[str]) -> Anatomy | None:
    """The anatomy that has these classes, in any order."""
    return next((anatomy for anatomy in ANATOMIES if set(anatomy.classes) == set(names)), None)


def class_colours(labels: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """(N, 3) uint8 RGB of labels (N,). Classes that are no crop's are only told apart."""
    colours = number_colours(labels + 1)
    if anatomy := anatomy_with(names):
        for label, name in enumerate(names):
            colours[labels == label] = anatomy.colours[anatomy.classes.index(name)]
    return colours


def point_colours(cloud: Cloud, by: Colouring = "colour", kind: str | None = None) -> np.ndarray:
    """(N, 3) uint8 RGB. `kind` names the crop of a cloud that does not record its classes."""
    if by == "colour":
        return np.full((len(cloud), 3), UNKNOWN, np.uint8) if cloud.colour is None else _brighten(cloud.colour)
    if by not in ("label", "instance", "blade") or (values := getattr(cloud, by)) is None:
        raise InputError(f"the cloud has no {by} to colour it by")
    return class_colours(values, class_names(cloud, kind)) if by == "label" else number_colours(values)


def _brighten(colours: np.ndarray) -> np.ndarray:
    """Backlit plants come out nearly black, so dark clouds get the exposure that an eye would give them."""
    typical = np.percentile(colours[::7].max(axis=1), 88) if len(colours) else 255
    gain = np.clip(160 / max(typical, 1), 1, 4)
    levels = np.arange(256) / 255
    return np.rint(255 * gain * levels / (1 + (gain - 1) * levels**2)).clip(0, 255).astype(np.uint8)[colours]


def draw_points(xyz: np.ndarray, colours: np.ndarray, view: Viewpoint) -> np.ndarray:
    """RGB (h, w, 3) of points (N, 3) with uint8 `colours` (N, 3), shaded by their depth."""
    width, height = view.size
    screen = view.project(xyz)
    column, row = np.rint(screen[:, :2]).T
    inside = np.flatnonzero((column >= 0) & (column < width) & (row >= 0) & (row < height))
    if not len(inside):
        return np.full((height, width, 3), PAPER, np.uint8)
    # A point's rank by depth stands for it, so that the least rank in a dot's reach is the point that shows.
    order = inside[np.argsort(screen[inside, 2], kind="stable")]
    rank = np.full((height, width), len(order), float)
    np.minimum.at(rank.ravel(), (row[order] * width + column[order]).astype(int), np.arange(len(order), dtype=float))
    dot = _dot_size(rank < len(order))
    shown = cv2.erode(
        rank, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (dot, dot)) if dot > 6 else np.ones((dot, dot))
    )
    index = shown.astype(int)
    depth = np.append(screen[order, 2], screen[order[-1], 2] + 50).astype(np.float32)[index]
    image = colours[order[np.minimum(index, len(order) - 1)]] * _shading(depth, dot)[..., None]
    return np.where((index < len(order))[..., None], image.clip(0, 255), PAPER).astype(np.uint8)


def _dot_size(hit: np.ndarray) -> int:
    """The dot, in pixels, that closes the gaps between the pixels `hit`."""
    crowding = cv2.blur(hit.astype(np.float32), (15, 15))[hit]
    return int(np.clip(np.ceil(1.5 / np.sqrt(np.median(crowding))), 2, 9))


def _shading(depth: np.ndarray, dot: int) -> np.ndarray:
    """Eye-dome lighting: a pixel darkens as far as its neighbours stand in front of it."""
    smooth = cv2.medianBlur(depth, 5)
    shade = np.zeros_like(depth)
    for reach in (dot, 3 * dot, 7 * dot):
        for shift in ((reach, 0), (-reach, 0), (0, reach), (0, -reach)):
            shade += np.clip((smooth - np.roll(smooth, shift, axis=(0, 1))) / (4 * reach), 0, 1)
    return 1.1 * np.exp(-0.13 * shade)


def draw_cloud(
    cloud: Cloud,
    by: Colouring = "colour",
    size: tuple[int, int] = (600, 900),
    azimuth: float = -90.0,
    elevation: float = 12.0,
    kind: str | None = None,
) -> np.ndarray:
    """RGB (h, w, 3) of a cloud, coloured `by` its colour, its class (`label`), leaf (`instance`) or `blade`.

    `size` is (width, height). By default x runs to the right. Save it with `core.formats.images.write_image`.
    """
    finite = np.isfinite(cloud.xyz).all(axis=1)
    xyz = cloud.xyz[finite]
    return draw_points(xyz, point_colours(cloud, by, kind)[finite], Viewpoint.fitting(xyz, size, azimuth, elevation))


def side_by_side(images: Sequence[np.ndarray], titles: Sequence[str] = (), height: int | None = None) -> np.ndarray:
    """RGB pictures in a row at one `height`, by default the first one's, each under its title if there are any."""
    height, panels = height or len(images[0]), []
    for index, image in enumerate(images):
        size = (max(1, round(image.shape[1] * height / len(image))), height)
        panel = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        if titles:
            panel = cv2.copyMakeBorder(panel, 36, 0, 0, 0, cv2.BORDER_CONSTANT, value=PAPER)
            cv2.putText(panel, titles[index], (12, 25), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (50, 50, 50), 1, cv2.LINE_AA)
        panels.append(panel)
    return np.hstack(panels)
