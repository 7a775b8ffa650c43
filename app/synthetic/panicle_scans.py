"""The simulated scans that the `rice` model learns from. Every cloud comes out of the real reconstruction."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from phytoscan.app.synthetic.scans import scan_on_turntable
from phytoscan.app.synthetic.training_scans import SEED_STREAM
from phytoscan.core.cloud import Cloud
from phytoscan.core.spatial.sampling import spacing
from phytoscan.reconstruction.structured_light.settings import TurntableSettings
from phytoscan.segmentation.networks.unet.voxels import seen_colours
from phytoscan.simulation.mesh import sample_surface, tube
from phytoscan.simulation.plant import Plant
from phytoscan.simulation.rice import PANICLE, STEM, grow_rice

LUMP_SHARE = 0.4  # Of the blurred scans, in which part of the holder has run together as grains do.
LONGEST_GAP = 4.0  # mm. People follow the rachis up from the culm, and give up at a longer gap in it.


def panicle_scan(seed: int) -> Cloud:
    """A labelled cloud to train on."""
    cloud = _rice(np.random.default_rng([SEED_STREAM, seed, 1]))
    return Cloud(cloud.xyz, colour=seen_colours(cloud), label=cloud.label, meta={"plant": f"rice-{seed}"})


def _rice(rng: np.random.Generator) -> Cloud:
    """One in three come from a sharp rig. The rest are as blurred and sparse as the Panicle-3D scans."""
    if rng.random() < 1 / 3:
        plant = grow_rice(rng, filled=min(1, rng.uniform(0.7, 1.3)))
        cloud = _on_turntable(plant, rng, rng.choice([1, 0.75, 0.5]), 0, rng.uniform(0, 0.08))
        return _without_holder(cloud, plant.axis[0], rng) if rng.random() < 0.3 else cloud
    plant = grow_rice(rng, "compact" if rng.random() < 0.7 else None, rng.uniform(0.55, 1))
    cloud = _on_turntable(plant, rng, rng.uniform(0.38, 0.55), rng.uniform(-0.25, 0.15), rng.exponential(0.1))
    cloud = _without_scraps(_without_holder(cloud, plant.axis[0], rng))
    return _with_lump(cloud, plant.axis[0], rng) if rng.random() < LUMP_SHARE else cloud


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


def _with_lump(cloud: Cloud, top: np.ndarray, rng: np.random.Generator) -> Cloud:
    """The holder's rim, or a clip or putty on it, as a thick arc about the foot of the stem at `top` (3,)."""
    turn = rng.uniform(0, 2 * np.pi) + np.linspace(0, rng.uniform(1.2, 2 * np.pi), 24)
    ring = rng.uniform(4, 17) * np.column_stack([np.cos(turn), np.sin(turn), 0 * turn])
    ring[:, 2] = ring[:, :2] @ rng.normal(0, 0.1, 2) + rng.uniform(-4, 2)
    arc = tube(top + ring + np.r_[rng.normal(0, 2, 2), 0], rng.uniform(1, 3.5), rng.uniform(0.1, 0.6), STEM)
    lump = sample_surface(arc, spacing(cloud.xyz) * rng.uniform(0.8, 1.6), rng)
    xyz = np.vstack([cloud.xyz, lump.xyz + rng.normal(0, 0.2, lump.xyz.shape)])
    colour = seen_colours(cloud)
    assert colour is not None and cloud.label is not None and lump.colour is not None
    return Cloud(xyz, colour=np.vstack([colour, lump.colour]), label=np.r_[cloud.label, np.full(len(lump), STEM)])


def _without_scraps(cloud: Cloud) -> Cloud:
    """In a blurred scan, scraps of rachis between the grains cannot be told from them, and count as panicle."""
    assert cloud.label is not None
    stem = np.flatnonzero(cloud.label == STEM)
    _, near = KDTree(cloud.xyz).query(cloud.xyz[stem], range(1, min(100, len(cloud)) + 1))
    label = cloud.label.copy()
    label[stem[(cloud.label[near] == STEM).mean(axis=1) < 0.5]] = PANICLE
    stem = np.flatnonzero(label == STEM)
    stem = stem[np.argsort(cloud.xyz[stem, 2])]
    height = cloud.xyz[stem, 2]
    gap = (np.diff(height, prepend=-np.inf) > LONGEST_GAP) & (height > np.quantile(cloud.xyz[:, 2], 0.1))
    label[stem[np.cumsum(gap) > 0]] = PANICLE
    return replace(cloud, label=label)
