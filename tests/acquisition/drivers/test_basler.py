"""The Basler driver against pylon's emulator, and against a strict fake for all that the emulator lacks."""

import numpy as np
import pytest

from phytoscan.acquisition.devices import FrameError
from phytoscan.acquisition.drivers.basler import LAYERS, BaslerCameras
from phytoscan.acquisition.rig import Rig
from phytoscan.acquisition.rig_file import BaslerSettings
from phytoscan.core.errors import DeviceError
from tests.acquisition.emulator import Emulator, pulse
from tests.acquisition.fake_pylon import FakePylon


def driver(pylon, patience_s=50, **changes):
    return BaslerCameras(BaslerSettings(**pylon.settings(**changes)), pylon.pulse, patience_s, pylon=pylon)


def levels(shots):
    return [int(shot.image.max()) - number for number, shot in enumerate(shots.values())]


def test_the_layer_names_are_pylons_own():
    pylon = pytest.importorskip("pypylon.pylon")
    classes = [pylon.BaslerGigEDeviceClass, pylon.BaslerUsbDeviceClass, pylon.BaslerCamEmuDeviceClass]
    assert [LAYERS[transport] for transport in ("gige", "usb", "emulator")] == classes


def test_both_naming_schemes_share_a_rig():
    pylon = FakePylon(["classic", "ace2"])
    each = {"cam_00": {"gain_raw": 100}, "cam_01": {"gain_db": 3, "exposure_ms": 4}}
    with driver(pylon, white_balance=(1.5, 1, 2), size=(32, 16), each=each) as cameras:
        old, new = pylon.devices
        assert (old["ExposureTimeAbs"], old["GainRaw"], old["BalanceRatioAbs"]) == (2000, 100, 2)
        assert (new["ExposureTime"], new["Gain"], new["BalanceRatio"]) == (4000, 3, 2)
        assert (old["ExposureAuto"], old["LineDebouncerTimeAbs"], new["BslInputFilterTime"]) == ("Off", 20, 20)
        assert [(shot.bayer, shot.image.shape) for shot in cameras.grab().values()] == [("BG", (16, 32))] * 2
        assert cameras.describe()["each"]["cam_01"]["serial"] == new.serial


def test_one_error_names_every_camera_that_fails_and_nothing_stays_open():
    pylon = FakePylon(["classic", "classic", "ace2", "ace2", "ace2"])
    settings = pylon.settings(heartbeat_s=0.5, each={"cam_01": {"gain_db": 3}, "cam_03": {"exposure_ms": 0.001}})
    settings["serials"]["cam_00"] = "999"
    pylon.devices[2].busy_opens = 10**6
    with pytest.raises(DeviceError) as failure:
        BaslerCameras(BaslerSettings(**settings), pylon=pylon).connect()
    for part in [
        "cam_00 (serial 999): not found",
        "give gain_raw",
        f"cam_02 (serial {pylon.devices[2].serial}): another program",
        "ExposureTime cannot be 1, only 35 to",
        f"not in the rig file: {pylon.devices[0].serial}",
    ]:
        assert part in str(failure.value)
    assert not any(device.owner for device in pylon.devices) and not pylon.layers


def test_a_camera_that_a_crashed_program_held_is_waited_for():
    pylon = FakePylon(["ace2"])
    pylon.devices[0].busy_opens = 1
    with driver(pylon, heartbeat_s=60) as cameras:
        assert levels(cameras.grab()) == [0]


def test_placeholder_serials_are_refused_before_any_search():
    pylon = FakePylon(["ace2"])
    pylon.CreateTl = None
    with pytest.raises(DeviceError, match=r"cam \('SERIAL'\): not a serial number"):
        driver(pylon, serials={"cam": "SERIAL"}).connect()


@pytest.mark.parametrize(("model", "longest_gap"), [("classic", 10**6), ("ace2", 10**7), ("classic", 2000), ("usb", 0)])
@pytest.mark.parametrize("packet_size", [1500, 8190])
def test_fifteen_cameras_keep_within_one_link(model, longest_gap, packet_size):
    pylon = FakePylon([model] * 15, longest_gap)
    with driver(pylon, size=(1920, 1080), packet_size=packet_size) as cameras:
        assert len(cameras.grab()) == 15
        if model != "usb":
            assert 0.25 < max(device.sending()[1] for device in pylon.devices) < 0.31


def test_a_rig_file_reaches_the_stream_grabber_and_pylons_own_error_is_passed_on():
    pylon = FakePylon(["ace2"] * 15)
    with driver(pylon, size=(1920, 1080), each={"cam_03": {"stream_nodes": {"FrameRetention": 200}}}) as cameras:
        assert 480 < cameras.units["cam_00"].camera.StreamGrabberNodeMap.FrameRetention.Value < 500
        with pytest.raises(FrameError, match=r"^cam_03: .*0xE1000014: The buffer was incompletely grabbed"):
            cameras.grab()
    with pytest.raises(DeviceError, match=r"Width refuses 17 : thrown in node$"):
        driver(FakePylon(["usb"]), size=(17, 16)).connect()


def test_presets_and_tone_curves_are_switched_off_on_every_model():
    pylon = FakePylon(["classic", "ace2"])
    with driver(pylon), driver(usb := FakePylon(["usb"])):
        classic, ace2 = pylon.devices
        assert (classic["LightSourceSelector"], classic["GammaEnable"]) == ("Off", False)
        assert ace2["BslLightSourcePreset"] == ace2["BslColorSpace"] == usb.devices[0]["LightSourcePreset"] == "Off"


def test_cameras_wrongly_said_to_be_on_their_own_links_lose_packets():
    pylon = FakePylon(["ace2"] * 2)
    with driver(pylon, each={"cam_01": {"link": "second"}}) as cameras:
        with pytest.raises(FrameError, match="cam_00, cam_01: incomplete buffer"):
            cameras.grab()
        pylon.links = [[device] for device in pylon.devices]
        assert levels(cameras.grab()) == [0, 0]


CAUSES = {
    "miss": "the trigger was missed",
    "late": "the trigger was missed",
    "incomplete": "incomplete buffer",
    "double": "more frames than triggers",
    "drop": "frame 3 followed frame 1",
    "glitch": "not exposed together",
}


@pytest.mark.parametrize("fault", CAUSES)
@pytest.mark.parametrize("trigger", ["hardware", "action"])
def test_a_spoilt_set_is_refused_and_never_leaks_into_the_next(fault, trigger):
    pylon = FakePylon(["classic", "ace2", "classic"])
    pylon.devices[1].faults.extend([None, fault])
    with Rig("rig", "booth", driver(pylon, trigger=trigger, action_lead_ms=20_000)) as rig:
        rig.cameras.grab()
        pylon.scene = 10
        with pytest.raises(FrameError, match=f"^cam_01: .*{CAUSES[fault]}"):
            rig.cameras.grab()
        for pylon.scene in (20, 30):
            assert levels(rig.take_colour()) == [pylon.scene] * 3


def test_a_frame_that_outlives_the_restart_is_known_by_its_age_even_with_one_camera():
    pylon = FakePylon(["usb"])
    pylon.devices[0].faults.extend(["late", "late"])
    with driver(pylon, trigger="software") as cameras:
        with pytest.raises(FrameError, match="missed"):
            cameras.grab()
        with pytest.raises(FrameError, match="older than the trigger"):
            cameras.grab()


def test_a_pulse_between_scans_is_not_taken_for_the_next_plant():
    pylon = FakePylon(["classic"] * 2)
    with driver(pylon, check_clocks=False) as cameras:
        pylon.pulse()
        pylon.scene = 50
        assert levels(cameras.grab()) == [50, 50]


def test_the_gige_frame_counter_may_wrap():
    pylon = FakePylon(["classic"])
    pylon.devices[0].block = 65533
    with driver(pylon) as cameras:
        assert [cameras.grab()["cam_00"].info["counter"] for _ in range(3)] == [65534, 65535, 1]


@pytest.mark.parametrize("trigger", ["hardware", "action"])
def test_an_unplugged_camera_is_named_and_set_up_again_when_it_returns(trigger):
    pylon = FakePylon(["classic"] * 3)
    with Rig("rig", "booth", driver(pylon, trigger=trigger)) as rig:
        pylon.devices[1].faults.append("unplug")
        with pytest.raises(DeviceError, match=r"cam_01 \(serial \d+\): not found"):
            rig.take_colour()
        pylon.replug(pylon.devices[1])
        assert levels(rig.take_colour()) == [0, 0, 0]
        assert pylon.devices[1]["ExposureTimeAbs"] == 2000


def test_clocks_that_never_agree_and_a_late_action_are_named():
    pylon = FakePylon(["classic", "ace2"])
    pylon.ptp_reaches = False
    with pytest.raises(DeviceError, match="PTP clocks did not agree"):
        driver(pylon, patience_s=0.3, trigger="action").connect()
    pylon.ptp_reaches, pylon.network_s = True, 1
    with driver(pylon, trigger="action", action_lead_ms=5) as cameras, pytest.raises(FrameError, match="too late"):
        cameras.grab()


def test_twelve_bits_fill_sixteen_and_packed_formats_are_refused():
    pylon = FakePylon(["ace2"])
    pylon.scene = 4095
    with driver(pylon, pixel_format="BayerBG12") as cameras:
        assert cameras.grab()["cam_00"].image.max() == 65520
    with pytest.raises(DeviceError, match="Mono12Packed is not supported"):
        driver(pylon, pixel_format="Mono12Packed").connect()


@pytest.mark.parametrize("pixel_format", ["BayerRG8", "BayerBG8", "BayerGR8", "BayerGB8", "RGB8Packed"])
def test_the_emulator_gives_back_the_colours_put_in(tmp_path, pixel_format):
    emulator = Emulator(tmp_path, ["cam"], (64, 48))
    emulator.show([np.full((48, 64, 3), (200, 100, 30), np.uint8)])
    with BaslerCameras(BaslerSettings(**emulator.settings(trigger="software", pixel_format=pixel_format))) as cameras:
        assert (cameras.grab()["cam"].pixels == (200, 100, 30)).all()


def test_the_emulators_failed_buffers_and_removal_lead_to_a_retake(tmp_path):
    emulator = Emulator(tmp_path, ["a", "b", "c"], (64, 48))
    cameras = BaslerCameras(BaslerSettings(**emulator.settings()), lambda: pulse(cameras))
    with Rig("rig", "booth", cameras) as rig:
        cameras.units["b"].camera.ForceFailedBufferCount.Value = 1
        cameras.units["b"].camera.ForceFailedBuffer.Execute()
        with pytest.raises(FrameError, match=r"^b: incomplete buffer"):
            cameras.grab()
        removed = cameras.units["c"].camera
        removed.FirePnPCallback.Execute()
        emulator.show([np.full((48, 64, 3), 70 + number, np.uint8) for number in range(3)])
        assert levels(rig.take_colour()) == [70] * 3
        assert cameras.units["c"].camera is not removed
