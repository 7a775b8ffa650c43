"""Colours sorted into 32 x 32 x 32 bins, and silhouettes from a table that says which bins are plant."""

import cv2
import numpy as np

from phytoscan.core.numba_internals import allocation_free, inlined

_BINS = 32  # Along each of red, green and blue.
_POWER = 0.6  # Bins are narrow in the dark, where a shaded stem differs from black cloth by a few levels.
_NOISE_BINS = 0.7  # The standard deviation by which a colour strays into other bins.
_FRINGE_PX = 3  # How far a bright part's colour bleeds.
_FRINGE_SHARE = 0.25  # Of its contrast. Less than half, so that a dull stalk stays joined to a bright leaf.

_BIN_OF = (_BINS * (np.arange(256) / 256) ** _POWER).astype(np.uint16)
_SPREAD = np.exp(-0.5 * (np.subtract.outer(np.arange(_BINS), np.arange(_BINS)) / _NOISE_BINS) ** 2).astype(np.float32)
_SPREAD = np.where(_SPREAD > 1e-3, _SPREAD, 0) / _SPREAD.sum(axis=0)
_YELLOW_TO_RED = 0.9  # Yellow has at least this much green for its red. Orange and brown have less.
_YELLOW_TO_BLUE = 1.25  # And this much for its blue, unlike grey and white.
_DARK_NOISE = 8  # Levels, which keep noise in the dark from passing for yellow.


def bin_colours() -> np.ndarray:
    """(32768, 3) the RGB in the middle of each bin."""
    return 256 * ((np.indices((_BINS,) * 3).reshape(3, -1).T + 0.5) / _BINS) ** (1 / _POWER)


def is_leafy(colours: np.ndarray, by: float = 1.04) -> np.ndarray:
    """(N,) bool for RGB (N, 3): greener than red and blue `by` a factor, or clearly yellow."""
    red, green, blue = colours.T.astype(np.float32)
    return (green > by * np.maximum(red, blue) + 1) | (
        (green > _YELLOW_TO_RED * red) & (green > _YELLOW_TO_BLUE * blue + _DARK_NOISE)
    )


def bins_of(pixels: np.ndarray) -> np.ndarray:
    """(...) the bin of each uint8 colour (..., 3)."""
    red, green, blue = (_BIN_OF.take(pixels[..., channel]) for channel in range(3))
    return red << 10 | green << 5 | blue


def shares(bins: np.ndarray) -> np.ndarray:
    """(32768,) each bin's share of a sample (N,), spread to its neighbours to allow for noise."""
    cube = np.bincount(bins, minlength=_BINS**3).astype(np.float32) / max(len(bins), 1)
    for _ in range(3):
        cube = cube.reshape(_BINS, -1).T @ _SPREAD
    return cube.ravel()


@allocation_free
def _look_up(pixels: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(out)):
        red, green, blue = _BIN_OF[pixels[3 * n]], _BIN_OF[pixels[3 * n + 1]], _BIN_OF[pixels[3 * n + 2]]
        out[n] = table[np.uint64(red << 10 | green << 5 | blue)]


@inlined
def _is_fringe(image: np.ndarray, mask: np.ndarray, x: int, y: int) -> bool:
    """Whether a marked pixel is much nearer in colour to the backdrop beside it than the plant beside it is."""
    reach, count, red, green, blue = _FRINGE_PX, 0, 0.0, 0.0, 0.0
    for row in (y - reach, y, y + reach):
        for column in (x - reach, x, x + reach):
            if not mask[row, column]:
                count += 1
                red += image[row, column, 0]
                green += image[row, column, 1]
                blue += image[row, column, 2]
    if not count:
        return False
    red, green, blue, own, most = red / count, green / count, blue / count, 0.0, 0.0
    for row in range(y - reach, y + reach + 1):
        for column in range(x - reach, x + reach + 1):
            gap = (image[row, column, 0] - red) ** 2 + (image[row, column, 1] - green) ** 2
            gap += (image[row, column, 2] - blue) ** 2
            own = gap if row == y and column == x else own
            most = max(most, gap * mask[row, column])
    return own < _FRINGE_SHARE**2 * most


@allocation_free
def _trim(image: np.ndarray, mask: np.ndarray, out: np.ndarray) -> None:
    """Clear in `out` one layer of the fringe that blur and JPEG's coarse colours lay round whatever is bright."""
    for y in range(_FRINGE_PX, len(mask) - _FRINGE_PX):
        for x in range(_FRINGE_PX, mask.shape[1] - _FRINGE_PX):
            if mask[y, x] and not (mask[y - 1, x] and mask[y + 1, x] and mask[y, x - 1] and mask[y, x + 1]):
                out[y, x] = not _is_fringe(image, mask, x, y)


def silhouette_from_tables(image: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """(h, w) bool for a uint8 RGB image, from (B, 32768) bool `tables`: one for each of B equal strips of rows."""
    pixels, mask = np.require(image, np.uint8, ("C", "W")), np.empty(image.shape[:2], bool)
    strips = zip(np.array_split(pixels, len(tables)), tables, np.array_split(mask, len(tables)), strict=True)
    for rows, table, out in strips:
        _look_up(rows.reshape(-1), table, out.reshape(-1))
    # A shaded stem is speckled with the backdrop's colour.
    mask = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)).view(bool)
    for _ in range(_FRINGE_PX - 1):
        _trim(pixels, mask.copy(), mask)
    return mask
