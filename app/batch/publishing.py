"""The tables and pages at the top of a batch's folder. They are made together, and then put in place together."""

import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from phytoscan.app.batch.results import REPORT, Result, file_digest, plant_folder, read_rows
from phytoscan.app.experiments import report as growth_report
from phytoscan.app.experiments.dictionary import DICTIONARY, write_dictionary
from phytoscan.app.experiments.tables import HEADERS, day_of, factor_columns, factor_names, write_experiment
from phytoscan.app.experiments.timeline import Visit, visits_of
from phytoscan.app.web.report import SCAN_LIST, is_scan_list, write_batch_report
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import read_json, temporary_name, write_json
from phytoscan.core.formats.outputs import Recogniser, check_outputs, is_our_page, table_with
from phytoscan.core.formats.tables import write_table

log = logging.getLogger(__name__)

TRAITS_TABLE, STATUS_TABLE = "traits.csv", "status.csv"
_TRAIT_COLUMNS = ("plant", "organ", "rank", "trait", "value", "unit", "flag", "time")
_STATUS_COLUMNS = ("plant", "status", "message", "time", "folder")
_MANIFEST = ".published.json"
# How the files of a release that kept no manifest are known.
_RECOGNISERS = {
    TRAITS_TABLE: table_with(*_TRAIT_COLUMNS),
    STATUS_TABLE: table_with(*_STATUS_COLUMNS),
    REPORT: is_our_page,
    SCAN_LIST: is_scan_list,
}


@dataclass
class Publisher:
    """Writes the tables and pages of `output`. `by` names the factors that the growth curves are drawn by.

    `written` has the checksums that each file may have if it is as phytoscan wrote it.
    """

    output: Path
    by: list[str] = field(default_factory=list)
    written: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def open(cls, output: Path) -> "Publisher":
        with suppress(OSError, InputError, KeyError):
            manifest = read_json(output / _MANIFEST)
            return cls(output, manifest["by"], manifest["written"])
        return cls(output)

    def check(self, inputs: Iterable[object] = (), has_design: bool = False) -> None:
        """Refuse a folder in which a file of the user's own stands in the way."""
        names = [*_RECOGNISERS, *([*HEADERS, growth_report.PAGE, growth_report.FIGURE] if has_design else [])]
        side = {self.output / name: self._recogniser(name) for name in names}
        check_outputs(inputs=inputs, side=side, folders=[self.output])

    def _recogniser(self, name: str) -> Recogniser:
        if name in self.written:
            return lambda path: True
        return _RECOGNISERS.get(name, lambda path: False)

    def publish(self, results: Sequence[Result]) -> None:
        """`results` are in table order."""
        stage = temporary_name(self.output / "tables")
        stage.mkdir()
        try:
            _write_all(stage, self.output, results, self.by)
            files = (path for path in sorted(stage.rglob("*")) if path.is_file())
            self._put_in_place(stage, {path.relative_to(stage).as_posix(): file_digest(path) for path in files})
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def _put_in_place(self, stage: Path, new: dict[str, str]) -> None:
        foreign = {
            name for name in new if (self.output / name).exists() and not self._recogniser(name)(self.output / name)
        }
        old = dict(self.written)
        # Until the files are in place, each may be the old one or the new.
        self._record(old | {name: [*old.get(name, ()), new[name]] for name in new.keys() - foreign})
        written: dict[str, list[str]] = {}
        for name, checksum in new.items():
            obstacle = "it is not phytoscan's" if name in foreign else self._replace(stage / name, name, checksum, old)
            if obstacle:
                beside = Path(name).with_suffix(f".new{Path(name).suffix}").as_posix()
                log.warning("%s cannot be replaced (%s), so see %s.", self.output / name, obstacle, beside)
                written |= {name: old[name]} if name in old else {}
                if beside in old or not (self.output / beside).exists():
                    self._replace(stage / name, beside, checksum, old)
                    written[beside] = [checksum, *old.get(beside, ())[:1]]
            else:
                written[name] = [checksum]
        for name in old.keys() - written.keys():
            with suppress(OSError):
                if file_digest(self.output / name) in old[name]:
                    (self.output / name).unlink()
        self._record(written)

    def _replace(self, source: Path, name: str, checksum: str, old: dict[str, list[str]]) -> str:
        """Returns why it could not be done, as when a table is open in Excel, or an empty text."""
        target = self.output / name
        try:
            present = file_digest(target) if target.exists() else None
            if present == checksum:
                return ""
            if present and target.suffix == ".csv" and name in old and present not in old[name]:
                kept = target.with_suffix(f".edited-{present[:8]}.csv")
                shutil.copyfile(target, kept)
                log.warning("%s was changed since it was written. That version is kept as %s.", target, kept.name)
            target.parent.mkdir(exist_ok=True)
            source.replace(target)
        except OSError as error:
            return str(error.strerror)
        return ""

    def _record(self, written: dict[str, list[str]]) -> None:
        self.written = written
        write_json(self.output / _MANIFEST, {"by": self.by, "written": written})


def _write_all(folder: Path, output: Path, results: Sequence[Result], by: Sequence[str]) -> None:
    visits, names = visits_of(results), factor_names(results)
    has_design = any(result.design for result in results)
    measured = [visit.result.plant for visit in visits.values() if visit.result.is_measured]
    has_series = len(set(measured)) < len(measured)
    extra = ["day", *factor_columns(names)] if has_design else []
    traits: set[str] = set()

    def design_cells(result: Result) -> list[Any]:
        return [day_of(result, visits), *(result.factors.get(name, "") for name in names)] if has_design else []

    def trait_rows() -> Iterator[list[Any]]:
        for result in results:
            cells = design_cells(result)
            for row in read_rows(plant_folder(output, result.key), result):
                traits.add(row.trait)
                yield [*row[: len(_TRAIT_COLUMNS) - 1], result.time, row.low, row.high, *cells]

    results = _in_time_order(results, visits)
    write_table(folder / TRAITS_TABLE, [*_TRAIT_COLUMNS, "low", "high", *extra], trait_rows())
    statuses = ([r.plant, r.status, _message(r), r.time, f"plants/{r.key}", r.form, *design_cells(r)] for r in results)
    write_table(folder / STATUS_TABLE, [*_STATUS_COLUMNS, "form", *extra], statuses)
    write_dictionary(folder / DICTIONARY, traits, traits if has_series else ())
    links = [(DICTIONARY, DICTIONARY)]
    if has_design or has_series:
        write_experiment(folder, output, results, visits, by)
        links = [(growth_report.PAGE, "growth over time"), *links]
        links += [(growth_report.FIGURE, "growth curves")] if (folder / growth_report.FIGURE).exists() else []
    write_batch_report(folder, list(results), links)


def _in_time_order(results: Sequence[Result], visits: dict[str, Visit]) -> list[Result]:
    """Times in different zones do not sort as text."""
    return sorted(results, key=lambda r: (r.order()[:2], visits[r.key].day if r.key in visits else float("inf")))


def _message(result: Result) -> str:
    return f"{result.message} ({result.failure})" if "not_redone" in result.notices else result.message
