"""What a plant stands in and leans on: pot, soil, stick and ties."""

from dataclasses import dataclass

import numpy as np

from phytoscan.core.crops import SOIL, STICK
from phytoscan.core.geometry import unit
from phytoscan.simulation.mesh import Mesh, merge, sheets, tube

_BLACK, _TERRACOTTA, _GREY, _WOOL = (0.1, 0.1, 0.1), (0.42, 0.22, 0.14), (0.25, 0.26, 0.27), (0.45, 0.41, 0.27)
_BAMBOO, _DARK_GREEN = (0.5, 0.42, 0.25), (0.12, 0.24, 0.15)

BLOCK_SHARE = 0.2  # Of the plants, which stand in rockwool and not in a pot.
LONGEST_TIE = 22.0  # mm from the stick's axis to the stem's.


@dataclass(frozen=True, eq=False)
class Pot:
    """`centre` (3,) is the middle of the soil, and `rim` stands that far above it. A `block` is square rockwool."""

    centre: np.ndarray
    radius: float
    rim: float
    block: bool

    @classmethod
    def draw(cls, rng: np.random.Generator, centre: np.ndarray, height: float) -> "Pot":
        """A pot that suits a plant of `height` mm."""
        if rng.random() < BLOCK_SHARE:
            return cls(centre, rng.uniform(38, 55), 0.0, True)
        radius = np.interp(height, [50, 500], [48, 85]) * rng.uniform(0.75, 1.25)
        return cls(centre, radius, min(radius * rng.uniform(0.04, 0.3), 0.08 * height), False)

    def lift(self, points: np.ndarray) -> np.ndarray:
        """Points (..., 3), with those that would sink into the soil or the rim resting on it."""
        out = np.linalg.norm(points[..., :2] - self.centre[:2], axis=-1) - self.radius * (1.2 if self.block else 1)
        floor = self.centre[2] + 3 + np.interp(out, [-25, -5, 8, 30, 90], [0, self.rim, self.rim, self.rim - 25, -300])
        return np.concatenate([points[..., :2], np.maximum(points[..., 2], floor)[..., None]], axis=-1)

    def mesh(self, rng: np.random.Generator) -> Mesh:
        turn = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        squareness = (np.cos(turn) ** 12 + np.sin(turn) ** 12) ** (-1 / 12) if self.block else 1.0
        turn += rng.uniform(0, np.pi)
        ring = np.column_stack([np.cos(turn) * squareness, np.sin(turn) * squareness, 0 * turn])

        def lathe(radii: np.ndarray, heights: np.ndarray) -> np.ndarray:
            return self.centre + radii[:, None, None] * ring + heights[:, None, None] * [0, 0, 1]

        radius, rim = self.radius, self.rim
        depth = max(self.centre[2] + 15, 1.4 * radius)
        foot, lip = (radius, 0) if self.block else (0.75 * radius, rng.uniform(1.5, 5))
        radii = np.r_[0, np.linspace(foot, radius, 6), radius + lip, radius + lip, radius - 1, radius - 2]
        heights = np.r_[-depth, np.linspace(-depth, rim - 8, 6), rim - 7, rim, rim, -2]
        colour = np.array([_BLACK, _BLACK, _BLACK, _TERRACOTTA, _GREY][rng.integers(5)]) * rng.uniform(0.7, 1.4)
        soil = lathe(np.linspace(radius - 1, 0, 16), np.zeros(16))
        soil[:-1, :, 2] += rng.normal(0, 0.3 if self.block else 1.0, (15, 64))
        earth = np.array(_WOOL if self.block else (0.17, 0.135, 0.1)) * rng.uniform(0.6, 1.3)
        return merge(
            [
                sheets(lathe(radii, heights), _GREY if self.block else colour, SOIL, wrap=True),
                sheets(soil, earth * rng.lognormal(0, 0.25, (16, 64, 1)), SOIL, wrap=True),
            ]
        )


@dataclass(frozen=True, eq=False)
class Stick:
    """It enters the soil at `foot` (3,) and moves by `slope` (3,) for each mm up. The top tie is at `tied` mm."""

    foot: np.ndarray
    slope: np.ndarray
    radius: float
    height: float
    tied: float

    @classmethod
    def draw(cls, rng: np.random.Generator, base: np.ndarray, height: float, stem_radius: float) -> "Stick":
        """A stick beside a stem that leaves the soil at `base` (3,) and is `height` mm tall."""
        radius, bearing = rng.uniform(1.8, 4.5), rng.uniform(0, 2 * np.pi)
        gap = stem_radius + radius + min(rng.exponential(7), 28)
        tall = rng.uniform(max(200, 0.75 * height), max(550, 1.3 * height))
        foot = base + gap * np.array([np.cos(bearing), np.sin(bearing), 0])
        return cls(foot, np.r_[rng.normal(0, 0.028, 2), 1], radius, tall, height * rng.uniform(0.3, 0.72))

    def at(self, height: np.ndarray | float) -> np.ndarray:
        """Points (..., 3) of the axis, `height` (...) mm above the soil."""
        return self.foot + np.multiply.outer(height, self.slope)

    def mesh(self, rng: np.random.Generator, stem: np.ndarray, stem_radius: np.ndarray) -> Mesh:
        """The stick, and rings that tie it to the stem (n, 3) where the two are close."""
        colour = np.array([_BLACK, _BLACK, _BLACK, _BAMBOO, _DARK_GREEN, _GREY][rng.integers(6)])
        colour = colour * rng.uniform(0.8, 1.5)
        path = self.at(np.linspace(-10, self.height, 40))
        parts = [tube(path, self.radius, colour * rng.normal(1, 0.03, (40, 1)), STICK, sides=12)]
        turn = np.linspace(0, 2 * np.pi, 17)[:, None]
        for height in self.tied * np.r_[1, rng.uniform(0.3, 0.8, rng.integers(3))]:
            index = np.abs(stem[:, 2] - self.foot[2] - height).argmin()
            pole = self.at(stem[index, 2] - self.foot[2])
            apart, half_width = np.linalg.norm(stem[index] - pole), max(stem_radius[index], self.radius) + 0.8
            if apart < LONGEST_TIE:
                towards = unit(stem[index] - pole)
                ring = np.cos(turn) * towards * (apart / 2 + half_width)
                ring += np.sin(turn) * np.cross([0, 0, 1], towards) * 1.2 * half_width
                parts.append(tube((pole + stem[index]) / 2 + ring, rng.uniform(0.5, 1.3), colour, STICK, sides=5))
        return merge(parts)
