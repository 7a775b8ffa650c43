import json
import shutil

import numpy as np
import pytest

from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.replay import NotRecordedError
from phytoscan.app.capturing.import_views import import_views
from phytoscan.app.capturing.scan import scan
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.core.errors import InputError
from phytoscan.core.patterns.named import pattern_sequence


@pytest.fixture(scope="module")
def booth(tmp_path_factory):
    settings = {"simulation": {"scale": 0.15}, "cameras": {"bayer": "GB"}}
    return scan("booth-sim", "a", tmp_path_factory.mktemp("booth") / "a", settings=settings)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    settings = {"simulation": {"scale": 0.25}, "scan": {"stops": 3, "patterns": "gray"}}
    return scan("turntable-sim", "a", tmp_path_factory.mktemp("table") / "a", settings=settings)


def assert_same_cloud(capture, folder, **choices):
    again = scan(f"{capture.rig}-sim", None, folder / "again", replay=capture.folder)
    assert again.frames == capture.frames
    assert len(reconstruct(capture, folder / "first.ply", **choices).cloud) > 500
    reconstruct(again, folder / "second.ply", **choices)
    assert (folder / "first.ply").read_bytes() == (folder / "second.ply").read_bytes()


def test_a_replayed_booth_gives_a_byte_identical_cloud(booth, tmp_path):
    assert_same_cloud(booth, tmp_path, voxel=4, refine=False)


def test_a_replayed_turntable_gives_a_byte_identical_cloud_with_its_own_patterns_and_stops(table, tmp_path):
    assert_same_cloud(table, tmp_path, refine=False)


def test_the_real_tomato_replays_with_its_masks_and_its_missing_pictures(real_data, tmp_path):
    data = real_data("maxi-marvin-tomato")
    capture = import_views(data / "camera_poses", tmp_path / "real", images=data / "images", masks=data / "annotations")
    assert (len(capture.select("colour")), len(capture.select("mask"))) == (11, 15)
    assert_same_cloud(capture, tmp_path, voxel=3, refine=False)


def test_a_booth_recording_is_never_looped(booth):
    with open_rig("booth-sim", booth) as rig:
        rig.conveyor.advance()
        assert np.array_equal(rig.take_colour()["cam_03"].pixels, booth.load(booth.select("colour", "cam_03")[0]))
        with pytest.raises(NotRecordedError, match=r"a picture from cam_\d+ at stop 0 a second time"):
            rig.take_colour()
        with pytest.raises(NotRecordedError, match="a second plant"):
            rig.conveyor.advance()


def test_what_was_not_recorded_is_an_error(table, tmp_path):
    with pytest.raises(NotRecordedError, match="a stop at 90 degrees"):
        scan("turntable-sim", "a", tmp_path / "more", replay=table.folder, settings={"scan": {"stops": 4}})
    with pytest.raises(InputError, match="a turntable capture cannot be replayed on booth-sim"):
        scan("booth-sim", "a", tmp_path / "more", replay=table.folder)
    with open_rig("turntable-sim", table) as rig:
        with pytest.raises(NotRecordedError, match="the pattern sequence phase"):
            rig.take_patterns(pattern_sequence("phase", rig.projector.size))
        with pytest.raises(NotRecordedError, match="a dark frame"):
            rig.cameras.grab()
    assert not list(tmp_path.iterdir())


def test_a_missing_or_changed_frame_is_not_padded(table, tmp_path):
    copy = shutil.copytree(table.folder, tmp_path / "copy")
    manifest = json.loads((copy / "capture.json").read_text())
    last = manifest["frames"].pop()
    (copy / "capture.json").write_text(json.dumps(manifest))
    with pytest.raises(NotRecordedError, match=f"pattern {last['index']} from camera at stop 2"):
        scan("turntable-sim", "a", tmp_path / "out", replay=copy)
    (copy / manifest["frames"][3]["file"]).write_bytes(b"short")
    with pytest.raises(InputError, match="checksum mismatch"):
        scan("turntable-sim", "a", tmp_path / "out", replay=copy)
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]
