"""How a module contributes to `patch_mmcv`.

A contribution is called only while a patch is open, and only if its first tensor is on the CPU. It
may return `NotImplemented`, before it writes anything, to leave the call to mmcv.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from foveal.torch._arguments import ArgumentTypeError, ArgumentValueError
from foveal.torch._bridge import as_array, execution_context

Function = Callable[..., Any]
_Function = TypeVar("_Function", bound=Function)

#: By their names in `mmcv._ext`.
EXTENSIONS: dict[str, Function] = {}
#: By module, and then by name in it.
WRAPPERS: defaultdict[str, dict[str, Function]] = defaultdict(dict)


def extension(function: _Function) -> _Function:
    """Adds the function of this name to `mmcv._ext`. Autograd does not record it.

    mmcv passes some arguments by keyword, so the parameters have mmcv's names.
    """
    EXTENSIONS[function.__name__] = function
    return function


def wrapper(module: str, name: str) -> Callable[[_Function], _Function]:
    """Replaces a function, or a "Class.method", of `mmcv.ops.<module>`.

    That is for those that call `torch.cuda`, or that bypass the extension on a CPU. The function
    may be an `autograd.Function`'s `apply`: autograd then records the replacement itself.
    """

    def add(function: _Function) -> _Function:
        WRAPPERS[f"mmcv.ops.{module}"][name] = function
        return function

    return add


def call(kernel: Function, first: Tensor, *arguments: Any, **options: Any) -> Any:
    """Calls the array API on views of tensors, on torch's threads and with its exceptions."""
    try:
        with execution_context(first):
            viewed = {name: _view(value) for name, value in options.items()}
            return kernel(as_array(first), *map(_view, arguments), **viewed)
    except ValueError as error:
        raise ArgumentValueError(*error.args) from None
    except TypeError as error:
        raise ArgumentTypeError(*error.args) from None


def _view(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_view, value))
    return as_array(value) if isinstance(value, Tensor) else value
