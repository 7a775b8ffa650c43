"""`calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.capturing import RIG_HELP, signals_as_interrupt
from phytoscan.app.commands.options import RigChanges, output_option, parse_changes

if TYPE_CHECKING:
    from phytoscan.acquisition.rig import Rig
    from phytoscan.calibration.verdict import Result

commands = typer.Typer()
calibrate = typer.Typer(no_args_is_help=True, help="Calibrate a rig, live or from recorded frames, and get a verdict.")
commands.add_typer(calibrate, name="calibrate")

BOOTH_BOARD, TABLE_BOARD = "charuco:8x11:33", "charuco:10x8:18"

Output = Annotated[Path, output_option("The calibration file to write, ending in .json.")]
BOARD_HELP = "KIND:COLUMNSxROWS:SQUARE_MM. charuco counts squares, chessboard inner corners, dots dots."
BoardSpec = Annotated[str, Option("--board", help=BOARD_HELP)]
RigName = Annotated[str | None, Option(help=f"Work live on this rig. {RIG_HELP}")]
Keep = Annotated[Path | None, Option(help="With --rig: a new folder in which to keep the pictures.")]
PictureSize = Annotated[str | None, Option(metavar="WxH", help="The pictures' size, for a table of corners.")]
Patterns = Annotated[str, Option(metavar="NAME|FILE.toml", help="The pattern layout. It must code both axes.")]


@calibrate.callback()
def _stop_in_good_order(context: typer.Context) -> None:
    context.with_resource(signals_as_interrupt())


def _live(rig: str | None, changes: list[str] | None, sources: object) -> "Rig | None":
    if rig is None:
        return None
    if sources:
        raise typer.BadParameter("give either recorded frames or --rig, not both")
    from phytoscan.acquisition.opening import open_rig

    return open_rig(rig, **parse_changes(changes))


def _report(result: "Result", output: Path) -> None:
    figures = result.figures
    for finding in result.findings:
        print(f"{'note' if finding.level == 'good' else finding.level}: {finding.text}")
    print(
        f"{output}: {result.verdict}. RMS {figures['rms_px']:.3f} px, held out {figures['held_out_rms_px']:.3f} px, "
        f"uncertainty {figures['uncertainty_mm']:.3f} mm; {figures['poses']} poses, "
        f"{figures['rejected_share']:.1%} of corners rejected. Details: {output.with_suffix('.html')}"
    )
    if result.calibration and result.calibration.projector and not result.calibration.turntable:
        print(
            f"The table is still to be calibrated: phytoscan calibrate turntable ... --calibration {output} -o {output}"
        )


@calibrate.command()
def board(
    output: Annotated[Path, output_option("A .pdf or .svg file.")],
    spec: BoardSpec = BOOTH_BOARD,
    paper: Annotated[str | None, Option(help="A4 to A0, letter or tabloid. Default: the smallest A that fits.")] = None,
) -> None:
    """Write a board to print at true scale, with a ruler to check the print."""
    from phytoscan.app.calibrating.print_board import print_board

    print(f"{output}: print on {print_board(spec, output, paper)} at 100%, and check the ruler")


@calibrate.command()
def mat(
    output: Annotated[Path, output_option("A .pdf or .svg file.")],
    paper: Annotated[str, Option(help="A4 to A1, letter or tabloid.")] = "A3",
) -> None:
    """Write the mat to print and stand a pot on, so that photographs from all round it need no poses."""
    from phytoscan.app.calibrating.print_board import print_mat

    print(f"{output}: print on {print_mat(output, paper)} at 100%, and check the ruler")


@calibrate.command()
def booth(
    output: Output,
    sources: Annotated[
        list[Path] | None,
        Argument(
            metavar="[DIR...|CORNERS.csv]", help="A folder for each pose or a video for each camera, or their parent."
        ),
    ] = None,
    spec: BoardSpec = BOOTH_BOARD,
    rig: RigName = None,
    changes: RigChanges = None,
    origin: Annotated[
        str | None, Option(help="The pose, folder or frame with the board on the pot's place. Default: origin.")
    ] = None,
    origin_at: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="X Y Z", help="That board's centre in the world, in mm. Z is its thickness. Default: 0 0 0."),
    ] = None,
    background: Annotated[
        Path | None, Option(help="Folder of pictures of the empty booth. Default: background.")
    ] = None,
    bounds: Annotated[
        tuple[float, float, float, float, float, float] | None,
        Option(metavar="X0 Y0 Z0 X1 Y1 Z1", help="The working volume in millimetres."),
    ] = None,
    lenses: Annotated[Path | None, Option(help="Keep the lenses of this calibration, and solve only poses.")] = None,
    without: Annotated[list[str] | None, Option(metavar="CAMERA", help="Leave a camera out. May be repeated.")] = None,
    size: PictureSize = None,
    keep: Keep = None,
) -> None:
    """Lenses, poses, origin, background and colour gains of a booth's cameras."""
    if live := _live(rig, changes, sources):
        from phytoscan.app.calibrating.live import calibrate_booth_live

        result = calibrate_booth_live(
            live, spec, output, origin_at=origin_at, bounds=bounds, lenses=lenses, without=without or (), keep=keep
        )
    else:
        from phytoscan.app.calibrating.recorded import calibrate_booth

        result = calibrate_booth(
            sources or [],
            spec,
            output,
            origin=origin,
            origin_at=origin_at or (0.0, 0.0, 0.0),
            background=background,
            bounds=bounds,
            lenses=lenses,
            without=without or (),
            size=size,
        )
    _report(result, output)


@calibrate.command()
def projector(
    output: Output,
    sources: Annotated[
        list[Path] | None, Argument(metavar="[DIR...|CORNERS.csv]", help="A folder of pattern frames for each pose.")
    ] = None,
    spec: BoardSpec = TABLE_BOARD,
    rig: RigName = None,
    changes: RigChanges = None,
    patterns: Patterns = "phase-both",
    projector: Annotated[str | None, Option(metavar="WxH", help="The projector's columns and rows.")] = None,
    row_shift: Annotated[
        float | None, Option(help="Columns that odd rows lie to the right. Default: 0.5 at 912x1140, else 0.")
    ] = None,
    ramp: Annotated[Path | None, Option(help="Folder of pictures under flat levels, from black to white.")] = None,
    size: PictureSize = None,
    keep: Keep = None,
) -> None:
    """A camera and a projector together, and the response curve."""
    if live := _live(rig, changes, sources):
        from phytoscan.app.calibrating.live import calibrate_projector_live

        result = calibrate_projector_live(live, spec, output, patterns=patterns, row_shift=row_shift, keep=keep)
    else:
        from phytoscan.app.calibrating.recorded import calibrate_projector

        result = calibrate_projector(
            sources or [],
            spec,
            output,
            patterns=patterns,
            projector=projector,
            row_shift=row_shift,
            ramp=ramp,
            size=size,
        )
    _report(result, output)


@calibrate.command()
def turntable(
    output: Output,
    sources: Annotated[
        list[Path] | None,
        Argument(
            metavar="[DIR...|CORNERS.csv]", help="A folder or a video for each mounting of the board, or their parent."
        ),
    ] = None,
    spec: Annotated[
        str | None,
        Option("--board", help=f"{BOARD_HELP} Default: {TABLE_BOARD} with a projector, else {BOOTH_BOARD}."),
    ] = None,
    rig: RigName = None,
    changes: RigChanges = None,
    calibration: Annotated[
        Path | None, Option(help="The cameras and projector to add the table to. Without it, lenses are solved too.")
    ] = None,
    step: Annotated[float | None, Option(help="Commanded degrees between pictures. Default: from their names.")] = None,
    height: Annotated[
        float, Option(help="Millimetres from the table up to the print: a flat board's thickness.")
    ] = 0.0,
    size: PictureSize = None,
    keep: Keep = None,
) -> None:
    """A turntable's axis, direction, surface and gearing. This is all that a rig with no projector needs."""
    if live := _live(rig, changes, sources):
        from phytoscan.app.calibrating.live import calibrate_turntable_live

        spec = spec or (TABLE_BOARD if live.projector else BOOTH_BOARD)
        result = calibrate_turntable_live(
            live, spec, output, calibration=calibration, step=step, height=height, keep=keep
        )
    else:
        from phytoscan.app.calibrating.recorded import calibrate_turntable
        from phytoscan.core.calibration import read_calibration

        spec = spec or (TABLE_BOARD if calibration and read_calibration(calibration).projector else BOOTH_BOARD)
        result = calibrate_turntable(
            sources or [], spec, output, calibration=calibration, step=step, height=height, size=size
        )
    scale = result.figures["scale"]
    print(f"The table turns {abs(scale):.5f} degrees {'counter-' * (scale > 0)}clockwise for each commanded degree.")
    _report(result, output)


@calibrate.command()
def check(
    source: Annotated[
        Path | None, Argument(metavar="[CAPTURE|DIR]", help="A plant's capture or, with --board, one pose of a board.")
    ] = None,
    calibration: Annotated[
        Path | None, Option(help="The calibration to check. Default: the capture's or rig's.")
    ] = None,
    spec: Annotated[str | None, Option("--board", help="The board that is shown, if it is not a plant.")] = None,
    rig: RigName = None,
    changes: RigChanges = None,
    patterns: Patterns = "phase-both",
    tolerance: Annotated[float | None, Option(min=0.01, help="Pixels beyond which a camera has moved.")] = None,
    output: Annotated[Path | None, output_option("Write the corrected calibration here.")] = None,
) -> None:
    """Say which camera has moved, and by how much. The exit code is 3 if one has and was not corrected."""
    from phytoscan.app.calibrating.check import check_calibration

    live = _live(rig, changes, source)
    found = check_calibration(source, calibration, output, board=spec, rig=live, patterns=patterns, tolerance=tolerance)
    for one in found.moved:
        effect = f"{one.pixels:.1f} px, or {one.millimetres:.1f} mm at the plant"
        print(f"{one.camera} has moved: turned {one.degrees:.2f} degrees, which is {effect}")
    if found.unchecked:
        print(f"Not checked: {', '.join(found.unchecked)}")
    if found.passed:
        worst = max(one.pixels for one in found.movements)
        print(f"No camera has moved: {len(found.movements)} agree to within {worst:.2f} px")
    if found.doubt:
        print(f"{found.doubt} Calibrate again.")
    if output and found.corrected:
        print(f"{output}: written{' with the new poses' * bool(found.moved)}")
    elif not found.passed:
        raise typer.Exit(3)


@calibrate.command()
def export(
    calibration: Annotated[Path, Argument(help="A calibration file.")],
    to: Annotated[str, Option(metavar="opencv|colmap|tomatowur", help="The format.")],
    output: Annotated[Path, output_option("A .yml file for OpenCV; a new folder for the others.")],
) -> None:
    """Write a calibration as OpenCV YAML, COLMAP text or TomatoWUR JSON."""
    from phytoscan.app.calibrating.export import export_calibration

    export_calibration(calibration, to, output)
    print(f"{output}: written")
