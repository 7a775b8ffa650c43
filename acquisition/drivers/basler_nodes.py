"""Setting up one Basler camera, under either naming scheme: SFNC 2 (USB, ace 2) or SFNC 1 (ace classic GigE)."""

import re
from typing import Any

from phytoscan.acquisition.rig_file import BaslerImage, BaslerSettings
from phytoscan.core.errors import DeviceError

# SFNC 2's name: what older or newer models call it.
ALIASES = {
    "ExposureTime": ["ExposureTimeAbs"],
    "BalanceRatio": ["BalanceRatioAbs"],
    "LightSourcePreset": ["BslLightSourcePreset", "LightSourceSelector"],
    "LineDebouncerTime": ["LineDebouncerTimeAbs", "BslInputFilterTime"],
    "PtpEnable": ["GevIEEE1588"],
    "PtpDataSetLatch": ["GevIEEE1588DataSetLatch"],
    "PtpStatus": ["GevIEEE1588StatusLatched"],
    "TimestampLatch": ["GevTimestampControlLatch"],
    "TimestampLatchValue": ["GevTimestampValue"],
}

PREFERRED_FORMATS = ("BayerRG8", "BayerBG8", "BayerGR8", "BayerGB8", "Mono8")
_FORMAT = re.compile(r"(?:Mono|Bayer(RG|BG|GR|GB))(8|10|12|16)|RGB8(?:Packed)?")

LINK_MBPS = {"gige": 1000, "emulator": 1000, "usb": 2880}
LINK_USE = 0.9  # The rest is kept for packets that are sent again.
ETHERNET_BYTES = 38
HEADER_BYTES = 36
EXTRA_PACKETS = 3  # A frame's leader and trailer, and its last, partly filled packet.
CABLE_BYTES_PER_S = 125e6  # A camera's own gigabit cable.
RESEND_MS = 200  # Time for lost packets to be sent again, on top of a frame's own: pylon's default for the two.


class Nodes:
    """A camera's settings. pypylon answers to any attribute name, so each node is asked whether it exists."""

    def __init__(self, camera: Any) -> None:
        self.camera = camera

    def find(self, name: str) -> Any | None:
        nodes = (getattr(self.camera, alias) for alias in (name, *ALIASES.get(name, ())))
        return next((node for node in nodes if node.IsValid()), None)

    def need(self, name: str) -> Any:
        if (node := self.find(name)) is None:
            raise DeviceError(f"it has no setting {' or '.join([name, *ALIASES.get(name, ())])}")
        return node

    def get(self, name: str, default: Any = None) -> Any:
        node = self.find(name)
        return node.Value if node is not None and node.IsReadable() else default

    def set(self, name: str, value: Any) -> None:
        node = self.need(name)
        if not node.IsWritable():
            raise DeviceError(f"{name} cannot be written")
        if isinstance(value, str):
            if hasattr(node, "Symbolics") and value not in node.Symbolics:
                raise DeviceError(f"{name} cannot be {value}, only {', '.join(node.Symbolics)}")
        elif not isinstance(value, bool) and not node.Min <= value <= node.Max:
            raise DeviceError(f"{name} cannot be {value:g}, only {node.Min:g} to {node.Max:g}")
        node.Value = value

    def offer(self, name: str, value: Any) -> None:
        """Set a node that not every model has."""
        if (node := self.find(name)) is not None and node.IsWritable():
            self.set(name, value)

    @property
    def tick_s(self) -> float:
        """One tick of the camera's clock. It changes when PTP is switched on."""
        return 1 / self.get("GevTimestampTickFrequency", 1e9)


def pixel_layout(pixel_format: str) -> tuple[str | None, int]:
    """The Bayer layout of a format, and how many bits to shift its pixels by to fill their type."""
    if not (found := _FORMAT.fullmatch(pixel_format)):
        raise DeviceError(f"pixel format {pixel_format} is not supported: use Mono or Bayer, unpacked, or RGB8")
    return found[1], -int(found[2] or 8) % 8


def configure(nodes: Nodes, settings: BaslerSettings, name: str) -> None:
    """Bring an open camera from any state to the rig file's."""
    image = settings.image(name)
    nodes.set("UserSetSelector", "Default")
    nodes.need("UserSetLoad").Execute()
    _set_picture(nodes, image)
    _make_linear(nodes)
    _set_exposure(nodes, image)
    _set_trigger(nodes, settings)
    sharing = [other for other in settings.serials if settings.image(other).link == image.link]
    _share_link(nodes, settings, sharing.index(name), len(sharing))
    for node, value in image.nodes.items():
        nodes.set(node, value)


def configure_stream(stream: Nodes, settings: BaslerImage, sending_s: float) -> None:
    """Set up pylon's stream grabber, which fails any GigE frame that takes longer than `FrameRetention` to arrive."""
    if (retention := stream.find("FrameRetention")) is not None:
        stream.set("FrameRetention", min(retention.Max, max(retention.Value, round(1000 * sending_s) + RESEND_MS)))
    for node, value in settings.stream_nodes.items():
        stream.set(node, value)


def sending_time(nodes: Nodes) -> tuple[float, float]:
    """Seconds that a camera waits before it sends a frame, and seconds that it then takes, as it is set up now."""
    if (size := nodes.get("GevSCPSPacketSize")) is None:
        return 0.0, nodes.get("PayloadSize", 0) / nodes.get("DeviceLinkThroughputLimit", CABLE_BYTES_PER_S)
    packet_s = (size + ETHERNET_BYTES) / CABLE_BYTES_PER_S + nodes.get("GevSCPD", 0) * nodes.tick_s
    return nodes.get("GevSCFTD", 0) * nodes.tick_s, _packets(nodes) * packet_s


def _packets(nodes: Nodes) -> int:
    return nodes.get("PayloadSize") // (nodes.get("GevSCPSPacketSize") - HEADER_BYTES) + EXTRA_PACKETS


def _set_picture(nodes: Nodes, image: BaslerImage) -> None:
    offered = nodes.need("PixelFormat").Symbolics
    nodes.set("PixelFormat", image.pixel_format or next((f for f in PREFERRED_FORMATS if f in offered), "Mono8"))
    if image.size:
        nodes.offer("OffsetX", 0)
        nodes.offer("OffsetY", 0)
        nodes.set("Width", image.size[0])
        nodes.set("Height", image.size[1])


def _make_linear(nodes: Nodes) -> None:
    """Colour models start with a daylight preset and an sRGB curve, which bend the patterns' grey levels.

    The preset also sets the white balance, so it goes off before that is written.
    """
    nodes.offer("LightSourcePreset", "Off")
    nodes.offer("BslColorSpace", "Off")  # ace 2
    nodes.offer("BslColorSpaceMode", "RGB")  # dart and pulse
    nodes.offer("GammaEnable", False)  # ace classic GigE
    nodes.offer("Gamma", 1.0)


def _set_exposure(nodes: Nodes, image: BaslerImage) -> None:
    for automatic in ("ExposureAuto", "GainAuto", "BalanceWhiteAuto"):
        nodes.offer(automatic, "Off")
    nodes.offer("ExposureMode", "Timed")
    nodes.set("ExposureTime", 1000.0 * (image.exposure_ms or 0))
    if image.gain_db is not None:
        if nodes.find("Gain") is None:
            raise DeviceError("this model counts gain in its own units: give gain_raw instead of gain_db")
        nodes.set("Gain", image.gain_db)
    if image.gain_raw is not None:
        nodes.set("GainRaw", image.gain_raw)
    for colour, ratio in zip(("Red", "Green", "Blue"), image.white_balance or (), strict=False):
        nodes.set("BalanceRatioSelector", colour)
        nodes.set("BalanceRatio", ratio)


def _set_trigger(nodes: Nodes, settings: BaslerSettings) -> None:
    nodes.set("AcquisitionMode", "Continuous")
    nodes.offer("AcquisitionFrameRateEnable", False)
    nodes.set("TriggerSelector", "FrameStart")
    nodes.set("TriggerMode", "On")
    nodes.set("TriggerSource", {"hardware": settings.line, "action": "Action1"}.get(settings.trigger, "Software"))
    if settings.trigger == "hardware":
        nodes.set("TriggerActivation", "RisingEdge")
        nodes.offer("LineSelector", settings.line)
        nodes.offer("LineDebouncerTime", settings.debounce_us)
    elif settings.trigger == "action":
        nodes.set("PtpEnable", True)
        nodes.set("ActionDeviceKey", settings.action_key)
        nodes.set("ActionGroupKey", 1)
        nodes.set("ActionGroupMask", 1)


def _share_link(nodes: Nodes, settings: BaslerSettings, place: int, cameras: int) -> None:
    """Cameras that are exposed together also send together, so each must keep to its share of the link."""
    bytes_per_s = (settings.link_mbps or LINK_MBPS[settings.transport]) * 1e6 / 8 * LINK_USE
    if settings.transport == "usb":
        limit = nodes.need("DeviceLinkThroughputLimit")
        nodes.offer("DeviceLinkThroughputLimitMode", "On")
        limit.Value = _allowed(limit, min(bytes_per_s / cameras, limit.Max))
        return
    size = nodes.need("GevSCPSPacketSize")
    size.Value = _allowed(size, min(settings.packet_size, size.Max))
    on_wire = size.Value + ETHERNET_BYTES
    own_s, shared_s = on_wire / CABLE_BYTES_PER_S, on_wire / bytes_per_s  # A packet on its own cable, and on the link.
    gap, wait = nodes.need("GevSCPD"), nodes.need("GevSCFTD")
    interleaved = max(0.0, cameras * shared_s - own_s) / nodes.tick_s
    if interleaved <= gap.Max:
        gap.Value = _allowed(gap, interleaved)
        return
    # The gaps cannot be made that long, so the cameras send their whole frames in turn.
    in_turn = place * _packets(nodes) * max(shared_s, own_s) / nodes.tick_s
    if in_turn > wait.Max:
        raise DeviceError(f"{cameras} cameras cannot share one link: lower packet_size, or put them on more links")
    gap.Value, wait.Value = _allowed(gap, max(0.0, shared_s - own_s) / nodes.tick_s), _allowed(wait, in_turn)


def _allowed(node: Any, value: float) -> int:
    """The largest value that an integer node takes, up to `value`."""
    return int(node.Min + max(0, (value - node.Min) // node.Inc) * node.Inc)


def ptp_state(nodes: Nodes) -> str:
    """Master, Slave, or whatever the clock is still busy with."""
    nodes.need("PtpDataSetLatch").Execute()
    state = nodes.get("PtpStatus")
    return "Locking" if state == "Slave" and nodes.get("PtpServoStatus", "Locked") != "Locked" else state
