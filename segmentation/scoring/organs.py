"""Scores for numbered organs: single blades, or whole leaves. Which number an organ has does not matter."""

import numpy as np

# The name under which each of a cloud's arrays of numbers is scored.
ORGANS = {"single_blade": "blade", "whole_leaf": "instance"}
ORGAN_MEASURES = ("precision", "recall", "f1", "coverage")

# An organ is found if one overlaps it with more IoU than this. Above a half, no two can.
FOUND_IOU = 0.5

# The places in `organ_counts`.
HITS, TRUE, REPORTED, COVERED, CLOUDS = range(5)


def organ_counts(true: np.ndarray, found: np.ndarray) -> np.ndarray:
    """(5,) counts that add up over clouds, from two (N,) arrays of numbers in which 0 is no organ.

    They are the organs found, the true ones, the reported ones, the mean over the true organs' points of their
    organ's best IoU, and 1 if there is any true organ. Points whose true number is -1, unknown, do not count.
    """
    known = true >= 0
    true_numbers, true_index, true_sizes = np.unique(true[known], return_inverse=True, return_counts=True)
    found_numbers, found_index, found_sizes = np.unique(found[known], return_inverse=True, return_counts=True)
    pairs, shared = np.unique(true_index * len(found_numbers) + found_index, return_counts=True)
    ours, theirs = np.divmod(pairs, max(len(found_numbers), 1))
    iou = shared / (true_sizes[ours] + found_sizes[theirs] - shared) * (found_numbers[theirs] > 0)
    best = np.zeros(len(true_numbers))
    np.maximum.at(best, ours, iou)
    best, sizes = best[true_numbers > 0], true_sizes[true_numbers > 0]
    covered = best @ sizes / max(sizes.sum(), 1)
    return np.array([(best > FOUND_IOU).sum(), len(best), (found_numbers > 0).sum(), covered, len(best) > 0], float)


def organ_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Each of `ORGAN_MEASURES` (...) for summed `organ_counts` (..., 5). All are NaN where there is no organ."""
    hits, true, reported, covered, clouds = np.moveaxis(counts, -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "precision": hits / np.maximum(reported, true > 0),
            "recall": hits / true,
            "f1": 2 * hits / (true + reported),
            "coverage": covered / clouds,
        }
