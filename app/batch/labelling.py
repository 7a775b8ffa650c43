"""Where a scan's labels come from: its own file, a model, or someone's corrections to an earlier cloud."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from phytoscan.app.batch.plan import Job, is_only_numbered, widest_kind
from phytoscan.app.batch.results import Result, file_digest
from phytoscan.app.learning.segment import load_model, model_path, segment
from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import PANICLE, SHOOT, Anatomy, find_crop
from phytoscan.core.errors import InputError, PhytoscanError
from phytoscan.core.rigs import find_rig
from phytoscan.core.spatial.sampling import search_tree, spacing, subsample
from phytoscan.segmentation.datasets.roles import anatomy_for, with_standard_classes
from phytoscan.segmentation.model import Model, segment_cloud

# Bare numbers in a file may be classes or organs. They count as classes if their leaves or grain overlap the model's
# by this IoU, which one blade among three or more does not reach.
MIN_AGREEMENT = 0.55
# Corrections pass to a new cloud if this share of each cloud lies within so many point spacings of the other.
MIN_OVERLAP, OVERLAP_SPACINGS = 0.9, 3.0
OVERLAP_SAMPLE = 5_000  # Points enough to judge that share.
# Below this confidence, two builds of one network may give a point different classes.
SURE = 0.7


@dataclass(frozen=True, eq=False)
class Labelled:
    """A cloud with labels, the `kind` to measure it as, and the `model` that gave them: None for the file's own."""

    cloud: Cloud
    kind: str
    model: str | None


def label(job: Job, cloud: Cloud) -> Labelled:
    """A cloud keeps the labels that it comes with, unless a model was named."""
    has_labels = job.is_of_cloud and not job.model and cloud.label is not None and (cloud.label != UNLABELLED).any()
    if has_labels and (anatomy := _stated_anatomy(cloud)):
        return _own_labels(job, with_standard_classes(cloud), anatomy)
    labelled = _label_with_model(job, cloud)
    if has_labels:
        anatomy = find_crop(labelled.kind).anatomy
        if _agrees(cloud, labelled.cloud, anatomy):
            return _own_labels(job, replace(cloud, meta=cloud.meta | {"classes": list(anatomy.classes)}), anatomy)
        return replace(labelled, cloud=flagged(labelled.cloud, "relabelled"))
    return labelled


def flagged(cloud: Cloud, flag: str) -> Cloud:
    return replace(cloud, meta=cloud.meta | {"flags": [*cloud.meta.get("flags", ()), flag]})


def _stated_anatomy(cloud: Cloud) -> Anatomy | None:
    """The anatomy whose classes a cloud records. One that numbers its leaves apart from its classes is a shoot."""
    if classes := cloud.meta.get("classes"):
        return anatomy_for(classes, cloud.meta.get("roles") or {})
    has_organs = any(numbers is not None and numbers.max() > 0 for numbers in (cloud.blade, cloud.instance))
    is_in_range = SHOOT.classes.index("stemwork") <= np.asarray(cloud.label).max() < len(SHOOT.classes)
    return SHOOT if has_organs and is_in_range else None


def _own_labels(job: Job, cloud: Cloud, anatomy: Anatomy) -> Labelled:
    return Labelled(cloud, job.kind or widest_kind(anatomy), None)


def _agrees(given: Cloud, found: Cloud, anatomy: Anatomy) -> bool:
    if np.asarray(given.label).max() >= len(anatomy.classes):
        return False
    living = anatomy.classes.index(anatomy.living)
    ours, theirs = found.label == living, given.label == living
    return bool(np.count_nonzero(ours & theirs) > MIN_AGREEMENT * np.count_nonzero(ours | theirs))


def _label_with_model(job: Job, cloud: Cloud) -> Labelled:
    """The model for shoots also tells the growth form, so it looks at every cloud first."""
    name = job.model or SHOOT.model
    labelled = _segment(job, cloud, name)
    kind = job.kind or widest_kind(_recognised_anatomy(job, labelled))
    anatomy = find_crop(kind).anatomy
    if not job.model and anatomy.model != name:
        form = {key: value for key, value in labelled.meta.items() if key == "form"}
        name, labelled = anatomy.model, _segment(job, cloud, anatomy.model)
        labelled = replace(labelled, meta=labelled.meta | form)
    return Labelled(labelled, kind, name)


def _recognised_anatomy(job: Job, labelled: Cloud) -> Anatomy:
    if form := labelled.meta.get("form"):
        return PANICLE if form == "panicle" else SHOOT
    return SHOOT if job.is_of_cloud else find_crop(find_rig(job.result.made_with["rig"]).usual_crop).anatomy


def _segment(job: Job, cloud: Cloud, name: str) -> Cloud:
    model = _model(name, job.models.get(name) or file_digest(model_path(name)))
    labelled = segment(cloud, model, leaves=False, standard=not is_only_numbered(model))
    if is_only_numbered(model) and job.kind:
        return replace(labelled, meta=labelled.meta | {"classes": list(find_crop(job.kind).classes)})
    return labelled


@lru_cache(4)
def _model(name: str, sha256: str) -> Model:
    if file_digest(model_path(name)) != sha256:
        raise InputError(f"{name}: this model changed during the run, or differs on this worker")
    return load_model(name)


def carry_labels(corrected: Cloud, cloud: Cloud, same_order: bool = False) -> Cloud | None:
    """`cloud` with the labels of the nearest corrected points. None if the two do not show the plant in one place."""
    if not len(cloud) or not len(corrected):
        return None
    nearest: np.ndarray | slice = slice(None)
    if not (same_order and len(corrected) == len(cloud)) and not np.array_equal(corrected.xyz, cloud.xyz):
        distance, nearest = search_tree(corrected.xyz).query(cloud.xyz)
        back = search_tree(cloud.xyz).query(corrected.xyz[subsample(corrected.xyz, OVERLAP_SAMPLE)])[0]
        reach = OVERLAP_SPACINGS * max(spacing(corrected.xyz), spacing(cloud.xyz))
        if min(np.mean(distance <= reach), np.mean(back <= reach)) < MIN_OVERLAP:
            return None
    labels: dict[str, Any] = {
        name: None if (values := getattr(corrected, name)) is None else values[nearest]
        for name in ("label", "instance", "blade", "confidence")
    }
    meta = {key: value for key, value in corrected.meta.items() if key in ("classes", "form")}
    scalars = {name: values[nearest] for name, values in corrected.scalars.items()} | cloud.scalars
    return replace(cloud, **labels, scalars=scalars, meta=cloud.meta | meta)


def differs_from_its_model(cloud: Cloud, result: Result) -> bool:
    """Whether someone changed the classes of a result from before phytoscan kept a record of them."""
    try:
        found = segment_cloud(cloud, _model(result.made_with["model"], result.made_with["model_sha256"]))
    except (KeyError, PhytoscanError):
        return False
    return bool(((found.label != cloud.label) & (np.asarray(found.confidence) > SURE)).any())
