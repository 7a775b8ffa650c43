"""The frame in which plants are shown to a network, and samples of their points."""

from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import Cloud

# A rosette or a lone leaf has next to no height, and dividing by it would blow the plant up. Share of its size.
_LEAST_HEIGHT = 0.01


def bounds(xyz: np.ndarray) -> np.ndarray:
    """(2, 3) lower and upper corner of points (N, 3)."""
    return np.array([[reduce(xyz[:, axis]) for axis in range(3)] for reduce in (np.min, np.max)], float)


def centre(cloud: Cloud) -> tuple[Cloud, np.ndarray]:
    """The cloud centred in x and y with its lowest point at z = 0, and the (3,) mm that were subtracted.

    Its `meta` gets the `height` and the longest side, `size`, which later changes to the points leave alone.
    """
    lower, upper = bounds(cloud.xyz)
    origin = np.array([*(cloud.xyz[:, axis].mean(dtype=float) for axis in (0, 1)), lower[2]], np.float32)
    size = float((upper - lower).max())
    meta = {**cloud.meta, "size": size, "height": max(float(upper[2] - lower[2]), _LEAST_HEIGHT * size)}
    return replace(cloud, xyz=cloud.xyz - origin, meta=meta), origin


def down_sample(xyz: np.ndarray, count: int, sampling: str, rng: np.random.Generator) -> np.ndarray:
    """(count,) indices of points (N, 3) in random order: `random` or `farthest` ones. Too few points are repeated."""
    if len(xyz) <= count:
        return np.resize(rng.permutation(len(xyz)), count)
    if sampling == "random":
        return rng.choice(len(xyz), count, replace=False)
    from phytoscan.segmentation.networks.papers.neighbours import farthest_points

    return rng.permutation(farthest_points(xyz, count, int(rng.integers(len(xyz)))))
