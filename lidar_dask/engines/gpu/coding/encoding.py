"""Encodes LAZ on the GPU: new layers to splice in, or whole chunks.

Each stream is written into room for its worst case, and the streams are then joined.
"""

from typing import NamedTuple

import cupy as cp
import numpy as np

from ....formats import class_layer, laz
from ....formats.class_layer import ClassLayer
from ....formats.header import BASE_LENGTHS
from ...base import Array, NewLayers, Session
from ..kernels import WARP, Kernel
from ..session import GpuSession
from .chunks import BYTE_TABLE_WORDS, CHUNK, FIRST_LAYERED_FORMAT, ChunkKernel, model_room

# The most bytes that a point can add to a stream. A symbol takes two, and an integer two symbols and its raw bits.
SYMBOL_BYTES = 2
LAYER_BYTES = (22, 7, 2, 2, 5, 5, 2, 5, 15, 14, 6)  # in the order of layered.cu
POINTWISE_BYTES = (41, 56, 55, 70)  # by point format
CLOSING_BYTES = 12
AT_CHANNEL, CHANNEL_BITS = 15, 0x30  # in a record of formats 6 to 10
JOINING_THREADS = 256


class Streams(NamedTuple):
    """Runs of bytes in an array on the GPU, with a row for each chunk."""

    array: Array
    places: np.ndarray
    sizes: np.ndarray


def encode_layers(session: Session, rows: Array, tags: Array, starts: np.ndarray) -> NewLayers:
    width = rows.dtype.itemsize * rows.shape[1]
    layers, first_rows = _encode_bytes(session, rows, width, width, tags, starts)
    return NewLayers(first_rows, layers.sizes, _joined(session, [layers]))


def encode_chunks(
    session: GpuSession, records: Array, point_format: int, starts: np.ndarray
) -> tuple[list[int], Array]:
    """Each chunk's size, and the chunks end to end."""
    length, base, counts = records.shape[1], BASE_LENGTHS[point_format], np.diff(starts)
    parts = [Streams(records, starts[:-1, None] * length, np.full((len(counts), 1), length))]
    if point_format < FIRST_LAYERED_FORMAT:
        worst = [POINTWISE_BYTES[point_format] + SYMBOL_BYTES * (length - base)]
        parts.append(_encode_fields(session, records, point_format, starts, worst))
    else:
        worst = list(LAYER_BYTES[: laz.BASE_LAYERS[point_format]])
        layers = [_encode_fields(session, records, point_format, starts, worst)]
        if length > base:
            tags = records[:, AT_CHANNEL] & np.uint8(CHANNEL_BITS)  # a tag has the channel in the same bits
            layers.append(_encode_bytes(session, records[:, base:], length, length - base, tags, starts)[0])
        heads = np.column_stack([counts, *(part.sizes for part in layers)]).astype("<u4")
        head_sizes = np.full((len(heads), 1), heads[0].nbytes)
        parts += [Streams(session.upload(heads), np.cumsum(head_sizes, axis=0) - head_sizes, head_sizes), *layers]
    return np.hstack([part.sizes for part in parts]).sum(axis=1).tolist(), _joined(session, parts)


def encode_classes(session: GpuSession, class_bytes: Array, starts: np.ndarray) -> list[ClassLayer]:
    records = class_layer.as_bytes(class_bytes)
    worst = [0] * class_layer.LAYER + [LAYER_BYTES[class_layer.LAYER], 0]
    room, places, sizes = _encode_fields(session, records, class_layer.POINT_FORMAT, starts, worst, whole=False)
    layers = Streams(room, places[:, [class_layer.LAYER]], sizes[:, [class_layer.LAYER]])
    firsts = class_layer.as_bytes(session.to_host(class_bytes[session.upload(starts[:-1])]))[:, class_layer.CLASS_BYTE]
    data = np.split(session.to_host(_joined(session, [layers])), np.cumsum(layers.sizes)[:-1])
    return [ClassLayer(int(first), layer.data) for first, layer in zip(firsts, data, strict=True)]


def _make_room(starts: np.ndarray, worst: list[int]) -> tuple[Array, np.ndarray]:
    """An array for each chunk's streams, given the most bytes that a point adds to each, and their places in it."""
    rooms = (np.diff(starts)[:, None] * worst + CLOSING_BYTES) // 4 * 4
    return cp.empty(rooms.sum(), np.uint8), np.cumsum(rooms).reshape(rooms.shape) - rooms


def _encode_fields(
    session: GpuSession, records: Array, point_format: int, starts: np.ndarray, worst: list[int], whole: bool = True
) -> Streams:
    room, places = _make_room(starts, worst)
    table = np.zeros(len(places), CHUNK)
    table["offset"], table["row"], table["count"] = places[:, 0], starts[:-1], np.diff(starts)
    table["start"][:, : len(worst)] = places - places[:, :1]
    kernel = ChunkKernel(point_format, records.shape[1], encoding=True, whole=whole)
    table = kernel.run(session, room, table, model_room(len(records)), records)
    return Streams(room, places, table["size"][:, : len(worst)])


def _encode_bytes(
    session: Session, rows: Array, stride: int, width: int, tags: Array, starts: np.ndarray
) -> tuple[Streams, np.ndarray]:
    """A layer for each of the first `width` bytes of rows that lie `stride` bytes apart, and each chunk's first row."""
    room, places = _make_room(starts, [SYMBOL_BYTES] * width)
    blocks, kernel = len(places) * -(-width // WARP), Kernel("encode", "encode")
    work = session.upload(np.column_stack([starts, np.append(places[:, 0], len(room))]))
    tables, layers = cp.empty(blocks * 3 * BYTE_TABLE_WORDS, np.uint32), cp.empty((*places.shape, 2), np.uint32)
    with session.stage("encode"):
        kernel(blocks * WARP, rows, stride, width, tags, work, tables, room, layers, block=WARP)
    found = session.to_host(layers)
    return Streams(room, places, found[..., 0]), found[..., 1].astype(np.uint8)


def _joined(session: Session, parts: list[Streams]) -> Array:
    """Chunk by chunk, the runs of each part in turn."""
    addresses = np.hstack([part.array.data.ptr + part.places for part in parts])
    offsets = np.concatenate([[0], np.cumsum(np.hstack([part.sizes for part in parts]), dtype=np.int64)])
    joined, kernel = cp.empty(offsets[-1], np.uint8), Kernel("records", "join_runs")
    work = session.upload(np.concatenate([addresses.ravel(), offsets]))
    with session.stage("encode"):
        kernel(addresses.size * JOINING_THREADS, work, work[addresses.size :], joined, block=JOINING_THREADS)
    return joined
