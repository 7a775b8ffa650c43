"""The scale of poses that have none, from one length that the user measured."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.world import nearest_to_rays
from phytoscan.core.formats.numbering import picture_name

_OUT_OF_ROUND = 0.05  # Of the radius: how far the cameras may stray from a circle, as a root mean square.
_LEAST_ARC_DEGREES = 120.0  # A shorter arc hardly fixes its radius.
_MAX_MISS = 0.03  # Of the length: how far the rays through one end may pass from each other.
_LEAST_ANGLE_DEGREES = 10.0  # Between the rays through one end.


@dataclass(frozen=True)
class KnownLength:
    """Either the `radius` in mm of the circle that the camera went round, or a `length` in mm and its `ends`.

    Each of `ends` is a picture's name and the pixels of both ends in it, as in `IMG_07 412 980 1310 1002`.
    """

    radius: float | None = None
    length: float | None = None
    ends: Sequence[str] = ()

    def __post_init__(self) -> None:
        for option, value in (("--radius", self.radius), ("--length", self.length)):
            if value is not None and not (np.isfinite(value) and value > 0):
                raise InputError(f"{option} must be a number of millimetres above zero, not {value:g}")
        if self.radius and (self.length or self.ends):
            raise InputError("give one known length: --radius, or --length with --ends")
        if (self.length or self.ends) and (not self.length or len(self._marks()) < 2):
            raise InputError("--length goes with --ends, given once for each of two pictures or more")

    def __bool__(self) -> bool:
        return bool(self.radius or self.length)

    def _marks(self) -> dict[str, np.ndarray]:
        """(2, 2) pixels by picture name."""
        marks = {}
        for text in self.ends:
            found = re.fullmatch(r"(.+?)" + r"[\s,;:]+(\d+(?:\.\d*)?)" * 4, text.strip())
            if not found:
                raise InputError(f"--ends must be a picture's name and X1 Y1 X2 Y2, not {text!r}")
            marks[picture_name(found[1]).casefold()] = np.array(found.groups()[1:], float).reshape(2, 2)
        return marks

    def scale(self, cameras: Sequence[Camera]) -> float:
        """The millimetres in one of the cameras' units."""
        if self.radius:
            return self.radius / _path_radius(np.array([camera.centre for camera in cameras]))
        assert self.length
        named, marks = {camera.name.casefold(): camera for camera in cameras}, self._marks()
        for name in marks.keys() - named.keys():
            raise InputError(f"--ends: no picture named {name} has a pose. One that has is {cameras[0].name}")
        eyes = np.array([named[name].centre for name in marks])
        rays = np.array([named[name].rays(pixels) for name, pixels in marks.items()])
        if (rays[:, 0] @ rays[:, 0].T).min() > np.cos(np.radians(_LEAST_ANGLE_DEGREES)):
            raise InputError("--ends: those pictures were taken from nearly the same place. Choose two further apart")
        ends = np.array([nearest_to_rays(eyes, rays[:, end]) for end in (0, 1)])
        length = float(np.linalg.norm(ends[1] - ends[0]))
        if not np.linalg.norm(np.cross(ends - eyes[:, None], rays), axis=2).max() < _MAX_MISS * length:
            raise InputError("--ends: the marks are not the same two points in every picture. Give the same end first")
        return self.length / length


def _path_radius(centres: np.ndarray) -> float:
    """Of the circle that points (N, 3) lie on."""
    offsets = centres - centres.mean(axis=0)
    plan = offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, 1:]
    middle = np.linalg.lstsq(np.column_stack([2 * plan, np.ones(len(plan))]), (plan**2).sum(axis=1), rcond=None)[0][:2]
    x, y = (plan - middle).T
    radii, bearings = np.hypot(x, y), np.sort(np.degrees(np.arctan2(y, x)))
    arc = 360 - np.diff(bearings, append=bearings[0] + 360).max()
    if not radii.std() < _OUT_OF_ROUND * radii.mean() or arc < _LEAST_ARC_DEGREES:
        raise InputError("the camera did not go round one circle, so --radius cannot give the scale. Use --length")
    return float(radii.mean())
