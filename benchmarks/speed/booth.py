"""Real plants from their pictures to a cloud. `--full` adds the strict carve, and each maize plant by itself."""

from functools import partial

from benchmarks.scenes.booth import maize_plants, tomato_capture
from benchmarks.speed.peers.baselines import BOUNDS
from benchmarks.speed.rows import Job
from benchmarks.timing import best_of, measure_command, real_data
from phytoscan.app import import_views
from phytoscan.app.clouds.carve import load_booth
from phytoscan.core.capture import read_capture
from phytoscan.reconstruction.carving.reconstruct import choose_grid, reconstruct_booth
from phytoscan.reconstruction.carving.repair.robust_carve import carve_robustly
from phytoscan.reconstruction.carving.settings import BoothSettings


def command(capture, *options):
    """Seconds and gigabytes. The first try may compile."""
    return min(measure_command("reconstruct", capture, *options, "-o", capture.with_suffix(".ply")) for _ in range(2))


def tomato(folder, full):
    capture = tomato_capture(folder / "tomato")
    frames = load_booth(read_capture(capture))
    masks = [mask if image is None else None for image, mask in zip(frames.images, frames.masks, strict=True)]
    in_memory = partial(reconstruct_booth, frames.cameras, frames.images, masks)
    yield Job("Tomato: frames in memory to cloud", best_of(in_memory, 3))
    yield Job("Tomato: `reconstruct`", *command(capture))
    if full:
        yield Job("Tomato: in memory, strict", best_of(partial(in_memory, BoothSettings(1, BOUNDS, strict=True)), 3))
        yield Job("Tomato: `reconstruct --strict`", *command(capture, "--strict", "--voxel", 1, "--bounds", *BOUNDS))


def maize(full):
    seconds = {
        name: best_of(partial(carve_robustly, cameras, masks, choose_grid(cameras, BoothSettings(4))), 1)
        for name, cameras, masks in maize_plants()
    }
    if seconds:
        yield Job("Slowest maize: carve with pose refinement", max(seconds.values()))
    if full:
        yield from (Job(f"Maize {name}", own) for name, own in seconds.items())


def measure(folder, full):
    yield from tomato(folder, full)
    yield from maize(full)
    if source := real_data("arabidopsis-photos"):
        capture = import_views(source / "colmap", folder / "arabidopsis", source / "images", units="mm").folder
        yield Job("Arabidopsis, 60 photographs: `reconstruct`", *command(capture))
