"""Routes torchvision's operators to foveal's kernels.

None of torchvision's Python changes. The kernels are registered at BackendSelect, the last dispatch
key before the device's. That is below autograd, autocast, `torch.func` and the tracers, which
therefore see only torchvision's operators, and above torchvision's kernels, which remain callable.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._C import DisableTorchFunction, DispatchKey, DispatchKeySet
from torch._C._profiler import _RecordFunctionFast

from foveal import _extras
from foveal.torch._patch_state import Patch, PatchState
from foveal.torch._torchvision import _cpu, _cuda, _pooling

_DEVICES = {DispatchKey.CPU: "cpu", DispatchKey.CUDA: "cuda"}
_KERNELS = [
    (DispatchKey.CPU, _cpu),
    (DispatchKey.CPU, _pooling),
    (DispatchKey.CUDA, _cuda),
]
_WITH_BACKWARD = ("deform_conv2d", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")
# Under the Python dispatcher, a call arrives with the keys that it has fallen through.
_BELOW = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)


def _router(name: str) -> Callable[..., Tensor]:
    operator = getattr(torch.ops.torchvision, name).default
    own = name.lstrip("_")
    kernels = {key: getattr(module, own) for key, module in _KERNELS if hasattr(module, own)}
    label = f"foveal::{own}"

    @torch.compiler.disable  # After a graph break, Dynamo would try to compile a kernel.
    def route(keys: DispatchKeySet, *arguments: Any) -> Tensor:
        below = keys & _BELOW
        key = below.remove(DispatchKey.PythonDispatcher).highestPriorityTypeId()
        if key in kernels and _STATE.covers(_DEVICES[key]):
            with _RecordFunctionFast(label), DisableTorchFunction():
                result = kernels[key](*arguments)
            if result is not None:
                return result
        return operator.redispatch(below, *arguments)

    return route


@cache
def _register() -> torch.library.Library:
    """Never unregistered: torch would free a kernel while another thread is inside it."""
    _extras.require("torchvision.ops", "patch_torchvision", extra="torch")
    library = torch.library.Library("torchvision", "IMPL")
    backwards = [f"_{name}_backward" for name in _WITH_BACKWARD]
    for name in ("nms", "qnms", "box_iou_rotated", *_WITH_BACKWARD, *backwards):
        if hasattr(torch.ops.torchvision, name):  # Older versions lack some.
            library.impl(name, _router(name), "BackendSelect", with_keyset=True)
    return library


_STATE = PatchState("patch_torchvision", _register)


class TorchvisionPatch(Patch):
    """What `patch_torchvision` returns. It is active until `undo`, or the end of a `with` block."""

    _state = _STATE


def patch_torchvision(*, devices: Iterable[str] = ("cpu",)) -> TorchvisionPatch:
    """Runs torchvision's compiled operators, such as `nms`, on foveal, in the whole process.

    That speeds up everything built on them, such as `batched_nms`, `MultiScaleRoIAlign` and the
    detection models, whether eager, scripted or compiled. Nothing else changes but the rounding
    of floats, and the rotated IoUs that torchvision gets wrong: any other call that foveal would
    answer differently, or reject, goes to torchvision.

    Args:
        devices: The types of device whose tensors go to foveal: "cpu", "cuda" or both. If
            foveal has no backend for a device, its calls stay with torchvision.

    Returns:
        A context manager, which also has `undo()`.
    """
    return TorchvisionPatch(devices=devices)
