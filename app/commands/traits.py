"""`traits` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.core.crops import CROPS

commands = typer.Typer()


@commands.command()
def traits(
    cloud: Annotated[Path, Argument(metavar="LABELLED", help="A cloud with class labels.")],
    kind: Annotated[str, Option(metavar="NAME", help=f"The kind of plant: {', '.join(CROPS)}.")],
    output: Annotated[Path, Option("--output", "-o", help="The table to write, as CSV.")],
    plant: Annotated[str | None, Option("--id", help="The plant's id. Default: the cloud's own, or its name.")] = None,
    skeleton: Annotated[Path | None, Option(help="Also write the skeleton, as CSV in TomatoWUR's layout.")] = None,
    picture: Annotated[Path | None, Option(help="Also draw the measurements on the plant: PNG, SVG or PDF.")] = None,
    manual: Annotated[
        Path | None,
        Option("--compare", help="A CSV of manual measurements. Scores and a plot go beside the table."),
    ] = None,
    soil: Annotated[
        float | None, Option(metavar="Z", help="The soil's z in mm, from which heights are then taken.")
    ] = None,
    units: Annotated[str, Option(metavar="m|cm|mm", help="The units of LABELLED.")] = "mm",
    up: Annotated[str, Option(metavar="x|y|z", help="The axis that points up in LABELLED.")] = "z",
) -> None:
    """Measure a labelled plant."""
    from phytoscan.app.measuring.measure import measure

    rows = measure(
        cloud,
        kind,
        output,
        plant=plant,
        skeleton=skeleton,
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
    output: Annotated[Path | None, Option("--output", "-o", help="Also write the scores, as CSV.")] = None,
    plot: Annotated[Path | None, Option(help="Also plot the pairs: PNG, SVG or PDF.")] = None,
) -> None:
    """Score a traits table against manual measurements."""
    from phytoscan.app.measuring.compare import compare, describe_scores

    print(describe_scores(compare(traits, manual, output, plot)))
