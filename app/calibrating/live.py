"""Calibrating on a rig, real or simulated: ask for a pose, take it, and go on until the result is good."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.rig import Rig, Stop
from phytoscan.app.calibrating.board_frames import find_boards, why_not_found
from phytoscan.app.calibrating.corner_tables import write_corners
from phytoscan.app.calibrating.operators import Operator, SimulatedOperator, Step, TerminalOperator, pot_place
from phytoscan.app.calibrating.recorded import BACKGROUND, LENS, ORIGIN
from phytoscan.app.calibrating.saving import CORNERS, as_calibration, output_path, save_projector, save_result
from phytoscan.calibration.booth import check_world, solve_booth
from phytoscan.calibration.guidance import Guide
from phytoscan.calibration.lenses import solve_lenses
from phytoscan.calibration.projector import solve_projector
from phytoscan.calibration.solving.observations import listed
from phytoscan.calibration.targets.boards import Board, parse_board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.calibration.targets.projector_corners import LitBoard, read_lit_board, read_response
from phytoscan.calibration.turntable import solve_turntable
from phytoscan.calibration.verdict import Result
from phytoscan.core.calibration import Calibration
from phytoscan.core.errors import DeviceError, InputError
from phytoscan.core.formats.files import PathLike, safe_name
from phytoscan.core.formats.images import write_image
from phytoscan.core.patterns.named import pattern_sequence
from phytoscan.core.patterns.sequence import PatternSequence, Phase
from phytoscan.core.rigs import BOOTH, PHOTO_TURNTABLE, TURNTABLE, RigKind
from phytoscan.core.threads import parallel_map

log = logging.getLogger(__name__)

_TRIES = 3  # At a step that fails, and at solving.
_MORE_POSES = 5  # Asked for each time that the result is not good yet.


@dataclass
class Session:
    """A connected rig, its operator and the board. Pictures are kept under `keep`, laid out as recorded ones are."""

    rig: Rig
    board: Board
    operator: Operator
    keep: Path | None = None

    def store(self, folder: str, pictures: Mapping[str, np.ndarray]) -> None:
        if keep := self.keep:
            parallel_map(lambda item: write_image(keep / folder / f"{item[0]}.png", item[1]), pictures.items())

    def photograph(self, folder: str) -> dict[str, np.ndarray]:
        pictures = {name: shot.pixels for name, shot in self.rig.take_colour().items()}
        self.store(folder, {safe_name(name): image for name, image in pictures.items()})
        return pictures

    def find(self, pictures: Mapping[str, np.ndarray], explain: bool = True) -> dict[str, Detection]:
        loaders = {name: (name, partial(np.asarray, image)) for name, image in pictures.items()}
        views = find_boards({"": loaders}, self.board)[""]
        if explain and not any(found.usable(self.board) for found in views.values()):
            log.warning("No board was found: %s.", why_not_found(list(loaders.values()), self.board))
        return views

    def fixed_step(self, step: Step, folder: str, board: bool) -> tuple[dict[str, np.ndarray], dict[str, Detection]]:
        """A step that cannot be left out, asked for again until the `board` is, or is not, in view."""
        for _ in range(_TRIES):
            if not self.operator.prepare(step):
                raise InputError("the calibration was stopped before it had its first poses")
            views = self.find(pictures := self.photograph(folder), explain=board)
            if any(found.usable(self.board) for found in views.values()) == board:
                return pictures, views
            log.warning("The board is %s in view.", "not" if board else "still")
        raise InputError(f"{self.rig.name}: after {_TRIES} tries the board is {'not' if board else 'still'} in view")

    def light_board(self, sequence: PatternSequence, folder: str) -> LitBoard:
        frames = [shot.pixels for shot in self.rig.take_patterns(sequence)[self.rig.cameras.names[0]]]
        self.store(folder, {f"{index:03d}": frame for index, frame in enumerate(frames)})
        return read_lit_board(frames, sequence, self.board)


@contextmanager
def open_session(
    rig: Rig | PathLike,
    kinds: Sequence[RigKind],
    board: Board | str,
    operator: Operator | None,
    keep: PathLike | None = None,
) -> Iterator[Session]:
    """Connect a rig, which may be given by name or file, or borrow one that is connected. Any bad ending halts it.

    The rig must be of one of the `kinds`.
    """
    board = parse_board(board)
    if keep is not None and Path(keep).exists() and any(Path(keep).iterdir()):
        raise InputError(f"{keep}: already exists; name a new or empty folder for the pictures")
    own = rig if isinstance(rig, Rig) else open_rig(rig)
    if own.rig_kind not in kinds:
        routine = "turntable" if own.rig_kind.has_table else "booth"
        raise InputError(f"{own.name}: it is a {own.kind}; run phytoscan calibrate {routine}")
    operator = operator or (SimulatedOperator(own.scene, board) if own.scene else TerminalOperator())
    with nullcontext() if own.cameras.connected else own, Stop().guarding(own):
        yield Session(own, board, operator, None if keep is None else Path(keep))
        own.go_dark()


def _guided(
    session: Session, guide: Guide, take: Callable[[str], Mapping[str, Detection]], solve: Callable[[], Result]
) -> Result:
    """Follow the guide until it has enough, and then a few poses at a time for as long as those may help."""
    rounds, due = 0, 0
    while session.operator.prepare(guide.advice()):
        pose = f"pose_{len(guide.sightings):03d}"
        if seen_by := guide.add(pose, take(pose)):
            log.info("%s was seen by %s.", pose, listed(seen_by, 15))
        if isinstance(session.operator, TerminalOperator):
            log.info("%s", guide.coverage())
        if guide.enough and len(guide.sightings) >= due:
            result, rounds, due = solve(), rounds + 1, len(guide.sightings) + _MORE_POSES
            if result.verdict == "good" or rounds == _TRIES:
                log.info("%s\nThat is enough.", guide.coverage())
                return result
            log.info("Not good yet, so a few more poses follow. %s", result.findings[0].text)
    return solve()


def calibrate_booth_live(
    rig: Rig | PathLike,
    board: Board | str,
    output: PathLike | None = None,
    *,
    origin_at: Sequence[float] | None = None,
    bounds: Sequence[float] | None = None,
    lenses: Calibration | PathLike | None = None,
    without: Sequence[str] = (),
    keep: PathLike | None = None,
    operator: Operator | None = None,
) -> Result:
    """Guide an `operator` through the empty booth, the origin and as many poses as it takes.

    Options are those of `calibrate_booth`. The corners are written to NAME.corners.csv however the routine ends, and
    the pictures to the folder `keep`. A simulated booth has its own operator, origin and bounds.
    """
    target = output_path(output, [rig], builds_on=lenses, corners=True)
    known = None if lenses is None else as_calibration(lenses)
    with open_session(rig, [BOOTH], board, operator, keep) as session:
        if (scene := session.rig.scene) and origin_at is None:
            origin_at, bounds = pot_place(scene.truth).tolist(), bounds or np.ravel(scene.truth.bounds).tolist()  # type: ignore[arg-type]
        check_world(place := (0.0, 0.0, 0.0) if origin_at is None else origin_at, bounds)
        guide = Guide(session.board, [name for name in session.rig.cameras.names if name not in without])

        def wanted(views: Mapping) -> dict:
            return {name: views[name] for name in guide.cameras}

        backgrounds = wanted(session.fixed_step("empty", BACKGROUND, board=False)[0])
        guide.add(ORIGIN, wanted(session.fixed_step("origin", ORIGIN, board=True)[1]))
        solve = partial(solve_booth, session.board, guide.sightings, ORIGIN, place, bounds, known)
        try:
            result = _guided(session, guide, lambda pose: session.find(wanted(session.photograph(pose))), solve)
        finally:
            if target:
                write_corners(target.with_suffix(CORNERS), guide.sightings)
    return save_result(result, target, session.rig.name, backgrounds)


def rig_patterns(rig: Rig, patterns: PathLike, row_shift: float | None) -> PatternSequence:
    assert rig.patterns
    return pattern_sequence(patterns, rig.patterns.size, rig.patterns.row_shift if row_shift is None else row_shift)


def calibrate_projector_live(
    rig: Rig | PathLike,
    board: Board | str,
    output: PathLike | None = None,
    *,
    patterns: PathLike = "phase-both",
    row_shift: float | None = None,
    keep: PathLike | None = None,
    operator: Operator | None = None,
) -> Result:
    """Guide an `operator` through board poses under the patterns. The first good pose also gives the response curve."""
    target = output_path(output, [rig, patterns])
    with open_session(rig, [TURNTABLE], board, operator, keep) as session:
        sequence, camera = rig_patterns(session.rig, patterns, row_shift), session.rig.cameras.names[0]
        poses: dict[str, LitBoard] = {}
        responses: list[np.ndarray | None] = []
        failures: list[DeviceError] = []

        def take(pose: str) -> dict[str, Detection]:
            try:
                lit = session.light_board(sequence, pose)
            except DeviceError as error:
                # A board that slips spoils a stack too, and must not cost the poses taken so far.
                failures.append(error)
                if len(failures) == _TRIES:
                    raise
                log.warning("%s cannot be used: %s.", pose, error)
                return {}
            failures.clear()
            if lit.fault:
                log.warning("%s cannot be used: %s.", pose, lit.fault)
                return {}
            poses[pose] = lit
            # A projector that plays from its flash holds no other patterns.
            if not responses and session.rig.projector and not session.rig.projector.paces_camera:
                broad = PatternSequence(size=sequence.size, blocks=(Phase(periods=1, steps=12),))
                frames = [shot.pixels for shot in session.rig.take_patterns(broad)[camera]]
                responses.append(read_response(frames, broad, session.board, lit.camera))
            return {camera: lit.camera}

        def solve() -> Result:
            return solve_projector(session.board, poses, sequence.row_shift, next(iter(responses), None), camera)

        result = _guided(session, Guide(session.board, [camera]), take, solve)
    return save_projector(result, target, session.rig.name)


def calibrate_turntable_live(
    rig: Rig | PathLike,
    board: Board | str,
    output: PathLike | None = None,
    *,
    calibration: Calibration | PathLike | None = None,
    step: float | None = None,
    height: float = 0.0,
    keep: PathLike | None = None,
    operator: Operator | None = None,
) -> Result:
    """Turn a board that lies flat, then one that leans, a full circle in steps of `step` degrees (15 by default).

    With a projector, the table is added to `calibration`: by default the one in `output`, or else the rig's. With none,
    the empty rig is pictured first, and the lenses are found from a board in the hand unless `calibration` gives them.
    """
    target, step = output_path(output, [rig], builds_on=calibration), 15.0 if step is None else step
    if not 1 <= step <= 45:
        raise InputError(f"--step is 1 to 45 degrees, not {step:g}")
    with open_session(rig, [TURNTABLE, PHOTO_TURNTABLE], board, operator, keep) as session:
        backgrounds = None
        if session.rig.projector:
            calibration = calibration or (target if target and target.is_file() else session.rig.calibration)
        else:
            backgrounds = session.fixed_step("empty", BACKGROUND, board=False)[0]
            calibration = calibration or save_result(_find_lenses(session), None, session.rig.name).calibration
        if calibration is None:
            raise InputError(f"{session.rig.name}: calibrate its projector first, or give --calibration")
        known = as_calibration(calibration)
        stops: dict[tuple[str, float], dict[str, Detection]] = {}
        for mounting in ("flat", "leaning"):
            session.rig.turn_to(0.0)
            if not session.operator.prepare(mounting):
                break
            stops |= {(mounting, angle): views for angle, views in _follow_turn(session, mounting, step).items()}
        session.rig.turn_to(0.0)
    return save_result(solve_turntable(session.board, stops, known, height), target, session.rig.name, backgrounds)


def _photograph_for_table(session: Session, folder: str, name: str) -> dict[str, np.ndarray]:
    """A picture from each camera that is calibrated against the table. With a projector, that is the first alone."""
    cameras = session.rig.cameras.names[: 1 if session.rig.projector else None]
    shots = session.rig.take_colour()
    pictures = {camera: shots[camera].pixels for camera in cameras}
    for camera, image in pictures.items():
        session.store(folder if cameras == ("camera",) else f"{folder}/{safe_name(camera)}", {name: image})
    return pictures


def _find_lenses(session: Session) -> Result:
    guide = Guide(session.board, session.rig.cameras.names)
    solve = partial(solve_lenses, session.board, guide.sightings)
    return _guided(session, guide, lambda pose: session.find(_photograph_for_table(session, LENS, pose)), solve)


def _follow_turn(session: Session, mounting: str, step: float) -> dict[float, dict[str, Detection]]:
    """Each camera's detections by the table's degrees, all the way round."""
    stops: dict[float, dict[str, Detection]] = {}
    for angle in np.arange(0, 360 - step / 2, step).tolist():
        reached = session.rig.turn_to(angle)
        pictures = _photograph_for_table(session, mounting, f"{reached:08.4f}")
        stops[reached] = session.find(pictures, explain=not stops)  # Later, a leaning board rightly shows its back.
    seen = sum(any(found.usable(session.board) for found in views.values()) for views in stops.values())
    log.info("The board was seen at %d of %d stops.", seen, len(stops))
    return stops
