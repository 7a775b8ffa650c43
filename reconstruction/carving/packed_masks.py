"""Silhouettes packed for the carver: one bit a pixel, and a table that answers for any rectangle in four reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from phytoscan.core.numba_internals import allocation_free, count_bits, inlined, trailing_zeros
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.views.lens_table import Lens

CELL = 4
_GOLDEN = 0.6180339887  # Its multiples, less their whole parts, never repeat.


class Masks(NamedTuple):
    """The silhouettes of V views.

    `bits` holds the rows of pixels end to end. `sums` holds summed-area tables over cells of 4 x 4 pixels, where a cell
    counts 0 if empty, 2 if full and 1 otherwise. A row of `layout` (V, 5) is a view's first word in `bits`, its bits a
    row, its first entry in `sums`, its entries a row, and its rows of pixels.
    """

    bits: np.ndarray
    sums: np.ndarray
    layout: np.ndarray

    def select(self, views: Sequence[int]) -> "Masks":
        """Some of the views, without copying their pixels."""
        return self._replace(layout=self.layout[list(views)])

    def count(self, view: int) -> int:
        """The number of plant pixels in a view."""
        return int(np.bitwise_count(self.words(view).reshape(-1).view(np.uint64)).sum(dtype=np.uint32))

    def words(self, view: int) -> np.ndarray:
        """(height, words) uint32: one view's bits, the first pixel lowest. Its padding is empty."""
        start, stride, _, _, height = self.layout[view]
        return self.bits[start : start + height * stride // 32].reshape(height, -1)


@allocation_free
def _sum_cells(rows: np.ndarray, sums: np.ndarray, cells: np.ndarray) -> None:
    sums[0] = 0
    for y in range(len(sums) - 1):
        a, b, c, d = rows[4 * y], rows[4 * y + 1], rows[4 * y + 2], rows[4 * y + 3]
        occupied = 0
        for x in range(len(a)):
            occupied |= a[x] | b[x] | c[x] | d[x]
        if not occupied:
            for x in range(sums.shape[1]):
                sums[y + 1, x] = sums[y, x]
            continue
        for x in range(len(a)):
            some, every = a[x] | b[x] | c[x] | d[x], a[x] & b[x] & c[x] & d[x]
            cells[2 * x] = (some & 15 != 0) + (every & 15 == 15)
            cells[2 * x + 1] = (some >> 4 != 0) + (every >> 4 == 15)
        above, here, total = sums[y], sums[y + 1], 0
        here[0] = 0
        for x in range(len(cells)):
            total += cells[x]
            here[x + 1] = above[x + 1] + total


def _tabulate(masks: Masks, view: int) -> None:
    _, _, start, stride, height = masks.layout[view]
    sums = masks.sums[start : start + (height // CELL + 1) * stride].reshape(-1, stride)
    _sum_cells(masks.words(view).view(np.uint8), sums, np.empty(stride - 1, np.uint8))


def pack_masks(masks: Sequence[np.ndarray]) -> Masks:
    """Pack (h, w) bool or integer masks, in which anything but zero is plant."""
    heights = np.array([-(-mask.shape[0] // CELL) * CELL for mask in masks])
    strides = np.array([-(-mask.shape[1] // 32) * 32 for mask in masks])
    words, entries = heights * strides // 32, (heights // CELL + 1) * (strides // CELL + 1)
    layout = np.column_stack(
        [words.cumsum() - words, strides, entries.cumsum() - entries, strides // CELL + 1, heights]
    )
    packed = Masks(np.zeros(words.sum(), np.uint32), np.empty(entries.sum(), np.int32), layout.astype(np.int64))

    def pack(view: int) -> None:
        bits = np.packbits(masks[view], axis=1, bitorder="little")
        packed.words(view).view(np.uint8)[: bits.shape[0], : bits.shape[1]] = bits
        _tabulate(packed, view)

    parallel_map(pack, range(len(masks)))
    return packed


def sideways(words: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of bits moved right and left by `step` pixels, from 1 to 31."""
    right, left = words << step, words >> step
    right[:, 1:] |= words[:, :-1] >> 32 - step
    left[:, :-1] |= words[:, 1:] << 32 - step
    return right, left


def grow_masks(masks: Masks, radii: Sequence[int]) -> Masks:
    """Each view's silhouette, grown by its radius in pixels along rows and columns."""
    grown = Masks(masks.bits.copy(), np.empty_like(masks.sums), masks.layout)

    def grow(view: int) -> None:
        words, done = grown.words(view), 0
        while done < radii[view]:
            step = min(done + 1, int(radii[view]) - done, 31)
            words |= np.bitwise_or(*sideways(words, step))
            words[step:] |= words[:-step]
            words[:-step] |= words[step:]
            done += step
        _tabulate(grown, view)

    parallel_map(grow, range(len(radii)))
    return grown


@inlined
def place_of(stride: int, u: float, v: float) -> Any:
    """Which of a view's bits holds a position within its frame. The view has `stride` bits a row."""
    return np.int32(v) * np.int32(stride) + np.int32(u)


@inlined
def _bit(bits: np.ndarray, start: int, place: int) -> Any:
    at = np.uint32(place)
    return bits[np.uint32(np.uint32(start) + (at >> np.uint32(5)))] >> (at & np.uint32(31)) & np.uint32(1)


@inlined
def pixel_at(masks: Masks, view: int, u: float, v: float) -> Any:
    """1 or 0 for a position within a view's frame."""
    return _bit(masks.bits, masks.layout[view, 0], place_of(masks.layout[view, 1], u, v))


@inlined
def pixels_at(bits: np.ndarray, start: int, places: np.ndarray) -> int:
    """The pixels at 64 `places`, as the bits of a word, in the view whose first word is `start`.

    Find the places in a loop before this one. Without AVX-512, scattered reads keep their whole loop from being
    vectorised.
    """
    plant = 0
    for i in range(64):
        plant |= int(np.int64(_bit(bits, start, places[i]))) << i
    return plant


@inlined
def cell_sum(sums: np.ndarray, top: int, bottom: int, left: int, right: int) -> int:
    """The sum over a rectangle of cells. `top` and `bottom` are the entries at which two rows start."""
    below = sums[np.uint64(bottom + right)] - sums[np.uint64(bottom + left)]
    return below - sums[np.uint64(top + right)] + sums[np.uint64(top + left)]


@inlined
def any_near(masks: Masks, view: int, lens: Lens, u: float, v: float, radius: float) -> bool:
    """Whether a cell within `radius` columns and rows of a position in the frame holds any plant."""
    start, stride = masks.layout[view, 2], masks.layout[view, 3]
    left, right = int(max(u - radius, 0) / CELL), int(min(u + radius, lens.width - 1) / CELL) + 1
    top, bottom = int(max(v - radius, 0) / CELL), int(min(v + radius, lens.height - 1) / CELL) + 1
    return cell_sum(masks.sums, start + top * stride, start + bottom * stride, left, right) > 0


@allocation_free
def _pick(words: np.ndarray, out: np.ndarray) -> int:
    total = 0
    for word in words:
        total += count_bits(word)
    wanted, picked, passed, due = min(total, len(out)), 0, 0, 0
    for at in range(len(words)):
        here = count_bits(words[at])
        while due < passed + here and picked < wanted:
            rest = np.int64(words[at])
            for _ in range(due - passed):
                rest &= rest - 1
            out[picked] = 32 * at + trailing_zeros(rest)
            picked += 1
            # The golden ratio moves each pick within its share, so that picks do not line up along a stem.
            due = picked if wanted == total else int((picked + picked * _GOLDEN % 1) * total / wanted)
        passed += here
    return picked


def pick_pixels(words: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` set pixels, (n, 2) columns and rows, spread evenly over an array like `Masks.words`."""
    picks = np.empty(count, np.int64)
    rows, columns = np.divmod(picks[: _pick(words.reshape(-1), picks)], 32 * words.shape[1])
    return np.column_stack([columns, rows])
