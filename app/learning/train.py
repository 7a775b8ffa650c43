"""Training from files to a model file."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from phytoscan.app.learning.datasets import DatasetSource, dataset_files, read_dataset
from phytoscan.app.learning.segment import load_model, model_path, save_model
from phytoscan.core.crops import SHIPPED_MODELS
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.outputs import check_outputs, is_our_figure, table_with
from phytoscan.core.settings import read_toml, validate
from phytoscan.core.threads import import_torch
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.datasets.roles import model_roles, with_roles
from phytoscan.segmentation.model import Model
from phytoscan.segmentation.training.recipes import DEFAULT_PRESET, PRESETS, Recipe, merged

log = logging.getLogger(__name__)


def beside_file(model: str, file: PathLike) -> str | Path:
    """What `model = "..."` in a recipe or study `file` means: a name as it is, and a path from that file's folder."""
    return model if model in PRESETS or model in SHIPPED_MODELS else Path(file).parent / model


def _is_recipe_file(model: PathLike | Model) -> bool:
    return not isinstance(model, Model) and Path(model).suffix.lower() == ".toml"


def recipe_files(model: PathLike | Model | None) -> list[Path]:
    """The files that `choose_recipe` has read for `model`."""
    if model is None or isinstance(model, Model) or model in PRESETS:
        return []
    if _is_recipe_file(model):
        return [Path(model), *recipe_files(beside_file(str(read_toml(model).get("model", DEFAULT_PRESET)), model))]
    return [model_path(model)]


def choose_recipe(model: PathLike | Model | None, *changes: Mapping[str, Any]) -> tuple[Recipe, Model | None]:
    """The recipe that `--model` stands for, with changes, and the model to start from if it names one.

    `model` is a preset, a recipe file (a preset's name as `model`, and changes to it), or a model to fine-tune.
    """
    start, source = None, model if isinstance(model, Path | str) else "recipe"
    if model is None or (isinstance(model, str) and model in PRESETS):
        data = PRESETS[model or DEFAULT_PRESET]
    elif not isinstance(model, Model) and _is_recipe_file(model):
        if not (data := read_toml(model)):
            raise InputError(f"{model}: the recipe file is empty")
        base = str(data.pop("model", DEFAULT_PRESET))
        if _is_recipe_file(base):
            raise InputError(f"{model}: model must name a preset or a model, not another recipe file")
        recipe, start = choose_recipe(beside_file(base, model))
        data = merged(recipe.model_dump(), data)
    elif isinstance(model, Model) or model in SHIPPED_MODELS or Path(model).exists():
        start = load_model(model)
        own = start.record.get("recipe") or PRESETS[start.architecture]
        data = PRESETS.get(f"{start.architecture}-fine-tuning", own) | {"options": {}}
    else:
        raise InputError(f"{model}: no such file, nor one of {', '.join([*PRESETS, *SHIPPED_MODELS])}")
    for change in changes:
        data = merged(data, change)
    return validate(Recipe, data, source), start


def read_for_training(dataset: DatasetSource, start: Model | None) -> Dataset:
    """The dataset. Where it says nothing of its classes or their roles, they are those of the model to start from."""
    data = read_dataset(dataset, start.classes if start else ())
    if start and start.classes == data.classes and not data.roles:
        return replace(data, roles=model_roles(start))
    return data


def train_resumably(
    dataset: Dataset, recipe: Recipe, checkpoint: Path, start: Model | None = None, **options: Any
) -> Model:
    """`train_model`, going on from the file `checkpoint` if it is there. Delete it once the result is safe."""
    import_torch()
    from phytoscan.segmentation.training.loop import CheckpointError, train_model

    resume = load_model(checkpoint) if checkpoint.exists() else None
    try:
        trained = train_model(
            dataset, recipe, start=start, resume=resume, save=lambda now: save_model(checkpoint, now), **options
        )
    except CheckpointError as error:
        raise InputError(f"{checkpoint}: {error}. Delete it to start afresh") from error
    return with_roles(trained, dataset.roles)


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

    import_torch()
    recipe, start = choose_recipe(model, changes or {}, {} if minutes is None else {"minutes": minutes})
    path = Path(output)
    checkpoint, curves = Path(f"{path}.checkpoint"), Path(f"{path}.curves")
    check_outputs(path, checkpoint, inputs=[*dataset_files(dataset), *recipe_files(model)])
    check_outputs(side={f"{curves}.csv": table_with("epoch"), f"{curves}.png": is_our_figure})
    data = read_for_training(dataset, start)
    log.info("%d clouds of %d plants; classes: %s", len(data), len(data.groups), ", ".join(data.classes))
    path.parent.mkdir(parents=True, exist_ok=True)
    trained = train_resumably(data, recipe, checkpoint, start, device=device)
    save_model(path, trained)
    checkpoint.unlink(missing_ok=True)
    write_curves(curves, trained.record["history"])
    return trained
