"""PLY files: the vertices of ASCII or binary ones in, binary little-endian out."""

import os
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.columns import (
    NORMALS,
    RGB,
    XYZ,
    Block,
    StoredCloud,
    check_count,
    from_records,
    our_name,
    to_blocks,
)
from phytoscan.core.formats.clouds.meta import PIECE_LENGTH, carried_meta, carrier_names, meta_text, parse_meta

_NAMES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"}
_NAMES |= {"f4": "float", "f8": "double"}
_TYPES = {name: code for code, name in _NAMES.items()} | {np.dtype(code).name: code for code in [*_NAMES, "i8", "u8"]}
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_MAX_HEADER_LINES = 20_000


@dataclass
class _Element:
    name: str
    count: int
    properties: list[tuple[str, str]] = field(default_factory=list)
    has_list: bool = False


def _read_header(file: BinaryIO) -> tuple[str, list[_Element], dict[str, Any]]:
    if file.readline(100).removeprefix(b"\xef\xbb\xbf").strip().lower() != b"ply":
        raise InputError("not a PLY file: it does not start with 'ply'")
    encoding, meta = "", ""
    elements: list[_Element] = []
    for _ in range(_MAX_HEADER_LINES):
        line = file.readline(10_000)
        match line.decode(errors="replace").split():
            case ["format", name, _] if name in _ORDERS:
                encoding = name
            case ["comment", "phytoscan", piece]:
                meta += piece
            case ["element", name, count]:
                elements.append(_Element(name, int(count)))
            case ["property", "list", *_]:
                elements[-1].has_list = True
            case ["property", kind, *name] if kind in _TYPES:
                elements[-1].properties.append(("_".join(name), _ORDERS[encoding] + _TYPES[kind]))
            case ["end_header"]:
                return encoding, elements, parse_meta(meta) if meta.startswith("{") else {}
            case ["comment" | "obj_info", *_]:
                pass
            case [] if line:
                pass
            case words:
                raise InputError(f"unknown header line {' '.join(words)[:60]!r}" if line else "its header is truncated")
    raise InputError("its header does not end")


def _read_element(file: BinaryIO, element: _Element, text: bool) -> np.ndarray:
    check_count(element.count)
    dtype = np.dtype(element.properties)
    if not element.count:
        return np.zeros(0, dtype)
    if text:
        lines = list(islice(filter(bytes.strip, file), element.count))
        found = len(lines)
    else:
        found = (os.fstat(file.fileno()).st_size - file.tell()) // max(dtype.itemsize, 1)
    if found < element.count:
        raise InputError(f"it is truncated: it ends after {found:,} of {element.count:,} points")
    if text:
        return np.loadtxt(lines, dtype, usecols=range(len(element.properties)), ndmin=1)
    return np.fromfile(file, dtype, element.count)


def read_ply_meta(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        _, elements, meta = _read_header(file)
    return meta or carried_meta(our_name(name) for element in elements for name, _ in element.properties)


def read_ply(path: Path) -> StoredCloud:
    with path.open("rb") as file:
        encoding, elements, meta = _read_header(file)
        for element in elements:
            if element.has_list and element.count:
                raise InputError(f"list properties in or before the vertices (in {element.name}) are not supported")
            records = _read_element(file, element, encoding == "ascii")
            if element.name == "vertex":
                return from_records(records, meta)
    raise InputError("it has no vertex element")


def _header(blocks: list[Block], meta: dict[str, Any], faces: int | None) -> bytes:
    text = meta_text(meta)
    lines = ["ply", "format binary_little_endian 1.0"]
    lines += [f"comment phytoscan {text[start : start + PIECE_LENGTH]}" for start in range(0, len(text), PIECE_LENGTH)]
    lines.append(f"element vertex {len(blocks[0][1])}")
    lines += [f"property {_NAMES[array.dtype.str[1:]]} {name}" for names, array in blocks for name in names]
    if faces is not None:
        lines += [f"element face {faces}", "property list uchar int vertex_indices"]
    return "\n".join([*lines, "end_header", ""]).encode()


def write_rows(file: BinaryIO, blocks: list[Block]) -> None:
    """Interleave the blocks' bytes, a cache-sized batch of points at a time."""
    groups = [array.view(f"V{array.shape[1] * array.itemsize}")[:, 0] for _, array in blocks]
    rows = np.empty(8192, [("", group.dtype) for group in groups])
    for start in range(0, len(groups[0]), len(rows)):
        batch = rows[: len(groups[0]) - start]
        for index, group in enumerate(groups):
            batch[f"f{index}"] = group[start : start + len(rows)]
        file.write(batch.view(np.uint8).data)


def _for_cloudcompare(cloud: Cloud) -> list[Block]:
    """CloudCompare loads a further property only if it is named `scalar_`, and saves no comments."""
    own = [block for block in to_blocks(cloud) if block[0] in (XYZ, NORMALS, RGB)]
    fields = [block for block in to_blocks(cloud) if block[0] not in (XYZ, NORMALS, RGB)]
    fields.sort(key=lambda block: block[0][0].endswith("_00"))  # The labels come before the views in its list.
    carriers = tuple(carrier_names(cloud.meta))
    fields.append((carriers, np.zeros((len(cloud), len(carriers)), np.uint8)))
    return own + [(tuple(f"scalar_{name}" for name in names), array) for names, array in fields]


def write_ply(path: Path, cloud: Cloud, faces: np.ndarray | None = None, cloudcompare: bool = False) -> None:
    """Write the cloud, and triangles (F, 3) over its points if given."""
    blocks = _for_cloudcompare(cloud) if cloudcompare else to_blocks(cloud)
    with path.open("wb") as file:
        file.write(_header(blocks, cloud.meta, None if faces is None else len(faces)))
        write_rows(file, blocks)
        if faces is not None:
            write_rows(file, [((), np.full((len(faces), 1), 3, np.uint8)), ((), np.ascontiguousarray(faces, "<i4"))])
