"""N-step phase shift to sub-pixel projector coordinates. Phases are in turns."""

from typing import Any

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.patterns.sequence import Axis, PatternSequence, Phase, beats
from phytoscan.core.threads import parallel_ranges
from phytoscan.reconstruction.structured_light.decoding.agreement import Stripes, against_gray, against_phase
from phytoscan.reconstruction.structured_light.decoding.gray_code import Limits
from phytoscan.reconstruction.structured_light.decoding.ripple import ripple_table

_TILE = 2048  # Pixels whose sums stay in the cache.
_GRAIN = 1 << 18  # The fewest pixels worth a thread.
# From five steps on, a gamma curve moves the phase by less than a thousandth of a turn.
_RIPPLE_FREE_STEPS = 5
_FINE_CONTRAST = 0.6  # Of the longest period's swing: what blur alone leaves of the shortest's.
_RUNG_REACH = 0.4  # Periods by which a finer phase may correct the position. Near a half, the period is in doubt.


@kernel(inline="always")
def _turns(y: Any, x: Any) -> Any:
    """atan2 in turns, to 4e-6. The library's is not vectorised."""
    f: Any = np.float32
    t = min(abs(x), abs(y)) / max(abs(x), abs(y), f(1e-20))
    s = t * t
    angle = t * (f(0.15913373) + s * (f(-0.05257214) + s * (f(0.02867680) + s * (f(-0.01355973) + s * f(0.00332186)))))
    angle = f(0.25) - angle if abs(y) > abs(x) else angle
    angle = f(0.5) - angle if x < 0 else angle
    return -angle if y < 0 else angle


@kernel
def _wrapped(
    first: int,
    last: int,
    frames: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    least: float,
    clipped: float,
    phase: np.ndarray,
    swing: np.ndarray,
) -> None:
    sums = np.empty(3 * _TILE, np.float32)
    low, high = np.float32(least), np.float32(clipped)
    for start in range(first, last, _TILE):
        count = min(_TILE, last - start)
        sums[:] = 0
        for step in range(len(indices)):
            frame, cosine, sine = frames[indices[step], start:], weights[step, 0], weights[step, 1]
            for i in range(count):
                level = np.float32(frame[i])
                sums[i] += cosine * level
                sums[i + _TILE] += sine * level
                sums[i + 2 * _TILE] = max(sums[i + 2 * _TILE], level)
        phases, swings = phase[start:], swing[start:]
        for i in range(count):
            x, y = sums[i], sums[i + _TILE]
            swings[i] = np.sqrt(x * x + y * y)
            turns = _turns(y, x)
            phases[i] = turns if (swings[i] >= low) & (sums[i + 2 * _TILE] < high) else np.float32(np.nan)


@kernel
def _correct(start: int, stop: int, phase: np.ndarray, table: np.ndarray) -> None:
    for i in range(start, stop):
        if phase[i] == phase[i]:
            phase[i] += table[int((phase[i] + 0.5) * (len(table) - 1) + 0.5)]


@kernel
def _unwrap(
    start: int,
    stop: int,
    position: np.ndarray,
    phase: np.ndarray,
    swing: np.ndarray,
    numbers: np.ndarray,
    confidence: np.ndarray,
) -> None:
    """Move each position to the nearest one that has this phase, or reject it if that is too far."""
    period, shift, reach, least = numbers[0], numbers[1], numbers[2], numbers[3]
    places, phases, swings, trust = position[start:stop], phase[start:], swing[start:], confidence[start:]
    for i in range(len(places)):
        apart = phases[i] - (places[i] - shift) / period
        apart -= np.rint(apart)
        good = abs(apart) <= reach
        places[i] = places[i] + apart * period if good else np.float32(np.nan)
        trust[i] = min(trust[i], swings[i] / (swings[i] + least) if good else np.float32(0))


def _wrapped_phase(frames: np.ndarray, sequence: PatternSequence, block: Phase, limits: Limits) -> np.ndarray:
    """(2, h, w): the phase from -0.5 to 0.5 (NaN if faint or clipped) and its peak-to-peak swing in grey levels."""
    indices = np.array(sequence.indices(block))
    shifts = np.repeat([block.shift(step) for step in range(block.steps)], block.repeats)
    weights = (np.column_stack([np.cos(shifts), -np.sin(shifts)]) * 4 / len(indices)).astype(np.float32)
    result = np.empty((2, *frames.shape[1:]), np.float32)
    flat, outputs = frames.reshape(len(frames), -1), result.reshape(2, -1)
    arguments = (flat, indices, weights, float(limits.contrast), float(limits.saturation), *outputs)
    parallel_ranges(_wrapped, flat.shape[1], *arguments, grain=_GRAIN)
    return result


def decode_phase(
    frames: np.ndarray,
    sequence: PatternSequence,
    axis: Axis,
    limits: Limits,
    position: np.ndarray,
    confidence: np.ndarray,
    response: np.ndarray | None = None,
) -> str | None:
    """Fill `position` (h, w) with coordinates along an axis, NaN where rejected, and lower `confidence`.

    `frames` is a contiguous (n, h, w) stack. If the axis has a Gray code, `position` already holds its result.
    Otherwise the longer periods unwrap the shorter. Returns what the frames say against their description, if anything.
    """
    blocks, extent = sequence.phases(axis), sequence.extent(axis)
    periods = [block.length(extent) for block in blocks]
    maps = [_wrapped_phase(frames, sequence, block, limits) for block in blocks]
    tables: dict[tuple[int, float], np.ndarray] = {}
    for block, (phase, swing) in zip(blocks[::-1], maps[::-1], strict=True):
        if block.steps < _RIPPLE_FREE_STEPS:
            # The shortest period shows the ripple best, and the longer ones share it.
            if (key := (block.steps, block.offset)) not in tables:
                tables[key] = ripple_table(phase, swing, block, response)
            parallel_ranges(_correct, phase.size, phase.reshape(-1), tables[key], grain=_GRAIN)
    if len(maps) > 1:
        # Light from two surfaces cancels in a short period, and not in a long one.
        maps[-1][0][maps[-1][1] < _FINE_CONTRAST * limits.purity * maps[0][1]] = np.nan

    gray = sequence.gray(axis)
    ladder = beats(periods, extent) if gray is None else list(np.eye(len(blocks)))
    if gray is None:
        position[:] = (extent - 1) / 2
    doubt = None
    for rung, multiples in enumerate(ladder):
        used = np.flatnonzero(multiples)
        phase = maps[used[0]][0] if len(used) == 1 else np.asarray(sum(float(multiples[i]) * maps[i][0] for i in used))
        reach = (
            _RUNG_REACH if rung else 0.5 if gray is None else min(0.5, 0.25 + gray.layout(extent)[1] / periods[0] / 2)
        )
        # A sinusoid drawn at the mirrors' true places is brought back to their indices, where a Gray code counts.
        shift = -sequence.row_shift / 2 if blocks[used[-1]].diamond and axis == "columns" else 0.0
        period = 1 / (multiples @ np.reciprocal(periods))
        if rung:
            doubt = doubt or against_phase(position, phase, period, axis)
        elif gray:
            _, width, offset = gray.layout(extent)
            doubt = against_gray(position, phase, Stripes(width, -0.5 - offset), blocks[0], period)
        numbers = np.array([period, shift, reach, limits.contrast], np.float32)
        arrays = [np.reshape(array, -1) for array in (position, phase, maps[used[-1]][1])]
        parallel_ranges(_unwrap, position.size, *arrays, numbers, confidence.reshape(-1), grain=_GRAIN)
    return doubt
