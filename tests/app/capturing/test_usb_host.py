"""`doctor` on USB Basler cameras, with a fake pylon and a made-up /sys."""

import sys

import pytest

from phytoscan.acquisition.drivers.basler import BaslerCameras
from phytoscan.acquisition.rig import Rig
from phytoscan.acquisition.rig_file import BaslerSettings
from phytoscan.app.capturing import usb_host
from phytoscan.app.capturing.doctor import check_rig
from tests.acquisition.fake_pylon import FakePylon

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="udev and usbfs are Linux's")


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    monkeypatch.setattr(usb_host, "ROOT", tmp_path)

    def examine(files, buffers=3, plugged=True):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        pylon = FakePylon(["usb"])
        pylon.devices[0].plugged = plugged
        settings = BaslerSettings(**pylon.settings(size=(1280, 1024), trigger="software"))
        rig = Rig("rig", "booth", BaslerCameras(settings, buffers=buffers, pylon=pylon))
        return {finding.subject: finding for finding in check_rig(rig)}

    return examine


@pytest.mark.parametrize("plugged", [True, False])
def test_forty_buffers_exceed_the_default_usbfs_memory(doctor, plugged):
    default = {usb_host.USBFS_LIMIT: "16\n"}
    assert doctor(default, 3, plugged)["USB memory"].verdict == "ok"
    short = doctor(default, 40, plugged)["USB memory"]
    assert short.verdict == "failed" and "50 MB" in short.detail and "usbfs_memory_mb=1000" in short.detail
    assert doctor({usb_host.USBFS_LIMIT: "0\n"}, 40, plugged)["USB memory"].verdict == "ok"


def test_a_single_camera_needs_a_udev_rule(doctor):
    assert doctor({"etc/udev/rules.d/50-other.rules": "0451"})["udev rules"].verdict == "warning"
    assert doctor({"etc/udev/rules.d/69-basler.rules": usb_host.RULE})["udev rules"].verdict == "ok"
    seen = {
        f"sys/bus/usb/devices/2-1/{key}": text
        for key, text in {"idVendor": "2676\n", "busnum": "2", "devnum": "7"}.items()
    }
    closed = doctor(seen)["udev rules"]
    assert closed.verdict == "failed" and "dev/bus/usb/002/007" in closed.detail
    assert doctor({"dev/bus/usb/002/007": ""})["udev rules"].verdict == "ok"
