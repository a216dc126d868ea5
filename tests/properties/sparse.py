"""Random calls of the sparse operators."""

from functools import partial

import numpy as np

import foveal as fv
from properties.calls import Call, Differentiable
from properties.draw import NOT_FINITE, TINY


def window(draw):
    """The options of a rulebook, with one number for each of two or three axes."""
    axes, submanifold = draw.one_of(3, 2), draw.flag()
    kernel = np.array(draw.several(axes, 3, 3, 1, 2, 5 if axes == 2 else 3)) | submanifold
    dilation = np.array(draw.several(axes, 1, 1, 2))
    return {
        "kernel_size": kernel,
        "stride": np.ones(axes, int) if submanifold else np.array(draw.several(axes, 2, 1, 3)),
        "padding": kernel // 2 * dilation if submanifold else np.array(draw.several(axes, 1, 0, 2)),
        "dilation": dilation,
        "submanifold": submanifold,
    }


def tensor(draw, options=None, channels=None, most=12000):
    """Sites in or out of order, on a grid that the window of `options` fits."""
    options = options or window(draw)
    least = (options["kernel_size"] - 1) * options["dilation"] + 1 - 2 * options["padding"]
    large = [24, 35] if len(least) == 3 else [110, 201]
    grid = [max(int(side), draw.size([5, 1, 2, 9, 20], large)) for side in least]
    shape = (draw.integer(1, 3), *grid)
    coords = np.argwhere(draw.rng.random(shape) < draw.size([0.3, 0.05, 1, 0], [0.3, 0.6]))
    coords = draw.rng.permutation(coords)[: most if draw.large else 150]
    if draw.flag():
        coords = np.unique(coords, axis=0)
    values = draw.features(len(coords), draw.channels() if channels is None else channels)
    return fv.sparse.Tensor(draw.indices(coords), values, shape)


def layer(draw):
    """An input and its rulebook, which may be an inverse one."""
    options = window(draw)
    x = tensor(draw, options)
    book = fv.sparse.rulebook(x, **options)
    if draw.one_of(False, False, True):
        values = draw.features(len(book.output_coords), x.values.shape[1])
        return fv.sparse.Tensor(book.output_coords, values, book.output_shape), book.inverse()
    return x, book


def on_values(function, x, *arguments, **options):
    return lambda values, **keywords: function(
        x.with_values(values), *arguments, **options, **keywords
    )


def rulebook(draw):
    options = window(draw)
    x = tensor(draw, options, channels=1, most=40000)
    # Far from the origin, keys need more digits.
    shift = np.array([0, *draw.several(len(x.shape) - 1, 0, 0, 1000, 200000)])
    x = fv.sparse.Tensor(draw.indices(x.coords + shift), x.values, tuple(x.shape + shift))
    return Call(partial(fv.sparse.rulebook, x, **options), kind="exact", takes_out=False)


def max_pool(draw, ties=None):
    x, book = layer(draw)
    y, ties = fv.sparse.max_pool(x, book), ties or draw.one_of("first", "all")

    def backward(grad, **keywords):
        x_and_y = [each.with_values(each.values.astype(grad.dtype, copy=False)) for each in (x, y)]
        return fv.sparse.max_pool_backward(grad, *x_and_y, book, ties=ties, **keywords)

    return Differentiable((x.values,), on_values(fv.sparse.max_pool, x, book), backward, "exact")


def avg_pool(draw):
    x, book = layer(draw)
    backward = partial(fv.sparse.avg_pool_backward, rulebook=book)
    return Differentiable((x.values,), on_values(fv.sparse.avg_pool, x, book), backward)


def to_dense(draw):
    x = tensor(draw)
    forward = on_values(fv.sparse.to_dense, x, channels_last=draw.flag())
    return Differentiable((x.values,), forward, partial(fv.sparse.to_dense_backward, x=x), "exact")


def from_dense(draw):
    dense = draw.placed(fv.sparse.to_dense(tensor(draw)))
    y = fv.sparse.from_dense(dense)
    backward = partial(fv.sparse.from_dense_backward, y=y, channels_last=draw.flag())
    return Differentiable((dense,), fv.sparse.from_dense, backward, "exact", takes_out=False)


def conv_arguments(draw):
    x, book = layer(draw)
    # Only one factor of a product may be 1e30: float32 overflows where the reference does not.
    shape = (*book.kernel_size, x.values.shape[1], draw.channels())
    return x, book, draw.features(*shape, odd=[*NOT_FINITE, *TINY])


def conv(draw):
    x, book, weight = conv_arguments(draw)
    packed = draw.flag()

    def run(values, weight, *bias, backend=None, **keywords):
        weight = fv.sparse.pack_weight(weight, backend=backend) if packed else weight
        return fv.sparse.conv(
            x.with_values(values), book, weight, *bias, backend=backend, **keywords
        )

    bias = [draw.features(weight.shape[-1])] if draw.flag() else []
    return Call(run, (x.values, weight, *bias), "sum")


def conv_backward(draw):
    x, book, weight = conv_arguments(draw)
    grad = draw.features(len(book.output_coords), weight.shape[-1], odd=[*NOT_FINITE, *TINY])
    wanted = {
        f"{name}_grad": draw.one_of(True, True, False) for name in ("input", "weight", "bias")
    }

    def run(grad, values, weight, **keywords):
        return fv.sparse.conv_backward(
            grad, x.with_values(values), book, weight, **wanted, **keywords
        )

    return Call(run, (grad, x.values, weight), "sum", takes_out=False)


def with_duplicates(draw):
    x = tensor(draw)
    rows = draw.rng.integers(0, max(x.nnz, 1), 2 * x.nnz)
    values = draw.features(len(rows), x.values.shape[1])
    return fv.sparse.Tensor(draw.placed(x.coords[rows]), values, x.shape)


def coalesce(draw):
    x, reduce = with_duplicates(draw), draw.one_of("sum", "mean", "max")
    kind = "exact" if reduce == "max" else "sum"
    return Call(on_values(fv.sparse.coalesce, x, reduce), (x.values,), kind, takes_out=False)


def voxelize(draw):
    count = draw.size([1, 17, 300, 3000, 0], [60000])
    points = draw.rng.normal(0, draw.one_of(2, 0.2), (count, draw.one_of(4, 3, 5, 19)))
    points = draw.array(draw.sprinkled(points.round(draw.one_of(9, 1))))  # Some lie on faces.
    if draw.flag():
        points = fv.Ragged(points, draw.offsets(draw.integer(1, 4), count))
    function = partial(
        fv.sparse.voxelize,
        points,
        draw.several(draw.one_of(3, 2), 0.1, 0.5, 2, 0.001),
        (-4, -3, -2, 4, 3, 2),
        max_points=draw.one_of(None, 1, 5),
        max_voxels=draw.one_of(None, 1, 40, 9000),
    )
    return Call(function, kind="exact", takes_out=False)


DIFFERENTIABLE = [max_pool, avg_pool, to_dense, from_dense]
OTHERS = [rulebook, conv, conv_backward, coalesce, voxelize]
