"""`view` and `station`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.capturing import signals_as_interrupt

commands = typer.Typer()

Model = Annotated[str | None, Option(metavar="NAME|FILE", help="Default: the one that comes with --kind.")]
Kind = Annotated[str | None, Option(help="The crop, as in run.")]
Port = Annotated[int, Option(help="The port on 127.0.0.1. Default: any free one.", show_default=False)]
Browser = Annotated[bool, Option(help="Open the page in a browser.")]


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
