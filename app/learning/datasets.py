"""Reading a folder of labelled clouds, and finding what is wrong with it."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from phytoscan.app.learning.dataset_file import (
    MAX_CLASSES,
    SPLIT_NAMES,
    CloudFile,
    DatasetFile,
    describe_dataset,
    is_tomatowur,
    list_clouds,
)
from phytoscan.core.cloud import CLASSES, UNLABELLED, Cloud
from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.clouds.columns import as_labels, our_name
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.tables import read_table
from phytoscan.core.threads import parallel_map
from phytoscan.segmentation.datasets.checks import Fault, find_faults
from phytoscan.segmentation.datasets.dataset import Dataset, Example
from phytoscan.segmentation.model import plant_size

log = logging.getLogger(__name__)

DatasetSource = PathLike | DatasetFile | Dataset

_TOMATOWUR_LABELS = {"0": "unlabelled", "1": "other", "2": "stemwork", "3": "stick", "4": "stemwork"}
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
    if errors := [fault.message for fault in faults if fault.level == "error"]:
        more = f" (and {len(errors) - 1} more; `phytoscan labels check` lists them)" if errors[1:] else ""
        raise InputError(errors[0] + more)
    for fault in faults:
        log.warning("Warning: %s", fault.message)
    return dataset


def check_dataset(
    source: PathLike | DatasetFile, expected: Sequence[str] = (), **changes: Any
) -> tuple[Dataset, list[Fault]]:
    """The clouds that can be used, and every fault found. The arguments are those of `read_dataset`."""
    settings = source if isinstance(source, DatasetFile) else describe_dataset(source, changes)
    if is_tomatowur(settings) and not settings.labels and not settings.classes:
        settings = settings.model_copy(update={"labels": _TOMATOWUR_LABELS})
    files = list_clouds(settings)
    results = parallel_map(lambda file: _read(file, settings.label_column), files)
    faults = [result for result in results if isinstance(result, Fault)]
    read = [(file, cloud) for file, cloud in zip(files, results, strict=True) if isinstance(cloud, Cloud)]
    read, expected = _join_classes(read, settings.classes, tuple(expected))
    bare = [file.name for file, cloud in read if cloud.label is None]
    labelled = [(file, cloud) for file, cloud in read if cloud.label is not None]
    if bare and labelled:
        faults.append(Fault("warning", f"{len(bare)} files have no labels and are left out, such as {bare[0]}"))
    if not labelled:
        return Dataset((), ()), [*faults, Fault("error", f"{settings.folder}: {_why_empty(read)}")]
    with naming(settings.folder):
        classes = _choose_classes(settings, [cloud for _, cloud in labelled], expected)
    examples = []
    for file, cloud in labelled:
        try:
            with naming(file.path):
                examples.append(_example(file, cloud, settings, classes))
        except InputError as error:
            faults.append(Fault("error", str(error)))
    dataset = Dataset(tuple(examples), classes)
    for plant in sorted({*settings.validation, *settings.test} - set(dataset.plants)):
        faults.append(Fault("error", f"{settings.folder}: the plant {plant} is held out, but has no cloud"))
    return dataset, faults + (find_faults(dataset) if examples else [])


def _read(file: CloudFile, column: str) -> Cloud | Fault | None:
    try:
        cloud = read_cloud(file.path, file.units or "mm", file.up or "z", drop_invalid=True)
        if file.label_table:
            name = our_name(column or "semantic")
            with naming(file.label_table):
                label = as_labels(read_table(file.label_table, [name]).numbers(name), name)
                return replace(cloud, label=label, instance=None)
        if column:
            with naming(file.path):
                if our_name(column) not in cloud.scalars:
                    raise InputError(f"it has no column {column}. Its others are: {', '.join(cloud.scalars) or 'none'}")
                return replace(cloud, label=as_labels(cloud.scalars[our_name(column)], column))
    except OSError as error:
        return Fault("error", f"{error.filename}: {error.strerror}")
    except InputError as error:
        # Notes and tables of traits share their suffixes with clouds.
        return None if "no rows of x, y and z" in str(error) else Fault("error", str(error))
    return cloud


def _why_empty(read: Sequence[tuple[CloudFile, Cloud]]) -> str:
    columns = sorted({name for _, cloud in read for name in cloud.scalars})
    hint = f". If they are in one of {', '.join(columns[:6])}, name it as label_column" if columns else ""
    return f"none of its {len(read)} clouds has labels{hint}" if read else "it holds no clouds that can be read"


def _join_classes(
    read: list[tuple[CloudFile, Cloud]], named: tuple[str, ...], expected: tuple[str, ...]
) -> tuple[list[tuple[CloudFile, Cloud]], tuple[str, ...]]:
    """Put together scans that were saved as one file a class: `NAME_000001.txt`, or `NAME_stem.txt`."""
    matches = [(match, *item) for item in read if (match := _BY_CLASS.fullmatch(item[0].name.rpartition(".")[0]))]
    words = {match[2].lower() for match, *_ in matches if not match[2].isdigit()}
    options = [named] if named else [expected, *CLASSES.values()]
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
        joined.append((parts[0][0].model_copy(update={"name": f"{name}_*"}), Cloud(**arrays)))
    alone = [item for item in read if not any(item[0] is file for _, file, _ in matches)]
    return joined + [(file, replace(cloud, label=None)) for file, cloud in alone], classes


def _choose_classes(settings: DatasetFile, clouds: Sequence[Cloud], expected: tuple[str, ...]) -> tuple[str, ...]:
    """The classes that the dataset names; else those of its label mapping, its clouds or `expected`; else numbers."""
    if settings.classes:
        return settings.classes
    names = list(dict.fromkeys(name for name in settings.labels.values() if name.lower() != "unlabelled"))
    if names and not all(name.lstrip("-").isdigit() for name in names):
        return next((known for known in (expected, *CLASSES.values()) if set(names) <= set(known)), tuple(names))
    stated = {tuple(map(str, cloud.meta["classes"])) for cloud in clouds if isinstance(cloud.meta.get("classes"), list)}
    if len(stated) > 1:
        raise InputError("its clouds were labelled with different classes. Name the classes to use")
    if stated or expected:
        return stated.pop() if stated else expected
    if names:
        return tuple(map(str, range(min(max(map(int, names)) + 1, MAX_CLASSES))))
    highest = [int(label.max(initial=0, where=label != 255)) for label in (np.asarray(cloud.label) for cloud in clouds)]
    if max(highest) >= MAX_CLASSES or (max(highest) >= len(SHOOT_CLASSES) and len(set(highest)) > 2):
        raise InputError(
            f"the highest label of a cloud runs from {min(highest)} to {max(highest)}, as leaf numbers do. "
            'Say what they mean, as in --labels "0=stemwork,1+=other", or name the classes with --classes'
        )
    return tuple(map(str, range(max(*highest, 1) + 1)))


def _mapped(label: np.ndarray, mapping: dict[str, str], classes: tuple[str, ...]) -> np.ndarray:
    """Stored values as class numbers. -1 and 255 are unlabelled unless the mapping lists them singly."""
    numbers = {name.lower(): index for index, name in enumerate(classes)} | {"unlabelled": UNLABELLED, "-1": UNLABELLED}
    numbers = {str(index): index for index in range(len(classes))} | numbers
    rules = {"-1": "unlabelled", "255": "unlabelled"} | (mapping or {str(n): str(n) for n in range(len(classes))})
    result = np.full(len(label), -2, np.int32)
    # Single values come last, so that they override ranges.
    for key, name in sorted(rules.items(), key=lambda rule: rule[0].lstrip("-").isdigit()):
        if name.lower() not in numbers:
            raise InputError(f"labels maps {key} to {name}, which is none of the classes {', '.join(classes)}")
        ends = [int(end) for end in re.findall(r"^-\d+|\d+", key)]
        result[(label >= ends[0]) & (label <= (2**31 - 1 if key.endswith("+") else ends[-1]))] = numbers[name.lower()]
    if (unknown := label[result == -2]).size:
        cause = (
            "is not in the label mapping" if mapping else f"is none of the {len(classes)} classes {', '.join(classes)}"
        )
        raise InputError(f'label {unknown.min()} {cause}. Map the labels, as in --labels "0=stemwork,1+=other"')
    return result


def _example(file: CloudFile, cloud: Cloud, settings: DatasetFile, classes: tuple[str, ...]) -> Example:
    plant_size(cloud.xyz)
    label = _mapped(np.asarray(cloud.label), settings.labels, classes)
    if label.max() < 0:
        raise InputError("every point is unlabelled")
    plant = file.plant or str(cloud.meta.get("plant") or "") or _plant_in(file.name)
    split = "test" if plant in settings.test else "validation" if plant in settings.validation else file.split
    cultivar = file.cultivar or str(cloud.meta.get("cultivar") or "")
    return Example(file.name, replace(cloud, label=label, confidence=None, scalars={}), plant, cultivar, split)


def _plant_in(name: str) -> str:
    """A file's name without what tells one plant's scans apart: a date or day, a stage of editing, a split's folder."""
    stem = name.removesuffix("_*") if name.endswith("_*") else name.rpartition(".")[0]
    parts = [_STAGE.sub("", _DATE.sub("", part)).strip("_ -") for part in stem.split("/")]
    return "/".join(part for part in parts if part.lower() not in SPLIT_NAMES) or stem
