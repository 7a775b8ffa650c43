"""Cameras given as plain 3x4 matrices, of any scale, sign and skew."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import natural_key, parsing, read_text
from phytoscan.core.geometry import rigid

log = logging.getLogger(__name__)

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def read_matrices(path: Path) -> np.ndarray:
    """(n, 3, 4) from a NumPy file, or from text with 4 or 12 numbers a row. Lines of words are skipped."""
    with parsing(path, "file of 3x4 matrices"):
        if path.suffix.lower() == ".npy":
            stack = np.load(path, allow_pickle=False)
        elif path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                stack = np.concatenate([archive[name].reshape(-1, 3, 4) for name in sorted(archive, key=natural_key)])
        else:
            stack = _read_rows(path)
        if stack.shape[-2:] != (3, 4) or not stack.size or not np.isfinite(stack).all():
            raise ValueError(f"expected finite numbers in the shape (n, 3, 4), found the shape {stack.shape}")
        return stack.reshape(-1, 3, 4).astype(float)


def _read_rows(path: Path) -> np.ndarray:
    values: list[float] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        row = line.split("#")[0].split("=")[-1]
        decimal_comma = "." not in row and re.search(r"\d,\d+[;\s]+[-+]?\d", row)
        cells = re.findall(r"[^\s,;\[\]\"]+", row.replace(",", ".") if decimal_comma else row)
        numbers = [float(cell) for cell in cells if re.fullmatch(_NUMBER, cell)]
        if len(numbers) < 3:
            continue  # A title, a name or a count.
        if len(numbers) not in (4, 12):
            raise ValueError(f"line {number} has {len(numbers)} numbers, not 4 or 12")
        values += numbers
    if len(values) % 12:
        raise ValueError(f"its {len(values)} numbers are not a multiple of 12")
    return np.reshape(values, (-1, 3, 4))


def decompose(name: str, size: tuple[int, int], projection: np.ndarray) -> Camera:
    """The camera whose `matrix @ camera_from_world[:3]` is `projection` (3, 4), up to scale and sign."""
    from scipy.linalg import rq

    if np.linalg.matrix_rank(projection[:, :3]) < 3:
        raise InputError(f"camera {name}: its matrix is singular; affine cameras are not supported")
    projection = projection / np.abs(projection[:, :3]).max()
    projection = projection * np.sign(np.linalg.det(projection[:, :3]))
    matrix, rotation = rq(projection[:, :3])
    signs = np.diag(np.sign(np.diag(matrix)))
    matrix, rotation = matrix @ signs, signs @ rotation
    translation = np.linalg.solve(matrix, projection[:, 3])
    return Camera(name, size, matrix / matrix[2, 2], camera_from_world=rigid(rotation, translation))


def face_away(cameras: Sequence[Camera]) -> bool:
    """Whether the rays through the images' middles meet behind most cameras, as they do in a left-handed world."""
    rays = np.array([camera.rays(np.array(camera.size) / 2) for camera in cameras])
    centres = np.array([camera.centre for camera in cameras])
    across = np.eye(3) - rays[:, :, None] * rays[:, None]
    if np.linalg.eigvalsh(across.mean(axis=0))[0] < 1e-3:
        return False
    meeting = np.linalg.solve(across.sum(axis=0), np.einsum("nij,nj->i", across, centres))
    return bool(np.median(((meeting - centres) * rays).sum(axis=1)) < 0)


def cameras_from_matrices(names: Sequence[str], sizes: Sequence[tuple[int, int]], stack: np.ndarray) -> list[Camera]:
    """Cameras for (n, 3, 4) matrices. A left-handed world is made right-handed by negating its x."""
    cameras = [decompose(*view) for view in zip(names, sizes, stack, strict=True)]
    if face_away(cameras):
        log.warning("The matrices describe a left-handed world. Its x axis is reversed to make it right-handed.")
        cameras = [decompose(*view) for view in zip(names, sizes, stack * [-1, 1, 1, 1], strict=True)]
    return cameras
