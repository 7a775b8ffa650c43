"""The time to measure a plant, beside the dense carving baseline: `python -m benchmarks.speed.traits [--full]`."""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.peers.baselines import dense_carving_seconds
from benchmarks.timing import best_of, measure_command, print_table
from phytoscan.app.measuring.measure import measure
from phytoscan.app.synthetic.scans import scan_plant
from phytoscan.core.formats.clouds.dispatch import write_cloud
from phytoscan.simulation.mesh import sample_surface
from phytoscan.simulation.rice import grow_rice
from phytoscan.simulation.tomato import grow_tomato


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="Add a cloud of ten times the usual size.")
    full, rng = parser.parse_args().full, np.random.default_rng(0)
    baseline = dense_carving_seconds()
    hull = scan_plant("tomato", 77, cultivar="truss", height=610).cloud
    clouds = [
        ("tomato, carved", "tomato", hull),
        ("seedling, scanned", "tomato", sample_surface(grow_tomato(rng, height=60, pot=False).mesh, 0.4, rng)),
        ("panicle, scanned", "rice", sample_surface(grow_rice(rng).mesh, 0.25, rng)),
    ]
    if full:
        mesh = grow_tomato(rng, "truss", 540, pot=False).mesh
        clouds.append(("tomato, scanned", "tomato", sample_surface(mesh, (mesh.face_areas().sum() / 6e6) ** 0.5, rng)))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, kind, cloud in clouds:
            cloud = replace(cloud, instance=None)
            seconds = best_of(partial(measure, cloud, kind), 3)
            write_cloud(path := Path(folder, "cloud.ply"), cloud)
            command = measure_command("traits", path, "--kind", kind, "-o", path.with_suffix(".csv"))
            rows.append((name, f"{len(cloud):,}", seconds, seconds / baseline, *command))
    header = ("simulated cloud", "points", "measure() s", "share of baseline", "command s", "command GB")
    print_table(f"Traits (dense carving baseline: {baseline:.2f} s)", header, rows)


if __name__ == "__main__":
    main()
