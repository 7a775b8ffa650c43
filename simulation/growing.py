"""Plants of any kind, standing in the middle of the booth with their ground truth."""

from dataclasses import replace
from typing import Any

import numpy as np

from phytoscan.core.crops import STEMWORK, GrowthForm, find_crop
from phytoscan.core.errors import InputError
from phytoscan.simulation.mesh import merge
from phytoscan.simulation.plant import Axis, Plant, TrueSkeleton
from phytoscan.simulation.plants.broadleaf import BroadleafHabit, grow_broadleaf
from phytoscan.simulation.plants.curves import arc_lengths
from phytoscan.simulation.plants.foliage import LeafShape
from phytoscan.simulation.plants.grass import GrassHabit, grow_grass
from phytoscan.simulation.plants.habits import HABITS
from phytoscan.simulation.plants.inflorescence import InflorescenceHabit, grow_inflorescence
from phytoscan.simulation.plants.pots import Pot, Stick
from phytoscan.simulation.plants.shoot import Shoot, draw_values
from phytoscan.simulation.plants.truth import TrueLeaf, shoot_traits

BOOTH_CENTRE = (200.0, 200.0)  # mm
BOOTH_ROOM = (190.0, 610.0)  # mm that a plant may reach from its stem and above its soil
BOOTH_SMALLEST = 140.0  # mm across. The booth's pixels are too coarse for the organs of a smaller plant.
HEIGHTS = (10.0, 3000.0)  # mm


def grow_plant(
    rng: np.random.Generator,
    kind: str,
    cultivar: str | None = None,
    height: float | None = None,
    pot: bool = True,
    stick: bool | None = None,
) -> Plant:
    """A plant of any `kind` that `--kind` takes. What is left as None is drawn at random.

        plant = grow_plant(np.random.default_rng(0), "maize")
        plant.mesh, plant.trait("leaf_area", rank=2)

    The kind `plant` draws one of `HABITS`, which `cultivar` may name. With no `height` (mm), a shoot is made to fit
    the booth. Rice is a panicle for the turntable.
    """
    kind = find_crop(kind).name
    if kind == "tomato":
        from phytoscan.simulation.tomato import grow_tomato

        return grow_tomato(rng, cultivar, height, pot, stick)
    if kind == "rice":
        from phytoscan.simulation.rice import grow_rice

        if height is not None:
            raise InputError("a height can be chosen for a shoot, but not for a panicle")
        return grow_rice(rng, cultivar)
    choices = list(HABITS) if kind == "plant" else [kind]
    if cultivar not in (None, *choices):
        raise InputError(f"there is no cultivar {cultivar!r} of {kind}; choose from {', '.join(choices)}")
    if height is not None and not HEIGHTS[0] <= height <= HEIGHTS[1]:
        raise InputError(f"a simulated plant is {HEIGHTS[0]:g} to {HEIGHTS[1]:g} mm high, not {height:g}")
    habit = cultivar or choices[rng.integers(len(choices))]
    shoot = grow_shoot(rng, habit)
    reach, top = np.abs(shoot.body.vertices[:, :2]).max(), shoot.body.vertices[:, 2].max()
    fitting = min(BOOTH_ROOM[0] / reach, BOOTH_ROOM[1] / top, max(1, BOOTH_SMALLEST / max(2 * reach, top)))
    base = np.r_[rng.normal(BOOTH_CENTRE, 4), rng.uniform(40, 85)]
    shoot = place_shoot(rng, shoot, base, fitting if height is None else height / top, pot, stick)
    return _with_truth(kind, habit, shoot)


def growth_form(plant: Plant) -> GrowthForm:
    return find_crop(plant.kind).form or HABITS[plant.cultivar].form


def grow_shoot(rng: np.random.Generator, habit: str) -> Shoot:
    """A shoot of one of `HABITS`, at its natural size."""
    form, plant, leaf = HABITS[habit]
    values = draw_values(rng, plant)
    if form == "grass":
        return grow_grass(rng, GrassHabit(**values | {"shed": max(0, values["shed"])}))
    shape = LeafShape(**draw_values(rng, leaf))
    if form == "inflorescence":
        return grow_inflorescence(rng, InflorescenceHabit(**values), shape)
    return grow_broadleaf(rng, BroadleafHabit(**values), shape)


def place_shoot(
    rng: np.random.Generator, shoot: Shoot, base: np.ndarray, scale: float, pot: bool, stick: bool | None
) -> Shoot:
    """The shoot `scale` times as large, leaving the soil at `base` (3,). Pot and stick become part of its body."""
    height = scale * float(shoot.body.vertices[:, 2].max())
    container = Pot.draw(rng, base + np.r_[rng.normal(0, 3, 2), 0], height)

    def moved(points: np.ndarray, leaves: Any) -> np.ndarray:
        """Those points that belong to `leaves` rest on the pot where they would sink into it."""
        points = base + scale * points
        if pot:
            points[leaves] = container.lift(points[leaves])
        return points

    body = shoot.body
    parts = [
        replace(body, vertices=moved(body.vertices, np.unique(body.faces[(body.blade > 0) | (body.instance > 0)])))
    ]
    stem = Axis(base + scale * shoot.stem.path, scale * shoot.stem.radius)
    leaves = tuple(
        leaf._replace(path=moved(leaf.path, slice(1, None)), radius=scale * leaf.radius) for leaf in shoot.leaves
    )
    if pot:
        parts.append(container.mesh(rng))
    stem_height = stem.path[-1, 2] - base[2]
    if rng.random() < np.interp(stem_height, [100, 400], [0.03, 0.4]) if stick is None else stick:
        parts.append(Stick.draw(rng, base, stem_height, stem.radius[0]).mesh(rng, stem.path, stem.radius))
    return Shoot(merge(parts), stem, shoot.nodes, leaves, scale * shoot.blades)


def _with_truth(kind: str, habit: str, shoot: Shoot) -> Plant:
    leaves = [
        TrueLeaf(leaf.path, arc_lengths(leaf.path)[-1], *blade)
        for leaf, blade in zip(shoot.leaves, shoot.blades, strict=True)
    ]
    body, nods = shoot.body.select(shoot.body.label >= STEMWORK), HABITS[habit].form == "inflorescence"
    traits = shoot_traits(body, shoot.stem, shoot.nodes, leaves, nods)
    axes = (shoot.stem, *shoot.leaves)
    return Plant(kind, habit, shoot.body, TrueSkeleton.from_axes(axes), traits, axes)
