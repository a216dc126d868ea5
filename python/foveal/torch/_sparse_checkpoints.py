"""The weight layouts of spconv's versions: K is the output channel, C the input, RS the kernel."""

import copy
from typing import Any, Literal, TypeVar

from torch import Tensor, nn

from foveal.torch._sparse_containers import SparseModule

__all__ = ["convert_spconv_state_dict"]

WeightLayout = Literal["KRSC", "RSKC", "RSCK"]
WEIGHT_LAYOUTS: tuple[WeightLayout, ...] = ("KRSC", "RSKC", "RSCK")

StateDict = TypeVar("StateDict", bound=dict[str, Any])


def in_current_layout(saved: Tensor, layout: WeightLayout, layer: Any) -> Tensor | None:
    """A weight saved in `layout` as the layer holds it, or None if its shape does not fit."""
    if saved.dim() != layer.weight.dim():
        return None
    moved = saved.movedim({"KRSC": 0, "RSKC": -2, "RSCK": -1}[layout], 0)
    if moved.shape != layer.weight.shape:
        return None
    # spconv reads the memory of a 1x1 weight as [in, out], whatever its shape says.
    return saved.reshape(moved.shape) if layer.conv1x1 else moved.contiguous()


def weight_to_load(layer: Any, key: str, saved: Tensor, version: int | None) -> Tensor:
    """What a layer hands to `SparseModule`'s loader for a checkpoint's weight."""
    if "_load_from_state_dict" in vars(SparseModule) and version != 2:
        # mmdet3d has put in its own loader, which moves the last axis of such a weight first.
        # That alone would scramble a 1x1 weight.
        current = in_current_layout(saved, "RSCK", layer) if layer.conv1x1 else None
        return saved if current is None else current.movedim(0, -1)
    if saved.shape == layer.weight.shape:
        return saved
    candidates = [in_current_layout(saved, layout, layer) for layout in WEIGHT_LAYOUTS]
    fitting = [weight for weight in candidates if weight is not None]
    if len(fitting) > 1 and not layer.conv1x1:
        raise ValueError(
            f"{type(layer).__name__}: {key} has an early layout of spconv's, and its shape "
            f"{list(saved.shape)} does not say which. Name it to "
            "foveal.torch.convert_spconv_state_dict"
        )
    return fitting[0] if fitting else saved


def convert_spconv_state_dict(
    model: nn.Module, state_dict: StateDict, layout: WeightLayout
) -> StateDict:
    """A copy of an early spconv checkpoint that `model.load_state_dict` takes.

    Loading needs no conversion for "KRSC", or where each weight's shape tells its layout.

    Args:
        model: Has foveal's sparse layers under the checkpoint's names.
        layout: That of the saved weights. "KRSC" is [out, *kernel, in], "RSKC" is
            [*kernel, out, in], and "RSCK" is [*kernel, in, out].
    """
    caller = "convert_spconv_state_dict"
    if layout not in WEIGHT_LAYOUTS:
        raise ValueError(f"{caller}: layout must be one of {WEIGHT_LAYOUTS}, got {layout!r}")
    converted = copy.copy(state_dict)
    for name, layer in model.named_modules(remove_duplicate=False):
        key = f"{name}.weight" if name else "weight"
        if isinstance(layer, SparseModule) and hasattr(layer, "conv1x1") and key in state_dict:
            converted[key] = in_current_layout(state_dict[key], layout, layer)
            if converted[key] is None:
                raise ValueError(
                    f"{caller}: {key} must be a {layout} weight for {layer}, "
                    f"got shape {list(state_dict[key].shape)}"
                )
    return converted
