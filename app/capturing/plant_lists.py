"""Plant ids, and the list that gives their order on the belt."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.files import PathLike, read_text
from phytoscan.core.formats.tables import HEADER_WITHIN, NoHeaderError, column_key, read_table

MAX_PLANTS, MAX_ID = 100_000, 200

# Names of a table's column of ids. The second kind counts only where there is none of the first.
HEADERS = ("plant", "plant_id", "plantid", "id", "pot", "barcode")
_OTHER_HEADERS = (
    *(f"{thing}_{word}" for thing in ("plant", "pot", "sample") for word in ("name", "number", "no", "nr", "code")),
    *("pot_id", "sample_id", "plant_ids", "plants", "ids", "pots", "barcodes", "sample", "name", "label"),
)
_ADD_HEADER = "If it is an id, put a line with the word plant above it"


def check_ids(plants: Sequence[str]) -> list[str]:
    """The ids without the spaces around them, if each is one line of text and no two are the same."""
    if isinstance(plants, str) or not 0 < len(plants) <= MAX_PLANTS:
        raise InputError(f"a list holds 1 to {MAX_PLANTS} plant ids")
    ids = [str(plant).strip() for plant in plants]
    for plant in ids:
        if not 0 < len(plant) <= MAX_ID or not plant.replace("\xa0", " ").isprintable():
            raise InputError(f"a plant id is one line of 1 to {MAX_ID} characters, and {plant[:MAX_ID]!r} is not")
    plant, count = Counter(ids).most_common(1)[0]
    if count > 1:
        raise InputError(f"plant {plant} is listed {count} times")
    return ids


def read_plant_list(path: PathLike, first: str | None = None) -> list[str]:
    """The ids of a .txt file, one a line, or of a table's `plant` column, from `first` on.

    One line too many or too few would give every later plant its neighbour's id, so a doubtful line is refused.
    """
    lines = read_text(path).split("\n") if Path(path).suffix.lower() == ".txt" else None
    with naming(path):
        plants = check_ids(_ids_in_table(path) if lines is None or _has_columns(lines) else _ids_in_lines(lines))
        if first is not None and first.strip() not in plants:
            raise InputError(f"plant {first} is not in the list")
    return plants[plants.index(first.strip()) :] if first is not None else plants


def _is_header(cell: str) -> bool:
    return column_key(cell) in HEADERS + _OTHER_HEADERS


def _has_columns(lines: list[str]) -> bool:
    rows = (re.split(r"[,;\t|]", line) for line in lines[:HEADER_WITHIN])
    return any(len(cells) > 1 and any(map(_is_header, cells)) for cells in rows)


def _ids_in_table(path: PathLike) -> list[str]:
    try:
        table = read_table(path, ["plant"], {"plant": HEADERS[1:]})
    except NoHeaderError:
        table = read_table(path, ["plant"], {"plant": HEADERS[1:] + _OTHER_HEADERS})
    return _without_gaps(dict(zip(table.lines, table.text("plant"), strict=True)), table.blank_lines, typed=False)


def _ids_in_lines(lines: list[str]) -> list[str]:
    header = next((number for number, line in enumerate(lines[:HEADER_WITHIN], 1) if _is_header(line)), 0)
    texts = {number: line.strip() for number, line in enumerate(lines, 1) if number > header}
    filled = {number: text for number, text in texts.items() if text}
    blanks = [number for number, text in texts.items() if not text]
    if header and any(_pattern(line) in map(_pattern, list(filled.values())[:1]) for line in lines[: header - 1]):
        raise InputError(f"line {header} is a header, but has ids above it. {_ADD_HEADER}, at the top")
    ids = _without_gaps(filled, blanks, typed=True)
    if not header and _first_is_unlike_the_rest(ids):
        raise InputError(f"its first line, {ids[0][:60]!r}, looks like a title. If so, delete it. {_ADD_HEADER}")
    return ids


def _without_gaps(cells: dict[int, str], blanks: list[int], typed: bool) -> list[str]:
    """The ids among `cells`, which are by line number, less the comments.

    Empty lines are only layout in a `typed` list: above its first id, or after every one.
    """
    cells = {line: text for line, text in cells.items() if not re.match(r"(#+|//)\s", text)}
    marked = [line for line, text in cells.items() if text.startswith(("#", "//"))]
    if 0 < len(marked) < len(cells):
        raise InputError(f"line {marked[0]} may be a comment or an id. A comment starts with # and a space")
    first, last = min(cells, default=0), max(cells, default=0)
    gaps = [line for line in blanks if line < last and not (typed and line < first)]
    if typed and gaps == [line + 1 for line in cells if line < last]:
        gaps = []
    if gaps := gaps + [line for line, text in cells.items() if not text]:
        raise InputError(f"line {min(gaps)} has no plant id. Delete the line, or give the plant in that place an id")
    return list(cells.values())


def _pattern(plant: str) -> str:
    """`Pot 12` and `pot 7` both give `pot 0`."""
    return re.sub(r"\d+", "0", plant.strip().casefold())


def _first_is_unlike_the_rest(ids: list[str]) -> bool:
    if len(ids) < 3:
        return False
    first, *rest = map(_pattern, ids)
    if first not in rest and len(set(rest)) == 1:
        return True
    first, *rest = (re.sub(r"[^\W\d]+", "a", pattern) for pattern in (first, *rest))
    commonest = Counter(rest).most_common(1)[0][1]
    lacks_digits = "0" not in first and all("0" in shape for shape in rest)
    return first not in rest and (lacks_digits or (commonest >= 2 and 2 * commonest >= len(rest)))
