"""Which clouds a model would learn most from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phytoscan.core.cloud import Cloud

# A handful of stray points is always doubtful. Each class counts as this share of the cloud larger, and sure there.
_STRAY_SHARE = 1 / 200
# In a profile, 0.3 stands for a third more size, a sixth more in the root of a class's share, or 6% more doubt.
_SHARE_WEIGHT, _DOUBT_WEIGHT = 2, 5
# What choosing a cloud takes from the worth of its plant's other clouds, and at most from clouds like it.
_SAME_PLANT_LOSS, _LIKENESS_LOSS = 1 / 2, 1 / 3


class Doubt(NamedTuple):
    """`by_class` (C,): the expected share of wrong labels among each class's points. `overall` is their mean.

    `profile` places the cloud among others: its size, its classes' shares and those doubts.
    """

    overall: float
    by_class: np.ndarray
    profile: np.ndarray


def measure_doubt(cloud: Cloud, classes: int) -> Doubt:
    """The doubt in a segmented cloud. Each class counts alike, so thin stems are not lost among the leaves."""
    assert cloud.label is not None and cloud.confidence is not None
    known = cloud.label >= 0
    counts = np.bincount(cloud.label[known], minlength=classes)
    errors = np.bincount(cloud.label[known], 1 - cloud.confidence[known], classes)
    by_class = errors / (counts + _STRAY_SHARE * counts.sum())
    size = np.log(np.ptp(cloud.xyz[known], axis=0) + 1)
    profile = np.r_[size[2], size[:2].mean(), _SHARE_WEIGHT * np.sqrt(counts / counts.sum()), _DOUBT_WEIGHT * by_class]
    return Doubt(float(by_class.mean()), by_class, profile)


def rank_by_doubt(doubts: Sequence[Doubt], plants: Sequence[str], likeness: float = 0.3) -> list[int]:
    """Indices, the most useful first: the most doubtful cloud that is not much like one chosen before it.

    Each choice halves the worth of its plant's other clouds, and takes up to a third from clouds whose profiles lie
    within about `likeness` of its own.
    """
    worth, profiles = np.array([doubt.overall for doubt in doubts]), np.array([doubt.profile for doubt in doubts])
    names, nearest, left, order = np.array(plants), np.zeros(len(worth)), np.ones(len(worth), bool), []
    while left.any():
        best = int(np.where(left, worth * (1 - _LIKENESS_LOSS * nearest), -1).argmax())
        nearest = np.maximum(nearest, np.exp(-np.square((profiles - profiles[best]) / likeness).sum(axis=1)))
        worth[names == names[best]] *= 1 - _SAME_PLANT_LOSS
        left[best] = False
        order.append(best)
    return order
