"""Labels drawn on photographs, carried over to a cloud."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import find_crop
from phytoscan.core.edits import record_labels
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.clouds.dispatch import check_cloud_name, read_cloud, write_cloud
from phytoscan.core.formats.files import PathLike, list_files
from phytoscan.core.formats.images import IMAGE_SUFFIXES, read_image
from phytoscan.core.formats.numbering import match_files
from phytoscan.core.formats.outputs import check_outputs
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.views.label_votes import BACKGROUND, vote_labels

TOMATOWUR_CLASSES = "1=other,2=stemwork,3=stick,4=stemwork,255=unlabelled"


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
    names = find_crop(kind).classes
    codes = _parse_classes(classes, names)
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
        label, confidence = vote_labels(points, views, pictures, len(names))
    meta = {key: value for key, value in points.meta.items() if key != "roles"} | {"classes": list(names)}
    lifted = record_labels(replace(points, label=label, confidence=confidence, instance=None, blade=None, meta=meta))
    if output is not None:
        check_outputs(output, inputs=[cloud, cameras, files], cloud=lifted)
        write_cloud(output, lifted)
    return lifted


def _parse_classes(text: str, classes: Sequence[str]) -> dict[int | str, int]:
    """Class picture codes by pixel value or by `#rrggbb`."""
    names = ("background", "unlabelled", *classes)
    codes: dict[int | str, int] = {}
    for pair in filter(None, re.split(r"[,;\s]+", re.sub(r"\s*[=:]\s*", "=", text.lower()))):
        match = re.fullmatch(r"(?:([0-9]{1,5})|(#[0-9a-f]{6}))=(\w+)", pair)
        if not match or match[3] not in names:
            raise InputError(f"--classes: {pair!r} is not VALUE=CLASS or #RRGGBB=CLASS, with one of {', '.join(names)}")
        if codes.setdefault(match[2] or int(match[1]), names.index(match[3])) != names.index(match[3]):
            raise InputError(f"--classes: {match[1] or match[2]} is given two classes")
    return {0: BACKGROUND, "#000000": BACKGROUND, **codes}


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
