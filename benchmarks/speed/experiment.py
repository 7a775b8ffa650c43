"""A real experiment from bare clouds to its report. `--full` adds a day to it, and plans 10,000 scans."""

from pathlib import Path

import numpy as np

from benchmarks.scenes.growth import growth_scans, lay_out
from benchmarks.speed.rows import Job
from benchmarks.timing import best_of, measure_command, real_data
from phytoscan.app.batch.filing import plan_jobs
from phytoscan.app.batch.ledger import Ledger
from phytoscan.app.batch.plan import Planner
from phytoscan.app.batch.sources import identify
from phytoscan.app.experiments.design import read_design
from phytoscan.app.experiments.matching import Matcher
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import write_cloud
from phytoscan.core.formats.tables import write_table

PLANTS, DAYS = 500, 20


def large_sheet(folder: Path) -> Path:
    write_cloud(folder / "cloud.ply", Cloud(np.random.default_rng(0).uniform(0, 100, (10_000, 3))))
    rows = [
        (f"{plant}-{day}.ply", plant, f"{day + 10}/04/2026", plant % 4)
        for plant in range(PLANTS)
        for day in range(DAYS)
    ]
    for name, *_ in rows:
        (folder / name).hardlink_to(folder / "cloud.ply")
    write_table(folder / "design.csv", ("file", "plant", "date", "treatment"), rows)
    return folder / "design.csv"


def plan(sheet: Path) -> None:
    matcher, output = Matcher(read_design(sheet)), sheet.parent / "results"
    entries = [(scan, row) for scan in map(identify, matcher.files()) for row in matcher.describe(scan)]
    plan_jobs(Planner(output), Ledger(output), entries)


def measure(folder, full):
    if full:
        sheet = large_sheet(folder / "large")
        yield Job(f"Planning {PLANTS * DAYS:,} scans", best_of(lambda: plan(sheet), 2, warm_up=False))
    if not real_data("labelled-plants"):
        return
    scans = growth_scans()
    whole = ("run", "--design", lay_out(scans, folder, bare=True), "-o")
    seconds, peak = measure_command(*whole, folder / "at-once")
    yield Job(f"Each of {len(scans)} small clouds in one `run`", seconds / len(scans), peak)
    yield Job("That `run` again, with nothing to do", *measure_command(*whole, folder / "at-once"))
    if full:
        last = {row["plant"]: index for index, (row, _) in enumerate(scans)}.values()
        lay_out([scan for index, scan in enumerate(scans) if index not in last], folder, bare=True)
        measure_command(*whole, folder / "growing")
        lay_out(scans, folder, bare=True)
        yield Job(f"Adding the last {len(last)} of them", *measure_command(*whole, folder / "growing"))
