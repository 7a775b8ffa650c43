import json
import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from phytoscan.app.capturing.import_views import import_views
from phytoscan.core.calibration import Calibration, write_calibration
from phytoscan.core.camera import Camera
from phytoscan.core.capture import read_capture
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.images import as_mask, write_image
from phytoscan.core.formats.numbering import view_numbers
from phytoscan.core.geometry import invert, look_at

POINTS = np.random.default_rng(0).uniform(-50, 50, (20, 3))


def ring(skew=0.0):
    eyes = [(600 * np.cos(turn), 600 * np.sin(turn), 100) for turn in np.arange(12) / 2]
    return [
        Camera(f"cam_{n:02d}", (40 + n, 30), [[90, skew, 20], [0, 95, 15], [0, 0, 1]], [], look_at(eye, (0, 0, 0)))
        for n, eye in enumerate(eyes)
    ]


def write_pictures(folder, cameras, name="cam_{}.png"):
    for number, camera in enumerate(cameras):
        write_image(folder / name.format(number), np.full((*camera.shape, 3), number + 1, np.uint8))
    return folder


def assert_same_views(cameras, expected, points=POINTS):
    for camera, truth in zip(cameras, expected, strict=True):
        assert camera.size == truth.size
        np.testing.assert_allclose(camera.project(points), truth.project(POINTS), atol=1e-6)


@pytest.fixture
def rig(tmp_path):
    write_calibration(tmp_path / "rig.json", Calibration(ring()))
    return tmp_path / "rig.json"


def test_a_messy_folder_is_matched_by_number(tmp_path, rig, cli):
    folder = write_pictures(tmp_path / "Mijn foto's é", ring(), "21-92 plant 3-cam_{} v2.PNG")
    for junk in ("Thumbs.db", "._cam_2.png", "notes.txt"):
        (folder / junk).write_text("junk")
    assert cli("import", "views", "--cameras", rig, "--images", folder, "-o", tmp_path / "plant é").code == 0
    shutil.rmtree(folder)
    capture = read_capture(tmp_path / "plant é")
    assert capture.plant == "plant é"
    levels = {frame.camera: capture.load(frame)[0, 0, 0] for frame in capture.select("colour")}
    assert levels == {f"cam_{number:02d}": number + 1 for number in range(12)}


@pytest.mark.parametrize(
    ("names", "numbers"),
    [(["2", "10"], [2, 10]), (["a7_2_v1", "a7_10_v1"], [2, 10]), (["cam1_000", "cam1_001"], [0, 1]), (["x"], [None])],
)
def test_view_numbers(names, numbers):
    assert view_numbers(names) == numbers


def test_views_may_lack_a_photograph_or_everything(tmp_path, rig):
    images, masks = write_pictures(tmp_path / "i", ring()[:3]), write_pictures(tmp_path / "m", ring()[:5])
    capture = import_views(rig, tmp_path / "out", images, masks)
    assert (len(capture.calibration.cameras), len(capture.select("colour"))) == (5, 3)
    assert all(as_mask(capture.load(frame)).all() for frame in capture.select("mask"))


@pytest.mark.parametrize(
    ("name", "content", "causes"),
    [
        ("cam_3.png", np.zeros((43, 30), np.uint8), ["cam_03", "30x43", "43x30", "rotated"]),
        ("cam_12.png", np.zeros((30, 40), np.uint8), ["no camera 12"]),
        ("cam_03 copy.png", np.zeros((30, 43), np.uint8), ["numbered 3 too"]),
        ("cam_3.png", None, ["truncated"]),
    ],
)
def test_a_bad_picture_is_refused_with_nothing_written(tmp_path, rig, cli, name, content, causes):
    path = write_pictures(tmp_path / "images", ring()) / name
    if content is None:
        path.write_bytes(path.read_bytes()[:60])
    else:
        write_image(path, content)
    outcome = cli("import", "views", "--cameras", rig, "--images", path.parent, "-o", tmp_path / "out")
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert all(cause in outcome.err for cause in [name, *causes])
    assert {path.name for path in tmp_path.iterdir()} == {"images", "rig.json"}


def test_a_capture_is_never_overwritten_and_notices_damage(tmp_path, rig):
    masks = write_pictures(tmp_path / "masks", ring())
    capture = import_views(rig, tmp_path / "out", masks=masks)
    with pytest.raises(InputError, match="never overwritten"):
        import_views(rig, tmp_path / "out", masks=masks)
    (capture.folder / capture.frames[0].file).write_bytes(b"other")
    with pytest.raises(InputError, match="checksum"):
        capture.load(capture.frames[0])


@pytest.mark.parametrize("layout", ["npy", "stacked", "rows", "folder"])
@pytest.mark.parametrize("hand", [1, -1])
def test_matrices_of_any_scale_sign_skew_and_hand(tmp_path, layout, hand):
    cameras = ring(skew=4.0)
    scales = np.random.default_rng(1).choice([-1e6, -1, 1e-7, 3], (12, 1, 1))
    stack = np.array([c.matrix @ c.camera_from_world[:3] for c in cameras]) * scales * [hand, 1, 1, 1]
    path = tmp_path / {"npy": "p.npy", "folder": "matrices"}.get(layout, "p.txt")
    if layout == "npy":
        np.save(path, stack)
    elif layout == "folder":
        path.mkdir()
        for number, matrix in enumerate(stack):
            np.savetxt(path / f"{number:08d}.txt", matrix, header="CONTOUR", comments="")
    else:
        np.savetxt(path, stack.reshape(-1, 4 if layout == "stacked" else 12), delimiter=",")
    capture = import_views(path, tmp_path / "out", masks=write_pictures(tmp_path / "masks", cameras))
    assert_same_views(capture.calibration.cameras, cameras)


def test_tomatowur_poses_are_in_metres(tmp_path):
    for number, camera in enumerate(ring()):
        lens = {"fx": 90, "fy": 95, "cx": 20, "cy": 15, "width": camera.size[0], "height": 30}
        pose = camera.camera_from_world.copy()
        pose[:3, 3] /= 1000
        (tmp_path / f"{number}.json").write_text(json.dumps({"intrinsics": lens, "extrinsics": pose.tolist()}))
    assert_same_views(read_cameras(tmp_path).cameras, ring())
    moved = read_cameras(tmp_path, up="y", shift=(1, 2, 3)).cameras
    assert_same_views(moved, ring(), POINTS[:, [0, 2, 1]] * [1, -1, 1] + [1, 2, 3])


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("lens", [{"Kappa": -9000}, {"Poly1": 4e3, "Poly2": 1e7, "Poly3": 0, "Poly4": 0.1, "Poly5": 0}])
def test_halcon_lenses_and_poses_in_either_direction(tmp_path, inverse, lens):
    values = {"Focus": 0.008, **lens, "Sx": 5e-6, "Sy": 5e-6, "Cx": 630, "Cy": 500}
    values |= {"ImageWidth": 1280, "ImageHeight": 1024}
    for number, camera in enumerate(ring()):
        pose = invert(camera.camera_from_world) if inverse else camera.camera_from_world
        angles = " ".join(map(str, Rotation.from_matrix(pose[:3, :3]).as_euler("XYZ", degrees=True)))
        metres = " ".join(map(str, pose[:3, 3] / 1000))
        (tmp_path / f"cam{number}_pose.dat").write_text(f"# pose\nf 0\nr {angles}\nt {metres}\n", newline="\r\n")
        (tmp_path / f"cam{number}.dat").write_text("".join(f"{k}:{k.lower()}:\t{v};\n" for k, v in values.items()))
    camera = read_cameras(tmp_path).cameras[5]
    np.testing.assert_allclose(camera.camera_from_world, ring()[5].camera_from_world, atol=1e-6)
    u, v = (1200 - 630) * 5e-6, (40 - 500) * 5e-6
    r2 = u * u + v * v
    if "Kappa" in lens:
        ideal = np.array([u, v]) / (1 - 9000 * r2)
    else:
        ideal = np.array([u, v]) * (1 + 4e3 * r2 + 1e7 * r2**2) + 0.1 * np.array([r2 + 2 * u * u, 2 * u * v])
    np.testing.assert_allclose(camera.normalise([1200, 40]) * 1600, ideal / 5e-6, atol=0.1)


def test_real_halcon_files_give_the_published_poses(real_data):
    folder = real_data("maxi-marvin-tomato")
    ours, published = read_cameras(folder / "halcon", shift=(200, 200, 350)), read_cameras(folder / "camera_poses")
    middle = POINTS + np.array([200, 200, 350])
    for camera, reference in zip(ours.cameras, published.cameras, strict=True):
        np.testing.assert_allclose(camera.camera_from_world, reference.camera_from_world, atol=1e-6)
        assert np.abs(camera.project(middle) - reference.project(middle)).max() < 1
