"""Reads and writes an ONNX file, and copies its external data without holding it in memory."""

import contextlib
import filecmp
import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from foveal._files import open_input, staged
from foveal.onnx._scopes import MAX_CONSTANT_SIZE

_MAX_MODEL_BYTES = 2**31 - 1  # Protobuf's limit.
_CHUNK_BYTES = 16 << 20
#: onnxruntime maps a tensor into memory if it starts at a multiple of the page size.
_ALIGNMENT = 64 << 10


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Wherever they are: in initializers, attributes, bodies or functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                for each in [value] if isinstance(value, Message) else value:
                    yield from _tensors(each)


@dataclass(frozen=True)
class _Stretch:
    """Where a tensor's bytes are."""

    path: Path
    offset: int
    length: int

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for done in range(0, self.length, _CHUNK_BYTES):
                wanted = min(self.length - done, _CHUNK_BYTES)
                if len(chunk := file.read(wanted)) < wanted:
                    raise ValueError(f"{self.path} was cut short while it was read")
                yield chunk


def _stretch_of(tensor: onnx.TensorProto, model: Path) -> _Stretch:
    entries = {each.key: each.value for each in tensor.external_data}
    path = Path(os.path.realpath(model.parent / os.fsdecode(entries.get("location", ""))))
    # A download cache links both files into a folder of its own.
    if not any(map(path.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ValueError(f"the data of {model} must be in its folder, and is in {path}")
    if not path.is_file():
        raise ValueError(f"the data of {model} is missing: there is no file {path}")
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", 0))
        length = length or -(-math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth // 8)
    except (TypeError, ValueError):
        offset = length = -1
    if not 0 <= offset <= offset + length <= path.stat().st_size:
        raise ValueError(f"the data of {model} is damaged: {path} lacks a tensor")
    return _Stretch(path, offset, length)


class ModelFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = onnx.ModelProto()
        with open_input(path) as file, contextlib.suppress(DecodeError):
            if os.fstat(file.fileno()).st_size <= _MAX_MODEL_BYTES:
                self.model = onnx.load_model_from_string(file.read(_MAX_MODEL_BYTES))
        # The opsets follow the graph, so a file that is cut short may lack only those.
        if not (self.model.ir_version > 0 and self.model.graph.output and self.model.opset_import):
            raise ValueError(f"{path} is not an ONNX model")

        #: The model and its external data.
        self.files = {path}
        for tensor, stretch in self._external():
            self.files.add(stretch.path)
            if math.prod(tensor.dims) <= MAX_CONSTANT_SIZE:  # The rewriter reads these.
                tensor.raw_data = b"".join(stretch.chunks())
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")

    def _external(self) -> list[tuple[onnx.TensorProto, _Stretch]]:
        found = (each for each in _tensors(self.model) if each.data_location == each.EXTERNAL)
        return [(tensor, _stretch_of(tensor, self.path)) for tensor in found]

    def is_in(self, path: Path) -> bool:
        """Whether that is one of its files, under any name."""
        return path.exists() and any(map(path.samefile, self.files))

    @contextlib.contextmanager
    def _data_beside(self, path: Path) -> Iterator[Path | None]:
        """Copies the external data to one file, which it removes if the block fails.

        It replaces no file, since an earlier model may need it. One with the same bytes is shared.
        """
        external = self._external()
        if not external:
            yield None
            return
        offsets: dict[_Stretch, int] = {}

        def write(file: BinaryIO) -> None:
            for stretch in dict.fromkeys(stretch for _, stretch in external):
                file.write(bytes(-file.tell() % (_ALIGNMENT if stretch.length > 1 << 20 else 64)))
                offsets[stretch] = file.tell()
                file.writelines(stretch.chunks())

        with staged(path, write) as copy:
            stem = os.fsencode(path.name).decode(errors="replace")  # A location is UTF-8.
            for number in itertools.count(1):
                data = path.with_name(f"{stem}.data" if number == 1 else f"{stem}.{number}.data")
                if is_new := not os.path.lexists(data):
                    copy.rename(data)
                    break
                is_plain = data.is_file() and not data.is_symlink() and not self.is_in(data)
                if is_plain and filecmp.cmp(copy, data, shallow=False):
                    break
        try:
            for tensor, stretch in external:
                tensor.ClearField("external_data")
                place = {
                    "location": data.name,
                    "offset": offsets[stretch],
                    "length": stretch.length,
                }
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
            yield data
        except BaseException:
            if is_new:
                data.unlink()
            raise

    @contextlib.contextmanager
    def saving(self, path: Path) -> Iterator[tuple[Path, Path | None]]:
        """Gives a complete model and its data file. It becomes `path` unless the block fails."""
        with (
            self._data_beside(path) as data,
            staged(path, lambda file: file.write(self.model.SerializeToString())) as model,
        ):
            yield model, data
            model.replace(path)
