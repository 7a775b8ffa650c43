from dataclasses import replace

import numpy as np
import pytest

from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.app.learning.datasets import read_dataset
from phytoscan.app.synthetic.simulate import scan_plant
from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.formats.tables import read_table
from phytoscan.simulation.mesh import nearest_faces

QUICK = ("--scale", 0.2, "--jobs", 1)


def test_a_simulated_folder_is_a_dataset_and_another_seed_adds_to_it(cli, tmp_path):
    folder = tmp_path / "plants é"
    assert cli("simulate", "tomato", "--count", 2, "--varied", *QUICK, "-o", folder).code == 0
    assert cli("simulate", "tomato", "--seed", 1, "--cultivar", "cherry", *QUICK, "-o", folder).code == 0
    dataset, traits = read_dataset(folder), read_table(folder / "traits.csv")
    assert dataset.classes == SHOOT_CLASSES and len(dataset.groups) == 3
    assert dataset.plants == ["tomato-0-000", "tomato-0-001", "tomato-1-000"] == sorted(set(traits.text("plant")))
    assert dataset.examples[2].cultivar == "cherry" and dataset.examples[2].cloud.channels().shape[1] == 48
    assert (traits.numbers("value") >= 0).all() and "internode_length" in traits.text("trait")
    assert read_table(folder / "truth" / "tomato-1-000-skeleton.csv").numbers("x")[0] == pytest.approx(0.2, abs=0.04)
    assert "dataset.toml: this command would replace" in cli("simulate", "rice", "-o", folder).err


@pytest.mark.parametrize("kind", ["tomato", "rice"])
def test_a_kept_capture_reconstructs_to_the_labelled_cloud(cli, tmp_path, kind):
    assert cli("simulate", kind, "--seed", 2, "--captures", *QUICK, "-o", tmp_path).code == 0
    cloud = read_cloud(tmp_path / "clouds" / f"{kind}-2-000.ply")
    assert len(cloud) > 300 and cloud.label.min() >= 0 and cloud.instance.max() > 1
    assert np.array_equal(reconstruct(tmp_path / "captures" / f"{kind}-2-000").cloud.xyz, cloud.xyz)


def test_simulating_again_keeps_a_cloud_whose_labels_were_edited(cli, tmp_path):
    for _ in range(2):
        assert cli("simulate", "Maize", *QUICK, "-o", tmp_path).code == 0
    path = tmp_path / "clouds" / "maize-0-000.ply"
    cloud = read_cloud(path)
    assert cloud.meta["form"] == "grass" and cloud.blade.max() > 1
    write_cloud(path, replace(cloud, label=0 * cloud.label))
    assert "were edited" in cli("simulate", "maize", *QUICK, "-o", tmp_path).err
    assert not read_cloud(path).label.any()


def test_the_carved_cloud_lies_on_the_plant_and_holds_every_leaf():
    scanned = scan_plant("tomato", 5, height=300, scale=0.5)
    cloud, plant = scanned.cloud, scanned.plant
    assert np.median(nearest_faces(plant.mesh, cloud.xyz[cloud.label > 0])[1]) < 1.5
    assert set(cloud.instance) == set(range(len(plant.axes)))


def test_a_varied_rig_sees_the_same_plant():
    plain, varied = (scan_plant("tomato", 3, scale=0.1, varied=choice) for choice in (False, True))
    assert plain.plant.traits == varied.plant.traits
    assert not np.array_equal(plain.cloud.colour, varied.cloud.colour)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("tomato", "--count", 0), "count"),
        (("tomato", "--seed", -1), "negative"),
        (("tomato", "--cultivar", "plum"), "truss"),
        (("tomato", "--height", 0.4), "mm high"),
        (("tomato", "--scale", 100), "scale"),
        (("rice", "--scale", 0), "scale"),
        (("rice", "--height", 100), "not for a panicle"),
    ],
)
def test_bad_options_give_one_message_and_no_folder(cli, tmp_path, arguments, cause):
    outcome = cli("simulate", *arguments, "-o", tmp_path / "out")
    assert outcome.code == 1 and cause in outcome.err and outcome.err.count("\n") == 1
    assert not (tmp_path / "out").exists()
