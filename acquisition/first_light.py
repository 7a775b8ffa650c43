"""The first-light checklist: what no simulator settles, and only a person at the real rig can see."""

from collections.abc import Callable
from dataclasses import dataclass

from phytoscan.acquisition.drivers.basler import BaslerCameras
from phytoscan.acquisition.rig import Rig
from phytoscan.core.errors import DeviceError
from phytoscan.core.patterns.named import pattern_sequence


@dataclass(frozen=True)
class Step:
    """Ask the operator to `prepare`, then `act`, then ask the `question`. A no calls for the `cure`."""

    name: str
    prepare: str
    question: str
    cure: str
    act: Callable[[Rig], object] = lambda rig: None


def _turn(rig: Rig, degrees: float) -> None:
    assert rig.turntable
    rig.turntable.move_to(rig.turntable.angle() + degrees)
    rig.settle()


def _convey(rig: Rig) -> None:
    assert rig.conveyor
    rig.conveyor.advance()
    rig.settle()


def _show_finest(rig: Rig) -> None:
    assert rig.projector
    patterns = pattern_sequence("gray", rig.projector.size)
    rig.projector.load(patterns)
    rig.projector.show(len(patterns) - 1)


def _flood(rig: Rig) -> None:
    assert rig.projector
    rig.projector.flood(True)


def _recover(rig: Rig) -> None:
    retaken = rig.retaken
    rig.take_colour()
    if rig.retaken == retaken:
        raise DeviceError("cameras: none was seen to go away")


_TABLE = [
    Step(
        "table zero",
        "Clear the table: it is about to home. Then mark it and its base with tape.",
        "Does it hold its place against a light push?",
        "Raise the driver's current limit.",
        lambda rig: rig.turn_to(0),
    ),
    Step(
        "full turn",
        "The table is about to make one turn.",
        "Is it back at the mark?",
        "Correct turntable.steps_per_turn: motor steps x microsteps x gear ratio. "
        "All three jumpers give 16 microsteps on an A4988, and 32 on a DRV8825.",
        lambda rig: _turn(rig, 360),
    ),
    Step(
        "direction",
        "The table is about to make a quarter turn.",
        "Did it go counter-clockwise, seen from above?",
        "Change turntable.reverse.",
        lambda rig: _turn(rig, 90),
    ),
    Step(
        "sway",
        "Put your tallest plant on the table. It is about to move one stop and wait.",
        "Was the plant still by the time this question came?",
        "Raise scan.settle_s, or lower turntable.acceleration.",
        lambda rig: _turn(rig, 24),
    ),
]
_BELT = [
    Step(
        "belt",
        "Put your tallest plant on the belt, before the booth. The belt is about to run.",
        "Did the pot stop in the middle of the booth, and the plant stand still by the time this question came?",
        "Change conveyor.reverse, conveyor.overrun or scan.settle_s.",
        _convey,
    ),
]
_HDMI = [
    Step(
        "pixel-exact",
        "Hold white paper where the plant will stand.",
        "Are the stripes upright, sharp and all of one width?",
        "Turn off scaling, night light and colour profiles on that screen, choose full-range RGB, and focus.",
        _show_finest,
    ),
    Step(
        "LED current",
        "Note how bright this white is. Then run this check once more with --set projector.brightness=0.5.",
        "Is it dimmer at 0.5?",
        "Switch the projector off: if less is brighter, its LED polarity is inverted and white draws too much.",
        _flood,
    ),
]
_FLASH = [
    Step(
        "flash images",
        "Watch the projector's picture: it is about to play its patterns.",
        "Did it show white, black, and then only stripes?",
        "Store the output of phytoscan bitmaps from projector.first_image on, or try projector.flat_pattern = 25.",
        lambda rig: rig.take_patterns(),
    ),
]
_PROJECTOR = [
    Step(
        "row shift",
        "Calibrate the projector with projector.row_shift = 0.5, and from a second set of poses with -0.5.",
        "Does the rig file hold the value that gave the lower error?",
        "Set projector.row_shift, and calibrate again. Changing one flip reverses it.",
    ),
]
_BASLER = [
    Step(
        "unplugging",
        "Unplug one camera, wait ten seconds, plug it in again, and wait until it has started.",
        "A whole set was taken afterwards. Is that camera's picture as bright as before?",
        "Put whatever was set by hand in pylon Viewer under cameras.nodes.",
        _recover,
    ),
]


def first_light_steps(rig: Rig) -> list[Step]:
    """The steps that apply to this rig's parts."""
    parts = [
        (rig.turntable, _TABLE),
        (rig.conveyor, _BELT),
        (rig.projector and not rig.projector.paces_camera, _HDMI),
        (rig.projector and rig.projector.paces_camera, _FLASH),
        (rig.projector, _PROJECTOR),
        (isinstance(rig.cameras, BaslerCameras), _BASLER),
    ]
    return [step for present, steps in parts if present for step in steps]
