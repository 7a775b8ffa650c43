"""The leaves of a labelled shoot, for `segment`, the leaf augmentations and the scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import SHOOT, SOIL, STEMWORK, STICK
from phytoscan.core.errors import InputError, naming
from phytoscan.core.geometry import unit
from phytoscan.core.spatial.sampling import principal_axes, search_tree, span
from phytoscan.segmentation.datasets.dataset import Example
from phytoscan.segmentation.datasets.roles import anatomy_for, relabelled, standard_labels, with_standard_classes

# A labelled leaf's base is the mean of its points that are nearest to the stem, within the first of these, and lowest,
# within the second. Both are shares of the plant's span: 2 mm and 10 mm on a tomato of 600 mm.
_TOUCHING, _LOWEST = 1 / 300, 1 / 60
_CUT_END = 0.005  # The share of a found leaf's points, nearest to the stem, whose mean is its base.
_LEAST_STALK_POINTS = 3  # A leaf with fewer points of stemwork starts at its blade.
# A stalk that ends within this share of its leaf's reach is too short or upright to show which way the leaf points.
_SHORT_STALK = 0.5
_REACH_QUANTILE = 0.98  # Leaves out a leaf's stray points.


@dataclass(frozen=True, eq=False)
class Leaves:
    """L leaves, lowest first.

    - `rank` (N,): each point's leaf, from 1; 0 for points of no leaf.
    - `base` (L, 3): where each leaves the stem, in mm.
    - `axis` (L, 3): unit and outward: the principal axis of its stemwork, or the way to its middle if that is short.
    - `reach` (L,): the straight distance from its base to its far end, in mm.
    """

    rank: np.ndarray
    base: np.ndarray
    axis: np.ndarray
    reach: np.ndarray

    def __len__(self) -> int:
        return len(self.base)

    @property
    def azimuth(self) -> np.ndarray:
        """(L,) degrees, counter-clockwise from x seen from above."""
        return np.degrees(np.arctan2(self.axis[:, 1], self.axis[:, 0]))


_found: WeakKeyDictionary[Cloud, Leaves] = WeakKeyDictionary()


def find_leaves(example: Example, classes: tuple[str, ...], roles: Mapping[str, str] | None = None) -> Leaves:
    """Leaves from the cloud's own leaf numbers if it has them, and else from its classes and any blade numbers."""
    anatomy, standard = standard_labels(classes, roles or {})
    if not anatomy.has_leaves:
        raise InputError(f"a plant with the classes {', '.join(classes)} has no leaves")
    cloud = example.cloud
    if cloud not in _found:
        with naming(example.name):
            label = relabelled(example.label, standard)
            if cloud.instance is not None and (cloud.instance > 0).any():
                rank, base = _from_instances(cloud.xyz, label, cloud.instance)
            else:
                rank, base = _from_organs(cloud.xyz, label, cloud.blade)
        _found[cloud] = Leaves(rank, base, *_axes_and_reaches(cloud.xyz, label, rank, base))
    return _found[cloud]


def with_leaf_numbers(labelled: Cloud, roles: Mapping[str, str]) -> Cloud:
    """A cloud that a model has labelled, with each point's leaf rank as `instance`, and with `blade` if it had none.

    Its labels stay as they are. Ranks are -1, unknown, if its classes and their `roles` are not a shoot's.
    """
    if anatomy_for(labelled.meta["classes"], roles) != SHOOT:
        return replace(labelled, instance=np.full(len(labelled), UNLABELLED))
    from phytoscan.traits.measurement import number_leaves

    numbered = number_leaves(with_standard_classes(replace(labelled, meta=labelled.meta | {"roles": roles})))
    return replace(labelled, instance=numbered.instance, blade=numbered.blade)


def _axes_and_reaches(
    xyz: np.ndarray, label: np.ndarray, rank: np.ndarray, bases: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    axes, reaches = np.tile([0.0, 0.0, 1.0], (len(bases), 1)), np.zeros(len(bases))
    for leaf in np.unique(rank[rank > 0]) - 1:
        rows = np.flatnonzero(rank == leaf + 1)
        offsets, on_stalk = xyz[rows] - bases[leaf], label[rows] == STEMWORK
        distances = np.linalg.norm(offsets, axis=1)
        reaches[leaf] = np.quantile(distances, _REACH_QUANTILE)
        if on_stalk.sum() >= _LEAST_STALK_POINTS and distances[on_stalk].max() > _SHORT_STALK * reaches[leaf]:
            middle, _, (widest, *_) = principal_axes(offsets[on_stalk])
            axes[leaf] = widest if widest @ middle >= 0 else -widest
        elif offsets.mean(axis=0).any():
            axes[leaf] = unit(offsets.mean(axis=0))
    return axes, reaches


def _from_organs(xyz: np.ndarray, label: np.ndarray, blade: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The leaves that `traits` would measure."""
    from phytoscan.traits.shoots.organs import find_architecture

    plant = find_architecture(xyz, label, blade)
    rank, bases = np.maximum(plant.instance, 0), []
    for number, leaf in enumerate(plant.leaves, 1):
        # A leaf's points start a little off the stem. Its cut end is what must meet the stump of the leaf it replaces.
        points = xyz[rank == number]
        nearest = np.argsort(np.linalg.norm(points - leaf.base, axis=1))[: 1 + int(_CUT_END * len(points))]
        bases.append(points[nearest].mean(axis=0, dtype=float) if len(points) else leaf.base)
    return rank, np.reshape(bases, (-1, 3))


def _from_instances(xyz: np.ndarray, label: np.ndarray, instance: np.ndarray) -> tuple[np.ndarray, ...]:
    """A labelled leaf starts where it comes nearest to the main stem. Its number need not be its rank."""
    instance = np.where((label == SOIL) | (label == STICK), 0, np.maximum(instance, 0))
    stem = xyz[(label == STEMWORK) & (instance == 0)]
    if len(stem) == 0:
        raise InputError("no main stem: every stemwork point has a leaf number")
    tree, size = search_tree(stem), span(xyz)
    numbers, number = np.unique(instance, return_inverse=True)
    bases = []
    for leaf in range(1, len(numbers)):
        rows = np.flatnonzero(number == leaf)
        stalk = rows[label[rows] == STEMWORK]
        points = xyz[stalk if len(stalk) >= _LEAST_STALK_POINTS else rows].astype(float)
        gaps = tree.query(points)[0]
        # A leaf may brush the stem further up, so of the points that touch it the lowest are taken.
        touching = points[gaps <= gaps.min() + _TOUCHING * size]
        bases.append(touching[touching[:, 2] <= touching[:, 2].min() + _LOWEST * size].mean(axis=0))
    order = np.argsort([base[2] for base in bases])
    ranks = np.concatenate([[0], np.argsort(order) + 1]).astype(np.int32)
    return ranks[number], np.reshape(bases, (-1, 3))[order]
