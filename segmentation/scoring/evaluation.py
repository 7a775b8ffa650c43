"""How well a model labels the clouds of a dataset."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.errors import InputError, naming
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.datasets.leaves import find_leaves
from phytoscan.segmentation.model import Model, segment_cloud
from phytoscan.segmentation.scoring.scores import confusion_matrix, intervals, majority_confusion, named_scores, scores

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """(C, C) confusion matrices by plant, and by leaf rank, where rank 0 is every point of no leaf."""

    classes: tuple[str, ...]
    by_plant: dict[str, np.ndarray]
    by_rank: dict[int, np.ndarray]

    @property
    def confusion(self) -> np.ndarray:
        return np.sum(list(self.by_plant.values()), axis=0)

    def scores(self, confusion: np.ndarray | None = None) -> dict[str, Any]:
        """Scores by name, such as `stem_iou` or `accuracy`, of all points or of one matrix."""
        return named_scores(scores(self.confusion if confusion is None else confusion), self.classes)

    def majority(self) -> dict[str, Any]:
        """What calling every point the commonest class would score."""
        return self.scores(majority_confusion(self.confusion))

    def intervals(self) -> dict[str, Any]:
        """95% intervals of `scores` from resampling the plants. Empty with fewer than three."""
        matrices = np.array(list(self.by_plant.values()))
        return named_scores(intervals(matrices), self.classes) if len(matrices) >= 3 else {}

    def to_dict(self) -> dict[str, Any]:
        return {"classes": self.classes, "by_plant": self.by_plant, "by_rank": self.by_rank}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Evaluation":
        by_plant = {plant: np.array(matrix) for plant, matrix in data["by_plant"].items()}
        return cls(tuple(data["classes"]), by_plant, {int(rank): np.array(m) for rank, m in data["by_rank"].items()})


def pooled(parts: Sequence[Evaluation]) -> Evaluation:
    """The sum of several evaluations: of clouds, folds or seeds."""
    total = Evaluation(parts[0].classes, {}, {})
    for part in parts:
        for plant, matrix in part.by_plant.items():
            total.by_plant[plant] = total.by_plant.get(plant, 0) + matrix
        for rank, matrix in part.by_rank.items():
            total.by_rank[rank] = total.by_rank.get(rank, 0) + matrix
    return total


def score_model(model: Model, dataset: Dataset, points: int | None = None, ranks: bool = True) -> Evaluation:
    """Label every cloud and compare. With `points`, each cloud is first thinned to that many, as the papers do."""
    if model.classes != dataset.classes:
        theirs, ours = (", ".join(side.classes) for side in (model, dataset))
        raise InputError(f"the model's classes ({theirs}) are not the dataset's ({ours})")
    parts, count = [], len(model.classes)
    for example in dataset:
        total = len(example.cloud)
        rows = np.random.default_rng(3).choice(total, points, False) if points and points < total else slice(None)
        with naming(example.name):
            truth, predicted = example.label[rows], np.asarray(segment_cloud(example.cloud.select(rows), model).label)
        by_rank = {}
        if ranks and dataset.classes == SHOOT_CLASSES:
            try:
                rank = find_leaves(example, dataset.classes).rank[rows]
                by_rank = {
                    int(r): confusion_matrix(truth[rank == r], predicted[rank == r], count) for r in np.unique(rank)
                }
            except InputError as error:
                log.info("%s. It is left out of the scores by leaf rank.", error)
        parts.append(Evaluation(model.classes, {example.plant: confusion_matrix(truth, predicted, count)}, by_rank))
    return pooled(parts)


def seen_plants(model: Model, dataset: Dataset) -> set[str]:
    """The plants that have a cloud on which the model, or the one it started from, was trained or validated."""
    seen = set(model.record.get("data", {}).get("seen", ()))
    return {example.plant for example in dataset if example.fingerprint in seen}
