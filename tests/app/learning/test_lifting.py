import cv2
import numpy as np
import pytest

from phytoscan.app.capturing.import_views import import_views
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.app.learning.lift import lift_labels
from phytoscan.app.measuring.measure import measure_cloud
from phytoscan.core.calibration import Calibration, write_calibration
from phytoscan.core.camera import Camera
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.formats.images import read_image, write_image
from phytoscan.core.geometry import look_at

MATRIX = [[400, 0, 63.5], [0, 400, 63.5], [0, 0, 1]]
EYES = [(-40, -400, 0), (0, -400, 0), (40, -400, 0), (0, 400, 0)]


@pytest.fixture
def scene(tmp_path):
    """A wide leaf that hides a small stem from three of four cameras, and the annotations that they would give."""
    cameras = [Camera(f"cam_{n:02}", (128, 128), MATRIX, [], look_at(eye, (0, 0, 0))) for n, eye in enumerate(EYES)]
    sheets = [
        np.mgrid[-half : half + 1, y : y + 1, -half : half + 1].reshape(3, -1).T for half, y in ((30, -20), (8, 20))
    ]
    write_cloud(tmp_path / "cloud.ply", Cloud(np.vstack(sheets)))
    write_calibration(tmp_path / "cloud.json", Calibration(cameras))
    for number, camera in enumerate(cameras):
        image = np.zeros((128, 128), np.uint8)
        for sheet, value in [(sheets[0], 1), (sheets[1], 4)][:: 1 if camera.centre[1] > 0 else -1]:
            cv2.fillConvexPoly(image, cv2.convexHull(camera.project(sheet).round().astype(np.int32)), value)
        write_image(tmp_path / "drawn" / f"plant7-cam_{number}.PNG", image)
    return tmp_path, np.repeat([3, 2], [len(sheet) for sheet in sheets])


def test_only_views_that_see_a_point_vote(cli, scene):
    folder, truth = scene
    assert cli("labels", "lift", folder / "cloud.ply", folder / "drawn", "-o", folder / "out.ply").code == 0
    label = read_cloud(folder / "out.ply").label
    assert (label[truth == 2] == 2).all() and np.mean(label == truth) > 0.99


def test_colours_can_be_mapped_to_classes(scene):
    folder, truth = scene
    for path in (folder / "drawn").iterdir():
        write_image(
            path, np.array([[0, 0, 0], [0, 255, 0], [0, 0, 0], [0, 0, 0], [255, 0, 16]], np.uint8)[read_image(path)]
        )
    cloud = lift_labels(
        folder / "cloud.ply", folder / "drawn", classes="#00FF00 = unlabelled; #ff0010: Stem", kind="rice"
    )
    assert np.mean(cloud.label == np.where(truth == 2, 1, -1)) > 0.99


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--classes", "1=other"), "pixel value 4 has no class"),
        (("--classes", "1=leaf"), "one of background, unlabelled, soil"),
        (("--classes", "1=other,1=stick"), "two classes"),
        (("--classes", "1=background,4=stemwork"), "background"),
        (("--kind", "oak"), "one of tomato, maize"),
    ],
)
def test_bad_input_is_named(cli, scene, options, cause):
    folder, _ = scene
    outcome = cli("labels", "lift", folder / "cloud.ply", folder / "drawn", "-o", folder / "out.ply", *options)
    assert outcome.code == 1 and cause in outcome.err and not (folder / "out.ply").exists()


def test_a_missing_summary_and_a_resized_annotation_are_named(cli, scene):
    folder, _ = scene
    write_image(folder / "drawn" / "plant7-cam_2.PNG", np.zeros((64, 64), np.uint8))
    command = ("labels", "lift", folder / "cloud.ply", folder / "drawn", "-o", folder / "out.ply")
    assert "64x64" in cli(*command).err
    (folder / "cloud.json").unlink()
    assert "--cameras" in cli(*command).err


def test_the_real_tomato_has_its_stem_and_nodes_where_its_annotators_drew_them(real_data, tmp_path):
    folder = real_data("maxi-marvin-tomato")
    import_views(folder / "camera_poses", tmp_path / "capture", masks=folder / "annotations")
    reconstruct(tmp_path / "capture", tmp_path / "cloud.ply", voxel=1, bounds=(0, 0, 0, 400, 400, 700), strict=True)
    result = measure_cloud(lift_labels(tmp_path / "cloud.ply", folder / "annotations"), "tomato")
    stem, leaves = result.organs.stem, result.organs.leaves
    assert stem.length > 550 and 8 <= len(leaves) <= 10
    # Leaves hide parts in any one view, so each point need only fall on its class in some of the middle ring.
    petioles = np.array([leaf.node + 22 * leaf.direction for leaf in leaves])
    for points, value in ((stem.points, 2), (petioles, 4)):
        hits = np.zeros(len(points), bool)
        for number, camera in enumerate(read_cameras(tmp_path / "cloud.json").cameras[5:10], 5):
            drawn = read_image(next((folder / "annotations").glob(f"*cam_{number:02}.png")))
            column, row = camera.project(points).round().astype(int).T
            hits |= drawn[row.clip(0, 1919), column.clip(0, 1079)] == value
        assert hits.mean() > 0.85
