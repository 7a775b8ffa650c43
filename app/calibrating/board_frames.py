"""Recorded pictures of a board: how folders are laid out, and finding the board in each file."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from phytoscan.calibration.solving.observations import MAX_POSES, Sightings, listed
from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.detection import Detection, detect_board, explain_miss
from phytoscan.core.capture import MANIFEST, read_capture
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.dispatch import camera_name
from phytoscan.core.formats.files import PathLike, list_files, natural_key
from phytoscan.core.formats.images import IMAGE_SUFFIXES, read_image
from phytoscan.core.formats.numbering import by_number, match_files
from phytoscan.core.threads import parallel_map

log = logging.getLogger(__name__)

# A picture: where it is, for messages, and how to load it.
Picture = tuple[object, Callable[[], np.ndarray]]
Pictures = dict[str, dict[str, Picture]]

_CAMERA_FOLDER = re.compile(r"(cam|camera|port)[\s_-]*\d+", re.IGNORECASE)


def as_paths(sources: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(source) for source in sources] if isinstance(sources, list | tuple) else [Path(sources)]  # type: ignore[arg-type]


def picture(path: Path) -> Picture:
    return path, partial(read_image, path)


def picture_files(folder: Path) -> list[Path]:
    if files := list_files(folder, IMAGE_SUFFIXES):
        return files
    raise InputError(f"{folder}: no pictures in this folder")


def pose_folders(sources: Sequence[Path]) -> dict[str, Path]:
    """Folders by name. One folder that holds only other folders stands for those."""
    folders = list(dict.fromkeys(sources))
    if len(folders) == 1 and not list_files(folders[0], IMAGE_SUFFIXES):
        inside = [
            path
            for path in folders[0].iterdir()
            if path.is_dir() and not path.name.startswith((".", "__MACOSX")) and path.suffix != ".background"
        ]
        folders = sorted(inside, key=lambda path: natural_key(path.name)) or folders
    if len(folders) > MAX_POSES:
        raise InputError(f"{sources[0]}: at most {MAX_POSES} poses can be calibrated at once")
    names = Counter(folder.name for folder in folders)
    return {folder.name if names[folder.name] == 1 else str(folder): folder for folder in folders}


def booth_pictures(folders: Mapping[str, Path]) -> Pictures:
    """Pictures by pose and camera, from a folder or a capture for each pose, or from a folder for each camera."""
    if all(_CAMERA_FOLDER.fullmatch(name) for name in folders):
        poses: Pictures = defaultdict(dict)
        for camera, folder in folders.items():
            for path in picture_files(folder):
                poses[re.sub(re.escape(camera), "", path.stem, flags=re.IGNORECASE).strip(" _-")][camera] = picture(
                    path
                )
        return {pose: poses[pose] for pose in sorted(poses, key=natural_key)}
    files = {pose: picture_files(folder) for pose, folder in folders.items() if not (folder / MANIFEST).is_file()}
    # File names that recur from pose to pose are the cameras' names; others end in the cameras' numbers.
    stems = Counter(path.stem.casefold() for paths in files.values() for path in paths)
    names = {path.stem.casefold(): path.stem for paths in files.values() for path in paths}

    def by_camera(paths: list[Path]) -> dict[str, Picture]:
        if np.median(list(stems.values())) > 1:
            return {names[path.stem.casefold()]: picture(path) for path in paths}
        return {camera_name(number): picture(path) for number, path in by_number(paths).items()}

    return {
        pose: by_camera(files[pose]) if pose in files else pose_pictures(folder, ()) for pose, folder in folders.items()
    }


def pose_pictures(folder: Path, cameras: Sequence[str]) -> dict[str, Picture]:
    """One pose's pictures for known cameras, from a folder or a booth capture."""
    if (folder / MANIFEST).is_file():
        capture = read_capture(folder)
        return {f.camera: (folder / f.file, partial(capture.load, f)) for f in capture.select("colour", stop=0)}
    return {camera: picture(path) for camera, path in match_files(picture_files(folder), cameras).items()}


def find_boards(pictures: Mapping[str, Mapping[str, Picture]], board: Board) -> dict[str, dict[str, Detection]]:
    """Detections by pose and camera, on all cores. Only the pictures being searched are in memory."""
    jobs = [load for views in pictures.values() for _, load in views.values()]
    first = parallel_map(lambda load: detect_board(load(), board), jobs)
    if 5 * sum(one.legacy for one in first) > sum(len(one.ids) > 0 for one in first):
        # Part of an old ChArUco print can pass for a new one, shifted by a square.
        doubtful = [index for index, one in enumerate(first) if len(one.ids) and not one.legacy]
        for index, one in zip(
            doubtful, parallel_map(lambda i: detect_board(jobs[i](), board, True), doubtful), strict=True
        ):
            first[index] = one
    found = iter(first)
    return {pose: {camera: next(found) for camera in views} for pose, views in pictures.items()}


def why_not_found(pictures: Sequence[Picture], board: Board) -> str:
    """Where the board was missed, and the commonest cause among a few of those pictures."""
    sample = pictures[:: -(-len(pictures) // 15)]
    causes = parallel_map(lambda one: explain_miss(one[1](), board), sample)
    kinds = Counter(re.sub(r"\(.*", "", cause) for cause in causes)
    # Many of a booth's pictures rightly show the board's back or nothing, so a cause that names a setting comes first.
    best = max(
        range(len(sample)),
        key=lambda i: (not causes[i].startswith("the picture is"), kinds[re.sub(r"\(.*", "", causes[i])]),
    )
    return f"in {sample[best][0]}, for one, {causes[best]}"


def require_board(pictures: Pictures, sightings: Sightings, board: Board) -> None:
    """Stop, saying where and why, if some camera never found the board."""
    cameras = dict.fromkeys(camera for views in pictures.values() for camera in views)
    blind = [c for c in cameras if not any(c in views and len(views[c].ids) for views in sightings.values())]
    if blind:
        missed = [views[camera] for camera in blind for views in pictures.values() if camera in views]
        whose = "any camera" if len(blind) == len(cameras) > 1 else listed(blind)
        raise InputError(f"no board {board} was found by {whose}: {why_not_found(missed, board)}")


def stop_angles(files: Sequence[Path], step: float | None) -> list[float]:
    """Commanded degrees of a folder's pictures: `step` apart in order of name, or else the last number in each name."""
    if step is not None:
        return [step * index for index in range(len(files))]
    numbers = [re.findall(r"(?:(?<![A-Za-z0-9])-)?\d+(?:[.,]\d+)?", path.stem) for path in files]
    angles = [float(found[-1].replace(",", ".")) for found in numbers if found]
    if len(set(angles)) < len(files) or (np.diff(sorted(angles)) == 1).all():
        raise InputError(
            f"{files[0].parent}: the file names do not give the table's angles. "
            "End each in its degrees, as in stop_024.png, or give --step"
        )
    return angles
