import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import FOLIAGE, SOIL, STEMWORK, STICK
from phytoscan.core.errors import InputError
from phytoscan.simulation.mesh import merge, sheets, tube
from phytoscan.simulation.plant import Axis
from phytoscan.simulation.plants.cultivars import CULTIVARS
from phytoscan.simulation.plants.truth import TrueLeaf, label_hull, shoot_traits
from phytoscan.simulation.tomato import grow_tomato

GREEN = (0.2, 0.4, 0.2)


def grow(seed, *arguments, **options):
    return grow_tomato(np.random.default_rng(seed), *arguments, **options)


def rectangle(corner, first, second, label, instance=0):
    corner, first, second = np.array([corner, first, second], float)
    return sheets(
        np.array([[corner, corner + first], [corner + second, corner + first + second]]), GREEN, label, instance
    )


def test_a_seed_fixes_the_plant():
    first, again, other = grow(1), grow(1), grow(2)
    assert np.array_equal(first.mesh.vertices, again.mesh.vertices) and first.traits == again.traits
    assert first.traits != other.traits


@given(st.integers(0, 10_000), st.sampled_from(list(CULTIVARS)), st.floats(20, 1000))
def test_any_plant_agrees_with_its_truth(seed, cultivar, height):
    plant = grow(seed, cultivar, height)
    mesh, tree, stem, count = plant.mesh, plant.skeleton, plant.axes[0], plant.trait("leaf_count")
    assert np.isfinite(mesh.vertices).all() and np.isfinite([row.value for row in plant.traits]).all()
    assert set(mesh.instance) == set(range(int(count) + 1)) and len(plant.axes) == count + 1
    assert not mesh.instance[np.isin(mesh.label, (SOIL, STICK))].any()
    assert tree.parent[0] == -1 and (tree.parent[1:] >= 0).all() and (tree.parent < np.arange(len(tree.xyz))).all()
    assert np.ptp(stem.path[:, 2]) == pytest.approx(height)
    assert height <= plant.trait("stem_length") < 1.15 * height
    nodes = np.array([axis.path[0] for axis in plant.axes[1:]])
    assert (np.diff(nodes[:, 2]) >= 0).all()
    assert np.linalg.norm(nodes[:, None] - stem.path, axis=2).min(axis=1).max() < 1e-6
    for rank, node in enumerate(nodes, 1):
        reach = np.linalg.norm(mesh.select(mesh.instance == rank).vertices - node, axis=1).max()
        assert 0.25 < reach / plant.trait("leaf_length", rank) < 1.3


def test_true_traits_of_a_plant_worked_out_by_hand():
    stem = Axis(np.linspace((0, 0, 10), (0, 0, 210), 201), np.full(201, 4.0))
    leaves, blades = [], []
    for rank, (z, direction) in enumerate([(60, (1, 0, 0)), (130, (0, 0.5, 0.75**0.5))], 1):
        path = np.array([0, 0, z]) + np.linspace(0, 50, 11)[:, None] * direction
        blades.append(rectangle(path[-1], (30, 0, 0), (0, 20, 0), FOLIAGE, rank).as_blades(1))
        leaves.append(TrueLeaf(path, 80.0, 30.0, 20.0))
    body = merge([tube(stem.path, 4, GREEN, STEMWORK, sides=40), *blades])
    truth = {(row.trait, row.rank): row.value for row in shoot_traits(body, stem, np.array([50, 120]), leaves)}
    expected = {
        ("height", None): 200,
        ("width", None): np.hypot(80, 45),
        ("projected_area", None): 1200 + 16 * np.pi,
        ("total_leaf_area", None): 1200,
        ("stem_diameter", None): 8,
        ("blade_count", None): 2,
        ("node_height", 2): 120,
        ("internode_length", 2): 70,
        ("phyllotactic_angle", 2): 90,
        ("leaf_angle", 1): 90,
        ("leaf_angle", 2): 30,
    }
    assert {key: truth[key] for key in expected} == pytest.approx(expected, rel=0.005)
    assert ("internode_length", 1) not in truth


def test_plants_spiral_both_ways_near_the_golden_angle():
    plants = [grow(seed, height=450) for seed in range(10)]
    spirals = np.array([np.median([r.value for r in p.traits if r.trait == "phyllotactic_angle"]) for p in plants])
    assert (spirals < 180).any() and (spirals > 180).any()
    assert np.minimum(spirals, 360 - spirals).mean() == pytest.approx(137.5, abs=10)


def test_a_seedling_can_be_bare():
    assert set(grow(0, height=50, pot=False, stick=False).mesh.label) == {STEMWORK, FOLIAGE}
    assert set(grow(0, height=50, stick=True).mesh.label) == {SOIL, STICK, STEMWORK, FOLIAGE}


def test_the_mound_over_the_soil_is_soil_and_the_stem_in_it_is_stem():
    soil = rectangle((-50, -50, 0), (100, 0, 0), (0, 100, 0), SOIL)
    mesh = merge([soil, tube(np.linspace((0, 0, 0), (0, 0, 200), 9), 4, GREEN, STEMWORK)])
    cloud = label_hull(Cloud(np.array([[12, 0, 25], [4.5, 0, 25], [12, 0, 150]])), mesh)
    assert cloud.label.tolist() == [SOIL, STEMWORK, STEMWORK]


def test_the_hull_of_a_leaf_that_hangs_beside_the_pot_is_no_soil():
    soil = rectangle((-50, -50, 0), (100, 0, 0), (0, 100, 0), SOIL)
    mesh = merge([soil, rectangle((80, -20, -30), (0, 40, 0), (0, 0, 60), FOLIAGE)])
    assert label_hull(Cloud(np.array([[73.0, 0, 0], [45, 0, 5]])), mesh).label.tolist() == [FOLIAGE, SOIL]


@pytest.mark.parametrize("options", [{"cultivar": "plum"}, {"height": 0.5}, {"height": np.nan}])
def test_an_impossible_plant_is_refused(options):
    with pytest.raises(InputError, match=r"truss|20 to 1000"):
        grow(0, **options)
