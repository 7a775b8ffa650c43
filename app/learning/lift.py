"""Labels drawn on photographs, carried over to a cloud."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.cloud import CLASSES, UNLABELLED, Cloud
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.clouds.dispatch import check_cloud_name, read_cloud, write_cloud
from phytoscan.core.formats.files import PathLike, list_files
from phytoscan.core.formats.images import IMAGE_SUFFIXES, read_image
from phytoscan.core.formats.numbering import match_files
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.views.visibility import sample_views
from phytoscan.traits.geometry.sampling import search_tree, spacing

TOMATOWUR_CLASSES = "1=other,2=stemwork,3=stick,4=stemwork,255=unlabelled"

_BACKGROUND = 0  # Its code in a class picture, in which unlabelled is 1 and class c is c + 2.


def lift_labels(
    cloud: Cloud | PathLike,
    annotations: PathLike,
    output: PathLike | None = None,
    cameras: PathLike | Sequence[Camera] | None = None,
    classes: str = TOMATOWUR_CLASSES,
    kind: str = "tomato",
) -> Cloud:
    """Label a cloud by a vote among the annotation pictures, in the folder `annotations`, that see each point.

    `cameras` defaults to those in the summary beside the cloud's file. `classes` maps pixel values, or colours such as
    `#ff0000`, to class names; black is background unless it is mapped. `confidence` is the winner's share of the vote.
    """
    codes = _parse_classes(classes, kind)
    if output is not None:
        check_cloud_name(output)
    if cameras is None:
        cameras = Path("" if isinstance(cloud, Cloud) else cloud).parent / f"{Path(str(cloud)).stem}.json"
        if isinstance(cloud, Cloud) or (Path(cloud).exists() and not cameras.exists()):
            raise InputError(f"{cameras}: there is no summary beside the cloud, so give its cameras with --cameras")
    points = cloud if isinstance(cloud, Cloud) else read_cloud(cloud)
    rig = cameras if isinstance(cameras, Sequence) and not isinstance(cameras, str) else read_cameras(cameras).cameras
    files = list_files(annotations, IMAGE_SUFFIXES)
    if not files:
        raise InputError(f"{annotations}: the folder holds no pictures")
    paths = match_files(files, [camera.name for camera in rig])
    views = [camera for camera in rig if camera.name in paths]
    pictures = parallel_map(lambda camera: _class_picture(paths[camera.name], camera, codes), views)
    with naming(annotations):
        label, confidence = _vote(points, views, pictures, len(CLASSES[kind]))
    lifted = replace(points, label=label, confidence=confidence, instance=None)
    if output is not None:
        write_cloud(output, lifted)
    return lifted


def _parse_classes(text: str, kind: str) -> dict[int | str, int]:
    """Class picture codes by pixel value or by `#rrggbb`."""
    if kind not in CLASSES:
        raise InputError(f"kind must be one of {', '.join(CLASSES)}, not {kind!r}")
    names = ("background", "unlabelled", *CLASSES[kind])
    codes: dict[int | str, int] = {}
    for pair in filter(None, re.split(r"[,;\s]+", re.sub(r"\s*[=:]\s*", "=", text.lower()))):
        match = re.fullmatch(r"(?:([0-9]{1,5})|(#[0-9a-f]{6}))=(\w+)", pair)
        if not match or match[3] not in names:
            raise InputError(f"--classes: {pair!r} is not VALUE=CLASS or #RRGGBB=CLASS, with one of {', '.join(names)}")
        if codes.setdefault(match[2] or int(match[1]), names.index(match[3])) != names.index(match[3]):
            raise InputError(f"--classes: {match[1] or match[2]} is given two classes")
    return {0: _BACKGROUND, "#000000": _BACKGROUND, **codes}


def _class_picture(path: Path, camera: Camera, codes: Mapping[int | str, int]) -> np.ndarray:
    """(h, w) uint8 codes of an annotation."""
    image = read_image(path)
    camera.check_image(image.shape, path)
    if image.ndim == 3 and image.dtype != np.uint8:
        raise InputError(f"{path}: save a colour annotation with 8 bits a channel")
    packed = image if image.ndim == 2 else image @ np.array([1 << 16, 1 << 8, 1], np.int32)
    values = np.flatnonzero(np.bincount(packed.ravel()))
    table = np.zeros(values[-1] + 1, np.uint8)
    for value in values.tolist():
        grey = value if image.ndim == 2 else value & 255 if value % 0x010101 == 0 else None
        colour = f"#{value * 0x010101 if image.ndim == 2 else value:06x}"
        key = grey if grey is not None and colour not in codes.keys() - {"#000000"} else colour
        if key not in codes:
            raise InputError(f"{path}: its pixel value {key} has no class. Give it one with --classes")
        table[value] = codes[key]
    return table[packed]


def _vote(
    cloud: Cloud, cameras: Sequence[Camera], pictures: Sequence[np.ndarray], classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's class and its share of the votes."""
    if not len(cloud):
        raise InputError("the cloud has no points to label")
    pitch = float(cloud.meta.get("voxel") or max(spacing(cloud.xyz), 1e-3))
    seen = sample_views(cloud.xyz, cloud.normals, cameras, pictures, pitch)
    ballots = seen.view_colours[..., 0] * seen.visible
    votes = np.column_stack([np.count_nonzero(ballots == code, axis=1) for code in range(1, classes + 2)])
    total = votes.sum(axis=1)
    if np.count_nonzero(total) < 0.5 * np.count_nonzero(seen.visible.any(axis=1)) or not total.any():
        raise InputError("most of the cloud falls on the annotations' background: is it this plant, in these cameras?")
    # Annotators leave outlines unlabelled, and a thin stem is largely outline, so that vote counts for less.
    winner = np.argmax(votes * np.array([0.4] + [1.0] * classes), axis=1)
    confidence = np.take_along_axis(votes, winner[:, None], axis=1)[:, 0] / np.maximum(total, 1)
    label = winner - 1
    voted, hidden = np.flatnonzero(total), np.flatnonzero(total == 0)
    nearest = search_tree(cloud.xyz[voted]).query(cloud.xyz[hidden], distance_upper_bound=4 * pitch)[1]
    label[hidden] = np.append(label[voted], UNLABELLED)[nearest]
    return label, confidence
