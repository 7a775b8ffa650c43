"""Checking a calibration against a plant's capture, a board pose or the live rig."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from phytoscan.app.calibrating.board_frames import find_boards, picture_files, pose_pictures, why_not_found
from phytoscan.app.calibrating.recorded import read_stack
from phytoscan.app.calibrating.saving import as_calibration, keep_previous, output_path
from phytoscan.calibration.checking import Check, check_board
from phytoscan.calibration.targets.boards import Board, parse_board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.core.calibration import Calibration, background_path, write_calibration
from phytoscan.core.capture import MANIFEST, read_capture
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.images import read_image, write_image
from phytoscan.core.rigs import RIGS

if TYPE_CHECKING:
    from phytoscan.acquisition.rig import Rig
    from phytoscan.app.calibrating.operators import Operator
    from phytoscan.calibration.targets.projector_corners import LitBoard


def check_calibration(
    source: PathLike | None,
    calibration: Calibration | PathLike | None = None,
    output: PathLike | None = None,
    *,
    board: Board | str | None = None,
    rig: "Rig | PathLike | None" = None,
    patterns: PathLike = "phase-both",
    tolerance: float | None = None,
    operator: "Operator | None" = None,
) -> Check:
    """Find the cameras that have moved, and write the corrected calibration to `output` if there is one.

    `source` is a booth capture of a plant or, with `board`, one pose of it: a capture, a picture for each camera, or a
    turntable rig's frames of `patterns`. With `rig` the board is taken live instead. `calibration` is by default the
    capture's or the rig's.
    """
    target = output_path(output, [source, patterns, rig], builds_on=calibration)
    known = None if calibration is None else as_calibration(calibration)
    if rig is not None:
        if board is None:
            raise InputError("a live check needs --board; to check from a plant, scan it and give the capture")
        found = _check_live(rig, known, parse_board(board), patterns, tolerance, operator)
    elif source is None:
        raise InputError("name a capture or a folder with one board pose, or give --rig")
    else:
        with naming(source):
            if board is None:
                found = _check_plant(Path(source), known, tolerance)
            else:
                found = _check_pose(Path(source), known, parse_board(board), patterns, tolerance)
    if target and found.corrected:
        keep_previous(target)
        write_calibration(target, found.corrected)
        _carry_backgrounds(found, None if isinstance(calibration, Calibration) else calibration, target)
    return found


def _carry_backgrounds(found: Check, source: PathLike | None, target: Path) -> None:
    """The empty-booth pictures still hold for the cameras that stood still, and no longer for the others."""
    for name in (*(one.camera for one in found.movements if not one.moved), *found.unchecked):
        if source and background_path(source, name).is_file() and Path(source).resolve() != target.resolve():
            write_image(background_path(target, name), read_image(background_path(source, name)))
    for one in found.moved:
        background_path(target, one.camera).unlink(missing_ok=True)


def _check_plant(source: Path, known: Calibration | None, tolerance: float | None) -> Check:
    from phytoscan.app.clouds.carve import load_booth
    from phytoscan.calibration.plant_check import check_silhouettes

    capture = read_capture(source)
    if capture.rig_kind.has_projector:
        raise InputError("a turntable rig is checked from pattern frames on a board: give --board")
    if capture.rig_kind.has_table:
        raise InputError("a plant cannot check a photo-turntable: calibrate it again, or look for the flag `moved`")
    frames = load_booth(capture, known)
    masks = {
        camera.name: np.asarray(mask, bool) for camera, mask in zip(frames.cameras, frames.silhouettes(), strict=True)
    }
    return check_silhouettes(known or capture.calibration, masks, tolerance)


def _check_pose(
    source: Path, known: Calibration | None, board: Board, patterns: PathLike, tolerance: float | None
) -> Check:
    if known is None:
        if not (source / MANIFEST).is_file():
            raise InputError("give the calibration to check with --calibration")
        known = read_capture(source).calibration
    if known.projector:
        from phytoscan.calibration.targets.projector_corners import read_lit_board
        from phytoscan.core.patterns.named import pattern_sequence

        sequence = pattern_sequence(patterns, known.projector.size, known.row_shift, len(picture_files(source)))
        return check_board(known, board, _pair(known, read_lit_board(read_stack(source), sequence, board)), tolerance)
    pictures = pose_pictures(source, [camera.name for camera in known.cameras])
    views = find_boards({"": pictures}, board)[""]
    if pictures and not any(len(found.ids) for found in views.values()):
        raise InputError(f"no board {board} was found: {why_not_found(list(pictures.values()), board)}")
    return check_board(known, board, views, tolerance)


def _pair(known: Calibration, lit: "LitBoard") -> dict[str, Detection]:
    if lit.fault or not known.projector:
        raise InputError(lit.fault or "the calibration has no projector")
    return {known.cameras[0].name: lit.camera, known.projector.name: lit.projector}


def _check_live(
    rig: "Rig | PathLike",
    known: Calibration | None,
    board: Board,
    patterns: PathLike,
    tolerance: float | None,
    operator: "Operator | None",
) -> Check:
    from phytoscan.app.calibrating.live import open_session, rig_patterns

    with open_session(rig, list(RIGS.values()), board, operator) as session:
        if (known := known or session.rig.calibration) is None:
            raise InputError(f"{session.rig.name}: it has no calibration yet")
        if not session.rig.projector:
            return check_board(known, board, session.fixed_step("check", "", board=True)[1], tolerance)
        if not session.operator.prepare("check"):
            raise InputError("the check was stopped")
        lit = session.light_board(rig_patterns(session.rig, patterns, known.row_shift), "")
        return check_board(known, board, _pair(known, lit), tolerance)
