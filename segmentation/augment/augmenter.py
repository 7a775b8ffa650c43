"""Drawing augmented training samples from labelled plants.

The order is leaf moves, cropping, down-sampling, then the global changes, so that the cost follows the size of the
sample and not that of the cloud.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError, naming
from phytoscan.core.spatial.sampling import spacing
from phytoscan.core.threads import parallel_map
from phytoscan.segmentation.augment.global_moves import crop_box, deform, multiply, relight
from phytoscan.segmentation.augment.leaf_moves import MAX_HEIGHT_RATIO, Part, Shoot, move_leaves
from phytoscan.segmentation.datasets.dataset import Dataset, Example, spelling
from phytoscan.segmentation.datasets.leaves import find_leaves
from phytoscan.segmentation.datasets.sampling import bounds, centre, down_sample
from phytoscan.segmentation.training.recipes import Augmentation

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Plant:
    body: Part  # All that is no leaf; the whole cloud if leaves do not move.
    shoot: Shoot
    box: np.ndarray


class Augmenter:
    """`Augmenter(dataset, settings, points).draw(index, rng)` is a new sample of one example.

    Samples have `points` points in random order, or all of them if that is None. Without online down-sampling, both
    the points and their order are drawn once. Samples are in the frame of `centre`, and have every array that
    `prepare` keeps. No two blades or leaves of a sample share a number.

    Leaves only cross over between the plants of `dataset`, so held-out plants must not be in it.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: Augmentation,
        points: int | None = None,
        sampling: str = "random",
        prepare: Callable[[Cloud], Cloud] = lambda cloud: cloud,
        seed: int = 0,
    ) -> None:
        self.settings, self.points, self.sampling = settings, points, sampling
        self._plants = parallel_map(
            lambda item: self._set_up(item[1], dataset, prepare, np.random.default_rng([seed, item[0]])),
            enumerate(dataset),
        )
        self._cultivars = np.unique([spelling(example.cultivar) for example in dataset], return_inverse=True)[1]
        self._plant_ids = np.unique([example.plant for example in dataset], return_inverse=True)[1]
        if settings.needs_leaves and not any(plant.shoot.leaves for plant in self._plants):
            raise InputError("leaf augmentations were asked for, but no leaf was found on any training plant")
        if settings.crossover:
            self._check_donors()

    def __len__(self) -> int:
        return len(self._plants)

    def draw(self, index: int, rng: np.random.Generator) -> Cloud:
        plant, settings = self._plants[index], self.settings
        leaves = move_leaves(plant.shoot, self._relatives(index), settings, rng) if plant.shoot.leaves else []
        sample = self._gather([plant.body, *leaves], crop_box(plant.box, settings, rng), rng)
        return relight(deform(sample, plant.shoot.height, settings, rng), settings, rng)

    def _relatives(self, index: int) -> list[Shoot]:
        """The other plants of this one's cultivar."""
        related = (self._cultivars == self._cultivars[index]) & (self._plant_ids != self._plant_ids[index])
        return [self._plants[other].shoot for other in np.flatnonzero(related)]

    def _check_donors(self) -> None:
        if not any(self._relatives(index) for index in range(len(self))):
            raise InputError("leaf crossover needs two training plants of one cultivar")
        alone = sum(not any(map(plant.shoot.is_like, self._relatives(at))) for at, plant in enumerate(self._plants))
        if alone:
            log.warning(
                "%d of %d clouds keep their own leaves: no other plant of their cultivar is within %g times their "
                "height.",
                *(alone, len(self), MAX_HEIGHT_RATIO),
            )

    def _set_up(
        self, example: Example, dataset: Dataset, prepare: Callable[[Cloud], Cloud], rng: np.random.Generator
    ) -> _Plant:
        cloud, origin = centre(example.cloud)
        height = cloud.meta["height"]
        with naming(example.name):
            cloud = prepare(cloud)
        box, leaves = bounds(cloud.xyz), None
        if self.settings.needs_leaves:
            try:
                leaves = find_leaves(example, dataset.classes, dataset.roles)
            except InputError as error:
                log.warning("%s. Its leaves will not move.", error)
        if leaves is not None and cloud.instance is not None and (cloud.instance > 0).any():
            # Numbered by rank, a leaf that crosses over has the number of the one that it replaces.
            cloud = replace(cloud, instance=np.where(cloud.instance < 0, cloud.instance, leaves.rank))
        kept: np.ndarray | slice = slice(None)
        if self.points and not self.settings.online:
            kept = down_sample(cloud.xyz, self.points, self.sampling, rng)
            cloud = cloud.select(kept)
        if leaves is None:
            return _Plant(Part(cloud, np.arange(len(cloud))), Shoot([], height), box)
        rank = leaves.rank[kept]
        parts = [
            Part(cloud, np.flatnonzero(rank == number), base=base - origin, axis=axis, reach=reach)
            for number, (base, axis, reach) in enumerate(zip(leaves.base, leaves.axis, leaves.reach, strict=True), 1)
        ]
        shoot = Shoot(parts, height, spacing(cloud.xyz) if self.settings.crossover else 0)
        return _Plant(Part(cloud, np.flatnonzero(rank == 0)), shoot, box)

    def _gather(self, parts: Sequence[Part], box: np.ndarray | None, rng: np.random.Generator) -> Cloud:
        """The parts' points inside `box`, down-sampled if that is done for every sample."""
        total, body = sum(len(part.rows) for part in parts), parts[0].cloud
        count = self.points if self.settings.online else None
        if len(parts) == 1 and box is None:
            return body.select(down_sample(body.xyz, count, self.sampling, rng)) if count else body
        if count and self.sampling == "random" and 2 * count < total:
            # Cropping a random subset, then sampling it, is the same as sampling the cropped cloud.
            drawn = np.sort(rng.choice(total, count * (1 if box is None else 2), replace=False))
            owner, rows, xyz = _place(parts, drawn, box)
            if len(rows) >= count:
                return _assemble(parts, owner, rows, xyz, down_sample(xyz, count, "random", rng))
        owner, rows, xyz = _place(parts, np.arange(total), box)
        if len(rows) == 0:
            return self._gather(parts, None, rng)
        # The papers' networks pick centres and ball members in point order, so a new order would be an augmentation.
        keep = down_sample(xyz, count, self.sampling, rng) if count else np.argsort(rows, kind="stable")
        return _assemble(parts, owner, rows, xyz, keep)


def _place(parts: Sequence[Part], drawn: np.ndarray, box: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """Part number, row and new position of the sorted `drawn` points of all parts end to end, if inside `box`."""
    starts = np.cumsum([0, *(len(part.rows) for part in parts)])
    edges = np.searchsorted(drawn, starts)
    rows, xyz = np.empty(len(drawn), np.int64), np.empty((len(drawn), 3), np.float32)
    for part, start, first, last in zip(parts, starts, edges, edges[1:], strict=False):
        rows[first:last] = part.rows[drawn[first:last] - start]
        moved = part.placed_from_cloud.astype(np.float32)
        xyz[first:last] = multiply(part.cloud.xyz.take(rows[first:last], axis=0), moved[:3, :3]) + moved[:3, 3]
    owner = np.repeat(np.arange(len(parts)), np.diff(edges))
    if box is None:
        return owner, rows, xyz
    tests = [(xyz[:, axis] >= box[0, axis]) & (xyz[:, axis] <= box[1, axis]) for axis in range(3)]
    inside = np.flatnonzero(tests[0] & tests[1] & tests[2])
    return owner[inside], rows[inside], xyz.take(inside, axis=0)


def _assemble(parts: Sequence[Part], owner: np.ndarray, rows: np.ndarray, xyz: np.ndarray, keep: np.ndarray) -> Cloud:
    """The cloud of the placed points `keep`, with every array that all the parts have."""
    order = np.argsort(keep)
    undo = np.empty_like(order)
    undo[order] = np.arange(len(order))
    pieces = np.split(rows[keep[order]], np.searchsorted(owner[keep[order]], np.arange(1, len(parts))))

    def joined(tables: list[dict[str, np.ndarray]]) -> dict[str, Any]:
        result = {}
        for name in set(tables[0]).intersection(*tables) - {"xyz"}:
            taken = [table[name].take(piece, axis=0) for table, piece in zip(tables, pieces, strict=True)]
            if name == "normals":
                taken = [multiply(array, part.rotation) for array, part in zip(taken, parts, strict=True)]
            if name == "blade":
                _renumber_donated(taken, parts)
            if len({array.shape[1:] for array in taken}) == 1:
                result[name] = np.concatenate(taken).take(undo, axis=0)
        return result

    arrays, scalars = joined([part.cloud.arrays() for part in parts]), joined([part.cloud.scalars for part in parts])
    return Cloud(xyz.take(keep, axis=0), **arrays, scalars=scalars, meta=parts[0].cloud.meta)


def _renumber_donated(blades: list[np.ndarray], parts: Sequence[Part]) -> None:
    """In place, give the blades that came from other plants numbers that no blade of this sample has."""
    highest = max(blade.max(initial=0) for blade in blades)
    for blade, part in zip(blades, parts, strict=True):
        if part.cloud is not parts[0].cloud:
            numbers, place = np.unique(blade[blade > 0], return_inverse=True)
            blade[blade > 0] = highest + 1 + place
            highest += len(numbers)
