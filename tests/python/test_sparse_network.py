"""From points to gradients, through Python."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest

import foveal as fv
from real_data import SWEEPS, real_data

GRIDS = {
    "second": ((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)),
    "centerpoint_nuscenes": ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3)),
}


def random_tensor(shape, channels):
    rng = np.random.default_rng(0)
    coords = rng.permutation(np.argwhere(rng.random(shape) < 0.3))
    return fv.sparse.Tensor(coords, rng.standard_normal((len(coords), channels)), shape)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("sweep", SWEEPS)
def test_counts_of_real_sweeps(sweep, grid):
    expected = json.loads(real_data("expected/voxel_counts.json").read_text())["files"][sweep][grid]
    voxels = fv.sparse.voxelize(fv.io.read_points(real_data(f"lidar/{sweep}")), *GRIDS[grid])
    assert voxels.tensor.shape == (1, *expected["grid_xyz"][::-1])
    assert voxels.tensor.nnz == expected["voxels"]
    assert voxels.counts.max() == expected["max_points_in_a_voxel"]
    assert voxels.counts.sum() == expected["points_in_range"]
    np.testing.assert_array_equal(np.bincount(voxels.point_voxel + 1)[1:], voxels.counts)
    rulebook = fv.sparse.rulebook(voxels.tensor, 3, submanifold=True)
    assert rulebook.num_pairs == expected["submanifold_k3_pairs"]


@pytest.mark.parametrize(
    ("sweep", "grid"), [(SWEEPS[1], "second"), (SWEEPS[2], "centerpoint_nuscenes")]
)
def test_voxels_of_real_sweeps(sweep, grid, backend):
    expected = np.load(real_data(f"expected/{sweep.partition('.')[0]}.{grid}.npz"))
    points = fv.io.read_points(real_data(f"lidar/{sweep}"))[:, :4]
    voxels = fv.sparse.voxelize(points, *GRIDS[grid], backend=backend)
    np.testing.assert_array_equal(voxels.tensor.coords[:, 1:], expected["coords_zyx"])
    np.testing.assert_array_equal(voxels.counts, expected["num_points"])
    np.testing.assert_allclose(voxels.tensor.values, expected["mean"], rtol=2e-7)


def test_a_batch_of_pillars(backend):
    sweeps = [np.float32([[1.5, 0.5, 0], [1.5, 0.5, 3], [0, 0, 4]]), np.float32([[0.5, 2.5, 1]])]
    batch = fv.Ragged.from_list(sweeps)
    pillars = fv.sparse.voxelize(batch, (1, 1), (0, 0, 0, 2, 3, 4), max_points=2, backend=backend)
    assert pillars.tensor.shape == (2, 3, 2)
    assert pillars.tensor.coords.tolist() == [[0, 0, 1], [1, 2, 0]]
    assert pillars.point_voxel.tolist() == [0, 0, -1, 1]
    assert pillars.points[:, :, 2].tolist() == [[0, 3], [1, 0]]
    heights = fv.sparse.to_dense(pillars.tensor, backend=backend)[:, 2]
    assert heights.tolist() == [[[0, 1.5], [0, 0], [0, 0]], [[0, 0], [0, 0], [1, 0]]]


def test_a_frame_with_every_point_out_of_range(backend):
    points = np.full((3, 4), 9, np.float32)
    voxels = fv.sparse.voxelize(points, (1, 1, 1), (0, 0, 0, 4, 4, 4), backend=backend)
    x = voxels.tensor
    assert (x.values.shape, voxels.point_voxel.tolist(), voxels.points) == ((0, 4), [-1] * 3, None)
    rulebook = fv.sparse.rulebook(x, 3, submanifold=True, backend=backend)
    weight = np.ones((3, 3, 3, 4, 2), np.float32)
    y = fv.sparse.conv(x, rulebook, weight, backend=backend)
    dx, dweight, dbias = fv.sparse.conv_backward(y.values, x, rulebook, weight, backend=backend)
    assert (y.values.shape, dx.shape, dweight.shape) == ((0, 2), (0, 4), weight.shape)
    assert not dweight.any()
    assert dbias.tolist() == [0, 0]


def test_a_networks_gradients_match_finite_differences(backend):
    rng = np.random.default_rng(1)
    x = random_tensor((2, 4, 5, 5), 2)
    same = fv.sparse.rulebook(x, 3, submanifold=True)
    down = fv.sparse.rulebook(x, 3, stride=2, padding=1)
    shapes = [(3, 3, 3, 2, 3), (3,), (3, 3, 3, 3, 2)]
    arrays = [x.values, *(rng.standard_normal(shape) for shape in shapes)]
    upstream = rng.standard_normal((2, 2, 4, 5, 5))

    def forward(values, first, bias, second):
        a = fv.sparse.conv(x.with_values(values), same, first, bias, backend=backend)
        b = fv.sparse.max_pool(a, down, backend=backend)
        c = fv.sparse.conv(b, down.inverse(), second, backend=backend)
        return a, b, c, np.vdot(fv.sparse.to_dense(c, backend=backend), upstream)

    a, b, c, _ = forward(*arrays)
    grad = fv.sparse.to_dense_backward(upstream, c, backend=backend)
    grad, dsecond, _ = fv.sparse.conv_backward(grad, b, down.inverse(), arrays[3], backend=backend)
    grad = fv.sparse.max_pool_backward(grad, a, b, down, backend=backend)
    gradients = [*fv.sparse.conv_backward(grad, x, same, arrays[1], backend=backend), dsecond]
    for which, gradient in enumerate(gradients):
        step = 1e-7 * rng.standard_normal(gradient.shape)
        ahead, behind = (
            forward(*arrays[:which], arrays[which] + sign * step, *arrays[which + 1 :])
            for sign in (1, -1)
        )
        assert (ahead[-1] - behind[-1]) / 2 == pytest.approx(np.vdot(gradient, step), rel=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_packed_weight_is_a_copy_and_pickles(dtype):
    x = fv.sparse.Tensor([[0, 1, 1], [0, 2, 1]], np.array([[1], [2]], dtype), (1, 4, 4))
    rulebook = fv.sparse.rulebook(x, 3, submanifold=True)
    weight = np.ones((3, 3, 1, 1), dtype)
    packed = fv.sparse.pack_weight(weight)
    weight[:] = 0
    for given in (packed, pickle.loads(pickle.dumps(packed))):
        y = fv.sparse.conv(x, rulebook, given, np.array([0.5], dtype))
        assert (y.values.dtype, y.values.ravel().tolist()) == (dtype, [3.5, 3.5])
        assert fv.sparse.conv_backward(y.values, x, rulebook, given)[0].ravel().tolist() == [7, 7]


def test_gradients_can_be_left_out_or_written_in_place():
    x = random_tensor((1, 6, 6), 2)
    rulebook = fv.sparse.rulebook(x, 1, submanifold=True)
    arguments = (x.values, x, rulebook, np.ones((1, 1, 2, 2)))
    dx, dweight, dbias = fv.sparse.conv_backward(*arguments, input_grad=False, bias_grad=False)
    assert (dx, dbias) == (None, None)
    np.testing.assert_allclose(dweight[0, 0], x.values.T @ x.values)
    out = np.empty(2)
    assert fv.sparse.conv_backward(*arguments, out=(None, None, out))[2] is out
    np.testing.assert_allclose(out, x.values.sum(axis=0))


def test_dense_arrays_in_either_layout():
    x = fv.sparse.coalesce(random_tensor((2, 3, 4, 5), 3))
    expected = np.zeros((2, 3, 4, 5, 3))
    expected[tuple(x.coords.T)] = x.values
    dense = fv.sparse.to_dense(x, channels_last=True)
    assert np.moveaxis(dense, 1, -1).flags.c_contiguous
    np.testing.assert_array_equal(np.moveaxis(dense, 1, -1), expected)
    back = fv.sparse.from_dense(dense)
    np.testing.assert_array_equal(back.coords, x.coords)
    np.testing.assert_array_equal(fv.sparse.from_dense_backward(back.values, back), dense)


@pytest.mark.parametrize(("reduce", "merged"), [("sum", -5), ("mean", -2.5), ("max", -1)])
def test_coalesce(reduce, merged):
    x = fv.sparse.Tensor([[0, 0, 3], [0, 0, 0], [0, 0, 3]], [[-1.0], [7], [-4]], (1, 1, 4))
    y = fv.sparse.coalesce(x, reduce)
    assert (y.coords[:, 2].tolist(), y.values.ravel().tolist()) == ([0, 3], [7, merged])


@pytest.mark.parametrize(
    ("size", "bounds", "error", "message"),
    [
        (0.1, (0, 0, 0, 1, 1, 1), TypeError, "voxel_size"),
        ("abc", (0, 0, 0, 1, 1, 1), TypeError, "voxel_size"),
        ((1, 1, 1), (0, 1), ValueError, "point_range"),
        ((1, 1, 1), (0, 1, 0, 1, 0, 1), ValueError, "point_range"),
    ],
)
def test_a_bad_grid_is_named(size, bounds, error, message):
    with pytest.raises(error, match=f"sparse.voxelize: {message}"):
        fv.sparse.voxelize(np.zeros((1, 3)), size, bounds)


@pytest.mark.parametrize("channels", [(3, 16), (16, 5), (32, 64), (96, 128), (133, 40)])
def test_spconvs_weight_layout_gives_the_same_bits(channels):
    rng = np.random.default_rng(0)
    cells = np.argwhere(rng.random((1, 50, 60)) < 0.7)
    x = fv.sparse.Tensor(cells, rng.random((len(cells), channels[0]), np.float32), (1, 50, 60))
    rulebook = fv.sparse.rulebook(x, (1, 3), submanifold=True)
    weight = rng.random((1, 3, *channels), np.float32)
    theirs = np.moveaxis(np.moveaxis(weight, -1, 0).copy(), 0, -1)
    y = fv.sparse.conv(x, rulebook, weight).values
    np.testing.assert_array_equal(fv.sparse.conv(x, rulebook, theirs).values, y)

    expected = fv.sparse.conv_backward(y, x, rulebook, weight)
    out = [np.full_like(like, np.nan) for like in (x.values, theirs, y[0])]
    assert np.moveaxis(out[1], -1, 0).flags.c_contiguous
    fv.sparse.conv_backward(y, x, rulebook, theirs, out=out)
    for found, wanted in zip(out, expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("special", [1, np.inf, np.nan])
def test_skipping_zero_inputs_changes_no_bits(special):
    """Zeros are skipped for 64 output channels, and not for 65."""
    rng = np.random.default_rng(0)
    cells = np.argwhere(rng.random((1, 40, 50)) < 0.7)
    values = np.maximum(rng.standard_normal((len(cells), 64), np.float32), 0)
    values[5, 7] = special
    x = fv.sparse.Tensor(cells, values, (1, 40, 50))
    rulebook = fv.sparse.rulebook(x, 3, submanifold=True)
    weight = rng.standard_normal((3, 3, 64, 65), np.float32)
    grad = rng.standard_normal((len(cells), 65), np.float32)
    weight[2, 2, 63, 63] = grad[-1, 63] = special

    def results(width):
        layer = (x, rulebook, weight[..., :width])
        return fv.sparse.conv(*layer).values, fv.sparse.conv_backward(grad[:, :width], *layer)[1]

    for skipping, dense in zip(results(64), results(65), strict=True):
        np.testing.assert_array_equal(skipping, dense[..., :64])
