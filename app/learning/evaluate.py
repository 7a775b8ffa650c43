"""Scoring a model, or cross-validating a recipe, and the tables that come of it."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.app.learning.datasets import DatasetSource, read_dataset
from phytoscan.app.learning.segment import load_model
from phytoscan.app.learning.train import choose_recipe, read_for_training
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, write_json
from phytoscan.core.formats.outputs import check_outputs, json_with, table_with
from phytoscan.core.formats.tables import write_table
from phytoscan.core.threads import import_torch
from phytoscan.segmentation.datasets.roles import with_roles
from phytoscan.segmentation.model import Model
from phytoscan.segmentation.scoring.evaluation import Evaluation, pooled, score_model, seen_plants
from phytoscan.segmentation.scoring.organs import ORGAN_MEASURES, REPORTED, TRUE
from phytoscan.segmentation.scoring.scores import MEASURES

log = logging.getLogger(__name__)

Rows = list[list[Any]]

# The first columns of each table that an evaluation may write.
_HEADERS = {
    "classes": ["class", "points", *MEASURES, "iou_low", "iou_high"],
    "overall": ["score", "value", "low", "high", "majority_class"],
    "organs": ["organ", "true", "reported", *ORGAN_MEASURES, "f1_low", "f1_high"],
    "confusion": ["true / predicted"],
    "ranks": ["rank", "class", "points", *MEASURES],
    "cultivars": ["cultivar", "plants"],
}


def _check_folder(folder: PathLike | None) -> None:
    if folder is not None:
        side = {Path(folder, f"{name}.csv"): table_with(*header) for name, header in _HEADERS.items()}
        side |= {Path(folder, "plants.csv"): _is_plant_scores, Path(folder, "scores.json"): json_with("by_plant")}
        check_outputs(side=side, folders=[folder])


def _is_plant_scores(path: Path) -> bool:
    """A user's list of plants may have the same name and first column, but not these scores."""
    return table_with("plant")(path) and b",accuracy,mean_f1,mean_iou,micro_iou" in path.read_bytes()


def evaluate(dataset: DatasetSource, model: PathLike | Model, output: PathLike | None = None) -> Evaluation:
    """Score a model on a dataset's test plants, or on all if it marks none. Plants that it trained on are left out."""
    _check_folder(output)
    model = load_model(model)
    data = read_dataset(dataset, model.classes)
    data = data.take_split("test")[1] or data
    unseen, seen = data.divide(seen_plants(model, data))
    if not unseen:
        log.warning("Warning: the model was trained on all of these plants, so it will do worse on new ones.")
    elif seen:
        log.warning("Left out, because the model was trained on them: %s", ", ".join(seen.plants))
    evaluation = score_model(model, unseen or seen)
    if output is not None:
        write_evaluation(output, evaluation, held_out=bool(unseen))
    return evaluation


def cross_validate(
    dataset: DatasetSource,
    model: PathLike | Model | None = None,
    output: PathLike | None = None,
    *,
    folds: int = 5,
    changes: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Evaluation:
    """Train once for each fold of plants, as `train` would, and score every plant with the model that never saw it."""
    import_torch()
    from phytoscan.segmentation.training.loop import train_model

    _check_folder(output)
    recipe, start = choose_recipe(model, changes or {})
    data = read_for_training(dataset, start).unsplit()
    if start and (seen := seen_plants(start, data)):
        raise InputError(f"the model has already been trained on {min(seen)}, so that plant cannot be held out")
    parts = []
    for number, (training, test) in enumerate(data.folds(folds), 1):
        log.info("Fold %d of %d holds out %s", number, folds, ", ".join(test.plants))
        trained = train_model(training, recipe, start=start, device=device)
        parts.append(score_model(with_roles(trained, data.roles), test))
    if output is not None:
        write_evaluation(output, pooled(parts), held_out=True, folds=[part.scores() for part in parts])
    return pooled(parts)


def tables(evaluation: Evaluation) -> dict[str, Rows]:
    """Each a header, then rows: `classes`, `overall` and `confusion`; `organs`, `ranks` and `cultivars` if any."""
    found, spans, majority = evaluation.scores(), evaluation.intervals(), evaluation.majority()
    confusion, names = evaluation.confusion, evaluation.classes
    result: dict[str, Rows] = {name: [list(header)] for name, header in _HEADERS.items()}

    def span(key: str) -> list[float | None]:
        return spans.get(key) or [None, None]

    result["confusion"][0] += [*names, "unlabelled"][: confusion.shape[1]]
    for name, row in zip(names, confusion.tolist(), strict=True):
        result["classes"].append([name, sum(row), *(found[f"{name}_{key}"] for key in MEASURES), *span(f"{name}_iou")])
        result["confusion"].append([name, *row])
    for key in ("accuracy", "mean_f1", "mean_iou", "micro_iou"):
        result["overall"].append([key, found[key], *span(key), majority[key]])
    for organ, by_plant in evaluation.organs.items():
        counts = np.sum(list(by_plant.values()), axis=0)
        measures = [found[f"{organ}_{key}"] for key in ORGAN_MEASURES]
        result["organs"].append([organ, int(counts[TRUE]), int(counts[REPORTED]), *measures, *span(f"{organ}_f1")])
    for rank, matrix in sorted(evaluation.by_rank.items()):
        own = evaluation.scores(matrix)
        for name, count in zip(names, matrix.sum(axis=1).tolist(), strict=True):
            if count:
                result["ranks"].append([rank or "stem", name, count, *(own[f"{name}_{key}"] for key in MEASURES)])
    keys = [f"{name}_iou" for name, row in zip(names, confusion, strict=True) if row.any()]
    keys += [f"{organ}_f1" for organ in evaluation.organs]
    result["cultivars"][0] += keys
    cultivars = sorted(set(evaluation.cultivars.values()))
    for cultivar in cultivars if len(cultivars) > 1 else ():
        plants = [plant for plant, own_cultivar in evaluation.cultivars.items() if own_cultivar == cultivar]
        result["cultivars"].append([cultivar, len(plants), *map(evaluation.of_plants(plants).scores().get, keys)])
    return {name: rows for name, rows in result.items() if len(rows) > 1}


def as_text(rows: Sequence[Sequence[Any]]) -> str:
    """Rows in aligned columns."""
    cells = [
        ["-" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def write_evaluation(folder: PathLike, evaluation: Evaluation, **notes: Any) -> None:
    """Each of `tables` as CSV, the scores of each plant, and everything in scores.json."""
    _check_folder(folder)
    written = tables(evaluation)
    for name, (header, *rows) in written.items():
        write_table(Path(folder, f"{name}.csv"), header, rows)
    for name in _HEADERS.keys() - written.keys():
        Path(folder, f"{name}.csv").unlink(missing_ok=True)  # An earlier evaluation's.
    plants = [[plant, *evaluation.of_plants([plant]).scores().values()] for plant in evaluation.by_plant]
    write_table(Path(folder, "plants.csv"), ["plant", *evaluation.scores()], plants)
    summary = {"scores": evaluation.scores(), "intervals": evaluation.intervals(), "majority": evaluation.majority()}
    write_json(Path(folder, "scores.json"), notes | summary | evaluation.to_dict())
