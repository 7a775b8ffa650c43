"""Faults that a simulated rig can be made to suffer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from phytoscan.core.errors import InputError

Fault = Literal[
    "missed_trigger",
    "incomplete_buffer",
    "late_frame",
    "stray_trigger",
    "unplugged_camera",
    "garbled_line",
    "controller_reset",
    "black_pattern",
    "stale_pattern",
]


@dataclass
class _Planned:
    fault: Fault
    camera: str | None
    after: int
    times: int


class Faults:
    """Decides when faults strike: at random with `rates`, or as planned. `struck` lists those that did.

    A rate is the chance at each occasion: a trigger (for each camera), a line on the serial port, or a new pattern.
    """

    def __init__(self, rates: Mapping[Fault, float] | None = None, seed: int = 0) -> None:
        self.rates = dict(rates or {})
        self.struck: list[tuple[Fault, str | None]] = []
        self._rng = np.random.default_rng(seed)
        self._planned: list[_Planned] = []

    def plan(self, fault: Fault, camera: str | None = None, after: int = 0, times: int = 1) -> None:
        """Let `after` occasions pass, of one camera if given, and strike on the next `times`."""
        if fault not in get_args(Fault):
            raise InputError(f"{fault!r} is not one of the faults {', '.join(get_args(Fault))}")
        self._planned.append(_Planned(fault, camera, after, times))

    def strikes(self, fault: Fault, camera: str | None = None) -> bool:
        hit = fault in self.rates and self._rng.random() < self.rates[fault]
        for planned in self._planned:
            if planned.fault == fault and planned.camera in (None, camera):
                planned.after -= 1
                hit |= -planned.times <= planned.after < 0
        if hit:
            self.struck.append((fault, camera))
        return hit
