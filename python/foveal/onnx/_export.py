"""Exports a torch module with foveal's operators as nodes."""

import importlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from foveal import _extras

__all__ = ["export"]

_NAME = "foveal.onnx.export"
#: onnxruntime 1.17 reads no newer file, nor a newer opset of ONNX's own.
_OLDEST_IR_VERSION, _OLDEST_OPSET = 9, 20


def _translations(torch: Any) -> dict[Any, Callable[..., Any]]:
    for family in ("boxes", "points", "sparse"):
        importlib.import_module(f"foveal.onnx._translate_{family}")
    from foveal.onnx._recording import TRANSLATIONS

    def plain(translate: Callable[..., Any]) -> Callable[..., Any]:
        """torch reads a function's annotations as the types of an ONNX operator."""
        return lambda *arguments: translate(*arguments)

    return {
        getattr(torch.ops.foveal, name).default: plain(translate)
        for name, translate in TRANSLATIONS.items()
        if hasattr(torch.ops.foveal, name)
    }


def _save(program: Any, path: Path, **options: Any) -> None:
    """Leaves the old model or the whole new one. torch would overwrite the old one's data."""
    from foveal.onnx._model_file import ModelFile

    with tempfile.TemporaryDirectory(prefix=".foveal-", dir=path.parent) as folder:
        saved = Path(folder, "model.onnx")
        program.save(saved, **options)
        if [*saved.parent.iterdir()] == [saved]:
            saved.replace(path)
        else:
            with ModelFile(saved).saving(path):
                pass


def export(
    module: Any, args: tuple[Any, ...], path: str | os.PathLike[str], **options: Any
) -> None:
    """`torch.onnx.export`, with the operators of `foveal.torch` as nodes of the plug-in.

    Args:
        module: A `torch.nn.Module` or an `ExportedProgram`, on the CPU.
        args: Example inputs.
        path: The file to write. If the export fails, it is left as it was.
        options: Those of `torch.onnx.export`, such as `dynamic_shapes` and `input_names`. The
            weights are in the one file, unless they exceed 2 GB or `external_data` is set.
    """
    torch = _extras.require("torch", _NAME, extra="torch")
    _extras.require("onnxscript", _NAME, extra="onnx")
    for name, wanted in (("dynamo", True), ("verify", False)):
        if options.pop(name, wanted) != wanted:
            raise ValueError(f"onnx.export: {name} must be {wanted}")
    target = Path(path)
    if not target.parent.is_dir() or target.is_dir():
        raise ValueError(f"onnx.export: path must be a file in an existing folder, got {target}")
    should_optimize = options.pop("optimize", True)
    saving = {
        "external_data": options.pop("external_data", False),
        "include_initializers": options.pop("export_params", True),
        "keep_initializers_as_inputs": options.pop("keep_initializers_as_inputs", False),
    }
    table = _translations(torch) | (options.pop("custom_translation_table", None) or {})
    options.setdefault("verbose", False)
    from foveal.onnx._batch_norm import RowsMayBeEmpty
    from foveal.onnx._recording import declare_types
    from foveal.onnx._sparse_fusion import fuse_into_convolutions

    with RowsMayBeEmpty():
        program = torch.onnx.export(
            module, args, dynamo=True, optimize=False, custom_translation_table=table, **options
        )
    declare_types(program.model)
    if should_optimize:
        program.optimize()
        is_fixed = saving["include_initializers"] and not saving["keep_initializers_as_inputs"]
        fuse_into_convolutions(program.model, has_fixed_weights=is_fixed)
    if program.model.opset_imports[""] <= _OLDEST_OPSET:
        program.model.ir_version = _OLDEST_IR_VERSION
    _save(program, target, **saving)
