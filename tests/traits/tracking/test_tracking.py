import csv
from collections import Counter

import numpy as np
import pytest

from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.geometry import transform_points
from phytoscan.traits.tracking.checks import height_doubts, missing_leaves
from phytoscan.traits.tracking.linking import link
from phytoscan.traits.tracking.series import track
from phytoscan.traits.tracking.sketch import sketch_plant
from tests.traits.tracking.growing_plants import as_scanned, grown, numbers_of


def follow(truths, seed):
    """The scans, what tracking makes of them, and for each true blade the numbers that it was given."""
    rng = np.random.default_rng(seed)
    scans = [as_scanned(truth, rng) for truth in truths]
    tracked = track([sketch_plant(scan) for scan in scans])
    given = {}
    for truth, scan, one in zip(truths, scans, tracked, strict=True):
        for true, own in numbers_of(truth.blade, scan.blade).items():
            given.setdefault(true, set()).add(one.blades[own])
    return scans, tracked, given


def whole_tracks(given):
    users = Counter(number for numbers in given.values() for number in numbers)
    return [len(numbers) == 1 and users[min(numbers)] == 1 for numbers in given.values()]


@pytest.mark.parametrize("seed", range(4))
def test_blades_keep_their_numbers_as_others_appear_fall_and_go_missing(seed):
    absent = {3: (2,), 6: (1,), 7: (1,), 8: (1, 2)}
    truths = [grown(day, seed, without=absent.get(day, ())) for day in range(9)]
    scans, tracked, given = follow(truths, seed)
    assert whole_tracks(given) == [True] * 7
    assert [given[rank] for rank in range(4, 8)] == [{4}, {5}, {6}, {7}]
    first_from_truth = np.linalg.lstsq(np.c_[truths[0].xyz, np.ones(len(truths[0]))], scans[0].xyz)[0]
    for truth, scan, one in zip(truths, scans, tracked, strict=True):
        expected = np.c_[truth.xyz, np.ones(len(truth))] @ first_from_truth
        assert np.linalg.norm(transform_points(one.first_from_scan, scan.xyz) - expected, axis=1).mean() < 3


def test_leaves_keep_their_ranks_when_a_scan_misses_a_low_one():
    truths = [grown(day, without=absent) for day, absent in enumerate([(2,), (), (), (1,), (1,)])]
    rng = np.random.default_rng(0)
    tracked = track([sketch_plant(as_scanned(cloud, rng)) for cloud in truths])
    assert [list(one.leaves.values()) for one in tracked] == [[1, 3], [1, 2, 3], [1, 2, 3, 4], [2, 3, 4], [2, 3, 4, 5]]


def test_a_scan_with_no_blades_is_bridged():
    _, tracked, given = follow([grown(0), grown(1, without=range(9)), grown(2)], 0)
    assert tracked[1].blades == {} and all(whole_tracks(given))


def test_later_scans_overrule_a_match_that_two_scans_alone_would_make():
    same, slightly_crossed = np.array([[-5.0, 0], [0, -5]]), np.array([[-3.0, -3.2], [-3.2, -3]])
    tracks = link([2, 2, 2], {(0, 1): slightly_crossed, (1, 2): same, (0, 2): same / 2})
    assert [own.tolist() for own in tracks] == [[0, 1]] * 3


def test_the_scan_that_is_out_of_line_is_the_one_doubted():
    assert height_doubts([50, 60, 30, 70, 65]) == ["", "", "shrank", "", ""]
    assert height_doubts([50, 60, 150, 70, None, 80]) == ["", "", "jumped", "", "", ""]
    assert missing_leaves([[1, 2], [1], [1, 2, 3], [2, 3]]) == [[], [2], [], []]


def test_real_blades_are_followed_although_each_scan_is_turned(real_data):
    folder = real_data("labelled-plants")
    plants, whole = {}, {}
    with (folder / "index.csv").open() as file:
        for row in csv.DictReader(file):
            if row["set"] == "growth":
                plants.setdefault((row["species"], row["plant"]), []).append(folder / row["file"])
    for (species, _), files in plants.items():
        whole.setdefault(species, []).extend(whole_tracks(follow([read_cloud(file) for file in files], 0)[2]))
    assert {species: np.mean(kept) >= 0.9 for species, kept in whole.items()} == dict.fromkeys(
        ("maize", "sorghum", "tomato"), True
    )
