"""Blades and leaves from `segment`, and models whose classes have a user's own names."""

from dataclasses import replace

import numpy as np
import pytest

from phytoscan.app.learning import segment as segmenting
from phytoscan.app.learning.evaluate import evaluate
from phytoscan.app.learning.segment import load_model, save_model, segment
from phytoscan.app.synthetic.scans import scan_plant
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import PANICLE_CLASSES, SHOOT_CLASSES
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.formats.tables import read_table
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.datasets.roles import model_roles, with_standard_classes
from phytoscan.segmentation.scoring.organs import organ_counts, organ_scores
from phytoscan.traits.measurement import number_leaves

OWN = ("green", "shoot", "cane", "earth")  # The standard classes, backwards.
ROLES = "green=leaf, Shoot=stem, cane=stick, earth=soil"


@pytest.fixture(scope="module")
def plant():
    return scan_plant("tomato", 1, height=250, scale=0.25).cloud


@pytest.fixture(scope="module")
def standard(plant):
    return segment(plant, "tomato")


@pytest.fixture(scope="module")
def own_model():
    """The tomato model with its outputs reversed and renamed."""
    model = load_model("tomato")
    flipped = {name: array[::-1].copy() for name, array in model.weights.items() if name.startswith("out.")}
    return replace(model, classes=OWN, weights=model.weights | flipped)


def test_segment_takes_the_plant_model_by_default_and_numbers_blades_and_leaves(plant, tmp_path, cli):
    write_cloud(tmp_path / "a.ply", Cloud(plant.xyz, colour=plant.colour))
    assert cli("segment", tmp_path / "a.ply", "-o", tmp_path / "b.ply").code == 0
    found = read_cloud(tmp_path / "b.ply")
    plain = segment(tmp_path / "a.ply", "plant", leaves=False)
    assert (plain.instance, found.label.tolist()) == (None, plain.label.tolist())
    assert set(found.label[found.blade > 0]) == {3}
    assert found.instance.max() >= 3
    assert np.array_equal(found.instance, number_leaves(plain).instance)


def test_by_default_a_panicle_is_labelled_again_as_rice(plant, monkeypatch):
    original = segmenting.segment_cloud

    def seeing_a_panicle(cloud, model):
        labelled = original(cloud, model)
        return replace(labelled, meta=labelled.meta | {"form": "panicle"} if len(model.classes) == 4 else labelled.meta)

    monkeypatch.setattr(segmenting, "segment_cloud", seeing_a_panicle)
    few = plant.select(slice(None, None, 20))
    found = segment(few)
    assert (tuple(found.meta["classes"]), found.meta["form"], found.blade) == (PANICLE_CLASSES, "panicle", None)
    assert tuple(segment(few, "plant", leaves=False).meta["classes"]) == SHOOT_CLASSES


def test_evaluate_scores_the_blades_and_leaves_that_segment_gives(plant, standard, tmp_path):
    evaluate(Dataset.from_clouds([plant], SHOOT_CLASSES), "tomato", tmp_path)
    table = read_table(tmp_path / "organs.csv")
    pairs = ((plant.blade, standard.blade), (plant.instance, standard.instance))
    assert table.text("organ") == ["single_blade", "whole_leaf"]
    assert table.numbers("true").tolist() == [len(set(true[true > 0])) for true, _ in pairs]
    assert table.numbers("f1") == pytest.approx([organ_scores(organ_counts(*pair))["f1"] for pair in pairs], abs=1e-4)
    assert table.numbers("f1").min() > 0


def test_with_roles_a_model_of_ones_own_gives_the_same_traits(own_model, tmp_path, cli, monkeypatch):
    # Voxels of 2 mm, since at 4 mm the stalks break up and there are hardly any leaves to compare.
    plant = scan_plant("tomato", 1, height=250, scale=0.5).cloud
    standard = segment(plant, "tomato")
    monkeypatch.chdir(tmp_path)
    write_cloud("a.ply", replace(plant, label=None, instance=None, blade=None))
    save_model("bare", own_model)
    with pytest.raises(InputError, match=r"have no role.*labels roles"):
        segment(plant, "bare", standard=True)
    assert cli("labels", "roles", "bare", ROLES, "-o", "mine").code == 0
    for model in ("mine", "tomato"):
        assert cli("segment", "a.ply", "--model", model, "-o", f"{model}.ply").code == 0
        assert cli("traits", f"{model}.ply", "--kind", "tomato", "-o", f"{model}.csv").code == 0
        assert cli("run", "a.ply", "--model", model, "--kind", "tomato", "--jobs", 1, "-o", f"{model}-run").code == 0
    own = read_cloud("mine.ply")
    assert (tuple(own.meta["classes"]), own.label.tolist()) == (OWN, (3 - standard.label).tolist())
    assert np.array_equal(own.instance, standard.instance)
    for ending in (".csv", "-run/traits.csv"):
        expected = read_table(f"tomato{ending}").numbers("value")
        assert len(expected) > 20
        assert read_table(f"mine{ending}").numbers("value") == pytest.approx(expected, nan_ok=True)


def test_a_shipped_model_is_scored_on_classes_of_ones_own(plant, tmp_path):
    write_cloud(tmp_path / "a.ply", replace(plant, label=np.where(plant.label < 0, -1, 3 - plant.label), meta={}))
    (tmp_path / "dataset.toml").write_text(f'classes = "{",".join(OWN)}"\nroles = "{ROLES}"')
    expected = evaluate(Dataset.from_clouds([plant], SHOOT_CLASSES), "tomato")
    assert np.array_equal(evaluate(tmp_path, "tomato").confusion, expected.confusion)


def test_train_keeps_the_roles_and_fine_tuning_inherits_them(plant, tmp_path, cli):
    write_cloud(tmp_path / "data" / "a.ply", Cloud(plant.xyz, label=plant.label == 2).select(slice(None, None, 20)))
    command = ["train", tmp_path / "data", "--set", "steps=1"]
    assert cli(*command, "--classes", "a,b", "--roles", "a=leaf,b=stem", "-o", tmp_path / "first").code == 0
    assert cli(*command, "--model", tmp_path / "first", "-o", tmp_path / "second").code == 0
    assert model_roles(load_model(tmp_path / "second")) == {"a": "leaf", "b": "stem"}


@pytest.mark.parametrize(
    ("classes", "roles", "labels", "names"),
    [
        (["Leaf", "stem", "pot"], {}, [3, 2, 0], SHOOT_CLASSES),
        (["leaves", "petiole", "fruit"], {"fruit": "ignore"}, [3, 2, -1], SHOOT_CLASSES),
        (
            ["culm", "ear", "holder"],
            {"culm": "stem", "ear": "panicle", "holder": "ignore"},
            [1, 0, -1],
            PANICLE_CLASSES,
        ),
    ],
)
def test_plain_names_need_no_roles(classes, roles, labels, names):
    cloud = Cloud(np.zeros((4, 3)), label=np.array([0, 1, 2, -1]), meta={"classes": classes, "roles": roles})
    found = with_standard_classes(cloud)
    assert (found.label.tolist(), found.meta) == ([*labels, -1], {"classes": list(names)})
