"""Single grains, as ellipsoids fitted to the parts of them that a scan shows.

A scanner sees about 60% of a grain, so the surface encloses little. An ellipsoid supplies the hidden side.
"""

from dataclasses import dataclass

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.sampling import principal_axes, search_tree
from phytoscan.traits.panicles.ellipsoids import SKIN, Ellipsoid, grow_ellipsoid

_USUAL = np.array([3.8, 1.6, 1.15])  # mm: half the length, width and thickness of a paddy grain.
_AMONG_CULTIVARS, _WITHIN_PANICLE = 0.25, 0.05  # How those vary, as standard deviations of their logarithms.
_CELL = 0.45  # mm between the points that are fitted.
_SEED_SPACING = 1.5  # mm: fine enough to start on a grain that shows only a corner.
_WELL_SEEN, _GLIMPSED = 0.3, 0.085  # Shares of a grain's surface that fix its size, and that show it is there.
_MOST_BURIED = 0.25  # Points well inside an ellipsoid, for each on it. No scanner sees into a real grain.
_IN_THE_OPEN = 0.2  # The share that shows of any grain with fewer than two others near it.
_NEAR = 1.5  # Grain widths between the centres of grains that can hide each other.
_SAME = 0.6  # Radii between centres. Two fits as close as this are of one grain.
_LEAST_EXPLAINED = 0.55  # The share of the points that must lie on grains. In a blurred scan, chance gives 0.15.
_FEWEST_POINTS = 100  # Fewer cannot show even one grain.
_SURVEY = 100  # Seeds tried in finding the size of this panicle's grains.


@dataclass(frozen=True, eq=False)
class Grains:
    """G ellipsoids: `centres` (G, 3), `axes` (G, 3, 3) in rows and `radii` (G, 3) mm, longest first.

    `seen` (G,) is the share of each one's surface that has points, and `explained` the share of all points on one.
    """

    centres: np.ndarray
    axes: np.ndarray
    radii: np.ndarray
    seen: np.ndarray
    explained: float

    @property
    def volumes(self) -> np.ndarray:
        """(G,) mm³."""
        return 4 / 3 * np.pi * self.radii.prod(axis=1)

    @property
    def glimpsed(self) -> float:
        """The share of the grains that barely show. Where there are many, others do not show at all."""
        return float(np.mean(self.seen < _WELL_SEEN))

    @property
    def size(self) -> np.ndarray:
        """(3,) mm: the median length, width and thickness of the better seen half."""
        return 2 * np.median(self.radii[self.seen >= np.median(self.seen)], axis=0)


def find_grains(points: np.ndarray) -> Grains | None:
    """The grains among a panicle's `points` (N, 3) mm, or None if the scan is too coarse to show them."""
    if len(points) < _FEWEST_POINTS:
        return None
    surface = _Surface(points)
    seeds = surface.seeds()
    survey = surface.search(seeds[:: len(seeds) // _SURVEY + 1], _USUAL, _AMONG_CULTIVARS, _WELL_SEEN)
    if not survey:
        return None
    usual = np.median([np.sort(grain.radii)[::-1] for grain in survey], axis=0)
    found = surface.search(seeds, usual, _WITHIN_PANICLE, _GLIMPSED)
    return surface.settle(found, usual) if found else None


class _Surface:
    """Evenly spread `points` (M, 3), their `normals`, which may point in or out, and the mm² that each stands for."""

    def __init__(self, points: np.ndarray) -> None:
        cells = thin(points, _CELL)
        # Nearly empty cells hold noise from beside the surface.
        points = cells.points[cells.counts > np.quantile(cells.counts, 0.75) / 4].astype(float)
        # In order along the panicle, the points near a place lie in one short run.
        along = points @ principal_axes(points)[2][0]
        order = np.argsort(along)
        self.points, self.along = points[order], along[order]
        self.tree = search_tree(self.points)
        reach, near = self.tree.query(self.points, range(1, min(9, len(points)) + 1))
        self.normals = np.ascontiguousarray(principal_axes(self.points[near])[2][:, 2])
        self.area = float(np.pi * np.median(reach[:, -1]) ** 2 / (reach.shape[1] - 0.5))

    def seeds(self) -> np.ndarray:
        """Indices of points about `_SEED_SPACING` apart."""
        return np.unique(self.tree.query(thin(self.points, _SEED_SPACING).points)[1])

    def search(self, seeds: np.ndarray, usual: np.ndarray, spread: float, least: float) -> list[Ellipsoid]:
        """Grow a grain from each seed that lies on none yet. Those that show little wait until the rest are taken."""
        free, tried = np.ones(len(self.points), bool), np.zeros(len(self.points), bool)
        found: list[Ellipsoid] = []
        waiting = []

        def take(grain: Ellipsoid, near: np.ndarray, share: float) -> float:
            heights, facing = grain.heights(self.points[near], self.normals[near])
            on = free[near] & facing & (np.abs(heights) < SKIN)
            tried[near[on]] = True
            seen = self._seen(grain, on.sum())
            if seen < _WELL_SEEN and np.sum(heights < -3 * SKIN) > _MOST_BURIED * on.sum():
                return 0.0
            if seen >= share:
                free[near[on | (heights < 0)]] = False
                found.append(grain)
            return seen

        for seed in seeds:
            if not free[seed] or tried[seed]:
                continue
            near = self._near(self.points[seed], self.along[seed], 1.9 * usual[0])
            open_ = near[free[near]]
            if len(open_) * self.area < least * _surface_area(usual):
                continue
            grain = grow_ellipsoid(
                self.points[open_], self.normals[open_], self.points[seed], self.normals[seed], usual, spread
            )
            if least <= (seen := take(grain, near, _WELL_SEEN)) < _WELL_SEEN:
                waiting.append((seen, grain, near))
        for _, grain, near in sorted(waiting, key=lambda candidate: -candidate[0]):
            take(grain, near, least)
        return found

    def settle(self, found: list[Ellipsoid], usual: np.ndarray) -> Grains | None:
        """Refit each grain to the points that no other explains, and drop it if too few are left."""
        nears = [
            np.array(near, int) for near in self.tree.query_ball_point([one.centre for one in found], 1.3 * usual[0])
        ]
        owned = [
            near[one.touches(self.points[near], self.normals[near])] for one, near in zip(found, nears, strict=True)
        ]
        owners = np.bincount(np.concatenate(owned), minlength=len(self.points))
        kept = []
        centres, alive = np.array([one.centre for one in found]), np.ones(len(found), bool)
        for index in np.argsort([len(own) for own in owned], kind="stable"):
            owners[owned[index]] -= 1
            alive[index] = False
            offsets = (centres[alive] - centres[index]) @ found[index].axes.T
            if (np.linalg.norm(offsets / usual, axis=1) < _SAME).any():
                continue
            near = nears[index][owners[nears[index]] == 0]
            grain = found[index].refitted(self.points[near], self.normals[near], usual, _WITHIN_PANICLE)
            own = near[grain.touches(self.points[near], self.normals[near])]
            # Only its neighbours can hide a grain. A glimpse in the open is of a branch.
            is_crowded = np.count_nonzero(np.linalg.norm(offsets, axis=1) < _NEAR * 2 * usual[1]) >= 2
            if (seen := self._seen(grain, len(own))) >= (_GLIMPSED if is_crowded else _IN_THE_OPEN):
                owners[own] += 1
                alive[index], centres[index] = True, grain.centre
                order = np.argsort(-grain.radii)
                kept.append((grain.centre, grain.axes[order], grain.radii[order], seen))
        explained = float(np.mean(owners > 0))
        if explained < _LEAST_EXPLAINED:
            return None
        centres, axes, radii, shares = map(np.array, zip(*kept, strict=True))
        return Grains(centres, axes, radii, shares, explained)

    def _near(self, place: np.ndarray, along: float, reach: float) -> np.ndarray:
        first, last = np.searchsorted(self.along, [along - reach, along + reach])
        return first + _within(self.points[first:last], place, reach)

    def _seen(self, grain: Ellipsoid, points: int) -> float:
        return points * self.area / _surface_area(grain.radii)


def _surface_area(radii: np.ndarray) -> float:
    """Thomsen's approximation for an ellipsoid, good to about 1%."""
    a, b, c = (radius**1.6 for radius in radii.tolist())
    return 4 * np.pi * ((a * b + b * c + c * a) / 3) ** (1 / 1.6)


@kernel
def _within(points: np.ndarray, place: np.ndarray, reach: float) -> np.ndarray:
    near, count = np.empty(len(points), np.int64), 0
    for i in range(len(points)):
        near[count] = i
        count += (points[i, 0] - place[0]) ** 2 + (points[i, 1] - place[1]) ** 2 + (
            points[i, 2] - place[2]
        ) ** 2 < reach**2
    return near[:count]
