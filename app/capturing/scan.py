"""From a rig to captures on disk. Frames are written while the rig moves on."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.acquisition.devices import ScanStoppedError
from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.rig import Rig, Stop
from phytoscan.acquisition.sequences import Taken, booth_sequence, turntable_sequence, usable_calibration
from phytoscan.app.capturing.plant_lists import check_ids
from phytoscan.app.capturing.writer import Destination
from phytoscan.core.capture import Capture, now, refuse_overwrite
from phytoscan.core.errors import DeviceError, InputError, PhytoscanError, describe
from phytoscan.core.formats.files import PathLike, safe_name

log = logging.getLogger(__name__)

BOOTH_STEPS = 5  # Convey, settle, photograph, write, send out.

Progress = Callable[[int, int, str], None]
OnFrame = Callable[[str, str, np.ndarray], None]


class BeltError(PhytoscanError):
    """A run ended early, and the message says which plant is where."""


@dataclass(frozen=True)
class _Watcher:
    progress: Progress | None
    on_frame: OnFrame | None

    def step(self, done: int, total: int, message: str) -> None:
        log.info("%s", message)
        self.show(done, total, message)

    def show(self, done: int, total: int, message: str) -> None:
        """A step too small for the log."""
        if self.progress:
            self.progress(done, total, message)

    def see(self, frames: Sequence[Taken]) -> None:
        if self.on_frame:
            for frame in frames:
                self.on_frame(frame.camera, frame.role, frame.shot.pixels)


class _Writer(ThreadPoolExecutor):
    """Writes one batch behind the scan. It never falls further behind, so memory stays flat."""

    def __init__(self) -> None:
        super().__init__(1, "capture writer")
        self._pending: Future[Any] | None = None

    def catch_up(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def write(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.catch_up()
        self._pending = self.submit(function, *arguments)


def _as_rig(rig: Rig | PathLike, replay: PathLike | None, changes: dict[str, Any]) -> tuple[Rig, bool]:
    """The rig, and whether connecting and closing it falls to us."""
    if not isinstance(rig, Rig):
        return open_rig(rig, replay, **changes), True
    if replay is not None or changes:
        raise InputError("an open rig takes no replay or settings: give them to open_rig")
    return rig, not rig.cameras.connected


def scan(
    rig: Rig | PathLike,
    plant: str | None,
    output: PathLike,
    *,
    replay: PathLike | None = None,
    progress: Progress | None = None,
    on_frame: OnFrame | None = None,
    stop: Stop | None = None,
    settings: dict[str, Any] | None = None,
) -> Capture:
    """Scan one plant into the new folder `output`. It appears whole, or an error names the cause.

        capture = scan("booth-sim", "plant 7", "captures/plant-7")

    - `rig`: a simulated rig's name, a rig file, or a connected `Rig`, which stays connected.
    - `replay`: a capture that takes the devices' place. `plant` may then be None, for the id that it holds.
    - `progress(done, total, message)` and `on_frame(camera, role, pixels)` are called in this thread.
    - `stop`: its `set`, from any thread, halts the rig, and this call raises `ScanStoppedError`.
    - `settings`: tables to lay over the rig file's, such as `{"scan": {"stops": 30}}`.
    """
    rig, owned = _as_rig(rig, replay, settings or {})
    if plant is None and rig.recording:
        plant = rig.recording.capture.plant
    (plant,) = check_ids([plant or ""])
    folder, watcher, stop = Path(output), _Watcher(progress, on_frame), stop or Stop()
    destination = Destination(rig, usable_calibration(rig))
    destination.check(folder)
    with rig if owned else nullcontext():
        if rig.scene:
            rig.scene.line_up([plant])
        run = _scan_on_table if rig.rig_kind.has_table else _scan_in_booth
        return run(rig, plant, folder, destination, watcher, stop)


def _scan_on_table(
    rig: Rig, plant: str, folder: Path, destination: Destination, watcher: _Watcher, stop: Stop
) -> Capture:
    total, angles = len(rig.angles), []
    # On a failure the rig halts first, then the batch under way ends, and only then is the folder deleted.
    with destination.begin(folder, plant, now()) as capture, _Writer() as writer, stop.guarding(rig):
        watcher.step(0, total, f"Scanning {plant}")
        for angle, frames in turntable_sequence(rig):
            writer.write(destination.add, capture, frames)
            angles.append(angle)
            watcher.see(frames)
            watcher.step(len(angles), total, f"Stop {len(angles)} of {total}, at {angle:.1f} degrees")
        rig.go_dark()
        writer.catch_up()
        return destination.finish(capture, rig.describe(), angles)


def _scan_in_booth(
    rig: Rig, plant: str, folder: Path, destination: Destination, watcher: _Watcher, stop: Stop
) -> Capture:
    with stop.guarding(rig):
        try:
            watcher.step(0, BOOTH_STEPS, f"Scanning {plant}")
            frames = booth_sequence(
                rig,
                on_arrival=lambda: watcher.show(1, BOOTH_STEPS, "Waiting for the plant to stand still"),
                on_still=lambda: watcher.show(2, BOOTH_STEPS, "Taking the pictures"),
            )
            watcher.see(frames)
            watcher.step(3, BOOTH_STEPS, f"Writing {len(frames)} pictures")
            rig.go_dark()
            rig.cameras.wait()
            capture = destination.save(folder, plant, now(), frames, rig.describe())
        except BaseException:
            if rig.conveyor:
                rig.conveyor.keep()
            raise
        watcher.show(4, BOOTH_STEPS, f"{plant} is leaving the booth")
        _dismiss(rig, plant)
    watcher.show(BOOTH_STEPS, BOOTH_STEPS, f"Recorded {plant}")
    return capture


def _dismiss(rig: Rig, plant: str) -> None:
    try:
        if rig.conveyor:
            rig.conveyor.dismiss()
    except (DeviceError, ScanStoppedError, KeyboardInterrupt) as error:
        raise BeltError(
            f"{plant} is recorded, but may still be in the booth: {str(error) or 'interrupted'}. "
            "Take it off the belt, or it will be scanned again under the next id"
        ) from error


def scan_list(
    rig: Rig | PathLike,
    plants: Sequence[str],
    folder: PathLike,
    *,
    progress: Progress | None = None,
    on_frame: OnFrame | None = None,
    on_capture: Callable[[Capture], None] | None = None,
    stop: Stop | None = None,
    settings: dict[str, Any] | None = None,
) -> list[Path]:
    """Scan the plants on a booth's belt, in order, each into a folder named after its id. See `scan`.

    The run ends at the first plant that cannot be recorded, since the belt's order is all that ties a plant to its
    id. `BeltError` then says where to go on from. `on_capture` is called in the writing thread.
    """
    rig, owned = _as_rig(rig, None, settings or {})
    if rig.conveyor is None:
        raise InputError(f"{rig.name}: a list needs a booth with a conveyor")
    folders = {plant: Path(folder, safe_name(plant)) for plant in check_ids(plants)}
    destination = Destination(rig, usable_calibration(rig))
    for path in folders.values():
        try:
            refuse_overwrite(path)
        except InputError as error:
            raise InputError(f"{error}. To go on with a list, name its next plant with --from") from error
    destination.check(next(iter(folders.values())))
    ids = list(folders)
    log.info("The list has %d plants. The first is %s, and the last %s.", len(ids), ids[0], ids[-1])
    run = _ListRun(rig, folders, destination, _Watcher(progress, on_frame), on_capture)
    with rig if owned else nullcontext():
        if rig.scene:
            rig.scene.line_up(ids)
        run.scan(stop or Stop())
    return list(folders.values())


@dataclass
class _ListRun:
    rig: Rig
    folders: dict[str, Path]
    destination: Destination
    watcher: _Watcher
    on_capture: Callable[[Capture], None] | None
    photographed: int = 0
    saved: int = 0

    def scan(self, stop: Stop) -> None:
        plants = list(self.folders)
        try:
            # Leaving the writer waits for its capture, so one that was photographed survives whatever ends the run.
            with _Writer() as writer, stop.guarding(self.rig):
                for plant in plants:
                    self._photograph(plant, writer)
                self.rig.go_dark()
                writer.catch_up()
                _dismiss(self.rig, plants[-1])
        except BeltError:
            raise
        except (PhytoscanError, OSError, KeyboardInterrupt) as error:
            if self.rig.conveyor:
                self.rig.conveyor.keep()  # The operator is told to put the belt right.
            kind = ScanStoppedError if isinstance(error, ScanStoppedError) else BeltError
            raise kind(f"{describe(error) or 'interrupted'}. {self._whereabouts(plants)}") from error
        self.watcher.step(len(plants), len(plants), f"Recorded {len(plants)} plants")

    def _photograph(self, plant: str, writer: _Writer) -> None:
        total = len(self.folders)
        self.watcher.step(self.photographed, total, f"Scanning {plant} ({self.photographed + 1} of {total})")
        self.destination.check(self.folders[plant])
        frames = booth_sequence(self.rig)
        writer.write(self._save, plant, now(), frames, self.rig.describe())
        self.photographed += 1
        self.watcher.see(frames)

    def _save(self, plant: str, time: str, frames: list[Taken], devices: dict[str, Any]) -> None:
        capture = self.destination.save(self.folders[plant], plant, time, frames, devices)
        self.saved += 1
        if self.on_capture:
            self.on_capture(capture)

    def _whereabouts(self, plants: list[str]) -> str:
        done = f"{self.saved} of {len(plants)} plants are recorded"
        if self.saved == len(plants):
            return f"{done}. Take {plants[-1]} off the belt"
        following = plants[self.saved]
        return f"{done}. See that {following} is the plant in the booth, then go on with --from {following}"
