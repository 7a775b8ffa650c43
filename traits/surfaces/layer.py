"""The layer of points round a sheet, and where in it the blade lies.

A hull is thick wherever no silhouette pins the blade, and so is a phone's scan wherever its pictures did not match.
"""

from typing import NamedTuple

import cv2
import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.traits.surfaces.outline import Chart
from phytoscan.traits.surfaces.spline import Spline, fit_spline

_REACH, _LEAST_REACH = 1.2, 0.7  # Point spacings, and steps of the chart, over which the layer is averaged.
_THINNESS = 2.5  # The power of the thickness by which a place loses weight.
_BENDING, _WAVING = 0.0005, 0.25  # Supple, so that the sheet follows ruffles and stays between the layer's faces.
_SWELLING = 0.15  # The layer is as thick as at this quantile everywhere, so that much is noise or swelling.
_FILLED = 1.1  # Half the layer's thickness over its sag, in a trough that is filled to the brim.


class Layer(NamedTuple):
    """At each node of a chart: the `density` of the points, their `middle` height and `half` their thickness, in mm."""

    density: np.ndarray
    middle: np.ndarray
    half: np.ndarray


def measure_layer(places: np.ndarray, heights: np.ndarray, shape: tuple[int, int], spacing: float) -> Layer:
    """The layer of points `heights` (N,) mm over `places` (N, 2), which are `spacing` apart, in a chart's steps."""
    reach = max(_REACH * spacing, _LEAST_REACH)
    size = 2 * int(2.5 * reach + 1) + 1
    sums = cv2.GaussianBlur(_sums(places, heights, *shape), (size, size), reach, borderType=cv2.BORDER_CONSTANT)
    count = np.maximum(sums[..., 0], 1e-9)
    middle = sums[..., 1] / count
    return Layer(count, middle, np.sqrt(np.maximum(sums[..., 2] / count - middle**2, 0)))


@kernel
def _sums(places: np.ndarray, heights: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """(rows, columns, 3) at each node: the count of `places` (N, 2) there, and the sums of height and its square."""
    sums = np.zeros((rows, columns, 3))
    for n in range(len(places)):
        i, j = int(places[n, 0] + 0.5), int(places[n, 1] + 0.5)
        sums[i, j, 0] += 1
        sums[i, j, 1] += heights[n]
        sums[i, j, 2] += heights[n] ** 2
    return sums


def settle(spline: Spline, chart: Chart, inside: np.ndarray, layer: Layer, grain: float, cupping: float) -> Spline:
    """Refit a sheet over the nodes `inside`, closely where the layer is as thin as the cloud's `grain` in mm.

    A filled trough has the blade for its floor, and not for its middle. There the sheet sinks by up to `cupping`
    times its sag.
    """
    nodes = np.argwhere(inside)
    flat, (density, middle, half) = chart.in_mm(nodes), (values[inside] for values in layer)
    normals = spline.normals(flat)
    points = spline.at(flat) + middle[:, None] * normals
    thin = int(_SWELLING * len(half))
    _sink(nodes, points, normals, half, np.partition(half, thin)[thin], cupping)
    weights = np.minimum(density * (len(density) / density.sum()), 1) / (half + grain) ** _THINNESS
    waving = _WAVING * (half.sum() / len(half)) ** 2 / spline.piece_area
    along, across = spline.spans
    return fit_spline(points, flat, weights, (along * 3 // 2, across + 1), _BENDING, waving)


@kernel
def _sink(
    nodes: np.ndarray, points: np.ndarray, normals: np.ndarray, half: np.ndarray, swelling: float, cupping: float
) -> None:
    """Move `points` (N, 3) away from the chord across the blade, within their layer. `nodes` (N, 2) go by rows."""
    sag, first = np.zeros(len(nodes)), 0
    for last in range(len(nodes)):
        if last + 1 < len(nodes) and nodes[last + 1, 0] == nodes[last, 0]:
            continue
        halves, sags = 0.0, 1e-9
        for n in range(first + 1, last):
            share = (nodes[n, 1] - nodes[first, 1]) / (nodes[last, 1] - nodes[first, 1])
            for a in range(3):
                sag[n] += (points[n, a] - (1 - share) * points[first, a] - share * points[last, a]) * normals[n, a]
        for n in range(first, last + 1):
            halves, sags = halves + half[n], sags + abs(sag[n])
        filled = min(halves / sags / _FILLED, 1.0) ** 2
        for n in range(first + 1, last):
            room = filled * np.sqrt(max(half[n] ** 2 - swelling**2, 0.0))
            for a in range(3):
                points[n, a] += min(max(cupping * sag[n], -room), room) * normals[n, a]
        first = last + 1
