"""What a user's own classes are to the code that finds and measures organs: stem, leaf, and so on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import ANATOMIES, PANICLE, SHOOT, Anatomy
from phytoscan.core.errors import InputError
from phytoscan.segmentation.model import Model

# The standard class of each role. A class to `ignore` becomes unlabelled.
_SHOOT_ROLES = {"stem": "stemwork", "leaf": "other", "soil": "soil", "stick": "stick"}
_PANICLE_ROLES = {"stem": "stem", "panicle": "panicle"}
ROLES = (*_SHOOT_ROLES, "panicle", "ignore")

# Class names that can mean only one thing, and so need no role from the user.
_PLAIN_NAMES = {
    "stem": ("stem", "stems", "stemwork", "stalk", "petiole", "petioles", "branch", "branches"),
    "leaf": ("leaf", "leaves", "leaflet", "leaflets", "blade", "blades", "lamina", "foliage"),
    "soil": ("soil", "pot", "ground"),
    "stick": ("stick", "stake", "pole"),
    "panicle": ("panicle",),
}


def check_roles(classes: Sequence[str], roles: Mapping[str, str]) -> None:
    """Refuse `roles`, from class name to one of `ROLES`, unless they let plants with these classes be measured."""
    known = {name.casefold() for name in classes}
    for name, role in roles.items():
        if name.casefold() not in known:
            raise InputError(f"roles names {name}, which is none of the classes {', '.join(classes)}")
        if role.casefold() not in ROLES:
            raise InputError(f"the role of {name} must be one of {', '.join(ROLES)}, not {role!r}")
    if roles:
        standard_labels(classes, roles)


def model_roles(model: Model) -> dict[str, str]:
    """The roles that a model's file gives its classes."""
    return dict(model.record.get("roles") or {})


def with_roles(model: Model, roles: Mapping[str, str]) -> Model:
    return replace(model, record=model.record | {"roles": dict(roles)}) if roles else model


def standard_labels(classes: Sequence[str], roles: Mapping[str, str]) -> tuple[Anatomy, np.ndarray]:
    """The anatomy that `classes` describe, and the (C,) standard label of each, which is -1 for one to ignore."""
    names = [name.casefold() for name in classes]
    for anatomy in () if roles else ANATOMIES:
        if sorted(names) == sorted(anatomy.classes):
            return anatomy, np.array([anatomy.classes.index(name) for name in names], np.int32)
    role_of = {name: role for role, plain in _PLAIN_NAMES.items() for name in plain}
    role_of |= {name.casefold(): role.casefold() for name, role in roles.items()}
    if unknown := [name for name in classes if name.casefold() not in role_of]:
        raise InputError(
            f"the classes {', '.join(unknown)} have no role, which is one of {', '.join(ROLES)}. Give the model them, "
            f'as in: phytoscan labels roles MODEL "{unknown[0]}=stem,..." -o NEW_MODEL'
        )
    found = [role_of[name] for name in names]
    if "stem" not in found or ("leaf" in found) == ("panicle" in found):
        raise InputError(f"of the classes {', '.join(classes)}, one must be stem, and another either leaf or panicle")
    anatomy, standard = (PANICLE, _PANICLE_ROLES) if "panicle" in found else (SHOOT, _SHOOT_ROLES)
    labels = [anatomy.classes.index(standard[role]) if role in standard else UNLABELLED for role in found]
    return anatomy, np.array(labels, np.int32)


def anatomy_for(classes: Sequence[str], roles: Mapping[str, str]) -> Anatomy | None:
    """The anatomy that `classes` describe, or None if they cannot be mapped to one."""
    try:
        return standard_labels(classes, roles)[0]
    except InputError:
        return None


def relabelled(label: np.ndarray, new_labels: np.ndarray) -> np.ndarray:
    """(N,) labels with class c replaced by `new_labels[c]`. Unlabelled points stay so."""
    if label.max(initial=0) >= len(new_labels):
        raise InputError(f"label {label.max()} is none of its {len(new_labels)} classes")
    return np.append(new_labels, UNLABELLED).astype(np.int32)[np.maximum(label, UNLABELLED)]


def with_standard_classes(cloud: Cloud) -> Cloud:
    """The cloud with a shoot's or a panicle's labels, in place of the `classes` and `roles` that its `meta` records.

    A cloud that records no classes, or standard ones, comes back as it is.
    """
    classes = tuple(map(str, cloud.meta.get("classes") or ()))
    if cloud.label is None or not classes:
        return cloud
    anatomy, labels = standard_labels(classes, cloud.meta.get("roles") or {})
    if np.array_equal(labels, np.arange(len(labels))) and classes == anatomy.classes:
        return cloud
    meta = {key: value for key, value in cloud.meta.items() if key != "roles"} | {"classes": list(anatomy.classes)}
    return replace(cloud, label=relabelled(cloud.label, labels), meta=meta)
