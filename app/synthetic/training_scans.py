"""The simulated scans that the shipped models learn from: rigs far more varied, and far worse, than the nominal ones.

Every cloud comes out of the real reconstruction. Its seeds are apart from those that `simulate` can be given.
"""

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from phytoscan.app.synthetic.scans import scan_on_turntable
from phytoscan.core.cloud import Cloud
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.reconstruction.carving.reconstruct import reconstruct_booth
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.reconstruction.structured_light.reconstruct import TurntableSettings
from phytoscan.segmentation.networks.unet.voxels import seen_colours
from phytoscan.simulation.booth import BOUNDS, booth_calibration, render_booth, render_silhouettes
from phytoscan.simulation.plant import Plant
from phytoscan.simulation.plants.pots import SOIL, STICK
from phytoscan.simulation.plants.tomato_truth import label_hull
from phytoscan.simulation.rendering.look import Look
from phytoscan.simulation.rice import PANICLE, STEM, grow_rice
from phytoscan.simulation.tomato import grow_tomato

_STREAM = 2**40


def training_scan(kind: str, seed: int) -> Cloud:
    """A labelled cloud to train on. Of 12 tomatoes, two are seedlings and one is missing from its pot."""
    rng = np.random.default_rng([_STREAM, seed, kind == "rice"])
    cloud = _rice(rng) if kind == "rice" else _seedling(rng) if seed % 6 == 5 else _tomato(rng, seed % 12 == 10)
    return Cloud(cloud.xyz, colour=seen_colours(cloud), label=cloud.label, meta={"plant": f"{kind}-{seed}"})


def _tomato(rng: np.random.Generator, empty: bool) -> Cloud:
    height = rng.uniform(450, 850) if rng.random() < 0.5 else None
    mesh = grow_tomato(rng, height=height, pot=rng.random() < 0.93 or empty).mesh
    if empty:
        mesh = mesh.select(mesh.label <= rng.choice([SOIL, STICK], p=[0.25, 0.75]))
    scale, voxel = ((1.0, 1.0), (0.7, 1.4), (0.5, 2.0), (0.3, 3.2))[rng.choice(4, p=[0.68, 0.1, 0.15, 0.07])]
    cameras = list(booth_calibration(scale, rng=rng).cameras)
    if rng.random() < 0.2:
        cameras = [cameras[view] for view in np.sort(rng.permutation(15)[: rng.integers(9, 15)])]
    error = rng.uniform(0, 0.03) * (rng.random() < 0.7)
    turns = [rigid(rotation_about(rng.normal(size=3), error * rng.normal(1, 0.4))) for _ in cameras]
    true = [
        replace(one, camera_from_world=turn @ one.camera_from_world) for one, turn in zip(cameras, turns, strict=True)
    ]
    images: list[np.ndarray | None] = list(render_booth(mesh, true, rng, Look.draw(rng)))
    masks = None
    if rng.random() < 0.6:
        # A loose threshold fattens every silhouette, and a capture with masks may lack some photographs.
        masks = _fattened(render_silhouettes(mesh, true), rng.uniform(0, 3.2) * scale)
        for view in rng.permutation(len(cameras))[: rng.integers(5)]:
            images[view] = None
    bounds = (*BOUNDS[0], *BOUNDS[1]) if rng.random() < 0.6 else None
    settings = BoothSettings(voxel, bounds, strict=rng.random() < 0.4, refine=rng.random() < 0.3)
    cloud = reconstruct_booth(cameras, images, masks, settings).cloud
    return label_hull(cloud, mesh) if len(cloud) else cloud


def _fattened(masks: list[np.ndarray], pixels: float) -> list[np.ndarray]:
    disc = (np.hypot(*np.mgrid[-4:5, -4:5]) <= pixels).astype(np.uint8)
    return [cv2.dilate(mask.view(np.uint8), disc) > 0 for mask in masks]


def _seedling(rng: np.random.Generator) -> Cloud:
    """Magnified to fill the rig's view, as a closer camera would see it."""
    plant = grow_tomato(rng, height=20 + 90 * rng.beta(1, 2.5), pot=False, stick=False)
    points, colour = plant.mesh.vertices, plant.mesh.colour
    zoom = min(2.5, 170 / float(np.ptp(points, axis=0).max()))
    points = (points - points[points[:, 2].argmin()]) * zoom + [0, 0, 8]
    plant = replace(plant, mesh=replace(plant.mesh, vertices=points, colour=colour * (0.7 / colour.max())))
    cloud = _on_turntable(plant, rng, rng.uniform(0.35, 0.5), rng.uniform(0, 0.35), rng.uniform(0, 0.25))
    return replace(cloud, xyz=cloud.xyz / zoom)


def _rice(rng: np.random.Generator) -> Cloud:
    """One in three come from a sharp rig. The rest are as blurred and sparse as the Panicle-3D scans."""
    if rng.random() < 1 / 3:
        plant = grow_rice(rng, filled=min(1, rng.uniform(0.7, 1.3)))
        cloud = _on_turntable(plant, rng, rng.choice([1, 0.75, 0.5]), 0, rng.uniform(0, 0.08))
        return _without_holder(cloud, plant.axis[0], rng) if rng.random() < 0.3 else cloud
    plant = grow_rice(rng, "compact" if rng.random() < 0.7 else None, rng.uniform(0.55, 1))
    cloud = _on_turntable(plant, rng, rng.uniform(0.38, 0.55), rng.uniform(-0.25, 0.15), rng.exponential(0.1))
    return _without_scraps(_without_holder(cloud, plant.axis[0], rng))


def _on_turntable(plant: Plant, rng: np.random.Generator, scale: float, swell: float, wobble: float) -> Cloud:
    """Every surface is moved out by `swell` mm, and nothing corrects the plant's `wobble` between stops."""
    mesh, pixel = plant.mesh, 0.245 / scale
    plant = replace(plant, mesh=replace(mesh, vertices=mesh.vertices + swell * mesh.vertex_normals()))
    settings = TurntableSettings(refine=False, voxel=pixel * rng.uniform(1, 1.5), sigma=pixel * rng.uniform(0.5, 1.6))
    angles = np.linspace(0, 360, rng.choice([8, 12, 15]), endpoint=False).tolist()
    return scan_on_turntable(plant, plant.kind, rng, scale, True, settings, angles=angles, wobble=wobble)


def _without_holder(cloud: Cloud, top: np.ndarray, rng: np.random.Generator) -> Cloud:
    """A black holder leaves a few points of its rim, or none."""
    height, off_axis = cloud.xyz[:, 2] - top[2], np.linalg.norm(cloud.xyz[:, :2] - top[:2], axis=1)
    holder = (height < 0) | ((height < 1.2) & (off_axis > 2.2))
    side = np.cos(np.arctan2(*(cloud.xyz[:, :2] - top[:2]).T) + rng.uniform(0, 7)) * rng.random()
    chance = np.exp(rng.uniform(-4, 0)) * (1 + side) * (height > -rng.exponential(2.5)) * (rng.random() < 0.8)
    stray = rng.exponential(0.003) * (height > -12)
    return cloud.select(~holder | (rng.random(len(cloud)) < chance + stray))


def _without_scraps(cloud: Cloud) -> Cloud:
    """In a blurred scan, scraps of rachis between the grains cannot be told from them, and count as panicle."""
    assert cloud.label is not None
    stem = np.flatnonzero(cloud.label == STEM)
    _, near = KDTree(cloud.xyz).query(cloud.xyz[stem], range(1, min(100, len(cloud)) + 1))
    label = cloud.label.copy()
    label[stem[(cloud.label[near] == STEM).mean(axis=1) < 0.5]] = PANICLE
    return replace(cloud, label=label)
