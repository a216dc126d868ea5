"""The nodes of foveal.torch's voxelization and sparse layers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from onnxscript import opset18 as op

from foveal.onnx._recording import (
    INT32,
    INT64,
    TRANSLATIONS,
    Value,
    moved,
    record,
    result,
    results,
    translates,
    vector,
)
from foveal.torch._sparse_ops import INVERSE, REGULAR, SUBMANIFOLD, window_parts

Sizes = Sequence[int]

#: In the `meta` of a layer's output sites: the node that made them, and with them their rulebook.
_RULEBOOK = "foveal.rulebook"


def _sparse(coords: Value, values: Value | None, shape: Value) -> dict[str, Value]:
    return {"x.coords": coords, "x.values": values, "x.shape": shape}


@translates("sparse_voxelize")
def _voxelize(
    points: Value,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    max_points: int | None,
    max_voxels: int | None,
) -> tuple[Value, ...]:
    types = [INT32, points.dtype, INT64, INT32, INT32, points.dtype]
    sites, means, _, counts, point_voxel, *kept = results(
        "sparse.voxelize",
        types if max_points else types[:-1],
        points=points,
        voxel_size=voxel_size,
        point_range=point_range,
        max_points=max_points,
        max_voxels=max_voxels,
    )
    if not kept:
        kept = [op.Expand(op.Unsqueeze(means, vector([1])), vector([1, 0, 1]))]
    return sites, means, counts, point_voxel, *kept


def _new_rulebook(inputs: Value, shape: Sizes, window: Sizes, kind: str) -> Any:
    names = ("kernel_size", "stride", "padding", "dilation", "output_padding")
    sizes = dict(zip(names, window_parts(shape, window), strict=False))
    return record(
        "sparse.rulebook",
        [inputs.dtype, INT64, INT32],
        **_sparse(inputs, None, vector(shape)),
        **sizes,
        submanifold=kind == SUBMANIFOLD,
        transposed="output_padding" in sizes,
        allow_duplicates=True,
    )


@translates("sparse_sites")
def _sites(inputs: Value, shape: Sizes, window: Sizes, kind: str) -> Value:
    node = _new_rulebook(inputs, shape, window, kind)
    sites = op.Identity(node.outputs[0])
    sites.meta[_RULEBOOK] = node
    return sites


def _rulebook(
    inputs: Value, outputs: Value, shape: Sizes, window: Sizes, kind: str
) -> tuple[Value, Value]:
    """A layer's rulebook, and the shape of its input."""
    node = outputs.meta.get(_RULEBOOK) or _new_rulebook(inputs, shape, window, kind)
    if kind != INVERSE:
        return node.outputs[2], node.inputs[1]
    node.resize_outputs(4)
    node.outputs[3].dtype, node.outputs[3].name = INT32, f"{outputs.name}_inverse_rulebook"
    return node.outputs[3], node.outputs[1]


@translates("sparse_conv")
def _conv(
    features: Value,
    weight: Value,
    bias: Value | None,
    indices: Value,
    inputs: Value,
    outputs: Value,
    shape: Sizes,
    window: Sizes,
    kind: str,
) -> Value:
    rulebook, grid = _rulebook(inputs, outputs, shape, window, kind)
    # The Transpose of a parameter is folded, so that the node has a constant weight to pack.
    taps_first = moved(weight, len(shape) + 1, 0, -1)
    x = _sparse(indices, features, grid)
    return result("sparse.conv", **x, rulebook=rulebook, weight=taps_first, bias=bias)


def _pool(
    operator: str, features: Value, inputs: Value, outputs: Value, shape: Sizes, window: Sizes
) -> Value:
    rulebook, grid = _rulebook(inputs, outputs, shape, window, REGULAR)
    return result(operator, **_sparse(inputs, features, grid), rulebook=rulebook)


TRANSLATIONS.update(
    sparse_max_pool=partial(_pool, "sparse.max_pool"),
    sparse_avg_pool=partial(_pool, "sparse.avg_pool"),
)


@translates("sparse_to_dense")
def _to_dense(features: Value, indices: Value, shape: Sizes, channels_first: bool) -> Value:
    dense = result("sparse.to_dense", features.dtype, **_sparse(indices, features, vector(shape)))
    return dense if channels_first else moved(dense, len(shape) + 1, 1, -1)
