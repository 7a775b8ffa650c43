"""The captures and plants that the booth's benchmarks run on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.timing import real_data
from phytoscan.app.capturing.import_views import import_views
from phytoscan.core.calibration import Calibration
from phytoscan.core.camera import Camera
from phytoscan.core.capture import CaptureWriter
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.files import list_files
from phytoscan.core.formats.images import read_image
from phytoscan.core.formats.masks import as_mask
from phytoscan.simulation.booth import booth_calibration, render_booth
from phytoscan.simulation.tomato import grow_tomato


def simulated_capture(folder: Path, cameras: Sequence[Camera]) -> Path:
    """Photographs of a simulated tomato 650 mm tall."""
    rng = np.random.default_rng(0)
    images = render_booth(grow_tomato(rng, height=650).mesh, cameras, rng)
    with CaptureWriter(folder, "booth", "simulated", Calibration(tuple(cameras))) as writer:
        for camera, image in zip(cameras, images, strict=True):
            writer.add(image, "colour", camera.name)
        return writer.finish().folder


def tomato_capture(folder: Path) -> Path:
    """The real tomato's 11 photographs and 15 masks where they are present, else a simulated plant's photographs."""
    if source := real_data("maxi-marvin-tomato"):
        import_views(source / "camera_poses", folder, images=source / "images", masks=source / "annotations")
        return folder
    return simulated_capture(folder, booth_calibration().cameras)


def maize_plants() -> Iterator[tuple[str, list[Camera], list[np.ndarray]]]:
    """The name, cameras and masks of each real maize plant, if they are present."""
    folder = real_data("maize-silhouettes")
    for plant in sorted(folder.glob("plant_*")) if folder else []:
        masks = [as_mask(read_image(path)) for path in list_files(plant / "masks", [".png"])]
        yield plant.name, list(read_cameras(plant / "camera_poses").cameras), masks
