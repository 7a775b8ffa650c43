"""A real-size booth plant from disk to traits and report, alone and in a batch. `--full` runs 200 plants."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.speed.peers.baselines import dense_carving_seconds
from benchmarks.timing import best_of, measure_command, print_table, real_data
from phytoscan.app.batch.run_scans import run
from phytoscan.app.capturing.import_views import import_views
from phytoscan.app.capturing.scan import scan


def make_capture(folder: Path) -> str:
    if data := real_data("maxi-marvin-tomato"):
        import_views(data / "camera_poses", folder, data / "images", data / "annotations")
        return "real tomato"
    scan("booth-sim", "plant", folder)
    return "simulated tomato"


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
    """Seconds, and the peak gigabytes of all processes together in the first and the last quarter of the run."""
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
    return time.perf_counter() - start, max(sizes[:quarter]), max(sizes[-quarter:])


def main() -> None:
    count, baseline = 200 if "--full" in sys.argv else 10, dense_carving_seconds()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        source, out = make_capture(scratch / "plant"), scratch / "out"

        def in_python() -> None:
            shutil.rmtree(out, ignore_errors=True)
            run(scratch / "plant", out)

        python = best_of(in_python, 3)
        result = run(scratch / "plant", out).results[0]
        command, peak = min(measure_command("run", scratch / "plant", "-o", scratch / f"out{n}") for n in range(3))
        many = copies(scratch / "plant", scratch / "many", count)
        total, early, late = watch_batch(many, scratch / "batch")
        rerun, small = measure_command("run", many, "-o", scratch / "batch")
    rows = [
        ("Dense carving baseline", baseline, ""),
        ("One plant, `run` in Python", python, ""),
        ("One plant, the whole command", command, peak),
        (
            f"Each of {count} plants in one command",
            total / count,
            f"{early:.2f} in the first quarter, {late:.2f} in the last",
        ),
        (f"Rerun of the {count} with nothing to do", rerun, small),
    ]
    print_table(
        f"Disk to traits and report: {source}, {result.points:,} points",
        ("Job", "Seconds", "x baseline", "Peak GB"),
        [(job, seconds, seconds / baseline, memory) for job, seconds, memory in rows],
    )
    print("\nStages of one plant, in seconds:", ", ".join(f"{k} {v:.2f}" for k, v in result.seconds.items()))


if __name__ == "__main__":
    main()
