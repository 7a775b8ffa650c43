"""The kinds of rig. A capture stores the name of its kind, and everything else about it is looked up here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from phytoscan.core.calibration import Calibration
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError

Motion = Literal["conveyor", "table"]
Method = Literal["carving", "structured_light"]


@dataclass(frozen=True)
class RigKind:
    """One value of a rig file's `kind`.

    - `moves`: what moves the plant. On a conveyor it stands still for its pictures; a table turns it between them.
    - `method`: how depth is found. It names a folder of `reconstruction`.
    - `usual_crop`: what a plant is taken for when no kind is given.
    """

    name: str
    moves: Motion
    method: Method
    usual_crop: str

    @property
    def has_table(self) -> bool:
        return self.moves == "table"

    @property
    def has_projector(self) -> bool:
        return self.method == "structured_light"


BOOTH = RigKind("booth", "conveyor", "carving", usual_crop="tomato")
TURNTABLE = RigKind("turntable", "table", "structured_light", usual_crop="rice")
PHOTO_TURNTABLE = RigKind("photo-turntable", "table", "carving", usual_crop="plant")
RIGS = {kind.name: kind for kind in (BOOTH, TURNTABLE, PHOTO_TURNTABLE)}


def find_rig(name: str) -> RigKind:
    """The kind of rig of this name, in any letter case."""
    key = str(name).strip().lower()
    if key not in RIGS:
        raise InputError(f"the kind of rig must be one of {', '.join(RIGS)}, not {name!r}")
    return RIGS[key]


@dataclass(frozen=True, eq=False)
class View:
    """One picture of a plant: the one that the rig's camera `source` takes at `stop`.

    `camera` is that camera as the plant sees it, under a name that no other view has. `gains` are its RGB factors.
    """

    camera: Camera
    source: str
    stop: int = 0
    gains: tuple[float, float, float] | None = None


def still_views(calibration: Calibration) -> list[View]:
    """One view for each camera, of a plant that stands still in the calibration's world frame."""
    return [View(camera, camera.name, gains=calibration.gains.get(camera.name)) for camera in calibration.cameras]


def turning_views(calibration: Calibration, angles: Sequence[float]) -> list[View]:
    """One view for each camera at each commanded table angle in degrees, stop by stop.

    The views are posed in the frame that turns with the table: z is up its axis, and zero on its surface. They are
    named `stop_00`, `stop_01` and so on, with the camera's name after that if the rig has several.
    """
    table = calibration.turntable
    if table is None:
        raise InputError("the calibration holds no table axis. Run phytoscan calibrate turntable")
    views = []
    for stop, angle in enumerate(angles):
        for camera in calibration.cameras:
            name = f"stop_{stop:02d}" + (f"_{camera.name}" if len(calibration.cameras) > 1 else "")
            camera_from_table = camera.camera_from_world @ table.world_from_table(angle)
            posed = replace(camera, name=name, camera_from_world=camera_from_table)
            views.append(View(posed, camera.name, stop, calibration.gains.get(camera.name)))
    return views
