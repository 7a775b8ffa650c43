"""The operator's station: a page that drives a rig and shows each plant's result."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.rig import Rig
from phytoscan.acquisition.sequences import usable_calibration
from phytoscan.app.batch.plan import Planner
from phytoscan.app.batch.runner import open_runner
from phytoscan.app.capturing.plant_lists import read_plant_list
from phytoscan.app.web.logbook import Logbook
from phytoscan.app.web.pages import render_page
from phytoscan.app.web.results import ResultPages
from phytoscan.app.web.scanner import Scanner
from phytoscan.app.web.server import JPEG, Changes, Reply, Site, json_reply
from phytoscan.core.errors import InputError, PhytoscanError
from phytoscan.core.formats.files import PathLike, read_json, write_json
from phytoscan.core.formats.images import encode_image
from phytoscan.core.formats.outputs import check_outputs, json_with

# A request for news is answered after this long even if there is none, so that a dead connection shows.
LONGEST_WAIT_S = 10.0


class Station(Site):
    """Serves the operator's page and the day's results. See `open_station`."""

    def __init__(self, scanner: Scanner, logbook: Logbook, changes: Changes, port: int) -> None:
        super().__init__(port)
        self.scanner, self.logbook, self.changes = scanner, logbook, changes
        self._results = ResultPages(logbook.results, self.token, logbook.correct)

    def _state(self, known: int | None = None) -> Reply:
        """What the page shows, as soon as that differs from the version that it has."""
        with self.changes:
            self.changes.wait_for(lambda: self.changes.version != known or self.changes.closed, LONGEST_WAIT_S)
            self.changes.check_open()
            versions = {"version": self.changes.version, "scans": self.logbook.version, "token": self.token}
            return json_reply(self.scanner.state() | versions)

    def get(self, path: list[str]) -> Reply | None:
        match path:
            case [""]:
                title = Path(self.scanner.rig.name).name
                return Reply(render_page("station.html", title=title, identity=self.scanner.identity).encode())
            case ["state"]:
                return self._state()
            case ["state", known]:
                return self._state(int(known))
            case ["scans"]:
                return json_reply(self.logbook.cards())
            case ["tiles", index]:
                tiles = sorted(self.scanner.tiles.copy().items())
                if 0 <= int(index) < len(tiles):
                    return Reply(encode_image(tiles[int(index)][1][1], ".jpg"), JPEG)
            case ["results", *within]:
                return self._results.get(within)
        return None

    def post(self, path: list[str], data: dict[str, Any]) -> Reply | None:
        name = str(data.get("name") or "")
        match path:
            case ["scan"]:
                self.scanner.read(str(data.get("plant", "")).strip(), str(data.get("number", "")), renames=name)
            case ["stop"]:
                self.scanner.stop(seen=name)
            case ["answer"]:
                self.scanner.answer(str(data.get("action")), name)
            case ["remove"]:
                self.scanner.remove(name)
            case ["forget-refusals"]:
                self.scanner.forget_refusals()
            case ["set-aside"]:
                self.logbook.set_aside(name)
            case ["put-back"]:
                self.logbook.put_back(name)
            case ["results", *within]:
                return self._results.post(within, data)
            case _:
                return None
        return self._state()


@contextmanager
def open_station(
    rig: Rig | PathLike,
    output: PathLike,
    *,
    model: PathLike | None = None,
    kind: str | None = None,
    plants: Collection[str] | PathLike | None = None,
    port: int = 0,
    **overrides: Any,
) -> Iterator[Station]:
    """Connect a rig and serve its page at `station.url`, on the loopback address, until the block ends.

    Captures go to `output/captures` and results to `output/results`, as `run` would write them. `plants` are the ids
    to expect, or a file that lists them: any other is asked about. Port 0 is the one that this folder last had if that
    is free, so that an open page finds its station again. `overrides` replace tables of the rig file, as in `open_rig`.
    """
    folder = Path(output).resolve()
    queue, address = folder / "station" / "queue.json", folder / "station" / "address.json"
    check_outputs(side={queue: json_with("identity", "pots"), address: json_with("port")}, folders=[output])
    if not isinstance(rig, Rig):
        rig = open_rig(rig, **overrides)
    elif overrides:
        raise InputError("an open rig takes no settings: give them to open_rig")
    usable_calibration(rig)
    listed = read_plant_list(plants) if isinstance(plants, str | os.PathLike) else plants
    changes = Changes()
    with ExitStack() as stack:
        runner = stack.enter_context(open_runner(Planner(folder / "results", model, kind), jobs=1))
        logbook = Logbook(folder, runner, changes.announce)
        stack.callback(logbook.close)
        scanner = Scanner(stack.enter_context(rig), logbook, queue, changes, None if listed is None else set(listed))
        station = None
        if not port and address.exists():
            with suppress(PhytoscanError):
                station = Station(scanner, logbook, changes, read_json(address)["port"])
        station = station or Station(scanner, logbook, changes, port)
        stack.callback(station.server_close)
        write_json(address, {"port": station.server_port})
        logbook.catch_up()
        stack.enter_context(station)
        stack.callback(scanner.close)
        scanner.start()
        yield station
