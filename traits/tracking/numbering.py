"""Giving a measured plant the numbers that tracking found for it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from phytoscan.traits.measurement import Measurement
from phytoscan.traits.shoots.organs import ShootOrgans


def renumber(measured: Measurement, leaves: Mapping[int, int], blades: Mapping[int, int]) -> Measurement:
    """The measurement with new numbers for its `leaves` and `blades`. One that they do not list keeps its number."""
    cloud, organs = measured.cloud, measured.organs
    if not isinstance(organs, ShootOrgans) or not (leaves or blades):
        return measured
    instance = None if cloud.instance is None else with_numbers(cloud.instance, leaves)
    blade = None if cloud.blade is None else with_numbers(cloud.blade, blades)
    organs = replace(
        organs,
        leaves=tuple(replace(leaf, rank=leaves.get(leaf.rank, leaf.rank)) for leaf in organs.leaves),
        skeleton=replace(organs.skeleton, leaves=with_numbers(organs.skeleton.leaves, leaves)),
        instance=with_numbers(organs.instance, leaves),
    )
    rows = [row._replace(rank=leaves.get(row.rank, row.rank)) if row.rank else row for row in measured.rows]
    rows.sort(key=lambda row: row.rank or 0)
    return replace(measured, cloud=replace(cloud, instance=instance, blade=blade), organs=organs, rows=rows)


def with_numbers(numbers: np.ndarray, new: Mapping[int, int]) -> np.ndarray:
    """The array with each number that `new` lists replaced."""
    if not new:
        return numbers
    old = np.array(sorted(new))
    place = np.minimum(np.searchsorted(old, numbers), len(old) - 1)
    return np.where(old[place] == numbers, np.array([new[number] for number in old])[place], numbers)
