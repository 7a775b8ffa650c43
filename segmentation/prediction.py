"""What a model says of a cloud."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.crops import GrowthForm


class Prediction(NamedTuple):
    """What a model says of N points. All but the class `probabilities` (N, C) are None unless it has learnt them.

    `blade` and `leaf` (N,) number the single blades and the whole leaves from 1, in no set order, with 0 for none.
    `main_stem` (N,) is the probability of lying on the main stem.
    """

    probabilities: np.ndarray
    blade: np.ndarray | None = None
    leaf: np.ndarray | None = None
    main_stem: np.ndarray | None = None
    form: GrowthForm | None = None
