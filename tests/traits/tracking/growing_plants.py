"""A plant of a few flat leaves whose every size on every day is known."""

from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.core.geometry import rigid, rotation_about

SPACING = 1.0


def height(day, rate=6.0):
    return 70 + rate * day


def appears(rank):
    """The first three leaves are there from the start, and then one comes every second day."""
    return 2 * (rank - 3)


def _tube(rng, start, end, radius):
    axis = (end - start) / np.linalg.norm(end - start)
    count = int(2 * np.pi * radius * np.linalg.norm(end - start) / SPACING**2)
    around = np.cross(axis, rng.normal(size=(count, 3)))
    return start + rng.random((count, 1)) * (end - start) + radius * around / np.linalg.norm(around, axis=1)[:, None]


def grown(day, seed=0, rate=6.0, without=()):
    """The plant on `day`, with each leaf's rank as its `instance` and its `blade`, less the ranks `without`."""
    rng, shapes = np.random.default_rng([seed, int(10 * day)]), np.random.default_rng(seed).uniform(size=(20, 3))
    top = np.array([0, 0, height(day, rate)])
    parts = [(_tube(rng, np.zeros(3), top, 1.6), STEMWORK, 0, 0)]
    for rank, (wander, slimness, vigour) in enumerate(shapes, 1):
        age = day - appears(rank)
        if age < 0 or rank in without:
            continue
        bearing = np.radians(137.5 * rank + 20 * wander)
        out, side = np.array([np.cos(bearing), np.sin(bearing), 0.15]), np.array([-np.sin(bearing), np.cos(bearing), 0])
        length = (34 + 12 * vigour) * (1 - 0.55 * np.exp(-age / 3))
        width = length * (0.35 + 0.25 * slimness)
        node = np.array([0, 0, height(appears(rank), 2 / 3 * rate) - 12 - 2 * (3 - min(rank, 3))])
        base = node + 0.45 * length * out
        u, v = rng.uniform(-1, 1, (2, int(length * width / SPACING**2)))
        u, v = u[u**2 + v**2 < 1, None], v[u**2 + v**2 < 1, None]
        parts.append((_tube(rng, node, base, 0.9), STEMWORK, 0, rank))
        parts.append((base + (u + 1) / 2 * length * out + v * width / 2 * side, FOLIAGE, rank, rank))
    sizes = [len(points) for points, *_ in parts]
    label, blade, leaf = (np.repeat([part[i] for part in parts], sizes) for i in (1, 2, 3))
    return Cloud(np.vstack([points for points, *_ in parts]), label=label, instance=leaf, blade=blade)


def as_scanned(cloud, rng):
    """Turned, recentred, with its leaves ranked afresh and its blades numbered at random."""
    moved = cloud.transformed(rigid(rotation_about((0, 0, 1), rng.uniform(0, 360)), rng.normal(0, 50, 3)))
    ranks = np.unique(cloud.instance, return_inverse=True)[1] if cloud.instance is not None else None
    return replace(moved, instance=ranks, blade=np.append(0, rng.permutation(30) + 1)[cloud.blade])


def numbers_of(truth, found):
    """For each true number above zero, the number that most of its points were given."""
    return {int(n): int(np.bincount(np.maximum(found[truth == n], 0)).argmax()) for n in np.unique(truth[truth > 0])}
