import json
import logging

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.spatial.transform import Rotation

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.cameras.world import up_in_pictures
from phytoscan.core.geometry import invert, look_at, rigid, rotation_about

POINTS = np.random.default_rng(0).uniform(-150, 150, (40, 3))
POSES = [look_at((600 * np.cos(turn), 600 * np.sin(turn), 200), (0, 0, 0)) for turn in np.arange(8) * np.pi / 4]
MATRIX = np.array([[700.0, 0, 322], [0, 710, 236], [0, 0, 1]])
CAMERAS = [Camera(f"cam_{view:02d}", (640, 480), MATRIX, [], pose) for view, pose in enumerate(POSES)]
STACK = np.array([MATRIX @ pose[:3] for pose in POSES])
LENSES = {
    "SIMPLE_PINHOLE": [700, 320, 240],
    "PINHOLE": [700, 710, 322, 236],
    "SIMPLE_RADIAL": [700, 320, 240, -0.1],
    "RADIAL": [700, 320, 240, -0.1, 0.05],
    "OPENCV": [700, 710, 322, 236, -0.1, 0.05, 0.002, -0.001],
    "OPENCV_FISHEYE": [400, 410, 322, 236, 0.05, -0.02, 0.01, -0.002],
    "FULL_OPENCV": [700, 710, 322, 236, -0.1, 0.05, 0.002, -0.001, 0.01, 0.03, -0.01, 0.002],
    "FOV": [500, 510, 322, 236, 0.8],
    "SIMPLE_RADIAL_FISHEYE": [500, 320, 240, 0.05],
    "RADIAL_FISHEYE": [500, 320, 240, 0.05, -0.02],
    "THIN_PRISM_FISHEYE": [700, 710, 322, 236, 0.05, -0.02, 2e-4, -1e-4, 0.01, 0.002, 1e-4, 2e-4],
}


def sizes():
    return dict.fromkeys(range(8), (640, 480))


def assert_projects_like(cameras, expected=CAMERAS, offset=0.0):
    for camera, truth in zip(cameras, expected, strict=True):
        np.testing.assert_allclose(camera.project(POINTS), truth.project(POINTS) + offset, atol=1e-6)


def write_colmap_text(folder, poses=POSES, names=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cameras.txt").write_text("# Camera list\n3 PINHOLE 640 480 700 710 322.5 236.5\n")
    lines = ["# Image list"]
    for view, pose in enumerate(poses):
        x, y, z, w = Rotation.from_matrix(pose[:3, :3]).as_quat()
        name = names[view] if names else f"IMG {view}.JPG"
        lines += [" ".join(map(str, [view + 1, w, x, y, z, *pose[:3, 3], 3, name])), "1.5 2.5 -1 " * (view % 5)]
    (folder / "images.txt").write_text("\n".join(lines), newline="\r\n")
    return folder


@pytest.mark.parametrize("layout", ["write_text", "write_binary"])
def test_every_lens_projects_as_colmap_itself_does(tmp_path, layout):
    colmap = pytest.importorskip("pycolmap")
    model, pose = colmap.Reconstruction(), POSES[1]
    for number, (name, parameters) in enumerate(LENSES.items(), 1):
        model.add_camera_with_trivial_rig(
            colmap.Camera(model=name, width=640, height=480, params=parameters, camera_id=number)
        )
        image = colmap.Image(name=f"{name}.jpg", keypoints=np.ones((number, 2)), camera_id=number, image_id=number)
        model.add_image_with_trivial_frame(image, colmap.Rigid3d(pose[:3]))
    (tmp_path / "sparse/0").mkdir(parents=True)
    getattr(model, layout)(tmp_path / "sparse/0")
    ours = read_cameras(tmp_path, units="mm", up="z")
    for number, name in enumerate(LENSES, 1):
        theirs = model.camera(number).img_from_cam(POINTS @ pose[:3, :3].T + pose[:3, 3])
        np.testing.assert_allclose(ours.camera(name).project(POINTS), theirs - 0.5, atol=0.05, err_msg=name)
    if layout == "write_binary":
        images = tmp_path / "sparse/0/images.bin"
        whole = images.read_bytes()
        for length in range(0, len(whole), 97):
            images.write_bytes(whole[:length])
            with pytest.raises(InputError, match=r"images\.bin.*truncated"):
                read_cameras(tmp_path, units="mm")


def test_a_colmap_model_has_no_scale_until_it_is_given_one(tmp_path):
    in_metres = [rigid(pose[:3, :3], pose[:3, 3] / 1000) for pose in POSES]
    with pytest.raises(InputError, match=r"no scale of their own.*--units.*--radius"):
        read_cameras(write_colmap_text(tmp_path, in_metres))
    cameras = read_cameras(tmp_path / "images.txt", units="m").cameras
    assert [camera.name for camera in cameras] == [f"IMG {view}" for view in range(8)]
    assert_projects_like(cameras)


def test_a_colmap_world_is_stood_upright(tmp_path, caplog):
    tilted = [pose @ rigid(rotation_about((1, 2, 0.5), 110)) for pose in POSES]
    with caplog.at_level(logging.INFO):
        cameras = read_cameras(write_colmap_text(tmp_path, tilted), units="mm").cameras
    assert [camera.centre[2] for camera in cameras] == pytest.approx([200] * 8, abs=0.5)
    assert "The world is turned" in caplog.text


@given(st.integers(0, 10**6), st.sampled_from([0, 90, -90]), st.floats(100, 360))
def test_up_is_found_from_a_walk_with_a_shaky_hand(seed, roll, arc):
    rng = np.random.default_rng(seed)
    world, cameras = rigid(Rotation.random(rng=rng).as_matrix()), []
    for turn in np.radians(np.linspace(0, arc, 30)):
        pose = look_at((600 * np.cos(turn), 600 * np.sin(turn), rng.uniform(50, 350)), rng.normal(0, 20, 3))
        pose = rigid(rotation_about((0, 0, 1), roll + rng.normal(0, 2))) @ pose @ invert(world)
        cameras.append(Camera("view", (640, 480), MATRIX, [], pose))
    assert up_in_pictures(cameras) @ world[:3, 2] > np.cos(np.radians(3))


def frames_for_nerf():
    """Each camera's right, up and backward directions and its place, in metres, as the columns of a matrix."""
    columns = [np.column_stack([pose[0, :3], -pose[1, :3], -pose[2, :3], invert(pose)[:3, 3] / 1000]) for pose in POSES]
    return [
        {"file_path": f"./images/r_{view}", "transform_matrix": [*matrix.tolist(), [0, 0, 0, 1]]}
        for view, matrix in enumerate(columns)
    ]


def test_nerfstudio_transforms_with_a_lens_for_each_frame(tmp_path):
    lens = {"fl_x": 700, "fl_y": 710, "cx": 322.5, "cy": 236.5, "w": 640, "h": 480, "k1": -0.1, "p2": 0.002}
    frames = frames_for_nerf()
    frames[3]["k1"] = 0.2
    (tmp_path / "transforms.json").write_text(json.dumps({**lens, "camera_model": "OPENCV", "frames": frames}))
    for view, camera in enumerate(read_cameras(tmp_path, units="m").cameras):
        turn, distortion = cv2.Rodrigues(POSES[view][:3, :3])[0], np.array([0.2 if view == 3 else -0.1, 0, 0, 0.002])
        expected = cv2.projectPoints(POINTS, turn, POSES[view][:3, 3], MATRIX, distortion)[0][:, 0]
        np.testing.assert_allclose(camera.project(POINTS), expected, atol=1e-6)
        assert camera.name == f"r_{view}"


def test_nerf_transforms_with_only_an_angle_of_view(tmp_path):
    path = tmp_path / "transforms_train.json"
    path.write_text(json.dumps({"camera_angle_x": 2 * np.arctan(320 / 700), "frames": frames_for_nerf()}))
    camera = read_cameras(path, units="m", sizes=sizes).cameras[0]
    np.testing.assert_allclose(camera.matrix, [[700, 0, 319.5], [0, 700, 239.5], [0, 0, 1]])


def cells():
    array = np.empty((1, 8), object)
    array[0, :] = list(STACK)
    return array


@pytest.mark.parametrize(
    ("variables", "offset"),
    [
        ({"P": cells(), "K": MATRIX}, 0),
        ({"P": STACK.transpose(1, 2, 0)}, 0),
        ({"P": STACK}, 0),
        ({f"P{8 + view}": matrix for view, matrix in enumerate(STACK)}, 0),
        ({"cameras": [{"P": matrix, "Rt": pose[:3]} for matrix, pose in zip(STACK, POSES, strict=True)]}, 0),
        ({"camMatrix": STACK.transpose(2, 1, 0)}, -1),
    ],
    ids=["cells", "3x4xN", "Nx3x4", "variables", "structures", "the toolbox's 4x3"],
)
def test_matlab_matrices(tmp_path, variables, offset):
    savemat(tmp_path / "P.mat", variables, do_compression=True)
    assert_projects_like(read_cameras(tmp_path / "P.mat", sizes=sizes).cameras, offset=offset)


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".mat"])
def test_a_truncated_file_of_matrices_is_named(tmp_path, suffix):
    path = tmp_path / f"P{suffix}"
    {".npz": np.savez_compressed, ".npy": np.save, ".mat": lambda path, stack: savemat(path, {"P": stack})}[suffix](
        path, STACK
    )
    whole = path.read_bytes()
    for length in range(0, len(whole) - 1, 23):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=rf"P\{suffix}: not a valid file of 3x4 matrices"):
            read_cameras(path, sizes=sizes)


def write_matrix_table(path, stack, names):
    rows = [",".join([f"cam_{view}", *map(str, matrix.ravel())]) for view, matrix in enumerate(stack)]
    path.write_text("\n".join([",".join(["camera", *names]), *rows]), encoding="utf-8")
    return path


def test_a_table_of_matrices_is_read_by_its_headings(tmp_path):
    by_column = [f"p{row}{column}" for column in "1234" for row in "123"]
    path = write_matrix_table(tmp_path / "P.csv", STACK.transpose(0, 2, 1), by_column)
    path.write_text(path.read_text().replace(",-", ",\N{MINUS SIGN}"), encoding="utf-8")
    assert_projects_like(read_cameras(path, sizes=sizes).cameras)


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#VALUE!"])
def test_a_spreadsheets_error_is_no_comment(tmp_path, error):
    stack = STACK.astype(object)
    stack[2, 0, 0] = error
    with pytest.raises(InputError, match=f"line 4 has 11 numbers, not 4 or 12: cam_2,{error}"):
        read_cameras(write_matrix_table(tmp_path / "P.csv", stack, []), sizes=sizes)


OPENCV_CAMERA = """
cameras:
  - name: side
    camera_width: "640"
    camera_height: 480
    camera_matrix: [700, 0, 322, 0, 710, 236, 0, 0, 1]
    camera_distortion: ["-0.1", 0.02, 0, 0, 0]
    rotation: [1, 0, 0, 0, 1, 0, 0, 0, 1]
    translation: [0, 0, 600]
"""


def test_opencv_files_with_quoted_numbers_words_and_tabs(tmp_path):
    (path := tmp_path / "rig.yml").write_text(OPENCV_CAMERA)
    (camera,) = read_cameras(path).cameras
    assert camera.size == (640, 480) and camera.distortion.tolist() == [-0.1, 0.02, 0, 0, 0]
    path.write_text(OPENCV_CAMERA.replace('"-0.1"', "k1"))
    with pytest.raises(InputError, match="not a finite number"):
        read_cameras(path)
    path.write_text(OPENCV_CAMERA.replace("    rotation", "\trotation"))
    with pytest.raises(InputError, match="line 8: Tabs"):
        read_cameras(path)
