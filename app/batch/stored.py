"""A result's cloud, read back from its folder with whatever someone has changed in it since."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.app.batch.results import CLOUD, ORGANS, SUMMARY, TILES, TRAITS, Result
from phytoscan.core import edits
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import parsing, read_json


@dataclass(frozen=True, eq=False)
class Stored:
    """A cloud, with its reconstruction's `summary` and `tiles`. `edited` names the label arrays that are someone's."""

    cloud: Cloud
    summary: dict[str, Any]
    tiles: list[dict[str, str]] = field(default_factory=list)
    edited: tuple[str, ...] = ()


def label_digests(cloud: Cloud) -> dict[str, str]:
    return edits.record_labels(replace(cloud, meta={})).meta[edits.RECORD]


def changed_labels(cloud: Cloud, result: Result) -> tuple[str, ...]:
    """The label arrays that differ from those which were written with `result`."""
    if not result.label_digests:
        return ()
    # The record in the result counts, because editors drop the one in the cloud.
    return edits.edited_labels(replace(cloud, meta={edits.RECORD: result.label_digests}))


def read_stored(folder: Path, result: Result) -> Stored:
    """The cloud as it is on disk, with its `meta` as it was before it was measured."""
    cloud = read_cloud(folder / CLOUD)
    changed = changed_labels(cloud, result)
    edited = tuple(name for name in edits.LABEL_ARRAYS if name in (*changed, *result.edited) and name in cloud.arrays())
    with parsing(folder, "result"):
        meta = read_json(folder / TRAITS).get("meta", cloud.meta) if (folder / TRAITS).exists() else cloud.meta
        tiles = read_json(folder / TILES)["tiles"] if (folder / TILES).exists() else []
    return Stored(replace(cloud, meta=meta), read_json(folder / SUMMARY), tiles, edited)


def before_tracking(stored: Stored, folder: Path) -> Stored:
    """With the numbers that the scan had by itself, where nobody has edited them.

    Leaf numbers that were found, and not given with the cloud, are left out, to be found again.
    """
    own: dict[str, Any] = {}
    if (folder / ORGANS).exists():
        with np.load(folder / ORGANS) as arrays:
            own = {name: arrays[name] for name in ("instance", "blade") if name in arrays}
    numbers = {"instance": own.get("instance"), "blade": own.get("blade", stored.cloud.blade)}
    for name, values in numbers.items():
        if name in stored.edited or (values is not None and len(values) != len(stored.cloud)):
            numbers[name] = getattr(stored.cloud, name)
    return replace(stored, cloud=replace(stored.cloud, **numbers))
