"""How true silhouettes and hulls are, and the memory of very large jobs. `--full` adds COLMAP, which takes minutes."""

import sys
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks.scenes.booth import maize_plants, simulated_capture, tomato_capture
from benchmarks.speed.peers.baselines import BOUNDS, tomato_scene
from benchmarks.timing import measure_command, print_table, real_data
from phytoscan.app import import_views, reconstruct
from phytoscan.core import Capture, Reconstruction
from phytoscan.core.camera import Camera
from phytoscan.core.formats.files import list_files, read_json
from phytoscan.core.formats.images import read_image
from phytoscan.core.geometry import look_at
from phytoscan.reconstruction.carving.reconstruct import reconstruct_booth
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.reconstruction.carving.silhouettes.single import silhouette
from phytoscan.simulation.booth import booth_calibration

SIDE_VIEWS = 12


def silhouette_scores(xyz: np.ndarray, voxel: float, cameras: list[Camera], masks: list[np.ndarray]) -> np.ndarray:
    """Mean recall, precision and IoU of the masks, with each point drawn as the rectangle round its voxel."""
    corners, scores = xyz[:, None] + np.array(list(product((-0.5, 0.5), repeat=3))) * voxel, []
    for camera, mask in zip(cameras, masks, strict=True):
        pixels, canvas = np.floor(camera.project(corners) + 0.5).astype(int), np.zeros(mask.shape, np.uint8)
        for first, last in zip(pixels.min(axis=1).tolist(), pixels.max(axis=1).tolist(), strict=True):
            cv2.rectangle(canvas, first, last, 1, cv2.FILLED)
        both, drawn, plant = np.count_nonzero(canvas & mask), np.count_nonzero(canvas), np.count_nonzero(mask)
        scores.append((both / plant, both / max(drawn, 1), both / (plant + drawn - both)))
    return np.mean(scores, axis=0)


def count_pieces(xyz: np.ndarray, voxel: float) -> int:
    """Groups of points whose voxels touch."""
    cells = np.rint((xyz - xyz.min(axis=0)) / voxel).astype(int)
    occupied = np.zeros(cells.max(axis=0) + 1, bool)
    occupied[tuple(cells.T)] = True
    return ndimage.label(occupied, np.ones((3, 3, 3)))[1]


def maize() -> None:
    rows = []
    for (name, cameras, masks), refine in product(maize_plants(), (False, True)):
        result = reconstruct_booth(cameras, None, masks, BoothSettings(4, refine=refine))
        used = [Camera.from_dict(camera) for camera in result.summary["cameras"][:SIDE_VIEWS]]
        scores = silhouette_scores(result.cloud.xyz, 4, used, masks[:SIDE_VIEWS]).tolist()
        pieces, flags = count_pieces(result.cloud.xyz, 4), " ".join(result.summary["flags"])
        rows.append([name, "default" if refine else "--no-refine", *scores, pieces, flags])
    if rows:
        print_table(
            "Real maize, 4 mm, 12 side views", ["Plant", "", "Recall", "Precision", "IoU", "Pieces", "Flags"], rows
        )


def tomato(folder: Path) -> None:
    rows = []
    for path in list_files(folder / "images", [".png"]):
        found, labels = silhouette(read_image(path)), read_image(folder / "annotations" / path.name)
        rows.append(
            [path.stem[-6:], 100 * found[(labels > 0) & (labels < 5)].mean(), 100 * (labels[found] == 0).mean()]
        )
    print_table("Real tomato, silhouettes with no setting", ["View", "Plant covered, %", "On backdrop, %"], rows)
    scene = tomato_scene()
    strict = reconstruct_booth(scene.cameras, None, scene.masks, BoothSettings(1, BOUNDS, strict=True)).summary
    print_table("Real tomato, strict, 1 mm", ["Voxels", "Points"], [[strict["voxels"], strict["points"]]])


def green_covered(capture: Capture, result: Reconstruction, every: int = 6) -> float:
    """The least share, in some views, of the green pixels above the rosette that lie within 4 pixels of the cloud."""
    shares = []
    for view, used in list(zip(capture.views(), result.summary["cameras"], strict=True))[::every]:
        red, green, blue = np.moveaxis(capture.load(capture.frame_of(view, "colour"))[:750].astype(int), 2, 0)
        pixels = np.argwhere((green > blue + 40) & (green > red))[:, ::-1]
        shares.append(np.mean(KDTree(Camera.from_dict(used).project(result.cloud.xyz)).query(pixels)[0] < 4))
    return float(min(shares))


def arabidopsis(folder: Path, scratch: Path) -> None:
    ways = {"COLMAP folder": {"cameras": folder / "colmap", "units": "mm"}}
    if "--full" in sys.argv:
        ways["Photographs and a radius"] = {"cameras": None, "radius": 300}
    rows = []
    for name, poses in ways.items():
        capture = import_views(output=scratch / name, images=folder / "images", **poses)
        result = reconstruct(capture)
        xyz, flags = result.cloud.xyz, " ".join(result.summary["flags"])
        pieces, covered = count_pieces(xyz, result.cloud.meta["voxel"]), 100 * green_covered(capture, result)
        rows.append([name, len(capture.views()), len(xyz), pieces, float(np.ptp(xyz[:, 2])), covered, flags])
    print_table(
        "Real Arabidopsis", ["From", "Views", "Points", "Pieces", "Height, mm", "Green covered, %", "Flags"], rows
    )


def ring_cameras(count: int) -> list[Camera]:
    """Three rings of the booth's own camera."""
    lens, cameras = booth_calibration().cameras[7], []
    for view in range(count):
        angle, height = 2 * np.pi * view / count, (-200, 400, 1000)[view % 3]
        pose = look_at((200 + 1100 * np.cos(angle), 200 + 1100 * np.sin(angle), height), (200, 200, 350))
        cameras.append(replace(lens, name=f"cam_{view:02d}", camera_from_world=pose))
    return cameras


def large_jobs(folder: Path) -> None:
    plant, many = tomato_capture(folder / "tomato"), simulated_capture(folder / "many", ring_cameras(72))
    jobs = {
        f"0.25 mm, strict ({tomato_scene().source})": (plant, "--voxel", 0.25, "--strict", "--bounds", *BOUNDS),
        f"0.25 mm, default ({tomato_scene().source})": (plant, "--voxel", 0.25),
        "72 photographs, 1 mm, default (simulated tomato)": (many, "--voxel", 1),
    }
    rows = []
    for name, arguments in jobs.items():
        seconds, peak = measure_command("reconstruct", *arguments, "-o", folder / "cloud.ply")
        rows.append([name, f"{read_json(folder / 'cloud.json')['points']:,}", seconds, peak])
    print_table("Large jobs, whole command", ["Job", "Points", "Seconds", "Peak GB"], rows)


def main() -> None:
    if folder := real_data("maxi-marvin-tomato"):
        tomato(folder)
    maize()
    with tempfile.TemporaryDirectory() as scratch:
        if folder := real_data("arabidopsis-photos"):
            arabidopsis(folder, Path(scratch))
        large_jobs(Path(scratch))


if __name__ == "__main__":
    main()
