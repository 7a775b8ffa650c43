"""A batch's pages as a server gives them, with the tools that correct each plant."""

import mimetypes
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from phytoscan.app.batch.results import (
    CLOUD,
    DRAWING,
    RECORD,
    REPORT,
    SUMMARY,
    TILES,
    Result,
    plant_folder,
    read_result,
    read_rows,
)
from phytoscan.app.pictures import anatomy_with, class_names
from phytoscan.app.web.edits import Edit, edit_leaves, relabel
from phytoscan.app.web.plant_page import PlantPage
from phytoscan.app.web.report import result_page
from phytoscan.app.web.scene import MAX_POINTS, plain_class_names
from phytoscan.app.web.server import HTML, JPEG, Reply, json_reply
from phytoscan.app.web.tiles import as_shown, tile_camera
from phytoscan.core.capture import read_capture
from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.edits import LABEL_ARRAYS
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import read_json
from phytoscan.core.formats.images import encode_image

UNDO_STEPS = 100

# Called with a plant's folder and the keywords of `batch.corrections.correct`.
Correct = Callable[..., Result]


def _stored(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


@dataclass(frozen=True)
class StoredPlant:
    """A result with its whole cloud. Its `revision` changes whenever any program saves either."""

    folder: Path
    result: Result
    cloud: Cloud
    revision: str

    @classmethod
    def read(cls, folder: Path) -> "StoredPlant | None":
        """None if the folder holds no result with a cloud."""
        if not (folder / CLOUD).is_file() or (result := read_result(folder)) is None:
            return None
        return cls(folder, result, read_cloud(folder / CLOUD), _revision(folder))

    def page(self) -> PlantPage:
        summary, tiles = _stored(self.folder / SUMMARY), _stored(self.folder / TILES).get("tiles")
        rows = read_rows(self.folder, self.result)
        return result_page(self.result, self.cloud, summary, rows, tiles or (), self.drawing, MAX_POINTS)

    @property
    def drawing(self) -> Any:
        return _stored(self.folder / DRAWING).get("drawing")

    @property
    def kind(self) -> str | None:
        return self.result.made_with.get("kind")

    def array(self, name: str) -> np.ndarray:
        values = getattr(self.cloud, name)
        return np.full(len(self.cloud), UNLABELLED) if values is None else values


def _revision(folder: Path) -> str:
    return " ".join(f"{stat.st_ino}-{stat.st_mtime_ns}" for stat in map(Path.stat, (folder / CLOUD, folder / RECORD)))


class _Step(NamedTuple):
    """The way back from an edit: for each array, the points that it changed and their values before.

    `settings` are the other keywords that save it.
    """

    arrays: dict[str, tuple[np.ndarray, np.ndarray]]
    settings: dict[str, Any]

    @classmethod
    def undoing(cls, changes: dict[str, Any], plant: StoredPlant) -> "_Step":
        step = cls({}, {"soil": plant.result.soil} if "soil" in changes else {})
        step.settings["not_edited"] = [name for name in LABEL_ARRAYS if name not in plant.result.edited]
        for name in changes.keys() & set(LABEL_ARRAYS):
            points = np.flatnonzero(plant.array(name) != changes[name]).astype(np.int32)
            step.arrays[name] = points, plant.array(name)[points]
        return step

    def changes(self, plant: StoredPlant) -> dict[str, Any]:
        arrays = {name: plant.array(name).copy() for name in self.arrays}
        for name, (points, values) in self.arrays.items():
            arrays[name][points] = values
        return arrays | self.settings


@dataclass
class _History:
    """It holds only while the plant stays at the `revision` that the last edit left."""

    revision: str
    undo: deque[_Step] = field(default_factory=lambda: deque(maxlen=UNDO_STEPS))
    redo: deque[_Step] = field(default_factory=deque)


class ResultPages:
    """Answers for the files of a results `folder`, by their paths within it. `correct` saves an edit."""

    def __init__(self, folder: Path, token: str, correct: Correct) -> None:
        self.folder, self._token, self._correct = folder.resolve(), token, correct
        self._histories: dict[str, _History] = {}
        self._open: StoredPlant | None = None
        self._turn = threading.Lock()

    def get(self, path: list[str]) -> Reply | None:
        file = self._within(path)
        if file is None:
            return None
        match path:
            case ["plants", key, name] if name == REPORT:
                with self._turn:
                    if plant := self._plant(key):
                        return Reply(plant.page().html(self._editor(plant), in_batch=True).encode())
            case ["plants", key, "photograph", index]:
                return self._photograph(plant_folder(self.folder, key), int(index))
        if not file.is_file():
            return None
        kind = {".html": HTML, ".js": "text/javascript"}.get(file.suffix) or mimetypes.guess_type(file)[0]
        return Reply(file.read_bytes(), kind or "application/octet-stream")

    def post(self, path: list[str], data: dict[str, Any]) -> Reply | None:
        match path:
            case ["plants", key, "edit"] if self._within(path):
                try:
                    edit = Edit.model_validate(data)
                except ValidationError as error:
                    raise InputError(f"That is not an edit: {error.errors()[0]['msg']}") from error
                with self._turn:
                    return self._edit(key, edit)
        return None

    def _within(self, path: list[str]) -> Path | None:
        file = self.folder.joinpath(*path).resolve()
        return file if file.is_relative_to(self.folder) and not any(part.startswith(".") for part in path) else None

    def _plant(self, key: str) -> StoredPlant | None:
        folder = plant_folder(self.folder, key)
        held = self._open is not None and self._open.folder == folder and (folder / CLOUD).exists()
        if not (held and self._open and self._open.revision == _revision(folder)):
            self._open = StoredPlant.read(folder)
        return self._open

    def _history(self, plant: StoredPlant) -> _History:
        history = self._histories.get(plant.result.key)
        return history if history and history.revision == plant.revision else _History(plant.revision)

    def _editor(self, plant: StoredPlant) -> dict[str, Any] | None:
        """What editor.js needs. A cloud that could not be labelled has nothing to correct."""
        anatomy, history = anatomy_with(class_names(plant.cloud, plant.kind)), self._history(plant)
        if anatomy is None or plant.cloud.label is None:
            return None
        return {
            "token": self._token,
            "revision": plant.revision,
            "classes": list(plain_class_names(plant.cloud, plant.kind).items()),
            "has_leaves": anatomy.has_leaves,
            "has_soil": anatomy.has_soil,
            "can_undo": bool(history.undo),
            "can_redo": bool(history.redo),
        }

    def _edit(self, key: str, edit: Edit) -> Reply:
        plant = self._plant(key)
        if plant is None or plant.revision != edit.revision:
            raise InputError("This plant has changed since the page was opened, so nothing was saved. Reload the page.")
        history = self._history(plant)
        source = {"undo": history.undo, "redo": history.redo}.get(edit.action)
        if source is None:
            changes, done = _changes(plant, edit)
        elif source:
            changes, done = source[-1].changes(plant), "Undone." if edit.action == "undo" else "Redone."
        else:
            raise InputError(f"There is nothing to {edit.action}.")
        way_back = _Step.undoing(changes, plant)
        self._correct(plant.folder, **changes)
        if source is None:
            history.redo.clear()
        else:
            source.pop()
        (history.redo if edit.action == "undo" else history.undo).append(way_back)
        plant = self._plant(key)
        if plant is None:
            raise InputError("This plant's result has been deleted.")
        history.revision, self._histories[key] = plant.revision, history
        return json_reply({**plant.page().findings(), "editor": self._editor(plant), "done": done})

    def _photograph(self, folder: Path, index: int) -> Reply | None:
        """The whole photograph behind one of a plant's tiles."""
        result, tiles = read_result(folder), _stored(folder / TILES).get("tiles", ())
        if result is None or not 0 <= index < len(tiles):
            return None
        capture = read_capture(result.capture)
        for view in capture.views():
            if view.camera.name == tile_camera(tiles[index]) and (frame := capture.frame_of(view, "colour")):
                return Reply(encode_image(as_shown(capture.load(frame)), ".jpg"), JPEG)
        return None


def _changes(plant: StoredPlant, edit: Edit) -> tuple[dict[str, Any], str]:
    """The keywords that save an edit, and a sentence on what it does."""
    if edit.action == "soil":
        return {"soil": edit.z}, "The soil is found anew." if edit.z is None else f"The soil is at z = {edit.z:.1f} mm."
    if edit.action == "relabel":
        names = plain_class_names(plant.cloud, plant.kind)
        return relabel(plant.cloud, edit, names, own_leaves="instance" in plant.result.edited)
    return edit_leaves(plant.cloud, edit, plant.drawing)
