"""The local augmentations of Xin et al. 2023. They only compose transforms: no point is touched until it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.segmentation.augment.global_moves import UP
from phytoscan.segmentation.training.recipes import Augmentation

# The paper's plants are a week apart at most. Beyond this ratio of heights, leaves of one rank differ in shape too.
MAX_HEIGHT_RATIO = 2.0
# The most that crossover makes a leaf longer or shorter, so that a bud never stands in for a grown leaf.
MAX_REACH_RATIO = 1.5


@dataclass(frozen=True, eq=False)
class Part:
    """Some `rows` of a cloud, and where they are now.

    A leaf also has its present `base` (3,), its `axis` (3,), and its `reach` from the base in mm.
    """

    cloud: Cloud
    rows: np.ndarray
    placed_from_cloud: np.ndarray = field(default_factory=lambda: np.eye(4))
    base: np.ndarray = field(default_factory=lambda: np.zeros(3))
    axis: np.ndarray = field(default_factory=UP.copy)
    reach: float = 0.0

    @property
    def rotation(self) -> np.ndarray:
        """(3, 3): `placed_from_cloud` without its scaling."""
        return self.placed_from_cloud[:3, :3] / np.linalg.norm(self.placed_from_cloud[:3, 0])

    @property
    def azimuth(self) -> float:
        return float(np.degrees(np.arctan2(self.axis[1], self.axis[0])))

    def moved_to(self, base: np.ndarray) -> "Part":
        return replace(self, placed_from_cloud=rigid(np.eye(3), base - self.base) @ self.placed_from_cloud, base=base)

    def turned(self, axis: np.ndarray, degrees: float) -> "Part":
        """The leaf rotated about its base."""
        rotation = rotation_about(axis, degrees)
        turn = rigid(rotation, self.base - rotation @ self.base)
        return replace(self, placed_from_cloud=turn @ self.placed_from_cloud, axis=rotation @ self.axis)

    def scaled(self, factor: float) -> "Part":
        """The leaf enlarged about its base."""
        scaling = rigid(factor * np.eye(3), (1 - factor) * self.base)
        return replace(self, placed_from_cloud=scaling @ self.placed_from_cloud, reach=factor * self.reach)

    def thinned(self, share: float, rng: np.random.Generator) -> "Part":
        return self if share >= 1 else replace(self, rows=self.rows[rng.random(len(self.rows)) < share])


@dataclass(frozen=True, eq=False)
class Shoot:
    """The `leaves` of one plant, lowest first. Its `height` and the `spacing` of its points are in mm."""

    leaves: Sequence[Part]
    height: float
    spacing: float = 0.0

    def is_like(self, other: "Shoot") -> bool:
        """Whether the two are near enough in size to exchange leaves."""
        return _within(self.height, other.height, MAX_HEIGHT_RATIO)


def _within(first: float, second: float, ratio: float) -> bool:
    return first <= ratio * second and second <= ratio * first


def move_leaves(
    shoot: Shoot, others: Sequence[Shoot], settings: Augmentation, rng: np.random.Generator
) -> Sequence[Part]:
    """A plant's leaves after every leaf augmentation. `others` are the other training plants of its cultivar."""
    leaves, height, relatives = shoot.leaves, shoot.height, [plant.leaves for plant in (shoot, *others)]
    if settings.crossover:
        leaves = _cross_over(shoot, [other for other in others if shoot.is_like(other)], settings.crossover, rng)
    if settings.internodes and len(leaves) > 1:
        leaves = _space(leaves, _draw_internodes(len(leaves) - 1, settings.internodes, relatives, rng))
    if settings.phyllotaxis and len(leaves) > 1:
        angles = _draw_angles(len(leaves) - 1, settings.phyllotaxis, relatives, rng)
        azimuths = leaves[0].azimuth + np.concatenate([[0], np.cumsum(angles)])
        leaves = [leaf.turned(UP, azimuth - leaf.azimuth) for leaf, azimuth in zip(leaves, azimuths, strict=True)]
    if settings.leaf_translate:
        leaves = [leaf.moved_to(leaf.base + UP * height * rng.normal(0, settings.leaf_translate)) for leaf in leaves]
    if settings.leaf_turn:
        leaves = [leaf.turned(UP, rng.uniform(-settings.leaf_turn, settings.leaf_turn)) for leaf in leaves]
    if settings.leaf_roll:
        leaves = [leaf.turned(leaf.axis, rng.uniform(-settings.leaf_roll, settings.leaf_roll)) for leaf in leaves]
    return leaves


def _cross_over(shoot: Shoot, others: Sequence[Shoot], count: int, rng: np.random.Generator) -> list[Part]:
    """Replace up to `count` leaves, each by another plant's leaf of that rank, at the old one's base and azimuth.

    The paper scales every plant to a height of 1, so a leaf keeps its size relative to its plant.
    """
    crossed, replaced = list(shoot.leaves), 0
    for rank in rng.permutation(len(crossed)):
        old = shoot.leaves[rank]
        donors = [
            other
            for other in others
            if rank < len(other.leaves)
            and _within(other.leaves[rank].reach / other.height, old.reach / shoot.height, MAX_REACH_RATIO)
        ]
        if donors and replaced < count:
            donor = donors[rng.integers(len(donors))]
            factor = shoot.height / donor.height
            # A leaf with denser points than its new plant would stand out, and take more than its share of a sample.
            density = (factor * donor.spacing / shoot.spacing) ** 2 if donor.spacing and shoot.spacing else 1
            new = donor.leaves[rank].scaled(factor).thinned(density, rng)
            crossed[rank] = new.turned(UP, old.azimuth - new.azimuth).moved_to(old.base)
            replaced += 1
    return crossed


def _draw_internodes(
    count: int, statistics: str | tuple[float, float], relatives: Sequence[Sequence[Part]], rng: np.random.Generator
) -> np.ndarray:
    if not isinstance(statistics, str):
        return np.abs(rng.normal(*statistics, count))
    # Internodes change along the stem, so each is drawn from those of its own rank. Plants differ in age, so the
    # lengths are then scaled to span this one.
    measured = [
        [abs(shoot[rank + 1].base[2] - shoot[rank].base[2]) for shoot in relatives if len(shoot) > rank + 1]
        for rank in range(count)
    ]
    drawn = np.array([rng.choice(lengths) for lengths in measured])
    own_span = sum(lengths[0] for lengths in measured)  # The plant itself is the first of its relatives.
    return drawn * own_span / max(drawn.sum(), 1e-9)


def _draw_angles(
    count: int, statistics: str | tuple[float, float], relatives: Sequence[Sequence[Part]], rng: np.random.Generator
) -> np.ndarray:
    if not isinstance(statistics, str):
        return rng.normal(*statistics, count)
    # One plant's angles, so that the spiral keeps one hand.
    shoots = [shoot for shoot in relatives if len(shoot) > 1]
    return rng.choice(np.diff([leaf.azimuth for leaf in shoots[rng.integers(len(shoots))]]), count)


def _space(leaves: Sequence[Part], internodes: np.ndarray) -> list[Part]:
    """Slide the leaves along the stem to these spacings, shortened alike if the last would pass the old top leaf."""
    bases = np.array(sorted((leaf.base for leaf in leaves), key=lambda base: base[2]))
    rises = np.concatenate([[0], np.cumsum(internodes)])
    heights = bases[0, 2] + rises * min(1, np.ptp(bases[:, 2]) / max(rises[-1], 1e-9))
    x, y = (np.interp(heights, bases[:, 2], bases[:, axis]) for axis in (0, 1))
    return [leaf.moved_to(base) for leaf, base in zip(leaves, np.column_stack([x, y, heights]), strict=True)]
