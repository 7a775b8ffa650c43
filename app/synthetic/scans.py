"""One simulated plant, photographed and put through the real reconstruction, all in memory."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.capture import CaptureWriter
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import PANICLE, find_crop
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.simulation.mesh import with_true_labels
from phytoscan.simulation.plant import Plant

if TYPE_CHECKING:
    from phytoscan.reconstruction.structured_light.settings import TurntableSettings

STOPS = 15
SCALES = (0.05, 3.0)


@dataclass(frozen=True, eq=False)
class ScannedPlant:
    """The truth, and the reconstructed `cloud` with the true class, leaf and blade of every point."""

    name: str
    plant: Plant
    cloud: Cloud


def plant_name(kind: str, seed: int, index: int) -> str:
    return f"{kind}-{seed}-{index:03d}"


def scan_plant(
    kind: str,
    seed: int = 0,
    index: int = 0,
    *,
    cultivar: str | None = None,
    height: float | None = None,
    scale: float = 1.0,
    varied: bool = False,
    settings: BoothSettings | None = None,
    capture: PathLike | None = None,
) -> ScannedPlant:
    """Grow plant number `index` of a `seed`, scan it and reconstruct it: a shoot in the booth, rice on the turntable.

        scanned = scan_plant("tomato", seed=3)
        scanned.cloud.label, scanned.plant.trait("leaf_angle", rank=2)

    `height` (mm) and `settings` are for shoots. `scale` shrinks the pictures, for a quick and coarse cloud. `varied`
    gives the same plant a rig of its own, with other light and small faults. `capture` is a folder for the frames.
    """
    from phytoscan.simulation.growing import grow_plant, growth_form

    crop = find_crop(kind)
    if min(seed, index) < 0:
        raise InputError(f"a seed cannot be negative, and this one is {min(seed, index)}")
    if not SCALES[0] <= scale <= SCALES[1]:
        raise InputError(f"the pictures' scale must be {SCALES[0]:g} to {SCALES[1]:g}, not {scale:g}")
    name, (growth, rig) = plant_name(crop.name, seed, index), np.random.default_rng([seed, index]).spawn(2)
    plant = grow_plant(growth, crop.name, cultivar, height)
    if crop.anatomy is PANICLE:
        cloud = scan_on_turntable(plant, name, rig, scale, varied, capture=capture)
    else:
        cloud = scan_in_booth(plant, name, rig, scale, varied, settings, capture)
    facts: dict[str, Any] = {"plant": name, "kind": crop.name, "cultivar": plant.cultivar, "form": growth_form(plant)}
    facts |= {"classes": list(crop.classes), "simulated": True}
    return ScannedPlant(name, plant, replace(cloud, meta={**cloud.meta, **facts}))


def scan_in_booth(
    plant: Plant,
    name: str,
    rng: np.random.Generator,
    scale: float = 1.0,
    varied: bool = False,
    settings: BoothSettings | None = None,
    capture: PathLike | None = None,
) -> Cloud:
    """The carved cloud of a shoot, with its true labels. The arguments are those of `scan_plant`."""
    from phytoscan.reconstruction.carving.reconstruct import reconstruct_booth
    from phytoscan.simulation.booth import BOUNDS, booth_calibration, render_booth
    from phytoscan.simulation.plants.truth import label_hull
    from phytoscan.simulation.rendering.look import Look

    calibration = booth_calibration(scale, rng=rng if varied else None)
    look, cameras = Look.draw(rng) if varied else Look(), calibration.cameras
    error = rng.uniform(0, 0.025) * varied
    images = render_booth(plant.mesh, [nudged(camera, rng, error) for camera in cameras], rng, look)
    if capture is not None:
        with CaptureWriter(capture, "booth", name, calibration) as writer:
            parallel_map(lambda view: writer.add(images[view], "colour", cameras[view].name), range(len(cameras)))
            writer.finish()
    settings = settings or BoothSettings()
    if varied and not settings.strict and settings.thresholds is None:
        settings = _as_some_user(rng, settings, look.level * look.tint[2])
    settings = replace(settings, bounds=settings.bounds or (*BOUNDS[0], *BOUNDS[1]))
    return label_hull(reconstruct_booth(cameras, images, settings=settings).cloud, plant.mesh)


def nudged(camera: Camera, rng: np.random.Generator, degrees: float) -> Camera:
    """The camera as it really stands, a little off its calibration."""
    turn = rigid(rotation_about(rng.normal(size=3), degrees * rng.normal(1, 0.4)))
    return replace(camera, camera_from_world=turn @ camera.camera_from_world)


def _as_some_user(rng: np.random.Generator, settings: BoothSettings, wall_blue: float) -> BoothSettings:
    """Defaults, or the paper's rule, or a fixed threshold close to the wall's, which fattens every silhouette."""
    thresholds = (255, 255, round(wall_blue * rng.uniform(0.62, 0.76))) if rng.random() < 0.5 else None
    return replace(settings, strict=bool(rng.random() < 0.35), thresholds=thresholds)


def scan_on_turntable(
    plant: Plant,
    name: str,
    rng: np.random.Generator,
    scale: float = 1.0,
    varied: bool = False,
    settings: "TurntableSettings | None" = None,
    capture: PathLike | None = None,
    angles: Sequence[float] | None = None,
    wobble: float = 0.0,
) -> Cloud:
    """The stitched cloud of a plant, with its true labels.

    `angles` are the stops in degrees. At each, the plant shifts sideways by `wobble` mm (a standard deviation),
    unknown to the reconstruction.
    """
    from phytoscan.core.patterns.named import pattern_sequence
    from phytoscan.reconstruction.structured_light.reconstruct import Stop, reconstruct_turntable
    from phytoscan.simulation.rendering.projector_light import Optics
    from phytoscan.simulation.structured_light import Stage
    from phytoscan.simulation.turntable_rig import true_table_pose, turntable_calibration

    calibration = turntable_calibration(scale)
    table = calibration.turntable
    assert calibration.projector is not None and table is not None
    sequence = pattern_sequence(size=calibration.projector.size, row_shift=calibration.row_shift)
    optics = Optics()
    if varied:
        ambient, defocus, blur, noise = rng.uniform([0.01, 0.3, 0.3, 0.5], [0.12, 1.2, 1.0, 2.5])
        optics = Optics(ambient=ambient, defocus=defocus, camera_blur=blur, noise=noise)
    stage, bitmaps, camera = Stage(plant.mesh), sequence.bitmaps(), calibration.cameras[0].name
    turns = tuple(360 / STOPS * stop for stop in range(STOPS)) if angles is None else tuple(map(float, angles))

    def stops(writer: CaptureWriter | None) -> Iterator[Stop]:
        for stop, angle in enumerate(turns):
            shift = rigid(np.eye(3), [*rng.normal(0, wobble, 2), 0])
            view = stage.trace_at(calibration, true_table_pose(table, angle) @ shift, optics)
            colour, frames = view.shade(255, rng, colour=True), np.stack([view.shade(b, rng) for b in bitmaps])
            if writer:
                writer.add(colour, "colour", camera, stop)
                for index, frame in enumerate(frames):
                    writer.add(frame, "pattern", camera, stop, index)
            yield Stop(frames, colour)

    with nullcontext() if capture is None else CaptureWriter(capture, "turntable", name, calibration) as writer:
        cloud = reconstruct_turntable(calibration, sequence, stops(writer), turns, settings).cloud
        if writer:
            writer.finish(turns, sequence.to_dict())
    return with_true_labels(cloud, plant.mesh, 0.2)
