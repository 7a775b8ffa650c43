"""A stick stands beside a stem. One that stands in for the stem is the stem."""

import numpy as np

from phytoscan.core.crops import FOLIAGE, STEMWORK, STICK
from phytoscan.segmentation.prediction import Prediction

BANDS = 40  # Slices of the plant's height.
LEAST_COMPANY = 0.4  # Of the slices that a real stick passes through, this share also holds the main stem.
FEWEST_POINTS = 0.1  # A slice holds the stem if it has this many of its points for each of the stick's.


def without_false_stick(xyz: np.ndarray, said: Prediction) -> Prediction:
    """For a shoot's points (N, 3). A bare, straight stem looks like a stick to a network that sees little of it."""
    label = said.probabilities.argmax(axis=1)
    stick, plant = label == STICK, label >= STEMWORK
    if said.main_stem is None or not stick.any() or not (label == FOLIAGE).any():
        return said
    low, high = xyz[stick, 2].min(), xyz[plant, 2].max()
    if high <= low:
        return said
    stem = (label == STEMWORK) & (said.main_stem > 0.5)
    of_stick, of_stem = (np.histogram(xyz[which, 2], BANDS, (low, high))[0] for which in (stick, stem))
    alone = of_stem < FEWEST_POINTS * of_stick
    if np.count_nonzero(alone) <= (1 - LEAST_COMPANY) * np.count_nonzero(of_stick) or of_stick.sum() < stick.sum() / 2:
        return said
    probabilities, below_top = said.probabilities.copy(), xyz[:, 2] <= high
    probabilities[below_top, STEMWORK] += probabilities[below_top, STICK]
    probabilities[below_top, STICK] = 0
    return said._replace(probabilities=probabilities, main_stem=np.maximum(said.main_stem, stick & below_top))
