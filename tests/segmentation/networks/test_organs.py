from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.core.cloud import Cloud
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.model import Model, segment_cloud
from phytoscan.segmentation.networks.unet.grouping import group_votes
from phytoscan.segmentation.networks.unet.organs import cloud_targets, teachable
from phytoscan.segmentation.networks.unet.voxels import voxelise
from phytoscan.segmentation.scoring.organs import organ_counts, organ_scores
from phytoscan.segmentation.training.loop import train_model
from phytoscan.segmentation.training.recipes import preset

SMALL = {"widths": [16, 16, 32, 32]}


def paddles(seed, count=4):
    """A pole with flat paddles round it, in no colour. Their numbers are large and unordered, as a user's may be."""
    rng = np.random.default_rng(seed)
    parts = [rng.normal(0, [0.7, 0.7, 0], (150, 3)) + np.linspace((0, 0, 0), (0, 0, 60), 150)]
    for paddle in range(count):
        turn, (out, across) = rng.uniform(0, 7), rng.uniform([2, -6], [24, 6], (200, 2)).T
        flat = (out + 1j * across) * np.exp(1j * turn)
        parts.append(np.column_stack([flat.real, flat.imag, np.full(200, 14.0 * (paddle + 1))]))
    blade = np.repeat([0, *rng.permutation(10**6)[:count] + 1], list(map(len, parts)))
    return Cloud(np.vstack(parts), label=blade > 0, blade=blade)


def blade_f1(cloud, model):
    return organ_scores(organ_counts(cloud.blade, segment_cloud(cloud, model).blade))["f1"]


def strip(length):
    """The voxels of a flat strip, and votes for them that say nothing yet."""
    xyz = np.argwhere(np.ones((length, 4, 1))) + 0.5
    voxels = voxelise(xyz, None, np.eye(3), 2)
    votes = np.zeros((len(xyz), 12), np.float32)
    votes[:, 3], votes[:, 4] = np.log(4), np.log(60)
    return voxels.places, voxels.levels[0].around, votes


def test_touching_blades_are_parted_by_their_votes_and_a_hole_is_bridged():
    places, around, votes = strip(40)
    second, members = places[:, 0] >= 20, np.abs(places[:, 0] - 10) > 2
    votes[:, :3] = np.where(second[:, None], [30, 2, 1], [10, 2, 0]) + np.random.default_rng(0).normal(0, 0.5, (160, 3))
    assert np.array_equal(group_votes(votes, members, places, around), members * (1 + second))


def test_a_scrap_that_expects_to_be_large_joins_its_neighbour():
    places, around, votes = strip(20)
    votes[places[:, 0] >= 18, 5] = 5
    assert set(group_votes(votes, np.ones(80, bool), places, around)) == {1}
    votes[places[:, 0] >= 18, 4] = np.log(8)
    assert set(group_votes(votes, np.ones(80, bool), places, around)) == {1, 2}


@given(st.integers(0, 1000), st.integers(1, 5))
def test_a_lesson_tells_the_truth_about_its_voxels(seed, count):
    cloud = paddles(seed, count)
    cloud = replace(cloud, blade=np.unique(cloud.blade, return_inverse=True)[1])
    voxels = voxelise(cloud.xyz, None, np.eye(3) / 2, 2)
    targets = cloud_targets(cloud, voxels, 100, slice(None), ["blade", "form"], [1], np.random.default_rng(seed))
    lesson = targets.lessons["blade"]
    anchors, partners = (np.rint(voxels.places[rows - 100, 2] / 7) for rows in (lesson.anchors, lesson.partners))
    assert np.array_equal(lesson.same, anchors[:, None] == partners)
    centres = voxels.places[lesson.anchors - 100] + lesson.offset
    assert all(np.ptp(centres[anchors == paddle], axis=0).max() < 1e-3 for paddle in set(anchors))
    assert np.array_equal(targets.answers["blade"], np.where(cloud.label == 1, 1, -1))
    assert (targets.answers["form"] == -1).all()


@pytest.fixture(scope="module")
def trained():
    data = Dataset.from_clouds([paddles(seed, 2 + seed % 3) for seed in range(9)], ("pole", "paddle"))
    return train_model(data, preset("unet", steps=150, batch_size=2, validation=0, options=SMALL), device="cpu")


def test_blades_are_learnt_from_a_users_labels(trained):
    model = Model.from_bytes(trained.to_bytes())
    assert (model.options["organs"], model.options["blade_classes"], model.options["voxel"]) == (["blade"], [1], "auto")
    assert blade_f1(paddles(100), model) == 1
    assert teachable([replace(paddles(0), blade=None)]) == ([], [])


def test_blades_depend_on_neither_point_order_nor_a_turn_about_z(trained):
    cloud, order = paddles(101), np.random.default_rng(0).permutation(950)
    expected = segment_cloud(cloud, trained)
    assert np.array_equal(segment_cloud(cloud.select(order), trained).blade, expected.blade[order])
    flat = (cloud.xyz[:, 0] + 1j * cloud.xyz[:, 1]) * np.exp(1j) + 300
    turned = segment_cloud(Cloud(np.column_stack([flat.real, flat.imag, cloud.xyz[:, 2] - 40])), trained)
    assert np.abs(turned.confidence - expected.confidence).mean() < 1e-3
    assert np.array_equal(turned.blade, expected.blade)


def test_fine_tuning_on_classes_alone_keeps_the_blades(trained):
    data = Dataset.from_clouds([replace(paddles(seed), blade=None) for seed in range(20, 24)], ("pole", "paddle"))
    tuned = train_model(
        data, preset("unet-fine-tuning", steps=40, batch_size=2, validation=0), start=trained, device="cpu"
    )
    assert blade_f1(paddles(100), tuned) == 1
