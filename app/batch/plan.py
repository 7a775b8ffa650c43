"""What a batch has to do for each scan, and the fingerprints that tell finished work from outdated."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from phytoscan.app.batch.results import Result, digest, file_digest, file_state, plant_folder
from phytoscan.app.batch.sources import NO_RIG, Scan
from phytoscan.app.clouds.methods import check_choices, settings_for
from phytoscan.app.experiments.design import Description
from phytoscan.app.learning.segment import load_model, model_path
from phytoscan.core.calibration import background_folder, read_calibration
from phytoscan.core.crops import ANATOMIES, CROPS, SHIPPED_MODELS, Anatomy, find_crop
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.files import PathLike, list_files
from phytoscan.core.formats.images import IMAGE_SUFFIXES
from phytoscan.core.units import millimetres, upright
from phytoscan.segmentation.datasets.roles import model_roles, standard_labels
from phytoscan.segmentation.model import Model

OWN_CALIBRATION = "the capture's own"


@dataclass(frozen=True)
class Job:
    """One scan's work, as plain data that can travel to another machine.

    - `result` has the scan's identity and the `stamps` that its stages must bear. It has none if the scan cannot be
      read, and its `message` then says why.
    - `options` are those of `reconstruct` for a capture, and of `read_cloud` for a cloud.
    - `kind` and `model` are None where the user left them to be found. `models` has the checksum of each that may
      be needed.
    - `labels` are corrected arrays to use in place of the stored ones, by name, and `not_edited` names those of
      them that are phytoscan's own again. `drop_edits` labels the cloud anew.
    - `only_renumbers` says that the stored result lacks nothing but the numbers in `result.series`.
    """

    output: Path
    result: Result
    options: dict[str, Any] = field(default_factory=dict)
    kind: str | None = None
    model: str | None = None
    models: dict[str, str] = field(default_factory=dict)
    labels: dict[str, Any] = field(default_factory=dict)
    not_edited: tuple[str, ...] = ()
    drop_edits: bool = False
    only_renumbers: bool = False

    @property
    def folder(self) -> Path:
        return plant_folder(self.output, self.result.key)

    @property
    def is_of_cloud(self) -> bool:
        return self.result.made_with.get("rig") == NO_RIG

    def shares_stage(self, earlier: Result | None, stage: str) -> bool:
        """Whether an earlier result was made from the same input and settings, up to the end of `stage`."""
        ours = self.result
        return (
            earlier is not None
            and earlier.stamps.get(stage) == ours.stamps.get(stage)
            and earlier.made_with.get("capture_sha256") == ours.made_with.get("capture_sha256")
        )

    def is_done(self, earlier: Result | None) -> bool:
        if earlier is None or earlier.status == "failed" or not self.shares_stage(earlier, "traits"):
            return False
        return all((self.folder / name).exists() for name in earlier.files)


def revision(output: Path, result: Result, **changes: Any) -> Job:
    """The job of measuring a stored result again, with the settings that made it. `changes` are fields of `Job`."""
    made_with = result.made_with
    names = ("units", "up") if made_with["rig"] == NO_RIG else (*settings_for(made_with["rig"], {}), "calibration")
    options = {name: made_with[name] for name in names if made_with.get(name, OWN_CALIBRATION) != OWN_CALIBRATION}
    return replace(Job(output, result, options, made_with.get("kind"), made_with.get("model")), **changes)


class Planner:
    """Turns scans into jobs. Bad settings are refused here, once, and not once for each plant.

    `choices` are the settings of a reconstruction that the user set, and `units` and `up` describe clouds' files.
    """

    def __init__(
        self,
        output: Path,
        model: PathLike | None = None,
        kind: str | None = None,
        choices: Mapping[str, Any] | None = None,
        calibration: PathLike | None = None,
        soil: float | None = None,
        units: str | None = None,
        up: str | None = None,
        compact: bool = False,
    ) -> None:
        self.output, self.soil, self.compact, self.version = output, soil, compact, version("phytoscan")
        self.choices, self.units, self.up = dict(choices or {}), units, up
        check_choices(self.choices)
        millimetres(units or "mm")
        upright(up or "z")
        self.calibration = None if calibration is None else Path(calibration).resolve()
        self.calibration_digest = self.calibration and _calibration_digest(self.calibration)
        self.kind = kind and find_crop(kind).name
        self.model = None if model is None else str(model if model in SHIPPED_MODELS else Path(model).resolve())
        names = [self.model] if self.model else [anatomy.model for anatomy in ANATOMIES]
        self.models = {name: file_digest(model_path(name)) for name in names}
        if self.model:
            self.kind = _kind_for(self.model, self.kind)
        self._settings: dict[str, dict[str, Any]] = {NO_RIG: {}}

    def settings(self, rig: str) -> dict[str, Any]:
        if rig not in self._settings:
            self._settings[rig] = settings_for(rig, self.choices)
        return self._settings[rig]

    def method_stamp(self, rig: str) -> str:
        """A fingerprint of this run's choices for a rig. Results that bear another one are not comparable with its."""
        calibration = None if rig == NO_RIG else self.calibration_digest
        return digest(self.version, self.settings(rig), calibration, [*self.models.values()], self.kind, self.soil)

    def plan(self, scan: Scan, described: Description | None, key: str, earlier: Result | None) -> Job:
        """The job for a scan and its row of the design sheet, to be filed under `key` in place of `earlier`."""
        row = described or Description()
        identity = Result(key, row.plant or scan.plant, time_of(scan, row), str(scan.path), scan.frames)
        identity = replace(identity, design=asdict(row) if described else {}, soil=earlier.soil if earlier else None)
        if scan.fault:
            return Job(self.output, replace(identity, message=scan.fault))
        kind = row.kind or self.kind
        if scan.rig == NO_RIG:
            reading = {"units": row.units or self.units, "up": row.up or self.up}
            settings: dict[str, Any] = {name: value for name, value in reading.items() if value}
            options = settings
            identity = replace(identity, source_state=file_state(scan.path))
            source = {"capture_sha256": _cloud_sha256(scan.path, identity.source_state, earlier)}
            cloud = digest(self.version, settings)
        else:
            settings = self.settings(scan.rig)
            options = settings | {"calibration": self.calibration}
            source = {"capture_sha256": scan.manifest_sha256}
            source["calibration"] = str(self.calibration or OWN_CALIBRATION)
            cloud = digest(self.version, settings, self.calibration_digest)
        labels = digest(cloud, [*self.models.values()], bool(self.model), kind)
        traits = digest(labels, self.soil, self.compact, identity.plant, identity.time)
        stamps = {"cloud": cloud, "labels": labels, "traits": traits, "method": self.method_stamp(scan.rig)}
        made_with = {"phytoscan": self.version, "rig": scan.rig, **source, **settings, "soil": self.soil}
        made_with["compact"] = self.compact or None
        result = replace(identity, stamps=stamps, made_with=made_with)
        return Job(self.output, result, options, kind, self.model, self.models)


def time_of(scan: Scan, row: Description) -> str:
    """The sheet's time counts, unless it gives only the date on which the scan says that it was made."""
    return scan.time if not row.time or row.time == f"{scan.time[:10]}T00:00:00" else row.time


def _cloud_sha256(path: Path, state: list[int], earlier: Result | None) -> str:
    """A file that has not changed is not read again, and a new one is left to its worker."""
    if earlier is None:
        return ""
    return earlier.made_with.get("capture_sha256", "") if earlier.source_state == state else file_digest(path)


def _calibration_digest(path: Path) -> str:
    beside = background_folder(path)
    backgrounds = list_files(beside, IMAGE_SUFFIXES) if beside.is_dir() else []
    return digest(read_calibration(path).to_dict(), *map(file_digest, backgrounds))


def widest_kind(anatomy: Anatomy) -> str:
    """The kind that assumes least about a plant of this anatomy."""
    crops = [crop for crop in CROPS.values() if crop.anatomy == anatomy]
    return next((crop for crop in crops if crop.form is None), crops[0]).name


def is_only_numbered(model: Model) -> bool:
    """Whether nothing says what a model's classes are, so that they are taken to be those of the kind."""
    return all(name.isdigit() for name in model.classes) and not model_roles(model)


def _kind_for(name: str, kind: str | None) -> str:
    """The kind that a model's plants are measured as."""
    model = load_model(name)
    if kind and is_only_numbered(model) and len(model.classes) == len(find_crop(kind).classes):
        return kind
    with naming(name):
        anatomy = standard_labels(model.classes, model_roles(model))[0]
    if kind and find_crop(kind).anatomy != anatomy:
        raise InputError(f"{name}: its classes, {', '.join(model.classes)}, are a {anatomy.name}'s and not {kind}'s")
    return kind or widest_kind(anatomy)
