"""The station's work at the rig: one pot after another, for as long as nothing is in doubt."""

import logging
import secrets
import shutil
import threading
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.acquisition.devices import ScanStoppedError
from phytoscan.acquisition.rig import Rig, Stop
from phytoscan.app.capturing.scan import scan
from phytoscan.app.web.lineup import Doubt, Lineup, Pot
from phytoscan.app.web.logbook import Logbook, Scan
from phytoscan.app.web.server import Changes
from phytoscan.app.web.tiles import as_shown, shrink
from phytoscan.core.errors import DeviceError, PhytoscanError, describe
from phytoscan.core.formats.files import parsing, read_json, write_json

log = logging.getLogger(__name__)

REMEMBERED_READS = 100  # A page sends a read again when it gets no reply, so each is known by its own number.


class Scanner:
    """Scans the pots of a `Lineup` in a thread of its own. All of its state is guarded by `changes`.

    The queue is kept in the file `memory`, with an `identity` by which a page knows its station after a restart.
    """

    def __init__(
        self, rig: Rig, logbook: Logbook, memory: Path, changes: Changes, expected: Collection[str] | None
    ) -> None:
        self.rig, self._logbook, self._memory, self._changes = rig, logbook, memory, changes
        self.tiles: dict[str, tuple[int, np.ndarray]] = {}
        self._frames, self._pictured = count(), ""
        self._message, self._error, self._progress = "Ready.", "", 0.0
        self._stop = Stop()
        self._thread = threading.Thread(target=self._work, name="station's rig", daemon=True)
        kept = read_json(memory) if memory.exists() else {}
        with parsing(memory, "queue of a station"):
            self.identity = str(kept.get("identity") or secrets.token_hex(8))
            self._reads = deque(map(str, kept.get("reads", ())), REMEMBERED_READS)
            pots = [Pot(**pot) for pot in kept.get("pots", ())]
        # A station that was killed just after a scan still lists that pot.
        pots = [pot for pot in pots if not (logbook.captures / pot.name).exists()]
        self._lineup = Lineup(rig.conveyor is not None, expected, pots)
        self._lineup.hold("restarted")

    def start(self) -> None:
        with self._changes:
            self._remember()
        self._thread.start()

    def close(self) -> None:
        self._changes.close()
        self.stop()
        if self._thread.is_alive():
            self._thread.join()

    def _remember(self) -> None:
        pots = [asdict(pot) for pot in self._lineup.pots]
        try:
            write_json(self._memory, {"identity": self.identity, "pots": pots, "reads": list(self._reads)})
        except OSError as error:
            self._error = f"The queue cannot be saved, and would not outlast a restart: {describe(error)}"
        self._changes.announce()

    def read(self, plant: str, number: str = "", renames: str | None = None) -> None:
        """Take an id: that of the next pot, or else the new one for the scan that it `renames`."""
        with self._changes:
            self._changes.check_open()
            if not plant or (number and number in self._reads):
                return
            self._reads.append(number)
            if renames:
                old = self._logbook.saved(renames)
                self._lineup.propose_id(plant, old.plant if old else renames, renames)
            else:
                self._lineup.read(plant, self._logbook.scanned_today())
            self._remember()

    def answer(self, action: str, name: str) -> None:
        """Take one of the choices of the question that the page shows."""
        with self._changes:
            self._changes.check_open()
            pot = self._lineup.answer(action, name)
            if not self._lineup.scanning:
                self._message, self._error = "Ready.", ""
            self._remember()
        if action == "rename" and pot.renames:
            self._logbook.rename(pot.renames, pot.plant, pot.name)

    def remove(self, name: str) -> None:
        with self._changes:
            self._changes.check_open()
            self._lineup.remove(name)
            self._remember()

    def forget_refusals(self) -> None:
        with self._changes:
            self._lineup.refused.clear()
            self._changes.announce()

    def stop(self, seen: str | None = None) -> None:
        """Halt the motor and the light at once, and discard the scan under way.

        `seen` names the scan that the operator's page showed as under way. If that has just ended, it is set aside.
        """
        self._stop.set()  # Before the lock, whose holder may be waiting for the disk.
        with self._changes:
            if not self._lineup.scanning:
                self._lineup.hold("interrupted")
            elif not self._stop.is_set():
                self._stop.set()  # The next pot's scan began in between.
            ended = self._logbook.saved(seen or "")
            if not ended and not self._lineup.pots:
                self._lineup.notice = "Nothing is being scanned. To withdraw a finished scan, set it aside."
            self._changes.announce()
        if ended:
            self._logbook.set_aside(ended.name)
            with self._changes:
                self._lineup.notice = f"{ended.plant} had just been scanned, and is set aside."
                self._changes.announce()

    def state(self) -> dict[str, Any]:
        """What the page shows."""
        with self._changes:
            lineup, question = self._lineup, self._lineup.question()
            return {
                "identity": self.identity,
                "scanning": lineup.pots[0].name if lineup.scanning else None,
                "message": self._message,
                "error": self._error,
                "progress": self._progress,
                "notice": lineup.notice,
                "refused": list(lineup.refused),
                "queue": [{"plant": pot.plant, "name": pot.name, "doubt": pot.doubt} for pot in lineup.pots],
                "question": question and {"text": question.text, "choices": [c._asdict() for c in question.choices]},
                "pictured": self._pictured,
                "tiles": [{"name": name, "version": version} for name, (version, _) in sorted(self.tiles.items())],
            }

    def _work(self) -> None:
        while True:
            with self._changes:
                self._changes.wait_for(lambda: self._changes.closed or self._lineup.next_pot())
                if self._changes.closed:
                    return
                pot, self._lineup.scanning = self._lineup.pots[0], True
                self._stop = Stop()
                self._message, self._error, self._progress = f"Scanning {pot.plant}", "", 0.0
                self._changes.announce()
            doubt, failure = None, None
            try:
                self.rig.connect()
                if not (doubt := self._check_booth(pot)):
                    self._scan(pot)
            except Exception as error:
                failure = error
            self._finish(pot, doubt, failure)

    def _check_booth(self, pot: Pot) -> Doubt | None:
        """Whether the belt's sensor contradicts what is believed of the pot."""
        if self.rig.conveyor is None:
            return None
        occupied = self.rig.conveyor.occupied()
        if occupied != pot.in_booth:
            return "occupied" if occupied else "gone"
        self.rig.conveyor.confirm()
        return None

    def _scan(self, pot: Pot) -> None:
        def progress(done: int, total: int, message: str) -> None:
            with self._changes:
                # The step under way counts as half done.
                self._progress = min(1.0, (done + 0.5) / max(total, 1))
                self._message = message if pot.plant in message else f"{pot.plant}: {message}"
                self._changes.announce()

        def show(camera: str, role: str, pixels: np.ndarray) -> None:
            if role == "pattern":
                return
            picture = as_shown(shrink(pixels))
            with self._changes:
                self.tiles[camera] = next(self._frames), picture
                self._pictured = pot.plant
                if not pot.in_booth:
                    pot.in_booth = True
                    self._remember()

        try:
            scan(
                self.rig,
                pot.plant,
                self._logbook.captures / pot.name,
                progress=progress,
                on_frame=show,
                stop=self._stop,
            )
        except Exception:
            # The booth held no other pot when this scan began, so a pot that is there now is this one.
            with suppress(DeviceError):
                pot.in_booth |= self.rig.conveyor is not None and self.rig.conveyor.occupied()
            raise

    def _has_left(self, pot: Pot) -> bool:
        with suppress(DeviceError):
            return pot.in_booth and self.rig.conveyor is not None and not self.rig.conveyor.occupied()
        return False

    def _finish(self, pot: Pot, doubt: Doubt | None, failure: Exception | None) -> None:
        folder, has_left = self._logbook.captures / pot.name, failure is not None and self._has_left(pot)
        ended = datetime.now().astimezone().isoformat()
        if failure and not isinstance(failure, ScanStoppedError) and not self._stop.is_set():
            log.warning("%s: %s", pot.plant, describe(failure), exc_info=_is_our_fault(failure) and failure)
            self.rig.close()  # The next scan connects it anew, which gets over a replugged cable.
        with self._changes:
            self._lineup.scanning, self._message, self._progress = False, "Ready.", 0.0
            if doubt:
                pot.doubt = doubt
            elif self._stop.is_set():
                shutil.rmtree(folder, ignore_errors=True)
                pot.doubt = "gone" if has_left or (self._lineup.belt and failure is None) else "interrupted"
                self._message = f"Stopped. Nothing was saved for {pot.plant}."
                self._logbook.add(Scan(pot.name, pot.plant, ended, "stopped", "Nothing was saved."))
            elif folder.exists():
                self._lineup.pots.remove(pot)
                self._message, self._progress = f"{pot.plant} is scanned. Ready for the next plant.", 1.0
                self._logbook.add(Scan(pot.name, pot.plant, ended, "processing"))
                if failure:
                    self._error = describe(failure)
                    self._lineup.hold("interrupted")
            else:
                cause = describe(failure).removesuffix(".") if failure else "its capture is gone"
                pot.doubt = "gone" if has_left else "interrupted"
                self._message = "The rig is waiting."
                self._error = f"{pot.plant} was not scanned: {cause}. {_advice(failure)}"
                self._logbook.add(Scan(pot.name, pot.plant, ended, "failed", f"Not scanned: {cause}."))
            self._remember()


def _is_our_fault(error: Exception) -> bool:
    return not isinstance(error, PhytoscanError | OSError)


def _advice(failure: Exception | None) -> str:
    remedy = "Check that device, its cable and its power" if isinstance(failure, DeviceError) else "Put that right"
    return f"{remedy}, then answer below."
