"""Faults of a dataset that would spoil training without stopping it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from phytoscan.core.crops import anatomy_of
from phytoscan.segmentation.datasets.dataset import Dataset, Example
from phytoscan.segmentation.model import plant_size

_RARE_SHARE = 0.15  # A class with less of most clouds' points should not be any cloud's largest.
_SIZE_RATIO = 7  # Catches centimetres among millimetres, and lets a few weeks of growth pass.
_LEAST_RISE = 0.3  # The sine of the least slope from a plant's foot to its top, since a heavy panicle nods far over.
_ENOUGH_POINTS = 20_000  # For the mean position of a class.


class Fault(NamedTuple):
    """An `error` stops training; a `warning` does not. The message names its file."""

    level: str
    message: str

    def __str__(self) -> str:
        return f"{self.level}: {self.message}"


def find_faults(dataset: Dataset) -> list[Fault]:
    checks = (_classes, _copies, _splits, _sizes, _colours, _numbering, _uprightness)
    return [Fault("warning", message) for check in checks for message in check(dataset)]


def some_names(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def _some(examples: list[Example]) -> str:
    return some_names([example.name for example in examples])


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
        if usual[most] < _RARE_SHARE or share[most] == 1 > usual[most]:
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
    sizes = np.array([plant_size(example.cloud.xyz) for example in dataset])
    cultivars = np.array([example.cultivar for example in dataset])
    for example, size in zip(dataset, sizes, strict=True):
        own = sizes[cultivars == example.cultivar]
        usual = np.median(own if len(own) > 2 else sizes)
        if not usual / _SIZE_RATIO < size < usual * _SIZE_RATIO:
            yield f"{example.name}: it is {size:.0f} mm across, and most are {usual:.0f} mm. Check its units and strays"


def _colours(dataset: Dataset) -> Iterator[str]:
    kinds = defaultdict(list)
    for example in dataset:
        cloud = example.cloud
        plain = "no colour" if cloud.colour is None else "one colour a point"
        kinds[plain if cloud.view_colours is None else f"the colours of {cloud.views} views"].append(example)
    if len(kinds) > 1:
        yield "the clouds differ: " + "; ".join(f"{kind} in {_some(examples)}" for kind, examples in kinds.items())


def _numbering(dataset: Dataset) -> Iterator[str]:
    bare = [example for example in dataset if example.cloud.blade is None]
    if 0 < len(bare) < len(dataset):
        yield f"{_some(bare)}: no blade numbers, so only the classes are learnt and scored there"


def _uprightness(dataset: Dataset) -> Iterator[str]:
    """Soil lies under a shoot, and the stem under its panicle."""
    if (anatomy := anatomy_of(dataset.classes)) is None:
        return
    lowest, lying = anatomy.classes.index(anatomy.lowest), defaultdict(list)
    for example in dataset:
        step = len(example.cloud) // _ENOUGH_POINTS + 1
        xyz, label = example.cloud.xyz[::step], example.label[::step]
        below, above = xyz[label == lowest], xyz[(label != lowest) & (label >= 0)]
        if len(below) and len(above):
            rise = above.mean(axis=0) - below.mean(axis=0)
            if rise[2] < _LEAST_RISE * np.linalg.norm(rise):
                axis = np.abs(rise).argmax()
                lying[f"{'-' if rise[axis] < 0 else ''}{'xyz'[axis]}"].append(example)
    yield from (f"{_some(found)}: as read, the plant grows along {axis}. Check `up`" for axis, found in lying.items())
