from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.model import Model, segment_cloud
from phytoscan.segmentation.networks.base import build_network
from phytoscan.segmentation.networks.nests import map_nest
from phytoscan.segmentation.networks.unet.inference import _look
from phytoscan.segmentation.networks.unet.kernel import convolve
from phytoscan.segmentation.networks.unet.layers import SparseConvolution, _orthogonal
from phytoscan.segmentation.networks.unet.network import Inputs
from phytoscan.segmentation.networks.unet.resolution import choose_resolution, fixed_voxel, point_spacing
from phytoscan.segmentation.networks.unet.samples import crop, degrade
from phytoscan.segmentation.networks.unet.voxels import join, seen_colours, voxelise
from phytoscan.segmentation.training.loop import train_model
from phytoscan.segmentation.training.recipes import preset

OPTIONS = {"voxel": 2.0, "widths": [16, 32, 16]}


def blob(count, seed=0, size=30.0):
    rng = np.random.default_rng(seed)
    xyz = rng.uniform(0, size, (count, 3)) * [1, 0.2, 1]
    return Cloud(xyz, colour=rng.integers(1, 255, (count, 3)), label=rng.integers(-1, 3, count))


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    network = build_network("unet", 3, OPTIONS)
    for name, tensor in network.state_dict().items():
        if name.endswith(("gain", "variance", "mean", "bias")):
            tensor += torch.rand_like(tensor) - 0.4
    return network.eval()


@pytest.fixture(scope="module")
def model(network):
    return Model("unet", OPTIONS, ("a", "b", "c"), network.weights())


@given(st.integers(1, 300), st.integers(0, 1000), st.sampled_from([3.0, 12.0, 5000.0]))
def test_the_pyramids_tables_agree_with_plain_coordinates(count, seed, size):
    xyz = blob(count, seed, size).xyz
    voxels = voxelise(xyz, None, np.eye(3), 3)
    cells = np.zeros((len(voxels.features), 3), int)
    cells[voxels.voxel] = np.floor(xyz.astype(float) - xyz.min(axis=0))
    assert np.abs(voxels.places - cells - 0.5).max() <= 0.5
    steps = np.indices((3, 3, 3)).reshape(3, -1).T[:, ::-1] - 1
    for level in voxels.levels:
        index = {tuple(cell): row for row, cell in enumerate(cells)}
        assert len(index) == len(cells)
        assert level.around.tolist() == [[index.get(tuple(cell + step), -1) for step in steps] for cell in cells]
        octant, parent = (cells % 2) @ [1, 2, 4], level.parents.max(axis=1)
        assert np.array_equal(level.parents.argmax(axis=1), octant)
        assert np.array_equal(level.children[parent, octant], np.arange(len(cells)))
        coarse = np.zeros((len(level.children), 3), int)
        coarse[parent] = cells // 2
        cells = coarse


def test_convolution_and_its_gradient_match_a_dense_one():
    xyz = np.argwhere(np.random.default_rng(0).random((7, 7, 7)) < 0.4)
    voxels = voxelise(xyz, None, np.eye(3), 1)
    place, table = tuple(xyz[np.argsort(voxels.voxel)].T[::-1].copy()), voxels.levels[0].around
    x, weight = torch.randn(len(xyz), 16, requires_grad=True), torch.randn(27, 16, 32, requires_grad=True)
    grid = torch.zeros(7, 7, 7, 16).index_put(tuple(map(torch.tensor, place)), x).permute(3, 0, 1, 2)
    dense = torch.conv3d(grid, weight.permute(2, 1, 0).reshape(32, 16, 3, 3, 3), padding=1)[:, *place].T
    sparse = SparseConvolution.apply(x, weight, torch.from_numpy(table), None)
    probe = torch.randn_like(dense)
    torch.testing.assert_close(
        *(torch.autograd.grad(result, (x, weight), probe) for result in (sparse, dense)), atol=1e-3, rtol=1e-4
    )
    ours = convolve(x.detach().numpy(), table, weight.detach().numpy(), np.ones(32, np.float32), probe.numpy(), 0)
    assert np.allclose(ours, torch.relu(dense + 1 + probe).detach(), atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "as on a GPU"])
def test_gradients_are_exact_within_and_between_levels(dtype):
    level = map_nest(np.ndarray, torch.from_numpy, voxelise(blob(9000).xyz, None, np.eye(3), 1)).levels[0]
    for table, reverse in ((level.around, None), (level.children, level.parents), (level.parents, level.children)):
        x = torch.randn(len(table if reverse is None else reverse), 16, dtype=dtype, requires_grad=True)
        weight = torch.randn(table.shape[1], 16, 32, dtype=dtype, requires_grad=True)
        plain = torch.einsum("nka,kab->nb", x[table] * (table >= 0)[..., None], weight)
        results, probe = (SparseConvolution.apply(x, weight, table, reverse), plain), torch.randn_like(plain)
        both = [(result, *torch.autograd.grad(result, (x, weight), probe)) for result in results]
        torch.testing.assert_close(*both, atol=2e-3, rtol=1e-4)


def test_muon_evens_out_singular_values():
    matrix = torch.randn(2, 200, 16) * torch.logspace(0, -1.3, 16)
    values = torch.linalg.svdvals(_orthogonal(matrix))
    assert 0.6 < values.min() <= values.max() < 1.25
    assert not _orthogonal(0 * matrix).any()


def test_an_interrupted_run_ends_with_the_same_weights(monkeypatch):
    monkeypatch.setattr("phytoscan.segmentation.training.loop.CHECKPOINT_SECONDS", 0)
    data, saved = Dataset.from_clouds([blob(500), blob(2, 1, 90)], "abc"), []
    recipe = preset("unet", steps=6, batch_size=1, validation=0, options=OPTIONS)
    whole = train_model(data, recipe, save=lambda model: saved.append(model.to_bytes()), device="cpu")
    resumed = train_model(data, recipe, resume=Model.from_bytes(saved[2]), device="cpu")
    assert all(np.array_equal(resumed.weights[name], array) for name, array in whole.weights.items())


def test_labelling_without_pytorch_gives_the_trained_networks_answer(network, model):
    cloud = blob(3000, size=300)
    looks = [voxelise(cloud.xyz, cloud.colour, _look(look) / 2, 3) for look in range(8)]
    with torch.no_grad():
        expected = (
            network(map_nest(np.ndarray, torch.from_numpy, Inputs(join(looks)))).softmax(1).view(8, -1, 3).mean(0)
        )
    assert expected.std(0).min() > 0.01
    assert np.allclose(model.predictor(cloud).probabilities, expected, atol=1e-5)


def test_the_answer_depends_on_neither_point_order_nor_threads(model, monkeypatch):
    cloud, order = blob(20_000, size=80), np.random.default_rng(1).permutation(20_000)
    monkeypatch.setenv("PHYTOSCAN_THREADS", "1")
    expected = model.predictor(cloud).probabilities
    monkeypatch.setenv("PHYTOSCAN_THREADS", "3")
    assert np.array_equal(model.predictor(cloud.select(order)).probabilities, expected[order])


def test_only_colours_that_a_view_saw_count(model):
    cloud, rng = blob(2000), np.random.default_rng(2)
    visible = rng.random((2000, 4)) < 0.3
    seen = replace(cloud, visible=visible, view_colours=rng.integers(0, 255, (2000, 4, 3)))
    colour = np.where(visible.any(axis=1)[:, None], cloud.colour, 99)
    other = replace(cloud, colour=colour, visible=np.hstack([visible[:, ::-1], visible]))
    assert np.array_equal(model.predictor(seen).probabilities, model.predictor(other).probabilities)
    assert not np.allclose(model.predictor(seen).probabilities, model.predictor(cloud).probabilities)
    assert seen_colours(replace(cloud, colour=np.full((2000, 3), 255))) is None


@pytest.mark.parametrize("xyz", [[[0, 0, 0], [9, 9, 9]], [[0, 0, 0]] * 19 + [[0, 0, 50]], [[0, 0, 0], [1e12, 0, 3e38]]])
def test_odd_clouds_get_labels(model, xyz):
    labelled = segment_cloud(Cloud(np.array(xyz)), model)
    assert (labelled.label >= 0).all() and (labelled.confidence > 0.33).all()


def test_weights_that_do_not_fit_are_refused(model):
    for broken in (
        replace(model, options=OPTIONS | {"widths": [16, 16, 16]}),
        replace(model, options={}),
        replace(model, weights={}),
        replace(model, weights=model.weights | {"out.bias": np.full(3, np.nan)}),
    ):
        with pytest.raises(InputError):
            segment_cloud(blob(50), broken)


def test_the_voxel_follows_a_small_plants_resolution():
    def ball(radius, spacing):
        points = np.random.default_rng(0).normal(size=(round(4 * np.pi * radius**2 / spacing**2), 3))
        return radius * points / np.linalg.norm(points, axis=1, keepdims=True)

    assert point_spacing(ball(30, 0.3), 2) == pytest.approx(0.3, rel=0.15)
    assert fixed_voxel(ball(30, 0.5), 2, 60) == pytest.approx(0.8, rel=0.15)
    assert fixed_voxel(ball(30, 3), 2, 60) == fixed_voxel(ball(30, 0.3), 2, 600) == 2
    # With no voxel given, a dense scan is cut by its size, and a sparse one by its spacing whatever its units.
    assert choose_resolution(ball(30, 0.1), "auto").cell == pytest.approx(60 / 160, rel=0.01)
    sparse = ball(30, 2)
    assert 1 < choose_resolution(sparse, "auto").cell < 2
    assert choose_resolution(10 * sparse, "auto").cell == pytest.approx(
        10 * choose_resolution(sparse, "auto").cell, rel=0.1
    )
    assert choose_resolution(np.repeat(sparse, 3, axis=0), "auto").cell == pytest.approx(
        choose_resolution(sparse, "auto").cell, rel=0.02
    )


def test_samples_keep_each_point_with_its_label():
    cloud, rng = blob(20_000), np.random.default_rng(0)
    cloud = replace(cloud, label=cloud.xyz[:, 0] > 15, meta={"cell": 1.0})
    for _ in range(10):
        piece = crop(cloud, 2000, rng)
        sample = degrade(piece, 1.0, 0.8, rng)
        assert 1500 < len(piece) < 2500
        clear = abs(sample.xyz[:, 0] - 15) > 1
        assert np.array_equal(sample.label[clear], sample.xyz[clear, 0] > 15)
