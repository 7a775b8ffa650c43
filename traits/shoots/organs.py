"""A shoot's main stem, ranked organs and skeleton."""

from dataclasses import dataclass, replace

import numpy as np

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import FOLIAGE, STEMWORK, STICK, GrowthForm
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert, transform_points, unit
from phytoscan.core.spatial.sampling import principal_axes, search_tree, subsample
from phytoscan.traits.geometry.curves import Centreline, arc_lengths
from phytoscan.traits.geometry.skeleton import Skeleton
from phytoscan.traits.numbers import distinct
from phytoscan.traits.shoots.analysis import Analysis
from phytoscan.traits.shoots.branches import usual_radius
from phytoscan.traits.shoots.courses import Branch, Course, stem_direction
from phytoscan.traits.shoots.neighbours import other_plants
from phytoscan.traits.shoots.rods import as_rods
from phytoscan.traits.shoots.skeleton import build_skeleton

MIN_POINTS = 20
_STICK_TOP, _LEAN = 0.25, 0.2  # The share of a stick that is taken as its top, and the mm aside for each mm down.
_MOST_PLANTS = 12  # That are taken out of one cloud, one after another.


@dataclass(frozen=True, eq=False)
class Leaf:
    """A ranked organ: a whole leaf with its leaflets, or on an inflorescence a silique or a shoot.

    Points and unit vectors are (3,), in mm.

    - `node`: where its centreline meets the stem's, `along` mm from the base. `base`: where it leaves the stem.
    - `direction`: the chord over its first 30 mm. `axis`: the principal axis of its stemwork, outwards.
    - `midrib` (M, 3): from the node to the tip of its last blade.
    - `flags`: `bridged` if the start of its stalk is hidden.
    - `shares_node`: it has the node of the leaf before, as the second of a pair or a blade in a grass's whorl has.
    """

    rank: int
    along: float
    node: np.ndarray
    base: np.ndarray
    direction: np.ndarray
    axis: np.ndarray
    midrib: np.ndarray
    flags: tuple[str, ...]
    shares_node: bool = False

    @property
    def length(self) -> float:
        return float(arc_lengths(self.midrib)[-1])


@dataclass(frozen=True, eq=False)
class ShootOrgans:
    """The main `stem`, the `leaves` in the order of their ranks, and the cylinder model of all stemwork.

    For each of the cloud's N points, `instance` is its leaf's rank (0 for none, -1 if it is unlabelled), `blade` its
    blade's number, and `attached` says that it is of this plant: no soil, stick, stray or `other_plants`.
    """

    stem: Centreline
    leaves: tuple[Leaf, ...]
    skeleton: Skeleton
    instance: np.ndarray
    blade: np.ndarray
    attached: np.ndarray
    form: GrowthForm
    other_plants: int = 0

    @property
    def blade_count(self) -> int:
        return int(np.count_nonzero(distinct(self.blade[self.attached])[0] > 0))


def find_architecture(
    xyz: np.ndarray, label: np.ndarray, blade: np.ndarray | None = None, form: GrowthForm | None = None
) -> ShootOrgans:
    """Find the organs of one shoot: `xyz` (N, 3) in mm with z up, and its classes in `label` (N,).

    Each of the blades numbered in `blade` (N,) goes whole to one leaf. Blades and the growth `form` are recognised if
    they are not given. Raises `InputError` if there is no stem.
    """
    label = np.where(np.isfinite(xyz).all(axis=1), label, UNLABELLED)
    return find_organs(Cloud(xyz, label=label, blade=blade), form)[0]


def find_organs(
    cloud: Cloud, form: GrowthForm | None = None, soil: float | None = None, keep_ranks: bool = False
) -> tuple[ShootOrgans, Analysis, np.ndarray]:
    """The organs of the largest plant in a cloud, their analysis, and the index of each leaf in `Analysis.leaves`.

    Leaves that `cloud.instance` gives are kept. They are ranked along the stem, or by its numbers with `keep_ranks`.
    """
    label = np.asarray(cloud.label)
    if np.count_nonzero(label == STEMWORK) < MIN_POINTS:
        raise InputError(f"fewer than {MIN_POINTS} points are labelled as stemwork (class {STEMWORK})")
    found, others = Analysis(cloud, form, soil), 0
    if _stick_is_stem(found):
        found = Analysis(replace(cloud, label=np.where(label == STICK, STEMWORK, label)), form, soil)
    while others < _MOST_PLANTS and (is_other := other_plants(found)) is not None:
        kept = np.where(is_other, UNLABELLED, np.asarray(found.cloud.label))
        found, others = Analysis(replace(found.cloud, label=kept), form, soil), others + 1
    blade = _blades(found, label)
    if found.form == "inflorescence":
        found = Analysis(as_rods(found, blade), found.form, soil)
    order = found.ranking.order
    if found.given is not None and keep_ranks:
        order = np.argsort([leaf.given for leaf in found.leaves])
    is_in_place = order == found.ranking.order
    shares_node = found.ranking.shares_node & is_in_place & np.roll(is_in_place, 1)
    branches = [found.leaves[index] for index in order]
    ranks = [one.given if keep_ranks and one.given else rank for rank, one in enumerate(branches, 1)]
    part_rank = _part_ranks(found, branches, ranks)
    cell_rank, tissue = found.cell_ranks(part_rank), found.tissue
    if cloud.instance is None:
        instance = _whole_blades(np.append(cell_rank, 0)[tissue.cell_of], blade, tissue.cell_of >= 0)
        instance[label == UNLABELLED] = UNLABELLED
    else:
        instance = cloud.instance if keep_ranks else _renumbered(cloud.instance, [one.given for one in branches])

    world_from_own = invert(tissue.own_from_world)
    stem = replace(found.stem, points=transform_points(world_from_own, found.stem.points))
    leaves = tuple(
        replace(_leaf(rank, one.course, found, cell_rank == rank, world_from_own), shares_node=bool(shares))
        for rank, one, shares in zip(ranks, branches, shares_node, strict=True)
    )
    skeleton = build_skeleton(found.branching, branches, np.maximum(part_rank, 0))
    skeleton = replace(skeleton, points=transform_points(world_from_own, skeleton.points))
    return ShootOrgans(stem, leaves, skeleton, instance, blade, tissue.cell_of >= 0, found.form, others), found, order


def _stick_is_stem(found: Analysis) -> bool:
    """Whether what a model called a stick is the stem itself: the stem grows out of its top, and not beside it."""
    cloud, stem, radius = found.cloud, found.stem, usual_radius(found.stem, found.parts)
    stick = cloud.xyz.compress(cloud.label == STICK, axis=0)
    if cloud.confidence is None or len(stick) < MIN_POINTS:
        return False
    stick = transform_points(found.tissue.own_from_world, stick[subsample(stick, 2000)])
    top = stick[stick[:, 2] >= np.quantile(stick[:, 2], 1 - _STICK_TOP)]
    along = stem.locate(top)[0]
    offsets = top - stem.at(along)
    # Below the stem's foot its line is not known, and may lean.
    allowed = radius + _LEAN * np.maximum(-offsets[:, 2] * (along <= 0), 0).mean()
    is_round_axis = np.hypot(*offsets.mean(axis=0)[:2]) < allowed and np.median(np.hypot(*offsets.T[:2])) < 2 * allowed
    # A real stick has at least half of a stem's wall beside it.
    around = search_tree(top).query(found.tissue.stemwork, distance_upper_bound=2 * allowed)[0] < np.inf
    is_level = found.tissue.stemwork[:, 2] < top[:, 2].max() - allowed
    is_alone = np.count_nonzero(around & is_level) * found.tissue.cell**2 < np.pi * radius * np.ptp(top[:, 2])
    return bool(is_round_axis and is_alone and along.max() < stem.length)


def _part_ranks(found: Analysis, leaves: list[Branch], ranks: list[int]) -> np.ndarray:
    """(P,) 0 for the stem and what has no rank, and -1 for scraps."""
    branching = found.branching
    rank = np.where(branching.tree.of_rings(branching.inside) | branching.shared | (branching.branch >= 0), 0, -1)
    for one, number in zip(leaves, ranks, strict=True):
        rank[one.members] = number
    return rank


def _blades(found: Analysis, label: np.ndarray) -> np.ndarray:
    """(N,) the given numbers where there are any, and elsewhere those that were found."""
    tissue, given = found.tissue, found.cloud.blade
    ours = np.concatenate([np.zeros(tissue.stem_count, int), found.blade_numbers, [0]])[tissue.cell_of]
    return ((ours if given is None else np.where(given < 0, ours, given)) * (label == FOLIAGE)).astype(np.int32)


def _whole_blades(rank: np.ndarray, blade: np.ndarray, attached: np.ndarray) -> np.ndarray:
    """(N,) the points' `rank`, with each `blade` given whole to the leaf that has most of it."""
    own = np.flatnonzero((blade > 0) & attached)
    number, ranks = distinct(blade[own])[1], rank.max(initial=0) + 1
    votes = np.bincount(number * ranks + rank[own], minlength=(number.max(initial=0) + 1) * ranks)
    rank[own] = votes.reshape(-1, ranks).argmax(axis=1)[number]
    return rank.astype(np.int32)


def _renumbered(instance: np.ndarray, numbers: list[int]) -> np.ndarray:
    """(N,) with each of `numbers` replaced by its place in that list, from 1."""
    old, index = distinct(instance)
    ranks = {number: rank for rank, number in enumerate(numbers, 1)}
    return np.array([ranks.get(number, min(number, 0)) for number in old.tolist()], np.int32)[index]


def _leaf(rank: int, course: Course, found: Analysis, cells: np.ndarray, world_from_own: np.ndarray) -> Leaf:
    """`cells` (M,) marks the leaf's own."""
    tissue, stem = found.tissue, found.stem
    midrib, turn = transform_points(world_from_own, course.line), world_from_own[:3, :3]
    stalks = tissue.stemwork[cells[: tissue.stem_count]]
    centre, _, axes = principal_axes(stalks if len(stalks) >= 10 else np.vstack([course.line, tissue.points[cells]]))
    axis = axes[0] if axes[0] @ (centre - course.line[0]) >= 0 else -axes[0]
    sine = np.linalg.norm(np.cross(course.direction, stem_direction(stem, course.along)))
    direction = unit(turn @ course.direction)
    base = midrib[0] + direction * stem.radius_at(course.along) / max(sine, 0.3)
    is_bridged = found.habit.has_petioles and course.gap > max(2 * found.branching.radius, 0.05 * course.length)
    return Leaf(rank, course.along, midrib[0], base, direction, turn @ axis, midrib, ("bridged",) if is_bridged else ())
