"""Small labelled plants whose leaves are known exactly. Colours and normals are noise: only shape tells a class."""

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.geometry import unit
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.training.recipes import preset

GREEN = np.array([60, 90, 30])


def toy_plant(seed, leaves=4, points=100, views=15):
    """Soil, a stick, a stem and straight leaves 40 mm and 137.5 degrees apart. `scalars["id"]` names each point."""
    rng = np.random.default_rng(seed)
    top, along = 40.0 * (leaves + 1) + rng.uniform(0, 20), np.linspace(0, 1, points)[:, None]
    pieces = [
        (rng.uniform(-30, 30, (points, 3)) * [1, 1, 0], 0, 0),
        ([-28, 0, 0] + along * [0, 0, top], 1, 0),
        (along * [0, 0, top], 2, 0),
    ]
    start = rng.uniform(0, 360)
    for rank in range(1, leaves + 1):
        angle = np.radians(start + 137.5 * rank)
        base, reach = np.array([0, 0, 40.0 * rank]), rng.uniform(50, 70) * np.array([np.cos(angle), np.sin(angle), 0.3])
        blade = base + 1.25 * reach + rng.normal(0, [8, 8, 1], (points, 3))
        pieces += [(base + along * reach, 2, rank), (blade, 3, rank)]
    xyz = np.concatenate([piece[0] for piece in pieces]) + rng.normal(0, 0.2, (len(pieces) * points, 3))
    label, instance = (np.repeat([piece[column] for piece in pieces], points) for column in (1, 2))
    colours = GREEN + rng.integers(0, 10, (len(xyz), views, 3))
    return Cloud(
        xyz + np.array([200, 200, 30]),
        unit(rng.normal(size=xyz.shape)),
        colours[:, 0],
        colours,
        label=label,
        instance=instance,
        blade=np.where(label == 3, instance, 0),
        scalars={"id": 100_000.0 * seed + np.arange(len(xyz))},
        meta={"plant": f"toy{seed}", "cultivar": "AB"[seed % 2]},
    )


def rods_and_plates(seed, count=4, points=64):
    """Rods (class 0) and round plates (class 1), each anywhere and facing any way. One point alone tells nothing."""
    rng = np.random.default_rng(seed)
    corners = rng.permutation(np.indices((2, 2, 2)).reshape(3, -1).T)[:count]
    pieces = []
    for number, corner in enumerate(corners):
        axes = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        radius, angle = 25 * np.sqrt(rng.random(points)), rng.uniform(0, 2 * np.pi, points)
        flat = np.column_stack([radius * np.cos(angle), radius * np.sin(angle) * (number % 2)])
        pieces.append(70 * corner + rng.uniform(-10, 10, 3) + flat @ axes[:2] + rng.normal(0, 0.2, (points, 3)))
    return Cloud(np.concatenate(pieces), label=np.repeat(np.arange(count) % 2, points))


def toy_dataset(count=4, **shape):
    return Dataset.from_clouds([toy_plant(seed, **shape) for seed in range(count)], SHOOT_CLASSES)


SMALL = {
    "pointnet2": {"points": 256, "centres": [32, 8], "group": 8},
    "pointnet": {"points": 64},
    "panicle3d": {"points": 128, "width": 0.125},
    "panicle3d-code": {"points": 128, "width": 0.125},
}


def toy_recipe(name="pointnet2", options=None, **changes):
    settings = {"epochs": 2, "repeats": 1, "batch_size": 2, "validation": 0, "precision": "float32"} | changes
    return preset(name, options=SMALL[name] | (options or {}), **settings)
