"""Basler cameras through pypylon, chosen by serial number."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from phytoscan.acquisition.devices import FrameError, Shot
from phytoscan.acquisition.drivers.basler_nodes import (
    Nodes,
    configure,
    configure_stream,
    pixel_layout,
    ptp_state,
    sending_time,
)
from phytoscan.acquisition.drivers.triggered import TriggeredCameras
from phytoscan.acquisition.rig_file import BaslerSettings
from phytoscan.core.errors import DeviceError, import_extra

LAYERS = {"gige": "BaslerGigE", "usb": "BaslerUsb", "emulator": "BaslerCamEmu"}
NO_COUNTER = 2**64 - 1
SLICE_S = 0.1  # Waits inside pylon cannot be interrupted, so they are kept short.
REPORTED = ("Width", "Height", "PixelFormat", "PayloadSize", "ExposureTime", "Gain", "GainRaw", "TriggerSource")
REPORTED_LINK = ("GevSCPSPacketSize", "GevSCPD", "GevSCFTD", "DeviceLinkThroughputLimit")


def _pylon_says(error: BaseException) -> str:
    """An error's text on one line, without the source file and line that pylon appends."""
    return " ".join(re.sub(r"\(file '[^']*', line \d+\)", "", str(error)).split())


@dataclass
class _Unit:
    """An open camera, and what is needed to read its frames."""

    camera: Any
    nodes: Nodes
    bayer: str | None
    shift: int
    tick_s: float
    has_clock: bool
    report: dict[str, Any]


class BaslerCameras(TriggeredCameras):
    """`pulse` sends a pulse down the trigger line, for hardware triggering. `patience_s` limits the wait for PTP.

    Only the one transport layer that the settings name is ever searched. `pylon` stands in for the module.
    """

    def __init__(
        self,
        settings: BaslerSettings,
        pulse: Callable[[], None] | None = None,
        patience_s: float = 50.0,
        buffers: int = 3,
        pylon: Any = None,
    ) -> None:
        longest_s = max(settings.image(name).exposure_ms or 0 for name in settings.serials) / 1000
        sync_s = None if settings.trigger == "software" else settings.sync_ms / 1000
        self._exposure_timeout_s = settings.timeout_s + longest_s
        super().__init__("cameras", tuple(settings.serials), self._exposure_timeout_s, sync_s)
        self.settings, self.buffers, self.units = settings, buffers, dict[str, _Unit]()
        self._pulse, self._patience_s, self._pylon = pulse, patience_s, pylon
        self._layer: Any = None

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        """Name the camera in whatever goes wrong with it."""
        try:
            yield
        except (self._pylon.GenericException, DeviceError) as error:
            if name in self.units and self.units[name].camera.IsCameraDeviceRemoved():
                raise FrameError(f"{name}: it was unplugged") from error
            kind = FrameError if isinstance(error, FrameError) else DeviceError
            raise kind(f"{name} (serial {self.settings.serials[name]}): {_pylon_says(error)}") from error

    def _connect(self) -> None:
        settings = self.settings
        if settings.transport == "emulator":
            os.environ.setdefault("PYLON_CAMEMU", str(max(15, len(self.names))))
        elif odd := [f"{name} ({serial!r})" for name, serial in settings.serials.items() if not serial.isdigit()]:
            raise DeviceError(f"{', '.join(odd)}: not a serial number. Copy the digits from the camera's label")
        self._pylon = self._pylon or import_extra("pypylon.pylon", "basler")
        self._layer = self._pylon.TlFactory.GetInstance().CreateTl(LAYERS[settings.transport])
        if self._layer is None:
            raise DeviceError(f"cameras: this pypylon has no {settings.transport} transport layer")
        self._open_missing()

    def _open_missing(self) -> None:
        """Open every camera that is not open, and name all that fail."""
        try:
            found = {info.GetSerialNumber(): info for info in self._layer.EnumerateDevices()}
        except self._pylon.GenericException as error:
            raise DeviceError(f"cameras: the search failed: {_pylon_says(error)}") from error
        faults = []
        for name in (name for name in self.names if name not in self.units):
            try:
                with self._blaming(name):
                    if self.settings.serials[name] not in found:
                        raise DeviceError("not found")
                    self.units[name] = self._open(name, found[self.settings.serials[name]])
            except DeviceError as error:
                faults.append(str(error))
        if faults:
            spare = sorted(set(found) - set(self.settings.serials.values()))
            raise DeviceError("; ".join(faults + [f"found but not in the rig file: {', '.join(spare)}"] * bool(spare)))
        if self.settings.trigger == "action":
            self._await_ptp()

    def _open(self, name: str, info: Any) -> _Unit:
        pylon = self._pylon
        camera = pylon.InstantCamera(self._layer.CreateDevice(info))
        try:
            self._claim(camera)
            nodes = Nodes(camera)
            configure(nodes, self.settings, name)
            waiting_s, sending_s = sending_time(nodes)
            configure_stream(Nodes(camera.StreamGrabberNodeMap), self.settings.image(name), sending_s)
            self.timeout_s = max(self.timeout_s, self._exposure_timeout_s + waiting_s + sending_s)
            if self.settings.transport == "gige":
                Nodes(camera.TLNodeMap).offer("HeartbeatTimeout", round(self.settings.heartbeat_s * 1000))
            # Read last: mirroring the picture changes the Bayer layout on some models.
            bayer, shift = pixel_layout(nodes.get("PixelFormat"))
            values = {node: nodes.get(node) for node in REPORTED + REPORTED_LINK}
            report = {"serial": info.GetSerialNumber(), "model": info.GetModelName()}
            report |= {node: value for node, value in values.items() if value is not None}
            has_clock = self.settings.check_clocks and nodes.find("TimestampLatch") is not None
            camera.MaxNumBuffer.Value = self.buffers
            camera.StartGrabbing(pylon.GrabStrategy_OneByOne)
            return _Unit(camera, nodes, bayer, shift, nodes.tick_s, has_clock, report)
        except BaseException:
            camera.DestroyDevice()
            raise

    def _claim(self, camera: Any) -> None:
        """A GigE camera stays with a program that crashed until its heartbeat runs out."""
        deadline = time.monotonic() + self.settings.heartbeat_s + 1
        while True:
            try:
                camera.Open()
                return
            except self._pylon.GenericException as error:
                if "0XE1018006" not in str(error).upper():
                    raise
                if time.monotonic() > deadline:
                    raise DeviceError("another program is using it") from error
                time.sleep(0.25)

    def _await_ptp(self) -> None:
        deadline = time.monotonic() + self._patience_s
        while True:
            states = {}
            for name, unit in self.units.items():
                with self._blaming(name):
                    states[name], unit.tick_s = ptp_state(unit.nodes), unit.nodes.tick_s
            count = Counter(states.values())
            if count["Master"] <= 1 and count["Master"] + count["Slave"] == len(states):  # A switch may be the master.
                return
            if time.monotonic() > deadline:
                waiting = ", ".join(f"{name} is {state}" for name, state in states.items() if state != "Slave")
                raise DeviceError(f"cameras: their PTP clocks did not agree in {self._patience_s:g} s: {waiting}")
            time.sleep(0.1)

    def _restart(self) -> None:
        for name, unit in list(self.units.items()):
            with suppress(self._pylon.GenericException):
                if not unit.camera.IsCameraDeviceRemoved():
                    unit.camera.StopGrabbing()
                    unit.camera.StartGrabbing(self._pylon.GrabStrategy_OneByOne)
                    continue
            self._drop(name)
        if len(self.units) < len(self.names):
            self._open_missing()

    def _drop(self, name: str) -> None:
        with suppress(self._pylon.GenericException):
            self.units.pop(name).camera.DestroyDevice()

    def _release(self) -> None:
        for name in list(self.units):
            self._drop(name)
        if self._layer is not None:
            self._pylon.TlFactory.GetInstance().ReleaseTl(self._layer)
        self._layer = None
        super()._release()

    def _arm(self) -> None:
        for name, unit in self.units.items():
            with self._blaming(name):
                if unit.camera.CanWaitForFrameTriggerReady() and not unit.camera.WaitForFrameTriggerReady(
                    round(self.timeout_s * 1000), self._pylon.TimeoutHandling_Return
                ):
                    raise FrameError("it did not get ready for a trigger")

    def _ticks(self, name: str) -> int:
        with self._blaming(name):
            nodes = self.units[name].nodes
            nodes.need("TimestampLatch").Execute()
            return nodes.need("TimestampLatchValue").Value

    def _clock(self, name: str) -> float | None:
        return self._ticks(name) * self.units[name].tick_s if self.units[name].has_clock else None

    def _fire(self) -> None:
        if self.settings.trigger == "action":
            self._schedule_action()
        elif self.settings.trigger == "software":
            for name, unit in self.units.items():
                with self._blaming(name):
                    unit.camera.ExecuteSoftwareTrigger()
        elif self._pulse is None:
            raise DeviceError("cameras: nothing is set up to pulse their trigger line")
        else:
            self._pulse()

    def _schedule_action(self) -> None:
        settings, pylon = self.settings, self._pylon
        at_ns = self._ticks(self.names[0]) + round(settings.action_lead_ms * 1e6)  # Under PTP a tick is 1 ns.
        try:
            command = self._layer.ScheduledActionCommand(settings.action_key, 1, 1, at_ns, str(settings.broadcast))
            _, answers = command.IssueWait(round(self.timeout_s * 1000), len(self.names))
        except pylon.GenericException as error:
            raise DeviceError(f"cameras: the action command to {settings.broadcast} failed: {error}") from error
        causes = {
            pylon.GigEActionCommandStatus_NoRefTime: "has lost the PTP clock",
            pylon.GigEActionCommandStatus_Overflow: "has too many actions queued",
            pylon.GigEActionCommandStatus_ActionLate: "got the action too late; raise action_lead_ms",
        }
        # A camera that does not answer is named when its frame fails to come.
        if faults := [f"the camera at {address} {causes[status]}" for address, status in answers if status in causes]:
            raise FrameError("; ".join(faults))

    def _take(self, name: str, seconds: float) -> Shot | None:
        unit, deadline = self.units[name], time.monotonic() + seconds
        while True:
            left = deadline - time.monotonic()
            if unit.camera.IsCameraDeviceRemoved():
                raise FrameError("it was unplugged")
            try:
                wait_ms = round(1000 * min(max(left, 0), SLICE_S))
                with unit.camera.RetrieveResult(wait_ms, self._pylon.TimeoutHandling_Return) as result:
                    if result.IsValid():
                        return self._shot(unit, result)
            except self._pylon.GenericException as error:
                raise FrameError(_pylon_says(error)) from error
            if left <= 0:
                return None
            self.wait()

    def _shot(self, unit: _Unit, result: Any) -> Shot:
        if not result.GrabSucceeded():
            said = " ".join(result.ErrorDescription.split())
            raise FrameError(f"incomplete buffer (pylon's error 0x{result.ErrorCode:08X}: {said})")
        info = {}
        if result.BlockID != NO_COUNTER and (result.BlockID or self.settings.transport != "gige"):
            info["counter"] = result.BlockID
        if unit.has_clock:
            info["time"] = result.TimeStamp * unit.tick_s
        image = result.Array
        return Shot(image << unit.shift if unit.shift else image, unit.bayer, info)

    def describe(self) -> dict[str, Any]:
        common = self.settings.model_dump(include={"driver", "transport", "trigger"})
        proof = "counters and clocks" if all(unit.has_clock for unit in self.units.values()) else "counters"
        return {**common, "proof": proof, "each": {name: unit.report for name, unit in self.units.items()}}
