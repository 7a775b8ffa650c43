from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import cKDTree

from phytoscan.app.learning.datasets import read_dataset
from phytoscan.core.crops import PANICLE_CLASSES, SHOOT_CLASSES
from phytoscan.core.errors import InputError
from phytoscan.core.spatial.sampling import span
from phytoscan.segmentation.augment.augmenter import Augmenter
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.datasets.leaves import find_leaves
from phytoscan.segmentation.datasets.sampling import centre
from phytoscan.segmentation.training.recipes import Augmentation
from tests.segmentation.toys import toy_dataset, toy_plant

DATA = toy_dataset(6)
PLAIN = [centre(example.cloud)[0] for example in DATA]
BEFORE, HEIGHT = PLAIN[0], PLAIN[0].meta["height"]
LEAVES = [find_leaves(example, SHOOT_CLASSES) for example in DATA]
BASES = [leaves.base - centre(example.cloud)[1] for leaves, example in zip(LEAVES, DATA, strict=True)]


def draws(count, points=None, data=DATA, sampling="random", **settings):
    augmenter, rng = Augmenter(data, Augmentation(**settings), points, sampling), np.random.default_rng(1)
    return [augmenter.draw(0, rng) for _ in range(count)]


def sources(sample):
    """The plant and the row that each point came from."""
    return np.divmod(sample.scalars["id"].astype(int), 100_000)


def motion(before, after):
    """The matrix and shift that take one cloud to the other, which must be exact."""
    source = np.column_stack([before.xyz, np.ones(len(before))]).astype(float)
    fit = np.linalg.lstsq(source, after.xyz, rcond=None)[0]
    assert np.abs(source @ fit - after.xyz).max() < 1e-2
    return fit[:3].T, fit[3]


def leaf_motions(sample):
    """For each rank: the source plant, and the leaf's motion. Checks that nothing else moved."""
    plant, row = sources(sample)
    body = sample.instance == 0
    assert (plant[body] == 0).all()
    assert np.array_equal(sample.xyz[body], BEFORE.xyz[row[body]])
    for rank in range(1, 5):
        leaf = sample.instance == rank
        (donor,) = set(plant[leaf])
        before, after = PLAIN[donor].select(row[leaf]), sample.select(leaf)
        matrix, shift = motion(before, after)
        rotation = matrix * PLAIN[donor].meta["height"] / HEIGHT  # A leaf keeps its size relative to its plant.
        assert (before.instance == rank).all()
        assert rotation @ rotation.T == pytest.approx(np.eye(3), abs=1e-3)
        assert after.normals == pytest.approx(before.normals @ rotation.T, abs=2e-3)
        assert np.array_equal(after.label, before.label)
        assert np.array_equal(after.view_colours, before.view_colours)
        yield donor, rotation, matrix @ BASES[donor][rank - 1] + shift, rotation @ LEAVES[donor].axis[rank - 1]


def azimuth(vector):
    return np.degrees(np.arctan2(vector[1], vector[0]))


def test_leaves_are_ranked_by_height_whatever_their_numbers():
    cloud = toy_plant(0)
    renumbered = replace(cloud, instance=np.array([0, 7, 3, 90, 1])[cloud.instance])
    leaves = find_leaves(Dataset.from_clouds([renumbered], SHOOT_CLASSES).examples[0], SHOOT_CLASSES)
    assert np.array_equal(leaves.rank, cloud.instance)
    assert leaves.base == pytest.approx(np.array([[200, 200, 30 + 40 * rank] for rank in range(1, 5)]), abs=2)
    assert np.diff(leaves.azimuth) % 360 == pytest.approx(137.5, abs=1)


def test_offline_down_sampling_is_drawn_once_in_one_order_and_online_every_time():
    offline, online = draws(2, 300), draws(2, 300, resample=True)
    for sample in (offline[1], *draws(2, 300, turn=True), *draws(2, 300, leaf_turn=90)):
        assert np.array_equal(sample.scalars["id"], offline[0].scalars["id"])
    assert set(online[0].scalars["id"]) != set(online[1].scalars["id"])
    for sample in offline + online:
        row = sources(sample)[1]
        assert len(set(row)) == 300
        assert np.array_equal(sample.xyz, BEFORE.xyz[row])
        assert np.array_equal(sample.label, BEFORE.label[row])


def test_a_small_cloud_is_repeated_and_farthest_points_are_spread():
    assert np.ptp(np.bincount(sources(draws(1, 3000)[0])[1])) == 1

    def closest_pair(sample):
        return np.sort(np.linalg.norm(sample.xyz[:, None] - sample.xyz, axis=2), axis=1)[:, 1].min()

    assert closest_pair(draws(1, 100, sampling="farthest", resample=True)[0]) > 5 > closest_pair(draws(1, 100)[0])


@pytest.mark.parametrize(("key", "spread"), [("jitter", [1, 1, 1]), ("jitter_z", [0, 0, 1])])
def test_jitter_is_gaussian_in_plant_heights(key, spread):
    noise = np.concatenate([sample.xyz - BEFORE.xyz for sample in draws(10, **{key: 0.02})]) / (0.02 * HEIGHT)
    assert noise.std(axis=0) == pytest.approx(spread, abs=0.03)
    assert noise.mean(axis=0) == pytest.approx(0, abs=0.03)


def test_scaling_leaves_z_and_keeps_normals_square_to_the_surface():
    tangents, factors = np.cross(BEFORE.normals, [1, 2, 3]), []
    for sample in draws(50, scale=(0.5, 1.5)):
        matrix, shift = motion(BEFORE, sample)
        factors.append(np.diag(matrix)[:2])
        assert np.column_stack([matrix, shift]) == pytest.approx(np.diag([*factors[-1], 1, 0])[:3], abs=1e-3)
        assert (sample.normals * (tangents @ matrix.T)).sum(axis=1) == pytest.approx(0, abs=1e-4)
        assert np.linalg.norm(sample.normals, axis=1) == pytest.approx(1, abs=1e-5)
    assert 0.5 <= np.min(factors) < 0.6
    assert 1.4 < np.max(factors) <= 1.5
    assert abs(np.corrcoef(np.transpose(factors))[0, 1]) < 0.4


def test_resizing_scales_all_axes_alike():
    matrices = [motion(BEFORE, sample)[0] for sample in draws(20, resize=(0.8, 1.25))]
    assert all(matrix == pytest.approx(matrix[0, 0] * np.eye(3), abs=1e-4) for matrix in matrices)
    assert 0.8 <= np.min(matrices, axis=0)[0, 0] < 1 < np.max(matrices) <= 1.25


def test_rotation_is_z_after_y_after_x_and_normals_follow():
    angles = []
    for sample in draws(200, turn=True, tilt=3):
        rotation, shift = motion(BEFORE, sample)
        assert shift == pytest.approx(0, abs=1e-3)
        assert np.abs(sample.normals - BEFORE.normals @ rotation.T).max() < 1e-4
        angles.append([azimuth(rotation[2, :0:-1]), np.degrees(-np.arcsin(rotation[2, 0])), azimuth(rotation[:, 0])])
    assert np.std(angles, axis=0) == pytest.approx([3, 3, 360 / 12**0.5], rel=0.15)
    tilts = [motion(BEFORE, sample)[0][2, 0] for sample in draws(20, tilt=30, tilt_limit=5)]
    assert np.abs(tilts).max() == pytest.approx(np.sin(np.radians(5)), abs=1e-4)


def test_translation_is_one_uniform_shift_in_plant_heights():
    moves = np.array([sample.xyz - BEFORE.xyz for sample in draws(100, translate=0.1)]) / HEIGHT
    assert np.ptp(moves, axis=1).max() < 1e-5
    assert moves.max(axis=(0, 1)) == pytest.approx(0.097, abs=0.004)
    assert moves.min(axis=(0, 1)) == pytest.approx(-0.097, abs=0.004)


def test_cropping_follows_equation_5_and_then_fills_the_sample():
    inside = ((BEFORE.xyz >= 0.8 * BEFORE.xyz.min(axis=0)) & (BEFORE.xyz <= 0.8 * BEFORE.xyz.max(axis=0))).all(axis=1)
    assert np.array_equal(np.sort(sources(draws(1, crop=(0.2, 0.2))[0])[1]), np.flatnonzero(inside))
    for points in (100, 700):
        first, second = (sources(sample)[1] for sample in draws(2, points, crop=(0.2, 0.2)))
        assert len(set(first)) == points
        assert inside[first].all()
        assert set(first) != set(second)


def test_brightness_is_one_factor_for_all_views_and_saturates():
    (sample,) = draws(1, brightness=(3, 3))
    assert np.array_equal(sample.view_colours, np.minimum(3 * BEFORE.view_colours.astype(int), 255))
    assert np.array_equal(sample.colour, sample.view_colours[:, 0])
    assert np.array_equal(sample.xyz, BEFORE.xyz)
    for key, differ in (("brightness", False), ("camera_brightness", True)):
        (sample,) = draws(1, **{key: (0.5, 2)})
        gains = sample.view_colours.sum(axis=0) / BEFORE.view_colours.sum(axis=0)
        assert 0.49 < gains.min() <= gains.max() < 2.01
        assert np.ptp(gains, axis=1).max() < 0.02
        assert (np.ptp(gains) > 0.5) == differ


def test_leaf_translation_moves_each_leaf_on_its_own_along_z():
    motions = [list(leaf_motions(sample)) for sample in draws(50, leaf_translate=0.2)]
    moves = (np.array([[base for *_, base, _ in leaves] for leaves in motions]) - BASES[0]) / HEIGHT
    assert np.abs(moves[..., :2]).max() < 1e-4
    assert moves[..., 2].std() == pytest.approx(0.2, rel=0.15)
    assert abs(np.corrcoef(moves[:, 0, 2], moves[:, 1, 2])[0, 1]) < 0.4
    assert all(rotation == pytest.approx(np.eye(3), abs=1e-3) for _, rotation, *_ in motions[0])


@pytest.mark.parametrize("key", ["leaf_turn", "leaf_roll"])
def test_leaves_rotate_about_their_base_within_the_range(key):
    angles = []
    for sample in draws(25, **{key: 60}):
        for rank, (_, rotation, base, _) in enumerate(leaf_motions(sample)):
            fixed = LEAVES[0].axis[rank] if key == "leaf_roll" else np.array([0, 0, 1])
            assert base == pytest.approx(BASES[0][rank], abs=0.02)
            assert rotation @ fixed == pytest.approx(fixed, abs=1e-3)
            angles.append(np.degrees(np.arccos(min(1, (np.trace(rotation) - 1) / 2))))
    assert 55 < max(angles) < 60.1
    assert np.mean(angles) == pytest.approx(30, abs=5)


@pytest.mark.parametrize("count", [1, 2, 8])
def test_crossover_takes_leaves_of_the_same_rank_and_cultivar_to_the_old_base_and_azimuth(count):
    donors = set()
    for sample in draws(10, 400, crossover=count):
        motions = list(leaf_motions(sample))
        assert len(sample) == 400
        assert sum(donor != 0 for donor, *_ in motions) == min(count, 4)
        for rank, (donor, rotation, base, axis) in enumerate(motions):
            donors.add(donor)
            assert base == pytest.approx(BASES[0][rank], abs=0.05)
            assert rotation[2] == pytest.approx([0, 0, 1], abs=1e-3)
            assert azimuth(axis) == pytest.approx(LEAVES[0].azimuth[rank], abs=0.1)
    assert donors - {0} == {2, 4}


def test_crossover_skips_ranks_that_no_other_plant_has():
    shorter = toy_plant(2).select(toy_plant(2).instance < 4)
    data = Dataset.from_clouds([toy_plant(0), shorter], SHOOT_CLASSES)
    (sample,) = draws(1, data=data, crossover=8)
    assert set(sample.instance[sources(sample)[0] == 2]) == {1, 2, 3}


def resized(cloud, factor):
    return replace(cloud, xyz=cloud.xyz * factor)


def test_crossover_among_mixed_sizes_keeps_a_plant_in_proportion(caplog):
    clouds = [toy_plant(0), resized(toy_plant(2), 1.7), resized(toy_plant(4), 0.6), resized(toy_plant(6), 8)]
    samples = draws(10, data=Dataset.from_clouds(clouds, SHOOT_CLASSES), crossover=4)
    assert {plant for sample in samples for plant in sources(sample)[0]} == {0, 2, 4}
    assert "1 of 4 clouds keep their own leaves" in caplog.text
    for sample in samples:
        for rank in range(1, 5):
            reach = np.linalg.norm(sample.xyz[sample.instance == rank] - BASES[0][rank - 1], axis=1)
            assert 70 < np.quantile(reach, 0.98) < 115  # As the toy's own leaves.


def test_a_bud_never_replaces_a_grown_leaf():
    other = toy_plant(2)
    base = np.array([200, 200, 30 + 160])
    budding = replace(other, xyz=np.where(other.instance[:, None] == 4, base + (other.xyz - base) / 5, other.xyz))
    (sample,) = draws(1, data=Dataset.from_clouds([toy_plant(0), budding], SHOOT_CLASSES), crossover=4)
    assert set(sample.instance[sources(sample)[0] == 2]) == {1, 2, 3}


def test_a_leaf_from_a_finer_scan_is_thinned_to_match():
    data = Dataset.from_clouds([toy_plant(0), toy_plant(2, points=1000)], SHOOT_CLASSES)
    (sample,) = draws(1, data=data, crossover=4)
    assert set(sources(sample)[0][sample.instance > 0]) == {2}
    assert 0.5 < np.count_nonzero(sample.instance) / np.count_nonzero(BEFORE.instance) < 2


@pytest.mark.parametrize("points", [None, 300])
def test_blades_and_leaves_follow_their_points_and_never_share_a_number(points):
    clouds = [toy_plant(seed) for seed in (0, 2, 4)]
    # Each plant numbers its blades in another order, so a donated one would clash.
    clouds = [replace(cloud, blade=np.r_[0, np.roll([1, 2, 3, 4], at)][cloud.blade]) for at, cloud in enumerate(clouds)]
    for sample in draws(10, points, Dataset.from_clouds(clouds, SHOOT_CLASSES), crossover=2, turn=True, crop=(0, 0.1)):
        row = sources(sample)[1]
        assert np.array_equal(sample.instance, BEFORE.instance[row])
        assert np.array_equal(sample.blade > 0, BEFORE.blade[row] > 0)
        pairs = set(zip(sample.blade, BEFORE.blade[row], strict=True))
        assert len(pairs) == len(set(sample.blade)) == len(set(BEFORE.blade[row]))


def test_real_blades_cross_over_whole_and_stay_on_their_plant(real_data):
    data = read_dataset(real_data("labelled-plants"), files="growth/tomato*plant[12]_d0[48].ply")
    augmenter, rng, crossed, gaps = Augmenter(data, Augmentation(crossover=4)), np.random.default_rng(0), 0, []
    for index, example in enumerate(data):
        blade, rank = example.cloud.blade, find_leaves(example, data.classes).rank
        assert all(len(set(rank[blade == number])) == 1 for number in range(1, blade.max() + 1))
        sample, own = augmenter.draw(index, rng), centre(example.cloud)[0]
        assert 1 / 1.5 < span(sample.xyz) / span(own.xyz) < 1.5
        donated = cKDTree(own.xyz).query(sample.xyz)[0] > 1e-3
        crossed += donated.any()
        for number in set(sample.blade[donated]) - {0}:
            gaps.append(cKDTree(sample.xyz[sample.blade != number]).query(sample.xyz[sample.blade == number])[0].min())
    assert crossed > 0.9 * len(data)
    assert max(gaps) < 1  # mm, on seedlings of 25 to 60 mm.


def test_leaves_move_under_class_names_of_ones_own():
    data = replace(DATA, classes=("earth", "cane", "shoot", "green"))
    roles = {"earth": "soil", "cane": "stick", "shoot": "stem", "green": "leaf"}
    ours, theirs = (draws(1, data=one, crossover=2)[0] for one in (DATA, replace(data, roles=roles)))
    assert np.array_equal(ours.xyz, theirs.xyz)


def test_leaves_follow_measured_or_given_statistics():
    def shoots(**settings):
        motions = [list(leaf_motions(sample)) for sample in draws(40, **settings)]
        bases = np.array([[base for *_, base, _ in leaves] for leaves in motions])
        assert np.abs(bases[..., :2] - BASES[0][:, :2].mean(axis=0)).max() < 3
        return bases[..., 2], np.diff([[azimuth(axis) for *_, axis in leaves] for leaves in motions]) % 360

    heights, angles = shoots(internodes=(25, 3), phyllotaxis=(185.1, 57))
    assert (np.diff(heights).mean(), np.diff(heights).std()) == pytest.approx((25, 3), abs=0.8)
    assert (angles.mean(), angles.std()) == pytest.approx((185.1, 57), abs=12)
    heights, angles = shoots(internodes="measured", phyllotaxis="measured")
    assert np.abs(np.diff(heights) - 40).max() < 2
    assert np.abs(angles - 137.5).max() < 1
    assert shoots(internodes=(90, 5))[0].max() < BASES[0][-1, 2] + 0.05


def test_all_combine_repeatably_and_leave_the_dataset_alone():
    settings = {"jitter": 0.01, "scale": (0.9, 1.1), "turn": True, "tilt": 2, "translate": 0.1, "crop": (0, 0.2)}
    settings |= {"brightness": (0.7, 2), "leaf_translate": 0.1, "leaf_turn": 90, "leaf_roll": 40, "crossover": 2}
    first, second = (draws(1, 500, internodes="measured", **settings)[0] for _ in range(2))
    assert all(np.array_equal(array, second.arrays()[name]) for name, array in first.arrays().items())
    assert first.label.tolist() == [PLAIN[plant].label[row] for plant, row in zip(*sources(first), strict=True)]
    assert all(
        np.array_equal(array, DATA.examples[0].cloud.arrays()[name]) for name, array in toy_plant(0).arrays().items()
    )


def test_leaf_moves_that_could_do_nothing_are_refused():
    with pytest.raises(InputError, match="two training plants of one cultivar"):
        draws(1, data=toy_dataset(2), crossover=1)
    with pytest.raises(InputError, match="no leaf was found"):
        draws(1, data=replace(DATA, classes=PANICLE_CLASSES), leaf_turn=30)
