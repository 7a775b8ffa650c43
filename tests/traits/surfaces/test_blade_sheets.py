from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from phytoscan.app.synthetic.scans import scan_plant
from phytoscan.core.cloud import Cloud
from phytoscan.simulation import grow_plant
from phytoscan.simulation.scanners import laser_scan, phone_scan
from phytoscan.traits.surfaces.blades import fit_blade, fit_blades


def rolled_ellipse(count, length=100.0, width=40.0, arch=0.0, curl=0.0, seed=0):
    """Points on an ellipse rolled along or across by these degrees, which keeps its area, length and width."""
    rng = np.random.default_rng(seed)
    radius, turn = np.sqrt(rng.random(count)), rng.uniform(0, 2 * np.pi, count)
    u, v = radius * np.cos(turn) * length / 2, radius * np.sin(turn) * width / 2
    along, across = (np.radians(angle) / size + 1e-9 for angle, size in ((arch, length), (curl, width)))
    rise = (1 - np.cos(u * along)) / along + (1 - np.cos(v * across)) / across
    return np.column_stack([np.sin(u * along) / along, np.sin(v * across) / across, rise])


def triangle_vectors(blade):
    a, b, c = blade.vertices[blade.faces.T]
    return np.cross(b - a, c - a) / 2


@pytest.mark.parametrize(
    ("length", "width", "arch", "curl"), [(100, 40, 0, 0), (60, 45, 0, 120), (600, 35, 200, 0), (400, 30, 0, 160)]
)
def test_area_length_and_width_follow_the_surface(length, width, arch, curl):
    blade = fit_blade(rolled_ellipse(6000, length, width, arch, curl))
    assert blade.area == pytest.approx(np.pi / 4 * length * width, rel=0.04)
    assert blade.length == pytest.approx(length, rel=0.03)
    assert blade.width == pytest.approx(width, rel=0.06)
    assert blade.doubt < 0.05


@pytest.mark.parametrize("count", [60, 200, 100_000])
def test_area_does_not_depend_on_how_many_points_there_are(count):
    areas = [fit_blade(rolled_ellipse(count, curl=40, seed=seed)).area for seed in range(12 if count < 1000 else 1)]
    assert np.mean(areas) == pytest.approx(1000 * np.pi, rel=0.06)


def test_two_faces_count_once_and_holes_and_strays_not_at_all():
    rng, points = np.random.default_rng(1), rolled_ellipse(5000)
    points[:, 2] += rng.choice([-1.5, 1.5], len(points))
    holed = points[np.hypot(points[:, 0] - 10, points[:, 1]) > 9]
    blade = fit_blade(np.vstack([holed, rng.normal([20, 35, 15], 1, (20, 3))]))
    assert (blade.area, blade.width) == (pytest.approx(1000 * np.pi, rel=0.05), pytest.approx(40, rel=0.06))
    assert blade.thickness == pytest.approx(3, abs=0.4)
    assert np.median(np.abs(blade.vertices[:, 2])) < 0.4


def test_a_filled_trough_is_measured_along_its_floor():
    floor = rolled_ellipse(4000, 400, 40, curl=170)
    half_width = 20 * np.sqrt(1 - (floor[:, 0] / 200) ** 2)
    radius = 40 / np.radians(170)
    lid = np.column_stack([floor[:, :2], radius * (1 - np.cos(half_width / radius))])
    blade = fit_blade(np.vstack([floor, lid[::2]]))
    assert blade.area == pytest.approx(np.pi / 4 * 400 * 40, rel=0.1)
    assert blade.midrib[12, 2] < 2.5  # The lid is 12 mm above the floor.


def test_a_pod_is_as_wide_as_it_is_thick():
    along, turn = np.random.default_rng(0).uniform(0, [20, 2 * np.pi], (3000, 2)).T
    pod = Cloud(np.column_stack([along, np.cos(turn), np.sin(turn)]), blade=np.ones(3000))
    blade = fit_blades(replace(pod, meta={"form": "inflorescence"}))[1]
    assert (blade.length, blade.width, blade.area) == pytest.approx((20, 2, 40), rel=0.15)


def test_the_notch_between_two_lobes_is_no_part_of_the_blade():
    x, y = np.random.default_rng(0).uniform([0, -25], [70, 25], (9000, 2)).T
    kept = (np.abs(x - 35) > 8) | (np.abs(y) < 8)
    assert fit_blade(np.column_stack([x, y, 0 * x])[kept]).area == pytest.approx(3500 - 2 * 16 * 17, rel=0.04)


@pytest.mark.parametrize("seed", range(4))
def test_no_turn_shift_order_or_unit_changes_a_blade(seed):
    rng = np.random.default_rng(seed)
    points = rolled_ellipse(3000, rng.uniform(60, 300), 40, rng.uniform(0, 90), rng.uniform(0, 60), seed)
    points += rng.normal(0, 0.3, points.shape)
    moved = 3 * Rotation.random(rng=rng).apply(rng.permutation(points)) + rng.normal(0, 500, 3)
    first, second = fit_blade(points), fit_blade(moved)
    assert second.area == pytest.approx(9 * first.area, rel=0.003)
    assert (second.length, second.width) == pytest.approx((3 * first.length, 3 * first.width), rel=0.01)


def test_the_triangles_are_the_area_and_face_up():
    points = rolled_ellipse(3000, arch=60)
    for turned in (points, points * [1, -1, -1]):
        blade = fit_blade(turned)
        vectors = triangle_vectors(blade)
        assert np.linalg.norm(vectors, axis=1).sum() == pytest.approx(blade.area)
        assert (vectors[:, 2] > 0).all() and blade.normal[2] > 0.99
        assert np.array_equal(np.unique(blade.faces), np.arange(len(blade.vertices)))
        assert cKDTree(turned).query(blade.vertices)[0].max() < 4


def test_points_that_cover_no_area_give_no_blade():
    line = np.outer(np.linspace(0, 1, 500), [10, 20, 5])
    for points in (line, np.ones((5000, 3)), rolled_ellipse(8), np.full((50, 3), np.nan)):
        assert fit_blade(points) is None
    assert fit_blades(Cloud(line)) == fit_blades(Cloud(line, blade=np.zeros(500))) == {}


def test_any_scrap_gives_a_finite_blade_or_none():
    rng, fitted = np.random.default_rng(0), 0
    for _ in range(200):
        points = rng.normal(0, rng.lognormal(0.5, 1.2, 3), (rng.integers(9, 120), 3))
        points += rng.normal(0, 40, 3) * (rng.random((len(points), 1)) < rng.choice([0, 0.05, 0.5]))
        voxel = rng.choice([None, 1.0])
        if blade := fit_blade(points.round() if voxel else points, voxel):
            fitted += 1
            assert all(0 < value < np.inf for value in (blade.area, blade.length, blade.width, blade.doubt))
            assert np.abs(blade.vertices - points.mean(axis=0)).max() < 3 * np.ptp(points, axis=0).max() + 5
    assert fitted > 100


def leaf_errors(plant, cloud):
    """The relative error of the area of each leaf that has a tenth of the largest's."""
    rank = np.zeros(plant.mesh.blade.max() + 1, int)
    rank[plant.mesh.blade] = plant.mesh.instance
    true = {row.rank: row.value for row in plant.traits if row.trait == "leaf_area"}
    blades = fit_blades(cloud)
    areas = np.bincount(rank[list(blades)], [blade.area for blade in blades.values()], max(true) + 1)
    return [areas[leaf] / area - 1 for leaf, area in true.items() if area > max(true.values()) / 10]


@pytest.mark.parametrize(("scanner", "points"), [(laser_scan, 20_000), (laser_scan, 4096), (phone_scan, 7000)])
def test_scans_of_simulated_plants(scanner, points):
    errors = []
    for seed, kind in enumerate(["maize", "soybean", "tobacco", "sorghum"]):
        rng = np.random.default_rng(seed)
        plant = grow_plant(rng, kind, pot=False, stick=False)
        errors += leaf_errors(plant, scanner(plant.mesh, points, rng))
    assert np.median(np.abs(errors)) < 0.08


def test_hulls_of_simulated_plants_however_they_are_turned_or_saved():
    errors = []
    for kind, height in (("tomato", 160), ("maize", 330), ("tobacco", None)):
        scanned = scan_plant(kind, seed=2, height=height)
        errors += leaf_errors(scanned.plant, scanned.cloud)
    assert np.median(np.abs(errors)) < 0.08
    turned = replace(scanned.cloud, xyz=Rotation.from_euler("z", 5, degrees=True).apply(scanned.cloud.xyz))
    area, turned_area, bare_area = (
        sum(blade.area for blade in fit_blades(cloud).values())
        for cloud in (scanned.cloud, turned, replace(turned, meta={}))
    )
    assert turned_area == pytest.approx(area, rel=0.01) and bare_area == pytest.approx(area, rel=0.1)
