"""What Numba's private interface gains: `phytoscan reconstruct` with it, and as under an untested Numba."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.scenes.booth import tomato_capture
from benchmarks.timing import print_table, real_data

_RUN = "import numba; {change}; from phytoscan.app.cli import main; main()"
_INTERFACES = {"Private": "pass", "Public only": "numba.__version__ = '0.999.0'"}


def processor_seconds(*command: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    rows, clouds = [], []
    with tempfile.TemporaryDirectory() as folder:
        capture, cloud = tomato_capture(Path(folder, "capture")), Path(folder, "cloud.ply")
        for name, change in _INTERFACES.items():
            command = (sys.executable, "-c", _RUN.format(change=change), "reconstruct", capture, "-o", cloud)
            seconds = min(processor_seconds(*command) for _ in range(4))  # The first may compile.
            clouds.append(cloud.read_bytes())
            rows.append([name, seconds, "yes" if clouds[-1] == clouds[0] else "no"])
    plant = "real" if real_data("maxi-marvin-tomato") else "simulated"
    print_table(f"Reconstructing a {plant} tomato", ["Numba's interface", "Processor seconds", "Same cloud"], rows)


if __name__ == "__main__":
    main()
