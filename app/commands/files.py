"""`convert` and `import`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

commands = typer.Typer()
imports = typer.Typer(no_args_is_help=True, help="Make a capture from frames recorded elsewhere.")
commands.add_typer(imports, name="import")


@commands.command()
def convert(
    source: Annotated[Path, Argument(metavar="IN", help="PLY, PCD, NPZ, NPY or text columns.")],
    output: Annotated[Path, Argument(metavar="OUT", help="PLY, NPZ or text (.txt, .csv, .tsv, .xyz, .asc).")],
    units: Annotated[str, Option(metavar="m|cm|mm", help="The units of IN.")] = "mm",
    up: Annotated[str, Option(metavar="x|y|z", help="The axis that points up in IN; -x, -y and -z work too.")] = "z",
) -> None:
    """Convert a cloud to another format, in millimetres with z up."""
    from phytoscan.app.clouds.convert import convert

    print(f"{output}: {len(convert(source, output, units, up)):,} points")


@imports.command()
def views(
    cameras: Annotated[
        Path, Option(help="A calibration file, TomatoWUR's JSON folder, a HALCON folder, or 3x4 matrices.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The capture folder to make.")],
    images: Annotated[Path | None, Option(help="Folder of photographs, one a camera.")] = None,
    masks: Annotated[Path | None, Option(help="Folder of masks: every pixel that is not black is plant.")] = None,
    backgrounds: Annotated[Path | None, Option(help="Folder of photographs of the empty booth.")] = None,
    plant: Annotated[str | None, Option("--id", help="The plant's id. Default: the capture's name.")] = None,
    time: Annotated[str | None, Option(help="When it was photographed, as 2026-05-27T14:30. Default: now.")] = None,
    units: Annotated[
        str | None, Option(metavar="m|cm|mm", help="Of the poses. Default: m for TomatoWUR and HALCON, else mm.")
    ] = None,
    up: Annotated[str | None, Option(metavar="x|y|z", help="The axis that points up in the poses' world.")] = None,
    shift: Annotated[
        tuple[float, float, float], Option(metavar="X Y Z", help="Millimetres to add to the world, after --up.")
    ] = (0.0, 0.0, 0.0),
    bounds: Annotated[
        tuple[float, float, float, float, float, float] | None,
        Option(metavar="X0 Y0 Z0 X1 Y1 Z1", help="The working volume in millimetres, kept with the capture."),
    ] = None,
) -> None:
    """Make a booth capture from calibrated photographs, masks or both."""
    from phytoscan.app.capturing.import_views import import_views

    capture = import_views(cameras, output, images, masks, backgrounds, plant, time, units, up, shift, bounds)
    counts = f"{len(capture.select('colour'))} photographs, {len(capture.select('mask'))} masks"
    print(f"{output}: {len(capture.calibration.cameras)} views, {counts}")
