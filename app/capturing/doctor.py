"""`doctor`: checking each device of a rig, and walking through the first-light checklist."""

import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.acquisition.devices import FrameError
from phytoscan.acquisition.drivers.basler import BaslerCameras
from phytoscan.acquisition.first_light import Step, first_light_steps
from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.rig import Rig, connect_each
from phytoscan.acquisition.sequences import usable_calibration
from phytoscan.app.capturing.findings import Finding
from phytoscan.app.capturing.usb_host import check_usb_host
from phytoscan.core.errors import InputError, PhytoscanError
from phytoscan.core.formats.figures import MAKER
from phytoscan.core.formats.files import PathLike, atomic_path, safe_name
from phytoscan.core.formats.images import as_grey, as_rgb8
from phytoscan.core.formats.outputs import check_outputs, is_our_figure
from phytoscan.core.patterns.sequence import Phase

SETS = 5
DARK_LEVEL = 60  # Of 255, for the brightest parts of a picture.
CLIPPED_LEVEL = 254
COLOUR_CAST = 1.2  # The strongest channel of a white backlight over its weakest.
BACKLIT_CLIPPED = 0.98  # Of a booth's picture. With more clipped, the plant is washed out too.
LIT_CLIPPED = 0.005  # Of a picture under the projector: glints.
LEAST_SWING = 20  # Levels by which the patterns change a lit pixel.
FEWEST_LIT = 30  # Pixels. Fewer may be noise.
LINEAR_WITHIN = 0.05  # Of white: how far from a half the sinusoids of a linear rig average.
Ask = Callable[[str], bool]


def check_installation() -> Iterator[Finding]:
    """Which device libraries are installed. No device is looked for."""
    needs = {"serial": ("motor controllers", ""), "pypylon": ("Basler cameras", "[basler]")}
    needs |= {"hid": ("the DLP4500", "[projector]"), "pygame": ("the DLP4500's screen", "[projector]")}
    for module, (purpose, extra) in needs.items():
        if importlib.util.find_spec(module):
            yield Finding(module, "ok", f"installed, for {purpose}")
        else:
            yield Finding(module, "warning", f'needed for {purpose}: pip install ".{extra}"')


def check_rig(
    rig: Rig | PathLike,
    ask: Ask | None = None,
    pictures: PathLike | None = None,
    settings: dict[str, Any] | None = None,
) -> Iterator[Finding]:
    """Connect each device of a rig, try it, and release it. `pictures` is a folder for each camera's view.

    Nothing moves unless `ask(question)` is given, which stands for an operator going through the first-light
    checklist. Without it, the checklist comes back as things to do.
    """
    source, rig = rig, rig if isinstance(rig, Rig) else open_rig(rig, **(settings or {}))
    if pictures:
        views = [Path(pictures, f"{safe_name(name)}.png") for name in rig.cameras.names]
        check_outputs(inputs=[source], folders=[pictures], side=dict.fromkeys(views, is_our_figure))
    yield _calibration(rig)
    try:
        errors = connect_each(list(rig.devices.values()), rig.settings.connect_s)
        for role, device in rig.devices.items():
            if device in errors:
                yield Finding(role, "failed", str(errors[device]))
            else:
                reported = device.describe().items()
                yield Finding(
                    role, "ok", ", ".join(f"{k} {v}" for k, v in reported if v != "" and not isinstance(v, dict))
                )
        if (
            isinstance(rig.cameras, BaslerCameras)
            and rig.cameras.settings.transport == "usb"
            and sys.platform == "linux"
        ):
            yield from check_usb_host(rig.cameras)
        if errors:
            return
        yield from _trying("frames", _cameras(rig, pictures))
        if rig.projector:
            yield from _trying("patterns", _patterns(rig))
        for step in first_light_steps(rig):
            rig.go_dark()
            yield _walk(rig, step, ask) if ask else Finding(step.name, "to do", f"{step.prepare} {step.question}")
    finally:
        rig.close()


def _trying(subject: str, findings: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from findings
    except PhytoscanError as error:
        yield Finding(subject, "failed", str(error))


def _calibration(rig: Rig) -> Finding:
    try:
        quality = usable_calibration(rig).quality
    except InputError as error:
        # A new rig is checked before it is calibrated.
        return Finding("calibration", "failed" if rig.calibration else "warning", str(error))
    if quality and quality.verdict not in (None, "good"):
        return Finding("calibration", "warning", f"{rig.calibration_file} was judged {quality.verdict}")
    return Finding("calibration", "ok", str(rig.calibration_file or "the simulator's own"))


def _cameras(rig: Rig, pictures: PathLike | None) -> Iterator[Finding]:
    shots = rig.take_colour()
    faults, start = [], time.perf_counter()
    for _ in range(SETS):
        try:
            rig.expose()
        except FrameError as error:
            faults.append(str(error))
    pace = f"{(time.perf_counter() - start) / SETS:.2f} s a set"
    detail = f"{SETS - len(faults)} of {SETS} sets came whole, one frame a camera, at {pace}"
    yield Finding("frames", "failed" if faults else "ok", "; ".join([detail, *dict.fromkeys(faults)]))
    known = {camera.name: camera for camera in rig.calibration.cameras} if rig.calibration else {}
    for name, shot in shots.items():
        picture = as_rgb8(shot.pixels)
        if pictures:
            _write_view(Path(pictures, f"{safe_name(name)}.png"), picture)
        try:
            if name in known:
                known[name].check_image(picture.shape, "its frame")
            yield _exposure(name, as_grey(picture), backlit=not rig.projector)
            if isinstance(rig.cameras, BaslerCameras) and not rig.turntable:
                yield from _colour_cast(name, picture)
        except InputError as error:
            yield Finding(name, "failed", str(error))


def _write_view(path: Path, picture: np.ndarray) -> None:
    """Marked as ours, so that the next run may replace it and nobody's own picture of that name."""
    from matplotlib.image import imsave

    with atomic_path(path) as partial:
        imsave(partial, picture, format="png", metadata={"Software": MAKER})


def _exposure(name: str, grey: np.ndarray, backlit: bool) -> Finding:
    """A backdrop may well clip. A panicle that clips loses its stripes."""
    bright, clipped = np.percentile(grey[::2, ::2], 99.5), float(np.mean(grey[::2, ::2] >= CLIPPED_LEVEL))
    detail = f"{grey.shape[1]}x{grey.shape[0]}, brightest parts at {bright:.0f} of 255, {clipped:.1%} clipped"
    if bright < DARK_LEVEL:
        return Finding(name, "warning", f"{detail}: too dark; check the light, the lens cap and exposure_ms")
    if clipped > (BACKLIT_CLIPPED if backlit else LIT_CLIPPED):
        return Finding(name, "warning", f"{detail}: too bright; close the aperture")
    return Finding(name, "ok", detail)


def _colour_cast(name: str, picture: np.ndarray) -> Iterator[Finding]:
    """Most of a booth's picture is its white backlight, which a Basler camera with no preset sees as green."""
    wall = np.median(picture[::8, ::8].reshape(-1, 3), axis=0)
    if wall.min() >= DARK_LEVEL and wall.max() > COLOUR_CAST * wall.min():
        ratios = ", ".join(f"{ratio:.2f}" for ratio in wall.max() / wall)
        yield Finding(name, "warning", f"the backlight is not white: multiply cameras.white_balance by [{ratios}]")


def _patterns(rig: Rig) -> Iterator[Finding]:
    """Take one stack. Sinusoids average to half of white only if projector and camera together are linear."""
    sequence, retaken = rig.patterns, rig.retaken
    assert sequence
    for name, shots in rig.take_patterns().items():
        stack = np.stack([as_grey(as_rgb8(shot.pixels))[::2, ::2] for shot in shots]).astype(np.float32)
        low, span = stack.min(axis=0), np.ptp(stack, axis=0)
        lit = (span > LEAST_SWING) & (low + span < CLIPPED_LEVEL)
        if lit.sum() < FEWEST_LIT:
            yield Finding("patterns", "failed", f"{name} sees no patterns. Put something pale on the table")
            continue
        again = rig.retaken - retaken
        advice = "; raise projector.latency_frames" if again else ""
        detail = f"{len(shots)} frames light {lit.mean():.1%} of {name}'s picture; {again} were taken again{advice}"
        yield Finding("patterns", "warning" if again else "ok", detail)
        phase = next((block for block in sequence.blocks if isinstance(block, Phase)), None)
        if phase and sequence.find("white") is not None and sequence.find("black") is not None:
            middle = float(np.median((stack[sequence.indices(phase)].mean(axis=0) - low)[lit] / span[lit]))
            bent = abs(middle - 0.5) > LINEAR_WITHIN
            cause = ": there is a tone curve, which six or more phase steps put up with" if bent else ""
            yield Finding("linearity", "warning" if bent else "ok", f"sinusoids average {middle:.2f} of white{cause}")


def _walk(rig: Rig, step: Step, ask: Ask) -> Finding:
    if not ask(f"{step.prepare} Ready?"):
        return Finding(step.name, "to do", "skipped")
    try:
        step.act(rig)
    except PhytoscanError as error:
        return Finding(step.name, "failed", str(error))
    return Finding(step.name, "ok", "confirmed") if ask(step.question) else Finding(step.name, "failed", step.cure)
