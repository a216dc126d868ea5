"""The sparse operators against torch's dense ones and the real spconv."""

import numpy as np
import pytest
import spconv.pytorch as spconv
import torch
from spconv.pytorch.utils import PointToVoxel
from torch.nn import functional
from torch.testing import assert_close

import foveal as fv
from networks import one_thread
from real_data import real_data

SECOND = ((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1))

# The grid, kernel size, stride, padding and dilation.
GEOMETRIES = [
    ((7, 8, 9), (3, 3, 3), 1, 1, 1),
    ((7, 8, 9), (3, 3, 3), 2, 1, 1),
    ((7, 8, 9), (2, 2, 2), 2, 0, 1),
    ((9, 8, 11), (3, 1, 4), (3, 1, 2), (1, 0, 2), (2, 1, 2)),
    ((12, 13), (3, 5), (2, 1), (1, 2), (1, 2)),
]


@pytest.fixture(autouse=True)
def one_thread_and_a_seed():
    """spconv's CPU kernels race on several threads."""
    torch.manual_seed(0)
    with one_thread():
        yield


def random_tensor(grid, channels=3):
    coords = (torch.rand(2, *grid) < 0.25).nonzero()
    values = torch.randn(len(coords), channels, dtype=torch.float64)
    return fv.sparse.Tensor(coords[torch.randperm(len(coords))], values, (2, *grid))


def densify(x, values, fill=0.0):
    cells = torch.full((*x.shape, values.shape[1]), fill, dtype=values.dtype)
    return cells.index_put(tuple(x.coords.T), values).movedim(-1, 1)


def at_sites(dense, y):
    return dense.movedim(1, -1)[tuple(y.coords.T)]


def check_conv(x, rulebook, dense_conv, backend):
    """`dense_conv` takes the input and a weight [Cout, Cin, ...]."""
    weight = torch.randn(*rulebook.kernel_size, 3, 5, dtype=torch.float64)
    bias = torch.randn(5, dtype=torch.float64)
    y = fv.sparse.conv(x, rulebook, weight, bias, backend=backend)
    leaves = [array.clone().requires_grad_() for array in (x.values, weight, bias)]
    dense = dense_conv(densify(x, leaves[0]), leaves[1].movedim((-1, -2), (0, 1)))
    expected = at_sites(dense, y) + leaves[2]
    assert_close(y.values, expected)
    grad = torch.randn_like(y.values)
    gradients = fv.sparse.conv_backward(grad, x, rulebook, weight, backend=backend)
    assert_close(gradients, torch.autograd.grad(expected, leaves, grad))


@pytest.mark.parametrize(("grid", "kernel", "stride", "padding", "dilation"), GEOMETRIES)
def test_convolutions_match_dense(grid, kernel, stride, padding, dilation, backend):
    conv = getattr(functional, f"conv{len(grid)}d")
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    x = random_tensor(grid)
    rulebook = fv.sparse.rulebook(x, kernel, **geometry, backend=backend)
    fed = conv(densify(x, torch.ones(x.nnz, 1)), torch.ones(1, 1, *kernel), **geometry)
    assert torch.equal(rulebook.output_coords, fed[:, 0].nonzero())
    check_conv(x, rulebook, lambda dense, weight: conv(dense, weight, **geometry), backend)

    def transposed(dense, weight):
        gradient_for_input = getattr(torch.nn.grad, f"conv{len(grid)}d_input")
        return gradient_for_input((2, 5, *grid), weight.transpose(0, 1), dense, **geometry)

    coarse = torch.randn(len(rulebook.output_coords), 3, dtype=torch.float64)
    y = fv.sparse.Tensor(rulebook.output_coords, coarse, rulebook.output_shape)
    check_conv(y, rulebook.inverse(), transposed, backend)

    odd = [size | 1 for size in kernel]
    same = fv.sparse.rulebook(x, odd, dilation=dilation, submanifold=True, backend=backend)
    check_conv(x, same, lambda *arrays: conv(*arrays, padding="same", dilation=dilation), backend)


@pytest.mark.parametrize(("grid", "kernel", "stride", "padding", "dilation"), GEOMETRIES)
def test_pools_match_dense(grid, kernel, stride, padding, dilation, backend):
    x = random_tensor(grid)
    x = x.with_values(x.values.round())  # With many ties.
    values = x.values.clone().requires_grad_()
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    rulebook = fv.sparse.rulebook(x, kernel, **geometry)
    y = fv.sparse.max_pool(x, rulebook, backend=backend)
    grad = torch.randn_like(y.values)
    max_pool = getattr(functional, f"max_pool{len(grid)}d")
    expected = at_sites(max_pool(densify(x, values, -torch.inf), kernel, **geometry), y)
    assert torch.equal(y.values, expected)
    dx = fv.sparse.max_pool_backward(grad, x, y, rulebook, ties="first", backend=backend)
    assert_close(dx, torch.autograd.grad(expected, values, grad)[0])

    def window_sums(rows):
        ones = torch.ones(3, 1, *kernel, dtype=torch.float64)
        conv = getattr(functional, f"conv{len(grid)}d")
        return at_sites(conv(densify(x, rows), ones, groups=3, **geometry), y)

    expected = window_sums(values) / window_sums(torch.ones_like(values))
    assert_close(fv.sparse.avg_pool(x, rulebook, backend=backend).values, expected)
    dx = fv.sparse.avg_pool_backward(grad, rulebook, backend=backend)
    assert_close(dx, torch.autograd.grad(expected, values, grad)[0])


@pytest.fixture(scope="module")
def sweep():
    return torch.from_numpy(fv.io.read_points(real_data("lidar/kitti_000008_front.bin")))


def sorted_order(coords):
    return np.lexsort(coords.numpy().T[::-1])


@pytest.mark.parametrize(("max_points", "max_voxels"), [(5, 40000), (2, 5000)])
def test_voxels_match_spconv(sweep, max_points, max_voxels):
    theirs = PointToVoxel(*map(list, SECOND), 4, max_voxels, max_points)
    padded, coords, counts = theirs(sweep)
    order = sorted_order(coords)
    ours = fv.sparse.voxelize(sweep, *SECOND, max_points=max_points, max_voxels=max_voxels)
    assert torch.equal(ours.tensor.coords[:, 1:], coords[order])
    assert torch.equal(ours.counts, counts[order])
    assert torch.equal(ours.points, padded[order])
    assert_close(ours.tensor.values, (padded.sum(1) / counts[:, None])[order])


def test_layers_match_spconv(sweep):
    x = fv.sparse.voxelize(sweep, *SECOND).tensor
    theirs = spconv.SparseConvTensor(x.values, x.coords, list(x.shape[1:]), 1)
    down = fv.sparse.rulebook(x, 3, stride=2, padding=1)
    same = fv.sparse.rulebook(x, 3, dilation=(1, 2, 1), submanifold=True)
    layers = [
        (spconv.SubMConv3d(4, 16, 3, dilation=(1, 2, 1), bias=False), same),
        (spconv.SparseConv3d(16, 32, 3, 2, 1, bias=False, indice_key="down"), down),
        (spconv.SparseInverseConv3d(32, 8, 3, bias=False, indice_key="down"), down.inverse()),
    ]
    with torch.no_grad():
        for layer, rulebook in layers:
            theirs = layer(theirs)
            x = fv.sparse.conv(x, rulebook, layer.weight.detach().movedim(0, -1))
            order = sorted_order(theirs.indices)
            assert torch.equal(x.coords, theirs.indices[order])
            assert_close(x.values, theirs.features[order])
        theirs = spconv.SparseMaxPool3d(3, 2, 1)(theirs)
    # spconv's maximum starts at zero.
    pooled = fv.sparse.max_pool(x, down).values.clamp(min=0)
    assert_close(pooled, theirs.features[sorted_order(theirs.indices)])
