"""`run`, `view` and `station`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.capturing import signals_as_interrupt
from phytoscan.app.commands.reconstruct import Bounds, OtherCalibration, Refine, Strict, Thresholds, Voxel

commands = typer.Typer()

Model = Annotated[str | None, Option(metavar="tomato|rice|MODEL", help="Default: the one that comes with --kind.")]
Kind = Annotated[
    str | None,
    Option(metavar="tomato|rice", help="Default: the model's, else tomato for a booth, rice for a turntable."),
]
Port = Annotated[int, Option(help="The port on 127.0.0.1. Default: any free one.", show_default=False)]
Browser = Annotated[bool, Option(help="Open the page in a browser.")]


@commands.command()
def run(
    captures: Annotated[list[Path], Argument(help="Captures, or folders with captures in them.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder of results. A rerun does only what is missing.")],
    model: Model = None,
    kind: Kind = None,
    voxel: Voxel = None,
    bounds: Bounds = None,
    strict: Strict = False,
    thresholds: Thresholds = None,
    refine: Refine = True,
    calibration: OtherCalibration = None,
    soil: Annotated[float | None, Option(metavar="Z", help="As in traits.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler. Default: this machine.")] = None,
    jobs: Annotated[int | None, Option(min=1, help="Plants at once on this machine. Default: one a core.")] = None,
    watch: Annotated[bool, Option("--watch", help="Go on with new captures as they appear, until Ctrl-C.")] = False,
) -> None:
    """Take captures to clouds, labels, traits and a report. Exits with 1 if any plant failed."""
    from phytoscan.app.batch.runner import run
    from phytoscan.core.errors import PhytoscanError

    batch = run(
        captures,
        output,
        model=model,
        kind=kind,
        voxel=voxel,
        bounds=bounds,
        strict=strict,
        thresholds=thresholds,
        refine=refine,
        calibration=calibration,
        soil=soil,
        scheduler=scheduler,
        jobs=jobs,
        watch=watch,
    )
    print(f"Open {batch.report}")
    if batch.failed:
        count = f"{len(batch.failed)} of {len(batch.results)} plants failed"
        raise PhytoscanError(f"{count}, see {output / 'status.csv'}. The first: {batch.failed[0].message}")


def _serve(url: str, browser: bool) -> None:
    import threading
    import time
    import webbrowser
    from contextlib import suppress

    with suppress(KeyboardInterrupt):
        print(f"Open {url} (Ctrl-C ends it)", flush=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        while True:
            time.sleep(3600)


@commands.command()
def view(
    source: Annotated[Path, Argument(metavar="CLOUD|CAPTURE", help="A cloud in any format, or a capture folder.")],
    output: Annotated[Path | None, Option("--output", "-o", help="Write the page to this file and end.")] = None,
    units: Annotated[str, Option(metavar="m|cm|mm", help="The units of the cloud's file.")] = "mm",
    up: Annotated[str, Option(metavar="x|y|z", help="The axis that points up in the cloud's file.")] = "z",
    port: Port = 0,
    browser: Browser = True,
) -> None:
    """Show a cloud or a capture in the browser, with the cameras and each view's colours."""
    from phytoscan.app.web.viewer import Viewer, view_page
    from phytoscan.core.formats.files import write_text

    page = view_page(source, units, up)
    if output:
        write_text(output, page)
        print(f"Open {output}")
    else:
        with signals_as_interrupt(), Viewer(page, port) as viewer:
            _serve(viewer.url, browser)


@commands.command()
def station(
    rig: Annotated[str, Option(metavar="booth-sim|turntable-sim|FILE.toml", help="The rig to drive.")],
    output: Annotated[Path, Option("--output", "-o", help="Gets the folders captures and results.")],
    model: Model = None,
    kind: Kind = None,
    port: Port = 0,
    browser: Browser = True,
) -> None:
    """The operator's page: type a plant id, press Scan, see the result."""
    from phytoscan.app.web.station import open_station

    with signals_as_interrupt(), open_station(rig, output, model=model, kind=kind, port=port) as site:
        _serve(site.url, browser)
