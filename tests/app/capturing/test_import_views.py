import json
import logging
import shutil

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.accuracy.booth import silhouette_scores
from phytoscan.app.capturing.import_views import import_views
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.core.calibration import Calibration, Turntable, write_calibration
from phytoscan.core.camera import Camera
from phytoscan.core.capture import read_capture
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.images import write_image
from phytoscan.core.formats.masks import as_mask
from phytoscan.core.formats.numbering import view_numbers
from phytoscan.core.geometry import invert, look_at, rigid, rotation_about
from tests.core.formats.test_camera_files import write_colmap_text
from tests.core.formats.test_video import write_video
from tests.reconstruction import booth_scenes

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
        line_end = ("\n", "\r\n", "\r")[number % 3]
        angles = " ".join(map(str, Rotation.from_matrix(pose[:3, :3]).as_euler("XYZ", degrees=True)))
        metres = " ".join(map(str, pose[:3, 3] / 1000))
        (tmp_path / f"cam{number}_pose.dat").write_text(f"# pose\nf 0\nr {angles}\nt {metres}\n", newline=line_end)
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


ROD_CAMERAS = booth_scenes.ring(12, size=(240, 320), focal=2400)
ROD = booth_scenes.draw_all(
    ROD_CAMERAS, np.column_stack([np.zeros((120, 2)), np.linspace(200, 300, 120), np.full(120, 3)])
)
SAVED = {
    "JPEG": ("masks", ".jpg", lambda mask: 255 * mask),
    "black on white": ("masks", ".png", lambda mask: 255 * ~mask),
    "alpha": ("masks", ".png", lambda mask: np.dstack([np.full((*mask.shape, 3), 90), 255 * mask])),
    "cut out": ("images", ".png", lambda mask: np.dstack([np.full((*mask.shape, 3), 90), 255 * mask])),
}


def carved(folder, role, pictures, suffix=".png"):
    write_calibration(folder / "rig.json", Calibration(ROD_CAMERAS))
    (folder / role).mkdir()
    for view, picture in enumerate(pictures):
        cv2.imwrite(
            str(folder / role / f"{view}{suffix}"), picture, [cv2.IMWRITE_JPEG_QUALITY, 75] * (suffix == ".jpg")
        )
    return reconstruct(import_views(folder / "rig.json", folder / "capture", **{role: folder / role}), voxel=0.5)


@pytest.mark.parametrize("form", SAVED)
def test_a_rod_is_as_thick_however_its_masks_were_saved(tmp_path, form):
    role, suffix, save = SAVED[form]
    plain = carved(tmp_path / "plain", "masks", [mask.view(np.uint8) for mask in ROD])
    result = carved(tmp_path / "other", role, [save(mask).astype(np.uint8) for mask in ROD], suffix)
    assert np.array_equal(result.cloud.xyz, plain.cloud.xyz)
    assert 2 * np.sqrt(result.summary["voxels"] * 0.5**3 / 104 / np.pi) == pytest.approx(6.2, abs=0.3)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_photographs_of_any_depth_in_sixteen_bit_tiffs(tmp_path, bits):
    photographs = [booth_scenes.photograph(mask) for mask in ROD]
    deep = [np.rint(image * ((2**bits - 1) / 255)).astype(np.uint16) for image in photographs]
    expected, found = (
        carved(tmp_path / "8", "images", photographs).cloud,
        carved(tmp_path / "16", "images", deep, ".tif").cloud,
    )
    assert len(found) > 5000
    assert np.array_equal(found.channels(), expected.channels())


def level_of(capture, frame):
    return int(capture.load(frame)[10, 10, 0])


def flat(level, shape=(480, 640)):
    return np.full((*shape, 3), level, np.uint8)


def test_a_picture_with_no_pose_is_left_out_and_named(tmp_path, cli):
    names = [f"{'left' if view < 4 else 'right'}/IMG {view % 4}.JPG" for view in range(8)]
    model = write_colmap_text(tmp_path / "project/sparse/0", names=names)
    for view, name in enumerate([*names, "left/IMG 9.JPG"]):
        write_image(tmp_path / "photos" / name, flat(20 * view))
    write_image(tmp_path / "masks/right/IMG 1.JPG.png", flat(255))
    command = "import", "views", "--cameras", model.parents[1], "--images", tmp_path / "photos", "-o", tmp_path / "out"
    assert "no scale of their own" in cli(*command).err
    outcome = cli(*command, "--units", "mm", "--masks", tmp_path / "masks")
    capture = read_capture(tmp_path / "out")
    assert "Left out, with no pose: left/IMG 9.JPG" in outcome.out
    assert [level_of(capture, capture.frame_of(view, "colour")) for view in capture.views()] == list(range(0, 160, 20))
    assert [frame.camera for frame in capture.select("mask")] == ["right/IMG 1"]


def test_one_known_length_scales_a_model(tmp_path):
    true = read_cameras(write_colmap_text(tmp_path / "true"), units="mm").cameras
    write_colmap_text(
        tmp_path / "model", [rigid(c.camera_from_world[:3, :3], c.camera_from_world[:3, 3] / 77) for c in true]
    )
    for camera in true:
        write_image(tmp_path / "photos" / f"{camera.name}.JPG", flat(0))
    ruler = np.array([[10, -50, 0], [10, 40, 120.0]])
    ends = [f"{camera.name}.JPG " + " ".join(map(str, camera.project(ruler).ravel())) for camera in true[:3:2]]
    for name, known in {"a": {"radius": 600}, "b": {"length": 150, "ends": ends}}.items():
        capture = import_views(tmp_path / "model", tmp_path / name, tmp_path / "photos", **known)
        assert_same_views(capture.calibration.cameras, true)
    swapped = f"{true[2].name} " + " ".join(map(str, true[2].project(ruler[::-1]).ravel()))
    with pytest.raises(InputError, match="not the same two points"):
        import_views(tmp_path / "model", tmp_path / "c", tmp_path / "photos", length=150, ends=[ends[0], swapped])


def test_the_frames_of_a_video_are_matched_to_a_models_pictures(tmp_path):
    video = write_video(tmp_path / "walk.avi", [flat(20 * number) for number in range(10)])
    numbers = [1, 2, 3, 5, 6, 7, 9, 10]
    write_colmap_text(tmp_path / "model", names=[f"frame_{number:04d}.png" for number in numbers])
    capture = import_views(tmp_path / "model", tmp_path / "out", video, units="mm")
    levels = [level_of(capture, capture.frame_of(view, "colour")) for view in capture.views()]
    assert levels == pytest.approx([20 * (number - 1) for number in numbers], abs=3)
    write_colmap_text(tmp_path / "model", names=[f"frame_{number}.png" for number in range(1, 9)])
    with pytest.raises(InputError, match="do not tell which of its 10 frames"):
        import_views(tmp_path / "model", tmp_path / "other", video, units="mm")


def test_a_booth_may_give_one_video_a_camera(tmp_path):
    write_calibration(tmp_path / "rig.json", Calibration(ROD_CAMERAS[:3]))
    (tmp_path / "videos").mkdir()
    for view in range(3):
        write_video(tmp_path / f"videos/cam{view}.avi", [flat(50 * view, (320, 240))] * 3)
    capture = import_views(tmp_path / "rig.json", tmp_path / "out", tmp_path / "videos")
    assert [level_of(capture, frame) for frame in capture.select("colour")] == pytest.approx([0, 50, 100], abs=3)


@pytest.fixture
def table(tmp_path):
    camera = booth_scenes.camera_at("camera", (1200, 0, 500))
    write_calibration(tmp_path / "table.json", Calibration([camera], turntable=Turntable((0, 0, 1), (0, 0, 0))))
    return tmp_path / "table.json"


def turning(degrees):
    """Masks of a plant that turns counter-clockwise before the table's camera."""
    plant, camera = booth_scenes.bead_plant()[::2], booth_scenes.camera_at("camera", (1200, 0, 500))
    turned = (np.column_stack([plant[:, :3] @ rotation_about((0, 0, 1), angle).T, plant[:, 3]]) for angle in degrees)
    return [booth_scenes.draw(camera, beads) for beads in turned]


@pytest.mark.parametrize("form", ["evenly", "--step", "--angles", "video"])
def test_pictures_of_a_turning_plant_are_one_cameras_stops(tmp_path, table, cli, form):
    degrees = {"--step": -20 * np.arange(11), "--angles": np.arange(12) ** 2 * 2}.get(form, 15 * np.arange(24))
    options = {"--step": [form, -20], "--angles": [form, ",".join(map(str, degrees))], "video": ["--frames", 12]}
    source, photographs = tmp_path / "photos", [booth_scenes.photograph(mask) for mask in turning(degrees)]
    if form == "video":
        source = write_video(tmp_path / "turn.avi", photographs)
    for stop, image in enumerate(photographs if form != "video" else []):
        write_image(source / f"DSC{95 + stop}.png", image)
    cli("import", "views", "--cameras", table, "--images", source, *options.get(form, []), "-o", tmp_path / "out")
    result = reconstruct(tmp_path / "out", voxel=4)
    assert (result.summary["rig"], result.summary["flags"]) == ("photo-turntable", [])
    assert result.cloud.views == (12 if form == "video" else len(degrees))
    assert booth_scenes.furthest_from(booth_scenes.bead_plant(), result.cloud.xyz) < 25
    assert result.cloud.xyz[:, 2].max() == pytest.approx(447, abs=8)


def test_a_missing_stop_is_not_passed_over(tmp_path, table, caplog):
    for number in (0, 30, 60, 120, 150, 180):
        write_image(tmp_path / f"masks/{number}.png", np.zeros((480, 360), bool))
    with caplog.at_level(logging.INFO), pytest.raises(InputError, match=r"jump from 60\.png to 120\.png.*--angles"):
        import_views(table, tmp_path / "out", masks=tmp_path / "masks")


@pytest.mark.parametrize("scale", [1, 10])
def test_matrices_in_centimetres_are_flagged_until_their_units_are_given(tmp_path, scale):
    cameras = booth_scenes.ring(8)
    np.save(tmp_path / "P.npy", [c.matrix @ c.camera_from_world[:3] * [1, 1, 1, 0.1] for c in cameras])
    for view, mask in enumerate(booth_scenes.draw_all(cameras, booth_scenes.bead_plant()[::2])):
        write_image(tmp_path / f"masks/{view}.png", mask)
    units = "cm" if scale == 10 else None
    result = reconstruct(import_views(tmp_path / "P.npy", tmp_path / "out", masks=tmp_path / "masks", units=units))
    assert result.cloud.xyz[:, 2].max() == pytest.approx(44.7 * scale, rel=0.02)
    assert result.cloud.meta["flags"] == ([] if units else ["wrong_units"])
    assert units or "--units cm" in result.summary["notes"][0]


def test_a_mat_gives_poses_scale_and_the_floor(tmp_path, cli):
    from benchmarks.scenes.calibration import walk_round_mat

    _, pictures = walk_round_mat("mat:10x14:26", 12, np.random.default_rng(0), scale=0.5)
    for name, picture in {**pictures, "view_99": np.full_like(pictures["view_00"], 128)}.items():
        write_image(tmp_path / "photos" / f"{name}.png", picture)
    outcome = cli("import", "views", "--images", tmp_path / "photos", "-o", tmp_path / "out")
    assert "Left out, with no pose: view_99.png" in outcome.out
    pot = reconstruct(tmp_path / "out", voxel=2).cloud.xyz
    assert pot[:, 2].min() == 1
    assert 2 * np.median(np.linalg.norm(pot[np.abs(pot[:, 2] - 50) < 40, :2], axis=1)) == pytest.approx(90, abs=2)
    assert np.linalg.norm(pot[:, :2], axis=1).max() < 55  # The print begins 78 mm out.


def test_photographs_that_colmap_cannot_pose_are_refused(tmp_path, cli):
    pytest.importorskip("pycolmap")
    photos = write_pictures(tmp_path / "my photos", ring()[:4])
    outcome = cli("import", "views", "--images", photos, "--radius", 300, "-o", tmp_path / "out")
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert "only 0 of 4 pictures" in outcome.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "With no mat, give --cameras, or one known length"),
        (("--units", "mm"), "--units describes the poses in --cameras"),
        (("--radius", 0), "above zero"),
        (("--length", 100, "--ends", "a 1 2 3 4"), "two pictures or more"),
        (("--cameras", "rig.json", "--step", 30), "need the --cameras of a turntable"),
    ],
)
def test_pictures_with_no_poses_or_no_scale_are_refused(tmp_path, rig, cli, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    outcome = cli("import", "views", "--images", write_pictures(tmp_path / "photos", ring()), *options, "-o", "out")
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert message in outcome.err
    assert not (tmp_path / "out").exists()


def test_the_real_maize_imports_as_one_cameras_stops(real_data, tmp_path):
    from benchmarks.accuracy.calibration import real_turntable

    write_calibration(tmp_path / "table.json", real_turntable(real_data("board-corners") / "turntable").calibration)
    shutil.copytree(real_data("maize-silhouettes") / "plant_1/masks", tmp_path / "masks", ignore=lambda *_: ["12.png"])
    capture = import_views(tmp_path / "table.json", tmp_path / "capture", masks=tmp_path / "masks")
    result = reconstruct(capture, voxel=4)
    cameras = [Camera.from_dict(camera) for camera in result.summary["cameras"]]
    masks = [as_mask(capture.load(frame)) for frame in capture.select("mask")]
    assert capture.angles == tuple(range(0, 360, 30))
    assert silhouette_scores(result.cloud.xyz, 4, cameras, masks)[2] > 0.75
