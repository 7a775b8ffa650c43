"""An inflorescence as rods. Where a pedicel ends and its silique starts is hard to see, and no node depends on it."""

from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import FOLIAGE, SOIL, STEMWORK
from phytoscan.core.geometry import transform_points
from phytoscan.core.spatial.graphs import neighbour_edges
from phytoscan.core.spatial.grid import thin
from phytoscan.traits.numbers import distinct
from phytoscan.traits.shoots.analysis import Analysis
from phytoscan.traits.shoots.branches import usual_radius
from phytoscan.traits.shoots.parts import surroundings

_BALL = 5.0  # Stem radii within which a part's shape is judged.
_THIN, _BROAD = 0.24, 0.36  # Of the ball's radius: a part's spread across its length. A flat sheet has a half.
_ROD = 0.6  # The share of a blade that must be thin.


def as_rods(found: Analysis, blade: np.ndarray) -> Cloud:
    """The cloud with each thin `blade` (N,) as stemwork, and with a model's slips round the rosette put right."""
    cloud, radius = found.cloud, usual_radius(found.stem, found.parts)
    label, is_predicted = np.asarray(cloud.label), cloud.confidence is not None
    foot = found.stem.at(found.stem.shows_from)[2] - found.tissue.own_from_world[2, 3]
    own = np.flatnonzero((found.tissue.cell_of >= 0) | ((label == SOIL) & is_predicted & (cloud.xyz[:, 2] > foot)))
    cells = thin(transform_points(found.tissue.own_from_world, cloud.xyz[own]), _BALL * radius / 3)
    spreads = surroundings(cells.points, neighbour_edges(cells.points, _BALL * radius), 1).spreads / (_BALL * radius)
    is_thin, is_broad = np.zeros((2, len(label)), bool)
    is_thin[own] = (spreads[:, 1] < _THIN)[cells.cell]
    is_broad[own] = ((spreads[:, 1] > _BROAD) & (found.stem.locate(cells.points)[1] > _BALL * radius))[cells.cell]
    number = distinct(blade)[1]
    is_rod = (np.bincount(number, is_thin) > _ROD * np.bincount(number))[number] & (blade > 0)
    label = np.where(is_rod | (is_thin & (label == SOIL)), STEMWORK, label)
    label = np.where(is_broad & is_predicted & (label == STEMWORK) & ~is_rod, FOLIAGE, label)
    return replace(cloud, label=label, blade=blade)
