"""Plant ids, and the list that gives their order on the belt."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.files import PathLike, read_text
from phytoscan.core.formats.tables import column_key, read_table

MAX_PLANTS, MAX_ID = 100_000, 200
HEADERS = ("plant", "plant_id", "plantid", "id", "pot", "barcode")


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
    """The ids of a .txt file, one a line, or of a table's `plant` column, from `first` on."""
    if Path(path).suffix.lower() == ".txt" and not _has_header(path):
        plants = [line for line in read_text(path).splitlines() if line.strip()]
    else:
        table = read_table(path, ["plant"], {"plant": HEADERS[1:]})
        plants = table.text("plant")
        if "" in plants:  # Skipping the row would give every later plant its neighbour's id.
            raise InputError(f"{path}: line {table.lines[plants.index('')]} has no plant id")
    with naming(path):
        plants = check_ids(plants)
        if first is not None and first.strip() not in plants:
            raise InputError(f"plant {first} is not in the list")
    return plants[plants.index(first.strip()) :] if first is not None else plants


def _has_header(path: PathLike) -> bool:
    lines = read_text(path).splitlines()[:100]
    return any(column_key(cell) in HEADERS for line in lines for cell in line.split("\t"))
