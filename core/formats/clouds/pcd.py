"""The Point Cloud Library's PCD files: ascii, binary and binary_compressed."""

import struct
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.columns import StoredCloud, check_count, from_records

_PACKED = ("rgb", "rgba")
_MAX_POINT_BYTES = 65_536
_MAX_LZF_RATIO = 100  # Three bytes stand for at most 264.


def _read_header(file: BinaryIO) -> dict[str, list[str]]:
    header: dict[str, list[str]] = {}
    for _ in range(1000):
        words = file.readline(100_000).decode("utf-8-sig", errors="replace").split()
        if words:
            header[words[0].upper()] = words[1:]
        if "DATA" in header:
            return header
    raise InputError("not a PCD file: it has no DATA line")


def _point_type(header: dict[str, list[str]]) -> np.dtype:
    names = [f"_{index}" if name == "_" else name.lower() for index, name in enumerate(header["FIELDS"])]
    counts = map(int, header.get("COUNT", ["1"] * len(names)))
    fields = zip(names, header["TYPE"], header["SIZE"], counts, strict=True)
    dtype = np.dtype([(name, f"<{kind.lower()}{size}", (n,) if n > 1 else ()) for name, kind, size, n in fields])
    if not 0 < dtype.itemsize <= _MAX_POINT_BYTES or any(kind.upper() not in "FIU" for kind in header["TYPE"]):
        raise InputError("its fields are not those of a point cloud")
    return dtype


def _read_ascii(file: BinaryIO, dtype: np.dtype) -> np.ndarray:
    # PCL prints packed colours as integers even when their type is F; older versions printed the float.
    wide = np.dtype([(name, "f8" if name in _PACKED else dtype[name]) for name in dtype.names or ()])
    values = np.loadtxt(file, wide, ndmin=1)
    records = np.zeros(len(values), dtype)
    for name in dtype.names or ():
        column = values[name]
        if name in _PACKED and ((column % 1 == 0) & (column >= 0) & (column < 2**32)).all():
            column = column.astype(np.uint32).view(dtype[name])
        records[name] = column
    return records


def _read_compressed(file: BinaryIO, dtype: np.dtype, count: int) -> np.ndarray:
    import lzf

    packed, size = struct.unpack("<II", file.read(8).ljust(8, b"\0"))
    data = file.read()[:packed]
    if len(data) < packed or not count * dtype.itemsize <= size <= _MAX_LZF_RATIO * packed:
        raise InputError("its compressed data is truncated")
    data = lzf.decompress(data, size)
    records = np.empty(count, dtype)
    # Compressed files hold all of one field, then all of the next.
    for name, (kind, offset, *_) in (dtype.fields or {}).items():
        records[name] = np.frombuffer(data, kind, count, offset * count)
    return records


def read_pcd(path: Path) -> StoredCloud:
    with path.open("rb") as file:
        header = _read_header(file)
        dtype, encoding = _point_type(header), header["DATA"][0].lower()
        count = int(header["POINTS"][0]) if "POINTS" in header else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
        check_count(count)
        if not count:
            records = np.zeros(0, dtype)
        elif encoding == "ascii":
            records = _read_ascii(file, dtype)
        elif encoding == "binary":
            data = file.read()
            records = np.frombuffer(data, dtype, min(count, len(data) // dtype.itemsize))
        elif encoding == "binary_compressed":
            records = _read_compressed(file, dtype, count)
        else:
            raise InputError(f"unknown DATA kind {encoding!r}")
    if len(records) != count:
        raise InputError(f"it is truncated or padded: it holds {len(records):,} points, and its header says {count:,}")
    names = [name for name in dtype.names or () if not name.startswith("_") and not dtype[name].shape]
    # An organised cloud keeps a NaN for each pixel that measured nothing.
    records = records[np.isfinite(records["x"]) & np.isfinite(records["y"]) & np.isfinite(records["z"])]
    stored = from_records(records[[name for name in names if name not in _PACKED]])
    for name in set(_PACKED) & set(names):
        colour = np.ascontiguousarray(records[name]).view(np.uint8).reshape(-1, 4)[:, 2::-1]
        stored = replace(stored, cloud=replace(stored.cloud, colour=colour))
    return stored
