"""The fake (meta) kernels of torch.ops.foveal, which torch.compile trusts, against `plan()`."""

import re
from inspect import signature
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import foveal as fv
from cases import CASES
from cases.call import Call
from cases.draw import Draw
from cases.plan import assert_as_planned, plan_and_outputs
from torch_inputs import operator_schemas


def faked(value):
    """An argument of the array API in torch's terms, with its strides and without its data."""
    if isinstance(value, np.ndarray):
        strides = [stride // value.itemsize for stride in value.strides]
        return torch.empty_strided(value.shape, strides, dtype=getattr(torch, value.dtype.name))
    if isinstance(value, fv.Ragged):
        return faked(value.values)
    if isinstance(value, fv.sparse.Tensor):
        values, coords = faked(value.values), faked(value.coords)
        return SimpleNamespace(values=values, coords=coords, shape=value.shape)
    if isinstance(value, Call):
        return faked(value.arguments["weight"]) if "weight" in value.arguments else rulebook(value)
    return [*map(faked, value)] if isinstance(value, list | tuple) else value


def rulebook(call):
    """The torch operators take the input and output sites, shape, window and kind."""
    a, book = call.arguments, fv.sparse.rulebook(**call.arguments)
    window = [*a["kernel_size"], *a["stride"], *a["padding"], *a["dilation"]]
    kind = "submanifold" if a["submanifold"] else "regular"
    kind = kind if call.function is fv.sparse.rulebook else "inverse"
    return faked(a["x"].coords), faked(book.output_coords), a["x"].shape, window, kind


def rois(a, columns=5):
    return a.boxes.new_empty(len(a.boxes), columns)


def sampling(a):
    return a.spatial_scale, a.sampling_ratio, a.aligned


def pixel_pooling(op, a):
    return op(a.x, rois(a), a.output_size, a.spatial_scale)


def pyramid(a):
    return a.spatial_scales, a.sampling_ratio, a.canonical_scale, a.canonical_level


def window(a):
    return [*a.kernel_size, *a.stride, *a.dilation, a.out_stride, a.out_stride, *a.padding]


def attention(a):
    return a.value, a.locations, a.weights, a.shapes, [], a.points or [], a.discrete


def pooled_sites(a):
    """torch pools only with regular rulebooks, but an inverse one just swaps the sites."""
    inputs, outputs, shape, window, kind = a.rulebook
    return *((outputs, inputs) if kind == "inverse" else (inputs, outputs)), shape, window


def conv_backward(op, a):
    wanted, weight = [a.input_grad, a.weight_grad, a.bias_grad], a.weight.movedim(-1, 0)
    grads = op(a.grad, wanted, a.x.values, weight, a.x.coords, *a.rulebook)
    assert grads[1].movedim(-1, 0).is_contiguous()  # torch's layout, and not the planned one.
    grads[1] = grads[1].new_empty(grads[1].shape)
    pairs = zip(grads, wanted, strict=True)
    return [None if grad.shape == (0,) and not flag else grad for grad, flag in pairs]


def deform_conv2d_backward(op, a):
    wanted = [a.input_grad, a.offset_grad, a.weight_grad, a.bias_grad]
    wanted.append(a.mask_grad and a.mask is not None)
    grads = op(a.grad, a.x, a.offset, a.weight, a.mask, wanted, [])
    return [grad if flag else None for grad, flag in zip(grads, wanted, strict=True)]


def voxelize(op, a):
    *outputs, points = op(a.points, a.voxel_size, a.point_range, a.max_points, a.max_voxels)
    return *outputs[:2], ..., *outputs[2:], points if a.max_points else None


def interpolate_backward(op, a):
    grads = op(a.grad, a.weights_grad, a.values, a.indices, a.weights, False, None, None)
    return grads[0], grads[1] if a.weights_grad else None


def pooled_scene(a):
    return a.values, a.points, a.boxes, None, None


def voxel_options(a):
    return np.broadcast_to(a.output_size, 3).tolist(), a.mode, a.max_points


def to_dense(op, a):
    dense = op(a.x.values, a.x.coords, a.x.shape, not a.channels_last)
    return dense.movedim(-1, 1) if a.channels_last else dense


# For each torch operator, a call of it that gives the outputs of the array API's operator on the
# arguments `a`. An output that torch's lacks is `...`.
CALLS = {
    "box_iou": lambda op, a: op(a.boxes1[None], a.boxes2[None])[0],
    "rotated_iou": lambda op, a: op(a.a[None], a.b[None], a.overlap, a.paired)[0],
    "boxes3d_iou": lambda op, a: op(a.a, a.b, a.bev, a.paired),
    "rotated_nms": lambda op, a: [op(a.boxes, a.scores, a.classes, a.iou_threshold), ...],
    "boxes3d_nms": lambda op, a: [op(a.boxes, a.scores, a.classes, a.iou_threshold, a.bev), ...],
    "sparse_voxelize": voxelize,
    "box_convert": lambda op, a: op(a.boxes, a.in_fmt, a.out_fmt),
    "clip_boxes": lambda op, a: op(a.boxes, 9, 9),
    "nms": lambda op, a: [op(a.boxes, a.scores, a.classes, a.iou_threshold), ...],
    "roi_align": lambda op, a: op(a.x, rois(a), a.output_size, *sampling(a)),
    "roi_align_backward": lambda op, a: op(
        a.grad, rois(a), a.input_shape, a.channels_last, *sampling(a)
    ),
    "rotated_roi_align": lambda op, a: op(a.x, rois(a, 6), a.output_size, *sampling(a)),
    "rotated_roi_align_backward": lambda op, a: op(
        a.grad, rois(a, 6), a.input_shape, a.channels_last, *sampling(a)
    ),
    "roi_pool": pixel_pooling,
    "roi_pool_with_argmax": pixel_pooling,
    "roi_pool_backward": lambda op, a: op(
        a.grad, rois(a), a.argmax, a.input_shape, a.channels_last
    ),
    "ps_roi_pool": pixel_pooling,
    "ps_roi_pool_backward": lambda op, a: op(
        a.grad, rois(a), a.input_shape, a.channels_last, a.spatial_scale
    ),
    "ps_roi_align": lambda op, a: op(a.x, rois(a), a.output_size, *sampling(a)),
    "ps_roi_align_backward": lambda op, a: op(
        a.grad, rois(a), a.input_shape, a.channels_last, *sampling(a)
    ),
    "multi_scale_roi_align": lambda op, a: op(a.features, rois(a), a.output_size, *pyramid(a)),
    "multi_scale_roi_align_backward": lambda op, a: op(
        a.grad, rois(a), np.ravel(a.input_shapes).tolist(), a.channels_last, *pyramid(a)
    ),
    "im2sequence": lambda op, a: op(a.x, a.sizes, window(a)),
    "im2sequence_backward": lambda op, a: op(
        a.grad, a.sizes, window(a), a.input_shape, a.channels_last
    ),
    "deformable_attention": lambda op, a: op(*attention(a)),
    "deformable_attention_backward": lambda op, a: op(a.grad, *attention(a)),
    "deform_conv2d": lambda op, a: op(a.x, a.offset, a.weight, a.bias, a.mask, []),
    "deform_conv2d_backward": deform_conv2d_backward,
    "points_farthest": lambda op, a: [op(a.points, None, a.count, a.start, a.precomputed), ...],
    "points_nearest": lambda op, a: op(a.points, a.queries, a.k, None, None, a.squared),
    "points_ball_query_padded": lambda op, a: op(a.points, a.queries, 1, a.k, None, None, 0),
    "points_group": lambda op, a: op(a.values, a.indices, False, None, None),
    "points_group_backward": lambda op, a: op(a.grad, a.values, a.indices, False, None, None),
    "points_interpolate": lambda op, a: op(a.values, a.indices, a.weights, False, None, None),
    "points_interpolate_backward": interpolate_backward,
    "points_scatter": lambda op, a: op(a.values, a.index, a.lengths, a.size, a.reduce),
    "points_scatter_backward": lambda op, a: op(a.grad, a.values, a.index, None, a.size, a.reduce),
    "boxes3d_points_in_boxes": lambda op, a: op(a.points, a.boxes, None, None),
    "boxes3d_roi_aware_pool": lambda op, a: op(*pooled_scene(a), *voxel_options(a)),
    "boxes3d_roi_aware_pool_backward": lambda op, a: op(
        a.grad, *pooled_scene(a), *voxel_options(a)
    ),
    "boxes3d_roi_point_pool": lambda op, a: op(*pooled_scene(a), a.count),
    "boxes3d_roi_point_pool_backward": lambda op, a: op(a.grad, *pooled_scene(a), a.count),
    "sparse_conv": lambda op, a: op(
        a.x.values, a.weight.movedim(-1, 0), a.bias, a.x.coords, *a.rulebook
    ),
    "sparse_conv_backward": conv_backward,
    "sparse_avg_pool": lambda op, a: op(a.x.values, *pooled_sites(a)),
    "sparse_avg_pool_backward": lambda op, a: op(a.grad, *pooled_sites(a)),
    "sparse_max_pool": lambda op, a: op(a.x.values, *pooled_sites(a)),
    "sparse_max_pool_backward": lambda op, a: op(a.grad, a.x.values, *pooled_sites(a)),
    "sparse_to_dense": to_dense,
    "sparse_to_dense_backward": lambda op, a: op(a.grad, a.x.coords, True),
}


def test_every_operator_is_checked():
    names = {schema.removeprefix("foveal::").partition("(")[0] for schema in operator_schemas()}
    assert names == {*CALLS, "boxes3d_points_in_boxes_mask", "sparse_sites"}


def assert_fake_as_planned(planned, fake):
    shape = [extent if isinstance(extent, int) else -1 for extent in fake.shape]
    dtype = str(fake.dtype).removeprefix("torch.")
    assert_as_planned(planned, shape, dtype, fake.stride(), is_empty=0 in shape)


def with_torchs_strides(x):
    """torch has no negative strides, and is stricter about which maps count as channels-last."""
    is_other_map = x.ndim == 4 and not (x.strides[1] == x.itemsize and x.shape[3] > 1)
    return x.copy() if is_other_map or min(x.strides) < 0 else x


@pytest.mark.parametrize("name", CALLS)
def test_a_fake_kernel_gives_what_is_planned(name):
    renamed = re.sub("^(rotated|boxes3d|points|sparse)_", r"\1.", name)
    case = CASES["box_clip" if name == "clip_boxes" else renamed]
    defaults = {key: p.default for key, p in signature(case.function).parameters.items()}
    for seed in range(100):
        call = case.draw(Draw(seed)).map(with_torchs_strides)
        if "channels_last" in defaults:  # torch's operators have no default for it.
            call.arguments["channels_last"] = seed % 2 == 1
        if name == "box_iou":  # It gives only matrices.
            call.arguments.pop("paired", None)
        if name == "points_farthest" and isinstance(call.arguments["points"], fv.Ragged):
            continue  # It gives one row for each cloud.
        plan, _ = plan_and_outputs(call)
        with FakeTensorMode(shape_env=ShapeEnv()):
            a = SimpleNamespace(**{key: faked(x) for key, x in (defaults | call.arguments).items()})
            if name == "points_scatter":
                values = call.arguments["values"]
                a.lengths = faked(values.lengths) if isinstance(values, fv.Ragged) else None
            fakes = CALLS[name](getattr(torch.ops.foveal, name), a)
        if name == "im2sequence" and a.sizes is not None:
            # plan() reads the sizes, which a fake kernel cannot.
            plan[0] = ((-1, plan[0][0][1]), *plan[0][1:])
        for planned, fake in zip(plan, [fakes] if torch.is_tensor(fakes) else fakes, strict=True):
            if fake is not ... and (planned, fake) != (None, None):
                assert_fake_as_planned(planned, fake)


def test_the_fake_sites_are_the_rulebooks():
    """A rulebook has no plan. Its number of outputs depends on the data, unless submanifold."""
    for seed in range(100):
        call = CASES["sparse.rulebook"].draw(Draw(seed))
        sites = call().output_coords
        with FakeTensorMode(shape_env=ShapeEnv()):
            inputs, _, *geometry = faked(call)
            fake = torch.ops.foveal.sparse_sites(inputs, *geometry)
        shape = (len(sites) if call.arguments["submanifold"] else -1, sites.shape[1])
        assert_fake_as_planned((shape, sites.dtype.name, (shape[1], 1)), fake)
