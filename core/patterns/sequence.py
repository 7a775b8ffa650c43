"""What the projector shows at one stop, as plain data. `named` has the sequences that go by a name."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import FORMAT, check_format
from phytoscan.core.settings import Settings, validate

MAX_SIDE = 16_384
MAX_FRAMES = 256
MAX_STOPS = 360

# The diagonals are TI's, for diamond mirrors: column + row // 2, and column + (height - row) // 2.
Axis = Literal["columns", "rows", "diagonal", "antidiagonal"]
Side = Annotated[int, Field(ge=2, le=MAX_SIDE)]


class Flat(Settings):
    """One frame: all mirrors on, all off, or one that is stored but means nothing to the decoder."""

    kind: Literal["white", "black", "skip"]


class Gray(Settings):
    """Planes of the reflected Gray code of `(coordinate + offset) // stripe`.

    The code has `bits` bits (by default the fewest that cover the axis), of which the top `planes` are shown.
    """

    kind: Literal["gray"] = "gray"
    axis: Axis = "columns"
    stripe: int = Field(default=1, ge=1, le=MAX_SIDE)
    offset: Annotated[int, Field(ge=0, le=MAX_SIDE)] | Literal["centred"] = 0
    bits: int | None = Field(default=None, ge=1, le=15)
    planes: int | None = Field(default=None, ge=1, le=15)
    order: Literal["coarse-first", "fine-first"] = "coarse-first"
    inverses: Literal["after", "before", "at-end", "none"] = "after"
    negative: bool = False

    def layout(self, extent: int) -> tuple[int, int, int]:
        """For an axis of `extent` pixels: the planes shown, the pixels that share a code, and the offset in pixels."""
        shift = 0 if self.offset == "centred" else self.offset
        needed = max(1, ((extent - 1 + shift) // self.stripe).bit_length())
        bits = self.bits or needed
        planes = self.planes or bits
        if not max(needed, planes) <= bits <= 15:
            raise ValueError(f"the Gray code of the {self.axis} needs {max(needed, planes)} bits, of at most 15")
        offset = ((self.stripe << bits) - extent) // 2 if self.offset == "centred" else shift
        return planes, self.stripe << (bits - planes), offset


class Phase(Settings):
    """Frame k of `steps` shows `0.5 + 0.5 cos(360 coordinate / period + offset + sign 360 k / steps)`, in degrees.

    Give `period` in pixels, or the number of `periods` across the axis. Each frame is shown `repeats` times running.
    `diamond` draws each mirror at its true place, with the sequence's `row_shift`, instead of at its index.
    """

    kind: Literal["phase"] = "phase"
    axis: Axis = "columns"
    period: float | None = Field(default=None, gt=2)
    periods: float | None = Field(default=None, gt=0)
    steps: int = Field(ge=3, le=64)
    sign: Literal[-1, 1] = -1
    offset: float = 0.0
    repeats: int = Field(default=1, ge=1, le=32)
    diamond: bool = False

    @model_validator(mode="after")
    def _one_period(self) -> Self:
        if (self.period is None) == (self.periods is None):
            raise ValueError("give either period or periods")
        return self

    def length(self, extent: int) -> float:
        """The period in pixels, on an axis of `extent` pixels."""
        return self.period or extent / (self.periods or 1)

    def shift(self, step: int) -> float:
        """Radians added to the phase in a step."""
        return math.radians(self.offset) + self.sign * math.tau * step / self.steps


Block = Annotated[Flat | Gray | Phase, Field(discriminator="kind")]


@dataclass(frozen=True)
class Pattern:
    """One frame of a sequence. `step` is the phase step, or the Gray plane counted from the coarsest."""

    block: Flat | Gray | Phase
    step: int = 0
    inverse: bool = False

    @property
    def binary(self) -> bool:
        """Whether the bitmap holds only 0 and 255, so that it fits one bit plane."""
        return not isinstance(self.block, Phase)

    def __str__(self) -> str:
        if isinstance(self.block, Flat):
            return self.block.kind
        part = "phase step" if isinstance(self.block, Phase) else f"{'inverse of ' * self.inverse}Gray plane"
        return f"{part} {self.step} of the {self.block.axis}"


class PatternSequence(Settings):
    """The frames of one stop, for a projector of `size` (columns, rows). `len()` counts them.

    - `row_shift`: how many columns the projector's odd rows lie to the right: 0, or +-0.5 for diamond mirrors.
    - `threshold`: what a Gray plane with no inverse is compared with: halfway between `white-black`, or the mean of
      the `phase` frames. `auto` takes the first of them that the sequence has.
    """

    name: str = "custom"
    size: tuple[Side, Side]
    row_shift: float = Field(default=0.0, ge=-0.5, le=0.5)
    threshold: Literal["auto", "white-black", "phase"] = "auto"
    blocks: tuple[Block, ...] = Field(min_length=1, max_length=MAX_FRAMES)

    @model_validator(mode="after")
    def _decodable(self) -> Self:
        if len(self) > MAX_FRAMES:
            raise ValueError(f"a sequence holds at most {MAX_FRAMES} frames, not {len(self)}")
        if not self.axes or len(set(self.axes) - {"rows"}) > 1:
            raise ValueError("code the rows, one of columns, diagonal and antidiagonal, or both")
        for axis in self.axes:
            self._check_axis(axis)
        return self

    def _check_axis(self, axis: Axis) -> None:
        grays = [block for block in self.blocks if isinstance(block, Gray) and block.axis == axis]
        extent = self.extent(axis)
        periods = [block.length(extent) for block in self.phases(axis)]
        if len(grays) > 1 or len(set(periods)) < len(periods):
            raise ValueError(f"the {axis} are coded twice in the same way")
        if grays and grays[0].inverses == "none" and not self.threshold_frames():
            raise ValueError("Gray planes with no inverses need a threshold: a white and a black block, or a phase one")
        if grays and periods and grays[0].layout(extent)[1] > periods[0]:
            raise ValueError(f"the finest Gray stripes of the {axis} are wider than the period that they unwrap")
        if not grays and len(beats(periods, extent)) == 0:
            raise ValueError(f"the phase of the {axis} cannot be unwrapped: add a Gray code or a longer period")

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def frames(self) -> tuple[Pattern, ...]:
        """What each frame shows, in order."""
        return tuple(pattern for block in self.blocks for pattern in self._expand(block))

    def _expand(self, block: Flat | Gray | Phase) -> Iterator[Pattern]:
        if isinstance(block, Flat):
            yield Pattern(block)
        elif isinstance(block, Phase):
            yield from (Pattern(block, step) for step in range(block.steps) for _ in range(block.repeats))
        else:
            planes = range(block.layout(self.extent(block.axis))[0])[:: 1 if block.order == "coarse-first" else -1]
            together = {"after": (False, True), "before": (True, False)}.get(block.inverses, (False,))
            yield from (Pattern(block, plane, inverse) for plane in planes for inverse in together)
            yield from (Pattern(block, plane, True) for plane in planes if block.inverses == "at-end")

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(dict.fromkeys(block.axis for block in self.blocks if not isinstance(block, Flat)))

    def extent(self, axis: Axis) -> int:
        """How many values the coordinate takes along an axis."""
        width, height = self.size
        return {"columns": width, "rows": height}.get(axis, width + height // 2)

    def gray(self, axis: Axis) -> Gray | None:
        return next((block for block in self.blocks if isinstance(block, Gray) and block.axis == axis), None)

    def phases(self, axis: Axis) -> list[Phase]:
        """The phase blocks of an axis, longest period first."""
        found = [block for block in self.blocks if isinstance(block, Phase) and block.axis == axis]
        return sorted(found, key=lambda block: -block.length(self.extent(axis)))

    def indices(self, block: Flat | Gray | Phase, inverse: bool = False) -> list[int]:
        """Where a block's frames (or their inverses) are in the sequence, in order of step."""
        same = {id(own) for own in self.blocks if own == block}
        found = [(p.step, i) for i, p in enumerate(self.frames) if id(p.block) in same and p.inverse == inverse]
        return [index for _, index in sorted(found)]

    def find(self, kind: Literal["white", "black"]) -> int | None:
        """The index of the first white or black frame."""
        return next(iter(self.indices(Flat(kind=kind))), None)

    def threshold_frames(self) -> list[int]:
        """The frames whose mean is half lit at every pixel. Empty if there are none."""
        white, black = self.find("white"), self.find("black")
        if white is not None and black is not None and self.threshold != "phase":
            return [white, black]
        phases = [block for axis in self.axes for block in self.phases(axis)[::-1]]
        return self.indices(phases[0]) if phases and self.threshold != "white-black" else []

    def levels(self, index: int, coordinates: np.ndarray) -> np.ndarray:
        """The light, from 0 to 1, that frame `index` shows at `coordinates` (...,) of its own axis."""
        pattern = self.frames[index]
        block = pattern.block
        if isinstance(block, Flat):
            return np.full(np.shape(coordinates), float(block.kind == "white"))
        extent = self.extent(block.axis)
        if isinstance(block, Phase):
            return 0.5 + 0.5 * np.cos(math.tau * coordinates / block.length(extent) + block.shift(pattern.step))
        planes, stripe, offset = block.layout(extent)
        code = (np.rint(coordinates).astype(int) + offset) // stripe
        return ((code ^ code >> 1) >> (planes - 1 - pattern.step) & 1 ^ pattern.inverse ^ block.negative).astype(float)

    def bitmap(self, index: int) -> np.ndarray:
        """(rows, columns) uint8: frame `index`, one pixel for each mirror."""
        width, height = self.size
        block = self.frames[index].block
        axis = "rows" if isinstance(block, Flat) else block.axis
        shift = self.row_shift if isinstance(block, Phase) and block.diamond and axis == "columns" else 0.0
        even_and_odd = np.add.outer([0.0, shift], np.arange(self.extent(axis) + 1))
        line = np.rint(255 * self.levels(index, even_and_odd)).astype(np.uint8)
        row = np.arange(height)
        if axis == "rows":
            return np.repeat(line[0, row, None], width, axis=1)
        start = {"columns": 0 * row, "diagonal": row // 2, "antidiagonal": (height - row) // 2}[axis]
        return np.lib.stride_tricks.sliding_window_view(line, width, axis=1)[row % 2, start]

    def bitmaps(self) -> np.ndarray:
        """(frames, rows, columns) uint8."""
        return np.stack([self.bitmap(index) for index in range(len(self))])

    def check_projector(self, projector: Camera | None) -> Camera:
        """A calibration's projector, refused if it is missing or not the one that these patterns were drawn for."""
        if projector is None:
            raise InputError("the calibration has no projector")
        if projector.size != self.size:
            ours, theirs = ("x".join(map(str, size)) for size in (self.size, projector.size))
            raise InputError(f"the patterns are for a projector of {ours}, but the calibrated one is {theirs}")
        return projector

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **self.model_dump(mode="json", exclude_none=True)}

    @classmethod
    def from_dict(cls, data: dict[str, Any], source: object = "pattern sequence") -> Self:
        check_format(data.get("format", FORMAT), source)
        fields = {key: value for key, value in data.items() if key != "format"}
        if isinstance(blocks := fields.get("blocks"), list):
            fields["blocks"] = [_in_lower_case(block) if isinstance(block, dict) else block for block in blocks]
        return validate(cls, fields, source)


def _in_lower_case(block: dict[str, Any]) -> dict[str, Any]:
    return {key: value.lower() if isinstance(value, str) else value for key, value in block.items()}


def beats(periods: list[float], extent: int) -> list[np.ndarray]:
    """How to unwrap `periods` (longest first) with no Gray code. Empty if it cannot be done.

    Each row holds whole multiples of the phases, whose sum is a phase of a longer period. The first row's period
    spans `extent`, and each later row is unwrapped by the one before it. The last row is the shortest period alone.
    """
    frequencies = 1 / np.array(periods)
    ladder = list(np.eye(len(periods)))
    level = ladder
    while level and (ladder[0] @ frequencies) * extent > 1 + 1e-9:
        differences = [after - before for before, after in pairwise(level)]
        level = [row * np.sign(row @ frequencies) for row in differences if abs(row @ frequencies) > 1e-12]
        level.sort(key=lambda row: row @ frequencies)
        ladder = sorted(ladder + level, key=lambda row: row @ frequencies)
    return ladder if level else []
