"""PointNet++ against the textbook version with the same layers: a training step, its memory, and inference.

The step has one cloud of 50,000 points, or the paper's five with `--full`, when the textbook needs 8 GB. Each side
runs in a process of its own. Our step includes drawing and augmenting its batch; the textbook is handed its own.
`--neighbours` instead compares our nearest-neighbour search with SciPy's, in the papers' networks.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.timing import best_of, print_table
from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.threads import thread_count

EVERY_AUGMENTATION = {
    "resample": True,
    "jitter": 0.005,
    "scale": (0.9, 1.1),
    "turn": True,
    "tilt": 2,
    "translate": 0.05,
    "crop": (0, 0.1),
    "brightness": (0.7, 2.0),
    "camera_brightness": (0.9, 1.1),
    "leaf_translate": 0.1,
    "leaf_turn": 135,
    "leaf_roll": 50,
    "crossover": 4,
}


def peak_gigabytes():
    status = Path("/proc/self/status")
    if status.exists():  # Unlike getrusage, this does not start from the parent's size.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def textbook(folder, clouds):
    import torch

    from benchmarks.speed.peers.textbook_pointnet2 import Textbook, textbook_inference_seconds

    sample = np.load(folder / "sample.npz")
    points, labels = (torch.from_numpy(np.stack([sample[name]] * clouds)) for name in ("points", "labels"))
    network = Textbook()
    optimiser = torch.optim.Adam(network.parameters())

    def step(size=None):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(points[:, :size]), labels[:, :size]).backward()
        optimiser.step()

    step(2000)
    figures = {"step": best_of(step, 1, warm_up=False), "memory": peak_gigabytes()}
    return figures | {"inference": textbook_inference_seconds(points[:1])}


def ours(folder, clouds, precision):
    from phytoscan.segmentation import Dataset, preset, segment_cloud, train_model

    plants = [read_cloud(path) for path in sorted(folder.glob("*.ply"))]
    settings = {"augment": EVERY_AUGMENTATION, "precision": precision, "validation": 0}
    recipe = preset("pointnet2", batch_size=clouds, steps=6, **settings)
    model = train_model(Dataset.from_clouds(plants, SHOOT_CLASSES), recipe, device="cpu")
    first, last = model.record["history"][0], model.record["history"][-1]
    steps = (last["epoch"] - first["epoch"]) * -(-len(plants) // clouds)
    figures = {"step": (last["seconds"] - first["seconds"]) / steps, "memory": peak_gigabytes()}
    figures |= {"waiting": model.record["waited_seconds"] / (last["seconds"] - first["seconds"])}
    sample = plants[0].select(np.random.default_rng(0).choice(len(plants[0]), 50_000, replace=False))
    figures |= {"inference": best_of(lambda: segment_cloud(sample, model), 3), "precision": model.record["precision"]}
    return figures | {"whole": best_of(lambda: segment_cloud(plants[0], model), 1, False), "points": len(plants[0])}


def compare_neighbours():
    import torch

    from phytoscan.app.synthetic.scans import scan_plant
    from phytoscan.core.spatial.sampling import search_tree
    from phytoscan.segmentation.datasets.sampling import centre, down_sample
    from phytoscan.segmentation.networks.base import build_network
    from phytoscan.segmentation.networks.papers import neighbours, panicle3d

    def with_scipy(xyz, queries, k):
        distances, index = search_tree(xyz).query(queries, k, workers=thread_count())
        return index, np.square(distances, dtype=np.float32)

    cloud, rng, rows = centre(scan_plant("tomato", 7, 5, scale=0.5).cloud)[0], np.random.default_rng(0), []
    for name, clouds in (("pointnet2", 5), ("panicle3d", 8)):
        network = build_network(name, 4, {}).eval()
        picked = [down_sample(cloud.xyz, network.sample_size(), "random", rng) for _ in range(clouds)]
        samples = [network.features(network.prepare(cloud.select(index))) for index in picked]
        jobs = {"make a batch": partial(network.inputs, samples), "label a cloud": partial(network.predict, cloud)}
        for title, job in jobs.items():
            with torch.inference_mode():
                own = best_of(job, 2)
                with patch.object(neighbours, "nearest", with_scipy), patch.object(panicle3d, "nearest", with_scipy):
                    theirs = best_of(job, 2)
            rows.append([f"{name}: {title}", own, theirs, theirs / own])
    print_table(f"Nearest neighbours, simulated tomato of {len(cloud):,} points", ["", "s", "SciPy, s", "ratio"], rows)


def write_plants(folder):
    from phytoscan.app.synthetic.scans import scan_plant
    from phytoscan.segmentation.datasets.sampling import centre, down_sample
    from phytoscan.segmentation.networks.base import build_network

    cloud = scan_plant("tomato", 7, 5).cloud  # About as many points as the average plant of the paper.
    for number in range(2):  # Crossover needs a second plant; a copy costs the same.
        write_cloud(folder / f"{number}.ply", replace(cloud, meta={"plant": str(number)}))
    network, rng = build_network("pointnet2", 4, {"colours": 15}), np.random.default_rng(0)
    sample = network.prepare(centre(cloud)[0]).select(down_sample(cloud.xyz, 50_000, "random", rng))
    np.savez(
        folder / "sample.npz", points=network.features(sample), labels=np.maximum(sample.label, 0).astype(np.int64)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="five clouds a step, as in the paper")
    parser.add_argument("--neighbours", action="store_true", help="our nearest neighbours against SciPy's")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.neighbours:
        compare_neighbours()
        return
    clouds = 5 if options.full else 1
    if options.side:
        side, folder = options.side
        print(json.dumps(textbook(Path(folder), clouds) if side == "textbook" else ours(Path(folder), clouds, side)))
        return
    with tempfile.TemporaryDirectory() as folder:
        write_plants(Path(folder))
        command = [sys.executable, "-m", "benchmarks.speed.segmentation", *sys.argv[1:], "--side"]
        environment = {name: value for name, value in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"}
        base, *sides = (
            json.loads(subprocess.check_output([*command, side, folder], env=environment | {"PHYTOSCAN_DEVICE": "cpu"}))
            for side in ("textbook", "auto", "float32")
        )
    rows = [["textbook", base["step"], 1.0, base["memory"], 1.0, "-"]]
    for title, side in zip((f"phytoscan, default ({sides[0]['precision']})", "phytoscan, float32"), sides, strict=True):
        speed, share = base["step"] / side["step"], side["memory"] / base["memory"]
        rows.append([title, side["step"], speed, side["memory"], share, f"{side['waiting']:.2%}"])
    header = ["", "seconds", "times faster", "peak GB", "share of memory", "waiting for batches"]
    print_table(f"PointNet++ training step, {clouds} x 50,000 x 51, simulated tomato, every augmentation", header, rows)
    side = sides[1]
    rows = [
        ["textbook, 50,000 points", base["inference"], 1.0],
        ["phytoscan, 50,000 points", side["inference"], base["inference"] / side["inference"]],
        [f"phytoscan, all {side['points']:,} points", side["whole"], base["inference"] / side["whole"]],
    ]
    print_table("PointNet++ inference, float32", ["", "seconds", "times faster"], rows)


if __name__ == "__main__":
    main()
