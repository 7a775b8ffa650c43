"""Clouds in NumPy's own files. Pickled arrays are refused."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.columns import (
    XYZ,
    StoredCloud,
    as_colours,
    as_labels,
    as_records,
    check_count,
    from_records,
    guess_names,
)
from phytoscan.core.formats.clouds.meta import parse_meta
from phytoscan.core.formats.files import FORMAT, check_format, json_text

MAX_UNPACKED_BYTES = 16_000_000_000

_ALIASES = {
    **dict.fromkeys(["points", "coord", "coords", "positions", "vertices"], "xyz"),
    **dict.fromkeys(["color", "colors", "colours", "rgb"], "colour"),
    **dict.fromkeys(["labels", "segment", "semantic"], "label"),
    "normal": "normals",
    "instances": "instance",
}


def _load(path: Path, only: str | None = None) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            if path.suffix.lower() == ".npy":
                return {"xyz": np.lib.format.open_memmap(path, "r")}
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                    raise InputError(f"it unpacks to more than {MAX_UNPACKED_BYTES / 1e9:g} GB")
                names = [name for name in archive.files if only in (None, name)]
                return {_ALIASES.get(name.lower(), name.lower()): archive[name] for name in names}
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise InputError(f"not a whole NumPy file ({error})") from error


def _from_table(table: np.ndarray) -> StoredCloud:
    if not table.dtype.names and (table.ndim != 2 or table.shape[1] < 3):
        raise InputError(f"points must be an (N, 3) or wider array, not {table.shape}")
    check_count(len(table))
    return from_records(np.array(table) if table.dtype.names else as_records(guess_names(table), np.array(table)))


def read_arrays_meta(path: Path) -> dict[str, Any]:
    return parse_meta(str(_load(path, "meta").get("meta", "{}")))


def read_arrays(path: Path) -> StoredCloud:
    arrays = _load(path)
    check_format(int(arrays.pop("format", FORMAT)), path)
    meta = parse_meta(str(arrays.pop("meta", "{}")))
    if set(XYZ) <= set(arrays):
        columns = {name: array for name, array in arrays.items() if array.shape == arrays["x"].shape}
        return from_records(as_records(list(columns), np.column_stack(list(columns.values()))), meta)
    if "xyz" not in arrays and len(arrays) != 1:
        raise InputError(f"it has no array named xyz or points, only: {', '.join(arrays)}")
    stored = _from_table(arrays.pop("xyz") if "xyz" in arrays else arrays.popitem()[1])
    base = stored.cloud
    given = {name: arrays.pop(name, None) for name in ("normals", "visible", "confidence")}
    given["colour"] = as_colours(arrays.pop("colour", None))
    given["view_colours"] = as_colours(arrays.pop("view_colours", None))
    given |= {name: as_labels(arrays.pop(name, None), name) for name in ("label", "instance", "blade")}
    scalars = {name: a for name, a in arrays.items() if a.shape == (len(base),) and a.dtype.kind in "biuf"}
    fields = base.arrays() | {name: array for name, array in given.items() if array is not None}
    return replace(stored, cloud=Cloud(**fields, scalars=base.scalars | scalars, meta=meta))


def write_arrays(path: Path, cloud: Cloud) -> None:
    arrays: dict[str, Any] = {**cloud.scalars, **cloud.arrays(), "format": FORMAT, "meta": json_text(cloud.meta)}
    with path.open("wb") as file:
        np.savez(file, **arrays)
