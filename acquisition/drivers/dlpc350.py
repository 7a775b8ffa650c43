"""The USB protocol of the DLPC350, which drives the DLP4500 in a LightCrafter 4500."""

import logging
import struct
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from phytoscan.core.errors import DeviceError, import_extra

log = logging.getLogger(__name__)

VENDOR, PRODUCT = 0x0451, 0x6401
REPORT, MAX_MESSAGE = 64, 512
WRITE, READ, REFUSED = 0x40, 0xC0, 0x20
REPLY_MS = 2000

# The red, green and blue LED levels for white, out of 255. The factory's 104, 135 and 130 are for one LED at a time:
# together they draw 7.3 A, and the board allows 4.3 A. Half of each comes to 4.1 A.
BRIGHTEST_WHITE = (52, 67, 65)
MIN_EXPOSURE_US = {1: 235, 2: 700, 3: 1570, 4: 1700, 5: 2000, 6: 2500, 7: 4500, 8: 8333}


class Command(IntEnum):
    """CMD2 and CMD3. The bootloader and the flash commands are left out, so they cannot be sent."""

    HARDWARE_STATUS = 0x1A0A
    MAIN_STATUS = 0x1A0C
    VERSIONS = 0x0205
    VIDEO_SIGNAL = 0x071C
    POWER = 0x0200
    INPUT_SOURCE = 0x1A00
    LONG_AXIS_FLIP = 0x1008
    SHORT_AXIS_FLIP = 0x1009
    DISPLAY_MODE = 0x1A1B
    PATTERN_SOURCE = 0x1A22
    TRIGGER_MODE = 0x1A23
    TIMING = 0x1A29
    LUT_CONFIG = 0x1A31
    MAILBOX = 0x1A33
    MAILBOX_ADDRESS = 0x1A32
    MAILBOX_DATA = 0x1A34
    VALIDATE = 0x1A1A
    RUN = 0x1A24
    TRIG_OUT_1 = 0x1A1D
    LED_ENABLE = 0x1A07
    LED_CURRENT = 0x0B01
    FLASH_IMAGES = 0x1A42


class Trigger(IntEnum):
    INTERNAL = 0
    VSYNC = 1
    NONE = 3


_HARDWARE_FAULTS = {2: "DMD reset controller error", 3: "forced swap", 6: "sequencer abort", 7: "sequencer error"}
_FATAL = {0: "bad exposure or period", 1: "bad pattern number"}
_DOUBTFUL = {2: "trigger output overlaps", 3: "no black fill before a trigger", 4: "gap under 230 microseconds"}
_NO_BLACK_FILL = 1 << 3


def _named(bits: int, names: dict[int, str]) -> str:
    return ", ".join(name for bit, name in names.items() if bits >> bit & 1)


@dataclass(frozen=True)
class Entry:
    """One line of the pattern table, lit by all three LEDs. `swap` moves on to the next 24-bit image."""

    trigger: Trigger
    number: int
    depth: int
    swap: bool = False
    invert: bool = False
    black_fill: bool = False

    def encode(self) -> bytes:
        flags = self.invert | self.black_fill << 1 | self.swap << 2
        return bytes([self.trigger | self.number << 2, self.depth | 7 << 4, flags])


@dataclass(frozen=True)
class Program:
    """A pattern table. With `images` it plays from flash, one image for each swap; without, from the video port."""

    entries: Sequence[Entry]
    exposure_us: int
    period_us: int
    repeat: bool
    images: Sequence[int] = ()


def reports(flags: int, sequence: int, command: Command, payload: bytes = b"") -> list[bytes]:
    """A message as hidapi takes it: report ID 0, then 64 bytes. Only the first report has a header."""
    message = struct.pack("<BBHH", flags, sequence, 2 + len(payload), command) + payload
    if len(message) > MAX_MESSAGE:
        raise DeviceError(f"projector: a message of {len(message)} bytes overflows the controller's buffer")
    return [b"\0" + message[at : at + REPORT].ljust(REPORT, b"\0") for at in range(0, len(message), REPORT)]


def led_bytes(brightness: float) -> bytes:
    """The red, green and blue currents, as a share of the brightest safe white. A smaller byte is more current."""
    share = min(max(brightness, 0.0), 1.0)
    return bytes(255 - round(level * share) for level in BRIGHTEST_WHITE)


def open_hid() -> Any:
    hid = import_extra("hid", "projector")
    paths = [found["path"] for found in hid.enumerate(VENDOR, PRODUCT) if found["interface_number"] == 0]
    if len(paths) != 1:
        raise DeviceError(f"projector: {len(paths) or 'no'} DLPC350 found on USB, and one is needed; is it powered?")
    device = hid.device()
    try:
        device.open_path(paths[0])
    except OSError as error:
        raise DeviceError("projector: it cannot be opened. Close TI's GUI; on Linux, add the udev rule") from error
    return device


class Dlpc350:
    """Commands on an open hidapi `device`. Safe to call from several threads."""

    def __init__(self, device: Any, sleep: Callable[[float], None] = time.sleep) -> None:
        self.device, self.sleep = device, sleep
        self.echoes_sequence = True
        self._turn = threading.Lock()
        self._sequence = 0
        self._unread = True

    def _exchange(self, flags: int, command: Command, payload: bytes) -> bytes:
        with self._turn:
            try:
                # Replies do not say what they answer, so one left by an interrupted exchange must go first.
                for _ in range(64 * self._unread):
                    if not self.device.read(REPORT, 50):
                        break
                self._unread, self._sequence = True, (self._sequence + 1) % 256
                for report in reports(flags, self._sequence, command, payload):
                    if self.device.write(report) < 0:
                        raise OSError("the write failed")
                reply = self._report(command)
                length = int.from_bytes(reply[2:4], "little")
                while len(reply) < 4 + min(length, MAX_MESSAGE):
                    reply += self._report(command)
                self._unread = False
            except (OSError, ValueError) as error:
                raise DeviceError(f"projector: USB failed at {command.name} ({error}); was it unplugged?") from error
            if reply[1] != self._sequence and self.echoes_sequence:
                self.echoes_sequence = False
                log.debug("The DLPC350 does not echo the sequence byte.")
        if reply[0] & REFUSED or (flags == READ and not length):
            raise DeviceError(f"projector: it refused {command.name} {payload.hex(' ')}".strip())
        return reply[4 : 4 + length]

    def _report(self, command: Command) -> bytes:
        if not (report := bytes(self.device.read(REPORT, REPLY_MS))):
            raise DeviceError(f"projector: no reply to {command.name}")
        return report

    def write(self, command: Command, *payload: int) -> None:
        if command == Command.LED_CURRENT:
            payload = tuple(map(max, payload, led_bytes(1.0)))  # More current can destroy the LEDs.
        self._exchange(WRITE, Command(command), bytes(payload))

    def read(self, command: Command) -> bytes:
        return self._exchange(READ, Command(command), b"")

    def _await(self, done: Callable[[], object], failure: str, tries: int = 15, seconds: float = 0.1) -> None:
        for _ in range(tries):
            if done():
                return
            self.sleep(seconds)
        raise DeviceError(f"projector: {failure}")

    def version(self) -> str:
        patch, minor, major = struct.unpack_from("<HBB", self.read(Command.VERSIONS))
        return f"{major}.{minor}.{patch}"

    def wake(self) -> None:
        if self.read(Command.POWER)[0] & 3:
            try:
                self.write(Command.POWER, 0)
            except DeviceError:
                log.debug("No reply while the projector woke, as is usual.")
            self.sleep(2)
            self._await(lambda: not self.read(Command.POWER)[0] & 3, "it does not leave standby", tries=30)
        self._await(lambda: self.read(Command.HARDWARE_STATUS)[0] & 1, "it does not finish starting")

    def in_pattern_mode(self) -> bool:
        return bool(self.read(Command.DISPLAY_MODE)[0])

    def set_mode(self, patterns: bool) -> None:
        """Pattern mode, with the sequence stopped, or video mode."""
        if self.in_pattern_mode():
            self.stop()
        if self.in_pattern_mode() != patterns:
            self.write(Command.DISPLAY_MODE, int(patterns))
            self.sleep(0.1)
            self._await(lambda: self.in_pattern_mode() == patterns, "it does not change mode")

    def video_signal(self) -> tuple[int, int, float] | None:
        """Width, height and refresh in Hz of the HDMI signal, if it is locked. Only video mode can tell."""
        data = self.read(Command.VIDEO_SIGNAL)
        state, width, height = struct.unpack_from("<BHH", data)
        return (width, height, struct.unpack_from("<H", data, 14)[0] / 100) if state & 3 == 2 else None

    def await_video(self) -> tuple[int, int, float]:
        self.write(Command.INPUT_SOURCE, 0x08)
        for _ in range(15):
            if signal := self.video_signal():
                return signal
            self.sleep(0.1)
        raise DeviceError("projector: it locks to no HDMI signal")

    def stop(self) -> None:
        self.write(Command.RUN, 0)
        self._await(lambda: self.read(Command.RUN)[0] == 0, "its sequence does not stop", tries=100, seconds=0.02)

    def program(self, program: Program, strict: bool = False) -> None:
        """Stop, send a pattern table and have it validated. `strict` refuses what TI's GUI only warns of."""
        count, images = len(program.entries), list(program.images)
        self.stop()
        self.write(Command.PATTERN_SOURCE, 3 if images else 0)
        self.write(Command.LUT_CONFIG, count - 1, program.repeat, count - 1, max(0, len(images) - 1))
        self.write(Command.TIMING, *struct.pack("<II", program.exposure_us, program.period_us))
        self.write(Command.TRIGGER_MODE, 1 if images else 0)
        self.write(Command.TRIG_OUT_1, 0, 0xBB, 0xBB)
        self._post(2, b"".join(entry.encode() for entry in program.entries))
        if images:
            self._post(1, bytes(images[::-1] if len(images) == 2 else images))  # The chip wants a pair swapped.
        self.write(Command.VALIDATE, 0)
        self.sleep(0.1)
        self._await(lambda: not self.read(Command.VALIDATE)[0] & 0x80, "validation does not end", 600, 0.01)
        status = self.read(Command.VALIDATE)[0]
        if not images:
            # VSYNC counts as a trigger, and a pattern that fills its video frame leaves no time for black before it.
            status &= ~_NO_BLACK_FILL
        if fatal := _named(status, _FATAL | _DOUBTFUL if strict else _FATAL):
            raise DeviceError(f"projector: it rejects the pattern table: {fatal}")
        if doubtful := _named(status, _DOUBTFUL):
            log.warning("The projector accepts its pattern table with a warning: %s", doubtful)

    def _post(self, mailbox: int, data: bytes) -> None:
        self.write(Command.MAILBOX, mailbox)
        self.write(Command.MAILBOX_ADDRESS, 0)
        self.write(Command.MAILBOX_DATA, *data)
        self.write(Command.MAILBOX, 0)

    def running(self) -> bool:
        return bool(self.read(Command.MAIN_STATUS)[0] & 2)

    def check_hardware(self) -> None:
        if faults := _named(self.read(Command.HARDWARE_STATUS)[0], _HARDWARE_FAULTS):
            raise DeviceError(f"projector: it reports a {faults}")

    def start_repeating(self) -> None:
        for _ in range(2):  # The first start after video mode is sometimes ignored.
            self.write(Command.RUN, 2)
            self.sleep(0.01)
            if self.running():
                return self.check_hardware()
        raise DeviceError("projector: its sequence does not start")
