"""The phase error that a non-linear projector or camera leaves in a three- or four-step scan.

The error repeats N times in a period of an N-step pattern, whatever the response is. The shape of the scene does not,
so the error is the part of the phase's second differences that is locked to the phase itself.
"""

import numpy as np

from phytoscan.core.patterns.sequence import Phase

_ORDERS = np.arange(1, 7)  # The harmonics that are fitted. A tone curve leaves next to nothing in higher ones.
# How large each harmonic may plausibly be, in turns. This decides where the scene has too little smooth surface.
_SPREAD = 0.04 * 0.45 ** (_ORDERS - 1)
_CENTRES = 5000  # Pixels at which the ripple is measured.
_TABLE = 16_385  # Entries, so that the nearest is right to a ten-thousandth of a turn.
_FEWEST = 100  # Pixels, below which noise would be fitted.
_BRIGHT = 0.4  # Of the strong fringes' swing. A weaker pixel's phase is too noisy.
_GAPS = [1.0, 0.6, 0.3]  # Of half the ripple's period. Several, so that no harmonic hides between the samples.


def _harmonics(phase: np.ndarray, block: Phase) -> np.ndarray:
    angle = (2 * np.pi * block.steps * (phase + block.offset / 360)).astype(np.float32)
    return np.sin(angle[..., None] * _ORDERS.astype(np.float32))


def _wrap(turns: np.ndarray) -> np.ndarray:
    return turns - np.rint(turns)


def _from_response(response: np.ndarray, block: Phase) -> np.ndarray:
    true = np.linspace(-0.5, 0.5, 600, endpoint=False)
    shifts = np.array([block.shift(step) for step in range(block.steps)])
    levels = 0.5 + 0.5 * np.cos(2 * np.pi * true[:, None] + shifts)
    light = np.interp(levels, np.linspace(0, 1, len(response)), response)
    measured = np.angle(light @ np.exp(-1j * shifts)) / (2 * np.pi)
    return np.linalg.lstsq(_harmonics(measured, block), _wrap(true - measured), rcond=None)[0]


def _triples(phase: np.ndarray, swing: np.ndarray, steps: int) -> np.ndarray:
    """(m, 3) phases of evenly spaced bright pixels across the stripes, spanning up to one period of the ripple."""
    height, width = phase.shape
    flat, stride = phase.reshape(-1), phase.size // 150_000 | 1
    known = np.flatnonzero(np.isfinite(flat[::stride])) * stride
    if len(known) < _FEWEST:
        return np.empty((0, 3))
    strength = swing.reshape(-1)[known]
    known = known[strength >= _BRIGHT * np.percentile(strength, 90)]
    centres = known[:: 1 + len(known) // _CENTRES]
    slopes = []
    for step in (1, width):
        change = _wrap(flat.take(centres + step, mode="clip") - flat[centres])
        slopes.append(abs(np.median(np.nan_to_num(change))))
    step, slope = (1, slopes[0]) if slopes[0] >= slopes[1] else (width, slopes[1])
    half = min(0.5 / steps / max(slope, 1e-4), min(height, width) / 8)
    gaps = np.maximum(1, np.rint(half * np.resize(_GAPS, len(centres)))).astype(int)
    triples = flat.take(centres[:, None] + step * gaps[:, None] * np.array([-1, 0, 1]), mode="clip")
    return triples[np.isfinite(triples).all(axis=1)]


def ripple_table(phase: np.ndarray, swing: np.ndarray, block: Phase, response: np.ndarray | None) -> np.ndarray:
    """Turns to add to evenly spaced measured phases from -0.5 to 0.5, fitted to a wrapped `phase` (h, w).

    `swing` (h, w) is the fringes' strength. The projector's `response` curve, if known, is the first guess.
    """
    guess = np.zeros(len(_ORDERS)) if response is None else _from_response(response, block)
    amounts = guess
    triples = _triples(phase, swing, block.steps)
    if len(triples) >= _FEWEST:
        bend = np.diff(_wrap(np.diff(triples)))[:, 0]
        design = np.diff(_harmonics(triples, block), 2, axis=1)[:, 0].astype(float)
        for _ in range(8):
            residual = bend + design @ amounts
            variance = max(1.5 * np.median(np.abs(residual)), 1e-5) ** 2
            weighted = design.T / (variance + residual**2 / 4)
            prior = np.diag(_SPREAD**-2.0)
            amounts = np.linalg.solve(weighted @ design + prior, prior @ guess - weighted @ bend)
    return (_harmonics(np.linspace(-0.5, 0.5, _TABLE), block) @ amounts).astype(np.float32)
