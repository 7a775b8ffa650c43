"""The real growth series of `labelled-plants`, laid out as a user would bring them to `run`."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.timing import real_data
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.formats.tables import write_table
from phytoscan.core.geometry import rigid, rotation_about

COLUMNS = ("file", "plant", "day", "species", "treatment")


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def growth_scans() -> list[tuple[dict[str, str], Cloud]]:
    """Each scan's row of the index, and its cloud with the true labels."""
    data = real_data("labelled-plants")
    if data is None:
        raise SystemExit("this needs the real data set labelled-plants: set PHYTOSCAN_DATA")
    return [(row, read_cloud(data / row["file"])) for row in read_rows(data / "index.csv") if row["set"] == "growth"]


def lay_out(scans: list[tuple[dict[str, str], Cloud]], folder: Path, bare: bool, turned: bool = False) -> Path:
    """Write the clouds and their design sheet. Any blades get new numbers each day, so that they give nothing away."""
    rng = np.random.default_rng(0)
    for row, cloud in scans:
        given = Cloud(cloud.xyz) if bare else replace(cloud, blade=np.append(0, rng.permutation(99) + 1)[cloud.blade])
        turn = rotation_about((0, 0, 1), rng.uniform(0, 360) if turned else 0)
        write_cloud(folder / row["file"], given.transformed(rigid(turn)))
    write_table(folder / "design.csv", COLUMNS, ([row[name] for name in COLUMNS] for row, _ in scans))
    return folder / "design.csv"
