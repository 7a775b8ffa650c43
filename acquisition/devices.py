"""The device interfaces. Real, simulated and replayed back ends fill in the same narrow hooks."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phytoscan.core.capture import Role, Stored
from phytoscan.core.errors import DeviceError, PhytoscanError
from phytoscan.core.formats.images import demosaic

if TYPE_CHECKING:
    from phytoscan.core.patterns.sequence import PatternSequence


class FrameError(DeviceError):
    """A set of frames is incomplete or cannot be shown to belong together. Taking it again may work."""


class PositionLostError(DeviceError):
    """The table or the belt is no longer known to be where it was sent."""


class ScanStoppedError(PhytoscanError):
    """The operator stopped the rig."""


@dataclass(frozen=True, eq=False)
class Shot:
    """One camera's frame: `image` is (h, w) or RGB (h, w, 3), or the sensor's mosaic when `bayer` is set.

    `info` holds what the camera said of it. A replayed frame has its file in `stored`, and its `role` is "mask" if
    the recording holds no picture from that camera.
    """

    image: np.ndarray
    bayer: str | None = None
    info: dict[str, Any] = field(default_factory=dict)
    role: Role = "colour"
    stored: Stored | None = None

    @property
    def pixels(self) -> np.ndarray:
        """The picture, demosaiced if need be."""
        return demosaic(self.image, self.bayer) if self.bayer else self.image


FrameSet = dict[str, Shot]
"""The frames of one trigger, by camera name."""


class Device(ABC):  # noqa: B024
    """Something to connect to. Connecting or closing twice is safe, and `with device:` does both."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.connected = False
        self.halted = threading.Event()
        self._lifecycle = threading.Lock()

    def connect(self) -> None:
        """Open and configure the device, or raise `DeviceError` and hold nothing."""
        with self._lifecycle:
            if not self.connected:
                self.halted.clear()
                try:
                    self._connect()
                except BaseException:
                    self._release()
                    raise
                self.connected = True

    def halt(self) -> None:
        """Stop moving and go dark, from any thread. Until `resume`, further commands raise `ScanStoppedError`."""
        self.halted.set()
        if self.connected:
            self._halt()

    def resume(self) -> None:
        self.halted.clear()

    def close(self) -> None:
        """Halt the device and release it."""
        with self._lifecycle:
            if self.connected:
                try:
                    self.halt()
                finally:
                    self.connected = False
                    self._release()

    def describe(self) -> dict[str, Any]:
        """The settings that the device reports, as plain data for `capture.json`."""
        return {}

    def wait(self, seconds: float = 0.0) -> None:
        """Sleep, unless the device is closed or gets halted."""
        if not self.connected:
            raise DeviceError(f"{self.name}: not connected")
        if self.halted.wait(seconds):
            raise ScanStoppedError("the scan was stopped")

    def _connect(self) -> None:  # noqa: B027
        pass

    def _halt(self) -> None:  # noqa: B027
        pass

    def _release(self) -> None:  # noqa: B027
        """Let go of whatever is held, even after half a `_connect`."""

    def __enter__(self) -> Self:
        self.connect()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class CameraArray(Device):
    """One camera or many, exposed together. `names` are their names in the calibration."""

    names: tuple[str, ...]

    @abstractmethod
    def grab(self) -> FrameSet:
        """One frame from every camera, exposed together after this call began, or `FrameError`."""

    def burst(self, count: int, start: Callable[[], None]) -> list[FrameSet]:
        """The sets of `count` pulses that `start` sets off on the trigger line."""
        raise DeviceError(f"{self.name}: cannot follow a trigger line")

    def adapt(self, flood: Callable[[bool], None]) -> None:
        """Learn how long a change of light takes to reach the frames. `flood(on)` switches the light."""


class Projector(Device):
    """Shows patterns pixel for pixel. `size` is (columns, rows).

    When `paces_camera` is set nothing is lit until `play`, which also triggers the camera.
    """

    size: tuple[int, int]
    paces_camera = False

    @abstractmethod
    def load(self, patterns: "PatternSequence") -> None:
        """Choose the sequence that `show` counts in."""

    @abstractmethod
    def show(self, index: int) -> None:
        """Show one pattern, and return once it is lit."""

    @abstractmethod
    def flood(self, on: bool) -> None:
        """Show all white or all black."""

    def cue(self, indices: Sequence[int]) -> int:
        """Choose the patterns that `play` shows. Returns how many, from the first, fit in one run."""
        raise DeviceError(f"{self.name}: cannot trigger a camera")

    def play(self) -> None:
        """Show once what `cue`, `show` or `flood` chose, with a trigger pulse for each picture."""
        raise DeviceError(f"{self.name}: cannot trigger a camera")


class Turntable(Device):
    """A table that turns to absolute angles, in degrees."""

    @abstractmethod
    def home(self) -> None:
        """Define zero: at the home switch if there is one, else where the table stands."""

    @abstractmethod
    def move_to(self, degrees: float) -> None:
        """Turn, and return once the table stands still there."""

    @abstractmethod
    def angle(self) -> float:
        """Ask the controller where the table stands, or raise `PositionLostError`."""


class Conveyor(Device):
    """A belt with a sensor in the booth. A plant that covers the sensor is one that has yet to be recorded."""

    @abstractmethod
    def advance(self) -> None:
        """Bring the next plant in. One that stands at the sensor already stays, unless the last call brought it."""

    @abstractmethod
    def verify(self) -> None:
        """Raise `PositionLostError` unless the plant still stands where `advance` left it."""

    @abstractmethod
    def dismiss(self) -> None:
        """Move the recorded plant off the sensor."""

    @abstractmethod
    def keep(self) -> None:
        """The plant in the booth was not recorded: the next `advance` leaves it there."""

    @abstractmethod
    def occupied(self) -> bool:
        """Ask the sensor whether a pot covers it. This works on a halted rig too."""

    def confirm(self) -> None:
        """The operator has said which pot stands at the sensor: keep it, even if the belt stopped as it passed."""
        self.keep()


class Light(Device):
    """The lamps of a rig that has no projector."""

    @abstractmethod
    def switch(self, on: bool) -> None: ...

    @abstractmethod
    def is_on(self) -> bool:
        """Ask the controller."""
