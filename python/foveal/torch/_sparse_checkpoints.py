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
