"""The page of one plant: its cloud, its traits and its photographs."""

import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from phytoscan.app.batch.results import Result
from phytoscan.app.web import wording
from phytoscan.app.web.drawing import Drawing, leaf_colour, overlay
from phytoscan.app.web.pages import render_page
from phytoscan.app.web.scene import pack_labels, pack_scene
from phytoscan.app.web.tiles import tile_camera
from phytoscan.core.camera import Camera
from phytoscan.core.cloud import Cloud
from phytoscan.traits.rows import TraitRow


def status_html(result: Result) -> str:
    """A scan's status and the reasons for it, between marks by which a written page can be brought up to date."""
    remarks, edited = wording.explain_result(result), result.edited
    return render_page("plant_status.html", status=result.status, remarks=remarks, edited=edited, wording=wording)


@dataclass(frozen=True)
class PlantPage:
    """Whatever is not given is left off the page.

    `shown` is the cloud as `scene.sample` cuts it down, `tiles` come from `Tiles.finish`.
    """

    title: str
    facts: Sequence[str] = ()
    shown: Cloud | None = None
    summary: Mapping[str, Any] = field(default_factory=dict)
    tiles: Sequence[Mapping[str, str]] = ()
    result: Result | None = None
    rows: Sequence[TraitRow] = ()
    drawing: Drawing | None = None

    @property
    def kind(self) -> str | None:
        return self.result.made_with.get("kind") if self.result else None

    @property
    def cameras(self) -> list[Camera]:
        return [Camera.from_dict(camera) for camera in self.summary.get("cameras", ())]

    def html(self, editor: Mapping[str, Any] | None = None, in_batch: bool = False) -> str:
        """`editor` adds the tools that correct the plant, and `in_batch` the links to its neighbours."""
        made_with = {"capture": self.result.capture, **self.result.made_with} if self.result else {}
        return render_page(
            "plant.html",
            title=self.title,
            facts=self.facts,
            key=self.result.key if self.result and in_batch else None,
            scene=pack_scene(self.shown, self.cameras) if self.shown else None,
            tiles=self.tiles,
            made_with={name: value for name, value in made_with.items() if value is not None},
            editor=editor,
            **self.findings(),
        )

    def findings(self) -> dict[str, Any]:
        """All that a correction can change: `labels` for the viewer, and `parts`, the HTML of elements by their ids."""
        parts = {"status": status_html(self.result) if self.result else "", "traits": self._traits_html()}
        cameras = {camera.name: camera for camera in self.cameras}
        for index, tile in enumerate(self.tiles):
            camera = cameras.get(tile_camera(tile))
            lines = overlay(self.drawing, camera) if self.drawing and camera else None
            parts[f"overlay-{index}"] = render_page("overlay.html", lines=lines) if lines else ""
        layers = pack_labels(self.shown, self.kind) if self.shown else []
        labels = {"layers": layers, "drawing": self.drawing, "soil": self.result and self.result.soil}
        return {"parts": parts, "labels": labels}

    def _traits_html(self) -> str:
        ranks: dict[int, dict[str, TraitRow]] = {}
        for row in self.rows:
            if row.rank is not None:
                ranks.setdefault(row.rank, {})[row.trait] = row
        told = {remark.code for remark in wording.explain_result(self.result)} if self.result else set()
        untold = [flag for flag in self.summary.get("flags", ()) if flag.partition(":")[0] not in told]
        remarks = wording.explain_flags([*untold, *_flags(self.rows)])
        # A flag that is on every value, or that leaves them sound, would only clutter the table.
        marked = [r.code for r in remarks if r.severity != "note" and not all(r.code in _flags([x]) for x in self.rows)]
        return render_page(
            "traits.html",
            whole=[row for row in self.rows if row.rank is None],
            ranks=sorted(ranks.items()),
            ranked_traits=list({row.trait: row.unit for row in self.rows if row.rank is not None}.items()),
            leaves={row.rank: leaf_colour(row.rank) for row in self.rows if row.rank and row.organ == "leaf"},
            remarks=remarks,
            marks=dict(zip(marked, string.ascii_letters, strict=False)),
            notes=[note for note in self.summary.get("notes", ()) if not self.result or note != self.result.message],
            wording=wording,
        )


def _flags(rows: Iterable[TraitRow]) -> list[str]:
    return [flag for row in rows for flag in row.flag.split(";")]
