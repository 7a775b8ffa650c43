"""One stop's pattern frames to the projector coordinate that lit each camera pixel."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import Field

from phytoscan.core.formats.images import as_grey
from phytoscan.core.jit import kernel
from phytoscan.core.patterns.check import Frames, check_shapes, full_scale
from phytoscan.core.patterns.sequence import PatternSequence
from phytoscan.core.settings import Settings
from phytoscan.core.threads import parallel_ranges
from phytoscan.reconstruction.structured_light.decoding.gray_code import Limits, decode_gray
from phytoscan.reconstruction.structured_light.decoding.phase_shift import decode_phase

_SLANTS = {"diagonal": 0.5, "antidiagonal": -0.5}


class DecodeSettings(Settings):
    """What a pixel must meet to be kept.

    - `contrast`: the least difference between lit and unlit, as a share of full scale. Less is a shadow.
    - `purity`: how firmly its weakest coarse plane is read, against its strongest. Less is a mixed pixel.
    """

    contrast: float = Field(default=0.04, gt=0, lt=1)
    purity: float = Field(default=0.5, ge=0, lt=1)


@dataclass(frozen=True, eq=False)
class Decoded:
    """Maps of (h, w) camera pixels.

    - `columns`, `rows`: float32 projector coordinates, NaN where rejected; None if that axis was not coded. With
      diamond mirrors they are pinhole coordinates, in which an odd row lies `row_shift` columns to the right.
    - `confidence`: float32 from 0 (rejected) to 1, rising with contrast and falling with mixed light.
    - `frames`, `sequence`: the grey stack that was decoded, and what it shows.
    - `slant`: 0, unless diagonal stripes alone were shown. Then `columns` holds column + slant x row.
    - `doubt`: how the frames disagree with their description, if they do. A plant that moved can cause that too.
    """

    columns: np.ndarray | None
    rows: np.ndarray | None
    confidence: np.ndarray
    frames: np.ndarray
    sequence: PatternSequence
    slant: float = 0.0
    doubt: str | None = None

    @cached_property
    def texture(self) -> np.ndarray:
        """(h, w): the scene with no stripes on it, in the frames' own type."""
        return texture(self.frames, self.sequence)


def decode(
    frames: Frames,
    sequence: PatternSequence,
    response: np.ndarray | None = None,
    settings: DecodeSettings | None = None,
) -> Decoded:
    """Decode a stack: an (n, h, w) array of 8 or 16 bits, or a list of grey or RGB images.

    A non-linear response is measured from the frames themselves; `Calibration.response` gives that a head start.
    """
    check_shapes(frames, sequence)
    stack = as_stack(frames)
    settings, top = settings or DecodeSettings(), full_scale(stack)
    # A 12-bit sensor shifted into 16 bits clips a little below the top.
    limits = Limits(settings.contrast * top, top - (top >> 8), settings.purity)
    # One block, which the allocator keeps from stop to stop. Fresh pages would cost as much as the decoding.
    confidence, *positions = np.empty((1 + len(sequence.axes), *stack.shape[1:]), np.float32)
    confidence[:] = 1
    found = dict(zip(sequence.axes, positions, strict=True))
    doubt = None
    for axis, position in found.items():
        if gray := sequence.gray(axis):
            decode_gray(stack, sequence, gray, limits, position, confidence)
        if sequence.phases(axis):
            doubt = decode_phase(stack, sequence, axis, limits, position, confidence, response) or doubt
    rows = found.pop("rows", None)
    axis, columns = found.popitem() if found else ("columns", None)
    slant = _SLANTS.get(axis, 0.0)
    if columns is not None and (offset := _to_pinhole(sequence, axis)):
        columns += np.float32(offset)
    if columns is not None and rows is not None:
        parallel_ranges(
            _reject_both, rows.size, columns.reshape(-1), rows.reshape(-1), np.float32(slant), grain=1 << 18
        )
        slant = 0.0
    return Decoded(columns, rows, confidence, stack, sequence, slant, doubt)


def as_stack(frames: Frames) -> np.ndarray:
    """Frames as one contiguous grey (n, h, w) array. One that is so already is not copied."""
    if isinstance(frames, np.ndarray) and frames.ndim == 3:
        return np.ascontiguousarray(frames)
    return np.stack([as_grey(frame) for frame in frames])


def texture(frames: Frames, sequence: PatternSequence) -> np.ndarray:
    """The scene with no stripes: the white frame, else a plane joined with its inverse, else the mean of the phases."""
    if (white := sequence.find("white")) is not None:
        return frames[white]
    for axis in sequence.axes:
        if (gray := sequence.gray(axis)) and gray.inverses != "none":
            # The brighter of a pair dips at the stripes' edges, but no two planes share an edge.
            planes = sequence.indices(gray)[:2] + sequence.indices(gray, inverse=True)[:2]
            return np.maximum.reduce([frames[index] for index in planes])
    steps = [frame for frame, pattern in zip(frames, sequence.frames, strict=True) if not pattern.binary]
    return np.rint(np.mean(steps, axis=0, dtype=np.float32)).astype(frames[0].dtype)


def _to_pinhole(sequence: PatternSequence, axis: str) -> float:
    """What turns a coded value into column + slant x row. Blur averages the odd rows' shift, and their rounding."""
    rounding = {"diagonal": 0.25, "antidiagonal": 0.25 - sequence.size[1] / 2}
    return sequence.row_shift / 2 + rounding.get(axis, 0.0)


@kernel
def _reject_both(start: int, stop: int, columns: np.ndarray, rows: np.ndarray, slant: float) -> None:
    """Take the rows' share out of the columns. On the way, a NaN in either spreads to the other."""
    across, down = columns[start:stop], rows[start:stop]
    for i in range(len(across)):
        across[i] -= slant * down[i]
        down[i] += np.float32(0) * across[i]
