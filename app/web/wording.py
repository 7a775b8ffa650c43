"""Flags, statuses and values in a reader's words."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from phytoscan.app.batch.results import Result
from phytoscan.traits.flags import FLAGS, explain_flag

SEVERITIES = ("fault", "doubt", "note")
HEADLINE = ("height", "leaf_count", "total_leaf_area", "stem_diameter", "panicle_length", "panicle_width")
_UNITS = {"mm2": "mm²", "mm3": "mm³", "deg": "°", "count": "", "fraction": ""}


class Remark(NamedTuple):
    """`code` is the flag as the tables spell it, or empty for a message that is no flag."""

    severity: str
    sentence: str
    advice: str = ""
    code: str = ""


def by_severity(remarks: Iterable[Remark]) -> list[Remark]:
    return sorted(remarks, key=lambda remark: SEVERITIES.index(remark.severity))


def explain_flags(flags: Iterable[str]) -> list[Remark]:
    """One remark for each kind of flag, the severe first. It names the views of flags such as `left_out:cam_07`."""
    subjects: dict[str, list[str]] = {}
    for flag in filter(None, flags):
        code, _, subject = flag.partition(":")
        subjects.setdefault(code, []).append(subject.strip())
    remarks = []
    for code, own in subjects.items():
        severity, sentence, advice = explain_flag(code)
        if named := ", ".join(filter(None, dict.fromkeys(own))):
            sentence = f"{sentence.removesuffix('.')} ({named})."
        remarks.append(Remark(severity, sentence, advice, code))
    return by_severity(remarks)


def explain_result(result: Result) -> list[Remark]:
    """Why a scan has its status, and what has become of it since."""
    notices = result.notices
    remarks = [
        Remark(FLAGS[code].severity if code in FLAGS else "doubt", text, "", code) for code, text in notices.items()
    ]
    if result.status in ("failed", "empty"):
        return by_severity([Remark("fault", result.message), *remarks] if result.message else remarks)
    flags = [flag for flag in result.message.split("; ") if flag.partition(":")[0] not in notices]
    return by_severity([*explain_flags(flags), *remarks])


def number(value: float | None) -> str:
    """Three significant digits, or all of the whole part."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def unit_name(unit: str) -> str:
    return _UNITS.get(unit, unit)


def trait_name(trait: str) -> str:
    return trait.replace("_", " ")


def headline(result: Result) -> list[str]:
    """A scan's chief traits, each as `height 412 mm`."""
    values = {trait: result.headline[trait] for trait in HEADLINE if trait in result.headline}
    return [f"{trait_name(trait)} {number(row[0])} {unit_name(row[1])}".strip() for trait, row in values.items()]


def short_time(time: str) -> str:
    """An ISO time to the minute, on the clock of the place where it was taken. Any other text stays as it is."""
    try:
        return f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M}" if len(time) > len("2026-05-27") else time
    except ValueError:
        return time
