"""One suite for each interface, passed by every back end: simulated, replayed, and the real drivers on stand-ins."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from phytoscan.acquisition.devices import PositionLostError, ScanStoppedError
from phytoscan.acquisition.drivers.basler import BaslerCameras
from phytoscan.acquisition.drivers.controller import Controller
from phytoscan.acquisition.drivers.dlp4500 import FlashProjector, HdmiProjector
from phytoscan.acquisition.drivers.flash_images import flash_images
from phytoscan.acquisition.drivers.grbl import GrblTurntable
from phytoscan.acquisition.drivers.steppers import StepperConveyor, StepperTurntable
from phytoscan.acquisition.drivers.usb_camera import UsbCamera
from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.rig_file import (
    BaslerSettings,
    ControllerSettings,
    ConveyorSettings,
    ProjectorSettings,
    TableDriveSettings,
    UsbSettings,
)
from phytoscan.app.capturing.scan import scan
from phytoscan.core.errors import DeviceError, PhytoscanError
from phytoscan.core.patterns.named import pattern_sequence
from tests.acquisition.emulator import Emulator
from tests.acquisition.fake_pylon import FakePylon
from tests.acquisition.fake_webcam import FakeWebcam

SMALL = {"simulation": {"scale": 0.06}}
TABLE = TableDriveSettings(steps_per_turn=3200, speed=360, acceleration=3600)
DLP_PATTERNS = pattern_sequence("phase", (912, 1140), 0.5)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    booth = scan("booth-sim", "a", folder / "booth", settings=SMALL)
    return SimpleNamespace(
        booth=booth, table=scan("turntable-sim", "a", folder / "table", settings=SMALL | {"scan": {"stops": 3}})
    )


def cameras(back_end, need):
    """The device, and `change(step)`, which alters the scene and returns a test of whether a set shows that."""
    if back_end in ("simulated", "replay"):
        rig = open_rig("turntable-sim", need("recordings").table if back_end == "replay" else None, **SMALL)
        rig.projector.connect()
        rig.projector.load(rig.patterns)

        def change(step):
            rig.projector.show(step % 2)  # white, then black
            return lambda shots: (shots["camera"].image.max() < 30) == step % 2

        change(0)
        return SimpleNamespace(device=rig.cameras, change=change)
    if back_end == "usb":
        webcam = FakeWebcam()

        def change(step):
            webcam.light = 100 * step
            return lambda shots: tuple(shots["camera"].pixels[0, 0]) == (30, 20 + 50 * step, 10)

        return SimpleNamespace(device=UsbCamera(UsbSettings(**webcam.settings()), webcam), change=change)
    if back_end == "emulator":
        emulator = Emulator(need("tmp_path"), ["left", "right"], (64, 48))
        device = BaslerCameras(BaslerSettings(**emulator.settings(trigger="software")))

        def change(step):
            emulator.show([np.full((48, 64, 3), 10 * step + number, np.uint8) for number in range(2)])
            return lambda shots: [shot.pixels.max() for shot in shots.values()] == [10 * step, 10 * step + 1]

        return SimpleNamespace(device=device, change=change)
    model, trigger = back_end.split("-")
    pylon = FakePylon([model] * 3)

    def change(step):
        pylon.scene = 10 * step
        return lambda shots: [shot.image.max() - 10 * step for shot in shots.values()] == [0, 1, 2]

    device = BaslerCameras(BaslerSettings(**pylon.settings(trigger=trigger)), pylon.pulse, pylon=pylon)
    return SimpleNamespace(device=device, change=change)


def projector(back_end, need):
    """The device, its patterns, and `lit()`: the picture that it gives out, or on a replay the index asked for."""
    if back_end in ("simulated", "simulated-flash", "replay"):
        source = {"source": "flash" if "flash" in back_end else "hdmi"}
        rig = open_rig(
            "turntable-sim", need("recordings").table if back_end == "replay" else None, projector=source, **SMALL
        )
        device, patterns, played = rig.projector, rig.patterns, []

        def steady():
            if rig.scene:
                return rig.scene.picture
            return (
                255 * rig.recording.lit
                if rig.recording.index is None or not rig.recording.lit
                else patterns.bitmap(rig.recording.index)
            )

        if device.paces_camera:
            device._trigger = lambda: played.append(rig.scene.picture)
    else:
        chip, settings, patterns, played = need("chip"), ProjectorSettings(driver="dlp4500"), DLP_PATTERNS, []
        chip.on_pattern, steady = played.append, chip.light
        if back_end == "hdmi":
            chip.screen = need("desktop").pixels
            device = HdmiProjector(settings.model_copy(update={"latency_frames": 0}), sleep=lambda seconds: None)
        else:
            chip.flash = flash_images(patterns)
            device = FlashProjector(settings, 10, sleep=lambda seconds: None)

    def lit():
        if not device.paces_camera:
            return steady()
        device.play()
        assert len(played) == 1
        return played.pop()

    return SimpleNamespace(device=device, patterns=patterns, lit=lit, steady=steady)


def turntable(back_end, need):
    """The device, and `truth()`: the table's real angle."""
    if back_end == "firmware":
        board = need("board")
        device = StepperTurntable(Controller(ControllerSettings(**board.controller())), TABLE)
        return SimpleNamespace(device=device, truth=lambda: board.tell()["table"] * 360 / 3200)
    if back_end == "grbl":
        board = need("grbl_board")
        device = GrblTurntable(ControllerSettings(**board.controller(boot_s=0.5)), TABLE)
        return SimpleNamespace(device=device, truth=lambda: board.steps * 360 / 3200)
    rig = open_rig("turntable-sim", need("recordings").table if back_end == "replay" else None, **SMALL)
    return SimpleNamespace(
        device=rig.turntable, truth=lambda: rig.scene.angle if rig.scene else 120 * rig.recording.stop
    )


def conveyor(back_end, need):
    """The device, and `truth()`: which pot has reached the booth."""
    if back_end == "firmware":
        board = need("board")
        board.tell("plants 1000 100 500 5")
        settings = ConveyorSettings(steps_per_mm=5, speed=400, acceleration=4000)
        device = StepperConveyor(Controller(ControllerSettings(**board.controller())), settings)
        return SimpleNamespace(device=device, truth=lambda: (board.tell()["belt"] - 100) // 1000)
    rig = open_rig("booth-sim", need("recordings").booth if back_end == "replay" else None, **SMALL)
    return SimpleNamespace(device=rig.conveyor, truth=lambda: rig.scene.pot if rig.scene else 0)


BASLER = ["emulator", "classic-hardware", "classic-action", "ace2-action", "ace2-software", "usb-hardware"]
BACK_ENDS = {
    cameras: ["simulated", "replay", "usb", *BASLER],
    projector: ["simulated", "simulated-flash", "replay", "hdmi", "flash"],
    turntable: ["simulated", "replay", "firmware", "grbl"],
    conveyor: ["simulated", "replay", "firmware"],
}
USE = {
    cameras: lambda device: device.grab(),
    projector: lambda device: device.flood(True),
    turntable: lambda device: device.home(),
    conveyor: lambda device: device.advance(),
}


def each(*kinds):
    pairs = [(kind, back_end) for kind in kinds for back_end in BACK_ENDS[kind]]
    return pytest.mark.parametrize("bench", pairs, indirect=True, ids=[f"{k.__name__}-{b}" for k, b in pairs])


@pytest.fixture
def bench(request):
    kind, back_end = request.param
    made = kind(back_end, request.getfixturevalue)
    made.use = lambda: USE[kind](made.device)
    yield made
    made.device.close()


@each(*BACK_ENDS)
def test_a_device_works_only_while_connected_and_not_halted(bench):
    device = bench.device
    with pytest.raises(DeviceError, match="not connected"):
        bench.use()
    device.connect()
    device.connect()
    stopper = threading.Thread(target=device.halt)
    stopper.start()
    stopper.join()
    with pytest.raises(ScanStoppedError):
        bench.use()
    device.resume()
    device.close()
    device.close()
    with pytest.raises(DeviceError, match="not connected"):
        bench.use()
    with device:
        device.halt()
        device.resume()
        bench.use()
        assert isinstance(device.describe(), dict)
    assert not device.connected


@each(cameras)
def test_a_set_has_one_fresh_frame_from_each_camera(bench):
    with bench.device as device:
        kept = []
        for step in range(2):
            shows_it = bench.change(step)
            shots = device.grab()
            assert tuple(shots) == device.names
            kept.append((shows_it, shots))
    assert all(shows_it(shots) for shows_it, shots in kept)  # after closing, so no frame borrows a driver's buffer


@each(projector)
def test_a_projector_shows_each_pattern_exactly_and_ends_dark(bench):
    with bench.device as device:
        device.load(bench.patterns)
        for index in range(len(bench.patterns)):
            device.show(index)
            assert (bench.lit() == bench.patterns.bitmap(index)).all(), bench.patterns.frames[index]
        for on in (False, True):
            device.flood(on)
            assert np.all(bench.lit() == 255 * on)
        with pytest.raises(PhytoscanError):
            device.load(pattern_sequence("gray", (800, 600)))
        device.halt()
        assert not np.any(bench.steady())
        device.resume()
        device.flood(True)
        assert np.all(bench.lit() == 255)
    assert not np.any(bench.steady())


@each(turntable)
def test_a_table_stands_where_it_says(bench):
    with bench.device as device:
        with pytest.raises(PositionLostError, match="homed"):
            device.move_to(120)
        device.home()
        for degrees in (0, 240, 120):
            device.move_to(degrees)
            assert device.angle() == pytest.approx(bench.truth(), abs=1e-9)
            assert device.angle() == pytest.approx(degrees, abs=0.06)


@each(conveyor)
def test_a_belt_holds_a_plant_until_it_is_recorded(bench):
    with bench.device as device:
        with pytest.raises(PositionLostError):
            device.verify()
        for _ in range(2):
            device.advance()
            device.verify()
            assert bench.truth() == 0
            device.keep()
        device.advance()
        device.dismiss()
        with pytest.raises(PositionLostError):
            device.verify()
