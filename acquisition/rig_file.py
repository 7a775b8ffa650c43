"""The rig file: one TOML file that describes a rig. The commented files in data/ explain the keys."""

from collections import Counter
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from phytoscan.acquisition.simulated.faults import Fault
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike
from phytoscan.core.rigs import RigKind, find_rig
from phytoscan.core.settings import Settings, read_toml, validate

MAX_STOPS = 720

BUILT_IN: dict[str, dict[str, Any]] = {
    "booth-sim": {
        "kind": "booth",
        "cameras": {"driver": "simulated"},
        "controller": {"driver": "simulated"},
        "conveyor": {"steps_per_mm": 20},
    },
    "turntable-sim": {
        "kind": "turntable",
        "cameras": {"driver": "simulated"},
        "controller": {"driver": "simulated"},
        "turntable": {"steps_per_turn": 9600, "home_switch": True},
        "projector": {"driver": "simulated"},
    },
    "photo-turntable-sim": {
        "kind": "photo-turntable",
        "cameras": {"driver": "simulated"},
        "controller": {"driver": "simulated"},
        "turntable": {"steps_per_turn": 9600, "home_switch": True},
    },
}

Serial = Annotated[str, BeforeValidator(lambda value: str(value).strip())]
Nodes = dict[str, bool | int | float | str]


class BaslerImage(Settings):
    """What may differ from camera to camera.

    `nodes` are further GenICam values of the camera, and `stream_nodes` of pylon's stream grabber. Each are written
    last, and in order.
    """

    exposure_ms: PositiveFloat | None = None
    gain_db: NonNegativeFloat | None = None
    gain_raw: int | None = None
    white_balance: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    pixel_format: str | None = None
    link: str = "main"
    nodes: Nodes = Field(default_factory=dict)
    stream_nodes: Nodes = Field(default_factory=dict)


class BaslerSettings(BaslerImage):
    driver: Literal["basler"]
    transport: Literal["gige", "usb", "emulator"]
    serials: dict[str, Serial] = Field(min_length=1)
    exposure_ms: PositiveFloat
    trigger: Literal["hardware", "action", "software"]
    line: str = "Line1"
    debounce_us: NonNegativeFloat = 20.0
    broadcast: IPv4Address | None = None
    action_key: int = Field(default=0x70687974, ge=1, lt=2**32)
    action_lead_ms: PositiveFloat = 50.0
    packet_size: int = Field(default=1500, ge=220, le=9014)
    link_mbps: PositiveFloat | None = None
    heartbeat_s: PositiveFloat = 5.0
    timeout_s: PositiveFloat = 3.0
    check_clocks: bool = True
    sync_ms: PositiveFloat = 2.0
    each: dict[str, BaslerImage] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        serial, count = Counter(self.serials.values()).most_common(1)[0]
        if count > 1:
            raise ValueError(f"serial number {serial} is given to {count} cameras")
        if unknown := set(self.each) - set(self.serials):
            raise ValueError(f"each.{min(unknown)} is not a camera in serials")
        if self.trigger == "action" and self.transport != "gige":
            raise ValueError('action commands need transport = "gige"')
        if self.trigger == "action" and self.broadcast in (None, IPv4Address("255.255.255.255")):
            raise ValueError("action commands need broadcast, the broadcast address of the cameras' own subnet")
        return self

    def image(self, camera: str) -> BaslerImage:
        """The settings of one camera: the common ones, with its own on top."""
        own = self.each.get(camera, BaslerImage())
        changes = {key: getattr(own, key) for key in own.model_fields_set}
        changes |= {"nodes": self.nodes | own.nodes, "stream_nodes": self.stream_nodes | own.stream_nodes}
        return self.model_copy(update=changes)


class UsbSettings(Settings):
    """`device` is one camera's, or a table of several cameras' by their names. These share the other settings."""

    driver: Literal["usb"]
    name: str = "camera"
    device: int | str | Annotated[dict[str, int | str], Field(min_length=1)]
    size: tuple[PositiveInt, PositiveInt]
    exposure_ms: PositiveFloat = 50.0
    fourcc: str = Field(default="YUYV", min_length=4, max_length=4)
    fps: PositiveFloat | None = None
    gain: int = 0
    white_balance_k: PositiveInt = 5000
    focus: int | None = None
    settle_frames: int | None = Field(default=None, ge=0, le=100)


class SimulatedCameraSettings(Settings):
    driver: Literal["simulated"]
    bayer: Literal["RG", "BG", "GR", "GB"] | None = None


class ControllerSettings(Settings):
    driver: Literal["firmware", "grbl", "simulated"]
    port: str = ""
    baud: PositiveInt = 115_200
    boot_s: PositiveFloat = 3.0
    reply_s: PositiveFloat = 0.3
    silence_s: float = Field(default=2.0, ge=0.1, le=60)
    trigger_us: int = Field(default=200, ge=10, le=10_000)
    home_active: Literal["low", "high"] = "low"
    plant_active: Literal["low", "high"] = "low"
    write_settings: bool = False

    @model_validator(mode="after")
    def _has_port(self) -> Self:
        if self.driver != "simulated" and not self.port:
            raise ValueError("port is missing")
        return self


class TableDriveSettings(Settings):
    """Degrees and seconds."""

    steps_per_turn: float = Field(ge=24, le=1e7)
    speed: PositiveFloat = 20.0
    acceleration: PositiveFloat = 40.0
    reverse: bool = False
    home_switch: bool = False
    home_offset: float = Field(default=10.0, ge=0, lt=360)


class ConveyorSettings(Settings):
    """Millimetres and seconds."""

    steps_per_mm: float = Field(gt=0, le=1e4)
    speed: PositiveFloat = 150.0
    acceleration: PositiveFloat = 300.0
    reverse: bool = False
    overrun: NonNegativeFloat = 50.0
    gap: PositiveFloat = 20.0
    reach: float = Field(default=3000.0, gt=0, le=1e5)


class ProjectorSettings(Settings):
    driver: Literal["dlp4500", "simulated"]
    source: Literal["hdmi", "flash"] = "hdmi"
    brightness: NonNegativeFloat = 1.0
    flip_long_axis: bool = False
    flip_short_axis: bool = False
    row_shift: float = Field(default=0.5, ge=-0.5, le=0.5)
    screen: int | None = Field(default=None, ge=0)
    refresh_hz: float = Field(default=60.0, ge=24, le=120)
    latency_frames: NonNegativeFloat = 3.0
    first_image: int = Field(default=0, ge=0, le=63)
    readout_ms: float = Field(default=40.0, ge=0.231)
    flat_pattern: Literal[24, 25] = 24
    strict_validation: bool = False
    standby: bool = True


class ScanSettings(Settings):
    stops: int = Field(default=15, ge=1, le=MAX_STOPS)
    patterns: str = "phase"
    settle_s: NonNegativeFloat | None = None
    light_s: NonNegativeFloat | None = None
    retakes: int = Field(default=3, ge=0, le=100)
    compress: bool | None = None
    connect_s: PositiveFloat = 60.0


class SimulationSettings(Settings):
    seed: int = Field(default=0, ge=0)
    scale: float = Field(default=1.0, ge=0.02, le=2)
    gamma: PositiveFloat = 1.0
    cameras: int = Field(default=1, ge=1, le=3)
    faults: dict[Fault, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)


class RigFile(Settings):
    kind: Annotated[str, AfterValidator(lambda name: find_rig(name).name)]
    calibration: Path | None = None
    cameras: Annotated[BaslerSettings | UsbSettings | SimulatedCameraSettings, Field(discriminator="driver")]
    controller: ControllerSettings | None = None
    turntable: TableDriveSettings | None = None
    conveyor: ConveyorSettings | None = None
    projector: ProjectorSettings | None = None
    scan: ScanSettings = ScanSettings()
    simulation: SimulationSettings = SimulationSettings()

    @property
    def rig_kind(self) -> RigKind:
        return find_rig(self.kind)

    @property
    def simulated(self) -> bool:
        return self.cameras.driver == "simulated"

    @property
    def wired(self) -> bool:
        """Whether the cameras wait for a pulse on their trigger line."""
        return isinstance(self.cameras, BaslerSettings) and self.cameras.trigger == "hardware"

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        driver = self.controller and self.controller.driver
        flash = self.projector is not None and self.projector.source == "flash"
        real = {part.driver != "simulated" for part in (self.cameras, self.controller, self.projector) if part}
        kind = self.rig_kind
        faults = {
            f"a {kind.name} has no [turntable]": self.turntable and not kind.has_table,
            f"a {kind.name} has no [projector]": self.projector and not kind.has_projector,
            f"a {kind.name} has no [conveyor]": self.conveyor and kind.has_table,
            f"a {kind.name} needs [turntable] and [controller]": kind.has_table and not (self.turntable and driver),
            f'a {kind.name} needs a [projector]; with none, write kind = "photo-turntable"': kind.has_projector
            and not self.projector,
            "several USB cameras need a photo-turntable": isinstance(self.cameras, UsbSettings)
            and isinstance(self.cameras.device, dict)
            and (kind.has_projector or not kind.has_table),
            "[conveyor] needs a [controller]": self.conveyor and not driver,
            "GRBL drives only a turntable": driver == "grbl" and not kind.has_table,
            "GRBL cannot home one axis: set turntable.home_switch = false": driver == "grbl"
            and self.turntable
            and self.turntable.home_switch,
            "simulated and real drivers cannot be mixed": len(real) > 1,
            'patterns from flash need a Basler camera with trigger = "hardware"': flash
            and not (self.wired or self.simulated),
            'trigger = "hardware" needs a [controller] with driver = "firmware"': self.wired
            and not flash
            and driver != "firmware",
        }
        for message, applies in faults.items():
            if applies:
                raise ValueError(message)
        return self

    @model_validator(mode="after")
    def _exposure_fits(self) -> Self:
        if not self.projector or self.projector.source == "flash" or isinstance(self.cameras, SimulatedCameraSettings):
            return self
        period = 1000 / self.projector.refresh_hz
        each = self.cameras.each.values() if isinstance(self.cameras, BaslerSettings) else ()
        for exposure in filter(None, [self.cameras.exposure_ms, *(camera.exposure_ms for camera in each)]):
            whole = max(1, round(exposure / period)) * period
            if abs(exposure - whole) > 0.1:
                raise ValueError(
                    f"cameras.exposure_ms is {exposure:g}, but grey is only right over whole projector frames: "
                    f"use {whole:.2f}"
                )
        return self


def _merged(data: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    nested = {
        key: _merged(data[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(data.get(key), dict)
    }
    return {**data, **changes, **nested}


def read_rig_file(source: PathLike, **changes: Any) -> RigFile:
    """A built-in rig or a TOML file, with `changes` laid over its tables. Paths in it count from its folder."""
    path = Path(source)
    if str(source).lower() in BUILT_IN:
        return validate(RigFile, _merged(BUILT_IN[str(source).lower()], changes), source)
    if not path.is_file():
        raise InputError(f"{source}: neither a rig file nor one of {', '.join(BUILT_IN)}")
    rig = validate(RigFile, _merged(read_toml(path), changes), path)
    scan = rig.scan
    if scan.patterns.lower().endswith(".toml"):
        scan = scan.model_copy(update={"patterns": str(path.parent / Path(scan.patterns).expanduser())})
    calibration = rig.calibration and path.parent / rig.calibration.expanduser()
    return rig.model_copy(update={"calibration": calibration, "scan": scan})
