import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from phytoscan.core import Cloud, InputError, read_cloud, write_cloud
from phytoscan.core.edits import edited_labels, record_labels
from phytoscan.core.formats.figures import save_figure
from phytoscan.core.formats.files import write_json
from phytoscan.core.formats.outputs import beside, check_outputs, is_our_figure, is_summary, table_with
from phytoscan.core.formats.tables import write_table

LABELLED = Cloud(np.arange(12).reshape(4, 3), label=np.array([2, 2, 3, 3]), instance=np.array([0, 0, 1, 2]))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/a.csv").write_text("mine")


@pytest.mark.parametrize("spelling", ["data/a.csv", "data/../data/a.csv", "soft.csv", "hard.csv", "linked/a.csv"])
@pytest.mark.parametrize("source", ["data/a.csv", "soft.csv", "data", "linked", ["other", Path("hard.csv")]])
def test_an_input_is_never_replaced_by_any_spelling(spelling, source):
    Path("soft.csv").symlink_to("data/a.csv")
    Path("linked").symlink_to("data")
    Path("hard.csv").hardlink_to("data/a.csv")
    with pytest.raises(InputError, match="reads that file"):
        check_outputs(spelling, inputs=[None, LABELLED, source])


def test_a_named_file_that_is_no_input_may_be_replaced():
    check_outputs("data/a.csv", "data/new.csv", None, inputs=["tomato"])


def test_a_capture_stands_for_its_own_files_only():
    write_json("data/capture.json", {"frames": [{"file": "0.png"}]})
    Path("data/0.png").touch()
    check_outputs("data/a.csv", inputs=["data"])
    for name in ("data/0.png", "data/capture.json"):
        with pytest.raises(InputError, match="reads that file"):
            check_outputs(name, inputs=["data"])


@pytest.mark.parametrize("name", [".", "..", "", "data", "new/..", os.devnull, "data/a.csv/b.csv"])
def test_what_cannot_be_a_file_is_refused(name):
    with pytest.raises(InputError, match=r"name of a file|a folder is needed"):
        check_outputs(name, side={beside(name, ".json"): is_summary})


def test_a_file_is_not_a_folder():
    with pytest.raises(InputError, match="a folder is needed"):
        check_outputs(folders=["data/a.csv"])


@pytest.mark.parametrize("other", ["x.ply", "X.PLY", "data/../x.ply"])
def test_two_outputs_cannot_share_a_name(other):
    with pytest.raises(InputError, match="two outputs"):
        check_outputs("x.ply", other)


def test_a_side_file_replaces_only_an_earlier_one_of_its_kind():
    side = {beside("rig.ply", ".json"): is_summary, "data/a.csv": table_with("plant", "status")}
    write_table("data/a.csv", ["plant", "status", "message"], [])
    write_json("rig.json", {"points": 3, "flags": []})
    check_outputs("rig.ply", side=side)
    write_json("rig.json", {"cameras": []})
    with pytest.raises(InputError, match=r"rig\.json: this command would replace"):
        check_outputs("rig.ply", side=side)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".svg", ".pdf"])
def test_our_plots_are_told_from_the_users(suffix):
    figure = Figure((1, 1))
    save_figure(figure, f"ours{suffix}")
    figure.savefig(f"theirs{suffix}")
    assert is_our_figure(Path(f"ours{suffix}")) and not is_our_figure(Path(f"theirs{suffix}"))


@pytest.mark.parametrize("name", ["a.ply", "a.npz"])
@pytest.mark.parametrize("array", ["label", "instance", "blade"])
def test_edited_labels_are_kept(name, array):
    write_cloud(name, record_labels(LABELLED))
    check_outputs(name)
    write_cloud(name, replace(read_cloud(name), **{array: np.array([2, 3, 3, 3])}))
    assert edited_labels(read_cloud(name)) == (array,)
    with pytest.raises(InputError, match=f"{array} were edited"):
        check_outputs(name, cloud=LABELLED)


def test_labels_with_no_record_are_replaced_only_by_the_same():
    write_cloud("a.txt", LABELLED)
    check_outputs("a.txt", cloud=LABELLED)
    with pytest.raises(InputError, match="someone's own work"):
        check_outputs("a.txt", cloud=replace(LABELLED, label=np.array([3, 3, 3, 3])))


def test_a_slip_in_an_edit_does_not_cost_the_other_edits():
    Path("a.txt").write_text("x y z label\n1 2 3 1.5\n")
    with pytest.raises(InputError, match=r"1\.5.*may hold edited labels"):
        check_outputs("a.txt", cloud=LABELLED)


def test_recording_one_array_leaves_the_edit_of_another_visible():
    edited = replace(record_labels(LABELLED), label=np.array([2, 3, 3, 3]), instance=np.array([0, 1, 1, 2]))
    assert edited_labels(record_labels(edited, "instance")) == ("label",)
