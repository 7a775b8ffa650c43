"""What the learning commands may not destroy, and what they need of PyTorch."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from phytoscan.app.learning.segment import model_path, segment
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.formats.files import read_json
from tests.segmentation.toys import toy_plant

RECIPE = "steps = 1\nvalidation = 0\noptions = { points = 64, centres = [8, 4], group = 4 }\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        write_cloud(f"plants/{seed}.ply", toy_plant(seed, views=1))
    write_cloud("a.txt", replace(toy_plant(5, views=1), label=None, instance=None, blade=None))
    (tmp_path / "plants/dataset.toml").write_text('classes = "tomato"')
    (tmp_path / "plants/index.csv").write_text("file,cultivar\n0.ply,A\n")
    (tmp_path / "small.toml").write_text('model = "pointnet2"\n' + RECIPE)
    (tmp_path / "tuning.toml").write_text('model = "mine"\nsteps = 1')
    (tmp_path / "study.toml").write_text('dataset = "plants"\nmodel = "small.toml"\nmethod = [{ name = "a" }]')
    shutil.copy(model_path("tomato"), "mine")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "segment a.txt -o a.txt",
        "segment a.txt -o plants/../a.txt",
        "segment plants/0.ply plants/1.ply -o plants",
        "train plants -o plants/1.ply",
        "train plants -o plants/dataset.toml",
        "train plants -o plants/index.csv",
        "train plants --model small.toml -o small.toml",
        "train plants --model mine -o mine",
        "train plants --model tuning.toml -o mine",
        "labels rank a.txt -o a.txt",
        "labels rank plants -o plants/2.ply",
        "labels rank a.txt --model mine -o mine",
        "labels preview plants -o plants/index.csv",
        "labels preview plants --model small.toml -o small.toml",
        "labels roles mine other=leaf -o mine",
    ],
)
def test_no_input_is_replaced(home, cli, command):
    before, result = contents(home), cli(*command.split())
    assert (result.code, "this command reads that file" in result.err) == (1, True)
    assert contents(home) == before


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("train plants --model small.toml -o out/m", "m.curves.csv"),
        ("train plants --model small.toml -o out/m", "m.curves.png"),
        ("train plants --model small.toml -o out/m", "m.checkpoint"),
        ("evaluate plants --model tomato -o out", "plants.csv"),
        ("evaluate plants --model tomato -o out", "scores.json"),
        ("evaluate plants --model small.toml --folds 2 -o out", "classes.csv"),
        ("study study.toml -o out", "table.csv"),
        ("study study.toml -o out", "losses.png"),
        ("study study.toml -o out", "runs"),
        ("segment a.txt -o out", "a.ply"),
    ],
)
def test_a_file_that_the_user_did_not_name_is_not_replaced(home, cli, command, own):
    (home / "out").mkdir()
    (home / "out" / own).write_bytes(b"plant,treatment\r\n7,shade\r\n")
    before, result = contents(home), cli(*command.split())
    assert (result.code, own in result.err) == (1, True)
    assert contents(home) == before


@pytest.mark.parametrize(
    "command",
    [
        "train plants --model small.toml -o plants/m",
        "evaluate plants --model tomato -o plants/scores",
        "labels rank plants --model tomato -o plants/ranking.csv",
        "segment a.txt --model tomato -o b.txt",
        "segment a.txt plants/0.ply --model tomato -o out",
    ],
)
def test_a_command_replaces_its_own_results(home, cli, command):
    assert [cli(*command.split()).code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command", ["labels rank a.txt", "labels preview plants", "train plants"])
def test_a_folder_is_no_name_for_a_file(home, cli, command):
    assert "this is a folder" in cli(*command.split(), "-o", ".").err


@pytest.mark.parametrize("name", ["corrected/a.ply", "corrected/a.txt"])
def test_corrections_survive_a_second_segment(home, cli, name):
    first = segment("a.txt", "tomato", name)
    label = np.r_[(first.label[:5] + 1) % 4, first.label[5:]]
    write_cloud(name, replace(read_cloud(name), label=label))
    result = cli("segment", "a.txt", "--model", "tomato", "-o", name)
    assert (result.code, name in result.err, "would be lost" in result.err) == (1, True, True)
    assert cli("segment", "a.txt", "plants/0.ply", "--model", "tomato", "-o", "corrected").code == 0
    assert np.array_equal(read_cloud(name).label, label)
    assert read_cloud("corrected/0.ply").confidence is not None


def test_an_evaluation_leaves_no_table_of_an_earlier_one(home, cli):
    assert cli("evaluate", "plants", "--model", "tomato", "-o", "out").code == 0
    assert {"organs.csv", "cultivars.csv"} <= {path.name for path in (home / "out").iterdir()}
    write_cloud("bare/0.ply", replace(toy_plant(0), instance=None, blade=None))
    assert cli("evaluate", "bare", "--model", "tomato", "-o", "out").code == 0
    assert not {"organs.csv", "cultivars.csv"} & {path.name for path in (home / "out").iterdir()}
    assert read_json("out/scores.json")["organs"] == {}


def python(script, **environment):
    kept = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    return subprocess.run([sys.executable, "-c", script], env=kept | environment, capture_output=True, text=True)


def test_train_obeys_the_thread_limit(home):
    script = "from phytoscan.app import train; train('plants', 'm', 'small.toml'); import torch\n"
    script += "print(torch.get_num_threads())"
    assert python(script, PHYTOSCAN_THREADS="1", OMP_NUM_THREADS="2").stdout.split() == ["1"]


def test_without_pytorch_labelling_works_and_training_gives_the_install_line(home, cli):
    assert cli("train", "plants", "--model", "small.toml", "-o", "pointnet2").code == 0
    works = ["segment a.txt -o b.ply", "evaluate plants --model tomato", "labels check plants", "labels rank a.txt"]
    works += ["labels preview plants --set augment.turn=true -o p.png"]
    needs = ["train plants -o m", "evaluate plants --folds 2", "study study.toml -o s", "retrain rice -o m"]
    needs += ["segment a.txt --model ./pointnet2 -o c.ply"]
    script = f"""
import sys
from phytoscan.app.cli import main

class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, NoTorch())
for command in {works + needs}:
    try:
        main(command.split())
    except SystemExit as stop:
        print("exit", stop.code or 0, file=sys.stderr)
"""
    *messages, _ = python(script, PHYTOSCAN_THREADS="1").stderr.split("exit 1\n")
    assert messages[0].startswith("exit 0\n" * len(works))
    assert ["[train]" in message for message in messages] == [True] * len(needs)
