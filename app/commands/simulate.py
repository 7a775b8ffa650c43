from pathlib import Path
from typing import Annotated, Literal

import typer

from phytoscan.app.commands.options import KINDS

commands = typer.Typer()


@commands.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    rig: Annotated[Literal["booth", "turntable"], typer.Option(help="A tomato's rig, or a rice panicle's.")] = "booth",
    seed: Annotated[int, typer.Option(metavar="N", help="Each seed gives another plant.")] = 0,
    scale: Annotated[float, typer.Option(help="Size of the pictures: 0.25 is quick and coarse.")] = 1.0,
) -> None:
    """Take a simulated plant from scan to cloud, labels, traits and report."""
    from phytoscan.app.synthetic.demo import demo

    demo(output, rig, seed, scale)


@commands.command()
def simulate(
    kind: Annotated[
        str, typer.Argument(metavar=KINDS, help="Rice goes to the turntable, and all others to the booth.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write, or to add to.")],
    count: Annotated[int, typer.Option(metavar="N", help="How many plants.")] = 1,
    seed: Annotated[int, typer.Option(metavar="N", help="Each seed gives plants of its own.")] = 0,
    cultivar: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of tomato or rice, or the habit of a `plant`.")
    ] = None,
    height: Annotated[float | None, typer.Option(metavar="MM", help="Of a shoot. Default: any that fits.")] = None,
    scale: Annotated[float, typer.Option(help="Size of the pictures: 0.25 is quick and coarse.")] = 1.0,
    varied: Annotated[
        bool, typer.Option("--varied", help="Give each plant other light and small rig faults, for training.")
    ] = False,
    captures: Annotated[bool, typer.Option("--captures", help="Also keep each plant's frames as a capture.")] = False,
    jobs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes. Default: one a core.")] = None,
) -> None:
    """Make labelled clouds of simulated plants, with their true traits."""
    from phytoscan.app.synthetic.simulate import simulate

    simulate(
        kind,
        output,
        count,
        seed,
        cultivar=cultivar,
        height=height,
        scale=scale,
        varied=varied,
        captures=captures,
        jobs=jobs,
    )
