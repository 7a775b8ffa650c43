"""A cloud, its labels and its cameras, packed for the viewer in a page."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from phytoscan.app.pictures import anatomy_with, class_colours, class_names, number_colours, point_colours
from phytoscan.core.camera import Camera
from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.spatial.sampling import spacing

MAX_POINTS = 1_000_000
STEPS = 32_000  # Positions travel as int16, in steps of the cloud's radius over this.
MAX_LEGEND = 30
FRUSTUM_SHARE = 0.15  # How far a camera's outline reaches towards the plant.
# The files keep the class names of the TomatoWUR data set, which say little to a reader.
PLAIN_CLASS_NAMES = {"other": "leaf blades", "stemwork": "stem and stalks"}


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(np.ascontiguousarray(array).tobytes()).decode()


def sample(cloud: Cloud, count: int) -> Cloud:
    """At most `count` of the cloud's points in a random order, which is the same for every cloud of its length."""
    return cloud.select(np.random.default_rng(0).choice(len(cloud), min(count, len(cloud)), replace=False))


def pack_scene(cloud: Cloud, cameras: Sequence[Camera] = ()) -> dict[str, Any] | None:
    """The points, colours and cameras that viewer.js draws, of a cloud cut down by `sample`. None if it is empty."""
    if not len(cloud):
        return None
    middle = (cloud.xyz.min(axis=0).astype(float) + cloud.xyz.max(axis=0)) / 2
    step = max(float(np.linalg.norm(cloud.xyz - middle, axis=1).max()), 1e-6) / STEPS
    return {
        "xyz": _packed(np.rint((cloud.xyz - middle) / step).astype("<i2")),
        "middle": middle.tolist(),
        "step": step,
        "normals": None if cloud.normals is None else _packed(_small_normals(cloud.normals)),
        "spacing": spacing(cloud.xyz),
        "layers": [{"name": "colour", "rgb": _packed(point_colours(cloud))}, *_view_layers(cloud, cameras)],
        "cameras": [{"name": camera.name, "outline": _outline(camera, middle).round(1).tolist()} for camera in cameras],
    }


def _view_layers(cloud: Cloud, cameras: Sequence[Camera]) -> list[dict[str, Any]]:
    if cloud.view_colours is None:
        return []
    layers = []
    for view in range(cloud.views):
        layer: dict[str, Any] = {"name": f"view {view}", "rgb": _packed(cloud.view_colours[:, view])}
        if cloud.visible is not None:
            layer["seen"] = _packed(np.packbits(cloud.visible[:, view]))
        if len(cameras) == cloud.views:
            layer |= {"name": f"view {cameras[view].name}", "camera": cameras[view].centre.tolist()}
        layers.append(layer)
    return layers


def _small_normals(normals: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(normals).clip(-1, 1) * 127).astype(np.int8)


def _outline(camera: Camera, middle: np.ndarray) -> np.ndarray:
    """(5, 3): the camera's centre, and its image's corners a little way towards the plant."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * camera.size
    reach = FRUSTUM_SHARE * np.linalg.norm(camera.centre - middle)
    return np.vstack([camera.centre, camera.centre + reach * camera.rays(corners)])


def plain_class_names(cloud: Cloud, kind: str | None) -> dict[int, str]:
    """What a page calls each label."""
    names = class_names(cloud, kind)
    plain = PLAIN_CLASS_NAMES if anatomy_with(names) else {}
    return {label: plain.get(name, name) for label, name in enumerate(names)} | {UNLABELLED: "unlabelled"}


def pack_labels(cloud: Cloud, kind: str | None = None) -> list[dict[str, Any]]:
    """The colourings by class, leaf and blade that a cloud has. Each point holds an index into its layer's `ids`."""
    layers = []
    for title, values in (("class", cloud.label), ("leaf", cloud.instance), ("blade", cloud.blade)):
        if values is None or (title != "class" and not (values > 0).any()):
            continue
        ids = np.unique(values)
        if title == "class":
            palette, names = class_colours(ids, class_names(cloud, kind)), plain_class_names(cloud, kind)
            legend = [(names.get(i, f"class {i}"), rgb) for i, rgb in zip(ids, palette.tolist(), strict=True)]
        else:
            palette, legend = number_colours(ids), [(f"no {title}", number_colours(0).tolist())]
        index = np.searchsorted(ids, values).astype("u1" if len(ids) <= 256 else "<u4")
        layer = {"name": title, "ids": ids.tolist(), "palette": palette.tolist(), "legend": legend[:MAX_LEGEND]}
        layers.append(layer | {"index": _packed(index), "wide": index.itemsize > 1})
    return layers
