"""Scores from confusion matrices. Rows are true classes, columns predicted ones, and points are pooled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MEASURES = ("precision", "recall", "f1", "iou")
RESAMPLINGS = 2000  # Fixes the ends of a 95% interval to a few percent of its width.


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """(C, C) counts for two (N,) label arrays. Points that are unlabelled in either do not count."""
    known = (truth >= 0) & (predicted >= 0)
    cells = truth[known].astype(np.int64) * classes + predicted[known]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def scores(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """For (..., C, C) counts: each of `MEASURES` by class (..., C); `accuracy`, `mean_f1`, `mean_iou`, `micro_iou`.

    A score with nothing to divide by is NaN. Means leave out the classes that have no true points. One more
    column may count the points that were given no class.
    """
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    true, predicted = confusion.sum(axis=-1), confusion.sum(axis=-2)[..., : hits.shape[-1]]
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
            "micro_iou": hits.sum(axis=-1) / (true + predicted - hits).sum(axis=-1),
        }


def majority_confusion(confusion: np.ndarray) -> np.ndarray:
    """The (C, C) counts that calling every point the commonest class would give."""
    true = confusion.sum(axis=1)
    return np.outer(true, np.arange(len(true)) == true.argmax())


def resamplings(count: int, seed: int = 0) -> np.ndarray:
    """(RESAMPLINGS, count): how often each of `count` plants or runs is picked, in draws with replacement."""
    return np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), RESAMPLINGS)


def interval(values: np.ndarray) -> np.ndarray:
    """(2,) the middle 95% of a score's values (D,) in resamplings. NaN if it is NaN in all, as for an absent class."""
    known = values[~np.isnan(values)]
    return np.percentile(known, [2.5, 97.5]) if len(known) else np.full(2, np.nan)


def named_scores(values: dict[str, np.ndarray], classes: Sequence[str]) -> dict[str, np.ndarray]:
    """`scores` with a key for each class and measure, such as `stem_iou`, beside those such as `accuracy`."""
    flat = {f"{name}_{key}": values[key][..., index] for index, name in enumerate(classes) for key in MEASURES}
    return flat | {key: value for key, value in values.items() if key not in MEASURES}


def plain(values: dict[str, np.ndarray]) -> dict[str, Any]:
    """Scores as rounded numbers or lists of them. NaN becomes None."""
    return {key: None if np.isnan(value).any() else np.round(value, 5).tolist() for key, value in values.items()}
