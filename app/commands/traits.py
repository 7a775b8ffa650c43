"""`traits` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.options import Kind, PlantId, Soil, Units, Up, output_option

commands = typer.Typer()


@commands.command()
def traits(
    cloud: Annotated[Path, Argument(help="A cloud. Without class labels, only its size is measured.")],
    output: Annotated[Path, output_option("The table to write, as CSV.")],
    kind: Kind = "plant",
    plant: PlantId = None,
    skeleton: Annotated[Path | None, Option(help="Also write the skeleton, as CSV in TomatoWUR's layout.")] = None,
    mesh: Annotated[Path | None, Option(help="Also write blades and stalks as a PLY mesh, labelled by organ.")] = None,
    picture: Annotated[Path | None, Option(help="Also draw the measurements on the plant: PNG, SVG or PDF.")] = None,
    manual: Annotated[
        Path | None,
        Option("--compare", help="A CSV of manual measurements. Scores and a plot go beside the table."),
    ] = None,
    soil: Soil = None,
    units: Units = "mm",
    up: Up = "z",
) -> None:
    """Measure a plant."""
    from phytoscan.app.measuring.measure import measure

    rows = measure(
        cloud,
        kind,
        output,
        plant=plant,
        skeleton=skeleton,
        mesh=mesh,
        picture=picture,
        manual=manual,
        soil=soil,
        units=units,
        up=up,
    )
    flags = sorted({code for row in rows for code in row.flag.split(";") if code})
    doubtful = f", {sum(bool(row.flag) for row in rows)} flagged ({', '.join(flags)})" if flags else ""
    print(f"{output}: {sum(row.value is not None for row in rows)} values{doubtful}")


@commands.command()
def compare(
    traits: Annotated[Path, Argument(help="A traits table of any number of plants.")],
    manual: Annotated[Path, Argument(help="Manual measurements: a trait to a row, or a trait to a column.")],
    output: Annotated[Path | None, output_option("Also write the scores, as CSV.")] = None,
    plot: Annotated[Path | None, Option(help="Also plot the pairs: PNG, SVG or PDF.")] = None,
) -> None:
    """Score a traits table against manual measurements."""
    from phytoscan.app.measuring.compare import compare, describe_scores

    print(describe_scores(compare(traits, manual, output, plot)))
