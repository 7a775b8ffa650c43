"""The response curve: how much light the camera records for each of the projector's levels."""

from collections.abc import Sequence

import cv2
import numpy as np

from phytoscan.calibration.targets.subpixel import SATURATED
from phytoscan.core.errors import InputError
from phytoscan.core.formats.images import as_grey
from phytoscan.core.patterns.sequence import PatternSequence
from phytoscan.reconstruction.structured_light.decoding.stack import Decoded

LEVELS = 33
_MIN_PERIOD = 100.0  # Projector pixels. Blur flattens narrower fringes.
_LEAST_SWING = 0.3  # Of the brightest parts' change from black to white. Less is stray light.
_NOISE = 0.05  # Of full scale: a change that noise does not reach.
_FEWEST_RAMP_PIXELS = 20  # With fewer, noise would show in the curve.
_SUREST = 0.7  # The quantile of confidence above which a pixel lies on clean white paper.
_SAMPLE = 3000  # Pixels. More do not change the curve.
_DEGREE = 5  # Of the curve's polynomial: enough for gamma and an S-curve. It needs as many frames.
_FEWEST_FRINGE_PIXELS = 100  # With fewer, the levels are not all covered.
_ROUNDS = 10  # Of fitting the gains and the curve in turn.


def _rising(curve: np.ndarray) -> np.ndarray:
    curve = np.maximum.accumulate(curve)
    return (curve - curve[0]) / (curve[-1] - curve[0])


def response_from_ramp(frames: Sequence[np.ndarray]) -> np.ndarray:
    """(n,) from 0 to 1, from pictures of a still scene under n evenly spaced flat levels, black first."""
    if len(frames) < 3 or len({frame.shape for frame in frames}) > 1:
        raise InputError("a ramp is 3 or more pictures of one size, from black to white")
    stack = np.array([as_grey(frame)[::4, ::4].ravel() for frame in frames])
    top, swing = np.iinfo(stack.dtype).max, stack[-1].astype(float) - stack[0]
    lit = (swing > max(_LEAST_SWING * np.quantile(swing, 0.99), _NOISE * top)) & (stack.max(axis=0) < SATURATED * top)
    if lit.sum() < _FEWEST_RAMP_PIXELS:
        raise InputError(
            "no part of the ramp's pictures brightens without saturating; they must run from black to white"
        )
    return _rising(stack[:, lit].mean(axis=1))


def response_from_fringes(
    stack: np.ndarray, sequence: PatternSequence, decoded: Decoded, corners: np.ndarray
) -> np.ndarray | None:
    """(33,) from 0 to 1, from the broad phase frames of a stack (n, h, w) among a board's `corners` (m, 2), or None.

    A pixel's frames are its own offset and gain times one curve of the levels that were shown. The two are fitted in
    turn.
    """
    inside = cv2.fillConvexPoly(np.zeros(stack.shape[1:], np.uint8), cv2.convexHull(corners.astype(np.int32)), (1,))
    pixels = np.flatnonzero((inside > 0) & (decoded.confidence >= np.quantile(decoded.confidence[inside > 0], _SUREST)))
    pixels = pixels[decoded.confidence.ravel()[pixels] > 0][:: max(1, len(pixels) // _SAMPLE)]
    frames, levels = [], []
    for axis, coordinates in (("columns", decoded.columns), ("rows", decoded.rows)):
        for block in sequence.phases(axis):  # type: ignore[arg-type]
            if coordinates is not None and block.length(sequence.extent(block.axis)) >= _MIN_PERIOD:
                frames += sequence.indices(block)
                levels += [sequence.levels(index, coordinates.ravel()[pixels]) for index in sequence.indices(block)]
    if len(frames) < _DEGREE or len(pixels) < _FEWEST_FRINGE_PIXELS:
        return None
    light = stack.reshape(len(stack), -1)[frames][:, pixels].astype(float)
    light -= light.mean(axis=0)
    terms = np.polynomial.chebyshev.chebvander(2 * np.array(levels) - 1, _DEGREE)[..., 1:]
    terms -= terms.mean(axis=0)
    weights = np.eye(_DEGREE)[0]
    for _ in range(_ROUNDS):
        shown = terms @ weights
        gains = (shown * light).sum(axis=0) / (shown**2).sum(axis=0)
        weights = np.linalg.lstsq((terms * gains[:, None]).reshape(-1, _DEGREE), light.ravel())[0]
    return _rising(np.polynomial.chebyshev.chebval(np.linspace(-1, 1, LEVELS), np.r_[0, weights]))
