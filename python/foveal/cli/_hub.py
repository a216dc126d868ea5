"""Locates a model: a local file, or a download from the Hugging Face hub."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any

from foveal._extras import require

WHERE_TO_GET_A_MODEL = (
    "YOLOX has Apache-licensed ONNX files, such as yolox_nano.onnx, at "
    "https://github.com/Megvii-BaseDetection/YOLOX/tree/main/demo/ONNXRuntime. "
    "An Ultralytics model becomes one with: yolo export model=yolo11n.pt format=onnx"
)

_REPOSITORY = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(:(?P<file>.+))?")

# How ONNX stores the name of a tensor's external file: the key "location", then the name's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")


def _choose_file(repository: str, files: list[str]) -> str:
    models = sorted((file for file in files if file.lower().endswith(".onnx")), key=len)
    if not models:
        raise ValueError(f"{repository} has no .onnx file. {WHERE_TO_GET_A_MODEL}")
    # model.onnx is the original of model_int8.onnx and model-fp16.onnx.
    stem = models[0][: -len(".onnx")]
    if all(other.startswith((f"{stem}_", f"{stem}-", f"{stem}.")) for other in models[1:]):
        return models[0]
    raise ValueError(
        f"{repository} has several models: {', '.join(sorted(models))}. "
        f"Name one, as in --model {repository}:{models[0]}"
    )


def _external_files(model: Path) -> set[str]:
    """The files that hold a model's weights, relative to its folder."""
    data = model.read_bytes()
    names = set()
    for match in _LOCATION.finditer(data):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
        names.add(data[match.end() : match.end() + length].decode(errors="replace"))
    return names


def _list_files(hub: Any, repository: str) -> list[str]:
    """The repository's files or, where the hub does not answer, those downloaded before."""
    try:
        # list_repo_files() would retry for half a minute when offline.
        return [file.rfilename for file in hub.model_info(repository).siblings]
    except Exception as error:
        try:
            cached = hub.snapshot_download(repository, local_files_only=True, allow_patterns=[])
        except Exception:
            raise error from None
        if not any(Path(cached).rglob("*.onnx")):
            raise
        return [path.relative_to(cached).as_posix() for path in Path(cached).rglob("*")]


def _download(repository: str, file: str | None) -> Path:
    hub = require("huggingface_hub", "a model from Hugging Face")
    file = file or _choose_file(repository, _list_files(hub, repository))
    model = Path(hub.hf_hub_download(repository, file))
    folder = posixpath.dirname(file)
    if wanted := {posixpath.normpath(posixpath.join(folder, n)) for n in _external_files(model)}:
        for name in sorted(wanted.intersection(_list_files(hub, repository))):
            hub.hf_hub_download(repository, name)
    return model


def locate_model(given: str) -> Path:
    """The file `given`, or the download of OWNER/NAME or OWNER/NAME:FILE."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises for an unknown user)
    if path.is_file():
        return path
    if path.exists():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise ValueError(f"the model must be an .onnx file, and {given} is {kind}")
    match = _REPOSITORY.fullmatch(given)
    if match is None or match["repository"].lower().endswith(".onnx"):
        raise FileNotFoundError(f"there is no model file {given}. {WHERE_TO_GET_A_MODEL}")
    try:
        return _download(match["repository"], match["file"])
    except Exception as error:  # Its HTTP library's errors have no base in common with the rest.
        if type(error) in (ModuleNotFoundError, ValueError):
            raise
        reason = str(error).strip().partition("\n")[0]
        raise OSError(
            f"{given} is not a file, and Hugging Face did not serve it ({reason}). "
            f"{WHERE_TO_GET_A_MODEL}"
        ) from error
