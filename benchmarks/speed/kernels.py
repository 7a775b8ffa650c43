"""What Numba's private interface gains: commands with it, and as under an untested Numba."""

import resource
import subprocess
import sys

from benchmarks.scenes.booth import tomato_capture
from benchmarks.speed.rows import Race

_RUN = "import numba; {change}; from phytoscan.app.cli import main; main()"
_UNTESTED = "numba.__version__ = '0.999.0'"


def processor_seconds(*command: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(folder, full):
    capture, cloud = tomato_capture(folder / "capture"), folder / "cloud.ply"
    for name, source, output in (("reconstruct", capture, cloud), ("segment", cloud, folder / "labelled.ply")):
        seconds, written = [], set()
        for change in ("pass", _UNTESTED):
            command = (sys.executable, "-c", _RUN.format(change=change), name, source, "-o", output)
            seconds.append(min(processor_seconds(*command) for _ in range(3)))  # The first may compile.
            written.add(output.read_bytes())
        assert len(written) == 1
        yield Race(f"`{name}`, processor seconds", seconds[0], "Numba's public interface", seconds[1])
