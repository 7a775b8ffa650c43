"""Reading and writing clouds, in the format that the file's suffix names."""

from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.clouds.las import read_las, read_las_meta, write_las
from phytoscan.core.formats.clouds.npy import read_arrays, read_arrays_meta, write_arrays
from phytoscan.core.formats.clouds.pcd import read_pcd
from phytoscan.core.formats.clouds.placing import place
from phytoscan.core.formats.clouds.ply import read_ply, read_ply_meta, write_ply
from phytoscan.core.formats.clouds.text import read_text_cloud, write_text_cloud
from phytoscan.core.formats.files import PathLike, atomic_path, parsing
from phytoscan.core.units import millimetres, upright

_TEXT = (".txt", ".csv", ".tsv", ".xyz", ".asc")
_LAS = (".las", ".laz")
_WRITERS = {
    ".ply": write_ply,
    ".npz": write_arrays,
    **dict.fromkeys(_LAS, write_las),
    **dict.fromkeys(_TEXT, write_text_cloud),
}
_READERS = {
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".npz": read_arrays,
    ".npy": read_arrays,
    **dict.fromkeys(_LAS, read_las),
    **dict.fromkeys((*_TEXT, ".pts", ".xyzn", ".xyzrgb"), read_text_cloud),
}
_META_READERS = {".ply": read_ply_meta, ".npz": read_arrays_meta, **dict.fromkeys(_LAS, read_las_meta)}
CLOUD_SUFFIXES = tuple(_READERS)


def read_cloud(path: PathLike, units: str = "mm", up: str = "z", drop_invalid: bool = False) -> Cloud:
    """Read a cloud whose file is in `units` with the axis `up` upwards, into millimetres with z up.

    A file that states its own unit is read in that. A cloud far from the origin is brought near it, and
    `meta["shift"]` holds the millimetres that were subtracted. Rows of 0 0 0 that stand for missing depth are dropped.
    A point whose position is not finite is an error, unless `drop_invalid` is set.
    """
    source = Path(path)
    millimetres(units), upright(up)  # A bad option is not the file's fault.
    if source.suffix.lower() not in _READERS:
        raise InputError(f"{path}: not a cloud format that phytoscan reads: {' '.join(_READERS)}")
    with parsing(path, "point cloud"), naming(path), np.errstate(over="ignore", invalid="ignore"):
        return place(_READERS[source.suffix.lower()](source), units, up, drop_invalid, path)


def read_cloud_meta(path: PathLike) -> dict[str, Any]:
    """What a PLY, NPZ or LAS file records of its cloud, without reading the points. Other formats give nothing."""
    reader = _META_READERS.get(Path(path).suffix.lower())
    with parsing(path, "point cloud"), naming(path):
        return reader(Path(path)) if reader else {}


def check_cloud_name(path: PathLike) -> None:
    """Refuse a name that `write_cloud` would refuse, so that a long job can fail before it starts."""
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: not a cloud format that phytoscan writes: {' '.join(_WRITERS)}")


def write_cloud(path: PathLike, cloud: Cloud, cloudcompare: bool = False) -> None:
    """Write a cloud, whole or not at all. PLY and NPZ keep everything, LAS rounds to 0.001 mm, and text has no `meta`.

    `cloudcompare` writes a PLY that loses nothing when CloudCompare opens and saves it.
    """
    check_cloud_name(path)
    if cloudcompare and Path(path).suffix.lower() != ".ply":
        raise InputError(f"{path}: a cloud for CloudCompare is written as .ply")
    with naming(path), atomic_path(path) as partial:
        if cloudcompare:
            write_ply(partial, cloud, cloudcompare=True)
        else:
            _WRITERS[partial.suffix.lower()](partial, cloud)


def write_mesh(path: PathLike, vertices: np.ndarray, faces: np.ndarray, colours: np.ndarray | None = None) -> None:
    """Write a PLY mesh: vertices (N, 3) in millimetres, triangles (F, 3) and optional uint8 RGB (N, 3)."""
    if Path(path).suffix.lower() != ".ply":
        raise InputError(f"{path}: a mesh is written as .ply")
    with atomic_path(path) as partial:
        write_ply(partial, Cloud(vertices, colour=colours), faces)
