"""Writing a reconstruction: the cloud, and its summary beside it."""

from collections.abc import Iterable
from pathlib import Path

from phytoscan.core.cloud import Reconstruction
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import check_cloud_name, write_cloud
from phytoscan.core.formats.files import PathLike, write_json
from phytoscan.core.formats.outputs import beside, check_outputs, is_summary
from phytoscan.core.stopwatch import Stopwatch


def check_cloud_output(output: PathLike | None, inputs: Iterable[object] = (), mesh: PathLike | None = None) -> None:
    """Refuse, before the work starts, names under which a cloud, its summary or its mesh would destroy something."""
    check_outputs(output, mesh, inputs=inputs, side={beside(output, ".json"): is_summary})
    if output is not None:
        check_cloud_name(output)
    if mesh is not None and Path(mesh).suffix.lower() != ".ply":
        raise InputError(f"{mesh}: the mesh needs a name that ends in .ply")


def write_reconstruction(output: PathLike, result: Reconstruction) -> Reconstruction:
    """Write the cloud to `output` and its summary beside it. The result's summary gains the seconds that this took."""
    watch = Stopwatch()
    with watch("write"):
        write_cloud(output, result.cloud)
    summary = {**result.summary, "seconds": {**result.summary.get("seconds", {}), **watch.seconds}}
    write_json(Path(output).with_suffix(".json"), summary)
    return Reconstruction(result.cloud, summary)
