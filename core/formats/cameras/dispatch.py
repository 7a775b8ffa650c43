"""Cameras from any file or folder that holds them, in millimetres with z up."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from phytoscan.core.calibration import Calibration, read_calibration
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.cameras import colmap, halcon
from phytoscan.core.formats.cameras.matrices import cameras_from_matrices, read_matrices
from phytoscan.core.formats.cameras.opencv import read_opencv_rig
from phytoscan.core.formats.cameras.transforms import read_transforms
from phytoscan.core.formats.cameras.world import levelling, moved, scaled
from phytoscan.core.formats.files import PathLike, list_files, parsing, read_json
from phytoscan.core.formats.numbering import by_number
from phytoscan.core.geometry import invert, rigid, rotation_angle, unit
from phytoscan.core.units import MILLIMETRES, UPRIGHT, millimetres, upright

log = logging.getLogger(__name__)

Sizes = Mapping[int, tuple[int, int]]

_METRE = MILLIMETRES["m"]
_LEAST_UPRIGHT = 0.6  # The cosine between a plate's axis and the pictures' up, below which the axis is not up.


@dataclass(frozen=True, eq=False)
class StoredCameras:
    """A `calibration` in its source's own units and axes.

    `scale` is the millimetres in one of those units, or None if the source does not say. `level` (3, 3) turns its
    world upright. `per_picture` says that each camera is named after the one picture that it took.
    """

    calibration: Calibration
    scale: float | None = 1.0
    level: np.ndarray = field(default_factory=lambda: np.eye(3))
    per_picture: bool = False

    @classmethod
    def solved(cls, cameras: Sequence[Camera]) -> "StoredCameras":
        """Cameras that were found from the pictures alone, which tell neither size nor which way is up."""
        return cls(Calibration(tuple(cameras)), None, levelling(cameras), per_picture=True)

    def placed(
        self, scale: float | None = None, up: str | None = None, shift: Sequence[float] = (0, 0, 0)
    ) -> Calibration:
        """The calibration in millimetres with z up. `scale` and `up` override the source's, and `shift` is in mm."""
        scale = scale or self.scale
        if scale is None:
            raise InputError(
                "these poses have no scale of their own. Give --units if they were fitted to real lengths, "
                "and otherwise one known length: --radius, or --length with --ends"
            )
        if up is None and (degrees := rotation_angle(self.level)) > 0:
            log.info(
                "The world is turned by %.0f degrees, so that z is up in the pictures. --up overrides this.", degrees
            )
        return moved(scaled(self.calibration, scale), rigid(upright(up) if up else self.level, shift))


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

    `units` overrides the layout's own: metres for TomatoWUR and HALCON, none for COLMAP and `transforms.json`, and
    millimetres otherwise. `up` names the files' upward axis, and `shift` (mm) is added to world points afterwards.
    Matrices say nothing of image size, so they need `sizes`, a function that gives (width, height) by view number.
    """
    scale = millimetres(units) if units else None
    with naming(path):
        return read_stored_cameras(path, sizes).placed(scale, up, shift)


def read_stored_cameras(path: PathLike, sizes: Callable[[], Sizes] = dict) -> StoredCameras:
    """Cameras as their file or folder has them. `sizes` is as in `read_cameras`."""
    source = Path(path)
    with naming(source):
        if model := colmap.find_model(source):
            cameras = colmap.read_model(model)
            if colmap.is_our_export(model):
                return StoredCameras(Calibration(cameras), per_picture=True)
            return StoredCameras.solved(cameras)
        if (source / "transforms.json").is_file():
            return _read_json(source / "transforms.json", sizes)
        if source.is_dir():
            return _read_folder(source, sizes)
        if source.suffix.lower() == ".json":
            return _read_json(source, sizes)
        if source.suffix.lower() in (".yml", ".yaml", ".xml"):
            return StoredCameras(read_opencv_rig(source))
        return _from_stack(read_matrices(source), sizes())


def _read_json(path: Path, sizes: Callable[[], Sizes]) -> StoredCameras:
    data = read_json(path, versioned=False)
    if "frames" not in data or "calibration" in data:
        return StoredCameras(read_calibration(path))

    def picture_size() -> tuple[int, int]:
        if len(found := set(sizes().values())) != 1:
            raise InputError("it gives no w and h, so it needs pictures that all have one size")
        return found.pop()

    return StoredCameras.solved(read_transforms(path, data, cache(picture_size)))


def _read_folder(folder: Path, sizes: Callable[[], Sizes]) -> StoredCameras:
    if files := [path for path in list_files(folder, [".json"]) if b'"extrinsics"' in path.read_bytes()]:
        views = sorted(by_number(files).items())
        return StoredCameras(Calibration(tuple(_read_tomatowur(*view) for view in views)), _METRE)
    files = list_files(folder, [".dat", ".cal", ".par", ".pose"])
    if parameters := [path for path in files if halcon.is_parameter_file(path)]:
        cameras = _read_halcon(parameters, [path for path in files if halcon.is_pose_file(path)])
        return StoredCameras(Calibration(cameras), _METRE, upright(_upward_axis(cameras)))
    if files := list_files(folder, [".txt", ".csv", ".p", ".pa", ".npy", ".mat"]):
        if len(files) == 1:
            return _from_stack(read_matrices(files[0]), sizes())
        return _from_matrices({number: _read_one_matrix(path) for number, path in by_number(files).items()}, sizes())
    raise InputError(
        "no cameras found: expected a COLMAP model, transforms.json, TomatoWUR's N.json, HALCON's .dat files "
        "or one 3x4 matrix a file"
    )


def _read_tomatowur(number: int, path: Path) -> Camera:
    with parsing(path, "TomatoWUR camera"):
        data = read_json(path, versioned=False)
        lens = data["intrinsics"]
        matrix = np.array([[lens["fx"], 0, lens["cx"]], [0, lens["fy"], lens["cy"]], [0, 0, 1]])
        pose = np.array(data["extrinsics"], float).reshape(4, 4)
        # Our own export, which alone has a distortion, keeps the camera's name in the free text.
        name = str(data["info"]) if data.keys() >= {"distortion", "info"} else camera_name(number)
        return Camera(name, (lens["width"], lens["height"]), matrix, data.get("distortion", []), pose)


def _read_halcon(parameter_files: list[Path], pose_files: list[Path]) -> tuple[Camera, ...]:
    parameters, poses = by_number(parameter_files), by_number(pose_files)
    for number in sorted(parameters.keys() ^ poses.keys()):
        raise InputError(f"camera {number} has no {'pose' if number in parameters else 'parameter'} file")
    stated = [halcon.read_pose(poses[number]) for number in sorted(poses)]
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
    return axis if upright(axis)[2] @ tops >= _LEAST_UPRIGHT else "z"


def _read_one_matrix(path: Path) -> np.ndarray:
    stack = read_matrices(path)
    if len(stack) != 1:
        raise InputError(f"{path}: it holds {len(stack)} matrices. Give this file itself as the cameras")
    return stack[0]


def _from_stack(stack: np.ndarray, sizes: Sizes) -> StoredCameras:
    """Matrices in one file have no numbers: they follow the pictures' order, or count from 0 if some are missing."""
    if len(sizes) != len(stack) and 0 not in sizes:
        raise InputError(f"it holds {len(stack)} matrices for {len(sizes)} pictures, and none is numbered 0")
    numbers = sorted(sizes) if len(sizes) == len(stack) else range(len(stack))
    return _from_matrices(dict(zip(numbers, stack, strict=True)), sizes)


def _from_matrices(matrices: dict[int, np.ndarray], sizes: Sizes) -> StoredCameras:
    numbers = sorted(matrices.keys() & sizes.keys())
    if not numbers:
        raise InputError("matrices carry no image size, and no picture has the number of one")
    stack = np.array([matrices[number] for number in numbers])
    cameras = cameras_from_matrices([camera_name(n) for n in numbers], [sizes[n] for n in numbers], stack)
    return StoredCameras(Calibration(tuple(cameras)))
