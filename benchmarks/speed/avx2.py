"""The carver and the baseline, in a process that `python -m benchmarks` holds to AVX2."""

from llvmlite.binding import get_host_cpu_features

from benchmarks.speed.carving import against_baseline
from benchmarks.speed.peers.baselines import dense_carving_seconds
from benchmarks.speed.rows import Fact


def measure(folder, full):
    if get_host_cpu_features().get("avx2"):
        yield Fact("Baseline with AVX2", f"{dense_carving_seconds():.2f} s")
        yield from against_baseline(", AVX2")
