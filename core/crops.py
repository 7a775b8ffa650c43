"""The crops that phytoscan measures. Crops that grow alike share their classes, their model and their traits."""

from dataclasses import dataclass
from typing import Literal

from phytoscan.core.errors import InputError

SHOOT_CLASSES = ("soil", "stick", "stemwork", "other")
PANICLE_CLASSES = ("panicle", "stem")
SOIL, STICK, STEMWORK, FOLIAGE = range(len(SHOOT_CLASSES))

GrowthForm = Literal["broadleaf", "grass", "inflorescence", "panicle"]
GROWTH_FORMS: tuple[GrowthForm, ...] = ("broadleaf", "grass", "inflorescence", "panicle")


@dataclass(frozen=True)
class Anatomy:
    """What a labelled cloud holds.

    - `classes` names each label, and `colours` gives its RGB in pictures.
    - `living`: the class that shows that a plant is there, and not only a pot or a holder.
    - `lowest`: the class expected at the bottom of a cloud that stands upright.
    - `model`: the shipped model that gives these classes.
    """

    name: str
    classes: tuple[str, ...]
    colours: tuple[tuple[int, int, int], ...]
    living: str
    lowest: str
    model: str
    has_soil: bool
    has_leaves: bool


SHOOT = Anatomy(
    "shoot",
    SHOOT_CLASSES,
    ((125, 95, 70), (70, 140, 220), (225, 75, 150), (95, 175, 85)),
    living="other",
    lowest="soil",
    model="plant",
    has_soil=True,
    has_leaves=True,
)
PANICLE = Anatomy(
    "panicle",
    PANICLE_CLASSES,
    ((225, 180, 70), (60, 150, 110)),
    living="panicle",
    lowest="stem",
    model="rice",
    has_soil=False,
    has_leaves=False,
)
ANATOMIES = (SHOOT, PANICLE)


@dataclass(frozen=True)
class Crop:
    """One value of `--kind`. A `form` of None stands for any shoot, whose form is recognised from its cloud."""

    name: str
    form: GrowthForm | None
    anatomy: Anatomy = SHOOT

    @property
    def classes(self) -> tuple[str, ...]:
        return self.anatomy.classes


CROPS = {
    crop.name: crop
    for crop in (
        Crop("tomato", "broadleaf"),
        Crop("maize", "grass"),
        Crop("sorghum", "grass"),
        Crop("soybean", "broadleaf"),
        Crop("tobacco", "broadleaf"),
        Crop("arabidopsis", "inflorescence"),
        Crop("rice", "panicle", PANICLE),
        Crop("plant", None),
    )
}

# The classes of each model that comes with phytoscan.
SHIPPED_MODELS = {"plant": SHOOT_CLASSES, "tomato": SHOOT_CLASSES, "rice": PANICLE_CLASSES}


def find_crop(kind: str) -> Crop:
    """The crop of this name, in any letter case."""
    name = kind.strip().lower()
    if name not in CROPS:
        raise InputError(f"kind must be one of {', '.join(CROPS)}, not {kind!r}")
    return CROPS[name]


def anatomy_of(classes: tuple[str, ...]) -> Anatomy | None:
    """The anatomy that has exactly these classes, in this order."""
    return next((anatomy for anatomy in ANATOMIES if anatomy.classes == classes), None)
