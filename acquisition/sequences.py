"""The two scan sequences. They run the same on real, simulated and replayed devices."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from phytoscan.acquisition.devices import FrameSet, PositionLostError, Shot
from phytoscan.acquisition.rig import Rig
from phytoscan.acquisition.stacks import is_shaded
from phytoscan.core.calibration import Calibration
from phytoscan.core.capture import Role
from phytoscan.core.errors import DeviceError, InputError


class Taken(NamedTuple):
    """A shot, and where it belongs in a capture. `pattern` is its index in the sequence."""

    shot: Shot
    role: Role
    camera: str
    stop: int = 0
    pattern: int = 0


def usable_calibration(rig: Rig) -> Calibration:
    """The rig's calibration, if a capture made with it could be reconstructed."""
    calibration, source = rig.calibration, rig.calibration_file or rig.name
    if calibration is None:
        cause = "there is no such file" if rig.calibration_file else "it names no calibration"
        raise InputError(f"{source}: {cause}. Run phytoscan calibrate first")
    if rig.recording:
        return calibration
    known = {camera.name for camera in calibration.cameras}
    if odd := sorted(known.symmetric_difference(rig.cameras.names)):
        raise InputError(f"{source}: the calibration and the rig file differ in the cameras {', '.join(odd)}")
    if rig.projector and (calibration.projector is None or calibration.projector.size != rig.projector.size):
        raise InputError(f"{source}: it holds no projector of {rig.projector.size[0]}x{rig.projector.size[1]} pixels")
    if rig.turntable and (len(rig.angles) > 1 or not rig.projector) and calibration.turntable is None:
        raise InputError(f"{source}: it holds no table axis. Run phytoscan calibrate turntable")
    return calibration


def _pictures(rig: Rig, shots: FrameSet, stop: int = 0) -> list[Taken]:
    assert rig.calibration
    for name, shot in shots.items():
        rig.calibration.camera(name).check_image(shot.image.shape, "its frame")
    return [Taken(shot, shot.role, name, stop) for name, shot in shots.items()]


def booth_sequence(
    rig: Rig, on_arrival: Callable[[], None] | None = None, on_still: Callable[[], None] | None = None
) -> list[Taken]:
    """Convey, settle, trigger, and make sure that the plant stayed put. It is left standing in the booth."""
    if rig.conveyor:
        rig.conveyor.advance()
    if on_arrival:
        on_arrival()
    rig.settle()
    if on_still:
        on_still()
    taken = _pictures(rig, rig.take_colour())
    if rig.conveyor:
        rig.conveyor.verify()
    return taken


def _fully_lit(rig: Rig, pictures: FrameSet, stacks: dict[str, list[Shot]]) -> FrameSet:
    if rig.recording:  # An imported picture may have been taken under any light.
        return pictures
    for tries in count():
        if not (shaded := [name for name in pictures if is_shaded(pictures[name], stacks[name])]):
            break
        if tries == rig.settings.retakes:
            raise DeviceError(f"{', '.join(shaded)}: the colour picture is not lit by the projector's white")
        rig.retaken += 1
        pictures = rig.take_colour()
    return pictures


def turntable_sequence(rig: Rig) -> Iterator[tuple[float, list[Taken]]]:
    """For each stop, its angle and its frames: a picture from each camera, then a projector's patterns."""
    assert rig.turntable
    # Imported pattern frames may have come with no picture.
    coloured = not (rig.projector and rig.recording) or bool(rig.recording.capture.select("colour"))
    for stop, degrees in enumerate(rig.angles):
        angle = rig.turn_to(degrees)
        pictures = rig.take_colour() if coloured else {}
        stacks = rig.take_patterns() if rig.projector else {}
        taken = _pictures(rig, _fully_lit(rig, pictures, stacks) if stacks else pictures, stop)
        for name, shots in stacks.items():
            taken += [Taken(shot, "pattern", name, stop, index) for index, shot in enumerate(shots)]
        # A reset while the frames were taken lets go of the motor, so the angle counts only if it still holds.
        if rig.turntable.angle() != angle:
            raise PositionLostError(f"turntable: it moved during stop {stop}")
        yield angle, taken
