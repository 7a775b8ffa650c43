import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.segmentation.networks.papers.neighbours import (
    ball_density,
    ball_query,
    farthest_points,
    interpolation,
    nearest,
)
from phytoscan.segmentation.networks.papers.surfaces import estimate_normals, gaussian_filter


@st.composite
def clouds(draw):
    """Scattered points, or voxel centres, which are full of ties and duplicates."""
    rng, count = np.random.default_rng(draw(st.integers(0, 999))), draw(st.sampled_from([1, 2, 31, 33, 257, 700]))
    xyz = rng.normal(size=(count, 3)) * draw(st.sampled_from([(1, 1, 1), (3, 0, 3), (0.1, 0.1, 9)]))
    return (np.rint(2 * xyz) if draw(st.booleans()) else xyz).astype(np.float32)


def squared(queries, xyz):
    gaps = (queries[:, None] - xyz) ** 2
    return gaps[..., 0] + gaps[..., 1] + gaps[..., 2]


def brute_farthest(xyz, count, first):
    chosen, gaps = [first], np.full(len(xyz), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, squared(xyz[chosen[-1:]], xyz)[0])
        chosen.append(gaps.argmax())
    return chosen


@given(clouds(), st.integers(1, 80))
def test_farthest_points_are_those_of_brute_force(xyz, count):
    first = count % len(xyz)
    assert farthest_points(xyz, count, first).tolist() == brute_farthest(xyz, count, first)


def test_farthest_points_of_a_full_sample():
    xyz = np.rint(np.random.default_rng(0).normal(0, 60, (50_000, 3))).astype(np.float32)
    assert farthest_points(xyz, 200).tolist() == brute_farthest(xyz, 200, 0)


@given(clouds(), st.sampled_from([1, 3, 32]))
def test_nearest_points_are_those_of_brute_force(xyz, k):
    queries = np.concatenate([xyz[:20], xyz[:20] * 1.5 + 1])
    index, distances = nearest(xyz, queries, k)
    expected = np.argsort(squared(queries, xyz), axis=1, kind="stable")[:, :k]
    assert np.array_equal(index[:, : len(xyz)], expected)
    assert (index[:, len(xyz) :] == index[:, :1]).all()
    assert np.array_equal(distances, np.take_along_axis(squared(queries, xyz), index, axis=1))


@given(clouds(), st.sampled_from([0.01, 1.0, 50.0]), st.sampled_from([2, 32]))
def test_balls_and_densities_are_those_of_brute_force(xyz, radius, k):
    balls, density = ball_query(xyz, xyz[:30], radius, k), ball_density(xyz, radius, 0.5, k)
    for point, row in enumerate(squared(xyz[:30], xyz)):
        inside = np.flatnonzero(row <= np.float32(radius**2))[:k].tolist()
        assert balls[point].tolist() == inside + inside[:1] * (k - len(inside))
        assert density[point] == pytest.approx(np.exp(-row[inside]).mean(), rel=1e-4, abs=1e-30)


def test_interpolation_keeps_known_values_and_weighs_by_inverse_square():
    coarse = np.array([[1, 0, 0], [-2, 0, 0], [0, 2, 0], [9, 9, 9]])
    index, weights = interpolation(coarse, np.array([[0, 0, 0], [9, 9, 9]]))
    assert index[0].tolist() == [0, 1, 2]
    assert weights[0] == pytest.approx([4 / 6, 1 / 6, 1 / 6])
    assert (index[1, 0], weights[1, 0]) == (3, pytest.approx(1))


def test_a_sphere_gets_outward_normals_and_less_noise():
    rng = np.random.default_rng(0)
    outward = rng.normal(size=(3000, 3))
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    assert np.percentile((estimate_normals(10 * outward) * outward).sum(axis=1), 1) > 0.98
    noisy = outward * rng.normal(10, 0.1, (3000, 1))
    assert np.linalg.norm(gaussian_filter(noisy, 0.7), axis=1).std() < 0.05
