"""`labels`: work on labelled clouds. Also the options of every command that reads a dataset."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.capturing import parse_changes

commands = typer.Typer()
labels = typer.Typer(no_args_is_help=True, help="Check, preview and make labelled clouds.")
commands.add_typer(labels, name="labels")

DatasetPath = Annotated[Path, Argument(help="A folder of labelled clouds, or a dataset's TOML file.")]
Classes = Annotated[str | None, Option(metavar="tomato|rice|A,B,...", help="The name of each label, from 0 up.")]
Labels = Annotated[
    str | None, Option("--labels", metavar="VALUE=CLASS,...", help='What stored labels mean: "0=stemwork,1+=other".')
]
Units = Annotated[str | None, Option(metavar="m|cm|mm", help="The units of the files. Default: mm.")]
Up = Annotated[str | None, Option(metavar="x|y|z", help="Their upward axis. Default: z.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe: augment.crossover=4.")
]


@labels.command()
def check(
    dataset: DatasetPath, classes: Classes = None, mapping: Labels = None, units: Units = None, up: Up = None
) -> None:
    """List a dataset's clouds, plants and classes, and its faults."""
    from phytoscan.app.learning.datasets import check_dataset
    from phytoscan.app.learning.evaluate import as_text
    from phytoscan.core.errors import InputError

    data, faults = check_dataset(dataset, classes=classes, labels=mapping, units=units, up=up)
    rows = [
        [item.name, item.plant, item.cultivar or None, item.split or None]
        + [int((item.label == label).sum()) for label in (*range(len(data.classes)), -1)]
        for item in data
    ]
    print(as_text([["cloud", "plant", "cultivar", "split", *data.classes, "unlabelled"], *rows]))
    print(f"{len(data)} clouds of {len(data.groups)} plants", *[*map(str, faults)] or ["No faults found."], sep="\n")
    if errors := [fault.message for fault in faults if fault.level == "error"]:
        raise InputError(errors[0] + (f" (and {len(errors) - 1} more errors)" if errors[1:] else ""))


@labels.command()
def preview(
    dataset: DatasetPath,
    output: Annotated[Path, Option("--output", "-o", help="The picture to write.")],
    model: Annotated[str | None, Option(help="Show samples of this preset's or recipe file's augmentation.")] = None,
    assignments: Changes = None,
    plant: Annotated[str | None, Option(help="The plant to show. Default: the first.")] = None,
    by: Annotated[str, Option(metavar="label|instance|colour", help="What the colours show.")] = "label",
    seed: Annotated[int, Option(min=0, help="For other draws.")] = 0,
    classes: Classes = None,
    mapping: Labels = None,
    units: Units = None,
    up: Up = None,
) -> None:
    """Draw a plant under each augmentation, or under the combination that --model and --set give."""
    from phytoscan.app.learning.dataset_file import describe_dataset
    from phytoscan.app.learning.preview import preview_augmentations
    from phytoscan.app.learning.train import choose_recipe

    source = describe_dataset(dataset, {"classes": classes, "labels": mapping, "units": units, "up": up})
    recipe = choose_recipe(model or "pointnet2", parse_changes(assignments))[0]
    preview_augmentations(source, output, recipe.augment if model or assignments else None, plant, by, seed)
    print(output)
