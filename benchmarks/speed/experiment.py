"""A real experiment from bare clouds to its report, a day added to it, and the planning of 10,000 scans."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.scenes.growth import growth_scans, lay_out
from benchmarks.speed.peers.baselines import dense_carving_seconds
from benchmarks.timing import best_of, measure_command, print_table, real_data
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


def main() -> None:
    baseline = dense_carving_seconds()
    rows: list[tuple[str, float, float | str]] = [("Dense carving baseline", baseline, "")]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sheet = large_sheet(scratch / "large")
        rows.append((f"Planning {PLANTS * DAYS:,} scans", best_of(lambda: plan(sheet), 2, warm_up=False), ""))
        if real_data("labelled-plants"):
            scans = growth_scans()
            last = {row["plant"]: index for index, (row, _) in enumerate(scans)}.values()
            earlier = lay_out([scan for i, scan in enumerate(scans) if i not in last], scratch, bare=True)
            measure_command("run", "--design", earlier, "-o", scratch / "growing")
            whole = ("run", "--design", lay_out(scans, scratch, bare=True), "-o")
            rows.append((f"{len(scans)} bare clouds to the report", *measure_command(*whole, scratch / "at-once")))
            rows.append((f"Adding the last {len(last)} of them", *measure_command(*whole, scratch / "growing")))
            rows.append(("A rerun with nothing to do", *measure_command(*whole, scratch / "growing")))
    print_table(
        "An experiment",
        ("Job", "Seconds", "x baseline", "Peak GB of one process"),
        [(job, seconds, seconds / baseline, memory) for job, seconds, memory in rows],
    )


if __name__ == "__main__":
    main()
