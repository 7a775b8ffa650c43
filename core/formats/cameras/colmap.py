"""COLMAP's sparse models, as text or binary. Only the cameras and their poses are read."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from phytoscan.core.calibration import MAX_CAMERAS
from phytoscan.core.camera import Camera, distort
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.lens_fit import fit_distortion
from phytoscan.core.formats.files import natural_key, parsing, read_text
from phytoscan.core.formats.numbering import picture_name
from phytoscan.core.geometry import rigid

# Each lens model's parameters, in the order of the models' numbers in a binary file.
MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "fx fy cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
}

_POINT_BYTES = 24  # One of an image's 2D points: two doubles and an id.
_WIDEST_DEGREES = 80  # From the lens's axis. A pinhole camera cannot stand in for a lens that sees further.

Pose = tuple[str, int, Sequence[float]]  # A picture's name, its lens's id, and qw qx qy qz tx ty tz.


def find_model(path: Path) -> Path | None:
    """The `images` file of the model that `path` is part of or holds. Of several models, the largest is taken."""
    if path.is_file():
        images = path.with_stem("images")
        return images if path.stem in ("cameras", "images", "points3D") and _is_model(images) else None
    for folder in (".", "[0-9]", "sparse", "sparse/[0-9]"):
        for suffix in (".bin", ".txt"):
            if found := [images for images in path.glob(f"{folder}/images{suffix}") if _is_model(images)]:
                return max(found, key=lambda images: images.stat().st_size)
    return None


def _is_model(images: Path) -> bool:
    return images.suffix in (".bin", ".txt") and images.is_file() and images.with_stem("cameras").is_file()


def is_our_export(images: Path) -> bool:
    """Whether `calibrate export` wrote the model, which is then in millimetres with z up."""
    with images.open("rb") as file:
        return any(b"Millimetres" in line for line in takewhile(lambda line: line.startswith(b"#"), file))


def read_model(images: Path) -> tuple[Camera, ...]:
    """One camera for each posed picture, named after it, in the model's own units."""
    from scipy.spatial.transform import Rotation

    binary, cameras_file = images.suffix == ".bin", images.with_stem("cameras")
    with parsing(cameras_file, "COLMAP list of cameras"):
        lenses = dict(_binary_lenses(cameras_file) if binary else _text_lenses(cameras_file))
    with parsing(images, "COLMAP list of images"):
        cameras = []
        for name, lens, pose in _binary_poses(images) if binary else _text_poses(images):
            if lens not in lenses:
                raise ValueError(f"{name} was taken with camera {lens}, which {cameras_file.name} lacks")
            rotation = Rotation.from_quat(pose[:4], scalar_first=True).as_matrix()
            cameras.append(replace(lenses[lens], name=picture_name(name), camera_from_world=rigid(rotation, pose[4:])))
    return tuple(sorted(cameras, key=lambda camera: natural_key(camera.name)))


def lens_camera(model: str, size: tuple[int, int], values: dict[str, float]) -> Camera:
    """A camera at the origin, from the named parameters of one of `MODELS`. Absent coefficients are zero."""
    fx, fy = (values["f"], values["f"]) if "f" in values else (values["fx"], values["fy"])
    # COLMAP puts the first pixel's centre at 0.5.
    matrix = np.array([[fx, 0, values["cx"] - 0.5], [0, fy, values["cy"] - 0.5], [0, 0, 1]])
    camera = Camera(model, size, matrix)
    if "FISHEYE" in model or model == "FOV":
        return replace(camera, distortion=_fit_wide_lens(camera, model, values))
    k = np.array([values.get(name, 0.0) for name in ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")])
    return replace(camera, distortion=k if k[5:].any() else k[:5])


def _through_wide_lens(ideal: np.ndarray, model: str, values: dict[str, float]) -> np.ndarray:
    """Where a fisheye or FOV lens shows normalised points (2, ...)."""
    radius = np.hypot(*ideal)
    if model == "FOV":
        omega = values["omega"] or 1e-9
        return ideal * np.arctan(2 * radius * np.tan(omega / 2)) / (omega * radius)
    x, y = ideal * np.arctan(radius) / radius
    k1, k2, k3, k4, p1, p2, sx, sy = (values.get(name, 0.0) for name in "k1 k2 k3 k4 p1 p2 sx1 sy1".split())  # noqa: SIM905
    bent = np.array(distort(x, y, [k1, k2, p1, p2, k3, 0, 0, 0, sx, 0, sy, 0]))
    return bent + k4 * (x * x + y * y) ** 4 * np.array([x, y])


def _fit_wide_lens(camera: Camera, model: str, values: dict[str, float]) -> np.ndarray:
    radii = np.tan(np.radians(np.linspace(0.1, _WIDEST_DEGREES, 160)))
    circles = radii[:, None] * np.exp(2j * np.pi * (np.arange(48) + 0.5) / 48)
    ideal = np.array([circles.real, circles.imag])
    seen = _through_wide_lens(ideal, model, values)
    first, last = camera.normalise([[0, 0], camera.size])[:, :, None, None]
    # Past the frame's edge the formula may fold back into it, so each direction ends there.
    framed = np.logical_and.accumulate(((seen >= first) & (seen <= last)).all(axis=0), axis=0)
    return fit_distortion(ideal[:, framed], seen[:, framed], camera.matrix[0, 0])


def _lens(model: str, width: int, height: int, parameters: Sequence[float]) -> Camera:
    if model not in MODELS:
        raise InputError(f"the lens model {model} is not supported. Run COLMAP's image_undistorter first")
    names = MODELS[model].split()
    if len(parameters) != len(names):
        raise ValueError(f"{model} takes {len(names)} parameters, not {len(parameters)}")
    return lens_camera(model, (width, height), dict(zip(names, parameters, strict=True)))


def _text_lenses(path: Path) -> Iterator[tuple[int, Camera]]:
    for line in read_text(path).splitlines():
        if words := line.partition("#")[0].split():
            yield int(words[0]), _lens(words[1].upper(), int(words[2]), int(words[3]), [*map(float, words[4:])])


def _text_poses(path: Path) -> Iterator[Pose]:
    """A line of 2D points follows each pose. Editors drop it when it is empty, so it is told by its numbers."""
    for line in read_text(path).splitlines():
        words = line.strip().split(maxsplit=9)
        if (
            not words
            or words[0].startswith("#")
            or (_is_number(line.rsplit(maxsplit=1)[-1]) and len(line.split()) % 3 == 0)
        ):
            continue
        if len(words) < 10:
            raise ValueError(f"expected IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, found {line[:80]!r}")
        yield words[9], int(words[8]), [*map(float, words[1:8])]


def _is_number(word: str) -> bool:
    return word.removeprefix("-").isdecimal()


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    data = file.read(struct.calcsize(f"<{layout}"))
    if len(data) < struct.calcsize(f"<{layout}"):
        raise ValueError("it is truncated")
    return struct.unpack(f"<{layout}", data)


def _count(file: BinaryIO) -> int:
    (count,) = _unpack(file, "Q")
    if count > MAX_CAMERAS:
        raise ValueError(f"it claims {count:,} entries, and the limit is {MAX_CAMERAS:,}")
    return int(count)


def _binary_lenses(path: Path) -> Iterator[tuple[int, Camera]]:
    with path.open("rb") as file:
        for _ in range(_count(file)):
            lens, number, width, height = _unpack(file, "IiQQ")
            model = dict(enumerate(MODELS)).get(number, f"number {number}")
            yield lens, _lens(model, width, height, _unpack(file, f"{len(MODELS.get(model, '').split())}d"))


def _binary_poses(path: Path) -> Iterator[Pose]:
    with path.open("rb") as file:
        for _ in range(_count(file)):
            _, *pose, lens = _unpack(file, "I7dI")
            name = b"".join(iter(lambda: _unpack(file, "c")[0], b"\0")).decode()
            end = _unpack(file, "Q")[0] * _POINT_BYTES + file.tell()
            if end > path.stat().st_size:
                raise ValueError("it is truncated")
            file.seek(end)
            yield name, lens, pose
