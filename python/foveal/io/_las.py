"""LAS and LAZ, through laspy and lazrs. Both trust a file's counts, so those are checked here."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from foveal._extras import require
from foveal.io._fields import MAX_FILE_BYTES, Array, quoted

_MIN_HEADER_BYTES = 227
_VLR_HEADER_BYTES = 54
_BATCH_BYTES = 16 << 20  # Bounds the memory that a false point count can waste.
_POINTWISE = 1  # The oldest compressor, which has no chunks.
_LAYERED = 3  # That of point formats 6 to 10.
_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1}  # By item type. Extra bytes have a layer each.


def read_las(path: Path) -> list[Array]:
    laspy = require("laspy", "Reading a LAS or LAZ file")
    size = path.stat().st_size
    with path.open("rb") as file:
        _check_header(file, size)
        with _as_file_error("its header is damaged"):
            header = laspy.LasHeader.read_from(file)
        if header.are_points_compressed:
            end = _check_compressed(file, header, size)
        else:
            end = _check_records(header, size)
    with _as_file_error("its points are truncated or damaged"), np.errstate(all="ignore"):
        records = _read_records(laspy, path, end)
        points = laspy.ScaleAwarePointRecord(
            records, header.point_format, header.scales, header.offsets
        )
        names = ["x", "y", "z", *list(header.point_format.dimension_names)[3:]]
        return [np.asarray(points[name]) for name in names]


def _read_records(laspy: Any, path: Path, end: int) -> Array:
    source = io.BytesIO(path.read_bytes())
    # The parallel backend would leave a pool of threads behind.
    reader = laspy.LasReader(source, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
    for vlr in reader.header.vlrs.get("LasZipVlr"):
        vlr.record_data = _with_usable_chunk_size(vlr.record_data)
    batches = [reader.read_points(0).array]  # This reads the table of chunks.
    source.truncate(end)  # Or what follows the points could be decompressed into more of them.
    # In batches, so that memory is taken only for points that exist.
    batch_size = _BATCH_BYTES // reader.header.point_format.size
    return np.concatenate(batches + [batch.array for batch in reader.chunk_iterator(batch_size)])


def _with_usable_chunk_size(description: bytes) -> bytes:
    """lazrs reads the chunk size even if there are no chunks, and panics if it is "variable"."""
    if int.from_bytes(description[:2], "little") != _POINTWISE:
        return description
    return description[:12] + struct.pack("<I", 2**32 - 2) + description[16:]


@contextmanager
def _as_file_error(problem: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, MemoryError, SystemExit):
        raise
    except BaseException as error:  # A panic in Rust is not an Exception.
        raise ValueError(f"{problem}: {quoted(f'{type(error).__name__}: {error}')}") from error


def _unpack_at(file: BinaryIO, position: int, layout: str) -> tuple[Any, ...]:
    size = struct.calcsize(layout)
    if not 0 <= position <= file.seek(0, io.SEEK_END) - size:
        raise ValueError(
            f"it is truncated: it needs {position + size} bytes, and has {file.tell()}"
        )
    file.seek(position)
    return struct.unpack(layout, file.read(size))


def _check_header(file: BinaryIO, size: int) -> None:
    if not b"LASF".startswith(file.read(4)):
        raise ValueError("it is not a LAS or LAZ file: it does not start with 'LASF'")
    points_start, vlr_count = _unpack_at(file, 96, "<II")
    if size < points_start:
        raise ValueError(f"it is truncated: its points start at byte {points_start} of {size}")
    if _MIN_HEADER_BYTES + vlr_count * _VLR_HEADER_BYTES > points_start:
        raise ValueError(f"its header is damaged: it has no room for its {vlr_count} records")
    file.seek(0)


def _find_end(header: Any, size: int) -> int:
    """Where the records that may follow the points start."""
    after = (header.start_of_first_evlr, header.start_of_waveform_data_packet_record)
    return int(min([size, *(start for start in after if start >= header.offset_to_point_data)]))


def _check_records(header: Any, size: int) -> int:
    """Returns where the points end."""
    start, end = header.offset_to_point_data, _find_end(header, size)
    if (found := (end - start) // header.point_format.size) != header.point_count:
        cause = "it is truncated: " if found < header.point_count else ""
        raise ValueError(f"{cause}its header says {header.point_count} points, and {found} follow")
    return end


def _check_compressed(file: BinaryIO, header: Any, size: int) -> int:
    """Returns where the points end."""
    lazrs = require("lazrs", "Reading a LAZ file")
    count, point_size = header.point_count, header.point_format.size
    end = _find_end(header, size)
    if count == 0 and end - header.offset_to_point_data < 16 + point_size:
        return end
    with _as_file_error("its description of the compression is damaged"):
        description = header.vlrs.get("LasZipVlr")[0].record_data
        vlr = lazrs.LazVlr(description)
        compressor, item_count = struct.unpack_from("<H30xH", description)
        items = list(struct.iter_unpack("<HH2x", description[34 : 34 + 6 * item_count]))
    if sum(item_size for _, item_size in items) != point_size:
        raise ValueError("its header and its compression disagree on the size of a point")
    if compressor != _POINTWISE:
        end = _find_chunk_table(file, header, size)
        file.seek(header.offset_to_point_data)
        with _as_file_error("its table of chunks is truncated or damaged"):
            chunks = [chunk for chunk in lazrs.read_chunk_table(file, vlr) if chunk[1] > point_size]
        # Of the last chunk, the table may give only its capacity.
        capacities = [capacity for capacity, _ in chunks]
        min_count, max_count = sum(capacities[:-1]) + bool(chunks), sum(capacities)
        if compressor == _LAYERED:
            layer_count = sum(_LAYERS.get(kind, item_size) for kind, item_size in items)
            min_count = max_count = _count_layered(file, header, chunks, layer_count)
        if not min_count <= count <= max_count:
            cause, found = ("it is truncated: ", "fewer") if count > max_count else ("", "more")
            raise ValueError(f"{cause}its header says {count} points, and {found} follow")
    if count * point_size > MAX_FILE_BYTES:
        raise ValueError(
            f"it must have at most {MAX_FILE_BYTES >> 30} GiB once decompressed, got {count:,} "
            f"points of {point_size} bytes"
        )
    return end


def _find_chunk_table(file: BinaryIO, header: Any, size: int) -> int:
    start = header.offset_to_point_data
    (position,) = _unpack_at(file, start, "<q")
    if position == -1:  # A writer that could not seek put it last.
        (position,) = _unpack_at(file, size - 8, "<q")
    if position <= start:
        raise ValueError("it is truncated: its writer stopped before the table of chunks")
    (chunk_count,) = _unpack_at(file, position, "<4xI")
    if (chunk_count - 1) * header.point_format.size > position - start:
        raise ValueError(f"it is damaged: it has no room for its {chunk_count} chunks")
    return int(position)


def _count_layered(file: BinaryIO, header: Any, chunks: list[Any], layer_count: int) -> int:
    """A chunk is its first point, its count of points, its layers' sizes, and the layers."""
    position, found = header.offset_to_point_data + 8, 0
    layout = f"<{header.point_format.size}xI{layer_count}I"
    for _, chunk_size in chunks:
        count, *layer_sizes = _unpack_at(file, position, layout)
        if struct.calcsize(layout) + sum(layer_sizes) != chunk_size:
            raise ValueError(f"its chunk at byte {position} is truncated or damaged")
        position += chunk_size
        found += count
    _unpack_at(file, position, "")
    return found
