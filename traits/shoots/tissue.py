"""A labelled shoot reduced to cells of stemwork and of foliage, in a frame that turns with the plant."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.core.geometry import transform_points
from phytoscan.core.spatial.graphs import Edges, components, gap_edges, neighbour_edges
from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.sampling import own_frame, search_tree, spacing, span

# A plant is cut into at most this many cells across: enough for the thinnest stalk, and for the smallest leaflet.
_STEMWORK_CELLS, _FOLIAGE_CELLS = 650, 220
_STEMWORK_REACH, _FOLIAGE_REACH = 2.3, 1.9  # Cells. Randomly scattered points hold together at this distance.
_LATTICE = 1.1  # Voxels between the points of a hull's surface.
_SPARSE, _THINNED = 1.8, 0.3  # A hull was thinned if over this share of its points have none within this many voxels.
_STRAY = 1 / 8  # Of the plant's size. What lies farther than this from the rest is no part of it.
_SPECKLE = 0.2  # A point whose class has less than this share of its surroundings takes the other class.


@dataclass(frozen=True, eq=False)
class Tissue:
    """M cells, of which the first `stem_count` are stemwork. Those are `cell` mm wide, and the rest `foliage_cell`.

    - `points` (M, 3): their middles, in the plant's own frame, to which `own_from_world` leads.
    - `cell_of` (N,): the cell of each point of the cloud; -1 for soil, stick, strays and unlabelled points.
    - `size`: the plant's diagonal in mm.
    """

    points: np.ndarray
    cell_of: np.ndarray
    stem_count: int
    cell: float
    foliage_cell: float
    size: float
    own_from_world: np.ndarray

    @property
    def stemwork(self) -> np.ndarray:
        return self.points[: self.stem_count]

    @property
    def foliage(self) -> np.ndarray:
        return self.points[self.stem_count :]

    @cached_property
    def stem_edges(self) -> Edges:
        return neighbour_edges(self.stemwork, _STEMWORK_REACH * self.cell)

    @cached_property
    def foliage_edges(self) -> Edges:
        """Between foliage cells, which are here numbered from 0."""
        return neighbour_edges(self.foliage, _FOLIAGE_REACH * self.foliage_cell)

    def commonest(self, values: np.ndarray) -> np.ndarray:
        """(M,) for each cell, the commonest of the whole numbers `values` (N,) among its points."""
        return commonest(self.cell_of, values, len(self.points))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """(M,) for each cell, the mean of `values` (N,) over its points."""
        return np.bincount(self.cell_of + 1, values)[1:] / np.bincount(self.cell_of + 1)[1:]


def commonest(group: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """(count,) the commonest of the whole numbers `values` (N,) in each `group` (N,), which is -1 for none."""
    group, values = group[group >= 0], values[group >= 0]
    result, is_mixed = np.zeros(count, values.dtype), np.zeros(count, bool)
    result[group] = values
    is_mixed[group[result[group] != values]] = True
    group, values = group[is_mixed[group]], values[is_mixed[group]]
    kinds, kind = np.unique(values, return_inverse=True)
    pairs, counts = np.unique(group.astype(np.int64) * len(kinds) + kind, return_counts=True)
    group, kind = np.divmod(pairs[np.argsort(counts, kind="stable")], max(len(kinds), 1))
    result[group] = kinds[kind]
    return result


def build_tissue(xyz: np.ndarray, label: np.ndarray, voxel: float | None = None) -> Tissue:
    """Thin the plant among `xyz` (N, 3) with classes `label` (N,). `voxel` is a hull's, in mm."""
    plant = np.flatnonzero((label == STEMWORK) | (label == FOLIAGE))
    points = xyz.take(plant, axis=0)
    own_from_world = own_frame(points)
    points = transform_points(own_from_world, points)
    # Rounding takes away the last digits, in which a turned copy of the cloud differs.
    quantum = 2 ** np.round(np.log2(max(np.sqrt(np.vdot(points, points) / len(points)), 1e-3) / 4096))
    points = (np.rint(points / quantum) * quantum + 0.0).astype(np.float32)
    size = _rung(max(span(points), 1e-3))
    pitch = _rung(max(_pitch(points, voxel), size / 1000))
    kept = _main_body(points, max(size / 60, 3 * pitch), _STRAY * size)
    plant, points = plant[kept], points.compress(kept, axis=0)
    is_stem = _without_speckle(points, label[plant] == STEMWORK, pitch)
    stemwork, foliage = points.compress(is_stem, axis=0), points.compress(~is_stem, axis=0)
    stems = thin(stemwork, _rung(max(_pitch(stemwork, voxel), size / _STEMWORK_CELLS)))
    blades = thin(foliage, _rung(max(1.2 * _pitch(foliage, voxel), size / _FOLIAGE_CELLS)))
    count = len(stems.points)
    cell_of = np.full(len(xyz), -1, np.int32)
    cell_of[plant[is_stem]], cell_of[plant[~is_stem]] = stems.cell, blades.cell + count
    points = np.vstack([stems.points, blades.points])
    return Tissue(points, cell_of, count, stems.size, blades.size, size, own_from_world)


def _pitch(points: np.ndarray, voxel: float | None) -> float:
    """The mm between `points` (N, 3). A hull's thin stalk is a row of voxels, which would pass for a sparse surface."""
    pitch = spacing(points)
    if not voxel or len(points) < 2:
        return pitch
    if pitch > _SPARSE * voxel:
        gaps = search_tree(points).query(points, [2])[0]
        if np.mean(gaps > _SPARSE * voxel) > _THINNED:
            return pitch
    return _LATTICE * voxel


def _rung(length: float) -> float:
    """The nearest of eight lengths an octave, so that nearly equal clouds get the same grid."""
    return float(2 ** (np.round(8 * np.log2(length)) / 8))


def _main_body(points: np.ndarray, cell: float, gap: float) -> np.ndarray:
    """(N,) bool: all but the small groups of points that lie over `gap` mm from the rest."""
    cells = thin(points, cell)
    part = components(len(cells.points), neighbour_edges(cells.points, 2 * cell))
    gaps = gap_edges(cells.points, part, 4 * cell, gap)
    part = components(part.max() + 1, Edges(part[gaps.a], part[gaps.b], gaps.cost))[part]
    sizes = np.bincount(part)
    return (sizes >= 0.05 * sizes.max())[part][cells.cell]


def _without_speckle(points: np.ndarray, is_stem: np.ndarray, pitch: float) -> np.ndarray:
    """Give a point the other class if nearly all of its surroundings have that class, as after a model's slip."""
    cells = thin(points, 3 * pitch)
    share = (np.bincount(cells.cell, is_stem) / cells.counts)[cells.cell]
    cleaned = np.where(is_stem, share > _SPECKLE, share > 1 - _SPECKLE)
    return cleaned if cleaned.sum() > _SPECKLE * is_stem.sum() else is_stem
