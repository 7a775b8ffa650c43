"""From a cloud to its organs and traits, by the table of crops."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import PANICLE, SHOOT, SHOOT_CLASSES, Anatomy, Crop, find_crop
from phytoscan.core.errors import InputError
from phytoscan.traits.checks import checked_cloud
from phytoscan.traits.flags import explain_flag
from phytoscan.traits.panicles.measure import rice_traits
from phytoscan.traits.panicles.organs import PanicleOrgans, find_panicle
from phytoscan.traits.rows import TraitRow
from phytoscan.traits.shoots.measure import tomato_traits
from phytoscan.traits.shoots.organs import ShootOrgans, find_architecture

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Measurement:
    """A measured plant.

    - `cloud`: the one given, in the same order. A shoot's has its ranks in `instance` and its blades in `blade`.
    - `organs`: None if there were none. `rows`: the traits table.
    """

    cloud: Cloud
    organs: ShootOrgans | PanicleOrgans | None
    rows: list[TraitRow]

    @property
    def flags(self) -> list[str]:
        """The reasons to look at the whole plant: every fault, and any doubt about its height or its panicle."""
        codes = {(code, row.trait) for row in self.rows for code in row.flag.split(";") if code}
        headline = {code for code, trait in codes if trait in ("height", "panicle_length")}
        faults = {code for code, _ in codes if explain_flag(code).severity == "fault"}
        return sorted(faults | {code for code in headline if explain_flag(code).severity == "doubt"})


def measure_cloud(cloud: Cloud, kind: str, plant: str | None = None, soil: float | None = None) -> Measurement:
    """Measure one plant of a `kind` in `phytoscan.core.crops.CROPS`. `soil` is the soil's z in mm, if it is known."""
    crop = find_crop(kind)
    cloud = checked_cloud(cloud, crop, soil)
    flags = [str(flag).partition(":")[0] for flag in cloud.meta.get("flags", ())]
    if not len(cloud):
        flags.append("empty")
    if crop.form and cloud.meta.get("form", crop.form) != crop.form:
        flags.append("wrong_kind")
    return _MEASURES[crop.anatomy](cloud, crop, str(plant or cloud.meta.get("plant", "")), flags, soil)


def number_leaves(cloud: Cloud, kind: str = "plant") -> Cloud:
    """The labelled cloud with each point's leaf rank as `instance`, and with `blade` if it had none.

    Ranks are -1, unknown, where the classes are not a shoot's or no stem is found.
    """
    if cloud.label is not None and tuple(cloud.meta.get("classes", find_crop(kind).classes)) == SHOOT_CLASSES:
        try:
            return replace(cloud, instance=find_architecture(cloud.xyz, cloud.label).instance)
        except InputError as error:
            log.warning("No leaves could be told apart: %s", error)
    return replace(cloud, instance=np.full(len(cloud), UNLABELLED))


def _measure_shoot(cloud: Cloud, crop: Crop, name: str, flags: list[str], soil: float | None) -> Measurement:
    label, organs = np.asarray(cloud.label), None
    try:
        organs = find_architecture(cloud.xyz, label)
        cloud = replace(cloud, instance=organs.instance)
    except InputError as error:
        log.info("%s: %s", name or "The cloud", error)
    rows = tomato_traits(cloud.xyz, label, organs, name, cloud.meta.get("voxel"), flags, soil)
    return Measurement(cloud, organs, rows)


def _measure_panicle(cloud: Cloud, crop: Crop, name: str, flags: list[str], soil: float | None) -> Measurement:
    organs = None
    try:
        organs = find_panicle(cloud.xyz, np.asarray(cloud.label))
    except InputError as error:
        log.info("%s: %s", name or "The cloud", error)
    return Measurement(cloud, organs, rice_traits(cloud.xyz, organs, name, flags))


_MEASURES: dict[Anatomy, Callable[[Cloud, Crop, str, list[str], float | None], Measurement]] = {
    SHOOT: _measure_shoot,
    PANICLE: _measure_panicle,
}
