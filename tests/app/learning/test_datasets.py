import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from phytoscan.app.learning.datasets import check_dataset, read_dataset
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import PANICLE_CLASSES, SHOOT_CLASSES
from phytoscan.core.edits import record_labels
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import write_cloud
from phytoscan.core.formats.tables import read_table
from tests.segmentation.toys import toy_plant

STUDIES = Path(__file__).parents[3] / "benchmarks" / "studies"


def plain(seed, **changes):
    return replace(toy_plant(seed, points=20), **{"meta": {}, "scalars": {}} | changes)


def write_plants(folder, *names):
    for seed, name in enumerate(names):
        write_cloud(folder / name, plain(seed))


def faults(folder, **changes):
    return "\n".join(map(str, check_dataset(folder, **changes)[1]))


def test_any_mix_of_formats_is_read_and_other_files_are_passed_over(tmp_path):
    write_plants(tmp_path, "pot 2.PLY", "pot 10.csv", "é/pot 3.npz")
    (tmp_path / "notes.txt").write_text("Labelled on Monday\n")
    (tmp_path / "traits.csv").write_text("plant,trait,value\na,height,3\n")
    (tmp_path / "._pot 2.ply").write_bytes(b"\0")
    data = read_dataset(tmp_path, classes="tomato")
    assert [example.plant for example in data] == ["pot 2", "pot 10", "é/pot 3"]
    assert all(np.array_equal(example.label, plain(0).label) and example.cloud.views == 15 for example in data)
    assert "no rows of x, y and z: notes.txt, traits.csv" in faults(tmp_path)
    assert read_dataset(tmp_path).classes == SHOOT_CLASSES  # The blades show it.
    for seed, name in enumerate(["pot 2.PLY", "pot 10.csv", "é/pot 3.npz"]):
        write_cloud(tmp_path / name, plain(seed, blade=None))
    assert read_dataset(tmp_path).classes == ("0", "1", "2", "3")
    assert read_dataset(tmp_path, SHOOT_CLASSES).classes == SHOOT_CLASSES


def test_a_dataset_file_kept_elsewhere_gives_units_axes_mapping_plants_and_splits(tmp_path):
    cloud = plain(0)
    (tmp_path / "scans").mkdir()
    for number, name in enumerate(["brioso_p1_a", "brioso_p1_b", "merlice_p2_a", "merlice_p3_a"]):
        x, y, z = (cloud.xyz + number).T / 1000
        np.savetxt(
            tmp_path / "scans" / f"{name}.txt", np.column_stack([x, z, -y, np.array([255, 9, 0, 3])[cloud.label]])
        )
    (tmp_path / "mine.toml").write_text(
        """
        folder = "scans"
        units = "m"
        up = "y"
        labels = { 0 = "stemwork", 9 = "stick", "1+" = "other" }
        plant = '_(p\\d+)_'
        cultivar = '^([a-z]+)_'
        test = ["p2"]
        [clouds."merlice_p3_a.txt"]
        cultivar = "other"
        split = "val"
        """
    )
    data = read_dataset(tmp_path / "mine.toml")
    assert data.classes == SHOOT_CLASSES
    assert [(example.plant, example.cultivar, example.split) for example in data] == [
        *[("p1", "brioso", "")] * 2,
        ("p2", "merlice", "test"),
        ("p3", "other", "validation"),
    ]
    assert data.examples[0].cloud.xyz == pytest.approx(cloud.xyz, abs=1e-3)
    assert np.array_equal(data.examples[0].label, np.where(cloud.label == 0, -1, cloud.label))


def test_an_index_as_a_spreadsheet_saves_it(tmp_path):
    write_plants(tmp_path, "a.ply", "b.ply")
    (tmp_path / "Index.CSV").write_text("My scans\r\n\r\nFile name;Plant;Genotype\r\nA.PLY;007;M\r\n;;\r\nb;007;M\r\n")
    assert [(example.plant, example.cultivar) for example in read_dataset(tmp_path)] == [("007", "M")] * 2
    (tmp_path / "Index.CSV").write_text("file,plant\nc.ply,1\n")
    with pytest.raises(InputError, match=r"index.csv names c.ply"):
        read_dataset(tmp_path)
    (tmp_path / "Index.CSV").write_text("file,plant\n")
    with pytest.raises(InputError, match="lists no clouds"):
        read_dataset(tmp_path)


def test_names_are_the_same_in_any_case_and_with_either_kind_of_accent(tmp_path):
    write_plants(tmp_path, "a.ply", "b.ply")
    (tmp_path / "index.csv").write_text("file,plant,species\na,Mu\u0308ller,Maize\nb,x,MAIZE\n", encoding="utf-16")
    data = read_dataset(tmp_path, test="m\u00fcller")
    assert [(example.cultivar, example.split) for example in data] == [("Maize", "test"), ("Maize", "")]


def test_scans_of_one_plant_stay_together_without_being_told(tmp_path):
    names = [
        "train/p1_D04.ply",
        "test/p1_D08.ply",
        "p1_2024-05-03_corrected.ply",
        "p2_day3.ply",
        "p21.ply",
        "P2_day5.ply",
    ]
    write_plants(tmp_path, *names)
    write_cloud(tmp_path / "copy of p21.ply", plain(4).select(slice(None, None, -1)))
    data = read_dataset(tmp_path)
    assert data.groups == [{"copy of p21", "p21"}, {"p1"}, {"P2", "p2"}]
    assert len(data.take_split("test")[1]) == 3
    assert "plant p1 is in test and train" in faults(tmp_path)
    assert "copy of p21.ply, p21.ply hold the same points" in faults(tmp_path)


@pytest.mark.parametrize("suffixes", [("000000", "000001"), ("panicle", "Stem")])
def test_one_file_a_class(tmp_path, suffixes):
    rng = np.random.default_rng(0)
    for scan in (1, 2):
        np.savetxt(tmp_path / f"{scan}_{suffixes[0]}.txt", np.column_stack([rng.random((30, 3)) * 99, np.ones(30)]))
        np.savetxt(tmp_path / f"{scan}_{suffixes[1]}.txt", rng.random((10, 3)) * 99)
    data = read_dataset(tmp_path, PANICLE_CLASSES)
    assert (data.plants, data.classes, data.class_counts().tolist()) == (["1", "2"], PANICLE_CLASSES, [60, 20])


def test_numbered_whole_plants_are_not_taken_for_classes(tmp_path):
    write_plants(tmp_path, "plant_000000.ply", "plant_000001.ply")
    assert len(read_dataset(tmp_path).plants) == 2


def test_tomatowur_layout(tmp_path):
    version = tmp_path / "ann_versions" / "0-paper-2Dto3D"
    (version / "json").mkdir(parents=True)
    (version / "annotations").mkdir()
    (tmp_path / "point_clouds").mkdir()
    for seed, split in enumerate(["train", "val", "test"]):
        cloud, name = plain(seed), f"Harvest_01_PotNr_{seed}"
        columns = np.column_stack([cloud.xyz / 1000, cloud.colour[:, ::-1]])
        np.savetxt(
            tmp_path / f"point_clouds/{name}.csv", columns, delimiter=",", header="x,y,z,blue,green,red", comments=""
        )
        semantic = np.where((cloud.label == 2) & (cloud.instance > 0), 4, np.array([255, 3, 2, 1])[cloud.label])
        (version / f"annotations/{name}_labels.csv").write_text(
            "semantic,leaf_instances\n" + "".join(f"{v}.0,\n" for v in semantic)
        )
        entry = {
            "file_name": f"../../../point_clouds/{name}.csv",
            "sem_seg_file_name": f"../annotations/{name}_labels.csv",
        }
        (version / f"json/{split}.json").write_text(json.dumps([entry | {"genotype": "Merlice"}]))
    data = read_dataset(tmp_path)
    assert data.classes == SHOOT_CLASSES
    assert [data.take_split(split)[1].plants[0][-1] for split in ("train", "validation", "test")] == ["0", "1", "2"]
    last = data.take_split("test")[1].examples[0]
    assert last.cultivar == "Merlice"
    assert last.cloud.xyz == pytest.approx(cloud.xyz, abs=1e-3)
    assert np.array_equal(last.cloud.colour, cloud.colour)
    assert np.array_equal(last.label, np.where(cloud.label == 0, -1, cloud.label))


def test_check_lists_every_fault_by_file(tmp_path, cli):
    write_plants(tmp_path, *(f"good{number}.ply" for number in range(6)))
    assert cli("labels", "check", tmp_path, "--classes", "tomato").out.endswith("No faults found.\n")
    label, xyz = plain(0).label, plain(9).xyz
    write_cloud(tmp_path / "metres.ply", plain(0, xyz=xyz / 1000))
    write_cloud(tmp_path / "centimetres.ply", plain(0, xyz=xyz / 10))
    write_cloud(tmp_path / "lying.ply", plain(0, xyz=xyz[:, [1, 2, 0]]))
    write_cloud(tmp_path / "seven.ply", plain(6, label=np.where(label == 1, 7, label)))
    write_cloud(tmp_path / "swapped.ply", plain(7, label=np.array([0, 2, 1, 3])[label]))
    write_cloud(tmp_path / "blank.ply", plain(8, label=label * 0 - 1))
    write_cloud(tmp_path / "bare.ply", Cloud(xyz))
    write_cloud(tmp_path / "grey.ply", Cloud(xyz, label=label))
    (tmp_path / "cut.ply").write_bytes((tmp_path / "good0.ply").read_bytes()[:-99])
    result = cli("labels", "check", tmp_path, "--classes", "tomato")
    assert result.code == 1
    assert result.err.count("\n") == 1
    for level, name, cause in [
        ("error", "/metres.ply", "metres"),
        ("error", "seven.ply", "label 7"),
        ("error", "blank.ply", "unlabelled"),
        ("error", "cut.ply", ""),
        ("warning", "centimetres.ply", "units"),
        ("warning", "lying.ply", "grows along y"),
        ("warning", "swapped.ply", "swapped"),
        ("warning", "bare.ply", "no labels"),
        ("warning", "grey.ply", "no colour"),
    ]:
        assert any(line.startswith(level) and name in line and cause in line for line in result.out.splitlines()), name
    with pytest.raises(InputError, match="and 3 more"):
        read_dataset(tmp_path, classes="tomato")


def test_leaf_numbers_are_not_taken_for_classes(tmp_path):
    for leaves in (3, 5, 6):
        cloud = toy_plant(leaves, leaves, 20)
        write_cloud(tmp_path / f"{leaves}.ply", Cloud(cloud.xyz, label=cloud.instance))
    with pytest.raises(InputError, match="leaf numbers"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, labels="0=stem, 1+=leaf").class_counts().tolist() == [180, 560]


def test_a_damaged_cloud_is_an_error_whatever_its_name(tmp_path):
    write_plants(tmp_path, "a.ply")
    (tmp_path / "no rows of x, y and z.txt").write_text("1 2 3 0\n4 5\n")
    with pytest.raises(InputError, match="line 2"):
        read_dataset(tmp_path)


def test_blades_and_leaves_come_from_columns_or_from_numbered_labels(tmp_path):
    cloud = plain(0)
    write_cloud(tmp_path / "columns" / "a.csv", cloud)
    scalars = {"leaflet": cloud.blade.astype("f4"), "whole": cloud.instance.astype("f4")}
    write_cloud(tmp_path / "named" / "a.ply", Cloud(cloud.xyz, label=cloud.label, scalars=scalars))
    for data in (
        read_dataset(tmp_path / "columns"),
        read_dataset(tmp_path / "named", blade_column="Leaflet", leaf_column="whole"),
    ):
        assert np.array_equal(data.examples[0].cloud.blade, cloud.blade)
        assert np.array_equal(data.examples[0].cloud.instance, cloud.instance)
    (tmp_path / "numbered").mkdir()
    stored = np.where(cloud.blade > 0, cloud.blade + 1, np.array([0, 255, 1, 0])[cloud.label])
    np.savetxt(tmp_path / "numbered" / "a.txt", np.column_stack([cloud.xyz, stored]))
    data = read_dataset(tmp_path / "numbered", labels="0=soil, 1=stemwork, 2+=blades")
    assert data.classes == SHOOT_CLASSES
    assert np.array_equal(data.examples[0].label, np.where(cloud.label == 1, -1, cloud.label))
    assert np.array_equal(data.examples[0].cloud.blade, np.where(cloud.label == 1, -1, cloud.blade))
    assert read_dataset(tmp_path / "numbered", labels="0=soil, 1=stemwork, 2+=other").examples[0].cloud.blade is None


def test_a_models_own_numbers_are_no_truth_until_someone_corrects_them(tmp_path):
    segmented = record_labels(plain(0, confidence=np.ones(220)))
    label = segmented.label.copy()
    label[[70, 90]] = label[[90, 70]]  # A point of a petiole, and one of its blade.
    write_cloud(tmp_path / "a.ply", replace(segmented, label=label))
    write_cloud(tmp_path / "b.ply", replace(segmented, label=label, blade=np.minimum(segmented.blade, 3)))
    classes_only, with_blades = (example.cloud for example in read_dataset(tmp_path, SHOOT_CLASSES))
    assert (classes_only.blade, classes_only.instance, with_blades.instance) == (None, None, None)
    assert with_blades.blade[[70, 90, 91, -1]].tolist() == [-1, 0, 1, 3]


def test_recorded_classes_are_taken_by_name(tmp_path):
    stem = plain(0).label == 2
    write_cloud(tmp_path / "a.ply", Cloud(plain(0).xyz, label=stem, meta={"classes": ["panicle", "stem"]}))
    write_cloud(tmp_path / "b.ply", Cloud(plain(1).xyz, label=~stem, meta={"classes": ["stem", "panicle"]}))
    for changes in ({}, {"classes": "rice"}):
        assert all(np.array_equal(example.label, stem) for example in read_dataset(tmp_path, **changes))


def test_part_of_a_collection_keeps_its_index(tmp_path):
    write_plants(tmp_path, "maize/a.ply", "maize/b.ply", "soy/c.ply")
    (tmp_path / "index.csv").write_text("file,species,plant\nmaize/a.ply,Zea,1\nmaize\\b.ply,Zea,1\nsoy/c.ply,Gly,2\n")
    for data in (read_dataset(tmp_path / "maize"), read_dataset(tmp_path, files="Maize/*")):
        assert [(example.plant, example.cultivar) for example in data] == [("1", "Zea")] * 2
    (tmp_path / "index.csv").write_text("Something else altogether\n")
    assert read_dataset(tmp_path / "maize").plants == ["a", "b"]


def test_labels_in_a_column_of_another_name(tmp_path):
    write_cloud(tmp_path / "a.ply", Cloud(plain(0).xyz, scalars={"organ": plain(0).label.astype("f4")}))
    with pytest.raises(InputError, match="organ, name it as label_column"):
        read_dataset(tmp_path)
    assert np.array_equal(read_dataset(tmp_path, label_column="Organ").examples[0].label, plain(0).label)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("unit = 'm'", "unit: unknown key"),
        ("up = 'w'", "up must be"),
        ("classes = ['a', 'a']", "different names"),
        ("labels = { one = 'stick' }", "'one' is not like"),
        ("classes = 'rice'\nlabels = { 0 = 'leaf' }", "leaf, which is none of the classes"),
        ("plant = '(x)'", "does not match"),
        ("test = ['b']", "plant b is held out"),
        ("folder = 'gone'", "does not exist"),
        ("format = 2", "format 2"),
        ("files = 'b*'", "no cloud's name matches b"),
        ("labels = '0=stem,0=leaf'", "two meanings"),
        ("classes = 'a,b,c,d'\nroles = 'e=stem'", "names e, which is none of the classes"),
        ("classes = 'a,b,c,d'\nroles = 'a=trunk'", "must be one of stem, leaf"),
        ("classes = 'a,b,c,d'\nroles = 'a=stem,b=leaf'", "c, d have no role"),
        ("classes = 'a,b,c,d'\nroles = 'a=stem,b=stem,c=soil,d=ignore'", "either leaf or panicle"),
    ],
)
def test_bad_dataset_files_are_refused_by_cause(tmp_path, text, message):
    write_plants(tmp_path, "a.ply")
    (tmp_path / "dataset.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_real_rice(real_data):
    assert "grows along y" in faults(real_data("rice-panicles"), classes="rice")
    data, found = check_dataset(STUDIES / "rice-panicles.toml")
    assert (len(data), len(data.groups), found) == (15, 15, [])
    assert data.class_counts()[0] / data.class_counts().sum() == pytest.approx(0.911, abs=0.001)


def test_real_labelled_plants_are_split_by_plant_with_their_blades(real_data):
    folder = real_data("labelled-plants")
    index, data = read_table(folder / "index.csv"), read_dataset(folder)
    said = {row[0]: row[1:] for row in zip(*map(index.text, ("file", "plant", "species", "blades")), strict=True)}
    assert (len(data), len(data.groups), data.classes) == (316, len(set(index.text("plant"))), SHOOT_CLASSES)
    for example in data:
        blades = len(set(example.cloud.blade) - {0})
        assert (example.plant, example.cultivar, str(blades)) == said[example.name]


def test_real_seedlings(real_data):
    index = np.genfromtxt(real_data("tomato-seedlings") / "index.csv", delimiter=",", names=True)
    data = read_dataset(STUDIES / "tomato-seedlings.toml")
    assert (len(data), len(data.groups), data.class_counts()[2]) == (45, 15, index["stem_points"].sum())
    assert [np.ptp(example.cloud.xyz[:, 2]) for example in data] == pytest.approx(index["height"], abs=0.1)
