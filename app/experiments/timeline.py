"""A batch's results as plants, each with its scans in order of time."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from phytoscan.app.batch.results import Result, digest

_SECONDS_A_DAY = 86_400


class Visit(NamedTuple):
    """A scan on its `day`. Scans of one date share their `whole_day`, by which plants are averaged."""

    result: Result
    day: float
    whole_day: float


@dataclass(frozen=True)
class Series:
    """The measured scans of one plant that have a day or a time."""

    plant: str
    visits: list[Visit]

    @property
    def factors(self) -> dict[str, str]:
        """The factors that have one level on all of the plant's days. A cell that was left empty does not count."""
        levels: dict[str, set[str]] = {}
        for visit in self.visits:
            for name, level in visit.result.factors.items():
                levels.setdefault(name, set()).update([level] if level else [])
        return {name: min(found) for name, found in levels.items() if len(found) == 1}

    @property
    def shoots(self) -> list[Result]:
        """The scans that have organs to follow."""
        return [visit.result for visit in self.visits if "organs" in visit.result.stamps]

    @property
    def stamp(self) -> str:
        """A fingerprint of all that tracking reads."""
        return digest(
            [
                (visit.result.key, visit.result.stamps.get("organs"), visit.result.headline.get("height"))
                for visit in self.visits
            ]
        )

    @property
    def is_tracked(self) -> bool:
        """Whether a leaf's rank means the same leaf in all of `shoots`."""
        stamp = self.stamp
        return all(visit.result.series.get("stamp") == stamp for visit in self.visits)


def visits_of(results: Sequence[Result]) -> dict[str, Visit]:
    """By key, for each result that can be placed in time. `results` are in table order.

    A day that the design sheet does not give is counted from a scan of the same plant that has both a day and a
    time or, if none of the plant's scans has a day, from the batch's first scan.
    """
    moments = {result.key: moment for result in results if (moment := _moment(result.time))}
    start = (0.0, min(moments.values())) if moments else None
    visits = {}
    for scans in _by_plant(results):
        numbered = [(scan.day, moments.get(scan.key)) for scan in scans if scan.day is not None]
        anchor = next(((day, moment) for day, moment in numbered if moment), None) if numbered else start
        for scan in scans:
            if scan.day is not None:
                visits[scan.key] = Visit(scan, scan.day, scan.day)
            elif anchor and (moment := moments.get(scan.key)):
                day = anchor[0] + (moment - anchor[1]).total_seconds() / _SECONDS_A_DAY
                visits[scan.key] = Visit(scan, round(day, 4), anchor[0] + (moment.date() - anchor[1].date()).days)
    return visits


def find_series(visits: Iterable[Visit]) -> list[Series]:
    plants: dict[str, list[Visit]] = {}
    for visit in visits:
        if visit.result.is_measured:
            plants.setdefault(visit.result.plant, []).append(visit)
    return [Series(plant, sorted(own, key=lambda visit: visit.day)) for plant, own in plants.items()]


def _by_plant(results: Iterable[Result]) -> Iterable[list[Result]]:
    return (list(scans) for _, scans in groupby(results, lambda result: result.plant))


def _moment(time: str) -> datetime | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(time)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def plain_number(value: float | None, digits: int = 4) -> float | int | None:
    """A number for a table: rounded, and with no `.0`."""
    if value is None:
        return None
    value = round(float(value), digits)
    return int(value) if value.is_integer() else value
