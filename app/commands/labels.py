"""`labels`: work on labelled clouds. Also the options of every command that reads a dataset."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.options import (
    KINDS,
    Kind,
    Model,
    OptionalUnits,
    OptionalUp,
    RecipeChanges,
    Units,
    Up,
    output_option,
    parse_changes,
)

commands = typer.Typer()
labels = typer.Typer(no_args_is_help=True, help="Check, preview and make labelled clouds.")
commands.add_typer(labels, name="labels")

_ROLES_HELP = 'What your own classes are, among stem, leaf, soil, stick, panicle and ignore: "shoot=stem,green=leaf".'

DatasetPath = Annotated[Path, Argument(help="A folder of labelled clouds, or a dataset's TOML file.")]
Classes = Annotated[str | None, Option(metavar=f"{KINDS}|A,B,...", help="The name of each label, from 0 up.")]
Labels = Annotated[
    str | None, Option("--labels", metavar="VALUE=CLASS,...", help='What stored labels mean: "0=stemwork,1+=blades".')
]
Roles = Annotated[str | None, Option("--roles", metavar="CLASS=ROLE,...", help=_ROLES_HELP)]
Files = Annotated[str | None, Option(metavar="PATTERN", help='Take only these clouds of the folder: "growth/tomato*".')]


@labels.command()
def check(
    dataset: DatasetPath,
    classes: Classes = None,
    mapping: Labels = None,
    roles: Roles = None,
    files: Files = None,
    units: OptionalUnits = None,
    up: OptionalUp = None,
) -> None:
    """List a dataset's clouds, plants, classes and blades, and its faults."""
    from phytoscan.app.learning.datasets import check_dataset, contents, raise_errors
    from phytoscan.app.learning.evaluate import as_text

    data, faults = check_dataset(dataset, classes=classes, labels=mapping, roles=roles, files=files, units=units, up=up)
    print(as_text(contents(data)))
    print(f"{len(data)} clouds of {len(data.groups)} plants", *[*map(str, faults)] or ["No faults found."], sep="\n")
    raise_errors(faults)


@labels.command()
def preview(
    dataset: DatasetPath,
    output: Annotated[Path, output_option("The picture to write.")],
    model: Annotated[str | None, Option(help="Show samples of this preset's or recipe file's augmentation.")] = None,
    assignments: RecipeChanges = None,
    plant: Annotated[str | None, Option(help="The plant to show. Default: the first.")] = None,
    by: Annotated[str, Option(metavar="label|instance|blade|colour", help="What the colours show.")] = "label",
    seed: Annotated[int, Option(min=0, help="For other draws.")] = 0,
    classes: Classes = None,
    mapping: Labels = None,
    roles: Roles = None,
    files: Files = None,
    units: OptionalUnits = None,
    up: OptionalUp = None,
) -> None:
    """Draw a plant under each augmentation, or under the combination that --model and --set give."""
    from phytoscan.app.learning.dataset_file import describe_dataset
    from phytoscan.app.learning.preview import preview_augmentations
    from phytoscan.app.learning.train import choose_recipe, recipe_files
    from phytoscan.core.formats.outputs import check_outputs

    keys = {"classes": classes, "labels": mapping, "roles": roles, "files": files, "units": units, "up": up}
    recipe = choose_recipe(model or "pointnet2", parse_changes(assignments))[0]
    source = describe_dataset(dataset, keys)
    check_outputs(output, inputs=recipe_files(model))
    settings = recipe.augment if model or assignments else None
    preview_augmentations(source, output, settings, plant, by, seed)
    print(output)


@labels.command()
def lift(
    cloud: Annotated[Path, Argument(help="The cloud to label.")],
    annotations: Annotated[Path, Argument(help="Folder of class pictures, at most one a camera.")],
    output: Annotated[Path, output_option("The labelled cloud.")],
    cameras: Annotated[Path | None, Option(help="The cameras. Default: those in the summary beside CLOUD.")] = None,
    classes: Annotated[
        str | None,
        Option(
            metavar="VALUE=CLASS,...",
            help="The class of each pixel value or #rrggbb colour, among those of --kind. Default, for TomatoWUR: "
            "1=other, 2=stemwork, 3=stick, 4=stemwork, 255=unlabelled.",
        ),
    ] = None,
    kind: Kind = "tomato",
) -> None:
    """Label a cloud by a vote among annotated photographs."""
    from phytoscan.app.learning.lift import TOMATOWUR_CLASSES, lift_labels

    label = lift_labels(cloud, annotations, output, cameras, classes or TOMATOWUR_CLASSES, kind).label
    assert label is not None
    print(f"{output}: {(label >= 0).sum():,} of {len(label):,} points labelled")


@labels.command()
def rank(
    clouds: Annotated[list[Path], Argument(help="Clouds, or folders of them. They need no labels.")],
    model: Model = "plant",
    output: Annotated[Path | None, output_option("Also write the whole list to this CSV file.")] = None,
    top: Annotated[int, Option(min=1, help="How many to show.")] = 10,
    units: Units = "mm",
    up: Up = "z",
) -> None:
    """List the clouds most worth labelling next: those the model doubts, and that differ from each other."""
    from phytoscan.app.learning.evaluate import as_text
    from phytoscan.app.learning.rank import RankedCloud, rank_clouds

    rows = rank_clouds(clouds, model, output, units, up)
    print(as_text([list(RankedCloud._fields), *map(list, rows[:top])]))


@labels.command("roles")
def give_roles(
    model: Annotated[Path, Argument(help="A model with classes of your own.")],
    roles: Annotated[str, Argument(metavar="CLASS=ROLE,...", help=_ROLES_HELP)],
    output: Annotated[Path, output_option("The model file to write.")],
) -> None:
    """Say which of a model's classes are stem and leaf, so that `run` and `traits` take it."""
    from phytoscan.app.learning.segment import set_roles

    set_roles(model, roles, output)
    print(output)
