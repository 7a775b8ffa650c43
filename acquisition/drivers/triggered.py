"""One frame from each camera for each trigger, with proof that they belong together.

Two checks, neither of which trusts the order of arrival:

- Counters. Each camera's frame number must follow its last, or a frame was lost and this one may be another's.
- Clocks. Each camera's clock is read just before the trigger. A frame stamped earlier is left over from before. The
  stamp also places the exposure on the host's clock, to within the time that the reading took, and those intervals
  must overlap.

After any failure the streams are restarted, so that a frame still on its way cannot join the next set.
"""

import time
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from phytoscan.acquisition.devices import CameraArray, FrameError, FrameSet, Shot

GIGE_LAST_COUNT = 65535


class _Reading(NamedTuple):
    """A camera's clock, read between two times on the host's. Seconds."""

    camera: float
    earliest: float
    latest: float


def _listed(faults: dict[str, str]) -> str:
    causes: dict[str, list[str]] = {}
    for name, cause in faults.items():
        causes.setdefault(cause, []).append(name)
    return "; ".join(f"{', '.join(names)}: {cause}" for cause, names in causes.items())


class TriggeredCameras(CameraArray):
    """A shot's `info` holds its `counter` and, if the camera has a clock, its `time` in seconds.

    `sync_s` is how far apart a set's exposures may start: None when cameras are triggered one after another.
    """

    def __init__(self, name: str, names: tuple[str, ...], timeout_s: float, sync_s: float | None) -> None:
        super().__init__(name)
        self.names, self.timeout_s, self.sync_s = names, timeout_s, sync_s
        self._counters: dict[str, int] = {}
        self._in_doubt = False

    @abstractmethod
    def _fire(self) -> None:
        """Trigger every camera once."""

    @abstractmethod
    def _take(self, name: str, seconds: float) -> Shot | None:
        """A camera's oldest frame, or None if none comes in time. A spoilt one raises `FrameError` with the cause."""

    @abstractmethod
    def _clock(self, name: str) -> float | None:
        """A camera's clock now, in seconds, if it has one."""

    @abstractmethod
    def _restart(self) -> None:
        """Drop all frames under way, and bring back any camera that was lost."""

    def _arm(self) -> None:
        """Return once every camera can take a trigger."""

    def _release(self) -> None:
        self._counters.clear()
        self._in_doubt = False

    def grab(self) -> FrameSet:
        return self.burst(1, self._fire)[0]

    def burst(self, count: int, start: Callable[[], None]) -> list[FrameSet]:
        self.wait()
        if self._in_doubt or self._strays():
            self._restart()
            self._counters.clear()
        self._in_doubt = True
        self._arm()
        readings = self._read_clocks()
        start()
        sets = [self._collect(readings) for _ in range(count)]
        if strays := self._strays():
            raise FrameError(_listed(dict.fromkeys(strays, "more frames than triggers; is the trigger line noisy?")))
        self._in_doubt = False
        return sets

    def _strays(self) -> list[str]:
        """The cameras that hold a frame which nobody asked for."""
        found = []
        for name in self.names:
            try:
                if self._take(name, 0) is not None:
                    found.append(name)
            except FrameError:
                found.append(name)
        return found

    def _read_clocks(self) -> dict[str, _Reading]:
        readings = {}
        for name in self.names:
            earliest = time.perf_counter()
            if (clock := self._clock(name)) is not None:
                readings[name] = _Reading(clock, earliest, time.perf_counter())
        return readings

    def _collect(self, readings: dict[str, _Reading]) -> FrameSet:
        deadline = time.monotonic() + self.timeout_s
        shots, faults = {}, {}
        for name in self.names:
            try:
                shots[name] = self._next(name, max(0.0, deadline - time.monotonic()), readings.get(name))
            except FrameError as error:
                faults[name] = str(error)
        if faults or (faults := self._out_of_step(shots, readings)):
            raise FrameError(_listed(faults))
        return shots

    def _next(self, name: str, seconds: float, reading: _Reading | None) -> Shot:
        shot = self._take(name, seconds)
        if shot is None:
            raise FrameError("no frame came; the trigger was missed")
        last, counter = self._counters.get(name), shot.info.get("counter")
        if counter is not None:
            if last is not None and counter != last + 1 and (last, counter) != (GIGE_LAST_COUNT, 1):
                raise FrameError(f"frame {counter} followed frame {last}")
            self._counters[name] = counter
        if reading and shot.info["time"] < reading.camera:
            raise FrameError("the frame is older than the trigger")
        return shot

    def _out_of_step(self, shots: FrameSet, readings: dict[str, _Reading]) -> dict[str, str]:
        """The cameras that were not exposed at the moment which most of them share."""
        if self.sync_s is None or not readings:
            return {}
        spans = {}
        for name, reading in readings.items():
            since = shots[name].info["time"] - reading.camera
            spans[name] = (reading.earliest + since, reading.latest + since + self.sync_s)
        outside = [[name for name, (low, high) in spans.items() if not low <= at <= high] for at, _ in spans.values()]
        fewest = min(outside, key=len)
        return dict.fromkeys(fewest, "not exposed together with the others")
