"""Reading a folder of labelled clouds, and finding what is wrong with it."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.app.learning.dataset_file import (
    SPLIT_NAMES,
    CloudFile,
    DatasetFile,
    describe_dataset,
    find_index,
    is_tomatowur,
    list_clouds,
)
from phytoscan.app.learning.stored_labels import as_dataset_labels, choose_classes
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import ANATOMIES
from phytoscan.core.edits import LABEL_ARRAYS
from phytoscan.core.errors import InputError, NotACloudError, describe, naming
from phytoscan.core.formats.clouds.columns import as_labels, our_name
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.tables import read_table
from phytoscan.core.threads import parallel_map
from phytoscan.segmentation.datasets.checks import Fault, find_faults, some_names
from phytoscan.segmentation.datasets.dataset import Dataset, Example, spelling
from phytoscan.segmentation.datasets.roles import check_roles
from phytoscan.segmentation.model import plant_size

log = logging.getLogger(__name__)

DatasetSource = PathLike | DatasetFile | Dataset

_TOMATOWUR_LABELS = {"0": "unlabelled", "1": "other", "2": "stemwork", "3": "stick", "4": "stemwork"}
# The name of one class's part of a scan: CloudCompare's six-digit count, or a word.
_BY_CLASS = re.compile(r"(.+)[_.-](0{4}\d\d|[^\W\d_]+)")
_DATE = re.compile(r"(?:^|[_ -])(?:(?:d|day|t|w|week|dat|das)[_-]?\d+|20\d\d[_-]?[01]\d[_-]?[0-3]\d)(?![^\W_])", re.I)
_STAGE = re.compile(r"([_ .-](labell?ed|labels|segmented|corrected|fixed|edited|copy))+$", re.I)


def read_dataset(source: DatasetSource, expected: Sequence[str] = (), **changes: Any) -> Dataset:
    """Read a folder of labelled clouds, or the one that a dataset file names. Warnings are logged.

    `changes` override keys of dataset.toml: `read_dataset("scans", up="y", classes="rice")`. `expected` are the
    classes to assume if neither the dataset nor its clouds name any.
    """
    if isinstance(source, Dataset):
        return source
    dataset, faults = check_dataset(source, expected, **changes)
    raise_errors(faults)
    for fault in faults:
        log.warning("Warning: %s", fault.message)
    return dataset


def raise_errors(faults: Sequence[Fault]) -> None:
    """Raise one message for the faults that stop training, if there are any."""
    if errors := [fault.message for fault in faults if fault.level == "error"]:
        more = f" (and {len(errors) - 1} more; `phytoscan labels check` lists them)" if errors[1:] else ""
        raise InputError(errors[0] + more)


def contents(dataset: Dataset) -> list[list[Any]]:
    """A header, and for each cloud its plant, its points of each class, and how many blades and leaves it numbers."""
    rows: list[list[Any]] = [
        ["cloud", "plant", "cultivar", "split", *dataset.classes, "unlabelled", "blades", "leaves"]
    ]
    for item in dataset:
        unlabelled, *points = np.bincount(item.label + 1, minlength=len(dataset.classes) + 1).tolist()
        numbered = (item.cloud.blade, item.cloud.instance)
        organs = [None if numbers is None else len(np.unique(numbers[numbers > 0])) for numbers in numbered]
        rows.append([item.name, item.plant, item.cultivar or None, item.split or None, *points, unlabelled, *organs])
    return rows


def dataset_files(source: DatasetSource) -> list[Path]:
    """Every file that reading the dataset opens, so that no output replaces one."""
    if isinstance(source, Dataset):
        return []
    settings = source if isinstance(source, DatasetFile) else describe_dataset(source)
    clouds = [path for file in list_clouds(settings) for path in (file.path, file.label_table)]
    return [path for path in (settings.source, find_index(settings.folder), *clouds) if path]


def check_dataset(
    source: PathLike | DatasetFile, expected: Sequence[str] = (), **changes: Any
) -> tuple[Dataset, list[Fault]]:
    """The clouds that can be used, and every fault found. The arguments are those of `read_dataset`."""
    settings = source if isinstance(source, DatasetFile) else describe_dataset(source, changes)
    if is_tomatowur(settings) and not settings.labels and not settings.classes:
        settings = settings.model_copy(update={"labels": _TOMATOWUR_LABELS})
    files = list_clouds(settings)
    results = parallel_map(lambda file: _read(file, settings), files)
    faults = [result for result in results if isinstance(result, Fault)]
    read = [(file, cloud) for file, cloud in zip(files, results, strict=True) if isinstance(cloud, Cloud)]
    if others := [file.name for file, cloud in zip(files, results, strict=True) if cloud is None]:
        faults.append(Fault("warning", f"left out, since they hold no rows of x, y and z: {some_names(others)}"))
    read, expected = _join_classes(read, settings.classes, tuple(expected))
    bare = [file.name for file, cloud in read if cloud.label is None]
    labelled = [(file, cloud) for file, cloud in read if cloud.label is not None]
    if bare and labelled:
        faults.append(Fault("warning", f"left out, since they have no labels: {some_names(bare)}"))
    if not labelled:
        return Dataset((), ()), [*faults, Fault("error", f"{settings.folder}: {_why_empty(read)}")]
    with naming(settings.folder):
        classes = choose_classes(settings, [cloud for _, cloud in labelled], expected)
        check_roles(classes, settings.roles)
    examples = []
    for file, cloud in labelled:
        try:
            with naming(file.path):
                examples.append(_example(file, cloud, settings, classes))
        except InputError as error:
            faults.append(Fault("error", str(error)))
    first_spelling = {spelling(example.cultivar): example.cultivar for example in reversed(examples)}
    examples = [replace(example, cultivar=first_spelling[spelling(example.cultivar)]) for example in examples]
    dataset, plants = Dataset(tuple(examples), classes, settings.roles), {spelling(item.plant) for item in examples}
    for plant in (*settings.validation, *settings.test):
        if spelling(plant) not in plants:
            faults.append(Fault("error", f"{settings.folder}: the plant {plant} is held out, but has no cloud"))
    return dataset, faults + (find_faults(dataset) if examples else [])


def _read(file: CloudFile, settings: DatasetFile) -> Cloud | Fault | None:
    """None for a file that holds no points at all, since notes and tables share their suffixes with clouds."""
    try:
        cloud = read_cloud(file.path, file.units or "mm", file.up or "z", drop_invalid=True)
        if file.label_table:
            name = our_name(settings.label_column or "semantic")
            with naming(file.label_table):
                label = as_labels(read_table(file.label_table, [name]).numbers(name), name)
                return replace(cloud, label=label, instance=None)
        columns = {"label": settings.label_column, "blade": settings.blade_column, "instance": settings.leaf_column}
        with naming(file.path):
            return replace(cloud, **{array: _column(cloud, name) for array, name in columns.items() if name})
    except OSError as error:
        return Fault("error", describe(error))
    except NotACloudError:
        return None
    except InputError as error:
        return Fault("error", str(error))


def _column(cloud: Cloud, name: str) -> Any:
    """(N,) the whole numbers in a column that the user named."""
    columns = cloud.scalars | {key: array for key, array in cloud.arrays().items() if key in LABEL_ARRAYS}
    if our_name(name) not in columns:
        raise InputError(f"it has no column {name}. Its others are: {', '.join(columns) or 'none'}")
    return as_labels(columns[our_name(name)], name)


def _why_empty(read: Sequence[tuple[CloudFile, Cloud]]) -> str:
    columns = sorted({name for _, cloud in read for name in cloud.scalars})
    hint = f". If they are in one of {', '.join(columns[:6])}, name it as label_column" if columns else ""
    return f"none of its {len(read)} clouds has labels{hint}" if read else "it holds no clouds that can be read"


def _join_classes(
    read: list[tuple[CloudFile, Cloud]], named: tuple[str, ...], expected: tuple[str, ...]
) -> tuple[list[tuple[CloudFile, Cloud]], tuple[str, ...]]:
    """Put together scans that were saved as one file a class: `NAME_000001.txt`, or `NAME_stem.txt`."""
    matches = [
        (match, file, cloud) for file, cloud in read if (match := _BY_CLASS.fullmatch(file.name.rpartition(".")[0]))
    ]
    words = {match[2].lower() for match, *_ in matches if not match[2].isdigit()}
    options = [named] if named else [expected, *(anatomy.classes for anatomy in ANATOMIES)]
    classes = next((names for names in options if words <= {name.lower() for name in names}), None)
    # Such files may carry a stale column from CloudCompare. If most hold several labels, they are whole plants.
    mixed = sum(cloud.label is not None and len(cloud) > 0 and np.ptp(cloud.label) > 0 for *_, cloud in matches)
    if classes is None or len(matches) < 2 or 2 * mixed > len(matches):
        return read, expected
    scans = defaultdict(list)
    for match, file, cloud in matches:
        number = int(match[2]) if match[2].isdigit() else [name.lower() for name in classes].index(match[2].lower())
        scans[match[1]].append((file, replace(cloud, label=np.full(len(cloud), number))))
    joined = []
    for name, parts in scans.items():
        tables = [cloud.arrays() for _, cloud in parts if len(cloud)] or [parts[0][1].arrays()]
        shared = set(tables[0]).intersection(*tables)
        arrays: dict[str, Any] = {key: np.concatenate([table[key] for table in tables]) for key in shared}
        first_file = parts[0][0]
        joined.append((first_file.model_copy(update={"name": f"{name}_*"}), Cloud(**arrays)))
    taken = {file.name for _, file, _ in matches}
    return joined + [(file, replace(cloud, label=None)) for file, cloud in read if file.name not in taken], classes


def _example(file: CloudFile, cloud: Cloud, settings: DatasetFile, classes: tuple[str, ...]) -> Example:
    plant_size(cloud.xyz)
    plant = file.plant or str(cloud.meta.get("plant") or "") or _plant_in(file.name)
    held_out = {spelling(name): split for split in ("validation", "test") for name in getattr(settings, split)}
    split = held_out.get(spelling(plant), file.split)
    cultivar = file.cultivar or str(cloud.meta.get("cultivar") or "")
    return Example(file.name, as_dataset_labels(cloud, settings, classes), plant, cultivar, split)


def _plant_in(name: str) -> str:
    """A file's name without what tells one plant's scans apart: a date or day, a stage of editing, a split's folder."""
    stem = name.removesuffix("_*") if name.endswith("_*") else name.rpartition(".")[0]
    parts = [_STAGE.sub("", _DATE.sub("", part)).strip("_ -") for part in stem.split("/")]
    return "/".join(part for part in parts if part.lower() not in SPLIT_NAMES) or stem
