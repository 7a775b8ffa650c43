"""`train`, `segment`, `evaluate`, `study` and `retrain`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from phytoscan.app.commands.labels import Classes, DatasetPath, Files, Labels, Roles
from phytoscan.app.commands.options import (
    MODELS,
    Device,
    Jobs,
    Minutes,
    OptionalUnits,
    OptionalUp,
    RecipeChanges,
    Scheduler,
    Units,
    Up,
    output_option,
    parse_changes,
    set_option,
)
from phytoscan.core.crops import SHIPPED_MODELS

commands = typer.Typer()


def _changes(assignments: list[str] | None, **named: Any) -> dict[str, Any]:
    return parse_changes(assignments) | {key: value for key, value in named.items() if value is not None}


@commands.command()
def train(
    dataset: DatasetPath,
    output: Annotated[Path, output_option("The model file to write.")],
    model: Annotated[
        str | None,
        Option(
            help="A model to fine-tune (plant, tomato, rice or a file), a preset (pointnet2, panicle3d, "
            "panicle3d-code, pointnet) or a recipe file. Default: our own network, from scratch."
        ),
    ] = None,
    minutes: Minutes = None,
    epochs: Annotated[int | None, Option(help="Instead of the recipe's.")] = None,
    class_weights: Annotated[str | None, Option(metavar="none|sqrt|inverse", help="Favour rare classes.")] = None,
    seed: Annotated[int | None, Option(help="Instead of the recipe's.")] = None,
    assignments: RecipeChanges = None,
    device: Device = "auto",
    classes: Classes = None,
    labels: Labels = None,
    roles: Roles = None,
    files: Files = None,
    units: OptionalUnits = None,
    up: OptionalUp = None,
) -> None:
    """Train a model on labelled clouds. After an interruption, the same command goes on where it stopped."""
    from phytoscan.app.learning import train as training
    from phytoscan.app.learning.dataset_file import describe_dataset

    keys = {"classes": classes, "labels": labels, "roles": roles, "files": files, "units": units, "up": up}
    source = describe_dataset(dataset, keys)
    changes = _changes(assignments, epochs=epochs, class_weights=class_weights, seed=seed)
    record = training.train(source, output, model, minutes=minutes, changes=changes, device=device).record
    print(f"{output}: {record['steps']:,} steps in {record['seconds'] / 60:.1f} min. Curves: {output}.curves.png")


@commands.command()
def segment(
    clouds: Annotated[list[Path], Argument(metavar="CLOUD...", help="The clouds to label.")],
    output: Annotated[Path, output_option("The labelled cloud, or a folder for several.")],
    model: Annotated[
        str | None,
        Option(metavar=MODELS, help="A model that comes with phytoscan, or yours. Default: plant; rice for a panicle."),
    ] = None,
    units: Units = "mm",
    up: Up = "z",
    leaves: Annotated[bool, Option(help="Also number a shoot's blades, and its leaves as `instance`.")] = True,
) -> None:
    """Give every point of a cloud a label and a confidence."""
    from phytoscan.app.learning.segment import segment_files

    for name, cloud in segment_files(clouds, model, output, units=units, up=up, leaves=leaves):
        assert cloud.label is not None
        counts = [f"{(cloud.label == index).sum():,} {text}" for index, text in enumerate(cloud.meta["classes"])]
        print(f"{name}: {', '.join(counts)}")


@commands.command()
def evaluate(
    dataset: DatasetPath,
    model: Annotated[str | None, Option(help="The model to score. With --folds, whatever `train` takes.")] = None,
    output: Annotated[Path | None, output_option("A folder for the tables.")] = None,
    folds: Annotated[
        int | None, Option(help="Cross-validate: train once for each of this many folds of plants.")
    ] = None,
    minutes: Minutes = None,
    assignments: RecipeChanges = None,
    device: Device = "auto",
    classes: Classes = None,
    labels: Labels = None,
    roles: Roles = None,
    files: Files = None,
    units: OptionalUnits = None,
    up: OptionalUp = None,
) -> None:
    """Score a model against labelled clouds, or cross-validate a recipe."""
    from phytoscan.app.learning import evaluate as evaluating
    from phytoscan.app.learning.dataset_file import describe_dataset
    from phytoscan.core.errors import InputError

    keys = {"classes": classes, "labels": labels, "roles": roles, "files": files, "units": units, "up": up}
    source = describe_dataset(dataset, keys)
    changes = _changes(assignments, minutes=minutes)
    if folds is not None:
        result = evaluating.cross_validate(source, model, output, folds=folds, changes=changes, device=device)
    elif model is None or changes:
        raise InputError("give --model to score a model, or --folds to train and cross-validate")
    else:
        result = evaluating.evaluate(source, model, output)
    print(f"{len(result.by_plant)} plants, points pooled. low and high bound a 95% interval over plants.")
    for rows in evaluating.tables(result).values():
        print(f"\n{evaluating.as_text(rows)}")


@commands.command()
def study(
    file: Annotated[Path, Argument(help="The study's TOML file.")],
    output: Annotated[Path, output_option("A folder for its runs, tables and plots.")],
    dataset: Annotated[Path | None, Option(help="Instead of the dataset that the file names.")] = None,
    assignments: Annotated[list[str] | None, set_option("the file", "recipe.epochs=20")] = None,
    device: Device = "auto",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Compare methods over settings and seeds. Run it again to resume."""
    from phytoscan.app.learning import study as studying
    from phytoscan.app.learning.evaluate import as_text

    changes = _changes(assignments)
    result = studying.study(
        file, output, dataset=dataset, changes=changes, device=device, scheduler=scheduler, jobs=jobs
    )
    print(as_text(result.table()))
    if not result.held_out:
        print("These scores are on the training plants. New plants will score lower.")


@commands.command()
def retrain(
    kind: Annotated[str, Argument(metavar="|".join(SHIPPED_MODELS), help="Which model to make again.")],
    output: Annotated[Path, output_option("The model file to write.")],
    plants: Annotated[int | None, Option(min=2, help="How many plants to simulate. Default: as shipped.")] = None,
    minutes: Minutes = None,
    assignments: RecipeChanges = None,
    device: Device = "auto",
) -> None:
    """Make a model that comes with phytoscan from nothing: simulate plants, scan them, and train."""
    from phytoscan.app.synthetic.retrain import retrain

    retrain(kind, output, plants=plants, changes=_changes(assignments, minutes=minutes), device=device)
    print(output)
