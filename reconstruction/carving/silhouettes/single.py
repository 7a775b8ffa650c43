"""A view's silhouette from its own frames."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.formats.images import as_rgb8, to_eight_bits
from phytoscan.core.formats.masks import as_mask, find_backdrop
from phytoscan.core.numba_internals import allocation_free
from phytoscan.core.threads import parallel_map

Frames = Sequence[np.ndarray | None]

_SAMPLES = 56  # Along the longer side of the small picture in which the backdrop is estimated.
_MIN_CONTRAST = 14.0  # Distance in RGB that noise does not reach.
_NOISE_MARGIN = 9  # Times the median difference from the backdrop: six standard deviations.
_ALIKE = 0.15  # Of a colour's brightness: how near another must be to count as the same on a picture's rim.
_LEAF_GREEN = 1.12  # Times red and blue. A rim of this colour is more likely a leaf than the backdrop.
_OPEN_SHARE = 0.02  # Of the frame: the smallest patch of backdrop that is more than a gap between leaves.
_COLOURED = 0.4  # The saturation of a backdrop on which the tint alone finds the plant.
_EVENING = 0.15  # The most by which the backdrop's brightness is pulled towards its usual one.
_LEAST_UNCHANGED = 0.1  # Of the frame. If less is as it was in the empty booth, the booth has changed.
_FIXTURE = 0.35  # Of the empty booth's brightness: as dark as a leaf.
_NEAR_AND_FAR = (7, 25)  # Samples: the windows that follow uneven light, and that reach across a plant.
_FAR_WEIGHT = 0.02  # Of the far window, so that it counts only where the near one is empty.


class _Limits(NamedTuple):
    """By what share of the backdrop's brightness a pixel of plant is `darker`, `lighter` or off in `tint`."""

    darker: float
    lighter: float
    tint: float


_SURELY_BACKDROP = _Limits(0.14, 0.6, 0.08)  # Tight, so that no leaf enters the estimate of the backdrop.
_ON_NEUTRAL = _Limits(0.23, 0.6, 0.12)  # Glare on a wall is common, and a pale leaf rare.
_ON_COLOURED = _Limits(0.55, 0.6, 0.16)  # The tint finds the plant, so deep shadows can be passed over.
_LIKE_EMPTY = _Limits(0.35, 0.5, 0.12)  # Loose, because the lamps' drift is not yet known.
_ON_EMPTY = _Limits(0.22, 0.3, 0.1)  # The plant's shadow darkens the wall by less.


@allocation_free
def _differs(
    image: np.ndarray, backdrop: np.ndarray, darker: float, lighter: float, tint: float, floor: float, out: np.ndarray
) -> None:
    """Compare flat RGB rows with those of a backdrop that may have fewer of them.

    A pixel differs when it is `darker`, `lighter` or off in `tint` by that share of the backdrop's brightness, and by
    at least `floor`. Everything is squared and scaled by the brightness, which spares a root and a division.
    """
    low, high, hue, least = np.float32(darker**2), np.float32(lighter**2), np.float32(tint**2), np.float32(floor**2)
    for y in range(len(image)):
        row, behind, result = image[y], backdrop[y * len(backdrop) // len(image)], out[y]
        for x in range(len(result)):
            r, g, b = np.float32(behind[3 * x]), np.float32(behind[3 * x + 1]), np.float32(behind[3 * x + 2])
            dr, dg, db = np.float32(row[3 * x]) - r, np.float32(row[3 * x + 1]) - g, np.float32(row[3 * x + 2]) - b
            light, along = r * r + g * g + b * b + np.float32(1), dr * r + dg * g + db * b
            across = (dr * dr + dg * dg + db * db) * light - along * along
            shaded = along * along > light * max((low if along < 0 else high) * light, least)
            result[x] = shaded | (across > light * max(hue * light, least))


def _compare(image: np.ndarray, backdrop: np.ndarray, limits: _Limits, floor: float) -> np.ndarray:
    out = np.empty(image.shape[:2], bool)
    rows, behind = (np.require(array, np.uint8, ("C", "W")).reshape(len(array), -1) for array in (image, backdrop))
    _differs(rows, behind, *limits, float(floor), out)
    return out


def _thumbnail(image: np.ndarray) -> np.ndarray:
    step = max(1, max(image.shape[:2]) // _SAMPLES)
    height, width = (max(1, side // step) for side in image.shape[:2])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def _backdrop_colour(small: np.ndarray) -> np.ndarray:
    """(3,) the colour that most of the picture's rim is like. Dark and leaf-green ones count for less."""
    rim = np.concatenate([small[0], small[-1], small[:, 0], small[:, -1]]).astype(np.float32)
    light = np.einsum("ij,ij->i", rim, rim)
    gaps = light[:, None] + light - 2 * np.einsum("ik,jk->ij", rim, rim)
    support = (gaps < np.maximum(_ALIKE**2 * light, _MIN_CONTRAST**2)[:, None]).sum(axis=1)
    leafy = rim[:, 1] > _LEAF_GREEN * np.maximum(rim[:, 0], rim[:, 2])
    mid_grey, black_weight, leaf_weight = 120, 0.15, 0.3
    weight = np.clip(np.sqrt(light / 3) / mid_grey, black_weight, 1) * np.where(leafy, leaf_weight, 1)
    return rim[np.argmax(support * weight)]


def _fit_backdrop(small: np.ndarray, colour: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The backdrop's smooth shading, spread behind the plant too, and the samples that were taken to be backdrop."""
    field, weighted = (
        np.broadcast_to(colour, small.shape),
        np.dstack([small, np.ones(small.shape[:2])]).astype(np.float32),
    )
    for _ in range(5):
        clear = ~_compare(small, field, _SURELY_BACKDROP, _MIN_CONTRAST)
        # Gaps between leaves lie in their shade, so only open backdrop is believed.
        labels = cv2.connectedComponents(clear.view(np.uint8), connectivity=4)[1].astype(np.intp)
        known = weighted * (clear & (np.bincount(labels.ravel())[labels] > _OPEN_SHARE * clear.size))[..., None]
        # Near samples count where there are any, else far ones, else the rim's colour.
        near, far = (cv2.blur(known, (size, size)) for size in _NEAR_AND_FAR)
        blend = cv2.blur(near + _FAR_WEIGHT * far, (5, 5)) + np.float32(1e-4) * np.append(colour, np.float32(1))
        field = blend[..., :3] / blend[..., 3:] + 0.5
    return field.astype(np.uint8), clear


def _noise_floor(small: np.ndarray, field: np.ndarray) -> float:
    return max(_MIN_CONTRAST, _NOISE_MARGIN * float(np.median(cv2.absdiff(small, field))))


def _evened(field: np.ndarray, clear: np.ndarray) -> np.ndarray:
    """The field, pulled some way towards its usual brightness.

    Where the backdrop is dim, leaves stand out less and need a threshold closer to it; in glare they need less help.
    """
    light = field.sum(axis=2, keepdims=True, dtype=np.float32) + 1
    return np.minimum(field * np.clip(np.median(light[clear]) / light, 1 - _EVENING, 1 + _EVENING), 255).astype(
        np.uint8
    )


def _against_plain(image: np.ndarray) -> np.ndarray:
    small = _thumbnail(image)
    colour = _backdrop_colour(small)
    field, clear = _fit_backdrop(small, colour)
    floor = _noise_floor(small[clear], field[clear]) if clear.any() else _MIN_CONTRAST
    if not (coloured := np.ptp(colour) > _COLOURED * colour.max()) and clear.any():
        field = _evened(field, clear)
    backdrop = cv2.resize(field, (image.shape[1], min(image.shape[0], 4 * len(field))), interpolation=cv2.INTER_LINEAR)
    return _compare(image, backdrop, _ON_COLOURED if coloured else _ON_NEUTRAL, floor)


def _against_empty(image: np.ndarray, empty: np.ndarray) -> np.ndarray:
    small, behind = _thumbnail(image), _thumbnail(empty)
    clear = ~_compare(small, behind, _LIKE_EMPTY, _MIN_CONTRAST)
    if clear.mean() < _LEAST_UNCHANGED:
        return _against_plain(image)
    # Lamps drift between the day of the empty picture and today.
    gain = float(np.median((small[clear].sum(axis=1) + 1.0) / (behind[clear].sum(axis=1) + 1.0)))
    empty = cv2.convertScaleAbs(empty, alpha=gain)
    floor = _noise_floor(small[clear], _thumbnail(empty)[clear])
    # A dark leaf does not show against a dark fixture, so the view must not carve there.
    darkest = _FIXTURE * float(np.median(behind.max(axis=2)))
    fixtures = cv2.inRange(empty, np.zeros(3), np.full(3, darkest)) > 0 if darkest > 2 * _MIN_CONTRAST else False
    return _compare(image, empty, _ON_EMPTY, floor) | fixtures


def silhouette(
    image: np.ndarray, thresholds: Sequence[int] | None = None, background: np.ndarray | None = None
) -> np.ndarray:
    """(h, w) bool, true on the plant, from a photograph.

    With `thresholds`, plant is where red, green and blue are all at or below them, as in the paper. Otherwise it is
    what differs from `background`, a picture of the empty booth, or else from the light or plain backdrop that is found
    in the photograph itself.
    """
    ((pixels, empty),) = to_eight_bits([image, background])
    assert pixels is not None
    pixels = as_rgb8(pixels)
    if thresholds is not None:
        return cv2.inRange(pixels, np.zeros(3), np.array(thresholds, float)) > 0
    if empty is None:
        return _against_plain(pixels)
    if empty.shape[:2] != image.shape[:2]:
        raise InputError(
            f"the empty-booth picture has the shape {empty.shape[:2]}, and the photograph {image.shape[:2]}"
        )
    return _against_empty(pixels, as_rgb8(empty))


def check_frames(cameras: Sequence[Camera], frames: Frames | None, what: str) -> list[np.ndarray | None]:
    """One entry a camera, None where the frame is missing. A frame of the wrong size is refused as a `what`."""
    found: list[np.ndarray | None] = list([None] * len(cameras) if frames is None else frames)
    if len(found) != len(cameras):
        raise InputError(f"there are {len(cameras)} cameras and {len(found)} {what}s")
    for camera, frame in zip(cameras, found, strict=True):
        if frame is not None:
            camera.check_image(frame.shape, f"the {what}")
    return found


def find_silhouettes(
    cameras: Sequence[Camera],
    images: Frames | None,
    masks: Frames | None = None,
    backgrounds: Frames | None = None,
    thresholds: Sequence[int] | None = None,
) -> list[np.ndarray]:
    """One (h, w) bool silhouette a camera: its mask where it has one, else from its photograph.

    Each list has one entry a camera, None where that frame is missing. A frame of the wrong size is refused.
    """
    photographs, empties = to_eight_bits(
        check_frames(cameras, images, "image"), check_frames(cameras, backgrounds, "empty-booth picture")
    )
    given = check_frames(cameras, masks, "mask")
    backdrop = find_backdrop(mask for mask in given if mask is not None)

    def find(view: int) -> np.ndarray:
        image, mask = photographs[view], given[view]
        if mask is not None:
            return mask if mask.dtype == bool and mask.ndim == 2 else as_mask(mask, backdrop)
        if image is None:
            raise InputError(f"view {cameras[view].name} has neither a photograph nor a mask")
        return silhouette(image, thresholds, empties[view])

    return parallel_map(find, range(len(cameras)))
