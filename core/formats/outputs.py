"""The one rule for every output: it never replaces an input, a file of the user's that they did not name, or edits."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.edits import edited_labels, has_record
from phytoscan.core.errors import InputError, NotACloudError
from phytoscan.core.formats.clouds.dispatch import CLOUD_SUFFIXES, read_cloud
from phytoscan.core.formats.figures import MAKER
from phytoscan.core.formats.files import PathLike, read_json

# Says whether an existing file is an earlier output of the same kind.
Recogniser = Callable[[Path], bool]

# Every mark that phytoscan leaves in a file lies within this many bytes of its start, except in a PDF.
_MARK_WITHIN = 4096


def check_outputs(
    *files: PathLike | None,
    inputs: Iterable[object] = (),
    side: Mapping[Any, Recogniser] | None = None,
    folders: Iterable[PathLike | None] = (),
    cloud: Cloud | None = None,
) -> None:
    """Refuse outputs that would destroy something. Call it before writing anything, and before long work.

        check_outputs(output, mesh, inputs=[capture, calibration], side={beside(output, ".json"): is_summary})

    - `files`: the files that the user named. An existing one is replaced, unless it is an input or holds labels that
      phytoscan did not give it.
    - `inputs`: all that the command reads, as paths, captures or lists of them. A folder stands for every file under
      it. Anything else, such as a cloud in memory, is passed over.
    - `side`: the files whose names the command chooses, each with the test that an existing one must pass.
    - `folders`: the folders that the user named for outputs.
    - `cloud`: the labelled cloud that is about to be written. A file with the very same labels loses nothing.

    None is passed over everywhere.
    """
    chosen = {Path(path): test for path, test in (side or {}).items() if path is not None}
    outputs = [*(Path(path) for path in files if path is not None), *chosen]
    for folder in folders:
        if folder is not None:
            _check_folder(Path(folder), Path(folder))
    _check_names(outputs)
    existing = {_identity(path): path for path in outputs if path.exists()}
    if not existing:
        return
    for source in _input_files(inputs):
        if path := existing.get(_identity(source)):
            also = "" if source == path else f" as {source}"
            raise InputError(f"{path}: this command reads that file{also}, and would replace it. Choose another name")
    for path in existing.values():
        if path in chosen and not chosen[path](path):
            raise InputError(
                f"{path}: this command would replace that file, which is not an earlier result of its own. "
                "Move it, or choose another output"
            )
        _check_labels(path, cloud)


def beside(output: PathLike | None, suffix: str) -> Path | None:
    """The name of a side file: `output` with another suffix."""
    if output is None:
        return None
    _check_names([Path(output)])
    return Path(output).with_suffix(suffix)


def _check_folder(folder: Path, output: Path) -> None:
    nearest = next((path for path in (folder, *folder.parents) if path.exists()), None)
    if nearest is not None and not nearest.is_dir():
        raise InputError(f"{output}: {'this' if nearest == output else nearest} is a file, and a folder is needed")


def _check_names(outputs: list[Path]) -> None:
    taken = set()
    for path in outputs:
        if path.is_dir() or path.name in ("", ".."):
            raise InputError(f"{path}: this is a folder; give the name of a file")
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: this is a device or a pipe; give the name of a file")
        _check_folder(path.parent, path)
        # Windows and macOS take names that differ only in case for one.
        name = os.path.realpath(path).casefold()
        if name in taken:
            raise InputError(f"{path}: two outputs of this command would have that name. Choose another")
        taken.add(name)


def _identity(path: Path) -> object:
    """The same for every spelling of a file, and every link to it."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)  # Some shares number no files.


def _input_files(inputs: Iterable[object]) -> Iterator[Path]:
    for item in inputs:
        source = getattr(item, "folder", item)
        if isinstance(source, list | tuple | set | Iterator):
            yield from _input_files(source)
        elif isinstance(source, str | os.PathLike):
            path = Path(source)
            yield from filter(Path.is_file, _files_under(path) if path.is_dir() else [path])


def _files_under(folder: Path) -> Iterable[Path]:
    """Of a capture only its own files, since people keep its cloud beside them."""
    manifest = folder / "capture.json"
    try:
        return [manifest, *(folder / frame["file"] for frame in read_json(manifest)["frames"])]
    except (OSError, InputError, KeyError, TypeError):
        return folder.rglob("*")


def _check_labels(path: Path, replacement: Cloud | None) -> None:
    if path.suffix.lower() not in CLOUD_SUFFIXES:
        return
    try:
        old = read_cloud(path, drop_invalid=True)
    except InputError as error:
        # A slip in an editor, such as a label of 1.5, makes a cloud unreadable but leaves its other edits whole.
        if not isinstance(error, NotACloudError) and re.search(rb"label\b", _start(path)):
            raise InputError(f"{error}. It may hold edited labels: choose another name, or delete it first") from error
        return
    new = replacement.arrays() if replacement else {}
    lost = [name for name in edited_labels(old) if not np.array_equal(getattr(old, name), new.get(name, ()))]
    if lost:
        cause = "were edited" if has_record(old) else "may be someone's own work"
        raise InputError(
            f"{path}: its values of {' and '.join(lost)} {cause}, and would be lost. "
            "Choose another name, or delete that file first"
        )


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MARK_WITHIN)


def json_with(*keys: str) -> Recogniser:
    """Recognises one of our JSON formats by keys that no other has."""

    def recognise(path: Path) -> bool:
        try:
            return {"format", *keys} <= read_json(path).keys()
        except InputError:
            return False

    return recognise


def table_with(*columns: str) -> Recogniser:
    """Recognises a table of ours by the columns that it starts with, and by the line ends that we write."""
    header = re.compile(re.escape(",".join(columns).encode()) + rb"(,[^\r\n]*)?\r\n")
    return lambda path: bool(header.match(_start(path)))


is_summary = json_with("points", "flags")


def is_our_page(path: Path) -> bool:
    return b" - phytoscan</title>" in _start(path)


def is_our_cloud(path: Path) -> bool:
    return b"\ncomment phytoscan " in _start(path)


def is_our_figure(path: Path) -> bool:
    """Whether `save_figure` wrote it."""
    return MAKER.encode() in (path.read_bytes() if path.suffix.lower() == ".pdf" else _start(path))
