"""The order of a shoot's leaves: along the stem and, where their nodes lie too close for that, by age."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.crops import GrowthForm
from phytoscan.traits.shoots.ranking.shapes import Shapes


class _Growth(NamedTuple):
    """`turns` are the degrees from one leaf to the next that a form favours, either way round.

    `blur` is how far a well-seen node may be off, in stem radii. `first` is the log-odds that a leaf at the lowest
    node is the younger for each doubling of its length: a plant's first leaves stay small.
    """

    turns: tuple[float, ...]
    blur: float
    first: float


_GROWTH: dict[GrowthForm, _Growth] = {
    "broadleaf": _Growth((137.5, 165), 0.5, 0.9),
    "grass": _Growth((180,), 0.55, 1.8),
    "inflorescence": _Growth((137.5,), 0.35, 0.9),
}
# The log-odds that one of two leaves is the older, rounded from a logistic fit to simulated plants: for each blur that
# its node is lower, each e-fold of its angle at the foot and to the tip, and each doubling of its length.
_LOWER, _OPENED, _SPREAD, _BY_LENGTH = 1.7, 1.8, 3.3, 0.4
_UPRIGHT = 9.0  # Degrees that are added to an angle, since a nearly upright leaf's is mostly noise.
_SCATTER = 28.0  # Degrees by which a turn strays from the favoured one.
_ANY_TURN = 0.08  # The weight of a turn that is nothing like it. So low a price never outweighs two clear nodes.
_MOST_BY_AGE = 4.0  # Log-odds.
_KEPT = 48  # Orders that are followed at once.
_LONGER = 15.0  # Log-odds for each doubling of its length that a leaf is the first of a pair, which is a convention.
_WHORL = 1.0  # Stem radii. A blade whose foot is no higher above the last has no collar of its own yet.
# The most by which the two of a pair differ: in blurs of height, degrees from opposite, log-odds of age and log length.
_PAIR = (1.5, 40.0, 3.0, 0.5)
_TOGETHER = 2.0  # Log-odds that no other leaf is ranked between them.


class Ranking(NamedTuple):
    """The `order` (L,) of the leaves from the lowest.

    For each place in it, `sure` (L,) is the chance that its leaf belongs there, and `shares_node` (L,) says that it has
    the node of the one before: the second of a pair, or a blade in a grass's whorl.
    """

    order: np.ndarray
    sure: np.ndarray
    shares_node: np.ndarray


def rank_leaves(leaves: Shapes, form: GrowthForm) -> Ranking:
    growth, count = _GROWTH[form], len(leaves.along)
    if not count:
        return Ranking(np.zeros(0, int), np.zeros(0), np.zeros(0, bool))
    blur = node_blur(leaves, form)
    apart = leaves.rise / np.hypot(blur, blur[:, None])
    older = _older(leaves, (apart > -_PAIR[0]).all(axis=1), growth.first)
    is_pair = _pairs(leaves, apart, older) & (form == "broadleaf")
    odds = np.where(is_pair, _LONGER * np.log2(leaves.length[:, None] / leaves.length), _LOWER * apart + older)
    regret = np.logaddexp(0, -odds) - np.logaddexp(0, -np.abs(odds))
    found = [_likeliest(regret, _turn_costs(leaves, turn, is_pair)) for one in growth.turns for turn in (one, -one)]
    orders, costs = (np.concatenate(column) for column in zip(*found, strict=True))
    order, weights = orders[costs.argmin()], np.exp(costs.min() - costs)
    below, above = order[:-1], order[1:]
    in_whorl = (form == "grass") & (leaves.rise[below, above] < _WHORL)
    shares_node = np.append(False, is_pair[below, above] | in_whorl)
    return Ranking(order, weights @ (orders == order) / weights.sum(), shares_node)


def node_blur(leaves: Shapes, form: GrowthForm) -> np.ndarray:
    """(L,) how far each node may be off, in stem radii. A stalk that is steep, or hidden at its foot, is worse."""
    slant = 1 / np.maximum(np.sin(np.radians(leaves.angle)), 0.3) if form != "grass" else 1
    return slant * (_GROWTH[form].blur + 0.2 * leaves.gap + 0.3 * leaves.miss)


def _pairs(leaves: Shapes, apart: np.ndarray, older: np.ndarray) -> np.ndarray:
    """(L, L) bool: two leaves that are opposite and alike, and each other's best match."""
    differences = apart, 180 - leaves.turn, older, np.log(leaves.length / leaves.length[:, None])
    unlike = np.max([np.abs(difference) / most for difference, most in zip(differences, _PAIR, strict=True)], axis=0)
    is_best = (unlike < 1) & (unlike == unlike.min(axis=1, keepdims=True))
    return is_best & is_best.T


def _older(leaves: Shapes, is_lowest: np.ndarray, first: float) -> np.ndarray:
    """(L, L) the log-odds, by their looks alone, that a row's leaf comes before a column's."""
    age = _OPENED * np.log(leaves.angle + _UPRIGHT) + _SPREAD * np.log(leaves.tip_angle + _UPRIGHT)
    by_length = np.where(is_lowest & is_lowest[:, None], -first, _BY_LENGTH)
    longer = by_length * np.log2(leaves.length[:, None] / leaves.length)
    return np.clip(age[:, None] - age + longer, -_MOST_BY_AGE, _MOST_BY_AGE)


def _turn_costs(leaves: Shapes, favoured: float, is_pair: np.ndarray) -> np.ndarray:
    """(L, L) the cost of going from a row's leaf to a column's. A pair is opposite, and says nothing of the next."""
    off = (leaves.bearing - leaves.bearing[:, None] - favoured + 180) % 360 - 180
    scatter = _SCATTER + 4 / np.maximum(np.sin(np.radians(leaves.angle)), 0.05)
    costs = -np.log(_ANY_TURN + np.exp(-0.5 * (off / np.maximum(scatter, scatter[:, None])) ** 2))
    return np.where(is_pair, -_TOGETHER, np.where(is_pair.any(axis=1, keepdims=True), np.minimum(costs, 1), costs))


def _likeliest(regret: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cheapest orders (K, L) and their costs (K,), by a beam search.

    `regret` (L, L) is the cost of putting a row's leaf anywhere before a column's, and `turns` of doing so just before.
    """
    count = len(regret)
    orders, costs, ahead = np.zeros((1, 0), int), np.zeros(1), regret.sum(axis=1)[None]
    for step in range(count):
        totals = costs[:, None] + ahead + (turns[orders[:, -1]] if step else 0)
        best = np.argsort(totals, axis=None, kind="stable")[:_KEPT]
        best = best[np.isfinite(totals.flat[best])]
        before, leaf = np.divmod(best, count)
        orders, costs = np.column_stack([orders[before], leaf]), totals.flat[best]
        ahead = ahead[before] - regret.T[leaf]
        ahead[np.arange(len(leaf)), leaf] = np.inf
    return orders, costs
