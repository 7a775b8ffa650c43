from collections import Counter

import numpy as np
import pytest

from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.traits.geometry.skeleton import Skeleton
from phytoscan.traits.surfaces.blades import fit_blade
from phytoscan.traits.surfaces.mesh import organ_mesh, tube


def test_a_tube_is_closed_faces_outwards_and_has_its_volume():
    turn = np.linspace(0, 2.5, 60)
    vertices, faces = tube(np.column_stack([40 * np.cos(turn), 40 * np.sin(turn), 30 * turn]), np.full(60, 2.0))
    edges = Counter(map(tuple, np.concatenate([faces[:, [0, 1]], faces[:, [1, 2]], faces[:, [2, 0]]]).tolist()))
    assert all(count == 1 and (b, a) in edges for (a, b), count in edges.items())
    assert np.linalg.det(vertices[faces]).sum() / 6 == pytest.approx(np.pi * 4 * 125, rel=0.04)


def test_every_triangle_belongs_to_one_labelled_organ():
    points = np.array([[0, 0, 0], [0, 0, 50], [20, 0, 60], [40, 0, 65], [0, 0, 100]], float)
    on_leaf = np.array([0, 0, 1, 1, 0])
    skeleton = Skeleton(points, 4.0 - 3 * on_leaf, np.array([-1, 0, 1, 2, 1]), on_leaf, 3 * on_leaf, np.zeros(5, bool))
    blade = fit_blade(np.random.default_rng(0).uniform([40, -10, 65], [80, 10, 65.1], (800, 3)))
    vertices, faces = organ_mesh({7: blade}, {7: 3}, skeleton)
    organs = np.column_stack([vertices.label, vertices.instance, vertices.blade])
    assert set(map(tuple, organs.tolist())) == {(FOLIAGE, 3, 7), (STEMWORK, 0, 0), (STEMWORK, 3, 0)}
    assert (organs[faces] == organs[faces[:, :1]]).all()
    petiole = vertices.xyz[(vertices.label == STEMWORK) & (vertices.instance == 3)]
    assert np.abs(petiole[:, 1]).max() == pytest.approx(1, abs=0.05)


def test_a_plant_with_no_organs_gives_an_empty_mesh():
    vertices, faces = organ_mesh({}, {})
    assert (len(vertices), faces.shape) == (0, (0, 3))
