"""The `plant` model on real plants: `python -m benchmarks.accuracy.organs [shipped|folds]...`.

`shipped` takes two minutes. `folds` fine-tunes the model five times, for `--steps` each.
"""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks.timing import print_table, real_data
from phytoscan.app import load_model, read_dataset
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import CROPS, STEMWORK
from phytoscan.segmentation import preset, segment_cloud
from phytoscan.segmentation.scoring.organs import organ_counts, organ_scores

COLUMNS = ["clouds", "blade F1", "stem IoU", "heights within 10%", "forms right"]


def labelled_plants():
    return read_dataset(real_data("labelled-plants"))


def source(example):
    """The folder of the set that a cloud came from."""
    return example.name.replace("\\", "/").split("/")[0]


def tuning_plants(data):
    """Every second plant of each species in each set, by name. Only these were looked at to choose anything."""
    groups = defaultdict(set)
    for example in data:
        groups[source(example), example.cultivar].add(example.plant)
    return {plant for plants in groups.values() for plant in sorted(plants)[::2]}


def height(xyz, label):
    stem = xyz[label == STEMWORK, 2]
    return xyz[label >= STEMWORK, 2].max() - stem.min() if len(stem) else 0


def counts(example, model):
    """What adds up over clouds, for one that is labelled from its bare points."""
    truth, found = example.cloud, segment_cloud(Cloud(example.cloud.xyz), model)
    stems = truth.label == STEMWORK, found.label == STEMWORK
    off = height(found.xyz, found.label) / height(truth.xyz, truth.label) - 1
    right = [abs(off) <= 0.1, found.meta["form"] == CROPS[example.cultivar].form]
    return np.r_[
        1, np.sum(stems[0] & stems[1]), np.sum(stems[0] | stems[1]), right, organ_counts(truth.blade, found.blade)
    ]


def summary(parts):
    clouds, both, either, heights, forms, *blades = np.sum(parts, axis=0)
    return [int(clouds), float(organ_scores(np.array(blades))["f1"]), both / either, int(heights), int(forms)]


def shipped(options):
    data, model, groups = labelled_plants(), load_model(options.model), defaultdict(list)
    tuning = tuning_plants(data)
    for example in data:
        groups[example.cultivar, "tuning" if example.plant in tuning else "held out"].append(counts(example, model))
    rows = [[*key, *summary(parts)] for key, parts in sorted(groups.items())]
    print_table("Real plants from bare points, with no real training data", ["species", "half", *COLUMNS], rows)


def folds(options):
    from phytoscan.segmentation import train_model

    recipe, groups = preset("unet-fine-tuning", validation=0, steps=options.steps), defaultdict(list)
    for training, test in labelled_plants().folds(5):
        model = train_model(training, recipe, start=load_model(options.model))
        for example in test:
            groups[source(example)].append(counts(example, model))
    rows = [[name, *summary(parts)] for name, parts in sorted(groups.items())]
    print_table(f"Fine-tuned for {options.steps} steps on all sets, five folds by plant", ["set", *COLUMNS], rows)


def main():
    parts = {part.__name__: part for part in (shipped, folds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default the first")
    parser.add_argument("--model", default="plant")
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()
    if not real_data("labelled-plants"):
        parser.error("PHYTOSCAN_DATA must name a folder that holds labelled-plants")
    for name in options.parts or ["shipped"]:
        parts[name](options)


if __name__ == "__main__":
    main()
