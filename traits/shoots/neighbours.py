"""Finding a second plant in a cloud."""

import numpy as np

from phytoscan.core.spatial.sampling import search_tree
from phytoscan.traits.shoots.analysis import Analysis
from phytoscan.traits.shoots.tree import grow_tree

# Another plant's base, in heights of the whole: how far it is from this one's at least, and how much higher at most.
_APART, _LEVEL = 0.15, 0.12
_SHARE = 0.12  # Of all blade area, that it must bear.
_GIRTH = 0.5  # Of this stem's, that its own must have.
_TRIED = 4


def other_plants(found: Analysis) -> np.ndarray | None:
    """(N,) bool, the points of the smaller plant if there are two; otherwise None.

    A second plant has a bare, thick and upright stem that starts at about the same level, well away from the first. A
    hanging leaf ends in a blade instead, and a tiller leans out from nearby.
    """
    parts, tissue, rings = found.parts, found.tissue, found.parts.rings
    base = int(found.tree.cost.argmin())
    height, offsets = np.ptp(tissue.points[:, 2]), rings.centres - rings.centres[base]
    is_apart = np.hypot(*offsets[:, :2].T) > max(_APART * height, 12 * rings.radii[base], 0.1 * tissue.size)
    ends = np.flatnonzero(is_apart & (offsets[:, 2] < _LEVEL * height) & (rings.outward[:, 2] < -0.6))
    if not len(ends) or not len(tissue.foliage):
        return None
    clear = search_tree(tissue.foliage).query(rings.centres[ends])[0] - 2 * (rings.radii[ends] + tissue.foliage_cell)
    for end in ends[clear > 0][np.argsort(-clear[clear > 0])][:_TRIED]:
        start = np.full(len(offsets), np.inf)
        start[[base, end]] = 0
        tree = grow_tree(parts, start, 1.0)
        heir = tree.heirs(tree.total(tree.of_rings(rings.counts)))
        ours, theirs = (np.unique(tree.walk(heir, np.array([root]), 12)) for root in (base, end))
        rise = np.ptp(rings.centres[theirs], axis=0)
        is_stem = len(theirs) > 5 and rise[2] > 1.5 * np.hypot(*rise[:2])
        is_stem &= np.median(rings.counts[theirs]) > _GIRTH * np.median(rings.counts[ours])
        if is_stem and min(tree.area[[base, end]]) > _SHARE * parts.blades.areas.sum():
            smaller = base if tree.area[base] < tree.area[end] else end
            side = found.cell_ranks(np.where(np.isfinite(tree.cost), tree.root == smaller, -1))
            return np.append(side == 1, False)[tissue.cell_of]
    return None
