"""Sparse convolutions, forward and backward."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from forms import count_of
from inputs import Floats, has_data, noise
from sparse_layers import (
    SWEEP,
    Layer,
    for_spconv,
    from_paddle,
    in_sorted_order,
    on_one_thread,
    paddle_backward,
    paddle_parts,
    spconv_ops,
    unusual_layers,
    weight,
    whole_rulebook,
)
from workload import Call, Peer, Row


def conv(layer: Layer, backward: bool) -> Call:
    x = layer.tensor()
    arguments = (x, layer.rulebook(True)(), layer.form(weight(layer.channels)))
    if backward:
        return partial(fv.sparse.conv_backward, layer.gradient(x.nnz), *arguments)
    return lambda out=None: fv.sparse.conv(*arguments, out=out).values


def spconv_conv(layer: Layer, backward: bool) -> Call:
    ops, (_, *pairs) = spconv_ops(), layer.spconv_rulebook(True)()
    x = layer.for_spconv(layer.tensor().values)
    kernel = layer.for_spconv(np.moveaxis(layer.form(weight(layer.channels)), -1, 0))
    if backward:
        grad = layer.for_spconv(layer.gradient(len(x)))
        return partial(ops.indice_conv_backward, x, kernel, grad, *pairs, subm=True)
    return partial(ops.indice_conv, x, kernel, *pairs, len(x), subm=True)


def paddle_conv(channels: int, backward: bool) -> Call:
    import paddle

    kernel = paddle.to_tensor(weight(channels), stop_gradient=False)
    forward = partial(paddle.sparse.nn.functional.subm_conv3d, weight=kernel, key="reused")
    if backward:
        return paddle_backward(forward, paddle_parts(channels), kernel)
    # A result carries its rulebook, for later layers with that key.
    parts = [forward(x) for x in paddle_parts(channels)]
    return lambda: [forward(x) for x in parts]


def conv_row(name: str, layer: Layer, backward: bool) -> Row:
    def check_gradients(ours: Any, theirs: Any) -> None:
        layer.check(ours[0], theirs[0])
        layer.check(ours[1], theirs[1].movedim(0, -1))

    spconv = partial(spconv_conv, layer, backward)
    peers = [Peer("spconv", spconv, lambda _: on_one_thread(spconv))]
    check = check_gradients if backward else layer.check
    return Row(name, partial(conv, layer, backward), peers, check=check)


def transposed_row() -> Row:
    """A decoder's step, from the sweep's sites at stride 2 back to its own grid."""
    channels, down = 32, partial(whole_rulebook, False)
    kernel = partial(noise, 2, 2, 2, channels, channels, seed=1)

    def features() -> Floats:
        return noise(down().num_outputs, channels) / np.float32(channels)

    def with_foveal() -> Call:
        x = fv.sparse.Tensor(down().output_coords, features(), down().output_shape)
        build, taps = partial(fv.sparse.rulebook, x, 2, stride=2, transposed=True), kernel()
        return lambda: fv.sparse.conv(x, build(), taps).values

    def with_spconv() -> Call:
        ops, x = spconv_ops(), for_spconv(features(), np.float32)
        sites = (for_spconv(down().output_coords, np.int32), 1, list(down().output_shape[1:]))
        geometry = [[size] * 3 for size in (2, 2, 0, 1, 0)]
        taps = for_spconv(np.moveaxis(kernel(), -1, 0), np.float32)

        def convolve() -> tuple[Any, Any]:
            native = ops.ConvAlgo.Native
            coords, *pairs = ops.get_indice_pairs(*sites, native, *geometry, False, True)
            return ops.indice_conv(x, taps, *pairs, len(coords)), coords

        return convolve

    peers = [Peer("spconv", with_spconv, lambda _: in_sorted_order(on_one_thread(with_spconv)))]
    return Row(f"sparse transposed conv, {channels} channels, with rulebook", with_foveal, peers)


def whole_conv_row(channels: int, backward: bool) -> Row:
    name = f"sparse conv, {channels} channels, {'backward' if backward else 'forward'}"
    row = conv_row(name, Layer(channels), backward)
    row.peers.append(from_paddle(partial(paddle_conv, channels, backward)))
    flops_per_pair = (4 if backward else 2) * channels**2
    return replace(row, flops=lambda: flops_per_pair * whole_rulebook(True).num_pairs)


def deep_layer(channels: int, sites: int) -> Layer:
    return Layer(channels, sites, halvings=4)


def wide_backward_row(sites: int) -> Row:
    layer = deep_layer(512, sites)
    row = conv_row(f"sparse conv, 512 channels on {sites:,} sites, backward", layer, True)
    return replace(row, flops=lambda: 4 * layer.channels**2 * layer.rulebook(True)().num_pairs)


def rows() -> list[Row]:
    if not has_data(SWEEP):
        return []
    return [
        transposed_row(),
        *(whole_conv_row(width, backward) for width in (16, 64, 128) for backward in (False, True)),
        *map(wide_backward_row, (393, 2551)),
    ]


def cliffs() -> list[Row]:
    if not has_data(SWEEP):
        return []
    layers = unusual_layers() | {
        f"{channels} channels on {count_of(sites, 'site')}": deep_layer(channels, sites)
        for channels, sites in ((256, 1), (256, 400), (384, 100), (512, 16))
    }
    return [
        replace(conv_row(f"sparse conv{suffix}, {name}", layer, backward), takes_out=True)
        for suffix, backward in (("", False), ("_backward", True))
        for name, layer in layers.items()
    ]
