from typing import Any

import numpy as np
import paddle
from paddle import Tensor

import foveal as fv
from foveal._types import Sizes
from foveal.paddle._bridge import WithGradient, eager, execution_context


def _symmetric(padding: Any) -> Any:
    """One number per axis, from any of Paddle's ways to write a padding."""
    if isinstance(padding, str):
        if padding.upper() != "VALID":
            raise ValueError(f"max_pool3d: padding must be numbers or 'VALID', got {padding!r}")
        return 0
    sides = np.ravel(padding).tolist()
    if len(sides) == 10 and not any(sides[:2] + sides[8:]):  # A pair for each axis of NDHWC.
        sides = sides[2:8]
    if len(sides) == 6:
        if sides[0::2] != sides[1::2]:
            raise ValueError(f"max_pool3d: padding must be equal on both sides, got {padding}")
        return sides[0::2]
    return padding


@eager
def max_pool3d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> Tensor:
    """`paddle.sparse.nn.functional.max_pool3d`: the largest stored value of each window.

    Every input that ties for a maximum gets the whole gradient.

    Args:
        x: A sparse COO tensor [N, D, H, W, C] whose channels are dense.
        kernel_size: One number or (depth, height, width), as are `stride` and `padding`.
        stride: None: `kernel_size`.
        padding: On both sides of an axis.
        ceil_mode: Must be False.
        data_format: Must be "NDHWC".
        name: Has no effect.
    """
    if not isinstance(x, paddle.Tensor) or not x.is_sparse_coo():
        raise TypeError(f"max_pool3d: x must be a sparse COO tensor, got {type(x).__name__}")
    values = x.values()
    if x.ndim != 5 or values.ndim != 2:
        raise ValueError(
            f"max_pool3d: x must be [N, D, H, W, C] with values [nnz, C], got {list(x.shape)} "
            f"with values {list(values.shape)}"
        )
    if ceil_mode:
        raise ValueError("max_pool3d: ceil_mode must be False, got True; Paddle ignores it")
    if data_format != "NDHWC":
        raise ValueError(f"max_pool3d: data_format must be 'NDHWC', got {data_format!r}")
    coords, features = x.indices().detach(), values.detach()
    # Changing `x` before the backward pass must not change the gradient.
    if not values.stop_gradient:
        coords, features = coords.clone(), features.clone()
    sites = fv.sparse.Tensor(coords.T, features, list(x.shape)[:4])
    with execution_context(values):
        steps = kernel_size if stride is None else stride
        rulebook = fv.sparse.rulebook(sites, kernel_size, stride=steps, padding=_symmetric(padding))

    def backward_fn(grad: Tensor) -> Tensor:
        # Pooling again, rather than keeping the result, lets an in-place activation follow.
        maxima = fv.sparse.max_pool(sites, rulebook)
        return fv.sparse.max_pool_backward(grad, sites, maxima, rulebook)

    pooled = WithGradient.apply(
        values, lambda: fv.sparse.max_pool(sites, rulebook).values, backward_fn
    )
    indices = rulebook.output_coords.T.contiguous().astype(x.indices().dtype)
    shape = [*rulebook.output_shape, x.shape[4]]
    return paddle.sparse.sparse_coo_tensor(
        indices, pooled, shape, stop_gradient=pooled.stop_gradient
    )
