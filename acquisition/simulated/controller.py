"""The firmware as the host sees it, moving a simulated scene. The real driver talks to it, through a faulty wire."""

from collections import deque
from collections.abc import Callable

from phytoscan.acquisition.drivers.controller import IDENTITY, seal, unseal
from phytoscan.acquisition.rig_file import TableDriveSettings
from phytoscan.acquisition.simulated.scene import Scene

POT_STEPS = 10_000


class SimulatedBoard:
    """A `Port`. A motion gets half way at once, and ends at the next STATUS but one."""

    def __init__(self, scene: Scene, table: TableDriveSettings | None, on_trigger: Callable[[], None]) -> None:
        self._scene, self._on_trigger = scene, on_trigger
        self._table = table or TableDriveSettings(steps_per_turn=360)
        self._lines: deque[bytes] = deque()
        self._noise = 0
        self._reset()

    def _reset(self) -> None:
        self._greeted = self._scene.lamps = False
        self._last: tuple[str, str] | None = None
        self._state, self._steps, self._belt, self._triggers = "IDLE", 0, 0, 0
        self._finish: Callable[[], None] | None = None
        self._say(f"0 BOOT {' '.join(IDENTITY)}")

    def _through_wire(self, line: bytes) -> bytes:
        if not self._scene.faults.strikes("garbled_line"):
            return line
        self._noise += 7
        at = self._noise % len(line)
        return line[:at] + bytes([line[at] ^ 1]) + line[at + 1 :]

    def _say(self, text: str) -> None:
        self._lines.append(self._through_wire(seal(text)))

    def send(self, data: bytes) -> None:
        if self._greeted and self._scene.faults.strikes("controller_reset"):
            return self._reset()
        if (words := unseal(self._through_wire(data.strip()))) is None:
            return self._say("0 ERR CHECKSUM")
        number, command, *arguments = words
        if command == "HELLO" or self._last is None or self._last[0] != number:
            self._last = number, self._execute(command, [int(argument) for argument in arguments])
        return self._say(" ".join(self._last))

    def receive(self, seconds: float) -> bytes | None:
        return self._lines.popleft() if self._lines else None

    def close(self) -> None:
        self._scene.lamps = False

    def _execute(self, command: str, arguments: list[int]) -> str:
        scene = self._scene
        if not self._greeted and command != "HELLO":
            return "ERR RESET"
        if self._finish and command not in ("HELLO", "STATUS", "STOP", "LIGHT"):
            return "ERR BUSY"
        match command:
            case "HELLO" | "STOP":
                self._state = "STOPPED" if self._finish else self._state
                self._greeted, scene.lamps, self._finish = True, False, None
                return " ".join(["OK", *IDENTITY]) if command == "HELLO" else "OK"
            case "STATUS":
                return self._status()
            case "MOVE":
                half = (arguments[0] - self._steps) // 2
                self._turn(half)
                self._start(lambda: self._turn(arguments[0] - self._steps))
            case "HOME":
                self._start(self._home)
            case "FEED" | "CLEAR":
                scene.pot_at_sensor, self._belt = False, self._belt + POT_STEPS // 2
                self._start(self._arrive if command == "FEED" else lambda: None)
            case "ZERO":
                self._steps = 0
            case "LIGHT":
                scene.lamps = bool(arguments[0])
            case "TRIGGER":
                self._triggers += 1
                self._on_trigger()
        return "OK"

    def _status(self) -> str:
        scene = self._scene
        fields = (self._steps, self._belt, 0, int(scene.pot_at_sensor), int(scene.lamps), self._triggers)
        reply = f"OK {self._state} {' '.join(map(str, fields))}"
        if self._finish:
            self._state = "IDLE"
            self._finish()
            self._finish = None
        return reply

    def _start(self, finish: Callable[[], None]) -> None:
        self._state, self._finish = "MOVING", finish

    def _turn(self, steps: int) -> None:
        self._steps += steps
        turn = self._table.steps_per_turn
        self._scene.angle = (round(self._scene.angle * turn / 360) + steps) * 360 / turn

    def _home(self) -> None:
        """The switch sits where it puts the table's zero at the scene's."""
        self._scene.angle = 0.0
        sign = -1 if self._table.reverse else 1
        self._turn(-sign * round(self._table.home_offset * self._table.steps_per_turn / 360))
        self._steps = 0

    def _arrive(self) -> None:
        if self._scene.pots_waiting == 0:
            self._state = "MISSED"
            return
        if self._scene.pots_waiting:
            self._scene.pots_waiting -= 1
        self._scene.pot += 1
        self._scene.pot_at_sensor = True
