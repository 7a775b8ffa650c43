"""Making the models that come with phytoscan, from simulated plants alone."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.app.learning.segment import save_model
from phytoscan.app.learning.train import train_resumably
from phytoscan.app.synthetic.training_scans import training_scan
from phytoscan.app.workers import WorkerLostError, Workers
from phytoscan.core.cloud import CLASSES, Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.model import Model
from phytoscan.segmentation.training.recipes import Recipe, merged, preset

log = logging.getLogger(__name__)

PLANTS = {"tomato": 108, "rice": 90}
RECIPES: dict[str, dict[str, Any]] = {
    "tomato": {"steps": 3600, "validation": 0, "options": {"voxel": 2.0, "degrade": 0.35}},
    "rice": {"steps": 1500, "validation": 0, "options": {"voxel": 0.8, "crop_points": 20_000, "degrade": 0.6}},
}


def retrain(
    kind: str,
    output: PathLike,
    *,
    plants: int | None = None,
    changes: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Model:
    """Simulate `plants` of this `kind`, scan and reconstruct them, train on them and write the model to `output`.

    `changes` override keys of the recipe. Called again after an interruption, it goes on from `OUTPUT.checkpoint`.
    """
    recipe, path = shipped_recipe(kind, changes or {}), Path(output)
    if path.is_dir():
        raise InputError(f"{path}: it is a folder, and a model is one file")
    path.parent.mkdir(parents=True, exist_ok=True)
    checkpoint = path.with_name(f"{path.name}.checkpoint")
    dataset = simulate_dataset(kind, range(plants or PLANTS[kind]))
    model = compact(train_resumably(dataset, recipe, checkpoint, device=device))
    save_model(path, model)
    checkpoint.unlink(missing_ok=True)
    return model


def shipped_recipe(kind: str, changes: Mapping[str, Any]) -> Recipe:
    if kind not in RECIPES:
        raise InputError(f"{kind!r} is not a model that comes with phytoscan. Choose from {', '.join(RECIPES)}")
    return preset("unet", **merged(RECIPES[kind], changes))


def simulate_dataset(kind: str, seeds: Iterable[int]) -> Dataset:
    """One varied scan for each seed, made on all cores. A scan that comes out all but empty is left out."""
    todo, clouds = list(seeds), dict[int, Cloud]()
    with Workers() as workers:
        for done, (seed, cloud) in enumerate(workers.map(partial(training_scan, kind), todo), 1):
            if isinstance(cloud, WorkerLostError):
                raise cloud
            if len(cloud) >= 500:
                clouds[seed] = cloud
            if done % 40 == 0 or done == len(todo):
                log.info("Scanned %d of %d simulated plants.", done, len(todo))
    return Dataset.from_clouds([clouds[seed] for seed in sorted(clouds)], CLASSES[kind])


def compact(model: Model) -> Model:
    """The model at half the size, with its convolutions in float16."""
    weights = {name: array.astype(np.float16) if array.ndim == 3 else array for name, array in model.weights.items()}
    return replace(model, weights=weights)
