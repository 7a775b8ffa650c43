"""Telling blades apart where no model has, and the middle line of a blade."""

import numpy as np

from phytoscan.core.spatial.graphs import components, gap_edges, join, neighbour_edges
from phytoscan.core.spatial.paths import peak_regions, shortest_paths
from phytoscan.core.spatial.sampling import search_tree
from phytoscan.traits.shoots.tissue import Tissue, commonest

_LOBE = 0.6  # A tip is only a lobe if it joins its neighbour beyond this share of its own distance from the stalk.
_SLIVER = 0.1  # Of a blade. Less than this in another leaf is only where two blades share cells.
_SMALLEST = 16  # Cells in a blade.


def number_cells(tissue: Tissue, given: np.ndarray | None) -> np.ndarray:
    """(F,) a blade number for each foliage cell, or 0 for none, from the cells' `given` numbers (M,) if there are any.

    Cells whose number is unknown, -1, join the blade that they touch. If they touch none, they get new numbers.
    """
    if given is None:
        return _split_foliage(tissue)
    number = given[tissue.stem_count :]
    if (number >= 0).all():
        return number
    ways = shortest_paths(tissue.foliage_edges.among(number != 0), np.where(number > 0, 0, np.inf))
    number = number[ways.source]
    if (number < 0).any():
        found = _split_foliage(tissue)
        number = np.where(number < 0, (found + max(given.max(), 0)) * (found > 0), number)
    return number


def cut_by_leaf(blade: np.ndarray, leaf: np.ndarray) -> np.ndarray:
    """(F,) new numbers for the foliage cells' `blade` (F,), so that each `leaf` (F,) that was given has its own.

    A blade that someone has cut in two becomes two, and a leaf with no blade gets its foliage as one.
    """
    blade = np.unique(np.append(blade, 0), return_inverse=True)[1][:-1]
    leaf, count = np.maximum(leaf, 0).astype(np.int64), blade.max(initial=0) + 1
    _, pair, cells = np.unique(leaf * count + blade, return_inverse=True, return_counts=True)
    is_cut = (blade > 0) & (cells[pair] >= _SLIVER * np.bincount(blade)[blade])
    is_bare = (leaf > 0) & ~np.isin(leaf, leaf[is_cut])
    most = commonest(blade, pair, count)
    return np.where(is_cut | is_bare, pair + 1, np.where(blade > 0, most[blade] + 1, 0))


def _split_foliage(tissue: Tissue) -> np.ndarray:
    """(F,) a blade number from 1 for each foliage cell, and 0 for scraps.

    Blades that touch are told apart by their tips: a lobe stands out from its blade much less than a leaflet does.
    """
    edges, points, cell = tissue.foliage_edges, tissue.foliage, tissue.foliage_cell
    if not len(points):
        return np.zeros(0, int)
    part = components(len(points), edges)
    from_stalk = np.minimum(search_tree(tissue.stemwork).query(points, distance_upper_bound=5 * cell)[0], 5 * cell)
    least = np.full(part.max() + 1, np.inf)
    np.minimum.at(least, part, from_stalk)
    from_stalk -= least[part]
    outward = shortest_paths(edges, np.where(from_stalk < 1.6 * cell, from_stalk, np.inf)).cost
    tips = peak_regions(outward + 0.4 * cell, edges, _LOBE, _SMALLEST)
    return np.unique(np.append(tips, -1), return_inverse=True)[1][:-1]


def middle_line(points: np.ndarray, foot: np.ndarray, cell: float) -> np.ndarray:
    """(M, 3) from the `foot` (3,) of a blade to its tip, through the middles of bands of its `points` (N, 3)."""
    edges = neighbour_edges(points, 2.3 * cell)
    part = components(len(points), edges)
    edges = join(edges, gap_edges(points, part, 4 * cell, float(np.ptp(points, axis=0).max()) / 3))
    from_foot = np.linalg.norm(points - foot, axis=1)
    along = shortest_paths(edges, np.where(from_foot < from_foot.min() + 2 * cell, from_foot, np.inf)).cost
    points, along = points[np.isfinite(along)], along[np.isfinite(along)]
    band = ((along - along.min()) / max(2 * cell, np.ptp(along) / 24)).astype(int)
    counts = np.bincount(band)
    middles = np.column_stack([np.bincount(band, column) for column in points.T])[counts > 0] / counts[counts > 0, None]
    return np.vstack([middles[:-1], points[along.argmax()]])
