import numpy as np

from cases.call import Args, Call
from cases.case import case, example, limit
from cases.draw import NOT_FINITE, TINY, vast
from foveal import sparse

# Only one factor of a product may be 1e30: float32 overflows where the reference does not.
NO_LARGE_VALUES = [*NOT_FINITE, *TINY]
UNIT_CUBE = (0, 0, 0, 1, 1, 1)
EXAMPLE_GRID = (0.25, 0.25, 0.5), (-1, -1, -1, 1, 1, 0.5)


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


def tensor(draw, options=None, channels=None, max_sites=12000):
    """Sites in or out of order, on a grid that the window of `options` fits."""
    options = options or window(draw)
    smallest = (options["kernel_size"] - 1) * options["dilation"] + 1 - 2 * options["padding"]
    large = [24, 35] if len(smallest) == 3 else [110, 201]
    grid = [max(int(side), draw.size([5, 1, 2, 9, 20], large)) for side in smallest]
    shape = (draw.integer(1, 3), *grid)
    coords = np.argwhere(draw.rng.random(shape) < draw.size([0.3, 0.05, 1, 0], [0.3, 0.6]))
    coords = draw.rng.permutation(coords)[: max_sites if draw.large else 150]
    if draw.flag():
        coords = np.unique(coords, axis=0)
    values = draw.features(len(coords), draw.channels() if channels is None else channels)
    return sparse.Tensor(draw.indices(coords), values, shape)


def rulebook_call(x, options, function=sparse.rulebook):
    """A rulebook cannot move between devices, so it is built where the operator runs."""
    return Call(function, {"x": x} | {name: np.array(v).tolist() for name, v in options.items()})


def inverse_rulebook(**arguments):
    return sparse.rulebook(**arguments).inverse()


def layer(draw):
    """An input and its rulebook, which may be an inverse one."""
    options = window(draw)
    x = tensor(draw, options)
    if draw.one_of(True, True, False):
        return x, rulebook_call(x, options)
    book = sparse.rulebook(x, **options)
    values = draw.features(book.num_outputs, x.values.shape[1])
    y = sparse.Tensor(book.output_coords, values, book.output_shape)
    return y, rulebook_call(x, options, inverse_rulebook)


def example_layer(a, **options):
    x = a.sites()
    return x, rulebook_call(x, {"kernel_size": 3} | (options or {"stride": 2, "padding": 1}))


def line(sites, width):
    coords = np.pad(np.arange(sites, dtype=np.int32)[:, None], [(0, 0), (2, 0)])
    return sparse.Tensor(coords, vast(sites, 1), (1, 1, width))


def zeros(sites, *shape):
    return sparse.Tensor(vast(sites, len(shape), dtype=np.int32), vast(sites, 1), shape)


@limit("x.shape must have axes from 0 to 1073741823", line(9, 2**30), 3)
@limit("at most 65536 taps", line(9, 9), 257, submanifold=True)
@limit("2^32, got 1000000 times 65025", line(10**6, 10**6), 255, padding=254)
@limit("pairs, over 2^31", line(50000, 50000), 209, padding=208)
@example(lambda a: Args(a.sites(), 3, stride=2, padding=1))
@example(lambda a: Args(a.sites(), 3, submanifold=True))
@case(sparse.rulebook)
def rulebook(draw):
    options = window(draw)
    x = tensor(draw, options, channels=1, max_sites=40000)
    # Far from the origin, the radix sort's keys need more digits.
    shift = np.array([0, *draw.several(len(x.shape) - 1, 0, 0, 1000, 200000)])
    x = sparse.Tensor(draw.indices(x.coords + shift), x.values, tuple(x.shape + shift))
    return Args(**rulebook_call(x, options).arguments)


@case(sparse.rulebook_from_pairs)
def rulebook_from_pairs(draw):
    options = window(draw)
    x = tensor(draw, options, channels=1)
    book = sparse.rulebook(x, **options)
    pairs, counts = draw.indices(book.pairs[draw.integer(0, 1) :]), draw.indices(book.counts)
    return Args(x, sparse.max_pool(x, book), pairs, counts, book.kernel_size)


def export_pairs(rulebook, backend=None):
    """Its public form is two properties."""
    return rulebook.pairs, rulebook.counts


@case(export_pairs)
def pairs_and_counts(draw):
    return Args(layer(draw)[1])


@example(lambda a: Args(*example_layer(a)))
@case(sparse.max_pool)
def max_pool(draw):
    return Args(*layer(draw))


def max_pool_backward_example(a):
    x, book = example_layer(a)
    y = sparse.max_pool(x, book())
    return Args(a.floats(y.nnz, 20), x, y, book, ties="first")


@example(max_pool_backward_example)
@case(sparse.max_pool_backward, factors=["grad"])
def max_pool_backward(draw, forward, y):
    # Giving each tied input the whole gradient is, by design, not the adjoint.
    return Args(y=y, ties="first" if draw.linear else draw.one_of("first", "all"))


@case(sparse.avg_pool, factors=["x"])
def avg_pool(draw):
    return Args(*layer(draw))


@case(sparse.avg_pool_backward, factors=["grad"])
def avg_pool_backward(draw, forward, y):
    return Args()


@limit("MemoryError sparse.", zeros(1, 10**4, 10**4, 10**4))
@example(lambda a: Args(a.sites()))
@case(sparse.to_dense)
def to_dense(draw):
    return Args(tensor(draw), channels_last=draw.flag())


@case(sparse.to_dense_backward)
def to_dense_backward(draw, forward, y):
    return Args()


@example(lambda a: Args(sparse.to_dense(a.sites(3))))
@case(sparse.from_dense)
def from_dense(draw):
    return Args(draw.laid_out(sparse.to_dense(tensor(draw))))


@case(sparse.from_dense_backward)
def from_dense_backward(draw, forward, y):
    return Args(y=y, channels_last=draw.flag())


@case(sparse.pack_weight)
def pack_weight(draw):
    return Args(draw.features(*window(draw)["kernel_size"], draw.channels(), draw.channels()))


@example(lambda a: Args(*example_layer(a), a.floats(3, 3, 3, 20, 24), a.floats(24)))
@case(sparse.conv, factors=["x", "weight", "bias"])
def conv(draw):
    x, book = layer(draw)
    shape = (*book.arguments["kernel_size"], x.values.shape[1], draw.channels())
    weight = draw.features(*shape, specials=NO_LARGE_VALUES)
    if draw.flag():
        weight = Call(sparse.pack_weight, {"weight": weight})
    bias = draw.features(shape[-1]) if draw.flag() and not draw.linear else None
    steps = {}
    if draw.flag() and not draw.linear:
        scale, shift = (draw.features(shape[-1], specials=NO_LARGE_VALUES) for _ in range(2))
        steps = {"scale": scale, "shift": shift, "relu": draw.flag()}
    return Args(x, book, weight, bias, **steps)


def conv_backward_example(a):
    x, book = example_layer(a, submanifold=True)
    return Args(a.floats(300, 70), x, book, a.floats(3, 3, 3, 20, 70))


@example(conv_backward_example)
@case(sparse.conv_backward, factors=["grad", "x", "weight"], out="all")
def conv_backward(draw, forward, y):
    flags = ("input_grad", "weight_grad", "bias_grad")
    wanted = {flag: draw.linear or draw.one_of(True, True, False) for flag in flags}
    return Args(grad=draw.features(*y.values.shape, specials=NO_LARGE_VALUES), **wanted)


@limit("at most 2^59 cells", zeros(1, *[2**15] * 4))
@limit("number of sites must be at most 1073741823", zeros(2**30, 1, 1, 1))
@case(sparse.coalesce, factors=["x"])
def coalesce(draw):
    x = tensor(draw)
    rows = draw.rng.integers(0, max(x.nnz, 1), 2 * x.nnz)
    values = draw.features(len(rows), x.values.shape[1])
    with_duplicates = sparse.Tensor(draw.laid_out(x.coords[rows]), values, x.shape)
    return Args(with_duplicates, draw.one_of("sum", "mean", "max"))


@limit("1 to 16777216 cells", vast(1, 5), [1e-8] * 3, UNIT_CUBE)
@limit("points must be at most 1073741823", vast(2**30, 3), [1] * 3, UNIT_CUBE)
@limit("MemoryError sparse.voxelize", vast(9, 4), [1] * 3, UNIT_CUBE, max_points=2**29)
@example(lambda a: Args(a.floats(3000, 4), *EXAMPLE_GRID, max_points=9, max_voxels=150))
@case(sparse.voxelize)
def voxelize(draw):
    count = draw.size([1, 17, 300, 3000, 0], [60000])
    points = draw.rng.normal(0, draw.one_of(2, 0.2), (count, draw.one_of(4, 3, 5, 19)))
    # Rounding puts some of them on the faces of voxels.
    points = draw.array(draw.with_specials(points.round(draw.one_of(9, 1))))
    return Args(
        draw.ragged(points) if draw.flag() else points,
        draw.several(draw.one_of(3, 2), 0.1, 0.5, 2, 0.001),
        (-4, -3, -2, 4, 3, 2),
        max_points=draw.one_of(None, 1, 5),
        max_voxels=draw.one_of(None, 1, 40, 9000),
    )
