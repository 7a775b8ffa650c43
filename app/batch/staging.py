"""Replacing a plant's result all at once.

A new result is built in a hidden folder inside the plant's own, with its record last. `commit` then moves the files
into place. If a run is killed at any moment, the next `commit` finishes the move, or drops what was never whole.
"""

import logging
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from phytoscan.app.batch.results import (
    CLOUD,
    OWN_FILES,
    RECORD,
    Result,
    file_digest,
    file_state,
    read_result,
    write_result,
)
from phytoscan.core.errors import describe
from phytoscan.core.formats.files import read_json, write_json

log = logging.getLogger(__name__)

_STAGE = ".next"
_OLD_CLOUD_STATE = ".replaces.json"


def begin(folder: Path) -> Path:
    """An empty place for the next result of the plant in `folder`."""
    stage = folder / _STAGE
    discard(folder)
    stage.mkdir(parents=True)
    write_json(stage / _OLD_CLOUD_STATE, {"state": file_state(folder / CLOUD)})
    return stage


def finish(folder: Path, result: Result) -> Result:
    """Declare the staged result whole. `result.files` names the files in place that remain part of it."""
    stage = folder / _STAGE
    files = [name for name in OWN_FILES if name in result.files or (stage / name).exists()]
    result = replace(result, files=files, cloud_state=file_state(stage / CLOUD) or file_state(folder / CLOUD))
    write_result(stage, result)
    return result


def discard(folder: Path) -> None:
    # The record goes first, so that a half-deleted stage is never taken for a whole one.
    (folder / _STAGE / RECORD).unlink(missing_ok=True)
    shutil.rmtree(folder / _STAGE, ignore_errors=True)


def keep_cloud(folder: Path) -> str:
    """Have the next commit keep a copy of the present cloud, which holds someone's work. Returns the copy's name."""
    name = _name_to_keep(folder / CLOUD)
    shutil.copyfile(folder / CLOUD, folder / _STAGE / name)
    return name


def _name_to_keep(cloud: Path) -> str:
    return f"cloud.edited-{file_digest(cloud)[:8]}.ply"


def commit(folder: Path) -> str:
    """Move a whole staged result into place, if there is one. Returns why the old result stays, or an empty text."""
    stage = folder / _STAGE
    result = read_result(stage)
    if result is None:
        discard(folder)
        return ""
    if (stage / CLOUD).exists():
        try:
            if file_state(folder / CLOUD) != read_json(stage / _OLD_CLOUD_STATE)["state"]:
                discard(folder)
                return f"{folder / CLOUD} was changed while its plant was being done again"
            # A viewer may hold the cloud open, so it goes before anything else has changed.
            for kept in stage.glob("cloud.edited-*"):
                kept.replace(folder / kept.name)
            (stage / CLOUD).replace(folder / CLOUD)
        except OSError as error:
            discard(folder)
            return f"{folder / CLOUD} cannot be replaced: {error.strerror}"
    for path in [path for path in stage.iterdir() if path.name != RECORD and not path.name.startswith(".")]:
        try:
            path.replace(folder / path.name)
        except OSError as error:
            log.warning(
                "%s cannot be replaced, and the next run will try again: %s", folder / path.name, error.strerror
            )
            result = replace(result, stamps=result.stamps | {"traits": ""})
            write_result(stage, result)
    for name in set(OWN_FILES) - set(result.files):
        with suppress(OSError):
            (folder / name).unlink()
    (stage / RECORD).replace(folder / RECORD)
    discard(folder)
    return ""


def recover(folder: Path) -> None:
    """Finish or drop what a killed run left in a plant's folder."""
    try:
        if (folder / _STAGE).exists():
            commit(folder)
        remove_leftovers(folder)
    except OSError as error:
        log.warning("%s", describe(error))


def remove_leftovers(folder: Path) -> None:
    """Delete the half-written files of a killed run."""
    for path in folder.glob(".partial-*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def remove_result(folder: Path, keep_edits: bool) -> None:
    """Delete a result. The folder stays if it holds files of the user's."""
    if keep_edits and (folder / CLOUD).exists():
        (folder / CLOUD).replace(folder / _name_to_keep(folder / CLOUD))
    discard(folder)
    for name in (RECORD, *OWN_FILES):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
