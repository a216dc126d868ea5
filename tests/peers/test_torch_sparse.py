"""foveal.torch's sparse layers against spconv's, and against torch's dense ones."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import foveal.torch as ft
from networks import import_spconv, one_thread
from public_names import signature_of
from torch_inputs import random_sparse, u_net, with_gradients

spconv = import_spconv()
LAYERS = ["SubMConv", "SparseConv", "SparseInverseConv", "SparseMaxPool"]
NAMES = [f"{layer}{axes}d" for layer in LAYERS for axes in (2, 3)]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", [*NAMES, "SparseConvTensor", "SparseSequential"])
def test_constructors_are_spconvs(name):
    assert signature_of(getattr(ft, name).__init__) == signature_of(getattr(spconv, name).__init__)


@one_thread()
def test_spconvs_weights_give_its_output_and_gradients():
    ours, theirs = u_net(ft), u_net(spconv)
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())

    def run(model, kind):
        x = random_sparse(150, 3, kind=kind)
        y = model(x)
        inputs = [x.features, *model.parameters()]
        return y.indices, y.spatial_shape, with_gradients(y.features, inputs)

    assert_close(run(ours, ft), run(theirs, spconv), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 7, 8, 9), (2, 11, 12)])
@pytest.mark.parametrize("window", [(3, 2, 1, 1), (2, 1, 0, 2), (1, 2, 0, 1)])
def test_a_convolution_is_the_dense_one_at_its_sites(shape, window):
    is_3d = len(shape) == 4
    layer = (ft.SparseConv3d if is_3d else ft.SparseConv2d)(3, 5, *window, bias=False)
    x = random_sparse(40, 3, shape)
    dense = functional.conv3d if is_3d else functional.conv2d
    expected = dense(x.dense(), layer.weight.movedim(-1, 1), None, *window[1:])
    inputs = [x.features, layer.weight]
    assert_close(with_gradients(layer(x).dense(), inputs), with_gradients(expected, inputs))


def test_the_tensor_is_spconvs():
    ours, theirs = (random_sparse(30, 3, kind=kind) for kind in (ft, spconv))
    for channels_first in (True, False):
        assert torch.equal(*((x + x).dense(channels_first) for x in (ours, theirs)))
    ours, theirs = (kind.SparseConvTensor.from_dense(theirs.dense(False)) for kind in (ft, spconv))
    for name in ("features", "indices", "spatial_shape", "batch_size", "spatial_size"):
        assert_close(getattr(ours, name), getattr(theirs, name), check_dtype=name == "indices")


@pytest.mark.parametrize("layout", ["RSKC", "RSCK"])
@pytest.mark.parametrize("channels", [(4, 5), (4, 4)])
def test_early_weight_layouts_load(layout, channels):
    source, target = (ft.SparseSequential(ft.SubMConv3d(*channels, 3)) for _ in range(2))
    order = (1, 2, 3, 0, 4) if layout == "RSKC" else (1, 2, 3, 4, 0)
    saved = source.state_dict() | {"0.weight": source[0].weight.permute(order).contiguous()}
    if channels[0] == channels[1]:
        with pytest.raises(ValueError, match=r"0\.weight .*convert_spconv_state_dict"):
            target.load_state_dict(saved)
        saved = ft.convert_spconv_state_dict(target, saved, layout)
    target.load_state_dict(saved)
    assert torch.equal(target[0].weight, source[0].weight)


@pytest.mark.parametrize("shape", [(5, 1, 1, 1, 3), (1, 1, 1, 5, 3), (1, 1, 1, 3, 5)])
def test_a_pointwise_weight_is_cin_by_cout_whatever_its_shape(shape):
    layer, x = ft.SubMConv3d(3, 5, 1, bias=False), random_sparse(10, 3)
    matrix = torch.randn(3, 5)
    layer.load_state_dict({"weight": matrix.view(shape)})
    assert_close(layer(x).features, x.features @ matrix)


def test_the_voxel_count_is_recorded_under_spconvs_name():
    layer = ft.SparseConv3d(3, 3, 2, record_voxel_count=True)
    theirs = spconv.SparseConv3d(3, 3, 2, record_voxel_count=True)
    assert layer.state_dict().keys() == theirs.state_dict().keys()
    layer.load_state_dict(ft.SparseConv3d(3, 3, 2).state_dict())
    counts = [len(layer(random_sparse(sites, 3)).indices) for sites in (20, 5)]
    assert layer.get_max_num_voxels() == counts[0] > counts[1]


def test_no_sites_give_zero_gradients():
    model = u_net(ft)
    y = model(random_sparse(0, 3))
    assert y.features.shape == (0, 2)
    assert not any(grad.any() for grad in torch.autograd.grad(y.dense().sum(), model.parameters()))


def chain(*layers):
    return lambda: ft.SparseSequential(*layers)(random_sparse(30, 3))


def reordered_between_two_layers():
    layer = ft.SubMConv3d(3, 3, 3, indice_key="a")
    y = layer(random_sparse(30, 3))
    y.indices = y.indices.flip(0)
    layer(y)


def with_sites(*sites):
    x = ft.SparseConvTensor(torch.ones(len(sites), 1), torch.tensor(sites), [2, 2, 2], 1)
    return ft.SubMConv3d(1, 1, 3)(x)


POOL = ft.SparseMaxPool3d(2, indice_key="a")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ft.SubMConv3d(3, 3, 2), "kernel_size must be odd"),
        (lambda: ft.SparseConv3d(3, 3, (3, 3)), "kernel_size must be one integer or 3"),
        (lambda: ft.SparseConv3d(4, 4, 3, groups=2), "groups must be 1"),
        (lambda: ft.SparseConv3d(4, 4, 1, padding=1), "padding must be 0"),
        (lambda: with_sites([0, 1, 1, 1], [0, 1, 1, 1]), "duplicate sites"),
        (lambda: with_sites([0, 1, 1, 2]), "inside the shape"),
        (chain(ft.SubMConv3d(4, 3, 3)), "input must have 4 channels"),
        (chain(ft.SubMConv2d(3, 3, 3)), "input must have a 2D grid"),
        (chain(POOL, POOL), "indice_key must be new"),
        (chain(POOL, ft.SubMConv3d(3, 3, 3, indice_key="a")), "must be of a submanifold layer"),
        (chain(POOL, ft.SparseInverseConv3d(3, 3, 3, "a")), "indice_key 'a' must be"),
        (chain(POOL, ft.SparseInverseConv3d(3, 3, 2, "b")), r"indice_key must be in \['a'\]"),
        (reordered_between_two_layers, "sites in their order"),
    ],
)
def test_refusals_name_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
