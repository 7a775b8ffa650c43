"""PointNet++ against the textbook version with the same layers: a training step, its memory, and inference.

The step has one cloud of 50,000 points, or the paper's five with `--full`, when the textbook needs 8 GB. Each side
runs in a process of its own. Our step includes drawing and augmenting its batch; the textbook is handed its own.
`--full` also compares our nearest-neighbour search with SciPy's, in the papers' networks.
"""

import json
import os
import resource
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.speed.rows import Job, Race
from benchmarks.timing import best_of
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
    figures |= {"waiting": model.record["waited_seconds"] / steps}
    sample = plants[0].select(np.random.default_rng(0).choice(len(plants[0]), 50_000, replace=False))
    return figures | {"inference": best_of(lambda: segment_cloud(sample, model), 3)}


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

    cloud, rng = centre(scan_plant("tomato", 7, 5, scale=0.5).cloud)[0], np.random.default_rng(0)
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
            yield Race(f"{name}: {title}", own, "SciPy's neighbours", theirs)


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


def measure(folder, full):
    write_plants(folder)
    clouds = 5 if full else 1

    def side(name):
        command = [sys.executable, "-m", __name__, name, folder, str(clouds)]
        environment = {name: value for name, value in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"}
        return json.loads(subprocess.check_output(command, env=environment | {"PHYTOSCAN_DEVICE": "cpu"}))

    base, own = side("textbook"), side("float32")
    yield Race("Train PointNet++, one step", own["step"], "Textbook PyTorch", base["step"])
    yield Race("Label with PointNet++", own["inference"], "Textbook PyTorch", base["inference"])
    if full:
        for name, figures in (("textbook", base), ("float32", own), ("default precision", side("auto"))):
            yield Job(f"A step on five clouds, {name}", figures["step"], figures["memory"])
        yield Job("Of a float32 step, waiting for its batch", own["waiting"])
        yield from compare_neighbours()


if __name__ == "__main__":
    precision, folder, clouds = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    print(json.dumps(textbook(folder, clouds) if precision == "textbook" else ours(folder, clouds, precision)))
