"""A calibration in other programs' formats."""

import logging
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from phytoscan.core.calibration import Calibration, read_calibration
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, atomic_path, json_text, safe_name, write_text
from phytoscan.core.formats.numbering import view_numbers
from phytoscan.core.formats.outputs import check_outputs
from phytoscan.core.geometry import invert

_NEGLIGIBLE_SKEW_PX = 0.05  # Over the picture's height: less than a calibration's own error.

log = logging.getLogger(__name__)


def export_calibration(calibration: Calibration | PathLike, to: str, output: PathLike) -> None:
    """Write `opencv` YAML as one file, or `colmap` text or `tomatowur` JSON as a new folder."""
    source = calibration if isinstance(calibration, Calibration) else read_calibration(calibration)
    folders: dict[str, Callable[[Calibration], dict[str, str]]] = {"colmap": _colmap, "tomatowur": _tomatowur}
    path, kind = Path(output), to.lower()
    if kind == "opencv":
        check_outputs(path, inputs=[calibration])
        if path.suffix.lower() not in (".yml", ".yaml"):
            raise InputError(f"{path}: the name of an OpenCV YAML file must end in .yml or .yaml")
        write_text(path, _opencv(source))
        return
    if kind not in folders:
        raise InputError(f"a calibration is exported to opencv, colmap or tomatowur, not {to!r}")
    check_outputs(folders=[path])
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path}: already exists; name a new or empty folder")
    files = folders[kind](source)
    with atomic_path(path) as partial:
        for name, text in files.items():
            write_text(partial / name, text)


def _without_skew(camera: Camera) -> tuple[float, float, float, float]:
    (fx, skew, cx), (_, fy, cy) = camera.matrix[:2].tolist()
    if abs(skew) * camera.size[1] / fy > _NEGLIGIBLE_SKEW_PX:
        raise InputError(f"camera {camera.name} has skewed pixels, which this format cannot hold")
    return fx, fy, cx, cy


def _opencv(calibration: Calibration) -> str:
    storage = cv2.FileStorage(".yml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)

    def write_device(camera: Camera, prefix: str, pose: np.ndarray | None) -> None:
        storage.write(f"{prefix}_matrix", camera.matrix)
        storage.write(f"{prefix}_distortion", camera.coefficients[None, : 12 if camera.coefficients[5:].any() else 5])
        storage.write(f"{prefix}_width", camera.size[0])
        storage.write(f"{prefix}_height", camera.size[1])
        if pose is not None:
            storage.write("rotation", pose[:3, :3].copy())
            storage.write("translation", pose[:3, 3:].copy())

    storage.write("units", "mm")
    if projector := calibration.projector:
        # As stereoCalibrate gives them, rotation and translation take the camera's frame to the projector's.
        pose = calibration.cameras[0].camera_from_world
        write_device(calibration.cameras[0], "camera", None)
        write_device(projector, "projector", projector.camera_from_world @ invert(pose))
        storage.write("row_shift", calibration.row_shift)
    else:
        storage.startWriteStruct("cameras", cv2.FILE_NODE_SEQ)
        for camera in calibration.cameras:
            storage.startWriteStruct("", cv2.FILE_NODE_MAP)
            storage.write("name", camera.name)
            write_device(camera, "camera", camera.camera_from_world)
            storage.endWriteStruct()
        storage.endWriteStruct()
    if table := calibration.turntable:
        storage.write("camera_from_table", calibration.cameras[0].camera_from_world @ table.world_from_table())
        storage.write("table_scale", table.scale)
    return storage.releaseAndGetString()


def _colmap(calibration: Calibration) -> dict[str, str]:
    from scipy.spatial.transform import Rotation

    cameras = ["# CAMERA_ID MODEL WIDTH HEIGHT fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"]
    images = ["# IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, then an empty line of points. Millimetres."]
    for number, camera in enumerate([*calibration.cameras, *filter(None, [calibration.projector])], 1):
        if camera.coefficients[8:].any():
            raise InputError(f"camera {camera.name} has thin-prism distortion, which COLMAP's FULL_OPENCV cannot hold")
        fx, fy, cx, cy = _without_skew(camera)
        # COLMAP puts the first pixel's centre at 0.5.
        lens = [*camera.size, fx, fy, cx + 0.5, cy + 0.5, *camera.coefficients[:8].tolist()]
        turn = Rotation.from_matrix(camera.camera_from_world[:3, :3]).as_quat(canonical=True, scalar_first=True)
        pose = [*turn.tolist(), *camera.camera_from_world[:3, 3].tolist()]
        cameras.append(" ".join(map(str, [number, "FULL_OPENCV", *lens])))
        images.append(" ".join(map(str, [number, *pose, number, f"{safe_name(camera.name)}.png\n"])))
    return {"cameras.txt": "\n".join(cameras) + "\n", "images.txt": "\n".join(images) + "\n", "points3D.txt": ""}


def _tomatowur(calibration: Calibration) -> dict[str, str]:
    numbers = view_numbers([camera.name for camera in calibration.cameras])
    numbered = None not in numbers and len(set(numbers)) == len(numbers)
    files = {}
    for index, camera in enumerate(calibration.cameras):
        fx, fy, cx, cy = _without_skew(camera)
        pose = camera.camera_from_world.copy()
        pose[:3, 3] /= 1000
        lens = {"height": camera.size[1], "width": camera.size[0], "fx": fx, "cx": cx, "fy": fy, "cy": cy}
        data = {"info": camera.name, "intrinsics": lens, "extrinsics": pose, "distortion": camera.distortion}
        files[f"{numbers[index] if numbered else index}.json"] = json_text(data)
    if any(camera.distortion.any() for camera in calibration.cameras):
        log.warning("TomatoWUR's own scripts ignore lens distortion: undistort the pictures that you give them.")
    return files
