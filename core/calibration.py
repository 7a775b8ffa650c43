"""A rig's calibration, and its JSON file."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import FORMAT, PathLike, check_format, parsing, read_json, safe_name, write_json
from phytoscan.core.geometry import invert, rigid, rotation_about, unit

MAX_CAMERAS = 1000


@dataclass(frozen=True, eq=False)
class Turntable:
    """The table's axis in the calibration's world frame.

    `axis` (3,) points up from the table, and `origin` (3,) mm is where it meets the table's surface. `scale` is true
    degrees for each commanded degree: positive when the table turns counter-clockwise seen from above.
    """

    axis: np.ndarray
    origin: np.ndarray
    scale: float = 1.0

    def __post_init__(self) -> None:
        axis, origin = np.array(self.axis, float).reshape(3), np.array(self.origin, float).reshape(3)
        if not (np.isfinite([*axis, *origin, self.scale]).all() and axis.any() and self.scale):
            raise InputError("turntable: axis, origin and scale must be finite, and axis and scale not zero")
        # Dividing a unit vector again can move its last bit, and a copy of a calibration must be exact.
        object.__setattr__(self, "axis", axis if abs(axis @ axis - 1) < 1e-12 else unit(axis))
        object.__setattr__(self, "origin", origin)

    def world_from_table(self, commanded: float = 0.0) -> np.ndarray:
        """(4, 4) pose of the frame that turns with the table: z along the axis, zero on the surface.

        At a `commanded` angle of 0 degrees its x is the world's x laid on the table (the world's y, if x is upright).
        """
        reference = np.eye(3)[0 if abs(self.axis[0]) < 0.9 else 1]
        x = unit(reference - self.axis * (reference @ self.axis))
        at_rest = np.column_stack([x, np.cross(self.axis, x), self.axis])
        return rigid(rotation_about(self.axis, commanded * self.scale) @ at_rest, self.origin)

    def table_from_world(self, commanded: float = 0.0) -> np.ndarray:
        return invert(self.world_from_table(commanded))


@dataclass(frozen=True)
class Quality:
    """Reprojection errors in pixels, a verdict (good, poor or refused) and whatever else supports it."""

    rms_px: float | None = None
    held_out_rms_px: float | None = None
    verdict: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Everything measured about a rig.

    - `projector`: in the projector's own (column, row) indices.
    - `row_shift`: how many columns the projector's odd rows lie to the right. 0 for square pixels, +-0.5 for diamonds.
    - `response`: (n,) light given out, 0 to 1, for n evenly spaced projector levels.
    - `bounds`: (2, 3) lower and upper corner of the working volume, in millimetres.
    - `gains`: RGB factors by camera name that make the cameras' colours agree.
    """

    cameras: tuple[Camera, ...]
    projector: Camera | None = None
    turntable: Turntable | None = None
    quality: Quality | None = None
    row_shift: float = 0.0
    response: np.ndarray | None = None
    bounds: np.ndarray | None = None
    gains: dict[str, tuple[float, float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "cameras", tuple(self.cameras))
        if not 0 < len(self.cameras) <= MAX_CAMERAS:
            raise InputError(f"a calibration holds 1 to {MAX_CAMERAS} cameras, not {len(self.cameras)}")
        name, count = Counter(camera.name for camera in self.cameras).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} cameras are named {name!r}")

    def camera(self, name: str) -> Camera:
        for camera in self.cameras:
            if camera.name == name:
                return camera
        raise InputError(f"the calibration has no camera named {name!r}")

    def to_dict(self) -> dict[str, Any]:
        table = self.turntable
        return {
            "format": FORMAT,
            "cameras": [camera.to_dict() for camera in self.cameras],
            "projector": self.projector and self.projector.to_dict(),
            "turntable": table and {"axis": table.axis.tolist(), "origin": table.origin.tolist(), "scale": table.scale},
            "quality": self.quality and asdict(self.quality),
            "row_shift": self.row_shift,
            "response": None if self.response is None else np.asarray(self.response).tolist(),
            "bounds": None if self.bounds is None else np.asarray(self.bounds).tolist(),
            "gains": {name: [float(gain) for gain in gains] for name, gains in self.gains.items()},
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Calibration":
        check_format(data.get("format", FORMAT), "calibration")
        table, quality = data.get("turntable"), data.get("quality")
        return cls(
            cameras=tuple(Camera.from_dict(camera) for camera in data["cameras"]),
            projector=Camera.from_dict({"name": "projector", **data["projector"]}) if data.get("projector") else None,
            turntable=Turntable(table["axis"], table["origin"], float(table.get("scale", 1.0))) if table else None,
            quality=Quality(**{key: quality[key] for key in asdict(Quality()) if key in quality}) if quality else None,
            row_shift=float(data.get("row_shift", 0.0)),
            response=np.array(data["response"], float) if data.get("response") else None,
            bounds=np.array(data["bounds"], float).reshape(2, 3) if data.get("bounds") else None,
            gains={name: (float(r), float(g), float(b)) for name, (r, g, b) in (data.get("gains") or {}).items()},
        )


def read_calibration(path: PathLike) -> Calibration:
    with parsing(path, "calibration"):
        return Calibration.from_dict(read_json(path))


def write_calibration(path: PathLike, calibration: Calibration) -> None:
    write_json(path, calibration.to_dict())


def background_folder(calibration_file: PathLike) -> Path:
    """Where the pictures of the empty booth are kept: `booth.background` beside `booth.json`."""
    return Path(calibration_file).with_suffix(".background")


def background_path(calibration_file: PathLike, camera: str) -> Path:
    """One camera's picture of the empty booth."""
    return background_folder(calibration_file) / f"{safe_name(camera)}.png"
