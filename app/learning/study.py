"""A study: methods x settings x seeds from one file. Each run is saved as it ends, so a study can be resumed."""

import hashlib
import json
import logging
import secrets
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from phytoscan.app.learning.dataset_file import DatasetFile, describe_dataset
from phytoscan.app.learning.datasets import read_dataset
from phytoscan.app.learning.study_results import (
    Condition,
    Outcome,
    Study,
    best_settings,
    check_study_folder,
    write_study,
)
from phytoscan.app.learning.train import beside_file, choose_recipe, train_resumably
from phytoscan.app.workers import WorkerLostError, Workers
from phytoscan.core.errors import InputError, PhytoscanError, naming
from phytoscan.core.formats.files import PathLike, json_text, read_json, write_json
from phytoscan.core.settings import Settings, read_toml, validate
from phytoscan.core.threads import import_torch
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.model import Model
from phytoscan.segmentation.scoring.evaluation import score_model, seen_plants
from phytoscan.segmentation.scoring.organs import ORGAN_MEASURES, ORGANS
from phytoscan.segmentation.scoring.scores import MEASURES
from phytoscan.segmentation.training.recipes import DEFAULT_PRESET, Recipe, merged

log = logging.getLogger(__name__)

MAX_RUNS = 10_000

# Part of every run's name. Raise it when the same recipe comes to mean something else, so that old runs are not reused.
_RUN_VERSION = 2
_ORGAN_SCORES = {f"{organ}_{measure}": array for organ, array in ORGANS.items() for measure in ORGAN_MEASURES}


class Method(Settings):
    """Changes to the study's recipe: those of `set`, and the key `vary` at each of its `values`."""

    name: str
    model: str = ""
    set: dict[str, Any] = Field(default_factory=dict)
    vary: str = ""
    values: tuple[Any, ...] = ()


class StudyFile(Settings):
    """A study file. docs/studies.md describes the keys."""

    dataset: str = ""
    data: dict[str, Any] = Field(default_factory=dict)
    model: str = DEFAULT_PRESET
    recipe: dict[str, Any] = Field(default_factory=dict)
    method: tuple[Method, ...] = Field(min_length=1)
    seeds: tuple[NonNegativeInt, ...] = Field((0,), min_length=1)
    folds: NonNegativeInt = 0
    test: NonNegativeInt = 0
    validation: NonNegativeInt = 0
    test_on: Literal["held-out", "training"] = "held-out"
    score: str = "mean_iou"
    score_points: PositiveInt | None = None
    combine: tuple[PositiveInt, ...] = ()


@dataclass(frozen=True)
class _Job:
    reading: tuple[str, tuple[str, ...], str]  # The arguments of `_load`.
    stamp: str  # Of the dataset's contents.
    plan: StudyFile
    recipe: Recipe
    start: Model | None
    fold: int
    device: str
    folder: Path

    @property
    def result(self) -> Path:
        """Named for all that decides the run, so that an edited study or dataset never reuses a stale one."""
        split = self.plan.model_dump(include={"folds", "test", "validation", "test_on", "score_points"})
        split |= {"version": _RUN_VERSION, "organs": self.plan.score in _ORGAN_SCORES}
        start = self.start and zlib.crc32(b"".join(array.tobytes() for _, array in sorted(self.start.weights.items())))
        text = json.dumps([self.stamp, split, self.recipe.model_dump(), start, self.fold], sort_keys=True)
        return self.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"


def study(
    file: PathLike,
    output: PathLike,
    *,
    dataset: PathLike | None = None,
    changes: Mapping[str, Any] | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    jobs: int | None = None,
) -> Study:
    """Run what is not yet in the folder `output`, and write its tables and plots.

    `dataset` replaces the file's, and `changes` override its keys. `scheduler` and `jobs` are those of `Workers`.
    """
    import_torch()
    check_study_folder(Path(output))
    plan = validate(StudyFile, merged(read_toml(file), changes or {}), file)
    if not (dataset or plan.dataset):
        raise InputError(f"{file}: it names no dataset. Give one with --dataset")
    source = describe_dataset(dataset or Path(file).parent / plan.dataset, plan.data)
    with naming(file):
        conditions = [condition for method in plan.method for condition in _conditions(method, plan, file)]
        starts = [condition.start for condition in conditions if condition.start]
        expected = starts[0].classes if starts else ()
    reading = (source.model_dump_json(exclude_defaults=True), expected, secrets.token_hex())
    data = _load(*reading)
    with naming(file):
        _check(plan, conditions, data)
    first = _Job(reading, _stamp(data), plan, conditions[0].recipe, None, 0, device, Path(output).absolute() / "runs")
    with Workers(scheduler, jobs) as workers:
        outcomes = _run_all(conditions, first, workers)
        outcomes += _run_all(_combinations(outcomes, plan, file), first, workers)
    _load.cache_clear()
    result = Study(outcomes, plan.score, plan.test_on == "held-out")
    write_study(Path(output), result)
    return result


def _condition(
    name: str, setting: str, model: str, changes: dict[str, Any], plan: StudyFile, file: PathLike
) -> Condition:
    recipe, start = choose_recipe(beside_file(model or plan.model, file), plan.recipe, changes)
    return Condition(name, setting, changes, recipe, start)


def _conditions(method: Method, plan: StudyFile, file: PathLike) -> list[Condition]:
    if bool(method.vary) != bool(method.values):
        raise InputError(f"method {method.name}: vary and values go together")
    conditions = []
    for value in method.values or [None]:
        change: Any = value
        for key in reversed(method.vary.split(".")):
            change = {key: change}
        setting = "" if value is None else value if isinstance(value, str) else json.dumps(value)
        with naming(f"method {method.name}"):
            changes = method.set if value is None else merged(method.set, change)
            conditions.append(_condition(method.name, setting, method.model, changes, plan, file))
    return conditions


def _combinations(outcomes: Sequence[Outcome], plan: StudyFile, file: PathLike) -> list[Condition]:
    """For each size in `combine`, that many of the best augmentations together, ranked on validation plants."""
    augmenting = [
        outcome for outcome in best_settings(outcomes, plan.score) if set(outcome.condition.changes) == {"augment"}
    ]
    ranked = sorted(augmenting, key=lambda outcome: -(outcome.validation(plan.score) or 0))
    conditions = []
    for size in sorted({min(size, len(ranked)) for size in plan.combine} - {0, 1}):
        changes: dict[str, Any] = {}
        for outcome in reversed(ranked[:size]):
            changes = merged(changes, outcome.condition.changes)
        setting = " + ".join(outcome.condition.method for outcome in ranked[:size])
        conditions.append(_condition("combination", setting, "", changes, plan, file))
    return conditions


def _check(plan: StudyFile, conditions: Sequence[Condition], data: Dataset) -> None:
    """Refuse at once what would otherwise fail hours in."""
    from phytoscan.segmentation.networks.base import architecture_class
    from phytoscan.segmentation.training.loop import split_for_training

    known = [f"{name}_{key}" for name in data.classes for key in MEASURES] + ["accuracy", "mean_f1", "mean_iou"]
    known += [name for name, array in _ORGAN_SCORES.items() if any(array in item.cloud.arrays() for item in data)]
    if plan.score not in known:
        raise InputError(f"score must be one of {', '.join(known)}")
    if len({method.name for method in plan.method}) < len(plan.method):
        raise InputError("two methods have the same name")
    if len(conditions) * len(plan.seeds) * max(plan.folds, 1) > MAX_RUNS:
        raise InputError(f"a study may have at most {MAX_RUNS:,} runs")
    training, test = _split(data, plan, 0)
    for condition in conditions:
        validate(architecture_class(condition.recipe.architecture).Options, condition.recipe.options, condition.title)
        if (condition.setting or plan.combine) and not split_for_training(training, condition.recipe)[1]:
            raise InputError("settings are chosen on validation plants, and there are none. Set validation")
        if (
            condition.start
            and plan.test_on == "held-out"
            and seen_plants(condition.start, data if plan.folds else test)
        ):
            raise InputError(f"{condition.title}: its model has already been trained on test plants")


@lru_cache(maxsize=1)
def _load(data: str, expected: tuple[str, ...], call: str) -> Dataset:
    """A `DatasetFile` as JSON is read once in each process for each `call` of `study`."""
    return read_dataset(DatasetFile.model_validate_json(data), expected)


def _stamp(data: Dataset) -> str:
    facts = [
        (item.plant, item.cultivar, item.split, [zlib.crc32(array.data) for array in item.cloud.arrays().values()])
        for item in data
    ]
    return hashlib.sha256(json_text([data.classes, data.roles, facts]).encode()).hexdigest()


def _split(data: Dataset, plan: StudyFile, fold: int) -> tuple[Dataset, Dataset]:
    """The plants to train and validate on, and those to test on. Every seed gets the same."""
    if plan.folds:
        rest, test = data.unsplit().folds(plan.folds)[fold]
    else:
        rest, test = data.take_split("test")
        if not test and plan.test_on == "held-out":
            rest, test = data.hold_out(plan.test or max(1, round(len(data.groups) / 8)))
    if plan.validation and not rest.take_split("validation")[1]:
        rest = rest.marked(rest.hold_out(plan.validation)[1].plants, "validation")
    return rest, test if plan.test_on == "held-out" else rest.take_split("validation")[0]


def _run(job: _Job) -> dict[str, Any]:
    training, test = _split(_load(*job.reading), job.plan, job.fold)
    checkpoint = job.result.with_suffix(".checkpoint")
    model = train_resumably(training, job.recipe, checkpoint, job.start, device=job.device, watch=test)
    validation = training.divide(model.record["data"]["validation_plants"])[1]
    points, organs = job.plan.score_points, job.plan.score in _ORGAN_SCORES
    return {
        "seed": job.recipe.seed,
        "fold": job.fold,
        "test": score_model(model, test, points, organs=organs).to_dict(),
        "validation": score_model(model, validation, points, False, organs).to_dict() if validation else None,
        "record": model.record,
    }


def _run_all(conditions: Sequence[Condition], first: _Job, workers: Workers) -> list[Outcome]:
    plan = first.plan
    jobs = [
        [
            replace(first, recipe=condition.recipe.model_copy(update={"seed": seed}), start=condition.start, fold=fold)
            for seed in dict.fromkeys(plan.seeds)
            for fold in range(plan.folds or 1)
        ]
        for condition in conditions
    ]
    titles = {job.result: condition.title for condition, own in zip(conditions, jobs, strict=True) for job in own}
    # Seed by seed, so that a study stopped early has compared every method.
    waiting = {job.result: job for turn in zip(*jobs, strict=True) for job in turn if not job.result.exists()}
    for number, (job, run) in enumerate(workers.map(_run, waiting.values()), len(titles) - len(waiting) + 1):
        if isinstance(run, WorkerLostError):
            raise PhytoscanError(f"{titles[job.result]}: {run}. Run the study again, with fewer --jobs")
        write_json(job.result, run)
        job.result.with_suffix(".checkpoint").unlink(missing_ok=True)
        log.info(
            "Run %d of %d: %s, seed %d, fold %d", number, len(titles), titles[job.result], run["seed"], job.fold + 1
        )
    return [
        Outcome(condition, [read_json(job.result) for job in own])
        for condition, own in zip(conditions, jobs, strict=True)
    ]
