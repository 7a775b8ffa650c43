"""The local augmentations of Xin et al. 2023. They only compose transforms: no point is touched until it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.segmentation.training.recipes import Augmentation

UP = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True, eq=False)
class Part:
    """Some `rows` of a cloud, and where they are now. A leaf also has its present `base` and `axis`."""

    cloud: Cloud
    rows: np.ndarray
    placed_from_cloud: np.ndarray
    base: np.ndarray
    axis: np.ndarray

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


Shoot = Sequence[Part]  # The leaves of one plant, lowest first.


def move_leaves(
    leaves: Shoot, others: Sequence[Shoot], height: float, settings: Augmentation, rng: np.random.Generator
) -> Shoot:
    """A plant's leaves after every leaf augmentation. `others` are the other training plants of its cultivar."""
    relatives = [leaves, *others]
    if settings.crossover:
        leaves = _cross_over(leaves, others, settings.crossover, rng)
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


def _cross_over(leaves: Shoot, others: Sequence[Shoot], count: int, rng: np.random.Generator) -> Shoot:
    """Replace `count` leaves, each by another plant's leaf of that rank, at the old one's base and azimuth."""
    crossed = list(leaves)
    shared = min(len(leaves), max(map(len, others), default=0))
    for rank in rng.permutation(shared)[:count]:
        donors = [shoot[rank] for shoot in others if len(shoot) > rank]
        old, new = leaves[rank], donors[rng.integers(len(donors))]
        crossed[rank] = new.turned(UP, old.azimuth - new.azimuth).moved_to(old.base)
    return crossed


def _draw_internodes(
    count: int, statistics: str | tuple[float, float], relatives: Sequence[Shoot], rng: np.random.Generator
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
    return drawn * sum(lengths[0] for lengths in measured) / max(drawn.sum(), 1e-9)


def _draw_angles(
    count: int, statistics: str | tuple[float, float], relatives: Sequence[Shoot], rng: np.random.Generator
) -> np.ndarray:
    if not isinstance(statistics, str):
        return rng.normal(*statistics, count)
    # One plant's angles, so that the spiral keeps one hand.
    shoots = [shoot for shoot in relatives if len(shoot) > 1]
    return rng.choice(np.diff([leaf.azimuth for leaf in shoots[rng.integers(len(shoots))]]), count)


def _space(leaves: Shoot, internodes: np.ndarray) -> Shoot:
    """Slide the leaves along the stem to these spacings, shortened alike if the last would pass the old top leaf."""
    bases = np.array(sorted((leaf.base for leaf in leaves), key=lambda base: base[2]))
    rises = np.concatenate([[0], np.cumsum(internodes)])
    heights = bases[0, 2] + rises * min(1, np.ptp(bases[:, 2]) / max(rises[-1], 1e-9))
    x, y = (np.interp(heights, bases[:, 2], bases[:, axis]) for axis in (0, 1))
    return [leaf.moved_to(base) for leaf, base in zip(leaves, np.column_stack([x, y, heights]), strict=True)]
