"""Telling the labels that phytoscan gave a cloud from labels that someone has changed since."""

import hashlib
from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import UNLABELLED, Cloud

LABEL_ARRAYS = ("label", "instance", "blade")

# The key of `Cloud.meta` that holds a digest of each array as phytoscan made it.
RECORD = "label_digests"


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.astype("<i4", copy=False).data).hexdigest()[:16]


def record_labels(cloud: Cloud, *names: str) -> Cloud:
    """The cloud with a record that phytoscan made its arrays `names`, which are all of `LABEL_ARRAYS` if left out.

    The record travels in `meta`, so that any later change shows, whichever program makes it. Never record an array
    that holds someone's corrections.
    """
    names = names or LABEL_ARRAYS
    kept = {name: digest for name, digest in cloud.meta.get(RECORD, {}).items() if name not in names}
    made = {name: _digest(values) for name, values in cloud.arrays().items() if name in names}
    return replace(cloud, meta={**cloud.meta, RECORD: kept | made})


def has_record(cloud: Cloud) -> bool:
    """Whether `record_labels` was ever called on this cloud, or on one that it was made from."""
    return RECORD in cloud.meta


def edited_labels(cloud: Cloud) -> tuple[str, ...]:
    """Which of `LABEL_ARRAYS` hold values that phytoscan is not known to have given them.

    With no record, as in someone's own labelled cloud, that is every array that holds anything.
    """
    record = cloud.meta.get(RECORD, {})
    return tuple(
        name
        for name, values in cloud.arrays().items()
        if name in LABEL_ARRAYS and (values != UNLABELLED).any() and record.get(name) != _digest(values)
    )
