"""The codec that runs on the GPU. Waveforms, unusual item versions and very long chunks are left to the host."""

from collections.abc import Sequence

import cupy as cp
import numpy as np

from ....formats.class_layer import ClassLayer
from ....formats.records import Field
from ....formats.source import Source
from ....machine import host
from ....spec.recipe import Recipe
from ...base import Array, Codec, NewLayers, Points, RecordCodec, Session
from ...host_codec import HostRecords
from ..kernels import WARP, Kernel
from ..session import GpuSession
from . import decoding, encoding
from .chunks import MOST_EXTRA_BYTES

WAVEFORM_FORMATS = (4, 5, 9, 10)
LONGEST_CHUNK = 1_000_000  # points; a core takes less time over a longer one than a warp does
COLUMN_ALIGNMENT = 64
# This matches records.cu.
FIELD = np.dtype(
    [(name, "i8") for name in ("first", "stride", "size", "shift", "mask")]
    + [("scale", "f8"), ("offset", "f8"), ("column", "i8")]
)


def _handles_records(source: Source) -> bool:
    header, laszip = source.header, source.laszip
    if header.point_format in WAVEFORM_FORMATS:
        return False
    if laszip is None:
        return True
    fits = laszip.is_layered or header.extra_length <= MOST_EXTRA_BYTES
    return laszip.is_standard and fits and source.chunks.counts.max(initial=0) <= LONGEST_CHUNK


def _on_gpu(session: Session) -> GpuSession:
    assert isinstance(session, GpuSession)
    return session


class GpuRecords(RecordCodec):
    name = "gpu"

    def read(self, session: Session, source: Source, chunks: slice, fields: Sequence[Field] | None = None) -> Array:
        return decoding.decode_records(_on_gpu(session), source, chunks, fields)

    def pack(self, session: Session, records: Array, kept: np.ndarray, features: Array) -> Array:
        (count, length), feature_bytes = records.shape, features.dtype.itemsize * features.shape[1]
        packed, kernel = cp.empty((count, len(kept) + feature_bytes), np.uint8), Kernel("records", "pack_records")
        old = records, np.int64(count), length, session.upload(kept.astype(np.int32)), len(kept)
        with session.stage("encode"):
            kernel(count * WARP, *old, cp.ascontiguousarray(features), feature_bytes, packed)
        return packed

    def compress(
        self, session: Session, records: Array, point_format: int, starts: np.ndarray
    ) -> tuple[list[int], Array]:
        return encoding.encode_chunks(_on_gpu(session), records, point_format, starts)

    def class_layers(self, session: Session, class_bytes: Array, starts: np.ndarray) -> list[ClassLayer]:
        return encoding.encode_classes(_on_gpu(session), class_bytes, starts)

    def columns(self, session: Session, records: Array, fields: Sequence[Field], features: Array) -> list[np.ndarray]:
        features, sources = cp.ascontiguousarray(features), [(records, field) for field in fields]
        sources += [(features, Field(4 * place, np.dtype(np.float32))) for place in range(features.shape[1])]
        sizes = np.array([len(records) * field.dtype.itemsize for _, field in sources])
        rooms = -(-sizes // COLUMN_ALIGNMENT) * COLUMN_ALIGNMENT
        columns, places = cp.empty(rooms.sum(), np.uint8), np.cumsum(rooms) - rooms
        table = np.array(
            [
                (rows.data.ptr + f.start, rows.strides[0], f.stored.itemsize, f.shift, f.mask, f.scale, f.offset, 0)
                for rows, f in sources
            ],
            FIELD,
        )
        table["column"] = columns.data.ptr + places
        work, kernel = session.upload(table.view(np.int64)), Kernel("records", "split_fields")
        with session.stage("encode"):
            kernel(len(records), work, len(table), np.int64(len(records)))
        data = host.recycled_bytes(len(columns))
        _on_gpu(session).copy_to_host(columns, data)
        return [data[at : at + size].view(f.dtype) for at, size, (_, f) in zip(places, sizes, sources, strict=True)]


class GpuCodec(Codec):
    name = "gpu"

    def supports(self, source: Source) -> bool:
        return source.laszip is None or source.laszip.is_layered or _handles_records(source)

    def decode(self, session: Session, source: Source, chunks: slice, recipe: Recipe, xy_only: bool = False) -> Points:
        return decoding.decode_points(_on_gpu(session), source, chunks, recipe, xy_only)

    def ready_to_copy(self, source: Source, room: int) -> Source:
        return source  # decoding finds a count that is too low, and is quick enough to do again

    def record_codec(self, source: Source) -> RecordCodec:
        return GpuRecords() if _handles_records(source) else HostRecords()

    def encode_layers(self, session: Session, rows: Array, tags: Array, starts: np.ndarray) -> NewLayers:
        return encoding.encode_layers(session, rows, tags, starts)
