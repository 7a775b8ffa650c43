"""The projector's driver against golden bytes from TI's own code, a model of the controller, and a real window."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.acquisition.devices import ScanStoppedError
from phytoscan.acquisition.drivers.dlp4500 import FlashProjector, HdmiProjector
from phytoscan.acquisition.drivers.dlpc350 import Command, Dlpc350, Entry, Program, Trigger, led_bytes, open_hid
from phytoscan.acquisition.drivers.flash_images import flash_images
from phytoscan.acquisition.drivers.screen import Screen
from phytoscan.acquisition.rig_file import ProjectorSettings
from phytoscan.core.errors import DeviceError, InputError
from phytoscan.core.patterns.named import pattern_sequence
from tests.acquisition.dlpc350_model import amperes

VIDEO = Program([Entry(Trigger.VSYNC, 0, 8, swap=True)], 16666, 16666, repeat=True)


def no_sleep(seconds):
    pass


def settings(**changes):
    return ProjectorSettings(driver="dlp4500", latency_frames=0, **changes)


def hdmi(**changes):
    projector = HdmiProjector(settings(**changes), sleep=no_sleep)
    projector.open_screen = lambda size, number: type("NoScreen", (), {"show": id, "close": list})
    return projector


@pytest.fixture
def link(chip):
    link = Dlpc350(open_hid(), no_sleep)
    link.write(Command.LED_CURRENT, *led_bytes(1))
    link.set_mode(patterns=True)
    return link


def sent(chip):
    """Each report as hexadecimal, with its sequence byte zeroed."""
    return [(report[:1] + b"\0" + report[2:]).hex(" ").upper() for report in chip.written]


def padded(text):
    return bytes.fromhex(text).ljust(64, b"\0").hex(" ").upper()


def test_golden_bytes_of_a_whole_session(chip):
    with hdmi():
        pass
    golden = [
        "40 00 05 00 01 0B CB BC BE",
        "40 00 03 00 1B 1A 01",
        "40 00 03 00 24 1A 00",
        "40 00 03 00 22 1A 00",
        "40 00 03 00 23 1A 00",
        "40 00 05 00 1D 1A 00 BB BB",
        "40 00 03 00 33 1A 02",
        "40 00 03 00 32 1A 00",
        "40 00 05 00 34 1A 01 78 04",
        "40 00 03 00 33 1A 00",
        "40 00 03 00 1A 1A 00",
        "C0 00 02 00 1A 1A",
        "40 00 03 00 24 1A 02",
        "C0 00 02 00 0C 1A",
        "40 00 03 00 00 02 01",
    ]
    remaining = iter(sent(chip))
    assert [line for line in golden if padded(line) not in remaining] == []  # in this order
    assert not chip.refused and not chip.opened and not chip.replies


def test_golden_bytes_of_the_table_settings(chip, link):
    link.program(Program([Entry(Trigger.VSYNC, 0, 1, swap=True)] * 3, 5000, 5000, repeat=True))
    chip.flash = [None] * 2
    link.program(Program([Entry(Trigger.INTERNAL, 0, 8, swap=True)] * 2, 8333, 10000, False, images=[0, 1]))
    for line in (
        "40 00 06 00 31 1A 02 01 02 00",
        "40 00 0A 00 29 1A 8D 20 00 00 10 27 00 00",
        "40 00 04 00 34 1A 01 00",
    ):
        assert padded(line) in sent(chip)


def test_golden_bytes_of_a_message_longer_than_a_report(chip, link):
    entries = [Entry(Trigger.NONE if plane else Trigger.VSYNC, plane, 1, swap=not plane) for plane in range(24)]
    link.program(Program(entries, 600, 600, repeat=True))
    first = next(at for at, line in enumerate(sent(chip)) if line.startswith("40 00 4A"))
    assert sent(chip)[first].startswith("40 00 4A 00 34 1A 01 71 04 07 71 00 0B 71 00")
    assert sent(chip)[first].endswith("4B 71 00 4F")
    assert chip.written[first + 1].hex(" ").upper() == padded("71 00 53 71 00 57 71 00 5B 71 00 5F 71 00")


@given(st.floats(allow_nan=False))
def test_white_stays_under_the_boards_limit_at_every_brightness(brightness):
    assert amperes(b"\x97\x78\x7d") == pytest.approx(7.3, abs=0.01)  # the factory's
    assert amperes(led_bytes(brightness)) < 4.2


def test_led_current_is_inverted_and_clamped_on_the_wire(chip, link):
    assert (led_bytes(0), led_bytes(0.5)) == (b"\xff\xff\xff", bytes([229, 221, 223]))
    link.write(Command.LED_CURRENT, 0, 0xF0, 0)
    assert chip.registers[0x0B01] == b"\xcb\xf0\xbe"
    with pytest.raises(ValueError, match="not a valid Command"):
        link.write(0x3001, 1)


@pytest.mark.parametrize("source", ["hdmi", "flash"])
def test_the_leds_are_on_only_while_a_scan_needs_them(chip, source):
    chip.flash = [np.zeros((1140, 912, 3), np.uint8)]
    with hdmi() if source == "hdmi" else FlashProjector(settings(), 10, sleep=no_sleep) as projector:
        for end in (lambda: projector.flood(False), projector.halt):
            projector.resume()
            assert chip[0x1A07] == 0
            projector.flood(True)
            if projector.paces_camera:
                projector.play()
            assert chip[0x1A07] == 8
            end()
            assert chip[0x1A07] == 0
        with pytest.raises(ScanStoppedError):
            projector.flood(True)
        assert chip[0x1A07] == 0


@pytest.mark.parametrize("event", ["hdmi_appears", "power_cycle"])
def test_flash_plays_again_after_the_board_changed_to_video(chip, event):
    chip.flash, played = [np.zeros((1140, 912, 3), np.uint8)], []
    chip.on_pattern = played.append
    with FlashProjector(settings(flip_long_axis=True), 10, sleep=no_sleep) as projector:
        projector.flood(True)
        projector.play()
        getattr(chip, event)()
        projector.play()
        assert chip[0x1008] == 1
    assert [picture.min() for picture in played] == [255, 255] and not chip.refused


def test_strict_validation_passes_over_hdmi_although_no_black_precedes_vsync(chip, caplog):
    with hdmi(strict_validation=True):
        assert chip.validation == 8
    assert not caplog.text


def test_what_the_controller_refuses_is_named(chip, link, caplog):
    with pytest.raises(DeviceError, match="refused RUN"):
        link.start_repeating()
    with pytest.raises(DeviceError, match="bad exposure"):
        link.program(Program(VIDEO.entries, 8000, 8000, repeat=True))
    with pytest.raises(DeviceError, match="bad pattern number"):
        link.program(Program([Entry(Trigger.VSYNC, 3, 8, swap=True)], 16666, 16666, repeat=True))
    chip.flash = [None]
    tight = Program([Entry(Trigger.INTERNAL, 0, 8, swap=True)], 9000, 9100, False, images=[0])
    link.program(tight)
    assert "gap under 230" in caplog.text
    with pytest.raises(DeviceError, match="gap under 230"):
        link.program(tight, strict=True)


def test_a_reply_left_by_an_interrupted_exchange_is_not_taken_for_the_next(chip, link):
    read, chip.read = chip.read, lambda *arguments: (_ for _ in ()).throw(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        link.read(Command.POWER)
    chip.read = read
    assert link.version() == "4.1.3"


def test_it_wakes_from_standby_without_an_echo(chip):
    chip.registers[0x0200], chip.echoes = b"\1", False
    with hdmi(flip_short_axis=True) as projector:
        assert chip[0x1A24] == 2 and (chip[0x1008], chip[0x1009]) == (0, 1)
        assert projector.describe()["echoes_sequence"] is False
    assert (chip[0x0200], chip[0x1A1B], chip[0x1A07]) == (1, 0, 0)


@pytest.mark.parametrize(
    ("video", "cause"), [((1280, 800, 6000), "receives 1280x800"), ((912, 1140, 12000), "120 Hz"), (None, "no HDMI")]
)
def test_a_wrong_video_mode_is_refused_in_the_dark(chip, video, cause):
    chip.video = video
    with pytest.raises(DeviceError, match=cause):
        hdmi().connect()
    assert not chip.light().any() and not chip.opened


def test_a_power_cut_and_a_pulled_cable_are_noticed(chip):
    projector = hdmi()
    projector.connect()
    chip.power_cycle()
    with pytest.raises(DeviceError, match="left pattern mode"):
        projector.flood(True)
    chip.plugged = False
    with pytest.raises(DeviceError, match="unplugged"):
        projector.close()
    with pytest.raises(DeviceError, match="no DLPC350 found"):
        projector.connect()


def test_every_grey_level_reaches_every_pixel_of_a_real_window(desktop):
    screen = Screen((912, 1140))
    try:
        for seed in range(2):
            noise = np.random.default_rng(seed).integers(0, 256, (1140, 912), np.uint8)
            screen.show(noise)
            assert (desktop.pixels() == noise[..., None]).all()
    finally:
        screen.close()


def test_a_screen_of_another_size_and_no_desktop_are_refused(desktop, monkeypatch):
    with pytest.raises(DeviceError, match="must be 1280x800, but 0 is 912x1140"):
        Screen((1280, 800))
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with pytest.raises(DeviceError, match="no desktop"):
        Screen((912, 1140))


@pytest.mark.parametrize(("name", "flat"), [("phase", 24), ("phase-both", 25), ("ti-gray", 24)])
def test_exported_bitmaps_play_back_as_the_patterns(chip, cli, tmp_path, name, flat):
    assert cli("bitmaps", "--rig", "turntable-sim", "--set", f"scan.patterns={name}", "-o", tmp_path).code == 0
    files = sorted(tmp_path.iterdir())
    assert all(path.read_bytes()[:2] + path.read_bytes()[28:30] == b"BM\x18\0" for path in files)
    chip.flash = [None] * 5 + [cv2.imread(str(path))[..., ::-1] for path in files]
    patterns, played = pattern_sequence(name, (912, 1140), 0.5), []
    chip.on_pattern = played.append
    with FlashProjector(settings(first_image=5, flat_pattern=flat), 10, sleep=no_sleep) as projector:
        projector.load(patterns)
        runs = 0
        while len(played) < len(patterns):
            runs += bool(projector.cue(range(len(played), len(patterns))))
            projector.play()
    assert np.array_equal(played, patterns.bitmaps())
    assert runs <= len(files) and not chip.refused


def test_missing_flash_images_and_a_short_exposure_are_refused(chip):
    patterns = pattern_sequence("phase", (912, 1140))
    chip.flash = flash_images(patterns)[:2]
    with FlashProjector(settings(), 5, sleep=no_sleep) as projector, pytest.raises(DeviceError, match="holds 2"):
        projector.load(patterns)
    chip.flash = flash_images(patterns)
    with FlashProjector(settings(), 5, sleep=no_sleep) as projector, pytest.raises(InputError, match=r"8\.333"):
        projector.load(patterns)
