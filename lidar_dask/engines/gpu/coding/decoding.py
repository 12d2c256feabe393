"""Decodes LAZ chunks on the GPU, to the search's points or to whole records."""

from collections.abc import Sequence

import cupy as cp
import numpy as np

from ....errors import TileError, damaged
from ....formats import laz
from ....formats.header import BASE_LENGTHS
from ....formats.records import SPARE_BYTES, Field
from ....formats.source import Source
from ....machine import host
from ....spec.recipe import Recipe
from ....spec.steps import CLASS_BYTES
from ...base import Array, Points
from ..kernels import WARP, Kernel
from ..session import GpuSession
from .chunks import BYTE_MODEL_UNITS, CHUNK, OVERRAN, UNIT_BYTES, ChunkKernel, model_room

READ_AHEAD = 16
CHANNELS = 4
# By where a field starts in a record of formats 6 to 10. The layers are numbered as in layered.cu.
LAYER_OF_FIELD = {0: 0, 4: 0, 8: 1, 12: 4, 14: 0, 15: 3, 16: 2, 17: 6, 18: 5, 20: 7, 22: 8, 30: 9, 32: 9, 34: 9, 36: 10}
MODEL_SHARE = 4  # while a tile's points are decoded, the models may take one part in this many of the memory


def decode_points(session: GpuSession, source: Source, chunks: slice, recipe: Recipe, xy_only: bool) -> Points:
    count = int(source.chunks.counts[chunks].sum())
    data, header = _upload(session, source, chunks), source.header
    points = Points(cp.empty((count, 3), np.int32), cp.empty(count, np.uint8))
    if with_bytes := recipe.decodes_class_bytes and not xy_only:
        points.fields[CLASS_BYTES] = cp.empty(count, np.uint32)
    arrays = session.upload(recipe.tag_table()), points.xyz, points.tags, points.fields.get(CLASS_BYTES)
    if source.laszip is None:
        unpack = Kernel("records", "unpack_points")
        with session.stage("decode"):
            unpack(count, data, np.int64(count), header.record_length, header.point_format, *arrays)
        return points
    wanted = [
        True,
        *(not xy_only and (uses or with_bytes) for uses in (True, recipe.uses_classes, recipe.uses_withheld)),
    ]
    kernel = ChunkKernel(header.point_format, header.record_length, encoding=False, whole=False)
    table = kernel.run(session, data, _table(source, chunks, wanted), session.memory // MODEL_SHARE, None, arrays)
    _check(source, chunks, table)
    return points


def decode_records(session: GpuSession, source: Source, chunks: slice, fields: Sequence[Field] | None) -> Array:
    count = int(source.chunks.counts[chunks].sum())
    data, header = _upload(session, source, chunks), source.header
    if source.laszip is None:
        return data[: count * header.record_length].reshape(count, header.record_length)
    records = cp.empty((count, header.record_length), np.uint8)
    kernel = ChunkKernel(header.point_format, header.record_length, encoding=False, whole=True)
    wanted = [True] * laz.BASE_LAYERS.get(header.point_format, 1)
    if fields is not None and source.layers:
        needed = {0, *(LAYER_OF_FIELD[field.start] for field in fields)}
        wanted = [layer in needed for layer in range(len(wanted))]
    _check(source, chunks, kernel.run(session, data, _table(source, chunks, wanted), model_room(count), records))
    if source.layers and header.extra_length and fields is None:
        _decode_extra_layers(session, source, chunks, data, records)
    return records


def _upload(session: GpuSession, source: Source, chunks: slice) -> Array:
    first, end = source.chunks.offsets[[chunks.start, chunks.stop]]
    return session.transfers.upload(source.data[first:end], spare=READ_AHEAD)


def _table(source: Source, chunks: slice, wanted: list[bool]) -> np.ndarray:
    """The kernel's work. `wanted` says which of the first layers to decode, if there are layers."""
    offsets, counts = source.chunks.offsets[chunks.start : chunks.stop + 1], source.chunks.counts[chunks]
    table = np.zeros(len(counts), CHUNK)
    table["offset"], table["row"], table["count"] = offsets[:-1] - offsets[0], np.cumsum(counts) - counts, counts
    if source.layers:
        starts, sizes = _layers(source, chunks)
        table["start"][:, : len(wanted)] = starts[:, : len(wanted)] - offsets[:-1, None]
        table["size"][:, : len(wanted)] = sizes[:, : len(wanted)] * wanted
    else:
        table["start"][:, 0] = source.header.record_length
        table["size"][:, 0] = np.diff(offsets) - source.header.record_length
    return table


def _layers(source: Source, chunks: slice) -> tuple[np.ndarray, np.ndarray]:
    """Where each chunk's layers start in the file, and their sizes."""
    sizes = source.layers.sizes[chunks]
    return source.layers.starts[chunks, None] + np.cumsum(sizes, axis=1) - sizes, sizes


def _check(source: Source, chunks: slice, table: np.ndarray) -> None:
    if (overran := table["status"] == OVERRAN).any():
        raise _ends_early(chunks, overran)
    # Chunks without layers do not say how many points they hold, so this also finds a count that is too low.
    if not source.layers and (unread := table["size"][:, 0] > SPARE_BYTES).any():
        first = int(np.argmax(unread))
        raise damaged(f"Chunk {chunks.start + first + 1} goes on after its {table['count'][first]:,} points")


def _ends_early(chunks: slice, overran: np.ndarray) -> TileError:
    return damaged(f"Chunk {chunks.start + np.argmax(overran) + 1} ends before its points do")


def _decode_extra_layers(session: GpuSession, source: Source, chunks: slice, data: Array, records: Array) -> None:
    header, first = source.header, source.chunks.offsets[chunks.start]
    starts, sizes = (part[:, -header.extra_length :] for part in _layers(source, chunks))
    counts = source.chunks.counts[chunks, None]
    byte = np.arange(BASE_LENGTHS[header.point_format], header.record_length)
    first_values, rows = source.chunks.offsets[chunks, None] - first + byte, np.cumsum(counts, axis=0) - counts
    layers = np.stack(np.broadcast_arrays(first_values, starts - first, sizes, rows, counts, byte), axis=-1)
    work, overran = session.upload(layers.reshape(sizes.size, -1)), cp.empty(sizes.size, np.uint8)
    units = CHANNELS * BYTE_MODEL_UNITS
    at_once = min(sizes.size, model_room(len(records)) // (units * UNIT_BYTES))
    arenas, kernel = cp.empty(at_once * units * UNIT_BYTES, np.uint8), Kernel("decode", "decode")
    with session.stage("decode"):
        for group in host.slices(sizes.size, at_once):
            arguments = data, work[group], arenas, units, records, header.record_length, overran[group]
            kernel((group.stop - group.start) * WARP, *arguments, block=WARP)
    if (failed := session.to_host(overran).reshape(sizes.shape).max(axis=1)).any():
        raise _ends_early(chunks, failed)
