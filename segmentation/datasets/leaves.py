"""The leaves of a labelled tomato, for the leaf augmentations and for scores by rank."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.errors import InputError, naming
from phytoscan.segmentation.datasets.dataset import Example

STEMWORK = SHOOT_CLASSES.index("stemwork")


@dataclass(frozen=True, eq=False)
class Leaves:
    """L leaves, lowest first.

    - `rank` (N,): each point's leaf, from 1; 0 for points of no leaf.
    - `base` (L, 3): where each leaves the stem, in mm.
    - `axis` (L, 3): the principal axis of its stemwork, unit and outward.
    """

    rank: np.ndarray
    base: np.ndarray
    axis: np.ndarray

    def __len__(self) -> int:
        return len(self.base)

    @property
    def azimuth(self) -> np.ndarray:
        """(L,) degrees, counter-clockwise from x seen from above."""
        return np.degrees(np.arctan2(self.axis[:, 1], self.axis[:, 0]))


_found: WeakKeyDictionary[Cloud, Leaves] = WeakKeyDictionary()


def find_leaves(example: Example, classes: tuple[str, ...]) -> Leaves:
    """Leaves from the cloud's own instance labels if it has them, and else from the cylinder model of its stemwork."""
    if classes != SHOOT_CLASSES:
        raise InputError(f"leaves can only be found with the tomato classes, not with {', '.join(classes)}")
    cloud = example.cloud
    if cloud not in _found:
        with naming(example.name):
            if cloud.instance is not None and (cloud.instance > 0).any():
                _found[cloud] = _from_instances(cloud.xyz, example.label, cloud.instance)
            else:
                _found[cloud] = _from_cylinders(cloud.xyz, example.label)
    return _found[cloud]


def _from_cylinders(xyz: np.ndarray, label: np.ndarray) -> Leaves:
    from phytoscan.traits.shoots.organs import find_architecture

    plant = find_architecture(xyz, label)
    base, axis = (np.reshape([getattr(leaf, name) for leaf in plant.leaves], (-1, 3)) for name in ("base", "axis"))
    return Leaves(np.maximum(plant.instance, 0), base, axis)


def _from_instances(xyz: np.ndarray, label: np.ndarray, instance: np.ndarray) -> Leaves:
    """A labelled leaf starts where it comes nearest to the main stem. Its number need not be its rank."""
    from phytoscan.segmentation.networks.papers.neighbours import nearest

    instance = np.where((label >= 0) & (label < STEMWORK), 0, instance)  # Soil and stick, whatever their numbers.
    stem = xyz[(label == STEMWORK) & (instance == 0)]
    if len(stem) == 0:
        raise InputError("no main stem: every stemwork point has a leaf number")
    stem = stem[:: len(stem) // 4096 + 1]
    numbers, number = np.unique(np.maximum(instance, 0), return_inverse=True)
    bases, axes = [], []
    for leaf in range(1, len(numbers)):
        rows = np.flatnonzero(number == leaf)
        stemwork = rows[label[rows] == STEMWORK]
        points = xyz[stemwork if len(stemwork) >= 3 else rows].astype(float)
        gaps = np.sqrt(nearest(stem, points, 1)[1][:, 0])
        # A leaf may brush the stem further up, so of the points that touch it the lowest are taken.
        touching = points[gaps <= gaps.min() + 2]
        base = touching[touching[:, 2] <= touching[:, 2].min() + 10].mean(axis=0)
        centred = points - points.mean(axis=0)
        axis = np.linalg.eigh(centred.T @ centred)[1][:, 2]
        bases.append(base)
        axes.append(axis if axis @ (points.mean(axis=0) - base) >= 0 else -axis)
    order = np.argsort([base[2] for base in bases])
    ranks = np.concatenate([[0], np.argsort(order) + 1]).astype(np.int32)
    return Leaves(ranks[number], np.reshape(bases, (-1, 3))[order], np.reshape(axes, (-1, 3))[order])
