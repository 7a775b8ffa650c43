"""What every benchmark shares: timers, peak memory, the real data and the table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path


def best_of(function: Callable[[], object], repeats: int = 5, warm_up: bool = True) -> float:
    """The shortest of `repeats` wall times, in seconds."""
    if warm_up:
        function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_process(*command: object) -> tuple[float, float]:
    """Wall seconds and peak resident gigabytes of a command."""
    # A child's peak starts from its parent's size, so a small process stands in between.
    output = subprocess.check_output([sys.executable, "-c", _MEASURE, *map(str, command)], text=True)
    seconds, peak = map(float, output.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def measure_command(*arguments: object) -> tuple[float, float]:
    """Wall seconds and peak resident gigabytes of `phytoscan ARGUMENTS`."""
    return measure_process(sys.executable, "-m", "phytoscan.app", *arguments)


def real_data(name: str) -> Path | None:
    """A folder of real data under `PHYTOSCAN_DATA`, if it is there."""
    folder = Path(os.environ.get("PHYTOSCAN_DATA", ""), name)
    return folder if folder.exists() else None


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    def line(row: Sequence[object]) -> str:
        return "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n{markdown_table(header, rows)}", flush=True)
