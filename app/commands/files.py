"""`convert` and `import`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

commands = typer.Typer()
imports = typer.Typer(no_args_is_help=True, help="Make a capture from frames recorded elsewhere.")
commands.add_typer(imports, name="import")


@commands.command()
def convert(
    source: Annotated[Path, Argument(metavar="IN", help="PLY, PCD, NPZ, NPY or text columns.")],
    output: Annotated[Path, Argument(metavar="OUT", help="PLY, NPZ or text (.txt, .csv, .tsv, .xyz, .asc).")],
    units: Annotated[str, Option(metavar="m|cm|mm", help="The units of IN.")] = "mm",
    up: Annotated[str, Option(metavar="x|y|z", help="The axis that points up in IN; -x, -y and -z work too.")] = "z",
) -> None:
    """Convert a cloud to another format, in millimetres with z up."""
    from phytoscan.app.clouds.convert import convert

    print(f"{output}: {len(convert(source, output, units, up)):,} points")
