"""Pattern sequences by name, and from TOML files."""

import re
from collections.abc import Callable
from pathlib import Path

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike
from phytoscan.core.patterns.sequence import Axis, Flat, Gray, PatternSequence, Phase
from phytoscan.core.settings import read_toml, validate

DLP4500 = (912, 1140)
DEFAULT = "phase"

Blocks = list[Flat | Gray | Phase]

_LEVELS: Blocks = [Flat(kind="white"), Flat(kind="black")]
_CHOICES: tuple[tuple[Axis, ...], ...] = (("columns",), ("rows",), ("columns", "rows"))


def _phase(axis: Axis, extent: int) -> Blocks:
    # Six steps cancel a gamma curve's harmonics up to the fourth; stripes of half a period make unwrapping safe.
    period = 16 * max(1, round(extent / 1000))
    return [Phase(axis=axis, period=period, steps=6, diamond=True), Gray(axis=axis, stripe=period // 2)]


def _gray(axis: Axis, extent: int) -> Blocks:
    return [Gray(axis=axis)]


def _slstudio_gray(axis: Axis, extent: int) -> Blocks:
    return [Gray(axis=axis, planes=min(10, (extent - 1).bit_length()), inverses="none")]


def _slstudio_2x3(axis: Axis, extent: int) -> Blocks:
    return [Phase(axis=axis, periods=periods, steps=3) for periods in (16, 1)]


def _ti_gray(axis: Axis, extent: int) -> Blocks:
    return [Gray(axis=axis, offset="centred")]


def _ti_gray_plain(axis: Axis, extent: int) -> Blocks:
    return [*_LEVELS, Gray(axis=axis, offset="centred", inverses="none")]


def _ti_three_phase(axis: Axis, extent: int) -> Blocks:
    return [Phase(axis=axis, period=16, steps=3, sign=1, offset=-90), Gray(axis=axis, stripe=2)]


def _variants(name: str, size: tuple[int, int]) -> list[Blocks]:
    """The forms that a layout takes, the usual one first."""

    def code(make: Callable[[Axis, int], Blocks]) -> list[Blocks]:
        return [[block for axis in axes for block in make(axis, size[axis == "rows"])] for axes in _CHOICES]

    family, _, axes = name.partition("-")
    if family in ("phase", "gray"):
        return [_LEVELS + code(_phase if family == "phase" else _gray)[("", "rows", "both").index(axes)]]
    if name == "opencv-gray":
        return [code(_gray)[2] + _LEVELS, code(_gray)[2]]
    if name == "slstudio-gray":
        return [_LEVELS + code(_slstudio_gray)[0]]
    if name == "slstudio-2x3":
        return code(_slstudio_2x3)[::2]
    return code(_ti_gray) + code(_ti_gray_plain) if name == "ti-gray" else code(_ti_three_phase)


# Each name, with the projector that it implies when none is given.
LAYOUTS: dict[str, tuple[int, int] | None] = {
    **{f"{family}{axes}": DLP4500 for family in ("phase", "gray") for axes in ("", "-rows", "-both")},
    "opencv-gray": None,
    "slstudio-gray": (1824, 1140),
    "slstudio-2x3": (1824, 1140),
    "ti-gray": DLP4500,
    "ti-three-phase": DLP4500,
}


def pattern_sequence(
    source: PathLike = DEFAULT,
    size: tuple[int, int] | None = None,
    row_shift: float = 0.0,
    frames: int | None = None,
    found_in: object = None,
) -> PatternSequence:
    """The sequence with a name in `LAYOUTS`, or the one that a TOML file describes.

    `size` (columns, rows) and `row_shift` are the projector's; a file's own take precedence. Other programs' layouts
    come in several forms, such as one axis or both: `frames`, the number recorded at a stop, picks the form.
    If none has that many, the error names `found_in`.
    """
    name = str(source).strip().lower()
    if name in LAYOUTS:
        size = size or LAYOUTS[name]
        if size is None:
            raise InputError(f"the layout {name} needs the projector's size")
        common = {"name": name, "size": size, "row_shift": row_shift}
        forms = [validate(PatternSequence, {**common, "blocks": blocks}, name) for blocks in _variants(name, size)]
    elif Path(source).is_file():
        given = {"name": Path(source).stem, "row_shift": row_shift, **({"size": size} if size else {})}
        forms = [PatternSequence.from_dict({**given, **read_toml(source)}, source)]
    else:
        raise InputError(f"{source}: neither a file nor one of the pattern layouts {', '.join(LAYOUTS)}")
    for form in forms:
        if frames in (None, len(form)):
            return form
    counts = " or ".join(map(str, sorted({len(form) for form in forms})))
    width, height = forms[0].size
    where = f"{found_in}: " if found_in else ""
    raise InputError(f"{where}found {frames} frames, but {source} has {counts} on a projector of {width}x{height}")


def projector_size(text: str) -> tuple[int, int]:
    """(columns, rows) from text such as 912x1140."""
    if match := re.fullmatch(r"\s*(\d{1,5})\s*[xX\u00d7*,]\s*(\d{1,5})\s*", text):
        return int(match[1]), int(match[2])
    raise InputError(f"a projector's size is written WIDTHxHEIGHT, as in 912x1140, not {text!r}")
