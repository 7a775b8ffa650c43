"""One scan's way to a cloud, labels, traits and a page. All of it is staged, and nothing in place is touched."""

import shutil
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from phytoscan.app.batch import staging
from phytoscan.app.batch.labelling import Labelled, carry_labels, differs_from_its_model, flagged, label
from phytoscan.app.batch.plan import Job
from phytoscan.app.batch.results import (
    CLOUD,
    MTG,
    ORGANS,
    RECORD,
    REPORT,
    SUMMARY,
    TILES,
    TRAITS,
    Result,
    digest,
    file_digest,
    file_state,
    read_result,
)
from phytoscan.app.batch.stored import Stored, before_tracking, compacted, given_numbers, label_digests, read_stored
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.app.experiments.following import numbering
from phytoscan.app.experiments.mtg import write_mtg
from phytoscan.app.learning.segment import model_path
from phytoscan.app.web.report import restate_plant_report, write_plant_report
from phytoscan.app.web.tiles import Tiles
from phytoscan.core import edits
from phytoscan.core.capture import read_capture
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import SOIL, find_crop
from phytoscan.core.errors import InputError, PhytoscanError, describe, naming
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.formats.files import write_json
from phytoscan.core.spatial.sampling import principal_axes, subsample
from phytoscan.core.stopwatch import Stopwatch
from phytoscan.traits.flags import explain_flag
from phytoscan.traits.measurement import Measurement, measure_cloud
from phytoscan.traits.shoots.organs import ShootOrgans
from phytoscan.traits.tracking.numbering import renumber, with_numbers
from phytoscan.traits.tracking.sketch import sketch_plant

# A pot with a stick, or a bare holder, still gives a cloud. It holds a plant if this many points are leaf or grain.
MIN_LIVING_POINTS = 20
# A stick is this many mm long at least, and nearly all of its points lie within this many of its axis. A seedling
# that is as narrow is shorter. So many points are enough to tell.
SHORTEST_STICK, STICK_REACH, STICK_SAMPLE = 150.0, 8.0, 5_000
# Copying a folder can leave its files' times this many seconds apart.
COPYING_SECONDS = 2.0


class Outcome(NamedTuple):
    """If `result` is not `staged`, it failed and nothing was written."""

    result: Result
    staged: bool


def process(job: Job) -> Outcome:
    """Do what is missing or outdated for one scan. Whatever goes wrong with the plant becomes its status."""
    if not job.result.stamps:
        return fail(job, job.result.message)
    work = _Work(job)
    try:
        return Outcome(work.run(), staged=True)
    except (PhytoscanError, OSError, MemoryError) as error:
        return fail(job, describe(error), work.unlabelled)
    except Exception as error:  # A fault of ours must not cost the other 499 plants their night.
        return fail(job, f"internal error: {error!r}", work.unlabelled, traceback.format_exc())


def fail(job: Job, message: str, made: Stored | None = None, details: str | None = None) -> Outcome:
    """Stage a failure, unless there is a finished result to keep. A cloud that was `made` is kept for the next try."""
    made_with = job.result.made_with | ({"traceback": details} if details else {})
    result = replace(job.result, status="failed", message=message, stamps={}, made_with=made_with)
    earlier = read_result(job.folder)
    with suppress(OSError, PhytoscanError):
        staging.discard(job.folder)
        if earlier and earlier.status != "failed":
            return Outcome(result, staged=False)
        stage = staging.begin(job.folder)
        if earlier is None and (job.folder / CLOUD).exists():
            staging.keep_cloud(job.folder)
        if made and not job.is_of_cloud:
            _write_reconstruction(stage, made)
            write_cloud(stage / CLOUD, made.cloud)
            result = replace(result, stamps={"cloud": job.result.stamps["cloud"]})
        write_plant_report(stage, result)
        return Outcome(staging.finish(job.folder, result), staged=True)
    return Outcome(result, staged=False)


def _measure(job: Job, stored: Stored, kind: str) -> Measurement:
    """Measure a labelled cloud under its own numbers. One with no leaves or grain gets no rows."""
    cloud, result, anatomy = stored.cloud, job.result, find_crop(kind).anatomy
    # Under another anatomy's classes the cloud goes on, to be refused with the cause.
    has_own_classes = tuple(cloud.meta.get("classes", anatomy.classes)) == anatomy.classes
    living = np.count_nonzero(cloud.label == anatomy.classes.index(anatomy.living))
    if cloud.label is None or (has_own_classes and living < MIN_LIVING_POINTS):
        return Measurement(cloud, None, [])
    if anatomy.has_soil and has_own_classes and not stored.edited and _is_bare_stick(cloud):
        return Measurement(cloud, None, [])
    if stored.edited:
        cloud = _with_record(cloud, stored.edited)
    if result.soil is not None:
        cloud = flagged(cloud, "edited")
    soil = result.made_with.get("soil") if result.soil is None else result.soil
    keep_ranks = bool(stored.edited) and cloud.instance is not None
    return measure_cloud(cloud, kind, result.plant, soil if anatomy.has_soil else None, keep_ranks=keep_ranks)


def _is_bare_stick(cloud: Cloud) -> bool:
    """Whether all that stands in the pot is one long straight rod, which a model may take for a shoot."""
    label = np.asarray(cloud.label)
    above = cloud.xyz[label > SOIL]
    if not (label == SOIL).any() or len(above) < MIN_LIVING_POINTS or np.ptp(above[:, 2]) < SHORTEST_STICK:
        return False
    above = above[subsample(above, STICK_SAMPLE)]
    centre, _, axes = principal_axes(above)
    return bool(np.quantile(np.linalg.norm(np.cross(above - centre, axes[0]), axis=1), 0.95) < STICK_REACH)


class _Work:
    """The stages of one job. `unlabelled` is its cloud, from the moment that there is one."""

    def __init__(self, job: Job) -> None:
        self.job, self.earlier, self.watch = job, read_result(job.folder), Stopwatch()
        self.unlabelled: Stored | None = None

    def run(self) -> Result:
        job = self.job
        self.stage = staging.begin(job.folder)
        if self.earlier and job.only_renumbers and self._differs_only_in_blades(self.earlier):
            return self._renumber_blades(self.earlier)
        stored, labelled = self._labelled_cloud()
        with self.watch("traits"), naming(job.result.capture):
            measured = _measure(job, stored, labelled.kind)
        result = self._judge(stored, labelled, measured)
        with self.watch("write"):
            if isinstance(measured.organs, ShootOrgans):
                result = replace(result, stamps=result.stamps | {"organs": self._write_organs(stored, measured)})
                measured = renumber(measured, *numbering(result))
            if isinstance(measured.organs, ShootOrgans):
                write_mtg(self.stage / MTG, measured.organs, measured.rows)
            cloud = _as_written(measured.cloud, stored, result)
            _write_cloud(self.stage, cloud, result)
            write_json(self.stage / TRAITS, {"rows": measured.rows, "meta": stored.cloud.meta})
        with self.watch("report"):
            write_plant_report(self.stage, result, cloud, stored.summary, measured.rows, stored.tiles, measured.organs)
        seconds = job.result.seconds or self.watch.seconds
        return staging.finish(job.folder, replace(result, label_digests=label_digests(cloud), seconds=seconds))

    def _differs_only_in_blades(self, earlier: Result) -> bool:
        is_untouched = file_state(self.job.folder / CLOUD) == earlier.cloud_state
        return is_untouched and numbering(earlier)[0] == numbering(self.job.result)[0]

    def _renumber_blades(self, earlier: Result) -> Result:
        """No trait depends on a blade's number, so the plant need not be measured again."""
        result, cloud = self.job.result, read_cloud(self.job.folder / CLOUD)
        own = with_numbers(np.asarray(cloud.blade), {new: own for own, new in numbering(earlier)[1].items()})
        cloud = _with_record(replace(cloud, blade=with_numbers(own, numbering(result)[1])), tuple(result.edited))
        _write_cloud(self.stage, cloud, result)
        if result.notices != earlier.notices:
            shutil.copyfile(self.job.folder / REPORT, self.stage / REPORT)
            restate_plant_report(self.stage, result)
        return staging.finish(self.job.folder, replace(result, label_digests=label_digests(cloud)))

    def _labelled_cloud(self) -> tuple[Stored, Labelled]:
        """Reuse what is stored as far as it is current, and never replace labels that someone has corrected."""
        job, earlier = self.job, self.earlier
        with self.watch("cloud"):
            old = self._read_earlier()
            is_corrected = bool(old and old.edited) and not job.drop_edits
            is_rebuilt = bool(earlier and earlier.made_with.get("compact")) and not job.result.made_with.get("compact")
            keeps_labels = is_corrected or (job.shares_stage(earlier, "labels") and not (job.drop_edits or is_rebuilt))
            keeps_labels = keeps_labels and old is not None and old.cloud.label is not None
            stored = old if old and self._can_reuse(keeps_labels) else self._new_cloud()
        if old and earlier and keeps_labels:
            # A cloud that is only read with other units or another axis has the same points in the same order.
            is_same_file = (
                job.is_of_cloud and earlier.made_with["capture_sha256"] == job.result.made_with["capture_sha256"]
            )
            cloud = old.cloud if stored is old else carry_labels(old.cloud, stored.cloud, is_same_file)
            if is_corrected and (cloud is None or not np.array_equal(cloud.xyz, old.cloud.xyz)):
                kept = staging.keep_cloud(job.folder)
                if cloud is None:
                    stored = replace(stored, cloud=flagged(stored.cloud, f"edits_dropped:{kept}"))
            if cloud is not None:
                labelled = Labelled(cloud, job.kind or earlier.made_with["kind"], earlier.made_with.get("model"))
                return replace(stored, cloud=cloud, edited=old.edited), labelled
        self.unlabelled = stored = replace(stored, edited=())
        if not len(stored.cloud) or "empty" in stored.summary["flags"]:
            return stored, Labelled(stored.cloud, job.kind or "plant", None)
        with self.watch("labels"), naming(job.result.capture):
            labelled = label(job, stored.cloud)
        return replace(stored, cloud=labelled.cloud), labelled

    def _can_reuse(self, keeps_labels: bool) -> bool:
        job, earlier = self.job, self.earlier
        if earlier is None or not job.shares_stage(earlier, "cloud"):
            return False
        if earlier.made_with.get("compact"):
            # Such a cloud lacks the colours that a model reads.
            return keeps_labels and bool(job.result.made_with.get("compact"))
        # A cloud's file may bring labels of its own.
        return keeps_labels or not job.is_of_cloud

    def _read_earlier(self) -> Stored | None:
        """The stored cloud. If it may hold work that cannot be taken up, a copy of it is kept."""
        job, earlier, folder = self.job, self.earlier, self.job.folder
        if not (folder / CLOUD).exists():
            return None
        try:
            if earlier is None:
                raise InputError(f"{folder / RECORD}: it is missing or damaged")
            stored = read_stored(folder, earlier)
        except (PhytoscanError, OSError):
            staging.keep_cloud(folder)
            return None
        if earlier.is_measured and not earlier.label_digests:
            age = (folder / CLOUD).stat().st_mtime - (folder / RECORD).stat().st_mtime
            if differs_from_its_model(stored.cloud, earlier):
                stored = replace(stored, edited=("label",))
            elif age > COPYING_SECONDS:
                staging.keep_cloud(folder)
        cloud = replace(stored.cloud, **job.labels)
        changed = [name for name in job.labels if not np.array_equal(job.labels[name], getattr(stored.cloud, name))]
        edited = tuple(name for name in edits.LABEL_ARRAYS if name in {*stored.edited, *changed} - {*job.not_edited})
        return before_tracking(replace(stored, cloud=cloud, edited=edited), folder)

    def _new_cloud(self) -> Stored:
        job, source = self.job, Path(self.job.result.capture)
        if job.is_of_cloud:
            sha256 = job.result.made_with["capture_sha256"] or file_digest(source)
            cloud = read_cloud(source, **job.options)
            made_with = job.result.made_with | {"capture_sha256": sha256}
            self.job = replace(job, result=replace(job.result, made_with=made_with))
            made = Stored(cloud, {"points": len(cloud), "flags": list(cloud.meta.get("flags", ())), "notes": []})
        else:
            capture = read_capture(source)
            tiles = Tiles(capture)
            new = reconstruct(capture, on_view=tiles.add, **job.options)
            made = Stored(new.cloud, new.summary, tiles.finish(new.summary))
            if (not len(made.cloud) or "empty" in made.summary["flags"]) and self.earlier and self.earlier.is_measured:
                raise InputError(" ".join([f"{source}: these settings find no plant.", *made.summary["notes"]]))
        _write_reconstruction(self.stage, made)
        return made

    def _write_organs(self, stored: Stored, measured: Measurement) -> str:
        """Save what tracking needs, and the numbers that the scan was measured from. Returns a fingerprint of them."""
        arrays: dict[str, Any] = sketch_plant(measured.cloud)._asdict() | given_numbers(stored, self.job.folder)
        np.savez_compressed(self.stage / ORGANS, **arrays)
        return digest(label_digests(measured.cloud), self.job.result.stamps["cloud"], stored.edited)

    def _judge(self, stored: Stored, labelled: Labelled, measured: Measurement) -> Result:
        job, model = self.job, labelled.model
        sha256 = job.models.get(model or "") or job.result.made_with.get("model_sha256")
        if model and (job.drop_edits or not sha256):
            sha256 = file_digest(model_path(model))
        result = replace(
            job.result,
            points=len(stored.cloud),
            stamps={stage: stamp for stage, stamp in job.result.stamps.items() if stage != "organs"},
            made_with=job.result.made_with | {"kind": labelled.kind, "model": model, "model_sha256": sha256},
            edited=[*stored.edited, *(["soil"] if job.result.soil is not None else [])],
            files=[name for name in (SUMMARY, TILES) if (job.folder / name).exists()],
            notices={},
        )
        if not measured.rows:
            notes = ["The cloud holds no leaves and no grain."] if len(stored.cloud) else stored.summary["notes"]
            return replace(result, status="empty", message=" ".join(notes) or "The cloud has no points.", headline={})
        flags = _status_flags([*stored.summary["flags"], *stored.cloud.meta.get("flags", ())], measured)
        whole = [row for row in measured.rows if row.rank is None and row.value is not None]
        form = stored.cloud.meta.get("form") or getattr(measured.organs, "form", None) or find_crop(labelled.kind).form
        return replace(
            result,
            status="flagged" if flags else "ok",
            message="; ".join(flags),
            headline={row.trait: [row.value, row.unit, row.flag] for row in whole},
            form=form or "",
        ).noting(job.result.notices)


def _status_flags(of_cloud: list[str], measured: Measurement) -> list[str]:
    """The cloud's flags, with their details, and then the measurement's."""
    codes = {flag.partition(":")[0] for flag in of_cloud}
    flags = dict.fromkeys([*of_cloud, *(flag for flag in measured.flags if flag not in codes)])
    return [flag for flag in flags if flag.startswith("left_out") or explain_flag(flag).severity != "note"]


def _write_cloud(stage: Path, cloud: Cloud, result: Result) -> None:
    write_cloud(stage / CLOUD, compacted(cloud) if result.made_with.get("compact") else cloud)


def _write_reconstruction(stage: Path, made: Stored) -> None:
    write_json(stage / SUMMARY, made.summary)
    write_json(stage / TILES, {"tiles": made.tiles})


def _as_written(cloud: Cloud, stored: Stored, result: Result) -> Cloud:
    """The cloud for the result's folder: it tells `traits` its plant, its soil, and which labels are someone's."""
    meta = cloud.meta | {"plant": result.plant, "flags": stored.cloud.meta.get("flags", [])}
    meta |= {"time": result.time} if result.time else {}
    meta |= {} if result.soil is None else {"soil": result.soil}
    return _with_record(replace(cloud, meta=meta), stored.edited)


def _with_record(cloud: Cloud, edited: tuple[str, ...]) -> Cloud:
    """The cloud with every label array recorded as phytoscan's, but for the `edited` ones."""
    record = {name: value for name, value in label_digests(cloud).items() if name not in edited}
    return replace(cloud, meta=cloud.meta | {edits.RECORD: record})
