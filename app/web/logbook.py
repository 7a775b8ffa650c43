"""A station's scans: the list of them, their way into the results, and setting aside or renaming one."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, TypeVar

from phytoscan.app.batch.ledger import Ledger
from phytoscan.app.batch.results import RECORD, Result, plant_folder
from phytoscan.app.batch.runner import Runner
from phytoscan.app.batch.sources import find_captures
from phytoscan.app.web import wording
from phytoscan.core.capture import MANIFEST, read_capture
from phytoscan.core.errors import InputError, PhytoscanError, describe
from phytoscan.core.formats.files import parsing, read_json, write_json

log = logging.getLogger(__name__)

MAX_CARDS = 2000  # The newest scans, which is several days' worth. The report has them all.

Done = TypeVar("Done")
State = Literal["stopped", "failed", "processing", "processed", "set aside"]


@dataclass(frozen=True)
class Scan:
    """One pot's turn. `name` is its capture's folder, which a scan that was stopped or failed never made."""

    name: str
    plant: str
    time: str
    state: State
    message: str = ""

    @property
    def is_saved(self) -> bool:
        return self.state in ("processing", "processed")

    @property
    def moment(self) -> datetime:
        return datetime.fromisoformat(self.time).astimezone()


class Logbook:
    """Keeps one small record a scan under `folder/station`, and does all work on the results in one thread, in order.

    `on_change` is called, from any thread, whenever `cards` would differ. `version` counts those changes.
    """

    def __init__(self, folder: Path, runner: Runner, on_change: Callable[[], None]) -> None:
        self.captures, self.results = folder / "captures", runner.planner.output
        self._records, self._aside = folder / "station" / "scans", folder / "set-aside"
        self._runner, self._on_change = runner, on_change
        self._worker = ThreadPoolExecutor(1, "station's results")
        self._writing = threading.Lock()
        self.version = 0
        self._note_results()
        self._scans: dict[str, Scan] = {}
        for path in self._records.glob("[!.]*.json"):
            # A record that is damaged is made again from its capture.
            with suppress(InputError), parsing(path, "record of a scan"):
                scan = Scan(**{key: value for key, value in read_json(path).items() if key != "format"})
                self._scans[scan.name] = replace(scan, time=scan.moment.isoformat())

    def catch_up(self) -> None:
        """Process the captures that the station had not got to when it was last closed, and those that failed."""
        for folder in find_captures([self.captures], self.results, whole_only=True):
            name = folder.relative_to(self.captures).as_posix()
            scan, result = self._scans.get(name), self._results.get(folder.name)
            failed = result is not None and result.status == "failed"
            if scan is not None and scan.state == "processed" and not failed:
                continue  # If its result is gone, someone deleted it.
            if name != folder.name:
                self._submit(self._runner.update, [folder])  # It was put here by hand, so it is not the station's.
            elif scan is None and result and not failed:
                self._save(Scan(name, result.plant, result.time, "processed"))
            else:
                try:
                    capture = read_capture(folder)
                    self.add(Scan(name, capture.plant, capture.time, "processing"))
                except (PhytoscanError, OSError):
                    self._submit(self._runner.update, [folder])  # That gives it a failed row with the cause.

    def add(self, scan: Scan) -> None:
        """Record how a pot's turn ended. It replaces the record of an earlier try."""
        self._save(scan)
        self._submit(self._enter_in_results, scan)

    def _enter_in_results(self, scan: Scan) -> None:
        capture = self.captures / scan.name
        if (earlier := self._results.get(scan.name)) and earlier.status == "failed":
            self._runner.withdraw(capture)
        if scan.state == "failed":
            self._runner.record_failure(capture, scan.plant, scan.moment.isoformat(timespec="seconds"), scan.message)
        elif scan.state == "processing":
            try:
                self._runner.update([capture])
            except Exception as error:
                self._save(replace(scan, message=f"The capture is saved, but not processed: {describe(error)}"))
                raise
            self._note_results()
            self._save(replace(scan, state="processed", message=""))

    def _submit(self, work: Callable[..., Done], *arguments: Any) -> Future[Done]:
        def run() -> Done:
            try:
                return work(*arguments)
            except Exception as error:
                log.warning("%s", describe(error), exc_info=not isinstance(error, PhytoscanError | OSError))
                raise
            finally:
                self._note_results()
                self._changed()

        return self._worker.submit(run)

    def _wait_for(self, work: Callable[[], Done]) -> Done:
        try:
            return self._submit(work).result()
        except CancelledError:
            raise InputError("The station was closed before it could do that.") from None

    def _note_results(self) -> None:
        """Other threads read this copy, since the runner changes its own as it works."""
        self._results = {Path(result.capture).name: result for result in self._runner.ledger.results.values()}

    def _save(self, scan: Scan) -> None:
        with self._writing:
            self._scans[scan.name] = scan
            try:
                write_json(self._records / f"{scan.name}.json", asdict(scan))
            except OSError as error:  # The page must still show a scan that failed because the disk is full.
                log.warning("%s", describe(error))
        self._changed()

    def _changed(self) -> None:
        with self._writing:
            self.version += 1
        self._on_change()

    def saved(self, name: str) -> Scan | None:
        """The scan of this name, if its capture counts."""
        scan = self._scans.get(name)
        return scan if scan and scan.is_saved else None

    def _require_saved(self, name: str) -> Scan:
        if (scan := self.saved(name)) is None:
            raise InputError("That scan is no longer among the saved ones.")
        return scan

    def set_aside(self, name: str) -> None:
        """Move a capture and its result, with any corrections, to where no batch finds them."""

        def move() -> None:
            scan, result = self._require_saved(name), self._results.get(name)
            self._aside.mkdir(exist_ok=True)
            (self.captures / name).rename(self._aside / name)
            if result and (folder := plant_folder(self.results, result.key)).is_dir():
                (self._aside / f"{name}.result").mkdir(exist_ok=True)
                folder.rename(self._aside / f"{name}.result" / result.key)
            self._save(replace(scan, state="set aside"))
            self._runner.withdraw(self.captures / name)

        self._wait_for(move)

    def put_back(self, name: str) -> None:
        """Undo `set_aside`."""

        def move() -> None:
            scan = self._scans.get(name)
            if scan is None or scan.state != "set aside":
                raise InputError("That scan is not set aside.")
            (self._aside / name).rename(self.captures / name)
            for folder in list((self._aside / f"{name}.result").glob("*/")):
                folder.rename(plant_folder(self.results, folder.name))
                folder.parent.rmdir()
            self._runner.ledger = Ledger(self.results)
            self.add(replace(scan, state="processing"))

        self._wait_for(move)

    def rename(self, name: str, plant: str, new_name: str) -> None:
        """Give a capture another id and folder. Its manifest keeps the earlier ids, and corrections carry over."""

        def move() -> None:
            scan = replace(self._require_saved(name), plant=plant, state="processing")
            self._save(scan)
            manifest = read_json(self.captures / name / MANIFEST)
            manifest |= {"plant": plant, "renamed_from": [*manifest.get("renamed_from", ()), manifest["plant"]]}
            write_json(self.captures / name / MANIFEST, manifest)
            # A batch follows a scan through a change of its id or of its place, but not of both at once.
            self._runner.update([self.captures / name])
            (self._records / f"{name}.json").unlink(missing_ok=True)
            (self.captures / name).rename(self.captures / new_name)
            del self._scans[name]
            self.add(replace(scan, name=new_name))

        self._wait_for(move)

    def correct(self, folder: Path, **changes: Any) -> Result:
        """Save an edit of the result in `folder`, as `batch.corrections.correct` does when no station runs."""
        return self._wait_for(lambda: self._runner.correct(folder.name, **changes))

    def scanned_today(self) -> set[str]:
        today = date.today()
        return {scan.plant for scan in self._scans.copy().values() if scan.is_saved and scan.moment.date() == today}

    def cards(self) -> dict[str, Any]:
        """What the page shows of the scans, newest first, and how many were saved today."""
        scans = sorted(self._scans.copy().values(), key=lambda scan: (scan.moment, scan.name), reverse=True)
        today = sum(scan.is_saved and scan.moment.date() == date.today() for scan in scans)
        return {"today": today, "cards": [self._card(scan) for scan in scans[:MAX_CARDS]]}

    def _card(self, scan: Scan) -> dict[str, Any]:
        time = f"{scan.moment:%H:%M:%S}" if scan.moment.date() == date.today() else wording.short_time(scan.time)
        card = {"name": scan.name, "plant": scan.plant, "time": time, "saved": scan.is_saved}
        result = self._results.get(scan.name)
        if scan.state != "processed":
            return card | {"status": scan.state, "message": scan.message}
        if result is None or not (plant_folder(self.results, result.key) / RECORD).exists():
            return card | {"status": "result deleted", "message": ""}
        message = " ".join(remark.sentence for remark in wording.explain_result(result))
        shown = {"status": result.status, "message": message, "key": result.key, "has_picture": bool(result.points)}
        return card | shown | {"traits": wording.headline(result)}

    def close(self) -> None:
        """Finish the plant that is being processed. The others are done at the next start."""
        self._worker.shutdown(cancel_futures=True)
