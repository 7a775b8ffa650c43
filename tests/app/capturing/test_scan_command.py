"""`scan`, `doctor` and `new-rig`, on simulated rigs only."""

import io
import os
import shutil
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from phytoscan.acquisition.devices import ScanStoppedError
from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.rig import Stop
from phytoscan.app.capturing import writer as scan_files
from phytoscan.app.capturing.doctor import check_rig
from phytoscan.app.capturing.plant_lists import read_plant_list
from phytoscan.app.capturing.scan import BeltError, scan, scan_list
from phytoscan.core import capture as capture_module
from phytoscan.core.calibration import background_path, write_calibration
from phytoscan.core.capture import CaptureWriter, read_capture
from phytoscan.core.errors import DeviceError, InputError
from phytoscan.core.formats.images import write_image

BOOTH = {"simulation": {"scale": 0.03}}
TABLE = {"simulation": {"scale": 0.125}, "scan": {"stops": 3}}
TINY = ("--set", "simulation.scale=0.03")


@pytest.fixture
def rig():
    """A booth with nothing in it, which spares growing plants."""
    booth = open_rig("booth-sim", **BOOTH)
    booth.scene.place(None)
    return booth


def test_a_turntable_scan_has_fifteen_stops_with_a_picture_and_patterns_at_each(cli, tmp_path):
    done = cli("scan", "--rig", "turntable-sim", "--id", "007", "--set", "simulation.scale=0.06", "-o", tmp_path / "c")
    capture = read_capture(tmp_path / "c")
    assert (done.code, done.err, capture.plant, capture.angles) == (0, "", "007", tuple(range(0, 360, 24)))
    assert (
        len(capture.select("colour")) == 15 and len({frame.index for frame in capture.select("pattern", stop=14)}) > 15
    )
    assert capture.load(capture.select("colour")[0]).ndim == 3 and capture.patterns["name"] == "phase"
    assert cli("scan", "--rig", "turntable-sim", "--replay", tmp_path / "c", "-o", tmp_path / "again").code == 0
    assert read_capture(tmp_path / "again").frames == capture.frames


def test_a_list_keeps_ids_as_text_and_inside_the_folder(cli, tmp_path):
    ids = ["skipped", "=1+1", "../x", "007"]
    (tmp_path / "ids.csv").write_text("Trial 4\r\nPlant ID;Note\r\n" + "".join(f"{plant};x\r\n" for plant in ids))
    arguments = ("scan", "--rig", "booth-sim", *TINY, "--list", tmp_path / "ids.csv", "-o", tmp_path / "out")
    assert cli(*arguments, "--from", "=1+1").code == 0
    assert sorted(read_capture(path).plant for path in (tmp_path / "out").iterdir()) == sorted(ids[1:])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ids.csv", "out"]
    again = cli(*arguments)
    assert again.code == 1 and "never overwritten" in again.err and "--from" in again.err
    assert len(list((tmp_path / "out").iterdir())) == 3


@pytest.mark.parametrize(
    ("name", "text", "outcome"),
    [
        ("a.txt", "\ufeffp 1\r\n\r\n 007 \r\n", ["p 1", "007"]),
        ("a.TXT", "Plant\np1\np2\n", ["p1", "p2"]),
        ("a.txt", "Trial\nRow\tBarcode\n1\tp1\n", ["p1"]),
        ("a.csv", "p1\np2\n", "no header row"),
        ("a.csv", "plant,note\np1,x\n,y\np3,z\n", "line 3 has no plant id"),
        ("a.txt", "p1\np2\np1\n", "p1 is listed 2 times"),
        ("a.txt", "\n", "holds 1 to"),
        ("a.txt", "p1\tx\n", "one line of"),
    ],
)
def test_plant_lists_as_people_save_them(tmp_path, name, text, outcome):
    (tmp_path / name).write_text(text, newline="")
    if isinstance(outcome, list):
        assert read_plant_list(tmp_path / name) == outcome
    else:
        with pytest.raises(InputError, match=f"{name}: .*{outcome}"):
            read_plant_list(tmp_path / name)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--rig", "boot-sim", "--id", "a"), "boot-sim: neither a rig file nor one of booth-sim"),
        (("--rig", "booth-sim"), "give --id"),
        (("--rig", "booth-sim", "--id", " "), "a plant id is"),
        (("--rig", "booth-sim", "--id", "a", "--set", "scan"), "expected TABLE.KEY=VALUE"),
        (("--rig", "booth-sim", "--id", "a", "--set", "calibration=absent.json"), "absent.json: there is no such file"),
        (("--rig", "booth-sim", "--id", "a", "--replay", "nowhere"), "nowhere: not a capture"),
        (("--rig", "turntable-sim", "--id", "a", "--stops", "0"), "stops"),
        (("--rig", "booth-sim", "--id", "a", *TINY, "--set", "simulation.faults.unplugged_camera=1"), "unplugged"),
    ],
)
def test_bad_input_gives_one_line_and_no_output(cli, tmp_path, arguments, cause):
    done = cli("scan", *arguments, "-o", tmp_path / "out")
    assert done.code == 1 and cause in done.err and done.err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_list_shows_its_first_id_and_its_count_before_anything_moves(tmp_path, rig, caplog, monkeypatch):
    said = []
    monkeypatch.setattr(
        rig.conveyor, "connect", lambda connect=rig.conveyor.connect: (said.append(caplog.text), connect())
    )
    with caplog.at_level("INFO", "phytoscan"):
        scan_list(rig, ["P7", "P8"], tmp_path)
    assert "The list has 2 plants. The first is P7" in said[0]


def test_without_embreex_only_the_simulated_projector_is_missed(cli, tmp_path, monkeypatch):
    for module in ("embreex", "embreex.mesh_construction", "embreex.rtcore_scene"):
        monkeypatch.setitem(sys.modules, module, None)
    outcomes = [
        cli("scan", "--rig", name, "--id", "a", "--stops", 2, *TINY, "-o", tmp_path / name)
        for name in ("booth-sim", "photo-turntable-sim", "turntable-sim")
    ]
    assert [outcome.code for outcome in outcomes] == [0, 0, 1]
    assert "needs embreex" in outcomes[2].err and outcomes[2].err.count("\n") == 1


def test_the_belt_says_whether_a_pot_is_in_the_booth_even_when_halted_or_reset(tmp_path, rig):
    rig.scene.pots_waiting = 1
    with rig:
        assert not rig.conveyor.occupied()
        rig.conveyor.advance()
        rig.halt()
        rig.scene.faults.plan("controller_reset")
        assert rig.conveyor.occupied()
        rig.conveyor.confirm()
        scan(rig, "a", tmp_path / "a")
        with pytest.raises(DeviceError, match="no plant came"):
            scan(rig, "b", tmp_path / "b")
    assert (rig.scene.pot, rig.scene.pot_at_sensor) == (0, False)


def test_a_capture_carries_the_backgrounds_without_encoding_them(tmp_path, monkeypatch):
    calibration = open_rig("booth-sim", **BOOTH).calibration
    write_calibration(tmp_path / "booth.json", calibration)
    for level, camera in enumerate(calibration.cameras):
        write_image(background_path(tmp_path / "booth.json", camera.name), np.full((*camera.shape, 3), level, np.uint8))
    encoded, encode = [], capture_module.encode_image
    monkeypatch.setattr(capture_module, "encode_image", lambda *a, **k: encoded.append(1) or encode(*a, **k))
    settings = {**BOOTH, "calibration": tmp_path / "booth.json"}
    capture = scan("booth-sim", "a", tmp_path / "a", settings=settings)
    assert [capture.load(frame).max() for frame in capture.select("background")] == list(range(15))
    assert len(encoded) == 15
    assert scan("booth-sim", None, tmp_path / "again", replay=capture.folder).frames == capture.frames

    last = background_path(tmp_path / "booth.json", "cam_14")
    last.write_bytes(last.read_bytes()[:-5])
    with pytest.raises(InputError, match=r"cam_14\.png: not a whole PNG"):
        scan("booth-sim", "b", tmp_path / "b", settings=settings)
    write_image(last, np.zeros((9, 9), np.uint8))
    with pytest.raises(InputError, match="is 9x9 pixels"):
        scan("booth-sim", "b", tmp_path / "b", settings=settings)
    assert capture.load(capture.select("background")[-1]).max() == 14


def test_a_calibration_of_another_size_is_refused_before_the_plant_leaves(tmp_path, rig):
    rig.calibration = open_rig("booth-sim", simulation={"scale": 0.04}).calibration
    with pytest.raises(BeltError, match="calibrated at 43x77"):
        scan_list(rig, ["a", "b"], tmp_path)
    assert (rig.scene.pot, rig.scene.pot_at_sensor) == (0, True)


def test_a_full_disk_is_found_before_anything_moves(tmp_path, rig, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match="No space left"):
        scan(rig, "a", tmp_path / "a")
    assert rig.scene.pot == -1


def test_the_next_plant_is_photographed_while_the_last_is_written(tmp_path, rig, monkeypatch):
    save, seen = scan_files.Destination.save, []

    def slow_save(self, folder, plant, *rest):
        deadline = time.monotonic() + 60
        while plant == "a" and rig.scene.pot < 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        seen.append(rig.scene.pot)
        return save(self, folder, plant, *rest)

    monkeypatch.setattr(scan_files.Destination, "save", slow_save)
    scan_list(rig, list("abcd"), tmp_path)
    assert seen[0] == 1  # and no further ahead, or memory would grow


def test_ctrl_c_in_a_list_keeps_what_was_photographed(tmp_path, rig):
    def interrupt(done, total, message):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(BeltError, match=r"interrupted\. 2 of 3 plants are recorded"):
        scan_list(rig, list("abc"), tmp_path, progress=interrupt)
    assert (
        sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
        and not rig.scene.lamps
        and not rig.cameras.connected
    )


def test_stop_from_another_thread_halts_the_rig_which_can_then_scan_again(tmp_path):
    stop, dark, steps = Stop(), [], []

    def on_frame(camera, role, pixels):
        if not stop.is_set():
            assert np.any(rig.scene.picture)
            presser = threading.Thread(target=stop.set)
            presser.start()
            presser.join()
            dark.append(not np.any(rig.scene.picture))

    with open_rig("turntable-sim", **TABLE) as rig:
        for _ in range(2):  # The second time it was pressed before the start.
            with pytest.raises(ScanStoppedError):
                scan(rig, "a", tmp_path / "a", on_frame=on_frame, stop=stop)
        assert dark == [True] and rig.scene.angle == 0 and not list(tmp_path.iterdir())
        scan(rig, "a", tmp_path / "a", progress=lambda done, total, message: steps.append((done, total)), stop=Stop())
        assert steps == [(0, 3), (1, 3), (2, 3), (3, 3)] and rig.cameras.connected and not np.any(rig.scene.picture)


def test_a_plant_that_could_not_be_sent_out_is_reported(tmp_path, rig, monkeypatch):
    dismiss = rig.conveyor.dismiss
    monkeypatch.setattr(rig.conveyor, "dismiss", lambda: (rig.scene.faults.plan("controller_reset"), dismiss()))
    with pytest.raises(BeltError, match="a is recorded, but may still be in the booth"):
        scan(rig, "a", tmp_path / "a")
    assert len(read_capture(tmp_path / "a").frames) == 15


def test_only_abandoned_partial_captures_are_swept(tmp_path, rig):
    (tmp_path / ".unfinished-dead").mkdir()
    with CaptureWriter(tmp_path / "slow", "booth", "slow", rig.calibration) as slow:
        for folder in tmp_path.iterdir():
            os.utime(folder, (0, 0))
        scan(rig, "a", tmp_path / "a")
        slow.finish()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "slow"]


def test_doctor_passes_a_sound_rig_and_moves_nothing(tmp_path):
    rig = open_rig("booth-sim", **BOOTH)
    findings = list(check_rig(rig, pictures=tmp_path))
    assert {finding.verdict for finding in findings} == {"ok", "to do"}
    assert rig.scene.pot == -1 and len(list(tmp_path.iterdir())) == 15 and not rig.cameras.connected


def test_doctor_names_what_is_wrong(cli):
    done = cli("doctor", "--rig", "booth-sim", *TINY, "--set", "simulation.faults.missed_trigger=0.04")
    assert done.code == 1 and "these checks failed: frames" in done.err and "trigger was missed" in done.out
    bent = cli("doctor", "turntable-sim", "--set", "simulation.scale=0.25", "--set", "simulation.gamma=2.2")
    assert bent.code == 0 and "warning linearity" in bent.out
    assert "serial" in cli("doctor").out


def test_doctor_walks_through_first_light(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\ny\n" + "y\nn\n" + "y\ny\n" * 4 + "n\n"))
    done = cli("doctor", "turntable-sim", "--first-light", "--set", "simulation.scale=0.25")
    assert done.code == 1 and "these checks failed: full turn\n" in done.err
    assert "Correct turntable.steps_per_turn" in done.out and done.out.count("confirmed") == 5 and "skipped" in done.out


def test_new_rig_never_overwrites(cli, tmp_path):
    assert cli("new-rig", "booth", "-o", tmp_path / "rig.toml").code == 0
    assert "already exists" in cli("new-rig", "turntable", "-o", tmp_path / "rig.toml").err
    assert 'kind = "booth"' in (tmp_path / "rig.toml").read_text()
