import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial.distance import pdist, squareform

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.graphs import components, neighbour_edges
from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.paths import shortest_paths
from phytoscan.traits.geometry.cylinders import Cylinder, fit_cylinder
from phytoscan.traits.geometry.extents import widest
from tests.traits.built_plants import tube

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(2, 150), st.floats(0.3, 6))
def test_graphs_agree_with_scipy(seed, count, reach):
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 2, (count, 3))
    apart = squareform(pdist(points))
    dense, edges = np.where(apart <= reach, apart, 0), neighbour_edges(points, reach)
    assert len(edges.a) == np.count_nonzero(dense) // 2 and edges.cost == pytest.approx(dense[edges.a, edges.b])
    assert np.array_equal(components(count, edges), connected_components(dense)[1])
    start = np.where(rng.random(count) < 0.1, rng.uniform(0, 3, count), np.inf)
    paths, between = shortest_paths(edges, start), dijkstra(dense)
    assert paths.cost == pytest.approx((between + start).min(axis=1), abs=1e-3)
    assert paths.cost == pytest.approx(start[paths.source] + between[paths.source, np.arange(count)], abs=1e-3)


@given(seeds, st.integers(2, 200))
def test_widest_is_the_largest_distance(seed, count):
    rng = np.random.default_rng(seed)
    flat = rng.normal(size=(count, 2)) @ rng.normal(size=(2, 2))
    a, b = widest(flat)
    assert np.linalg.norm(flat[a] - flat[b]) == pytest.approx(pdist(flat).max(), rel=1e-3)


@given(seeds, st.floats(0.2, 20))
def test_thinning_keeps_each_point_near_its_cell_and_ignores_order(seed, size):
    points = np.random.default_rng(seed).normal(-3, 8, (300, 3)).astype(np.float32)
    cells = thin(points, size)
    assert np.abs(points - cells.points[cells.cell]).max() < size and cells.counts.sum() == 300
    assert thin(points[::-1], size).points == pytest.approx(cells.points)


@given(seeds, st.floats(2, 8))
def test_a_cylinder_is_fitted_through_clutter_from_a_poor_guess(seed, radius):
    rng = np.random.default_rng(seed)
    direction, aside = unit(rng.normal(size=(2, 3)))
    wall = tube(rng, np.array([-30 * direction, 30 * direction]), radius, 0.6)
    points = np.vstack([wall, rng.normal(0, 3 * radius, (len(wall) // 5, 3))])
    fitted = fit_cylinder(points, Cylinder(0.3 * radius * aside, unit(direction + 0.15 * aside), 1.2 * radius), 0.6)
    assert fitted.radius == pytest.approx(radius, rel=0.04) and fitted.direction @ direction > 0.998
    assert np.linalg.norm(np.cross(fitted.centre, direction)) < 0.05 * radius
