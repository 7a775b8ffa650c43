"""train, segment, evaluate and study, from files to files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from phytoscan.app.learning import study as studying
from phytoscan.app.learning import train as training
from phytoscan.app.learning.segment import load_model
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.formats.files import read_json
from phytoscan.core.formats.images import read_image
from phytoscan.core.formats.tables import read_table
from phytoscan.core.settings import read_settings
from phytoscan.segmentation.training import loop
from tests.segmentation.toys import toy_plant

RECIPE = """
epochs = 24
repeats = 6
batch_size = 3
learning_rate = 0.01
schedule = "cosine"
precision = "float32"
options = { points = 256, centres = [32, 8], group = 8, normals = false }
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Eight plants, two of them marked for testing; a small recipe; and a model trained with it."""
    folder = tmp_path_factory.mktemp("learning")
    for seed in range(8):
        write_cloud(folder / "plants" / f"{seed}.ply", toy_plant(seed))
    (folder / "plants" / "dataset.toml").write_text('classes = "tomato"\ntest = ["toy6", "toy7"]')
    (folder / "small.toml").write_text('model = "pointnet2"\naugment.resample = true' + RECIPE)
    training.train(folder / "plants", folder / "model", folder / "small.toml", device="cpu")
    return folder


def test_train_writes_a_model_with_its_record_and_curves(home):
    model = load_model(home / "model")
    data = model.record["data"]
    assert (model.classes, model.options["colours"], model.record["recipe"]["epochs"]) == (SHOOT_CLASSES, 15, 24)
    assert sorted(data["training_plants"] + data["validation_plants"]) == [f"toy{seed}" for seed in range(6)]
    curves = read_table(home / "model.curves.csv")
    assert curves.numbers("loss")[-1] < curves.numbers("loss")[0] / 3
    assert curves.numbers("validation_iou")[-1] > 0.6
    assert read_image(home / "model.curves.png").std() > 5


def test_the_same_command_resumes_an_interrupted_run(home, tmp_path, cli, monkeypatch):
    step = loop._Run._step

    def dying(run, batch):
        if run.record["steps"] == 15:
            raise KeyboardInterrupt
        return step(run, batch)

    command = ["train", home / "plants", "--model", home / "small.toml", "--device", "cpu", "-o", tmp_path / "model"]
    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop._Run, "_step", dying)
        assert cli(*command).code != 0
    assert [path.name for path in tmp_path.iterdir()] == ["model.checkpoint"]
    assert "model.checkpoint: the checkpoint is from a run with another recipe" in cli(*command, "--seed", 1).err
    assert "Resuming from step 15" in cli(*command).out
    resumed, whole = load_model(tmp_path / "model"), load_model(home / "model")
    assert all(np.array_equal(array, resumed.weights[name]) for name, array in whole.weights.items())
    assert not (tmp_path / "model.checkpoint").exists()


def test_fine_tuning_takes_the_models_recipe_and_classes(home, tmp_path, cli):
    for seed in (20, 21):
        write_cloud(tmp_path / "new" / f"{seed}.ply", toy_plant(seed))
    options = ["--epochs", 1, "--set", "repeats=1", "--class-weights", "sqrt", "--set", "augment.scale=[0.9, 1.1]"]
    assert cli("train", tmp_path / "new", "--model", home / "model", *options, "-o", tmp_path / "tuned").code == 0
    tuned = load_model(tmp_path / "tuned")
    assert (tuned.classes, tuned.options) == (SHOOT_CLASSES, load_model(home / "model").options)
    assert tuned.record["recipe"]["augment"]["scale"] == [0.9, 1.1]
    assert tuned.record["history"][0]["loss"] < 0.5


def test_a_cloud_gets_the_same_labels_alone_in_a_batch_and_in_metres(home, tmp_path, cli):
    clouds, model = [home / "plants" / f"{seed}.ply" for seed in (6, 7)], ["--model", home / "model"]
    truth = read_cloud(clouds[1])
    write_cloud(tmp_path / "metres.ply", replace(truth, xyz=truth.xyz / 1000))
    assert cli("segment", clouds[1], *model, "-o", tmp_path / "alone.ply").code == 0
    assert cli("segment", *clouds, *model, "-o", tmp_path / "batch").code == 0
    assert (
        "metres.ply: the cloud is only" in cli("segment", tmp_path / "metres.ply", *model, "-o", tmp_path / "m.ply").err
    )
    assert not (tmp_path / "m.ply").exists()
    assert cli("segment", tmp_path / "metres.ply", *model, "--units", "m", "-o", tmp_path / "m.ply").code == 0
    alone, batch, metres = (read_cloud(tmp_path / name) for name in ("alone.ply", "batch/7.ply", "m.ply"))
    assert np.array_equal(alone.label, batch.label)
    assert (alone.label == truth.label).mean() > 0.9
    assert (alone.label == metres.label).mean() > 0.95
    assert np.array_equal(alone.view_colours, truth.view_colours)
    assert alone.instance.shape == alone.confidence.shape == alone.label.shape


def test_evaluate_scores_the_test_plants_by_class_and_rank(home, tmp_path, cli):
    assert "majority_class" in cli("evaluate", home / "plants", "--model", home / "model", "-o", tmp_path).out
    found = read_json(tmp_path / "scores.json")
    assert (list(found["by_plant"]), found["held_out"]) == (["toy6", "toy7"], True)
    assert np.sum(list(found["by_plant"].values()), axis=(0, 2)).tolist() == [200, 200, 1000, 800]
    assert found["majority"]["accuracy"] == pytest.approx(5 / 11, abs=1e-4)
    ranks = read_table(tmp_path / "ranks.csv")
    stemwork = np.array(ranks.text("class")) == "stemwork"
    assert np.array(ranks.text("rank"))[stemwork].tolist() == ["stem", "1", "2", "3", "4"]
    assert ranks.numbers("f1")[stemwork].min() > 0.7
    assert read_table(tmp_path / "cultivars.csv").text("cultivar") == ["A", "B"]


def test_evaluate_leaves_out_plants_that_the_model_has_seen(home, tmp_path, cli):
    command = ["evaluate", tmp_path / "mixed", "--model", home / "model", "-o", tmp_path]
    write_cloud(tmp_path / "mixed" / "old.ply", replace(toy_plant(0), meta={}))
    assert "trained on all of these plants" in cli(*command).out
    assert not read_json(tmp_path / "scores.json")["held_out"]
    write_cloud(tmp_path / "mixed" / "new.ply", toy_plant(30))
    assert "trained on them: old" in cli(*command).out
    assert list(read_json(tmp_path / "scores.json")["by_plant"]) == ["toy30"]
    assert "cannot be held out" in cli(*command, "--folds", 2).err


def test_cross_validation_scores_every_plant_once(home, tmp_path, cli):
    result = cli(
        "evaluate", home / "plants", "--model", home / "small.toml", "--folds", 2, "--set", "steps=8", "-o", tmp_path
    )
    assert result.code == 0
    found = read_json(tmp_path / "scores.json")
    assert [np.sum(matrix) for matrix in found["by_plant"].values()] == [1100] * 8
    assert found["intervals"]["accuracy"][0] <= found["scores"]["accuracy"] <= found["intervals"]["accuracy"][1]
    assert len(found["folds"]) == 2


def test_a_study_chooses_on_validation_plants_combines_and_resumes(home, tmp_path, cli):
    (tmp_path / "study.toml").write_text(
        f"""
        model = "pointnet2"
        seeds = [0, 1]
        validation = 1
        score = "stemwork_f1"
        combine = [2]
        method = [
            {{ name = "=baseline" }},
            {{ name = "jitter", vary = "augment.jitter", values = [0.001, 0.3] }},
            {{ name = "crossover", set = {{ augment.crossover = 2 }} }},
        ]
        [recipe]{RECIPE}
        """
    )
    out = tmp_path / "out"
    command = [
        "study",
        tmp_path / "study.toml",
        "--dataset",
        home / "plants",
        "--jobs",
        1,
        "--device",
        "cpu",
        "-o",
        out,
    ]
    command += ["--set", "recipe.epochs=2", "--set", "recipe.repeats=1"]
    assert cli(*command).out.count("Run ") == 10
    table = read_table(out / "table.csv")
    assert table.text("method") == ["=baseline", "jitter", "jitter", "crossover", "combination", "majority class"]
    best = 1 + table.numbers("validation")[1:3].argmax()
    assert [row for row in (1, 2) if table.text("chosen")[row]] == [best]
    assert table.numbers("gain")[1:5] == pytest.approx(
        table.numbers("stemwork_f1")[1:5] - table.numbers("stemwork_f1")[0]
    )
    runs = [read_json(path) for path in (out / "runs").iterdir()]
    combined = [run["record"]["recipe"]["augment"] for run in runs if run["record"]["recipe"]["augment"]["crossover"]]
    assert {augment["jitter"] for augment in combined} == {0, float(table.text("setting")[best])}
    assert all(list(run["test"]["by_plant"]) == ["toy6", "toy7"] for run in runs)
    assert len({tuple(run["validation"]["by_plant"]) for run in runs}) == 1
    assert all(read_image(out / f"{name}.png").std() > 5 for name in ("losses", "classes", "ranks"))
    next((out / "runs").iterdir()).unlink()
    assert cli(*command).out.count("Run ") == 1
    assert read_table(out / "table.csv").rows == table.rows


def test_a_study_of_folds_runs_on_a_cluster(home, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("phytoscan.app.workers.limit_threads", lambda count: None)  # The worker is this process.
    (tmp_path / "study.toml").write_text('model = "pointnet2"\nfolds = 2\nmethod = [{ name = "a" }]\n[recipe]' + RECIPE)
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        options = {"changes": {"recipe": {"steps": 2}}, "scheduler": cluster.scheduler_address}
        result = studying.study(tmp_path / "study.toml", tmp_path, dataset=home / "plants", **options)
    assert [matrix.sum() for matrix in result.outcomes[0].evaluations()[0].by_plant.values()] == [1100] * 8


def test_the_study_files_are_valid():
    folder = Path(__file__).parents[3] / "benchmarks" / "studies"
    counts = {}
    for path in folder.glob("*.toml"):
        if "[[method]]" in path.read_text():
            plan = read_settings(path, studying.StudyFile)
            counts[path.stem] = sum(len(studying._conditions(method, plan, folder)) for method in plan.method)
    assert counts["augmentation-full"] > 50
    assert counts["crossover-simulated"] >= counts["crossover-real"] == 5


def test_preview_draws_every_augmentation_or_one_combination(home, tmp_path, cli):
    assert cli("labels", "preview", home / "plants", "-o", tmp_path / "each.png").code == 0
    assert cli("labels", "preview", home / "plants", "--set", "augment.turn=true", "-o", tmp_path / "one.png").code == 0
    for name, rows in (("each", 3), ("one", 2)):
        panels = [
            panel for row in np.split(read_image(tmp_path / f"{name}.png"), rows) for panel in np.hsplit(row[36:], 5)
        ]
        assert all(panel.std() > 5 for panel in panels)
        assert len({panel.tobytes() for panel in panels}) >= 5 * rows - 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "missing"], "missing: not a folder"),
        (["train", "plants", "--model", "pointnet3"], "pointnet3: no such file, nor one of"),
        (["train", "plants", "--set", "augment.jiter=1"], "augment.jiter: unknown key"),
        (["train", "plants", "--model", "small.toml", "--set", "options.point=1"], "point: unknown key"),
        (["train", "plants", "--model", "empty.toml"], "empty.toml: the recipe file is empty"),
        (["train", "plants", "--minutes", "0"], "minutes"),
        (["segment", "plants/0.ply", "--model", "plants/1.ply"], "1.ply: not a phytoscan model"),
        (["segment", "plants/0.ply", "--model", "nothing"], "no such model file"),
        (["segment", "grey.ply", "--model", "model"], "grey.ply: this model needs the colours of 15 views"),
        (["segment", "plants/0.ply", "plants/1.ply", "--model", "model"], "the output is a folder"),
        (["evaluate", "plants", "--model", "model", "--classes", "a,b,c,d"], "are not the dataset's"),
        (["evaluate", "plants", "--model", "small.toml", "--folds", "9"], "9 folds need"),
        (["study", "small.toml"], "small.toml: "),
    ],
)
def test_bad_input_gives_one_message_and_no_output(home, tmp_path, cli, monkeypatch, arguments, message):
    monkeypatch.chdir(home)
    Path("empty.toml").touch()
    write_cloud("grey.ply", Cloud(toy_plant(0).xyz))
    result = cli(*arguments, "-o", tmp_path / "out.ply")
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert message in result.err
    assert not list(tmp_path.iterdir())
