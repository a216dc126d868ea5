"""Sparse max pooling, forward and backward."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import has_data
from sparse_layers import (
    SWEEP,
    Layer,
    from_paddle,
    in_sorted_order,
    paddle_backward,
    paddle_parts,
    sorted_order,
    spconv_ops,
    unusual_layers,
    voxels,
    whole_rulebook,
)
from workload import Call, Peer, Row, to_numpy

CHANNELS = 64


def pool(layer: Layer, backward: bool) -> Call:
    x, rulebook = layer.tensor(), layer.rulebook(False)()
    if not backward:
        return lambda out=None: fv.sparse.max_pool(x, rulebook, out=out).values
    y = fv.sparse.max_pool(x, rulebook)
    return partial(fv.sparse.max_pool_backward, layer.gradient(y.nnz), x, y, rulebook)


def spconv_pool(layer: Layer, backward: bool) -> Call:
    ops, (coords, *pairs) = spconv_ops(), layer.spconv_rulebook(False)()
    x = layer.for_spconv(layer.tensor().values)
    forward = partial(ops.indice_maxpool, x, *pairs, len(coords))
    if not backward:
        return lambda: (forward(), coords)
    grad = layer.for_spconv(layer.gradient(len(coords))[np.argsort(sorted_order(coords))])
    return partial(ops.indice_maxpool_backward, x, forward(), grad, *pairs)


def pool_with_rulebook(layer: Layer) -> Call:
    x, build = layer.tensor(), layer.rulebook(False)
    return lambda: fv.sparse.max_pool(x, build()).values


def spconv_pool_with_rulebook(layer: Layer) -> Call:
    ops, build = spconv_ops(), layer.spconv_rulebook(False)
    x = layer.for_spconv(layer.tensor().values)

    def call() -> tuple[Any, Any]:
        coords, *pairs = build()
        return ops.indice_maxpool(x, *pairs, len(coords)), coords

    return call


def paddle_pool_backward() -> Call:
    from paddle.sparse.nn import functional

    return paddle_backward(lambda x: functional.max_pool3d(x, 3, 2, 1), paddle_parts(CHANNELS))


def pool_row(name: str, layer: Layer, backward: bool) -> Row:
    result = to_numpy if backward else in_sorted_order
    peers = [Peer("spconv", partial(spconv_pool, layer, backward), result)]
    return Row(name, partial(pool, layer, backward), peers, check=layer.check)


def rows() -> list[Row]:
    if not has_data(SWEEP):
        return []

    def feature_bytes(inputs: int, outputs: int) -> float:
        """For so many passes over the input's features and the output's."""
        rows: int = inputs * voxels().nnz + outputs * whole_rulebook(False).num_outputs
        return 4 * CHANNELS * rows

    name, layer = f"sparse max_pool, {CHANNELS} channels", Layer(CHANNELS)
    forward = Row(
        f"{name}, with rulebook",
        partial(pool_with_rulebook, layer),
        [Peer("spconv", partial(spconv_pool_with_rulebook, layer), in_sorted_order)],
        read_bytes=partial(feature_bytes, 1, 0),
        written_bytes=partial(feature_bytes, 0, 1),
    )
    backward = pool_row(f"{name}, backward", layer, True)
    backward.peers.append(from_paddle(paddle_pool_backward))
    read, written = partial(feature_bytes, 1, 2), partial(feature_bytes, 1, 0)
    return [forward, replace(backward, read_bytes=read, written_bytes=written)]


def cliffs() -> list[Row]:
    if not has_data(SWEEP):
        return []
    return [
        replace(pool_row(f"sparse max_pool{suffix}, {name}", layer, backward), takes_out=True)
        for suffix, backward in (("", False), ("_backward", True))
        for name, layer in unusual_layers().items()
    ]
