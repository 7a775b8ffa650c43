"""`labels lift`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.labels import labels

commands = typer.Typer()


@labels.command()
def lift(
    cloud: Annotated[Path, Argument(help="The cloud to label.")],
    annotations: Annotated[Path, Argument(help="Folder of class pictures, at most one a camera.")],
    output: Annotated[Path, Option("--output", "-o", help="The labelled cloud.")],
    cameras: Annotated[Path | None, Option(help="The cameras. Default: those in the summary beside CLOUD.")] = None,
    classes: Annotated[
        str | None,
        Option(
            metavar="VALUE=CLASS,...",
            help="The class of each pixel value or #rrggbb colour. Default, for TomatoWUR: "
            "1=other, 2=stemwork, 3=stick, 4=stemwork, 255=unlabelled.",
        ),
    ] = None,
    kind: Annotated[str, Option(metavar="tomato|rice", help="Whose class names --classes uses.")] = "tomato",
) -> None:
    """Label a cloud by a vote among annotated photographs."""
    from phytoscan.app.learning.lift import TOMATOWUR_CLASSES, lift_labels

    label = lift_labels(cloud, annotations, output, cameras, classes or TOMATOWUR_CLASSES, kind).label
    assert label is not None
    print(f"{output}: {(label >= 0).sum():,} of {len(label):,} points labelled")
