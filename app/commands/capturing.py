"""`scan`, `doctor`, `new-rig` and `bitmaps`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from phytoscan.app.commands.options import RigChanges, output_option, parse_changes
from phytoscan.core.errors import DeviceError, InputError

commands = typer.Typer()

RIG_HELP = "A rig file (.toml), booth-sim, turntable-sim or photo-turntable-sim."


@contextmanager
def signals_as_interrupt() -> Iterator[None]:
    """Let `kill` and a closed terminal end the program as Ctrl-C does, so that the rig is stopped in good order."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if in_main and signal.getsignal(number) == signal.SIG_DFL]  # nohup wins
    for number in taken:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


@commands.command()
def scan(
    rig: Annotated[str, typer.Option(help=RIG_HELP)],
    output: Annotated[Path, output_option("The new capture, or for a list the folder of them.")],
    plant: Annotated[str | None, typer.Option("--id", help="The plant's id.")] = None,
    plants: Annotated[
        Path | None,
        typer.Option("--list", help="Ids in belt order: .txt with one a line, or .csv with a plant column."),
    ] = None,
    first: Annotated[str | None, typer.Option("--from", help="Begin the list at this id.")] = None,
    replay: Annotated[Path | None, typer.Option(help="Play this capture in place of the devices.")] = None,
    stops: Annotated[int | None, typer.Option(help="Turntable stops.  [default: the rig file's, or 15]")] = None,
    changes: RigChanges = None,
) -> None:
    """Scan a plant, or a list of plants, on a real, simulated or replayed rig."""
    from phytoscan.app.capturing import scan as scanning
    from phytoscan.app.capturing.plant_lists import read_plant_list

    settings = parse_changes([*(changes or ()), *([] if stops is None else [f"scan.stops={stops}"])])
    if plants is not None and (plant is not None or replay):
        raise InputError("--list goes with neither --id nor --replay")
    if plants is None and (first is not None or (plant is None and not replay)):
        raise InputError("give --id PLANT, or --list FILE with an optional --from PLANT")
    with signals_as_interrupt():
        if plants is not None:
            scanning.scan_list(rig, read_plant_list(plants, first), output, settings=settings)
        else:
            capture = scanning.scan(rig, plant, output, replay=replay, settings=settings)
            print(f"{output}: {len(capture.frames)} frames of {capture.plant}")


@commands.command()
def doctor(
    source: Annotated[str | None, typer.Argument(metavar="[RIG]", help=RIG_HELP)] = None,
    rig: Annotated[str | None, typer.Option(help="The same as RIG.")] = None,
    first_light: Annotated[
        bool, typer.Option("--first-light", help="Walk through the checklist. Motors move.")
    ] = False,
    pictures: Annotated[Path | None, typer.Option(help="Save each camera's picture in this folder.")] = None,
    changes: RigChanges = None,
) -> None:
    """Check each device of a rig. With no rig, check which device libraries are installed."""
    from phytoscan.app.capturing.doctor import check_installation, check_rig

    rig, failed = rig or source, []
    ask = (lambda question: typer.confirm(question, default=None)) if first_light else None
    with signals_as_interrupt():
        for finding in check_rig(rig, ask, pictures, parse_changes(changes)) if rig else check_installation():
            print(f"{finding.verdict:8}{finding.subject:14}{finding.detail}", flush=True)
            failed += [finding.subject] * (finding.verdict == "failed")
    if failed:
        raise DeviceError(f"{rig}: these checks failed: {', '.join(dict.fromkeys(failed))}")


@commands.command("new-rig")
def new_rig(
    example: Annotated[str, typer.Argument(help="booth, turntable, turntable-flash or photo-turntable.")],
    output: Annotated[Path, output_option("The rig file to write (.toml).")],
) -> None:
    """Write a commented rig file to fill in."""
    from phytoscan.app.capturing.rig_setup import write_rig_file

    write_rig_file(example, output)
    print(f"Fill in {output}, then run: phytoscan doctor --rig {output}")


@commands.command()
def bitmaps(
    rig: Annotated[str, typer.Option(help=RIG_HELP)],
    output: Annotated[Path, output_option("The folder for the BMP files.")],
    changes: RigChanges = None,
) -> None:
    """Write a rig's patterns as images for the projector's flash."""
    from phytoscan.app.capturing.rig_setup import write_bitmaps

    for path in write_bitmaps(rig, output, parse_changes(changes)):
        print(path)
