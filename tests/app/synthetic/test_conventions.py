import numpy as np

from phytoscan.app.synthetic.conventions import with_folded_leaves_whole, with_rolled_blades_as_stem
from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.simulation.mesh import merge, sheets, tube
from phytoscan.simulation.plant import Axis

GREEN = (0.2, 0.4, 0.2)
STEM = Axis(np.linspace((0, 0, 0), (0, 0, 100), 50), np.full(50, 2.0))


def flat_blade(start, length, rank):
    rows = np.linspace(start, np.add(start, [length, 0, 0]), 10)
    return sheets(np.stack([rows - [0, 1, 0], rows + np.array([0, 1, 0])], axis=1), GREEN, FOLIAGE, rank).as_blades(1)


def test_the_foot_of_a_rolled_blade_is_stem_and_an_open_blade_is_not():
    rolled = tube(np.linspace((0, 0, 100), (0, 0, 160), 61), 2.0, GREEN, FOLIAGE, 2).as_blades(1)
    mesh = with_rolled_blades_as_stem(merge([flat_blade((3, 0, 99), 50, 1), rolled]), STEM, np.random.default_rng(0))
    height = mesh.vertices[mesh.faces, 2].mean(axis=1)
    assert (mesh.label[mesh.instance == 1] == FOLIAGE).all()
    assert 115 < height[mesh.label == STEMWORK].max() < 121
    assert np.array_equal(mesh.blade == 0, mesh.label == STEMWORK)


def test_only_a_tiny_compound_leaf_is_one_blade():
    tiny = [flat_blade((x, 0, 100), 5, 2) for x in (2, 8, 14)]
    grown = [flat_blade((x, 0, 50), 15, 1) for x in (10, 30, 50)]
    mesh = with_folded_leaves_whole(merge(tiny + grown), STEM)
    assert [len(set(mesh.blade[mesh.instance == rank])) for rank in (1, 2)] == [3, 1]
