import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from phytoscan.core.crops import CROPS, FOLIAGE, SOIL, STEMWORK
from phytoscan.core.errors import InputError
from phytoscan.simulation.growing import grow_plant, grow_shoot, growth_form
from phytoscan.simulation.mesh import ellipsoid, merge, nearest_faces, sheets
from phytoscan.simulation.plants.blades import blade_widths, lay_on_midribs
from phytoscan.simulation.plants.curves import arch
from phytoscan.simulation.plants.habits import HABITS
from phytoscan.simulation.scanners import laser_scan, phone_scan

GREEN = (0.2, 0.4, 0.2)


@pytest.mark.parametrize("habit", HABITS)
@settings(max_examples=6)
@given(seed=st.integers(0, 10_000))
def test_any_shoot_agrees_with_its_truth(habit, seed):
    plant = grow_plant(np.random.default_rng(seed), "plant", habit, pot=False, stick=False)
    mesh, stem, count = plant.mesh, plant.axes[0], int(plant.trait("leaf_count"))
    assert np.isfinite(mesh.vertices).all() and np.isfinite([row.value for row in plant.traits]).all()
    assert growth_form(plant) == HABITS[habit].form
    assert set(mesh.instance) == set(range(count + 1)) and len(plant.axes) == count + 1
    assert (mesh.label[mesh.blade > 0] == FOLIAGE).all()
    assert len(np.unique(np.column_stack([mesh.blade, mesh.instance])[mesh.blade > 0], axis=0)) == mesh.blade.max()
    assert np.abs(mesh.vertices[:, :2] - 200).max() < 210 and mesh.vertices[:, 2].max() < 700
    distances, nodes = KDTree(stem.path).query([axis.path[0] for axis in plant.axes[1:]])
    assert distances.max() < 1e-6 and (np.diff(nodes) >= 0).all()
    for rank, axis in enumerate(plant.axes[1:], 1):
        assert KDTree(mesh.select(mesh.instance == rank).vertices).query(axis.path[-1])[0] < 0.01
        assert plant.trait("blade_length", rank) <= plant.trait("leaf_length", rank)


@pytest.mark.parametrize("kind", CROPS)
def test_every_kind_grows_and_a_seed_fixes_it(kind):
    first, again = (grow_plant(np.random.default_rng(3), kind) for _ in range(2))
    assert first.kind == kind and first.traits == again.traits
    assert growth_form(first) == (CROPS[kind].form or HABITS[first.cultivar].form)


def test_a_height_is_met_and_a_wrong_habit_refused():
    assert grow_plant(np.random.default_rng(0), "maize", height=1234).trait("height") == pytest.approx(1234, rel=1e-3)
    with pytest.raises(InputError, match="rosette"):
        grow_plant(np.random.default_rng(0), "plant", "cactus")


def test_a_silique_has_the_area_of_its_outline():
    plant = grow_plant(np.random.default_rng(0), "arabidopsis")
    length, width, area = (plant.trait(name, 8) for name in ("blade_length", "blade_width", "leaf_area"))
    assert 0.85 < area / (length * width) < 1.1


def test_grass_leaves_stand_in_two_ranks_and_a_soybeans_come_in_threes():
    plants = [grow_plant(np.random.default_rng(seed), "maize", pot=False) for seed in range(8)]
    turns = [row.value for plant in plants for row in plant.traits if row.trait == "phyllotactic_angle"]
    assert np.median(np.abs(np.subtract(turns, 180))) < 35
    soybean = grow_shoot(np.random.default_rng(1), "soybean").body
    blades = {len(np.unique(soybean.blade[(soybean.instance == rank) & (soybean.blade > 0)])) for rank in range(1, 7)}
    assert blades == {1, 3}


@pytest.mark.parametrize("seed", range(6))
def test_the_longer_of_two_leaves_at_a_node_ranks_first(seed):
    plant = grow_plant(np.random.default_rng(seed), "plant", "opposite leaves", pot=False)
    ranks = [r for r in range(2, len(plant.axes)) if (plant.axes[r].path[0] == plant.axes[r - 1].path[0]).all()]
    assert ranks and all(plant.trait("leaf_length", r - 1) > plant.trait("leaf_length", r) for r in ranks)


@given(st.floats(-3, 3), st.floats(-0.5, 1))
def test_rolling_a_blade_keeps_its_area_and_width(roll, fold):
    midrib = arch(np.zeros((1, 3)), np.array([[1.0, 0, 0]]), [100.0], 0, 20)
    along, across = np.meshgrid(np.linspace(0, 1, 20), np.linspace(0.1, -0.1, 41), indexing="ij")
    grid = lay_on_midribs(midrib, along[None], across[None], np.array(fold), roll * np.abs(across) / 0.1, np.array(0))
    assert sheets(grid, GREEN, FOLIAGE).face_areas().sum() == pytest.approx(2000, rel=0.005)
    assert blade_widths(grid)[0] == pytest.approx(20, rel=0.005)


@pytest.mark.parametrize("scan", [laser_scan, phone_scan])
def test_a_scan_lies_on_the_plant_with_its_labels(scan):
    rng = np.random.default_rng(4)
    mesh = grow_plant(rng, "tobacco", height=100, pot=False).mesh
    cloud = scan(mesh, 5000, rng)
    faces, distance = nearest_faces(mesh, cloud.xyz, 0.4)
    assert 2500 < len(cloud) < 10_000
    assert np.median(distance) < 0.015 * np.ptp(mesh.vertices, axis=0).max()
    assert np.mean(cloud.blade == mesh.blade[faces]) > 0.9


def test_a_scanner_does_not_see_inside():
    balls = [
        ellipsoid((0, 0, 0), radius * np.eye(3), GREEN, label, sides=24)
        for radius, label in ((50, SOIL), (40, STEMWORK))
    ]
    assert set(laser_scan(merge(balls), 3000, np.random.default_rng(0)).label) == {SOIL}
