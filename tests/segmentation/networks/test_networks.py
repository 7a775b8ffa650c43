from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.speed.peers.textbook_pointnet2 import Textbook
from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.datasets.sampling import centre
from phytoscan.segmentation.model import Model, segment_cloud
from phytoscan.segmentation.networks.base import build_network
from phytoscan.segmentation.networks.papers.fused_layers import fused_logits
from phytoscan.segmentation.networks.papers.layers import Head, dense_layers
from phytoscan.segmentation.networks.papers.panicle3d import Patches, PointConv
from phytoscan.segmentation.scoring.evaluation import score_model
from phytoscan.segmentation.scoring.scores import confusion_matrix, scores
from phytoscan.segmentation.training.batches import fixed_batches
from phytoscan.segmentation.training.loop import train_model
from phytoscan.segmentation.training.recipes import preset
from tests.segmentation.toys import SMALL, rods_and_plates, toy_dataset, toy_plant, toy_recipe

NAMES = ["pointnet2", "panicle3d", "pointnet"]
PLANT = toy_plant(9)
QUICK = {"schedule": "cosine", "learning_rate": 0.01, "batch_size": 4}


@cache
def trained(name):
    augment = {"crop": "off", "turn": "off", "resize": "off", "resample": True}
    recipe = toy_recipe(name, {"colours": 15}, epochs=45, augment=augment, **QUICK)
    return train_model(toy_dataset(8), recipe, device="cpu")


def test_the_input_is_the_papers_51_features():
    network = build_network("pointnet2", 4, {"colours": 15})
    features = network.features(network.prepare(centre(PLANT)[0]))
    assert (network.sample_size(), features.shape) == (50_000, (len(PLANT), 51))
    assert features[:, :2].mean(axis=0) == pytest.approx(0, abs=1e-5)
    assert (features[:, 2].min(), features[:, 2].max()) == pytest.approx((0, 1))
    assert np.array_equal(features[:, 3:6], PLANT.normals)
    assert features[:, 6:] == pytest.approx(PLANT.channels()[:, 3:] / 255)


@pytest.mark.parametrize("training", [False, True])
def test_pointnet2_computes_what_the_textbook_does(training):
    torch.manual_seed(0)
    sizes = {"centres": (32, 8), "radii": (0.2, 0.4), "group": 8}
    ours, textbook = build_network("pointnet2", 4, {"points": 300, "colours": 15, **sizes}), Textbook(**sizes)
    for mine, theirs in zip(ours.state_dict().values(), textbook.state_dict().values(), strict=True):
        if mine.dim() == 1:
            mine.uniform_(0.2, 0.8)
        theirs.copy_(mine.view(theirs.shape))
    for network in (ours, textbook):
        network.train(training).head.eval()  # Their dropouts draw differently.
    points = torch.rand(2, 300, 51)
    found, expected = ours(ours.inputs(list(points.numpy()))), textbook(points).mT.flatten(0, 1)
    assert torch.allclose(found, expected, atol=1e-3)
    for logits in (found, expected):
        logits.square().mean().backward()
    for mine, theirs in zip(ours.parameters(), textbook.parameters(), strict=True):
        assert (mine.grad.flatten() - theirs.grad.flatten()).norm() <= 0.02 * theirs.grad.norm() + 1e-6


def test_the_head_drops_half_and_has_the_right_gradient():
    torch.manual_seed(0)
    head, rows = Head(3, 2).double(), torch.randn(6, 3, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(lambda rows: (torch.manual_seed(1), head(rows))[1], rows)
    samples = torch.stack([head(rows) for _ in range(400)])
    assert samples.std(dim=0).min() > 0.1
    assert torch.allclose(samples.mean(dim=0), head.logits(head.hidden(rows)), atol=0.1)


def test_fused_layers_equal_autograd_in_values_gradients_and_running_statistics():
    found = []
    for fused in (False, True):
        torch.manual_seed(0)
        layers, head, rows = dense_layers(3, 16, 8).double(), Head(8, 2).double(), torch.randn(5000, 3).double()
        logits = fused_logits(layers[0].linear(rows), layers, head) if fused else head(layers(rows))
        logits.sin().sum().backward()
        running = [buffer for buffer in (*layers.buffers(), *head.buffers()) if buffer.dim()]
        found.append([logits, *running, *(tensor.grad for tensor in (*layers.parameters(), *head.parameters()))])
    assert all(torch.allclose(plain, fused) for plain, fused in zip(*found, strict=True))


def test_pointconv_is_equation_1():
    torch.manual_seed(0)
    layer, features = PointConv(4, 5, [6], density=True).eval(), torch.randn(9, 5)
    patches = Patches(torch.randint(9, (3, 4)), torch.randn(3, 4, 3), torch.rand(3, 4) + 1)
    weight, bias = layer.mix.parameters_now()
    mix = torch.cat([weight[:, :96].view(6, 32, 3), weight[:, 96:].view(6, 32, 5)], dim=2)
    for found, index, offsets, sparsity in zip(layer(features, patches), *patches, strict=True):
        s = layer.density((sparsity / sparsity.max())[:, None])
        w = torch.einsum("km,omc->koc", layer.kernels(offsets), mix)
        f = torch.cat([offsets, features[index]], dim=1)
        assert torch.allclose(found, (sum(s[k] * w[k] @ f[k] for k in range(4)) + bias).relu(), atol=1e-5)


def test_panicle3d_has_the_papers_levels():
    network = build_network("panicle3d", 2, {}).eval()
    shapes = []
    for block in (*network.encoders, *network.decoders):
        block.register_forward_hook(lambda _, __, output: shapes.append(tuple(output.shape)))
    with torch.no_grad():
        assert network(network.inputs([np.random.default_rng(0).random((2048, 3), np.float32)])).shape == (2048, 2)
    assert shapes == [(1024, 64), (256, 128), (64, 256), (36, 512), (64, 512), (256, 256), (1024, 128), (2048, 128)]
    assert [branch.k for branch in network.encoders[0].branches] == [16, 32]


@pytest.mark.parametrize(
    "switch", ["density", "inception", "squeeze_excitation", "deconvolution", "long_skips", "short_skips"]
)
def test_each_part_of_panicle3d_can_be_switched_off(switch):
    whole, cut = (build_network("panicle3d", 2, SMALL["panicle3d"] | changes) for changes in ({}, {switch: False}))
    sizes = [[tensor.shape for tensor in network.parameters()] for network in (whole, cut)]
    assert sizes[0] != sizes[1]
    cut(cut.inputs(list(np.random.default_rng(0).random((2, 128, 3), np.float32)))).square().sum().backward()
    assert all(tensor.grad is not None for tensor in cut.parameters())


@pytest.mark.parametrize("name", NAMES)
def test_a_step_leaves_no_tensor_behind_on_the_cpu(name):
    """PyTorch's `meta` device stands in for a GPU, since most operations refuse to mix it with the CPU."""
    network = build_network(name, 4, SMALL[name]).to("meta")
    inputs, labels = network.to_device(fixed_batches(network, toy_dataset(2), 2)[0])
    network.loss(network(inputs), labels, torch.ones(4, device="meta")).backward()
    assert all(tensor.grad.is_meta for tensor in network.parameters())


@pytest.mark.parametrize("name", NAMES)
def test_each_network_labels_every_point_of_a_new_plant(name):
    result = segment_cloud(PLANT, trained(name))
    assert (result.label == PLANT.label).mean() > 0.8
    assert scores(confusion_matrix(PLANT.label, result.label, 4))["iou"].min() > 0.6
    assert 0.25 <= result.confidence[result.label >= 0].min() <= result.confidence.max() <= 1
    assert np.array_equal(result.xyz, PLANT.xyz)
    assert result.instance is None


def test_the_toys_colours_tell_nothing():
    means = [PLANT.view_colours[PLANT.label == label].mean(axis=(0, 1)) for label in range(4)]
    assert np.ptp(means, axis=0).max() < PLANT.view_colours.std(axis=(0, 1)).min() / 10


@pytest.mark.parametrize(
    ("name", "options"), [("pointnet2", {"normals": False, "radii": [0.2, 0.4], "centres": [16, 4]}), ("panicle3d", {})]
)
def test_local_networks_tell_rods_from_plates_by_their_neighbourhoods(name, options):
    training, test = (
        Dataset.from_clouds([rods_and_plates(seed) for seed in seeds], ("rod", "plate"))
        for seeds in (range(60), range(100, 110))
    )
    model = train_model(training, toy_recipe(name, options, epochs=8, augment={"turn": True}, **QUICK), device="cpu")
    assert score_model(model, test).scores()["accuracy"] > 0.85


def test_the_panicle3d_preset_filters_noise_before_sampling():
    rng = np.random.default_rng(0)
    sheet = np.column_stack([rng.uniform(0, 20, (4000, 2)), rng.normal(0, 0.15, 4000)])  # Points 0.3 mm apart.
    for name, noise in (("panicle3d", 0.05), ("panicle3d-code", 0.15)):
        network = build_network("panicle3d", 2, preset(name).options | SMALL[name])
        assert network.prepare(Cloud(sheet)).xyz[:, 2].std() == pytest.approx(noise, abs=0.02)


@pytest.mark.parametrize(
    ("probabilities", "label", "accuracy"), [((0.6, 0.3), 0, 0.5), ((0.6, 0.7), 1, 0.5), ((0.45, 0.1), -1, 0)]
)
def test_the_panicle3d_preset_gives_a_class_only_above_one_half(probabilities, label, accuracy):
    options = preset("panicle3d").options | SMALL["panicle3d"]
    weights = build_network("panicle3d", 2, options).weights()
    weights["head.logits.weight"] *= 0
    weights["head.logits.bias"] = torch.tensor(probabilities).logit().numpy()
    model, cloud = Model("panicle3d", options, ("rod", "plate"), weights), rods_and_plates(0)
    result = segment_cloud(cloud, model)
    assert set(result.label) == {label}
    assert result.confidence == pytest.approx(0 if label < 0 else max(probabilities), abs=1e-5)
    # Leaving a point out is no way to a better score.
    assert score_model(model, Dataset.from_clouds([cloud], model.classes)).scores()["accuracy"] == accuracy


@pytest.mark.parametrize("name", NAMES)
def test_labels_do_not_depend_on_order_repetition_or_duplicates(name):
    cloud = PLANT.select(np.r_[: len(PLANT), :50])
    cloud = replace(cloud, view_colours=np.concatenate([PLANT.view_colours, PLANT.view_colours[-50:]]))
    first = segment_cloud(cloud, trained(name))
    for order in (np.arange(len(cloud)), np.random.default_rng(0).permutation(len(cloud)), cloud.xyz[:, 2].argsort()):
        again = segment_cloud(cloud.select(order), trained(name))
        assert np.array_equal(again.label, first.label[order])
        assert np.array_equal(again.confidence, first.confidence[order])


@pytest.mark.parametrize("name", NAMES)
def test_odd_clouds_get_labels_or_a_plain_error(name):
    model = replace(trained(name), options=trained(name).options | {"threshold": 0})
    for rows in (np.arange(0, 1000, 50), np.repeat([0, 900], 200)):
        result = segment_cloud(PLANT.select(rows), model)
        assert (result.label >= 0).all()
        assert np.isfinite(result.confidence).all()
    xyz = PLANT.xyz.copy()
    xyz[7, 1] = np.nan
    label = segment_cloud(replace(PLANT, xyz=xyz), model).label
    assert np.flatnonzero(label < 0).tolist() == [7]
    for cloud, message in [
        (PLANT.select(slice(0)), "no points"),
        (PLANT.select(slice(1)), "one distinct point"),
        (PLANT.select(np.zeros(30, int)), "one distinct point"),
        (replace(PLANT, xyz=PLANT.xyz / 1000), "metres"),
        (Cloud(PLANT.xyz), "colours of 15 views, and the cloud has none"),
        (toy_plant(9, views=12), "has those of 12"),
    ]:
        with pytest.raises(InputError, match=message):
            segment_cloud(cloud, model)


@pytest.mark.parametrize(("fields", "colours"), [((), 0), (("colour",), 1), (("colour", "view_colours"), 15)])
def test_pointnet2_takes_the_colours_that_the_dataset_has(fields, colours):
    def reduced(cloud):
        return Cloud(cloud.xyz, label=cloud.label, **{name: getattr(cloud, name) for name in fields})

    data = toy_dataset(2)
    model = train_model(data.from_clouds([reduced(example.cloud) for example in data], data.classes), toy_recipe())
    assert model.options["colours"] == colours
    assert (segment_cloud(reduced(PLANT), model).label >= 0).all()
