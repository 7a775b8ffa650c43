"""Look at a cloud or a capture in the browser."""

from pathlib import Path
from typing import Any

from phytoscan.app.web.report import plant_page, summary_cameras
from phytoscan.app.web.scene import pack_scene, sample
from phytoscan.app.web.server import Reply, Site
from phytoscan.app.web.tiles import Tiles
from phytoscan.core.capture import MANIFEST, read_capture
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import PathLike, parsing, read_json

MAX_POINTS = 1_000_000
MAX_BYTES = 45_000_000


def view_page(source: PathLike, units: str = "mm", up: str = "z") -> str:
    """One HTML page, needing nothing else, that shows a cloud or a capture with its cameras and each view's colours.

    A capture is reconstructed with default settings. A cloud's cameras come from the summary beside it.
    """
    path = Path(source)
    summary: dict[str, Any] = {}
    pictures = []
    if path.is_dir() or path.name == MANIFEST:
        from phytoscan.app.clouds.reconstruct import reconstruct

        tiles = Tiles(read_capture(path))
        made = reconstruct(tiles.capture, on_view=tiles.add)
        cloud, summary, pictures = made.cloud, made.summary, tiles.finish(made.summary)
    else:
        cloud = read_cloud(path, units, up, drop_invalid=True)
        if (units, up) == ("mm", "z") and path.with_suffix(".json").is_file():
            beside = read_json(path.with_suffix(".json"), versioned=False)
            summary = beside if beside.get("points") == len(cloud) else {}
    shown = sample(cloud, min(MAX_POINTS, MAX_BYTES // (14 + 4 * cloud.views)))
    with parsing(path.with_suffix(".json"), "summary"):
        cameras = summary_cameras(summary)
    facts = [f"{len(cloud):,} points" + (f", {len(shown):,} shown" if len(shown) < len(cloud) else "")]
    facts += [f"{cloud.views} views"] * bool(cloud.views)
    title = str(cloud.meta.get("plant") or path.name)
    return plant_page(
        title, facts=facts, notes=summary.get("notes", ()), scene=pack_scene(shown, cameras), tiles=pictures
    )


class Viewer(Site):
    """`with Viewer(view_page("cloud.ply")) as viewer:` serves the page at `viewer.url`, on the loopback address."""

    def __init__(self, page: str, port: int = 0) -> None:
        super().__init__(port)
        self.page = Reply(page.encode())

    def get(self, path: str) -> Reply | None:
        return self.page if path == "/" else None
