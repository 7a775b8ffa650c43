"""A LightCrafter 4500 in pattern mode, fed over HDMI or from its flash."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from phytoscan.acquisition.devices import Projector
from phytoscan.acquisition.drivers.dlpc350 import (
    MIN_EXPOSURE_US,
    Command,
    Dlpc350,
    Entry,
    Program,
    Trigger,
    led_bytes,
    open_hid,
)
from phytoscan.acquisition.drivers.flash_images import Slot, flash_slots
from phytoscan.acquisition.drivers.screen import Screen
from phytoscan.acquisition.rig_file import ProjectorSettings
from phytoscan.core.errors import DeviceError, InputError
from phytoscan.core.patterns.named import DLP4500
from phytoscan.core.patterns.sequence import Flat, PatternSequence

LEDS_OFF, LEDS_BY_SEQUENCE = 0x00, 0x08
IMAGES_HELD = 2  # A third would have to load in mid-run, which takes up to 200 ms.
MAX_RUN = 32


class _Dlp4500(Projector):
    """What both routes share: power, LEDs and flips. The LEDs are on only from a scan's first picture to its last."""

    size = DLP4500

    def __init__(
        self,
        settings: ProjectorSettings,
        open_device: Callable[[], Any] = open_hid,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        super().__init__("projector")
        self.settings, self._open_device, self._sleep = settings, open_device, sleep
        self._chip: Dlpc350 | None = None
        self._patterns: PatternSequence | None = None
        self._version = ""
        self._leds_on = False
        self._led_lock = threading.Lock()

    @property
    def chip(self) -> Dlpc350:
        if self._chip is None:
            raise DeviceError("projector: not connected")
        return self._chip

    @property
    def patterns(self) -> PatternSequence:
        if self._patterns is None:
            raise DeviceError("projector: no patterns are loaded")
        return self._patterns

    def _connect(self) -> None:
        self._chip = chip = Dlpc350(self._open_device(), self._sleep)
        self._version = chip.version()
        self._set_up()

    def _set_up(self) -> None:
        """Write, in the dark, the settings that the board forgets when it loses power."""
        self.chip.wake()
        self._switch_leds_off()
        self.chip.write(Command.LED_CURRENT, *led_bytes(self.settings.brightness))
        self.chip.write(Command.LONG_AXIS_FLIP, self.settings.flip_long_axis)
        self.chip.write(Command.SHORT_AXIS_FLIP, self.settings.flip_short_axis)

    def _switch_leds_on(self) -> None:
        """Unless halted. The check and the switching are one step, so no light follows a halt."""
        with self._led_lock:
            self.wait()
            if not self._leds_on:
                self.chip.write(Command.LED_ENABLE, LEDS_BY_SEQUENCE)
                self._leds_on = True

    def _switch_leds_off(self) -> None:
        with self._led_lock:
            self._leds_on = False
            self.chip.write(Command.LED_ENABLE, LEDS_OFF)

    def load(self, patterns: PatternSequence) -> None:
        if patterns.size != self.size:
            raise InputError(f"the patterns are {patterns.size[0]}x{patterns.size[1]}, and a DLP4500 is 912x1140")
        self._patterns = patterns

    def _halt(self) -> None:
        self._switch_leds_off()

    def _release(self) -> None:
        if self._chip is not None:
            with suppress(DeviceError):
                self._chip.write(Command.LED_ENABLE, LEDS_OFF)
                self._chip.set_mode(patterns=False)
                if self.settings.standby:
                    self._chip.write(Command.POWER, 1)
            self._chip.device.close()
        self._chip = None

    def describe(self) -> dict[str, Any]:
        common = self.settings.model_dump(include={"driver", "source", "flip_long_axis", "flip_short_axis"})
        heard = {"firmware": self._version, "echoes_sequence": self.chip.echoes_sequence}
        return {**common, **heard, "led_current": led_bytes(self.settings.brightness).hex(" ")}


class HdmiProjector(_Dlp4500):
    """Shows the green channel of its screen as one 8-bit pattern a frame: linear, and one pixel to a mirror."""

    open_screen: Callable[[tuple[int, int], int | None], Screen] = Screen
    _screen: Screen | None = None

    def _connect(self) -> None:
        super()._connect()
        chip, settings = self.chip, self.settings
        self._screen = self.open_screen(self.size, settings.screen)
        chip.set_mode(patterns=False)
        width, height, refresh = chip.await_video()
        if (width, height) != self.size or abs(refresh - settings.refresh_hz) > 0.01 * refresh:
            raise DeviceError(
                f"projector: it receives {width}x{height} at {refresh:g} Hz, not 912x1140 at {settings.refresh_hz:g}"
            )
        chip.set_mode(patterns=True)
        frame_us = max(MIN_EXPOSURE_US[8], int(1e6 / refresh))
        program = Program([Entry(Trigger.VSYNC, 0, 8, swap=True)], frame_us, frame_us, repeat=True)
        chip.program(program, settings.strict_validation)
        chip.start_repeating()

    def _display(self, bitmap: np.ndarray, lit: bool = True) -> None:
        self.wait()
        assert self._screen
        if not lit:
            self._switch_leds_off()
        self._screen.show(bitmap)
        if lit:
            self._switch_leds_on()
        self.wait(self.settings.latency_frames / self.settings.refresh_hz)
        # After a power cut it would come back in video mode, with scaling and gamma.
        if not self.chip.in_pattern_mode() or not self.chip.running():
            raise DeviceError("projector: it has left pattern mode; was its power or its HDMI signal lost?")

    def show(self, index: int) -> None:
        self._display(self.patterns.bitmap(index))

    def flood(self, on: bool) -> None:
        self._display(np.full(self.size[::-1], 255 * on, np.uint8), lit=on)

    def _release(self) -> None:
        super()._release()  # First, so that the desktop never shines on the plant.
        if self._screen is not None:
            self._screen.close()
        self._screen = None


class FlashProjector(_Dlp4500):
    """Plays the images that `flash_images` packed, and triggers the camera from TRIG_OUT_1.

    Grey is made by switching mirrors, so each pattern is lit for just `exposure_ms`, the camera's own exposure.
    """

    paces_camera = True

    def __init__(self, settings: ProjectorSettings, exposure_ms: float, *arguments: Any, **options: Any) -> None:
        super().__init__(settings, *arguments, **options)
        self._exposure_us = round(exposure_ms * 1000)
        self._period_us = self._exposure_us + round(settings.readout_ms * 1000)
        self._slots: list[Slot | None] = []
        self._cued: Program | None = None
        self._stored = 0

    def _connect(self) -> None:
        super()._connect()
        self._stored = self.chip.read(Command.FLASH_IMAGES)[0]
        self._enter_pattern_mode()

    def _enter_pattern_mode(self) -> None:
        self.chip.set_mode(patterns=True)
        # A start that is ignored shows only on a repeating run, so the first is made here, in the dark.
        self.chip.program(self._program([False], repeat=True))
        self.chip.start_repeating()
        self.chip.stop()

    def load(self, patterns: PatternSequence) -> None:
        super().load(patterns)
        self._slots = flash_slots(patterns)
        needed = self.settings.first_image + 1 + max(slot.image for slot in self._slots if slot)
        if needed > self._stored:
            raise DeviceError(
                f"projector: the patterns need {needed} images in flash, and it holds {self._stored}. "
                "Write them with phytoscan bitmaps, and store them with TI's GUI"
            )
        if self._exposure_us < (shortest := MIN_EXPOSURE_US[max(slot.depth for slot in self._slots if slot)]):
            raise InputError(f"these patterns need cameras.exposure_ms of at least {shortest / 1000:g}")

    def _program(self, pictures: Sequence[Slot | bool], repeat: bool = False) -> Program:
        """The table for as many of `pictures` as fit one run. True and False stand for white and black."""
        first = next((picture.image for picture in pictures if isinstance(picture, Slot)), 0)
        images, entries = [first], list[Entry]()
        for picture in pictures[:MAX_RUN]:
            slot = picture if isinstance(picture, Slot) else Slot(images[-1], self.settings.flat_pattern, 1)
            if slot.image != images[-1] and len(images) == IMAGES_HELD:
                break
            swap = not entries or slot.image != images[-1]
            images += [slot.image] * (slot.image != images[-1])
            # Pattern 24 is black. Where the other reading holds, pattern 25 is white.
            invert = picture is (self.settings.flat_pattern == 24)
            entries.append(Entry(Trigger.INTERNAL, slot.number, slot.depth, swap, invert, black_fill=True))
        stored = [self.settings.first_image + image for image in images]
        return Program(entries, self._exposure_us, self._period_us, repeat, stored)

    def _choose(self, pictures: Sequence[Slot | bool]) -> int:
        self.wait()
        self._cued = self._program(pictures)
        return len(self._cued.entries)

    def cue(self, indices: Sequence[int]) -> int:
        frames, white = self.patterns.frames, Flat(kind="white")
        return self._choose([self._slots[index] or frames[index].block == white for index in indices])

    def show(self, index: int) -> None:
        self.cue([index])

    def flood(self, on: bool) -> None:
        self._choose([on])
        if not on:
            self._switch_leds_off()

    def play(self) -> None:
        self.wait()
        if self._cued is None:
            raise DeviceError("projector: nothing is cued")
        if not self.chip.in_pattern_mode():
            # The board changes to video by itself when an HDMI signal appears. So it does after a power cut, which
            # also brings back the factory's LED current.
            self._set_up()
            self._enter_pattern_mode()
        self.chip.program(self._cued, self.settings.strict_validation)  # TI wants the table again after every stop.
        self._switch_leds_on()
        self.chip.write(Command.RUN, 2)
        self.chip.check_hardware()
