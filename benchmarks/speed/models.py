"""The shipped models on whole clouds, against textbook PointNet++ on 50,000 points."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.scenes.booth import tomato_capture
from benchmarks.timing import best_of, measure_command, print_table, real_data
from phytoscan.app import load_model, reconstruct, segment
from phytoscan.app.synthetic.scans import scan_plant
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import write_cloud


def bench(name, cloud, kind, folder, baseline):
    model, path = load_model(kind), folder / "cloud.ply"
    write_cloud(path, cloud)
    seconds = best_of(lambda: segment(cloud, model), 2)
    whole, peak = measure_command("segment", path, "--model", kind, "-o", folder / "labelled.ply")
    return [name, f"{len(cloud):,}", seconds, baseline / seconds, whole, baseline / whole, peak]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="add ten tomatoes as one cloud")
    options = parser.parse_args()
    from benchmarks.speed.peers.textbook_pointnet2 import textbook_inference_seconds

    baseline = textbook_inference_seconds()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tomato = reconstruct(tomato_capture(folder / "capture"), strict=True, voxel=1.0).cloud
        title = "real tomato" if real_data("maxi-marvin-tomato") else "simulated tomato"
        cases = [(title, tomato, "plant"), ("simulated panicle", scan_plant("rice").cloud, "rice")]
        if options.full:
            xyz = np.vstack([np.add(tomato.xyz, (500 * copy, 0, 0)) for copy in range(10)])
            cases.append((f"{title}, ten times", Cloud(xyz, colour=np.tile(tomato.colour, (10, 1))), "plant"))
        rows = [bench(*case, folder, baseline) for case in cases]
    header = ["cloud", "points", "in memory, s", "times faster", "command, s", "times faster", "peak GB"]
    print_table(f"Labelling every point, against {baseline:.2f} s for textbook PointNet++ on 50,000", header, rows)


if __name__ == "__main__":
    main()
