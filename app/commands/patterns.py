"""`import patterns` and `stitch`."""

import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.files import imports
from phytoscan.app.commands.options import Units, output_option
from phytoscan.core.errors import InputError

commands = typer.Typer()

Angles = Annotated[str | None, Option(metavar="A,B,...", help="Each stop's angle in degrees. Default: evenly round.")]
Step = Annotated[float | None, Option(metavar="DEGREES", help="The turn from one stop to the next.")]


def parse_angles(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in re.split(r"[,;\s]+", text.strip(" ,;"))]
    except ValueError as error:
        raise InputError(f"--angles must be numbers with commas between them, as in 0,45,90, not {text!r}") from error


def _keys(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--key must be PART=KEY, as in camera_matrix=K1, not {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs)


@imports.command()
def patterns(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="One folder of frames for each stop.")],
    patterns: Annotated[
        str,
        Option(
            metavar="NAME|FILE.toml",
            help="phase, gray, opencv-gray, slstudio-gray, slstudio-2x3, ti-gray, ti-three-phase, or a description.",
        ),
    ],
    calibration: Annotated[Path, Option(metavar="FILE", help="phytoscan's JSON, or OpenCV's XML or YAML.")],
    output: Annotated[Path, output_option("The capture folder to make.")],
    angles: Angles = None,
    step: Step = None,
    projector: Annotated[
        str | None, Option(metavar="WxH", help="The projector's size, if the calibration does not give it.")
    ] = None,
    key: Annotated[
        list[str] | None,
        Option(metavar="PART=KEY", help="Which key of an OpenCV file holds a part, as in camera_matrix=K1. Repeat it."),
    ] = None,
    units: Annotated[str, Option(metavar="m|cm|mm", help="Of an OpenCV file's translation.")] = "mm",
    inverse: Annotated[
        bool, Option("--inverse-pose", help="The calibration's pose runs from the projector to the camera.")
    ] = False,
    plant: Annotated[str | None, Option("--id", help="The plant's id. Default: the capture's name.")] = None,
    time: Annotated[str | None, Option(help="When it was scanned, as 2026-05-27T14:30. Default: now.")] = None,
) -> None:
    """Make a turntable capture from structured-light frames."""
    from phytoscan.app.capturing.import_patterns import import_patterns
    from phytoscan.core.patterns.named import projector_size

    capture = import_patterns(
        folders,
        patterns,
        calibration,
        output,
        angles=parse_angles(angles),
        step=step,
        projector=projector_size(projector) if projector else None,
        keys=_keys(key or []),
        units=units,
        inverse=inverse,
        plant=plant,
        time=time,
    )
    stops = len(capture.angles)
    print(f"{output}: {stops} stop{'s' * (stops > 1)} of {len(capture.select('pattern', stop=0))} pattern frames")


@commands.command()
def stitch(
    clouds: Annotated[list[Path], Argument(metavar="CLOUD...", help="Partial clouds, each in the scanner's frame.")],
    output: Annotated[Path, output_option("The cloud to write. Its summary goes beside it.")],
    angles: Angles = None,
    step: Step = None,
    units: Units = "mm",
    up: Annotated[str, Option(metavar="x|y|z", help="The table's axis in the clouds; -y for a camera's frame.")] = "z",
    voxel: Annotated[float | None, Option(metavar="MM", help="The result's spacing. Default: the clouds' own.")] = None,
    sigma: Annotated[float | None, Option(metavar="MM", help="Of the Gaussian filter; 0 for none.")] = None,
    keep_backdrop: Annotated[
        bool, Option("--keep-backdrop", help="Leave in walls and a floor that stood still.")
    ] = False,
) -> None:
    """Register and fuse partial clouds that were taken at roughly known turntable angles."""
    from phytoscan.app.clouds.stitch import stitch

    result = stitch(
        clouds,
        output,
        angles=parse_angles(angles),
        step=step,
        units=units,
        up=up,
        voxel=voxel,
        sigma=sigma,
        keep_backdrop=keep_backdrop,
    )
    for stop in result.summary["stops"]:
        fit = "no overlap" if stop["residual_mm"] is None else f"residual {stop['residual_mm']:.3f} mm"
        print(f"{stop['name']}: turned {stop['turn']:.2f} degrees, {fit}")
    print(*result.summary["notes"], f"{output}: {len(result.cloud):,} points", sep="\n")
