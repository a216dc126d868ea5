import torch

import foveal as fv
from foveal.torch._arguments import ArgumentValueError

__all__ = ["synchronize"]


def synchronize(device: torch.device | str | int | None = None) -> None:
    """`torch.cuda.synchronize`, which also raises the error that a deferred check has found.

    On CUDA, operators do not wait to check boxes, indices and sites. A bad one is reported here, or
    by a later operator: the next that has to wait for that device, such as `nms`, or that
    defers a check after the device has found it.

    Args:
        device: By default, the current CUDA device. For the CPU there is nothing to do.
    """
    where = torch.device("cuda" if device is None else device)
    if where.type != "cuda" or not torch.cuda.is_initialized():
        return
    index = torch.cuda.current_device() if where.index is None else where.index
    try:
        fv.synchronize(f"cuda:{index}")
    except ValueError as error:
        raise ArgumentValueError(*error.args) from None
