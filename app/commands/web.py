"""`view` and `station`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.capturing import RIG_HELP, signals_as_interrupt
from phytoscan.app.commands.options import (
    Browser,
    OptionalKind,
    OptionalModel,
    Port,
    RigChanges,
    Units,
    Up,
    output_option,
    parse_changes,
)

commands = typer.Typer()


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
    source: Annotated[
        Path,
        Argument(metavar="CLOUD|CAPTURE|RESULTS", help="A cloud, a capture, a folder of results or a plant in it."),
    ],
    output: Annotated[Path | None, output_option("Write the page to this file and end.")] = None,
    units: Units = "mm",
    up: Up = "z",
    port: Port = 0,
    browser: Browser = True,
) -> None:
    """Show a cloud or a capture in the browser, or go through a batch's results and correct them."""
    from phytoscan.app.web.viewer import open_viewer, view_page

    if output:
        view_page(source, units, up, output)
        print(f"Open {output}")
    else:
        with signals_as_interrupt(), open_viewer(source, units, up, port) as viewer:
            _serve(viewer.url, browser)


@commands.command()
def station(
    rig: Annotated[str, Option(help=RIG_HELP)],
    output: Annotated[Path, output_option("Gets the folders captures and results.")],
    model: OptionalModel = None,
    kind: OptionalKind = None,
    plants: Annotated[
        Path | None, Option("--list", help="The ids to expect, in any order. The page asks about any other.")
    ] = None,
    changes: RigChanges = None,
    port: Port = 0,
    browser: Browser = True,
) -> None:
    """The operator's page: read a plant's barcode, see its result."""
    from phytoscan.acquisition.opening import open_rig
    from phytoscan.app.web.station import open_station

    devices = open_rig(rig, **parse_changes(changes))
    with (
        signals_as_interrupt(),
        open_station(devices, output, model=model, kind=kind, plants=plants, port=port) as site,
    ):
        _serve(site.url, browser)
