"""A turntable's axis, direction, surface and gearing, from boards that turn with it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from phytoscan.calibration.solving.adjustment import ROUGH_TOLERANCE, Fit, Problem, adjust, solve
from phytoscan.calibration.solving.initial import (
    chain_cameras,
    half_turns,
    lens_deviations,
    linked_groups,
    shape_deviations,
    single_lens,
    usual_lens,
)
from phytoscan.calibration.solving.model import (
    CAMERA,
    LENS,
    POSE,
    SHAPE,
    RigParameters,
    apply,
    board_points,
    known_cameras,
    transforms,
    twists,
)
from phytoscan.calibration.solving.observations import Observations, gather, listed
from phytoscan.calibration.solving.uncertainty import bound
from phytoscan.calibration.steps import as_table_step
from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.calibration.verdict import (
    Finding,
    Result,
    as_notes,
    examine,
    grade,
    refusal,
    too_few_poses,
    uncertainty_finding,
)
from phytoscan.core.calibration import Calibration, Turntable
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert, rigid, unit

MIN_STOPS = 4
MAX_STOPS = 720
SWEEP_DEGREES = (100.0, 30.0)
STOP_ERROR_DEGREES = (0.5, 3.0)
FLAT_DEGREES = 3.0
_SLIP_DEGREES = 0.2  # By which a stop is expected to miss its angle.
_LEAST_SCALE = 0.01  # Degrees turned for each one commanded. With less, the table stood still.
_LONG_STEP = 2.5  # Times the usual step. A longer one spans missed stops, and may pass half a turn.
_ROUGH_PX = 2.0  # Corners that miss a rough pose by more count less.
_FIRST_TABLE_PX = 20.0  # The same, for the first guess at the table.
_WRONG_GEARING = 0.02  # A share by which no belt slips: a setting is wrong.

# By (mounting, commanded degrees), one camera's detection, or several cameras' by their names.
# A mounting is one board in one place on the table.
Stops = Mapping[tuple[str, float], Detection | Mapping[str, Detection]]


@dataclass(frozen=True, eq=False)
class _Table:
    """Board poses from the axis's tilt (2) and shift (2), the scale, a twist a mounting and a slip a stop."""

    world_from_axis: np.ndarray
    axis_from_board: np.ndarray
    mounting: np.ndarray
    angles: np.ndarray

    def axis(self, motion: np.ndarray) -> np.ndarray:
        return self.world_from_axis @ transforms(np.array([[*motion[:2], 0, *motion[2:4], 0]]))[0]

    def mounts(self, motion: np.ndarray) -> np.ndarray:
        return self.axis_from_board @ transforms(motion[5 : -len(self.angles)].reshape(-1, 6))

    def __call__(self, motion: np.ndarray) -> np.ndarray:
        turned = np.radians(motion[4] * self.angles + motion[-len(self.angles) :])
        return self.axis(motion) @ transforms(np.outer(turned, np.eye(6)[2])) @ self.mounts(motion)[self.mounting]


def solve_turntable(
    board: Board, stops: Stops, calibration: Calibration | None = None, height: float = 0.0, camera: str = "camera"
) -> Result:
    """Add the turntable to `calibration`, whose first camera took the pictures. Without one, its lens is solved too.

    Where the stops name several cameras, the others are posed against the first as well.
    `height` is the millimetres from the table's surface up to the printed face of a board that lies flat, or up to the
    lowest edge of the pattern on one that stands.
    """
    if not np.isfinite(height):
        raise InputError("the height must be a finite number of millimetres")
    name = calibration.cameras[0].name if calibration else camera
    views = {key: {name: own} if isinstance(own, Detection) else own for key, own in sorted(stops.items())}
    cameras = list(dict.fromkeys(camera for own in views.values() for camera in own))
    if calibration:
        ordered = [camera.name for camera in calibration.cameras]
        cameras.sort(key=lambda camera: ordered.index(calibration.camera(camera).name))
        if len(cameras) > 1 and (absent := [camera for camera in ordered if camera not in cameras]):
            return refusal(f"There are no pictures from {listed(absent)}.")
    usable = {key: own for key, own in views.items() if any(found.usable(board) for found in own.values())}
    names = [mounting for mounting, _ in usable]
    usable = {key: found for key, found in usable.items() if names.count(key[0]) > 1}
    if not MIN_STOPS <= len(usable) <= MAX_STOPS:
        return refusal(f"The board was found at {len(usable)} stops; {MIN_STOPS} to {MAX_STOPS} are needed.")
    notes = [f"{len(stops) - len(usable)} stops without a usable view were skipped."] * (len(stops) > len(usable))
    labels = [f"{angle:g} degrees" + (f" ({mounting})" if len(set(names)) > 1 else "") for mounting, angle in usable]
    seen = gather(board, dict(zip(labels, usable.values(), strict=True)), cameras)[0]
    if others := linked_groups(seen)[1:]:
        alone = listed([cameras[index] for group in others for index in group])
        return refusal(f"At no stop did {alone} see the board together with the rest. Add a leaning board.", notes)
    mounting = np.unique([key[0] for key in usable], return_inverse=True)[1]
    angles = np.array([key[1] for key in usable])

    problem, model, seen = _free_poses(seen, calibration)
    model, seen = _renumber(model, seen, mounting, angles)
    table, scale = _first_table(model, mounting, angles)
    if abs(scale) < _LEAST_SCALE:
        return refusal("The board did not turn between the stops.", notes)
    fit = _fit(problem, model, seen, table, scale)
    if reason := too_few_poses(fit):
        return refusal(reason, notes)
    result = _judge(fit, table, _with_poses(calibration, fit), height).with_findings(*as_notes(notes))
    return as_table_step(result, calibration)


def _with_poses(calibration: Calibration | None, fit: Fit) -> Calibration:
    """The calibration with what the fit has solved of its cameras. A single camera stays where it was."""
    solved = fit.model.cameras(fit.seen)
    if calibration is None:
        return Calibration(solved)
    if len(solved) == 1:
        return calibration
    pairs = zip(calibration.cameras, solved, strict=True)
    return replace(
        calibration, cameras=tuple(replace(old, camera_from_world=new.camera_from_world) for old, new in pairs)
    )


def _free_poses(seen: Observations, calibration: Calibration | None) -> tuple[Problem, RigParameters, Observations]:
    """The cameras' part of the problem, and a model in which each stop's board is placed by itself."""
    count = len(seen.cameras)
    only_poses = np.zeros((count, CAMERA))
    only_poses[1:, POSE] = np.inf
    deviations, first_from_world = only_poses.copy(), np.eye(4)
    if calibration:
        given, seen = known_cameras([calibration.camera(name) for name in seen.cameras], seen)
        lenses = usual = given.lenses
        first_from_world = given.camera_from_world[0]
    else:
        lenses = np.array([single_lens(seen, camera) for camera in range(count)])
        usual = np.array([usual_lens(size, lens[0]) for size, lens in zip(seen.sizes, lenses, strict=True)])
        deviations[:, LENS] = [lens_deviations(seen, camera) for camera in range(count)]
    model, seen = chain_cameras(lenses, seen)
    model = model.moved(invert(first_from_world) @ model.camera_from_world[0])
    model = adjust(Problem(model, only_poses), model, seen, _ROUGH_PX, rounds=5)
    return Problem(replace(model, lenses=usual), deviations), model, seen


def _neighbours(mounting: np.ndarray) -> np.ndarray:
    """(n, 2) successive stops of one mounting."""
    return np.array([(a, b) for a, b in pairwise(range(len(mounting))) if mounting[a] == mounting[b]])


def _renumber(
    model: RigParameters, seen: Observations, mounting: np.ndarray, angles: np.ndarray
) -> tuple[RigParameters, Observations]:
    """Number a symmetric board so that each stop is turned from the one before by about what was commanded."""
    boards, point, turns = model.world_from_board.copy(), seen.point.copy(), np.linalg.inv(half_turns(seen.board))
    for before, stop in _neighbours(mounting):
        options = boards[stop] @ turns
        turned = np.degrees(Rotation.from_matrix((options @ invert(boards[before]))[:, :3, :3]).magnitude())
        best = np.argmin(np.abs(turned - abs(_wrapped(angles[stop] - angles[before]))))
        rows = seen.pose == stop
        boards[stop], point[rows] = options[best], seen.board.renumberings[best][point[rows]]
    return replace(model, world_from_board=boards), replace(seen, point=point)


def _wrapped(degrees: np.ndarray) -> np.ndarray:
    return (degrees + 180) % 360 - 180


def _first_table(model: RigParameters, mounting: np.ndarray, angles: np.ndarray) -> tuple[_Table, float]:
    """A rough table, with its axis pointing up, and its scale."""
    boards, (before, after) = model.world_from_board, _neighbours(mounting).T
    moves, steps = boards[after] @ np.linalg.inv(boards[before]), angles[after] - angles[before]
    short = steps <= _LONG_STEP * np.median(steps)
    per_degree = np.median(np.degrees(twists(moves[short])[:, :3]) / steps[short, None], axis=0)
    axis, scale = unit(per_degree), float(np.linalg.norm(per_degree))
    # The printed side of a flat board is up. With a standing one, the top of the picture is.
    into_paper = np.median(boards[:, :3, 2] @ axis)
    if (into_paper if abs(into_paper) > 0.5 else model.camera_from_world[0, 1, :3] @ axis) > 0:
        axis, scale = -axis, -scale
    if abs(scale) < _LEAST_SCALE:
        return _Table(np.eye(4), boards, mounting, angles), 0.0

    turned = Rotation.from_rotvec(np.radians(scale * angles)[:, None] * axis).as_matrix()
    design = np.zeros((len(angles), 3, mounting.max() + 2, 3))
    design[:, :, 0], design[np.arange(len(angles)), :, mounting + 1] = np.eye(3), turned
    centre = np.linalg.lstsq(design.reshape(3 * len(angles), -1), boards[:, :3, 3].ravel(), rcond=1e-9)[0][:3]
    centre += axis * ((boards[:, :3, 3].mean(axis=0) - centre) @ axis)
    world_from_axis = Turntable(axis, centre).world_from_table()
    at_rest = transforms(np.outer(np.radians(-scale * angles), np.eye(6)[2])) @ invert(world_from_axis) @ boards
    mounts = [
        rigid(Rotation.from_matrix(own[:, :3, :3]).mean().as_matrix(), np.median(own[:, :3, 3], axis=0))
        for own in (at_rest[mounting == index] for index in range(mounting.max() + 1))
    ]
    return _Table(world_from_axis, np.array(mounts), mounting, angles), scale


def _fit(problem: Problem, model: RigParameters, seen: Observations, table: _Table, scale: float) -> Fit:
    stops, shared = len(table.angles), 5 + 6 * len(table.axis_from_board)
    motion, deviations = np.zeros(shared + stops), np.r_[np.full(shared, np.inf), np.full(stops, _SLIP_DEGREES)]
    motion[4] = scale
    model = replace(model, motion=motion, world_from_board=table(motion))
    # Several mountings may be several boards, which share no shape.
    shape = np.zeros(SHAPE) if table.mounting.any() else shape_deviations(seen.board)
    expected = replace(problem.expected, motion=motion)
    problem = replace(problem, expected=expected, shape=shape, carry=table, motion=deviations, per_pose=stops)
    return solve(
        problem, adjust(problem, model, seen, scale=_FIRST_TABLE_PX, rounds=20, tolerance=ROUGH_TOLERANCE), seen
    )


def _surface(fit: Fit, table: _Table, height: float) -> tuple[np.ndarray, bool]:
    """(3,) where the axis meets the table, and whether a board lay flat to show it."""
    world_from_axis, mounts = table.axis(fit.model.motion), table.mounts(fit.model.motion)
    flattest = mounts[np.argmax(np.abs(mounts[:, 2, 2]))]
    flat = bool(abs(flattest[2, 2]) > np.cos(np.radians(FLAT_DEGREES)))
    outline = fit.seen.board.centre * [[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]
    level = (
        flattest[:3, 3] @ flattest[:3, 2] / flattest[2, 2] if flat else apply(mounts[:, None], outline)[..., 2].min()
    )
    return apply(world_from_axis, np.array([0, 0, level - height])), flat


def _judge(fit: Fit, table: _Table, calibration: Calibration, height: float) -> Result:
    evidence, motion, used = examine(fit), fit.model.motion, np.unique(fit.seen.pose[fit.kept])
    (origin, flat), world_from_axis = _surface(fit, table, height), table.axis(motion)
    turntable = Turntable(world_from_axis[:3, 2], origin, float(motion[4]))

    # An axis off by d misplaces a point by up to 2 d half a turn later; the boards' reach stands in for the plant's.
    on_table = apply(table.mounts(motion)[:, None], board_points(fit.seen.board)).reshape(-1, 3)
    reach = float(np.linalg.norm(on_table, axis=1).max())
    # An error in the lens moves the axis and the measured points alike, so its part is taken out.
    errors, by_lens = evidence.errors[..., -len(motion) :][..., :5], evidence.errors[..., LENS]
    tilt, shift, scale = np.split(errors - by_lens @ (np.linalg.pinv(by_lens) @ errors), [2, 4], axis=-1)
    tilt, shift = np.linalg.norm(tilt, axis=-1), np.linalg.norm(shift, axis=-1)
    turned = np.sort((table.angles[used] * turntable.scale) % 360)
    figures = {
        **evidence.figures,
        "uncertainty_mm": float(bound(2 * (shift + 2 * reach * tilt))),
        "axis_uncertainty_mm": float(bound(shift)),
        "axis_uncertainty_degrees": float(np.degrees(bound(tilt))),
        "scale": turntable.scale,
        "scale_uncertainty": float(bound(np.abs(scale[..., 0]))),
        "stop_error_degrees": float(np.sqrt(np.mean(motion[-len(table.angles) :][used] ** 2))),
        "sweep_degrees": float(360 - np.diff(turned, append=turned[0] + 360).max()),
        "camera_to_axis_mm": float(np.linalg.norm(np.cross(calibration.cameras[0].centre - origin, turntable.axis))),
    }
    findings = [*evidence.findings, *uncertainty_finding(figures["uncertainty_mm"], 2 * reach * np.eye(3))]
    if (level := grade(figures["sweep_degrees"], SWEEP_DEGREES)) != "good":
        text = f"Poor conditioning: the board was followed through only {figures['sweep_degrees']:.0f} degrees."
        findings.append(Finding(level, f"{text} Lay it flat, so that it shows all the way round."))
    if (level := grade(figures["stop_error_degrees"], STOP_ERROR_DEGREES)) != "good":
        text = f"The stops miss their angles by {figures['stop_error_degrees']:.2f} degrees RMS."
        findings.append(Finding(level, f"{text} The table may be losing steps, or the board slipping."))
    if abs(abs(turntable.scale) - 1) > _WRONG_GEARING:
        text = f"The table turns {abs(turntable.scale):.3f} degrees for each one commanded."
        findings.append(Finding("good", f"{text} Check the microstep jumpers and the gear ratio in the rig file."))
    if not flat:
        findings.append(
            Finding("good", f"No board lay flat, so the table is taken to be {height:g} mm below the pattern.")
        )
    return Result((), replace(calibration, turntable=turntable), fit, figures).with_findings(*findings)
