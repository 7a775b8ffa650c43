"""A folder of simulated plants with their ground truth, ready to train on."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.app.measuring.measure import write_skeleton, write_traits
from phytoscan.app.synthetic.scans import ScannedPlant, plant_name, scan_plant
from phytoscan.app.workers import WorkerLostError, Workers
from phytoscan.core.crops import find_crop
from phytoscan.core.edits import record_labels
from phytoscan.core.errors import InputError, PhytoscanError
from phytoscan.core.formats.clouds.dispatch import write_cloud, write_mesh
from phytoscan.core.formats.files import FORMAT, PathLike, list_files, read_text, write_text
from phytoscan.core.formats.outputs import check_outputs, is_our_cloud
from phytoscan.core.formats.tables import read_table, write_table
from phytoscan.simulation.plant import Plant
from phytoscan.traits.geometry.skeleton import Skeleton
from phytoscan.traits.rows import TraitRow

__all__ = ["ScannedPlant", "scan_plant", "simulate", "true_rows"]

log = logging.getLogger(__name__)

MAX_COUNT = 100_000


def simulate(
    kind: str,
    output: PathLike,
    count: int = 1,
    seed: int = 0,
    *,
    cultivar: str | None = None,
    height: float | None = None,
    scale: float = 1.0,
    varied: bool = False,
    captures: bool = False,
    jobs: int | None = None,
) -> list[Path]:
    """Write `count` plants of a `kind` into the folder `output`, and return their clouds' paths.

    The folder gets `dataset.toml`, `clouds/`, `truth/`, `traits.csv` and, if asked, `captures/`. Another seed adds
    other plants to it. `jobs` is the number of processes; `scan_plant` describes the rest.
    """
    if not 1 <= count <= MAX_COUNT:
        raise InputError(f"the count must be from 1 to {MAX_COUNT:,}, not {count}")
    folder, kind = Path(output).absolute(), find_crop(kind).name
    description = f'format = {FORMAT}\nfolder = "clouds"\nclasses = "{kind}"\n'
    _check_folder(folder, description, [plant_name(kind, seed, index) for index in range(count)])
    job = partial(
        _write_plant, folder, captures, kind, seed, cultivar=cultivar, height=height, scale=scale, varied=varied
    )
    with Workers(jobs=jobs) as workers:
        for done, (index, outcome) in enumerate(workers.map(job, range(count)), 1):
            name = plant_name(kind, seed, index)
            if isinstance(outcome, WorkerLostError):
                raise PhytoscanError(f"{name}: {outcome}")
            if done == 1:
                write_text(folder / "dataset.toml", description)
            log.info("%d of %d: %s, %s", done, count, name, outcome)
    _gather_traits(folder)
    log.info("Wrote %s", output)
    return [folder / "clouds" / f"{plant_name(kind, seed, index)}.ply" for index in range(count)]


def true_rows(name: str, plant: Plant) -> list[TraitRow]:
    """A plant's truth as rows of the traits table."""
    return [
        TraitRow(name, organ, rank, trait, round(value, None if unit == "count" else 3), unit, "")
        for organ, rank, trait, value, unit in plant.traits
    ]


def _check_folder(folder: Path, description: str, names: list[str]) -> None:
    """Refuse a folder whose dataset or traits table came from anywhere else, and clouds whose labels were edited."""
    dataset = folder / "dataset.toml"

    def simulated(_: Path) -> bool:
        return dataset.is_file() and read_text(dataset) == description

    truth = [folder / "truth" / f"{name}-{end}" for name in names for end in ("mesh.ply", "skeleton.csv", "traits.csv")]
    side = dict.fromkeys([dataset, folder / "traits.csv", *truth], simulated)
    check_outputs(side=side | {folder / "clouds" / f"{name}.ply": is_our_cloud for name in names}, folders=[folder])


def _write_plant(folder: Path, captures: bool, kind: str, seed: int, index: int, **options: Any) -> str:
    name = plant_name(kind, seed, index)
    scanned = scan_plant(kind, seed, index, capture=folder / "captures" / name if captures else None, **options)
    mesh, bones, truth = scanned.plant.mesh, scanned.plant.skeleton, folder / "truth"
    colours = np.rint(255 * mesh.colour.clip(0, 1)).astype(np.uint8)
    write_mesh(truth / f"{name}-mesh.ply", mesh.vertices, mesh.faces, colours)
    skeleton = Skeleton(
        bones.xyz, bones.radius, bones.parent, bones.order, bones.instance, np.zeros(len(bones.xyz), bool)
    )
    write_skeleton(truth / f"{name}-skeleton.csv", skeleton)
    write_traits(truth / f"{name}-traits.csv", true_rows(name, scanned.plant))
    write_cloud(folder / "clouds" / f"{name}.ply", record_labels(scanned.cloud))
    return f"{scanned.plant.cultivar}, {len(scanned.cloud):,} points"


def _gather_traits(folder: Path) -> None:
    """One table of every plant in the folder, those of earlier runs too."""
    tables = (read_table(path) for path in list_files(folder / "truth", [".csv"]) if path.stem.endswith("-traits"))
    rows = (row for table in tables for row in zip(*map(table.text, TraitRow._fields), strict=True))
    write_table(folder / "traits.csv", TraitRow._fields, rows)
