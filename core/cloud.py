"""The point cloud that both rigs give."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.geometry import transform_points

UNLABELLED = -1

# Type and shape after the first axis; None stands for the number of views.
_ARRAYS: dict[str, tuple[type, tuple[int | None, ...]]] = {
    "xyz": (np.float32, (3,)),
    "normals": (np.float32, (3,)),
    "colour": (np.uint8, (3,)),
    "view_colours": (np.uint8, (None, 3)),
    "visible": (np.bool_, (None,)),
    "label": (np.int32, ()),
    "instance": (np.int32, ()),
    "confidence": (np.float32, ()),
    "blade": (np.int32, ()),
}


@dataclass(frozen=True, eq=False)
class Cloud:
    """N points seen from V views. Everything but `xyz` may be None. Change one with `dataclasses.replace`.

    - `xyz` (N, 3) float32 mm, z up, and `normals` (N, 3) float32, unit and outward.
    - `colour` (N, 3) uint8 RGB for display.
    - `view_colours` (N, V, 3) uint8: each view's pixel, whether or not the point is hidden from it.
    - `visible` (N, V) bool: the views that really see the point.
    - `label` (N,) int32 class, -1 where unlabelled, and its `confidence` (N,) float32 from 0 to 1.
    - `instance` (N,) int32: the leaf, from 1; 0 for points of no leaf; -1 where unknown.
    - `blade` (N,) int32: the single blade or leaflet, from 1; 0 for points of none; -1 where unknown.
    - `scalars`: any other (N,) columns, by name.
    - `meta`: small JSON values kept with the cloud, such as `plant`, `time`, `rig`, `voxel` (mm) and `flags`.
      `shift` (3,) is the millimetres that were subtracted from a cloud that lay far from the origin.
    """

    xyz: np.ndarray
    normals: np.ndarray | None = None
    colour: np.ndarray | None = None
    view_colours: np.ndarray | None = None
    visible: np.ndarray | None = None
    label: np.ndarray | None = None
    instance: np.ndarray | None = None
    confidence: np.ndarray | None = None
    scalars: dict[str, np.ndarray] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    blade: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, array in self.arrays().items():
            dtype, tail = _ARRAYS[name]
            array = np.ascontiguousarray(array, dtype)
            object.__setattr__(self, name, array)
            expected = (len(self.xyz), *(self.views if size is None else size for size in tail))
            if array.shape != expected:
                raise InputError(f"a cloud's {name} must have the shape {expected}, not {array.shape}")
        for name, array in self.scalars.items():
            if array.shape != (len(self),):
                raise InputError(f"a cloud's {name} must have the shape {(len(self),)}, not {array.shape}")

    def __len__(self) -> int:
        return len(self.xyz)

    @property
    def views(self) -> int:
        per_view = self.view_colours if self.view_colours is not None else self.visible
        return 0 if per_view is None or np.ndim(per_view) < 2 else np.shape(per_view)[1]

    def arrays(self) -> dict[str, Any]:
        """The standard arrays that this cloud has, by field name."""
        return {name: getattr(self, name) for name in _ARRAYS if getattr(self, name) is not None}

    def channels(self) -> np.ndarray:
        """(N, 3 + 3 V) float32: xyz, then the RGB of each view from 0 to 255. Fifteen views give 48 channels."""
        if self.view_colours is None:
            raise InputError("the cloud has no per-view colours")
        return np.hstack([self.xyz, self.view_colours.reshape(len(self), 3 * self.views)])

    def select(self, which: np.ndarray | slice) -> "Cloud":
        """The points picked by a boolean mask, indices or a slice."""
        arrays = {name: array[which] for name, array in self.arrays().items()}
        return replace(self, **arrays, scalars={name: array[which] for name, array in self.scalars.items()})

    def transformed(self, new_from_old: np.ndarray) -> "Cloud":
        """The cloud moved by a rigid (4, 4) transform. Normals turn with their points."""
        normals = None if self.normals is None else self.normals @ new_from_old[:3, :3].T
        return replace(self, xyz=transform_points(new_from_old, self.xyz), normals=normals)


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """A cloud, and the summary that is saved beside it as JSON."""

    cloud: Cloud
    summary: dict[str, Any]
