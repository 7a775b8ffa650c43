"""A capture, played back through the device interfaces. What was not recorded is an error, never a stand-in."""

from collections import defaultdict
from pathlib import Path

from phytoscan.acquisition.devices import CameraArray, Conveyor, FrameSet, PositionLostError, Projector, Shot, Turntable
from phytoscan.core.capture import Capture, Frame, Stored
from phytoscan.core.errors import DeviceError
from phytoscan.core.formats.images import decode_image
from phytoscan.core.patterns.sequence import PatternSequence
from phytoscan.core.threads import parallel_map

SAME_ANGLE = 0.25  # degrees: a recording holds each angle rounded to the motor's steps


class NotRecordedError(DeviceError):
    """A replay was asked for something that its capture does not hold."""


class Recording:
    """Where a replay stands: at which `stop`, and under which pattern (`index`), or else white or dark."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.patterns = PatternSequence.from_dict(capture.patterns, capture.folder) if capture.patterns else None
        self.angles = capture.angles or (0.0,)
        self.stop = 0
        self.index: int | None = None
        self.lit = not capture.rig_kind.has_projector
        self._unplayed: dict[tuple[str, int, int | None], list[Frame]] = defaultdict(list)
        self.extras: list[Frame] = []
        pictured = {(frame.camera, frame.stop) for frame in capture.select("colour")}
        carved = capture.rig_kind.method == "carving"
        for frame in capture.frames:
            stands_in = frame.role == "mask" and carved and (frame.camera, frame.stop) not in pictured
            if frame.role in ("colour", "pattern") or stands_in:
                self._unplayed[frame.camera, frame.stop, frame.index if frame.role == "pattern" else None].append(frame)
            else:
                self.extras.append(frame)
        played = {camera for camera, _, _ in self._unplayed}
        self.names = tuple(camera.name for camera in capture.calibration.cameras if camera.name in played)

    def lacks(self, what: str) -> NotRecordedError:
        return NotRecordedError(f"{self.capture.folder}: the scan asks for {what}, which was not recorded")

    def stored(self, frame: Frame) -> Stored:
        return Stored(self.capture.read_bytes(frame), Path(frame.file).suffix, frame.sha256)

    def play(self, camera: str) -> Shot:
        """The camera's frame of this moment. Each is given out once."""
        key = (camera, self.stop, self.index)
        if not (self.lit and self._unplayed.get(key)):
            what = "a dark frame" if not self.lit else "a picture" if self.index is None else f"pattern {self.index}"
            again = " a second time" if self.lit and key in self._unplayed else ""
            raise self.lacks(f"{what} from {camera} at stop {self.stop}{again}")
        frame = self._unplayed[key].pop(0)
        stored, path = self.stored(frame), self.capture.folder / frame.file
        image = decode_image(stored.data, path)
        self.capture.calibration.camera(camera).check_image(image.shape, path)
        return Shot(image, frame.bayer, frame.info, "mask" if frame.role == "mask" else "colour", stored)


class ReplayCameras(CameraArray):
    def __init__(self, recording: Recording) -> None:
        super().__init__("cameras")
        self.recording, self.names = recording, recording.names

    def grab(self) -> FrameSet:
        self.wait()
        return dict(zip(self.names, parallel_map(self.recording.play, self.names), strict=True))


class ReplayProjector(Projector):
    def __init__(self, recording: Recording) -> None:
        super().__init__("projector")
        if recording.patterns is None:
            raise recording.lacks("a pattern sequence")
        self.recording, self.size = recording, recording.patterns.size

    def load(self, patterns: PatternSequence) -> None:
        if patterns != self.recording.patterns:
            raise self.recording.lacks(f"the pattern sequence {patterns.name}")

    def show(self, index: int) -> None:
        self.wait()
        self.recording.lit, self.recording.index = True, index

    def flood(self, on: bool) -> None:
        self.wait()
        self.recording.lit, self.recording.index = on, None

    def _halt(self) -> None:
        self.recording.lit = False


class ReplayTurntable(Turntable):
    def __init__(self, recording: Recording) -> None:
        super().__init__("turntable")
        self.recording = recording
        self._visited: set[int] = set()
        self._homed = False

    def home(self) -> None:
        self.wait()
        self._homed = True

    def move_to(self, degrees: float) -> None:
        self.angle()
        errors = {stop: abs(angle - degrees) for stop, angle in enumerate(self.recording.angles)}
        if not (stops := [stop for stop, error in errors.items() if error <= SAME_ANGLE]):
            raise self.recording.lacks(f"a stop at {degrees:g} degrees")
        self.recording.stop = min(stops, key=lambda stop: (stop in self._visited, errors[stop]))
        self._visited.add(self.recording.stop)

    def angle(self) -> float:
        self.wait()
        if not self._homed:
            raise PositionLostError("turntable: its position is not known until it is homed")
        return self.recording.angles[self.recording.stop]


class ReplayConveyor(Conveyor):
    """A belt with one plant on it."""

    def __init__(self, recording: Recording) -> None:
        super().__init__("conveyor")
        self.recording = recording
        self._present = self._spent = False

    def advance(self) -> None:
        self.wait()
        if self._spent:
            raise self.recording.lacks("a second plant")
        self._present = self._spent = True

    def verify(self) -> None:
        self.wait()
        if not self._present:
            raise PositionLostError("conveyor: the plant is no longer at the sensor")

    def dismiss(self) -> None:
        self.wait()
        self._present = False

    def occupied(self) -> bool:
        return self._present

    def keep(self) -> None:
        self._spent &= not self._present
