"""Rewrites a model so that it runs on foveal's nodes."""

from typing import Any

from foveal import _extras

__all__ = ["optimize"]


def rewriter(purpose: str) -> Any:
    """The function `rewrite`, whose packages take a second to import."""
    return _extras.require("foveal.onnx._rewrite", purpose, extra="onnx").rewrite


def optimize(model: Any) -> Any:
    """A copy of an `onnx.ModelProto` in which foveal's nodes replace slower ones.

    It replaces RoiAlign, NonMaxSuppression, DeformConv and the GridSample subgraphs of deformable
    attention, in float32. All else stays as it is, references to external data included. Run the
    result with `session_options()`.
    """
    rewrite = rewriter("foveal.onnx.optimize")
    import onnx

    if not isinstance(model, onnx.ModelProto):
        raise TypeError(
            f"onnx.optimize: model must be an onnx.ModelProto, got {type(model).__name__}"
        )
    result = onnx.ModelProto()
    result.CopyFrom(model)
    try:
        rewrite(result)
    except ValueError as error:
        raise ValueError(f"onnx.optimize: {error}") from error
    return result
