"""Taking a stack of patterns until every frame can be trusted."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from phytoscan.acquisition.devices import FrameSet, Shot
from phytoscan.core.errors import DeviceError
from phytoscan.core.formats.images import as_grey
from phytoscan.core.patterns.check import BadFrame, find_bad_frame
from phytoscan.core.patterns.sequence import PatternSequence

log = logging.getLogger(__name__)

Stack = dict[int, FrameSet]
Take = Callable[[Sequence[int]], Stack]

CHANGE = 0.05  # of full scale: well above noise
FEW_PIXELS = 5
FEWEST_LIT = 30  # samples, below which a shadow could be chance
DIM = 0.7  # of the way from a pixel's darkest to its brightest
SHADED_SHARE = 0.2  # of the lit samples: more than sway explains


def take_stack(take: Take, sequence: PatternSequence, retakes: int) -> tuple[Stack, int]:
    """Every frame of `sequence` by index, from `take(indices)`, and how many were found bad and taken again."""
    stack, retaken = take(range(len(sequence))), 0
    for index in _doubtful(stack, sequence) if retakes else ():
        for _ in range(retakes + 1):
            before = stack[index]
            stack |= take([index])
            if _alike(_samples(before), _samples(stack[index])):
                break
            retaken += 1
    blamed: Counter[int] = Counter()
    while found := _first_fault(stack, sequence):
        camera, fault = found
        blamed[fault.index] += 1
        problem = f"{camera}: frame {fault.index}, {sequence.frames[fault.index]}, {fault.cause}"
        if blamed[fault.index] > retakes:
            raise DeviceError(problem)
        log.info("Taking a frame again: %s", problem)
        # When frames hide each other's faults the blame can be wrong, so a second offence redoes the stack.
        stack |= take(sorted({fault.index, *fault.others}) if blamed[fault.index] == 1 else range(len(sequence)))
    return stack, retaken + blamed.total()


def _samples(shots: FrameSet) -> np.ndarray:
    """About 100,000 pixels from each camera, from 0 to 1. An odd step falls on every colour of a mosaic."""
    steps = [(shot.image, int(np.sqrt(shot.image.shape[0] * shot.image.shape[1] / 1e5)) | 1) for shot in shots.values()]
    greys = [as_grey(np.ascontiguousarray(image[::step, ::step])) for image, step in steps]
    return np.concatenate([grey.ravel() / np.float32(np.iinfo(grey.dtype).max) for grey in greys])


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    return int(np.count_nonzero(np.abs(first - second) > CHANGE)) < FEW_PIXELS


def _doubtful(stack: Stack, sequence: PatternSequence) -> list[int]:
    """The frames that are dark, or just like the one before.

    That is right for a plant inside one stripe, so the stack check lets it pass unless much is at stake. A live rig
    can do better, and look again.
    """
    frames = np.array([_samples(stack[index]) for index in range(len(sequence))])
    darkest = frames.min(axis=0)
    if _alike(frames.max(axis=0), darkest):
        return []
    return [
        index
        for index, frame in enumerate(frames)
        if (_alike(frame, darkest) and index != sequence.find("black")) or _alike(frame, frames[index - 1])
    ]


def _first_fault(stack: Stack, sequence: PatternSequence) -> tuple[str, BadFrame] | None:
    for camera in stack[0]:
        if fault := find_bad_frame([stack[index][camera].image for index in range(len(stack))], sequence):
            return camera, fault
    return None


def is_shaded(picture: Shot, frames: Sequence[Shot]) -> bool:
    """Whether a picture is dim where the patterns light the scene, as when the projector's white came late."""
    levels = np.array([_samples({"": shot}) for shot in frames])
    low, span = levels.min(axis=0), np.ptp(levels, axis=0)
    lit = span > 2 * CHANGE
    return bool(lit.sum() >= FEWEST_LIT and np.mean((_samples({"": picture}) < low + DIM * span)[lit]) > SHADED_SHARE)
