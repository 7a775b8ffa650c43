import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial import cKDTree

from benchmarks.scenes.turntable import fit_sphere, simulate_scan, tilted_rig
from phytoscan.core.calibration import write_calibration
from phytoscan.core.capture import read_capture
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.formats.images import write_image
from phytoscan.core.geometry import invert, rigid, rotation_about, rotation_angle
from phytoscan.simulation.mesh import merge, sample_surface
from phytoscan.simulation.turntable_rig import sphere

RIG = tilted_rig((580, 460, 160, 100))
POSE = RIG.projector.camera_from_world @ invert(RIG.cameras[0].camera_from_world)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Three stops as another program might leave them: unpadded numbers, capitals and stray files."""
    root = tmp_path_factory.mktemp("rizi\u00e8re 1")
    scan = simulate_scan(sphere(14, (5, 0, 108)), RIG, "ti-gray", stops=3, angle_error=0)
    for number, stop in zip((1, 2, 10), scan.stops, strict=True):
        for index, frame in enumerate(stop.frames):
            write_image(root / f"stop {number}" / f"img_{index}.PNG", frame)
        write_image(root / f"stop {number}" / "Color.png", stop.colour)
        (root / f"stop {number}" / "Thumbs.db").write_bytes(b"junk")
    write_calibration(root / "rig.json", RIG)
    return root


def write_opencv(path, **values):
    camera, projector = RIG.cameras[0], RIG.projector
    parts = {"Kc": camera.matrix, "kc": camera.distortion, "Kp": projector.matrix, "kp": projector.distortion}
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in {**parts, "Rp": POSE[:3, :3], "Tp": POSE[:3, 3:], **values}.items():
        if value is not None:
            storage.write(key, np.array(value) if np.ndim(value) else value)
    storage.release()
    return path


def importing(cli, folders, calibration, output, *options, patterns="ti-gray"):
    return cli(
        "import", "patterns", *folders, "--patterns", patterns, "--calibration", calibration, "-o", output, *options
    )


def test_folders_in_a_shells_order_become_a_capture_that_reconstructs_alone(cli, recorded, tmp_path):
    description = tmp_path / "lab.toml"
    description.write_text('[[blocks]]\nkind = "gray"\noffset = "centred"\n')
    folders = sorted(recorded.glob("stop*"))
    assert importing(cli, folders, recorded / "rig.json", tmp_path / "c", patterns=description).code == 0
    description.write_text('[[blocks]]\nkind = "gray"\noffset = 0\n')
    assert cli("reconstruct", tmp_path / "c", "-o", tmp_path / "c.ply").code == 0
    cloud, summary = read_cloud(tmp_path / "c.ply"), json.loads((tmp_path / "c.json").read_text())
    centre, diameter, _ = fit_sphere(cloud.xyz.astype(float))
    assert [*centre, diameter] == pytest.approx([5, 0, 108, 14], abs=0.1)
    assert [stop["angle"] for stop in summary["stops"]] == [0, 120, 240]
    assert (cloud.views, len(read_capture(tmp_path / "c").select("colour"))) == (3, 3)


@pytest.mark.parametrize("suffix", [".xml", ".yml"])
def test_opencv_files_in_any_convention_give_the_same_rig(cli, recorded, tmp_path, suffix):
    back = invert(POSE)
    theirs = {"Rp": None, "Tp": None, "turn": cv2.Rodrigues(back[:3, :3])[0], "shift": back[:3, 3:] / 1000}
    options = ["--key", "rotation=turn", "--key", "translation=shift", "--units", "m", "--inverse-pose"]
    for name, values, extra in [("usual", {}, []), ("odd", theirs, options)]:
        path = write_opencv(tmp_path / f"{name}{suffix}", **values)
        assert importing(cli, [recorded / "stop 1"], path, tmp_path / name, *extra).code == 0
        rig = read_capture(tmp_path / name).calibration
        assert (rig.cameras[0].size, rig.projector.size) == ((160, 100), (912, 1140))
        assert np.allclose(rig.projector.camera_from_world, POSE)
        assert np.allclose(rig.projector.distortion, RIG.projector.distortion)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        ({"Kp": None}, [], "rig.xml: no projector_matrix found. Say which key"),
        ({"kc": None}, [], "no camera_distortion found"),
        ({"Tp": POSE[:3, 3:] / 1000}, [], "--units m"),
        ({"Rp": np.eye(2)}, [], "rotation must hold 3 or 9"),
        ({"frameWidth": 100, "frameHeight": 160}, [], "rotated"),
        ({}, ["--key", "lens=K"], "'lens' is not a part"),
        ({}, ["--angles", "0,24"], "one finite angle for each of the 1 stops"),
        ({}, ["--projector", "128x128"], "found 20 frames"),
    ],
)
def test_bad_calibrations_and_options_get_one_plain_message(cli, recorded, tmp_path, values, options, cause):
    outcome = importing(
        cli, [recorded / "stop 1"], write_opencv(tmp_path / "rig.xml", **values), tmp_path / "c", *options
    )
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert cause in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["rig.xml"]


@pytest.mark.parametrize("text", ["", "<opencv_storage><Kc>", "Kc: [1, 2", "\0\1\2", "just words"])
def test_a_broken_calibration_file_is_named(cli, recorded, tmp_path, text):
    (tmp_path / "rig.yml").write_text(text)
    outcome = importing(cli, [recorded / "stop 1"], tmp_path / "rig.yml", tmp_path / "c")
    assert outcome.code == 1
    assert "rig.yml" in outcome.err


@pytest.mark.parametrize("fault", ["black", "repeated", "missing"])
def test_a_bad_frame_is_refused_by_name(cli, recorded, tmp_path, fault):
    folder = shutil.copytree(recorded / "stop 2", tmp_path / "second")
    (folder / "img_13.PNG").unlink()
    if fault == "black":
        write_image(folder / "img_13.PNG", np.zeros((100, 160), np.uint8))
    elif fault == "repeated":
        shutil.copy(folder / "img_12.PNG", folder / "img_13.PNG")
    outcome = importing(cli, [recorded / "stop 1", folder], recorded / "rig.json", tmp_path / "c")
    assert outcome.code == 1
    assert ("second: found 19 frames" if fault == "missing" else "img_13.PNG: frame 13") in outcome.err
    assert not (tmp_path / "c").exists()


def test_real_skull_needs_no_further_options(cli, real_data, tmp_path):
    folder = real_data("sl-slstudio")
    outcome = importing(
        cli, [folder / "skull_gray"], folder / "calibration.xml", tmp_path / "c", patterns="slstudio-gray"
    )
    assert outcome.code == 0
    assert cli("reconstruct", tmp_path / "c", "-o", tmp_path / "c.ply").code == 0
    assert np.median(read_cloud(tmp_path / "c.ply").xyz[:, 2]) == pytest.approx(386, abs=3)


@pytest.mark.parametrize("sense", [1, -1])
def test_partial_clouds_are_stitched_from_rough_angles_in_either_direction(cli, tmp_path, sense):
    balls = [sphere(30, (0, 0, 0)), sphere(18, (14, -8, 14)), sphere(14, (-10, -10, 16)), sphere(12, (4, -14, -12))]
    whole = sample_surface(merge(balls), 0.5, np.random.default_rng(0))
    poses = [rigid(rotation_about((0, 0, 1), sense * angle), (40, 300, 0)) for angle in (0, 31, 83)]
    for number, pose in enumerate(poses):
        view = whole.transformed(pose)
        view = view.select(view.normals[:, 1] < -0.2)
        write_cloud(tmp_path / f"{number}.ply", Cloud(view.xyz / 1000, colour=np.full((len(view), 3), 80 * number)))
    parts, output = sorted(tmp_path.glob("?.ply")), tmp_path / "all.ply"
    assert "--units m" in cli("stitch", *parts, "--step", 40, "-o", output).err
    assert cli("stitch", *parts, "--step", 40, "--units", "m", "-o", output).code == 0
    cloud, summary = read_cloud(output), json.loads(output.with_suffix(".json").read_text())
    for stop, pose in zip(summary["stops"], poses, strict=True):
        assert rotation_angle(invert(poses[0]) @ stop["pose"] @ pose) < 0.3
    assert np.percentile(cKDTree(whole.transformed(poses[0]).xyz).query(cloud.xyz)[0], 99) < 0.5
    assert (cloud.view_colours[cloud.visible[:, 2], 2] == 160).all()
    assert summary["flags"] == []


def test_partial_clouds_that_do_not_belong_together_are_flagged(cli, tmp_path):
    for name, diameter in [("a", 10), ("b", 40)]:
        ball = sample_surface(sphere(diameter), 0.4, np.random.default_rng(0))
        write_cloud(tmp_path / f"{name}.ply", replace(ball.select(ball.normals[:, 1] < -0.2), normals=None))
    outcome = cli("stitch", tmp_path / "a.ply", tmp_path / "b.ply", "--step", 30, "-o", tmp_path / "all.ply")
    assert "No other stop agrees" in outcome.out
