"""The signatures that deformable attention has in transformers, with the code swapped in for each.

That code runs with the globals of the model's file. So `__name__` is that file's, and all else
must be imported. Each passes on the original as a function of its three differentiable arguments.
"""

from __future__ import annotations  # Or else the inner functions would look up `Tensor` there.

from collections.abc import Sequence
from typing import Any

from torch import Tensor


def method(
    self: Any,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: Any,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    from foveal.torch._transformers._patch import originals, route

    original = originals[__name__, "method"]
    levels = (value_spatial_shapes, value_spatial_shapes_list, level_start_index)

    def theirs(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return original(self, value, *levels, locations, weights, im2col_step)

    return route(theirs, value, sampling_locations, attention_weights, value_spatial_shapes_list)


def function(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    from foveal.torch._transformers._patch import originals, route

    original = originals[__name__, "function"]

    def theirs(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return original(value, value_spatial_shapes, locations, weights)

    return route(theirs, value, sampling_locations, attention_weights, value_spatial_shapes)


def function_v2(
    value: Tensor,
    value_spatial_shapes: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    num_points_list: Sequence[int],
    method: str,
) -> Tensor:
    from foveal.torch._transformers._patch import originals, route

    original = originals[__name__, "function_v2"]
    options = (num_points_list, method)

    def theirs(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return original(value, value_spatial_shapes, locations, weights, *options)

    tensors = (value, sampling_locations, attention_weights)
    return route(theirs, *tensors, value_spatial_shapes, *options)


FORMS = {
    "MultiScaleDeformableAttention.forward": method,
    "multi_scale_deformable_attention": function,
    "multi_scale_deformable_attention_v2": function_v2,
}
