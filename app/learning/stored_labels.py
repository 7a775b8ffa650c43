"""From the values that a dataset's files store to its classes, blades and leaves."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from phytoscan.app.learning.dataset_file import MAX_CLASSES, DatasetFile
from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import ANATOMIES, FOLIAGE, SHOOT, SHOOT_CLASSES
from phytoscan.core.edits import edited_labels
from phytoscan.core.errors import InputError
from phytoscan.segmentation.datasets.roles import anatomy_for, standard_labels

# As a target of the label mapping: these values are of the leaf class, and each numbers one blade.
BLADES = "blades"

_BYTE_UNLABELLED = 255  # What -1 becomes in a file of unsigned bytes.
_UNMAPPED = -2
_HOW_TO_MAP = f'as in --labels "0=stemwork,1+={BLADES}"'


def choose_classes(settings: DatasetFile, clouds: Sequence[Cloud], expected: tuple[str, ...]) -> tuple[str, ...]:
    """The classes that the dataset names; else those of its label mapping, its clouds or `expected`; else numbers."""
    if settings.classes:
        return settings.classes
    names = list(dict.fromkeys(name for name in settings.labels.values() if name.lower() != "unlabelled"))
    if names and not all(name.lstrip("-").isdigit() for name in names):
        for known in (expected, *(anatomy.classes for anatomy in ANATOMIES)):
            if {name.lower() for name in names} <= _class_numbers(known, settings.roles).keys():
                return known
        return tuple(names)
    stated = [classes for cloud in clouds if (classes := _recorded_classes(cloud))]
    if len({frozenset(classes) for classes in stated}) > 1:
        raise InputError("its clouds were labelled with different classes. Name the classes to use")
    if stated or expected:
        return expected if not stated or set(stated[0]) == set(expected) else stated[0]
    if names:
        return tuple(map(str, range(min(max(map(int, names)) + 1, MAX_CLASSES))))
    return SHOOT_CLASSES if all(map(_has_blades_on_foliage, clouds)) else _numbered_classes(clouds)


def _recorded_classes(cloud: Cloud) -> tuple[str, ...]:
    recorded = cloud.meta.get("classes")
    return tuple(map(str, recorded)) if isinstance(recorded, list) else ()


def _has_blades_on_foliage(cloud: Cloud) -> bool:
    """Blades that lie on class 3 alone show that a cloud is numbered as phytoscan numbers a shoot."""
    if cloud.blade is None or cloud.label is None:
        return False
    return set(np.unique(cloud.label[cloud.blade > 0])) == {FOLIAGE} and cloud.label.max() == FOLIAGE


def _numbered_classes(clouds: Sequence[Cloud]) -> tuple[str, ...]:
    labels = (np.asarray(cloud.label) for cloud in clouds)
    highest = [int(label.max(initial=0, where=label != _BYTE_UNLABELLED)) for label in labels]
    if max(highest) >= MAX_CLASSES or (max(highest) >= len(SHOOT_CLASSES) and len(set(highest)) > 2):
        raise InputError(
            f"the highest label of a cloud runs from {min(highest)} to {max(highest)}, as leaf numbers do. "
            f"Say what they mean, {_HOW_TO_MAP}, or name the classes with --classes"
        )
    return tuple(map(str, range(max(*highest, 1) + 1)))


def _leaf_classes(classes: tuple[str, ...], roles: Mapping[str, str]) -> list[int]:
    """The classes that blades lie on. Empty if that is not known."""
    if anatomy_for(classes, roles) != SHOOT:
        return []
    return np.flatnonzero(standard_labels(classes, roles)[1] == FOLIAGE).tolist()


def _class_numbers(classes: tuple[str, ...], roles: Mapping[str, str]) -> dict[str, int]:
    """The label for each lower-case name that a label mapping may use."""
    numbers = {BLADES: leaf[0]} if (leaf := _leaf_classes(classes, roles)) else {}
    numbers |= {str(index): index for index in range(len(classes))}
    numbers |= {name.lower(): index for index, name in enumerate(classes)}
    return numbers | {"unlabelled": UNLABELLED, "-1": UNLABELLED}


def as_dataset_labels(cloud: Cloud, settings: DatasetFile, classes: tuple[str, ...]) -> Cloud:
    """The cloud with labels that index `classes`, and with such blade and leaf numbers as can be learnt from."""
    stored, blade, instance = np.asarray(cloud.label), cloud.blade, cloud.instance
    scalars = {name: values for name, values in cloud.scalars.items() if name == "main_stem"}
    if cloud.confidence is not None:
        # Numbers that `segment` gave and nobody corrected are a model's guess. Scoring against them would flatter it.
        edited, scalars = edited_labels(cloud), {}
        blade, instance = blade if "blade" in edited else None, instance if "instance" in edited else None
    label, numbers_blades = _mapped(stored, settings.labels or _by_name(cloud, classes), classes, settings.roles)
    if label.max() < 0:
        raise InputError("every point is unlabelled")
    if numbers_blades.any():
        blade = np.where(numbers_blades, stored - stored[numbers_blades].min() + 1, 0)
    if blade is not None and (leaf := _leaf_classes(classes, settings.roles)):
        on_leaf = np.isin(label, leaf)
        # Where someone relabelled a point of `segment`'s as leaf and gave it no blade, its blade is not known.
        unknown = on_leaf & (blade == 0) & (cloud.confidence is not None)
        blade = np.where(unknown, UNLABELLED, np.where(on_leaf, blade, 0))
    meta = {key: value for key, value in cloud.meta.items() if key != "roles"} | {"classes": list(classes)}
    blade, instance = _known_numbers(blade, label), _known_numbers(instance, label)
    return replace(cloud, label=label, blade=blade, instance=instance, confidence=None, scalars=scalars, meta=meta)


def _known_numbers(numbers: np.ndarray | None, label: np.ndarray) -> np.ndarray | None:
    """Blade or leaf numbers, unknown where the class is. None if they number nothing."""
    if numbers is None or not ((numbers > 0) & (label >= 0)).any():
        return None
    return np.where(label < 0, UNLABELLED, np.maximum(numbers, UNLABELLED))


def _by_name(cloud: Cloud, classes: tuple[str, ...]) -> dict[str, str]:
    """The label mapping of a cloud that records the same classes in another order, or ones that stand for them."""
    recorded, roles = _recorded_classes(cloud), cloud.meta.get("roles") or {}
    if recorded != classes and {name.lower() for name in recorded} <= {name.lower() for name in classes}:
        return {str(index): name for index, name in enumerate(recorded)}
    if recorded != classes and (anatomy := anatomy_for(recorded, roles)) and anatomy.classes == classes:
        standard = standard_labels(recorded, roles)[1]
        return {str(index): str(label) for index, label in enumerate(standard)}
    return {}


def _mapped(
    stored: np.ndarray, mapping: Mapping[str, str], classes: tuple[str, ...], roles: Mapping[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Stored values as class numbers, and which of them number blades. Both are (N,).

    -1 and 255 are unlabelled unless the mapping lists them singly.
    """
    numbers = _class_numbers(classes, roles)
    rules = {"-1": "unlabelled", str(_BYTE_UNLABELLED): "unlabelled"}
    rules |= mapping or {str(index): name for index, name in enumerate(classes)}
    label, numbers_blades = np.full(len(stored), _UNMAPPED, np.int32), np.zeros(len(stored), bool)
    # Single values come last, so that they override ranges.
    for key, name in sorted(rules.items(), key=lambda rule: rule[0].lstrip("-").isdigit()):
        if name.lower() not in numbers:
            raise InputError(f"labels maps {key} to {name}, which is none of the classes {', '.join(classes)}")
        ends = [int(end) for end in re.findall(r"^-\d+|\d+", key)]
        inside = (stored >= ends[0]) & (key.endswith("+") | (stored <= ends[-1]))
        label[inside], numbers_blades[inside] = numbers[name.lower()], bool(mapping) and name.lower() == BLADES
    if (unknown := stored[label == _UNMAPPED]).size:
        cause = (
            "is not in the label mapping" if mapping else f"is none of the {len(classes)} classes {', '.join(classes)}"
        )
        raise InputError(f"label {unknown.min()} {cause}. Map the labels, {_HOW_TO_MAP}")
    return label, numbers_blades
