"""`labels rank` and `retrain`: making the models that come with phytoscan better."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phytoscan.app.commands.capturing import parse_changes
from phytoscan.app.commands.labels import Changes, labels

commands = typer.Typer()


@labels.command()
def rank(
    clouds: Annotated[list[Path], Argument(help="Clouds, or folders of them. They need no labels.")],
    model: Annotated[str, Option(metavar="tomato|rice|FILE", help="The model that is to learn from them.")],
    output: Annotated[Path | None, Option("--output", "-o", help="Also write the whole list to this CSV file.")] = None,
    top: Annotated[int, Option(min=1, help="How many to show.")] = 10,
    units: Annotated[str, Option(metavar="m|cm|mm", help="The units of the files.")] = "mm",
    up: Annotated[str, Option(metavar="x|y|z", help="Their upward axis.")] = "z",
) -> None:
    """List the clouds most worth labelling next: those the model doubts, and that differ from each other."""
    from phytoscan.app.learning.evaluate import as_text
    from phytoscan.app.learning.rank import RankedCloud, rank_clouds

    rows = rank_clouds(clouds, model, output, units, up)
    print(as_text([list(RankedCloud._fields), *map(list, rows[:top])]))


@commands.command()
def retrain(
    kind: Annotated[str, Argument(metavar="tomato|rice", help="Which model to make again.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    plants: Annotated[int | None, Option(min=2, help="How many plants to simulate. Default: as shipped.")] = None,
    minutes: Annotated[float | None, Option(help="Stop training after this long.")] = None,
    assignments: Changes = None,
    device: Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to train.")] = "auto",
) -> None:
    """Make the tomato or rice model from nothing: simulate plants, scan and reconstruct them, and train."""
    from phytoscan.app.synthetic.retrain import retrain

    changes = parse_changes(assignments) | ({} if minutes is None else {"minutes": minutes})
    retrain(kind, output, plants=plants, changes=changes, device=device)
    print(output)
