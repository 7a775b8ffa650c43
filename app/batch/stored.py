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

_NUMBERS = ("instance", "blade")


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


def compacted(cloud: Cloud) -> Cloud:
    """For writing: only what measuring and showing the cloud need, with whole numbers in the fewest bytes."""
    labels = {name: values for name, values in cloud.arrays().items() if name in edits.LABEL_ARRAYS}
    columns = {name: _narrowed(values) for name, values in (labels | cloud.scalars).items()}
    return Cloud(cloud.xyz, colour=cloud.colour, scalars=columns, meta=cloud.meta)


def _narrowed(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "i":
        return values
    return values.astype(np.min_scalar_type(-int(np.abs(values).max(initial=0)) - 1))


def given_numbers(stored: Stored, folder: Path) -> dict[str, np.ndarray]:
    """The leaf and blade numbers that a scan came with, for `before_tracking`. Empty where it had none.

    Those that are edited now are taken over from the result in `folder`, so that the edit can be undone.
    """
    arrays, earlier = stored.cloud.arrays(), _stored_numbers(folder)
    own = {name: arrays.get(name, np.empty(0, np.int32)) for name in _NUMBERS if name not in stored.edited}
    return {name: values for name, values in earlier.items() if len(values) in (0, len(stored.cloud))} | own


def _stored_numbers(folder: Path) -> dict[str, np.ndarray]:
    if not (folder / ORGANS).exists():
        return {}
    with np.load(folder / ORGANS) as arrays:
        return {name: arrays[name] for name in _NUMBERS if name in arrays}


def before_tracking(stored: Stored, folder: Path) -> Stored:
    """With the numbers that the scan was first measured from, where nobody has edited them."""
    given: dict[str, Any] = {"instance": None, **_stored_numbers(folder)}
    numbers: dict[str, Any] = {
        name: values if values is not None and len(values) == len(stored.cloud) else None
        for name, values in given.items()
        if name not in stored.edited
    }
    return replace(stored, cloud=replace(stored.cloud, **numbers))
