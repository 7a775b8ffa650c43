"""From a cloud to its organs and traits, by the table of crops."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import FOLIAGE, PANICLE, SHOOT, SHOOT_CLASSES, STEMWORK, Anatomy, Crop, GrowthForm, find_crop
from phytoscan.core.edits import edited_labels, has_record
from phytoscan.core.errors import InputError
from phytoscan.traits.checks import checked_cloud
from phytoscan.traits.dictionary import TRAITS
from phytoscan.traits.flags import explain_flag
from phytoscan.traits.panicles.measure import rice_traits
from phytoscan.traits.panicles.organs import PanicleOrgans, find_panicle
from phytoscan.traits.plausibility import has_likely_size, likely_up
from phytoscan.traits.rows import Rows, TraitRow, flag_if
from phytoscan.traits.shoots.doubts import judge_values, value_clues
from phytoscan.traits.shoots.habits import HABITS
from phytoscan.traits.shoots.measure import fit_sheets, rows_without_organs, shoot_values
from phytoscan.traits.shoots.organs import ShootOrgans, find_organs
from phytoscan.traits.surfaces.blades import Blade

log = logging.getLogger(__name__)

_UNLIKE = 0.005  # Where no model has named the form, a kind is doubted if the plant's shape gives it less chance.


@dataclass(frozen=True, eq=False)
class Measurement:
    """A measured plant.

    - `cloud`: the one given, in the same order. A shoot's has its ranks in `instance` and its blades in `blade`.
    - `organs`: None if there were none. `rows`: the traits table. `sheets`: a shoot's blades, by their numbers.
    """

    cloud: Cloud
    organs: ShootOrgans | PanicleOrgans | None
    rows: list[TraitRow]
    sheets: dict[int, Blade] = field(default_factory=dict)

    @property
    def flags(self) -> list[str]:
        """The reasons to look at the whole plant: every fault, and any doubt about its height or its panicle."""
        codes = {(code, row.trait) for row in self.rows for code in row.flag.split(";") if code}
        headline = {code for code, trait in codes if trait in ("height", "panicle_length")}
        faults = {code for code, _ in codes if explain_flag(code).severity == "fault"}
        return sorted(faults | {code for code in headline if explain_flag(code).severity == "doubt"} - {"base_hidden"})


class _Request(NamedTuple):
    crop: Crop
    plant: str
    flags: set[str]
    soil: float | None
    keep_ranks: bool


def measure_cloud(
    cloud: Cloud, kind: str, plant: str | None = None, soil: float | None = None, *, keep_ranks: bool = False
) -> Measurement:
    """Measure one plant of a `kind` in `phytoscan.core.crops.CROPS`. `soil` is the soil's z in mm, if it is known.

    Labels that someone has edited are followed. With `keep_ranks`, so is `cloud.instance`, whoever made it.
    """
    crop = find_crop(kind)
    edits = edited_labels(cloud)
    flags = {str(flag).partition(":")[0] for flag in cloud.meta.get("flags", ())}
    flags |= {flag_if(not len(cloud), "empty"), flag_if(edits and has_record(cloud), "edited")}
    if crop.form and cloud.meta.get("form", crop.form) != crop.form:
        flags.add("wrong_kind")
    keep_ranks |= "instance" in edits and has_record(cloud)
    cloud = _without_stale_labels(checked_cloud(cloud, crop, soil), edits, keep_ranks)
    soil = cloud.meta.get("soil") if soil is None else soil
    request = _Request(crop, str(plant or cloud.meta.get("plant", "")), flags, soil, keep_ranks)
    return _MEASURES[crop.anatomy](cloud, request)


def number_leaves(cloud: Cloud, kind: str = "plant") -> Cloud:
    """The labelled cloud with each point's leaf rank as `instance`, and with `blade` if it had none.

    Ranks are -1, unknown, where the classes are not a shoot's or no stem is found.
    """
    crop = find_crop(kind)
    if cloud.label is not None and tuple(cloud.meta.get("classes", crop.classes)) == SHOOT_CLASSES:
        try:
            organs = find_organs(replace(cloud, instance=None), _form(cloud, crop), cloud.meta.get("soil"))[0]
            return replace(cloud, instance=organs.instance, blade=organs.blade)
        except InputError as error:
            log.warning("No leaves could be told apart: %s", error)
    return replace(cloud, instance=np.full(len(cloud), UNLABELLED))


def _without_stale_labels(cloud: Cloud, edits: tuple[str, ...], keep_ranks: bool) -> Cloud:
    """Leave out the ranks and blades that are to be found anew, because phytoscan made them from what has changed."""
    instance, blade = cloud.instance, cloud.blade
    if instance is not None and not ((keep_ranks or "instance" in edits) and (instance > 0).any()):
        instance = None
    if blade is not None and cloud.label is not None and "label" in edits and "blade" not in edits:
        # Foliage of no blade is fruit, or what was another class until the edit. Only the latter joins a blade.
        blade = np.where((cloud.label == FOLIAGE) & (blade == 0), UNLABELLED, blade)
    return replace(cloud, instance=instance, blade=blade if blade is not None and (blade > 0).any() else None)


def _form(cloud: Cloud, crop: Crop) -> GrowthForm | None:
    """No plant is measured as what it is not: the model's word comes before the kind's."""
    return next((form for form in (cloud.meta.get("form"), crop.form) if form in HABITS), None)


def _measure_shoot(cloud: Cloud, request: _Request) -> Measurement:
    name, soil, flags = request.plant or "The cloud", request.soil, request.flags - {"clipped"}
    if (up := likely_up(cloud.xyz, cloud.label)) != "z":
        log.warning("%s does not stand upright. As it is read now, %s seems to point up: check --up.", name, up)
        flags.add("not_upright")
    if cloud.label is None:
        rows = Rows(request.plant, flags | {"unlabelled"})
        return Measurement(cloud, None, rows_without_organs(cloud, np.ones(len(cloud), bool), rows, soil))
    try:
        organs, found, order = find_organs(cloud, _form(cloud, request.crop), soil, request.keep_ranks)
    except InputError as error:
        log.info("%s: %s", name, error)
        own, rows = np.isin(cloud.label, (STEMWORK, FOLIAGE)), Rows(request.plant, flags | {"no_stem"})
        return Measurement(cloud, None, rows_without_organs(cloud, own, rows, soil))
    flags |= {
        flag_if(not organs.leaves, "no_leaves"),
        flag_if(organs.other_plants, "several_plants"),
        flag_if(not has_likely_size(organs), "wrong_units"),
        flag_if(organs.leaves and "form" not in cloud.meta and found.forms[organs.form] < _UNLIKE, "wrong_kind"),
    }
    sheets = fit_sheets(cloud, organs)
    values, rows = shoot_values(cloud, organs, sheets, soil), Rows(request.plant, flags)
    judged = judge_values(values, value_clues(values, organs, found, order, sheets), found.given is not None)
    for one, (interval, reason) in zip(values, judged, strict=True):
        rank = None if one.leaf is None else organs.leaves[one.leaf].rank
        # A cloud that is not what it is taken for, or is cut off, is like none that the intervals were fitted to.
        is_unlike = any(
            flag == "clipped" or explain_flag(flag).severity == "fault" for flag in {*flags, *one.flags} - {""}
        )
        reason = flag_if(not is_unlike, reason)
        organ = TRAITS[one.trait].organ
        rows.add(organ, one.trait, one.value, *one.flags, reason, rank=rank, interval=None if is_unlike else interval)
    return Measurement(replace(cloud, instance=organs.instance, blade=organs.blade), organs, rows.rows, sheets)


def _measure_panicle(cloud: Cloud, request: _Request) -> Measurement:
    if cloud.label is None:
        rows = Rows(request.plant, request.flags | {"unlabelled"})
        return Measurement(cloud, None, rows_without_organs(cloud, np.ones(len(cloud), bool), rows, None))
    organs = None
    try:
        organs = find_panicle(cloud.xyz, cloud.label)
    except InputError as error:
        log.info("%s: %s", request.plant or "The cloud", error)
    return Measurement(cloud, organs, rice_traits(cloud.xyz, organs, request.plant, request.flags))


_MEASURES: dict[Anatomy, Callable[[Cloud, _Request], Measurement]] = {SHOOT: _measure_shoot, PANICLE: _measure_panicle}
