"""Clouds that cannot be what they are taken for."""

from dataclasses import replace

import numpy as np
import pytest

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.simulation import grow_plant, sample_surface
from phytoscan.traits.measurement import measure_cloud
from phytoscan.traits.plausibility import likely_up
from tests.traits import built_plants as built


def scanned(kind, height, spacing, pot=False):
    rng = np.random.default_rng(4)
    return replace(
        sample_surface(grow_plant(rng, kind, height=height, pot=pot, stick=False).mesh, spacing, rng), instance=None
    )


@pytest.fixture(scope="module")
def tomato():
    return scanned("tomato", 220, 1.6)


def whole(result):
    return {row.trait: row.value for row in result.rows if row.rank is None}


def test_a_sound_plant_has_no_fault(tomato):
    assert measure_cloud(tomato, "tomato").flags == []


@pytest.mark.parametrize(("degrees", "axis"), [(-90, "y"), (180, "-z")])
def test_a_plant_on_its_side_or_its_head_is_flagged_with_the_axis(tomato, caplog, degrees, axis):
    result = measure_cloud(tomato.transformed(rigid(rotation_about([1, 0, 0], degrees))), "tomato")
    assert all("not_upright" in row.flag for row in result.rows) and f" {axis} seems to point up" in caplog.text


def test_a_plant_in_a_pot_is_upright_though_its_stick_is_taken_for_a_bare_stem():
    rng = np.random.default_rng(4)
    cloud = sample_surface(grow_plant(rng, "tomato", height=150, stick=True).mesh, 2, rng)
    label = np.where(cloud.label == 1, 2, cloud.label)
    assert likely_up(cloud.xyz, label) == "z" and likely_up(cloud.xyz * [1, -1, -1], label) == "-z"


@pytest.mark.parametrize(("kind", "height", "spacing"), [("tomato", 220, 1.6), ("maize", 500, 3), ("tomato", 55, 0.5)])
def test_centimetres_are_flagged(kind, height, spacing):
    cloud = scanned(kind, height, spacing)
    assert "wrong_units" not in measure_cloud(cloud, kind).flags
    assert "wrong_units" in measure_cloud(replace(cloud, xyz=cloud.xyz / 10), kind).flags


def test_of_two_plants_the_larger_is_measured_alone_and_flagged():
    large, small = built.tomato(pitch=1.1).cloud, built.tomato((50, 90, 140), length=160, pitch=1.1).cloud
    both = Cloud(np.vstack([small.xyz + np.array([130, 0, 0]), large.xyz]), label=np.append(small.label, large.label))
    result = measure_cloud(both, "tomato")
    assert result.flags == ["several_plants"] and whole(result)["blade_count"] == whole(result)["leaf_count"] == 5
    assert whole(result)["total_leaf_area"] == pytest.approx(5 * built.BLADE_AREA, rel=0.05)


def test_a_kind_that_the_plant_contradicts_is_flagged_and_not_followed(tomato):
    result = measure_cloud(replace(tomato, meta={"form": "broadleaf"}), "maize")
    assert "wrong_kind" in result.flags and whole(result) == whole(measure_cloud(tomato, "tomato"))
    assert "wrong_kind" in measure_cloud(tomato, "maize").flags


def test_a_hull_that_was_cut_off_is_still_flagged_when_turned_and_saved_bare():
    cloud = built.tomato(pitch=0.5).cloud
    voxels, first = np.unique(np.floor(cloud.xyz), axis=0, return_index=True)
    hull = Cloud(voxels, label=cloud.label[first])
    cut = hull.select(hull.xyz[:, 2] < 205)
    pose = rigid(rotation_about([1, 0, 1], 5))
    assert "clipped" in measure_cloud(cut.transformed(pose), "tomato").flags
    turned, plain = (measure_cloud(one, "tomato") for one in (hull.transformed(pose), hull))
    assert "clipped" not in turned.flags
    assert whole(turned)["total_leaf_area"] == pytest.approx(whole(plain)["total_leaf_area"], rel=0.03)


def test_classes_are_taken_by_name():
    cloud = built.panicle()
    swapped = replace(cloud, label=1 - cloud.label, meta={"classes": ["Stem", "panicle"]})
    assert whole(measure_cloud(swapped, "rice"))["panicle_length"] == pytest.approx(140, rel=0.03)
    with pytest.raises(InputError, match="class stem is not a tomato class"):
        measure_cloud(swapped, "tomato")


@pytest.mark.parametrize("others", [0, 60])
def test_twenty_thousand_equal_points_are_refused_by_name(others):
    xyz = np.vstack([np.full((20_000, 3), 7.0), np.random.default_rng(0).normal(0, 40, (others, 3))])
    with pytest.raises(InputError, match="same point"):
        measure_cloud(Cloud(xyz, label=np.arange(len(xyz)) % 2 + 2), "tomato")


def test_a_plant_with_many_copies_of_one_point_is_measured_as_without_them():
    cloud = built.tomato(pitch=1.1).cloud
    point = int(np.flatnonzero(cloud.label == 2)[0])
    copied = cloud.select(np.append(np.arange(len(cloud)), np.full(20_000, point)))
    ours, plain = (whole(measure_cloud(replace(one, instance=None), "tomato")) for one in (copied, cloud))
    assert ours == pytest.approx(plain, rel=0.03)


@pytest.mark.parametrize("kind", ["plant", "rice"])
def test_a_cloud_with_no_labels_gives_its_size(kind):
    box = np.random.default_rng(0).random((60_000, 3)) * [30, 40, 100]
    result = measure_cloud(Cloud(box), kind)
    assert whole(result) == pytest.approx(
        {"height": 100, "width": 50, "projected_area": 1200, "volume": 120_000}, rel=0.06
    )
    assert all("unlabelled" in row.flag for row in result.rows)


def test_a_real_seedling_on_its_side_or_in_centimetres_is_flagged(real_data):
    path = next(real_data("tomato-seedlings").glob("179_*.txt"))

    def flags(scale=1, **options):
        cloud = read_cloud(path, **options)
        return measure_cloud(Cloud(scale * cloud.xyz, label=np.where(cloud.label == 0, 2, 3)), "tomato").flags

    assert not {"not_upright", "wrong_units"} & set(flags(up="y"))
    assert "not_upright" in flags() and "not_upright" in flags(up="-y")
    assert "wrong_units" in flags(0.1, up="y")
