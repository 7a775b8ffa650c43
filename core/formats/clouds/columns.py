"""Between a cloud and named columns, whichever file they come from."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.meta import carried_meta, is_carrier
from phytoscan.core.formats.tables import column_key
from phytoscan.core.units import spelt_unit

MAX_POINTS = 100_000_000

XYZ, NORMALS, RGB = ("x", "y", "z"), ("nx", "ny", "nz"), ("red", "green", "blue")

# Names that other programs use, the more trusted first.
_ALIASES = {
    **{f"n{axis}": (f"normal_{axis}", f"n_{axis}", f"normal{axis}") for axis in XYZ},
    **{name: (name[0], f"{name[0]}f", f"diffuse_{name}") for name in RGB},
    "label": ("labels", "class", "classification", "semantic", "semantic_label"),
    "instance": ("instances", "instance_label", "leaf_instances"),
    "confidence": (),
    "blade": (),
}

# A coordinate's column, as in `X`, `pos_x`, `x [cm]`, `Easting (m)` and ParaView's `Points:0`.
_POSITION = "(?:points?|pos|position|coords?|coordinates?|vertex)"
_AXIS = re.compile(rf"(?:{_POSITION}_?)?([xyz]|easting|northing|elevation|points_[012])(?:_?{_POSITION})?(?:_(.+))?")
_AXES = dict(zip(["easting", "northing", "elevation", "points_0", "points_1", "points_2"], XYZ * 2, strict=True))

Block = tuple[tuple[str, ...], np.ndarray]


@dataclass(frozen=True, eq=False)
class StoredCloud:
    """A cloud as its file has it. `positions` (N, 3) keep every digit, and `unit_mm` is the unit that it states."""

    cloud: Cloud
    positions: np.ndarray
    unit_mm: float | None = None


def axis_of(name: str) -> tuple[str, float | None] | None:
    """The axis that a column holds and the millimetres in its unit, if its name gives one. None for other columns."""
    match = _AXIS.fullmatch(column_key(name))
    unit = spelt_unit(match[2]) if match and match[2] else None
    return (_AXES.get(match[1], match[1]), unit) if match and (unit or not match[2]) else None


def check_count(count: int) -> None:
    if not 0 <= count <= MAX_POINTS:
        raise InputError(f"it holds {count:,} points; the limit is {MAX_POINTS:,}")


def our_name(name: str) -> str:
    """A column's name without CloudCompare's `scalar_` in front."""
    key = column_key(name)
    return key if key == "scalar_field" else key.removeprefix("scalar_")


def is_standard(name: str) -> bool:
    """Whether a column fills one of the cloud's own arrays."""
    key = our_name(name)
    known = axis_of(key) is not None or any(key == ours or key in others for ours, others in _ALIASES.items())
    return known or bool(re.fullmatch(r"(red|green|blue|visible)_\d+", key))


def view_names(prefixes: tuple[str, ...], views: int) -> tuple[str, ...]:
    return tuple(f"{prefix}_{view:02d}" for view in range(views) for prefix in prefixes)


def to_blocks(cloud: Cloud) -> list[Block]:
    """The cloud's columns in file order, as names and an (N, len(names)) array for each group."""
    names = {
        "xyz": XYZ,
        "normals": NORMALS,
        "colour": RGB,
        "view_colours": view_names(RGB, cloud.views),
        "visible": view_names(("visible",), cloud.views),
    }
    blocks = [(names.get(field, (field,)), array) for field, array in cloud.arrays().items()]
    blocks += [((re.sub(r"[^A-Za-z0-9_]", "_", name),), array) for name, array in cloud.scalars.items()]
    return [(group, _storable(array).reshape(len(cloud), len(group))) for group, array in blocks if group]


def _storable(array: np.ndarray) -> np.ndarray:
    """The array in a type that PLY has."""
    if array.dtype == bool:
        return np.ascontiguousarray(array).view(np.uint8)
    if array.dtype.itemsize == 8 or array.dtype == np.float16:
        return array.astype(np.float64)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<"))


def as_records(names: list[str], values: np.ndarray) -> np.ndarray:
    """An (N, len(names)) array as (N,) records, without copying."""
    if len(set(names)) < len(names):
        raise InputError(f"two columns are named {next(name for name in names if names.count(name) > 1)}")
    return np.ascontiguousarray(values).view([(name, values.dtype) for name in names])[:, 0]


def from_records(records: np.ndarray, meta: dict[str, Any] | None = None) -> StoredCloud:
    """A cloud from (N,) records with named fields. Columns that are not ours become scalars."""
    fields: dict[str, str] = {}
    for name in records.dtype.names or ():
        # CloudCompare adds `scalar_` to a field that it has loaded, so that one holds the user's edits.
        if our_name(name) not in fields or column_key(name).startswith("scalar_"):
            fields[our_name(name) or name] = name
    meta = meta or carried_meta(fields)
    fields = {key: name for key, name in fields.items() if not is_carrier(key)}
    unit_mm = _name_axes(fields)
    for ours, others in _ALIASES.items():
        if ours not in fields and (other := next((other for other in others if other in fields), None)):
            fields[ours] = fields.pop(other)

    def take(*group: str) -> Any:
        if not group or not all(name in fields for name in group):
            return None
        return structured_to_unstructured(records[[fields.pop(name) for name in group]])

    xyz = take(*XYZ)
    if xyz is None:
        raise InputError(f"it has no x, y and z columns, only: {', '.join(fields)}")
    views = sum(bool(re.fullmatch(r"red_\d{2,}", name)) for name in fields)
    flags = views or sum(bool(re.fullmatch(r"visible_\d{2,}", name)) for name in fields)
    view_colours, visible = take(*view_names(RGB, views)), take(*view_names(("visible",), flags))
    label, instance, blade, confidence = take("label"), take("instance"), take("blade"), take("confidence")
    cloud = Cloud(
        xyz=xyz,
        normals=take(*NORMALS),
        colour=as_colours(take(*RGB)),
        view_colours=None if view_colours is None else as_colours(view_colours, False).reshape(len(xyz), views, 3),
        visible=None if visible is None else visible > 0,
        label=as_labels(label, "label"),
        instance=as_labels(instance, "instance"),
        blade=as_labels(blade, "blade"),
        confidence=None if confidence is None else confidence[:, 0],
        scalars={name: records[field].astype(records.dtype[field].newbyteorder("=")) for name, field in fields.items()},
        meta=meta,
    )
    return StoredCloud(cloud, xyz, unit_mm)


def _name_axes(fields: dict[str, str]) -> float | None:
    """Rename the coordinates' columns to x, y and z, and return the millimetres in the unit that they state."""
    units = {}
    # The shortest name is the surest: `z` before `elevation`.
    for key in sorted(fields, key=len):
        if (found := axis_of(key)) and found[0] not in units:
            units[found[0]], fields[found[0]] = found[1], fields.pop(key)
    if len(units) == 3 and len(set(units.values())) > 1:
        raise InputError(f"its columns {', '.join(fields[axis] for axis in XYZ)} do not state the same unit")
    return units.get("x")


def as_colours(values: Any, fractions: bool = True) -> Any:
    """uint8 from colours that run to 255, to 65535 or, if `fractions`, to 1."""
    if values is None or values.dtype == np.uint8 or not values.size:
        return values
    top = values.max()
    if not (values.min() >= 0 and top <= 65535):
        raise InputError(f"colours must lie between 0 and 1, 255 or 65535, but run from {values.min()} to {top}")
    scale = 1 / 257 if top > 255 else 255.0 if fractions and top <= 1 and values.dtype.kind == "f" else 1.0
    return np.rint(values * scale).astype(np.uint8)


def as_labels(values: Any, name: str) -> np.ndarray | None:
    """(N,) int32 from whole numbers of any type. NaN is unlabelled."""
    if values is None:
        return None
    column = np.ravel(values)
    if column.dtype.kind == "f":
        column = np.where(np.isnan(column), UNLABELLED, column)
        bad = np.flatnonzero((column != np.rint(column)) | (np.abs(column) >= 2**31))
        if bad.size:
            raise InputError(f"{name} {column[bad[0]]:g} of point {bad[0] + 1} is not a whole number")
    return column.astype(np.int32)


def guess_names(values: np.ndarray, intensity_first: bool = False) -> list[str]:
    """Names for (N, C) columns that have none: x y z, then normals, colours and a label, told by their values."""
    sample = values[:: max(1, len(values) // 5000)]
    names = [*XYZ, *(f"column_{index + 1}" for index in range(3, values.shape[1]))]
    free = list(range(3, values.shape[1]))

    def claim(columns: list[int], group: tuple[str, ...]) -> None:
        for column, name in zip(columns, group, strict=True):
            names[column] = name
            free.remove(column)

    def is_colour(columns: list[int]) -> bool:
        block = sample[:, columns]
        return bool(((block >= 0) & (block <= 1)).all() or ((block >= 0) & (block <= 255) & (block % 1 == 0)).all())

    if intensity_first and len(free) in (1, 4, 7):
        claim(free[:1], ("intensity",))
    for columns in (free[:3], free[-3:], free[3:6]):
        lengths = np.linalg.norm(sample[:, columns], axis=1)
        if len(columns) == 3 and (np.abs(lengths - 1) < 0.02).sum() > max(0.9 * (lengths > 0).sum(), 0):
            claim(columns, NORMALS)
            break
    if len(free) >= 9 and is_colour(columns := free[: len(free) // 3 * 3]):
        claim(columns, view_names(RGB, len(columns) // 3))
    elif len(free) >= 3 and is_colour(free[:3]):
        claim(free[:3], RGB)
    if len(free) in (1, 2) and (np.nan_to_num(values[:, free[0]]) % 1 == 0).all():
        claim(free[:1], ("label",))
    return names
