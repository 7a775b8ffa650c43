"""Who holds the board during a live calibration: a person at the terminal, or a stand-in on a simulated rig."""

import logging
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

from phytoscan.calibration.guidance import DEPTHS, LEAN_DEGREES, LEANS, PLACES, Advice
from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.printing import board_picture
from phytoscan.core.calibration import Calibration
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import rigid, rotation_about, unit

if TYPE_CHECKING:
    from phytoscan.acquisition.simulated.scene import Scene

log = logging.getLogger(__name__)

Step = Advice | Literal["empty", "origin", "flat", "leaning", "check"]

_WORDS = {
    "empty": "Take the plant and the board out of the cameras' view, and step out of it yourself.",
    "origin": "Lay the board face up on the pot's place, with its centre where the pot's goes.",
    "flat": "Lay the board face up on the middle of the table, and tape it down.",
    "leaning": "Prop the board on the table, leaning back by half and facing the camera, and tape it down.",
    "check": "Hold the board still where as many cameras as possible see its printed side.",
}


class Operator(Protocol):
    def prepare(self, step: Step) -> bool:
        """Return once the step is ready for its pictures: True, or False to stop here."""


class TerminalOperator:
    def prepare(self, step: Step) -> bool:
        try:
            return (
                not input(f"{_WORDS.get(str(step), step)} Press Enter, or q to finish: ")
                .strip()
                .lower()
                .startswith("q")
            )
        except EOFError:
            raise InputError("a live calibration needs someone at the terminal to place the board") from None


def pot_place(truth: Calibration) -> np.ndarray:
    """(3,) the middle of a simulated rig's floor or table."""
    if truth.turntable:
        return truth.turntable.origin
    assert truth.bounds is not None
    return np.append(truth.bounds[:, :2].mean(axis=0), truth.bounds[0, 2])


def follow(step: Step, truth: Calibration, board: Board, rng: np.random.Generator) -> np.ndarray:
    """The `world_from_board` (4, 4) at which a careful but human hand would put the board. `truth` is the real rig."""
    up = truth.turntable.axis if truth.turntable else np.eye(3)[2]
    floor, camera = pot_place(truth), truth.cameras[0]
    middle = floor + up * (100.0 if truth.bounds is None else np.ptp(truth.bounds[:, 2]) / 2)
    right, spin = np.eye(3)[0], 0.0
    if step in ("origin", "flat"):
        centre, facing = floor, up
    elif step == "leaning":
        towards = unit(np.cross(up, np.cross(camera.centre - floor, up)))
        centre, facing = floor + up * board.size[1] / np.sqrt(8), unit(up + towards)
        right = np.cross(up, towards)
    elif not isinstance(step, Advice):
        centre, facing = middle, unit(unit(camera.centre - middle) + 0.3 * up)
        right = camera.camera_from_world[0, :3]
    else:
        camera = truth.camera(step.camera)
        row, column = divmod(PLACES.index(step.place), 3)
        ray = camera.rays(camera.size * (0.5 + 0.27 * np.array([column - 1, row - 1]) + rng.normal(0, 0.03, 2)))
        distance = np.linalg.norm(middle - camera.centre) * (
            (1, 0.88, 1.12)[DEPTHS.index(step.depth)] + rng.normal(0, 0.02)
        )
        centre, right, spin = camera.centre + distance * ray, camera.camera_from_world[0, :3], rng.normal(0, 12)
        lean = unit(np.append(LEANS[step.lean] + rng.normal(0, 0.25, 2), 0)) @ camera.camera_from_world[:3, :3]
        facing = rotation_about(np.cross(-ray, lean), rng.normal(LEAN_DEGREES, 4)) @ -ray
        if step.partner:
            facing = unit(unit(truth.camera(step.partner).centre - centre) - ray)
    down = unit(np.cross(-facing, right))
    turn = rotation_about(facing, spin) @ np.column_stack([np.cross(facing, down), down, -facing])
    return rigid(turn, centre - turn @ board.centre)


class SimulatedOperator:
    """Does in a simulated scene what the words say."""

    def __init__(self, scene: "Scene", board: Board):
        self.scene, self.board, self.rng = scene, board, np.random.default_rng(scene.settings.seed)
        self.margin = 60
        self.texture = np.pad(board_picture(board, 2 * self.margin), self.margin, constant_values=255)

    def prepare(self, step: Step) -> bool:
        log.info("%s", _WORDS.get(str(step), step))
        if step == "empty":
            self.scene.place(None)
        else:
            edge, (width, height) = self.board.square / 2, self.board.size
            pose = follow(step, self.scene.truth, self.board, self.rng) @ rigid(np.eye(3), [-edge, -edge, 0])
            self.scene.place_board(self.texture, (width + 2 * edge, height + 2 * edge), pose)
        return True
