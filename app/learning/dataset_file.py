"""What a dataset.toml says, and which files of a folder it applies to."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from phytoscan.core.crops import CROPS
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import CLOUD_SUFFIXES
from phytoscan.core.formats.files import PathLike, list_files, natural_key, parsing, read_text
from phytoscan.core.formats.tables import read_table
from phytoscan.core.settings import Settings, read_toml, validate
from phytoscan.core.units import millimetres, upright
from phytoscan.segmentation.datasets.dataset import spelling

MAX_CLASSES = 64
MAX_DEPTH = 3  # Of the sub-folders that are searched for clouds.
SPLIT_NAMES = {"train": "train", "training": "train", "val": "validation", "valid": "validation", "test": "test"}
SPLIT_NAMES |= {"validation": "validation", "testing": "test", "": ""}
_INDEX_NAMES = {
    "file": ["filename", "file_name", "cloud", "path"],
    "plant": ["plant_id"],
    "cultivar": ["genotype", "variety"],
    "up": ["up_axis"],
    "units": ["unit"],
}


def _class_names(value: Any) -> Any:
    if isinstance(value, str):
        crop = CROPS.get(value.strip().lower())
        value = crop.classes if crop else value.split(",")
    if isinstance(value, list | tuple):
        value = [str(name).strip() for name in value]
        if not 2 <= len({name.lower() for name in value} - {""}) == len(value) <= MAX_CLASSES:
            raise ValueError(f"give one of {', '.join(CROPS)}, or from 2 to {MAX_CLASSES} different names")
    return value


def parse_pairs(value: Any) -> Any:
    """A table of texts, from one or from `"a=b,c=d"`."""
    if isinstance(value, str):
        items = [item.partition("=") for item in value.split(",") if item.strip()]
        if len({key.strip() for key, _, _ in items}) < len(items):
            raise InputError(f"{value!r} gives one value two meanings")
        value = {key: name for key, _, name in items}
    return {str(key).strip(): str(name).strip() for key, name in value.items()} if isinstance(value, dict) else value


def _label_mapping(value: Any) -> Any:
    if not isinstance(value := parse_pairs(value), dict):
        return value
    pairs = {key.replace(" ", ""): name for key, name in value.items()}
    if wrong := [key for key, name in pairs.items() if not (name and re.fullmatch(r"-?\d+(\+|-\d+)?", key))]:
        raise ValueError(f"{wrong[0]!r} is not like 3=stem, 1-4=stem or 2+=leaf")
    return pairs


def _split(value: str) -> str:
    if value.lower() not in SPLIT_NAMES:
        raise ValueError(f"must be train, validation or test, not {value!r}")
    return SPLIT_NAMES[value.lower()]


def _units(value: str) -> str:
    millimetres(value)
    return value


def _up(value: str) -> str:
    upright(value)
    return value


Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class CloudFacts(Settings):
    """What can be said of one file. Empty means not said."""

    plant: Text = ""
    cultivar: Text = ""
    split: Annotated[str, AfterValidator(_split)] = ""
    units: Annotated[str, AfterValidator(_units)] = ""
    up: Annotated[str, AfterValidator(_up)] = ""


class DatasetFile(Settings):
    """A dataset.toml. Every key is optional; docs/datasets.md describes them."""

    source: Path | None = None  # The file itself. `describe_dataset` sets it.
    folder: Path = Path()
    files: Texts = ()
    classes: Annotated[tuple[str, ...], BeforeValidator(_class_names)] = ()
    labels: Annotated[dict[str, str], BeforeValidator(_label_mapping)] = Field(default_factory=dict)
    roles: Annotated[dict[str, str], BeforeValidator(parse_pairs)] = Field(default_factory=dict)
    label_column: str = ""
    blade_column: str = ""
    leaf_column: str = ""
    units: Annotated[str, AfterValidator(_units)] = ""
    up: Annotated[str, AfterValidator(_up)] = ""
    plant: str = ""
    cultivar: str = ""
    validation: Texts = ()
    test: Texts = ()
    annotations: str = ""
    clouds: dict[str, CloudFacts] = Field(default_factory=dict)


class CloudFile(CloudFacts):
    """A file to read. `name` is its path from the dataset's folder."""

    name: str
    path: Path
    label_table: Path | None = None


def describe_dataset(source: PathLike, changes: Mapping[str, Any] | None = None) -> DatasetFile:
    """The settings of a folder, or of a dataset file kept anywhere, with `changes`. `folder` comes back absolute."""
    path = Path(source)
    file = path if path.suffix.lower() == ".toml" and not path.is_dir() else path / "dataset.toml"
    data = read_toml(file) if file == path or file.is_file() else {}
    given = {key: value for key, value in (changes or {}).items() if value is not None}
    settings = validate(DatasetFile, data | given, file if data else path)
    folder = (file.parent / Path(os.path.expandvars(settings.folder)).expanduser()).resolve()
    if not folder.is_dir():
        raise InputError(f"{path}: {'the folder ' + str(folder) + ' does not exist' if data else 'not a folder'}")
    return settings.model_copy(update={"folder": folder, "source": file if file.is_file() else None})


def is_tomatowur(settings: DatasetFile) -> bool:
    return (settings.folder / "ann_versions").is_dir()


def list_clouds(settings: DatasetFile) -> list[CloudFile]:
    """The dataset's files. For each, dataset.toml's own table counts first, then index.csv, then the general keys."""
    found = _tomatowur_files(settings) if is_tomatowur(settings) else _folder_files(settings.folder, settings.folder)
    said = [_read_index(settings.folder), {name: facts.model_dump() for name, facts in settings.clouds.items()}]
    spellings = {
        entry["name"]: [spelling(name) for name in (entry["name"], entry["path"].name, entry["path"].stem)]
        for entry in found
    }
    known = {name for names in spellings.values() for name in names}
    for source, table in zip(("index.csv", "dataset.toml"), said, strict=True):
        if missing := [name for name in table if spelling(name) not in known]:
            raise InputError(f"{settings.folder}: {source} names {missing[0]}, which is not among the clouds")
    said = [{spelling(name): facts for name, facts in table.items()} for table in said]
    files = []
    for entry in _chosen(found, settings):
        general = {"units": settings.units, "up": settings.up}
        general |= {key: _from_name(getattr(settings, key), entry["name"]) for key in ("plant", "cultivar")}
        own = [table.get(name, {}) for table in said for name in reversed(spellings[entry["name"]])]
        facts = {key: value for layer in (entry, general, *own) for key, value in layer.items() if value}
        files.append(validate(CloudFile, facts, entry["path"]))
    return files


def _chosen(found: list[dict[str, Any]], settings: DatasetFile) -> list[dict[str, Any]]:
    """The files that match a pattern of `files`, or all if there is none."""
    kept: set[str] = set()
    for pattern in settings.files:
        if not (names := [entry["name"] for entry in found if fnmatchcase(spelling(entry["name"]), spelling(pattern))]):
            raise InputError(f"{settings.folder}: no cloud's name matches {pattern}")
        kept.update(names)
    return [entry for entry in found if entry["name"] in kept or not settings.files]


def _from_name(pattern: str, name: str) -> str:
    """What the pattern's group picks from a file's name. A pattern without a group stands for itself."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"{pattern!r} is not a valid regular expression: {error}") from error
    if not compiled.groups:
        return pattern
    if not (match := compiled.search(name)):
        raise InputError(f"{name}: the name does not match {pattern!r}")
    return "_".join(filter(None, match.groups()))


def _folder_files(root: Path, folder: Path, depth: int = 0) -> list[dict[str, Any]]:
    split = next(
        (SPLIT_NAMES[part.lower()] for part in folder.relative_to(root).parts if part.lower() in SPLIT_NAMES), ""
    )
    found = [
        {"name": path.relative_to(root).as_posix(), "path": path, "split": split}
        for path in list_files(folder, CLOUD_SUFFIXES)
        if path.name.lower() != "index.csv"
    ]
    for inner in sorted(folder.iterdir(), key=lambda path: natural_key(path.name)):
        if depth < MAX_DEPTH and inner.is_dir() and not inner.name.startswith((".", "__")):
            found += _folder_files(root, inner, depth + 1)
    return found


def find_index(folder: Path) -> Path | None:
    """The folder's index.csv, or else its parent's, which may list the clouds of several sets."""
    for place in (folder, folder.parent):
        with suppress(PermissionError):
            for path in list_files(place, [".csv"]):
                if path.name.lower() == "index.csv":
                    return path
    return None


def _read_index(folder: Path) -> dict[str, dict[str, str]]:
    """What index.csv says of the files in `folder`, by their names from there."""
    if (path := find_index(folder)) is None:
        return {}
    inside = "" if path.parent == folder else f"{spelling(folder.name)}/"
    if inside and inside not in spelling(read_text(path)):
        return {}  # It is about something else, and need not be a table of files at all.
    table = read_table(path, ["file"], _INDEX_NAMES)
    if not len(table):
        raise InputError(f"{path}: it has a header, and lists no clouds")
    columns = {key: table.text(key) for key in CloudFacts.model_fields if key in table}
    if "species" in table:
        # Leaves are only exchanged within a cultivar, and so never between species.
        pairs = zip(columns.get("cultivar") or [""] * len(table), table.text("species"), strict=True)
        columns["cultivar"] = [cultivar or species for cultivar, species in pairs]
    rows: dict[str, dict[str, str]] = {}
    for row, name in enumerate(table.text("file")):
        if name and spelling(name).startswith(inside):
            facts = {key: cells[row] for key, cells in columns.items()}
            if rows.setdefault(spelling(name).removeprefix(inside) if inside else name, facts) != facts:
                raise InputError(f"{path}: line {table.lines[row]} lists {name} again, with other values")
    return rows


def _tomatowur_files(settings: DatasetFile) -> list[dict[str, Any]]:
    """The plants of `ann_versions/VERSION/json/{train,val,test}.json`, in the newest version unless one is named."""
    root = settings.folder / "ann_versions"
    versions = sorted((path.parent.parent.name for path in root.glob("*/json/train.json")), key=natural_key)
    if not versions or (settings.annotations and settings.annotations not in versions):
        raise InputError(f"{root}: no {settings.annotations or '*'}/json/train.json there")
    # Versions that start with 0 are the authors' own labels; later ones hold what models predicted.
    version = settings.annotations or [name for name in versions if name[0] == versions[0][0]][-1]
    found = []
    for listing in list_files(root / version / "json", [".json"]):
        if listing.stem in ("train", "val", "test"):
            with parsing(listing, "TomatoWUR list"):
                for plant in json.loads(read_text(listing)):
                    cloud, labels = (listing.parent / plant[key] for key in ("file_name", "sem_seg_file_name"))
                    facts = {"split": listing.stem, "cultivar": plant.get("genotype"), "units": "m"}
                    found.append({"name": cloud.name, "path": cloud, "label_table": labels, **facts})
    return found
