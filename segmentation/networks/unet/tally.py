"""The organ outputs of several looks at one cloud, pooled on the first look's voxels."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from phytoscan.core.crops import GROWTH_FORMS
from phytoscan.segmentation.networks.unet.grouping import group_votes
from phytoscan.segmentation.networks.unet.organs import COLUMNS, Organ, Votes
from phytoscan.segmentation.networks.unet.voxels import Voxels
from phytoscan.segmentation.prediction import Prediction


@dataclass(frozen=True, eq=False)
class Look:
    """`outputs` (V, 32) for the first look's voxels, from a look at the cloud turned by the (3, 3) `matrix`."""

    outputs: np.ndarray
    matrix: np.ndarray


def tally(
    probabilities: np.ndarray,
    voxel: np.ndarray,
    first: Voxels,
    looks: list[Look],
    organs: Collection[Organ],
    blade_classes: Collection[int],
) -> Prediction:
    """The organs of N points with class `probabilities` (N, C), each in its `voxel` (N,) of the `first` look."""
    outputs = [look.outputs for look in looks]
    mean = np.mean(outputs, axis=0) if len(outputs) > 1 else outputs[0]
    turns = [(looks[0].matrix @ np.linalg.inv(look.matrix)).astype(np.float32) for look in looks]

    form = None
    if "form" in organs:
        form = GROWTH_FORMS[int(softmax(mean[:, COLUMNS["form"]], axis=1).sum(axis=0).argmax())]

    def numbers(organ: Organ, candidates: np.ndarray | bool) -> np.ndarray:
        members = (Votes.read(mean, organ).member > 0) & candidates
        votes = _pooled([Votes.read(one, organ) for one in outputs], turns, first.places)
        return group_votes(votes, members, first.places, first.levels[0].around)[voxel]

    blade = leaf = main_stem = None
    if "blade" in organs:
        foliage = np.isin(probabilities.argmax(axis=1), list(blade_classes))
        blade = numbers("blade", np.bincount(voxel[foliage], minlength=len(mean)) > 0) * foliage
    if "leaf" in organs:
        leaf = numbers("leaf", True)
    if "main_stem" in organs:
        main_stem = expit(mean[:, COLUMNS["main_stem"].start])[voxel]
    return Prediction(probabilities, blade, leaf, main_stem, form)


def _pooled(votes: list[Votes], turns: list[np.ndarray], places: np.ndarray) -> np.ndarray:
    """One table of votes. Centres are averaged; each look's code means something to it alone, so all are kept."""
    offsets = [one.offset * np.exp(one.log_reach)[:, None] @ turn.T for one, turn in zip(votes, turns, strict=True)]
    columns = [
        places + np.mean(offsets, axis=0),
        np.mean([one.log_reach for one in votes], axis=0),
        np.mean([one.log_size for one in votes], axis=0),
        *(one.code / len(votes) ** 0.5 for one in votes),
    ]
    return np.column_stack(columns)
