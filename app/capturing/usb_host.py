"""What USB Basler cameras need of a Linux computer: permission to open them, and kernel memory for their buffers."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from phytoscan.acquisition.drivers.basler import BaslerCameras
from phytoscan.app.capturing.findings import Finding

ROOT = Path("/")
BASLER_VENDOR = "2676"
RULE = f'SUBSYSTEM=="usb", ATTR{{idVendor}}=="{BASLER_VENDOR}", TAG+="uaccess", GROUP="plugdev", MODE="0660"'
RULE_FOLDERS = ("etc/udev/rules.d", "lib/udev/rules.d", "usr/lib/udev/rules.d")
USBFS_LIMIT = "sys/module/usbcore/parameters/usbfs_memory_mb"
ADVISED_USBFS_MB = 1000  # Basler's own advice.
USUAL_SIZE = (1920, 1200)  # Assumed of a camera that could not be opened, if the rig file gives no size.


def check_usb_host(cameras: BaslerCameras) -> Iterator[Finding]:
    """Read the system's own files. No camera is searched for or opened."""
    yield _permission()
    with suppress(FileNotFoundError):
        yield _memory(cameras, int((ROOT / USBFS_LIMIT).read_text()))


def _permission() -> Finding:
    cure = f"put {RULE} in /etc/udev/rules.d/69-basler-cameras.rules, and plug the camera in again"
    if plugged := _device_files():
        if closed := [str(path) for path in plugged if not os.access(path, os.R_OK | os.W_OK)]:
            return Finding("udev rules", "failed", f"this user cannot open {', '.join(closed)}: {cure}")
        return Finding("udev rules", "ok", f"this user can open the {len(plugged)} Basler devices on USB")
    rules = (path for folder in RULE_FOLDERS for path in (ROOT / folder).glob("*.rules") if os.access(path, os.R_OK))
    if found := next((path for path in rules if BASLER_VENDOR.encode() in path.read_bytes()), None):
        return Finding("udev rules", "ok", str(found))
    return Finding("udev rules", "warning", f"none names Basler's cameras, so only root can find them: {cure}")


def _device_files() -> list[Path]:
    vendors = (ROOT / "sys/bus/usb/devices").glob("*/idVendor")
    devices = [path.parent for path in vendors if path.read_text().strip() == BASLER_VENDOR]
    places = [(int((device / "busnum").read_text()), int((device / "devnum").read_text())) for device in devices]
    return [ROOT / f"dev/bus/usb/{bus:03d}/{number:03d}" for bus, number in sorted(places)]


def _frame_bytes(cameras: BaslerCameras, name: str) -> int:
    if name in cameras.units:
        return cameras.units[name].report["PayloadSize"]
    return math.prod(cameras.settings.image(name).size or USUAL_SIZE)


def _memory(cameras: BaslerCameras, limit_mb: int) -> Finding:
    """A limit of 0 means that there is none."""
    needed_mb = math.ceil(cameras.buffers * sum(_frame_bytes(cameras, name) for name in cameras.names) / 2**20)
    detail = f"{cameras.buffers} buffers a camera take {needed_mb} MB"
    if not limit_mb or needed_mb <= limit_mb:
        return Finding("USB memory", "ok", f"{detail}, which the kernel allows")
    option = f"usbcore.usbfs_memory_mb={max(ADVISED_USBFS_MB, 2 * needed_mb)}"
    return Finding("USB memory", "failed", f"{detail}, and the kernel allows {limit_mb}: add the boot option {option}")
