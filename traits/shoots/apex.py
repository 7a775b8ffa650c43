"""Where a tomato's main stem ends. In a young crown, petioles are as thick as the stem and junctions are lumps."""

from dataclasses import dataclass

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.paths import shortest_paths
from phytoscan.traits.geometry.curves import Centreline, angle_between
from phytoscan.traits.geometry.cylinders import Cylinder, fit_cylinder
from phytoscan.traits.shoots.petioles import stem_clearance
from phytoscan.traits.shoots.tissue import Tissue


def settle_apex(tissue: Tissue, stem: Centreline) -> Centreline:
    """The stem, cut back if it was followed into a leaf, and then carried on for as long as stemwork lies ahead."""
    turn = _turn_into_leaf(tissue, stem)
    return _extended(tissue, stem if turn is None else stem.between(0, turn, stem.along[1]))


def _turn_into_leaf(tissue: Tissue, stem: Centreline) -> float | None:
    """Where the track left the stem for a petiole, if it did. A tip that is merely bent over is kept."""
    radii = np.maximum(stem.radii, 0.6 * np.median(stem.radii)) + tissue.cell / 2
    upper = (stem.along > 0.35 * stem.length) & (stem.along < stem.length - 2 * radii)
    places, radii = stem.along[upper], radii[upper]
    cosines = np.einsum("ij,ij->i", stem.chord(places - 7 * radii, places), stem.chord(places, places + 7 * radii))
    turns = np.degrees(np.arccos(np.clip(cosines, -1, 1)))
    # A rachis goes on curving, so the fork is where a bend sets in and not where it is sharpest.
    onsets = np.flatnonzero(np.diff(turns > 18, prepend=False) & (turns > 18))
    if turns.max(initial=0) < 10:
        return None
    load = _Load.on(stem, tissue)
    for i in onsets:
        if load.is_leaf_past(places[i], radii[i]):
            return float(places[i] - radii[i] / 2)
    # The track may also have stopped in the first few mm of a petiole.
    last = np.flatnonzero(places > stem.length - 7 * radii)
    if not len(last) or not 10 < turns[last].max() < 40 or not len(load.blades_at_tip(radii[-1])):
        return None
    return float((places - 2 * radii)[last[turns[last].argmax()]])


@dataclass(frozen=True, eq=False)
class _Load:
    """For each stemwork cell: how far along the track its stalk has its `root`, and its `reach` from there."""

    stem: Centreline
    tissue: Tissue
    root: np.ndarray
    reach: np.ndarray

    @classmethod
    def on(cls, stem: Centreline, tissue: Tissue) -> "_Load":
        ways = shortest_paths(tissue.stem_edges, np.where(stem_clearance(tissue, stem) > 0, np.inf, 0))
        root = np.where(np.isfinite(ways.cost), stem.locate(tissue.stemwork)[0][ways.source], -np.inf)
        return cls(stem, tissue, root, ways.cost)

    def blades_at_tip(self, radius: float) -> np.ndarray:
        """The blade at each place where one touches the track's end, or a stalk that goes on from there."""
        contacts = self.tissue.contacts
        return self.tissue.blade[contacts.b[self.root[contacts.a] > self.stem.length - 2 * radius]]

    def is_leaf_past(self, fork: float, radius: float) -> bool:
        """Whether the rest of the track ends in a blade, bears no whole leaf, and is thin or ends in a grown blade."""
        stem, tissue = self.stem, self.tissue
        at_tip = self.root > stem.length - 2 * radius
        carried = self.blades_at_tip(radius)
        if not len(carried):
            return False
        tail = stem.length - fork + self.reach[at_tip].max()
        if self.reach[(self.root > fork + 9 * radius) & ~at_tip].max(initial=0) > min(0.5 * tail, 15 * radius):
            return False
        blades, sizes = np.unique(tissue.blade[tissue.blade >= 0], return_counts=True)
        is_grown = len(blades) and sizes[np.isin(blades, carried)].max(initial=0) > 0.2 * np.median(np.sort(sizes)[-3:])
        return bool(is_grown or stem.diameter(fork, stem.length) < 0.85 * stem.diameter(0, fork))


def _extended(tissue: Tissue, stem: Centreline) -> Centreline:
    """Go nearly straight on through the middle of whatever stemwork there is."""
    radius = float(np.median(stem.radii[-12:]))
    step, reach = max(radius, 1.5 * tissue.cell), 1.3 * radius + tissue.cell
    first = heading = stem.chord(stem.length - 8 * step, stem.length)
    points = [stem.points[-1]]
    while len(points) < 40:
        offsets = tissue.stemwork - (points[-1] + step * heading)
        forward = offsets @ heading
        across = offsets - forward[:, None] * heading
        slab = across[(np.abs(forward) < step) & (np.einsum("ij,ij->i", across, across) < reach**2)]
        if len(slab) < max(4, 0.3 * 4 * np.pi * radius * step / tissue.cell**2):
            break
        # A petiole that leaves here draws the mean towards itself, so a fit is better where there is a tube to fit.
        guess = Cylinder(points[-1] + step * heading, heading, radius)
        fitted = fit_cylinder(tissue.stemwork, guess, tissue.cell, 0.1)
        shift = fitted.centre - guess.centre if fitted.support > 0.5 else slab.mean(axis=0)
        heading = unit(heading + 0.18 * shift / step)
        if np.linalg.norm(shift) > 0.55 * reach or angle_between(heading, first) > 20:
            break
        points.append(points[-1] + step * heading + 0.3 * shift)
    extra = len(points) - 1
    if extra < 2:
        return stem
    radii, bridged = np.append(stem.radii, [radius] * extra), np.append(stem.bridged, [False] * extra)
    longer = Centreline(np.vstack([stem.points, points[1:]]), radii, bridged)
    return longer.between(0, longer.length, stem.along[1])
