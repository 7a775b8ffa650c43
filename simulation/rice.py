"""Procedural rice panicles, from the erect and compact to the open and drooping, standing in a holder."""

from dataclasses import dataclass

import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.geometry import unit
from phytoscan.simulation.mesh import Mesh, ellipsoid, merge, tube
from phytoscan.simulation.plant import Axis, Plant, TrueSkeleton, TrueTrait
from phytoscan.simulation.plants.curves import arc_lengths, point_at

PANICLE, STEM = 0, 1
TALLEST = 222.0  # mm above the table, which the nominal rig still sees

# Ranges of a branch's angle to the rachis and of the rachis's whole bend, in degrees, and of a grain's length in mm.
CULTIVARS: dict[str, dict[str, tuple[float, float]]] = {
    "compact": {"spread": (0.5, 6), "bend": (0, 30), "grain": (5.8, 7.6)},
    "intermediate": {"spread": (5, 14), "bend": (5, 50), "grain": (6.5, 8.8)},
    "open": {"spread": (13, 28), "bend": (15, 80), "grain": (7.5, 10)},
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Panicle(Plant):
    """A rice `Plant`, in the table's frame. A primary branch's instance is its rank, from 1 at the lowest.

    `axis` (n, 3) runs from the holder's top to the far end of the terminal grain, through the `neck` (3,), where the
    lowest branch leaves it. `grains` (G, 3) are the grains' centres. All in mm.
    """

    axis: np.ndarray
    neck: np.ndarray
    grains: np.ndarray


@dataclass(frozen=True)
class _Habit:
    """What one plant's parts have in common. Millimetres and radians."""

    holder: float
    stem: float
    length: float
    radius: float
    spread: float
    bend: float
    grain: np.ndarray
    pitch: float
    secondaries: float
    filled: float


def grow_rice(rng: np.random.Generator, cultivar: str | None = None, filled: float = 1.0) -> Panicle:
    """A panicle with its ground truth. `cultivar` is one of `CULTIVARS`, or drawn at random.

    Below 1, `filled` makes the grains slimmer, most of all the lowest, and sets them closer to the branches' feet.
    As in the Panicle-3D scans, class stem takes in the culm, the rachis, each branch's bare foot and the holder.
    """
    cultivar = cultivar or str(rng.choice(list(CULTIVARS), p=[0.5, 0.3, 0.2]))
    if cultivar not in CULTIVARS:
        raise InputError(f"no rice cultivar is named {cultivar!r}: choose from {', '.join(CULTIVARS)}")
    habit = _draw_habit(rng, CULTIVARS[cultivar], filled)
    axis = _main_axis(rng, habit)
    main, terminal_from = _rachis(axis, habit), habit.stem + habit.length * rng.uniform(0.66, 0.76)
    axes, bare, grains = [main], [terminal_from], [_terminal_grains(rng, axis, habit, terminal_from)]
    for rank, (node, azimuth) in enumerate(_nodes(rng, habit), 1):
        branch = _primary_branch(rng, axis, habit, node, azimuth, rank)
        foot = min(rng.uniform(3, 17 if rank < 5 else 9) * filled**2, 0.4 * arc_lengths(branch.path)[-1])
        twigs = _secondary_branches(rng, branch, habit, foot, len(axes))
        grains += [
            _grains_along(rng, branch, habit, foot + 2),
            *(_grains_along(rng, twig, habit, 5.0) for twig in twigs),
        ]
        axes += [branch, *twigs]
        bare += [foot, *[0.0] * len(twigs)]
    centres, directions, ranks = map(np.concatenate, zip(*grains, strict=True))
    straw, husk = _colours(rng)
    seeds, sizes = _grain_mesh(rng, centres, directions, ranks, habit, husk)
    stalks = [part for line, foot in zip(axes, bare, strict=True) for part in _stalk_meshes(line, foot, straw)]
    mesh = merge([_holder(rng, axis[0]), *stalks, seeds])
    neck = point_at(axis, habit.stem)
    traits = _true_traits(habit, axis, seeds, sizes, int(ranks.max()))
    return Panicle("rice", cultivar, mesh, TrueSkeleton.from_axes(axes), traits, axis=axis, neck=neck, grains=centres)


def _draw_habit(rng: np.random.Generator, ranges: dict[str, tuple[float, float]], filled: float) -> _Habit:
    holder, stem = rng.uniform(10, 20), rng.uniform(4, 18) if rng.random() < 0.4 else rng.uniform(18, 55)
    grain = np.array([rng.uniform(2.7, 3.7), rng.uniform(2.0, 2.6), rng.uniform(*ranges["grain"])])
    return _Habit(
        holder=holder,
        stem=stem,
        length=rng.uniform(85, min(175, TALLEST - holder - stem - 4)),
        radius=rng.uniform(0.65, 1.35),
        spread=np.radians(rng.uniform(*ranges["spread"])),
        bend=np.radians(rng.uniform(*ranges["bend"])),
        grain=grain,
        pitch=grain[2] * rng.uniform(0.5, 0.8),
        secondaries=rng.uniform(0.8, 3.2),
        filled=filled,
    )


def _tangent(path: np.ndarray, distance: np.ndarray | float) -> np.ndarray:
    return unit(point_at(path, distance + 1) - point_at(path, distance - 1))


def _across(tangents: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """The unit part of `towards` that is square to `tangents`."""
    return unit(towards - tangents * (tangents * towards).sum(axis=-1, keepdims=True))


def _main_axis(rng: np.random.Generator, habit: _Habit) -> np.ndarray:
    """A line that leans out of the holder and bends more towards its tip, with a slight waver."""
    total = habit.stem + habit.length
    along = np.linspace(0, 1, round(total / 1.5))
    lean, nod = unit(rng.normal(size=(2, 2)))
    waver = rng.normal(0, 0.035, 2) * np.sin(along[:, None] * rng.uniform(5, 14, 2) + rng.uniform(0, 7, 2))
    tilt = abs(rng.normal(0, 0.11)) * lean + habit.bend * along[:, None] ** rng.uniform(1.2, 2.5) * nod + waver
    angle = np.linalg.norm(tilt, axis=1, keepdims=True)
    steps = np.hstack([np.sin(angle) * unit(tilt), np.cos(angle)]) * total / len(along)
    return np.cumsum(np.vstack([[*rng.normal(0, 1.5, 2), habit.holder], steps]), axis=0)


def _rachis(axis: np.ndarray, habit: _Habit) -> Axis:
    """The culm and rachis, which stop inside the terminal grain."""
    arc = arc_lengths(axis)
    keep = arc < arc[-1] - habit.grain[2] / 2
    radius = np.interp(arc, [habit.stem + 2, arc[-1]], [habit.radius, 0.4])
    return Axis(axis[keep], radius[keep])


def _nodes(rng: np.random.Generator, habit: _Habit) -> list[tuple[float, float]]:
    """Each primary branch's distance along the axis and its azimuth. Branches often come in near-whorls."""
    count = int(np.clip(round(habit.length / rng.uniform(10, 18)), 5, 14))
    gaps = rng.gamma(1.6, size=count - 1) * np.linspace(1.6, 0.8, count - 1)
    places = habit.stem + np.r_[0, np.cumsum(gaps)] / gaps.sum() * habit.length * rng.uniform(0.55, 0.66)
    return list(zip(places, np.cumsum(rng.normal(2.4, 0.35, count)) + rng.uniform(0, 7), strict=True))


def _primary_branch(
    rng: np.random.Generator, axis: np.ndarray, habit: _Habit, node: float, azimuth: float, rank: int
) -> Axis:
    """A branch that follows the rachis, held off it by its own grains and by its angle."""
    room = habit.stem + habit.length - node - habit.grain[2] - 5
    length = min(room, habit.length * rng.uniform(0.2 if rank == 1 else 0.3, 0.46))
    along = np.linspace(0, length, max(6, round(length / 2.5)))
    angle = min(0.7, habit.spread * rng.lognormal(0, 0.35) + (rng.random() < 0.12) * rng.uniform(0, 0.25))
    followed = node + along * np.cos(angle)
    turn = azimuth + rng.normal(0, 0.25) * along / length
    outward = _across(_tangent(axis, followed), np.column_stack([np.cos(turn), np.sin(turn), 0 * turn]))
    offset = rng.uniform(2.2, 4.5) * (1 - np.exp(-along / rng.uniform(7, 16))) + along * np.sin(angle)
    sag = (along / length) ** 2 * length * angle * rng.uniform(0, 0.35)
    path = point_at(axis, followed) + offset[:, None] * outward - sag[:, None] * [0, 0, 1]
    return Axis(path, np.linspace(rng.uniform(0.48, 0.62), 0.4, len(path)), 0, rank)


def _secondary_branches(rng: np.random.Generator, branch: Axis, habit: _Habit, foot: float, index: int) -> list[Axis]:
    """Twigs of two to four grains on the lower half of a primary branch."""
    length, twigs = arc_lengths(branch.path)[-1], []
    for start in foot + rng.uniform(0, 0.35 * length, rng.poisson(habit.secondaries)):
        along = np.linspace(0, min(rng.uniform(10, 20), length - start), 6)
        outward = _across(_tangent(branch.path, start), rng.normal(size=3))
        offset = 2.2 * (1 - np.exp(-along / 4)) + along * habit.spread * rng.uniform(0.3, 0.9)
        path = point_at(branch.path, start + along) + offset[:, None] * outward
        twigs.append(Axis(path, np.full(len(path), 0.35), index, branch.instance))
    return twigs


def _grains_along(rng: np.random.Generator, line: Axis, habit: _Habit, start: float) -> tuple[np.ndarray, ...]:
    """Centres, long axes and ranks of grains on alternate sides of a branch, the last one on its tip."""
    length = arc_lengths(line.path)[-1]
    places = np.arange(length, min(start + habit.grain[2] / 3, length - 1e-3), -habit.pitch)
    tangents = _tangent(line.path, places)
    sides = rng.normal(size=3) * (-1) ** np.arange(len(places))[:, None] + rng.normal(0, 0.7, (len(places), 3))
    sides = _across(tangents, sides) * (places < length)[:, None]
    directions = unit(tangents + sides * rng.uniform(0.05, 0.3 + habit.spread / 2, (len(places), 1)))
    centres = point_at(line.path, places) + sides * rng.uniform(0.9, 1.6, (len(places), 1))
    return centres, directions, np.full(len(places), line.instance)


def _terminal_grains(rng: np.random.Generator, axis: np.ndarray, habit: _Habit, start: float) -> tuple[np.ndarray, ...]:
    """The grains on the rachis's own end. The first of them ends where the axis does."""
    places = np.linspace(0, habit.stem + habit.length - habit.grain[2] / 2, len(axis))
    centres, directions, ranks = _grains_along(rng, Axis(point_at(axis, places), np.zeros(1)), habit, start)
    directions[0] = unit(axis[-1] - centres[0])
    return centres, directions, ranks


def _colours(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """RGB of the straw and of the husks, from green to ripe."""
    green, ripe, age = np.array([0.42, 0.56, 0.22]), np.array([0.78, 0.64, 0.33]), rng.random()
    husk = (green + (ripe - green) * age) * rng.uniform(0.75, 1.1)
    return (green + (ripe - green) * age * rng.uniform(0.4, 1)) * rng.uniform(0.75, 1.1), husk


def _grain_mesh(
    rng: np.random.Generator,
    centres: np.ndarray,
    directions: np.ndarray,
    ranks: np.ndarray,
    habit: _Habit,
    husk: np.ndarray,
) -> tuple[Mesh, np.ndarray]:
    """The grains, and the width, thickness and length (G, 3) of each in mm."""
    wide = _across(directions, rng.normal(size=centres.shape))
    semi_axes = habit.grain / 2 * rng.normal(1, 0.05, centres.shape)
    semi_axes[0] = habit.grain / 2
    semi_axes[:, :2] *= habit.filled ** (0.45 + 0.8 / np.where(ranks > 0, ranks, np.inf))[:, None]
    axes = np.stack([wide, np.cross(directions, wide), directions], axis=1) * semi_axes[..., None]
    colours = (husk * rng.normal(1, 0.07, (len(centres), 1)) + rng.normal(0, 0.015, centres.shape)).clip(0, 1)
    return ellipsoid(centres, axes, colours, PANICLE, ranks, sides=16), 2 * semi_axes


def _stalk_meshes(line: Axis, bare: float, straw: np.ndarray) -> list[Mesh]:
    """A branch's tube: stem for the first `bare` mm, and panicle from there on."""
    split = int(np.searchsorted(arc_lengths(line.path), bare))
    return [
        tube(line.path[part], line.radius[part], straw, label, line.instance, sides=8 if line.instance else 16)
        for part, label in ((slice(split + 1), STEM), (slice(split, None), PANICLE))
        if len(line.path[part]) > 1
    ]


def _holder(rng: np.random.Generator, top: np.ndarray) -> Mesh:
    """A grey cylinder on the table."""
    path = np.linspace(top * [1, 1, 0], top, 4)
    shade = rng.uniform(0.3, 0.6) * rng.uniform(0.9, 1.1, 3)
    return tube(path, rng.uniform(6, 14), shade, STEM, sides=48)


def _true_traits(
    habit: _Habit, axis: np.ndarray, seeds: Mesh, sizes: np.ndarray, branches: int
) -> tuple[TrueTrait, ...]:
    """Width is the largest extent of the grains across the chord from the neck to the tip.

    Volume is the sum over the grains, as after threshing, though crowded ones here may overlap.
    """
    chord = unit(axis[-1] - point_at(axis, habit.stem))
    turn = np.radians(np.arange(0, 180, 3.0))[:, None]
    first = _across(chord, np.eye(3)[np.abs(chord).argmin()])
    across = np.cos(turn) * first + np.sin(turn) * np.cross(chord, first)
    volume = np.linalg.det(seeds.vertices[seeds.faces].astype(float)).sum() / 6
    rows = (
        ("stem", "stem_length", habit.stem, "mm"),
        ("stem", "stem_diameter", 2 * habit.radius, "mm"),
        ("panicle", "panicle_length", habit.length, "mm"),
        ("panicle", "panicle_height", np.ptp(seeds.vertices[:, 2]), "mm"),
        ("panicle", "panicle_width", np.ptp(seeds.vertices @ across.T, axis=0).max(), "mm"),
        ("panicle", "panicle_volume", volume, "mm3"),
        ("panicle", "primary_branches", branches, "count"),
        ("panicle", "grain_count", len(sizes), "count"),
        ("panicle", "grain_length", np.median(sizes[:, 2]), "mm"),
        ("panicle", "grain_width", np.median(sizes[:, :2].max(axis=1)), "mm"),
    )
    return tuple(TrueTrait(organ, None, name, float(value), units) for organ, name, value, units in rows)
