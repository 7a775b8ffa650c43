"""A USB (UVC) camera through OpenCV's Video4Linux back end."""

from collections.abc import Callable, Mapping
from typing import Any

import cv2
import numpy as np

from phytoscan.acquisition.devices import CameraArray, FrameError, FrameSet, Shot
from phytoscan.acquisition.rig_file import UsbSettings
from phytoscan.core.errors import DeviceError

MANUAL_EXPOSURE = 1
WARM_UP_FRAMES = 3  # Some cameras take controls only once they stream.
UNMEASURED_SETTLE_FRAMES = 5
MAX_SETTLE_FRAMES = 30
MIN_CONTRAST = 2.0  # grey levels, over the whole frame
SETTLED_SHARE = 0.05  # of the change, within which a frame shows the new pattern
FLICKER = 0.25  # grey levels by which a steady frame's mean varies


def _open_v4l2(device: int | str) -> Any:
    # What each property means depends on the back end, so it is never left to OpenCV to choose.
    return cv2.VideoCapture(device, cv2.CAP_V4L2)


class UsbCamera(CameraArray):
    """It runs free, so a frame is fresh only once the driver's queue and the camera's own delay are flushed.

    `settle_frames` is that delay: measured by `adapt`, unless the settings give it.
    """

    def __init__(self, settings: UsbSettings, open_stream: Callable[[int | str], Any] = _open_v4l2) -> None:
        super().__init__(f"{settings.name} (USB {settings.device})")
        self.settings, self.names = settings, (settings.name,)
        self.settle_frames = settings.settle_frames
        self._open_stream = open_stream
        self._stream: Any = None
        self._buffers = 0
        self._locked: dict[str, float] = {}

    def _connect(self) -> None:
        assert not isinstance(self.settings.device, dict)
        self._stream = self._open_stream(self.settings.device)
        if not self._stream.isOpened():
            raise DeviceError(f"{self.name}: cannot be opened; is it plugged in, and used by no other program?")
        self._set_format()
        self._skip(WARM_UP_FRAMES)
        self._lock_controls()
        self._skip(self._buffers + WARM_UP_FRAMES)
        self._check_locks()

    def _set_format(self) -> None:
        stream, settings = self._stream, self.settings
        fourcc = cv2.VideoWriter.fourcc(*settings.fourcc)
        stream.set(cv2.CAP_PROP_FOURCC, fourcc)
        stream.set(cv2.CAP_PROP_FRAME_WIDTH, settings.size[0])
        stream.set(cv2.CAP_PROP_FRAME_HEIGHT, settings.size[1])
        # The exposure cannot outlast a frame.
        stream.set(cv2.CAP_PROP_FPS, settings.fps or max(1, min(30, int(1000 / settings.exposure_ms))))
        stream.set(cv2.CAP_PROP_BUFFERSIZE, 2)
        size = int(stream.get(cv2.CAP_PROP_FRAME_WIDTH)), int(stream.get(cv2.CAP_PROP_FRAME_HEIGHT))
        if size != settings.size or stream.get(cv2.CAP_PROP_FOURCC) != fourcc:
            wanted = f"{settings.fourcc} at {settings.size[0]}x{settings.size[1]}"
            raise DeviceError(f"{self.name}: it does not offer {wanted}; the nearest size is {size[0]}x{size[1]}")
        if (fps := stream.get(cv2.CAP_PROP_FPS)) * settings.exposure_ms > 1005:
            raise DeviceError(f"{self.name}: at {fps:g} frames a second it cannot expose {settings.exposure_ms:g} ms")
        buffers = int(stream.get(cv2.CAP_PROP_BUFFERSIZE))
        self._buffers = buffers if buffers > 0 else 4

    def _lock_controls(self) -> None:
        """Each automatic goes off before its value is set. Only the exposure is a must: a camera may lack the rest."""
        settings, stream = self.settings, self._stream
        wanted = {
            "AUTO_EXPOSURE": MANUAL_EXPOSURE,
            "EXPOSURE": round(settings.exposure_ms * 10),
            "AUTO_WB": 0,
            "WB_TEMPERATURE": settings.white_balance_k,
            "AUTOFOCUS": 0,
            "FOCUS": settings.focus,
            "GAIN": settings.gain,
            "BACKLIGHT": 0,
        }
        self._locked = {}
        for control, value in wanted.items():
            code = getattr(cv2, f"CAP_PROP_{control}")
            if stream.get(code) == -1 and "EXPOSURE" not in control:
                continue
            if value is None:  # Left to itself, the focus would be wherever it stopped, and not as calibrated.
                raise DeviceError(f"{self.name}: its lens can focus, so set focus; it is at {stream.get(code):g} now")
            stream.set(code, value)
            self._locked[control] = value
        stream.set(cv2.CAP_PROP_SHARPNESS, 0)  # The driver clamps this to its lowest, so it is not read back.

    def _check_locks(self) -> None:
        found = {control: self._stream.get(getattr(cv2, f"CAP_PROP_{control}")) for control in self._locked}
        wrong = [f"{c} is {found[c]:g}, not {value:g}" for c, value in self._locked.items() if found[c] != value]
        if wrong:
            raise DeviceError(f"{self.name}: its controls do not hold: {'; '.join(wrong)}")

    def _skip(self, count: int) -> None:
        for _ in range(count):
            if self.connected:
                self.wait()
            if not self._stream.grab():
                raise DeviceError(f"{self.name}: no frames come; was it unplugged?")

    def _read(self) -> np.ndarray:
        self._skip(1)
        done, frame = self._stream.retrieve()
        if not done:
            raise FrameError(f"{self.name}: a frame could not be decoded")
        return frame

    def grab(self) -> FrameSet:
        self.wait()
        settle = UNMEASURED_SETTLE_FRAMES if self.settle_frames is None else self.settle_frames
        self._skip(self._buffers + 1 + settle)
        image = cv2.cvtColor(self._read(), cv2.COLOR_BGR2RGB)
        self._check_locks()
        return {self.names[0]: Shot(image, info={"time": self._stream.get(cv2.CAP_PROP_POS_MSEC) / 1000})}

    def adapt(self, flood: Callable[[bool], None]) -> None:
        """Switch the light on and off, and count the frames until each change is complete."""
        if self.settle_frames is not None:
            return
        flood(False)
        self._levels()
        delays = []
        for on in (True, False):
            before = float(np.mean(self._read()))
            flood(on)
            levels = self._levels()
            contrast = abs(levels[-1] - before)
            if contrast < MIN_CONTRAST:
                raise DeviceError(
                    f"{self.name}: it does not see the projector's light, so its delay cannot be measured. "
                    "Hold something pale in the beam, or set settle_frames"
                )
            unsettled = np.flatnonzero(np.abs(levels - levels[-1]) > max(SETTLED_SHARE * contrast, FLICKER))
            delays.append(int(unsettled[-1]) + 1 if unsettled.size else 0)
        if max(delays) > MAX_SETTLE_FRAMES * 2 // 3:
            raise DeviceError(f"{self.name}: its brightness does not settle; the exposure is not really locked")
        self.settle_frames = max(delays) + 1  # one more, for where in a frame the change falls

    def _levels(self) -> np.ndarray:
        """The mean level of the frames that follow the flush."""
        self._skip(self._buffers + 1)
        return np.array([np.mean(self._read()) for _ in range(MAX_SETTLE_FRAMES)])

    def _release(self) -> None:
        if self._stream is not None:
            self._stream.release()
        self._stream = None

    def describe(self) -> dict[str, Any]:
        common = self.settings.model_dump(mode="json", include={"driver", "device", "size", "fourcc"})
        return {**common, "controls": self._locked, "buffers": self._buffers, "settle_frames": self.settle_frames}


class UsbCameras(CameraArray):
    """Several USB cameras, by name. They are read one after another, so the plant must stand still."""

    def __init__(self, settings: UsbSettings, devices: Mapping[str, int | str]) -> None:
        super().__init__("cameras")
        self.names = tuple(devices)
        self._cameras = [UsbCamera(settings.model_copy(update={"name": n, "device": d})) for n, d in devices.items()]

    def _connect(self) -> None:
        for camera in self._cameras:
            camera.connect()

    def grab(self) -> FrameSet:
        shots: FrameSet = {}
        for camera in self._cameras:
            self.wait()
            shots |= camera.grab()
        return shots

    def _release(self) -> None:
        for camera in self._cameras:
            camera.close()

    def describe(self) -> dict[str, Any]:
        return {"driver": "usb", "each": {camera.names[0]: camera.describe() for camera in self._cameras}}
