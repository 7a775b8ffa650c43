"""What a user may choose about a booth reconstruction."""

import math
from dataclasses import dataclass

import numpy as np

from phytoscan.core.errors import InputError


@dataclass(frozen=True)
class BoothSettings:
    """Whatever is left out is derived from the rig and the pictures.

    - `voxel`: the voxel's edge in millimetres.
    - `bounds`: (x0, y0, z0, x1, y1, z1) of the volume, in millimetres.
    - `strict`: the paper's rule alone. A voxel stays when its centre falls on the mask in every view.
    - `thresholds`: the highest red, green and blue that count as plant.
    - `refine`: whether poses may be refined and thin parts recovered when the hull explains the silhouettes poorly.
    """

    voxel: float | None = None
    bounds: tuple[float, ...] | None = None
    strict: bool = False
    thresholds: tuple[int, ...] | None = None
    refine: bool = True

    def __post_init__(self) -> None:
        if self.voxel is not None and not (math.isfinite(self.voxel) and self.voxel > 0):
            raise InputError(f"voxel must be a number of millimetres above zero, not {self.voxel:g}")
        if self.bounds is not None:
            bounds = np.ravel(self.bounds).astype(float)
            if bounds.size != 6 or not np.isfinite(bounds).all() or (bounds[3:] <= bounds[:3]).any():
                raise InputError(
                    "bounds must be X0 Y0 Z0 X1 Y1 Z1, the lower corner and then the upper one, "
                    f"not {' '.join(f'{value:g}' for value in bounds)}"
                )
            object.__setattr__(self, "bounds", tuple(bounds.tolist()))
        if self.thresholds is not None and (
            len(self.thresholds) != 3 or not all(0 <= t <= 255 for t in self.thresholds)
        ):
            raise InputError(f"thresholds must be a red, a green and a blue from 0 to 255, not {self.thresholds}")
