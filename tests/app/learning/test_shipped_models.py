import csv
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from phytoscan.app import evaluate, load_model, rank_clouds, read_dataset, scan_plant, segment
from phytoscan.app.synthetic.panicle_scans import panicle_scan
from phytoscan.app.synthetic.training_scans import MIXTURE, plant_scan
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import SHIPPED_MODELS, STEMWORK, STICK
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.segmentation.model import segment_cloud
from phytoscan.segmentation.ranking import Doubt, rank_by_doubt
from phytoscan.segmentation.scoring.scores import confusion_matrix, scores
from phytoscan.simulation.plants.habits import HABITS
from phytoscan.simulation.rice import STEM, grow_rice
from phytoscan.simulation.structured_light import Stage
from phytoscan.simulation.turntable_rig import turntable_calibration

STUDIES = Path(__file__).parents[3] / "benchmarks" / "studies"


def iou(truth, labelled):
    return scores(confusion_matrix(truth, labelled.label, len(labelled.meta["classes"])))["iou"]


def panicle(seed):
    stage = Stage(grow_rice(np.random.default_rng(seed)).mesh)
    return stage.visible_surface(turntable_calibration(), range(0, 360, 60), spacing=0.7)


@pytest.mark.parametrize("kind", SHIPPED_MODELS)
def test_a_shipped_model_is_small_and_saw_only_simulated_plants(kind):
    model = load_model(kind)
    assert len((files("phytoscan.segmentation") / "data" / f"{kind}.safetensors").read_bytes()) < 5e6
    assert model.classes == SHIPPED_MODELS[kind] and model.record["started_from"] is None
    assert all(plant.startswith(f"{kind}-") for plant in model.record["data"]["training_plants"])


def test_an_unseen_panicle_is_recognised_and_labelled_with_colour_and_without():
    cloud = panicle_scan(9600)
    for given in (cloud, replace(cloud, colour=None)):
        labelled = segment(given)
        assert labelled.meta["form"] == "panicle" and iou(cloud.label, labelled).min() > 0.7


@pytest.mark.parametrize("model", ["plant", "tomato"])
def test_every_class_of_an_unseen_booth_tomato_is_found(model):
    cloud = scan_plant("tomato", 7, height=450, scale=0.5).cloud
    assert set(cloud.label) == {0, 1, 2, 3}
    assert iou(cloud.label, segment_cloud(cloud, load_model(model))).min() > 0.6


@pytest.mark.parametrize("habit", ["maize", "soybean", "tobacco", "arabidopsis"])
def test_the_form_and_stem_of_an_unseen_plant_are_found_by_shape_alone(habit):
    cloud = plant_scan(30_002, habit)
    labelled = segment_cloud(Cloud(cloud.xyz), load_model("plant"))
    assert labelled.meta["form"] == HABITS[habit].form and iou(cloud.label, labelled)[STEMWORK] > 0.6


def test_real_panicles_with_no_real_training(real_data):
    real_data("rice-panicles")
    data = read_dataset(STUDIES / "rice-panicles.toml")
    # The manual's figure, which a model that labels the same must keep.
    assert evaluate(data, "rice").scores()["stem_iou"] == pytest.approx(0.768, abs=0.01)
    holder = []
    for example in data:
        labelled, xyz = segment(example.cloud), example.cloud.xyz
        assert labelled.meta["form"] == "panicle"
        low = (example.label == STEM) & (xyz[:, 2] < xyz[:, 2].min() + 14)
        off_the_culm = np.linalg.norm(xyz[low, :2] - np.median(xyz[low, :2], axis=0), axis=1) > 8
        holder += labelled.label[low][off_the_culm].tolist()
    assert len(holder) > 500 and set(holder) == {STEM}


@pytest.mark.parametrize("model", ["plant", "tomato"])
def test_the_real_tomato_with_no_real_training(real_data, model):
    from benchmarks.accuracy.models import real_tomatoes

    real_data("maxi-marvin-tomato")
    _, cloud = next(real_tomatoes())
    f1 = scores(confusion_matrix(cloud.label, segment_cloud(cloud, load_model(model)).label, 4))["f1"]
    assert f1[STEMWORK] >= 0.75 and f1[STICK] >= 0.80


@pytest.mark.parametrize(
    ("species", "step", "blade_f1"), [("tomato", 10, 0.85), ("sorghum", 4, 0.9), ("maize", 3, 0.8)]
)
def test_the_blades_of_real_plants_that_chose_no_setting(real_data, species, step, blade_f1):
    from benchmarks.accuracy.organs import counts, summary, tuning_plants

    data, model = read_dataset(real_data("labelled-plants")), load_model("plant")
    held_out = [example for example in data.divide(tuning_plants(data))[0] if example.cultivar == species][::step]
    clouds, f1, _, _, forms = summary([counts(example, model) for example in held_out])
    assert f1 >= blade_f1 and forms >= 0.9 * clouds


def test_labelling_does_not_import_pytorch(tmp_path):
    write_cloud(tmp_path / "a.ply", panicle(0))
    code = "import sys, phytoscan.app as app; app.segment(sys.argv[1], 'rice'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.ply"], check=True)


def save_as_cloudcompare(path, cloud, label):
    """Its binary PLY: every scalar field is a float named `scalar_...`."""
    names = ["x", "y", "z", "scalar_label", "scalar_confidence"]
    header = [
        "ply",
        "format binary_little_endian 1.0",
        "comment Created by CloudCompare",
        f"element vertex {len(cloud)}",
    ]
    header += [*(f"property float {name}" for name in names), "end_header\n"]
    path.write_bytes(
        "\n".join(header).encode() + np.column_stack([cloud.xyz, label, cloud.confidence]).astype("<f4").tobytes()
    )


def test_the_correction_loop_teaches_another_convention(cli, tmp_path):
    """This lab does not count the holder as stem, as the shipped model does."""

    def their_labels(cloud):
        holder_top = cloud.xyz[(cloud.normals[:, 2] > 0.999) & (cloud.label == STEM), 2]
        return cloud.label * (cloud.xyz[:, 2] > np.median(holder_top) + 0.5)

    scans, corrected = tmp_path / "scans", tmp_path / "corrected"
    corrected.mkdir()
    clouds = {f"plant{seed}": panicle(seed) for seed in (1, 2, 3)}
    for name, cloud in clouds.items():
        write_cloud(scans / f"{name}.ply", Cloud(cloud.xyz))
    assert cli("labels", "rank", scans, "--model", "rice", "-o", tmp_path / "next.csv").code == 0
    *chosen, last = (
        row["plant"] for row in csv.DictReader((tmp_path / "next.csv").read_text("utf-8-sig").splitlines())
    )
    for name in chosen:
        assert cli("segment", scans / f"{name}.ply", "--model", "rice", "-o", tmp_path / "labelled.ply").code == 0
        save_as_cloudcompare(
            corrected / f"{name}.ply", read_cloud(tmp_path / "labelled.ply"), their_labels(clouds[name])
        )

    ours = tmp_path / "ours.safetensors"
    assert (
        cli("train", corrected, "--model", "rice", "--set", "steps=40", "--set", "batch_size=2", "-o", ours).code == 0
    )
    truth, unseen = their_labels(clouds[last]), scans / f"{last}.ply"
    before, after = (iou(truth, segment(unseen, model))[STEM] for model in ("rice", ours))
    assert before < 0.5 < 0.65 < after
    assert [row.plant for row in rank_clouds([scans], ours)] == [last]
    with pytest.raises(InputError, match="is new to the model"):
        rank_clouds([corrected], ours)


def test_an_odd_cloud_ranks_first_and_bad_files_are_named(tmp_path):
    write_cloud(tmp_path / "usual.ply", panicle(4))
    write_cloud(tmp_path / "odd.ply", Cloud(np.random.default_rng(0).normal(0, [1.5, 1.5, 25], (1500, 3))))
    (tmp_path / "cut.ply").write_bytes(b"ply\n")
    assert [row.plant for row in rank_clouds([tmp_path], "rice")] == ["odd", "usual"]
    with pytest.raises(InputError, match=r"cut\.ply"):
        rank_clouds([tmp_path / "cut.ply"], "rice")
    (tmp_path / "none").mkdir()
    with pytest.raises(InputError, match="Sub-folders are not searched"):
        rank_clouds([tmp_path / "none"], "rice")


def test_ranking_passes_over_a_plants_other_scans_and_lookalikes():
    doubts = [Doubt(doubt, None, np.array([place])) for doubt, place in ((0.2, 0), (0.19, 5), (0.18, 0.01), (0.15, 9))]
    assert rank_by_doubt(doubts, ["a", "a", "b", "c"]) == [0, 3, 2, 1]


def test_every_habit_is_shown_in_training():
    assert set(MIXTURE) == {*HABITS, "tomato", "rice"}
    assert sum(share for share, _, _ in MIXTURE.values()) == pytest.approx(1)


def test_retrain_teaches_the_plant_model_its_organs(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PHYTOSCAN_THREADS", "1")
    small = ["--set", "steps=2", "--set", "options.widths=[16, 16, 16]"]
    assert cli("retrain", "plant", "--plants", 3, *small, "-o", tmp_path / "plant.safetensors").code == 0
    assert load_model(tmp_path / "plant.safetensors").options["organs"] == load_model("plant").options["organs"]


def test_retrain_makes_a_model_from_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PHYTOSCAN_THREADS", "1")
    small = ["--set", "steps=2", "--set", "batch_size=1", "--set", "options.widths=[16, 16]"]
    assert cli("retrain", "rice", "--plants", 2, *small, "-o", tmp_path / "rice.safetensors").code == 0
    model = load_model(tmp_path / "rice.safetensors")
    assert model.record["data"]["training_plants"] == ["rice-0", "rice-1"]
    assert (segment(panicle(0), model).label >= 0).all()
    refused = cli("retrain", "maize", "-o", tmp_path / "maize.safetensors")
    assert refused.code == 1 and "maize" in refused.err
