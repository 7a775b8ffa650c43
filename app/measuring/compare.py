"""Traits against a user's table of manual measurements."""

import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.figures import check_picture_name
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.outputs import check_outputs
from phytoscan.core.formats.tables import MISSING, NoHeaderError, Table, column_key, read_table, write_table
from phytoscan.core.units import MILLIMETRES, spelt_unit
from phytoscan.traits.comparison import Score, compare_traits
from phytoscan.traits.rows import RANKED, UNITS, TraitRow

log = logging.getLogger(__name__)

HEADER = ("trait", "unit", "manual", "matched", "share", "mae", "mape", "rmse", "bias")

_COLUMNS = {
    "plant": ["plant_id", "id", "pot", "sample", "plant_name", "pot_id", "sample_id"],
    "rank": ["leaf", "leaf_rank", "leaf_number", "node"],
}
_NAMES = {"plant_height": "height", "plant_width": "width", "phyllotaxis": "phyllotactic_angle", "leaves": "leaf_count"}
# Each spelling's unit in our tables, and the factor that leads there.
_FACTORS = {
    name + power: ("mm" + power, size ** int(power or 1))
    for name, size in MILLIMETRES.items()
    for power in ("", "2", "3")
}
_FACTORS |= {f"sq_{name}": _FACTORS[f"{name}2"] for name in MILLIMETRES} | {"ml": _FACTORS["cm3"]}
_FACTORS |= dict.fromkeys(("deg", "degree", "degrees"), ("deg", 1.0)) | {"rad": ("deg", math.degrees(1))}
_FACTORS |= dict.fromkeys(("count", "n"), ("count", 1.0))
_FACTORS |= {"fraction": ("fraction", 1.0), "percent": ("fraction", 0.01)}
_UNIT_COLUMN = re.compile(r"(?:(.+)_)?units?")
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
    If both tables have a `day` column, a value is compared with that of its own day.
    """
    check_picture_name(plot)
    check_outputs(output, plot, inputs=[path for path in (traits, manual) if isinstance(path, str | os.PathLike)])
    tables = [_read_measurements(rows) if isinstance(rows, str | os.PathLike) else rows for rows in (traits, manual)]
    by_day = all(isinstance(table, Table) and "day" in table for table in tables)
    measured, reference = (_trait_rows(table, by_day) if isinstance(table, Table) else table for table in tables)
    source = manual if isinstance(manual, str | os.PathLike) else "the manual table"
    scores = compare_traits(measured, _of_measured_plants(reference, {row.plant for row in measured}, source))
    if plot is not None:
        from phytoscan.app.measuring.plots import plot_comparison

        plot_comparison(scores, plot)
    if output is not None:
        write_table(output, HEADER, map(score_row, scores))
    return scores


def score_row(score: Score) -> tuple[object, ...]:
    """A score under `HEADER`."""
    figures = (score.share, score.mae, score.mape, score.rmse, score.bias)
    return (score.trait, score.unit, score.total, len(score.manual), *(round(figure, 3) for figure in figures))


def describe_scores(scores: Sequence[Score]) -> str:
    """The scores as lines of text."""
    lines = [f"{'trait':<20}{'matched':>12}{'error':>13}{'%':>7}{'bias':>13}"]
    for score in scores:
        figures = f" {score.mae:>12.2f} {score.mape:>6.1f} {score.bias:>+12.2f} {score.unit}" if score.share else ""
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

    A unit may stand after the name, as in `Height (cm)`, in a row under it, after a value, or in a column `unit` or
    `height_unit`. Empty cells are passed over.
    """
    return _trait_rows(_read_measurements(path), by_day=False)


def _no_traits(source: object) -> InputError:
    return InputError(f"{source}: no value of any trait was found. The traits are {', '.join(UNITS)}")


def _read_measurements(path: PathLike) -> Table:
    try:
        return _with_units_row(read_table(path, aliases=_COLUMNS, marks_header=_names_measurements))
    except NoHeaderError as error:
        raise _no_traits(path) from error


def _trait_rows(table: Table, by_day: bool) -> list[TraitRow]:
    """With `by_day`, each day of a plant counts as a plant of its own."""
    plants = table.text("plant") if "plant" in table else [""] * len(table)
    flags = table.text("flag") if "flag" in table else [""] * len(table)
    ranks = table.numbers("rank") if "rank" in table else [math.nan] * len(table)
    for index in range(1, len(plants)):
        plants[index] = plants[index] or plants[index - 1]  # An id is often written on its first row only.
    if by_day:
        plants = [f"{plant} on day {day:g}" for plant, day in zip(plants, table.numbers("day"), strict=True)]
    rows: dict[tuple[str, str, int | None], TraitRow] = {}
    for index, trait, value in _values(table):
        where = f"{table.source}: line {table.lines[index]}"
        if trait == "leaf_area" and math.isnan(ranks[index]):
            trait = "total_leaf_area"
        if trait in RANKED and not (ranks[index] >= 1 and ranks[index] % 1 == 0):
            raise InputError(f"{where}: {trait} needs a rank, a whole number from 1 at the lowest leaf")
        rank = int(ranks[index]) if trait in RANKED else None
        row = TraitRow(plants[index], "", rank, trait, value, UNITS[trait], flags[index])
        if rows.setdefault((row.plant, trait, rank), row).value != row.value:
            raise InputError(f"{where}: a second, different {trait} for plant {row.plant!r}; keep one, or their mean")
    if not rows:
        raise _no_traits(table.source)
    return list(rows.values())


def _names_measurements(name: str) -> bool:
    return _key(name) == "trait" or bool(_trait_and_unit(name)[0])


def _with_units_row(table: Table) -> Table:
    """The table with a row of units under its header joined to the header."""
    first = table.rows[0] if table.rows else [""] * len(table.header)
    units = {at: cell for at, cell in enumerate(first) if _unit(cell) and _trait_and_unit(table.header[at])[0]}
    if not units or not all(_unit(cell) in _FACTORS for cell in units.values()):
        return table
    header = list(table.header)
    for at, cell in units.items():
        if _trait_and_unit(header[at])[1] != _unit(cell):
            header[at] = f"{header[at]} {cell}"
    return replace(table, header=tuple(header), rows=table.rows[1:], lines=table.lines[1:])


def _numbers_and_units(table: Table, column: int) -> tuple[Iterable[float], list[str]]:
    """A column's values, and the unit that each has after it, as in `48.6 cm`."""
    rows, units = [], []
    for row in table.rows:
        match = re.fullmatch(r"([^a-z]*\d)\s*([^\d\s.,].*)", row[column], re.IGNORECASE)
        match = match if match and _unit(match[2]) in _FACTORS else None
        rows.append([*row[:column], match[1], *row[column + 1 :]] if match else row)
        units.append(_unit(match[2]) if match else "")
    return replace(table, rows=rows).numbers(table.columns[column]), units


def _values(table: Table) -> Iterator[tuple[int, str, float]]:
    """The row, the trait and the value in our unit of every measurement."""
    keys = [_key(name) for name in table.header]
    values = [index for index, key in enumerate(keys) if re.fullmatch(r"value(_\w+)?", key)]
    if "trait" in table and len(values) == 1:
        columns = {values[0]: table.text("trait")}
        strangers = {name for name in table.text("trait") if not _trait_and_unit(name)[0]}
    else:
        named = [index for index, key in enumerate(keys) if not _UNIT_COLUMN.fullmatch(key)]
        columns = {index: [keys[index]] * len(table) for index in named if _trait_and_unit(keys[index])[0]}
        others = [index for index in named if index not in columns and table.columns[index] not in (*_COLUMNS, "day")]
        strangers = {table.header[index] for index in others}
    if strangers - {""}:
        log.warning("%s: not traits, so left out: %s", table.source, ", ".join(sorted(strangers - {""})))
    for column, names in columns.items():
        in_header = keys[column].removeprefix("value").strip("_") if column in values else ""
        cells, shared = _unit_cells(table, keys, column, list(columns))
        numbers, in_values = _numbers_and_units(table, column)
        in_use = {_FACTORS[unit] for unit in {*cells, *in_values} if unit in _FACTORS}
        for index, value in enumerate(numbers):
            trait, in_name = _trait_and_unit(names[index])
            if trait and not math.isnan(value):
                with naming(f"{table.source}: line {table.lines[index]}"):
                    factor = _factor(trait, in_name or in_header, in_values[index] or cells[index], shared, in_use)
                yield index, trait, float(value * factor)


def _unit_cells(table: Table, keys: list[str], column: int, measured: list[int]) -> tuple[list[str], bool]:
    """Each row's unit for a column of values, and whether those cells serve other columns too."""
    owners = {index: match[1] for index, key in enumerate(keys) if (match := _UNIT_COLUMN.fullmatch(key))}
    trait = _trait_and_unit(keys[column])[0] or "value"
    own = [index for index, name in owners.items() if name and (_trait_and_unit(name)[0] or name) == trait]
    plain = [index for index, name in owners.items() if not name]
    if len(plain) > 1:  # As in height, unit, width, unit.
        plain = [index for index in plain if index == column + 1]
    if not own and not plain:
        return [""] * len(table), False
    shared = not own and len(measured) > 1 and list(owners.values()).count(None) == 1
    return ["" if (cell := row[(own or plain)[0]]).casefold() in MISSING else _unit(cell) for row in table.rows], shared


def _factor(trait: str, in_name: str, in_cell: str, shared: bool, in_use: set[tuple[str, float]]) -> float:
    """From the stated unit to ours. `in_use` are the entries of `_FACTORS` that the column of units holds."""
    ours = UNITS[trait]
    if shared and in_cell in _FACTORS and _FACTORS[in_cell][0] != ours and (in_name or not ours.startswith("mm")):
        in_cell = ""  # The cm that a row gives for its lengths says nothing of its angles.
    factors = set()
    for unit in filter(None, (in_name, in_cell)):
        if _FACTORS.get(unit, ("",))[0] != ours:
            known = ", ".join(spelling for spelling, (base, _) in _FACTORS.items() if base == ours)
            raise InputError(f"{unit!r} is not a unit of {trait}: use {known}, as in {trait} ({ours})")
        factors.add(_FACTORS[unit][1])
    if len(factors) > 1:
        raise InputError(f"{trait} is given in both {in_name} and {in_cell}")
    if not factors and any(base == ours and factor != 1 for base, factor in in_use):
        raise InputError(f"{trait} has no unit, where other rows are not in {ours}. Fill it in")
    return factors.pop() if factors else 1.0


def _key(name: str) -> str:
    return column_key(name.translate(_SPELLINGS))


@lru_cache(1000)
def _unit(text: str) -> str:
    """`in centimetres` and `CM` are both `cm`."""
    key = _key(text).removeprefix("in_")
    return next((name for name, size in MILLIMETRES.items() if size == spelt_unit(key)), key)


@lru_cache(1000)
def _trait_and_unit(name: str) -> tuple[str, str]:
    """The trait that `name` spells and the unit after it. Each is empty if there is none."""
    words = _key(name).split("_")
    for count in range(len(words), 0, -1):
        trait, unit = "_".join(words[:count]), _unit("_".join(words[count:]))
        trait = _NAMES.get(trait, trait)
        # One unknown word is a unit to refuse. Several, as in height_of_pot, name something else.
        if trait in UNITS and (unit in _FACTORS or "_" not in unit):
            return trait, unit
    return "", ""
