import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.app.learning.study_results import Outcome
from phytoscan.core.crops import PANICLE_CLASSES
from phytoscan.segmentation.scoring.evaluation import Evaluation, pooled
from phytoscan.segmentation.scoring.organs import organ_counts, organ_scores


def spoilt_clouds(seed):
    """Pairs of true and found numbers, with blades merged, split, missed and frayed."""
    rng = np.random.default_rng(seed)
    for _ in range(rng.integers(1, 5)):
        true = np.r_[1, rng.choice(12, 300, p=rng.dirichlet(np.ones(12)))]
        found = rng.integers(0, 20, 12)[true] * np.where(rng.random(301) < rng.random(12)[true] / 2, 50, 1)
        yield true, np.where(rng.random(301) < 0.1, rng.integers(0, 20, 301), found)


def test_a_worked_example():
    true = np.array([1, 1, 1, 1, 2, 2, 3, 3, 0, 0, -1, -1])
    found = np.array([7, 7, 7, 0, 8, 8, 8, 8, 9, -1, 7, 5])  # 2 and 3 are merged, which finds neither: IoU is a half.
    scores = organ_scores(organ_counts(true, found))
    expected = {"precision": 1 / 3, "recall": 1 / 3, "f1": 1 / 3, "coverage": (4 * 0.75 + 4 * 0.5) / 8}
    assert scores == pytest.approx(expected)
    assert organ_scores(organ_counts(true, 0 * found)) == dict.fromkeys(expected, 0)
    assert np.isnan(organ_scores(organ_counts(true[-2:], found[-2:]))["f1"])


@given(st.integers(0, 999))
def test_numbers_and_order_do_not_matter(seed):
    true, found = next(spoilt_clouds(seed))
    order = np.random.default_rng(seed).permutation(len(true))
    renumbered = np.where(found > 0, 2**31 - 1 - found, 0)
    assert organ_counts(true[order], renumbered[order]) == pytest.approx(organ_counts(true, found))
    assert set(organ_scores(organ_counts(true, 3 * true)).values()) == {1}


def test_blade_scores_are_those_of_the_data_sets_own_scorer(real_data):
    script = real_data("labelled-plants").parents[1] / "tools" / "organ_score.py"
    if not script.is_file():
        pytest.skip("needs tools/organ_score.py beside the folder of real data")
    blade_scores = runpy.run_path(str(script))["blade_scores"]
    for seed in range(30):
        pairs = list(spoilt_clouds(seed))
        ours = organ_scores(np.sum([organ_counts(*pair) for pair in pairs], axis=0))
        assert list(ours.values()) == pytest.approx(list(blade_scores(pairs).values()))


def test_points_left_unlabelled_count_as_missed_when_pooled_with_others():
    whole = Evaluation(PANICLE_CLASSES, {"a": np.array([[4, 0], [0, 2]])}, {})
    partial = Evaluation(PANICLE_CLASSES, {"b": np.array([[2, 0, 0], [0, 0, 2]])}, {})
    found = pooled([whole, partial]).scores()
    assert (found["accuracy"], found["stem_recall"], found["stem_precision"], found["stem_iou"]) == (0.8, 0.5, 1, 0.5)


def test_a_gain_is_paired_by_plant_and_widened_by_the_seeds():
    def outcome(*shifts):
        tests = (
            {f"p{hit}": np.array([[hit + shift, 100 - hit - shift], [0, 0]]) for hit in (40, 50, 60, 70, 80)}
            for shift in shifts
        )
        runs = [{"seed": at, "test": Evaluation(PANICLE_CLASSES, test, {}).to_dict()} for at, test in enumerate(tests)]
        return Outcome(None, runs)

    assert outcome(5, 5, 5).gain(outcome(0, 0, 0), "accuracy") == pytest.approx([0.05] * 3)
    gain, low, high = outcome(-5, 5, 15).gain(outcome(0, 0, 0), "accuracy")
    assert (gain, low < 0, high > 0.1) == (pytest.approx(0.05), True, True)
