import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.traits.numbers import distinct


@given(st.lists(st.sampled_from([-1, 0, 3, 2**31 - 1])))
def test_distinct_numbers_are_numpys(numbers):
    numbers = np.array(numbers, np.int32)
    for ours, theirs in zip(distinct(numbers), np.unique(numbers, return_inverse=True), strict=True):
        assert np.array_equal(ours, theirs)
