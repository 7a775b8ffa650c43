"""An experiment's pages: growth curves by treatment, and each plant's traits and leaves over time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

from phytoscan.app.batch.results import REPORT
from phytoscan.app.experiments import charts
from phytoscan.app.experiments.charts import Chart, Line, Mark, chart_over_days, trait_label
from phytoscan.app.experiments.growth import CONFIDENCE, Curve, Mean, Observation, Variable, group_means
from phytoscan.app.experiments.timeline import Series, plain_number
from phytoscan.app.web.pages import render_page
from phytoscan.core.formats.figures import MAKER
from phytoscan.core.formats.files import safe_name, write_text
from phytoscan.traits.dictionary import TRAITS
from phytoscan.traits.flags import explain_flag

PAGE, FIGURE, PLANT_PAGES = "growth.html", "growth.svg", "growth"

CHARTED = ("height", "total_leaf_area", "leaf_count", "stem_diameter", "panicle_length", "panicle_width")
CHARTED_BY_LEAF = ("leaf_area", "leaf_length")
MAX_COLOURS, MAX_PANELS = 20, 12
MAX_FAINT_LINES = 60  # In a chart with more plants, their own lines would hide the means.
# A mean is drawn only for a day on which this share of its plants was scanned, or the curve would leap between subsets.
MIN_SCANNED = 2 / 3
MIN_FOR_INTERVAL = 3  # That of two plants would span the chart. The tables have it.
_LIKELY_COLOURS = ("treatment", "treatments", "condition", "group")
_LIKELY_PANELS = ("kind", "species", "crop", "genotype", "variety", "cultivar", "accession")


class Report:
    """Give it each plant with `add_plant`, then `finish`. `by` names the factor of the colours, then of the panels."""

    def __init__(
        self, folder: Path, daily: Sequence[Observation], lasting: Mapping[str, list[str]], by: Sequence[str]
    ) -> None:
        self.folder, self.daily = folder, [observation for observation in daily if observation.day is not None]
        self.levels = lasting
        self.by = [name for name in by if name in lasting] or _likely_factors(lasting)
        self.plants: list[dict[str, Any]] = []
        self.example: dict[str, Any] = {"charts": [], "leaves": 0}
        self.doubtful: set[tuple[str, float | None, str]] = set()

    def add_plant(self, series: Series, curves: Mapping[Variable, Curve], rates: Mapping[str, float]) -> None:
        for (_, rank, trait), curve in curves.items():
            points = [point for point in curve.points if rank is None and _is_severe(point.flag)]
            self.doubtful.update((series.plant, point.visit.whole_day, trait) for point in points)
        if len(series.visits) < 2:
            return
        name = f"{PLANT_PAGES}/{safe_name(series.plant)}.html"
        whole, by_leaf = _plant_charts(curves, "../")
        page = render_page("growth-plant.html", title=series.plant, series=series, whole=whole, by_leaf=by_leaf)
        write_text(self.folder / name, page)
        levels = [series.factors.get(factor, "") for factor in self.by]
        plant = {"name": series.plant, "link": quote(name), "scans": len(series.visits), "levels": levels}
        self.plants.append(plant | {"rates": rates})
        if (leaves := sum(len(line.marks) for chart in by_leaf for line in chart.lines)) > self.example["leaves"]:
            self.example = {"plant": plant, "leaves": leaves, "charts": _plant_charts(curves, "")[1]}

    def finish(self, slopes: Sequence[Observation], tables: Sequence[str]) -> None:
        traits = [trait for trait in CHARTED if any(trait in observation.values for observation in self.daily)]
        curves = {trait: self._charts_of(trait) for trait in traits}
        rates: dict[tuple[str, ...], dict[str, Mean]] = defaultdict(dict)
        for levels, _, trait, mean in group_means(slopes, self.by[::-1]):
            rates[levels][trait] = mean
        colours = self.levels[self.by[0]] if self.by else ["all plants"]
        shared = {"legend": [Line(level, style, ()) for style, level in enumerate(colours)], "by": self.by}
        page = render_page(
            "growth.html",
            **shared,
            title="Growth",
            curves=curves,
            rates=rates,
            rate_labels={trait: trait_label(trait, f"{TRAITS[trait].unit}/day") for trait in traits},
            confidence=round(100 * CONFIDENCE),
            example=self.example,
            plants=self.plants,
            tables=[*tables, *([FIGURE] if traits else [])],
        )
        write_text(self.folder / PAGE, page)
        if traits:
            size = {"width": charts.WIDTH, "height": charts.HEIGHT}
            figure = render_page("growth-figure.svg", **shared, **size, charts=curves[traits[0]], maker=MAKER)
            write_text(self.folder / FIGURE, figure)

    def _charts_of(self, trait: str) -> list[Chart]:
        panels: dict[tuple[str, ...], list[Observation]] = defaultdict(list)
        for observation in self.daily:
            levels = [observation.factors.get(name, "") for name in self.by]
            if trait in observation.values and all(levels):
                panels[tuple(levels[1:])].append(observation)
        return [
            chart_over_days(", ".join(panel), trait, TRAITS[trait].unit, self._lines(panels[panel], trait))
            for panel in sorted(panels)
        ]

    def _lines(self, observations: Sequence[Observation], trait: str) -> list[Line]:
        groups: dict[str, list[Observation]] = defaultdict(list)
        for observation in observations:
            groups[observation.factors[self.by[0]] if self.by else "all plants"].append(observation)
        faint, means = [], []
        for level, members in groups.items():
            style = self.levels[self.by[0]].index(level) if self.by else 0
            plants: dict[str, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
            for member in members:
                plants[member.plant][member.day].append(member.values[trait])
            for plant, days in plants.items():
                faint.append(Line(plant, style, [Mark(day, fmean(days[day])) for day in sorted(days)], faint=True))
            means.append(Line(level, style, self._mean_marks(level, members, trait, len(plants))))
        is_crowded = len(faint) > MAX_FAINT_LINES and all(line.marks for line in means)
        return means if is_crowded else faint + means

    def _mean_marks(self, level: str, members: Sequence[Observation], trait: str, plants: int) -> list[Mark]:
        doubtful = {member.day for member in members if (member.plant, member.day, trait) in self.doubtful}
        of_trait = [Observation(member.plant, {}, member.day, {trait: member.values[trait]}) for member in members]
        marks = []
        for _, day, _, mean in group_means(of_trait, ()):
            if day is not None and mean.plants >= MIN_SCANNED * plants:
                interval = (mean.low, mean.high) if mean.plants >= MIN_FOR_INTERVAL else None
                text = f"{level}, day {day:g}: {mean.mean:.4g}, n = {mean.plants}"
                marks.append(Mark(day, mean.mean, text, interval, day in doubtful))
        return marks


def _likely_factors(lasting: Mapping[str, list[str]]) -> list[str]:
    counts = {name: len(levels) for name, levels in lasting.items() if 1 < len(levels) <= MAX_COLOURS}
    named = [name for name in _LIKELY_COLOURS if name in counts]
    colours = named or sorted(counts, key=lambda name: name in _LIKELY_PANELS)
    panels = [name for name in _LIKELY_PANELS if counts.get(name, MAX_PANELS + 1) <= MAX_PANELS]
    return colours[:1] + [name for name in panels if name not in colours[:1]][:1]


def _is_severe(flags: str) -> bool:
    codes = [code for code in flags.split(";") if code]
    return any(explain_flag(code).severity == "fault" or code in ("shrank", "jumped") for code in codes)


def _plant_charts(curves: Mapping[Variable, Curve], root: str) -> tuple[list[Chart], list[Chart]]:
    """Those of the whole plant, and those with a line for each leaf. `root` leads from the page to the batch."""
    whole: list[Chart] = []
    by_leaf: list[Chart] = []
    for trait in (*CHARTED, *CHARTED_BY_LEAF):
        found = [(rank, curve) for (_, rank, name), curve in curves.items() if name == trait]
        lines = [Line(f"leaf {rank}" if rank else "", (rank or 1) - 1, _marks(curve, root)) for rank, curve in found]
        if lines:
            (whole if trait in CHARTED else by_leaf).append(chart_over_days("", trait, found[0][1].unit, lines))
    return whole, by_leaf


def _marks(curve: Curve, root: str) -> list[Mark]:
    marks = []
    for visit, value, flag in curve.points:
        when = f"day {plain_number(visit.day, 2)} {visit.result.time[:16].replace('T', ' ')}".strip()
        text = f"{when}: {value:.4g} {flag.replace(';', ', ')}".strip()
        marks.append(Mark(visit.day, value, text, None, _is_severe(flag), f"{root}plants/{visit.result.key}/{REPORT}"))
    return marks
