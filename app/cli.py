"""The `phytoscan` command."""

import atexit
import errno
import gc
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any, TextIO

import typer

from phytoscan.app.commands import (
    batch,
    calibration,
    capturing,
    files,
    labels,
    learning,
    patterns,
    reconstruct,
    simulate,
    traits,
    views,  # noqa: F401 (it adds itself to `import`)
    web,
)
from phytoscan.app.startup import postpone_collection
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


class _Progress:
    """Standard output whose reader may leave, as `head` does. The work goes on, and what it says is dropped."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *arguments: object) -> None:
        try:
            action(*arguments)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # The second is how Windows reports it.
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends it with one line on stderr and exit code 1."""
    if arguments is None:
        # OpenBLAS's idle workers spin, and take a core from our own threads.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        postpone_collection()
        # Collecting Numba's objects on the way out would take a tenth of a reconstruction's time.
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A plant's id may hold letters that the terminal's encoding lacks. A log file should not lag either.
            sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
            sys.stdout = _Progress(sys.stdout)
    try:
        app(arguments, prog_name="phytoscan")
    except (PhytoscanError, OSError, MemoryError) as error:
        print(f"phytoscan: {describe(error)}", file=sys.stderr)
        sys.exit(1)
