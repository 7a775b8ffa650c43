"""A real-size booth plant from disk to traits and report, alone and in a batch. `--full` runs 200 plants."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.scenes.booth import tomato_capture
from benchmarks.speed.rows import Job
from benchmarks.timing import measure_command
from phytoscan.app.batch.run_scans import run


def copies(capture: Path, folder: Path, count: int) -> Path:
    """The capture under `count` ids. Frames are linked, and so come from the page cache."""
    manifest = json.loads((capture / "capture.json").read_text())
    for index in range(count):
        copy = folder / str(index)
        copy.mkdir(parents=True)
        for frame in manifest["frames"]:
            (copy / frame["file"]).hardlink_to(capture / frame["file"])
        (copy / "capture.json").write_text(json.dumps(manifest | {"plant": str(index)}))
    return folder


def watch_batch(captures: Path, output: Path) -> tuple[float, float, float]:
    """Seconds, and the peak gigabytes of all processes together in the first quarter of the run and after it."""
    start, sizes = time.perf_counter(), []
    process = psutil.Popen(
        [sys.executable, "-m", "phytoscan.app", "-q", "run", captures, "-o", output], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        try:
            sizes.append(sum(member.memory_info().rss for member in [process, *process.children()]) / 1e9)
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit("the batch failed")
    quarter = len(sizes) // 4 + 1
    return time.perf_counter() - start, max(sizes[:quarter]), max(sizes[quarter - 1 :])


def measure(folder, full):
    capture, count = tomato_capture(folder / "plant"), 200 if full else 20
    _, stages = (run(capture, folder / f"python{n}").results[0].seconds for n in range(2))  # The first may compile.
    yield from (Job(f"Tomato: {stage} in memory", stages[stage]) for stage in ("labels", "traits"))
    yield Job("Tomato: `run`", *measure_command("run", capture, "-o", folder / "alone"))
    total, early, late = watch_batch(copies(capture, folder / "many", count), folder / "batch")
    yield Job(f"Tomato: each of {count} in one `run`", total / count, max(early, late))
    if full:
        yield Job("Tomato: the same, with the memory of the first quarter", total / count, early)
        yield Job("Tomato: a rerun of them", *measure_command("run", folder / "many", "-o", folder / "batch"))
