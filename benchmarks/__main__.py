"""`python -m benchmarks [AREA...] [--full] [--write]`: the tables of docs/performance.md, in about five minutes."""

import argparse
import multiprocessing
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

from benchmarks.speed.peers.baselines import MEASURED, dense_carving_seconds, tomato_scene
from benchmarks.speed.rows import KINDS, Fact, Row, figure, rows_of
from benchmarks.timing import markdown_table
from phytoscan.core.threads import thread_count

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
ON_PAGE = (
    "carving",
    "avx2",
    "booth",
    "batch",
    "experiment",
    "turntable",
    "commands",
    "segmentation",
    "scanning",
    "calibration",
    "simulation",
    "formats",
)
AREAS = (*ON_PAGE, "kernels")
# What most laptops have: AVX2 and no AVX-512.
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt,+sse4.2"}


def processor() -> str:
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family|model|flags)\s*: (.*)", described, re.MULTILINE))
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    vectors = ", AVX-512" if "avx512f" in fields.get("flags", "") else ""
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')}{vectors})"


def machine(baseline: float) -> Iterator[Fact]:
    yield Fact("Processor", f"{processor()}, {thread_count()} cores")
    yield Fact("System", f"{platform.system()}, Python {platform.python_version()}")
    yield Fact("Baseline", f"{baseline:.2f} s on the {tomato_scene().source}")


def measure(area: str, full: bool, baseline: float) -> list[Row]:
    """An area's rows, from a process of its own."""
    with tempfile.TemporaryDirectory() as cache:
        held = AVX2 | {"NUMBA_CACHE_DIR": cache} if area == "avx2" else {MEASURED: str(baseline)}
        with patch.dict(os.environ, held), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(rows_of, area, full).result()


def tables(rows: Sequence[Row], baseline: float) -> list[str]:
    cells = {kind: [row.cells(baseline) for row in rows if type(row) is kind] for kind in KINDS}
    return [markdown_table(kind.HEADER, own) for kind, own in cells.items() if own]


def with_tables(page: str, new: Sequence[str]) -> str:
    """The page with each table in place of the one that has its header."""
    for table in new:
        header = re.escape(table.partition("\n")[0])
        page, found = re.subn(rf"^{header}(\n\|.*)*", lambda _, table=table: table, page, flags=re.MULTILINE)
        if found != 1:
            raise SystemExit(f"{PAGE} needs one table that starts like this:\n{table}")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of: {', '.join(AREAS)}")
    parser.add_argument("--full", action="store_true", help="add the slow peers, the largest inputs and every command")
    parser.add_argument("--write", action="store_true", help=f"also put the tables into docs/{PAGE.name}")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(AREAS):
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    if options.write and (options.areas or options.full):
        parser.error("the page holds one whole run, so --write takes no areas and no --full")
    baseline = dense_carving_seconds()
    rows: list[Row] = list(machine(baseline))
    try:
        for area in options.areas or (AREAS if options.full else ON_PAGE):
            start = time.perf_counter()
            rows += measure(area, options.full, baseline)
            print(f"{area} took {figure(time.perf_counter() - start)} s", file=sys.stderr)
    finally:  # What was measured before a failure is still worth seeing.
        print("", *tables(rows, baseline), sep="\n\n")
    if options.write:
        PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8"), tables(rows, baseline)), encoding="utf-8")


if __name__ == "__main__":
    main()
