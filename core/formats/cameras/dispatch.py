"""Cameras from our calibration file, TomatoWUR's JSON folder, HALCON's files or plain 3x4 matrices."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from phytoscan.core.calibration import Calibration, read_calibration
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.cameras import halcon
from phytoscan.core.formats.cameras.matrices import cameras_from_matrices, read_matrices
from phytoscan.core.formats.files import PathLike, list_files, parsing, read_json
from phytoscan.core.formats.numbering import by_number
from phytoscan.core.geometry import invert, rigid, transform_points, unit
from phytoscan.core.units import UPRIGHT, millimetres, upright

log = logging.getLogger(__name__)

Sizes = Mapping[int, tuple[int, int]]


def camera_name(number: int) -> str:
    return f"cam_{number:02d}"


def read_cameras(
    path: PathLike,
    units: str | None = None,
    up: str | None = None,
    shift: Sequence[float] = (0.0, 0.0, 0.0),
    sizes: Callable[[], Sizes] = dict,
) -> Calibration:
    """Read cameras in any supported layout, into millimetres with z up.

    `units` overrides the layout's own: metres for TomatoWUR and HALCON, millimetres otherwise. `up` names the files'
    upward axis, and `shift` (mm) is added to world points afterwards. Matrices say nothing of image size, so they need
    `sizes`, a function that gives (width, height) by view number.
    """
    source = Path(path)
    scale = millimetres(units) if units else None
    with naming(source):
        if source.is_dir():
            calibration, usual_up = _read_folder(source, scale, sizes)
        elif source.suffix.lower() == ".json":
            calibration, usual_up = _scaled(read_calibration(source), scale or 1.0), "z"
        else:
            calibration, usual_up = _from_stack(read_matrices(source), scale or 1.0, sizes()), "z"
    return _moved(calibration, rigid(upright(up or usual_up), shift))


def _read_folder(folder: Path, scale: float | None, sizes: Callable[[], Sizes]) -> tuple[Calibration, str]:
    """The folder's cameras, and the axis that points up in their world."""
    if files := [path for path in list_files(folder, [".json"]) if b'"extrinsics"' in path.read_bytes()]:
        views = sorted(by_number(files).items())
        return _scaled(Calibration(tuple(_read_tomatowur(*view) for view in views)), scale or 1000.0), "z"
    files = list_files(folder, [".dat", ".cal", ".par", ".pose"])
    if parameters := [path for path in files if halcon.is_parameter_file(path)]:
        cameras = _read_halcon(parameters, [path for path in files if halcon.is_pose_file(path)], scale or 1000.0)
        return Calibration(cameras), _upward_axis(cameras)
    if files := list_files(folder, [".txt", ".csv", ".p", ".pa", ".npy"]):
        matrices = {number: _read_one_matrix(path) for number, path in by_number(files).items()}
        return _from_matrices(matrices, scale or 1.0, sizes()), "z"
    raise InputError("no cameras found: expected TomatoWUR's N.json, HALCON's .dat files or one 3x4 matrix a file")


def _read_tomatowur(number: int, path: Path) -> Camera:
    with parsing(path, "TomatoWUR camera"):
        data = read_json(path, versioned=False)
        lens = data["intrinsics"]
        matrix = np.array([[lens["fx"], 0, lens["cx"]], [0, lens["fy"], lens["cy"]], [0, 0, 1]])
        pose = np.array(data["extrinsics"], float).reshape(4, 4)
        return Camera(camera_name(number), (lens["width"], lens["height"]), matrix, data.get("distortion", []), pose)


def _read_halcon(parameter_files: list[Path], pose_files: list[Path], scale: float) -> tuple[Camera, ...]:
    parameters, poses = by_number(parameter_files), by_number(pose_files)
    for number in sorted(parameters.keys() ^ poses.keys()):
        raise InputError(f"camera {number} has no {'pose' if number in parameters else 'parameter'} file")
    stated = [halcon.read_pose(poses[number], scale) for number in sorted(poses)]
    # A pose file does not say which way it runs. The world's origin is on the calibration plate, which cameras face.
    transforms = max(
        stated, [invert(pose) for pose in stated], key=lambda option: sum(unit(pose[:3, 3])[2] for pose in option)
    )
    return tuple(
        replace(halcon.read_parameters(parameters[number], camera_name(number)), camera_from_world=pose)
        for number, pose in zip(sorted(poses), transforms, strict=True)
    )


def _upward_axis(cameras: Sequence[Camera]) -> str:
    """The world axis that is up in the pictures, for a world tied to a plate and not to the floor."""
    tops = -np.mean([camera.camera_from_world[1, :3] for camera in cameras], axis=0)
    axis = max(UPRIGHT, key=lambda name: upright(name)[2] @ tops)
    if upright(axis)[2] @ tops < 0.6:
        return "z"
    log.info("The axis %s of HALCON's world is up in the pictures. It becomes z, unless --up says otherwise.", axis)
    return axis


def _read_one_matrix(path: Path) -> np.ndarray:
    stack = read_matrices(path)
    if len(stack) != 1:
        raise InputError(f"{path}: it holds {len(stack)} matrices. Give this file itself as the cameras")
    return stack[0]


def _from_stack(stack: np.ndarray, scale: float, sizes: Sizes) -> Calibration:
    """Matrices in one file have no numbers: they follow the pictures' order, or count from 0 if some are missing."""
    if len(sizes) != len(stack) and 0 not in sizes:
        raise InputError(f"it holds {len(stack)} matrices for {len(sizes)} pictures, and none is numbered 0")
    numbers = sorted(sizes) if len(sizes) == len(stack) else range(len(stack))
    return _from_matrices(dict(zip(numbers, stack, strict=True)), scale, sizes)


def _from_matrices(matrices: dict[int, np.ndarray], scale: float, sizes: Sizes) -> Calibration:
    numbers = sorted(matrices.keys() & sizes.keys())
    if not numbers:
        raise InputError("matrices carry no image size, and no picture has the number of one")
    stack = np.array([matrices[number] for number in numbers])
    cameras = cameras_from_matrices([camera_name(n) for n in numbers], [sizes[n] for n in numbers], stack)
    return _scaled(Calibration(tuple(cameras)), scale)


def _scaled(calibration: Calibration, scale: float) -> Calibration:
    """The rig with every length multiplied by `scale`."""
    cameras = tuple(
        replace(camera, camera_from_world=rigid(pose[:3, :3], pose[:3, 3] * scale))
        for camera in calibration.cameras
        for pose in [camera.camera_from_world]
    )
    bounds = None if calibration.bounds is None else calibration.bounds * scale
    return replace(calibration, cameras=cameras, bounds=bounds)


def _moved(calibration: Calibration, new_from_old: np.ndarray) -> Calibration:
    if np.array_equal(new_from_old, np.eye(4)):
        return calibration
    old_from_new = invert(new_from_old)
    cameras = tuple(replace(c, camera_from_world=c.camera_from_world @ old_from_new) for c in calibration.cameras)
    bounds = None if calibration.bounds is None else np.sort(transform_points(new_from_old, calibration.bounds), axis=0)
    return replace(calibration, cameras=cameras, bounds=bounds)
