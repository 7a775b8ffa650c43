"""Faults of a dataset that would spoil training without stopping it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from phytoscan.core.crops import PANICLE_CLASSES, SHOOT_CLASSES
from phytoscan.segmentation.datasets.dataset import Dataset, Example
from phytoscan.segmentation.model import plant_size


class Fault(NamedTuple):
    """An `error` stops training; a `warning` does not. The message names its file."""

    level: str
    message: str

    def __str__(self) -> str:
        return f"{self.level}: {self.message}"


def find_faults(dataset: Dataset) -> list[Fault]:
    checks = (_classes, _copies, _splits, _sizes, _colours, _uprightness)
    return [Fault("warning", message) for check in checks for message in check(dataset)]


def _some(examples: list[Example]) -> str:
    more = f" and {len(examples) - 3} more" if len(examples) > 3 else ""
    return ", ".join(example.name for example in examples[:3]) + more


def _classes(dataset: Dataset) -> Iterator[str]:
    counts = np.array([np.bincount(example.label + 1, minlength=len(dataset.classes) + 1)[1:] for example in dataset])
    for name, column in zip(dataset.classes, counts.T, strict=True):
        plants = {example.plant for example, count in zip(dataset, column, strict=True) if count}
        if not plants:
            yield f"no point is labelled {name}: a model will not learn it"
        elif len(plants) == 1 < len(dataset.plants):
            yield f"only plant {plants.pop()} has points labelled {name}"
    shares = counts / counts.sum(axis=1, keepdims=True)
    usual = np.median(shares, axis=0)
    for example, share in zip(dataset, shares, strict=True):
        most = share.argmax()
        if usual[most] < 0.15 or share[most] == 1 > usual[most]:
            yield (
                f"{example.name}: {share[most]:.0%} of its labels are {dataset.classes[most]}, against "
                f"{usual[most]:.0%} in most clouds. Are its classes swapped or missing?"
            )


def _copies(dataset: Dataset) -> Iterator[str]:
    same = defaultdict(list)
    for example in dataset:
        same[example.fingerprint].append(example)
    yield from (
        f"{_some(copies)} hold the same points, and count as one plant" for copies in same.values() if copies[1:]
    )


def _splits(dataset: Dataset) -> Iterator[str]:
    for group in dataset.groups:
        splits = {example.split for example in dataset if example.plant in group} - {""}
        if len(splits) > 1:
            kept = "test" if "test" in splits else "validation"
            yield f"plant {min(group)} is in {' and '.join(sorted(splits))}. All its clouds are kept for {kept}"


def _sizes(dataset: Dataset) -> Iterator[str]:
    sizes = [plant_size(example.cloud.xyz) for example in dataset]
    usual = np.median(sizes)
    for example, size in zip(dataset, sizes, strict=True):
        if not usual / 7 < size < usual * 7:
            yield f"{example.name}: it is {size:.0f} mm across, and most are {usual:.0f} mm. Check its units and strays"


def _colours(dataset: Dataset) -> Iterator[str]:
    kinds = defaultdict(list)
    for example in dataset:
        cloud = example.cloud
        plain = "no colour" if cloud.colour is None else "one colour a point"
        kinds[plain if cloud.view_colours is None else f"the colours of {cloud.views} views"].append(example)
    if len(kinds) > 1:
        yield "the clouds differ: " + "; ".join(f"{kind} in {_some(examples)}" for kind, examples in kinds.items())


def _uprightness(dataset: Dataset) -> Iterator[str]:
    """Soil lies under a tomato, and the stem under its panicle."""
    lowest = {SHOOT_CLASSES: 0, PANICLE_CLASSES: 1}.get(dataset.classes)
    lying = defaultdict(list)
    for example in dataset if lowest is not None else ():
        xyz, label = (array[:: len(array) // 20_000 + 1] for array in (example.cloud.xyz, example.label))
        below, above = xyz[label == lowest], xyz[(label != lowest) & (label >= 0)]
        if len(below) and len(above):
            rise = above.mean(axis=0) - below.mean(axis=0)
            if rise[2] < 0.3 * np.linalg.norm(rise):
                axis = np.abs(rise).argmax()
                lying[f"{'-' if rise[axis] < 0 else ''}{'xyz'[axis]}"].append(example)
    yield from (f"{_some(found)}: as read, the plant grows along {axis}. Check `up`" for axis, found in lying.items())
