"""The `transforms.json` of NeRF, Instant NGP and Nerfstudio."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.colmap import MODELS, lens_camera
from phytoscan.core.formats.files import natural_key, parsing
from phytoscan.core.formats.numbering import picture_name
from phytoscan.core.geometry import invert

# These files' cameras have y up and look along -z.
_OPENGL_FROM_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])


def read_transforms(
    path: Path, data: dict[str, Any], picture_size: Callable[[], tuple[int, int]]
) -> tuple[Camera, ...]:
    """One camera for each frame of the file's `data`, named after its picture, in the file's own units.

    `picture_size` is asked only if the file gives no width and height.
    """
    with parsing(path, "transforms file"):
        cameras = []
        for frame in data["frames"]:
            pose = np.eye(4)
            pose[:3] = np.array(frame["transform_matrix"], float)[:3]
            lens = _lens({**data, **frame}, picture_size)
            name = picture_name(frame["file_path"])
            cameras.append(replace(lens, name=name, camera_from_world=invert(pose @ _OPENGL_FROM_OPENCV)))
    return tuple(sorted(cameras, key=lambda camera: natural_key(camera.name)))


def _lens(given: dict[str, Any], picture_size: Callable[[], tuple[int, int]]) -> Camera:
    model = given.get("camera_model", "OPENCV_FISHEYE" if given.get("is_fisheye") else "OPENCV")
    if model not in MODELS:
        raise InputError(f"the lens model {model} is not supported")
    width, height = (int(given["w"]), int(given["h"])) if "w" in given else picture_size()

    def focal(axis: str, side: int) -> float:
        return float(given.get(f"fl_{axis}") or side / 2 / math.tan(given[f"camera_angle_{axis}"] / 2))

    fx = focal("x", width)
    fy = focal("y", height) if given.keys() & {"fl_y", "camera_angle_y"} else fx
    values = {"fx": fx, "fy": fy, "cx": float(given.get("cx", width / 2)), "cy": float(given.get("cy", height / 2))}
    # A fourth radial term belongs to fisheye lenses alone.
    terms = ("k1", "k2", "k3", "k4") if "FISHEYE" in model else ("k1", "k2", "k3", "p1", "p2")
    return lens_camera(model, (width, height), values | {term: float(given.get(term, 0)) for term in terms})
