"""Tells the standard nodes that foveal's would slow down by more than a few microseconds.

The limits are where foveal's kernels overtake onnxruntime 1.32 on Zen 3. A size that is not fixed
is NaN, which is below none.
"""

import math

import onnx_ir as ir


def _size(node: ir.Node, index: int, *axes: int) -> float:
    """The product of some extents of an input."""
    value = node.inputs[index] if index < len(node.inputs) else None
    extents = dict(enumerate(value.shape or ())) if value else {}
    chosen = map(extents.get, axes)
    return math.prod(each if isinstance(each, int) and each >= 0 else math.nan for each in chosen)


def _integer(node: ir.Node, name: str, default: int) -> float:
    given = node.attributes.get(name)
    return default if given is None else math.nan if given.is_ref() else given.as_int()


def _is_slower_roi_align(node: ir.Node) -> bool:
    boxes, pixels = _size(node, 1, 0), _size(node, 0, 2, 3)
    bins = _integer(node, "output_height", 1) * _integer(node, "output_width", 1)
    ratio = _integer(node, "sampling_ratio", 0)
    samples = bins * ratio**2 if ratio else bins + pixels  # Adaptively: at most, for a box inside.
    per_box = samples * (_size(node, 0, 1) + 8)  # Locating a sample costs as much as 8 channels.
    # foveal may copy all pixels under the boxes. onnxruntime reads only those around its samples.
    mode = node.attributes.get("mode")
    may_copy = per_box < 4096 or (mode is not None and mode.value == "max")
    is_sparse = may_copy and boxes * samples < pixels / 16
    # Planning a box, and copying a map, are quick if there is little of either.
    is_tiny = boxes <= 16 and _size(node, 0, 0, 1, 2, 3) <= 1 << 16
    return (per_box < 512 or is_sparse) and not is_tiny


def _is_slower_deform_conv(node: ir.Node) -> bool:
    samples = _size(node, 1, 1, 2, 3) * _integer(node, "group", 1)  # For each pixel of the output.
    outputs = _size(node, 1, 0)
    is_tiny = outputs * _size(node, 2, 0, 2, 3) <= 4096
    # foveal gains on the samples, and loses on the outputs.
    return (samples <= outputs or samples < 16) and not is_tiny


def is_slower(node: ir.Node) -> bool:
    test = {"RoiAlign": _is_slower_roi_align, "DeformConv": _is_slower_deform_conv}.get(
        node.op_type
    )
    return test is not None and test(node)
