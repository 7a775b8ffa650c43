"""Finding a black, repeated or late frame in one stop's stack, from a sample of its pixels.

A frame may rightly look black, or like its neighbour: a small object can lie inside one stripe. So a frame is blamed
only when the stack breaks a rule that holds for any scene, such as a plane and its inverse adding up to white.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.patterns.sequence import Gray, PatternSequence, Phase

Frames = np.ndarray | Sequence[np.ndarray]

_GRID = 60_000  # Pixels to which the frames are thinned.
_SAMPLES = 4000  # Lit pixels on which the rules are tested.
_ENOUGH = 30  # Pixels. Fewer could break a rule by noise alone.
_LEAST_SWING = 0.07  # Of full scale: a change that noise does not reach.
_DIMMEST = 0.25  # Of the brightest pixels' swing. Less is light scattered from elsewhere.
_UNRELATED = 0.1  # The correlation between neighbours below which a pixel shows only noise.
_SOME_LIGHT = 0.15  # Of a pixel's swing, as are all the levels below: more than stray light gives.
_BLACK_SHARE = 0.02  # Of the pixels. A frame that lights fewer is black.
_UNLIKE = 0.1  # The difference between two frames that noise does not explain.
_REPEAT_SHARE = 0.05  # Of the pixels. Two frames that differ in fewer are one picture.
_LIT = 0.6  # A pixel that should be lit is at least this bright.
_FAULTY_SHARE = 0.15  # Of the pixels: more than the plant's sway and edges put wrong.
_UNLIT = 0.4  # One that should not is at most this bright.
_BOTH_LIT = 1.7  # The sum of a plane and its inverse that no tone curve gives.
_UNBALANCED_SHARE = 0.1  # Of the pixels.
_CLEAR_MARGIN = 0.55  # The mean difference between a well resolved plane and its inverse.
_NO_MARGIN = 0.08  # That between two copies of one frame.
_DARK = 0.2  # The most that a pixel shows in a dark stripe.
_STRAY_SHARE = 0.005  # Of the pixels: glints and noise.
_DECIDED = 0.3  # From half lit: clearly in one stripe or the other.
_SHARP_SHARE = 0.25  # Of the pixels. With fewer decided, a plane is blurred, and like any other such.
_TWIN_SHARE = 0.01  # Of the pixels. Two planes that differ in fewer are one.
_FOLDED_SHARE = 0.1  # Of the code's steps. The plant's own shape turns fewer backwards.
_EXCESS = 0.25  # By which a phase block's frames may add up to more or less than they should.
_PERIODIC_EXCESS = 0.15  # The same, for the part that repeats once in each period.


@dataclass(frozen=True)
class BadFrame:
    """The likeliest culprit, what is wrong with it, and the other frames that could be to blame instead."""

    index: int
    cause: str
    others: tuple[int, ...] = ()


def full_scale(frames: Frames) -> int:
    """The level at which pixels clip. Sixteen-bit frames often hold a sensor's 10 or 12 bits, unscaled."""
    if frames[0].dtype == np.uint8:
        return 255
    brightest = max(int(frame[::3, ::3].max()) for frame in frames)
    return next(top for top in (1023, 4095, 16383, 65535) if brightest <= top)


def check_shapes(frames: Frames, sequence: PatternSequence) -> None:
    """Refuse a stack that has the wrong number of frames, or frames that differ in size or depth."""
    if len(frames) != len(sequence):
        raise InputError(f"found {len(frames)} frames, but the pattern sequence {sequence.name} has {len(sequence)}")
    for index, frame in enumerate(frames):
        if frame.dtype not in (np.uint8, np.uint16) or frame.ndim not in (2, 3) or not frame.size:
            raise InputError(f"frame {index} is not an image of 8 or 16 bits")
        if (frame.shape[:2], frame.dtype) != (frames[0].shape[:2], frames[0].dtype):
            raise InputError(f"frame {index} differs in size or bit depth from frame 0")


def find_bad_frame(frames: Frames, sequence: PatternSequence) -> BadFrame | None:
    """The first frame that cannot show its pattern, or None. Frames are (h, w) or (h, w, 3), of 8 or 16 bits.

    A stack in which nothing is lit passes: the table may be empty.
    """
    check_shapes(frames, sequence)
    grid, lit, clipped = _normalised_grid(frames)
    if lit.sum() < _ENOUGH:
        return None
    where = np.flatnonzero(lit)[:: 1 + lit.sum() // _SAMPLES]
    if _only_noise(grid, where):
        return None
    light, clipped = grid.reshape(len(grid), -1)[:, where], clipped.ravel()[where]
    faults = [*_flat_faults(light, sequence)]
    for axis in sequence.axes:
        gray = sequence.gray(axis)
        if gray and gray.inverses == "none":
            faults += _plane_faults(grid, lit, sequence, gray)
        elif gray:
            faults += _pair_faults(light, clipped, sequence, gray)
    faults += _phase_faults(light, sequence)
    return min(faults, key=lambda fault: fault.index, default=None)


def check_frames(frames: Frames, sequence: PatternSequence, names: Sequence[object] | None = None) -> None:
    """Raise an `InputError` for a bad frame, calling it by its entry in `names` if given."""
    if fault := find_bad_frame(frames, sequence):
        index = fault.index
        name = f"{names[index]}: " if names else ""
        others = " or ".join(str(names[other]) if names else f"frame {other}" for other in fault.others)
        doubt = f" (or the fault is in {others})" if others else ""
        raise InputError(f"{name}frame {index}, {sequence.frames[index]}, {fault.cause}{doubt}. Scan this stop again")


def _normalised_grid(frames: Frames) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(n, rows, columns) samples, from 0 at each pixel's darkest to 1 at its brightest; where they are lit; clipped."""
    # An odd step does not fall into time with the stripes or a Bayer mosaic.
    step = int(math.sqrt(math.prod(frames[0].shape[:2]) / _GRID)) | 1
    grid = np.stack([frame[::step, ::step, 1] if frame.ndim == 3 else frame[::step, ::step] for frame in frames])
    low = grid.min(axis=0)
    span = grid.max(axis=0) - low
    bright = np.partition(span.ravel(), -min(span.size, _ENOUGH))[-min(span.size, _ENOUGH)]
    top = full_scale(grid)
    lit = span > max(_LEAST_SWING * top, _DIMMEST * bright)
    return (grid - low) / np.maximum(span, 1).astype(np.float32), lit, low + span >= top - (top >> 8)


def _only_noise(grid: np.ndarray, where: np.ndarray) -> bool:
    """Whether the samples at these flat indices flicker with no regard to their neighbours, as no stripes do."""
    flat = grid.reshape(len(grid), -1)
    here, right, below = (flat.take(where + step, axis=1, mode="clip") for step in (0, 1, grid.shape[2]))
    here = here - here.mean(axis=0)
    return bool(max(abs(np.sum(here * right)), abs(np.sum(here * below))) < _UNRELATED * np.sum(here * here))


def _symptom(light: np.ndarray, index: int) -> tuple[float, str] | None:
    """What looks wrong with a frame, with a rank: the lower, the more telling."""
    if np.mean(light[index] > _SOME_LIGHT) < _BLACK_SHARE:
        return 1 + float(light[index].mean()), "is black"
    unlike = np.mean(np.abs(light - light[index]) > _UNLIKE, axis=1)
    unlike[index] = 1
    # Before the first frame, the projector showed the last one of the previous stop.
    if unlike[index - 1] < _REPEAT_SHARE:
        return float(unlike[index - 1]), "repeats the frame before it: it was stored twice, or the projector was late"
    return (2, f"repeats frame {unlike.argmin()}") if unlike.min() < _REPEAT_SHARE else None


def _blame(light: np.ndarray, suspects: list[int]) -> BadFrame:
    symptoms = sorted((symptom, -index) for index in suspects if (symptom := _symptom(light, index)))
    if not symptoms:
        return BadFrame(suspects[0], "does not fit the other frames: it is late or out of order", tuple(suspects[1:]))
    (_, cause), index = symptoms[0]
    return BadFrame(-index, cause, tuple(-other for _, other in symptoms[1:]))


def _flat_faults(light: np.ndarray, sequence: PatternSequence) -> Iterator[BadFrame]:
    white, black = sequence.find("white"), sequence.find("black")
    if white is not None and np.mean(light[white] < _LIT) > _FAULTY_SHARE:
        yield _blame(light, [white])
    if black is not None and np.mean(light[black] > _UNLIT) > _FAULTY_SHARE:
        yield _blame(light, [black])


def _pair_faults(light: np.ndarray, clipped: np.ndarray, sequence: PatternSequence, gray: Gray) -> Iterator[BadFrame]:
    coarser = 0.0
    for pair in zip(sequence.indices(gray), sequence.indices(gray, inverse=True), strict=True):
        plane, inverse = light[list(pair)]
        # A camera's tone curve lifts the sum of two half-lit pixels to about 1.5, and clipping to 2.
        unbalanced = np.mean((plane + inverse < _LIT) | ((plane + inverse > _BOTH_LIT) & ~clipped)) > _UNBALANCED_SHARE
        margin = float(np.abs(plane - inverse).mean())
        # Blur fades the finest planes, but never from one plane to the next as quickly as this.
        if unbalanced or (coarser > _CLEAR_MARGIN and margin < _NO_MARGIN):
            yield _blame(light, sorted(pair))
        coarser = margin


def _plane_faults(grid: np.ndarray, lit: np.ndarray, sequence: PatternSequence, gray: Gray) -> Iterator[BadFrame]:
    """With no inverses, the code itself is the rule: at a plane's edge, the next is lit and later ones are dark."""
    indices = sequence.indices(gray)
    light = grid[:, lit]
    shown = 1 - grid[indices] if gray.negative else grid[indices]
    bits, planes = shown > 0.5, shown[:, lit]
    code = np.tensordot(1 << np.arange(len(bits))[::-1], np.logical_xor.accumulate(bits), 1)
    pairs = (lit[:, 1:] & lit[:, :-1], lit[1:] & lit[:-1])
    before, after = (np.concatenate([code[:, s][pairs[0]], code[s][pairs[1]]]) for s in (slice(-1), slice(1, None)))
    flips = (before ^ after) ^ (before ^ after) >> 1
    edges = [np.count_nonzero(flips >> shift & 1) >= _ENOUGH for shift in range(len(bits))[::-1]]
    for step, plane in enumerate(planes):
        dark, bright = np.mean(plane > _DARK) < _STRAY_SHARE, np.mean(plane < _LIT) < _STRAY_SHARE
        sharp = np.mean(np.abs(plane - 0.5) > _DECIDED) > _SHARP_SHARE
        twins = (
            sharp and edges[step] and (np.mean(np.abs(planes[:step] - plane) > _SOME_LIGHT, axis=1) < _TWIN_SHARE).any()
        )
        if twins or (dark and step > 0 and edges[step - 1]) or (bright and step > 1 and edges[step - 2]):
            yield _blame(light, [indices[step]])
        elif step == 0 and (dark or bright) and _folded(code, pairs, len(bits)):
            yield _blame(light, [indices[0]])


def _folded(code: np.ndarray, pairs: tuple[np.ndarray, np.ndarray], planes: int) -> bool:
    """Whether the code runs up to the middle of the picture and back, as it does when the first plane is lost."""
    coarse = code >> max(0, planes - 7)
    steps = max((np.diff(coarse, axis=1)[pairs[0]], np.diff(coarse, axis=0)[pairs[1]]), key=np.count_nonzero)
    up, down = np.count_nonzero(steps == 1), np.count_nonzero(steps == -1)
    at_middle = np.abs(coarse[:, 1:][pairs[0]] - ((1 << min(7, planes)) - 1) / 2) < 1
    return bool(min(up, down) > max(_ENOUGH, _FOLDED_SHARE * (up + down)) and at_middle.sum() > _ENOUGH)


def _phase_faults(light: np.ndarray, sequence: PatternSequence) -> Iterator[BadFrame]:
    """The steps of a phase block add up to the same light whatever the phase, and so match the other blocks."""
    blocks = [block for block in sequence.blocks if isinstance(block, Phase)]
    means = [light[sequence.indices(block)].mean(axis=0) for block in blocks]
    anchored = len(blocks) == 1 or any(not isinstance(block, Phase) for block in sequence.blocks)
    suspects = []
    for number, block in enumerate(blocks):
        indices, extent = sequence.indices(block), sequence.extent(block.axis)
        expected = 0.5 if anchored else np.median(means[:number] + means[number + 1 :], axis=0)
        excess = len(indices) * (means[number] - expected)
        excess -= np.median(excess) if anchored else 0
        faulty = np.mean(np.abs(excess) > _EXCESS) > _FAULTY_SHARE and any(_symptom(light, index) for index in indices)
        if not faulty and block.length(extent) <= extent / 4:
            # A tone curve also leaves an excess, but not one that rises and falls once in each period.
            wave = np.exp(1j * np.repeat([block.shift(step) for step in range(block.steps)], block.repeats))
            turn = np.exp(1j * np.angle(wave @ light[indices]))
            faulty = 2 * abs(np.mean((excess - excess.mean()) * turn)) > _PERIODIC_EXCESS
        suspects += indices if faulty else []
    if suspects:
        yield _blame(light, suspects)
