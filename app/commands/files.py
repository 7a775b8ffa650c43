"""`convert`, and the group `import`, to which other modules add their commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.options import Units, Up

commands = typer.Typer()
imports = typer.Typer(no_args_is_help=True, help="Make a capture from frames recorded elsewhere.")
commands.add_typer(imports, name="import")


@commands.command()
def convert(
    source: Annotated[Path, Argument(metavar="IN", help="PLY, PCD, LAS, LAZ, NPZ, NPY or text columns.")],
    output: Annotated[Path, Argument(metavar="OUT", help="PLY, LAS, LAZ, NPZ or text (.txt, .csv, .tsv, .xyz, .asc).")],
    units: Units = "mm",
    up: Up = "z",
    cloudcompare: Annotated[
        bool, Option("--cloudcompare", help="Write a PLY whose labels, plant, time and flags CloudCompare keeps.")
    ] = False,
) -> None:
    """Convert a cloud to another format, with z up and in millimetres (LAS and LAZ in metres)."""
    from phytoscan.app.clouds.convert import convert

    print(f"{output}: {len(convert(source, output, units, up, cloudcompare=cloudcompare)):,} points")
