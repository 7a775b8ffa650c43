"""Reading and writing clouds, in the format that the file's suffix names."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.clouds.npy import read_arrays, write_arrays
from phytoscan.core.formats.clouds.pcd import read_pcd
from phytoscan.core.formats.clouds.ply import read_ply, write_ply
from phytoscan.core.formats.clouds.text import read_text_cloud, write_text_cloud
from phytoscan.core.formats.files import PathLike, atomic_path, parsing
from phytoscan.core.geometry import rigid
from phytoscan.core.units import millimetres, upright

log = logging.getLogger(__name__)

_TEXT = (".txt", ".csv", ".tsv", ".xyz", ".asc")
_WRITERS = {".ply": write_ply, ".npz": write_arrays, **dict.fromkeys(_TEXT, write_text_cloud)}
_READERS = {
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".npz": read_arrays,
    ".npy": read_arrays,
    **dict.fromkeys((*_TEXT, ".pts", ".xyzn", ".xyzrgb"), read_text_cloud),
}
CLOUD_SUFFIXES = tuple(_READERS)


def read_cloud(path: PathLike, units: str = "mm", up: str = "z", drop_invalid: bool = False) -> Cloud:
    """Read a cloud whose file is in `units` with the axis `up` upwards, into millimetres with z up.

    A point whose position is not finite is an error, unless `drop_invalid` is set.
    """
    source, scale, rotation = Path(path), millimetres(units), upright(up)
    if source.suffix.lower() not in _READERS:
        raise InputError(f"{path}: not a cloud format that phytoscan reads: {' '.join(_READERS)}")
    with parsing(path, "point cloud"), naming(path), np.errstate(over="ignore", invalid="ignore"):
        cloud = _READERS[source.suffix.lower()](source)
    if not np.isfinite(cloud.xyz).all():
        valid = np.isfinite(cloud.xyz).all(axis=1)
        if not drop_invalid:
            raise InputError(
                f"{path}: point {valid.argmin() + 1} has a coordinate that is NaN, infinite or missing. "
                "`phytoscan convert` drops such points"
            )
        log.warning("%s: dropped %d points with a coordinate that is NaN, infinite or missing", path, (~valid).sum())
        cloud = cloud.select(valid)
    if scale != 1:
        cloud = replace(cloud, xyz=cloud.xyz * np.float32(scale))
    return cloud if rotation[2, 2] == 1 else cloud.transformed(rigid(rotation))


def check_cloud_name(path: PathLike) -> None:
    """Refuse a name that `write_cloud` would refuse, so that a long job can fail before it starts."""
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: not a cloud format that phytoscan writes: {' '.join(_WRITERS)}")


def write_cloud(path: PathLike, cloud: Cloud) -> None:
    """Write a cloud, whole or not at all. PLY and NPZ keep everything; text leaves out `meta`."""
    check_cloud_name(path)
    with atomic_path(path) as partial:
        _WRITERS[partial.suffix.lower()](partial, cloud)


def write_mesh(path: PathLike, vertices: np.ndarray, faces: np.ndarray, colours: np.ndarray | None = None) -> None:
    """Write a PLY mesh: vertices (N, 3) in millimetres, triangles (F, 3) and optional uint8 RGB (N, 3)."""
    if Path(path).suffix.lower() != ".ply":
        raise InputError(f"{path}: a mesh is written as .ply")
    with atomic_path(path) as partial:
        write_ply(partial, Cloud(vertices, colour=colours), faces)
