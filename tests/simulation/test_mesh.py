import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.core.cloud import Cloud
from phytoscan.core.geometry import rotation_about
from phytoscan.simulation.mesh import ellipsoid, merge, nearest_faces, sample_surface, tube, with_true_labels
from phytoscan.simulation.plant import Axis, TrueSkeleton
from phytoscan.simulation.plants.curves import arc_lengths, arch

GREY = (0.5, 0.5, 0.5)
seeds = st.integers(0, 10_000)


def volume(mesh):
    return np.linalg.det(mesh.vertices[mesh.faces].astype(float)).sum() / 6


@given(seeds)
def test_a_bent_tube_is_closed_faces_outward_and_has_its_volume(seed):
    rng = np.random.default_rng(seed)
    direction = rotation_about(rng.normal(size=3), rng.uniform(0, 180))[0]
    path = arch(rng.normal(0, 50, 3), direction, 100, rng.uniform(0, 1), 40, rng.normal()).points
    assert arc_lengths(path)[-1] == pytest.approx(100, rel=0.002)
    assert volume(tube(path, 2, GREY, 0, sides=24)) == pytest.approx(400 * np.pi, rel=0.015)


@pytest.mark.parametrize("sides", [5, 6, 14])
def test_a_coarse_tube_is_as_wide_as_its_diameter_on_average(sides):
    turn = np.linspace(0, np.pi, 360, endpoint=False)
    xy = tube([[0, 0, 0], [0, 0, 9]], 3, GREY, 0, sides=sides).vertices[:, :2]
    assert np.ptp(xy @ [np.cos(turn), np.sin(turn)], axis=0).mean() == pytest.approx(6, rel=1e-3)


def test_ellipsoids_have_their_volume_and_their_own_instances():
    mesh = ellipsoid([[0, 0, 0], [20, 0, 0]], np.diag([1.0, 2, 3]), GREY, 3, [4, 7], sides=64)
    second = mesh.select(mesh.instance == 7)
    assert volume(second) == pytest.approx(8 * np.pi, rel=0.01)
    assert second.vertices.mean(axis=0) == pytest.approx([20, 0, 0], abs=1e-3)


def test_samples_cover_a_surface_evenly_with_outward_normals():
    ball = ellipsoid((0, 0, 0), 10 * np.eye(3), (1, 0, 0), 2, 5, sides=60)
    cloud = sample_surface(ball, 0.25, np.random.default_rng(0))
    assert len(cloud) == pytest.approx(400 * np.pi / 0.25**2, rel=0.01)
    assert np.histogram(cloud.xyz[:, 2], 4)[0] == pytest.approx([len(cloud) / 4] * 4, rel=0.03)
    assert ((cloud.normals * cloud.xyz).sum(axis=1) > 9.9).all()
    assert (cloud.colour == (255, 0, 0)).all() and (cloud.label == 2).all() and (cloud.instance == 5).all()


def test_points_near_and_far_take_the_nearest_surface():
    centres, radii = np.array([[0, 0, 0], [40, 0, 0]]), np.array([5, 12])
    mesh = merge(ellipsoid(centres[i], radii[i] * np.eye(3), GREY, i, i + 1, sides=40) for i in range(2))
    xyz = np.random.default_rng(0).uniform([-30, -20, -20], [70, 20, 20], (3000, 3))
    gaps = np.abs(np.linalg.norm(xyz[:, None] - centres, axis=2) - radii)
    clear = gaps.max(axis=1) > 1.25 * gaps.min(axis=1) + 1
    cloud = with_true_labels(Cloud(xyz), mesh, 0.3)
    assert (cloud.label == gaps.argmin(axis=1))[clear].all() and (cloud.instance == cloud.label + 1).all()
    assert nearest_faces(mesh, xyz, 0.3)[1] == pytest.approx(gaps.min(axis=1), abs=0.8, rel=0.2)
    assert not len(with_true_labels(Cloud(np.zeros((0, 3))), mesh).label)


def test_a_branch_joins_its_parents_nearest_point():
    stem = np.linspace((0, 0, 0), (0, 0, 40), 5)
    tree = TrueSkeleton.from_axes([Axis(stem, 2), Axis(np.linspace((0, 0, 20), (20, 0, 20), 3), 1, 0, 1)])
    assert tree.parent.tolist() == [-1, 0, 1, 2, 3, 2, 5]
    assert tree.order.tolist() == tree.instance.tolist() == [0] * 5 + [1] * 2
