"""Whether a phase agrees with the coarser code that unwraps it. If not, the frames are not what their description says.

Each test reads a sample of rows and columns. Phases are in turns.
"""

from typing import NamedTuple

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.patterns.sequence import Phase

_LINES = 24  # Rows, and as many columns, through the decoded part of the picture.
_LEAST_SAMPLES = 60  # Fewer could agree or disagree by chance.
_BACKWARDS_SHARE = 0.8  # Of the Gray edges. Noise alone could reverse at most half.
_LEAST_COHERENCE = 0.25  # The length of the mean of unit vectors: 1 if all differences are alike, 0 if they are random.
_OFFSET_DEGREES = 40.0  # A tone curve moves a three-step phase by up to half of this.


class Stripes(NamedTuple):
    """A Gray code's finest stripes: their `width`, and the coordinate of one `edge`, in projector pixels."""

    width: float
    edge: float


def _along_lines(position: np.ndarray, phase: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both (h, w) maps along the sampled rows and columns, end to end."""
    step = max(1, min(position.shape) // 128)
    decoded = np.isfinite(position[::step, ::step]) & np.isfinite(phase[::step, ::step])
    rows, columns = (step * np.flatnonzero(decoded.any(axis=axis)) for axis in (1, 0))
    rows, columns = (lines[:: 1 + len(lines) // _LINES] for lines in (rows, columns))
    first, second = (np.concatenate([image[rows].ravel(), image[:, columns].T.ravel()]) for image in (position, phase))
    return first, second


def _mean_direction(turns: np.ndarray) -> complex:
    return complex(np.mean(np.exp(2j * np.pi * turns)))


def against_gray(position: np.ndarray, phase: np.ndarray, stripes: Stripes, block: Phase, period: float) -> str | None:
    """Compare a wrapped `phase` (h, w) with the edges of the Gray code that gave `position` (h, w).

    A phase that runs backwards is refused. A wrong period or offset is returned as a sentence, since a plant that moved
    between the frames looks the same.
    """
    places, phases = _along_lines(position, phase)
    stripe = np.floor((places - stripes.edge) / stripes.width)
    rise, advance = np.diff(stripe), np.diff(phases)
    at = np.flatnonzero((np.abs(rise) == 1) & np.isfinite(advance))
    if len(at) < _LEAST_SAMPLES:
        return None
    advance = advance[at] - np.rint(advance[at])
    disagree = f"the phase and the Gray code's edges disagree along the {block.axis}"
    if np.mean(advance * rise[at] < 0) > _BACKWARDS_SHARE:
        raise InputError(f"{disagree}: the phase runs backwards. Describe the patterns with sign = {-block.sign}")
    edges = stripes.edge + stripes.width * np.maximum(stripe[at], stripe[at + 1])
    mean = _mean_direction(phases[at] + advance / 2 - edges / period)
    if abs(mean) < _LEAST_COHERENCE:
        return f"{disagree}. Check the phase's period, and the Gray code's stripe and offset"
    if abs(degrees := np.degrees(np.angle(mean))) > _OFFSET_DEGREES:
        better = (block.offset + degrees + 180) % 360 - 180
        return f"{disagree}. The frames fit a phase with offset = {better:.0f}, not {block.offset:g}"
    return None


def against_phase(position: np.ndarray, phase: np.ndarray, period: float, axis: str) -> str | None:
    """A sentence if a wrapped `phase` (h, w) bears no relation to the `position` (h, w) that longer periods gave."""
    places, phases = _along_lines(position, phase)
    apart = phases - places / period
    apart = apart[np.isfinite(apart)]
    if len(apart) >= _LEAST_SAMPLES and abs(_mean_direction(apart)) < _LEAST_COHERENCE:
        return f"the long and the short periods of the {axis} disagree. Check each phase's sign and period"
    return None
