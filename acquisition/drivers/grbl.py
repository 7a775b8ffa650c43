"""A turntable on the X axis of GRBL 1.1."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from phytoscan.acquisition.devices import PositionLostError, Turntable
from phytoscan.acquisition.drivers.serial_port import Port, SerialPort
from phytoscan.acquisition.rig_file import ControllerSettings, TableDriveSettings
from phytoscan.core.errors import DeviceError

POLL_S = 0.2  # GRBL asks for at most five status queries a second.
BRAKING_S = 10.0
SOFT_RESET = b"\x18"

_REPORT = re.compile(r"<([A-Za-z]+(?::\d)?)\|[MW]Pos:(-?\d+\.\d+),.*>")
_SETTING = re.compile(r"\$(\d+)=(-?\d+(?:\.\d+)?)")
_ERRORS = {"error:8": "it is moving", "error:9": "it is locked by an alarm", "error:22": "no feed rate is set"}

# Setting number: the value needed, and why.
_NEEDED = {1: (255, "hold the table between moves"), 13: (0, "report in its own units"), 20: (0, "turn without end")}


class GrblTurntable(Turntable):
    """GRBL's lines carry no checksum, so every move is checked against the position that it then reports.

    Its own steps for a unit ($100) are left alone: angles are converted through `steps_per_turn`.
    """

    def __init__(
        self, controller: ControllerSettings, settings: TableDriveSettings, open_port: Callable[[], Port] | None = None
    ) -> None:
        super().__init__(f"GRBL on {controller.port}")
        self.controller, self.settings = controller, settings
        self._open_port = open_port or (lambda: SerialPort(controller.port, controller.baud))
        self._port: Port | None = None
        self._turn = threading.RLock()
        self._stored: dict[int, float] = {}
        self._version = ""
        self._zero: float | None = None
        self._steps = 0
        self._moving = False

    @property
    def _line(self) -> Port:
        if self._port is None:
            raise DeviceError(f"{self.name}: not connected")
        return self._port

    def _connect(self) -> None:
        self._port = self._open_port()
        if not self._await_banner():
            self._line.send(SOFT_RESET)  # Boards that do not reset on opening stay silent.
            if not self._await_banner():
                raise DeviceError(f"{self.name}: no GRBL banner; check the port and the baud rate")
        if not self._version.startswith("1.1"):
            raise DeviceError(f"{self.name}: it runs GRBL {self._version}, and 1.1 is needed")
        self._read_settings()
        for number, (value, purpose) in _NEEDED.items():
            if self._stored.get(number) != value:
                if not self.controller.write_settings:
                    raise DeviceError(
                        f"{self.name}: it needs ${number}={value} to {purpose}. "
                        "Set controller.write_settings = true once to store that"
                    )
                self._ask(f"${number}={value}")

    def _read_settings(self) -> None:
        self._stored = {int(found[1]): float(found[2]) for found in map(_SETTING.match, self._ask("$$")) if found}
        if not all(self._stored.get(number, 0) > 0 for number in (100, 110, 120)):
            raise DeviceError(f"{self.name}: its settings $100, $110 and $120 could not be read")

    def _await_banner(self) -> bool:
        self._zero, self._moving = None, False
        deadline = time.monotonic() + self.controller.boot_s
        while (line := self._line.receive(deadline - time.monotonic())) and time.monotonic() < deadline + 1:
            if found := re.search(rb"Grbl (\d\S*)", line):
                self._version = found[1].decode("ascii", "replace")
                return True
        return False

    def _receive(self, seconds: float) -> str | None:
        line = self._line.receive(seconds)
        text = line.decode("ascii", "replace") if line else ""
        if text.startswith(("Grbl", "ALARM:")):
            self._zero, self._moving = None, False
            cause = "it was reset" if text.startswith("Grbl") else f"it raised {text}"
            raise PositionLostError(f"{self.name}: {cause}, and the position is lost")
        return text or None

    def _ask(self, command: str) -> list[str]:
        """Send one line, and return what came before its `ok`. A line is never sent twice."""
        with self._turn:
            self._line.send(command.encode() + b"\n")
            lines: list[str] = []
            while len(lines) < 200 and (line := self._receive(self.controller.boot_s)):
                if line == "ok":
                    return lines
                if line.startswith("error:"):
                    raise DeviceError(f"{self.name}: {command} was refused: {_ERRORS.get(line, line)}")
                lines.append(line)
            raise DeviceError(f"{self.name}: no answer to {command}; check the cable")

    def _report(self) -> tuple[str, float]:
        """GRBL's state, and its position in its own units."""
        with self._turn:
            # A late report would describe the past, so take in what is waiting first.
            for _ in range(200):
                if not self._receive(0):
                    break
            for _ in range(8):
                self._line.send(b"?")
                if found := _REPORT.fullmatch(self._receive(self.controller.reply_s) or ""):
                    return found[1], float(found[2])
            raise DeviceError(f"{self.name}: no status report; check the cable")

    def _units(self, steps: float) -> float:
        return (-steps if self.settings.reverse else steps) / self._stored[100]

    def _is_at_target(self, position: float) -> bool:
        if self._zero is None:
            raise PositionLostError(f"{self.name}: its position is not known until it is homed")
        # Reports have three decimals.
        return abs(position - self._zero - self._units(self._steps)) <= abs(self._units(0.5)) + 0.0015

    def home(self) -> None:
        self.wait()
        if self._report()[0] == "Alarm":
            self._ask("$X")
        self._ask("G21 G90 G92 X0")
        self._zero, self._steps = self._report()[1], 0

    def move_to(self, degrees: float) -> None:
        self.wait()
        self._is_at_target(0.0)
        target = round(degrees * self.settings.steps_per_turn / 360)
        feed = min(abs(self._units(self.settings.speed * self.settings.steps_per_turn / 360)) * 60, self._stored[110])
        seconds = abs(self._units(target - self._steps)) / feed * 60 + feed / 60 / self._stored[120]
        try:
            with self._turn:
                self.wait()
                self._steps, self._moving = target, True
                self._ask(f"G1 X{self._units(target):.5f} F{feed:.3f}")
            self._await_arrival(time.monotonic() + 2 * seconds + 30)
        except BaseException:
            with suppress(DeviceError):
                self._halt()
            raise
        self._moving = False

    def _await_arrival(self, deadline: float) -> None:
        idle_elsewhere = 0  # `ok` means queued, so the first report may still say Idle.
        while idle_elsewhere < 3 and time.monotonic() < deadline:
            self.wait(POLL_S)
            with self._turn:
                self.wait()
                state, position = self._report()
                if state == "Idle" and self._is_at_target(position):
                    return
            if state not in ("Idle", "Run"):
                raise PositionLostError(f"{self.name}: it went into {state} during a move")
            idle_elsewhere += state == "Idle"
        raise PositionLostError(f"{self.name}: the table did not arrive where it was sent")

    def angle(self) -> float:
        self.wait()
        state, position = self._report()
        if not self._is_at_target(position) or state != "Idle":
            raise PositionLostError(f"{self.name}: the table is not where it was sent")
        return self._steps * 360 / self.settings.steps_per_turn

    def _halt(self) -> None:
        """Brake with a feed hold, then empty the queue with a reset, which alone would stop dead."""
        with self._turn, suppress(PositionLostError):
            if self._moving:
                self._line.send(b"!")
                deadline = time.monotonic() + BRAKING_S
                while self._report()[0] in ("Run", "Hold:1") and time.monotonic() < deadline:
                    time.sleep(POLL_S)
                self._line.send(SOFT_RESET)
                self._await_banner()

    def resume(self) -> None:
        with suppress(PositionLostError):  # A reset between scans does no harm: the next one homes first.
            self._report()
        super().resume()

    def _release(self) -> None:
        with self._turn:
            if self._port is not None:
                self._port.close()
            self._port = None

    def describe(self) -> dict[str, Any]:
        stored = {f"${number}": self._stored[number] for number in (100, 110, 120)}
        common = self.settings.model_dump(include={"steps_per_turn", "speed", "reverse"})
        return {"driver": "grbl", "port": self.controller.port, "firmware": self._version, **stored, **common}
