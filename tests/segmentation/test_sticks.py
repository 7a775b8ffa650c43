import numpy as np
import pytest

from phytoscan.core.crops import FOLIAGE, STEMWORK, STICK
from phytoscan.segmentation.prediction import Prediction
from phytoscan.segmentation.sticks import without_false_stick


def relabelled(*poles):
    """Each pole is its class, its foot and its top."""
    z = np.concatenate([np.arange(foot, top, 0.5) for _, foot, top in poles])
    label = np.concatenate([np.full(2 * (top - foot), kind) for kind, foot, top in poles])
    said = Prediction(np.eye(4, dtype=np.float32)[label], main_stem=(label == STEMWORK).astype(np.float32))
    return label, without_false_stick(np.column_stack([0 * z, 0 * z, z]), said).probabilities.argmax(axis=1)


def test_a_stick_that_carries_the_plant_is_its_stem():
    before, after = relabelled((STICK, 0, 53), (STEMWORK, 53, 90), (FOLIAGE, 80, 96))
    assert np.array_equal(after, np.where(before == STICK, STEMWORK, before))


@pytest.mark.parametrize(
    "poles",
    [
        [(STICK, 0, 400), (STEMWORK, 0, 300), (FOLIAGE, 50, 320)],
        [(STICK, 0, 400), (FOLIAGE, 5, 30)],
        [(STICK, 0, 400)],
    ],
    ids=["beside a stem", "over a rosette", "in an empty pot"],
)
def test_a_real_stick_stays(poles):
    assert np.array_equal(*relabelled(*poles))
