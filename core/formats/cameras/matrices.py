"""Cameras given as plain 3x4 matrices, of any scale, sign and skew."""

import logging
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.world import nearest_to_rays
from phytoscan.core.formats.files import natural_key, parsing, read_text
from phytoscan.core.geometry import rigid

log = logging.getLogger(__name__)

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_COMMENT = re.compile(r"#(?![A-Z]+[/!?])")  # Not a spreadsheet's #DIV/0! or #N/A.
# Only MATLAB's own toolbox writes 4x3 matrices, and it counts pixels from 1.
_FROM_ONE_BASED = np.array([[1.0, 0, -1], [0, 1, -1], [0, 0, 1]])


def read_matrices(path: Path) -> np.ndarray:
    """(n, 3, 4) from a NumPy or MATLAB file, or from text with 4 or 12 numbers a row. Lines of words are skipped."""
    with parsing(path, "file of 3x4 matrices"):
        reader = {".npy": _read_numpy, ".npz": _read_numpy, ".mat": _read_matlab}.get(path.suffix.lower(), _read_rows)
        stack = reader(path)
        if stack.shape[-2:] != (3, 4) or not stack.size or not np.isfinite(stack).all():
            raise ValueError(f"expected finite numbers in the shape (n, 3, 4), found the shape {stack.shape}")
        return stack.reshape(-1, 3, 4).astype(float)


def _read_numpy(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            if isinstance(stored, np.ndarray):
                return stored
            return np.concatenate([stored[name].reshape(-1, 3, 4) for name in sorted(stored, key=natural_key)])
    except (BadZipFile, EOFError, zlib.error) as error:
        raise ValueError("it is truncated or damaged") from error


def _read_matlab(path: Path) -> np.ndarray:
    from scipy.io.matlab import MatReadError, loadmat

    with path.open("rb") as file:
        try:
            variables = loadmat(file, simplify_cells=True)
        except NotImplementedError as error:
            raise InputError(f"{path}: MATLAB's format 7.3 is not read. Save it again with save -v7") from error
        except (MatReadError, OSError, zlib.error) as error:
            raise ValueError("it is truncated, or not a MATLAB file") from error
    groups = {name: found for name in sorted(variables, key=natural_key) if (found := [*_matrices_in(variables[name])])}
    if not groups:
        raise ValueError("no variable holds a 3x4 matrix")
    if len(groups) > 1 and len({re.sub(r"\d+", "", name) for name in groups}) > 1:
        raise InputError(f"{path}: {' and '.join(groups)} all hold matrices. Save the cameras' in a file of their own")
    return np.array([matrix for found in groups.values() for matrix in found])


def _matrices_in(value: object) -> Iterator[np.ndarray]:
    """The projection matrices in a MATLAB value: a matrix, a stack of them, a cell array or a structure."""
    if isinstance(value, dict):
        # A structure may hold the pose [R t] beside the projection.
        value = [value["P"]] if "P" in value else list(value.values())
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        for item in value if isinstance(value, list) else value.ravel(order="F"):
            yield from _matrices_in(item)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.ndim in (2, 3):
        # MATLAB stacks along the last axis, and NumPy along the first.
        stack = (
            np.moveaxis(np.atleast_3d(value), 2, 0)
            if value.shape[:2] in ((3, 4), (4, 3)) and value.shape[1:] != (3, 4)
            else value
        )
        if stack.shape[1:] == (3, 4):
            yield from stack
        elif stack.shape[1:] == (4, 3):
            yield from _FROM_ONE_BASED @ stack.transpose(0, 2, 1)


def _cells(line: str) -> list[str]:
    row = _COMMENT.split(line)[0].split("=")[-1].replace("\N{MINUS SIGN}", "-")
    decimal_comma = "." not in row and re.search(r"\d,\d+[;\s]+[-+]?\d", row)
    return re.findall(r"[^\s,;\[\]\"]+", row.replace(",", ".") if decimal_comma else row)


def _column_order(header: list[str]) -> list[int] | None:
    """Where a matrix's entries stand, row by row, under twelve headings such as p11 to p34. None for other words."""
    names = [name for name in header if re.fullmatch(r"[A-Za-z]+_?\d_?\d", name)]
    if len(set(names)) != 12 or len({re.sub(r"\d", "", name) for name in names}) > 1:
        return None
    return [names.index(name) for name in sorted(names)]


def _read_rows(path: Path) -> np.ndarray:
    values: list[float] = []
    order = list(range(12))
    for number, line in enumerate(read_text(path).splitlines(), 1):
        cells = _cells(line)
        numbers = [float(cell) for cell in cells if re.fullmatch(_NUMBER, cell)]
        if len(numbers) < 3:  # A title, a name, a count or a header.
            order = _column_order(cells) or order
        elif len(numbers) in (4, 12):
            values += numbers if len(numbers) == 4 else [numbers[column] for column in order]
        else:
            raise ValueError(f"line {number} has {len(numbers)} numbers, not 4 or 12: {line.strip()[:60]}")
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
    if np.linalg.eigvalsh(rays.T @ rays / len(rays))[-1] > 1 - 1e-3:
        return False  # They are parallel, and meet nowhere.
    meeting = nearest_to_rays(centres, rays)
    return bool(np.median(((meeting - centres) * rays).sum(axis=1)) < 0)


def cameras_from_matrices(names: Sequence[str], sizes: Sequence[tuple[int, int]], stack: np.ndarray) -> list[Camera]:
    """Cameras for (n, 3, 4) matrices. A left-handed world is made right-handed by negating its x."""
    cameras = [decompose(*view) for view in zip(names, sizes, stack, strict=True)]
    if face_away(cameras):
        log.warning("The matrices describe a left-handed world. Its x axis is reversed to make it right-handed.")
        cameras = [decompose(*view) for view in zip(names, sizes, stack * [-1, 1, 1, 1], strict=True)]
    return cameras
