"""Packing a pattern sequence into the 24-bit images that a DLPC350 keeps in flash."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.patterns.sequence import Flat, PatternSequence

PLANES = 24
CHANNELS = (1, 0, 2)  # Bit planes run through green, red and blue.


class Slot(NamedTuple):
    """Where a pattern lies: `depth` bit planes of an image, from plane `number * depth`."""

    image: int
    number: int
    depth: int


def flash_slots(patterns: PatternSequence) -> list[Slot | None]:
    """The place of each frame. White and black have none, because the controller makes them itself."""
    slots: list[Slot | None] = []
    used = 0
    for pattern in patterns.frames:
        if isinstance(pattern.block, Flat):
            slots.append(None)
            continue
        depth = 1 if pattern.binary else 8
        used += -used % depth
        slots.append(Slot(used // PLANES, used % PLANES // depth, depth))
        used += depth
    return slots


def flash_images(patterns: PatternSequence) -> np.ndarray:
    """(images, rows, columns, 3) uint8 RGB, to be stored in this order."""
    slots = {index: slot for index, slot in enumerate(flash_slots(patterns)) if slot}
    images = np.zeros((max(slot.image for slot in slots.values()) + 1, *patterns.size[::-1], 3), np.uint8)
    for index, slot in slots.items():
        channel, bit = divmod(slot.number * slot.depth, 8)
        images[slot.image, ..., CHANNELS[channel]] |= patterns.bitmap(index) >> (8 - slot.depth) << bit
    return images
