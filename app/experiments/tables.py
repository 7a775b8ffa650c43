"""An experiment's tables and pages, made one plant at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from phytoscan.app.batch.results import Result
from phytoscan.app.experiments import growth
from phytoscan.app.experiments.growth import Mean, Observation
from phytoscan.app.experiments.report import Report
from phytoscan.app.experiments.timeline import Series, Visit, find_series, plain_number
from phytoscan.core.formats.tables import write_table
from phytoscan.traits.dictionary import TRAITS

GROWTH, LEAVES, SCANS = "growth.csv", "leaves.csv", "scans.csv"
MEANS, GROWTH_MEANS = "means.csv", "growth-means.csv"
# Each table's first columns. The factors follow them.
HEADERS = {
    GROWTH: ("plant", "organ", "rank", "trait", "rate", "unit"),
    LEAVES: ("plant", "rank", "appeared", "first_day", "last_day", "scans"),
    SCANS: ("plant", "day", "time", "status", "message"),
    MEANS: ("by", "day", "trait", *Mean._fields, "unit"),
    GROWTH_MEANS: ("by", "trait", *Mean._fields, "unit"),
}
_TAKEN_COLUMNS = {"value", "flag", "folder", "form", *TRAITS, *(name for names in HEADERS.values() for name in names)}


def factor_names(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.factors))


def factor_columns(names: Sequence[str]) -> list[str]:
    """A factor that is named like one of phytoscan's own columns is told from it by a prefix."""
    return [f"design_{name}" if name in _TAKEN_COLUMNS else name for name in names]


def write_experiment(
    folder: Path, output: Path, results: Sequence[Result], visits: dict[str, Visit], by: Sequence[str]
) -> None:
    """Write into `folder` the tables and pages for the `results` in `output`. `by` chooses the factors to draw."""
    names, plants = factor_names(results), find_series(visits.values())
    daily = [_observe(result, visits.get(result.key)) for result in results if result.is_measured]
    lasting = _lasting_factors(daily)
    report = Report(folder, daily, lasting, by)
    slopes: list[Observation] = []
    leaves: list[list[Any]] = []

    def rate_rows() -> Iterator[list[Any]]:
        for series in plants:
            curves, levels = growth.read_curves(output, series), [series.factors.get(name, "") for name in names]
            rates = list(growth.rates(curves))
            yield from ([series.plant, *variable, plain_number(rate), unit, *levels] for variable, rate, unit in rates)
            whole = {trait: rate for (_, rank, trait), rate, _ in rates if rank is None}
            slopes.append(Observation(series.plant, _with_kind(series.factors, series.visits[0].result), None, whole))
            leaves.extend([*row, *levels] for row in _leaf_rows(series, growth.leaf_days(curves)))
            report.add_plant(series, curves, whole)

    columns = factor_columns(names)
    write_table(folder / GROWTH, [*HEADERS[GROWTH], *columns], rate_rows())
    write_table(folder / LEAVES, [*HEADERS[LEAVES], *columns], leaves)
    _write_scans(folder / SCANS, results, visits, names)
    crossed = [name for name, levels in lasting.items() if len(levels) > 1]
    _write_means(folder / MEANS, daily, growth.groupings(growth.factor_levels(daily), crossed, report.by))
    _write_means(folder / GROWTH_MEANS, slopes, growth.groupings(lasting, crossed, report.by))
    report.finish(slopes, list(HEADERS))


def _with_kind(factors: dict[str, str], result: Result) -> dict[str, str]:
    """Plants of different kinds are averaged apart, too."""
    return factors | ({"kind": result.design["kind"]} if result.design.get("kind") else {})


def _observe(result: Result, visit: Visit | None) -> Observation:
    values = {trait: value for trait, (value, *_) in result.headline.items()}
    return Observation(result.plant, _with_kind(result.factors, result), visit.whole_day if visit else None, values)


def _lasting_factors(daily: Sequence[Observation]) -> dict[str, list[str]]:
    """The levels of those factors that no plant changes during the experiment."""
    seen: dict[tuple[str, str], str] = {}
    changing = {
        name
        for observation in daily
        for name, level in observation.factors.items()
        if level and seen.setdefault((observation.plant, name), level) != level
    }
    return {name: levels for name, levels in growth.factor_levels(daily).items() if name not in changing}


def _leaf_rows(series: Series, leaf_days: dict[int, list[float]]) -> Iterator[list[Any]]:
    for rank, days in leaf_days.items():
        # A leaf that the first scan shows appeared on some unknown day before it.
        appeared = days[0] if days[0] > series.visits[0].day else None
        yield [series.plant, rank, *map(plain_number, (appeared, days[0], days[-1])), len(days)]


def _write_scans(path: Path, results: Sequence[Result], visits: dict[str, Visit], names: Sequence[str]) -> None:
    measured = {trait for result in results for trait in result.headline}
    traits = [trait for trait in TRAITS if trait in measured]
    rows = (
        [
            *(result.plant, day_of(result, visits), result.time, result.status, result.message),
            *(result.factors.get(name, "") for name in names),
            *(result.headline.get(trait, [None])[0] for trait in traits),
        ]
        for result in results
    )
    write_table(path, [*HEADERS[SCANS], *factor_columns(names), *traits], rows)


def day_of(result: Result, visits: dict[str, Visit]) -> float | None:
    return plain_number(visits[result.key].day) if result.key in visits else None


def _write_means(path: Path, observations: Sequence[Observation], groupings: Sequence[Sequence[str]]) -> None:
    names, is_daily = list(dict.fromkeys(name for by in groupings for name in by)), path.name == MEANS

    def rows() -> Iterator[list[Any]]:
        for by in groupings:
            for levels, day, trait, mean in growth.group_means(observations, by):
                unit = TRAITS[trait].unit if trait in TRAITS else ""
                cells = [plain_number(day), trait] if is_daily else [trait]
                cells += [*map(plain_number, mean), unit if is_daily else f"{unit}/day"]
                yield [" and ".join(by), *cells, *(dict(zip(by, levels, strict=True)).get(name, "") for name in names)]

    write_table(path, [*HEADERS[path.name], *factor_columns(names)], rows())
