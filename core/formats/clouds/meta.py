"""A cloud's `meta` as files store it: JSON, whose known keys are checked once here for all their users."""

import base64
import json
import math
import re
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from phytoscan.core.edits import RECORD
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import FORMAT, check_format

# Other programs' PLY readers limit the length of a comment and of a property's name.
PIECE_LENGTH = 200
_MAX_BYTES = 4_000_000
_CARRIER = re.compile(r"phytoscan_(\d+)_([a-z2-7]+)")


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_list(value: Any, test: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and all(map(test, value))


_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(("plant", "cultivar", "time", "rig", "kind", "form", "crs"), ("text", _is_text)),
    **dict.fromkeys(("flags", "classes"), ("a list of names", lambda value: _is_list(value, _is_text))),
    "voxel": ("a number above 0", lambda value: _is_number(value) and value > 0),
    "soil": ("a number", _is_number),
    "shift": ("three numbers", lambda value: _is_list(value, _is_number) and len(value) == 3),
    RECORD: ("a table of digests", lambda value: isinstance(value, dict) and all(map(_is_text, value.values()))),
}


def meta_text(meta: dict[str, Any]) -> str:
    """ASCII JSON with our format number and no spaces, which other programs would trim."""
    text = json.dumps({"format": FORMAT, **meta}, separators=(",", ":"), default=lambda value: value.tolist())
    return text.replace(" ", "\\u0020")


def parse_meta(text: str | bytes) -> dict[str, Any]:
    """The inverse of `meta_text`. A known key whose value is null is left out."""
    meta = json.loads(text)
    if not isinstance(meta, dict):
        raise InputError("its phytoscan header is not a JSON object")
    check_format(meta.pop("format", FORMAT), "its phytoscan header")
    meta = {key: value for key, value in meta.items() if value is not None or key not in _KINDS}
    meta |= {key: str(meta[key]) for key in ("plant", "cultivar") if type(meta.get(key)) is int}
    for key, (kind, test) in _KINDS.items():
        if key in meta and not test(meta[key]):
            raise InputError(f"{key} in its phytoscan header must be {kind}, not {json.dumps(meta[key])[:60]}")
    return meta


def carrier_names(meta: dict[str, Any]) -> list[str]:
    """`meta` spelt in the names of columns. Those are all that CloudCompare keeps of a header."""
    code = base64.b32encode(zlib.compress(meta_text(meta).encode())).decode().rstrip("=").lower()
    starts = range(0, len(code), PIECE_LENGTH)
    return [f"phytoscan_{index}_{code[start : start + PIECE_LENGTH]}" for index, start in enumerate(starts)]


def is_carrier(name: str) -> bool:
    return bool(_CARRIER.fullmatch(name))


def carried_meta(names: Iterable[str]) -> dict[str, Any]:
    """The inverse of `carrier_names`. Other names are passed over."""
    pieces = sorted((int(match[1]), match[2]) for name in names if (match := _CARRIER.fullmatch(name)))
    if not pieces:
        return {}
    code, unpacker = "".join(piece for _, piece in pieces), zlib.decompressobj()
    try:
        text = unpacker.decompress(base64.b32decode(code + "=" * (-len(code) % 8), casefold=True), _MAX_BYTES)
    except (ValueError, zlib.error):
        text = b""
    if not unpacker.eof or [index for index, _ in pieces] != list(range(len(pieces))):
        raise InputError(
            "its phytoscan_ fields, which hold the plant's id and flags, are incomplete or come from several clouds. "
            "Keep all those of one cloud, or delete them all"
        )
    return parse_meta(text)
