"""Refusing a cloud that cannot be measured, and naming the cause."""

from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import SHOOT, STICK, Crop
from phytoscan.core.errors import InputError
from phytoscan.core.spatial.sampling import span

SIZES = (5.0, 20_000.0)  # mm across. Outside these, the units are wrong.
MAX_POINTS = 50_000_000


def checked_cloud(cloud: Cloud, crop: Crop, soil: float | None = None) -> Cloud:
    """The cloud with its labels numbered as the crop's classes are."""
    if len(cloud) > MAX_POINTS:
        raise InputError(f"the cloud has {len(cloud):,} points; at most {MAX_POINTS:,} can be measured")
    if not np.isfinite(cloud.xyz).all():
        raise InputError("a point has a coordinate that is NaN or infinite")
    if soil is not None and not crop.anatomy.has_soil:
        raise InputError(f"--soil cannot be given for {crop.name}, which is scanned with no pot")
    if soil is not None and not (
        np.isfinite(soil) and soil < cloud.xyz[:, 2].max(initial=-np.inf if len(cloud) else np.inf)
    ):
        raise InputError(f"--soil is the z of the soil, below the top of the plant, and cannot be {soil:g} here")
    if not len(cloud):
        return replace(cloud, label=np.empty(0, np.int32))
    if len(cloud) >= 100 and not SIZES[0] <= (size := span(cloud.xyz)) <= SIZES[1]:
        cause = "If it is not in mm, give --units" if size else "Nearly all of its points are the same point"
        raise InputError(f"the cloud is {size:.3g} mm across, which no plant is. {cause}")
    if cloud.label is None or (cloud.label == UNLABELLED).all():
        return replace(cloud, label=None)
    return _with_classes_of(cloud, cloud.label, crop)


def _with_classes_of(cloud: Cloud, label: np.ndarray, crop: Crop) -> Cloud:
    """Classes that the cloud records are taken by name. Without a record, the numbers must be the crop's own."""
    recorded = [str(name).strip().lower() for name in cloud.meta.get("classes") or ()]
    names = recorded or crop.classes
    if label.max() >= len(names) or label.min() < UNLABELLED:
        stranger = label.max() if label.max() >= len(names) else label.min()
        known = ", ".join(f"{number} {name}" for number, name in enumerate(names))
        whose = "a class that the cloud records" if recorded else f"a {crop.name} class"
        raise InputError(f"label {stranger} is not {whose} ({known}, -1 unlabelled). Is --kind right?")
    if not recorded:
        if crop.anatomy == SHOOT and label.max() == STICK and not cloud.meta.keys() & {"rig", "voxel"}:
            raise InputError("the cloud has only labels 0 and 1, which in a shoot are soil and stick. Is --kind right?")
        return cloud
    if strangers := [name for name in recorded if name not in crop.classes]:
        raise InputError(
            f"the cloud's class {strangers[0]} is not a {crop.name} class ({', '.join(crop.classes)}). Is --kind right?"
        )
    numbers = np.array([*map(crop.classes.index, recorded), UNLABELLED], np.int32)
    return replace(cloud, label=numbers[label], meta={**cloud.meta, "classes": list(crop.classes)})
