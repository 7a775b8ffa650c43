"""From a capture of any rig to a cloud and its summary."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phytoscan.app.clouds.methods import METHODS, Method, OnView, Request, check_choices, choices_in
from phytoscan.app.clouds.output import check_cloud_output, write_reconstruction
from phytoscan.core.calibration import Calibration, read_calibration
from phytoscan.core.capture import Capture, read_capture
from phytoscan.core.cloud import Reconstruction
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.files import PathLike

if TYPE_CHECKING:
    from phytoscan.reconstruction.carving.settings import BoothSettings
    from phytoscan.reconstruction.structured_light.settings import TurntableSettings


def reconstruct(
    capture: Capture | PathLike,
    output: PathLike | None = None,
    *,
    settings: "BoothSettings | TurntableSettings | None" = None,
    calibration: Calibration | PathLike | None = None,
    mesh: PathLike | None = None,
    on_view: OnView | None = None,
    **choices: Any,
) -> Reconstruction:
    """Reconstruct a capture of any rig, and write the cloud to `output` with its summary beside it as JSON.

        cloud = reconstruct("plant-7", "plant-7.ply", voxel=1).cloud

    `choices` override the fields of `settings`: those of `BoothSettings` for a capture that is carved, and of
    `TurntableSettings` for structured light. `calibration` replaces the capture's own. When carving, `mesh` names a
    watertight PLY mesh to write, and `on_view(view's name, photograph or None, silhouette)` is called for each view.
    """
    choices = {**(choices_in(settings) if settings else {}), **choices}
    check_choices(choices)
    record = capture if isinstance(capture, Capture) else read_capture(capture)
    request = Request(record, record.calibration, mesh=None if mesh is None else Path(mesh), on_view=on_view)
    if isinstance(calibration, Calibration):
        request = replace(request, calibration=calibration)
    elif calibration is not None:
        request = replace(request, calibration=read_calibration(calibration), calibration_file=Path(calibration))
    check_cloud_output(output, [record, calibration], mesh)
    method = METHODS[record.rig_kind.method]
    with naming(record.folder):
        _refuse_foreign(choices, method)
        result = _with_provenance(method.reconstruct(request, method.settings_from(choices)), request)
    return result if output is None else write_reconstruction(output, result)


def _refuse_foreign(choices: dict[str, Any], method: Method) -> None:
    for name, value in choices.items():
        if name not in method.options and value is not None and value is not False:
            owner = next(other.title for other in METHODS.values() if name in other.options)
            option = "--" + name.replace("_", "-")
            raise InputError(f"{option} is for {owner}, and this capture is reconstructed by {method.title}")


def _with_provenance(result: Reconstruction, request: Request) -> Reconstruction:
    """The result, with whose plant it is, from which rig, and a flag if that rig's calibration was judged unsound."""
    capture, quality = request.capture, request.calibration.quality
    flags, notes = list(result.summary["flags"]), list(result.summary.get("notes", ()))
    if quality and quality.verdict in ("poor", "refused"):
        flags.append("poor_calibration")
        notes.append(f"The calibration was judged {quality.verdict}, so lengths may be wrong. Calibrate again.")
    identity = {"plant": capture.plant, "time": capture.time}
    known = {"rig": capture.rig, "flags": flags}
    return Reconstruction(
        replace(result.cloud, meta={**identity, **result.cloud.meta, **known}),
        {**identity, **result.summary, **known, "notes": notes},
    )
