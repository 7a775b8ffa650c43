"""OpenCV's distortion coefficients for a lens that another program describes by another formula."""

import numpy as np

from phytoscan.core.camera import distort
from phytoscan.core.errors import InputError

MAX_FIT_ERROR_PX = 0.1
_EXACT_PX = 0.01  # A fit as close as this needs no more coefficients.


def fit_distortion(ideal: np.ndarray, seen: np.ndarray, focal_px: float) -> np.ndarray:
    """The 5, 8 or 12 coefficients that take normalised points `ideal` (2, N) to `seen` (2, N), or a refusal."""
    linear = [(np.array(distort(ideal[0], ideal[1], k)) - ideal).ravel() for k in np.eye(12)]
    # Multiplying through by the denominator makes the rational model linear too.
    denominator = [(-seen * (ideal**2).sum(axis=0) ** power).ravel() for power in (1, 2, 3)]
    terms = np.column_stack([*linear[:5], *denominator, *linear[8:]])
    fits = []
    for count in (5, 8, 12):
        k = np.linalg.lstsq(terms[:, :count], (seen - ideal).ravel(), rcond=None)[0]
        error = focal_px * float(np.abs(distort(ideal[0], ideal[1], np.pad(k, (0, 12 - count))) - seen).max())
        if error < _EXACT_PX:
            return k
        fits.append((error, k))
    error, k = min(fits, key=lambda fit: fit[0])
    if not error <= MAX_FIT_ERROR_PX:
        raise InputError(f"OpenCV's lens model misses this lens by {error:.2f} pixels. Undistort its pictures first")
    return k
