"""Scores from confusion matrices. Rows are true classes, columns predicted ones, and points are pooled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MEASURES = ("precision", "recall", "f1", "iou")


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """(C, C) counts for two (N,) label arrays. Points that are unlabelled in either do not count."""
    known = (truth >= 0) & (predicted >= 0)
    cells = truth[known].astype(np.int64) * classes + predicted[known]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def scores(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """For (..., C, C) counts: each of `MEASURES` by class (..., C); `accuracy`, `mean_f1`, `mean_iou`, `micro_iou`.

    A score with nothing to divide by is NaN. Means leave out the classes that have no true points.
    """
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    true, predicted = confusion.sum(axis=-1), confusion.sum(axis=-2)
    present = true > 0
    with np.errstate(divide="ignore", invalid="ignore"):
        f1, iou = 2 * hits / (true + predicted), hits / (true + predicted - hits)
        accuracy = hits.sum(axis=-1) / true.sum(axis=-1)
        return {
            "precision": hits / predicted,
            "recall": hits / true,
            "f1": f1,
            "iou": iou,
            "accuracy": accuracy,
            "mean_f1": f1.sum(axis=-1, where=present) / present.sum(axis=-1),
            "mean_iou": iou.sum(axis=-1, where=present) / present.sum(axis=-1),
            "micro_iou": accuracy / (2 - accuracy),
        }


def majority_confusion(confusion: np.ndarray) -> np.ndarray:
    """The (C, C) counts that calling every point the commonest class would give."""
    true = confusion.sum(axis=1)
    return np.outer(true, np.arange(len(true)) == true.argmax())


def intervals(by_plant: np.ndarray, draws: int = 2000) -> dict[str, np.ndarray]:
    """95% intervals (2, ...) of the pooled `scores`, by resampling the plants of (P, C, C) counts."""
    plants = len(by_plant)
    times = np.random.default_rng(0).multinomial(plants, np.full(plants, 1 / plants), draws)
    drawn = scores(np.tensordot(times, by_plant, 1))
    # A class that nobody has is NaN in every draw, which nanpercentile would warn about.
    return {
        name: np.where(
            np.isnan(values).all(axis=0),
            np.nan,
            np.nanpercentile(np.where(np.isnan(values).all(axis=0), 0, values), [2.5, 97.5], axis=0),
        )
        for name, values in drawn.items()
    }


def named_scores(values: dict[str, np.ndarray], classes: Sequence[str]) -> dict[str, Any]:
    """`scores` or `intervals` as flat plain data, with keys such as `stem_iou` and `accuracy`. NaN becomes None."""
    flat = {f"{name}_{key}": values[key][..., index] for index, name in enumerate(classes) for key in MEASURES}
    flat |= {key: value for key, value in values.items() if key not in MEASURES}
    return {key: None if np.isnan(value).any() else np.round(value, 5).tolist() for key, value in flat.items()}
