"""The pages of a batch as files: one for each plant, and one for them all."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from phytoscan.app.batch.results import DRAWING, REPORT, STATUSES, THUMBNAIL, Result
from phytoscan.app.pictures import draw_cloud
from phytoscan.app.web import wording
from phytoscan.app.web.drawing import Drawing, draw_organs
from phytoscan.app.web.pages import render_page
from phytoscan.app.web.plant_page import PlantPage, status_html
from phytoscan.app.web.scene import sample
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.files import read_text, write_json, write_text
from phytoscan.core.formats.images import write_image
from phytoscan.traits.rows import TraitRow

# A page that is opened as a file can load a script, but no JSON. So the list of a batch's scans is a script.
SCAN_LIST, SCAN_LIST_START = "report.js", "const phytoscanScans = "
REPORT_POINTS, THUMBNAIL_POINTS, THUMBNAIL_SIZE = 100_000, 40_000, (240, 240)
COMPACT_REPORT_POINTS = 40_000  # With more, a booth plant's compact result is over a quarter of a whole one.

_STATUS = re.compile(r"<!--status-->.*?<!--/status-->", re.DOTALL)


def result_page(
    result: Result,
    cloud: Cloud | None,
    summary: Mapping[str, Any],
    rows: Sequence[TraitRow],
    tiles: Sequence[Mapping[str, str]],
    drawing: Drawing | None,
    most_points: int,
) -> PlantPage:
    """The page of one scan in a batch, with at most `most_points` of its cloud."""
    shown = sample(replace(cloud, view_colours=None, visible=None), most_points) if cloud else None
    facts = [*_when(result), *(f"{name} {value}" for name, value in result.factors.items())]
    if result.points:
        facts.append(f"{result.points:,} points")
    return PlantPage(result.plant, facts, shown, summary, tiles, result, rows, drawing)


def _when(result: Result) -> list[str]:
    day = "" if result.day is None else f"day {result.day:g}"
    return [text for text in (wording.short_time(result.time), day) if text]


def write_plant_report(
    folder: Path,
    result: Result,
    cloud: Cloud | None = None,
    summary: Mapping[str, Any] | None = None,
    rows: Sequence[TraitRow] = (),
    tiles: Sequence[Mapping[str, str]] = (),
    organs: object = None,
) -> None:
    """Write a plant's page, which holds all its pictures and data, its thumbnail, and the lines of its `organs`."""
    drawing = draw_organs(organs) if cloud else None
    most_points = COMPACT_REPORT_POINTS if result.made_with.get("compact") else REPORT_POINTS
    page = result_page(result, cloud, summary or {}, rows, tiles, drawing, most_points)
    if page.shown and drawing:
        write_image(folder / THUMBNAIL, draw_cloud(page.shown.select(slice(THUMBNAIL_POINTS)), size=THUMBNAIL_SIZE))
        write_json(folder / DRAWING, {"drawing": drawing})
    write_text(folder / REPORT, page.html(in_batch=True))


def restate_plant_report(folder: Path, result: Result) -> None:
    """Bring only the status on a plant's page up to date, as when its result has become outdated."""
    if not (folder / REPORT).exists():
        return
    page, status = read_text(folder / REPORT), status_html(result)
    restated, found = _STATUS.subn(lambda _: status, page, count=1)
    if not found:  # The first release's pages have only a badge in their heading.
        restated = re.sub(r'(<span class="badge \w+">\w+</span>)?</h1>', lambda _: "</h1>" + status, page, count=1)
    if restated != page:
        write_text(folder / REPORT, restated)


def is_scan_list(path: Path) -> bool:
    """Whether `write_batch_report` wrote it."""
    with path.open("rb") as file:
        return file.read(len(SCAN_LIST_START)) == SCAN_LIST_START.encode()


def write_batch_report(output: Path, results: list[Result], links: Sequence[tuple[str, str]] = ()) -> None:
    """Write the batch's page from results in table order. `links` are more files to show, as (name, caption)."""
    counts = Counter(result.status for result in results)
    units = {trait: row[1] for result in results for trait, row in result.headline.items()}
    page = render_page(
        "batch.html",
        title=f"{len(results)} scan" if len(results) == 1 else f"{len(results)} scans",
        counts=[(status, counts[status]) for status in STATUSES if counts[status]],
        cards=[(result, _when(result)) for result in sorted(results, key=lambda result: STATUSES.index(result.status))],
        units=units,
        links=links,
        wording=wording,
    )
    write_text(output / SCAN_LIST, f"{SCAN_LIST_START}{json.dumps([_listed(result) for result in results])};\n")
    write_text(output / REPORT, page)


def _listed(result: Result) -> dict[str, Any]:
    """What browse.js sorts and filters by."""
    when: float | None
    try:
        when = datetime.fromisoformat(result.time).timestamp()
    except (ValueError, OSError):
        when = result.day
    factors = map(str, result.factors.values())
    words = [result.plant, result.message, *factors, *(remark.sentence for remark in wording.explain_result(result))]
    return {
        "key": result.key,
        "plant": result.plant,
        "status": result.status,
        "words": " ".join(words).lower(),
        "values": {"doubt": STATUSES.index(result.status), "time": when}
        | {trait: row[0] for trait, row in result.headline.items()},
    }
