"""Shortest paths through a graph, and the peaks of a height on it."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.spatial.graphs import Edges


class Paths(NamedTuple):
    """For each vertex: its best path's `cost` (inf if none), `previous` vertex (-1 at the start) and `source`."""

    cost: np.ndarray
    previous: np.ndarray
    source: np.ndarray

    def back_from(self, vertex: int) -> np.ndarray:
        """The path's vertices, from its source to `vertex`."""
        path = [vertex]
        while self.previous[path[-1]] >= 0:
            path.append(self.previous[path[-1]])
        return np.array(path[::-1])


def shortest_paths(edges: Edges, start: np.ndarray) -> Paths:
    """Cheapest paths from any source. `start` (N,) is the cost of setting out from a vertex; inf if it is no source."""
    cost, previous = np.array(start, float), np.full(len(start), -1)
    _dijkstra(np.asarray(edges.a, np.int32), np.asarray(edges.b, np.int32), edges.cost, cost, previous)
    return Paths(cost, previous, last_of(previous, previous < 0))


@kernel
def _dijkstra(a: np.ndarray, b: np.ndarray, length: np.ndarray, cost: np.ndarray, previous: np.ndarray) -> None:
    """Dijkstra's search. SciPy's holds the GIL, and spends longer on building its matrix than on searching."""
    ends = np.zeros(len(cost) + 2, np.int64)
    for edge in range(len(a)):
        ends[a[edge] + 2] += 1
        ends[b[edge] + 2] += 1
    for i in range(len(cost)):
        ends[i + 2] += ends[i + 1]
    other, step = np.empty(2 * len(a), np.int32), np.empty(2 * len(a), np.float32)
    for edge in range(len(a)):
        for i, j in ((a[edge], b[edge]), (b[edge], a[edge])):
            other[ends[i + 1]], step[ends[i + 1]] = j, length[edge] + 1e-6
            ends[i + 1] += 1

    # A binary heap of vertices, from slot 1; `slot` is 0 for a vertex that is not in it.
    heap, slot, size = np.zeros(len(cost) + 2, np.int64), np.zeros(len(cost), np.int64), 0
    for i in range(len(cost)):
        if cost[i] < np.inf:
            size += 1
            _rise(heap, slot, cost, i, size)
    while size:
        i, last, place = heap[1], heap[size], 1
        size -= 1
        while 2 * place <= size:
            child = 2 * place + (2 * place < size and cost[heap[2 * place + 1]] < cost[heap[2 * place]])
            heap[place], slot[heap[child]], place = heap[child], place, child
        _rise(heap, slot, cost, last, place)
        for k in range(ends[i], ends[i + 1]):
            j = np.int64(other[k])
            if cost[i] + step[k] < cost[j]:
                cost[j], previous[j] = cost[i] + step[k], i
                size += slot[j] == 0
                _rise(heap, slot, cost, j, slot[j] or size)


@kernel(inline="always")
def _rise(heap: np.ndarray, slot: np.ndarray, cost: np.ndarray, vertex: int, place: int) -> None:
    while place > 1 and cost[heap[place // 2]] > cost[vertex]:
        heap[place], slot[heap[place // 2]] = heap[place // 2], place
        place //= 2
    heap[place], slot[vertex] = vertex, place


def last_of(previous: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Follow `previous` (N,) from each vertex to the first one in the mask `stop`, which must hold every root."""
    target = np.where(stop, np.arange(len(previous)), previous)
    while not np.array_equal(further := target[target], target):
        target = further
    return target


def peak_regions(height: np.ndarray, edges: Edges, ratio: float, smallest: int, drop: float = 0.0) -> np.ndarray:
    """(N,) the peak of `height` (N,), a vertex, that each vertex belongs to; -1 in a part of under `smallest` vertices.

    A lower peak stands alone if the saddle to a higher one is under `ratio` of its height and `drop` below it.
    """
    order = np.argsort(height, kind="stable")
    place = np.empty(len(height), np.int64)
    place[order] = np.arange(len(height))
    highest = place.copy()
    np.maximum.at(highest, edges.a, place[edges.b])
    np.maximum.at(highest, edges.b, place[edges.a])
    peaks, basin = np.unique(last_of(order[highest], highest == place), return_inverse=True)
    edges = edges.where(basin.take(edges.a) != basin.take(edges.b))
    a, b, saddle = basin[edges.a], basin[edges.b], np.minimum(height[edges.a], height[edges.b])
    between = np.argsort(-saddle, kind="stable")
    between = between[np.sort(np.unique(a[between] * len(peaks) + b[between], return_index=True)[1])]
    root, size, top = list(range(len(peaks))), np.bincount(basin).tolist(), height[peaks].tolist()
    for high, low, level in zip(a[between].tolist(), b[between].tolist(), saddle[between].tolist(), strict=True):
        while root[high] != high:
            high = root[high]
        while root[low] != low:
            low = root[low]
        if top[high] < top[low]:
            high, low = low, high
        if high != low and (level > min(ratio * top[low], top[low] - drop) or min(size[high], size[low]) < smallest):
            root[low], size[high] = high, size[high] + size[low]
    roots = last_of(np.array(root, int), np.array(root) == np.arange(len(root)))
    return np.where(np.array(size)[roots] >= smallest, peaks[roots], -1)[basin]
