"""Measured traits against reference ones: error, bias, and how many of the reference values were matched."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from phytoscan.traits.rows import UNITS, TraitRow

MATCH = 20.0  # mm. Two nodes whose heights differ by more are not paired.
_FORBIDDEN = 1e6  # The solver takes no infinite costs. This is far above any real one.
BETWEEN_LEAVES = ("internode_length", "internode_diameter", "phyllotactic_angle")


@dataclass(frozen=True, eq=False)
class Score:
    """One trait's matched pairs of `manual` and `measured` values (n,), out of `total` manual ones.

    Errors cover the matched pairs only, so read them beside `share`. They are NaN if there is no pair.
    """

    trait: str
    manual: np.ndarray
    measured: np.ndarray
    flagged: np.ndarray
    total: int

    @property
    def unit(self) -> str:
        return UNITS[self.trait]

    @property
    def share(self) -> float:
        return len(self.manual) / self.total

    @property
    def errors(self) -> np.ndarray:
        """Measured less manual; a phyllotactic angle goes the short way round."""
        errors = self.measured - self.manual
        return (errors + 180) % 360 - 180 if self.trait == "phyllotactic_angle" else errors

    @property
    def bias(self) -> float:
        return _mean(self.errors)

    @property
    def mae(self) -> float:
        return _mean(np.abs(self.errors))

    @property
    def rmse(self) -> float:
        return _mean(self.errors**2) ** 0.5

    @property
    def mape(self) -> float:
        """Mean absolute error in per cent of the manual value, leaving out zeros."""
        return 100 * _mean(np.abs(self.errors[self.manual != 0] / self.manual[self.manual != 0]))


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def match_ranks(costs: np.ndarray) -> dict[int, int]:
    """One-to-one pairs {reference rank: measured rank} from `costs` (R, M), in which inf forbids a pair."""
    from scipy.optimize import linear_sum_assignment

    pairs = zip(*linear_sum_assignment(np.minimum(costs, _FORBIDDEN)), strict=True)
    return {int(a) + 1: int(b) + 1 for a, b in pairs if np.isfinite(costs[a, b])}


def compare_traits(
    measured: Iterable[TraitRow], manual: Iterable[TraitRow], ranks: dict[str, dict[int, int]] | None = None
) -> list[Score]:
    """Score each trait of `manual`, in the order of the traits table.

    `ranks` maps each plant's manual leaf ranks to measured ones. Without it, leaves are matched by `node_height` where
    `manual` has that, and otherwise by rank. A trait between two leaves needs both matched, and still neighbours.
    """
    found = {(row.plant, row.trait, row.rank): row for row in measured if row.value is not None}
    wanted = [row for row in manual if row.value is not None]
    ranks = _ranks_by_height(found.values(), wanted) if ranks is None else ranks
    pairs: dict[str, list[tuple[float | None, float | None, bool]]] = defaultdict(list)
    totals: dict[str, int] = defaultdict(int)
    for row in wanted:
        totals[row.trait] += 1
        rank = row.rank
        if row.rank is not None and row.plant in ranks and row.trait != "grain_share":
            rank = ranks[row.plant].get(row.rank, -1)
            if row.trait in BETWEEN_LEAVES and ranks[row.plant].get(row.rank - 1) != rank - 1:
                continue
        if ours := found.get((row.plant, row.trait, rank)):
            pairs[row.trait].append((row.value, ours.value, bool(ours.flag)))
    columns = {trait: np.array(pairs[trait], float).reshape(-1, 3).T for trait in UNITS if trait in totals}
    return [Score(trait, theirs, own, flags > 0, totals[trait]) for trait, (theirs, own, flags) in columns.items()]


def _ranks_by_height(measured: Iterable[TraitRow], manual: Iterable[TraitRow]) -> dict[str, dict[int, int]]:
    heights: list[dict[str, dict[int, float]]] = [defaultdict(dict), defaultdict(dict)]
    for table, rows in zip(heights, (manual, measured), strict=True):
        for row in rows:
            if row.trait == "node_height" and row.rank is not None and row.value is not None:
                table[row.plant][row.rank] = row.value
    ranks = {}
    for plant, theirs in heights[0].items():
        own = heights[1][plant]
        apart = np.abs(np.subtract.outer(list(theirs.values()), list(own.values())))
        pairs = match_ranks(np.where(apart <= MATCH, apart**2, np.inf))
        ranks[plant] = {list(theirs)[a - 1]: list(own)[b - 1] for a, b in pairs.items()}
    return ranks
