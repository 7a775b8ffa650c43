from dataclasses import replace

import numpy as np
import pytest

from phytoscan.core.cloud import Cloud
from phytoscan.simulation.mesh import sample_surface
from phytoscan.simulation.rice import grow_rice
from phytoscan.traits.geometry.extents import enclosed_cells
from phytoscan.traits.measurement import measure_cloud
from tests.traits import built_plants as built
from tests.traits.real_plants import real_panicles


def table(cloud):
    rows = measure_cloud(cloud, "rice").rows
    return {row.trait: row for row in rows}, [row.value for row in rows if row.trait == "grain_share"]


@pytest.mark.parametrize(("bend", "diameter"), [(0, 1.4), (70, 2.0), (170, 3.2)])
def test_length_follows_the_curve(bend, diameter):
    rows, shares = table(built.panicle(bend=bend, diameter=diameter))
    assert rows["panicle_length"].value == pytest.approx(140, rel=0.02)
    assert rows["stem_length"].value == pytest.approx(50, abs=1.5)
    assert rows["stem_diameter"].value == pytest.approx(diameter, abs=0.05)
    assert rows["grain_centre"].value == pytest.approx(0.5, abs=0.03)
    assert shares[:-1] == pytest.approx([0.1] * 9, abs=0.04) and sum(shares) == pytest.approx(1, abs=0.01)


def test_height_and_width_of_a_straight_panicle():
    rows, _ = table(built.panicle(bend=0))
    assert rows["panicle_height"].value == pytest.approx(140, abs=1)
    assert rows["panicle_width"].value == pytest.approx(8, abs=0.4)


def test_grain_that_is_missing_from_the_lower_half_shows_in_the_distribution():
    cloud = built.panicle(bend=0)
    bare = (cloud.label == 0) & (np.abs(cloud.xyz[:, 2] - 92) < 28) & (np.hypot(*cloud.xyz[:, :2].T) > 0.7)
    rows, shares = table(cloud.select(~bare))
    assert sum(shares[1:5]) < 0.1 and rows["grain_centre"].value > 0.6


def test_volume_of_a_ball_with_a_hole_in_its_scan():
    ball = np.random.default_rng(0).normal(size=(30_000, 3))
    ball *= 10 / np.linalg.norm(ball, axis=1, keepdims=True)
    ball = ball[ball[:, 2] > -9.9] * [1, 1, 2]
    assert enclosed_cells(ball, 0.4)[1].sum() == pytest.approx(8000 * np.pi / 3, rel=0.06)


@pytest.mark.parametrize("cultivar", ["compact", "open"])
def test_a_simulated_panicle_in_its_holder(cultivar):
    rng = np.random.default_rng(4)
    plant = grow_rice(rng, cultivar)
    scan = sample_surface(plant.mesh, 0.3, rng)
    rows, _ = table(Cloud(scan.xyz, label=scan.label))
    assert rows["panicle_length"].value == pytest.approx(plant.trait("panicle_length"), rel=0.02)
    assert rows["stem_diameter"].value == pytest.approx(plant.trait("stem_diameter"), abs=0.15)
    assert rows["primary_branches"].value == pytest.approx(plant.trait("primary_branches"), abs=2)


def test_a_panicle_with_no_stem_is_measured_from_its_lowest_grain_and_flagged():
    cloud = built.panicle()
    rows, _ = table(replace(cloud, label=np.where(cloud.label == 1, -1, 0)))
    assert (rows["stem_diameter"].value, rows["stem_diameter"].flag) == (None, "no_stem")
    assert (rows["panicle_length"].value, rows["panicle_length"].flag) == (pytest.approx(140, rel=0.02), "no_stem")


def test_real_panicles(real_data):
    tables = [table(cloud)[0] for cloud in real_panicles(real_data("rice-panicles"))]
    assert len(tables) == 15
    for rows in tables:
        assert 0.9 * rows["panicle_height"].value < rows["panicle_length"].value < 1.35 * rows["panicle_height"].value
        assert 0.7 < rows["stem_diameter"].value < 3.2
