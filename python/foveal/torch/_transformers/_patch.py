"""Routes the copies of deformable attention in Hugging Face transformers to foveal.

A copy stays the same function object, and only its code is swapped. Rebinding its name would miss
the models that hold the function itself, as D-FINE does, and would break their pickles.
"""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from foveal.torch._import_watcher import ImportWatcher
from foveal.torch._patch_state import Patch, PatchState
from foveal.torch._transformers import _attention, _forms

_MODELING_FILE = re.compile(r"transformers\.models\.[\w.]+\.modeling_\w+")

#: Each copy with its own code, by its module and its form. Entries outlive a patch, because another
#: thread may be in the middle of a call.
originals: dict[tuple[str, str], Callable[..., Tensor]] = {}
#: The code that each swapped function gets back.
_swapped: dict[FunctionType, CodeType] = {}


def route(theirs: Callable[..., Tensor], value: Tensor, *arguments: Any) -> Tensor:
    """The body of a swapped copy. The arguments are those of `_attention.attend`."""
    if not torch.compiler.is_compiling() and _STATE.covers(_device_type(value)):
        attended = uncompiled_attend()(theirs, value, *arguments)
        if attended is not None:
            return attended
    return theirs(value, *arguments[:2])


def _device_type(value: Any) -> str:
    return value.device.type if isinstance(value, Tensor) else ""


@cache
def uncompiled_attend() -> Callable[..., Tensor | None]:
    """After a graph break, Dynamo would try to compile it. Made late, since this imports Dynamo."""
    return torch.compiler.disable(_attention.attend)


def _copies_in(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name, item in vars(module).copy().items():
        # In transformers 4, this name may hold a CUDA extension, or None.
        if name == "MultiScaleDeformableAttention" and isinstance(item, type):
            name, item = f"{name}.forward", getattr(item, "forward", None)
        elif not name.startswith("multi_scale_deformable_attention"):
            continue
        # A function imported from another model is swapped in its own module.
        home = getattr(item, "__module__", None) or ""
        if home == module.__name__ or not _MODELING_FILE.fullmatch(home):
            yield name, item


def _signature(function: FunctionType) -> tuple[object, ...]:
    """That of the code itself. `inspect.signature` would look through a wrapper."""
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return parameters, code.co_flags & (CO_VARARGS | CO_VARKEYWORDS), code.co_freevars


@cache
def _stand_in(function: FunctionType, form: FunctionType) -> CodeType:
    """One code object per copy, and the same in each patch: Dynamo keys its caches on them."""
    return form.__code__.replace(co_name=function.__name__)


def _swap(module: ModuleType) -> None:
    for name, function in _copies_in(module):
        form: Any = _forms.FORMS.get(name)
        is_own = isinstance(function, FunctionType) and function.__globals__ is vars(module)
        if not (is_own and form and _signature(function) == _signature(form)):
            warnings.warn(
                f"patch_transformers: {module.__name__}.{name} has a signature that foveal does "
                "not know, so it is left alone",
                stacklevel=1,
            )
        elif function not in _swapped:
            _swapped[function] = function.__code__
            originals[module.__name__, form.__name__] = FunctionType(
                function.__code__, vars(module), argdefs=function.__defaults__
            )
            function.__code__ = _stand_in(function, form)


def _on_import(module: ModuleType) -> None:
    with _STATE.lock:
        if _STATE.open:
            _swap(module)


def _install() -> None:
    for module in _WATCHER.start():
        _swap(module)


def _uninstall() -> None:
    while _swapped:
        function, code = _swapped.popitem()
        function.__code__ = code


_WATCHER = ImportWatcher(_MODELING_FILE.fullmatch, _on_import)
_STATE = PatchState("patch_transformers", _install, _uninstall)


class TransformersPatch(Patch):
    """What `patch_transformers` returns. It is active until `undo`, or the end of its `with`."""

    _state = _STATE


def patch_transformers(*, devices: Iterable[str] = ("cpu",)) -> TransformersPatch:
    """Runs the deformable attention of Hugging Face transformers on foveal, in the whole process.

    That covers Deformable DETR, Mask2Former, RT-DETR, D-FINE, Grounding DINO and the like, whether
    they are imported and built before the call or after it. Nothing changes but speed and the
    rounding of floats: a call that foveal would answer differently, or that is being compiled or
    traced, runs the model's own code. A copy of the operator whose signature is unknown is left
    alone, with a warning.

    Args:
        devices: The types of device whose tensors go to foveal: "cpu", "cuda" or both. If
            foveal has no backend for a device, its calls stay with transformers.

    Returns:
        A context manager, which also has `undo()`.
    """
    return TransformersPatch(devices=devices)
