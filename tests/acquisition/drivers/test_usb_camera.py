import numpy as np
import pytest

from phytoscan.acquisition.drivers.usb_camera import UsbCamera
from phytoscan.acquisition.rig_file import UsbSettings
from phytoscan.core.errors import DeviceError
from tests.acquisition.fake_webcam import FakeWebcam


def driver(webcam, **changes):
    return UsbCamera(UsbSettings(**webcam.settings(**changes)), webcam)


def test_every_control_is_locked():
    webcam = FakeWebcam(lacks=())
    with driver(webcam, focus=20, white_balance_k=4500):
        locked = {
            "AUTO_EXPOSURE": 1,
            "EXPOSURE": 500,
            "AUTO_WB": 0,
            "WB_TEMPERATURE": 4500,
            "AUTOFOCUS": 0,
            "FOCUS": 20,
        }
        assert webcam.values.items() >= (locked | {"GAIN": 0, "BACKLIGHT": 0, "SHARPNESS": 1}).items()
    assert not webcam.open


@pytest.mark.parametrize(
    ("lacks", "changes", "cause"),
    [
        (["FOCUS"], {"white_balance_k": 9000}, "WB_TEMPERATURE is 6500, not 9000"),
        (["FOCUS", "EXPOSURE"], {}, "EXPOSURE is -1, not 500"),
        (["FOCUS"], {"size": (1920, 1080)}, "does not offer YUYV at 1920x1080"),
        (["FOCUS"], {"fourcc": "MJPG"}, "does not offer MJPG"),
        (["FOCUS"], {"fps": 30}, "cannot expose 50 ms"),
        ([], {}, "set focus; it is at 35 now"),
    ],
)
def test_what_the_driver_clamps_silently_is_refused(lacks, changes, cause):
    webcam = FakeWebcam(lacks=lacks)
    with pytest.raises(DeviceError, match=cause):
        driver(webcam, **changes).connect()
    assert not webcam.open


@pytest.mark.parametrize("delay", [0, 3, 12])
def test_the_delay_is_measured_and_no_frame_is_stale(delay):
    webcam = FakeWebcam(delay=delay)
    with driver(webcam) as camera:
        camera.adapt(lambda on: setattr(webcam, "light", 200 * on))
        assert max(0, delay - 1) <= camera.settle_frames <= delay + 1
        for webcam.light in (40, 180, 0, 90):
            assert camera.grab()["camera"].image[0, 0, 1] == 20 + webcam.light // 2


def test_a_camera_that_sees_no_light_or_keeps_adjusting_is_named():
    webcam = FakeWebcam()
    with driver(webcam) as camera:
        with pytest.raises(DeviceError, match="does not see the projector"):
            camera.adapt(lambda on: None)
        webcam.develop = lambda light: np.full((48, 64, 3), webcam.values["POS_MSEC"] // 50 % 250, np.uint8)
        with pytest.raises(DeviceError, match="does not settle"):
            camera.adapt(lambda on: None)


def test_a_lock_that_slips_and_an_unplugged_camera_are_named():
    webcam = FakeWebcam()
    with driver(webcam) as camera:
        webcam.values["AUTO_EXPOSURE"] = 3
        with pytest.raises(DeviceError, match="AUTO_EXPOSURE is 3, not 1"):
            camera.grab()
        webcam.plugged = False
        with pytest.raises(DeviceError, match=r"camera \(USB /no/such/camera\): no frames come"):
            camera.grab()


def test_opencv_itself_refuses_a_device_that_is_not_there(tmp_path):
    with pytest.raises(DeviceError, match="cannot be opened"):
        UsbCamera(UsbSettings(driver="usb", device=str(tmp_path / "video9"), size=(64, 48))).connect()
