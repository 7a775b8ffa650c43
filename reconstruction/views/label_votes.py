"""Labels for a cloud, by a vote among annotated pictures."""

from collections.abc import Sequence

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.spatial.sampling import search_tree, spacing
from phytoscan.reconstruction.views.visibility import sample_views

BACKGROUND = 0  # Its code in a class picture, in which unlabelled is 1 and class c is c + 2.

# Annotators leave outlines unlabelled, and a thin stem is largely outline, so that vote counts for less.
_UNLABELLED_WEIGHT = 0.4
_LEAST_VOTED_SHARE = 0.5  # Of the visible points. With fewer, the pictures show another plant or other cameras.
_FILL_WITHIN = 4  # Point spacings from a hidden point to the one whose label it takes.
_LEAST_SPACING = 1e-3  # mm, for a cloud of repeated points.


def vote_labels(
    cloud: Cloud, cameras: Sequence[Camera], pictures: Sequence[np.ndarray], classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """(N,) each point's class and (N,) its share of the votes, from an (h, w) uint8 class picture for each camera."""
    if not len(cloud):
        raise InputError("the cloud has no points to label")
    pitch = float(cloud.meta.get("voxel") or max(spacing(cloud.xyz), _LEAST_SPACING))
    seen = sample_views(cloud.xyz, cloud.normals, cameras, pictures, pitch)
    ballots = seen.view_colours[..., 0] * seen.visible
    votes = np.column_stack([np.count_nonzero(ballots == code, axis=1) for code in range(1, classes + 2)])
    total = votes.sum(axis=1)
    if np.count_nonzero(total) < _LEAST_VOTED_SHARE * np.count_nonzero(seen.visible.any(axis=1)) or not total.any():
        raise InputError("most of the cloud falls on the annotations' background: is it this plant, in these cameras?")
    winner = np.argmax(votes * np.array([_UNLABELLED_WEIGHT] + [1.0] * classes), axis=1)
    confidence = np.take_along_axis(votes, winner[:, None], axis=1)[:, 0] / np.maximum(total, 1)
    label = winner - 1
    voted, hidden = np.flatnonzero(total), np.flatnonzero(total == 0)
    nearest = search_tree(cloud.xyz[voted]).query(cloud.xyz[hidden], distance_upper_bound=_FILL_WITHIN * pitch)[1]
    label[hidden] = np.append(label[voted], UNLABELLED)[nearest]
    return label, confidence
