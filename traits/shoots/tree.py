"""The cheapest tree over a shoot's rings and blades."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.spatial.graphs import join
from phytoscan.core.spatial.paths import last_of, shortest_paths
from phytoscan.traits.shoots.parts import RING, Parts

_BY_BLADE = 4.0  # Blade radii: the cost of being held by another blade and not by a stalk.
_HOLDER_DOUBT = 0.3  # The share of the leaps on the way to a stalk that counts against its holding a blade.
# What counts of a mm that is not seen, of one through a blade, and of one through a blade that another blade holds.
# The way to a leaf's tip then follows its rachis, and not a side leaflet or a chain of scraps.
_UNSEEN, _IN_BLADE, _IN_LOOSE_BLADE = 0.5, 0.7, 0.2


@dataclass(frozen=True, eq=False)
class Tree:
    """A forest of P parts: the K rings, and then the B blades.

    `parent` (P,) is -1 at a root. `cost` (P,) rises from parent to child, and is inf for what nothing holds. `foot`
    (B,) is the foliage cell by which each blade is held, and `hold_costs` (B,) what that costs.
    """

    parts: Parts
    parent: np.ndarray
    cost: np.ndarray
    foot: np.ndarray
    hold_costs: np.ndarray

    @property
    def ring_count(self) -> int:
        return len(self.parts.rings.centres)

    @cached_property
    def is_ring(self) -> np.ndarray:
        return np.arange(len(self.parent)) < self.ring_count

    @cached_property
    def points(self) -> np.ndarray:
        """(P, 3) the middle of each part."""
        return np.vstack([self.parts.rings.centres, self.parts.blades.centres])

    @cached_property
    def root(self) -> np.ndarray:
        return last_of(self.parent, self.parent < 0)

    @cached_property
    def bulk(self) -> np.ndarray:
        """(P,) the mm2 of each part's surface."""
        return np.append(self.parts.rings.counts * self.parts.tissue.cell**2, self.parts.blades.areas)

    @cached_property
    def order(self) -> np.ndarray:
        """The parts that have a parent, each after it."""
        order = np.argsort(self.cost, kind="stable")
        return order[self.parent[order] >= 0]

    @cached_property
    def steps(self) -> np.ndarray:
        """(P,) mm from each part's parent to it, or to its tip if it is a blade."""
        steps = np.linalg.norm(self.points - self.points[self.parent], axis=1) + self.of_blades(self.parts.blades.radii)
        return steps * (self.parent >= 0)

    @cached_property
    def reach(self) -> np.ndarray:
        """(P,) mm from each part's parent to the farthest tip beyond it."""
        return self.farthest(self.steps)

    @cached_property
    def area(self) -> np.ndarray:
        """(P,) the mm2 of blade that each part bears, itself included."""
        return self.total(self.of_blades(self.parts.blades.areas))

    @cached_property
    def travelled(self) -> np.ndarray:
        """(P,) mm from its root to each ring, and to the tip of each blade."""
        seen = np.minimum(self.steps, 2 * RING * self.parts.tissue.cell)
        in_blade = np.where(self.is_ring[self.parent], _IN_BLADE, _IN_LOOSE_BLADE) * self.steps
        return self.from_root(np.where(self.is_ring, seen + _UNSEEN * (self.steps - seen), in_blade))

    def of_rings(self, values: np.ndarray) -> np.ndarray:
        """(P,) from the rings' `values` (K,), with 0 for blades."""
        return np.append(values, np.zeros(len(self.foot), values.dtype))

    def of_blades(self, values: np.ndarray) -> np.ndarray:
        """(P,) from the blades' `values` (B,), with 0 for rings."""
        return np.append(np.zeros(self.ring_count, values.dtype), values)

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum of `values` (P,) over each part and all that it bears."""
        return _sum_inwards(self.order, self.parent, values.astype(float))

    def largest(self, values: np.ndarray) -> np.ndarray:
        """The largest of `values` (P,) on each part and all that it bears."""
        return _max_inwards(self.order, self.parent, values.astype(float), np.zeros(len(values)))

    def farthest(self, steps: np.ndarray) -> np.ndarray:
        """The largest sum of `steps` (P,) along any way out from each part, its own included."""
        return _max_inwards(self.order, self.parent, steps.astype(float), steps.astype(float))

    def beyond(self, values: np.ndarray) -> np.ndarray:
        """(P,) the largest of `values` (P,) among each part's children, or 0."""
        result = np.zeros(len(values))
        np.maximum.at(result, self.parent[self.order], values[self.order])
        return result

    def from_root(self, steps: np.ndarray) -> np.ndarray:
        """The sum of `steps` (P,) from each part back to its root."""
        return _sum_outwards(self.order, self.parent, steps.astype(float))

    def heirs(self, merit: np.ndarray) -> np.ndarray:
        """(P,) each part's child of most `merit` (P,), or the part itself if no child has any."""
        heir, children = np.arange(len(merit)), self.order[merit[self.order] > 0]
        children = children[np.argsort(merit[children], kind="stable")]
        heir[self.parent[children]] = children
        return heir

    @staticmethod
    def walk(following: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
        """(steps + 1, N) the parts that are reached from each `start` (N,) by `following` (P,) again and again."""
        way = [start]
        for _ in range(steps):
            way.append(following[way[-1]])
        return np.array(way)

    def way_to(self, part: int) -> np.ndarray:
        """The parts from its root to `part`."""
        way = [part]
        while self.parent[way[-1]] >= 0:
            way.append(self.parent[way[-1]])
        return np.array(way[::-1])


@kernel
def _sum_inwards(order: np.ndarray, parent: np.ndarray, values: np.ndarray) -> np.ndarray:
    for i in range(len(order) - 1, -1, -1):
        values[parent[order[i]]] += values[order[i]]
    return values


@kernel
def _max_inwards(order: np.ndarray, parent: np.ndarray, values: np.ndarray, added: np.ndarray) -> np.ndarray:
    for i in range(len(order) - 1, -1, -1):
        above = parent[order[i]]
        values[above] = max(values[above], values[order[i]] + added[above])
    return values


@kernel
def _sum_outwards(order: np.ndarray, parent: np.ndarray, values: np.ndarray) -> np.ndarray:
    for part in order:
        values[part] += values[parent[part]]
    return values


def grow_tree(
    parts: Parts,
    start: np.ndarray,
    stalk_cost: float,
    stem: np.ndarray | None = None,
    sessile_cost: np.ndarray | float = 0.0,
) -> Tree:
    """Join the rings to those with a finite `start` (K,) cost, and then give each blade its likeliest holder.

    A mm of stalk costs `stalk_cost`. Rings in the mask `stem` (K,) hold no other rings, and hold a blade only for
    `sessile_cost` (K,) blade radii more than a stalk would.
    """
    rings, holds, overlaps, radii = parts.rings, parts.holds, parts.overlaps, parts.blades.radii
    stem = np.zeros(len(start), bool) if stem is None else stem
    stalks = shortest_paths(join(rings.touching.weighted(stalk_cost), parts.leaps).among(~stem), start)
    # The way along stalks is left out of a blade's cost, or blades would prefer stalks that are near the stem.
    order = np.argsort(stalks.cost, kind="stable")
    steps = np.linalg.norm(rings.centres - rings.centres[stalks.previous], axis=1) * (stalks.previous >= 0)
    doubt = stalks.cost - stalk_cost * _sum_outwards(order[stalks.previous[order] >= 0], stalks.previous, steps)
    parent, cost, foot = np.full(len(radii), -1), np.full(len(radii), np.inf), np.zeros(len(radii), int)

    def offer(blade: np.ndarray, holder: np.ndarray, feet: np.ndarray, price: np.ndarray) -> bool:
        """Let each blade take the cheapest offer, and say whether any was better than what it had."""
        best = np.argsort(-price, kind="stable")
        best = best[price[best] < cost[blade[best]]]
        parent[blade[best]], cost[blade[best]], foot[blade[best]] = holder[best], price[best], feet[best]
        return bool(len(best))

    sessile = (sessile_cost * stem)[holds.holder] * radii[holds.blade]
    offer(
        holds.blade, holds.holder, holds.foot, _HOLDER_DOUBT * np.maximum(doubt[holds.holder], 0) + holds.cost + sessile
    )
    toll = overlaps.cost + _BY_BLADE * radii[overlaps.blade] + 1e-3
    while offer(overlaps.blade, overlaps.holder + len(start), overlaps.foot, cost[overlaps.holder] + toll):
        pass
    after_rings = stalks.cost[np.isfinite(stalks.cost)].max(initial=0) + 1 - cost.min(initial=0)
    return Tree(parts, np.append(stalks.previous, parent), np.append(stalks.cost, cost + after_rings), foot, cost)
