"""Writing whole files or none, versioned JSON, and folder listings."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from phytoscan.core.errors import InputError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

PathLike = str | os.PathLike[str]

FORMAT = 1


def temporary_name(path: Path) -> Path:
    """A hidden sibling of `path` with the same suffix, which libraries use to choose a format."""
    return path.with_name(f".partial-{secrets.token_hex(6)}{path.suffix}")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary name, and rename what was written there to `path` if the block ends well."""
    final = Path(path)
    if final.name in ("", ".."):
        raise InputError(f"{path}: give the output a name of its own")
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = temporary_name(final)
    try:
        yield partial
        partial.replace(final)
    except OSError as error:
        if error.filename is None or str(error.filename) == str(partial):
            error.filename, error.filename2 = str(final), None
        raise
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def _recognise(data: bytes, source: object) -> "CharsetMatch":
    """Text as editors and spreadsheets save it: UTF-8, UTF-16 with its byte order mark, or Windows-1252."""
    from charset_normalizer import from_bytes

    # With a sample of one character and no limit on oddness, validity alone decides: ids look like no language.
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(data, 1, 1, threshold=100, cp_isolation=encodings, preemptive_behaviour=False).best()
    if match is None:
        raise InputError(f"{source}: not text in a known encoding. Save it again as UTF-8")
    return match


def read_text(path: PathLike) -> str:
    """The text of a file, with every line ending in a line feed."""
    return str(_recognise(Path(path).read_bytes(), path)).replace("\r\n", "\n").replace("\r", "\n")


def open_text(path: Path) -> TextIO:
    """A file of numbers that may be too large for `read_text`. Its start decides the encoding."""
    with path.open("rb") as file:
        encoding = _recognise(file.read(65_536), path).encoding
    return path.open(encoding="utf-8-sig" if encoding == "utf_8" else encoding, errors="replace")


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()


def json_text(data: Any) -> str:
    """JSON for plain data that may hold arrays, NumPy scalars and paths."""
    return json.dumps(data, indent=1, ensure_ascii=False, default=_plain) + "\n"


def write_json(path: PathLike, data: dict[str, Any]) -> None:
    """Write one of our JSON formats, with its format number."""
    write_text(path, json_text({"format": FORMAT, **data}))


def check_format(number: object, source: object) -> None:
    """Refuse data written in a later format than this version reads."""
    if number != FORMAT:
        raise InputError(f"{source}: format {number!r} is not known to this phytoscan, which reads format {FORMAT}")


def read_json(path: PathLike, versioned: bool = True) -> dict[str, Any]:
    """Read a JSON object. `versioned` refuses a newer format of ours."""
    try:
        data = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error})") from error
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected a JSON object")
    if versioned:
        check_format(data.get("format", FORMAT), path)
    return data


@contextmanager
def parsing(source: object, what: str) -> Iterator[None]:
    """Turn the errors of picking apart malformed data into one message that names `source`."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{source}: not a valid {what}: {error} is missing") from error
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        if isinstance(error, InputError) and str(source) in str(error):
            raise
        raise InputError(f"{source}: not a valid {what}: {error}") from error


def natural_key(name: str) -> list[int | str]:
    """Sort key under which `cam_2` comes before `cam_10`, whatever the letter case."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def list_files(folder: PathLike, suffixes: Collection[str]) -> list[Path]:
    """The files of a folder with one of these lower-case suffixes, in natural order, without hidden ones."""
    found = [
        path
        for path in Path(folder).iterdir()
        if path.suffix.lower() in suffixes and not path.name.startswith(".") and path.is_file()
    ]
    return sorted(found, key=lambda path: natural_key(path.name))


def safe_name(text: str) -> str:
    """A file name for any text, such as a plant id. Different texts get different names, even ignoring case."""
    import hashlib

    reserved = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)", text)
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,79}", text) and not reserved:
        return text
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:60] or "id"
    return f"{readable}~{hashlib.sha256(text.encode()).hexdigest()[:8]}"
