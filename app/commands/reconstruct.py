import logging
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()

Voxel = Annotated[
    float | None,
    typer.Option(metavar="MM", help="Voxel edge, or a turntable cloud's spacing. Derived if left out."),
]
Bounds = Annotated[
    tuple[float, float, float, float, float, float] | None,
    typer.Option(metavar="X0 Y0 Z0 X1 Y1 Z1", help="The volume in mm. Default: the calibration's, else derived."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Booth: keep a voxel only if it is on the mask in every view.")]
Thresholds = Annotated[
    tuple[int, int, int] | None,
    typer.Option(metavar="R G B", help="Booth: plant is where red, green and blue are all at or below these."),
]
Refine = Annotated[bool, typer.Option(help="Correct small pose errors from the plant itself.")]
OtherCalibration = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Use this calibration, not the one in the capture.")
]


@commands.command()
def reconstruct(
    capture: Annotated[Path, typer.Argument(help="A capture folder, from scan or import.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The cloud to write. Its summary goes beside it.")],
    voxel: Voxel = None,
    bounds: Bounds = None,
    strict: Strict = False,
    thresholds: Thresholds = None,
    refine: Refine = True,
    calibration: OtherCalibration = None,
    mesh: Annotated[Path | None, typer.Option(metavar="FILE.ply", help="Booth: also write a watertight mesh.")] = None,
) -> None:
    """Turn a booth or turntable capture into a point cloud."""
    from phytoscan.app.clouds.reconstruct import reconstruct

    summary = reconstruct(
        capture,
        output,
        voxel=voxel,
        bounds=bounds,
        strict=strict,
        thresholds=thresholds,
        refine=refine,
        calibration=calibration,
        mesh=mesh,
    ).summary
    log = logging.getLogger(__name__)
    for note in summary.get("notes", []):
        log.log(logging.WARNING if summary["flags"] else logging.INFO, "%s", note)
    log.info("%s: %s points", output, f"{summary['points']:,}")
