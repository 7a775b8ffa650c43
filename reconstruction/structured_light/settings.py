"""The choices in a turntable reconstruction."""

from typing import Self

from pydantic import Field, model_validator

from phytoscan.core.settings import Settings
from phytoscan.reconstruction.structured_light.decoding.stack import DecodeSettings


class TurntableSettings(Settings):
    """Lengths are millimetres. What is left as None is derived from the scan.

    - `voxel`: the spacing of the fused cloud. By default a camera pixel's width; a single stop is not thinned.
    - `sigma`: of the Gaussian filter. By default the spacing, or more if the scan is noisy. 0 turns it off.
    - `bounds`: x0 y0 z0 x1 y1 z1 of the box to keep, in the cloud's own frame.
    - `refine`: correct the table's angles by registration. This alone needs Open3D.
    - `keep_backdrop`: leave in the table, and whatever stands still around it.
    """

    voxel: float | None = Field(default=None, ge=0.001, le=100)
    sigma: float | None = Field(default=None, ge=0, le=100)
    bounds: tuple[float, float, float, float, float, float] | None = None
    refine: bool = True
    keep_backdrop: bool = False
    decoding: DecodeSettings = DecodeSettings()

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.bounds and any(low >= high for low, high in zip(self.bounds[:3], self.bounds[3:], strict=True)):
            raise ValueError("bounds must be the lower corner, then the upper one")
        return self
