"""The figures of docs/models.md: `python -m benchmarks.accuracy.models [shipped|ranking|folds]...`.

`shipped` and `ranking` take a minute or two. `folds` trains many networks, for ten minutes. `organs` scores
the blades.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from scipy.stats import spearmanr

from benchmarks.scenes.booth import tomato_capture
from benchmarks.timing import print_table, real_data
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.app.learning.datasets import read_dataset
from phytoscan.app.learning.lift import lift_labels
from phytoscan.app.learning.segment import load_model
from phytoscan.app.synthetic.retrain import simulate_dataset
from phytoscan.core.camera import Camera
from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.model import segment_cloud
from phytoscan.segmentation.ranking import measure_doubt
from phytoscan.segmentation.scoring.evaluation import pooled, score_model
from phytoscan.segmentation.scoring.scores import confusion_matrix, scores
from phytoscan.segmentation.training.recipes import preset

REAL = {"rice-panicles": ("rice", "stem_iou"), "tomato-seedlings": ("tomato", "stemwork_iou")}
TEST_SEEDS = range(9500, 9512)
FEW_STEPS, STEPS = 120, {"rice-panicles": 300, "tomato-seedlings": 1000}


def real_sets():
    for name, (kind, score) in REAL.items():
        if real_data(name):
            yield name, read_dataset(Path(__file__).parents[1] / "studies" / f"{name}.toml"), load_model(kind), score


def real_tomatoes():
    """The Maxi-Marvin plant, carved in two ways, with labels lifted from its annotation pictures."""
    source = real_data("maxi-marvin-tomato")
    with tempfile.TemporaryDirectory() as folder:
        capture = source and tomato_capture(Path(folder, "capture"))
        strict = {"strict": True, "voxel": 1.0, "bounds": (0, 0, 0, 400, 400, 700)}
        for name, settings in {"strict carve": strict, "default carve": {}}.items() if capture else ():
            result = reconstruct(capture, **settings)
            cameras = [Camera.from_dict(camera) for camera in result.summary["cameras"]]
            yield name, lift_labels(result.cloud, source / "annotations", cameras=cameras)


def without_colour(dataset):
    return replace(dataset, examples=tuple(replace(one, cloud=replace(one.cloud, colour=None)) for one in dataset))


def shipped():
    sets = [("simulated rice", simulate_dataset("rice", TEST_SEEDS), load_model("rice"))]
    for name, cloud in real_tomatoes():
        data = Dataset.from_clouds([cloud], SHOOT_CLASSES)
        sets += [(f"real tomato, {name}, by {model}", data, load_model(model)) for model in ("plant", "tomato")]
    sets += [(f"{name}, no colour", without_colour(data), model) for name, data, model in sets]
    sets += [(f"real {name}", data, model) for name, data, model, _ in real_sets()]
    rows = []
    for name, data, model in sets:
        found = score_model(model, data, ranks=False).scores()
        shown = [label for label in data.classes if found[f"{label}_recall"] is not None]
        rows.append(
            [name, len(data), *(", ".join(f"{c} {found[f'{c}_{key}']:.3f}" for c in shown) for key in ("f1", "iou"))]
        )
    print_table("The shipped models, with no real training data", ["data", "clouds", "F1", "IoU"], rows)


def ranking():
    rows = []
    for name, data, model, _ in real_sets():
        doubts, errors = [], []
        for example in data:
            labelled = segment_cloud(example.cloud, model)
            doubts.append(measure_doubt(labelled, len(model.classes)).overall)
            errors.append(1 - scores(confusion_matrix(example.label, labelled.label, len(model.classes)))["mean_iou"])
        rows.append([name, len(data), float(spearmanr(doubts, errors).statistic)])
    print_table("Doubt against true error (1 - mean IoU), by cloud", ["data", "clouds", "rank correlation"], rows)


def trained_fold(data, fold, start, plants=None, **changes):
    """One of five folds, after training on `plants` of the other folds' plants, drawn at random, or on all."""
    from phytoscan.segmentation.training.loop import train_model

    training, test = data.folds(5)[fold]
    training = training.hold_out(plants, seed=fold)[1] if plants else training
    recipe = preset("unet-fine-tuning" if start else "unet", validation=0, **changes)
    return score_model(train_model(training, recipe, start=start), test, ranks=False)


def folds():
    for name, data, model, score in real_sets():
        ways = {f"{count}, fine-tuned": (model, count, FEW_STEPS) for count in (1, 3, 10)}
        ways |= {"12, fine-tuned": (model, None, STEPS[name]), "12, from nothing": (None, None, 300)}
        rows = []
        for title, (start, plants, steps) in ways.items():
            result = pooled([trained_fold(data, fold, start, plants, steps=steps) for fold in range(5)])
            rows.append([title, result.scores()[score], *result.intervals()[score]])
        print_table(f"Real {name}, five folds by plant", ["training plants", score, "95% from", "to"], rows)


def main():
    parts = {part.__name__: part for part in (shipped, ranking, folds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default the first two")
    for name in parser.parse_args().parts or ["shipped", "ranking"]:
        parts[name]()


if __name__ == "__main__":
    main()
