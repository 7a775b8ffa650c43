"""Gray code to sub-pixel projector coordinates.

Reading a Gray code is a binary search. The last plane that sent it right is the left edge of the pixel's stripe, and
the last that sent it left is the right edge. How firmly those two were read tells where in the stripe the pixel lies.
Every other plane should be read firmly; if one is not, the pixel sees two surfaces or a reflection.
"""

from typing import Any, NamedTuple

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.numba_internals import allocation_free, inlined
from phytoscan.core.patterns.sequence import Gray, PatternSequence
from phytoscan.core.threads import parallel_ranges

_TILE = 2048  # Pixels whose search stays in the cache.
_SAMPLES = 6000  # Pixels from which the blur of the finest planes is judged.
_FAINTEST_PLANE = 0.12  # Of the coarser planes' contrast. Blur has wiped out a plane that has less.
_WIDE_STRIPE = 2.5  # Camera pixels, past which the middle of a stripe sees neither of its edges.
_FEWEST_SAMPLES = 200  # Lit pixels, below which all planes are taken to be resolved.
_WIDEST_BLURS = 200  # The widest blur reaches this many times across the projector's picture.


class Limits(NamedTuple):
    """What a pixel must meet. `contrast` and `saturation` are grey levels; `purity` runs from 0 to 1."""

    contrast: float
    saturation: float
    purity: float


@kernel
def _mirror(frames: np.ndarray, start: int, threshold: np.ndarray, plane: np.ndarray, out: np.ndarray) -> None:
    """Stand in for a missing inverse: the plane reflected about the mean of the threshold frames."""
    top = np.float32(np.iinfo(out.dtype).max)
    total = np.zeros(len(out), np.float32)
    for index in threshold:
        frame = frames[index, start:]
        for i in range(len(out)):
            total[i] += np.float32(frame[i])
    scale = np.float32(2 / len(threshold))
    for i in range(len(out)):
        out[i] = np.int32(min(max(total[i] * scale - np.float32(plane[i]), np.float32(0)), top))


@inlined
def _step(cast: Any, a: int, b: int, unjudged: int, state: tuple) -> tuple:
    """One step of the search, for a pixel of a plane and of its inverse. Casts keep it as narrow as the frames."""
    code, left, right, strongest, weakest = state
    margin = cast(max(a, b) - min(a, b))
    went_right = (a > b) != (cast(code & 1) != cast(0))
    weakest = min(weakest, max(left if went_right else right, unjudged))
    left, right = margin if went_right else left, right if went_right else margin
    return cast(code + code + went_right), left, right, max(strongest, margin), weakest


@allocation_free
def _search(first: tuple, second: tuple, both: bool, state: np.ndarray) -> None:
    """Two steps at once: four streams of pixels keep the memory busy, where two do not."""
    (a, b, unjudged), (c, d, also_unjudged) = first, second
    for i in range(len(a)):
        pixel = state[i], state[i + _TILE], state[i + 2 * _TILE], state[i + 3 * _TILE], state[i + 4 * _TILE]
        pixel = _step(state.dtype.type, a[i], b[i], unjudged, pixel)
        further = _step(state.dtype.type, c[i], d[i], also_unjudged, pixel)
        pixel = further if both else pixel
        state[i], state[i + _TILE], state[i + 2 * _TILE], state[i + 3 * _TILE], state[i + 4 * _TILE] = pixel


@allocation_free
def _place(
    code: np.ndarray,
    state: np.ndarray,
    levels: tuple,
    numbers: tuple,
    position: np.ndarray,
    confidence: np.ndarray,
) -> None:
    f, (plane, inverse) = np.float32, levels
    stripe, origin, extent, gain, least, clipped, purest = numbers
    for i in range(len(position)):
        contrast = f(state[i + 3 * _TILE])
        left, right = min(f(state[i + _TILE]), contrast), min(f(state[i + 2 * _TILE]), contrast)
        left, right = (left * gain, right) if code[i] & 1 else (left, right * gain)
        place = (f(code[i]) + (left + f(0.5)) / (left + right + f(1))) * stripe + origin
        firm = min(f(state[i + 4 * _TILE]), contrast)
        good = (contrast >= least) & (firm >= purest * contrast) & (f(min(plane[i], inverse[i])) < clipped)
        good &= (place > f(-1)) & (place < extent)
        position[i] = place if good else f(np.nan)
        confidence[i] = min(confidence[i], firm / (contrast + least) if good else f(0))


@kernel
def _decode(
    first: int,
    last: int,
    frames: np.ndarray,
    pairs: np.ndarray,
    threshold: np.ndarray,
    judged: int,
    numbers: tuple,
    position: np.ndarray,
    confidence: np.ndarray,
) -> None:
    code, state = np.empty(_TILE, np.uint16), np.empty(5 * _TILE, frames.dtype)
    spare, top = np.empty((2, _TILE), frames.dtype), np.iinfo(frames.dtype).max

    def read(step: int, start: int, stop: int) -> tuple:
        a, b, mirrored = pairs[step, 0], pairs[step, 1], spare[step & 1, : stop - start]
        if min(a, b) < 0:
            _mirror(frames, start, threshold, frames[max(a, b), start:stop], mirrored)
        plane, inverse = frames[a, start:stop] if a >= 0 else mirrored, frames[b, start:stop] if b >= 0 else mirrored
        return plane, inverse, frames.dtype.type(0 if step <= judged else top)

    for start in range(first * _TILE, min(last * _TILE, frames.shape[1]), _TILE):
        stop = min(start + _TILE, frames.shape[1])
        for i in range(_TILE):
            code[i] = state[i] = state[i + 3 * _TILE] = 0
            state[i + _TILE] = state[i + 2 * _TILE] = state[i + 4 * _TILE] = top
        for step in range(0, len(pairs), 2):
            done = min(step + 2, len(pairs))
            finer = read(done - 1, start, stop)
            _search(read(step, start, stop), finer, done == step + 2, state)
            if done == len(pairs) or done == 8:
                # The search holds only the last eight bits.
                fresh = done if done <= 8 else done - 8
                scale, mask = np.uint16(1 << fresh), np.uint16((1 << fresh) - 1)
                for i in range(_TILE):
                    code[i] = code[i] * scale + (state[i] & mask)
        # Clipping moves a stripe's edge only if it reaches the level where the plane crosses what it is compared with.
        levels = (frames[threshold[0], start:], frames[threshold[0], start:]) if len(threshold) else finer[:2]
        _place(code, state, levels, numbers, position[start:stop], confidence[start:stop])


@kernel
def _straighten(first: int, last: int, position: np.ndarray, stripe: float, origin: float) -> None:
    """Along each line, draw the position straight from one edge of a stripe to the other."""
    for line in range(first, last):
        values = position[line]
        before, edge_at, edge = np.nan, -1.0, 0.0
        for x in range(len(values)):
            here = (values[x] - origin) / stripe
            change = abs(np.floor(here) - np.floor(before))
            if change == 1:
                crossed = max(np.floor(here), np.floor(before))
                crossed_at = x - (here - crossed) / (here - before)
                if edge_at >= 0 and abs(crossed - edge) == 1:
                    for i in range(int(edge_at) + 1, x):
                        values[i] = (edge + (crossed - edge) * (i - edge_at) / (crossed_at - edge_at)) * stripe + origin
                edge_at, edge = crossed_at, crossed
            elif change != 0:
                edge_at = -1.0
            before = here


def _fine_gains(frames: np.ndarray, pairs: np.ndarray, threshold: np.ndarray, least: float) -> tuple[int, float]:
    """How many planes the optics resolve, and the factor that makes up for the blur of the finest."""
    runs = frames[:, : frames.shape[1] // 16 * 16].reshape(len(frames), -1, 16)
    step = runs.shape[1] * 16 // _SAMPLES | 1
    lit = np.flatnonzero(np.ptp(runs[pairs[0].max() : pairs[0].max() + 4, ::step, 0], axis=0) >= least)
    sample = runs[:, step * lit[:: 1 + len(lit) // 128]].reshape(len(frames), -1).astype(np.float32)
    if len(threshold):
        margins = 2 * np.abs(sample[pairs.max(axis=1)] - sample[threshold].mean(axis=0))
    else:
        margins = np.abs(sample[pairs[:, 0]] - sample[pairs[:, 1]])
    margins = margins[:, margins.max(axis=0, initial=0) >= 2 * least]
    for planes in range(len(pairs), max(2, len(pairs) - 4), -1) if margins.shape[1] >= _FEWEST_SAMPLES else ():
        finest, others = margins[planes - 1].mean(), margins[: planes - 1].min(axis=0).mean()
        if finest > _FAINTEST_PLANE * others:
            return planes, float(max(1.0, others / finest))
    return len(pairs), 1.0


def _slopes(position: np.ndarray) -> tuple[float, float]:
    """Typical change of `position` for a step down and for a step right; 0 where too little was decoded."""
    step = max(1, int(np.sqrt(position.size / 2500)))
    here = position[:-4:step, :-4:step]
    changes = (np.abs(there - here) for there in (position[4::step, :-4:step], position[:-4:step, 4::step]))
    known = (change[np.isfinite(change)] for change in changes)
    down, right = (float(np.median(change)) / 4 if len(change) >= 10 else 0.0 for change in known)
    return down, right


def decode_gray(
    frames: np.ndarray,
    sequence: PatternSequence,
    gray: Gray,
    limits: Limits,
    position: np.ndarray,
    confidence: np.ndarray,
) -> None:
    """Fill `position` (h, w) with coordinates along the block's axis, NaN where rejected, and lower `confidence`.

    `frames` is a contiguous (n, h, w) stack.
    """
    fine = not sequence.phases(gray.axis)
    flat, extent = frames.reshape(len(frames), -1), sequence.extent(gray.axis)
    planes, stripe, offset = gray.layout(extent)
    inverses = sequence.indices(gray, inverse=True)
    columns = [sequence.indices(gray), inverses or [-1] * planes]
    pairs = np.column_stack(columns[::-1] if gray.negative else columns)
    threshold = np.array([] if inverses else sequence.threshold_frames(), np.int64)
    resolved, gain = _fine_gains(flat, pairs, threshold, limits.contrast) if fine else (planes, 1.0)
    stripe <<= planes - resolved
    # A plane is judged once the search has left it further behind than any blur reaches.
    judged = max(0, resolved - 1 - max(0, round(np.log2(extent / _WIDEST_BLURS / stripe))))
    origin = -0.5 - offset
    numbers = tuple(np.array([stripe, origin, extent, gain, *limits], np.float32))
    outputs = (position.reshape(-1), confidence.reshape(-1))
    tiles = -(-position.size // _TILE)
    parallel_ranges(_decode, tiles, flat, pairs[:resolved], threshold, judged, numbers, *outputs, grain=128)
    down, right = _slopes(position) if fine else (0.0, 0.0)
    if 0 < max(down, right) < stripe / _WIDE_STRIPE:
        # The middle of a stripe this wide is out of reach of its edges' blur, so it is placed between them.
        lines = np.ascontiguousarray(position.T) if down > right else position
        parallel_ranges(_straighten, len(lines), lines, float(stripe), origin)
        position[:] = lines.T if down > right else lines
