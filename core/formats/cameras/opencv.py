"""Cameras and projectors from an OpenCV XML or YAML file, whose keys every program names differently."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from phytoscan.core.calibration import Calibration, Turntable
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.files import PathLike, parsing, read_text
from phytoscan.core.geometry import invert, rigid
from phytoscan.core.units import millimetres

MAX_BYTES = 20_000_000
_HEADING = "%YAML:1.0\n"

# What each part is called in SLStudio, procam-calibration and other programs' files.
KEYS = {
    "camera_matrix": ("Kc", "cam_int", "cam_K", "M1"),
    "camera_distortion": ("kc", "cam_dist", "cam_kc", "D1", "distortion_coefficients"),
    "projector_matrix": ("Kp", "proj_int", "proj_K", "M2"),
    "projector_distortion": ("kp", "proj_dist", "proj_kc", "D2"),
    "rotation": ("Rp", "roration", "R"),
    "translation": ("Tp", "T"),
    "camera_width": ("frameWidth", "image_width"),
    "camera_height": ("frameHeight", "image_height"),
    "projector_width": ("screenResX",),
    "projector_height": ("screenResY",),
}
_LEAST_BASELINE_MM = 5  # No projector stands nearer to its camera.


@dataclass(frozen=True, eq=False)
class StoredPair:
    """The parts found in a file, by their names in `KEYS`, and `projector_from_camera` (4, 4) in millimetres."""

    parts: dict[str, np.ndarray]
    projector_from_camera: np.ndarray

    def size(self, device: str) -> tuple[int, int] | None:
        """(width, height) of the `camera` or the `projector`, if the file gives it."""
        width, height = (self.parts.get(f"{device}_{side}") for side in ("width", "height"))
        return None if width is None or height is None else (int(width.flat[0]), int(height.flat[0]))

    def calibration(self, camera_size: tuple[int, int], projector_size: tuple[int, int]) -> Calibration:
        """A calibration whose world is the camera's frame."""

        def device(name: str, size: tuple[int, int], pose: np.ndarray) -> Camera:
            return Camera(
                name, size, self.parts[f"{name}_matrix"], self.parts.get(f"{name}_distortion", np.zeros(5)), pose
            )

        projector = device("projector", projector_size, self.projector_from_camera)
        return Calibration((device("camera", camera_size, np.eye(4)),), projector)


def read_opencv_pair(
    path: PathLike, keys: Mapping[str, str] | None = None, units: str = "mm", inverse: bool = False
) -> StoredPair:
    """Read a file. `keys` maps a name in `KEYS` to the file's own, or to "none" for a lens with no distortion.

    The rotation, a matrix or a Rodrigues vector, and the translation (in `units`) take a point from the camera's
    frame to the projector's, as `cv2.stereoCalibrate` gives them. `inverse` says that they run the other way.
    """
    keys = keys or {}
    for name in keys.keys() - KEYS.keys():
        raise InputError(f"{name!r} is not a part of a calibration: use one of {', '.join(KEYS)}")
    with naming(path):
        with _opened(Path(path)) as storage:
            stored = _arrays(storage.root())
        parts = {}
        for name, usual in KEYS.items():
            key = next((key for key in ([keys[name]] if name in keys else (name, *usual)) if key in stored), None)
            optional = name.endswith(("_width", "_height")) and name not in keys
            if key is not None:
                parts[name] = stored[key]
            elif not optional and not (keys.get(name) == "none" and name.endswith("_distortion")):
                listed = ", ".join(stored)[:400] or "none"
                raise InputError(f"no {name} found. Say which key holds it with --key {name}=KEY; it has {listed}")
        for name in ("camera_matrix", "projector_matrix"):
            parts[name] = _sized(parts, name, 9).reshape(3, 3)
        turn = _sized(parts, "rotation", 3, 9)
        rotation = turn.reshape(3, 3) if turn.size == 9 else cv2.Rodrigues(turn)[0]
        pose = rigid(rotation, _sized(parts, "translation", 3) * millimetres(units))
        if np.linalg.norm(pose[:3, 3]) < _LEAST_BASELINE_MM:
            raise InputError(
                f"the projector is under {_LEAST_BASELINE_MM} mm from the camera. If lengths are metres, give --units m"
            )
    return StoredPair(parts, invert(pose) if inverse else pose)


def _sized(parts: dict[str, np.ndarray], name: str, *counts: int) -> np.ndarray:
    if parts[name].size not in counts or not np.isfinite(parts[name]).all():
        raise InputError(f"{name} must hold {' or '.join(map(str, counts))} finite numbers, not {parts[name].size}")
    return parts[name].ravel()


def read_opencv_rig(path: Path) -> Calibration:
    """The calibration in a file that `calibrate export` wrote, or a camera and projector from any other."""
    with _opened(path) as storage, parsing(path, "OpenCV calibration"):
        top, listed = _arrays(storage.root()), storage.getNode("cameras")
        if listed.isSeq():
            calibration = Calibration(tuple(_listed_camera(listed.at(index)) for index in range(listed.size())))
        else:
            pair = read_opencv_pair(path)
            sizes = pair.size("camera"), pair.size("projector")
            if sizes[0] is None or sizes[1] is None:
                raise InputError(
                    f"{path}: it gives no camera_width, camera_height, projector_width and projector_height"
                )
            calibration = replace(pair.calibration(sizes[0], sizes[1]), row_shift=float(top.get("row_shift", [0])[0]))
        if "camera_from_table" not in top:
            return calibration
        table = invert(calibration.cameras[0].camera_from_world) @ top["camera_from_table"].reshape(4, 4)
        return replace(calibration, turntable=Turntable(table[:3, 2], table[:3, 3], float(top["table_scale"][0])))


def _listed_camera(node: cv2.FileNode) -> Camera:
    parts = _arrays(node)
    size = int(parts["camera_width"][0]), int(parts["camera_height"][0])
    pose = rigid(parts["rotation"].reshape(3, 3), parts["translation"])
    name = node.getNode("name").string()
    return Camera(name, size, parts["camera_matrix"].reshape(3, 3), parts["camera_distortion"], pose)


def _arrays(node: cv2.FileNode) -> dict[str, np.ndarray]:
    """Every matrix, list of numbers and single number in a map."""
    arrays = {key: _numbers(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
    return {key: array for key, array in arrays.items() if array.size}


@contextmanager
def _opened(path: Path) -> Iterator[cv2.FileStorage]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"a calibration file may hold at most {MAX_BYTES // 10**6} MB")
    whole = read_text(path)
    text = whole.lstrip()
    # OpenCV reads YAML only under its own heading, which other writers leave out.
    text = text if text.startswith(("<", "%YAML", "{")) else _HEADING + text
    try:
        yield cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    except (cv2.error, SystemError) as error:
        cause = "it is empty" if text == _HEADING else "it is malformed"
        if text != _HEADING and (said := re.search(r"\((\d+)\): ([^\n']+)'?\s*$", str(error.__cause__ or error))):
            line = int(said[1]) + whole.count("\n") - text.count("\n")
            cause = f"line {line}: {said[2]}"
        raise InputError(f"not an XML or YAML file that OpenCV can read: {cause}") from error


def _numbers(node: cv2.FileNode) -> np.ndarray:
    if node.isMap():
        return _numbers(node.getNode("data"))
    if node.isSeq():
        items = [node.at(index) for index in range(node.size())]
        # A word among numbers must not let the later ones move up a place.
        return np.concatenate([[], *(_quoted(item, [np.nan]) if item.isString() else _numbers(item) for item in items)])
    if node.isString():
        return _quoted(node, [])
    return np.array([node.real()] if node.isReal() or node.isInt() else [], float)


def _quoted(node: cv2.FileNode, otherwise: list[float]) -> np.ndarray:
    """The number that a text holds."""
    try:
        return np.array([float(node.string())])
    except ValueError:
        return np.array(otherwise, float)
