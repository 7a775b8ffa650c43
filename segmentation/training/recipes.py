"""How to train: the settings, and the presets that `train --model NAME` chooses from."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from phytoscan.core.errors import InputError
from phytoscan.core.settings import Settings, validate


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound comes first")
    return bounds


Factors = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ordered)]
Share = Annotated[float, Field(ge=0, lt=1)]
Statistics = Literal["measured"] | tuple[PositiveFloat, NonNegativeFloat]


class Augmentation(Settings):
    """What is drawn afresh for each training sample. Lengths are shares of the plant's height; angles are degrees.

    Equation numbers are those of Xin et al. 2023.
    """

    resample: bool = False  # Online down-sampling. `crop` and `crossover` imply it.
    jitter: NonNegativeFloat = 0  # Eq. 1: standard deviation along every axis.
    jitter_z: NonNegativeFloat = 0  # The same along z alone, as in Panicle-3D's code.
    scale: Factors | None = None  # Eq. 2: x and y, each with its own factor.
    resize: Factors | None = None  # All axes with one factor.
    turn: bool = False  # Eq. 3: about z, uniform over the circle.
    tilt: NonNegativeFloat = 0  # Eq. 3: standard deviation about x and about y.
    tilt_limit: PositiveFloat = 180
    translate: NonNegativeFloat = 0  # Eq. 4: uniform within this, along every axis.
    crop: Annotated[tuple[Share, Share], AfterValidator(_ordered)] | None = None  # Eq. 5.
    brightness: Factors | None = None  # Eq. 6.
    camera_brightness: Factors | None = None  # The same with a factor for each view.
    leaf_translate: NonNegativeFloat = 0  # Eq. 7: standard deviation along z.
    leaf_turn: Annotated[float, Field(ge=0, le=180)] = 0  # Eq. 8: about z, uniform within this.
    leaf_roll: Annotated[float, Field(ge=0, le=180)] = 0  # Eq. 9: about the leaf's axis, uniform within this.
    crossover: Annotated[int, Field(ge=0)] = 0  # Leaves to exchange.
    internodes: Statistics | None = None  # Drawn from the training plants, or from a mean and deviation in mm.
    phyllotaxis: Statistics | None = None  # The same in degrees.

    @property
    def needs_leaves(self) -> bool:
        moves = (self.leaf_translate, self.leaf_turn, self.leaf_roll, self.crossover, self.internodes, self.phyllotaxis)
        return any(moves)

    @property
    def online(self) -> bool:
        return bool(self.resample or self.crop or self.crossover)


class Recipe(Settings):
    """One training run. It ends after `epochs`, `steps` or `minutes`, whichever comes first."""

    architecture: str
    options: dict[str, Any] = Field(default_factory=dict)
    augment: Augmentation = Augmentation()
    epochs: PositiveInt | None = None
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    repeats: PositiveInt = 1  # Samples of each cloud in one epoch.
    batch_size: Annotated[int, Field(ge=1, le=1024)] = 4
    learning_rate: PositiveFloat = 0.001
    fine_tuning_rate: PositiveFloat | None = None  # When starting from a model. A third of the above if not set.
    schedule: Literal["constant", "cosine", "plateau", "decay"] = "constant"
    weight_decay: NonNegativeFloat = 0
    clip_gradient: PositiveFloat | None = None
    class_weights: Literal["none", "sqrt", "inverse"] | tuple[NonNegativeFloat, ...] = "none"
    validation: Share = 0.1  # Of the plants, rounded, unless the dataset marks its own.
    keep: Literal["last", "best"] = "last"  # The best epoch has the highest mean IoU on the validation plants.
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @model_validator(mode="after")
    def _ends(self) -> "Recipe":
        if not (self.epochs or self.steps or self.minutes):
            raise ValueError("give epochs, steps or minutes")
        return self


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes`, table by table. The value `"off"` goes back to a setting's default."""
    result = dict(base)
    for key, value in changes.items():
        if value == "off":
            result.pop(key, None)
        elif isinstance(value, Mapping):
            inner = result.get(key)
            result[key] = merged(inner if isinstance(inner, Mapping) else {}, value)
        else:
            result[key] = value
    return result


_PANICLE_PAPER = {
    "architecture": "panicle3d",
    "options": {"points": 2048, "sampling": "farthest", "output": "sigmoid", "smoothing": 0.5, "threshold": 0.5},
    "augment": {"resample": True, "turn": True, "resize": (0.8, 1.25), "crop": (0, 0.1), "jitter": 0.002},
    "epochs": 50,
    "repeats": 10,
    "batch_size": 8,
    "learning_rate": 0.01,
    "schedule": "plateau",
}

_UNET = {
    "architecture": "unet",
    "augment": {"turn": True, "tilt": 5, "resize": (0.8, 1.25), "scale": (0.88, 1.14)},
    "steps": 2000,
    "repeats": 20,
    "batch_size": 3,
    "learning_rate": 0.005,
    "fine_tuning_rate": 0.004,
    "schedule": "cosine",
    "weight_decay": 0.05,
    "precision": "float32",
}

DEFAULT_PRESET = "unet"
PRESETS: dict[str, dict[str, Any]] = {
    "unet": _UNET,
    "unet-fine-tuning": _UNET | {"steps": 1500},
    # Xin et al. 2023, section 2.2: the baseline, with no augmentation.
    "pointnet2": {"architecture": "pointnet2", "epochs": 400, "batch_size": 5, "learning_rate": 0.005},
    # Gong et al. 2021, sections 2.2 to 2.4, and its baseline.
    "panicle3d": _PANICLE_PAPER,
    "pointnet": _PANICLE_PAPER | {"architecture": "pointnet"},
    # What the same authors' released code does instead.
    "panicle3d-code": {
        "architecture": "panicle3d",
        "options": {"points": 2048, "sampling": "random", "output": "softmax", "short_skips": False},
        "augment": {
            "resample": True,
            "turn": True,
            "tilt": 3.44,
            "tilt_limit": 10.31,
            "resize": (0.8, 1.25),
            "translate": 0.1,
            "jitter_z": 0.01,
        },
        "epochs": 50,
        "repeats": 100,
        "batch_size": 8,
        "learning_rate": 0.001,
        "schedule": "decay",
    },
}


def preset(name: str = DEFAULT_PRESET, /, **changes: Any) -> Recipe:
    """A preset with changes: `preset("pointnet2", epochs=50, augment={"crossover": 4})`."""
    if name not in PRESETS:
        raise InputError(f"{name!r} is not a preset. Choose from {', '.join(PRESETS)}")
    return validate(Recipe, merged(PRESETS[name], changes), "recipe")
