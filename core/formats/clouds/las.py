"""LAS and LAZ, through laspy. Our own columns are extra dimensions, and `meta` is a variable-length record."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.columns import RGB, XYZ, StoredCloud, check_count, from_records, to_blocks
from phytoscan.core.formats.clouds.meta import meta_text, parse_meta
from phytoscan.core.formats.clouds.placing import true_positions

_OWNER, _META_RECORD = "phytoscan", 1
_METRE_MM = 1000.0
_FINEST_STEP_M = 1e-6

# The format's limits: a record's length, the 192-byte descriptions that fit in one, and the length of a name.
_MAX_RECORD_BYTES, _MAX_EXTRA_DIMENSIONS, _MAX_NAME = 65_535, 341, 32

# GeoTIFF's keys for the kind of coordinate system and for its linear unit, and their values.
_MODEL_KEY, _GEOGRAPHIC, _UNIT_KEY = 1024, 2, 3076
_UNITS_MM = {9001: _METRE_MM, 9002: 304.8, 9003: 1_200_000 / 3937}

# LAS numbers its classes as ASPRS does (2 is ground), so they must not pass for labels.
_STANDARD = {"intensity": "intensity", "classification": "las_classification", "gps_time": "gps_time"}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import laspy
    import lazrs

    try:
        with laspy.open(path) as reader:
            yield reader
    except (laspy.LaspyException, lazrs.LazrsError) as error:
        raise InputError(f"not a whole LAS or LAZ file ({error})") from error


def _describe(header: Any) -> tuple[dict[str, Any], float | None]:
    """The file's `meta`, and the millimetres in its unit if it states one."""
    records = [*header.vlrs, *(header.evlrs or ())]
    for record in records:
        if (record.user_id, record.record_id) == (_OWNER, _META_RECORD):
            return parse_meta(record.record_data), _METRE_MM
    wkt = "".join(getattr(record, "string", "") for record in records if record.record_id == 2112).strip()
    keys = {key.id: key.value_offset for record in records for key in getattr(record, "geo_keys", ())}
    if keys.get(_MODEL_KEY) == _GEOGRAPHIC or re.match(r"GEO[GD]CR?S", wkt):
        raise InputError("its coordinates are longitude and latitude. Project it to metres first")
    # A system's own unit comes after those of what it is built on.
    if metres := re.findall(r'\b(?:LENGTH)?UNIT\["[^"]*",\s*([\d.eE+-]+)', wkt):
        return {"crs": wkt} if float(metres[-1]) == 1 else {}, float(metres[-1]) * _METRE_MM
    return {}, _UNITS_MM.get(keys.get(_UNIT_KEY, 9001)) if keys else None


def read_las_meta(path: Path) -> dict[str, Any]:
    with _opened(path) as reader:
        return _describe(reader.header)[0]


def read_las(path: Path) -> StoredCloud:
    with _opened(path) as reader:
        header = reader.header
        check_count(header.point_count)
        meta, unit_mm = _describe(header)
        needed = header.offset_to_point_data + header.point_count * header.point_format.size
        if not header.are_points_compressed and path.stat().st_size < needed:
            raise InputError(f"it is truncated: it ends before the last of its {header.point_count:,} points")
        points = reader.read()
    present = set(header.point_format.dimension_names)
    columns = {axis: np.asarray(points[axis]) for axis in XYZ}
    # Every point format has some of these, and leaves them at zero when they are unused.
    if set(RGB) <= present and any(points[name].any() for name in RGB):
        columns |= {name: np.asarray(points[name]) for name in RGB}
    columns |= {ours: np.asarray(points[name]) for name, ours in _STANDARD.items() if name in present}
    columns = {name: column for name, column in columns.items() if name not in _STANDARD.values() or column.any()}
    extra = {name: np.asarray(points[name]) for name in header.point_format.extra_dimension_names}
    columns |= {name: column for name, column in extra.items() if column.ndim == 1 and name not in columns}
    records = np.rec.fromarrays(list(columns.values()), [(name, column.dtype) for name, column in columns.items()])
    return replace(from_records(np.asarray(records), meta), unit_mm=unit_mm)


def write_las(path: Path, cloud: Cloud) -> None:
    """LAS 1.4 in metres, as its readers expect, at the points' true positions. The suffix .laz compresses it."""
    import laspy

    columns = {name: block[:, index] for names, block in to_blocks(cloud)[1:] for index, name in enumerate(names)}
    standard = {name: columns.pop(name).astype(np.uint16) * 257 for name in RGB if name in columns}
    header = laspy.LasHeader(version="1.4", point_format=7 if standard else 6)
    for name, ours in _STANDARD.items():
        kind = header.point_format.dtype()[name]
        if ours in columns and np.can_cast(columns[ours].dtype, kind):
            standard[name] = columns.pop(ours)
    taken = {*header.point_format.dimension_names, *header.point_format.dtype().names}
    extra = {f"scalar_{name}" if name in taken else name: column for name, column in columns.items()}
    meta = meta_text({key: value for key, value in cloud.meta.items() if key != "shift"}).encode()
    if len(extra) > _MAX_EXTRA_DIMENSIONS or max(map(len, extra), default=0) > _MAX_NAME:
        raise InputError(f"LAS holds at most {_MAX_EXTRA_DIMENSIONS} more columns, named in {_MAX_NAME} letters")
    if len(meta) > _MAX_RECORD_BYTES:
        raise InputError(f"LAS holds at most {_MAX_RECORD_BYTES:,} bytes of notes on a cloud")

    header.generating_software = _OWNER
    header.global_encoding.wkt = True  # These point formats require it.
    header.vlrs.append(laspy.VLR(_OWNER, _META_RECORD, "Plant, time and flags, as JSON", meta))
    if "crs" in cloud.meta:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(cloud.meta["crs"]))
    header.add_extra_dims([laspy.ExtraBytesParams(name, column.dtype) for name, column in extra.items()])
    header.offsets = np.array(cloud.meta.get("shift", (0.0, 0.0, 0.0))) / _METRE_MM
    reach = float(np.abs(cloud.xyz).max(initial=1)) / _METRE_MM
    header.scales = np.full(3, max(_FINEST_STEP_M, 10 ** np.ceil(np.log10(reach / 2**30))))

    points = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(cloud), header=header))
    if len(cloud):
        points.x, points.y, points.z = true_positions(cloud).T / _METRE_MM
        first_and_only = np.ones(len(cloud), np.uint8)
        for name, column in {**standard, **extra, "return_number": first_and_only}.items():
            points[name] = column
        points.number_of_returns = first_and_only
    points.write(path)
