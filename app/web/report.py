"""The pages of a batch: one for each plant, and one for them all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.app.batch.ledger import REPORT, STATUSES, THUMBNAIL, Result
from phytoscan.app.pictures import draw_cloud
from phytoscan.app.web.pages import render_page
from phytoscan.app.web.scene import pack_scene, sample
from phytoscan.core.camera import Camera
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.files import write_text
from phytoscan.core.formats.images import write_image
from phytoscan.traits.rows import TraitRow

REPORT_POINTS = 100_000
CHARTED = ("height", "leaf_count", "total_leaf_area", "stem_diameter", "panicle_length", "panicle_width")


def summary_cameras(summary: dict[str, Any]) -> list[Camera]:
    return [Camera.from_dict(camera) for camera in summary.get("cameras", ())]


def plant_page(title: str, rows: Sequence[TraitRow] = (), **values: Any) -> str:
    """The page of one plant. Whatever is not given is left off it."""
    ranks: dict[int, dict[str, TraitRow]] = {}
    for row in rows:
        if row.rank is not None:
            ranks.setdefault(row.rank, {})[row.trait] = row
    return render_page(
        "plant.html",
        **dict.fromkeys(("status", "facts", "notes", "scene", "tiles", "made_with"), ()) | values,
        title=title,
        whole=[row for row in rows if row.rank is None],
        ranks=sorted(ranks.items()),
        ranked_traits=list({row.trait: row.unit for row in rows if row.rank is not None}.items()),
    )


def write_plant_report(
    folder: Path,
    result: Result,
    cloud: Cloud | None = None,
    summary: dict[str, Any] | None = None,
    rows: Sequence[TraitRow] = (),
    tiles: Sequence[dict[str, str]] = (),
) -> None:
    """Write a plant's page, which holds all its pictures and data, and its thumbnail."""
    scene, summary = None, summary or {}
    if cloud is not None and len(cloud):
        shown = sample(replace(cloud, view_colours=None, visible=None), REPORT_POINTS)
        scene = pack_scene(shown, summary_cameras(summary), result.made_with["kind"])
        write_image(folder / THUMBNAIL, draw_cloud(shown.select(slice(40_000)), size=(240, 240)))
    page = plant_page(
        result.plant,
        rows,
        status=result.status,
        facts=[fact for fact in (result.time, result.points and f"{result.points:,} points") if fact],
        notes=list(dict.fromkeys(filter(None, [result.message, *summary.get("notes", ())]))),
        scene=scene,
        tiles=tiles,
        made_with={"capture": result.capture, **{k: v for k, v in result.made_with.items() if v is not None}},
    )
    write_text(folder / REPORT, page)


def write_batch_report(output: Path, results: list[Result]) -> None:
    """Write the batch's page from results in table order: doubtful plants first, then traits over time."""
    counts = Counter(result.status for result in results)
    series = [(plant, _charts(list(scans))) for plant, scans in groupby(results, lambda result: result.plant)]
    page = render_page(
        "batch.html",
        title=f"{len(results)} scan{'s' * (len(results) != 1)}",
        counts=[(status, counts[status]) for status in STATUSES if counts[status]],
        results=sorted(results, key=lambda result: STATUSES.index(result.status)),
        series=[(plant, charts) for plant, charts in series if charts],
    )
    write_text(output / REPORT, page)


def _charts(scans: list[Result]) -> list[dict[str, Any]]:
    """For each trait that one plant has at several times, its points scaled to the unit square."""
    charts = []
    for trait in CHARTED:
        timed = {datetime.fromisoformat(s.time).timestamp(): s for s in scans if trait in s.headline}
        if len(timed) < 2:
            continue
        times, ordered = np.array(sorted(timed)), [timed[time] for time in sorted(timed)]
        values, units, flags = zip(*(scan.headline[trait] for scan in ordered), strict=True)
        top = max(values) or 1
        points = [
            {"x": x, "y": value / top, "flag": flag, "text": f"{scan.time}: {value:g} {flag}"}
            for x, value, flag, scan in zip((times - times[0]) / np.ptp(times), values, flags, ordered, strict=True)
        ]
        axes = {"low": 0, "high": f"{top:.{0 if top >= 100 else 1}f}", "first": ordered[0].time[:10]}
        title = f"{trait.replace('_', ' ')} ({units[0]})"
        charts.append({"title": title, "points": points, "last": ordered[-1].time[:10], **axes})
    return charts
