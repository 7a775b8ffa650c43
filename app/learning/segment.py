"""Model files, and labelling clouds with them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from phytoscan.app.learning.dataset_file import parse_pairs
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import PANICLE, SHIPPED_MODELS, SHOOT
from phytoscan.core.edits import edited_labels, record_labels
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.clouds.dispatch import check_cloud_name, read_cloud, write_cloud
from phytoscan.core.formats.files import PathLike, atomic_path
from phytoscan.core.formats.outputs import check_outputs, is_our_cloud
from phytoscan.core.threads import import_torch
from phytoscan.segmentation.datasets.leaves import with_leaf_numbers
from phytoscan.segmentation.datasets.roles import check_roles, model_roles, with_roles, with_standard_classes
from phytoscan.segmentation.model import PREDICTORS, Model, segment_cloud

log = logging.getLogger(__name__)

MAX_MODEL_BYTES = 2_000_000_000


def model_path(model: PathLike) -> Path:
    """The file of a model that comes with phytoscan, such as `plant`, or else the file named."""
    path = Path(model)
    if isinstance(model, str) and model in SHIPPED_MODELS:
        path = Path(str(files("phytoscan.segmentation") / "data" / f"{model}.safetensors"))
    if not path.is_file():
        raise InputError(f"{path}: no such model file. Give {', '.join(SHIPPED_MODELS)} or a file that `train` wrote")
    return path


def model_files(model: PathLike | Model | None) -> list[Path]:
    """The files that labelling with `model` reads."""
    if isinstance(model, Model):
        return []
    return [model_path(name) for name in ([SHOOT.model, PANICLE.model] if model is None else [model])]


def load_model(model: PathLike | Model) -> Model:
    """Read a model, by name or from its file. Keep it to label many clouds."""
    if isinstance(model, Model):
        return model
    path = model_path(model)
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{path}: a model file may hold at most {MAX_MODEL_BYTES / 1e9:g} GB")
    loaded = Model.from_bytes(path.read_bytes(), path)
    if loaded.architecture not in PREDICTORS:
        import_torch()  # Now, so that a batch stops with the install line before its first plant.
    return loaded


_load_once = cache(load_model)


def save_model(path: PathLike, model: Model) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(model.to_bytes())


def set_roles(model: PathLike | Model, roles: Mapping[str, str] | str, output: PathLike | None = None) -> Model:
    """A copy of a model that says which of its classes are stem, leaf and so on: `"stalk=stem,lamina=leaf"`."""
    check_outputs(output, inputs=model_files(model))
    loaded, pairs = load_model(model), parse_pairs(roles)
    check_roles(loaded.classes, pairs)
    loaded = with_roles(loaded, pairs)
    if output is not None:
        save_model(output, loaded)
    return loaded


def segment(
    cloud: PathLike | Cloud,
    model: PathLike | Model | None = None,
    output: PathLike | None = None,
    *,
    units: str = "mm",
    up: str = "z",
    leaves: bool = True,
    standard: bool = False,
) -> Cloud:
    """Give every point a label and a confidence, and write the cloud to `output` if that is given.

    - `model`: by default `plant`, or `rice` for a cloud that `plant` takes for a panicle.
    - `units` and `up` describe a cloud's file. The result is in mm with z up, and keeps the order of the points.
    - `leaves`: a shoot's points also get their `blade`, and their leaf's rank as `instance`.
    - `standard`: give a shoot's or a panicle's classes in place of a model's own, by their roles.

    An `output` whose labels someone has edited is refused.
    """
    if output is not None:
        check_cloud_name(output)
    loaded = None if model is None else load_model(model)
    if isinstance(cloud, Cloud):
        labelled = _label(cloud, loaded, leaves, standard)
    else:
        with naming(cloud):
            labelled = _label(read_cloud(cloud, units, up), loaded, leaves, standard)
    if output is not None:
        check_outputs(output, inputs=[cloud, *model_files(model)], cloud=labelled)
        write_cloud(output, labelled)
    return labelled


def _label(cloud: Cloud, model: Model | None, leaves: bool, standard: bool) -> Cloud:
    # What an earlier model said of the cloud must not outlive its labels.
    cloud = replace(cloud, meta={key: value for key, value in cloud.meta.items() if key != "roles"})
    labelled = segment_cloud(cloud, model or _load_once(SHOOT.model))
    if model is None and labelled.meta.get("form") == "panicle":
        labelled = segment_cloud(cloud, _load_once(PANICLE.model))
        labelled = replace(labelled, meta=labelled.meta | {"form": "panicle"})
    roles = model_roles(model) if model else {}
    if roles:
        labelled = replace(labelled, meta=labelled.meta | {"roles": roles})
    if leaves:
        labelled = with_leaf_numbers(labelled, roles)
    return record_labels(with_standard_classes(labelled) if standard else labelled)


def segment_files(
    clouds: Sequence[PathLike],
    model: PathLike | Model | None,
    output: PathLike,
    *,
    units: str = "mm",
    up: str = "z",
    leaves: bool = True,
) -> Iterator[tuple[Path, Cloud]]:
    """`segment` each cloud as the iterator reaches it, and yield the file written and its cloud.

    `output` is a folder, or for one cloud a file's name. In a folder, a file with edited labels is kept, and its cloud
    passed over.
    """
    sources, output = [Path(cloud) for cloud in clouds], Path(output)
    if output.suffix and not output.is_dir():
        if len(sources) > 1:
            raise InputError(f"{output}: with several clouds, the output is a folder")
        yield output, segment(sources[0], model, output, units=units, up=up, leaves=leaves)
        return
    inputs = {source.resolve() for source in sources}
    todo: dict[Path, Path] = {}
    for source in sources:
        name = output / f"{source.stem}.ply"
        if name in todo:
            raise InputError(f"{source}: it and {todo[name]} would both be written to {name}")
        if name.is_file() and name.resolve() not in inputs and _has_edits(name):
            log.warning("%s: kept as it is, since its labels are not as phytoscan left them", name)
        else:
            todo[name] = source
    check_outputs(inputs=[sources, model_files(model)], side=dict.fromkeys(todo, is_our_cloud), folders=[output])
    loaded = None if model is None else load_model(model)
    for name, source in todo.items():
        yield name, segment(source, loaded, name, units=units, up=up, leaves=leaves)


def _has_edits(path: Path) -> bool:
    try:
        return bool(edited_labels(read_cloud(path, drop_invalid=True)))
    except InputError:
        return False
