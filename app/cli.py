"""The `phytoscan` command."""

import atexit
import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from phytoscan.app.commands import (
    batch,
    calibration,
    capturing,
    files,
    labels,
    learning,
    lift,
    models,
    patterns,
    reconstruct,
    simulate,
    traits,
    views,  # noqa: F401 (it adds itself to `import`)
    web,
)
from phytoscan.core.errors import PhytoscanError, describe

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Importing rich would double the time that --help takes.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (
    simulate,
    capturing,
    files,
    patterns,
    reconstruct,
    calibration,
    learning,
    labels,
    lift,
    models,
    traits,
    batch,
    web,
):
    app.add_typer(module.commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"phytoscan {version('phytoscan')}")
        raise typer.Exit


@app.callback()
def options(
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """From a plant scanning rig to a table of traits. Start with: phytoscan demo -o out"""
    # Progress goes to stdout, which leaves stderr to the one message of a failure.
    logger = logging.getLogger("phytoscan")
    logger.handlers = [logging.StreamHandler(sys.stdout)]
    logger.setLevel(logging.WARNING if quiet else logging.INFO)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends it with one line on stderr and exit code 1."""
    if arguments is None:
        # OpenBLAS's idle workers spin, and take a core from our own threads.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Collecting Numba's objects on the way out would take a tenth of a reconstruction's time.
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A plant's id may hold letters that the terminal's encoding lacks. A log file should not lag either.
            sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        app(arguments, prog_name="phytoscan")
    except (PhytoscanError, OSError, MemoryError) as error:
        print(f"phytoscan: {describe(error)}", file=sys.stderr)
        sys.exit(1)
