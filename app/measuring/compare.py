"""Traits against a user's table of manual measurements."""

import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.tables import Table, column_key, read_table, write_table
from phytoscan.core.units import MILLIMETRES
from phytoscan.traits.comparison import Score, compare_traits
from phytoscan.traits.rows import RANKED, UNITS, TraitRow

log = logging.getLogger(__name__)

HEADER = ("trait", "unit", "manual", "matched", "share", "mae", "mape", "rmse", "bias")

_COLUMNS = {
    "plant": ["plant_id", "id", "pot", "sample"],
    "rank": ["leaf", "leaf_rank", "leaf_number", "node"],
    "unit": ["units"],
}
_NAMES = {"plant_height": "height", "plant_width": "width", "phyllotaxis": "phyllotactic_angle", "leaves": "leaf_count"}
# Each spelling's unit in our tables, and the factor that leads there.
_FACTORS = {
    name + power: ("mm" + power, size ** int(power or 1))
    for name, size in MILLIMETRES.items()
    for power in ("", "2", "3")
}
_FACTORS |= dict.fromkeys(("deg", "degree", "degrees"), ("deg", 1.0)) | {"rad": ("deg", math.degrees(1))}
_FACTORS |= dict.fromkeys(("count", "n"), ("count", 1.0)) | {
    "fraction": ("fraction", 1.0),
    "percent": ("fraction", 0.01),
}
_SPELLINGS = str.maketrans({"²": "2", "³": "3", "^": "", "°": " deg", "%": " percent"})


def compare(
    traits: Sequence[TraitRow] | PathLike,
    manual: Sequence[TraitRow] | PathLike,
    output: PathLike | None = None,
    plot: PathLike | None = None,
) -> list[Score]:
    """Score traits against manual measurements, each given as rows or as a CSV. `output` is a CSV of the scores.

        scores = compare("traits.csv", "ruler.csv", plot="agreement.png")

    Only plants that are in both are compared. A manual table with no plant column is of the one measured plant.
    """
    check_picture_name(plot)
    measured, reference = (
        read_traits(rows) if isinstance(rows, str | os.PathLike) else rows for rows in (traits, manual)
    )
    source = manual if isinstance(manual, str | os.PathLike) else "the manual table"
    scores = compare_traits(measured, _of_measured_plants(reference, {row.plant for row in measured}, source))
    if plot is not None:
        from phytoscan.app.measuring.plots import plot_comparison

        plot_comparison(scores, plot)
    if output is not None:
        write_table(output, HEADER, map(score_row, scores))
    return scores


def check_picture_name(path: PathLike | None) -> None:
    if path is not None and Path(path).suffix.lower() not in (".png", ".jpg", ".jpeg", ".svg", ".pdf"):
        raise InputError(f"{path}: a picture's name must end in .png, .jpg, .svg or .pdf")


def score_row(score: Score) -> tuple[object, ...]:
    """A score under `HEADER`."""
    figures = (score.share, score.mae, score.mape, score.rmse, score.bias)
    return (score.trait, score.unit, score.total, len(score.manual), *(round(figure, 3) for figure in figures))


def describe_scores(scores: Sequence[Score]) -> str:
    """The scores as lines of text."""
    lines = [f"{'trait':<20}{'matched':>12}{'error':>10}{'%':>7}{'bias':>10}"]
    for score in scores:
        figures = f"{score.mae:>10.2f}{score.mape:>7.1f}{score.bias:>+10.2f} {score.unit}" if score.share else ""
        lines.append(f"{score.trait:<20}{f'{len(score.manual)} of {score.total}':>12}{figures}")
    return "\n".join(lines)


def _of_measured_plants(rows: Sequence[TraitRow], plants: set[str], source: object) -> list[TraitRow]:
    """The rows under the measured plants' own ids. A spreadsheet may have changed an id's case, spaces or zeros."""
    loose: dict[str, list[str]] = {}
    for plant in plants:
        loose.setdefault(_loosely(plant), []).append(plant)
    ids = {}
    for plant in {row.plant for row in rows}:
        same = [plant] if plant in plants else loose.get(_loosely(plant), []) if plant else list(plants)
        if len(same) > 1:
            raise InputError(f"{source}: plant {plant!r} could be {min(same)!r} or {max(same)!r}; give each row its id")
        ids[plant] = same[0] if same else None
    if not any(plant is not None for plant in ids.values()):
        raise InputError(
            f"{source}: none of its plants, such as {min(ids)!r}, is among those measured, such as {min(plants)!r}"
        )
    if absent := sum(plant is None for plant in ids.values()):
        log.info("%s: %d of its %d plants were not measured, and are left out", source, absent, len(ids))
    return [row._replace(plant=known) for row in rows if (known := ids[row.plant]) is not None]


def _loosely(plant: str) -> str:
    return " ".join(plant.casefold().split()).lstrip("0")


def read_traits(path: PathLike) -> list[TraitRow]:
    """Read traits, one to a row as phytoscan writes them or one to a column, in mm and degrees.

    A unit may stand in a `unit` column or after the name, as in `Height (cm)`. Empty cells are passed over.
    """
    table = read_table(path, aliases=_COLUMNS)
    plants = table.text("plant") if "plant" in table else [""] * len(table)
    flags = table.text("flag") if "flag" in table else [""] * len(table)
    ranks = table.numbers("rank") if "rank" in table else [math.nan] * len(table)
    for index in range(1, len(plants)):
        plants[index] = plants[index] or plants[index - 1]  # An id is often written on its first row only.
    rows: dict[tuple[str, str, int | None], TraitRow] = {}
    for index, name, value in _cells(table):
        where = f"{path}: line {table.lines[index]}"
        trait, factor = _trait_and_factor(name, where)
        if trait is None or math.isnan(value):
            continue
        if trait == "leaf_area" and math.isnan(ranks[index]):
            trait = "total_leaf_area"
        if trait in RANKED and not (ranks[index] >= 1 and ranks[index] % 1 == 0):
            raise InputError(f"{where}: {trait} needs a rank, a whole number from 1 at the lowest leaf")
        rank = int(ranks[index]) if trait in RANKED else None
        row = TraitRow(plants[index], "", rank, trait, float(value * factor), UNITS[trait], flags[index])
        if rows.setdefault((row.plant, trait, rank), row).value != row.value:
            raise InputError(f"{where}: a second, different {trait} for plant {row.plant!r}; keep one, or their mean")
    if not rows:
        raise InputError(f"{path}: no value of any trait was found. The traits are {', '.join(UNITS)}")
    return list(rows.values())


def _cells(table: Table) -> Iterator[tuple[int, str, float]]:
    """The row, the trait's name with any unit, and the value of every measurement."""
    values = [name for name in table.header if re.fullmatch(r"value(_\w+)?", _key(name))]
    if "trait" in table and len(values) == 1:
        units = table.text("unit") if "unit" in table else [_key(values[0])[6:]] * len(table)
        names = [f"{trait} {unit}" for trait, unit in zip(table.text("trait"), units, strict=True)]
        yield from zip(range(len(table)), names, table.numbers(column_key(values[0])), strict=True)
        strangers = {name.strip() for name in names if _trait_and_factor(name, table.source)[0] is None}
    else:
        strangers = set()
        for name, column in zip(table.header, table.columns, strict=True):
            if _trait_and_factor(name, table.source)[0]:
                yield from ((index, name, value) for index, value in enumerate(table.numbers(column)))
            elif column not in _COLUMNS:
                strangers.add(name)
    if strangers - {""}:
        log.warning("%s: not traits, so left out: %s", table.source, ", ".join(sorted(strangers - {""})))


def _key(name: str) -> str:
    return column_key(name.translate(_SPELLINGS))


def _trait_and_factor(name: str, where: str) -> tuple[str | None, float]:
    """The trait that `name` spells, if any, and the factor from the unit after it to ours."""
    key = _key(name)
    trait, unit = (key, "") if _NAMES.get(key, key) in UNITS else key.rpartition("_")[::2]
    trait = _NAMES.get(trait, trait)
    if trait not in UNITS:
        return None, 1.0
    ours, factor = _FACTORS.get(unit or UNITS[trait], (None, 1.0))
    if ours != UNITS[trait]:
        known = ", ".join(spelling for spelling, (base, _) in _FACTORS.items() if base == UNITS[trait])
        raise InputError(f"{where}: {unit!r} is not a unit of {trait}: use {known}")
    return trait, factor
