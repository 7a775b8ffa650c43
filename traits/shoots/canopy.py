"""Sharing a tomato's cells out among its branches, and the cylinder model of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phytoscan.core.spatial.graphs import join
from phytoscan.core.spatial.paths import Paths, shortest_paths
from phytoscan.traits.geometry.curves import Centreline, smooth
from phytoscan.traits.geometry.skeleton import Rings, Skeleton, find_rings
from phytoscan.traits.shoots.petioles import RING, Branch
from phytoscan.traits.shoots.tissue import Tissue

_THROUGH_FOLIAGE, _THROUGH_AIR = 3.0, 6.0  # Cost of a mm, against one along stemwork.


@dataclass(frozen=True, eq=False)
class Canopy:
    """What grows on the stem. Branches are numbered from 1, here and in the `skeleton`'s `leaves`.

    For each of the M tissue cells: its `owner` (0 for the stem, -1 for a stray), the `anchor` in the skeleton that
    carries it (-1 if none), and in `blades` the way there.
    """

    tissue: Tissue
    owner: np.ndarray
    anchor: np.ndarray
    blades: Paths
    skeleton: Skeleton

    @cached_property
    def _travelled(self) -> np.ndarray:
        """(K + 1,) mm from the main stem to each point of the skeleton, and then 0 for an anchor of -1."""
        skeleton, travelled = self.skeleton, np.zeros(len(self.skeleton.points) + 1)
        steps = np.linalg.norm(skeleton.points - skeleton.points[skeleton.parents], axis=1)
        # A way across a gap is less likely to be the rachis than one that is seen.
        steps[skeleton.bridged] *= 0.5
        for i in np.flatnonzero(skeleton.orders):
            travelled[i] = travelled[skeleton.parents[i]] + steps[i]
        return travelled

    def midrib(self, number: int, branch: Branch) -> np.ndarray:
        """(P, 3) from a branch's node along its rachis, and through the blade at its end to the farthest point."""
        cells = np.flatnonzero((self.owner == number) & np.isfinite(self.blades.cost))
        if not len(cells):
            return branch.path
        # Straight distance, because a path over a thick hull can go on past the tip and back along the other side.
        beyond = np.linalg.norm(self.tissue.points[cells] - self.tissue.points[self.blades.source[cells]], axis=1)
        tip = cells[np.argmax(self._travelled[self.anchor[cells]] + 0.7 * beyond)]
        rachis, i = [], self.anchor[tip]
        while i >= 0 and self.skeleton.orders[i] > 0:
            rachis.append(self.skeleton.points[i])
            i = self.skeleton.parents[i]
        blade = self.tissue.points[self.blades.back_from(tip)[::-3][::-1]]
        line = np.vstack([branch.path[0], *rachis[::-1], blade])
        return np.vstack([line[0], smooth(line, 5 * self.tissue.cell + self.tissue.foliage_cell)[1:-1], line[-1]])


def grow_canopy(tissue: Tissue, stem: Centreline, branches: list[Branch], clearance: np.ndarray) -> Canopy:
    """Give every cell to the branch from which it is most cheaply reached, without passing through the main stem."""
    count, stems = len(tissue.points), tissue.stem_count
    free = np.concatenate([clearance > 0, np.ones(count - stems, bool)])
    owner, start = np.zeros(count, int), np.full(count, np.inf)
    for number, branch in enumerate(branches, 1):
        owner[branch.cells] = number
        start[branch.cells] = np.linalg.norm(tissue.points[branch.cells] - branch.path[0], axis=1)
    # The growing tip keeps its own foliage, which would otherwise go to the top leaf.
    at_tip = np.linalg.norm(tissue.stemwork - stem.points[-1], axis=1) < 2 * stem.radii[-1] + 2 * tissue.cell
    tuft = tissue.contacts.b[at_tip[tissue.contacts.a]]
    start[tuft[owner[tuft] == 0]] = 8 * tissue.foliage_cell

    stalks = tissue.stem_edges.among(free)
    foliage = join(tissue.foliage_edges, tissue.contacts, tissue.gaps.weighted(_THROUGH_AIR / _THROUGH_FOLIAGE))
    foliage = foliage.among(free)
    paths = shortest_paths(join(stalks, foliage.weighted(_THROUGH_FOLIAGE)), start)
    owner = np.where(np.isfinite(paths.cost), owner[paths.source], np.where(free, -1, 0))
    # A blade belongs to the nearest stalk, however far along its leaf that is.
    carries = np.isfinite(paths.cost) & ((paths.previous < 0) | (np.arange(count) < stems))
    blades = shortest_paths(foliage, np.where(carries, np.where(owner > 0, 0, 4 * tissue.foliage_cell), np.inf))
    owner = _with_stem_parts(tissue, np.where(np.isfinite(blades.cost), owner[blades.source], owner))

    on_branch = paths._replace(cost=np.where(owner > 0, paths.cost, np.inf))
    rings = find_rings(tissue.stemwork, stalks.where(owner[stalks.a] == owner[stalks.b]), on_branch, RING * tissue.cell)
    skeleton, place = _assemble(stem, branches, rings, owner[:stems], tissue.cell)
    anchor = np.append(place[rings.ring], -1)[np.minimum(blades.source, stems)]
    return Canopy(tissue, owner, anchor, blades, skeleton)


def _with_stem_parts(tissue: Tissue, owner: np.ndarray) -> np.ndarray:
    """Give the stem what no branch reaches but still hangs on the plant."""
    edges = join(tissue.stem_edges, tissue.foliage_edges, tissue.contacts, tissue.gaps)
    edges = edges.where((owner[edges.a] < 0) | (owner[edges.b] < 0))
    reached = np.isfinite(shortest_paths(edges, np.where(owner < 0, np.inf, 0)).cost)
    return np.where(reached, np.maximum(owner, 0), -1)


def _assemble(
    stem: Centreline, branches: list[Branch], rings: Rings, owner: np.ndarray, cell: float
) -> tuple[Skeleton, np.ndarray]:
    """The cylinder model, and the place in it of each ring; a last entry of -1 serves cells of no ring."""
    nodes = [branch.along for branch in branches]
    along = np.unique(np.concatenate([np.linspace(0, stem.length, max(2, round(stem.length / (4 * cell)))), nodes]))
    columns = stem.at(along), stem.radius_at(along), np.interp(along, stem.along, stem.bridged) > 0.5
    rows = [
        (point, radius, i - 1, 0, 0, hidden) for i, (point, radius, hidden) in enumerate(zip(*columns, strict=True))
    ]
    ring_owner = np.zeros(len(rings.centres) + 1, int)
    ring_owner[rings.ring] = owner
    place = np.full(len(rings.centres) + 1, -1)
    for axis in rings.axes():
        number, before = ring_owner[axis[0]], rings.parents[axis[0]]
        parent = place[before] if before >= 0 else int(np.searchsorted(along, nodes[number - 1]))
        if len(axis) < 3:  # A bump on the surface, not a branch.
            place[axis] = parent
            continue
        order, centres = rows[parent][3] + 1, rings.centres[axis]
        centres[1:-1] = (centres[:-2] + 2 * centres[1:-1] + centres[2:]) / 4
        for ring, centre in zip(axis, centres, strict=True):
            leap = np.linalg.norm(centre - rows[parent][0]) - 3 * rows[parent][1] > 2 * RING * cell
            rows.append((centre, rings.radii[ring], parent, order, number, leap))
            parent = place[ring] = len(rows) - 1
    return Skeleton(*(np.array(column) for column in zip(*rows, strict=True))), place
