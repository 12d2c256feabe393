"""The codec that runs on the GPU, for LAZ of point formats 6 to 10."""

import cupy as cp
import numpy as np

from ...errors import damaged
from ...formats.source import Source
from ...machine import host
from ...spec.recipe import CHANNEL_SHIFT, Recipe
from ..base import Array, Codec, Points, Session
from .kernels import WARP, Kernel
from .session import GpuSession

OVERRAN, ARENA_FULL = 1, 2
UNIT_BYTES = 256
# Room for one chunk's models: enough for real surveys, then for every model that the format defines.
ARENA_UNITS = (768, 5888)
READ_AHEAD = 16
TABLE_WORDS = 256 * WARP


class GpuCodec(Codec):
    name = "gpu"

    def supports(self, source: Source) -> bool:
        return source.laszip is not None and source.laszip.is_layered

    def decode(self, session: Session, source: Source, chunks: slice, recipe: Recipe, xy_only: bool = False) -> Points:
        assert isinstance(session, GpuSession)
        layers = source.layers
        first, end = int(source.chunks.offsets[chunks.start]), int(source.chunks.offsets[chunks.stop])
        counts = source.chunks.counts[chunks]
        wanted = np.array(
            [True, not xy_only, recipe.uses_classes and not xy_only, recipe.ignore_withheld and not xy_only]
        )
        sizes = layers.sizes[chunks, :4].astype(np.int64)
        starts = layers.starts[chunks, None] - first + np.cumsum(sizes, axis=1) - sizes
        table = np.column_stack(
            [source.chunks.offsets[chunks] - first, np.cumsum(counts) - counts, counts, starts, sizes * wanted]
        )
        numbers = chunks.start + np.argsort(-counts, kind="stable")  # the longest first, since it sets the time
        table = table[numbers - chunks.start]

        data = session.transfers.upload(source.data[first:end], spare=READ_AHEAD)
        class_tags = session.upload(recipe.class_tags())
        points = Points(cp.empty((counts.sum(), 3), np.int32), cp.empty(counts.sum(), np.uint8))
        kernel = Kernel("decode", "decode")
        for units in ARENA_UNITS:
            at_once = min(len(table), max(1, session.memory // 4 // (units * UNIT_BYTES)))
            arenas = cp.empty(at_once * units * UNIT_BYTES, np.uint8)
            work, statuses = session.upload(table), cp.empty(len(table), np.int32)
            with session.stage("decode"):
                for group in host.slices(len(table), at_once):
                    arguments = arenas, units, class_tags, bool(wanted[3]), points.xyz, points.tags, statuses[group]
                    kernel((group.stop - group.start) * WARP, data, work[group], *arguments, block=WARP)
            outcome = session.to_host(statuses)
            del arenas
            if (outcome == OVERRAN).any():
                raise damaged(f"Chunk {numbers[outcome == OVERRAN].min() + 1} ends before its points do")
            table, numbers = table[outcome == ARENA_FULL], numbers[outcome == ARENA_FULL]
            if not len(table):
                return points
        raise AssertionError("The largest arena holds every model.")

    def encode_layers(self, session: Session, rows: Array, tags: Array, starts: np.ndarray) -> tuple[np.ndarray, Array]:
        chunks, width = len(starts) - 1, 4 * rows.shape[1]
        blocks = chunks * -(-width // WARP)
        on_device = session.upload(starts.astype(np.int64))
        layers = cp.empty((int(starts[-1]) + 8 * chunks) // 2 * width, np.uint32)  # see layer_offset in encode.cu
        other_channels = int(session.to_host(tags.max().reshape(1))[0]) >> CHANNEL_SHIFT
        tables = cp.empty(blocks * 3 * TABLE_WORDS, np.uint32) if other_channels else None
        sizes = cp.empty((chunks, width), np.uint32)
        encode_bytes, pack_layers = Kernel("encode", "encode"), Kernel("encode", "pack_layers")
        with session.stage("encode"):
            encode_bytes(blocks * WARP, rows, width, tags, on_device, tables, layers, sizes, block=WARP)
        found = session.to_host(sizes)
        offsets = np.concatenate([[0], np.cumsum(found, dtype=np.int64)])
        packed, targets = cp.empty(offsets[-1], np.uint8), session.upload(offsets)
        with session.stage("encode"):
            pack_layers(found.size * 256, layers, on_device, width, targets, packed)
        return found, packed
