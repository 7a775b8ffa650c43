"""`reconstruct`, and what `run` shares with it."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from phytoscan.app.commands.options import Bounds, OtherCalibration, Refine, Strict, Thresholds, Voxel, output_option

commands = typer.Typer()

Sigma = Annotated[
    float | None,
    typer.Option(metavar="MM", help="Structured light: of the Gaussian filter; 0 for none. Derived if left out."),
]
KeepBackdrop = Annotated[
    bool, typer.Option("--keep-backdrop", help="Structured light: keep the table and what stands still around it.")
]


def given(**options: Any) -> dict[str, Any]:
    """Of the options of a reconstruction, those that the user set, as `reconstruct` takes them."""
    unset = {"strict": False, "refine": True, "keep_backdrop": False}
    return {name: value for name, value in options.items() if value is not unset.get(name)}


@commands.command()
def reconstruct(
    capture: Annotated[Path, typer.Argument(help="A capture folder, from scan or import.")],
    output: Annotated[Path, output_option("The cloud to write. Its summary goes beside it.")],
    voxel: Voxel = None,
    bounds: Bounds = None,
    strict: Strict = False,
    thresholds: Thresholds = None,
    refine: Refine = True,
    sigma: Sigma = None,
    keep_backdrop: KeepBackdrop = False,
    calibration: OtherCalibration = None,
    mesh: Annotated[Path | None, typer.Option(metavar="FILE.ply", help="Carving: also write a closed mesh.")] = None,
) -> None:
    """Turn a capture of any rig into a point cloud."""
    from phytoscan.app.clouds.reconstruct import reconstruct

    choices = given(
        voxel=voxel,
        bounds=bounds,
        strict=strict,
        thresholds=thresholds,
        refine=refine,
        sigma=sigma,
        keep_backdrop=keep_backdrop,
    )
    summary = reconstruct(capture, output, calibration=calibration, mesh=mesh, **choices).summary
    log = logging.getLogger(__name__)
    for note in summary["notes"]:
        log.log(logging.WARNING if summary["flags"] else logging.INFO, "%s", note)
    log.info("%s: %s points", output, f"{summary['points']:,}")
