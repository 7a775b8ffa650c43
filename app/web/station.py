"""The operator's station: a page that drives a rig and shows each plant's result."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.acquisition.devices import ScanStoppedError
from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.rig import Rig, Stop
from phytoscan.app.batch.ledger import REPORT, THUMBNAIL, Result, plant_folder
from phytoscan.app.batch.plan import Planner, find_captures
from phytoscan.app.batch.runner import Runner, open_runner
from phytoscan.app.capturing.scan import BeltError, scan
from phytoscan.app.web.pages import render_page
from phytoscan.app.web.report import CHARTED
from phytoscan.app.web.server import HTML, JPEG, Reply, Site, json_reply
from phytoscan.app.web.tiles import shrink
from phytoscan.core.errors import InputError, PhytoscanError, describe
from phytoscan.core.formats.files import PathLike, safe_name
from phytoscan.core.formats.images import as_rgb8, encode_image

log = logging.getLogger(__name__)

HISTORY = 12


class Station(Site):
    """Scans one plant at a time, and processes finished captures while the next is scanned. See `open_station`."""

    def __init__(self, connect: Callable[[], Rig], title: str, captures: Path, runner: Runner, port: int) -> None:
        self.title, self.captures, self.runner = title, captures, runner
        self._connect = connect
        self._rig: Rig | None = None
        self._devices = ExitStack()
        self._scanner, self._processor = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        self._stop: Stop | None = None
        self._closing = False
        self._state: dict[str, Any] = {"progress": 0, "message": "Ready.", "error": ""}
        self._tiles: dict[str, tuple[int, np.ndarray]] = {}
        self._frames = count()
        self._history: deque[dict[str, Any]] = deque(maxlen=HISTORY)
        super().__init__(port)

    def connect(self) -> Rig:
        """The rig, connected anew if a failure closed it."""
        if self._rig is None:
            self._rig = self._devices.enter_context(self._connect())
        return self._rig

    def _disconnect(self) -> None:
        self._rig = None
        self._devices.close()

    def start_scan(self, plant: str) -> None:
        """Begin a scan and return at once."""
        if not plant:
            raise InputError("Type or scan a plant id first.")
        with self._lock:
            if self._stop is not None or self._closing:
                raise InputError("A scan is under way. Wait for it, or press Stop.")
            self._stop = Stop()
            self._state |= {"progress": 0, "message": f"Scanning {plant}", "error": ""}
            self._tiles = {}
            self._scanner.submit(self._scan, plant, self._stop)

    def stop_scan(self) -> None:
        """Halt the motor and the light at once. The unfinished capture is discarded."""
        if stop := self._stop:
            stop.set()

    def _scan(self, plant: str, stop: Stop) -> None:
        def progress(done: int, total: int, message: str) -> None:
            self._state |= {"progress": done / max(total, 1), "message": f"{plant}: {message}"}

        def show(camera: str, role: str, pixels: np.ndarray) -> None:
            self._tiles[camera] = next(self._frames), shrink(pixels)

        folder = self.captures / f"{safe_name(plant)}-{datetime.now():%Y%m%d-%H%M%S-%f}"[:-3]
        try:
            scan(self.connect(), plant, folder, progress=progress, on_frame=show, stop=stop)
            self._state |= {"progress": 1, "message": f"{plant} is scanned. Ready for the next plant."}
        except ScanStoppedError:
            self._state |= {"progress": 0, "message": f"Stopped. Nothing was saved for {plant}."}
        except BeltError as error:
            self._state |= {"progress": 1, "message": "Ready.", "error": str(error)}
            self._disconnect()
        except Exception as error:
            log.warning("%s: %s", plant, describe(error), exc_info=not isinstance(error, PhytoscanError | OSError))
            self._state |= {"progress": 0, "message": "Ready.", "error": f"{plant} was not scanned: {describe(error)}"}
            self._disconnect()
        finally:
            if folder.exists():
                entry = {"plant": plant, "status": "processing", "message": "", "traits": []}
                self._history.appendleft(entry)
                self._processor.submit(self._process, folder, entry)
            self._stop = None

    def catch_up(self) -> None:
        """Process the captures that the station had not got to when it was last closed."""
        done = {result.capture for result in self.runner.ledger.earlier.values() if result.status != "failed"}
        found = find_captures([self.captures], self.runner.planner.output, whole_only=True)
        for folder in found:
            if str(folder) not in done:
                self._processor.submit(self._process, folder, {})

    def _process(self, folder: Path, entry: dict[str, Any]) -> None:
        try:
            entry |= _describe(self.runner.update([folder])[0])
        except Exception as error:
            entry |= {"status": "failed", "message": f"The capture is saved, but not processed: {describe(error)}"}

    def get(self, path: str) -> Reply | None:
        tiles = sorted(self._tiles.copy().items())
        match path.split("/")[1:]:
            case [""]:
                return Reply(render_page("station.html", title=self.title, token=self.token).encode())
            case ["state"]:
                shown = [{"name": name, "version": version} for name, (version, _) in tiles]
                now = {"scanning": self._stop is not None, "tiles": shown, "history": list(self._history)}
                return json_reply(self._state | now)
            case ["tiles", index] if 0 <= int(index) < len(tiles):
                return Reply(encode_image(as_rgb8(tiles[int(index)][1][1]), ".jpg"), JPEG)
            case ["plants", key, name] if key in self.runner.ledger.current and name in (REPORT, THUMBNAIL):
                file = plant_folder(self.runner.planner.output, key) / name
                return Reply(file.read_bytes(), HTML if name == REPORT else JPEG) if file.exists() else None
        return None

    def post(self, path: str, data: dict[str, Any]) -> Reply | None:
        if path == "/scan":
            self.start_scan(str(data.get("plant", "")).strip())
        elif path == "/stop":
            self.stop_scan()
        else:
            return None
        return json_reply({})

    def server_close(self) -> None:
        super().server_close()
        with self._lock:
            self._closing = True
        self.stop_scan()
        self._scanner.shutdown()
        self._disconnect()
        self._processor.shutdown(cancel_futures=True)


def _describe(result: Result) -> dict[str, Any]:
    values = {trait: result.headline[trait] for trait in CHARTED if trait in result.headline}
    traits = [
        f"{trait.replace('_', ' ')}: {round(value, 1 if value < 100 else 0):g} {unit.removesuffix('count')}"
        for trait, (value, unit, _) in values.items()
    ]
    shown = {"status": result.status, "message": result.message, "points": result.points}
    return shown | {"folder": f"plants/{result.key}", "traits": traits}


@contextmanager
def open_station(
    rig: PathLike,
    output: PathLike,
    *,
    model: PathLike | None = None,
    kind: str | None = None,
    port: int = 0,
    **overrides: Any,
) -> Iterator[Station]:
    """Connect a rig and serve its page at `station.url`, on the loopback address, until the block ends.

    Captures go to `output/captures` and results to `output/results`, as `run` would write them. `overrides` replace
    tables of the rig file, as in `open_rig`.
    """
    folder = Path(output).resolve()
    with (
        open_runner(Planner(folder / "results", model, kind), jobs=1) as runner,
        Station(lambda: open_rig(rig, **overrides), Path(rig).name, folder / "captures", runner, port) as station,
    ):
        station.connect()
        station.catch_up()
        yield station
