"""`run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.options import (
    KINDS,
    MODELS,
    Bounds,
    Jobs,
    OptionalUnits,
    OptionalUp,
    OtherCalibration,
    Refine,
    Scheduler,
    Soil,
    Strict,
    Thresholds,
    Voxel,
    output_option,
    parse_changes,
    set_option,
)
from phytoscan.app.commands.reconstruct import KeepBackdrop, Sigma, given

commands = typer.Typer()


@commands.command()
def run(
    output: Annotated[Path, output_option("The folder of results. A rerun does only what is missing.")],
    scans: Annotated[
        list[Path] | None, Argument(help="Captures, clouds or folders of them. Default: the design sheet's files.")
    ] = None,
    design: Annotated[
        Path | None, Option(metavar="SHEET", help="A CSV or Excel sheet of each scan's plant, day and treatments.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="FACTOR", help="Colour the growth curves by this. A second one makes panels.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar=MODELS, help="Label every scan with this. Default: a cloud's own labels, or plant.")
    ] = None,
    kind: Annotated[
        str | None, Option(metavar=KINDS, help="The kind of plant. Default: each plant's growth form is recognised.")
    ] = None,
    units: OptionalUnits = None,
    up: OptionalUp = None,
    soil: Soil = None,
    voxel: Voxel = None,
    bounds: Bounds = None,
    strict: Strict = False,
    thresholds: Thresholds = None,
    refine: Refine = True,
    sigma: Sigma = None,
    keep_backdrop: KeepBackdrop = False,
    changes: Annotated[list[str] | None, set_option("the reconstruction", "decoding.contrast=0.08")] = None,
    calibration: OtherCalibration = None,
    compact: Annotated[bool, Option("--compact", help="Store clouds without what their scans can rebuild.")] = False,
    scheduler: Scheduler = None,
    jobs: Jobs = None,
    watch: Annotated[bool, Option("--watch", help="Go on with new scans as they appear, until Ctrl-C.")] = False,
) -> None:
    """Take captures or clouds to labels, traits, growth rates and a report. Exits with 1 if any plant failed."""
    from phytoscan.app.batch.run_scans import run
    from phytoscan.app.clouds.methods import check_choices
    from phytoscan.core.errors import PhytoscanError

    choices = parse_changes(changes) | given(
        voxel=voxel,
        bounds=bounds,
        strict=strict,
        thresholds=thresholds,
        refine=refine,
        sigma=sigma,
        keep_backdrop=keep_backdrop,
    )
    check_choices(choices)
    batch = run(
        scans,
        output,
        design=design,
        by=by or (),
        model=model,
        kind=kind,
        calibration=calibration,
        soil=soil,
        units=units,
        up=up,
        compact=compact,
        scheduler=scheduler,
        jobs=jobs,
        watch=watch,
        **choices,
    )
    print(f"Open {batch.report}")
    if batch.failed:
        count = f"{len(batch.failed)} of {len(batch.results)} plants failed"
        raise PhytoscanError(f"{count}, see {output / 'status.csv'}. The first: {batch.failed[0].failure}")
