"""The rows of the traits table."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from phytoscan.traits.dictionary import TRAITS

UNITS = {name: trait.unit for name, trait in TRAITS.items()}
RANKED = frozenset(name for name, trait in TRAITS.items() if trait.ranked)


class TraitRow(NamedTuple):
    """One measurement. `rank` is None for a whole plant; `value` is None where `flag` says why there is none.

    `low` and `high` bound the value's 90 % interval, where one has been calibrated.
    """

    plant: str
    organ: str
    rank: int | None
    trait: str
    value: float | None
    unit: str
    flag: str
    low: float | None = None
    high: float | None = None


def flag_if(condition: object, flag: str) -> str:
    """The flag if the condition holds, and otherwise an empty one, which `Rows` drops."""
    return flag if condition else ""


class Rows:
    """Collects one plant's rows. `flags` go on every row."""

    def __init__(self, plant: str, flags: Iterable[str] = ()) -> None:
        self.plant, self.flags = plant, tuple(flags)
        self.rows: list[TraitRow] = []

    def add(
        self,
        organ: str,
        trait: str,
        value: float | None,
        *flags: str,
        rank: int | None = None,
        interval: tuple[float, float] | None = None,
    ) -> None:
        """Add a row. Empty `flags` are dropped."""
        unit, codes = UNITS[trait], {*self.flags, *flags} - {""}
        if value is None or not math.isfinite(value):
            self.rows.append(
                TraitRow(self.plant, organ, rank, trait, None, unit, ";".join(sorted(codes)) or "unmeasured")
            )
            return
        value, *ends = (round(x) if unit == "count" else round(float(x), 3) for x in (value, *(interval or ())))
        self.rows.append(TraitRow(self.plant, organ, rank, trait, value, unit, ";".join(sorted(codes)), *ends))
