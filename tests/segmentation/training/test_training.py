from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import PANICLE_CLASSES
from phytoscan.core.errors import InputError
from phytoscan.segmentation.datasets.dataset import Dataset, Example
from phytoscan.segmentation.model import Model
from phytoscan.segmentation.scoring.evaluation import Evaluation, score_model
from phytoscan.segmentation.scoring.scores import confusion_matrix, majority_confusion, scores
from phytoscan.segmentation.training import loop as training
from phytoscan.segmentation.training.loop import class_weights, split_for_training, train_model
from phytoscan.segmentation.training.recipes import PRESETS, preset
from tests.segmentation.toys import toy_dataset, toy_recipe

DATA = toy_dataset(4)


def same_weights(first, second):
    return all(np.array_equal(array, second.weights[name]) for name, array in first.weights.items())


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 30)), min_size=1, max_size=25), st.integers(0, 99))
def test_no_split_parts_a_plant_or_two_copies_of_a_cloud(items, seed):
    examples = [Example(str(at), Cloud(np.full((2, 3), shape)), f"p{plant}") for at, (plant, shape) in enumerate(items)]
    data = Dataset(tuple(examples), PANICLE_CLASSES)
    if len(data.groups) < 3:
        with pytest.raises(InputError, match="plants"):
            data.folds(3)
        return
    folds = data.folds(3, seed)
    assert sorted(example.name for _, test in folds for example in test) == sorted(example.name for example in data)
    marked = replace(data, examples=(examples[0].in_split("test"), *examples[1:]))
    for rest, held in [*folds, data.hold_out(2, seed), marked.take_split("test")]:
        assert len(rest) + len(held) == len(data)
        assert rest
        assert held
        assert not {example.plant for example in rest} & {example.plant for example in held}
        assert not {example.cloud.xyz[0, 0] for example in rest} & {example.cloud.xyz[0, 0] for example in held}


def test_test_plants_neither_train_nor_validate():
    data = toy_dataset(6).marked(["toy1", "toy4"], "test")
    trained, validated = split_for_training(data, toy_recipe(validation=0.25))
    assert (len(trained), len(validated)) == (3, 1)
    assert sorted(trained.plants + validated.plants) == ["toy0", "toy2", "toy3", "toy5"]


def test_scores_of_a_worked_example():
    confusion = confusion_matrix(np.array([0, 0, 0, 0, 1, 1, -1]), np.array([0, 0, 0, 1, 1, 0, 2]), 3)
    assert confusion.tolist() == [[3, 1, 0], [1, 1, 0], [0, 0, 0]]
    found = scores(np.array([[6, 2, 0], [1, 1, 0], [0, 0, 0]]))
    expected = {"precision": [6 / 7, 1 / 3], "recall": [0.75, 0.5], "f1": [0.8, 0.4], "iou": [6 / 9, 0.25]}
    assert all(found[key] == pytest.approx([*value, np.nan], nan_ok=True) for key, value in expected.items())
    assert (found["accuracy"], found["mean_f1"], found["micro_iou"]) == pytest.approx((0.7, 0.6, 7 / 13))
    majority = scores(majority_confusion(np.array([[900, 15], [5, 80]])))
    assert (majority["accuracy"], majority["micro_iou"], majority["iou"][1]) == pytest.approx(
        (0.915, 0.843, 0), abs=1e-3
    )


def test_intervals_come_from_the_spread_between_plants_not_the_number_of_points():
    hits = np.random.default_rng(0).normal(0.8, 0.05, 25)
    by_plant = {str(hit): 1e6 * np.array([[hit, 1 - hit], [0, 0]]) for hit in hits}
    low, high = Evaluation(PANICLE_CLASSES, by_plant, {}).intervals()["accuracy"]
    assert (high - low) / 2 == pytest.approx(1.96 * hits.std() / 5, rel=0.1)
    assert low < hits.mean() < high


def test_presets_are_the_papers_recipes():
    assert all(preset(name) for name in PRESETS)
    xin, gong = preset("pointnet2"), preset("panicle3d")
    assert (xin.epochs, xin.batch_size, xin.learning_rate, xin.augment.online) == (400, 5, 0.005, False)
    assert (gong.epochs, gong.batch_size, gong.learning_rate, gong.schedule) == (50, 8, 0.01, "plateau")
    assert preset("panicle3d", augment={"crop": "off"}).augment == gong.augment.model_copy(update={"crop": None})


def test_the_rate_halves_after_more_than_five_epochs_without_gain():
    assert [training._plateaus([{"loss": 1.0}] * epochs) for epochs in (6, 7, 12, 13)] == [0, 1, 1, 2]


def test_class_weights_favour_the_rare_class():
    assert class_weights(np.array([900, 100]), "inverse").tolist() == pytest.approx([1, 9])
    assert class_weights(np.array([900, 100]), "sqrt").tolist() == pytest.approx([1, 3])
    noise = np.random.default_rng(0).random((2, len(DATA.examples[0].cloud))) < 0.2
    data = Dataset.from_clouds(
        [Cloud(DATA.examples[at].cloud.xyz, label=noise[at]) for at in range(2)], PANICLE_CLASSES
    )
    plain, weighted = (
        score_model(train_model(data, toy_recipe(epochs=10, class_weights=weights)), data).scores()["stem_recall"]
        for weights in ("none", [1, 30])
    )
    assert plain < 0.3 < 0.7 < weighted


def test_a_resumed_run_gives_the_same_weights(monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    recipe, saved = toy_recipe(epochs=3, augment={"crossover": 1, "turn": True}, schedule="cosine"), []
    state = torch.get_rng_state()
    whole = train_model(DATA, recipe, save=saved.append, device="cpu")
    assert torch.equal(state, torch.get_rng_state())
    checkpoint = Model.from_bytes(saved[2].to_bytes())
    assert same_weights(whole, train_model(DATA, recipe, resume=checkpoint, device="cpu"))
    assert not same_weights(whole, train_model(DATA, recipe.model_copy(update={"seed": 1})))
    with pytest.raises(InputError, match="another recipe"):
        train_model(DATA, recipe.model_copy(update={"learning_rate": 0.1}), resume=checkpoint)
    with pytest.raises(InputError, match="another dataset"):
        train_model(toy_dataset(5), recipe, resume=checkpoint)


def test_watched_plants_are_scored_and_change_nothing():
    rest, test = DATA.hold_out(1)
    watched = train_model(rest, toy_recipe(), watch=test, device="cpu")
    assert all("test_loss" in row for row in watched.record["history"])
    assert same_weights(watched, train_model(rest, toy_recipe(), device="cpu"))


def test_the_time_budget_ends_the_run():
    record = train_model(DATA, toy_recipe(epochs=10**6, minutes=1e-6)).record
    assert (record["steps"], len(record["history"])) == (1, 1)


def test_the_best_epoch_is_kept_on_request():
    model = train_model(DATA, toy_recipe(epochs=4, validation=0.25, keep="best"), device="cpu")
    best = max(model.record["history"], key=lambda row: row["validation_iou"])["epoch"]
    assert same_weights(model, train_model(DATA, toy_recipe(epochs=int(best), validation=0.25), device="cpu"))


def test_fine_tuning_starts_from_the_model_and_other_classes_get_a_new_output():
    start = train_model(DATA, toy_recipe(epochs=10))
    tuned = train_model(DATA, toy_recipe(epochs=1), start=start)
    assert tuned.record["history"][0]["loss"] < start.record["history"][0]["loss"] / 3
    clouds = [replace(example.cloud, label=example.label == 2) for example in toy_dataset(2, leaves=3)]
    other = train_model(Dataset.from_clouds(clouds, PANICLE_CLASSES), toy_recipe(steps=1), start=start)
    assert other.weights["head.logits.weight"].shape == (2, 128)
    assert other.weights["up1.first.linear.weight"] == pytest.approx(
        start.weights["up1.first.linear.weight"], abs=0.003
    )
    assert len(other.record["data"]["seen"]) == 6


def test_hopeless_runs_stop_with_the_cause():
    plain = [replace(example.cloud, label=np.minimum(example.label, 0)) for example in DATA]
    with pytest.raises(InputError, match="fewer than two classes"):
        train_model(Dataset.from_clouds(plain, DATA.classes), toy_recipe())
    with pytest.raises(InputError, match="diverged"):
        train_model(DATA, toy_recipe(epochs=5, learning_rate=1e30))
    with pytest.raises(InputError, match="no device 'tpu'"):
        train_model(DATA, toy_recipe(), device="tpu")


def test_a_model_survives_its_file_and_other_files_are_refused():
    model = train_model(DATA, toy_recipe(precision="bfloat16", epochs=1))
    data = model.to_bytes()
    again = Model.from_bytes(data)
    assert (again.classes, again.options, again.record) == (model.classes, model.options, model.record)
    assert same_weights(model, again)
    for spoilt, message in [
        (b"", "not a phytoscan model"),
        (data[:-9], "cut short"),
        (data.replace(b'\\"format\\": 1', b'\\"format\\": 2'), "format 2"),
        (data.replace(b'"phytoscan"', b'"something"'), "not a valid phytoscan model"),
        (replace(model, architecture="os:system").to_bytes(), "architecture"),
    ]:
        with pytest.raises(InputError, match=message):
            Model.from_bytes(spoilt)
