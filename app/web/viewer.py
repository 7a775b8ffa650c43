"""Look at a cloud, a capture or a batch's results in the browser."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from phytoscan.app.batch.results import CLOUD, RECORD, REPORT
from phytoscan.app.web.plant_page import PlantPage
from phytoscan.app.web.results import ResultPages, StoredPlant
from phytoscan.app.web.scene import MAX_POINTS, sample
from phytoscan.app.web.server import Reply, Site
from phytoscan.app.web.tiles import Tiles
from phytoscan.core.capture import MANIFEST, read_capture
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import PathLike, parsing, read_json, write_text
from phytoscan.core.formats.outputs import check_outputs

# A page's points take at most this much. Each has a position, a normal, a colour and labels, and a colour a view.
MAX_BYTES, POINT_BYTES, VIEW_BYTES = 45_000_000, 15, 4


def _result_folder(path: Path) -> Path | None:
    """The folder of the plant's result that `path` is, or is the cloud, the record or the page of."""
    folder = path.resolve().parent if path.name in (CLOUD, RECORD, REPORT) else path.resolve()
    return folder if folder.parent.name == "plants" and (folder / RECORD).is_file() else None


def _batch_folder(path: Path) -> Path | None:
    folder = path.parent if path.name == REPORT else path
    return folder if (folder / "plants").is_dir() and (folder / REPORT).is_file() else None


def view_page(source: PathLike, units: str = "mm", up: str = "z", output: PathLike | None = None) -> str:
    """One HTML page, needing nothing else, that shows a cloud, a capture or one plant's result.

    A capture is reconstructed with default settings. A cloud's cameras come from the summary beside it. The page is
    also written to `output`, if that is given.
    """
    path = Path(source)
    if _batch_folder(path):
        raise InputError(f"{path}: a batch is many pages. Open its {REPORT}, or name one plant's folder")
    result = _result_folder(path)
    beside = path.parent if path.name == MANIFEST else path.with_suffix(".json") if path.is_file() else None
    check_outputs(output, inputs=[path, beside, result])
    stored = StoredPlant.read(result) if result else None
    content = stored.page() if stored else _cloud_page(path, units, up)
    with parsing(beside or path, "summary"):
        page = content.html()
    if output is not None:
        write_text(output, page)
    return page


def _cloud_page(path: Path, units: str, up: str) -> PlantPage:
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
    shown = sample(cloud, min(MAX_POINTS, MAX_BYTES // (POINT_BYTES + VIEW_BYTES * cloud.views)))
    facts = [f"{len(cloud):,} points" + (f", {len(shown):,} shown" if len(shown) < len(cloud) else "")]
    if cloud.views:
        facts.append(f"{cloud.views} views")
    return PlantPage(str(cloud.meta.get("plant") or path.name), facts, shown, summary, pictures)


class Viewer(Site):
    """`with Viewer(view_page("cloud.ply")) as viewer:` serves the page at `viewer.url`, on the loopback address."""

    def __init__(self, page: str, port: int = 0) -> None:
        super().__init__(port)
        self.page = Reply(page.encode())

    def get(self, path: list[str]) -> Reply | None:
        return self.page if path == [""] else None


class _BatchViewer(Site):
    """Serves a batch's pages. Its `url` is that of the page `first`, a path within the batch's folder."""

    def __init__(self, folder: Path, first: str, port: int) -> None:
        from phytoscan.app.batch.corrections import correct

        super().__init__(port)
        self.url += quote(first)
        self._pages = ResultPages(folder, self.token, correct)

    def get(self, path: list[str]) -> Reply | None:
        return self._pages.get([REPORT] if path == [""] else path)

    def post(self, path: list[str], data: dict[str, Any]) -> Reply | None:
        return self._pages.post(path, data)


@contextmanager
def open_viewer(source: PathLike, units: str = "mm", up: str = "z", port: int = 0) -> Iterator[Site]:
    """Serve `source` at `viewer.url`, on the loopback address, until the block ends.

    It is a cloud, a capture, a batch's folder or one plant's result in it. A batch's plants can be corrected.
    """
    path = Path(source)
    site: Site
    if result := _result_folder(path):
        site = _BatchViewer(result.parents[1], f"plants/{result.name}/{REPORT}", port)
    elif batch := _batch_folder(path):
        site = _BatchViewer(batch, REPORT, port)
    else:
        site = Viewer(view_page(path, units, up), port)
    with site:
        yield site
