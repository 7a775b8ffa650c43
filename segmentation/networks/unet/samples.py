"""Training samples for the default network: a piece of a plant, as a poorer scanner might have seen it."""

from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import Cloud

FEWEST_POINTS = 2500  # Thinning stops here, a little below the sparsest clouds that people publish.


def crop(cloud: Cloud, points: int, rng: np.random.Generator) -> Cloud:
    """About the nearest `points` points to a random one, whose class is drawn evenly half of the time."""
    if len(cloud) <= points:
        return cloud
    assert cloud.label is not None
    probe = rng.integers(len(cloud), size=2000)
    labels = cloud.label[probe]
    chosen = labels >= 0
    if chosen.any() and rng.random() < 0.5:
        chosen = labels == rng.choice(np.unique(labels[chosen]))
    middle = cloud.xyz[probe[chosen.argmax()]]
    # Upright pieces show more of a stem, which is what tells it from a stick.
    distance = np.zeros(len(cloud), np.float32)
    for axis, weight in enumerate((1, 1, rng.uniform(0.3, 1))):
        distance += np.square((cloud.xyz[:, axis] - middle[axis]) * np.float32(weight))
    return _take(cloud, distance <= np.quantile(distance[probe], points / len(cloud)))


def thin(cloud: Cloud, share: float, rng: np.random.Generator) -> Cloud:
    """About this `share` of the points, drawn at random."""
    kept = rng.random(len(cloud), np.float32) < share
    return _take(cloud, kept) if kept.any() else cloud


def degrade(cloud: Cloud, cell: float, chance: float, rng: np.random.Generator) -> Cloud:
    """Thin the points, roughen them, and change or drop the colours, each with this `chance`. `cell` is in mm."""
    if rng.random() < chance / 2:
        cloud = thin(cloud, max(np.exp(rng.uniform(-2.3, 0)), FEWEST_POINTS / len(cloud)), rng)
    if rng.random() < chance:
        noise = rng.standard_normal(cloud.xyz.shape, np.float32)
        cloud = replace(cloud, xyz=cloud.xyz + noise * np.float32(cell * rng.uniform(0, 0.2)))
    if cloud.colour is None or rng.random() < chance:
        return replace(cloud, colour=None)
    return replace(cloud, colour=_recolour(cloud, cell, chance, rng))


def _take(cloud: Cloud, kept: np.ndarray) -> Cloud:
    rows = np.flatnonzero(kept)
    arrays = {name: array.take(rows, axis=0) for name, array in cloud.arrays().items()}
    return replace(cloud, **arrays, scalars={name: array.take(rows) for name, array in cloud.scalars.items()})


def _recolour(cloud: Cloud, cell: float, chance: float, rng: np.random.Generator) -> np.ndarray:
    """Another contrast and saturation, a cast for each class, patchy light and noise. Black stays black."""
    assert cloud.colour is not None and cloud.label is not None
    logarithm = np.log(cloud.colour + np.float32(6))
    usual = logarithm[:: 1 + len(cloud) // 1000].mean(axis=0)
    saturation = rng.lognormal(0, chance)
    mixing = (saturation * np.eye(3) + (1 - saturation) / 3) * rng.lognormal(0, chance / 2)
    classes = cloud.label.max() + 2
    casts = chance * (rng.normal(0, 0.25, (classes, 1)) + rng.normal(0, 0.06, (classes, 3))) + usual - usual @ mixing
    logarithm = logarithm @ mixing.astype(np.float32) + casts.astype(np.float32).take(cloud.label, axis=0)
    waves = np.sin(cloud.xyz @ rng.normal(0, 0.08 / cell, (3, 3)).astype(np.float32))
    logarithm += waves @ (chance * (rng.normal(0, 0.15, (3, 1)) + rng.normal(0, 0.03, (3, 3)))).astype(np.float32)
    logarithm += (rng.random(logarithm.shape, np.float32) - 0.5) * np.float32(chance * rng.uniform(0, 0.3))
    seen = (cloud.colour[:, 0] | cloud.colour[:, 1] | cloud.colour[:, 2]) > 0
    return (np.exp(logarithm) - 5.5).clip(1, 255).astype(np.uint8) * seen[:, None]
