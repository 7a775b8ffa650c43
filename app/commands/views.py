"""`import views`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from phytoscan.app.commands.files import imports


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
