"""The numbers that a cloud's points carry, which may be any whole numbers."""

import numpy as np


def distinct(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different values (K,) of `numbers` (N,) in order, and each one's place (N,) among them.

    Neighbours in a cloud's order mostly share a number, so only the first of each run is sorted.
    """
    starts = np.flatnonzero(np.append(len(numbers) > 0, numbers[1:] != numbers[:-1]))
    values, place = np.unique(numbers[starts], return_inverse=True)
    return values, np.repeat(place, np.diff(starts, append=len(numbers)))
