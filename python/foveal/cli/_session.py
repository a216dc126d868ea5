"""Sessions of onnxruntime, with foveal's nodes and plain errors."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import foveal as fv
from foveal._extras import require
from foveal.onnx._library import DOMAIN, library_path, session_options


class _EncodedPath:
    """onnxruntime takes bytes for a model itself, and a `str` only if it is valid Unicode."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __fspath__(self) -> bytes:
        return os.fsencode(self._path)


@contextlib.contextmanager
def failures_as(message: str) -> Iterator[None]:
    """Raises a ValueError of one line, for a library whose errors have no narrower base."""
    try:
        yield
    except Exception as error:
        # A message that quotes a name that is not UTF-8 arrives as the failure to decode it.
        text = os.fsdecode(error.object) if isinstance(error, UnicodeDecodeError) else str(error)
        raise ValueError(f"{message}: {' '.join(text.split())}") from error


def open_session(path: Path, purpose: str, name: object = None) -> Any:
    """`name` is what an error calls the model, if not `path`."""
    onnxruntime = require("onnxruntime", purpose)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors also arrive as exceptions.
    options.intra_op_num_threads = fv.get_num_threads()
    with contextlib.suppress(FileNotFoundError):  # Most models run without the plug-in.
        session_options(options)
    with failures_as(f"cannot load {name or path} as an ONNX model"):
        try:
            return onnxruntime.InferenceSession(
                _EncodedPath(path),
                options,
                providers=["CPUExecutionProvider"],
                enable_fallback=False,
            )
        except Exception as error:
            if DOMAIN in str(error):
                library_path()  # It says what is missing, if that is the cause.
            raise
