"""Many captures to one table of traits."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike as OsPath
from pathlib import Path

from filelock import FileLock, Timeout

from phytoscan.app.batch.ledger import REPORT, Ledger, Result, remove_leftovers, write_result, write_tables
from phytoscan.app.batch.plan import Job, Planner, find_captures
from phytoscan.app.web.report import write_batch_report
from phytoscan.app.workers import Workers
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike
from phytoscan.reconstruction.carving.settings import BoothSettings

log = logging.getLogger(__name__)

MAX_CAPTURES = 100_000
PUBLISH_SECONDS = 30.0
WATCH_SECONDS = 1.0


@dataclass(frozen=True)
class Batch:
    """The `results` of the captures that a run was given, how many of them it had to work on, and its `report`."""

    results: list[Result]
    processed: int
    report: Path

    @property
    def failed(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed"]


def _process(job: Job) -> Result:
    # Imported here, so that a run with nothing to do, or one that only hands out jobs, loads no kernels.
    from phytoscan.app.batch.plant import process

    return process(job)


class Runner:
    """Keeps an output folder up to date with the captures that it is given. Make one with `open_runner`."""

    def __init__(self, planner: Planner, workers: Workers) -> None:
        self.planner, self.workers, self.ledger = planner, workers, Ledger(planner.output)
        self.processed = 0

    def update(self, captures: Iterable[Path]) -> list[Result]:
        """Process what is missing or outdated, and write the tables and the report. Results are in no fixed order."""
        jobs = {job.result.key: job for job in map(self.planner.plan, captures)}
        todo = [job for job in jobs.values() if not self._keep(job)]
        if len(todo) < len(jobs):
            log.info("%d of %d captures are up to date.", len(jobs) - len(todo), len(jobs))
        published = time.monotonic()
        try:
            for done, (job, result) in enumerate(self.workers.map(_process, todo), 1):
                if not isinstance(result, Result):
                    from phytoscan.app.batch.plant import fail

                    result = fail(job, str(result))
                self.ledger.add(result)
                self.processed += 1
                log.info("[%d/%d] %s: %s", done, len(todo), result.plant, f"{result.status} {result.message}".strip())
                if time.monotonic() - published > max(PUBLISH_SECONDS, len(self.ledger.current) / 50):
                    self._publish()
                    published = time.monotonic()
            self.ledger.drop_replaced()
        finally:
            self._publish()
        return [self.ledger.current[key] for key in jobs]

    def _keep(self, job: Job) -> bool:
        earlier = self.ledger.current.get(job.result.key) or self.ledger.earlier.get(job.result.key)
        if earlier is None or not job.is_done(earlier):
            return False
        if earlier.capture != job.result.capture:
            earlier = replace(earlier, capture=job.result.capture)
            write_result(job.output, earlier)
        self.ledger.add(earlier)
        return True

    def _publish(self) -> None:
        results = self.ledger.results()
        write_tables(self.planner.output, results)
        write_batch_report(self.planner.output, results)


@contextmanager
def open_runner(planner: Planner, scheduler: str | None = None, jobs: int | None = None) -> Iterator[Runner]:
    """A runner with sole use of its output folder."""
    with Workers(scheduler, jobs) as workers:
        planner.output.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(planner.output / ".lock", timeout=2).acquire()
        except Timeout:
            raise InputError(f"{planner.output}: another phytoscan run is writing to this folder") from None
        with lock:
            remove_leftovers(planner.output)
            yield Runner(planner, workers)


def run(
    captures: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    model: PathLike | None = None,
    kind: str | None = None,
    voxel: float | None = None,
    bounds: Sequence[float] | None = None,
    strict: bool = False,
    thresholds: Sequence[int] | None = None,
    refine: bool = True,
    calibration: PathLike | None = None,
    soil: float | None = None,
    scheduler: str | None = None,
    jobs: int | None = None,
    watch: bool | threading.Event = False,
) -> Batch:
    """Reconstruct, label and measure `captures`, or folders of them, into `output`. Only missing work is done.

    `kind` defaults to the model's, and else to tomato for the booth and rice for the turntable; `model` defaults to
    the one that comes with that kind. `voxel` to `calibration` are as in `reconstruct`, `soil` as in `measure`, and
    `scheduler` and `jobs` as in `Workers`. With `watch`, new captures are taken up as they appear, until Ctrl-C or
    until that event is set.
    """
    sources = [Path(source).resolve() for source in ([captures] if isinstance(captures, str | OsPath) else captures)]
    folder = Path(output).resolve()
    found = list(find_captures(sources, folder, whole_only=bool(watch)))
    if len(found) > MAX_CAPTURES:
        raise InputError(f"{len(found):,} captures were found; one run takes at most {MAX_CAPTURES:,}")
    if not watch and not any(source.exists() for source in sources):
        raise InputError(f"{sources[0]}: no such capture or folder" if sources else "no captures were given")
    box = None if bounds is None else tuple(bounds)
    limits = None if thresholds is None else tuple(thresholds)
    settings = BoothSettings(voxel, box, strict, limits, refine)
    with open_runner(Planner(folder, model, kind, settings, calibration, soil), scheduler, jobs) as runner:
        runner.update(found)
        if watch:
            _watch(runner, sources, set(found), threading.Event() if watch is True else watch)
        results = sorted(runner.ledger.current.values(), key=Result.order)
        return Batch(results, runner.processed, Path(output) / REPORT)


def _watch(runner: Runner, sources: list[Path], seen: set[Path], stop: threading.Event) -> None:
    log.info("Watching for new captures. Ctrl-C ends the run.")
    # A capture that another program is still copying in fails at first, so a failed one is tried again if it changes.
    tried: dict[Path, object] = {Path(r.capture): None for r in runner.ledger.current.values() if r.status == "failed"}
    try:
        while not stop.wait(WATCH_SECONDS):
            present = set(find_captures(sources, runner.planner.output, whole_only=True))
            seen &= present
            states = {folder: _contents(folder) for folder in present if folder not in seen or folder in tried}
            if new := sorted(folder for folder in states if tried.get(folder) != states[folder] or folder not in seen):
                failed = {Path(result.capture) for result in runner.update(new) if result.status == "failed"}
                seen.update(new)
                tried = {f: s for f, s in tried.items() if f not in new} | {f: states[f] for f in failed if f in states}
    except KeyboardInterrupt:
        log.info("Stopped watching.")


def _contents(folder: Path) -> list[tuple[str, int, int]]:
    """What tells that a folder's files have changed."""
    try:
        return sorted((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in folder.iterdir())
    except FileNotFoundError:
        return []
