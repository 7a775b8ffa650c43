"""A tomato's organs: compound leaves, seed leaves and flower trusses."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.simulation.mesh import Mesh, merge, sheets, tube
from phytoscan.simulation.plant import Axis
from phytoscan.simulation.plants.blades import blade_widths, paint_blades, shape_blades
from phytoscan.simulation.plants.cultivars import Form
from phytoscan.simulation.plants.curves import Curve, arc_lengths, arch, branch_off
from phytoscan.simulation.plants.trusses import grow_truss

RACHIS_STEPS, STALK_STEPS = 41, 7
DEEPEST_PLUNGE = 0.22  # Of a leaf's length that the pot may lift it by before it looks crushed.

# Lifts points (..., 3) out of the soil and the pot.
Ground = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Organ:
    """`rachis` starts on the stem's centre line, `stalks` branch from it, and `length` (mm) runs on to the tip.

    `end_blade` is the length and width of a leaf's terminal blade, in mm.
    """

    mesh: Mesh
    rachis: Axis
    stalks: tuple[Axis, ...]
    length: float
    end_blade: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Grower:
    """Grows the organs of one plant. Each leaves `node` (3,) along the unit `direction` (3,); lengths are mm."""

    rng: np.random.Generator
    form: Form
    ground: Ground

    def leaf(self, node: np.ndarray, direction: np.ndarray, length: float, age: float, pairs: int, rank: int) -> Organ:
        """A compound leaf with `pairs` of leaflets. `age` runs from 0 at the shoot's tip to 1 at the plant's foot."""
        rng, form = self.rng, self.form
        colour = self._leaf_colour(age)
        blade = length * form.blade_length * rng.uniform(0.9, 1.1) * np.interp(length, [40, 200], [1.2, 1])
        blade = np.minimum(blade * np.interp(pairs, [0, 1, 2], [1.6, 1.25, 1]), 0.7 * length)
        droop = form.droop * rng.uniform(0.65, 1.3) * (0.75 + 0.3 * age) * np.interp(length, [20, 200], [0.4, 1])
        swerve, roll, twist = rng.normal(0, [0.3, 0.12, 0.3])
        rachis = arch(node, direction, length - blade, droop, RACHIS_STEPS, swerve, roll, twist, rng.uniform(1, 1.5))
        rachis = rachis._replace(points=self.ground(rachis.points))
        girth = form.stalk_girth * np.interp(length, [5, 30, 120, 350], [0.3, 0.7, 1.4, 2.6])
        share = np.linspace(0, 1, RACHIS_STEPS)
        radius = girth * (1 - 0.58 * share + 0.45 * np.exp(-arc_lengths(rachis.points) / (4 * girth)))

        places = np.linspace(rng.uniform(0.24, 0.4) if pairs > 1 else 0.7, rng.uniform(0.8, 0.88), pairs)
        sizes = blade * np.linspace(0.95 if pairs > 1 else rng.uniform(0.4, 0.72), rng.uniform(0.6, 0.95), pairs)[::-1]
        stalks, thick, sizes = self._stalks(rachis, places, sizes, girth)
        ends = Curve(*(np.vstack([a[-1:], b[:, -1]]) for a, b in zip(rachis, stalks, strict=True)))
        blades = self._blades(ends, np.r_[blade, sizes], age)
        parts = [
            tube(rachis.points, radius, form.stem_colour, STEMWORK, rank, sides=8),
            tube(stalks.points, thick, (form.stem_colour + colour) / 2, STEMWORK, rank, sides=6),
            sheets(blades, paint_blades(rng, blades.shape, colour), FOLIAGE, rank).as_blades(len(blades)),
            *self._small_leaflets(rachis, places, stalks, sizes, colour, rank),
        ]
        branches = tuple(Axis(path, radii, instance=rank) for path, radii in zip(stalks.points, thick, strict=True))
        total = arc_lengths(np.vstack([rachis.points, blades[0, :, 3]]))[-1]
        return Organ(merge(parts), Axis(rachis.points, radius, instance=rank), branches, total, _size_of_first(blades))

    def resting_leaf(
        self, node: np.ndarray, direction: np.ndarray, length: float, age: float, pairs: int, rank: int
    ) -> Organ:
        """The same, but a leaf that would plunge into the pot, and be crushed flat on it, is held up by it."""
        grower = self
        for _ in range(4 if (self.ground(below := node - [0, 0, length]) != below).any() else 0):
            trial = Grower(deepcopy(self.rng), grower.form, np.asarray)
            free = trial.leaf(node, direction, length, age, pairs, rank).mesh.vertices
            if (self.ground(free) - free).max() < DEEPEST_PLUNGE * length:
                break
            grower = replace(
                grower, form=replace(grower.form, droop=0.65 * grower.form.droop, wilt=0.75 * grower.form.wilt)
            )
        return grower.leaf(node, direction, length, age, pairs, rank)

    def seed_leaf(self, node: np.ndarray, direction: np.ndarray, length: float, rank: int) -> Organ:
        """A cotyledon: one narrow, smooth blade."""
        rng, form = self.rng, self.form
        stalk = arch(node, direction, length * rng.uniform(0.14, 0.34), rng.uniform(0, 0.3), STALK_STEPS)
        path, radius = self.ground(stalk.points), np.linspace(1.0, 0.7, STALK_STEPS) * form.stalk_girth
        droop, twist = rng.uniform(0.1, 1.2), rng.normal(0, 0.3)
        midrib = arch(path[-1:], stalk.along[-1:], 0.7 * length, droop, 14, twist=twist)
        blade = self.ground(shape_blades(rng, midrib, rng.uniform(0.24, 0.52, 1), np.zeros(1), 0.5, 0.2))
        parts = [
            tube(path, radius, form.stem_colour, STEMWORK, rank, sides=6),
            sheets(blade, paint_blades(rng, blade.shape, self._leaf_colour(1)), FOLIAGE, rank).as_blades(1),
        ]
        total = arc_lengths(np.vstack([path, blade[0, :, 3]]))[-1]
        return Organ(merge(parts), Axis(path, radius, instance=rank), (), total, _size_of_first(blade))

    def truss(self, node: np.ndarray, direction: np.ndarray, length: float, fruit: float = 0.0) -> Organ:
        """A stalk of buds, some of them in flower, or of fruit whose largest has a radius of `fruit` mm."""
        colours = self.form.leaf_colour, self.form.stem_colour
        mesh, peduncle = grow_truss(self.rng, node, direction, length, self.form.stalk_girth, fruit, colours)
        return Organ(mesh, peduncle, (), length)

    def shoot(self, node: np.ndarray, direction: np.ndarray, length: float) -> Organ:
        """A side shoot or the growing tip: a short stalk and a tuft of leaves too small to count."""
        rng = self.rng
        stalk = arch(node, direction, 0.45 * length, -0.05, STALK_STEPS, rng.normal(0, 0.2))
        radius = np.linspace(1, 0.75, STALK_STEPS) * (0.5 + length / 70)
        parts = [tube(stalk.points, radius, self.form.stem_colour, STEMWORK, sides=6)]
        tip, bearing = stalk.pick(-1), rng.uniform(0, 2 * np.pi)
        for index, share in enumerate((0.65, 0.45, 0.3)):
            turn = bearing + 2.4 * index
            heading = branch_off(tip, 0.5 * np.cos(turn), 0.5 * np.sin(turn))
            leaf = self.leaf(tip.points, heading, share * length, 0, 1 + (length > 15), 0).mesh
            parts.append(replace(leaf, label=np.array(FOLIAGE)))
        return Organ(merge(parts), Axis(stalk.points, radius), (), length)

    def _leaf_colour(self, age: float) -> np.ndarray:
        colour = self.form.leaf_colour * self.rng.normal(1, 0.06) * (1.05 - 0.1 * age)
        yellowing = self.rng.uniform(0.2, 0.8) if age > 0.9 and self.rng.random() < 0.25 else 0
        return colour + yellowing * (np.array([0.52, 0.46, 0.2]) - colour)

    def _stalks(
        self, rachis: Curve, places: np.ndarray, sizes: np.ndarray, girth: float
    ) -> tuple[Curve, np.ndarray, np.ndarray]:
        """The petiolules of the paired leaflets, their radii (k, steps), and the lengths (k,) of their blades."""
        rng, form, count = self.rng, self.form, 2 * len(places)
        hosts = rachis.pick(_rachis_index(np.repeat(places, 2) + rng.normal(0, 0.018, count)))
        sizes = np.repeat(sizes, 2) * rng.uniform(0.85, 1.12, count)
        spread = (-1.0) ** np.arange(count) * rng.normal(np.repeat(1.65 - 0.6 * places, 2), 0.16)
        heading = branch_off(hosts, spread, rng.normal(rng.uniform(0.15, 0.7), 0.2, count))
        length = girth + form.stalk_length * sizes * np.interp(sizes, [20, 100], [0.17, 0.33])
        droop = form.wilt * rng.uniform(0.15, 0.45, count) * np.interp(sizes, [15, 70], [0.4, 1])
        stalks = arch(hosts.points, heading, length * rng.uniform(0.7, 1.25, count), droop, STALK_STEPS)
        share = np.sqrt(sizes / sizes.max(initial=0))[:, None]
        radius = np.maximum(0.35, girth * 0.5 * share * np.linspace(1.1, 0.8, STALK_STEPS))
        return stalks._replace(points=self.ground(stalks.points)), radius, sizes

    def _blades(self, ends: Curve, sizes: np.ndarray, age: float) -> np.ndarray:
        rng, form, count = self.rng, self.form, len(sizes)
        droop = form.wilt * rng.uniform(0.35, 1.1, count) * np.interp(sizes, [8, 50], [0.45, 1])
        swerve, roll, twist = rng.normal(0, [[0.25], [0.35], [0.35]], (3, count))
        midribs = arch(ends.points, ends.along, sizes, droop, 44 if sizes[0] > 20 else 16, swerve, roll, twist, 0.75)
        # Leaflets open from narrow and crinkled to broad and flat.
        width = form.blade_width * rng.uniform(0.85, 1.15, count) * (0.88 + 0.25 * age)
        lobing = form.lobing * rng.uniform(0.7, 1.2, count) * (1.15 - 0.35 * age)
        return self.ground(shape_blades(rng, midribs, width, lobing, form.curl, form.ruffle * (1.5 - 0.7 * age)))

    def _small_leaflets(
        self, rachis: Curve, places: np.ndarray, stalks: Curve, sizes: np.ndarray, colour: np.ndarray, rank: int
    ) -> list[Mesh]:
        """The round leaflets that a grown leaf has between its pairs and on their petiolules."""
        rng, form = self.rng, self.form
        gaps = np.diff(np.r_[places, 1.0])
        between = np.repeat(np.r_[places + 0.4 * gaps, (places + 0.72 * gaps)[:-1]], 2)
        on_rachis = rachis.pick(_rachis_index(between + rng.normal(0, 0.015, len(between))))
        on_stalks = stalks.pick(np.repeat(np.arange(len(sizes)), 2), rng.integers(4, STALK_STEPS, 2 * len(sizes)))
        hosts = Curve(*(np.vstack(pair) for pair in zip(on_rachis, on_stalks, strict=True)))
        parent = np.r_[np.full(len(between), sizes.max(initial=0)), np.repeat(sizes, 2)]
        chance = (
            form.extras
            * np.interp(parent, [18, 55], [0, 1])
            * np.where(np.arange(len(parent)) < len(between), 0.8, 0.55)
        )
        kept = np.flatnonzero(rng.random(len(parent)) < chance)
        if not (count := len(kept)):
            return []
        hosts, size = hosts.pick(kept), parent[kept] * rng.uniform(0.14, 0.4, count)
        heading = branch_off(hosts, (-1.0) ** kept * rng.normal(1.45, 0.25, count), rng.normal(0.4, 0.35, count))
        stalk = arch(hosts.points, heading, 2 + size * rng.uniform(0.1, 0.3, count), 0.1, 3)
        droop, roll = form.wilt * rng.uniform(0.1, 0.6, count), rng.normal(0, 0.45, count)
        midribs = arch(stalk.points[:, -1], stalk.along[:, -1], size, droop, 12, roll=roll)
        width, lobing = form.blade_width * rng.uniform(1, 1.4, count), rng.uniform(0, 0.2, count)
        blades = self.ground(shape_blades(rng, midribs, width, lobing, form.curl, form.ruffle))
        return [
            tube(self.ground(stalk.points), 0.6 * form.stalk_girth, colour, STEMWORK, rank, sides=5),
            sheets(blades, paint_blades(rng, blades.shape, colour), FOLIAGE, rank).as_blades(len(blades)),
        ]


def _size_of_first(blades: np.ndarray) -> tuple[float, float]:
    return arc_lengths(blades[0, :, 3])[-1], blade_widths(blades[:1])[0]


def _rachis_index(share: np.ndarray) -> np.ndarray:
    return np.rint(share.clip(0, 1) * (RACHIS_STEPS - 1)).astype(int)
