"""How well a model labels the clouds of a dataset."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import SHOOT
from phytoscan.core.errors import InputError, naming
from phytoscan.segmentation.datasets.dataset import Dataset, Example
from phytoscan.segmentation.datasets.leaves import find_leaves, with_leaf_numbers
from phytoscan.segmentation.datasets.roles import anatomy_for, model_roles, relabelled, standard_labels
from phytoscan.segmentation.model import Model, segment_cloud
from phytoscan.segmentation.scoring.organs import ORGANS, organ_counts, organ_scores
from phytoscan.segmentation.scoring.scores import (
    confusion_matrix,
    interval,
    majority_confusion,
    named_scores,
    plain,
    resamplings,
    scores,
)

log = logging.getLogger(__name__)

Key = TypeVar("Key")

LEAST_PLANTS_FOR_INTERVALS = 3


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Counts that add up over clouds, plants and folds.

    - `by_plant`: (C, C) confusion matrices. If the model left points unlabelled, one more column counts those.
    - `by_rank`: the same by leaf rank, where rank 0 is every point of no leaf.
    - `organs`: for each name in `ORGANS` that the dataset has numbers for, the `organ_counts` of each plant.
    - `cultivars`: each plant's.
    """

    classes: tuple[str, ...]
    by_plant: dict[str, np.ndarray]
    by_rank: dict[int, np.ndarray]
    organs: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    cultivars: dict[str, str] = field(default_factory=dict)

    @property
    def confusion(self) -> np.ndarray:
        return np.sum(list(self.by_plant.values()), axis=0)

    def scores(self, confusion: np.ndarray | None = None) -> dict[str, Any]:
        """Scores by name, such as `stem_iou`, `accuracy` or `single_blade_f1`, of all plants or of one matrix."""
        if confusion is not None:
            return plain(named_scores(scores(confusion), self.classes))
        return plain(self.resampled(np.ones(len(self.by_plant))))

    def resampled(self, times: np.ndarray) -> dict[str, np.ndarray]:
        """Each score (...) if the plants, in the order of their names, were counted `times` (..., P) times each."""
        plants = sorted(self.by_plant)
        found = named_scores(scores(np.tensordot(times, [self.by_plant[name] for name in plants], 1)), self.classes)
        for organ, by_plant in self.organs.items():
            counts = times @ np.array([by_plant.get(name, np.zeros(5)) for name in plants])
            found |= {f"{organ}_{measure}": values for measure, values in organ_scores(counts).items()}
        return found

    def majority(self) -> dict[str, Any]:
        """What calling every point the commonest class would score."""
        return self.scores(majority_confusion(self.confusion))

    def intervals(self) -> dict[str, Any]:
        """95% intervals of `scores` from resampling the plants. Empty with fewer than three."""
        if len(self.by_plant) < LEAST_PLANTS_FOR_INTERVALS:
            return {}
        drawn = self.resampled(resamplings(len(self.by_plant)))
        return plain({name: interval(values) for name, values in drawn.items()})

    def of_plants(self, plants: Collection[str]) -> "Evaluation":
        """These plants' part, without the matrices by rank."""
        organs = {
            organ: {plant: counts[plant] for plant in plants if plant in counts}
            for organ, counts in self.organs.items()
        }
        return replace(self, by_plant={plant: self.by_plant[plant] for plant in plants}, by_rank={}, organs=organs)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Evaluation":
        def arrays(table: dict[str, Any]) -> dict[str, np.ndarray]:
            return {key: np.array(counts) for key, counts in table.items()}

        by_rank = {int(rank): matrix for rank, matrix in arrays(data["by_rank"]).items()}
        organs = {organ: arrays(counts) for organ, counts in data.get("organs", {}).items()}
        return cls(tuple(data["classes"]), arrays(data["by_plant"]), by_rank, organs, data.get("cultivars", {}))


def pooled(parts: Sequence[Evaluation]) -> Evaluation:
    """The sum of several evaluations: of clouds, folds or seeds."""
    names = [organ for organ in ORGANS if any(organ in part.organs for part in parts)]
    return Evaluation(
        parts[0].classes,
        _summed(part.by_plant for part in parts),
        _summed(part.by_rank for part in parts),
        {organ: _summed(part.organs.get(organ, {}) for part in parts) for organ in names},
        {plant: cultivar for part in parts for plant, cultivar in part.cultivars.items()},
    )


def _summed(tables: Iterable[Mapping[Key, np.ndarray]]) -> dict[Key, np.ndarray]:
    """The sum for each key. If any matrix has a column of unlabelled points, all get one."""
    items = [item for table in tables for item in table.items()]
    width = max((counts.shape[-1] for _, counts in items), default=0)
    total: dict[Key, np.ndarray] = {}
    for key, counts in items:
        total.setdefault(key, np.zeros((*counts.shape[:-1], width), counts.dtype))[..., : counts.shape[-1]] += counts
    return total


def score_model(
    model: Model, dataset: Dataset, points: int | None = None, ranks: bool = True, organs: bool = True
) -> Evaluation:
    """Label every cloud and compare. With `points`, each cloud is first thinned to that many, as the papers do.

    `ranks` adds class scores by leaf rank. `organs` adds scores of the blades and leaves that `segment` would give,
    on the clouds that have true ones.
    """
    classes, from_dataset, from_model = _shared_classes(model, dataset)
    parts = []
    for example in dataset:
        total = len(example.cloud)
        rows = np.random.default_rng(3).choice(total, points, False) if points and points < total else slice(None)
        cloud = example.cloud.select(rows)
        with naming(example.name):
            labelled = segment_cloud(cloud, model)
            truth = relabelled(example.label[rows], from_dataset)
        predicted = relabelled(np.asarray(labelled.label), from_model)
        by_rank = {}
        if ranks and (rank := _true_ranks(example, dataset)) is not None:
            for number in np.unique(rank[rows]).tolist():
                own = rank[rows] == number
                by_rank[number] = _confusion(truth[own], predicted[own], len(classes))
        by_plant = {example.plant: _confusion(truth, predicted, len(classes))}
        found = _organ_counts(cloud, labelled, model) if organs else {}
        by_organ = {organ: {example.plant: counts} for organ, counts in found.items()}
        parts.append(Evaluation(classes, by_plant, by_rank, by_organ, {example.plant: example.cultivar}))
    return pooled(parts)


def _shared_classes(model: Model, dataset: Dataset) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """The classes in which to compare, and the one for each class of the dataset and of the model."""
    classes, roles = dataset.classes, model_roles(model)
    if sorted(model.classes) == sorted(classes):
        return classes, np.arange(len(classes)), np.array([classes.index(name) for name in model.classes])
    anatomy = anatomy_for(model.classes, roles)
    if anatomy is None or anatomy != anatomy_for(classes, dataset.roles):
        raise InputError(
            f"the model's classes ({', '.join(model.classes)}) are not the dataset's ({', '.join(classes)}). "
            "If both have a stem and leaves, say which with --roles"
        )
    return anatomy.classes, standard_labels(classes, dataset.roles)[1], standard_labels(model.classes, roles)[1]


def _confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """A point that the model leaves unlabelled is a miss, in a column of its own."""
    matrix = confusion_matrix(truth, np.where(predicted < 0, classes, predicted), classes + 1)[:classes]
    return matrix if matrix[:, classes].any() else matrix[:, :classes]


def _true_ranks(example: Example, dataset: Dataset) -> np.ndarray | None:
    if anatomy_for(dataset.classes, dataset.roles) == SHOOT:
        try:
            return find_leaves(example, dataset.classes, dataset.roles).rank
        except InputError as error:
            log.info("%s. It is left out of the scores by leaf rank.", error)
    return None


def _organ_counts(truth: Cloud, labelled: Cloud, model: Model) -> dict[str, np.ndarray]:
    wanted = {organ: array for organ, array in ORGANS.items() if np.max(truth.arrays().get(array, 0)) > 0}
    if not wanted or (labelled.blade is None and anatomy_for(model.classes, model_roles(model)) != SHOOT):
        return {}
    found = with_leaf_numbers(labelled, model_roles(model))
    nothing = np.zeros(len(truth), int)
    return {
        organ: organ_counts(truth.arrays()[array], found.arrays().get(array, nothing))
        for organ, array in wanted.items()
    }


def seen_plants(model: Model, dataset: Dataset) -> set[str]:
    """The plants that have a cloud on which the model, or the one it started from, was trained or validated."""
    seen = set(model.record.get("data", {}).get("seen", ()))
    return {example.plant for example in dataset if example.fingerprint in seen}
