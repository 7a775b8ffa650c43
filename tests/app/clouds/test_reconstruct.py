import subprocess
import sys
from dataclasses import asdict, replace

import cv2
import numpy as np
import pytest
from plyfile import PlyData

from benchmarks.accuracy.booth import count_pieces, green_covered
from phytoscan.app import import_views, segment
from phytoscan.app.clouds.methods import METHODS, check_choices, settings_for
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.core import InputError
from phytoscan.core.calibration import Calibration, Quality, background_path, write_calibration
from phytoscan.core.capture import CaptureWriter
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import read_json
from phytoscan.core.formats.images import read_image, write_image
from phytoscan.reconstruction import BoothSettings, TurntableSettings
from phytoscan.traits.measurement import measure_cloud
from tests.reconstruction.booth_scenes import BOUNDS, bead_plant, draw_all, photograph, ring, turned

CAMERAS = ring(6)
MASKS = draw_all(CAMERAS, bead_plant())
RIG = Calibration(CAMERAS)
CLUTTER = photograph(np.indices((480, 360)).sum(axis=0) % 100 < 20, plant=(120, 110, 90))


def store(folder, calibration=RIG, **frames):
    with CaptureWriter(folder, "booth", "plant 7", calibration) as writer:
        for role, images in (frames or {"colour": map(photograph, MASKS)}).items():
            for camera, image in zip(CAMERAS, images, strict=True):
                if image is not None:
                    writer.add(image, role, camera.name)
        return writer.finish().folder


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return store(tmp_path_factory.mktemp("booth") / "capture")


def test_the_command_writes_a_cloud_a_summary_and_a_mesh(cli, capture, tmp_path):
    options = "--voxel", 4, "--bounds", *BOUNDS, "--strict", "--thresholds", 227, 242, 122
    outcome = cli("reconstruct", capture, *options, "--mesh", tmp_path / "mesh.ply", "-o", tmp_path / "plant.ply")
    cloud, summary = read_cloud(tmp_path / "plant.ply"), read_json(tmp_path / "plant.json")
    assert (outcome.code, outcome.err) == (0, "")
    assert cloud.view_colours.shape == (summary["points"], 6, 3)
    assert cloud.visible.any(axis=1).mean() > 0.8
    assert cloud.meta["plant"] == summary["plant"] == "plant 7"
    assert summary["settings"] == {
        "voxel": 4,
        "bounds": [*BOUNDS],
        "strict": True,
        "thresholds": [227, 242, 122],
        "refine": True,
    }
    assert {"read", "silhouettes", "carve", "surface", "colour", "write"} <= set(summary["seconds"])
    assert PlyData.read(tmp_path / "mesh.ply")["face"].count > len(cloud)


def test_a_new_process_loads_cached_kernels_and_nothing_heavy(capture):
    reconstruct(capture)
    code = (
        "import logging, sys; from phytoscan.app import reconstruct; logging.basicConfig(level='INFO');"
        "print(len(reconstruct(sys.argv[1]).cloud) > 0, {'open3d', 'torch', 'pydantic'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code, capture], capture_output=True, text=True, check=True)
    assert done.stdout == "True set()\n"
    assert "Compiling" not in done.stderr


def test_a_view_with_only_a_mask_carves_but_gives_no_colour(tmp_path):
    folder = store(tmp_path / "c", colour=[None, *map(photograph, MASKS[1:])], mask=[MASKS[0], *[None] * 5])
    views = {}
    result = reconstruct(folder, on_view=lambda name, image, mask: views.update({name: (image, mask)}))
    assert result.summary["no_colour"] == ["cam_00"]
    assert "cam_00" in result.summary["notes"][-1]
    assert not result.cloud.view_colours[:, 0].any()
    assert np.median(result.cloud.colour, axis=0).tolist() == [40, 90, 30]
    assert views["cam_00"][0] is None
    assert np.array_equal(views["cam_03"][1], MASKS[3])


def test_a_camera_with_no_frame_is_refused_by_name(cli, tmp_path):
    folder = store(tmp_path / "c", colour=[None, *map(photograph, MASKS[1:])])
    assert "cam_00 has neither" in cli("reconstruct", folder, "-o", tmp_path / "plant.ply").err


def test_a_new_calibration_brings_its_poses_bounds_gains_and_backgrounds(cli, capture, tmp_path):
    wrong = Calibration([turned(camera, (0, 1, 0), 2 * (-1) ** view) for view, camera in enumerate(CAMERAS)])
    folder = store(tmp_path / "old", wrong, colour=[photograph(mask, backdrop=CLUTTER) for mask in MASKS])
    gains = {"cam_01": (2.0, 1.0, 1.0)}
    write_calibration(tmp_path / "new.json", replace(RIG, bounds=np.reshape(BOUNDS, (2, 3)), gains=gains))
    for camera in CAMERAS:
        write_image(background_path(tmp_path / "new.json", camera.name), CLUTTER)
    assert cli("reconstruct", folder, "--calibration", tmp_path / "new.json", "-o", tmp_path / "plant.ply").code == 0
    cloud = read_cloud(tmp_path / "plant.ply")
    assert np.array_equal(cloud.xyz, reconstruct(capture, bounds=BOUNDS).cloud.xyz)
    assert np.median(cloud.view_colours[:, :2, 0], axis=0).tolist() == [40, 80]


def test_a_captures_own_backgrounds_are_used(capture, tmp_path):
    folder = store(
        tmp_path / "c", colour=[photograph(mask, backdrop=CLUTTER) for mask in MASKS], background=[CLUTTER] * 6
    )
    assert np.array_equal(reconstruct(folder).cloud.xyz, reconstruct(capture).cloud.xyz)
    assert min(reconstruct(folder).summary["coverage"].values()) > 0.95


def test_an_empty_booth_is_reported_and_is_no_error(cli, tmp_path):
    folder = store(tmp_path / "c", colour=[photograph(mask & False) for mask in MASKS])
    outcome = cli("--quiet", "reconstruct", folder, "-o", tmp_path / "plant.ply", "--mesh", tmp_path / "mesh.ply")
    assert outcome.code == 0
    assert "empty" in outcome.out
    assert read_json(tmp_path / "plant.json")["flags"] == ["empty"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--voxel", 0.0001), "the limit is"),
        (("--voxel", 0), "above zero"),
        (("--voxel", "nan"), "above zero"),
        (("--bounds", 0, 400, 0, 400, 0, 700), "lower corner"),
        (("--thresholds", 0, 0, 300), "0 to 255"),
        (("--mesh", "mesh.obj"), "mesh.obj"),
        (("--calibration", "missing.json"), "missing.json"),
    ],
)
def test_bad_options_give_one_message_and_no_files(cli, capture, tmp_path, options, message):
    outcome = cli("reconstruct", capture, *options, "-o", tmp_path / "plant.ply")
    assert outcome.code == 1
    assert message in outcome.err
    assert outcome.err.count("\n") == 1
    assert not any(tmp_path.iterdir())


def test_a_summary_replaces_an_older_one_but_never_a_calibration(cli, capture, tmp_path):
    write_calibration(tmp_path / "booth.json", RIG)
    assert "booth.json" in cli("reconstruct", capture, "-o", tmp_path / "booth.ply").err
    assert "capture.json" in cli("reconstruct", capture, "-o", capture / "capture.ply").err
    assert [cli("reconstruct", capture, "-o", tmp_path / "plant.ply").code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("verdict", ["good", "poor"])
def test_a_poor_calibration_flags_the_cloud(capture, verdict):
    result = reconstruct(capture, calibration=replace(RIG, quality=Quality(0.4, 0.5, verdict)), voxel=8)
    assert ("poor_calibration" in result.cloud.meta["flags"]) == (verdict == "poor")
    assert result.summary["flags"] == result.cloud.meta["flags"]


def test_each_method_has_its_own_settings(cli, capture, tmp_path):
    choices = {"voxel": 2, "strict": True, "sigma": 0.5}
    check_choices(choices)
    assert settings_for("booth", choices) == asdict(BoothSettings(2, strict=True))
    assert settings_for("turntable", choices) == TurntableSettings(voxel=2, sigma=0.5).model_dump()
    assert set(METHODS["structured_light"].options) == set(TurntableSettings.model_fields)
    assert "--sigma is for structured light" in cli("reconstruct", capture, "--sigma", 1, "-o", tmp_path / "a.ply").err
    with pytest.raises(InputError, match="'voxels' is not a setting"):
        reconstruct(capture, voxels=2)


def test_the_real_arabidopsis_is_one_piece_with_its_siliques(real_data, tmp_path):
    folder = real_data("arabidopsis-photos")
    capture = import_views(folder / "colmap", tmp_path / "capture", folder / "images", units="mm")
    result = reconstruct(capture)
    xyz = result.cloud.xyz
    assert set(result.summary["flags"]) <= {"moved"}
    assert count_pieces(xyz, 0.5) == 1
    assert (xyz.min(axis=0) > (340, 315, -250)).all()
    assert (xyz.max(axis=0) < (475, 435, 105)).all()
    assert green_covered(capture, result) > 0.98


def test_the_real_tomato_measures_the_same_from_masks_as_png_jpeg_and_alpha(real_data, tmp_path):
    folder, traits = real_data("maxi-marvin-tomato"), {}
    forms = {
        ".png": lambda mask: mask,
        ".jpg": lambda mask: mask,
        ".tif": lambda mask: np.dstack([mask | 255] * 3 + [mask]),
    }
    for suffix, save in forms.items():
        (masks := tmp_path / suffix[1:]).mkdir()
        for path in (folder / "annotations").glob("*.png"):
            mask = (read_image(path) > 0).astype(np.uint8) * 255
            cv2.imwrite(
                str(masks / f"{path.stem}{suffix}"), save(mask), [cv2.IMWRITE_JPEG_QUALITY, 90] * (suffix == ".jpg")
            )
        cloud = reconstruct(import_views(folder / "camera_poses", masks / "capture", masks=masks), voxel=2).cloud
        rows = measure_cloud(segment(cloud, "tomato"), "tomato").rows
        traits[suffix] = {(row.organ, row.rank, row.trait): row.value for row in rows}
    assert len(traits[".png"]) > 30
    assert traits[".jpg"] == pytest.approx(traits[".png"], rel=0.02)
    assert traits[".tif"] == pytest.approx(traits[".png"], rel=0.02)
