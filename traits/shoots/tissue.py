"""A labelled tomato cloud reduced to a graph of stemwork and foliage cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.spatial.graphs import Edges, components, gap_edges, join, neighbour_edges
from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.paths import peak_regions, shortest_paths
from phytoscan.core.spatial.sampling import lattice_pitch, search_tree, spacing, span

STEMWORK, FOLIAGE = SHOOT_CLASSES.index("stemwork"), SHOOT_CLASSES.index("other")


@dataclass(frozen=True, eq=False)
class Tissue:
    """M cells, the `stem_count` of stemwork first. Those are `cell` mm wide; foliage cells, `foliage_cell`.

    `points` (M, 3) are their middles, `vertex` (N,) is each cloud point's cell or -1, and `size` the plant's in mm.
    Edges are costed in mm, and are found when first asked for.
    """

    points: np.ndarray
    vertex: np.ndarray
    stem_count: int
    cell: float
    foliage_cell: float
    size: float

    @property
    def stemwork(self) -> np.ndarray:
        return self.points[: self.stem_count]

    @cached_property
    def stem_edges(self) -> Edges:
        return neighbour_edges(self.stemwork, 2.2 * self.cell)

    @cached_property
    def foliage_edges(self) -> Edges:
        return neighbour_edges(self.points[self.stem_count :], 1.7 * self.foliage_cell).shifted(self.stem_count)

    @cached_property
    def contacts(self) -> Edges:
        """From each stemwork cell (a) that touches foliage to the nearest cell of it (b)."""
        tree, reach = search_tree(self.points[self.stem_count :]), self.foliage_cell + 1.5 * self.cell
        distance, nearest = tree.query(self.stemwork, distance_upper_bound=reach)
        cells = np.arange(self.stem_count, dtype=np.int32)
        return Edges(cells, (nearest + self.stem_count).astype(np.int32), distance).where(np.isfinite(distance))

    @cached_property
    def gaps(self) -> Edges:
        """Between parts that do not touch."""
        parts = components(len(self.points), join(self.stem_edges, self.foliage_edges, self.contacts))
        return gap_edges(self.points, parts, 2.5 * max(self.cell, self.foliage_cell), self.size / 8)

    @cached_property
    def blade(self) -> np.ndarray:
        """(M,) the blade or leaflet of each cell, named by the cell at its tip; -1 for stemwork and crumbs.

        Blades that touch are told apart by their tips: a lobe stands out from its blade much less than a leaflet does.
        """
        edges, points = self.foliage_edges.shifted(-self.stem_count), self.points[self.stem_count :]
        if not len(points):
            return np.full(len(self.points), -1)
        part = components(len(points), edges)
        distance = search_tree(self.stemwork).query(points, distance_upper_bound=5 * self.foliage_cell)[0]
        distance = np.minimum(distance, 5 * self.foliage_cell)
        least = np.full(part.max() + 1, np.inf)
        np.minimum.at(least, part, distance)
        beyond = distance - least[part]
        outward = shortest_paths(edges, np.where(beyond < 1.6 * self.foliage_cell, beyond, np.inf)).cost
        tips = peak_regions(outward + 0.4 * self.foliage_cell, edges, 0.6, 16)
        return np.concatenate([np.full(self.stem_count, -1), np.where(tips < 0, -1, tips + self.stem_count)])


def build_tissue(xyz: np.ndarray, label: np.ndarray) -> Tissue:
    """Thin the plant points of `xyz` (N, 3), of which some must be stemwork by `label` (N,)."""
    plant = np.flatnonzero((label == STEMWORK) | (label == FOLIAGE))
    points, is_stem = xyz.take(plant, axis=0), label[plant] == STEMWORK
    size = max(span(points), 1e-3)
    is_stem = _without_speckle(points, is_stem, max(spacing(points), size / 800))
    stemwork, foliage = points.compress(is_stem, axis=0), points.compress(~is_stem, axis=0)
    cell = max(lattice_pitch(points) or spacing(stemwork), min(size, span(stemwork)) / 600, size / 2000)
    blade_cell = max(1.2 * spacing(foliage), size / 260)
    is_stem[is_stem] = ~_crumbs(stemwork, cell)
    stems, blades = thin(points.compress(is_stem, axis=0), cell), thin(points.compress(~is_stem, axis=0), blade_cell)
    count = len(stems.points)
    vertex = np.full(len(xyz), -1, np.int32)
    vertex[plant[is_stem]], vertex[plant[~is_stem]] = stems.cell, blades.cell + count
    return Tissue(np.vstack([stems.points, blades.points]), vertex, count, cell, blades.size, size)


def _without_speckle(points: np.ndarray, is_stem: np.ndarray, pitch: float) -> np.ndarray:
    """Give a point the other class if nearly all of its surroundings have that class, as after a model's slip."""
    cells = thin(points, 4 * pitch)
    share = (np.bincount(cells.cell, is_stem) / cells.counts)[cells.cell]
    cleaned = np.where(is_stem, share > 0.2, share > 0.8)
    return cleaned if cleaned.sum() > 0.2 * is_stem.sum() else is_stem


def _crumbs(stemwork: np.ndarray, cell: float) -> np.ndarray:
    """(N,) bool: scraps too small to be a stalk, which are usually veins or slips on a blade."""
    cells = thin(stemwork, 2 * cell)
    part = components(len(cells.points), neighbour_edges(cells.points, 3.2 * cell))
    sizes = np.bincount(part)
    return (sizes < min(8, sizes.max()))[part][cells.cell]
