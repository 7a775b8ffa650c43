"""How near sheets, grains and the soil come to the truth: `python -m benchmarks.accuracy.surfaces [PART...]`.

The default seed was not used in development.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import print_table, real_data
from phytoscan.app.learning.segment import segment
from phytoscan.app.synthetic.scans import scan_plant
from phytoscan.core.camera import Camera
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.tables import read_table
from phytoscan.reconstruction.carving.reconstruct import reconstruct_booth
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.simulation.booth import BOUNDS
from phytoscan.simulation.growing import grow_plant
from phytoscan.simulation.plant import Plant
from phytoscan.simulation.rendering.raster import cover, to_screen
from phytoscan.simulation.scanners import laser_scan, phone_scan
from phytoscan.traits.measurement import Measurement, measure_cloud
from phytoscan.traits.surfaces.blades import fit_blades
from phytoscan.traits.surfaces.mesh import organ_mesh

TEST_SEED = 7315
KINDS = ("tomato", "maize", "soybean", "tobacco", "sorghum")
SMALLEST_LEAF = 200.0  # mm2
LEAF_AND_STEM = (1, 2, 4)  # In the real tomato's annotations, where 0 is the backdrop.


def _whole_leaves(plant: Plant, cloud: Cloud) -> Iterator[tuple[float, float, float]]:
    """For each leaf inside the cloud's volume: the relative errors of its area, blade length and blade width."""
    mesh, blades = plant.mesh, fit_blades(cloud)
    corners = mesh.vertices[mesh.faces[:, 0]]
    outside = ((corners < BOUNDS[0]) | (corners > BOUNDS[1])).any(axis=1) & ("voxel" in cloud.meta)
    for row in plant.traits:
        own = (mesh.instance == row.rank) & (mesh.blade > 0)
        if row.trait == "leaf_area" and row.value >= SMALLEST_LEAF and outside[own].mean() < 0.02:
            found = [blades[number] for number in np.unique(mesh.blade[own]) if number in blades]
            terminal = blades.get(mesh.blade[own].min())
            yield (
                sum(blade.area for blade in found) / row.value - 1,
                (terminal.length if terminal else 0) / plant.trait("blade_length", row.rank) - 1,
                (terminal.width if terminal else 0) / plant.trait("blade_width", row.rank) - 1,
            )


def shoots(seed: int, count: int) -> None:
    errors, soil = defaultdict(list), []
    for index in range(count):
        kind, rng = KINDS[index % len(KINDS)], np.random.default_rng([seed, index])
        scanned = scan_plant(kind, seed, index, varied=index % 2 == 1)
        errors["booth, 1 mm"] += _whole_leaves(scanned.plant, scanned.cloud)
        soil.append(abs(scanned.cloud.meta.get("soil", np.nan) - scanned.plant.axes[0].path[0, 2]))
        plant = grow_plant(rng, kind, height=150 if kind == "tomato" else None, pot=False, stick=False)
        for name, scanner, points in (
            ("laser", laser_scan, 30_000),
            ("laser", laser_scan, 4096),
            ("phone", phone_scan, 7000),
        ):
            errors[f"{name}, {points:,} points"] += _whole_leaves(plant, scanner(plant.mesh, points, rng))
    rows = [
        (
            name,
            len(own),
            100 * np.mean(own, axis=0)[0],
            100 * np.median(np.abs(own), axis=0)[0],
            *100 * np.abs(own).mean(axis=0),
        )
        for name, own in errors.items()
    ]
    header = ("scan", "leaves", "area bias %", "median area error %", "mean area error %", "length %", "width %")
    print_table(f"{count} simulated plants with true blades", header, rows)
    print(f"\nSoil found for {np.isfinite(soil).sum()} of {count}; the worst is {np.nanmax(soil):.1f} mm off.")


def grains(seed: int, count: int) -> None:
    results = defaultdict(list)
    for index in range(count // 2):
        scanned = scan_plant("rice", seed, index)
        for row in measure_cloud(scanned.cloud, "rice").rows:
            if row.value and row.low is not None and row.high is not None:
                true = scanned.plant.trait(row.trait)
                results[row.trait].append((abs(100 * (row.value / true - 1)), row.flag, row.low <= true <= row.high))
    rows = []
    for trait, own in results.items():
        errors, flags, covered = zip(*own, strict=True)
        unflagged = [error for error, flag, _ in own if not flag]
        rows.append(
            (
                trait,
                len(own),
                np.mean(errors),
                max(errors),
                sum(map(bool, flags)),
                max(unflagged, default=0),
                sum(covered),
            )
        )
    header = ("trait", "panicles", "mean error %", "worst %", "flagged", "worst unflagged %", "inside the interval")
    print_table(f"{count // 2} simulated panicles", header, rows)


def _maize_areas(given: Cloud, measured: Cloud) -> dict[int, float]:
    """By given blade: the area of the blade of `measured` that overlaps it by more than half of their union."""
    assert given.blade is not None and measured.blade is not None
    areas = {}
    for number, blade in fit_blades(measured).items():
        own = measured.blade == number
        match = int(np.bincount(given.blade[own]).argmax())
        if np.sum(own & (given.blade == match)) > np.sum(own | (given.blade == match)) / 2:
            areas[match] = blade.area
    return areas


def maize(*_: int) -> None:
    if not (folder := real_data("labelled-plants")):
        return
    table, rows = read_table(folder / "measured-areas.csv"), []
    leaves = list(zip(table.text("plant"), table.numbers("blade").astype(int), strict=True))
    clouds = {plant: read_cloud(folder / "maize-measured" / f"{plant}_d00.ply") for plant in dict(leaves)}
    for name, labelled in (("given blades", lambda cloud: cloud), ("bare points", _from_bare_points)):
        found = {plant: _maize_areas(cloud, labelled(cloud)) for plant, cloud in clouds.items()}
        areas = np.array([found[plant].get(blade, np.nan) for plant, blade in leaves])
        true, areas = table.numbers("area_mm2")[np.isfinite(areas)], areas[np.isfinite(areas)]
        error, bias = np.median(np.abs(areas / true - 1)), areas.sum() / true.sum() - 1
        fit = 1 - np.sum((areas - true) ** 2) / np.sum((true - true.mean()) ** 2)
        rows.append(
            (name, f"{len(areas)} of {len(leaves)}", 100 * error, 100 * bias, np.corrcoef(areas, true)[0, 1] ** 2, fit)
        )
    header = ("from", "leaves found", "median error %", "bias of the total %", "squared correlation", "R2 about y = x")
    print_table("Real maize with measured leaf areas", header, rows)


def _from_bare_points(cloud: Cloud) -> Cloud:
    return measure_cloud(segment(Cloud(cloud.xyz), leaves=False), "maize").cloud


def _real_tomato(folder: Path) -> tuple[Sequence[Camera], list[np.ndarray | None], list[np.ndarray]]:
    """Its cameras, its photographs with None for the four that are missing, and its annotations."""
    photographs = {int(path.stem[-2:]): cv2.imread(str(path))[..., ::-1].copy() for path in folder.glob("images/*.png")}
    annotations = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted(folder.glob("annotations/*.png"))]
    return read_cameras(folder / "camera_poses").cameras, [photographs.get(view) for view in range(15)], annotations


def _measured(cameras: Sequence[Camera], images: list, masks: list, voxel: float) -> Measurement:
    cloud = reconstruct_booth(cameras, images, masks, BoothSettings(voxel, (*BOUNDS[0], *BOUNDS[1]))).cloud
    return measure_cloud(segment(cloud, leaves=False), "tomato")


def views(*_: int) -> None:
    if not (folder := real_data("maxi-marvin-tomato")):
        return
    (cameras, images, annotations), rows = _real_tomato(folder), []
    for view, (camera, truth) in enumerate(zip(cameras, annotations, strict=True)):
        others = [other for other in range(len(cameras)) if other != view]
        result = _measured(
            [cameras[v] for v in others], [images[v] for v in others], [annotations[v] > 0 for v in others], 1.0
        )
        mesh = organ_mesh(result.sheets, {}, result.organs.skeleton if result.organs else None)
        drawn = cover(camera.shape, to_screen(camera, mesh.vertices.xyz), mesh.faces)
        rows.append((camera.name, 100 * np.mean(truth[drawn] == 0), 100 * drawn[np.isin(truth, LEAF_AND_STEM)].mean()))
    rows.append(("mean", *np.mean([row[1:] for row in rows], axis=0)))
    header = ("view", "drawn on the backdrop %", "leaf and stem covered %")
    print_table("The real tomato's organs, drawn into a view that did not carve them", header, rows)


def voxels(*_: int) -> None:
    if not (folder := real_data("maxi-marvin-tomato")):
        return
    (cameras, images, annotations), rows = _real_tomato(folder), []
    masks = [annotation > 0 for annotation in annotations]
    only_missing = [mask if image is None else None for mask, image in zip(masks, images, strict=True)]
    for source, given in (("masks", masks), ("photographs", only_missing)):
        for voxel in (1.0, 1.5, 2.0):
            result = _measured(cameras, images, given, voxel)
            area = sum(blade.area for blade in result.sheets.values())
            rows.append((source, voxel, len(result.sheets), round(area), result.cloud.meta.get("soil")))
    print_table("The real tomato", ("from", "voxel mm", "blades", "leaf area mm2", "soil mm"), rows)


PARTS: dict[str, Callable[[int, int], None]] = {part.__name__: part for part in (shoots, grains, maize, views, voxels)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}. Default: all.")
    parser.add_argument("--count", type=int, default=20, help="Simulated shoots; half as many panicles.")
    parser.add_argument("--seed", type=int, default=TEST_SEED)
    options = parser.parse_args()
    for part in options.parts or PARTS:
        PARTS[part](options.seed, options.count)


if __name__ == "__main__":
    main()
