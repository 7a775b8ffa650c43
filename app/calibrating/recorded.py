"""Calibrating from recorded pictures or a table of corners, and saving the result."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from phytoscan.app.calibrating import board_frames as frames
from phytoscan.app.calibrating.corner_tables import Size, read_booth_corners, read_turntable_corners
from phytoscan.app.calibrating.page import calibration_page
from phytoscan.calibration.solving.observations import Sightings, listed
from phytoscan.calibration.targets.boards import Board, parse_board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.calibration.verdict import Result
from phytoscan.core.calibration import Calibration, background_path, read_calibration, write_calibration
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.files import PathLike, write_text
from phytoscan.core.formats.images import IMAGE_SUFFIXES, read_image, write_image
from phytoscan.core.threads import parallel_map

log = logging.getLogger(__name__)

Sources = PathLike | Sequence[PathLike]

ORIGIN, BACKGROUND, RAMP = "origin", "background", "ramp"


class RefusedError(InputError):
    """A calibration that must not be used. `result` holds the findings and whatever was solved."""

    def __init__(self, message: str, result: Result):
        super().__init__(message)
        self.result = result


def parse_size(size: str | Size | None) -> Size | None:
    """(width, height) from `1280x720`."""
    from phytoscan.core.patterns.named import projector_size

    try:
        return projector_size(size) if isinstance(size, str) else size
    except InputError:
        raise InputError(f"size {size!r}: write the width and height in pixels, as in 1280x720") from None


def as_calibration(calibration: Calibration | PathLike) -> Calibration:
    return calibration if isinstance(calibration, Calibration) else read_calibration(calibration)


def output_path(output: PathLike | None) -> Path | None:
    """Checked before the work, not after it."""
    if output is not None and (Path(output).suffix.lower() != ".json" or Path(output).is_dir()):
        raise InputError(f"{output}: a calibration is a file whose name ends in .json")
    return None if output is None else Path(output)


def keep_previous(output: Path) -> None:
    """Copy the calibration that is about to be replaced, with its backgrounds, to NAME.previous.json."""
    if output.is_file():
        previous = shutil.copyfile(output, output.with_suffix(".previous.json"))
        _remove_backgrounds(previous)
        if (backgrounds := background_path(output, "any").parent).is_dir():
            shutil.copytree(backgrounds, background_path(previous, "any").parent)
        log.info("The calibration that this replaces is kept as %s.", previous)


def _remove_backgrounds(calibration: Path) -> None:
    shutil.rmtree(background_path(calibration, "any").parent, ignore_errors=True)


def save_result(
    result: Result, output: Path | None, source: object, backgrounds: Mapping[str, np.ndarray] | None = None
) -> Result:
    """Write the calibration with its page. A refused one raises `RefusedError`, and leaves any file as it was."""
    if result.verdict == "refused" or result.calibration is None:
        reasons = [f.text for f in result.findings if f.level == "refused" or result.fit is None]
        if output and result.fit:
            write_text(page := output.with_suffix(".refused.html"), calibration_page(result, output.name))
            reasons.append(f"See {page}")
        raise RefusedError(f"{source}: calibration refused. {' '.join(reasons)}", result)
    for name, image in (backgrounds or {}).items():
        result.calibration.camera(name).check_image(image.shape, "the background")
    if output:
        page_text = calibration_page(result, output.name)
        keep_previous(output)
        if backgrounds is not None and output.is_file():
            _remove_backgrounds(output)  # They were taken before whatever made a new calibration necessary.
        write_calibration(output, result.calibration)
        parallel_map(lambda item: write_image(background_path(output, item[0]), item[1]), (backgrounds or {}).items())
        write_text(output.with_suffix(".html"), page_text)
        output.with_suffix(".refused.html").unlink(missing_ok=True)
    return result


def _is_table(paths: list[Path]) -> bool:
    if not paths:
        raise InputError("name the folders of pictures or a table of corners, or give --rig to calibrate live")
    for path in paths:
        if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
            raise InputError(f"{path}: give the folder of pictures, not the pictures themselves")
    return len(paths) == 1 and paths[0].is_file()


def _take(folders: dict[str, Path], name: str, given: PathLike | None) -> Path | None:
    """Remove a special folder from the poses: the one given, or else the one of that name."""
    for key, folder in list(folders.items()):
        if folder.resolve() == Path(given).resolve() if given else key.casefold() == name:
            return folders.pop(key)
    return Path(given) if given else None


def calibrate_booth(
    sources: Sources,
    board: Board | str,
    output: PathLike | None = None,
    *,
    origin: PathLike | None = None,
    origin_at: Sequence[float] = (0.0, 0.0, 0.0),
    background: PathLike | None = None,
    bounds: Sequence[float] | None = None,
    lenses: Calibration | PathLike | None = None,
    without: Sequence[str] = (),
    size: str | Size | None = None,
) -> Result:
    """Calibrate a booth from a folder for each pose (or each camera), or from a table of corners of pictures of `size`.

    `origin` is the pose, by name or folder, in which the board lies on the pot's place with its centre at `origin_at`;
    `background` is a folder of pictures of the empty booth. Both default to the folder of that name. `lenses` is a
    calibration whose lenses are kept, and `without` names cameras to leave out.
    """
    from phytoscan.calibration.booth import solve_booth

    paths, board, target = frames.as_paths(sources), parse_board(board), output_path(output)
    known = None if lenses is None else as_calibration(lenses)
    sightings: Sightings
    if _is_table(paths):
        sizes = parse_size(size) or {camera.name: camera.size for camera in (known.cameras if known else ())}
        sightings = _without(read_booth_corners(paths[0], board, sizes), without)
    else:
        folders = frames.pose_folders(paths)
        background = _take(folders, BACKGROUND, background)
        if origin is not None and str(origin) not in folders and Path(origin).is_dir():
            folders[ORIGIN], origin = _take(folders, ORIGIN, origin) or Path(origin), ORIGIN
        pictures = _without(frames.booth_pictures(folders), without)
        log.info("Looking for the board in %d pictures of %d poses.", sum(map(len, pictures.values())), len(pictures))
        sightings = frames.find_boards(pictures, board)
        frames.require_board(pictures, sightings, board)
    cameras = list(dict.fromkeys(camera for views in sightings.values() for camera in views))
    empty = frames.pose_pictures(Path(background), [*cameras, *without]) if background else {}
    pose = str(origin) if origin is not None else next((name for name in sightings if name.casefold() == ORIGIN), None)
    with naming(_named(paths)):
        result = solve_booth(board, sightings, pose, origin_at, bounds, known)
    return save_result(result, target, _named(paths), {name: empty[name][1]() for name in cameras if name in empty})


def _without(poses: Mapping[str, Mapping], cameras: Sequence[str]) -> dict[str, dict]:
    names = list(dict.fromkeys(name for views in poses.values() for name in views))
    if strangers := [camera for camera in cameras if camera not in names]:
        raise InputError(f"--without {strangers[0]}: the cameras are {listed(names, 20)}")
    return {pose: {name: view for name, view in views.items() if name not in cameras} for pose, views in poses.items()}


def _named(paths: list[Path]) -> Path:
    return paths[0] if len(paths) == 1 else paths[0].parent


def read_stack(folder: Path) -> list[np.ndarray]:
    return parallel_map(read_image, frames.picture_files(folder))


def calibrate_projector(
    sources: Sources,
    board: Board | str,
    output: PathLike | None = None,
    *,
    patterns: PathLike = "phase-both",
    projector: str | Size | None = None,
    row_shift: float | None = None,
    ramp: PathLike | None = None,
    size: str | Size | None = None,
) -> Result:
    """Calibrate a camera and a projector of size `projector` from a folder of pattern frames for each board pose.

    `row_shift` is by default 0.5 for the DLP4500's 912x1140, and otherwise 0. `ramp` is a folder of pictures under flat
    levels from black to white. A table of corners names its two devices `camera`, of `size`, and `projector`.
    """
    from phytoscan.calibration.projector import PROJECTOR, solve_projector
    from phytoscan.calibration.response import response_from_ramp
    from phytoscan.calibration.targets.projector_corners import LitBoard, read_lit_board
    from phytoscan.core.patterns.named import DLP4500, pattern_sequence

    paths, board, target = frames.as_paths(sources), parse_board(board), output_path(output)
    table, sequence = _is_table(paths), pattern_sequence(patterns, parse_size(projector))
    shift = 0.5 * (sequence.size == DLP4500) if row_shift is None else row_shift
    poses: dict[str, LitBoard] = {}
    if table:
        sightings = read_booth_corners(paths[0], board, {"camera": parse_size(size), PROJECTOR: sequence.size})
        poses = {
            pose: LitBoard.of(views.get("camera"), views.get(PROJECTOR), board) for pose, views in sightings.items()
        }
    else:
        folders = frames.pose_folders(paths)
        ramp = _take(folders, RAMP, ramp)
        for name, folder in folders.items():
            with naming(folder):
                sequence = pattern_sequence(patterns, sequence.size, shift, len(frames.picture_files(folder)))
                poses[name] = pose = read_lit_board(read_stack(folder), sequence, board)
            shift = sequence.row_shift
            log.info("%s: %s", name, pose.fault or f"{len(pose.projector.ids)} corners")
    with naming(ramp):
        response = response_from_ramp(read_stack(Path(ramp))) if ramp else None
    with naming(_named(paths)):
        return save_result(solve_projector(board, poses, shift, response), target, _named(paths))


def calibrate_turntable(
    sources: Sources,
    board: Board | str,
    output: PathLike | None = None,
    *,
    calibration: Calibration | PathLike | None = None,
    step: float | None = None,
    height: float = 0.0,
    size: str | Size | None = None,
) -> Result:
    """Add the turntable to `calibration`, from a folder of pictures for each mounting of the board, or a table.

    Pictures are `step` commanded degrees apart, or have their degrees in their names. `height` is the millimetres from
    the table up to the print. Without a `calibration`, the camera's lens is solved too.
    """
    from phytoscan.calibration.turntable import solve_turntable

    paths, board, target = frames.as_paths(sources), parse_board(board), output_path(output)
    known = None if calibration is None else as_calibration(calibration)
    if known is None and target and target.is_file() and read_calibration(target).projector:
        raise InputError(f"{target}: it holds a projector that would be lost; add --calibration {target}")
    stops: dict[tuple[str, float], Detection] = {}
    if _is_table(paths):
        stops = read_turntable_corners(paths[0], board, parse_size(size) or (known.cameras[0].size if known else None))
    else:
        files: dict[tuple[str, float], Path] = {}
        for name, folder in frames.pose_folders(paths).items():
            own = frames.picture_files(folder)
            files |= {(name, angle): path for angle, path in zip(frames.stop_angles(own, step), own, strict=True)}
        pictures = {str(path): {"the camera": frames.picture(path)} for path in files.values()}
        sightings = frames.find_boards(pictures, board)
        frames.require_board(pictures, sightings, board)
        stops = {stop: sightings[str(path)]["the camera"] for stop, path in files.items()}
    with naming(_named(paths)):
        return save_result(solve_turntable(board, stops, known, height), target, _named(paths))
