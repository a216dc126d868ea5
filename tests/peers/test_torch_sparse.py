"""foveal.torch's sparse layers against spconv's, and against torch's dense ones."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import foveal.torch as ft
from networks import import_spconv, one_thread
from public_names import signature_of
from torch_inputs import noise, random_sparse, u_net, with_gradients

spconv = import_spconv()
LAYERS = ["SubMConv", "SparseConv", "SparseInverseConv", "SparseMaxPool", "SparseAvgPool"]
NAMES = [f"{layer}{axes}d" for layer in LAYERS for axes in (1, 2, 3)]
SHAPES = [(2, 7, 8, 9), (2, 11, 12), (2, 50)]
WINDOWS = [(3, 2, 1, 1), (2, 1, 0, 2), (1, 2, 0, 1)]


@pytest.fixture(autouse=True)
def _seeded_and_without_mmdet3ds_loader(monkeypatch):
    torch.manual_seed(0)
    if "_load_from_state_dict" in vars(ft.SparseModule):
        monkeypatch.delattr(ft.SparseModule, "_load_from_state_dict")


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


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("window", WINDOWS)
def test_a_convolution_is_the_dense_one_at_its_sites(shape, window):
    layer = getattr(ft, f"SparseConv{len(shape) - 1}d")(3, 5, *window, bias=False)
    x = random_sparse(40, 3, shape)
    dense = getattr(functional, f"conv{len(shape) - 1}d")
    expected = dense(x.dense(), layer.weight.movedim(-1, 1), None, *window[1:])
    inputs = [x.features, layer.weight]
    assert_close(with_gradients(layer(x).dense(), inputs), with_gradients(expected, inputs))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("window", [*WINDOWS, (2, 2, 0, 1)])
def test_a_transposed_convolution_is_the_dense_one(shape, window):
    axes, (kernel, stride, padding, dilation) = len(shape) - 1, window
    # spconv's grid leaves the dilation out, which more output padding makes up for.
    extra = stride - 1 + (kernel - 1) * (dilation - 1)
    make = getattr(ft, f"SparseConvTranspose{axes}d")
    layer, x = make(3, 5, *window, bias=False, output_padding=extra), random_sparse(40, 3, shape)
    dense = getattr(functional, f"conv_transpose{axes}d")
    weight = layer.weight.movedim(-1, 0)
    expected = dense(x.dense(), weight, None, stride, padding, stride - 1, 1, dilation)
    inputs = [x.features, layer.weight]
    assert_close(with_gradients(layer(x).dense(), inputs), with_gradients(expected, inputs))


def assert_as_in_spconv(make, shape=(2, 7, 8, 9), rows=None):
    """`rows` picks the input's sites from 40. Outputs are compared sorted, as spconv's are not."""
    ours, theirs = make(ft), make(spconv)
    ours.load_state_dict(theirs.state_dict())

    def run(model, kind):
        x = random_sparse(40, 3, shape, kind=kind)
        if rows is not None:
            features = noise(len(rows), 3).requires_grad_()
            x = kind.SparseConvTensor(features, x.indices[rows], x.spatial_shape, x.batch_size)
        y = model(x)
        order = np.lexsort(y.indices.numpy().T[::-1])
        gradients = with_gradients(y.features[order], [x.features, *model.parameters()])
        return y.indices[order], y.spatial_shape, gradients

    with one_thread():
        assert_close(run(ours, ft), run(theirs, spconv), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("window", [*WINDOWS, (3, 2, 1, 2), (1, 1, 0, 1)])
@pytest.mark.parametrize("extra", [0, 1])
def test_a_transposed_convolution_is_spconvs(shape, window, extra):
    def make(kind):
        layer = getattr(kind, f"SparseConvTranspose{len(shape) - 1}d")(3, 5, *window)
        layer.output_padding = [extra] * layer.ndim
        return layer

    assert_as_in_spconv(make, shape)


def up_and_back(kind):
    up = kind.SparseConvTranspose3d(3, 4, 3, 2, indice_key="up")
    return kind.SparseSequential(up, kind.SparseInverseConv3d(4, 2, 3, "up"))


@pytest.mark.parametrize(
    "make",
    [
        u_net,
        up_and_back,
        lambda kind: kind.SubMConv3d(3, 4, (3, 5, 1), dilation=(2, 1, 1)),
        lambda kind: kind.SparseConv3d(3, 4, 3, 2, 1),
    ],
)
def test_duplicate_sites_are_treated_as_in_spconv(make):
    assert_as_in_spconv(make, (2, 4, 4, 4), torch.randint(40, (90,)))


def test_each_duplicate_is_its_own_centre():
    layer = ft.SubMConv3d(1, 1, 3, bias=False)
    torch.nn.init.ones_(layer.weight)
    sites = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 1], [0, 1, 1, 2]])
    x = ft.SparseConvTensor(torch.tensor([[1.0], [10], [100]]), sites, [3, 3, 3], 1)
    assert layer(x).features.ravel().tolist() == [101, 110, 111]


def test_duplicates_in_poolings_and_dense_tensors():
    def pooled(features):
        x = ft.SparseConvTensor(features, torch.tensor([[0, 1], [0, 0], [0, 1]]), [2], 1)
        results = [x, ft.SparseMaxPool1d(2)(x), ft.SparseAvgPool1d(2)(x)]
        return torch.cat([each.dense().ravel() for each in results])

    features = torch.tensor([[9], [2], [4]], dtype=torch.float64, requires_grad=True)
    assert pooled(features).tolist() == [2, 4, 9, 5]
    assert torch.autograd.gradcheck(pooled, features)


def test_writing_to_indices_leaves_the_gradients_alone():
    def gradients(factor):
        torch.manual_seed(0)
        x = random_sparse(40, 3)
        layers = [*u_net(ft), ft.SparseConv3d(2, 2, 2, 2), ft.SparseAvgPool3d(2)]
        results = list(
            itertools.accumulate(layers, lambda y, m: ft.SparseSequential(m)(y), initial=x)
        )
        dense = results[-1].dense()
        for y in results:
            y.indices[:, 1:] *= factor
        return with_gradients(dense, [x.features, *ft.SparseSequential(*layers).parameters()])

    assert_close(gradients(2), gradients(1), rtol=0, atol=0)


def test_rows_are_counted_only_when_a_layer_runs():
    whole, layer = random_sparse(40, 3), ft.SubMConv3d(3, 3, 3)
    x = whole.select_by_index(torch.arange(10)).replace_feature(whole.features)
    for call in (layer, ft.SubMConv3d(3, 3, 1), ft.SparseMaxPool3d(2), ft.ToDense()):
        with pytest.raises(ValueError, match="a row for each of the 10 indices, got 40"):
            call(x)
    x.indices = whole.indices
    assert torch.equal(layer(x, add_input=x).features, layer(whole).features + whole.features)


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_an_average_is_of_the_stored_values(shape):
    axes, x = len(shape) - 1, random_sparse(40, 3, shape)
    pool = getattr(functional, f"avg_pool{axes}d")
    counts = pool(x.replace_feature(torch.ones(40, 1)).dense(), 3, 2, 1)
    expected = pool(x.dense(), 3, 2, 1) / counts.clamp(min=1e-9)
    got = getattr(ft, f"SparseAvgPool{axes}d")(3, 2, 1)(x).dense()
    assert_close(with_gradients(got, [x.features]), with_gradients(expected, [x.features]))


@pytest.mark.parametrize(
    ("pool", "reduce"), [(ft.SparseGlobalMaxPool, torch.amax), (ft.SparseGlobalAvgPool, torch.mean)]
)
def test_a_global_pooling_reduces_each_sample(pool, reduce):
    x = random_sparse(40, 3)
    x.batch_size = 3
    rows = [reduce(x.features[x.indices[:, 0] == n], dim=0) for n in range(2)]
    expected = torch.stack([*rows, torch.zeros(3)])
    assert_close(with_gradients(pool()(x), [x.features]), with_gradients(expected, [x.features]))


def test_tables_and_activations_are_spconvs():
    def make(kind):
        def branches():
            return kind.ConcatTable().add(kind.SubMConv3d(3, 3, 3)).add(kind.Identity())

        steps = [branches(), kind.AddTable(), kind.SparseBatchNorm(3), kind.SparseReLU()]
        return kind.SparseSequential(*steps, branches(), kind.JoinTable(), kind.SparseIdentity())

    assert_as_in_spconv(make)


def test_a_sum_of_other_sites_is_the_dense_sum():
    a, b = random_sparse(400, 3), random_sparse(300, 3, seed=1, dtype=torch.float64)
    got, inputs = ft.AddTableMisaligned()([a, b]), [a.features, b.features]
    assert len(got.indices) == len(torch.cat([a.indices, b.indices]).unique(dim=0))
    assert_close(with_gradients(got.dense(), inputs), with_gradients(a.dense() + b.dense(), inputs))
    wide = ft.SubMConv3d(3, 3, 3, indice_key="a")(a)
    part = a.select_by_index(torch.arange(9, 0, -1))
    got = ft.sparse_add(part, wide)
    assert torch.equal(got.indices, wide.indices)
    assert got.find_indice_pair("a").is_subm
    assert_close(got.dense(), part.dense() + wide.dense())


@pytest.mark.parametrize("name", ["SubMConv2d", "SparseConv2d", "SparseConvTranspose2d"])
def test_attributes_and_indice_pairs_are_spconvs(name):
    def facts(kind):
        layer = getattr(kind, name)(3, 3, 3, indice_key="a")
        y = layer(random_sparse(40, 3, (2, 9, 9), kind=kind))
        assert y.find_indice_pair("b") is None
        found = y.indice_dict["a"]
        tap, slot = (found.indice_pairs[0] >= 0).nonzero().T
        inputs, outputs = found.indice_pairs[:, tap, slot]
        pairs = torch.cat([tap[:, None], found.indices[inputs], found.out_indices[outputs]], 1)
        names = ["subm", "inverse", "transposed", "groups", "output_padding", "ndim", "conv1x1"]
        stored = ["is_subm", "ksize", "stride", "dilation", "spatial_shape", "out_spatial_shape"]
        values = [getattr(layer, n) for n in names] + [getattr(found, n) for n in stored]
        return values, layer.algo.name, sorted(pairs.tolist())

    assert facts(ft) == facts(spconv)


def test_features_can_be_set_through_spconvs_private_name():
    def doubled(kind):
        x = random_sparse(30, 3, kind=kind)
        x._features = x._features * 2
        return x.dense(), x.int8_scale

    assert_close(doubled(ft), doubled(spconv))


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


def test_no_sites_pass_through_the_other_layers():
    x = random_sparse(0, 3)
    y = ft.SparseSequential(ft.SparseConvTranspose3d(3, 3, 2, 2), ft.SparseAvgPool3d(2))(x)
    for pool in (ft.SparseGlobalMaxPool(), ft.SparseGlobalAvgPool()):
        pooled = pool(ft.sparse_add(x, y))
        assert torch.equal(pooled, torch.zeros(2, 3))
        assert torch.autograd.grad(pooled.sum(), x.features, retain_graph=True)[0].shape == (0, 3)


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
        (lambda: with_sites([0, 1, 1, 1], [0, 1, 1, 1], [0, 2, 1, 1]), "inside the shape"),
        (lambda: with_sites([0, 1, 1, 2]), "inside the shape"),
        (chain(ft.SubMConv3d(4, 3, 3)), "input must have 4 channels"),
        (chain(ft.SubMConv2d(3, 3, 3)), "input must have a 2D grid"),
        (chain(POOL, POOL), "indice_key must be new"),
        (chain(POOL, ft.SubMConv3d(3, 3, 3, indice_key="a")), "must be of a submanifold layer"),
        (chain(POOL, ft.SparseInverseConv3d(3, 3, 3, "a")), "indice_key 'a' must be"),
        (chain(POOL, ft.SparseInverseConv3d(3, 3, 2, "b")), r"indice_key must be in \['a'\]"),
        (lambda: ft.AddTable()([random_sparse(9, 3, seed=n) for n in (0, 1)]), "same indices"),
        (lambda: ft.sparse_add(random_sparse(9, 3), random_sparse(9, 1)), "same channels"),
        (
            lambda: ft.sparse_add(random_sparse(9, 3), random_sparse(9, 3, (2, 9, 9, 9))),
            "one batch",
        ),
        (reordered_between_two_layers, "sites in their order"),
    ],
)
def test_refusals_name_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
