"""`run`: from captures, clouds and a design sheet to the tables and pages of an experiment."""

import logging
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike as OsPath
from pathlib import Path
from typing import Any

from phytoscan.app.batch.plan import Planner
from phytoscan.app.batch.publishing import Publisher
from phytoscan.app.batch.results import REPORT, Result, file_state
from phytoscan.app.batch.runner import Runner, open_runner
from phytoscan.app.batch.sources import find_scans
from phytoscan.app.experiments.design import Design, read_design
from phytoscan.app.experiments.matching import Matcher
from phytoscan.core.errors import InputError, describe
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.tables import column_key

log = logging.getLogger(__name__)

MAX_SCANS = 100_000
WATCH_SECONDS = 1.0


@dataclass(frozen=True)
class Batch:
    """The `results` of the scans that a run was given, how many of them it had to work on, and its `report`."""

    results: list[Result]
    processed: int
    report: Path

    @property
    def failed(self) -> list[Result]:
        """Those that could not be done, whether or not an earlier result stands in for them."""
        return [result for result in self.results if result.failure]


def run(
    captures: PathLike | Iterable[PathLike] | None,
    output: PathLike,
    *,
    design: PathLike | None = None,
    by: Sequence[str] = (),
    model: PathLike | None = None,
    kind: str | None = None,
    calibration: PathLike | None = None,
    soil: float | None = None,
    units: str | None = None,
    up: str | None = None,
    compact: bool = False,
    scheduler: str | None = None,
    jobs: int | None = None,
    watch: bool | threading.Event = False,
    **choices: Any,
) -> Batch:
    """Reconstruct, label, measure and follow captures and clouds, or folders of them. Only missing work is done.

        run("scans", "results", design="design.csv")

    With no `captures`, the files of the `design` sheet are taken. `by` names the factors that the growth curves are
    drawn by: that of the colours, then that of the panels. With no `kind`, each plant's growth form is recognised.
    With no `model`, a cloud keeps its own labels, and any other scan gets those of a shipped model.

    `calibration` and `choices`, such as `voxel`, are as in `reconstruct`; each capture takes those of its own method.
    `soil`, `units` and `up` are as in `measure`, and `scheduler` and `jobs` as in `Workers`. `compact` stores clouds
    without what can be rebuilt from their scans. With `watch`, new scans are taken up as they appear, until Ctrl-C or
    until that event is set.
    """
    named = [captures] if isinstance(captures, str | OsPath) else list(captures or ())
    folder, sources = Path(output).resolve(), [Path(source).resolve() for source in named]
    sheet = None if design is None else read_design(design)
    matcher = Matcher(sheet) if sheet else None
    found = list(dict.fromkeys(find_scans(sources or (matcher.files() if matcher else ()), folder, bool(watch))))
    if not watch:
        _check_scans(found, sources, folder, sheet)
    factors = _checked_factors(by, sheet)
    planner = Planner(folder, model, kind, choices, calibration, soil, units, up, compact)
    Publisher.open(folder).check([design, calibration, model, [path for path in found if path.is_file()]], bool(sheet))
    with open_runner(planner, scheduler, jobs) as runner:
        runner.publisher.by = factors or runner.publisher.by
        results = runner.update(found, matcher)
        if watch:
            results = _watch(runner, sources, sheet, results, threading.Event() if watch is True else watch)
        return Batch(sorted(results, key=Result.order), runner.processed, Path(output) / REPORT)


def _check_scans(found: Sequence[Path], sources: Sequence[Path], output: Path, sheet: Design | None) -> None:
    if len(found) > MAX_SCANS:
        raise InputError(f"{len(found):,} scans were found; one run takes at most {MAX_SCANS:,}")
    if sources and not any(source.exists() for source in sources):
        raise InputError(f"{sources[0]}: no such capture, cloud or folder")
    if not found and sheet:
        first = next((row.file for row in sheet.rows if row.file), None)
        cause = f"none of its files exists, such as {first}" if first else "it names no files"
        raise InputError(f"{sheet.path}: {cause}. Name the folder of scans as well")
    if not found:
        raise InputError("no scans were given. Name captures, clouds or folders, or give --design")
    if inside := next((path for path in found if path.is_relative_to(output / "plants")), None):
        raise InputError(f"{inside}: this is one of the results in {output}. Name its scan, or choose another output")


def _checked_factors(by: Sequence[str], sheet: Design | None) -> list[str]:
    names = [column_key(name) for name in by]
    if names and sheet is None:
        raise InputError("--by names factors of a design sheet, so give --design too")
    known = [*sheet.rows[0].description.factors, "kind"] if sheet else []
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"--by {unknown[0]}: the design sheet's factors are {', '.join(known)}")
    return names


def _watch(
    runner: Runner, sources: list[Path], sheet: Design | None, first: list[Result], stop: threading.Event
) -> list[Result]:
    log.info("Watching for new scans. Ctrl-C ends the run.")
    keys = {result.key for result in first}
    # A scan that is still being copied in fails or is cut short, so a cloud or a failed capture is tried again
    # when it changes. None stands for a capture that is done.
    states: dict[Path, object] = {Path(r.capture): None for r in first if not r.failure and Path(r.capture).is_dir()}
    sheet_state = file_state(sheet.path) if sheet else []
    try:
        while not stop.wait(WATCH_SECONDS):
            if sheet and (state := file_state(sheet.path)) != sheet_state:
                sheet, sheet_state = _read_again(sheet), state
                states.clear()
            named = sources or [row.file for row in (sheet.rows if sheet else ()) if row.file]
            present = set(find_scans(named, runner.planner.output, whole_only=True))
            states = {path: state for path, state in states.items() if path in present}
            now = {path: _contents(path) for path in present if states.get(path, ()) is not None}
            if changed := sorted(path for path in now if states.get(path) != now[path]):
                results = runner.update(changed, Matcher(sheet) if sheet else None)
                keys.update(result.key for result in results)
                states |= {path: now[path] for path in changed}
                states |= {Path(r.capture): None for r in results if not r.failure and Path(r.capture).is_dir()}
    except KeyboardInterrupt:
        log.info("Stopped watching.")
    return [result for key, result in runner.ledger.results.items() if key in keys]


def _read_again(sheet: Design) -> Design:
    """A sheet that is half saved or mistyped must not end the night's run."""
    try:
        return read_design(sheet.path)
    except (InputError, OSError) as error:
        log.warning("%s. The sheet is used as it was before.", describe(error))
        return sheet


def _contents(scan: Path) -> list[tuple[str, list[int]]]:
    """What tells that a scan's files have changed."""
    try:
        return sorted((path.name, file_state(path)) for path in (scan.iterdir() if scan.is_dir() else [scan]))
    except FileNotFoundError:
        return []
