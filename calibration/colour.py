"""Gains that make the cameras' colours agree, from the board's paper."""

from collections.abc import Sequence

import numpy as np

from phytoscan.calibration.solving.observations import Sightings

_DARKEST = 0.02  # Of full scale. The ratios of darker paper are mostly noise.
_ROUNDS = 10  # Of reweighting, which turns least squares into least absolute differences.
_EXACT = 0.01  # A difference of logarithms, so 1%: closer agreement earns no more weight.


def colour_gains(sightings: Sightings, cameras: Sequence[str]) -> dict[str, tuple[float, float, float]]:
    """RGB factors by camera, with a geometric mean of one. Cameras never seen with another, unsaturated, get none.

    Matt paper has one colour from every side, so two cameras that see one pose differ only by their gains. Glare on a
    few views does no harm, because the fit minimises absolute differences.
    """
    colours = np.full((len(sightings), len(cameras), 3), np.nan)
    for pose, views in enumerate(sightings.values()):
        for camera, name in enumerate(cameras):
            if name in views and views[name].colour.min() > _DARKEST:
                colours[pose, camera] = np.log(views[name].colour)
    known = np.isfinite(colours[..., 0])
    known &= known.sum(axis=1, keepdims=True) > 1
    gains = np.exp([_agreeing_offsets(np.nan_to_num(colours[..., channel]), known) for channel in range(3)]).T
    return {
        name: (r, g, b) for name, (r, g, b), ok in zip(cameras, gains.tolist(), known.any(axis=0), strict=True) if ok
    }


def _agreeing_offsets(levels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(cameras,) to add to levels (poses, cameras) so that each pose's agree."""
    weights = known.astype(float)
    for _ in range(_ROUNDS):
        shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
        apart = levels - (shares * levels).sum(axis=1, keepdims=True)
        normal = np.diag(weights.sum(axis=0)) - weights.T @ shares
        offsets = -np.linalg.lstsq(normal, (weights * apart).sum(axis=0), rcond=1e-9)[0]
        weights = known / np.maximum(np.abs(apart + offsets - (shares @ offsets)[:, None]), _EXACT)
    return offsets
