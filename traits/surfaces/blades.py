"""A thin sheet for each blade, and the area, length and width measured on it."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from phytoscan.core.cloud import Cloud
from phytoscan.core.geometry import unit
from phytoscan.core.threads import parallel_map
from phytoscan.traits.surfaces.outline import Chart, depth_inside, gaps_to_points, moments, triangulate
from phytoscan.traits.surfaces.spline import Spline, fit_spline
from phytoscan.traits.surfaces.unrolling import unroll

FEWEST_POINTS = 9
P = {"stiff": 2e-3, "margin": 0.45, "erode": 0.2, "disc": 5.0, "rounds": 3, "cells": 28, "spans": 24, "thin": 0.0}


@dataclass(frozen=True, eq=False)
class Blade:
    """One blade or leaflet as a sheet with no thickness. Lengths are mm.

    - `vertices` (V, 3) and `faces` (F, 3), and their one-sided `area` in mm².
    - `midrib` (M, 3): the middle line from end to end, in either direction. `length` is its length.
    - `width`: the longest way across the sheet, square to the midrib.
    - `normal` (3,): the mean unit normal, which points up rather than down.
    - `thickness`: that of the layer of points round the sheet.
    - `doubt`: the standard error to expect of `area`, as a share of it.
    """

    vertices: np.ndarray
    faces: np.ndarray
    area: float
    midrib: np.ndarray
    length: float
    width: float
    normal: np.ndarray
    thickness: float
    doubt: float


def fit_blades(cloud: Cloud) -> dict[int, Blade]:
    """The sheet of each number in `cloud.blade`. A blade of too few points, or with all in a line, is left out."""
    if cloud.blade is None:
        return {}
    members = np.flatnonzero(cloud.blade > 0)
    members = members[np.argsort(cloud.blade[members], kind="stable")]
    numbers, starts = np.unique(cloud.blade[members], return_index=True)
    blades = parallel_map(lambda own: fit_blade(cloud.xyz.take(own, axis=0)), np.split(members, starts[1:]))
    return {int(number): blade for number, blade in zip(numbers, blades, strict=False) if blade}


def fit_blade(points: np.ndarray) -> Blade | None:
    """The sheet through the `points` (N, 3) of one blade, which may show one side of it or a shell round it."""
    points = np.array(points, float)
    if len(points) < FEWEST_POINTS or len(np.unique(points[:: len(points) // 200 + 1], axis=0)) < FEWEST_POINTS:
        return None
    flat, weights = unroll(points), np.ones(len(points))
    if np.ptp(flat[:, 1]) < 1e-4 * np.ptp(flat[:, 0]):
        return None
    for _ in range(P["rounds"]):
        sides = np.sqrt(12 * np.array([flat[:, 0].var(), flat[:, 1].var()]))
        pitch = np.sqrt(sides.prod() / min(P["spans"], len(points) / 12))
        spans = np.clip(np.rint(sides / pitch), [1, 2], [16, 6])
        spline = fit_spline(points, flat, weights, spans, P["stiff"])
        flat, heights = spline.drop(points, flat)
    sides = np.sqrt(12 * np.array([flat[:, 0].var(), flat[:, 1].var()]))
    spacing = np.sqrt(sides.prod() / len(points))
    step = max(min(np.sqrt(sides.prod()) / P["cells"], sides[1] / 8), spacing / 2, np.ptp(flat, axis=0).max() / 300)
    chart = Chart.round(flat, step, 2 * spacing + 3 * step)
    places = chart.in_steps(flat)
    gaps = gaps_to_points(places, *chart.shape)
    roughly = depth_inside(gaps, 3 * spacing / step + 1, False) > 0
    if not roughly.any():
        return None
    gap = float(np.median(gaps[roughly]))
    radius = max(P["disc"] * gap, 1.0)
    sums = ndimage.gaussian_filter(moments(places, heights, *chart.shape), max(2.5 * gap, 0.7), axes=(1, 2))
    count = np.maximum(sums[0], 1e-9)
    half = np.sqrt(np.maximum(sums[2] / count - (sums[1] / count) ** 2, 0))
    depth = depth_inside(gaps, radius, True) + P["margin"] * gap / 0.47
    depth = depth - P["erode"] * np.minimum(half / step, depth.max() / 2)
    depth[[0, -1]] = depth[:, [0, -1]] = -1
    corners, faces = triangulate(depth)
    if not len(faces):
        return None
    vertices = spline.at(chart.in_mm(corners))
    a, b, c = vertices[faces.T]
    vectors = np.cross(b - a, c - a) / 2
    area, normal = float(np.linalg.norm(vectors, axis=1).sum()), unit(vectors.sum(axis=0))
    if normal[2] < 0:
        faces, normal = faces[:, ::-1], -normal
    midrib, width = _midrib_and_width(spline, chart, corners)
    length = float(np.linalg.norm(np.diff(midrib, axis=0), axis=1).sum())
    thickness = 2 * float(half[depth > 0].mean())
    doubt = float(np.sqrt(0.03**2 + 1 / len(points) + (0.7 * thickness / width) ** 2))
    return Blade(vertices, faces, area, midrib, length, width, normal, thickness, doubt)


def _midrib_and_width(spline: Spline, chart: Chart, corners: np.ndarray) -> tuple[np.ndarray, float]:
    """The line midway between the margins, smoothed past lobes and teeth, and the longest line across."""
    row = np.rint(corners[:, 0]).astype(int)
    left, right = np.full(chart.shape[0], np.inf), np.full(chart.shape[0], -np.inf)
    np.minimum.at(left, row, corners[:, 1])
    np.maximum.at(right, row, corners[:, 1])
    rows = np.flatnonzero(np.isfinite(left))
    left, right = left[rows], right[rows]
    along = np.linspace(corners[:, 0].min(), corners[:, 0].max(), 24)
    nearness = np.exp(-0.5 * ((along[:, None] - rows) / max((right - left).max() / 3, 1)) ** 2) + 1e-12
    middle = nearness @ (left + right) / 2 / nearness.sum(axis=1)
    sections = np.stack(
        np.broadcast_arrays(rows[:, None], left[:, None] + np.outer(right - left, np.linspace(0, 1, 9))), -1
    )
    across = spline.at(chart.in_mm(sections.reshape(-1, 2))).reshape(-1, 9, 3)
    width = float(np.linalg.norm(np.diff(across, axis=1), axis=2).sum(axis=1).max())
    return spline.at(chart.in_mm(np.column_stack([along, middle]))), width
