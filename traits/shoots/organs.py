"""A tomato plant's main stem, leaves and skeleton, from class labels alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phytoscan.core.cloud import UNLABELLED
from phytoscan.core.errors import InputError
from phytoscan.core.spatial.sampling import principal_axes
from phytoscan.core.threads import parallel_map
from phytoscan.traits.geometry.curves import Centreline, angle_between, arc_lengths
from phytoscan.traits.geometry.skeleton import Skeleton
from phytoscan.traits.geometry.tubes import find_stem
from phytoscan.traits.shoots.apex import settle_apex
from phytoscan.traits.shoots.canopy import Canopy, grow_canopy
from phytoscan.traits.shoots.petioles import Branch, find_branches, stem_clearance, stem_direction
from phytoscan.traits.shoots.tissue import STEMWORK, Tissue, build_tissue

MIN_POINTS = 20


@dataclass(frozen=True, eq=False)
class Leaf:
    """A whole leaf, with its leaflets. Points and unit vectors are (3,), in mm.

    - `node`: where its petiole meets the stem's centreline, `along` mm from the base. `base`: where it leaves the stem.
    - `direction`: the chord over the first 30 mm of the petiole. `axis`: the principal axis of its stemwork, outwards.
    - `midrib` (M, 3): from the node to the tip of the terminal leaflet.
    - `flags`: `bridged` if the start of the petiole is hidden, `no_petiole` if only a blade shows.
    """

    rank: int
    along: float
    node: np.ndarray
    base: np.ndarray
    direction: np.ndarray
    axis: np.ndarray
    midrib: np.ndarray
    flags: tuple[str, ...]

    @property
    def length(self) -> float:
        return float(arc_lengths(self.midrib)[-1])


@dataclass(frozen=True, eq=False)
class ShootOrgans:
    """The main `stem`, the `leaves` from the lowest up, and the cylinder model of all stemwork.

    For each of the cloud's N points, `instance` is its leaf's rank (0 for soil, stick and main stem; -1 if unlabelled),
    and `attached` says that it is plant, and no stray far from the rest.
    """

    stem: Centreline
    leaves: tuple[Leaf, ...]
    skeleton: Skeleton
    instance: np.ndarray
    attached: np.ndarray
    blade_count: int


Architecture = ShootOrgans


def find_architecture(xyz: np.ndarray, label: np.ndarray) -> ShootOrgans:
    """Find the organs of one tomato plant: `xyz` (N, 3) in mm with z up, and tomato classes in `label` (N,).

    Raises `InputError` if the stemwork holds no stem.
    """
    xyz = np.asarray(xyz, np.float32)
    if not np.isfinite(xyz).all():
        label = np.where(np.isfinite(xyz).all(axis=1), label, UNLABELLED)
    if np.count_nonzero(label == STEMWORK) < MIN_POINTS:
        raise InputError(f"fewer than {MIN_POINTS} points are labelled as stemwork (class {STEMWORK})")
    tissue = build_tissue(xyz, label)
    jobs: list[Callable[[], Any]] = [
        lambda: find_stem(tissue.stemwork, tissue.cell),
        lambda: (tissue.blade, tissue.gaps),
    ]
    stem = parallel_map(lambda job: job(), jobs)[0]
    if stem is None:
        raise InputError("the stemwork holds nothing shaped like a stem")
    stem = settle_apex(tissue, stem)
    clearance = stem_clearance(tissue, stem)
    branches = find_branches(tissue, stem, clearance)
    canopy = grow_canopy(tissue, stem, branches, clearance)
    leaves, rank = _rank_leaves(canopy, stem, branches)

    owner = np.append(canopy.owner, -1)[tissue.vertex]
    instance = np.where(label == UNLABELLED, UNLABELLED, rank[np.maximum(owner, 0)]).astype(np.int32)
    skeleton = replace(canopy.skeleton, leaves=rank[canopy.skeleton.leaves])
    return ShootOrgans(stem, leaves, skeleton, instance, owner >= 0, len(np.unique(tissue.blade)) - 1)


def _rank_leaves(canopy: Canopy, stem: Centreline, branches: list[Branch]) -> tuple[tuple[Leaf, ...], np.ndarray]:
    """The branches that are leaves, and the rank (0 if none) for each branch's number."""
    midribs = [canopy.midrib(number, branch) for number, branch in enumerate(branches, 1)]
    lengths = np.array([arc_lengths(midrib)[-1] for midrib in midribs])
    foliage = np.bincount(canopy.owner[canopy.tissue.stem_count :] + 1, minlength=len(branches) + 2)[2:]
    leaves: list[Leaf] = []
    rank = np.zeros(len(branches) + 1, int)
    for i in _leaves_among(branches, lengths, foliage, stem):
        rank[i + 1] = len(leaves) + 1
        leaves.append(_describe(len(leaves) + 1, branches[i], midribs[i], canopy.owner == i + 1, canopy.tissue, stem))
    return tuple(leaves), rank


def _leaves_among(branches: list[Branch], lengths: np.ndarray, foliage: np.ndarray, stem: Centreline) -> list[int]:
    """Leave out shoots, trusses, stubs and the growing tip: they are far smaller than the leaves below and above."""
    kept = [i for i, branch in enumerate(branches) if not branch.shoot]
    for i in sorted(kept, key=lambda i: lengths[i]):
        along, radius = branches[i].along, float(stem.radius_at(branches[i].along))
        below = [j for j in kept if branches[j].along < along - 2 * radius][-2:]
        above = [j for j in kept if branches[j].along > along + 2 * radius][:2]
        others = [j for j in kept if j != i]
        if not others:
            break
        upright = angle_between(branches[i].direction, stem_direction(stem, along)) < 25
        is_tip = stem.length - along < 3 * radius + 2 and (upright or branches[i].sessile)
        beside, leafy = (
            min(size[below].max(), size[above].max()) if below and above else 0 for size in (lengths, foliage)
        )
        top = lengths[below[-1]] if below and not above else 0
        bare = foliage[i] < 0.02 * np.median(foliage[others]) and lengths[i] < 0.3 * np.median(lengths[others])
        if bare or lengths[i] < max(
            (0.75 if foliage[i] < 0.2 * leafy else 0.42) * beside, (0.5 if is_tip else 0.2) * top, 4 * radius
        ):
            kept.remove(i)
    return kept


def _describe(rank: int, branch: Branch, midrib: np.ndarray, own: np.ndarray, tissue: Tissue, stem: Centreline) -> Leaf:
    node, direction = branch.path[0], branch.direction
    stalks = tissue.stemwork[own[: tissue.stem_count]]
    centre, _, axes = principal_axes(stalks if len(stalks) >= 10 else np.vstack([node, tissue.points[own]]))
    axis = axes[0] if axes[0] @ (centre - node) >= 0 else -axes[0]
    sine = np.linalg.norm(np.cross(direction, stem_direction(stem, branch.along)))
    base = node + direction * stem.radius_at(branch.along) / max(sine, 0.3)
    flags = ("bridged",) * (branch.gap > 0) + ("no_petiole",) * branch.sessile
    return Leaf(rank, branch.along, node, base, direction, axis, midrib, flags)
