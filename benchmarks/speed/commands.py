"""Commands on small, usual and ten-times inputs, all simulated.

`--full` times all that work on files, and the functions behind them without start-up. Training, studies and the
calibration solvers have benchmarks of their own.
"""

import io
import shutil
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.speed.rows import Command, Function
from benchmarks.timing import best_of, measure_command
from phytoscan.app import cli
from phytoscan.core.calibration import write_calibration
from phytoscan.core.capture import read_capture
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import write_cloud
from phytoscan.core.formats.tables import write_table
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.simulation.mesh import sample_surface
from phytoscan.simulation.rice import grow_rice


class Size(NamedTuple):
    """`scale` is that of the pictures, and `voxel` in mm. So many `plants` fill a data set, and `rows` a table."""

    scale: float
    voxel: float
    plants: int
    rows: int


SIZES = Size(0.2, 5, 1, 10), Size(1, 1, 3, 500), Size(2, 0.32, 30, 5000)
SIMULATED = "--set simulation.scale={scale}"
SCAN = f"scan --rig booth-sim --id unseen {SIMULATED} -o capture"
# Each line's last word is what it writes, which later lines read.
ON_PAGE = (
    "reconstruct capture --voxel {voxel} -o cloud.ply",
    "segment cloud.ply -o labelled.ply",
    "traits labelled.ply -o traits.csv",
)
OTHERS = (
    "run capture --voxel {voxel} -o results",
    "run capture --compact --voxel {voxel} -o compact",
    "reconstruct capture --mesh hull.ply --voxel {voxel} -o meshed.ply",
    "traits labelled.ply --picture plant.png --mesh sheets.ply --skeleton skeleton.csv -o all.csv",
    "convert labelled.ply a.npz",
    "convert labelled.ply a.laz",
    "view labelled.ply -o page.html",
    "import views --cameras rig.json --images pictures -o imported",
    "calibrate check capture -o checked.json",
    "simulate tomato --count {plants} --seed 4321 --scale 0.5 -o plants",
    "labels check plants",
    "labels preview plants -o preview.png",
    "labels rank plants/clouds -o ranked.csv",
    "evaluate plants --model plant -o scores",
    "compare many.csv manual.csv --plot plot.png -o compared.csv",
    "stitch parts/0.ply parts/1.ply parts/2.ply parts/3.ply parts/4.ply parts/5.ply --step 60 -o stitched.ply",
    f"doctor --rig booth-sim {SIMULATED}",
    SCAN.replace("capture", "again"),
)
OF_ONE_SIZE = (
    "demo -o demo",
    "calibrate board -o board.pdf",
    "calibrate mat -o mat.pdf",
    "calibrate export rig.json --to opencv -o rig.yml",
    "new-rig booth -o booth.toml",
    "bitmaps --rig turntable-sim -o bitmaps",
)


def words(line: str, size: Size) -> list[str]:
    return line.format(**size._asdict()).split()


def name_of(line: str) -> str:
    """A command's own words, and what tells it from another use of the same."""
    first, second, *rest = line.split()
    own = [first, second] if first in ("import", "calibrate", "labels") else [first]
    return " ".join(own + [word for word in rest if word in ("--compact", "--mesh", "a.npz", "a.laz")])


def in_this_process(*arguments: str) -> None:
    with redirect_stdout(io.StringIO()):
        try:
            cli.main(list(arguments))
        except SystemExit as end:
            if end.code:
                raise


def seconds_of(line: str, size: Size, started: bool) -> float:
    """The time of one run, in a new process if `started`, with what an earlier one wrote out of the way."""
    arguments = words(line, size)
    if "-o" in arguments:
        with suppress(FileNotFoundError):
            output = Path(arguments[-1])
            shutil.rmtree(output) if output.is_dir() else output.unlink()
    return measure_command(*arguments)[0] if started else best_of(lambda: in_this_process(*arguments), 1, False)


def write_other_inputs(size: Size) -> None:
    Path("pictures").mkdir()
    capture = read_capture("capture")
    write_calibration("rig.json", capture.calibration)
    for frame in capture.select("colour"):
        Path("pictures", f"{frame.camera}.png").hardlink_to(Path("capture", frame.file))
    rng = np.random.default_rng(5)
    leaves = [(f"pot {plant}", rank, rng.uniform(50, 300)) for plant in range(size.rows) for rank in range(1, 9)]
    header = ("plant", "organ", "rank", "trait", "value", "unit", "flag")
    write_table("many.csv", header, [(plant, "leaf", rank, "leaf_length", mm, "mm", "") for plant, rank, mm in leaves])
    write_table("manual.csv", ("plant", "rank", "leaf_length"), [(*leaf, mm + rng.normal()) for *leaf, mm in leaves])
    panicle = sample_surface(grow_rice(rng).mesh, 0.2 * size.voxel, rng)
    for stop in range(6):
        turned = panicle.transformed(rigid(rotation_about((0, 0, 1), 60 * stop)))
        write_cloud(f"parts/{stop}.ply", Cloud(turned.xyz[turned.normals[:, 0] > 0.2]))


def measure(folder, full):
    kinds = (Function, Command) if full else (Command,)
    lines = (*ON_PAGE, *OTHERS, *OF_ONE_SIZE) if full else ON_PAGE
    seconds = {(kind, line): [None] * len(SIZES) for kind in kinds for line in lines}
    for column, size in enumerate(SIZES):
        (folder / str(column)).mkdir()
        with chdir(folder / str(column)):
            in_this_process(*words(SCAN, size))
            if full:
                write_other_inputs(size)
            for line in (line for line in lines if size.scale == 1 or line not in OF_ONE_SIZE):
                if size.scale <= 1:
                    seconds_of(line, size, started=False)  # This may compile.
                for kind in kinds:
                    seconds[kind, line][column] = seconds_of(line, size, started=kind is Command)
        shutil.rmtree(folder / str(column))
    yield Command("--help", (None, min(measure_command("--help")[0] for _ in range(3)), None))
    yield from (kind(name_of(line), tuple(own)) for (kind, line), own in seconds.items())
