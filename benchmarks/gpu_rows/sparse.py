import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import foveal as fv
import foveal.torch as ft
import sparse_layers
from gpu_rows.row import Row, put
from inputs import DATA, noise
from networks import Second


def synthetic_sweep() -> Any:
    """64 beams from 1.7 m above flat ground, which end on it or on one of 120 walls."""
    random = np.random.default_rng(0)
    pitch, yaw = np.meshgrid(np.linspace(-0.43, 0.04, 64), np.linspace(-np.pi, np.pi, 1920))
    walls = random.uniform(6, 60, 120).repeat(16)[:, None]
    distance = np.minimum(walls, 1.7 / np.maximum(-np.tan(pitch), 1e-3))
    distance += random.normal(0, 0.03, distance.shape)
    axes = distance * np.stack([np.cos(yaw), np.sin(yaw), np.tan(pitch)])
    return np.dstack([*axes, random.random(distance.shape)]).reshape(-1, 4).astype(np.float32)


def backbone_rows(sweep: Any) -> Iterator[Row]:
    """foveal builds every rulebook in each pass. torch is given each output's neighbours."""
    second = Second(sweep, ft)
    host = second.voxels
    voxels = ft.SparseConvTensor(host.features.cuda(), host.indices.cuda(), host.spatial_shape, 1)
    ours = second.model.cuda()
    theirs = copy.deepcopy(ours)
    tables, flops = [], 2 * second.multiply_adds()
    for book in second.rulebooks():
        table = np.full((book.num_outputs, len(book.counts)), len(book.input_coords))
        taps, inputs, outputs = book.pairs
        table[outputs, taps] = inputs
        tables.append(put(table))

    def with_torch() -> Any:
        x = voxels.features
        for (layer, norm, activation), table in zip(theirs, tables, strict=True):
            windows = functional.embedding(table, functional.pad(x, (0, 0, 0, 1)), len(x))
            x = activation(norm(windows.flatten(1) @ layer.weight.flatten(1).T))
        return x

    def train(model: Any, forward: Any) -> Any:
        loss = (forward() - 1).square().mean()
        return loss.detach(), torch.autograd.grad(loss, model.parameters())[-1]

    forwards = (lambda: ours(voxels).features, with_torch)
    peer = "torch, given the pairs"
    for model in (ours, theirs):
        model.eval()
    infer = [torch.no_grad()(forward) for forward in forwards]
    yield Row("SECOND's backbone, inference", infer[0], peer, infer[1], 0, flops, 1e-3)
    steps = [partial(train, m.train(), f) for m, f in zip((ours, theirs), forwards, strict=True)]
    yield Row("SECOND's backbone, training step", steps[0], peer, steps[1], 0, 3 * flops, 1e-3)


def conv_rows(sites: Any, channels: int) -> Iterator[Row]:
    x = sites.with_values(put(noise(sites.nnz, channels)))
    weight, grad = put(sparse_layers.weight(channels)), put(noise(sites.nnz, channels, seed=2))
    book = fv.sparse.rulebook(x, 3, padding=1, submanifold=True)
    rows_by_tap = (rows.long().split(book.counts.tolist()) for rows in book.pairs[1:])
    taps = list(zip(weight.flatten(0, 2), *rows_by_tap, strict=True))

    def forward() -> Any:
        out = torch.zeros_like(grad)
        for matrix, inputs, outputs in taps:
            out.index_add_(0, outputs, x.values[inputs] @ matrix)
        return out

    def backward() -> Any:
        dx, dweight = torch.zeros_like(grad), []
        for matrix, inputs, outputs in taps:
            rows = grad[outputs]
            dx.index_add_(0, inputs, rows @ matrix.T)
            dweight.append(x.values[inputs].T @ rows)
        return dx, torch.stack(dweight).view_as(weight)

    name, flops = f"sparse conv, {channels} channels", 2 * book.pairs.shape[1] * channels**2
    conv = partial(fv.sparse.conv, x, book, weight)
    gradients = partial(fv.sparse.conv_backward, grad, x, book, weight)
    yield Row(name, lambda: conv().values, "torch", forward, 2 * grad.nbytes, flops)
    yield Row(f"{name}, backward", lambda: gradients()[:2], "torch", backward, 0, 2 * flops)


def rows() -> Iterator[Row]:
    sweep = sparse_layers.sweep() if (DATA / sparse_layers.SWEEP).exists() else synthetic_sweep()
    points = put(sweep)
    sites = fv.sparse.voxelize(points, *sparse_layers.GRID).tensor
    size, origin = (put(np.array(numbers[:3], np.float32)) for numbers in sparse_layers.GRID)
    extents = put(np.array(sites.shape[:0:-1]))
    pitches = put(np.cumprod([1, *sites.shape[:1:-1]]))

    def voxelize() -> Any:
        cells = ((points[:, :3] - origin) / size).floor().long()
        inside = ((cells >= 0) & (cells < extents)).all(1)
        _, rows, counts = (cells[inside] * pitches).sum(1).unique(True, True, True)
        sums = points.new_zeros(len(counts), 4).index_add_(0, rows, points[inside])
        return sums / counts[:, None]

    def ours() -> Any:
        return fv.sparse.voxelize(points, *sparse_layers.GRID).tensor.values

    yield Row("sparse voxelize", ours, "torch", voxelize, points.nbytes)
    steps = put(np.indices((3, 3, 3)).reshape(3, -1).T[:, None, ::-1] - 1)

    def neighbours() -> Any:
        cells = sites.coords[:, 1:].flip(1)
        keys, near = (cells * pitches).sum(1), cells + steps
        wanted = (near * pitches).sum(2)
        rows = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        found = (keys[rows] == wanted) & ((near >= 0) & (near < extents)).all(2)
        return heights.values[rows].where(found[..., None], -torch.inf).amax(0)

    def highest() -> Any:
        return fv.sparse.max_pool(heights, build(submanifold=True)).values

    heights = sites.with_values(sites.values[:, 2:3])
    build = partial(fv.sparse.rulebook, sites, 3, padding=1)
    name = "sparse rulebook, submanifold, and a max_pool of one channel"
    yield Row(name, highest, "torch", neighbours, tolerance=0)
    x, book = sites.with_values(put(noise(sites.nnz, 64))), build(stride=2)
    inputs, outputs = book.pairs[1:].long()

    def pool() -> Any:
        out = x.values.new_full((book.num_outputs, 64), -torch.inf)
        return out.scatter_reduce_(0, outputs[:, None].expand(-1, 64), x.values[inputs], "amax")

    moved = x.values.nbytes + pool().nbytes
    name, max_pool = "sparse max_pool", partial(fv.sparse.max_pool, x)
    yield Row(name, lambda: max_pool(book).values, "torch", pool, moved)
    name, peer = f"{name}, with its rulebook", "torch, given the pairs"
    yield Row(name, lambda: max_pool(build(stride=2)).values, peer, pool, moved)
    for channels in (16, 32, 64, 128):
        yield from conv_rows(sites, channels)
    yield from backbone_rows(sweep)
