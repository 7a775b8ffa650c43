"""HALCON's camera parameter and pose files, for area-scan cameras with an ordinary lens."""

import re
from pathlib import Path

import numpy as np

from phytoscan.core.camera import Camera, distort
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.cameras.lens_fit import fit_distortion
from phytoscan.core.formats.files import parsing, read_text
from phytoscan.core.geometry import rigid, rotation_about

_POSE = re.compile(r"^\s*([frt])[ \t]+([-+\d.eE \t]+)$", re.MULTILINE)
_PARAMETER = re.compile(r"^\s*(\w+)\s*:\s*\w+\s*:\s*([-+\d.eE]+)\s*;", re.MULTILINE)


def _text_in(path: Path) -> str:
    """Empty for a binary file: other programs use HALCON's suffixes too."""
    try:
        return read_text(path)
    except InputError:
        return ""


def is_parameter_file(path: Path) -> bool:
    return "ImageWidth" in _text_in(path)


def is_pose_file(path: Path) -> bool:
    return re.search(r"^\s*r[ \t]+[-+\d]", _text_in(path), re.MULTILINE) is not None


def read_pose(path: Path) -> np.ndarray:
    """The (4, 4) transform that a pose file states, in the file's own units."""
    with parsing(path, "HALCON pose"):
        lines = {key: [float(word) for word in words.split()] for key, words in _POSE.findall(read_text(path))}
        if lines["f"] != [0]:
            raise InputError(
                f"{path}: pose type {lines['f'][0]:g} is not supported. "
                "Save it as type 0, with convert_pose_type(Pose, 'Rp+T', 'gba', 'point')"
            )
        x, y, z = (rotation_about(axis, angle) for axis, angle in zip(np.eye(3), lines["r"], strict=True))
        return rigid(x @ y @ z, lines["t"])


def read_parameters(path: Path, name: str) -> Camera:
    """A camera at the origin, with OpenCV's distortion fitted to HALCON's division or polynomial model."""
    with parsing(path, "HALCON camera parameter file"):
        values = {key.lower(): float(value) for key, value in _PARAMETER.findall(read_text(path))}
        if not values.get("focus") or values.get("tilt") or "vx" in values:
            raise InputError(f"{path}: telecentric, tilted and line-scan cameras are not supported")
        size = (int(values["imagewidth"]), int(values["imageheight"]))
        fx, fy = values["focus"] / values["sx"], values["focus"] / values["sy"]
        with naming(path):
            distortion = _distortion(values, size)
        return Camera(name, size, np.array([[fx, 0, values["cx"]], [0, fy, values["cy"]], [0, 0, 1]]), distortion)


def _undistort(u: np.ndarray, v: np.ndarray, values: dict[str, float]) -> np.ndarray:
    """HALCON's models run from the distorted to the ideal position, in metres on the sensor."""
    r2 = u * u + v * v
    if "kappa" in values:
        return np.array([u, v]) / (1 + values["kappa"] * r2)
    k1, k2, k3, p1, p2 = (
        values[f"poly{index}"] if "poly1" in values else values[key]
        for index, key in enumerate(("k1", "k2", "k3", "p1", "p2"), 1)
    )
    return np.array(distort(u, v, [k1, k2, p2, p1, k3, *[0] * 7]))


def _distortion(values: dict[str, float], size: tuple[int, int]) -> np.ndarray:
    columns, rows = np.meshgrid(np.linspace(0, size[0] - 1, 41), np.linspace(0, size[1] - 1, 41))
    sensor = np.array([(columns.ravel() - values["cx"]) * values["sx"], (rows.ravel() - values["cy"]) * values["sy"]])
    ideal, seen = _undistort(sensor[0], sensor[1], values) / values["focus"], sensor / values["focus"]
    return fit_distortion(ideal, seen, values["focus"] / values["sx"])
