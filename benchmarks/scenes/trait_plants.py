"""Simulated shoots of every form with their true traits, for fitting and scoring the traits."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.app.learning.segment import load_model, model_path
from phytoscan.app.synthetic.scans import scan_plant
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import STEMWORK
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.segmentation.model import segment_cloud
from phytoscan.simulation import grow_plant
from phytoscan.simulation.booth import BOUNDS
from phytoscan.simulation.plant import Plant
from phytoscan.simulation.plants.habits import HABITS
from phytoscan.simulation.scanners import laser_scan, phone_scan
from phytoscan.traits.dictionary import TRAITS
from phytoscan.traits.shoots.doubts import GROSS

KINDS = ("tomato", "maize", "sorghum", "soybean", "tobacco", "arabidopsis")
# What the judges learn from: every habit, and more of the crops.
MIX = (*HABITS, "tomato", "tomato", "tomato", "tomato seedling", "tomato seedling", "arabidopsis", "soybean")

_model = cache(load_model)


@dataclass(frozen=True)
class Subject:
    """One plant and the way in which it is scanned: from the booth's pictures, or as by a laser or a phone.

    `habit` is one of `HABITS`, or tomato. Clouds are kept in the folder `cache`, if there is one.
    """

    habit: str
    seed: int
    index: int
    in_booth: bool
    varied: bool = False
    cache: Path | None = None

    @property
    def name(self) -> str:
        return f"{self.habit}-{self.seed}-{self.index}-{'booth' if self.in_booth else 'scan'}"

    def true_cloud(self) -> Cloud:
        """With true `label`, `blade` and `instance`, and the rest of the truth in `meta["truth"]`."""
        return self._kept(self.name, self._scan)

    def labelled(self, true: Cloud, model: str) -> Cloud:
        """The same points as `model` labels them."""
        digest = hashlib.sha256(model_path(model).read_bytes()).hexdigest()[:8]

        def label() -> Cloud:
            return replace(segment_cloud(true, _model(model)), colour=None, visible=None)

        return self._kept(f"{self.name}-{digest}", label)

    def _kept(self, name: str, make: Callable[[], Cloud]) -> Cloud:
        if self.cache is None:
            return make()
        if not (path := self.cache / f"{name}.npz").exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            write_cloud(path, make())
        return read_cloud(path)

    def _scan(self) -> Cloud:
        kind, cultivar = (self.habit, None) if self.habit in KINDS else ("plant", self.habit)
        if self.in_booth:
            scanned = scan_plant(kind, self.seed, self.index, cultivar=cultivar, varied=self.varied)
            plant, cloud = scanned.plant, scanned.cloud
        else:
            rng = np.random.default_rng([self.seed, self.index])
            plant = grow_plant(
                rng, kind, cultivar, pot=rng.random() < 0.12, stick=None if rng.random() < 0.3 else False
            )
            points = int(4000 * 10 ** rng.random() * (2 if kind == "tomato" else 1))
            cloud = replace((laser_scan if rng.random() < 0.7 else phone_scan)(plant.mesh, points, rng), colour=None)
        meta = {key: value for key, value in cloud.meta.items() if key not in ("label_digests", "form")}
        scalars = {name: values for name, values in cloud.scalars.items() if name == "clipped"}
        meta["truth"] = _truth(plant) | {"form": "broadleaf" if kind == "tomato" else HABITS[self.habit].form}
        return replace(cloud, view_colours=None, normals=None, scalars=scalars, meta=meta)


def _truth(plant: Plant) -> dict[str, Any]:
    stem, body = plant.axes[0], plant.mesh.select(plant.mesh.label >= STEMWORK).vertices
    radii = np.broadcast_to(stem.radius, len(stem.path))
    traits = [(row.trait, row.rank, row.value) for row in plant.traits]
    leaves = plant.axes[1 : 1 + int(plant.trait("leaf_count"))]
    nodes = [int(np.linalg.norm(stem.path - leaf.path[0], axis=1).argmin()) for leaf in leaves]
    for rank, (below, node) in enumerate(pairwise(nodes), 2):
        traits.append(("internode_diameter", rank, 2 * float(np.median(radii[min(below, node) : node + 1]))))
    return {
        "traits": traits,
        "stem": np.column_stack([stem.path, radii]).round(3).tolist(),
        "leaves": [leaf.path.round(2).tolist() for leaf in leaves],
        "fits": bool(((body >= BOUNDS[0]) & (body <= BOUNDS[1])).all()),
    }


def true_values(cloud: Cloud) -> dict[tuple[str, int | None], float]:
    """By trait and rank."""
    return {(trait, rank): value for trait, rank, value in cloud.meta["truth"]["traits"]}


def is_gross(trait: str, value: float, true: float | None) -> bool:
    """Over 20 % or 20 degrees off, a wrong count, or a value of a leaf or an internode that the plant does not have."""
    if true is None:
        return True
    if TRAITS[trait].unit == "deg":
        return abs((value - true + 180) % 360 - 180) > 100 * GROSS
    return abs(value - true) > (0 if TRAITS[trait].unit == "count" else GROSS * true)
