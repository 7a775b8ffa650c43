"""Poses from the photographs alone, by COLMAP's structure from motion."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError, import_extra
from phytoscan.core.formats.cameras.colmap import read_model
from phytoscan.core.formats.images import read_image
from phytoscan.core.threads import parallel_map, thread_count

log = logging.getLogger(__name__)

_NEIGHBOURS = 5  # Pictures that each is matched with, along the way round the plant.
_MOST_PAIRED = 200  # Pictures. With more, trying every pair would take hours.
_LONGEST_SIDE_PX = 1600  # Features are found in pictures reduced to this.
_NEARLY_ALL = 0.9  # Of the pictures. If fewer get a pose, they may be out of order.
_FEWEST = 0.5  # Of the pictures. A model of fewer does not go round the plant.


def solve_poses(pictures: Mapping[str, Path], scratch: Path) -> tuple[Camera, ...]:
    """A camera, in arbitrary units and axes, for most of the photographs of a still plant in a still scene.

    `pictures` are files by name, in the order in which they were taken. Those of one size must share a lens and its
    zoom. COLMAP's files go under `scratch`.
    """
    colmap = import_extra("pycolmap", "sfm")
    colmap.logging.minloglevel = int(colmap.logging.FATAL)
    colmap.set_random_seed(0)
    folder, database, count = scratch / "pictures", scratch / "features.db", len(pictures)
    folder.mkdir(parents=True)
    # COLMAP's lists of pairs cannot hold a name with a space.
    names = [f"{number:04d}{path.suffix.lower()}" for number, path in enumerate(pictures.values())]
    for name, path in zip(names, pictures.values(), strict=True):
        (folder / name).write_bytes(path.read_bytes())
    shapes = parallel_map(lambda path: read_image(path).shape[:2], pictures.values())

    log.info("Finding the poses of %d pictures with COLMAP. This takes a few minutes.", count)
    finding = colmap.FeatureExtractionOptions(num_threads=thread_count(), max_image_size=_LONGEST_SIDE_PX)
    for shape in dict.fromkeys(shapes):
        alike = [name for name, own in zip(names, shapes, strict=True) if own == shape]
        colmap.extract_features(database, folder, alike, colmap.CameraMode.SINGLE, extraction_options=finding)
    matching = colmap.FeatureMatchingOptions(num_threads=thread_count())
    pairs = {tuple(sorted((n, (n + ahead) % count))) for n in range(count) for ahead in range(1, _NEIGHBOURS + 1)}
    (scratch / "pairs.txt").write_text("".join(f"{names[a]} {names[b]}\n" for a, b in sorted(pairs) if a != b))
    colmap.match_image_pairs(database, matching, colmap.ImportedPairingOptions(match_list_path=scratch / "pairs.txt"))
    model = _largest_model(colmap, database, folder)
    if _posed(model) < _NEARLY_ALL * count and count <= _MOST_PAIRED:
        log.info("Only %d pictures have a pose so far: trying every pair.", _posed(model))
        colmap.match_exhaustive(database, matching)
        model = _largest_model(colmap, database, folder)
    if _posed(model) < max(3, _FEWEST * count):
        raise InputError(
            f"COLMAP found the poses of only {_posed(model)} of {count} pictures. It needs small steps round the "
            "plant, and a backdrop with some texture that stands still. On a turntable, use a mat or a calibration"
        )
    model.write_binary(scratch)
    given = list(pictures)
    return tuple(replace(camera, name=given[int(camera.name)]) for camera in read_model(scratch / "images.bin"))


def _largest_model(colmap: ModuleType, database: Path, folder: Path) -> Any:
    options = colmap.IncrementalPipelineOptions(num_threads=thread_count(), random_seed=0, extract_colors=False)
    options.min_model_size = 3
    models = colmap.incremental_mapping(database, folder, database.with_name("models"), options)
    return max(models.values(), key=_posed, default=None)


def _posed(model: Any) -> int:
    return 0 if model is None else int(model.num_reg_images())
