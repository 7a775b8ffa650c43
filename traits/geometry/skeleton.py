"""A plant's stalks as a tree of cylinders."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Skeleton:
    """A rooted tree of K points, parents before children; each point and its parent bound a cylinder.

    - `points` (K, 3) and `radii` (K,) in mm; `parents` (K,), -1 at the root.
    - `orders` (K,): 0 on the main stem, 1 on petioles and rachises, 2 on their branches, and so on.
    - `leaves` (K,): the rank of the leaf, or 0. `bridged` (K,): no data lies between the point and its parent.
    """

    points: np.ndarray
    radii: np.ndarray
    parents: np.ndarray
    orders: np.ndarray
    leaves: np.ndarray
    bridged: np.ndarray
