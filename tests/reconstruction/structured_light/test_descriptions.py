"""Descriptions of patterns and of rigs that the frames themselves refute."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.scenes.turntable import save_scan, simulate_scan, tilted_rig
from phytoscan.core.calibration import write_calibration
from phytoscan.core.errors import InputError
from phytoscan.core.formats.images import write_image
from phytoscan.core.geometry import invert
from phytoscan.core.patterns.sequence import Flat, Gray, PatternSequence, Phase
from phytoscan.simulation.turntable_rig import plane, turntable_calibration

RIG = tilted_rig((530, 430, 260, 160))
LEVELS = (Flat(kind="white"), Flat(kind="black"))


def sequence(*blocks):
    return PatternSequence(size=(912, 1140), blocks=(*LEVELS, *blocks))


def wall(layout, rig=RIG, size=80):
    return simulate_scan(plane(size, size), rig, layout, stops=1)


def inverted(rig):
    camera, projector = rig.cameras[0].camera_from_world, rig.projector.camera_from_world
    return replace(rig, projector=replace(rig.projector, camera_from_world=camera @ invert(projector) @ camera))


@pytest.mark.parametrize("stripe", [2, 8, 16])
@pytest.mark.parametrize("shown", [{"steps": 6}, {"steps": 3, "sign": 1, "offset": -90}], ids=["cosine", "sine"])
def test_a_wrong_sign_or_offset_is_named(shown, stripe):
    phase, gray = Phase(period=16, **shown), Gray(stripe=stripe)
    scan = wall(sequence(phase, gray))
    assert np.percentile(np.abs(scan.reconstruct().cloud.xyz[:, 1]), 99) < 0.3
    with pytest.raises(InputError, match=f"phase and the Gray code's edges disagree.*sign = {phase.sign}$"):
        replace(scan, sequence=sequence(phase.model_copy(update={"sign": -phase.sign}), gray)).reconstruct()
    with pytest.raises(InputError, match="fit a phase with offset") as refusal:
        replace(scan, sequence=sequence(phase.model_copy(update={"offset": phase.offset + 90}), gray)).reconstruct()
    assert float(str(refusal.value).split("offset = ")[1].split(",")[0]) == pytest.approx(phase.offset, abs=12)


def test_a_wrong_period_is_named():
    scan = wall(sequence(Phase(period=24, steps=4), Gray(stripe=8)))
    with pytest.raises(InputError, match="Check the phase's period"):
        replace(scan, sequence=sequence(Phase(period=16, steps=4), Gray(stripe=8))).reconstruct()


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1)])
def test_a_wrong_sign_with_no_gray_code_is_named(signs):
    def layout(signs):
        return sequence(*(Phase(periods=n, steps=4, sign=sign) for n, sign in zip((16, 1), signs, strict=True)))

    with pytest.raises(InputError, match="each phase's sign"):
        replace(wall(layout((-1, -1))), sequence=layout(signs)).reconstruct()


@pytest.mark.parametrize(
    ("layout", "rig", "size"),
    [("phase-both", RIG, 80), ("phase", turntable_calibration(0.4), 900)],
    ids=["both", "one"],
)
def test_an_inverted_pose_is_named_and_the_option_puts_it_right(cli, tmp_path, layout, rig, size):
    scan = wall(layout, rig, size)
    for index, frame in enumerate(scan.stops[0].frames):
        write_image(tmp_path / "stop" / f"{index}.png", frame)
    write_calibration(tmp_path / "rig.json", inverted(rig))
    command = ("import", "patterns", tmp_path / "stop", "--patterns", layout, "--calibration", tmp_path / "rig.json")
    refused = cli(*command, "-o", tmp_path / "capture")
    assert refused.code == 1 and "with --inverse-pose" in refused.err and not (tmp_path / "capture").exists()
    assert cli(*command, "--inverse-pose", "-o", tmp_path / "capture").code == 0
    stored = save_scan(replace(scan, calibration=inverted(rig)), tmp_path / "stored")
    assert "with --inverse-pose" in cli("reconstruct", stored.folder, "-o", tmp_path / "wall.ply").err
