"""The booth beside the dense Numba baseline and Open3D. `--full` also runs Open3D at 1 mm: minutes and 10 GB."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.scenes.booth import maize_plants, tomato_capture
from benchmarks.speed.peers.baselines import BOUNDS, Scene, dense_carving_seconds, tomato_scene
from benchmarks.timing import best_of, measure_command, print_table, real_data
from phytoscan.app import import_views
from phytoscan.app.clouds.carve import load_booth
from phytoscan.core.capture import read_capture
from phytoscan.core.errors import MissingDependencyError, import_open3d
from phytoscan.reconstruction.carving.carver import carve
from phytoscan.reconstruction.carving.reconstruct import choose_grid, reconstruct_booth
from phytoscan.reconstruction.carving.repair.robust_carve import carve_robustly
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.reconstruction.carving.volume import Grid


def open3d_seconds(scene: Scene, voxel: float) -> tuple[float, float]:
    """Seconds to make Open3D's dense grid, and to carve it."""
    o3d = import_open3d()
    views = []
    for camera, mask in zip(scene.cameras, scene.masks, strict=True):
        view = o3d.camera.PinholeCameraParameters()
        view.intrinsic = o3d.camera.PinholeCameraIntrinsic(*camera.size, camera.matrix.copy())
        view.extrinsic = camera.camera_from_world.copy()
        views.append((o3d.geometry.Image(mask.astype(np.float32)), view))
    start = time.perf_counter()
    grid = o3d.geometry.VoxelGrid.create_dense(np.zeros(3), np.zeros(3), voxel, *BOUNDS[3:])
    made = time.perf_counter()
    for image, view in views:
        grid.carve_silhouette(image, view, keep_voxels_outside_image=False)
    return made - start, time.perf_counter() - made


def carving_rows(scene: Scene, voxel: float, peer: bool) -> list[list[object]]:
    grid, baseline = Grid.from_bounds(BOUNDS, voxel), dense_carving_seconds(voxel)
    times = {
        "Dense Numba baseline": baseline,
        "phytoscan, strict": best_of(lambda: carve(scene.cameras, scene.masks, grid), 20),
    }
    if voxel == 1:
        derived = choose_grid(scene.cameras, BoothSettings(voxel))
        times["phytoscan, default"] = best_of(lambda: carve_robustly(scene.cameras, scene.masks, grid), 20)
        times["phytoscan, default, derived volume"] = best_of(
            lambda: carve_robustly(scene.cameras, scene.masks, derived), 20
        )
    if peer:
        try:
            making, carving = open3d_seconds(scene, voxel)
            times |= {"Open3D carve_silhouette": carving, "Open3D, with making its grid": making + carving}
        except MissingDependencyError as error:
            print(error)
    return [[name, f"{voxel:g}", seconds, baseline / seconds] for name, seconds in times.items()]


def whole_job_rows(folder: Path, baseline: float) -> list[list[object]]:
    capture = tomato_capture(folder / "capture")
    frames = load_booth(read_capture(capture))
    masks = [mask if image is None else None for image, mask in zip(frames.images, frames.masks, strict=True)]
    strict = ("--strict", "--voxel", 1, "--bounds", *BOUNDS)
    rows: list[list[object]] = []
    for name, settings in (("strict", BoothSettings(1, BOUNDS, strict=True)), ("default", BoothSettings())):
        seconds = best_of(lambda chosen=settings: reconstruct_booth(frames.cameras, frames.images, masks, chosen), 3)
        rows.append([f"Frames in memory to cloud, {name}", seconds, seconds / baseline, ""])
    for name, options in (("strict", strict), ("default", ())):
        seconds, peak = min(measure_command("reconstruct", capture, *options, "-o", folder / "c.ply") for _ in range(3))
        rows.append([f"`phytoscan reconstruct`, {name}", seconds, seconds / baseline, peak])
    return rows


def maize_rows(baseline: float) -> list[list[object]]:
    rows: list[list[object]] = []
    for name, cameras, masks in maize_plants():
        grid = choose_grid(cameras, BoothSettings(4))
        seconds = best_of(lambda scene=(cameras, masks, grid): carve_robustly(*scene), 2, warm_up=not rows)
        rows.append([f"Real maize {name}, 4 mm: carving, poses and thin parts", seconds, seconds / baseline, ""])
    return rows


def arabidopsis_rows(folder: Path, baseline: float) -> list[list[object]]:
    if not (source := real_data("arabidopsis-photos")):
        return []
    capture = import_views(source / "colmap", folder / "arabidopsis", source / "images", units="mm").folder
    seconds, peak = min(measure_command("reconstruct", capture, "-o", folder / "a.ply") for _ in range(3))
    return [["`phytoscan reconstruct`, real Arabidopsis, 60 photographs", seconds, seconds / baseline, peak]]


def main() -> None:
    scene, baseline = tomato_scene(), dense_carving_seconds()
    with tempfile.TemporaryDirectory() as folder:
        jobs = whole_job_rows(Path(folder), baseline) + maize_rows(baseline)
        jobs += arabidopsis_rows(Path(folder), baseline)
    print_table(
        f"Carving 15 masks, 400 x 400 x 700 mm ({scene.source})",
        ["Carver", "Voxel, mm", "Seconds", "Times as fast as the baseline"],
        carving_rows(scene, 1, peer="--full" in sys.argv) + carving_rows(scene, 4, peer=True),
    )
    print_table(
        f"Whole jobs ({scene.source}), against the baseline's {baseline:.2f} s",
        ["Job", "Seconds", "Share of the baseline's time", "Peak GB"],
        jobs,
    )


if __name__ == "__main__":
    main()
