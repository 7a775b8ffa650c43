"""Every result in an output folder, and the changes to them that wait for the tables to be written."""

import logging
from collections.abc import Callable
from pathlib import Path

from phytoscan.app.batch import staging
from phytoscan.app.batch.results import CLOUD, RECORD, Result, file_state, plant_folder, read_result, write_result
from phytoscan.core.errors import describe

log = logging.getLogger(__name__)


class Ledger:
    """The `results` of an output folder by key, from this run and earlier ones. Only the lock's holder may make one.

    A plant's first result goes into place at once. A change to one that the tables may already list waits for
    `settle`, which is called just before they are written, so that tables and pages change together.
    """

    def __init__(self, output: Path) -> None:
        self.output = output
        self.results: dict[str, Result] = {}
        for folder in output.glob("plants/*/"):
            staging.recover(folder)
            if result := read_result(folder):
                self.results[result.key] = result
        self._on_disk = dict(self.results)
        self._staged: set[str] = set()

    def folder(self, key: str) -> Path:
        return plant_folder(self.output, key)

    def in_order(self) -> list[Result]:
        return sorted(self.results.values(), key=Result.order)

    @property
    def has_staged(self) -> bool:
        return bool(self._staged)

    def add_staged(self, result: Result) -> None:
        """Take up a result that is whole in its folder's stage."""
        self.results[result.key] = result
        if result.key in self._on_disk:
            self._staged.add(result.key)
        else:
            self._commit(result.key)

    def amend(self, result: Result) -> None:
        """Change what a result's record says, and none of its other files."""
        self.results[result.key] = result

    def rename(self, key: str, new_key: str) -> None:
        self.folder(key).rename(self.folder(new_key))
        del self.results[key]
        self._on_disk.pop(key, None)
        if result := read_result(self.folder(new_key)):
            self.results[new_key] = self._on_disk[new_key] = result

    def remove(self, key: str) -> None:
        result, folder = self.results.pop(key), self.folder(key)
        self._on_disk.pop(key, None)
        self._staged.discard(key)
        may_be_edited = bool(result.edited) or file_state(folder / CLOUD) != result.cloud_state
        staging.remove_result(folder, keep_edits=may_be_edited and result.status != "failed")

    def forget_deleted(self) -> None:
        """Drop the results whose folders the user has deleted."""
        for key in [key for key in self._on_disk if not (self.folder(key) / RECORD).exists()]:
            del self.results[key], self._on_disk[key]
            self._staged.discard(key)

    def commit_staged(self) -> None:
        for key in sorted(self._staged):
            self._commit(key)
            self._staged.remove(key)

    def settle(self, restate_page: Callable[[Path, Result], None]) -> None:
        """Bring the folders up to date with `results`."""
        self.forget_deleted()
        self.commit_staged()
        for key, stored in list(self._on_disk.items()):
            result = self.results[key]
            if result is stored or result == stored:
                continue
            try:
                if _shown(result) != _shown(stored):
                    restate_page(self.folder(key), result)
                write_result(self.folder(key), result)
                self._on_disk[key] = result
            except OSError as error:
                log.warning("%s", describe(error))

    def _commit(self, key: str) -> None:
        try:
            obstacle = staging.commit(self.folder(key))
        except OSError as error:
            obstacle = describe(error)
        stored = read_result(self.folder(key))
        if obstacle:
            log.warning("%s", obstacle)
        if stored:
            self._on_disk[key] = stored
            self.results[key] = not_redone(stored, obstacle) if obstacle else stored


def _shown(result: Result) -> tuple[object, ...]:
    return result.status, result.message, result.notices, result.design


def not_redone(earlier: Result, cause: str) -> Result:
    """An earlier result, marked as standing in for one that could not be made."""
    return earlier.noting({"not_redone": f"{cause.rstrip('.')}. The earlier result is kept."})
