"""The cylinder model of a shoot's stemwork."""

import numpy as np

from phytoscan.traits.geometry.skeleton import Skeleton
from phytoscan.traits.shoots.branches import Branching
from phytoscan.traits.shoots.courses import Branch
from phytoscan.traits.shoots.parts import RING

_BUMP = 3  # Rings. A shorter branch that bears no blade is a bump on the surface.


def build_skeleton(branching: Branching, leaves: list[Branch], rank: np.ndarray) -> Skeleton:
    """The stem's points, with one at each node, and then the rings of its branches. `rank` (P,) is each part's."""
    tree, stem, count = branching.tree, branching.stem, branching.tree.ring_count
    rings, step = tree.parts.rings, RING * tree.parts.tissue.cell
    heir = tree.heirs(tree.reach * tree.is_ring)
    is_first = (tree.parent < 0) | (heir[tree.parent] != np.arange(len(heir)))
    is_bump = is_first & (tree.area == 0) & (tree.total(tree.is_ring) < _BUMP)
    is_kept = tree.of_rings(~branching.inside) & np.isfinite(tree.cost) & (tree.from_root(is_bump) == 0)
    kept = np.flatnonzero(is_kept)[np.argsort(tree.cost[is_kept], kind="stable")]

    feet = kept[tree.parent[kept] < 0]
    node = dict(zip(feet.tolist(), stem.locate(rings.centres[feet])[0].tolist(), strict=True))
    node |= {int(tree.root[leaf.first]): leaf.course.along for leaf in leaves}
    along = np.unique(np.append(np.linspace(0, stem.length, max(2, round(stem.length / step))), list(node.values())))
    place = np.full(len(heir), -1)
    place[kept] = len(along) + np.arange(len(kept))
    parents = place[tree.parent[kept]]
    parents[tree.parent[kept] < 0] = np.searchsorted(along, [node[foot] for foot in feet.tolist()])

    # The middle of a ring jitters with its few cells, so it is drawn towards its two neighbours.
    centres = rings.centres[kept]
    is_middle = (tree.parent[kept] >= 0) & (heir[kept] != kept) & (heir[kept] < count)
    between = (tree.points[tree.parent[kept]] + tree.points[heir[kept]]) / 2
    points = np.vstack([stem.at(along), np.where(is_middle[:, None], (centres + between) / 2, centres)])
    radii = np.append(stem.radius_at(along), rings.radii[kept])
    is_leap = np.linalg.norm(centres - points[parents], axis=1) > 2 * step + 3 * radii[parents]
    on_stem = np.zeros(len(along), int)
    return Skeleton(
        points,
        radii,
        np.append(np.arange(len(along)) - 1, parents),
        np.append(on_stem, tree.from_root(is_first)[kept].astype(int)),
        np.append(on_stem, rank[kept]),
        np.append(np.interp(along, stem.along, stem.bridged) > 0.5, is_leap),
    )
