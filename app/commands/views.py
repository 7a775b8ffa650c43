"""`import views`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from phytoscan.app.commands.files import imports
from phytoscan.app.commands.options import output_option
from phytoscan.app.commands.patterns import Angles, parse_angles

Cameras = Annotated[
    Path | None,
    Option(
        help="A calibration, a COLMAP model, transforms.json, TomatoWUR's or HALCON's folder, or 3x4 matrices. "
        "Default: found from a printed mat, or by COLMAP if a length is given."
    ),
]
PoseUnits = Annotated[
    str | None,
    Option(metavar="m|cm|mm", help="Of the poses. Default: m for TomatoWUR and HALCON, none for COLMAP, else mm."),
]
Ends = Annotated[
    list[str] | None,
    Option(metavar='"PICTURE X1 Y1 X2 Y2"', help="The pixels of --length's ends. Give it for two pictures or more."),
]
Volume = Annotated[
    tuple[float, float, float, float, float, float] | None,
    Option(metavar="X0 Y0 Z0 X1 Y1 Z1", help="The working volume in millimetres, kept with the capture."),
]


@imports.command()
def views(
    output: Annotated[Path, output_option("The capture folder to make.")],
    cameras: Cameras = None,
    images: Annotated[Path | None, Option(help="A folder of photographs or of videos, or one video.")] = None,
    masks: Annotated[Path | None, Option(help="A folder of masks, with the plant on a plain ground.")] = None,
    backgrounds: Annotated[Path | None, Option(help="A folder of photographs of the empty booth.")] = None,
    plant: Annotated[str | None, Option("--id", help="The plant's id. Default: the capture's name.")] = None,
    time: Annotated[str | None, Option(help="When it was photographed, as 2026-05-27T14:30. Default: now.")] = None,
    units: PoseUnits = None,
    up: Annotated[str | None, Option(metavar="x|y|z", help="The axis that points up in the poses' world.")] = None,
    shift: Annotated[
        tuple[float, float, float], Option(metavar="X Y Z", help="Millimetres to add to the world, after --up.")
    ] = (0.0, 0.0, 0.0),
    bounds: Volume = None,
    angles: Angles = None,
    step: Annotated[
        float | None, Option(metavar="DEGREES", help="The table's turn from one picture or video frame to the next.")
    ] = None,
    frames: Annotated[int, Option(help="How many frames to take from a video that goes round the plant.")] = 60,
    mat: Annotated[str | None, Option(metavar="BOARD", help="The mat, as its caption says. Default: found.")] = None,
    radius: Annotated[float | None, Option(metavar="MM", help="Scale: of the circle that the lens went round.")] = None,
    length: Annotated[float | None, Option(metavar="MM", help="Scale: of anything whose --ends you mark.")] = None,
    ends: Ends = None,
) -> None:
    """Make a capture from photographs, masks or videos."""
    from phytoscan.app.capturing.import_views import import_views

    capture = import_views(
        cameras, output, images, masks, backgrounds, plant, time, units, up, shift, bounds,
        angles=parse_angles(angles), step=step, frames=frames, mat=mat, radius=radius, length=length, ends=ends or (),
    )  # fmt: skip
    counts = f"{len(capture.select('colour'))} photographs, {len(capture.select('mask'))} masks"
    print(f"{output}: {len(capture.views())} views, {counts}")
