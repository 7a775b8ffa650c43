"""The simulated scans that the `plant` model learns from: every habit, as every kind of rig and scanner gives it."""

from dataclasses import replace

import numpy as np

from phytoscan.app.synthetic.conventions import with_folded_leaves_whole, with_rolled_blades_as_stem
from phytoscan.app.synthetic.hull_scans import booth_hull, ring_hull
from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import SOIL, STEMWORK, STICK
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.core.spatial.sampling import search_tree
from phytoscan.simulation.growing import grow_plant, grow_shoot, place_shoot
from phytoscan.simulation.mesh import Mesh, nearest_faces
from phytoscan.simulation.plant import Axis
from phytoscan.simulation.plants.curves import arc_lengths, point_at
from phytoscan.simulation.plants.habits import HABITS
from phytoscan.simulation.rice import grow_rice
from phytoscan.simulation.scanners import laser_scan, phone_scan
from phytoscan.simulation.tomato import grow_tomato

SEED_STREAM = 2**40  # Keeps these plants apart from any that `simulate` can be asked for.

# For each habit: its share of the scans, and the shares of those that come from the booth and from a ring of cameras.
# The rest come from scanners. Rice panicles are there only so that their form is recognised.
MIXTURE = {
    "tomato seedling": (0.12, 0.04, 0.03),
    "tomato": (0.10, 0.55, 0.08),
    "maize": (0.19, 0.06, 0.13),
    "sorghum": (0.12, 0.08, 0.04),
    "tillering cereal": (0.015, 0.1, 0.1),
    "soybean": (0.15, 0.07, 0.03),
    "tobacco": (0.07, 0.14, 0.06),
    "simple leaves": (0.04, 0.12, 0.08),
    "opposite leaves": (0.015, 0.12, 0.08),
    "lobed leaves": (0.02, 0.12, 0.08),
    "pinnate leaves": (0.025, 0.12, 0.1),
    "rosette": (0.02, 0.12, 0.08),
    "arabidopsis": (0.075, 0.15, 0.55),
    "rice": (0.04, 0, 0),
}
PHONE_SHARE = 0.17  # Of the scanners' clouds.
COLOURED_SHARE = 0.35  # Of the clouds that do not come from the booth, which always gives colour.
EMPTY_SHARE = 0.03  # Of the pots.
FALLEN_SHARE = {"grass": 0.3, "broadleaf": 0.03}  # Of bare plants. A cut shoot is scanned as it happens to lie.
SMALLEST_BLADE = 0.0008  # Of a scan's points. People who label scans leave a smaller scrap with the stem.


def plant_scan(seed: int, habit: str | None = None) -> Cloud:
    """A cloud with its true classes, blades, leaves, main stem and growth form. Any habit, by default."""
    rng = np.random.default_rng([SEED_STREAM, seed, 2])
    habit = habit or str(rng.choice(list(MIXTURE), p=[share for share, _, _ in MIXTURE.values()]))
    meta = {"plant": f"plant-{seed}", "cultivar": habit}
    if habit == "rice":
        return replace(_panicle(rng), meta=meta | {"form": "panicle"})
    _, in_booth, in_ring = MIXTURE[habit]
    rig = rng.choice(["booth", "ring", "scanner"], p=[in_booth, in_ring, 1 - in_booth - in_ring])
    form = HABITS[habit].form if habit in HABITS else "broadleaf"
    pot = rng.random() < {"booth": 0.93, "ring": 0.45, "scanner": 0.1}[rig]
    mesh, stem = _grow(rng, habit, rig == "booth", pot)
    mesh = with_rolled_blades_as_stem(mesh, stem, rng) if form == "grass" else with_folded_leaves_whole(mesh, stem)
    if empty := pot and rng.random() < EMPTY_SHARE:
        mesh = mesh.select(mesh.label <= STICK)
    if not pot and rig != "booth" and rng.random() < FALLEN_SHARE.get(form, 0):
        fall = rigid(rotation_about([*rng.normal(size=2), 0], rng.uniform(10, 85)))
        mesh, stem = mesh.transformed(fall), stem._replace(path=stem.path @ fall[:3, :3].T)

    if rig == "booth":
        cloud = booth_hull(mesh, rng)
    else:
        seen = _without_lower_pot(mesh, stem.path[0, 2], rng) if pot else mesh
        cloud = ring_hull(mesh, seen.vertices, rng) if rig == "ring" else _scanned(seen, habit, rng)
        cloud = replace(cloud, colour=_blurred_colours(cloud, seen, rng) if rng.random() < COLOURED_SHARE else None)
    labels = {"label": cloud.label, "instance": cloud.instance, "blade": cloud.blade}
    scalars = {"main_stem": _on_main_stem(cloud, stem)}
    return Cloud(
        cloud.xyz, colour=cloud.colour, **labels, scalars=scalars, meta=meta | ({} if empty else {"form": form})
    )


def _grow(rng: np.random.Generator, habit: str, in_booth: bool, pot: bool) -> tuple[Mesh, Axis]:
    """The plant's mesh and its main stem. A plant with no pot seldom has a stick."""
    stick = None if pot or rng.random() < 0.25 else False
    if habit == "tomato":
        height = rng.uniform(450, 850) if in_booth and rng.random() < 0.5 else None
        height = height if in_booth or rng.random() < 0.5 else rng.uniform(25, 250)
        plant = grow_tomato(rng, None, height, pot, stick, trusses=int(rng.choice(3, p=[0.55, 0.3, 0.15])))
    elif in_booth:
        plant = grow_plant(rng, "plant", habit, pot=pot, stick=stick)
    else:
        shoot = place_shoot(rng, grow_shoot(rng, habit), np.zeros(3), 1.0, pot, stick)
        return shoot.body, shoot.stem
    return plant.mesh, plant.axes[0]


def _without_lower_pot(mesh: Mesh, soil: float, rng: np.random.Generator) -> Mesh:
    """People crop a scan anywhere from the pot's foot to just under the soil, and sometimes to a patch of soil."""
    centres, pot = mesh.vertices[mesh.faces[:, 0]], mesh.label == SOIL
    depth, out = soil - centres[:, 2], np.linalg.norm(centres[:, :2] - centres[pot, :2].mean(axis=0), axis=1)
    kept = (depth < 4 + rng.exponential(25)) & (out < out[pot].max() * rng.uniform(0.3, 3))
    return mesh.select(kept | ~pot)


def _scanned(mesh: Mesh, habit: str, rng: np.random.Generator) -> Cloud:
    """Most published clouds have been thinned to some thousands of points, whatever the plant's size."""
    points = rng.lognormal(np.log(4400 if habit == "soybean" else 7500), 0.35) * (4 if rng.random() < 0.08 else 1)
    areas = mesh.face_areas()
    points *= min(areas.sum() / max(areas[mesh.label >= STEMWORK].sum(), 1), 3) * (2 if habit == "tomato" else 1)
    cloud = (phone_scan if rng.random() < PHONE_SHARE else laser_scan)(mesh, int(min(points, 100_000)), rng)
    assert cloud.blade is not None and cloud.label is not None
    scrap = (cloud.blade > 0) & (np.bincount(cloud.blade)[cloud.blade] < min(SMALLEST_BLADE * len(cloud), 12))
    return replace(
        cloud, blade=np.where(scrap, UNLABELLED, cloud.blade), label=np.where(scrap, UNLABELLED, cloud.label)
    )


def _panicle(rng: np.random.Generator) -> Cloud:
    """Mostly as blurred as real scans are, in which the grains run together into one skin."""
    plant = grow_rice(rng, "compact" if rng.random() < 0.65 else None, rng.uniform(0.55, 1))
    mesh, foot = plant.mesh, plant.axis[0, 2]
    mesh = mesh.select(mesh.vertices[mesh.faces[:, 0], 2] > foot - rng.choice([-2, 1, 4, 30]))
    mesh = replace(mesh, vertices=mesh.vertices + rng.uniform(0, 0.6) * mesh.vertex_normals())
    cloud = laser_scan(mesh, int(rng.lognormal(np.log(14_000), 0.3)), rng)
    near = search_tree(cloud.xyz).query(cloud.xyz, range(1, int(rng.integers(2, 16))))[1]
    cloud = replace(cloud, xyz=(cloud.xyz[near].mean(axis=1) + cloud.xyz[near[:, :2]].mean(axis=1)) / 2)
    # A black holder leaves few points.
    cloud = cloud.select((cloud.xyz[:, 2] > foot + 1) | (rng.random(len(cloud)) < np.exp(rng.uniform(-3.5, 0))))
    return Cloud(cloud.xyz, colour=cloud.colour if rng.random() < 0.5 else None, label=np.full(len(cloud), UNLABELLED))


def _blurred_colours(cloud: Cloud, mesh: Mesh, rng: np.random.Generator) -> np.ndarray:
    """(N, 3) RGB, each from a little way off, so that colour does not draw an organ's edge for the network."""
    blur = float(np.ptp(mesh.vertices, axis=0).max()) * rng.uniform(0.002, 0.008)
    faces, _ = nearest_faces(mesh, cloud.xyz + rng.normal(0, blur, cloud.xyz.shape), max(blur, 0.6))
    return np.rint(255 * mesh.colour[mesh.faces[faces, 0]].clip(0.01, 1)).astype(np.uint8)


def _on_main_stem(cloud: Cloud, stem: Axis) -> np.ndarray:
    """(N,) bool: stemwork of no leaf that lies about as near the stem's centre line as the stem's own surface does."""
    assert cloud.instance is not None
    rows, found = np.flatnonzero((cloud.label == STEMWORK) & (cloud.instance == 0)), np.zeros(len(cloud), bool)
    if len(rows):
        line = point_at(stem.path, np.linspace(0, arc_lengths(stem.path)[-1], 1000))
        distance = search_tree(line).query(cloud.xyz[rows])[0]
        found[rows] = distance < 1.4 * stem.radius.max() + 1.5 * max(np.quantile(distance, 0.3) - stem.radius.min(), 0)
    return found
