"""Calibrating from recorded pictures, videos or a table of corners."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from phytoscan.app.calibrating import board_frames as frames
from phytoscan.app.calibrating.corner_tables import Size, read_booth_corners, read_turntable_corners
from phytoscan.app.calibrating.saving import as_calibration, output_path, save_projector, save_result
from phytoscan.app.calibrating.videos import filmed_poses, filmed_stops, pose_name, video_files
from phytoscan.calibration.solving.observations import Sightings, listed
from phytoscan.calibration.targets.boards import Board, parse_board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.calibration.verdict import Result
from phytoscan.core.calibration import Calibration, read_calibration
from phytoscan.core.capture import MANIFEST
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.files import PathLike, list_files
from phytoscan.core.formats.images import IMAGE_SUFFIXES, read_image
from phytoscan.core.formats.video import VIDEO_SUFFIXES, is_video
from phytoscan.core.threads import parallel_map

log = logging.getLogger(__name__)

Sources = PathLike | Sequence[PathLike]

# The names of folders with a part of their own to play.
ORIGIN, BACKGROUND, RAMP, LENS = "origin", "background", "ramp", "lens"


def parse_size(size: str | Size | None) -> Size | None:
    """(width, height) from `1280x720`."""
    from phytoscan.core.patterns.named import projector_size

    try:
        return projector_size(size) if isinstance(size, str) else size
    except InputError:
        raise InputError(f"size {size!r}: write the width and height in pixels, as in 1280x720") from None


def _is_table(paths: list[Path]) -> bool:
    if not paths:
        raise InputError("name the folders of pictures or a table of corners, or give --rig to calibrate live")
    for path in paths:
        if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
            raise InputError(f"{path}: give the folder of pictures, not the pictures themselves")
    return len(paths) == 1 and paths[0].is_file() and not is_video(paths[0])


def _read_from(paths: list[Path]) -> list[Path]:
    """The files that the sources stand for. A calibration that is kept in the pictures' folder is not among them."""
    inside = (
        file for path in paths if path.is_dir() for file in path.rglob("*") if file.parent.suffix != ".background"
    )
    read = [
        file for file in inside if file.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES) or file.name == MANIFEST
    ]
    return [*read, *filter(Path.is_file, paths)]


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
    """Calibrate a booth from a folder for each pose, a folder or a video for each camera, or a table of corners.

    `origin` is the pose, by name, folder or frame number, in which the board lies on the pot's place with its centre at
    `origin_at`; `background` is a folder of pictures of the empty booth. Both default to the folder of that name.
    `lenses` is a calibration whose lenses are kept, `without` names cameras to leave out, and `size` is that of the
    pictures behind a table.
    """
    from phytoscan.calibration.booth import solve_booth

    paths, board = frames.as_paths(sources), parse_board(board)
    target = output_path(output, [*_read_from(paths), origin, background], builds_on=lenses)
    known = None if lenses is None else as_calibration(lenses)
    sightings: Sightings
    if _is_table(paths):
        sizes = parse_size(size) or {camera.name: camera.size for camera in (known.cameras if known else ())}
        sightings = _without(read_booth_corners(paths[0], board, sizes), without)
    else:
        videos = {path.stem: path for path in video_files(paths)}
        folders = {name: path for name, path in _recordings(paths).items() if not is_video(path)}
        background = _take(folders, BACKGROUND, background)
        if origin is not None and str(origin) not in folders and Path(origin).is_dir():
            folders[ORIGIN], origin = _take(folders, ORIGIN, origin) or Path(origin), ORIGIN
        if videos:
            frame = int(str(origin)) if str(origin).isdecimal() and str(origin) not in folders else None
            origin = origin if frame is None else pose_name(frame)
            pictures = filmed_poses(videos, also=frame)
            pictures |= {name: frames.pose_pictures(folder, list(videos)) for name, folder in folders.items()}
        else:
            pictures = frames.booth_pictures(folders)
        sightings = _find_boards(_without(pictures, without), board)
    cameras = list(dict.fromkeys(camera for views in sightings.values() for camera in views))
    empty = _backgrounds(Path(background), cameras, without) if background else {}
    pose = str(origin) if origin is not None else next((name for name in sightings if name.casefold() == ORIGIN), None)
    with naming(_named(paths)):
        result = solve_booth(board, sightings, pose, origin_at, bounds, known)
    return save_result(result, target, _named(paths), empty)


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

    paths, board = frames.as_paths(sources), parse_board(board)
    target = output_path(output, [*_read_from(paths), patterns, ramp])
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
        return save_projector(solve_projector(board, poses, shift, response), target, _named(paths))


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
    """Add the turntable to `calibration`, from a folder or a video for each mounting of the board, or a table.

    Pictures are `step` commanded degrees apart, or have their degrees in their names. `height` is the millimetres from
    the table up to the print. Without a `calibration` the lenses are solved too, from the recording named `lens` if
    there is one. With several cameras, each recording holds a folder or a video for each. A folder named `background`
    shows the empty rig.
    """
    from phytoscan.calibration.turntable import Stops, solve_turntable

    paths, board = frames.as_paths(sources), parse_board(board)
    target = output_path(output, _read_from(paths), builds_on=calibration)
    known = None if calibration is None else as_calibration(calibration)
    if known is None and target and target.is_file() and read_calibration(target).projector:
        raise InputError(f"{target}: it holds a projector that would be lost; add --calibration {target}")
    if step is not None and not (np.isfinite(step) and step):
        raise InputError("--step must be a number of degrees other than zero")
    stops: Stops
    backgrounds = None
    if _is_table(paths):
        stops = read_turntable_corners(paths[0], board, parse_size(size) or (known.cameras[0].size if known else None))
    else:
        recordings, only = _recordings(paths), known.cameras[0].name if known else "camera"
        background, lens = _take(recordings, BACKGROUND, None), _take(recordings, LENS, None)
        if lens and known is None:
            known = _solve_lenses(lens, board, only)
        stops = _turning_boards(recordings, board, step, only)
        if background:
            cameras = list(dict.fromkeys(camera for views in stops.values() for camera in views))
            backgrounds = _backgrounds(background, cameras)
    with naming(_named(paths)):
        return save_result(solve_turntable(board, stops, known, height), target, _named(paths), backgrounds)


def _recordings(paths: list[Path]) -> dict[str, Path]:
    """Folders of pictures and videos, by name. One folder that holds only such things stands for them."""
    videos, folders = video_files(paths), [path for path in paths if not is_video(path)]
    named = frames.pose_folders(folders) if folders else {}
    if videos and list(named.values()) == paths:
        named = {}
    return named | {video.stem: video for video in videos}


def _by_camera(recording: Path, only: str) -> dict[str, Path]:
    """A recording's folder or video for each camera. One with no parts is that of the `only` camera."""
    return (
        {only: recording} if is_video(recording) or list_files(recording, IMAGE_SUFFIXES) else _recordings([recording])
    )


def _find_boards(pictures: frames.Pictures, board: Board) -> dict[str, dict[str, Detection]]:
    log.info("Looking for the board in %d pictures.", sum(map(len, pictures.values())))
    sightings = frames.find_boards(pictures, board)
    frames.require_board(pictures, sightings, board)
    return sightings


def _solve_lenses(recording: Path, board: Board, only: str) -> Calibration | None:
    from phytoscan.calibration.lenses import solve_lenses

    pictures: frames.Pictures = defaultdict(dict)
    for camera, source in _by_camera(recording, only).items():
        if is_video(source):
            own = {pose: views[camera] for pose, views in filmed_poses({camera: source}).items()}
        else:
            own = {path.name: frames.picture(path) for path in frames.picture_files(source)}
        for pose, picture in own.items():
            pictures[pose][camera] = picture
    with naming(recording):
        return save_result(solve_lenses(board, _find_boards(pictures, board)), None, recording).calibration


def _turning_boards(
    mountings: Mapping[str, Path], board: Board, step: float | None, only: str
) -> dict[tuple[str, float], dict[str, Detection]]:
    """Detections by mounting and commanded degrees, then by camera."""
    stops: dict[tuple[str, float], dict[str, frames.Picture]] = defaultdict(dict)
    for mounting, recording in mountings.items():
        for camera, source in _by_camera(recording, only).items():
            if is_video(source):
                own = filmed_stops(source, step)
            else:
                files = frames.picture_files(source)
                own = dict(zip(frames.stop_angles(files, step), map(frames.picture, files), strict=True))
            for angle, picture in own.items():
                stops[mounting, angle][camera] = picture
    sightings = _find_boards({str(stop): views for stop, views in stops.items()}, board)
    return {stop: sightings[str(stop)] for stop in stops}


def _backgrounds(folder: Path, cameras: Sequence[str], without: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """Each camera's picture of the empty rig. That of a rig's only camera may have any name."""
    if len(cameras) == 1 and not without:
        return {cameras[0]: read_image(frames.picture_files(folder)[0])}
    pictures = frames.pose_pictures(folder, [*cameras, *without])
    return {name: pictures[name][1]() for name in cameras if name in pictures}
