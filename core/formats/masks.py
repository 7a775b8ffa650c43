"""Masks as people save them: class numbers, white on black or black on white, in the alpha channel, or as JPEG."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.images import read_image

Colour = tuple[int, int, int]

BLACK = (0, 0, 0)

_LOSSY_SUFFIXES = (".jpg", ".jpeg")
_LOSSY_DRIFT = 4  # Levels by which JPEG may move a flat colour.
_LEAST_LOSSY_LEVEL = 32  # Levels from the backdrop. A fainter class drowns in JPEG's ringing.
_RIM_SHARE = 0.6  # Of a mask's rim. A plant that covers more is not taken for the backdrop in most views.
_MAX_THIN_CLASSES = 8  # More levels than this, all without a flat patch, are blur and not class numbers.
_PATCH_PX = 7  # The side of a flat patch. JPEG's ringing is never flat for so long.
_PATCH_SHARE = 0.005  # Of the marked pixels: how many flat patches make a level a class.
_MAX_CUT_OUT_SHARE = 0.6  # Of the frame. A picture that is more opaque has a transparent border, not a mask.


def find_backdrop(masks: Iterable[np.ndarray]) -> Colour:
    """The colour that stands for no plant: the one along the rim of most of a plant's masks, and otherwise black.

    It is settled for all views at once, so that a single inverted mask is still noticed as one.
    """
    rims = [(_rim_colour(mask), mask) for mask in masks if mask.dtype != bool]
    # A picture of one colour shows no backdrop.
    colours = [rim for rim, mask in rims if rim in (None, BLACK) or (mask != mask[0, 0]).any()]
    colour, votes = Counter(colours).most_common(1)[0] if colours else (None, 0)
    return colour if colour is not None and 2 * votes > len(colours) else BLACK


def _rim_colour(mask: np.ndarray) -> Colour | None:
    rim = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).reshape(-1, *(mask.shape[2:] or (1,)))[:, :3]
    middle = np.partition(rim, len(rim) // 2, axis=0)[len(rim) // 2]
    if (rim == middle).all(axis=1).mean() < _RIM_SHARE:
        return None
    red, green, blue = np.resize(middle, 3).tolist()
    return red, green, blue


def as_mask(image: np.ndarray, backdrop: Colour = BLACK, lossy: bool = False) -> np.ndarray:
    """(h, w) bool: every pixel that is not `backdrop` is plant.

    Where compression or feathering has blurred the edges, the outline lies half way between backdrop and plant.
    """
    if image.dtype not in (np.uint8, np.uint16):
        marked = image != (backdrop[0] if image.ndim == 2 else backdrop[: image.shape[2]])
        return marked if marked.ndim == 2 else marked.any(axis=2)
    if lossy and (own := _rim_colour(image)) and np.abs(np.subtract(own, backdrop)).max() <= _LOSSY_DRIFT:
        backdrop = own
    levels = _distance(image, backdrop)
    # Few masks have more than two levels, and a sample of rows tells that quickly.
    if not lossy and np.count_nonzero(np.bincount(levels[:: max(1, len(levels) // 32)].ravel())) <= 2:
        return levels > 0
    used = np.flatnonzero(np.bincount(levels.ravel()))
    lowest = _lowest_flat_level(levels) or int(used[-1])
    if lossy and 0 < lowest < _LEAST_LOSSY_LEVEL:
        raise InputError("JPEG has blurred its class numbers into the backdrop. Save it as PNG, or white on black")
    blurred = lossy or np.count_nonzero((used > 0) & (used < lowest)) > _MAX_THIN_CLASSES
    return levels > (lowest // 2 if blurred else 0)


def _distance(image: np.ndarray, backdrop: Colour) -> np.ndarray:
    """(h, w): by how many levels each pixel differs from `backdrop`, in the channel where that is most."""
    planes = [image] if image.ndim == 2 else cv2.split(image)[:3]
    gaps = [
        cv2.absdiff(plane, np.full_like(plane, level)) if level else plane
        for plane, level in zip(planes, backdrop, strict=False)
    ]
    return gaps[0] if len(gaps) == 1 else np.maximum(np.maximum(gaps[0], gaps[1]), gaps[2])


def _lowest_flat_level(levels: np.ndarray) -> int:
    """The lowest level above 0 that fills flat patches, or 0 if none does."""
    flat = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, np.ones((_PATCH_PX, _PATCH_PX), np.uint8)) == 0
    counts = np.bincount(levels[flat & (levels > 0)], minlength=1)
    return int(np.argmax(counts > _PATCH_SHARE * np.count_nonzero(levels)))


def _varies(alpha: np.ndarray) -> bool:
    return 2 * int(alpha.min()) < int(alpha.max())


def _mask_pixels(path: Path) -> np.ndarray:
    """The channels of a file that hold its mask: the alpha channel if that varies, and otherwise the colours."""
    image = read_image(path, alpha=True)
    if image.ndim == 2 or image.shape[2] == 3:
        return image
    in_alpha = _varies(image[..., 3])
    if in_alpha and (opaque := image[..., 3] > 0).mean() >= _MAX_CUT_OUT_SHARE:
        # A mask that was turned or undistorted has a transparent border, and is still drawn in its colours.
        in_alpha = not 2 <= len(np.unique(image[::4, ::4, 1][opaque[::4, ::4]])) <= _MAX_THIN_CLASSES
    return np.ascontiguousarray(image[..., 3] if in_alpha else image[..., :3])


def backdrop_of_files(paths: Sequence[Path], sample: int = 9) -> Colour:
    """`find_backdrop` for mask files, from a `sample` of them."""
    return find_backdrop(map(_mask_pixels, paths[:: max(1, len(paths) // sample)]))


def read_mask(path: Path, backdrop: Colour = BLACK) -> np.ndarray:
    """(h, w) bool, true on the plant. `backdrop` comes from `backdrop_of_files`."""
    with naming(path):
        return as_mask(_mask_pixels(path), backdrop, lossy=path.suffix.lower() in _LOSSY_SUFFIXES)


def cut_out(image: np.ndarray) -> np.ndarray | None:
    """The mask in the alpha channel of an (h, w, 4) photograph whose backdrop was erased. None for any other."""
    if image.ndim == 2 or image.shape[2] == 3 or not _varies(image[..., 3]):
        return None
    mask = image[..., 3] > image[..., 3].max() // 2
    return mask if mask.mean() < _MAX_CUT_OUT_SHARE else None
