"""The table of reconstruction methods: which settings each takes, and the function that does its work.

Nothing heavy is imported here, so that one method never waits for the other's libraries.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.core.calibration import Calibration
from phytoscan.core.capture import Capture
from phytoscan.core.cloud import Reconstruction
from phytoscan.core.errors import InputError
from phytoscan.core.rigs import find_rig
from phytoscan.reconstruction.carving.settings import BoothSettings

OnView = Callable[[str, np.ndarray | None, np.ndarray], None]


@dataclass(frozen=True, eq=False)
class Request:
    """A capture and the calibration to use for it, read from `calibration_file` if it is not the capture's own."""

    capture: Capture
    calibration: Calibration
    calibration_file: Path | None = None
    mesh: Path | None = None
    on_view: OnView | None = None


@dataclass(frozen=True)
class Method:
    """One way of finding depth. `settings` builds and checks its settings from those `options` that were chosen."""

    title: str
    options: tuple[str, ...]
    settings: Callable[[dict[str, Any]], Any]
    reconstruct: Callable[[Request, Any], Reconstruction]

    def settings_from(self, choices: Mapping[str, Any]) -> Any:
        return self.settings({name: value for name, value in choices.items() if name in self.options})


def _carve(request: Request, settings: BoothSettings) -> Reconstruction:
    from phytoscan.app.clouds.carve import carve_capture

    return carve_capture(
        request.capture, request.calibration, settings, request.calibration_file, request.mesh, request.on_view
    )


def _structured_light_settings(choices: dict[str, Any]) -> Any:
    from phytoscan.core.settings import validate
    from phytoscan.reconstruction.structured_light.settings import TurntableSettings

    return validate(TurntableSettings, choices, "settings")


def _triangulate(request: Request, settings: Any) -> Reconstruction:
    from phytoscan.app.clouds.stitch import reconstruct_scan

    if request.mesh is not None:
        raise InputError("--mesh is for carving, and this capture is reconstructed by structured light")
    return reconstruct_scan(request.capture, request.calibration, settings=settings)


METHODS = {
    "carving": Method(
        "carving", tuple(field.name for field in fields(BoothSettings)), lambda chosen: BoothSettings(**chosen), _carve
    ),
    "structured_light": Method(
        "structured light",
        ("voxel", "sigma", "bounds", "refine", "keep_backdrop", "decoding"),
        _structured_light_settings,
        _triangulate,
    ),
}


def _plain(settings: Any) -> dict[str, Any]:
    return asdict(settings) if is_dataclass(settings) and not isinstance(settings, type) else settings.model_dump()


def choices_in(settings: Any) -> dict[str, Any]:
    """The fields of either method's settings that differ from their defaults."""
    usual = _plain(type(settings)())
    return {name: value for name, value in _plain(settings).items() if value != usual[name]}


def check_choices(choices: Mapping[str, Any]) -> None:
    """Refuse a setting that no method has, or a value that its method would refuse."""
    unchecked = set(choices)
    for method in METHODS.values():
        if unchecked & set(method.options):
            method.settings_from(choices)
            unchecked -= set(method.options)
    if unchecked:
        known = dict.fromkeys(name for method in METHODS.values() for name in method.options)
        raise InputError(f"{min(unchecked)!r} is not a setting of a reconstruction. They are {', '.join(known)}")


def settings_for(rig: str, choices: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of the method that a kind of rig uses, as plain data. Other methods' `choices` are ignored."""
    return _plain(METHODS[find_rig(rig).method].settings_from(choices))
