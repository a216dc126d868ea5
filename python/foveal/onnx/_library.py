"""Finds and loads the plug-in."""

from pathlib import Path
from typing import Any

from foveal import _extras

__all__ = ["library_path", "session_options"]

DOMAIN = "ai.foveal"
OPSET = 1

_LIBRARY = Path(__file__).resolve().with_name("libfoveal_onnxruntime.so")


def library_path() -> str:
    """The plug-in's file, for `register_custom_ops_library` or a program in another language.

    To ship it, also copy `libfoveal_hwy.so`, if that lies beside it.
    """
    if not _LIBRARY.is_file():
        raise FileNotFoundError(
            "foveal was built without its onnxruntime plug-in, which needs onnxruntime's C header. "
            "Install onnxruntime-cpp from conda-forge, or let the build download it, "
            "and install foveal again"
        )
    return str(_LIBRARY)


def session_options(options: Any = None) -> Any:
    """An `onnxruntime.SessionOptions` with which a session can run foveal's nodes.

    Args:
        options: Options to add the plug-in to, and return. By default, new ones.
    """
    onnxruntime = _extras.require("onnxruntime", "foveal.onnx.session_options", extra="onnx")
    if options is None:
        options = onnxruntime.SessionOptions()
    elif not isinstance(options, onnxruntime.SessionOptions):
        raise TypeError(
            "onnx.session_options: options must be an onnxruntime.SessionOptions, "
            f"got {type(options).__name__}"
        )
    options.register_custom_ops_library(library_path())
    return options
