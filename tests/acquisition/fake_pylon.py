"""A strict stand-in for pypylon, with what pylon's emulator lacks: one naming scheme a camera, clocks, PTP, action
commands, exclusive access, unplugging and a link that overflows. It opens no socket."""

import time
from collections import deque
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

LOCKED_WHILE_GRABBING = {"Width", "Height", "PixelFormat", "GevSCPSPacketSize", "UserSetLoad"}
SUBNET = "192.0.2.255"  # reserved for documentation
GIGE_STREAM = ("FrameRetention", 200, (1, 65535))
BAYER8 = ("BayerBG8", "BayerBG12", "Mono8", "Mono12", "Mono12Packed")


class GenericException(Exception):
    pass


class Absent:
    def IsValid(self):
        return False

    IsReadable = IsWritable = IsValid

    @property
    def Value(self):
        raise GenericException("The node does not exist")


class Node:
    def __init__(self, device, name, value=None, limits=None, run=None, writable=True):
        self._device, self._name, self._value, self._run, self._writable = device, name, value, run, writable
        if isinstance(value, str):
            self.Symbolics = limits or (value,)
        elif limits:
            self.Min, self.Max, self.Inc = (*limits, 1)[:3]

    def IsValid(self):
        return True

    def IsReadable(self):
        return self._run is None

    def IsWritable(self):
        return self._writable and not (self._device.grabbing and self._name in LOCKED_WHILE_GRABBING)

    @property
    def Value(self):
        self._device.reach()
        return self._value() if callable(self._value) else self._value

    @Value.setter
    def Value(self, value):
        self._device.reach()
        if type(value) is not type(self._value) and (type(value), type(self._value)) != (int, float):
            raise TypeError(f"{self._name} takes {type(self._value)}, not {type(value)}")
        fits = value in self.Symbolics if isinstance(value, str) else True
        if hasattr(self, "Min"):
            fits = self.Min <= value <= self.Max and (
                isinstance(self._value, float) or (value - self.Min) % self.Inc == 0
            )
        if not (self.IsWritable() and fits):
            raise GenericException(f"{self._name} refuses {value} : thrown in node (file 'x.h', line 1)")
        if self._name in ("TriggerMode", "TriggerSource") and self._device["TriggerSelector"] != "FrameStart":
            return  # It went to the other trigger.
        self._value = value

    def Execute(self):
        self._device.reach()
        if not self.IsWritable():
            raise GenericException(f"{self._name} is locked")
        self._run()


class Device:
    """`model` is classic (SFNC 1, GigE), ace2 (SFNC 2, GigE) or usb. `faults` holds one entry for each trigger."""

    def __init__(self, world, serial, model):
        self.world, self.serial, self.model = world, serial, model
        self.plugged, self.owner, self.grabbing, self.busy_opens = True, None, False, 0
        self.frames, self.faults, self.on_the_wire = deque(), deque(), []
        self.block, self.ptp_polls, self.latched = 0, 0, 0
        self.epoch = float(int(serial) % 997)
        self.load_defaults()

    def GetSerialNumber(self):
        return self.serial

    def GetModelName(self):
        return self.model

    def __getitem__(self, name):
        return self.nodes[name].Value

    def reach(self):
        if not self.plugged:
            raise GenericException("The device has been removed")

    def load_defaults(self):
        old = self.model == "classic"
        abs_ = "Abs" * old
        spec = {
            "UserSetSelector": ("Default",),
            "Width": (64, (16, 1920, 4)),
            "Height": (48, (16, 1200, 2)),
            "PixelFormat": ("Mono8", BAYER8),
            "ExposureAuto": ("Continuous", ("Off", "Continuous")),
            f"ExposureTime{abs_}": (5000.0, (35.0, 1e6)),
            "GainRaw" if old else "Gain": (51, (51, 512)) if old else (0.0, (0.0, 24.0)),
            "BalanceRatioSelector": ("Red", ("Red", "Green", "Blue")),
            f"BalanceRatio{abs_}": (1.0, (0.0, 16.0)),
            {"classic": "LightSourceSelector", "ace2": "BslLightSourcePreset"}.get(self.model, "LightSourcePreset"): (
                "Daylight5000K",
                ("Off", "Daylight5000K"),
            ),
            **({"BslColorSpace": ("sRgb", ("Off", "sRgb"))} if self.model == "ace2" else {}),
            **({"GammaEnable": (True,)} if old else {}),
            "AcquisitionMode": ("SingleFrame", ("SingleFrame", "Continuous")),
            "TriggerSelector": ("AcquisitionStart", ("AcquisitionStart", "FrameStart")),
            "TriggerMode": ("Off", ("Off", "On")),
            "TriggerSource": ("Software", ("Software", "Line1", *["Action1"] * (self.model != "usb"))),
            "TriggerActivation": ("FallingEdge", ("RisingEdge", "FallingEdge")),
            "LineSelector": ("Line1",),
            {"classic": "LineDebouncerTimeAbs", "ace2": "BslInputFilterTime"}.get(self.model, "LineDebouncerTime"): (
                0.0,
                (0.0, 2e4),
            ),
        }
        live = {
            "PayloadSize": lambda: self["Width"] * self["Height"],
            "GevTimestampValue" if old else "TimestampLatchValue": lambda: self.latched,
        }
        commands = {
            "UserSetLoad": self.load_defaults,
            "GevTimestampControlLatch" if old else "TimestampLatch": self.latch,
        }
        if self.model == "usb":
            spec["DeviceLinkThroughputLimit"] = (360_000_000, (524_288, 419_430_400))
        else:
            spec |= {
                "GevSCPSPacketSize": (1500, (220, 16404, 4)),
                "GevSCPD": (0, (0, self.world.longest_gap)),
                "GevSCFTD": (0, (0, 50_000_000 if old else 400_000_000)),
                "GevIEEE1588" if old else "PtpEnable": (False,),
                **dict.fromkeys(["ActionDeviceKey", "ActionGroupKey", "ActionGroupMask"], (0, (0, 2**32 - 1))),
            }
            commands["GevIEEE1588DataSetLatch" if old else "PtpDataSetLatch"] = self.poll_ptp
            live["GevIEEE1588StatusLatched" if old else "PtpStatus"] = self.ptp_status
            live["GevTimestampTickFrequency"] = lambda: self.ticks_a_second
            live |= {} if old else {"PtpServoStatus": lambda: "Locked" if self.ptp_polls > 2 else "Unknown"}
        self.nodes = {name: Node(self, name, *arguments) for name, arguments in spec.items()}
        self.nodes |= {name: Node(self, name, value, writable=False) for name, value in live.items()}
        self.nodes |= {name: Node(self, name, run=run) for name, run in commands.items()}

    @property
    def ptp(self):
        return self.model != "usb" and self["GevIEEE1588" if self.model == "classic" else "PtpEnable"]

    @property
    def ticks_a_second(self):
        return 125_000_000 if self.model == "classic" and not self.ptp else 1_000_000_000

    def poll_ptp(self):
        self.ptp_polls += self.ptp

    def ptp_status(self):
        if self.ptp_polls < 2:
            return "Listening"
        return "Master" if self is self.world.devices[0] or not self.world.ptp_reaches else "Slave"

    def ticks(self, moment):
        return round((moment + (0 if self.ptp and self.ptp_polls > 1 else self.epoch)) * self.ticks_a_second)

    def latch(self):
        self.latched = self.ticks(time.perf_counter())

    def sending(self):
        """When it starts and stops sending a frame, and at how many bytes a second."""
        packet = self["GevSCPSPacketSize"] + 38
        rate = packet / (packet / 125e6 + self["GevSCPD"] / self.ticks_a_second)
        start = self["GevSCFTD"] / self.ticks_a_second
        return start, start + self["PayloadSize"] / (packet - 74) * packet / rate, rate

    def arrives_in_time(self):
        if self.model == "usb":
            return True
        start, end, _ = self.sending()
        return 1000 * (end - start) <= self.owner.StreamGrabberNodeMap.FrameRetention.Value

    def trigger(self, source, moment):
        self.frames.extend(self.on_the_wire)
        self.on_the_wire.clear()
        if not (self.plugged and self.grabbing) or (self["TriggerMode"], self["TriggerSource"]) != ("On", source):
            return
        fault = self.faults.popleft() if self.faults else None
        if fault == "miss" or (self["AcquisitionMode"] == "SingleFrame" and self.block):
            return
        if fault == "unplug":
            self.plugged = False
            return
        for _ in range(2 if fault in ("double", "drop") else 1):
            self.block = self.block + 1 if self.model == "usb" else self.block % 65535 + 1
            whole = fault != "incomplete" and not self.world.overloaded(self) and self.arrives_in_time()
            result = SimpleNamespace(
                IsValid=lambda: True,
                GrabSucceeded=lambda whole=whole: whole,
                ErrorCode=0 if whole else 0xE1000014,
                ErrorDescription="" if whole else "The buffer was incompletely grabbed.",
                BlockID=self.block,
                TimeStamp=self.ticks(moment + 30 * (fault == "glitch")),
                Array=self.world.picture(self),
            )
            if len(self.frames) < self.owner.MaxNumBuffer.Value:
                (self.on_the_wire if fault == "late" else self.frames).append(result)
        if fault == "drop":
            del self.frames[-2]


class NodeMap(SimpleNamespace):
    def __getattr__(self, name):
        return Absent()


class InstantCamera:
    def __init__(self, device):
        self._device, self._lost = device, False
        self.MaxNumBuffer = SimpleNamespace(Value=10)
        self.TLNodeMap = SimpleNamespace(HeartbeatTimeout=Node(device, "HeartbeatTimeout", 3000, (500, 60000)))
        name, *spec = ("MaxTransferSize", 262144, (1024, 2**22)) if device.model == "usb" else GIGE_STREAM
        self.StreamGrabberNodeMap = NodeMap(**{name: Node(device, name, *spec)})

    def __getattr__(self, name):
        if self._device.owner is not self:
            raise GenericException("The camera is not open")
        return self._device.nodes.get(name, Absent())

    def Open(self):
        device = self._device
        device.busy_opens -= 1
        if device.owner or device.busy_opens >= 0:
            raise GenericException("The device is controlled by another application. Err: (0xE1018006)")
        device.owner = self
        device.nodes["TriggerMode"]._value = "Off"

    def StartGrabbing(self, strategy):
        assert strategy == "OneByOne"
        self._device.reach()
        self._device.grabbing = True

    def StopGrabbing(self):
        self._device.grabbing = False
        self._device.frames.clear()

    def DestroyDevice(self):
        if self._device.owner is self:
            self.StopGrabbing()
            self._device.owner = None

    def IsCameraDeviceRemoved(self):
        return self._lost or not self._device.plugged

    def CanWaitForFrameTriggerReady(self):
        return True

    def WaitForFrameTriggerReady(self, milliseconds, handling):
        if self.IsCameraDeviceRemoved():
            raise GenericException("The device has been removed")
        return True

    def ExecuteSoftwareTrigger(self):
        self._device.trigger("Software", time.perf_counter())

    def RetrieveResult(self, milliseconds, handling):
        assert type(milliseconds) is int and handling == "Return"
        if not self._device.grabbing:
            raise GenericException("Grabbing is not started")
        if not self._device.frames:
            time.sleep(milliseconds / 1000)
        return nullcontext(self._device.frames.popleft() if self._device.frames else Absent())


class FakePylon:
    """The module, its transport layer and the cameras behind it. A picture's level is `scene` + the camera's number."""

    GenericException, InstantCamera = GenericException, InstantCamera
    GrabStrategy_OneByOne, TimeoutHandling_Return = "OneByOne", "Return"
    GigEActionCommandStatus_Ok, GigEActionCommandStatus_NoRefTime = 0, 1
    GigEActionCommandStatus_Overflow, GigEActionCommandStatus_ActionLate = 2, 3

    def __init__(self, models, longest_gap=1_000_000):
        self.longest_gap, self.ptp_reaches, self.scene, self.layers, self.network_s = longest_gap, True, 0, 0, 0
        self.devices = [Device(self, str(22_000_000 + 37 * number), model) for number, model in enumerate(models)]
        self.links = [self.devices]
        self.TlFactory = SimpleNamespace(GetInstance=lambda: self)

    def settings(self, **changes):
        serials = {f"cam_{number:02d}": device.serial for number, device in enumerate(self.devices)}
        transport = "usb" if self.devices[0].model == "usb" else "gige"
        common = {"driver": "basler", "transport": transport, "serials": serials, "exposure_ms": 2.0, "timeout_s": 0.02}
        return common | {"trigger": "hardware", "broadcast": SUBNET, "action_lead_ms": 20_000, **changes}

    def picture(self, device):
        deep = "12" in device["PixelFormat"]
        level = self.scene + self.devices.index(device)
        return np.full((device["Height"], device["Width"]), level, np.uint16 if deep else np.uint8)

    def overloaded(self, device):
        link = next(link for link in self.links if device in link)
        if device.model == "usb":
            return sum(other["DeviceLinkThroughputLimit"] for other in link if other.plugged) > 380e6
        spans = [other.sending() for other in link if other.plugged]
        return any(sum(rate for start, end, rate in spans if start <= at < end) > 125e6 for at, _, _ in spans)

    def pulse(self):
        moment = time.perf_counter()
        for device in self.devices:
            device.trigger("Line1", moment)

    def replug(self, device):
        if device.owner:
            device.owner._lost = True
        device.plugged, device.owner, device.grabbing, device.block, device.ptp_polls = True, None, False, 0, 0
        device.load_defaults()

    def CreateTl(self, name):
        self.layers += 1
        return self

    def ReleaseTl(self, layer):
        self.layers -= 1

    def EnumerateDevices(self):
        return [device for device in reversed(self.devices) if device.plugged]

    def CreateDevice(self, info):
        return info

    def ScheduledActionCommand(self, key, group, mask, time_ns, broadcast):
        assert broadcast == SUBNET and type(time_ns) is int

        def issue(milliseconds, expected):
            answers, arrival = [], time.perf_counter() + self.network_s
            for number, device in enumerate(self.devices):
                if (device["ActionDeviceKey"], device["ActionGroupKey"]) == (key, group) and device[
                    "ActionGroupMask"
                ] & mask:
                    status = 1 if device.ptp_polls < 2 else 3 * (time_ns / 1e9 < arrival)
                    answers.append((f"192.0.2.{number + 1}", status))
                    device.trigger("Action1", max(time_ns / 1e9, arrival))
            return len(answers) == expected and not any(status for _, status in answers), answers

        return SimpleNamespace(IssueWait=issue)
