"""A rig: its devices, connected and stopped together, and the steps that every routine on it is made of."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from phytoscan.acquisition.devices import (
    CameraArray,
    Conveyor,
    Device,
    FrameError,
    FrameSet,
    Light,
    Projector,
    ScanStoppedError,
    Shot,
    Turntable,
)
from phytoscan.acquisition.rig_file import ScanSettings
from phytoscan.acquisition.stacks import take_stack
from phytoscan.core.calibration import Calibration
from phytoscan.core.errors import DeviceError, InputError, PhytoscanError
from phytoscan.core.formats.images import as_grey
from phytoscan.core.patterns.sequence import PatternSequence
from phytoscan.core.rigs import RigKind, find_rig

if TYPE_CHECKING:
    from phytoscan.acquisition.replay import Recording
    from phytoscan.acquisition.simulated.scene import Scene

log = logging.getLogger(__name__)

SWAY_S, LAMPS_S = 2.0, 0.2  # Waits on a real rig, unless its file gives others.


def connect_each(devices: Sequence[Device], seconds: float) -> dict[Device, BaseException]:
    """Connect all devices at once, and return the error of each that failed or took longer than `seconds`."""
    outcomes: dict[Device, BaseException | None] = {}
    given_up, turn = threading.Event(), threading.Lock()

    def connect(device: Device) -> None:
        outcome = None
        try:
            device.connect()
        except Exception as error:
            outcome = error
        with turn:
            too_late = given_up.is_set()
            if not too_late:
                outcomes[device] = outcome
        if too_late:
            with suppress(PhytoscanError):
                device.close()

    threads = [threading.Thread(target=connect, args=[device], daemon=True) for device in devices]
    deadline = time.monotonic() + seconds
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
    finally:
        with turn:
            given_up.set()
    errors = {d: outcomes.get(d, DeviceError(f"{d.name}: did not connect within {seconds:g} s")) for d in devices}
    return {device: error for device, error in errors.items() if error}


@dataclass(eq=False)
class Rig:
    """`with rig:` connects every device, and any way out of the block stops and releases them.

    `calibration` is None until the file that the rig file names exists. `scene` is set on a simulated rig, and
    `recording` on a replayed one.
    """

    name: str
    kind: str
    cameras: CameraArray
    settings: ScanSettings = field(default_factory=ScanSettings)
    projector: Projector | None = None
    turntable: Turntable | None = None
    conveyor: Conveyor | None = None
    light: Light | None = None
    patterns: PatternSequence | None = None
    angles: tuple[float, ...] = ()
    calibration: Calibration | None = None
    calibration_file: Path | None = None
    scene: "Scene | None" = None
    recording: "Recording | None" = None
    retaken: int = field(default=0, init=False)
    _homed: bool = field(default=False, init=False)
    _adapted: bool = field(default=False, init=False)

    @property
    def rig_kind(self) -> RigKind:
        return find_rig(self.kind)

    @property
    def devices(self) -> dict[str, Device]:
        """By role, with those that move first."""
        roles = ("turntable", "conveyor", "light", "projector", "cameras")
        return {role: getattr(self, role) for role in roles if getattr(self, role)}

    def connect(self) -> None:
        """Connect every device, or none: one `DeviceError` names all that failed."""
        try:
            errors = connect_each(list(self.devices.values()), self.settings.connect_s).values()
            for error in errors:
                if not isinstance(error, PhytoscanError):
                    raise error
            if errors:
                raise DeviceError(f"{self.name}: {'; '.join(dict.fromkeys(map(str, errors)))}")
        except BaseException:
            self.close()
            raise

    def _each(self, action: Callable[[Device], None]) -> None:
        """One device's failure, or a second Ctrl-C, must not leave the others running."""
        interrupted = False
        for device in self.devices.values():
            try:
                if device.connected:
                    action(device)
            except KeyboardInterrupt:
                interrupted = True
            except Exception as error:
                log.warning("Could not stop a device: %s", error)
        if interrupted:
            raise KeyboardInterrupt

    def halt(self) -> None:
        """Stop the motors and put the lights out, from any thread. `resume` undoes it."""
        for device in self.devices.values():
            device.halted.set()
        self._each(lambda device: device.halt())

    def resume(self) -> None:
        self._homed = False
        for device in self.devices.values():
            if not device.connected:
                raise DeviceError(f"{self.name}: not connected; use it in a with block")
            device.resume()

    def close(self) -> None:
        try:
            self.halt()
        finally:
            self._each(lambda device: device.close())

    def __enter__(self) -> Self:
        self.connect()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def describe(self) -> dict[str, Any]:
        return {role: device.describe() for role, device in self.devices.items()}

    def _pause(self, seconds: float | None, usual: float) -> None:
        real = not (self.scene or self.recording)
        self.cameras.wait(usual * real if seconds is None else seconds)

    def settle(self) -> None:
        """Wait for the plant to stop swaying."""
        self._pause(self.settings.settle_s, SWAY_S)

    def turn_to(self, degrees: float) -> float:
        """Turn the table, homing it first if need be, and let it settle. Returns the angle as the steps give it."""
        if self.turntable is None:
            raise InputError(f"{self.name}: it has no turntable")
        if not self._homed:
            self.turntable.home()
            self._homed = True
        self.turntable.move_to(degrees)
        self.settle()
        return self.turntable.angle()

    def go_dark(self) -> None:
        if self.light:
            self.light.switch(False)
        if self.projector:
            self.projector.flood(False)

    def _retaking(self, take: Callable[[], list[FrameSet]]) -> list[FrameSet]:
        for tries in range(1, self.settings.retakes + 2):
            try:
                return take()
            except FrameError as error:
                if tries > self.settings.retakes:
                    raise DeviceError(f"{error} (tried {tries} times)" if tries > 1 else str(error)) from error
                self.retaken += 1
                log.info("Taking the set again: %s", error)
        raise AssertionError

    def expose(self, count: int = 1) -> list[FrameSet]:
        """One try at a set, or at the `count` sets that a projector which paces the camera has cued."""
        if self.projector and self.projector.paces_camera:
            return self.cameras.burst(count, self.projector.play)
        if self.light and not self.light.is_on():
            self.light.switch(True)
            self._pause(self.settings.light_s, LAMPS_S)
        shots = self.cameras.grab()
        if self.light and not self.light.is_on():
            raise FrameError("light: it went out during the exposure")
        return [shots]

    def _adapt(self) -> None:
        if self.projector and not self._adapted:
            self.cameras.adapt(self.projector.flood)
            self._adapted = True

    def take_colour(self) -> FrameSet:
        """One picture from each camera, under the lamps or the projector's white. A spoilt set is taken again."""
        self._adapt()
        if self.projector:
            self.projector.flood(True)
        return self._retaking(self.expose)[0]

    def _take_frames(self, projector: Projector, indices: Sequence[int]) -> dict[int, FrameSet]:
        sets: list[FrameSet] = []
        while left := indices[len(sets) :]:
            if projector.paces_camera:
                count = projector.cue(left)
            else:
                count = 1
                projector.show(left[0])
            sets += self._retaking(partial(self.expose, count))
        return {
            at: {name: _grey(shot) for name, shot in shots.items()} for at, shots in zip(indices, sets, strict=True)
        }

    def take_patterns(self, sequence: PatternSequence | None = None) -> dict[str, list[Shot]]:
        """Each camera's frames of a sequence, by default the rig's. A black, repeated or late one is taken again."""
        sequence = sequence or self.patterns
        if self.projector is None or sequence is None:
            raise InputError(f"{self.name}: it has no projector")
        self._adapt()
        self.projector.load(sequence)
        sets, retaken = take_stack(partial(self._take_frames, self.projector), sequence, self.settings.retakes)
        self.retaken += retaken
        return {name: [sets[index][name] for index in range(len(sequence))] for name in self.cameras.names}


def _grey(shot: Shot) -> Shot:
    """Decoding needs no colour, which would treble the size of a capture."""
    return shot if shot.stored else replace(shot, image=as_grey(shot.image))


class Stop:
    """An operator's stop button. `set`, from any thread, halts the rig of the scan that was given this object."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._pressed = False
        self._rig: Rig | None = None

    def set(self) -> None:
        with self._turn:
            self._pressed = True
            if self._rig:
                self._rig.halt()

    def is_set(self) -> bool:
        return self._pressed

    @contextmanager
    def guarding(self, rig: Rig) -> Iterator[None]:
        """Ready a connected rig for a scan. If the block ends badly, the rig is halted."""
        try:
            with self._turn:
                if self._pressed:
                    raise ScanStoppedError("the scan was stopped")
                rig.resume()
                self._rig = rig
            yield
        except BaseException as error:
            rig.halt()
            if self._pressed and isinstance(error, DeviceError):
                raise ScanStoppedError("the scan was stopped") from error
            raise
        finally:
            with self._turn:
                self._rig = None
