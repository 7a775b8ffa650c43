"""The turntable and the conveyor, as the firmware drives them."""

from typing import Any

from phytoscan.acquisition.devices import Conveyor, Device, PositionLostError, Turntable
from phytoscan.acquisition.drivers.controller import Controller, Status
from phytoscan.acquisition.rig_file import ConveyorSettings, TableDriveSettings
from phytoscan.core.errors import DeviceError, InputError

MIN_SPEED, MAX_SPEED, MAX_ACCELERATION = 32, 8000, 1_000_000
SWITCH_CLEAR_STEPS = 8
HOMING_TURNS = 1.25  # a whole turn, and the switch's own width if the table starts on it


class _Stepper(Device):
    """One axis of a controller. `scale` is its steps for each degree or millimetre."""

    def __init__(
        self, name: str, controller: Controller, settings: TableDriveSettings | ConveyorSettings, scale: float
    ) -> None:
        super().__init__(name)
        self._controller, self._settings, self._scale = controller, settings, scale
        self._sign = -1 if settings.reverse else 1
        self._speed = round(settings.speed * scale)
        self._acceleration = min(max(1, round(settings.acceleration * scale)), MAX_ACCELERATION)
        if not MIN_SPEED <= self._speed <= MAX_SPEED:
            raise InputError(
                f"{name}.speed is {self._speed} steps a second, and the firmware makes {MIN_SPEED} to {MAX_SPEED}: "
                f"choose {MIN_SPEED / scale:.3g} to {MAX_SPEED / scale:.3g}, or other microstep jumpers"
            )

    def _run(self, steps: int, command: str, first: int, *rest: int) -> Status:
        """Run a motion of at most `steps`, whose first argument is counted in the axis's own direction."""
        self.wait()
        seconds = abs(steps) / self._speed + self._speed / self._acceleration
        return self._controller.run(seconds, command, self._sign * first, self._speed, self._acceleration, *rest)

    def _connect(self) -> None:
        self._controller.connect()

    def _halt(self) -> None:
        self._controller.halt()

    def resume(self) -> None:
        self._controller.resume()
        super().resume()

    def _release(self) -> None:
        self._controller.close()

    def describe(self) -> dict[str, Any]:
        return {**self._controller.describe(), **self._settings.model_dump()}


class StepperTurntable(_Stepper, Turntable):
    def __init__(self, controller: Controller, settings: TableDriveSettings) -> None:
        super().__init__("turntable", controller, settings, settings.steps_per_turn / 360)
        self.settings = settings
        self._homed_in: int | None = None
        self._steps = 0

    def home(self) -> None:
        self._homed_in = None
        if self.settings.home_switch:
            farthest = round(self.settings.steps_per_turn * HOMING_TURNS)
            if self._run(farthest, "HOME", farthest, SWITCH_CLEAR_STEPS).state == "MISSED":
                raise DeviceError("turntable: the home switch did not open and close in a whole turn")
            # Zero lies past the switch, so that the table never has to back up through its backlash.
            offset = round(self.settings.home_offset * self._scale)
            self._run(farthest, "MOVE", offset)
        self._controller.command("ZERO")
        self._homed_in, self._steps = self._controller.session, 0

    def _check_homed(self) -> None:
        self.wait()
        if self._homed_in != self._controller.session:
            raise PositionLostError("turntable: its position is not known until it is homed")

    def move_to(self, degrees: float) -> None:
        self._check_homed()
        target = round(degrees * self._scale)  # Each target is rounded by itself, so errors do not add up.
        distance, self._steps = target - self._steps, target
        self._check_position(self._run(distance, "MOVE", target))

    def _check_position(self, status: Status) -> None:
        if status.state == "MOVING" or self._sign * status.table != self._steps:
            raise PositionLostError(f"turntable: it is at step {self._sign * status.table}, not {self._steps}")

    def angle(self) -> float:
        self._check_homed()
        self._check_position(self._controller.status())
        return self._steps * 360 / self.settings.steps_per_turn


class StepperConveyor(_Stepper, Conveyor):
    def __init__(self, controller: Controller, settings: ConveyorSettings) -> None:
        super().__init__("conveyor", controller, settings, settings.steps_per_mm)
        self.settings = settings
        self._reach, self._overrun = round(settings.reach * self._scale), round(settings.overrun * self._scale)
        self._gap = max(1, round(settings.gap * self._scale))
        self._parked: tuple[int, int] | None = None  # session and belt position of the plant that was brought in
        self._spent = False  # whether the plant at the sensor has had its turn
        self._interrupted = False
        braking = settings.speed**2 / (2 * settings.acceleration)
        if braking > settings.overrun:
            raise InputError(
                f"conveyor.overrun is {settings.overrun:g} mm, but the belt needs {braking:.0f} mm to stop: "
                "lower speed, or raise acceleration"
            )

    def _convey(self, command: str, *rest: int) -> Status:
        self._interrupted = True
        status = self._run(self._reach, command, self._reach, self._gap, *rest)
        self._interrupted = self._spent = False
        return status

    def advance(self) -> None:
        self.wait()
        self._parked = None
        status = self._controller.status()
        if self._interrupted and status.plant:
            self._interrupted = self._spent = False
            raise PositionLostError(
                "conveyor: the belt stopped while a plant was passing the sensor, and it is not known which. "
                "Put the plant to scan in the middle of the booth, and start again"
            )
        if self._spent or not status.plant:
            status = self._convey("FEED", self._overrun)
            if status.state == "MISSED":
                self._interrupted = True
                raise DeviceError(f"conveyor: no plant came within {self.settings.reach:g} mm")
            if not status.plant:
                raise PositionLostError(
                    "conveyor: the sensor is clear again after the overrun: a leaf tripped it, or overrun is too long"
                )
        self._parked, self._spent = (self._controller.session, status.belt), True

    def verify(self) -> None:
        self.wait()
        status = self._controller.status()
        if not status.plant or self._parked != (self._controller.session, status.belt):
            raise PositionLostError("conveyor: the plant is no longer at the sensor")

    def dismiss(self) -> None:
        self._parked = None
        if self._convey("CLEAR").state == "MISSED":
            self._interrupted = True
            raise DeviceError(f"conveyor: the plant sensor stayed covered for {self.settings.reach:g} mm")

    def keep(self) -> None:
        self._spent = False

    def occupied(self) -> bool:
        return self._controller.sees_plant()

    def confirm(self) -> None:
        self._spent = self._interrupted = False
