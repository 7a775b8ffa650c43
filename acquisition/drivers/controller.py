"""The host's side of the firmware's line protocol, which firmware/README.md defines."""

import binascii
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from phytoscan.acquisition.devices import Light, PositionLostError
from phytoscan.acquisition.drivers.serial_port import Port, SerialPort
from phytoscan.acquisition.rig_file import ControllerSettings
from phytoscan.core.errors import DeviceError

IDENTITY = ["phytoscan", "1"]
ATTEMPTS = 8
POLL_S = 0.01
BRAKING_S = 10.0

_REFUSALS = {"BUTTON": "the stop button was pressed", "BUSY": "a motor is still turning"}


def seal(text: str) -> bytes:
    """A line with its CRC-16/CCITT-FALSE, without the newline."""
    data = text.encode("ascii")
    return data + b"*%04X" % binascii.crc_hqx(data, 0xFFFF)


def unseal(line: bytes) -> list[str] | None:
    """The words of a line, or None if it was garbled."""
    if not line.isascii():
        return None
    text = line[:-5].decode("ascii")
    return text.split() if seal(text) == line and len(text.split()) > 1 else None


class Status(NamedTuple):
    """`state` is MOVING, or how the last motion ended. Positions are in steps."""

    state: str
    table: int
    belt: int
    home: int
    plant: int
    light: int
    triggers: int


class Controller(Light):
    """The Arduino: it switches the light, pulses the cameras, and moves the motors of `steppers`.

    `session` counts greetings. A position is known only within the session in which it was found.
    """

    def __init__(self, settings: ControllerSettings, open_port: Callable[[], Port] | None = None) -> None:
        super().__init__(f"controller on {settings.port}" if settings.port else "controller")
        self.settings, self.session, self.resent = settings, 0, 0
        self._open_port = open_port or (lambda: SerialPort(settings.port, settings.baud))
        self._port: Port | None = None
        self._turn = threading.RLock()
        self._number = 0
        self._closing = threading.Event()

    def _connect(self) -> None:
        self._port = port = self._open_port()
        deadline = time.monotonic() + self.settings.boot_s
        while (line := port.receive(deadline - time.monotonic())) and time.monotonic() < deadline:
            if line.startswith(b"Grbl"):
                raise DeviceError(f'{self.name}: it runs GRBL. Set driver = "grbl", or run make -C firmware flash')
            if b"BOOT" in line:
                break
        self._greet()
        self._closing = threading.Event()
        threading.Thread(target=self._beat, args=[self._closing], name="controller heartbeat", daemon=True).start()

    def _greet(self) -> None:
        inverted = (self.settings.home_active == "high") + 2 * (self.settings.plant_active == "high")
        with self._turn:
            identity = self._ask("HELLO", round(self.settings.silence_s * 1000), inverted)
            if identity != IDENTITY:
                raise DeviceError(f"{self.name}: it runs {' '.join(identity)!r}. Run make -C firmware flash")
            self.session += 1

    def _beat(self, closing: threading.Event) -> None:
        while not closing.wait(self.settings.silence_s / 5):
            with suppress(DeviceError):  # The scan's own next command meets the same fault, and reports it.
                self._ask("STATUS")

    def _ask(self, *words: object) -> list[str]:
        """Send a command until its reply comes back whole. The firmware carries it out at most once."""
        with self._turn:
            if self._port is None:
                raise DeviceError(f"{self.name}: not connected")
            self._number = self._number % 65535 + 1
            # The first newline ends whatever noise left in the firmware's buffer.
            line = b"\n" + seal(" ".join(map(str, (self._number, *words)))) + b"\n"
            for _ in range(ATTEMPTS):
                self._port.send(line)
                if reply := self._reply(self._port):
                    return self._accept(words[0], reply)
                self.resent += 1
            raise DeviceError(f"{self.name}: no valid reply to {words[0]} in {ATTEMPTS} tries; check the cable")

    def _reply(self, port: Port) -> list[str] | None:
        deadline = time.monotonic() + self.settings.reply_s
        for _ in range(100):  # Late replies to earlier lines come first.
            line = port.receive(deadline - time.monotonic())
            words = unseal(line) if line else None
            if words is None or words[:2] == ["0", "ERR"]:
                break
            if words[0] == str(self._number):
                return words[1:]
        return None

    def _accept(self, command: object, reply: list[str]) -> list[str]:
        if reply[0] == "OK":
            return reply[1:]
        cause = " ".join(reply[1:])
        if cause == "RESET":
            raise PositionLostError(f"{self.name}: it was reset, and the position is lost; check its power and cable")
        raise DeviceError(f"{self.name}: {command} was refused: {_REFUSALS.get(cause, cause)}")

    def command(self, *words: object) -> list[str]:
        """Send a command, unless halted. The check and the sending are one step, so nothing follows a stop."""
        with self._turn:
            self.wait()
            return self._ask(*words)

    def status(self) -> Status:
        state, *numbers = self.command("STATUS")
        return Status(state, *map(int, numbers))

    def sees_plant(self) -> bool:
        """Ask the plant sensor, even while halted. A board that was reset is greeted first."""
        with self._turn:
            try:
                state, *numbers = self._ask("STATUS")
            except PositionLostError:
                self._greet()
                state, *numbers = self._ask("STATUS")
        return bool(Status(state, *map(int, numbers)).plant)

    def run(self, seconds: float, *words: object) -> Status:
        """Start a motion that should take at most `seconds`, and wait for its end: IDLE or MISSED."""
        self.command(*words)
        deadline = time.monotonic() + 2 * seconds + 30
        try:
            while (status := self.status()).state == "MOVING":
                if time.monotonic() > deadline:
                    raise DeviceError(f"{self.name}: {words[0]} did not end")
                self.wait(POLL_S)
        except BaseException:
            with suppress(DeviceError):
                self._halt()
            raise
        causes = {
            "STOPPED": "it was told to",
            "BUTTON": "the stop button was pressed",
            "SILENT": f"it heard nothing from this computer for {self.settings.silence_s:g} s",
        }
        if status.state in causes:
            raise PositionLostError(f"{self.name}: it stopped short because {causes[status.state]}")
        return status

    def switch(self, on: bool) -> None:
        self.command("LIGHT", int(on))

    def is_on(self) -> bool:
        return bool(self.status().light)

    def trigger(self) -> None:
        self.command("TRIGGER", self.settings.trigger_us)

    def _halt(self) -> None:
        with suppress(PositionLostError):  # A board that was reset is still and dark.
            self._ask("STOP")

    def _come_to_rest(self) -> None:
        deadline = time.monotonic() + BRAKING_S
        while self._ask("STATUS")[0] == "MOVING" and time.monotonic() < deadline:
            time.sleep(POLL_S)

    def resume(self) -> None:
        """Take commands again in a new session, which also gets over a reset and a press of the stop button."""
        with suppress(PositionLostError):
            self._come_to_rest()
        self._greet()
        super().resume()

    def _release(self) -> None:
        self._closing.set()
        with self._turn:
            if self._port is None:
                return
            try:
                if self.halted.is_set():
                    with suppress(DeviceError):
                        self._come_to_rest()
                        self._ask("RELEASE")
            finally:
                self._port.close()
                self._port = None

    def describe(self) -> dict[str, Any]:
        return {"driver": self.settings.driver, "port": self.settings.port, "firmware": " ".join(IDENTITY)}
