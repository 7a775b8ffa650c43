"""Simulated cameras and projector. Their faults meet the same checks as those of real ones."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from phytoscan.acquisition.devices import FrameError, Projector, Shot
from phytoscan.acquisition.drivers.triggered import TriggeredCameras
from phytoscan.acquisition.simulated.scene import Scene
from phytoscan.core.errors import DeviceError
from phytoscan.core.patterns.sequence import PatternSequence

_CELLS = {"RG": (0, 1, 1, 2), "BG": (2, 1, 1, 0), "GR": (1, 0, 2, 1), "GB": (1, 2, 0, 1)}


def mosaic(image: np.ndarray, bayer: str) -> np.ndarray:
    """The raw (h, w) frame that a sensor with this layout makes of an RGB picture."""
    raw = np.empty(image.shape[:2], image.dtype)
    for cell, channel in enumerate(_CELLS[bayer]):
        raw[cell // 2 :: 2, cell % 2 :: 2] = image[cell // 2 :: 2, cell % 2 :: 2, channel]
    return raw


@dataclass
class _Sensor:
    """`frames` holds None for an incomplete buffer. `delayed` is still on the wire, where no restart can reach it."""

    epoch: float
    counter: int = 0
    plugged: bool = True
    frames: deque[Shot | None] = field(default_factory=deque)
    delayed: list[Shot] = field(default_factory=list)


class SimulatedCameras(TriggeredCameras):
    """The cameras of a scene. `pulse` sends a pulse down their trigger line, whose far end calls `expose`."""

    def __init__(self, scene: Scene, bayer: str | None = None) -> None:
        super().__init__("cameras", tuple(camera.name for camera in scene.truth.cameras), timeout_s=0, sync_s=0.002)
        self.scene, self.bayer = scene, bayer
        self.pulse: Callable[[], None] = self.expose
        self._sensors = {name: _Sensor(epoch=1000.0 * number) for number, name in enumerate(self.names)}
        self._pulses: list[float] = []

    def edge(self) -> None:
        """A pulse arrives. Rendering waits until the frames are asked for, so that the controller stays free."""
        self._pulses.append(time.perf_counter())

    def expose(self, moment: float | None = None) -> None:
        moment, faults = moment or time.perf_counter(), self.scene.faults
        images = self.scene.photograph(colour=bool(self.bayer) or self.scene.in_colour)
        for (name, sensor), image in zip(self._sensors.items(), images, strict=True):
            sensor.frames.extend(sensor.delayed)
            sensor.delayed.clear()
            sensor.plugged &= not faults.strikes("unplugged_camera", name)
            if faults.strikes("missed_trigger", name):
                continue
            pixels = mosaic(image, self.bayer) if self.bayer else image
            for _ in range(1 + faults.strikes("stray_trigger", name)):
                sensor.counter += 1
                shot = Shot(pixels, self.bayer, {"counter": sensor.counter, "time": sensor.epoch + moment})
                if faults.strikes("late_frame", name):
                    sensor.delayed.append(shot)
                else:
                    sensor.frames.append(None if faults.strikes("incomplete_buffer", name) else shot)

    def plug_in(self) -> None:
        """Mend the fault `unplugged_camera`."""
        for sensor in self._sensors.values():
            sensor.plugged = True

    def _fire(self) -> None:
        self.pulse()

    def _take(self, name: str, seconds: float) -> Shot | None:
        while self._pulses:
            self.expose(self._pulses.pop(0))
        sensor = self._sensors[name]
        if not sensor.plugged:
            raise FrameError("it was unplugged")
        if not sensor.frames:
            return None
        if (shot := sensor.frames.popleft()) is None:
            raise FrameError("incomplete buffer")
        return shot

    def _clock(self, name: str) -> float:
        return self._sensors[name].epoch + time.perf_counter()

    def _restart(self) -> None:
        self._pulses.clear()
        for sensor in self._sensors.values():
            sensor.frames.clear()
        if lost := [name for name, sensor in self._sensors.items() if not sensor.plugged]:
            raise DeviceError(f"{', '.join(lost)}: not found; it was unplugged")

    def _connect(self) -> None:
        if self.scene.faults.rates.get("unplugged_camera"):  # Nobody is there to mend a fault that strikes at random.
            self.plug_in()
        self._restart()

    def describe(self) -> dict[str, Any]:
        return {"driver": "simulated", **self.scene.settings.model_dump()}


class SimulatedProjector(Projector):
    """With `trigger`, it plays its patterns as from flash, and calls that while each is lit."""

    def __init__(self, scene: Scene, trigger: Callable[[], None] | None = None) -> None:
        super().__init__("projector")
        assert scene.truth.projector
        self.scene, self.size, self.paces_camera = scene, scene.truth.projector.size, trigger is not None
        self._trigger = trigger
        self._patterns: PatternSequence | None = None
        self._cued: list[np.ndarray | int] = []

    def load(self, patterns: PatternSequence) -> None:
        if patterns.size != self.size:
            raise DeviceError(f"projector: it has {self.size} pixels, and the patterns {patterns.size}")
        self._patterns = patterns

    def _light(self, picture: np.ndarray | int) -> None:
        scene = self.scene
        scene.in_colour = isinstance(picture, int)
        if scene.faults.strikes("black_pattern"):
            scene.picture = 0
        elif not scene.faults.strikes("stale_pattern"):
            scene.picture = picture
        if self.halted.is_set():
            scene.picture = 0

    def _choose(self, pictures: list[np.ndarray | int]) -> int:
        self.wait()
        self._cued = pictures
        if not self.paces_camera:
            self._light(pictures[0])
        return len(pictures)

    def cue(self, indices: Sequence[int]) -> int:
        if self._patterns is None:
            raise DeviceError("projector: no patterns are loaded")
        return self._choose([self._patterns.bitmap(index) for index in indices])

    def show(self, index: int) -> None:
        self.cue([index])

    def flood(self, on: bool) -> None:
        self._choose([255 * on])

    def play(self) -> None:
        if self._trigger is None:
            return super().play()
        for picture in self._cued:
            self.wait()
            self._light(picture)
            self._trigger()
        return self._halt()

    def _halt(self) -> None:
        self.scene.picture = 0

    def describe(self) -> dict[str, Any]:
        return {"driver": "simulated", "source": "flash" if self.paces_camera else "hdmi"}
