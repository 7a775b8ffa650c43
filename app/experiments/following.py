"""Tracking in a batch: from the stored sketches of a plant's scans to new numbers and notices for its results."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.app.batch.results import CLOUD, ORGANS, Result, plant_folder, read_result
from phytoscan.app.experiments.timeline import Series, find_series, visits_of
from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError, PhytoscanError, describe
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import PathLike
from phytoscan.traits.tracking.checks import height_doubts, missing_leaves

_NO_DOUBTS = dict.fromkeys(("shrank", "jumped", "leaf_missing"), "")
_HEIGHT_DOUBTS = {
    "shrank": "The plant is much shorter than in the scan before. It may have wilted, or be wrongly labelled.",
    "jumped": "The plant is much taller than in the scans before and after, so it is likely wrongly labelled.",
}


def follow(task: tuple[Path, Series]) -> list[Result] | str:
    """The series' results with what tracking gives them, or why it could not be done."""
    output, series = task
    try:
        numbers, ranks = _track(output, series.shoots)
    except (PhytoscanError, OSError) as error:
        return describe(error)
    except Exception as error:  # A fault of ours must not cost the other plants their tables.
        return f"internal error: {error!r}"
    results, stamp = [visit.result for visit in series.visits], series.stamp
    heights = height_doubts([result.headline.get("height", [None])[0] for result in results])
    missing = dict(zip(ranks, missing_leaves(list(ranks.values())), strict=True))
    followed = []
    for result, doubt in zip(results, heights, strict=True):
        notices = _NO_DOUBTS | ({doubt: _HEIGHT_DOUBTS[doubt]} if doubt else {})
        if lacking := missing.get(result.key):
            names = " and ".join(f"leaf {rank}" for rank in lacking)
            notices["leaf_missing"] = f"This scan lacks {names}, which scans before and after it have."
        followed.append(replace(result, series={"stamp": stamp, **numbers.get(result.key, {})}).noting(notices))
    return followed


def alone(result: Result) -> Result:
    """A result as it is when its plant has no other scan."""
    return replace(result, series={}).noting(_NO_DOUBTS)


def numbering(result: Result) -> tuple[dict[int, int], dict[int, int]]:
    """From the scan's own numbers to those of its series, where they differ: for its leaves, and for its blades."""
    return dict(result.series.get("leaves", ())), dict(result.series.get("blades", ()))


def _track(output: Path, shoots: list[Result]) -> tuple[dict[str, dict[str, Any]], dict[str, list[int]]]:
    """By key, each scan's entry for `Result.series`, and its leaves' ranks. Numbers that someone edited stay."""
    if len(shoots) < 2:
        return {}, {}
    # Imported here, so that a run with nothing to do loads no kernels.
    from phytoscan.traits.tracking.series import track
    from phytoscan.traits.tracking.sketch import Sketch

    sketches = []
    for result in shoots:
        with np.load(plant_folder(output, result.key) / ORGANS) as arrays:
            sketches.append(Sketch(*(arrays[name] for name in Sketch._fields)))
    numbers, ranks = {}, {}
    for result, tracked in zip(shoots, track(sketches), strict=True):
        leaves = {rank: rank for rank in tracked.leaves} if "instance" in result.edited else tracked.leaves
        blades = {} if "blade" in result.edited else tracked.blades
        ranks[result.key] = list(leaves.values())
        numbers[result.key] = {
            "leaves": [[own, new] for own, new in leaves.items() if own != new],
            "blades": [[own, new] for own, new in blades.items() if own != new],
            "first_from_scan": tracked.first_from_scan.round(6).tolist(),
        }
    return numbers, ranks


def read_series(output: PathLike, plant: str) -> list[tuple[float, Cloud]]:
    """A plant's days and clouds from the results of `run`, all in the frame of its first scan.

    for day, cloud in read_series("results", "pot 7"): ...
    """
    results = sorted(filter(None, map(read_result, Path(output).glob("plants/*/"))), key=Result.order)
    for series in find_series(visits_of(results).values()):
        if series.plant == plant:
            return [(visit.day, _in_first_frame(Path(output), visit.result)) for visit in series.visits]
    raise InputError(f"{output}: no measured scan of the plant {plant!r} has a day or a time")


def _in_first_frame(output: Path, result: Result) -> Cloud:
    cloud = read_cloud(plant_folder(output, result.key) / CLOUD)
    return cloud.transformed(np.array(result.series.get("first_from_scan", np.eye(4))))
