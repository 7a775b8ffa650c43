"""Making the models that come with phytoscan, from simulated plants alone."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from phytoscan.app.learning.segment import save_model
from phytoscan.app.learning.train import train_resumably
from phytoscan.app.synthetic.panicle_scans import panicle_scan
from phytoscan.app.synthetic.training_scans import plant_scan
from phytoscan.app.workers import WorkerLostError, Workers
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import SHIPPED_MODELS, SOIL
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.outputs import check_outputs
from phytoscan.core.threads import import_torch
from phytoscan.segmentation.datasets.dataset import Dataset, Example
from phytoscan.segmentation.model import Model
from phytoscan.segmentation.training.recipes import Recipe, merged, preset

log = logging.getLogger(__name__)

SCANS_PER_JOB = 8  # Most scans take so little time that sending them one by one would keep the workers waiting.
MOST_SHOWINGS = 4  # Of one cloud in an epoch. More would let the few largest plants crowd out the rest.
FEWEST_POINTS = 500  # A scan with fewer has failed.


class Course(NamedTuple):
    """What a shipped model is shown, how many `plants` of it, and how its recipe differs from the `unet` preset."""

    scan: Callable[[int], Cloud]
    plants: int
    recipe: dict[str, Any]


COURSES = {
    "plant": Course(
        plant_scan,
        3000,
        {
            "steps": 18_500,
            "repeats": 2,
            "learning_rate": 0.003,
            "clip_gradient": 5.0,
            "augment": {"resize": "off", "scale": (0.85, 1.18)},
            "options": {"voxel": "auto", "widths": (16, 32, 48, 64, 64, 64, 48), "crop_points": 36_000, "settle": 0.35},
        },
    ),
    "tomato": Course(
        partial(plant_scan, habit="tomato"),
        160,
        {"steps": 3600, "options": {"voxel": 2.0, "organs": (), "crop_points": 30_000, "degrade": 0.35}},
    ),
    "rice": Course(
        panicle_scan,
        90,
        {"steps": 2600, "class_weights": "none", "options": {"voxel": "auto", "crop_points": 20_000, "degrade": 0.6}},
    ),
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
    check_outputs(path)
    import_torch()
    path.parent.mkdir(parents=True, exist_ok=True)
    checkpoint = path.with_name(f"{path.name}.checkpoint")
    dataset = simulate_dataset(kind, range(plants or COURSES[kind].plants))
    model = compact(train_resumably(shown_whole(dataset, recipe), recipe, checkpoint, device=device))
    save_model(path, model)
    checkpoint.unlink(missing_ok=True)
    return model


def shipped_recipe(kind: str, changes: Mapping[str, Any]) -> Recipe:
    if kind not in COURSES:
        raise InputError(f"{kind!r} is not a model that comes with phytoscan. Choose from {', '.join(COURSES)}")
    return preset("unet", **merged(COURSES[kind].recipe | {"validation": 0}, changes))


def simulate_dataset(kind: str, seeds: Sequence[int]) -> Dataset:
    """One varied scan for each seed, made on all cores. A scan that comes out all but empty is left out."""
    size = max(1, min(SCANS_PER_JOB, len(seeds) // 100))
    jobs, clouds = [seeds[start : start + size] for start in range(0, len(seeds), size)], dict[int, Cloud]()
    with Workers() as workers:
        for done, (job, scans) in enumerate(workers.map(partial(_scan_all, kind), jobs), 1):
            if isinstance(scans, WorkerLostError):
                raise scans
            clouds |= {seed: cloud for seed, cloud in zip(job, scans, strict=True) if len(cloud) >= FEWEST_POINTS}
            if 10 * done // len(jobs) > 10 * (done - 1) // len(jobs):
                log.info("Scanned %d of %d simulated plants.", min(done * size, len(seeds)), len(seeds))
    return Dataset.from_clouds([clouds[seed] for seed in sorted(clouds)], SHIPPED_MODELS[kind])


def shown_whole(dataset: Dataset, recipe: Recipe) -> Dataset:
    """The dataset with each large plant in it about as many times as it takes samples to cover that plant."""

    def showings(example: Example) -> int:
        points = np.count_nonzero(example.label > SOIL)
        return int(np.clip(round(points / recipe.options["crop_points"]), 1, MOST_SHOWINGS))

    return replace(dataset, examples=tuple(example for example in dataset for _ in range(showings(example))))


def _scan_all(kind: str, seeds: Sequence[int]) -> list[Cloud]:
    return [COURSES[kind].scan(seed) for seed in seeds]


def compact(model: Model) -> Model:
    """The model at half the size, with its convolutions in float16."""
    weights = {name: array.astype(np.float16) if array.ndim == 3 else array for name, array in model.weights.items()}
    return replace(model, weights=weights)
