"""A simulated plant with its ground truth."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phytoscan.simulation.mesh import Mesh


class TrueTrait(NamedTuple):
    """A row of the traits table, less its `plant` and `flag`. `rank` is None for an organ that has none."""

    organ: str
    rank: int | None
    trait: str
    value: float
    unit: str


class Axis(NamedTuple):
    """The centre line `path` (n, 3) and `radius` (n,) of a stem or a branch, from base to tip, in mm.

    `parent` is the index of the axis that it grows from, or -1, and `instance` is its leaf, or 0.
    """

    path: np.ndarray
    radius: np.ndarray
    parent: int = -1
    instance: int = 0


@dataclass(frozen=True, eq=False)
class TrueSkeleton:
    """A rooted tree of N points, each after its parent.

    `xyz` (N, 3) and `radius` (N,) are mm. `parent` (N,) is -1 at the root. `order` (N,) is 0 on the main stem and
    one more on each branch from it. `instance` (N,) is the leaf, or 0.
    """

    xyz: np.ndarray
    parent: np.ndarray
    radius: np.ndarray
    order: np.ndarray
    instance: np.ndarray

    @classmethod
    def from_axes(cls, axes: Iterable[Axis]) -> "TrueSkeleton":
        """Join axes, each after its parent. A branch's first point gives way to its parent's nearest one."""
        pieces: list[tuple[np.ndarray, ...]] = []
        starts = [0]
        for axis in axes:
            skip, joint, order = 0, -1, 0
            if axis.parent >= 0:
                host = pieces[axis.parent]
                skip, order = 1, host[3][0] + 1
                joint = starts[axis.parent] + int(np.linalg.norm(host[0] - axis.path[0], axis=1).argmin())
            count = len(axis.path) - skip
            parents = np.r_[joint, starts[-1] + np.arange(count - 1)]
            radii = np.broadcast_to(axis.radius, len(axis.path))[skip:]
            pieces.append((axis.path[skip:], parents, radii, np.full(count, order), np.full(count, axis.instance)))
            starts.append(starts[-1] + count)
        return cls(*(np.concatenate(column) for column in zip(*pieces, strict=True)))


@dataclass(frozen=True, eq=False)
class Plant:
    """`kind` names the crop. `axes` are the centre lines of the stem and of what grows from it.

    On a shoot, a leaf's instance is its rank, and `axes[rank]` is its petiole and rachis, or a grass leaf's midrib.
    """

    kind: str
    cultivar: str
    mesh: Mesh
    skeleton: TrueSkeleton
    traits: tuple[TrueTrait, ...]
    axes: tuple[Axis, ...] = ()

    def trait(self, name: str, rank: int | None = None) -> float:
        """The true value of one trait."""
        return {(row.trait, row.rank): row.value for row in self.traits}[name, rank]
