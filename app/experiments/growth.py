"""Growth rates, and means over plants."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean, linear_regression
from typing import NamedTuple

import numpy as np

from phytoscan.app.batch.results import plant_folder, read_rows
from phytoscan.app.experiments.timeline import Series, Visit
from phytoscan.core.formats.files import natural_key

CONFIDENCE = 0.95
MIN_DAYS = 0.25  # Scans closer than this are repeats, and their slope would be noise.
MAX_LEVELS = 2_000  # A column with more levels is a note or a measurement.
MAX_CROSSED = 6  # So many factors are also averaged in pairs.
_NO_RATE = ("phyllotactic_angle",)  # It wraps round at 360.

# A trait's organ, rank and name.
Variable = tuple[str, int | None, str]
Levels = tuple[str, ...]


class Point(NamedTuple):
    visit: Visit
    value: float
    flag: str


class Curve(NamedTuple):
    """One trait of a plant or a leaf, over time."""

    unit: str
    points: list[Point]


class Mean(NamedTuple):
    """Over `plants`. With only one there is no spread, and `low`, `high` and `sd` are None."""

    mean: float
    low: float | None
    high: float | None
    sd: float | None
    plants: int


def read_curves(output: Path, series: Series) -> dict[Variable, Curve]:
    """A plant's traits over time. Those of leaves are there only for scans in which the leaves were followed."""
    followed = {result.key for result in series.shoots} if series.is_tracked else set()
    curves: dict[Variable, Curve] = {}
    for visit in series.visits:
        for row in read_rows(plant_folder(output, visit.result.key), visit.result):
            if row.value is not None and (row.rank is None or visit.result.key in followed):
                curve = curves.setdefault((row.organ, row.rank, row.trait), Curve(row.unit, []))
                curve.points.append(Point(visit, row.value, row.flag))
    return dict(sorted(curves.items(), key=lambda item: item[0][1] or 0))


def rates(curves: Mapping[Variable, Curve]) -> Iterator[tuple[Variable, float, str]]:
    """Each trait's least-squares slope for a day, with its unit."""
    for variable, (unit, points) in curves.items():
        days = [point.visit.day for point in points]
        if days[-1] - days[0] >= MIN_DAYS and variable[2] not in _NO_RATE:
            yield variable, linear_regression(days, [point.value for point in points]).slope, f"{unit}/day"


def leaf_days(curves: Mapping[Variable, Curve]) -> dict[int, list[float]]:
    """The days on which each leaf was seen, in order."""
    days: dict[int, set[float]] = defaultdict(set)
    for (_, rank, _), curve in curves.items():
        if rank is not None:
            days[rank].update(point.visit.day for point in curve.points)
    return {rank: sorted(seen) for rank, seen in days.items()}


def mean_of(values: Sequence[float]) -> Mean:
    """With Student's interval. Each value must be of another plant."""
    if len(values) < 2:
        return Mean(values[0], None, None, None, 1)
    from scipy.special import stdtrit

    mean, sd = fmean(values), float(np.std(values, ddof=1))
    reach = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)) * sd / len(values) ** 0.5
    return Mean(mean, mean - reach, mean + reach, sd, len(values))


@dataclass(frozen=True)
class Observation:
    """One plant's `values` by trait, on one `day` or over its whole series."""

    plant: str
    factors: Mapping[str, str]
    day: float | None
    values: Mapping[str, float]


def group_means(
    observations: Iterable[Observation], by: Sequence[str]
) -> Iterator[tuple[Levels, float | None, str, Mean]]:
    """The mean of each trait on each day, for each combination of the factors' levels.

    Plants are the replicates: two scans of one plant on one day are first averaged.
    """
    cells: dict[tuple[Levels, float | None], list[Observation]] = defaultdict(list)
    for observation in observations:
        levels = tuple(observation.factors.get(name, "") for name in by)
        if all(levels):
            cells[levels, observation.day].append(observation)
    for levels, day in sorted(cells, key=lambda cell: ([natural_key(level) for level in cell[0]], cell[1] or 0)):
        values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for observation in cells[levels, day]:
            for trait, value in observation.values.items():
                values[trait][observation.plant].append(value)
        for trait, plants in values.items():
            yield levels, day, trait, mean_of([fmean(repeats) for repeats in plants.values()])


def factor_levels(observations: Iterable[Observation]) -> dict[str, list[str]]:
    levels: dict[str, set[str]] = defaultdict(set)
    for observation in observations:
        for name, level in observation.factors.items():
            levels[name].update([level] if level else [])
    return {name: sorted(found, key=natural_key) for name, found in levels.items() if 0 < len(found) <= MAX_LEVELS}


def groupings(factors: Iterable[str], crossed: Sequence[str], chosen: Sequence[str]) -> list[tuple[str, ...]]:
    """Each factor alone, each two of `crossed` together, and the `chosen` ones together. With none, all plants."""
    found = [*((name,) for name in factors), *combinations(crossed[:MAX_CROSSED], 2)]
    return found + ([tuple(chosen)] if set(chosen) not in map(set, found) and (chosen or not found) else [])
