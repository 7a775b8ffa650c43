"""Options that several commands take. Each takes its flag from its parameter's name, unless it gives one here."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from phytoscan.core.crops import CROPS, SHIPPED_MODELS
from phytoscan.core.errors import InputError

KINDS = "|".join(CROPS)
MODELS = "|".join([*SHIPPED_MODELS, "FILE"])


def output_option(help: str) -> Any:
    """`-o`, as in `output: Annotated[Path, output_option("The cloud to write.")]`."""
    return Option("--output", "-o", help=help)


_UNITS = Option(metavar="m|cm|mm", help="The units of the clouds. Default: those in the header, else mm.")
_UP = Option(metavar="x|y|z", help="The axis that points up in the clouds; -x, -y and -z work too.")
Units = Annotated[str, _UNITS]
Up = Annotated[str, _UP]
# For commands that can also find these in a dataset's file or a design sheet.
OptionalUnits = Annotated[str | None, _UNITS]
OptionalUp = Annotated[str | None, _UP]

Kind = Annotated[str, Option(metavar=KINDS, help="The kind of plant.")]
OptionalKind = Annotated[
    str | None, Option(metavar=KINDS, help="The kind of plant. Default: the model's, else the rig's usual one.")
]
Model = Annotated[str, Option(metavar=MODELS, help="A model that comes with phytoscan, or yours.")]
OptionalModel = Annotated[str | None, Option(metavar=MODELS, help="Default: the one that comes with --kind.")]
PlantId = Annotated[str | None, Option("--id", help="The plant's id. Default: the one recorded, else the file's name.")]
Soil = Annotated[float | None, Option(metavar="Z", help="The soil's z in mm, which a pot hides from the cameras.")]

Voxel = Annotated[
    float | None, Option(metavar="MM", help="Voxel edge, or a structured-light cloud's spacing. Derived if left out.")
]
Bounds = Annotated[
    tuple[float, float, float, float, float, float] | None,
    Option(metavar="X0 Y0 Z0 X1 Y1 Z1", help="The volume in mm. Default: the calibration's, else derived."),
]
Strict = Annotated[bool, Option("--strict", help="Carving: keep a voxel only if it is on the mask in every view.")]
Thresholds = Annotated[
    tuple[int, int, int] | None,
    Option(metavar="R G B", help="Carving: plant is where red, green and blue are all at or below these."),
]
Refine = Annotated[bool, Option(help="Correct small pose errors from the plant itself.")]
OtherCalibration = Annotated[
    Path | None, Option(metavar="FILE", help="Use this calibration, not the one in the capture.")
]

Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to train. auto takes CUDA when there is one.")]
Minutes = Annotated[float | None, Option(help="Stop training after this long, if the recipe has not ended by then.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler. Default: this machine.")]
Jobs = Annotated[int | None, Option(min=1, help="Jobs at once on this machine. Default: one a core, as memory allows.")]

Port = Annotated[int, Option(help="The port on 127.0.0.1. Default: any free one.", show_default=False)]
Browser = Annotated[bool, Option(help="Open the page in a browser.")]


def set_option(what: str, example: str) -> Any:
    """`--set`, as in `changes: Annotated[list[str] | None, set_option("the recipe", "epochs=20")] = None`."""
    return Option("--set", metavar="KEY=VALUE", help=f"Change a setting of {what}, as in {example}.")


RigChanges = Annotated[list[str] | None, set_option("the rig", "simulation.scale=0.25")]
RecipeChanges = Annotated[list[str] | None, set_option("the recipe", "augment.crossover=4")]


def parse_changes(changes: list[str] | None) -> dict[str, Any]:
    """The tables that `--set` options stand for. A value that is not TOML is taken as text."""
    import tomllib

    tables: dict[str, Any] = {}
    for change in changes or ():
        path, equals, text = change.partition("=")
        *outer, key = [part.strip() for part in path.split(".")]
        table = tables
        for name in outer:
            table = table.setdefault(name, {}) if isinstance(table, dict) else table
        if not (equals and key and isinstance(table, dict)):
            raise InputError(f"--set {change}: expected TABLE.KEY=VALUE")
        try:
            table[key] = tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            table[key] = text.strip()
    return tables
