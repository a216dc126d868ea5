"""spconv's package, made of foveal's layers."""

import sys
import warnings
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from torch import nn

from foveal.torch import (
    _sparse_containers,
    _sparse_layers,
    _sparse_pooling,
    _sparse_sequential,
    _sparse_tables,
    _sparse_voxels,
)
from foveal.torch._arguments import integers
from foveal.torch._patch_state import Patch, PatchState
from foveal.torch._sparse_tensor import IndiceData, SparseConvTensor
from foveal.torch._sparse_window import ConvAlgo

__all__ = ["SpconvPatch", "patch_spconv"]

_VERSION = (2, 3, 8)  # The one that the layers are compared with.


def _names(module: ModuleType, *prefixes: str) -> dict[str, Any]:
    return {name: vars(module)[name] for name in module.__all__ if name.startswith(prefixes or "")}


def _assign_names(module: nn.Module) -> None:
    for name, each in module.named_modules():
        if isinstance(each, _sparse_containers.SparseModule):
            each._sparse_unique_name = name


def _spconv_contents() -> dict[str, dict[str, Any]]:
    """Each module's names, a package before its modules."""
    algo = {"ConvAlgo": ConvAlgo}
    core = {
        "SparseConvTensor": SparseConvTensor,
        "IndiceData": IndiceData,
        "expand_nd": lambda ndim, val: integers("expand_nd", "val", val, ndim, minimum=0),
    }
    modules = {
        **_names(_sparse_containers),
        **_names(_sparse_sequential),
        "assign_name_for_sparse_modules": _assign_names,
        "is_sparse_conv": lambda module: isinstance(module, _sparse_layers.SparseConvolution),
    }
    conv, pool = _names(_sparse_layers), _names(_sparse_pooling)
    tables = _names(_sparse_tables, "Add", "Concat", "Join")
    add = _sparse_tables.sparse_add
    return {
        "spconv": {
            **algo,
            "__version__": ".".join(map(str, _VERSION)),
            "SPCONV_VERSION_NUMBERS": list(_VERSION),
        },
        # Setting these has no effect.
        "spconv.constants": {
            "ALL_WEIGHT_IS_KRSC": True,
            "FILTER_HWIO": False,
            "SAVED_WEIGHT_LAYOUT": "",
            "SPCONV_ALLOW_TF32": False,
            "SPCONV_DO_SORT": True,
            "SPCONV_USE_DIRECT_TABLE": True,
        },
        "spconv.core": algo,
        "spconv.utils": _names(_sparse_voxels, "Point2Voxel", "VoxelGenerator"),
        "spconv.pytorch": algo | core | modules | conv | pool | tables,
        "spconv.pytorch.conv": algo | core | conv,
        "spconv.pytorch.core": algo | core,
        "spconv.pytorch.functional": {"sparse_add": add, "sparse_add_hash_based": add},
        "spconv.pytorch.identity": _names(_sparse_containers, "Identity"),
        "spconv.pytorch.modules": modules,
        "spconv.pytorch.ops": algo,
        "spconv.pytorch.pool": algo | core | pool,
        "spconv.pytorch.tables": tables,
        "spconv.pytorch.utils": _names(_sparse_voxels, "PointToVoxel", "gather"),
    }


def _cumm_contents() -> dict[str, dict[str, Any]]:
    """The users of `Point2VoxelCPU3d` wrap their points with cumm, which comes with spconv."""
    # `foveal run` finds one that it has yet to make.
    if "cumm" in sys.modules or ((spec := find_spec("cumm")) and spec.origin != "foveal"):
        return {}
    view = _sparse_voxels.TensorView
    return {"cumm": {}, "cumm.tensorview": {"Tensor": view, "from_numpy": view}}


class _Package:
    """Keeps the modules in `sys.modules`. It is also their finder and loader."""

    def __init__(self) -> None:
        self._contents: dict[str, dict[str, Any]] = {}
        self._set_aside: dict[str, ModuleType] = {}

    def find_spec(self, name: str, *_where: Any) -> ModuleSpec | None:
        if name not in self._contents:
            return None
        # An empty search path hides the other modules of an installed spconv.
        return ModuleSpec(name, self, origin="foveal", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return sys.modules.get(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self._contents[module.__name__])

    def install(self) -> None:
        if self._contents:
            return
        if sys.modules.get("spconv") is not None:
            warnings.warn(
                "patch_spconv: spconv is imported already, and the modules that imported it keep "
                "it. Patch before importing them",
                RuntimeWarning,
                stacklevel=6,
            )
        real = [name for name in sys.modules.copy() if name.partition(".")[0] == "spconv"]
        self._set_aside = {name: sys.modules.pop(name) for name in real}
        self._contents = _spconv_contents() | _cumm_contents()
        if self not in sys.meta_path:  # It stays: removing it could upset another thread's import.
            sys.meta_path.insert(0, self)
        for name in self._contents:
            spec: Any = self.find_spec(name)
            module = module_from_spec(spec)
            self.exec_module(module)
            sys.modules[name] = module
            package, _, last = name.rpartition(".")
            if package:
                setattr(sys.modules[package], last, module)

    def uninstall(self) -> None:
        for name in self._contents:
            sys.modules.pop(name, None)
        sys.modules.update(self._set_aside)
        self._contents, self._set_aside = {}, {}


_package = _Package()


class SpconvPatch(Patch):
    """What `patch_spconv` returns. It is active until `undo`, or the end of a `with` block."""

    _state = PatchState("patch_spconv", _package.install, _package.uninstall)

    def __init__(self) -> None:  # The layers serve every device.
        super().__init__()


def patch_spconv() -> SpconvPatch:
    """Makes `import spconv` give foveal's sparse layers, whether or not spconv is installed.

    Call it before importing a model's code. A module keeps the spconv that it imported, both when
    the patch starts and when it ends.

    Returns:
        A context manager, which also has `undo()`.
    """
    return SpconvPatch()
