from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from phytoscan.app.learning.segment import load_model, segment
from phytoscan.app.synthetic.scans import scan_plant
from phytoscan.core.cloud import Cloud
from phytoscan.traits.measurement import measure_cloud
from phytoscan.traits.panicles.grains import find_grains
from phytoscan.traits.panicles.measure import rice_traits
from phytoscan.traits.panicles.organs import find_panicle
from tests.traits import built_plants as built
from tests.traits.real_plants import real_panicles


def table(cloud):
    return {row.trait: row for row in measure_cloud(cloud, "rice").rows}


def loose_grains(size, pointedness=2.0, noise=0.03, count=40, seed=0):
    """Grains in a row, each turned at random and seen only from above. Below 2, `pointedness` makes spindles."""
    rng = np.random.default_rng(seed)
    centres = np.outer(np.arange(count), [size[0], 0, 0])
    ball = rng.normal(size=(count, 2500, 3))
    ball /= np.linalg.norm(ball, axis=2, keepdims=True)
    girth = (1 - np.abs(ball[..., :1]) ** pointedness) ** 0.5 / np.linalg.norm(ball[..., 1:], axis=2, keepdims=True)
    ball[..., 1:] *= girth
    points = ball * np.array(size) / 2 @ Rotation.random(count, rng=rng).as_matrix()
    seen = (centres[:, None] + points)[points[..., 2] > -0.4]
    return centres, seen + rng.normal(0, noise, seen.shape)


@pytest.mark.parametrize("size", [(6.0, 3.4, 2.4), (7.5, 3.2, 2.2), (10.0, 2.6, 2.0)])
def test_grains_seen_from_one_side_are_completed(size):
    centres, points = loose_grains(size)
    grains = find_grains(points)
    assert len(grains.centres) == pytest.approx(40, abs=1)
    assert np.median(cKDTree(centres).query(grains.centres)[0]) < 0.15
    assert grains.size == pytest.approx(size, rel=0.04)
    assert grains.volumes.sum() == pytest.approx(40 * np.pi / 6 * np.prod(size), rel=0.08)


def test_pointed_grains_are_counted_once():
    grains = find_grains(loose_grains((8.0, 3.2, 2.2), pointedness=1.5)[1])
    assert len(grains.centres) == pytest.approx(40, abs=1)
    assert grains.size[:2] == pytest.approx((8.0, 3.2), rel=0.08)


def test_no_grains_are_found_where_there_are_none():
    rng = np.random.default_rng(0)
    turn, along = rng.uniform(0, 2 * np.pi, 30_000), rng.uniform(0, 60, 30_000)
    assert find_grains(np.column_stack([4 * np.cos(turn), 4 * np.sin(turn), along])) is None
    assert find_grains(rng.uniform(0, 12, (20_000, 3))) is None
    assert find_grains(np.zeros((500, 3))) is None


def test_a_scanned_panicle():
    scanned = scan_plant("rice", seed=3)
    rows = table(scanned.cloud)
    for trait, error in (("grain_count", 0.05), ("panicle_volume", 0.1), ("grain_length", 0.04), ("grain_width", 0.04)):
        assert (rows[trait].value, rows[trait].flag) == (pytest.approx(scanned.plant.trait(trait), rel=error), "")
        assert rows[trait].low <= rows[trait].value <= rows[trait].high < 1.25 * rows[trait].low
    inside = [row.low <= scanned.plant.trait(trait) <= row.high for trait, row in rows.items() if row.low is not None]
    assert np.mean(inside) >= 0.7  # Of about ten 90 % intervals.


def test_the_count_is_flagged_and_its_interval_reaches_higher_where_grains_barely_show():
    cloud = built.panicle(bend=0)
    organs, grains = find_panicle(cloud.xyz, cloud.label), find_grains(loose_grains((7.5, 3.2, 2.2))[1])

    def count(grains, flags=()):
        rows = rice_traits(cloud.xyz, replace(organs, grains=grains), flags=flags)
        return next(row for row in rows if row.trait == "grain_count")

    clear, crowded = count(grains), count(replace(grains, seen=np.resize([0.5, 0.15], len(grains.seen))))
    assert (clear.flag, crowded.flag) == ("", "hidden_grains")
    assert clear.low <= clear.value <= clear.high < 1.1 * clear.value < 1.25 * clear.value < crowded.high
    assert count(grains, ["wrong_units"]).low is None


def test_a_holder_that_is_labelled_as_panicle_is_left_out():
    cloud, rng = built.panicle(bend=0), np.random.default_rng(0)
    turn, radius = rng.uniform(0, 2 * np.pi, 3000), rng.uniform(2, 8, 3000)
    holder = np.column_stack([radius * np.cos(turn), radius * np.sin(turn), rng.uniform(-3, 0, 3000)])
    rows = table(Cloud(np.vstack([cloud.xyz, holder]), label=np.append(cloud.label, np.zeros(3000))))
    assert rows["panicle_height"].value == pytest.approx(140, abs=1)
    assert rows["panicle_width"].value == pytest.approx(8, abs=0.4)


def test_the_real_scans_are_too_blurred_for_grains_and_say_so(real_data):
    for cloud in list(real_panicles(real_data("rice-panicles")))[::3]:
        rows = table(cloud)
        assert (rows["grain_count"].value, rows["grain_count"].flag) == (None, "blurred_grains")
        assert rows["panicle_volume"].value > 1000 and rows["panicle_volume"].flag == "blurred_grains"


def test_the_holder_of_real_scan_10_is_no_part_of_its_panicle(real_data):
    cloud = list(real_panicles(real_data("rice-panicles")))[1]
    given, modelled = table(cloud), table(segment(replace(cloud, label=None), load_model("rice")))
    assert modelled["panicle_height"].value < modelled["panicle_length"].value
    assert modelled["panicle_height"].value == pytest.approx(given["panicle_height"].value, rel=0.04)
