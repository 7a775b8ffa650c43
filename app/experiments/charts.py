"""The geometry of line charts, for the template that draws them as SVG.

A batch has several charts for every plant, and Matplotlib would take longer to draw them than the plants to measure.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

WIDTH, HEIGHT = 400, 280
LEFT, RIGHT, TOP, BOTTOM = 64, 386, 28, 236
_MOST_TICKS = 7

# Okabe and Ito's colours, which people with any colour vision can tell apart, and some darker ones.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#8c6d1f", "#6a3d9a", "#8d8d8d")
DASHES = ("", "7 3", "2 3", "9 3 2 3")


class Mark(NamedTuple):
    """A point, with the `text` that it shows when pointed at, and the page that it leads to."""

    x: float
    y: float
    text: str = ""
    interval: tuple[float | None, float | None] | None = None
    is_doubtful: bool = False
    link: str = ""


class Line(NamedTuple):
    """`style` numbers a colour and a dash. A `faint` line is thin, and its marks are not drawn."""

    name: str
    style: int
    marks: Sequence[Mark]
    faint: bool = False

    @property
    def colour(self) -> str:
        return COLOURS[self.style % len(COLOURS)]

    @property
    def dash(self) -> str:
        return DASHES[self.style // len(COLOURS) % len(DASHES)]


@dataclass(frozen=True)
class Axis:
    """From `low` to `high` in the data's units, and from `start` to `end` in pixels."""

    low: float
    high: float
    start: int
    end: int
    ticks: list[tuple[float, str]] = field(default_factory=list)

    def at(self, value: float) -> float:
        """The pixel of a value. One that lies outside, as a wide interval's end may, is held to the edge."""
        share = min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)
        return round(self.start + share * (self.end - self.start), 1)


def axis(low: float, high: float, start: int, end: int, whole: bool = False) -> Axis:
    """An axis that takes in `low` and `high` and ends on round numbers, which with `whole` have no fractions."""
    span = (high - low) or 1.0
    power = 10.0 ** math.floor(math.log10(span / _MOST_TICKS))
    step = next(factor * power for factor in (1, 2, 5, 10) if span / (factor * power) <= _MOST_TICKS)
    step = max(step, 1.0) if whole else step
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    decimals = max(0, -math.floor(math.log10(step)))
    ticks = [(i * step, f"{i * step:,.{decimals}f}") for i in range(first, last + 1)]
    return Axis(first * step, last * step, start, end, ticks)


@dataclass(frozen=True)
class Chart:
    title: str
    y_label: str
    lines: Sequence[Line]
    x: Axis
    y: Axis


def chart_over_days(title: str, trait: str, unit: str, lines: Sequence[Line]) -> Chart:
    """The values' axis starts at zero. The lines must have a mark between them."""
    marks = [mark for line in lines for mark in line.marks]
    days, values = [mark.x for mark in marks], [mark.y for mark in marks]
    x = axis(min(days), max(days), LEFT, RIGHT, whole=max(days) - min(days) >= 2)
    y = axis(min(0, *values), max(values), BOTTOM, TOP, whole=unit == "count")
    return Chart(title, trait_label(trait, unit), lines, x, y)


def trait_label(trait: str, unit: str) -> str:
    unit = unit.replace("mm2", "mm²").replace("mm3", "mm³")
    return trait.replace("_", " ").capitalize() + ("" if unit == "count" else f" ({unit})")
