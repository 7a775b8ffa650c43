"""A shoot as a small graph: rings round its stalks, its blades, and the ways in which they may be joined.

A joint's cost is in mm of well-seen stalk, so that a cheap tree over the parts is a likely plant.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.graphs import Edges, components
from phytoscan.core.spatial.paths import shortest_paths
from phytoscan.core.spatial.sampling import search_tree
from phytoscan.traits.shoots.tissue import Tissue, commonest

RING = 3.0  # Cells along a stalk in one ring. Narrower rings fall apart where points are scattered at random.
AIR = 2.0  # The cost of a mm of gap that a stalk points straight across.
_ASKEW = 12.0  # What is added for each mm of a gap that lies square to the stalk.
_LEAPS_TRIED, _LEAPS_KEPT = 96, 6  # Rings near the end of a stalk.
_BLADE_GAP = 4.0  # The cost of a mm between a blade and its stalk.
_OFF_END, _OFF_AIM = 3.0, 1.0  # In blade radii: for a stalk that meets the blade's middle, and one that passes by.
_FEWEST_CELLS = 4  # In a blade.


class Rings(NamedTuple):
    """K rings, and the `ring` (S,) of each stemwork cell.

    `centres` (K, 3) and `radii` are mm, and `counts` cells. `touching` joins neighbours, at their distance. `outward`
    (K, 3) is a unit vector at the end of a stalk, and zero elsewhere.
    """

    ring: np.ndarray
    centres: np.ndarray
    radii: np.ndarray
    counts: np.ndarray
    touching: Edges
    outward: np.ndarray


class Blades(NamedTuple):
    """B blades, and the `blade` (F,) of each foliage cell or -1. `centres` (B, 3) and `radii` are mm, `areas` mm2."""

    blade: np.ndarray
    centres: np.ndarray
    radii: np.ndarray
    areas: np.ndarray


class Holds(NamedTuple):
    """The ways in which a `blade` may be held by a `holder`, at one of its own foliage cells, the `foot`."""

    blade: np.ndarray
    holder: np.ndarray
    foot: np.ndarray
    cost: np.ndarray


@dataclass(frozen=True, eq=False)
class Parts:
    tissue: Tissue
    rings: Rings
    blades: Blades

    @cached_property
    def part_of(self) -> np.ndarray:
        """(M,) the part that each cell is in, counting the K rings and then the B blades; -1 for none."""
        blade = self.blades.blade
        return np.append(self.rings.ring, np.where(blade < 0, -1, blade + len(self.rings.centres)))

    def ring_means(self, values: np.ndarray) -> np.ndarray:
        """(K,) from the cells' `values` (M,)."""
        return np.bincount(self.rings.ring, values[: self.tissue.stem_count]) / self.rings.counts

    def commonest(self, values: np.ndarray) -> np.ndarray:
        """(K + B,) from the cells' whole numbers `values` (M,)."""
        return commonest(self.part_of, values, len(self.rings.centres) + len(self.blades.radii))

    @cached_property
    def leaps(self) -> Edges:
        """From the end of each stalk to the rings that it most nearly points at."""
        rings = self.rings
        alone = np.bincount(np.append(rings.touching.a, rings.touching.b), minlength=len(rings.centres)) == 0
        ends = np.flatnonzero(rings.outward.any(axis=1) | alone)
        tried = min(_LEAPS_TRIED, len(rings.centres))
        distance, other = search_tree(rings.centres).query(rings.centres[ends], range(1, tried + 1))
        way = unit(rings.centres[other] - rings.centres[ends, None])
        leaving = np.where(alone[ends, None], 0.5, np.einsum("ijk,ik->ij", way, rings.outward[ends]))
        arriving = np.maximum(-np.einsum("ijk,ijk->ij", way, rings.outward[other]), 0.5)
        gap = np.maximum(distance - RING * self.tissue.cell, distance / 3)
        cost = gap * (AIR + _ASKEW * (1 - leaving) + _ASKEW / 3 * (1 - arriving))
        # Within one piece of stemwork a leap is of use only if it goes straight on.
        piece = components(len(rings.centres), rings.touching)
        cost[(piece[other] == piece[ends, None]) & (np.minimum(leaving, arriving) < 0.8)] = np.inf
        best = np.argsort(cost, axis=1, kind="stable")[:, :_LEAPS_KEPT]
        other, cost = (np.take_along_axis(column, best, axis=1).ravel() for column in (other, cost))
        return Edges(np.repeat(ends, best.shape[1]), other, cost).where(np.isfinite(cost))

    @cached_property
    def holds(self) -> Holds:
        """By rings. A blade is most likely held at one of its ends, by the tip of a stalk that points at it."""
        tissue, rings, blades = self.tissue, self.rings, self.blades
        foot = np.flatnonzero(blades.blade >= 0)
        blade, points = blades.blade[foot], tissue.foliage[foot]
        off_end = np.maximum(blades.radii[blade] - np.linalg.norm(points - blades.centres[blade], axis=1), 0)
        distance, ring = search_tree(rings.centres).query(points, range(1, min(3, len(rings.centres)) + 1))
        gap = np.maximum(distance - rings.radii[ring] - tissue.foliage_cell - tissue.cell, 0)
        aim = np.einsum("ijk,ijk->ij", rings.outward[ring], unit(blades.centres[blade, None] - rings.centres[ring]))
        cost = _BLADE_GAP * gap + 0.3 * distance + _OFF_END * off_end[:, None]
        cost += _OFF_AIM * blades.radii[blade, None] * (1 - np.maximum(aim, 0))
        blade, foot = (np.repeat(column, ring.shape[1]) for column in (blade, foot))
        return _cheapest(Holds(blade, ring.ravel(), foot, cost.ravel()))

    @cached_property
    def overlaps(self) -> Holds:
        """By other blades that touch, since the stalk between them may be hidden."""
        blades, edges = self.blades, self.tissue.foliage_edges
        edges = edges.where(blades.blade[edges.a] != blades.blade[edges.b]).among(blades.blade >= 0)
        foot, other = np.append(edges.a, edges.b), np.append(edges.b, edges.a)
        blade = blades.blade[foot]
        off_end = blades.radii[blade] - np.linalg.norm(self.tissue.foliage[foot] - blades.centres[blade], axis=1)
        return _cheapest(Holds(blade, blades.blade[other], foot, _OFF_END * np.maximum(off_end, 0)))


def _cheapest(holds: Holds) -> Holds:
    """One hold for each pair of blade and holder."""
    pair = np.unique(holds.blade.astype(np.int64) << 32 | holds.holder, return_inverse=True)[1]
    least = np.full(pair.max(initial=-1) + 1, np.inf)
    np.minimum.at(least, pair, holds.cost)
    kept = np.flatnonzero(holds.cost == least[pair])
    kept = kept[np.unique(pair[kept], return_index=True)[1]]
    return Holds(*(column[kept] for column in holds))


def find_parts(tissue: Tissue, blade: np.ndarray) -> Parts:
    """`blade` (F,) numbers the foliage cells from 1, with 0 for those of no blade."""
    return Parts(tissue, _find_rings(tissue), _gather_blades(tissue, blade))


def group_means(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(G, C) the mean of `values` (N, C) in each `group` (N,)."""
    return np.column_stack([np.bincount(group, column) for column in values.T]) / np.bincount(group)[:, None]


class Surroundings(NamedTuple):
    """Of K groups of points: the `middles`, the unit principal `axes`, and the `spreads` in mm, widest first (K, 3)."""

    middles: np.ndarray
    axes: np.ndarray
    spreads: np.ndarray


def surroundings(centres: np.ndarray, touching: Edges, hops: int) -> Surroundings:
    """For each of `centres` (K, 3), those within `hops` of it."""
    count, own = len(centres), np.arange(len(centres))
    pairs = np.concatenate([touching.a, touching.b, own]), np.concatenate([touching.b, touching.a, own])
    near = step = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (count, count))
    for _ in range(hops - 1):
        near = near @ step
    centres = centres.astype(float)
    products = (centres[:, :, None] * centres[:, None]).reshape(-1, 9)
    means = near @ np.hstack([centres, products]) / np.diff(near.indptr)[:, None]
    middles = means[:, :3]
    variances, axes = np.linalg.eigh(means[:, 3:].reshape(-1, 3, 3) - middles[:, :, None] * middles[:, None])
    return Surroundings(middles, axes[..., 2], np.sqrt(np.maximum(variances[:, ::-1], 0)))


def _find_rings(tissue: Tissue) -> Rings:
    """Cut each piece of stemwork into connected bands that lie equally far from its lowest place."""
    points, edges, step = tissue.stemwork, tissue.stem_edges, RING * tissue.cell
    piece = components(len(points), edges)
    lowest = np.full(piece.max() + 1, np.inf)
    np.minimum.at(lowest, piece, points[:, 2])
    above = points[:, 2] - lowest[piece]
    level = (shortest_paths(edges, np.where(above < tissue.cell, above, np.inf)).cost / step).astype(int)
    ring = components(len(points), edges.where(level[edges.a] == level[edges.b]))
    a, b = _neighbours(ring, edges)
    # A shred of a band, cut off by a hole in the scan, joins its largest neighbour.
    counts = np.bincount(ring)
    host = np.arange(len(counts))
    small, large = np.where(counts[a] < counts[b], [a, b], [b, a])
    order = np.argsort(counts[large], kind="stable")
    order = order[(counts[small] < np.minimum(0.2 * counts[large], 5))[order]]
    host[small[order]] = large[order]
    ring = np.unique(host[host], return_inverse=True)[1][ring]
    a, b = _neighbours(ring, edges)

    centres, counts = group_means(ring, points), np.bincount(ring)
    touching = Edges(a, b, np.linalg.norm(centres[a] - centres[b], axis=1))
    middles, tangents, _ = surroundings(centres, touching, 2)
    radii = np.bincount(ring, np.linalg.norm(np.cross(points - centres[ring], tangents[ring]), axis=1)) / counts
    is_end = np.bincount(np.append(a, b), minlength=len(counts)) == 1
    return Rings(ring, centres, radii, counts, touching, unit(centres - middles) * is_end[:, None])


def _neighbours(ring: np.ndarray, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    a, b = ring[edges.a], ring[edges.b]
    pairs = np.unique((np.minimum(a, b).astype(np.int64) << 32 | np.maximum(a, b))[a != b])
    return pairs >> 32, pairs & 0xFFFFFFFF


def _gather_blades(tissue: Tissue, number: np.ndarray) -> Blades:
    """Leave out the specks of a blade's number that lie away from the blade itself."""
    edges = tissue.foliage_edges
    piece = components(len(number), edges.where(number[edges.a] == number[edges.b]))
    number = np.unique(np.append(np.maximum(number, 0), 0), return_inverse=True)[1][:-1]
    size, largest = np.bincount(piece)[piece], np.zeros(number.max(initial=0) + 1, int)
    np.maximum.at(largest, number, size)
    kept = (number > 0) & (size >= 0.1 * largest[number]) & (np.bincount(number)[number] >= _FEWEST_CELLS)
    blade = np.full(len(number), -1)
    blade[kept] = np.unique(number[kept], return_inverse=True)[1]
    centres, counts = group_means(blade[kept], tissue.foliage[kept]), np.bincount(blade[kept])
    radii = np.zeros(len(counts))
    np.maximum.at(radii, blade[kept], np.linalg.norm(tissue.foliage[kept] - centres[blade[kept]], axis=1))
    return Blades(blade, centres, radii, counts * tissue.foliage_cell**2)
