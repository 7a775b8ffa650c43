"""Writing a calibration with the files that go beside it: its page, its backgrounds and the one that it replaces."""

import logging
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from phytoscan.acquisition.rig import Rig
from phytoscan.app.calibrating.page import calibration_page
from phytoscan.calibration.steps import keep_table
from phytoscan.calibration.verdict import Result
from phytoscan.core.calibration import (
    Calibration,
    background_folder,
    background_path,
    read_calibration,
    write_calibration,
)
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, write_text
from phytoscan.core.formats.images import write_image
from phytoscan.core.formats.outputs import Recogniser, beside, check_outputs, is_our_page, json_with, table_with
from phytoscan.core.threads import parallel_map

log = logging.getLogger(__name__)

CORNERS = ".corners.csv"


class RefusedError(InputError):
    """A calibration that must not be used. `result` holds the findings and whatever was solved."""

    def __init__(self, message: str, result: Result):
        super().__init__(message)
        self.result = result


def as_calibration(calibration: Calibration | PathLike) -> Calibration:
    return calibration if isinstance(calibration, Calibration) else read_calibration(calibration)


def _earlier(output: Path | None) -> Calibration | None:
    """The calibration that `output` holds now, if it holds one."""
    with suppress(InputError):
        return read_calibration(output) if output and output.is_file() else None
    return None


def output_path(
    output: PathLike | None, inputs: Iterable[object] = (), builds_on: object = None, corners: bool = False
) -> Path | None:
    """Refuse, before the work starts, a name under which a calibration or a file beside it would destroy something.

    The calibration that it `builds_on` may be the output itself, since a copy of that is kept. `corners` says that a
    table of corners will be written too.
    """
    if output is None:
        return None
    path, previous = Path(output), beside(output, ".previous.json")
    assert previous
    side: dict[Path | None, Recogniser] = dict.fromkeys(
        [beside(path, ".html"), beside(path, ".refused.html")], is_our_page
    )
    side[previous] = json_with("cameras") if path.is_file() else lambda _: True
    if corners:
        side[beside(path, CORNERS)] = table_with("camera", "pose", "corner", "x", "y", "width", "height")
    for calibration in (path, previous):
        known = _earlier(calibration)
        ours = {background_path(calibration, camera.name) for camera in known.cameras} if known else set()
        side |= dict.fromkeys(background_folder(calibration).glob("*.png"), ours.__contains__)
    in_place = isinstance(builds_on, str | Path) and path.is_file() and path.resolve() == Path(builds_on).resolve()
    read = [item.name if isinstance(item, Rig) else item for item in inputs]  # A rig is named after its file.
    check_outputs(path, inputs=[*read, None if in_place else builds_on], side=side, folders=[background_folder(path)])
    if path.suffix.lower() != ".json":
        raise InputError(f"{output}: a calibration is a file whose name ends in .json")
    return path


def keep_previous(output: Path) -> None:
    """Copy the calibration that is about to be replaced, with its backgrounds, to NAME.previous.json."""
    if output.is_file():
        previous = shutil.copyfile(output, output.with_suffix(".previous.json"))
        _remove_backgrounds(previous)
        for picture in background_folder(output).glob("*.png"):
            background_folder(previous).mkdir(exist_ok=True)
            shutil.copy(picture, background_folder(previous))
        log.info("The calibration that this replaces is kept as %s.", previous)


def _remove_backgrounds(calibration: Path) -> None:
    for picture in background_folder(calibration).glob("*.png"):
        picture.unlink()


def save_projector(result: Result, output: Path | None, source: object) -> Result:
    """`save_result` for a camera and a projector. The table of the file that they replace is kept if it still holds."""
    old = _earlier(output)
    return save_result(keep_table(result, old) if old else result, output, source)


def save_result(
    result: Result, output: Path | None, source: object, backgrounds: Mapping[str, np.ndarray] | None = None
) -> Result:
    """Write the calibration with its page. A refused one raises `RefusedError`, and leaves any file as it was."""
    if result.verdict == "refused" or result.calibration is None:
        reasons = [f.text for f in result.findings if f.level == "refused" or result.fit is None]
        if output and result.fit:
            write_text(page := output.with_suffix(".refused.html"), calibration_page(result, output.name))
            reasons.append(f"See {page}")
        raise RefusedError(f"{source}: calibration refused. {' '.join(reasons)}", result)
    for name, image in (backgrounds or {}).items():
        result.calibration.camera(name).check_image(image.shape, "the background")
    if output:
        page_text = calibration_page(result, output.name)
        keep_previous(output)
        if backgrounds is not None:
            _remove_backgrounds(output)  # They were taken before whatever made a new calibration necessary.
        write_calibration(output, result.calibration)
        parallel_map(lambda item: write_image(background_path(output, item[0]), item[1]), (backgrounds or {}).items())
        write_text(output.with_suffix(".html"), page_text)
        output.with_suffix(".refused.html").unlink(missing_ok=True)
    return result
