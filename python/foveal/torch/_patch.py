"""Routes torchvision's operators to foveal's kernels.

None of torchvision's Python changes. The kernels are registered at BackendSelect, the last dispatch
key before the device's. That is below autograd, autocast, `torch.func` and the tracers, which
therefore see only torchvision's operators, and above torchvision's kernels, which remain callable.
"""

import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._C import DisableTorchFunction, DispatchKey, DispatchKeySet
from torch._C._profiler import _RecordFunctionFast

import foveal as fv
from foveal import _extras
from foveal.torch import _torchvision_cpu, _torchvision_cuda
from foveal.torch._arguments import ArgumentTypeError, ArgumentValueError

__all__ = ["TorchvisionPatch", "patch_torchvision"]

_DISPATCH_KEYS = {"cpu": DispatchKey.CPU, "cuda": DispatchKey.CUDA}
_KERNELS = {DispatchKey.CPU: _torchvision_cpu, DispatchKey.CUDA: _torchvision_cuda}
# Under the Python dispatcher, a call arrives with the keys that it has fallen through.
_BELOW = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)

_lock = threading.Lock()
_open_patches: dict["TorchvisionPatch", frozenset[DispatchKey]] = {}
#: The union of the open patches' keys. It is replaced, not mutated, so calls read it lock-free.
_patched: frozenset[DispatchKey] = frozenset()


@cache
def _has_backend(key: DispatchKey) -> bool:
    """Asked only once a tensor is on the device, since asking starts the CUDA driver."""
    return key == DispatchKey.CPU or (torch.version.cuda is not None and "cuda" in fv.backends())


def _router(name: str) -> Callable[..., Tensor]:
    operator = getattr(torch.ops.torchvision, name).default
    own = name.lstrip("_")
    kernels = {
        key: getattr(module, own) for key, module in _KERNELS.items() if hasattr(module, own)
    }
    label = f"foveal::{own}"

    @torch.compiler.disable  # After a graph break, Dynamo would try to compile a kernel.
    def route(keys: DispatchKeySet, *arguments: Any) -> Tensor:
        below = keys & _BELOW
        key = below.remove(DispatchKey.PythonDispatcher).highestPriorityTypeId()
        if key in _patched and key in kernels and _has_backend(key):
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
    convolutions = ("deform_conv2d", "_deform_conv2d_backward")
    for name in ("nms", "roi_align", "_roi_align_backward", "box_iou_rotated", *convolutions):
        if hasattr(torch.ops.torchvision, name):  # Older versions have no rotated boxes.
            library.impl(name, _router(name), "BackendSelect", with_keyset=True)
    return library


def _dispatch_keys(devices: Iterable[str]) -> frozenset[DispatchKey]:
    name = "patch_torchvision: devices"
    if isinstance(devices, str) or not isinstance(devices, Iterable):
        raise ArgumentTypeError(f"{name} must be a sequence such as ('cpu',), got {devices!r}")
    kinds = [str(device) for device in devices]
    if not set(kinds) <= set(_DISPATCH_KEYS):
        raise ArgumentValueError(f"{name} must be among {tuple(_DISPATCH_KEYS)}, got {kinds}")
    return frozenset(_DISPATCH_KEYS[kind] for kind in kinds)


class TorchvisionPatch:
    """What `patch_torchvision` returns. It is active until `undo`, or the end of a `with` block."""

    def __init__(self, *, devices: Iterable[str] = ("cpu",)) -> None:
        global _patched
        keys = _dispatch_keys(devices)
        with _lock:
            _register()
            _open_patches[self] = keys
            _patched |= keys

    def undo(self) -> None:
        """Ends this patch; other open patches stay active. Calling it again does nothing."""
        global _patched
        with _lock:
            _open_patches.pop(self, None)
            _patched = frozenset().union(*_open_patches.values())

    def __enter__(self) -> "TorchvisionPatch":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.undo()


def patch_torchvision(*, devices: Iterable[str] = ("cpu",)) -> TorchvisionPatch:
    """Runs torchvision's `nms`, `roi_align` and rotated `box_iou` on foveal, in the whole process.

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
