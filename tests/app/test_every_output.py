"""The rule for outputs, through every command. A command or a path option with no case here fails the first test."""

import os
import shutil
import typing
from pathlib import Path

import numpy as np
import pytest
import typer

from phytoscan.app import model_path
from phytoscan.app.cli import app
from phytoscan.core import Calibration, CaptureWriter, Cloud, write_calibration, write_cloud
from phytoscan.core.formats.images import write_image
from phytoscan.simulation.booth import booth_calibration

FOLDER = ""
LIVE = "--rig @rig.toml"
BOARD = "--board chessboard:9x7:20"

# Command lines, in which @ marks an input, each with its output options and the suffix that they take.
CASES = [
    ("demo", {"--output": FOLDER}),
    ("simulate tomato", {"--output": FOLDER}),
    (f"scan {LIVE} --list @ids.txt", {"--output": FOLDER}),
    (f"scan {LIVE} --replay @capture", {"--output": FOLDER}),
    ("doctor @rig.toml", {"--pictures": FOLDER}),
    ("new-rig booth", {"--output": ".toml"}),
    ("bitmaps --rig @table.toml", {"--output": FOLDER}),
    ("convert @a.ply", {"output": ".ply"}),
    ("import patterns @pictures --patterns @patterns.toml --calibration @rig.json", {"--output": FOLDER}),
    ("import views --cameras @rig.json --images @pictures --masks @masks --backgrounds @empty", {"--output": FOLDER}),
    ("stitch @a.ply @b.ply", {"--output": ".ply"}),
    ("reconstruct @capture --calibration @rig.json", {"--output": ".ply", "--mesh": ".ply"}),
    ("calibrate board", {"--output": ".pdf"}),
    ("calibrate mat", {"--output": ".pdf"}),
    (f"calibrate booth @corners.csv {BOARD} --size 64x48 --background @empty", {"--output": ".json"}),
    (f"calibrate booth @pictures {BOARD} --lenses @rig.json", {"--output": ".json"}),
    (f"calibrate booth {LIVE}", {"--output": ".json", "--keep": FOLDER}),
    (f"calibrate projector @pictures {BOARD} --patterns @patterns.toml --ramp @masks", {"--output": ".json"}),
    ("calibrate projector --rig @table.toml", {"--output": ".json", "--keep": FOLDER}),
    (f"calibrate turntable @corners.csv {BOARD} --calibration @rig.json", {"--output": ".json"}),
    ("calibrate turntable --rig @table.toml --calibration rig.json", {"--output": ".json", "--keep": FOLDER}),
    ("calibrate check @capture --calibration @rig.json --patterns @patterns.toml", {"--output": ".json"}),
    ("calibrate export @rig.json --to opencv", {"--output": ".yaml"}),
    ("train @dataset.toml --model @recipe.toml", {"--output": ".safetensors"}),
    ("train @clouds --model @model.safetensors", {"--output": ".safetensors"}),
    ("segment @a.ply --model @model.safetensors --no-leaves", {"--output": ".ply"}),
    ("segment @a.txt --model tomato --no-leaves", {"--output": ".txt"}),
    ("evaluate @dataset.toml --model @model.safetensors", {"--output": FOLDER}),
    ("study @study.toml --dataset @dataset.toml", {"--output": FOLDER}),
    ("retrain rice", {"--output": ".safetensors"}),
    ("labels check @dataset.toml", {}),
    ("labels preview @dataset.toml --model @recipe.toml", {"--output": ".png"}),
    ("labels lift @a.ply @masks --cameras @rig.json", {"--output": ".ply"}),
    ("labels rank @a.ply @clouds --model @model.safetensors", {"--output": ".csv"}),
    ("labels roles @model.safetensors other=leaf", {"--output": ".safetensors"}),
    (
        "traits @clouds/c.ply --kind tomato --compare @ruler.csv",
        {"--output": ".csv", "--skeleton": ".csv", "--picture": ".png", "--mesh": ".ply"},
    ),
    ("compare @traits.csv @ruler.csv", {"--output": ".csv", "--plot": ".png"}),
    ("run @capture --calibration @rig.json --model @model.safetensors", {"--output": FOLDER}),
    ("run --design @design.csv", {"--output": FOLDER}),
    ("view @a.ply", {"--output": ".html"}),
    ("view @capture", {"--output": ".html"}),
    (f"station {LIVE} --list @ids.txt --no-browser", {"--output": FOLDER}),
]

# These read a file in order to write it again, and keep the earlier one beside it.
UPDATED_IN_PLACE = {
    ("calibrate turntable", "rig.json"),
    ("calibrate booth", "rig.json"),
    ("calibrate check", "rig.json"),
}


def commands(group=None, names=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*names, name))
        else:
            yield " ".join((*names, name)), command


def test_every_command_and_every_path_option_has_a_case():
    missing = []
    for name, command in commands():
        cases = [(line.split(), outputs) for line, outputs in CASES if f"{line} ".startswith(f"{name} ")]
        covered = {word for words, outputs in cases for word in (*words, *outputs)}
        hints = typing.get_type_hints(command.callback)
        options = [option.opts[0] for option in command.params if "Path" in str(hints[option.name])]
        missing += [f"{name} {option}" for option in options if option.startswith("-") and option not in covered]
        missing += [] if cases else [name]
    assert not missing


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    calibration = Calibration(booth_calibration(scale=0.05).cameras[:3])
    write_calibration(folder / "rig.json", calibration)
    with CaptureWriter(folder / "capture", "booth", "pot 1", calibration) as writer:
        for camera in calibration.cameras:
            picture = np.ones((*camera.size[::-1], 3), np.uint8)
            writer.add(picture, "colour", camera.name)
            for name in ("pictures", "masks", "empty"):
                write_image(folder / name / f"{camera.name}.png", picture[..., 0])
        writer.finish()
    for name in ("a.ply", "b.ply", "a.txt", "clouds/c.ply", "clouds/d.ply"):
        xyz = rng.uniform(150, 250, (200, 3))
        write_cloud(folder / name, Cloud(xyz, label=rng.integers(0, 4, 200) if "/" in name else None))
    shutil.copy(model_path("tomato"), folder / "model.safetensors")
    devices = 'cameras.driver = "simulated"\ncontroller.driver = "simulated"\nsimulation.scale = 0.1\n'
    texts = {
        "rig.toml": f'kind = "booth"\nconveyor.steps_per_mm = 20\n{devices}',
        "table.toml": f'kind = "turntable"\nturntable.steps_per_turn = 9600\nprojector.driver = "simulated"\n{devices}',
        "ids.txt": "p1\np2\n",
        "patterns.toml": 'size = [64, 48]\n[[blocks]]\nkind = "gray"\n',
        "corners.csv": "camera,pose,angle,corner,x,y\n0,0,0,0,1,1\n",
        "dataset.toml": 'folder = "clouds"\nclasses = "tomato"\n',
        "recipe.toml": "epochs = 1\n",
        "study.toml": 'dataset = "dataset.toml"\n[[method]]\nname = "a"\nmodel = "pointnet"\n',
        "traits.csv": "plant,height\na,50\n",
        "design.csv": "file,day\na.ply,1\n",
        "ruler.csv": "plant,height\na,48\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def files_of(source):
    """An input's own file, or some of those that it stands for."""
    if Path(source).is_dir():
        return sorted(Path(source).iterdir())[:2]
    return [Path(source), *([Path("clouds/c.ply")] if source == "dataset.toml" else [])]


@pytest.mark.parametrize(
    ("line", "outputs", "option"),
    [pytest.param(line, outputs, option, id=f"{line} {option}") for line, outputs in CASES for option in outputs],
)
def test_no_output_replaces_an_input(cli, originals, tmp_path, monkeypatch, line, outputs, option):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "work"))
    words, suffix = line.replace("@", "").split(), outputs[option]
    if option.startswith("-") and option != "--output":
        words += ["--output", f"new{outputs['--output']}"] if "--output" in outputs else []
    words += [option] if option.startswith("-") else []

    def refusal(output):
        before = contents(Path())
        outcome = cli(*words, output)
        assert (outcome.code, outcome.err.count("\n")) == (1, 1), (output, outcome)
        assert contents(Path()) == before, output
        return outcome.err

    for source in [word[1:] for word in line.split() if word.startswith("@")]:
        for path in files_of(source):
            if (" ".join(words[:2]), str(path)) in UPDATED_IN_PLACE:
                continue
            assert path.name in refusal(Path("clouds", "..", path))
            if suffix:  # Under a name that the command would otherwise accept.
                os.link(path, f"link{suffix}")
                assert "reads that file" in refusal(f"link{suffix}"), path
                Path(f"link{suffix}").unlink()
    if not suffix:
        assert "ruler.csv" in refusal("ruler.csv")
    elif words[0] != "segment":  # It also takes a folder.
        refusal(".")
        Path(f"folder{suffix}").mkdir()
        assert f"folder{suffix}" in refusal(f"folder{suffix}")
