"""The whole path on one simulated plant: scan, cloud, labels, traits and report."""

import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.acquisition.opening import open_rig
from phytoscan.app.batch.results import CLOUD, REPORT, SUMMARY, plant_folder
from phytoscan.app.batch.run_scans import run
from phytoscan.app.capturing.scan import scan
from phytoscan.app.measuring.compare import compare, describe_scores
from phytoscan.app.measuring.measure import write_traits
from phytoscan.app.pictures import draw_cloud, side_by_side
from phytoscan.app.synthetic.simulate import true_rows
from phytoscan.core.capture import Capture, read_capture
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import find_crop
from phytoscan.core.errors import InputError, PhytoscanError
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import PathLike, atomic_path
from phytoscan.core.formats.images import as_rgb8, write_image
from phytoscan.core.formats.outputs import check_outputs
from phytoscan.core.rigs import find_rig
from phytoscan.simulation.plant import Plant

log = logging.getLogger(__name__)

CAPTURES, PICTURE, TRUTH = "demo-captures", "picture.png", "true-traits.csv"
# The plant that each rig is shown, as arguments of `grow_plant`.
PLANTS: dict[str, dict[str, Any]] = {
    "booth": {"cultivar": "cherry", "height": 400, "stick": True},
    "turntable": {"cultivar": "intermediate"},
}


def demo(output: PathLike, rig: str = "booth", seed: int = 0, scale: float = 1.0) -> Path:
    """Take a simulated plant from the `rig`, booth or turntable, to its traits, and return the labelled cloud's path.

    The folder `output` gets what `run` writes, the capture, `cloud.ply`, `picture.png` and `true-traits.csv`.
    `scale` shrinks the pictures, for a quick and coarse result.
    """
    from phytoscan.simulation.growing import grow_plant

    folder = Path(output)
    _check(folder, rig, seed)
    kind = find_rig(rig).usual_crop
    name = f"{kind}-{seed}" if scale == 1 else f"{kind}-{seed}-at-{100 * scale:g}"
    log.info("Step 1 of 4: growing a %s plant and scanning it on the simulated %s", kind, rig)
    plant = grow_plant(np.random.default_rng(seed), kind, **PLANTS[rig])
    capture = _scan(plant, name, rig, scale, folder / CAPTURES / name)

    log.info("Step 2 of 4: reconstructing, labelling and measuring it")
    batch = run(capture.folder, folder, kind=kind)
    result = next(result for result in batch.results if result.plant == name)
    if result.status in ("failed", "empty"):
        raise PhytoscanError(f"{capture.folder}: {result.message}")
    for file in (CLOUD, SUMMARY, REPORT):
        with atomic_path(folder / file) as partial:
            shutil.copyfile(plant_folder(folder, result.key) / file, partial)

    log.info("Step 3 of 4: comparing the traits with the simulator's truth")
    truth = true_rows(name, plant)
    write_traits(folder / TRUTH, truth)
    log.info("%s", describe_scores(compare(folder / "traits.csv", truth)))

    log.info("Step 4 of 4: drawing the picture")
    write_image(folder / PICTURE, _picture(capture, read_cloud(folder / CLOUD), kind))
    log.info("Wrote %s, %s and %s", folder / CLOUD, folder / "traits.csv", folder / PICTURE)
    log.info("Done. Open %s", batch.report)
    return folder / CLOUD


def _check(folder: Path, rig: str, seed: int) -> None:
    if rig not in PLANTS:
        raise InputError(f"the rig must be {' or '.join(PLANTS)}, not {rig!r}")
    if seed < 0:
        raise InputError(f"a seed cannot be negative, and this one is {seed}")

    def from_a_demo(_: Path) -> bool:
        return (folder / CAPTURES).is_dir()

    # A batch's results would get the demo's plant among them, so those too must be an earlier demo's.
    side = dict.fromkeys(
        [folder / name for name in (CLOUD, SUMMARY, REPORT, PICTURE, TRUTH, "traits.csv")], from_a_demo
    )
    check_outputs(side=side, folders=[folder])


def _scan(plant: Plant, name: str, rig: str, scale: float, folder: Path) -> Capture:
    if folder.exists():
        log.info("%s is there from an earlier demo", folder)
        return read_capture(folder)
    with open_rig(f"{rig}-sim", simulation={"scale": scale}) as devices:
        assert devices.scene
        devices.scene.place(plant.mesh)
        return scan(devices, name, folder)


def _picture(capture: Capture, cloud: Cloud, kind: str) -> np.ndarray:
    """One of the frames, then the cloud by colour, class and leaf."""
    frames = capture.select("pattern", stop=0) if capture.rig_kind.has_projector else capture.select("colour")
    frame = as_rgb8(capture.load(frames[len(frames) // 3]))
    margin = max(0, (frame.shape[1] - 2 * len(frame) // 3) // 2)
    panels = {"cloud": draw_cloud(cloud), "classes": draw_cloud(cloud, "label", kind=kind)}
    if find_crop(kind).anatomy.has_leaves and cloud.instance is not None:
        panels["leaves"] = draw_cloud(cloud, "instance")
    images = [frame[:, margin : frame.shape[1] - margin], *panels.values()]
    return side_by_side(images, ["one frame", *panels], height=len(panels["cloud"]))
