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
from phytoscan.core.geometry import rotation_about, unit
from phytoscan.core.threads import parallel_map
from phytoscan.segmentation.augment.leaf_moves import UP, Part, Shoot, move_leaves
from phytoscan.segmentation.datasets.dataset import Dataset, Example
from phytoscan.segmentation.datasets.leaves import find_leaves
from phytoscan.segmentation.training.recipes import Augmentation

log = logging.getLogger(__name__)


def bounds(xyz: np.ndarray) -> np.ndarray:
    """(2, 3) lower and upper corner of points (N, 3)."""
    return np.array([[reduce(xyz[:, axis]) for axis in range(3)] for reduce in (np.min, np.max)], float)


def centre(cloud: Cloud) -> tuple[Cloud, np.ndarray]:
    """The cloud centred in x and y with its lowest point at z = 0, and the (3,) mm that were subtracted.

    Its `meta` gets the `height` and the longest side, `size`, which later changes to the points leave alone.
    """
    lower, upper = bounds(cloud.xyz)
    origin = np.array([*(cloud.xyz[:, axis].mean(dtype=float) for axis in (0, 1)), lower[2]], np.float32)
    size = float((upper - lower).max())
    meta = {**cloud.meta, "size": size, "height": max(float(upper[2] - lower[2]), size / 100)}
    return replace(cloud, xyz=cloud.xyz - origin, meta=meta), origin


def down_sample(xyz: np.ndarray, count: int, sampling: str, rng: np.random.Generator) -> np.ndarray:
    """(count,) indices of points (N, 3) in random order: `random` or `farthest` ones. Too few points are repeated."""
    if len(xyz) <= count:
        return np.resize(rng.permutation(len(xyz)), count)
    if sampling == "random":
        return rng.choice(len(xyz), count, replace=False)
    from phytoscan.segmentation.networks.papers.neighbours import farthest_points

    return rng.permutation(farthest_points(xyz, count, int(rng.integers(len(xyz)))))


@dataclass(frozen=True, eq=False)
class _Plant:
    example: Example
    body: Part  # All that is no leaf; the whole cloud if leaves do not move.
    leaves: Shoot
    box: np.ndarray


class Augmenter:
    """`Augmenter(dataset, settings, points).draw(index, rng)` is a new sample of one example.

    Samples have `points` points in random order, or all of them if that is None. They are in the frame of `centre`.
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
            lambda item: self._set_up(item[1], dataset.classes, prepare, np.random.default_rng([seed, item[0]])),
            enumerate(dataset),
        )
        self._others = [
            [other.leaves for other in self._plants if example.is_related(other.example)]
            for example in (dataset if settings.needs_leaves else ())
        ]
        if settings.needs_leaves and not any(plant.leaves for plant in self._plants):
            raise InputError("leaf augmentations were asked for, but no leaf was found on any training plant")
        if settings.crossover and not any(self._others):
            raise InputError("leaf crossover needs two training plants of one cultivar")

    def __len__(self) -> int:
        return len(self._plants)

    def draw(self, index: int, rng: np.random.Generator) -> Cloud:
        plant, settings = self._plants[index], self.settings
        height = plant.body.cloud.meta["height"]
        leaves = move_leaves(plant.leaves, self._others[index], height, settings, rng) if plant.leaves else []
        box = plant.box * (1 - rng.uniform(*settings.crop)) if settings.crop else None
        sample = self._gather([plant.body, *leaves], box, rng)
        return _relight(_deform(sample, height, settings, rng), settings, rng)

    def _set_up(
        self, example: Example, classes: tuple[str, ...], prepare: Callable[[Cloud], Cloud], rng: np.random.Generator
    ) -> _Plant:
        cloud, origin = centre(example.cloud)
        with naming(example.name):
            cloud = prepare(cloud)
        box, leaves = bounds(cloud.xyz), None
        if self.settings.needs_leaves:
            try:
                leaves = find_leaves(example, classes)
                cloud = replace(cloud, instance=leaves.rank)
            except InputError as error:
                log.warning("%s. Its leaves will not move.", error)
        if self.points and not self.settings.online:
            cloud = cloud.select(down_sample(cloud.xyz, self.points, self.sampling, rng))
        if leaves is None:
            return _Plant(example, Part(cloud, np.arange(len(cloud)), np.eye(4), np.zeros(3), UP), [], box)
        poses = [(np.zeros(3), UP), *zip(leaves.base - origin, leaves.axis, strict=True)]
        parts = [
            Part(cloud, np.flatnonzero(cloud.instance == rank), np.eye(4), *pose) for rank, pose in enumerate(poses)
        ]
        return _Plant(example, parts[0], parts[1:], box)

    def _gather(self, parts: Sequence[Part], box: np.ndarray | None, rng: np.random.Generator) -> Cloud:
        """The parts' points inside `box`, down-sampled."""
        total, body = sum(len(part.rows) for part in parts), parts[0].cloud
        if len(parts) == 1 and box is None:
            return body.select(down_sample(body.xyz, self.points, self.sampling, rng)) if self.points else body
        if self.points and self.sampling == "random" and 2 * self.points < total:
            # Cropping a random subset, then sampling it, is the same as sampling the cropped cloud.
            drawn = np.sort(rng.choice(total, self.points * (1 if box is None else 2), replace=False))
            owner, rows, xyz = _place(parts, drawn, box)
            if len(rows) >= self.points:
                return _assemble(parts, owner, rows, xyz, down_sample(xyz, self.points, "random", rng))
        owner, rows, xyz = _place(parts, np.arange(total), box)
        if len(rows) == 0:
            return self._gather(parts, None, rng)
        keep = down_sample(xyz, self.points, self.sampling, rng) if self.points else np.arange(len(rows))
        return _assemble(parts, owner, rows, xyz, keep)


def _place(parts: Sequence[Part], drawn: np.ndarray, box: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """Part number, row and new position of the sorted `drawn` points of all parts end to end, if inside `box`."""
    starts = np.cumsum([0, *(len(part.rows) for part in parts)])
    edges = np.searchsorted(drawn, starts)
    rows, xyz = np.empty(len(drawn), np.int64), np.empty((len(drawn), 3), np.float32)
    for part, start, first, last in zip(parts, starts, edges, edges[1:], strict=False):
        rows[first:last] = part.rows[drawn[first:last] - start]
        moved = part.placed_from_cloud.astype(np.float32)
        xyz[first:last] = _times(part.cloud.xyz.take(rows[first:last], axis=0), moved[:3, :3]) + moved[:3, 3]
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
                taken = [
                    _times(array, part.placed_from_cloud[:3, :3]) for array, part in zip(taken, parts, strict=True)
                ]
            if len({array.shape[1:] for array in taken}) == 1:
                result[name] = np.concatenate(taken).take(undo, axis=0)
        return result

    arrays, scalars = joined([part.cloud.arrays() for part in parts]), joined([part.cloud.scalars for part in parts])
    return Cloud(xyz.take(keep, axis=0), **arrays, scalars=scalars, meta=parts[0].cloud.meta)


def _times(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return vectors @ matrix.T.astype(np.float32)


def _deform(cloud: Cloud, height: float, settings: Augmentation, rng: np.random.Generator) -> Cloud:
    """Equations 1 to 4: scale, rotate, translate and jitter."""
    matrix, xyz, normals = np.eye(3), cloud.xyz, cloud.normals
    if settings.scale:
        matrix = np.diag([*rng.uniform(*settings.scale, 2), 1])
    if settings.resize:
        matrix = matrix * rng.uniform(*settings.resize)
    if settings.tilt:
        alpha, beta = rng.normal(0, settings.tilt, 2).clip(-settings.tilt_limit, settings.tilt_limit)
        matrix = rotation_about((0, 1, 0), beta) @ rotation_about((1, 0, 0), alpha) @ matrix
    if settings.turn:
        matrix = rotation_about(UP, rng.uniform(0, 360)) @ matrix
    if not np.array_equal(matrix, np.eye(3)):
        xyz = _times(xyz, matrix)
        # The inverse transpose keeps normals square to a surface that is stretched unevenly.
        normals = None if normals is None else unit(_times(normals, np.linalg.inv(matrix).T))
    if settings.translate:
        xyz = xyz + (height * rng.uniform(-settings.translate, settings.translate, 3)).astype(np.float32)
    if settings.jitter or settings.jitter_z:
        spread = height * np.hypot(settings.jitter, UP * settings.jitter_z)
        xyz = xyz + rng.standard_normal(xyz.shape, np.float32) * spread.astype(np.float32)
    return replace(cloud, xyz=xyz, normals=normals)


def _relight(cloud: Cloud, settings: Augmentation, rng: np.random.Generator) -> Cloud:
    """Equation 6, for all views alike and for each on its own. Colours saturate at 255, as a camera's do."""
    if not (settings.brightness or settings.camera_brightness):
        return cloud
    gains = np.full((max(cloud.views, 1), 1), rng.uniform(*settings.brightness) if settings.brightness else 1.0)
    if settings.camera_brightness:
        gains = gains * rng.uniform(*settings.camera_brightness, gains.shape)

    def lit(colours: np.ndarray | None, gain: np.ndarray) -> np.ndarray | None:
        if colours is None:
            return None
        scaled = colours.reshape(len(colours), -1) * np.repeat(gain, 3).astype(np.float32)
        return np.rint(np.minimum(scaled, 255, out=scaled), out=scaled).astype(np.uint8).reshape(colours.shape)

    return replace(cloud, colour=lit(cloud.colour, gains.mean()), view_colours=lit(cloud.view_colours, gains))
