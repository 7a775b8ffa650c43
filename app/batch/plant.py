"""One capture's way to a cloud, labels, traits and a report."""

import traceback
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from phytoscan.app.batch.ledger import CLOUD, TILES, TRAITS, Result, read_result, remove_leftovers, write_result
from phytoscan.app.batch.plan import Job, file_digest
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.app.learning.segment import load_model, model_path, segment
from phytoscan.app.measuring.measure import measure_cloud
from phytoscan.app.web.report import write_plant_report
from phytoscan.app.web.tiles import Tiles
from phytoscan.core.capture import read_capture
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import PANICLE_CLASSES, SHOOT_CLASSES
from phytoscan.core.errors import InputError, PhytoscanError, describe
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.formats.files import read_json, write_json
from phytoscan.core.stopwatch import Stopwatch
from phytoscan.segmentation.model import Model
from phytoscan.traits.rows import TraitRow
from phytoscan.traits.shoots.organs import Architecture

SUMMARY = "cloud.json"
# A pot with a stick, or a bare holder, still gives a cloud. It holds a plant if it has leaves or grain.
LIVING = {"tomato": SHOOT_CLASSES.index("other"), "rice": PANICLE_CLASSES.index("panicle")}
MIN_LIVING_POINTS = 20


def process(job: Job) -> Result:
    """Do what is missing or outdated for one capture. Whatever goes wrong with the plant becomes its status."""
    if not job.stamps:
        return fail(job, job.result.message)
    try:
        return _process(job)
    except (PhytoscanError, OSError, MemoryError) as error:
        return fail(job, describe(error))
    except Exception as error:  # A fault of ours must not cost the other 499 plants their night.
        return fail(job, f"internal error: {error!r}", traceback.format_exc())


def fail(job: Job, message: str, details: str | None = None) -> Result:
    """Record a failure, as far as the disk allows. A cloud that was finished is kept for the next try."""
    earlier = read_result(job.folder)
    stamps = {"cloud": earlier.stamps["cloud"]} if earlier and "cloud" in earlier.stamps else {}
    made_with = job.result.made_with | ({"traceback": details} if details else {})
    result = replace(job.result, status="failed", message=message, stamps=stamps, made_with=made_with)
    with suppress(OSError):
        write_result(job.output, result)
        write_plant_report(job.folder, result)
    return result


def _process(job: Job) -> Result:
    watch = Stopwatch()
    remove_leftovers(job.folder)
    with watch("cloud"):
        cloud, summary, tiles = _stored_cloud(job) or _new_cloud(job)
    rows: list[TraitRow] = []
    try:
        if "empty" not in summary["flags"] and len(cloud):
            with watch("labels"):
                cloud = segment(cloud, _model(job.model, job.result.made_with["model_sha256"]), leaves=False)
        if np.count_nonzero(cloud.label == LIVING[job.kind]) >= MIN_LIVING_POINTS:
            with watch("traits"):
                measured = measure_cloud(cloud, job.kind, job.result.plant, job.soil)
            rows = measured.rows
            if isinstance(measured.organs, Architecture):
                cloud = replace(cloud, instance=measured.organs.instance)
    finally:
        # A cloud that cannot be labelled is still worth having.
        with watch("write"):
            write_cloud(job.folder / CLOUD, cloud)
        _record_cloud_only(job)
    result = _judge(job, cloud, summary, rows)
    with watch("report"):
        write_json(job.folder / TRAITS, {"rows": rows})
        write_plant_report(job.folder, result, cloud, summary, rows, tiles)
    result = replace(result, seconds=watch.seconds)
    write_result(job.output, result)
    return result


def _record_cloud_only(job: Job) -> None:
    """Vouch for the cloud on disk, and for nothing that was made from it."""
    write_result(job.output, replace(job.result, stamps={"cloud": job.stamps["cloud"]}))


def _stored_cloud(job: Job) -> tuple[Cloud, dict[str, Any], list[dict[str, str]]] | None:
    earlier = read_result(job.folder)
    if earlier and earlier.stamps.get("cloud") == job.stamps["cloud"]:
        with suppress(OSError, InputError):
            cloud = replace(read_cloud(job.folder / CLOUD), label=None, instance=None, confidence=None)
            stored = cloud, read_json(job.folder / SUMMARY), read_json(job.folder / TILES)["tiles"]
            _record_cloud_only(job)
            return stored
    return None


def _new_cloud(job: Job) -> tuple[Cloud, dict[str, Any], list[dict[str, str]]]:
    # The record is withdrawn before any file changes, so that a kill cannot leave it vouching for other files.
    write_result(job.output, job.result)
    (job.folder / CLOUD).unlink(missing_ok=True)
    capture = read_capture(job.result.capture)
    tiles = Tiles(capture)
    made = reconstruct(capture, calibration=job.calibration, on_view=tiles.add, **job.settings)
    pictures = tiles.finish(made.summary)
    write_json(job.folder / SUMMARY, made.summary)
    write_json(job.folder / TILES, {"tiles": pictures})
    return made.cloud, made.summary, pictures


@lru_cache(4)
def _model(name: str, sha256: str) -> Model:
    if file_digest(model_path(name)) != sha256:
        raise InputError(f"{name}: this model changed during the run, or differs on this worker")
    return load_model(name)


def _judge(job: Job, cloud: Cloud, summary: dict[str, Any], rows: list[TraitRow]) -> Result:
    """A plant is flagged for its cloud's flags, for a whole-plant trait with no value, or for having no leaves."""
    result = replace(job.result, points=len(cloud), stamps=job.stamps)
    if not rows:
        notes = ["The cloud holds no leaves and no grain."] if len(cloud) else summary.get("notes", ())
        return replace(result, status="empty", message=" ".join(notes))
    whole = [row for row in rows if row.rank is None]
    doubts = {flag for row in whole if row.value is None for flag in row.flag.split(";")}
    doubts |= {"no_leaves" for row in whole if row.trait == "leaf_count" and row.value == 0}
    flags = [*summary["flags"], *sorted(doubts - {flag.partition(":")[0] for flag in summary["flags"]})]
    headline = {row.trait: [row.value, row.unit, row.flag] for row in whole if row.value is not None}
    return replace(result, status="flagged" if flags else "ok", message="; ".join(flags), headline=headline)
