"""`train`, `segment`, `evaluate` and `study`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from phytoscan.app.commands.capturing import parse_changes
from phytoscan.app.commands.labels import Changes, Classes, DatasetPath, Labels, Units, Up

commands = typer.Typer()

Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to train. auto takes CUDA when there is one.")]
Minutes = Annotated[float | None, Option(help="Stop training after this long, if the recipe has not ended by then.")]


def _changes(assignments: list[str] | None, **named: Any) -> dict[str, Any]:
    return parse_changes(assignments) | {key: value for key, value in named.items() if value is not None}


@commands.command()
def train(
    dataset: DatasetPath,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Annotated[
        str | None,
        Option(
            help="A model to fine-tune (tomato, rice or a file), a preset (pointnet2, panicle3d, panicle3d-code, "
            "pointnet) or a recipe file. Default: our own network, from scratch."
        ),
    ] = None,
    minutes: Minutes = None,
    epochs: Annotated[int | None, Option(help="Instead of the recipe's.")] = None,
    class_weights: Annotated[str | None, Option(metavar="none|sqrt|inverse", help="Favour rare classes.")] = None,
    seed: Annotated[int | None, Option(help="Instead of the recipe's.")] = None,
    assignments: Changes = None,
    device: Device = "auto",
    classes: Classes = None,
    labels: Labels = None,
    units: Units = None,
    up: Up = None,
) -> None:
    """Train a model on labelled clouds. After an interruption, the same command goes on where it stopped."""
    from phytoscan.app.learning import train as training
    from phytoscan.app.learning.dataset_file import describe_dataset

    source = describe_dataset(dataset, {"classes": classes, "labels": labels, "units": units, "up": up})
    changes = _changes(assignments, epochs=epochs, class_weights=class_weights, seed=seed)
    record = training.train(source, output, model, minutes=minutes, changes=changes, device=device).record
    print(f"{output}: {record['steps']:,} steps in {record['seconds'] / 60:.1f} min. Curves: {output}.curves.png")


@commands.command()
def segment(
    clouds: Annotated[list[Path], Argument(metavar="CLOUD...", help="The clouds to label.")],
    model: Annotated[str, Option(metavar="tomato|rice|FILE", help="A model that comes with phytoscan, or yours.")],
    output: Annotated[Path, Option("--output", "-o", help="The labelled cloud, or a folder for several.")],
    units: Units = None,
    up: Up = None,
    leaves: Annotated[bool, Option(help="Also number a tomato's leaves, as `instance`.")] = True,
) -> None:
    """Give every point of a cloud a label and a confidence."""
    from phytoscan.app.learning import segment as segmenting

    names, loaded = segmenting.output_names(clouds, output), segmenting.load_model(model)
    for cloud, name in zip(clouds, names, strict=True):
        label = segmenting.segment(cloud, loaded, name, units=units or "mm", up=up or "z", leaves=leaves).label
        assert label is not None
        print(
            f"{name}: " + ", ".join(f"{(label == index).sum():,} {text}" for index, text in enumerate(loaded.classes))
        )


@commands.command()
def evaluate(
    dataset: DatasetPath,
    model: Annotated[str | None, Option(help="The model to score. With --folds, whatever `train` takes.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A folder for the tables.")] = None,
    folds: Annotated[
        int | None, Option(help="Cross-validate: train once for each of this many folds of plants.")
    ] = None,
    minutes: Minutes = None,
    assignments: Changes = None,
    device: Device = "auto",
    classes: Classes = None,
    labels: Labels = None,
    units: Units = None,
    up: Up = None,
) -> None:
    """Score a model against labelled clouds, or cross-validate a recipe."""
    from phytoscan.app.learning import evaluate as evaluating
    from phytoscan.app.learning.dataset_file import describe_dataset
    from phytoscan.core.errors import InputError

    source = describe_dataset(dataset, {"classes": classes, "labels": labels, "units": units, "up": up})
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
    output: Annotated[Path, Option("--output", "-o", help="A folder for its runs, tables and plots.")],
    dataset: Annotated[Path | None, Option(help="Instead of the dataset that the file names.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the file: recipe.epochs=20.")
    ] = None,
    device: Device = "auto",
    jobs: Annotated[int | None, Option(min=1, help="Runs at a time. Default: one a core, as memory allows.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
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
