"""When an operator may call its kernel directly.

A round trip from Python through torch's dispatcher takes tens of microseconds. In plain
eager code it does nothing else.
"""

from collections.abc import Callable, Iterable
from functools import reduce

import torch
from torch import Tensor
from torch.autograd import forward_ad


def _private(path: str) -> Callable[[], object]:
    """A function of torch._C. If this version lacks it, one that is always true."""
    found = reduce(lambda module, name: getattr(module, name, None), path.split("."), torch._C)
    return found if callable(found) else lambda: True


_is_dynamo_watching = _private("_dynamo.eval_frame.get_eval_frame_callback")
_has_dispatch_mode = _private("_len_torch_dispatch_stack")
_has_function_mode = _private("_is_torch_function_mode_enabled")
_is_tracing = _private("_is_tracing")
_is_inside_torch_func = _private("_are_functorch_transforms_active")
_is_profiling = _private("_autograd._profiler_enabled")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def can_skip_dispatcher(tensors: Iterable[Tensor]) -> bool:
    """Whether nothing is observing calls, and the tensors' elements simply lie in their memory."""
    if (
        _is_dynamo_watching()
        or _has_dispatch_mode()
        or _has_function_mode()
        or _is_tracing()
        or _is_profiling()
    ):
        return False
    return _are_plain(tensors)


def is_plain_eager(tensors: Iterable[Tensor]) -> bool:
    """Whether the tensors are plain, and nothing is recording, rewriting or transforming calls."""
    return not (
        _has_dispatch_mode()
        or _is_tracing()
        or _is_inside_torch_func()
        or getattr(forward_ad, "_current_level", -1) >= 0
        or (_has_function_mode() and not _only_sets_the_device())
    ) and _are_plain(tensors)


def _only_sets_the_device() -> bool:
    """`torch.set_default_device` works through a function mode."""
    modes = torch.overrides._get_current_function_mode_stack()
    return all(type(mode).__name__ == "DeviceContext" for mode in modes)


def _are_plain(tensors: Iterable[Tensor]) -> bool:
    try:
        for tensor in tensors:
            # Meta, functional and lazily zero tensors have no address.
            if type(tensor) not in _PLAIN_TYPES or not tensor.data_ptr() or tensor.is_neg():
                return False
    except RuntimeError:  # Sparse and batched ones have no storage.
        return False
    return True
