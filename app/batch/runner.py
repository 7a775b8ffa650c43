"""Keeping an output folder up to date with its scans."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from filelock import FileLock, Timeout

from phytoscan.app.batch.filing import Entry, free_key, plan_jobs
from phytoscan.app.batch.ledger import Ledger, not_redone
from phytoscan.app.batch.plan import Job, Planner, revision
from phytoscan.app.batch.publishing import Publisher
from phytoscan.app.batch.results import CLOUD, Result, file_state
from phytoscan.app.batch.sources import Scan, identify
from phytoscan.app.batch.staging import remove_leftovers
from phytoscan.app.batch.stored import changed_labels
from phytoscan.app.experiments.following import alone, follow, numbering
from phytoscan.app.experiments.matching import Matcher
from phytoscan.app.experiments.timeline import Series, find_series, visits_of
from phytoscan.app.web.report import restate_plant_report
from phytoscan.app.workers import WorkerLostError, Workers
from phytoscan.core.errors import InputError, PhytoscanError
from phytoscan.core.formats.clouds.dispatch import read_cloud

if TYPE_CHECKING:
    from phytoscan.app.batch.plant import Outcome

log = logging.getLogger(__name__)

PUBLISH_SECONDS = 30.0
PUBLISHED_A_SECOND = 50  # Large batches write their tables less often: once in a second for each so many results.
OUTDATED = "This was made with another version, model, calibration or setting than the latest run used."


def _process(job: Job) -> "Outcome":
    # Imported here, so that a run with nothing to do, or one that only hands out jobs, loads no kernels.
    from phytoscan.app.batch.plant import process

    return process(job)


class Runner:
    """Has sole use of an output folder. Make one with `open_runner`. Its methods may be called from any thread."""

    def __init__(self, planner: Planner, workers: Workers, publisher: Publisher) -> None:
        self.planner, self.workers, self.publisher = planner, workers, publisher
        self.ledger = Ledger(planner.output)
        self.processed = 0
        self._busy = threading.RLock()
        self._published = time.monotonic()

    def update(self, scans: Iterable[Path], design: Matcher | None = None) -> list[Result]:
        """Process what is missing or outdated of these captures and clouds, and write the tables and pages.

        Returns their results in the order given, with one for all the copies of a scan.
        """
        found = [identify(path) for path in scans]
        with self._busy:
            self.ledger.forget_deleted()
            described = self._describe(found, design) if design else [(scan, None) for scan in found]
            with self._publishing():
                jobs = plan_jobs(self.planner, self.ledger, described)
                edited = self._find_edited()
                todo = [job for job in jobs if job.result.key in edited or not self._keep(job)]
                if len(todo) < len(jobs):
                    log.info("%d of %d scans are up to date.", len(jobs) - len(todo), len(jobs))
                others = sorted(edited - {job.result.key for job in jobs})
                todo += [revision(self.planner.output, alone(self.ledger.results[key])) for key in others]
                try:
                    self._do(todo, announce=True)
                finally:
                    self._mark_outdated(jobs)
                self.processed += len(todo)
                self._follow_plants()
            return [self.ledger.results[job.result.key] for job in jobs if job.result.key in self.ledger.results]

    def correct(
        self,
        key: str,
        label: np.ndarray | None = None,
        instance: np.ndarray | None = None,
        blade: np.ndarray | None = None,
        soil: float | Literal["keep"] | None = "keep",
        not_edited: Sequence[str] = (),
    ) -> Result:
        """As `corrections.correct`."""
        arrays = {"label": label, "instance": instance, "blade": blade}
        labels = {name: np.asarray(values) for name, values in arrays.items() if values is not None}
        return self._revise(key, {} if soil == "keep" else {"soil": soil}, labels=labels, not_edited=tuple(not_edited))

    def drop_corrections(self, key: str) -> Result:
        return self._revise(key, {"soil": None}, drop_edits=True)

    def _revise(self, key: str, result_changes: dict[str, Any], **job_changes: Any) -> Result:
        """Measure a stored result again with these changes. If that fails, it stays, and the cause is raised."""
        with self._busy, self._publishing():
            stored = self.ledger.results.get(key)
            if stored is None or stored.status == "failed":
                raise InputError(f"{self.ledger.folder(key)}: there is no finished result here to correct")
            changed = replace(alone(stored).noting({"not_redone": ""}), **result_changes)
            result, staged = _process(revision(self.planner.output, changed, **job_changes))
            if not staged:
                raise InputError(result.message)
            self.ledger.add_staged(result)
            self.ledger.commit_staged()
            if failure := self.ledger.results[key].failure:
                raise InputError(failure)
            self._follow_plants()
        return self.ledger.results[key]

    def record_failure(self, capture: Path, plant: str, time: str, message: str) -> Result:
        """Give a failed row to a scan that never became a capture."""
        from phytoscan.app.batch.plant import fail

        with self._busy, self._publishing():
            identity = Result(free_key(self.ledger, plant, str(capture)), plant, time, str(capture), str(capture))
            job = Job(self.planner.output, identity)
            self._take(job, fail(job, message))
        return self.ledger.results[identity.key]

    def withdraw(self, capture: Path) -> None:
        """Take a scan's result out of the folder, the tables and the pages. Corrected labels stay, as a cloud."""
        with self._busy, self._publishing():
            for result in self.ledger.in_order():
                if result.capture == str(capture):
                    self.ledger.remove(result.key)
            self._follow_plants()

    def publish(self) -> None:
        with self._busy:
            self.ledger.settle(restate_plant_report)
            self.publisher.publish(self.ledger.in_order())
            self._published = time.monotonic()

    @contextmanager
    def _publishing(self) -> Iterator[None]:
        """However the block ends, the tables and pages then say what the folder holds."""
        try:
            yield
        finally:
            self.publish()

    def _describe(self, scans: Sequence[Scan], design: Matcher) -> list[Entry]:
        """Match the sheet with the scans, and bring the factors of the folder's other results up to date with it."""
        found = [(scan, design.describe(scan)) for scan in scans]
        paths, frames = {str(scan.path) for scan in scans}, {scan.frames for scan in scans}
        for result in self.ledger.in_order():
            if result.capture not in paths and result.frames not in frames:
                with suppress(InputError):
                    rows = design.describe(Scan(Path(result.capture), result.plant, result.time, result.frames))
                    if len(rows) == 1 and rows[0].plant in ("", result.plant):
                        row = (result.design or asdict(rows[0])) | {"day": rows[0].day, "factors": rows[0].factors}
                        self.ledger.amend(replace(result, design=row))
        design.report([scan for scan, rows in found if not rows])
        entries: list[Entry] = []
        for scan, rows in found:
            entries += [(scan, row) for row in rows] or [(scan, None)]
        return entries

    def _find_edited(self) -> set[str]:
        """The keys of the results whose labels someone has changed since they were written."""
        edited = set()
        for result in self.ledger.in_order():
            path = self.ledger.folder(result.key) / CLOUD
            if not result.label_digests or (state := file_state(path)) in (result.cloud_state, []):
                continue
            with suppress(OSError, PhytoscanError):
                if not changed_labels(read_cloud(path), result):
                    self.ledger.amend(replace(result, cloud_state=state))
                    continue
            edited.add(result.key)
        return edited

    def _keep(self, job: Job) -> bool:
        """Whether the job's result is there already. If so, it takes on where its scan lies and what it is part of."""
        earlier, new = self.ledger.results.get(job.result.key), job.result
        if earlier is None or not job.is_done(earlier):
            return False
        kept = replace(
            earlier, capture=new.capture, frames=new.frames, design=new.design, source_state=new.source_state
        )
        kept = replace(kept, stamps=kept.stamps | {"method": new.stamps["method"]})
        self.ledger.amend(kept.noting({"outdated": "", "not_redone": ""}))
        return True

    def _do(self, jobs: Sequence[Job], announce: bool = False) -> None:
        for done, (job, outcome) in enumerate(self.workers.map(_process, jobs), 1):
            result = self._take(job, outcome)
            if announce or result.failure:
                verdict = f"failed {result.failure}" if result.failure else f"{result.status} {result.message}"
                log.info("[%d/%d] %s: %s", done, len(jobs), Path(result.capture).name, verdict.strip())
            if time.monotonic() - self._published > max(PUBLISH_SECONDS, len(self.ledger.results) / PUBLISHED_A_SECOND):
                self.publish()

    def _take(self, job: Job, outcome: "Outcome | WorkerLostError") -> Result:
        if isinstance(outcome, WorkerLostError):
            from phytoscan.app.batch.plant import fail

            outcome = fail(job, str(outcome))
        result, earlier = outcome.result, self.ledger.results.get(job.result.key)
        if outcome.staged:
            self.ledger.add_staged(result)
        elif earlier and earlier.status != "failed":
            self.ledger.amend(not_redone(earlier, result.message))
        else:
            self.ledger.amend(result)
        return self.ledger.results[result.key]

    def _mark_outdated(self, jobs: Sequence[Job]) -> None:
        """For each rig that this run made a result of, mark the results that other choices made."""
        methods = {}
        for job in jobs:
            result = self.ledger.results.get(job.result.key)
            if result and result.is_measured and result.stamps.get("method") == job.result.stamps.get("method"):
                methods[result.made_with["rig"]] = result.stamps["method"]
        for result in self.ledger.in_order():
            if method := methods.get(result.made_with.get("rig")):
                self.ledger.amend(
                    result.noting({"outdated": "" if result.stamps.get("method") == method else OUTDATED})
                )

    def _follow_plants(self) -> None:
        """Track each plant whose series has changed, and give the scans their new numbers."""
        self.ledger.forget_deleted()
        if self.ledger.has_staged and not all(series.is_tracked for series in self._series()):
            self.publish()  # Tracking reads the files in place.
        output, plants = self.planner.output, self._series()
        in_series = {visit.result.key for series in plants for visit in series.visits}
        followed = [alone(r) for r in self.ledger.in_order() if r.series and r.key not in in_series]
        for (_, series), found in self.workers.map(follow, [(output, s) for s in plants if not s.is_tracked]):
            if isinstance(found, list):
                followed += found
            else:
                log.warning("The leaves of %s could not be followed: %s", series.plant, found)
        renumbered = []
        for result in followed:
            if numbering(result) == numbering(self.ledger.results[result.key]):
                self.ledger.amend(result)
            else:
                renumbered.append(revision(output, result, only_renumbers=True))
        self._do(renumbered)

    def _series(self) -> list[Series]:
        """The plants that have several scans."""
        return [series for series in find_series(visits_of(self.ledger.in_order()).values()) if len(series.visits) > 1]


@contextmanager
def open_runner(planner: Planner, scheduler: str | None = None, jobs: int | None = None) -> Iterator[Runner]:
    """A runner with sole use of its output folder."""
    Publisher.open(planner.output).check()
    with Workers(scheduler, jobs) as workers:
        planner.output.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(planner.output / ".lock", timeout=2).acquire()
        except Timeout:
            raise InputError(f"{planner.output}: another phytoscan run is writing to this folder") from None
        with lock:
            remove_leftovers(planner.output)
            yield Runner(planner, workers, Publisher.open(planner.output))
