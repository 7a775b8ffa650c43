"""The simulated turntable rigs' true geometry, and the test objects that stand on them."""

import numpy as np
from numpy.typing import ArrayLike

from phytoscan.core.calibration import Calibration, Turntable
from phytoscan.core.camera import Camera
from phytoscan.core.crops import SOIL
from phytoscan.core.geometry import look_at, rigid, rotation_about
from phytoscan.simulation.mesh import Mesh, ellipsoid, merge, sheets, tube

_TARGET = np.array([0.0, 0.0, 108.0])
_GREY = (0.75, 0.75, 0.75)
# Each camera of the photo-turntable: its place, and the height on the axis that it looks at, in mm.
_PHOTO_CAMERAS = (((0, -1350, 900), 370), ((700, -1350, 480), 390), ((-500, -850, 1500), 330))
_PHOTO_TABLE_MM = 240  # Its diameter.


def turntable_calibration(
    scale: float = 1.0,
    *,
    projector_scale: float = 1.0,
    tilt: float = 0.0,
    offset: float = 0.0,
    distortion: bool = False,
    row_shift: float = 0.5,
) -> Calibration:
    """A 1280 x 1024 camera and a DLP4500, side by side, 25 degrees apart and about 0.5 m from the table's axis.

    `scale` and `projector_scale` shrink the two images and keep their fields of view. The table's axis is the world's
    z, unless it is tilted by `tilt` degrees or moved by `offset` mm. `row_shift` 0 gives square projector pixels.
    """
    camera = Camera(
        "camera",
        (1280, 1024),
        np.array([[2000.0, 0, 639.5], [0, 2000.0, 511.5], [0, 0, 1]]),
        np.array([-0.11, 0.16, 6e-4, -4e-4, 0.0]) * distortion,
        look_at((0, -480, 185), _TARGET),
    )
    # The projector's optical axis meets the bottom edge of its picture, so it looks down to centre that picture.
    rows = 1140 if row_shift else 570
    centred = look_at((215, -460, 175), _TARGET)
    projector = Camera(
        "projector",
        (912, rows),
        np.array([[1100.0, 0, 455.5], [0, 1100.0 * rows / 570, rows - 1], [0, 0, 1]]),
        np.array([0.04, -0.07, -8e-4, 5e-4, 0.0]) * distortion,
        rigid(rotation_about((1, 0, 0), np.degrees(np.arctan(285 / 1100)))) @ centred,
    )
    table = Turntable(rotation_about((0.6, 0.8, 0), tilt)[:, 2], offset * np.array([0.8, -0.6, 0]))
    return Calibration((camera.scaled(scale),), projector.scaled(projector_scale), table, row_shift=row_shift)


def photo_turntable_calibration(scale: float = 1.0, cameras: int = 1) -> Calibration:
    """One to three portrait cameras of 1536 x 2048 times `scale`, about 1.5 m from a table, with lens distortion.

    The table is tilted by a degree, lies a few millimetres off the world's origin, and turns 0.2% too far.
    """
    matrix = np.array([[2900.0, 0, 779], [0, 2900.0, 1009], [0, 0, 1]])
    lens = np.array([-0.08, 0.1, 3e-4, -2e-4, 0])
    placed = [
        Camera("camera" if cameras == 1 else f"cam_{number:02d}", (1536, 2048), matrix, lens, look_at(eye, (0, 0, aim)))
        for number, (eye, aim) in enumerate(_PHOTO_CAMERAS[:cameras])
    ]
    table = Turntable(rotation_about((0.6, 0.8, 0), 1.0)[:, 2], np.array([4.0, -3, 0]), scale=1.002)
    return Calibration(tuple(camera.scaled(scale) for camera in placed), turntable=table)


def on_photo_table(plant: Mesh | None) -> Mesh:
    """The photo-turntable's pale top, in its own frame, with a plant's pot (or else its lowest point) on its middle."""
    top = cylinder(_PHOTO_TABLE_MM, 12, (0, 0, -12), (0.95, 0.95, 0.95))
    if plant is None:
        return top
    pot = plant.vertices[plant.faces[plant.label == SOIL] if (plant.label == SOIL).any() else plant.faces].reshape(
        -1, 3
    )
    low, high = pot.min(axis=0), pot.max(axis=0)
    return merge([plant.transformed(rigid(np.eye(3), -np.append((low + high)[:2] / 2, low[2]))), top])


def true_table_pose(table: Turntable, angle: float) -> np.ndarray:
    """`world_from_table` (4, 4) at a commanded `angle` in degrees, derived apart from the reconstruction's own."""
    y = np.cross(table.axis, (1, 0, 0) if abs(table.axis[0]) < 0.9 else (0, 1, 0))
    y /= np.linalg.norm(y)
    x, turn = np.cross(y, table.axis), np.radians(angle * table.scale)
    pose = np.eye(4)
    pose[:3] = np.column_stack(
        [np.cos(turn) * x + np.sin(turn) * y, np.cos(turn) * y - np.sin(turn) * x, table.axis, table.origin]
    )
    return pose


def sphere(diameter: float = 25.0, centre: ArrayLike = (0, 0, 60), colour: ArrayLike = _GREY) -> Mesh:
    """A sphere whose facets stay within 1 part in 10,000 of its radius."""
    return ellipsoid(centre, np.eye(3) * diameter / 2, colour, 0, sides=320)


def cylinder(diameter: float, height: float, base: ArrayLike = (0, 0, 0), colour: ArrayLike = _GREY) -> Mesh:
    """An upright cylinder, closed at both ends."""
    return tube(np.asarray(base) + np.outer([0, height], [0, 0, 1]), diameter / 2, colour, 0, sides=320)


def plane(width: float, height: float, centre: ArrayLike = (0, 0, 108), colour: ArrayLike = _GREY) -> Mesh:
    """An upright rectangle that faces the camera when the table is at 0 degrees."""
    corners = np.array([[[-1, 0, -1], [1, 0, -1]], [[-1, 0, 1], [1, 0, 1]]]) * [width / 2, 0, height / 2]
    return sheets(corners + np.asarray(centre), colour, 0)
