"""Training from files to a model file."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phytoscan.app.learning.datasets import DatasetSource, read_dataset
from phytoscan.app.learning.segment import load_model, save_model
from phytoscan.core.cloud import CLASSES
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike
from phytoscan.core.settings import read_toml, validate
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.model import Model
from phytoscan.segmentation.training.recipes import DEFAULT_PRESET, PRESETS, Recipe, merged

log = logging.getLogger(__name__)


def choose_recipe(model: PathLike | Model | None, *changes: Mapping[str, Any]) -> tuple[Recipe, Model | None]:
    """The recipe that `--model` stands for, with changes, and the model to start from if it names one.

    `model` is a preset, a recipe file (a preset's name as `model`, and changes to it), or a model to fine-tune.
    """
    start, source = None, model if isinstance(model, Path | str) else "recipe"
    if model is None or (isinstance(model, str) and model in PRESETS):
        data = PRESETS[model or DEFAULT_PRESET]
    elif not isinstance(model, Model) and Path(model).suffix.lower() == ".toml":
        data = read_toml(model)
        base = str(data.pop("model", DEFAULT_PRESET))
        if base.lower().endswith(".toml"):
            raise InputError(f"{model}: model must name a preset or a model, not another recipe file")
        recipe, start = choose_recipe(base if base in PRESETS or base in CLASSES else Path(model).parent / base)
        data = merged(recipe.model_dump(), data)
    elif isinstance(model, Model) or model in CLASSES or Path(model).exists():
        start = load_model(model)
        own = start.record.get("recipe") or PRESETS[start.architecture]
        data = PRESETS.get(f"{start.architecture}-fine-tuning", own) | {"options": {}}
    else:
        raise InputError(f"{model}: no such file, nor one of {', '.join([*PRESETS, *CLASSES])}")
    for change in changes:
        data = merged(data, change)
    return validate(Recipe, data, source), start


def train_resumably(
    dataset: Dataset, recipe: Recipe, checkpoint: Path, start: Model | None = None, **options: Any
) -> Model:
    """`train_model`, going on from the file `checkpoint` if it is there. Delete it once the result is safe."""
    from phytoscan.segmentation.training.loop import CheckpointError, train_model

    resume = load_model(checkpoint) if checkpoint.exists() else None
    try:
        return train_model(
            dataset, recipe, start=start, resume=resume, save=lambda now: save_model(checkpoint, now), **options
        )
    except CheckpointError as error:
        raise InputError(f"{checkpoint}: {error}. Delete it to start afresh") from error


def train(
    dataset: DatasetSource,
    output: PathLike,
    model: PathLike | Model | None = None,
    *,
    minutes: float | None = None,
    changes: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Model:
    """Train on a dataset and write the model file `output`, with its loss curves beside it as PNG and CSV.

    `model` is as for `choose_recipe`, and `changes` override keys of the recipe. Called again after an interruption,
    it goes on from `OUTPUT.checkpoint`.
    """
    from phytoscan.app.learning.plots import write_curves

    path = Path(output)
    if path.is_dir():
        raise InputError(f"{path}: it is a folder, and a model is one file")
    recipe, start = choose_recipe(model, changes or {}, {} if minutes is None else {"minutes": minutes})
    data = read_dataset(dataset, start.classes if start else ())
    log.info("%d clouds of %d plants; classes: %s", len(data), len(data.groups), ", ".join(data.classes))
    path.parent.mkdir(parents=True, exist_ok=True)
    checkpoint = path.with_name(f"{path.name}.checkpoint")
    trained = train_resumably(data, recipe, checkpoint, start, device=device)
    save_model(path, trained)
    checkpoint.unlink(missing_ok=True)
    write_curves(path.with_name(f"{path.name}.curves"), trained.record["history"])
    return trained
