"""From a rig's name, its file or a capture, to a `Rig`."""

from typing import TYPE_CHECKING, Any

from phytoscan.acquisition.devices import CameraArray, Projector, Turntable
from phytoscan.acquisition.drivers.controller import Controller
from phytoscan.acquisition.drivers.steppers import StepperConveyor, StepperTurntable
from phytoscan.acquisition.replay import Recording, ReplayCameras, ReplayConveyor, ReplayProjector, ReplayTurntable
from phytoscan.acquisition.rig import Rig
from phytoscan.acquisition.rig_file import BaslerSettings, RigFile, ScanSettings, UsbSettings, read_rig_file
from phytoscan.core.calibration import Calibration, read_calibration
from phytoscan.core.capture import Capture, read_capture
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.files import PathLike
from phytoscan.core.patterns.named import pattern_sequence
from phytoscan.core.patterns.sequence import PatternSequence

if TYPE_CHECKING:
    from phytoscan.acquisition.simulated.scene import Scene

FLASH_BUFFERS = 40  # more than the longest run from flash
PTP_SHARE = 0.8  # of the time that connecting may take


def open_rig(source: PathLike, replay: PathLike | Capture | None = None, **changes: Any) -> Rig:
    """A simulated rig by its name, or the rig of a TOML file, to use in a `with` block, which connects it.

        with open_rig("turntable-sim", simulation={"scale": 0.25}) as rig:
            rig.turn_to(90)
            picture = rig.take_colour()["camera"].pixels

    `changes` are laid over the file's tables. With `replay`, that capture takes the place of every device.
    """
    file = read_rig_file(source, **changes)
    if replay is not None:
        return _replayed(str(source), file, replay if isinstance(replay, Capture) else read_capture(replay))
    with naming(source):
        return build_rig(str(source), file)


def even_stops(count: int) -> tuple[float, ...]:
    return tuple(stop * 360 / count for stop in range(count))


def build_rig(name: str, file: RigFile) -> Rig:
    scene: Scene | None = None
    cameras: CameraArray
    projector: Projector | None
    if file.simulated:
        from phytoscan.acquisition.simulated.rig import simulated_devices

        scene, cameras, controller, projector = simulated_devices(file)
    else:
        controller = Controller(file.controller) if file.controller and file.controller.driver == "firmware" else None
        cameras, projector = _cameras(file, controller), _projector(file)
    calibration = scene.truth if scene and not file.calibration else None
    if file.calibration and file.calibration.exists():
        calibration = read_calibration(file.calibration)
    return Rig(
        name,
        file.kind,
        cameras,
        file.scan,
        projector=projector,
        turntable=_turntable(file, controller),
        conveyor=StepperConveyor(controller, file.conveyor) if controller and file.conveyor else None,
        light=None if projector else controller,
        patterns=_patterns(file, projector.size, calibration) if projector else None,
        angles=even_stops(file.scan.stops) if file.turntable else (),
        calibration=calibration,
        calibration_file=file.calibration,
        scene=scene,
    )


def _cameras(file: RigFile, controller: Controller | None) -> CameraArray:
    if isinstance(file.cameras, UsbSettings):
        from phytoscan.acquisition.drivers.usb_camera import UsbCamera, UsbCameras

        device = file.cameras.device
        return UsbCameras(file.cameras, device) if isinstance(device, dict) else UsbCamera(file.cameras)
    from phytoscan.acquisition.drivers.basler import BaslerCameras

    assert isinstance(file.cameras, BaslerSettings)
    buffers = FLASH_BUFFERS if file.projector and file.projector.source == "flash" else 3
    # PTP gives up a little before the rig does, so that its own, more telling message is the one shown.
    return BaslerCameras(
        file.cameras, controller.trigger if controller else None, PTP_SHARE * file.scan.connect_s, buffers
    )


def _projector(file: RigFile) -> Projector | None:
    if file.projector is None:
        return None
    from phytoscan.acquisition.drivers.dlp4500 import FlashProjector, HdmiProjector

    if isinstance(file.cameras, BaslerSettings) and file.projector.source == "flash":
        exposure_ms = min(file.cameras.image(name).exposure_ms or 0 for name in file.cameras.serials)
        return FlashProjector(file.projector, exposure_ms)
    return HdmiProjector(file.projector)


def _turntable(file: RigFile, controller: Controller | None) -> Turntable | None:
    if not (file.turntable and file.controller):
        return None
    if controller:
        return StepperTurntable(controller, file.turntable)
    from phytoscan.acquisition.drivers.grbl import GrblTurntable

    return GrblTurntable(file.controller, file.turntable)


def _patterns(file: RigFile, size: tuple[int, int], calibration: Calibration | None) -> PatternSequence:
    assert file.projector
    return pattern_sequence(
        file.scan.patterns, size, calibration.row_shift if calibration else file.projector.row_shift
    )


def _replayed(name: str, file: RigFile, capture: Capture) -> Rig:
    """The capture's own calibration and patterns are used, and its own stops unless a number is asked for."""
    if capture.rig != file.kind:
        raise InputError(f"{capture.folder}: a {capture.rig} capture cannot be replayed on {name}, a {file.kind}")
    recording = Recording(capture)
    if not recording.names:
        raise recording.lacks("a frame")
    settings = ScanSettings(retakes=0)
    rig = Rig(
        name, capture.rig, ReplayCameras(recording), settings, calibration=capture.calibration, recording=recording
    )
    if capture.rig_kind.has_projector:
        rig.projector, rig.patterns = ReplayProjector(recording), recording.patterns
    if not capture.rig_kind.has_table:
        rig.conveyor = ReplayConveyor(recording)
    else:
        rig.turntable = ReplayTurntable(recording)
        rig.angles = even_stops(file.scan.stops) if "stops" in file.scan.model_fields_set else recording.angles
    return rig
