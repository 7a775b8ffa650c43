"""Scoring a model, or cross-validating a recipe, and the tables that come of it."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from phytoscan.app.learning.datasets import DatasetSource, read_dataset
from phytoscan.app.learning.segment import load_model
from phytoscan.app.learning.train import choose_recipe
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, write_json
from phytoscan.core.formats.tables import write_table
from phytoscan.segmentation.model import Model
from phytoscan.segmentation.scoring.evaluation import Evaluation, pooled, score_model, seen_plants
from phytoscan.segmentation.scoring.scores import MEASURES

log = logging.getLogger(__name__)

Rows = list[list[Any]]


def evaluate(dataset: DatasetSource, model: PathLike | Model, output: PathLike | None = None) -> Evaluation:
    """Score a model on a dataset's test plants, or on all if it marks none. Plants that it trained on are left out."""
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
    from phytoscan.segmentation.training.loop import train_model

    recipe, start = choose_recipe(model, changes or {})
    data = read_dataset(dataset, start.classes if start else ()).unsplit()
    if start and (seen := seen_plants(start, data)):
        raise InputError(f"the model has already been trained on {min(seen)}, so that plant cannot be held out")
    parts = []
    for number, (training, test) in enumerate(data.folds(folds), 1):
        log.info("Fold %d of %d holds out %s", number, folds, ", ".join(test.plants))
        parts.append(score_model(train_model(training, recipe, start=start, device=device), test))
    if output is not None:
        write_evaluation(output, pooled(parts), held_out=True, folds=[part.scores() for part in parts])
    return pooled(parts)


def tables(evaluation: Evaluation) -> dict[str, Rows]:
    """`classes`, `overall`, `confusion`, and for tomatoes `ranks`: each a header, then rows."""
    found, spans, majority = evaluation.scores(), evaluation.intervals(), evaluation.majority()
    confusion, names = evaluation.confusion, evaluation.classes

    def span(key: str) -> list[float | None]:
        return spans.get(key) or [None, None]

    result: dict[str, Rows] = {
        "classes": [["class", "points", *MEASURES, "iou_low", "iou_high"]],
        "overall": [["score", "value", "low", "high", "majority_class"]],
        "confusion": [["true / predicted", *names]],
    }
    for name, row in zip(names, confusion.tolist(), strict=True):
        result["classes"].append([name, sum(row), *(found[f"{name}_{key}"] for key in MEASURES), *span(f"{name}_iou")])
        result["confusion"].append([name, *row])
    for key in ("accuracy", "mean_f1", "mean_iou", "micro_iou"):
        result["overall"].append([key, found[key], *span(key), majority[key]])
    for rank, matrix in sorted(evaluation.by_rank.items()):
        own, rows = evaluation.scores(matrix), result.setdefault("ranks", [["rank", "class", "points", *MEASURES]])
        for name, count in zip(names, matrix.sum(axis=1).tolist(), strict=True):
            if count:
                rows.append([rank or "stem", name, count, *(own[f"{name}_{key}"] for key in MEASURES)])
    return result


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
    for name, (header, *rows) in tables(evaluation).items():
        write_table(Path(folder, f"{name}.csv"), header, rows)
    plants = [[plant, *evaluation.scores(matrix).values()] for plant, matrix in evaluation.by_plant.items()]
    write_table(Path(folder, "plants.csv"), ["plant", *evaluation.scores()], plants)
    summary = {"scores": evaluation.scores(), "intervals": evaluation.intervals(), "majority": evaluation.majority()}
    write_json(Path(folder, "scores.json"), notes | summary | evaluation.to_dict())
