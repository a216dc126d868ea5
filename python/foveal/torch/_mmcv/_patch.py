"""Routes mmcv's operators to foveal.

mmcv's Python looks each compiled function up in `mmcv._ext` at every call, so setting them there
reaches everything, whenever it was imported. A replaced wrapper may have been imported by name, so
it is rebound in every module that holds it.
"""

import importlib
import sys
from collections.abc import Iterable
from functools import cache, wraps
from importlib.machinery import BuiltinImporter, ModuleSpec
from inspect import getattr_static
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

import foveal as fv
from foveal.torch._import_watcher import ImportWatcher
from foveal.torch._mmcv._registry import EXTENSIONS, WRAPPERS, Function
from foveal.torch._patch_state import Patch, PatchState

_EXTENSION = "mmcv._ext"
#: (owner, name, mmcv's own value) for each attribute that is replaced now.
_replaced: list[tuple[Any, str, Any]] = []


def _device_type(arguments: Iterable[Any]) -> str:
    """That of the first tensor or array."""
    for each in arguments:
        if isinstance(each, (Tensor, np.ndarray)):
            return each.device.type if isinstance(each, Tensor) else "cpu"
    return ""


def _router(ours: Function, theirs: Function) -> Function:
    def route(*arguments: Any, **keywords: Any) -> Any:
        if _STATE.open and _device_type((*arguments, *keywords.values())) == "cpu":
            result = ours(*arguments, **keywords)
            if result is not NotImplemented:
                return result
        return theirs(*arguments, **keywords)

    return route


class _StandIn(ModuleType):
    """`mmcv._ext` where none loads. It has every function, and each says why it cannot run."""

    def __init__(self, error: ImportError) -> None:
        super().__init__(_EXTENSION, "foveal's stand-in for mmcv's compiled part.")
        # mmengine asks for the loader to tell whether mmcv has operators.
        self.__spec__ = ModuleSpec(_EXTENSION, BuiltinImporter)  # type: ignore[arg-type]
        self._error = str(error)
        self.get_compiler_version = lambda: f"foveal {fv.__version__}"
        self.get_compiling_cuda_version = lambda: "not available"

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(f"module {_EXTENSION!r} has no attribute {name!r}")

        def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
            device = _device_type((*arguments, *keywords.values()))
            if name not in EXTENSIONS:
                reason = "foveal does not have this operator"
            elif not _STATE.open:
                reason = "patch_mmcv was undone"
            elif device != "cpu":
                reason = f"patch_mmcv takes tensors on the CPU, not on {device}"
            else:
                reason = "foveal does not take these arguments"
            raise NotImplementedError(
                f"{_EXTENSION}.{name}: {reason}, and no compiled mmcv loads ({self._error})"
            )

        return vars(self).setdefault(name, refuse)


class _Mmcv(ModuleType):
    """mmdet and mmdet3d refuse the mmcv that pip installs, 2.2.0, by its number alone."""

    @property
    def __version__(self) -> Any:
        version, reader = vars(self)["__version__"], sys._getframe(1).f_globals.get("__name__")
        return "2.1.0" if version == "2.2.0" and reader in ("mmdet", "mmdet3d") else version

    @__version__.setter
    def __version__(self, version: str) -> None:
        vars(self)["__version__"] = version


@cache
def _extension() -> ModuleType:
    """One for all patches, since mmcv's modules keep it."""
    try:
        importlib.import_module("mmcv")
    except ModuleNotFoundError as error:
        if error.name == "mmcv":
            error.msg = "patch_mmcv needs mmcv. Run: pip install mmcv-lite"
        raise
    try:
        return importlib.import_module(_EXTENSION)
    except ImportError as error:  # Absent, or compiled for another torch.
        return _StandIn(error)


@cache
def _extension_router(name: str, theirs: Function) -> Function:
    """As opaque to autograd and to Dynamo as a compiled function is."""
    return torch.compiler.disable(_router(torch.no_grad()(EXTENSIONS[name]), theirs))


@cache
def _wrapper_router(module: str, name: str, theirs: Any) -> Any:
    function = theirs.__func__ if isinstance(theirs, staticmethod) else theirs
    route = wraps(function)(_router(WRAPPERS[module][name], function))
    route.__module__, route.__qualname__ = module, name  # Where pickle looks for it.
    return route if function is theirs else staticmethod(route)


def _replace(owner: Any, name: str, theirs: Any, ours: Any) -> None:
    _replaced.append((owner, name, theirs))
    setattr(owner, name, ours)


def _replace_wrappers(module: ModuleType) -> dict[int, Any]:
    """Gives the replacements of its functions, by the `id` of each."""
    replacements = {}
    for path in WRAPPERS[module.__name__]:
        class_name, _, name = path.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        theirs = getattr_static(owner, name, None)
        if theirs is not None:  # Versions of mmcv differ.
            ours = _wrapper_router(module.__name__, path, theirs)
            _replace(owner, name, theirs, ours)
            if owner is module:
                replacements[id(theirs)] = ours
    return replacements


def _rebind(replacements: dict[int, Any]) -> None:
    """Follows `from mmcv.ops import name` into every module."""
    for module in sys.modules.copy().values() if replacements else ():
        if issubclass(type(module), ModuleType):
            # Not `vars`, which would load a lazy module.
            names = object.__getattribute__(module, "__dict__")
            for name, value in names.copy().items():
                if id(value) in replacements:
                    names[name] = replacements[id(value)]


def _on_import(module: ModuleType) -> None:
    with _STATE.lock:
        if _STATE.open:
            _replace_wrappers(module)


def _install() -> None:
    if _STATE.open:
        return
    extension, mmcv = _extension(), sys.modules["mmcv"]
    sys.modules[_EXTENSION] = vars(mmcv)["_ext"] = extension
    _replace(mmcv, "__class__", type(mmcv), _Mmcv)
    for name in EXTENSIONS:
        if theirs := getattr(extension, name, None):
            _replace(extension, name, theirs, _extension_router(name, theirs))
    replacements: dict[int, Any] = {}
    for module in _WATCHER.start():
        replacements |= _replace_wrappers(module)
    _rebind(replacements)


def _uninstall() -> None:
    originals = {}
    while _replaced:
        owner, name, theirs = _replaced.pop()
        if getattr(owner, "__name__", None) in WRAPPERS:
            originals[id(vars(owner)[name])] = theirs
        setattr(owner, name, theirs)
    _rebind(originals)
    if isinstance(sys.modules.get(_EXTENSION), _StandIn):
        del sys.modules[_EXTENSION], vars(sys.modules["mmcv"])["_ext"]


_WATCHER = ImportWatcher(WRAPPERS.__contains__, _on_import)
_STATE = PatchState("patch_mmcv", _install, _uninstall)


class MmcvPatch(Patch):
    """What `patch_mmcv` returns. It is active until `undo`, or the end of a `with` block."""

    _state = _STATE

    def __init__(self) -> None:  # It takes only tensors on the CPU.
        super().__init__()


def patch_mmcv() -> MmcvPatch:
    """Runs mmcv's compiled operators on foveal for tensors on the CPU, in the whole process.

    With `mmcv-lite`, which has no compiled part, this makes `mmcv.ops` importable, and so mmdet and
    mmdet3d. An operator that foveal lacks raises NotImplementedError when it is called. A compiled
    mmcv keeps those operators, and all tensors on other devices. The version checks of mmdet and
    mmdet3d read mmcv 2.2.0 as 2.1.0.

    Returns:
        A context manager, which also has `undo()`.
    """
    _extension()  # Outside the lock, which another thread may want in the middle of an import.
    return MmcvPatch()
