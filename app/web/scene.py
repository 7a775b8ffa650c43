"""A cloud and its cameras, packed for the viewer in a page."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from phytoscan.app.pictures import Colouring, point_colours
from phytoscan.core.camera import Camera
from phytoscan.core.cloud import CLASSES, Cloud

STEPS = 32_000  # Positions travel as int16, in steps of the cloud's radius over this.
MAX_LEGEND = 30


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(np.ascontiguousarray(array).tobytes()).decode()


def sample(cloud: Cloud, count: int) -> Cloud:
    """At most `count` of the cloud's points, in a random but repeatable order."""
    return cloud.select(np.random.default_rng(0).choice(len(cloud), min(count, len(cloud)), replace=False))


def pack_scene(cloud: Cloud, cameras: Sequence[Camera] = (), kind: str | None = None) -> dict[str, Any] | None:
    """What viewer.js draws, for a cloud already cut down by `sample`. None for an empty one."""
    if not len(cloud):
        return None
    middle = (cloud.xyz.min(axis=0) + cloud.xyz.max(axis=0)) / 2
    step = max(float(np.linalg.norm(cloud.xyz - middle, axis=1).max()), 1e-6) / STEPS
    xyz = np.rint((cloud.xyz - middle) / step).astype("<i2")
    outlines = [((_outline(camera, middle) - middle) / step).round() for camera in cameras]
    layers = [{"name": "colour", "values": _packed(point_colours(cloud)), "legend": []}]
    layers += _class_layers(cloud, kind)
    if cloud.view_colours is not None:
        for view in range(cloud.views):
            layer: dict[str, Any] = {
                "name": f"view {view}",
                "values": _packed(cloud.view_colours[:, view]),
                "legend": [],
            }
            if cloud.visible is not None:
                layer["seen"] = _packed(np.packbits(cloud.visible[:, view]))
            if len(cameras) == cloud.views:
                layer |= {"name": f"view {cameras[view].name}", "camera": outlines[view][0].tolist()}
            layers.append(layer)
    return {
        "xyz": _packed(xyz),
        "normals": None if cloud.normals is None else _packed(_small_normals(cloud.normals)),
        "layers": layers,
        "cameras": [{"name": c.name, "outline": o.tolist()} for c, o in zip(cameras, outlines, strict=True)],
        "radius": STEPS,
        "rig_radius": 1.05 * max([STEPS, *(float(np.linalg.norm(outline[0])) for outline in outlines)]),
        "spacing": _spacing(xyz),
        "millimetres": step,
    }


def _small_normals(normals: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(normals).clip(-1, 1) * 127).astype(np.int8)


def _outline(camera: Camera, middle: np.ndarray) -> np.ndarray:
    """(5, 3): the camera's centre, and its image's corners a little way towards the plant."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * camera.size
    reach = 0.15 * np.linalg.norm(camera.centre - middle)
    return np.vstack([camera.centre, camera.centre + reach * camera.rays(corners)])


def _spacing(xyz: np.ndarray) -> float:
    """The distance between neighbours, from the area of the coarse cells that the points occupy."""
    cell = 8 * STEPS / np.sqrt(len(xyz))
    cells = np.floor(xyz / cell + 2**15).astype(np.int64)
    return float(1.2 * cell * np.sqrt(len(np.unique(cells @ [2**32, 2**16, 1])) / len(xyz)))


def _class_layers(cloud: Cloud, kind: str | None) -> list[dict[str, Any]]:
    classes = cloud.meta.get("classes") or CLASSES.get(kind or "", ())
    titles: dict[Colouring, str] = {"label": "class", "instance": "leaf"}
    layers = []
    for by, title in titles.items():
        if (values := getattr(cloud, by)) is None:
            continue
        ids, first, index = np.unique(values, return_index=True, return_inverse=True)
        palette = point_colours(cloud.select(first), by, kind).tolist()
        names = dict(enumerate(classes)) if by == "label" else {0: "no leaf"}
        legend = [
            [({-1: "unlabelled"} | names).get(i, f"{title} {i}"), rgb] for i, rgb in zip(ids, palette, strict=True)
        ]
        values = _packed((index % 256).astype(np.uint8))
        layers.append({"name": title, "values": values, "palette": palette[:256], "legend": legend[:MAX_LEGEND]})
    return layers
