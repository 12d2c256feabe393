"""The codec that runs on the host. It reads every file, for either engine."""

from collections.abc import Sequence

import numpy as np

from ..formats import class_layer
from ..formats.records import Field, check_count, compress_chunk, read_points, read_records, with_records
from ..formats.source import Source
from ..machine import host
from ..spec.recipe import Recipe
from ..spec.steps import CLASS_BYTES
from .base import Array, Codec, NewLayers, Points, RecordCodec, Session

PACKED_ROWS = 1 << 14  # for a thread at a time, so that they stay in its cache


class HostRecords(RecordCodec):
    name = "host"

    def read(
        self, session: Session, source: Source, chunks: slice, fields: Sequence[Field] | None = None
    ) -> np.ndarray:
        with session.meter.stage("decode"):
            return read_records(source, chunks)

    def pack(self, session: Session, records: np.ndarray, kept: np.ndarray, features: Array) -> np.ndarray:
        runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
        parts = [*(records[:, run[0] : run[-1] + 1] for run in runs), session.to_host(features).view(np.uint8)]
        packed = np.empty((len(records), sum(part.shape[1] for part in parts)), np.uint8)

        def pack(rows: slice) -> None:
            at = 0
            for part in parts:
                width = part.shape[1]
                packed[rows, at : at + width].view(f"V{width}")[:] = part[rows].view(f"V{width}")
                at += width

        with session.meter.stage("encode"):
            host.parallel(pack, host.slices(len(records), PACKED_ROWS))
        return packed

    def compress(
        self, session: Session, records: np.ndarray, point_format: int, starts: np.ndarray
    ) -> tuple[list[int], np.ndarray]:
        with session.meter.stage("encode"):
            chunks = host.parallel(lambda part: compress_chunk(part, point_format), np.split(records, starts[1:-1]))
            return list(map(len, chunks)), np.concatenate(chunks)

    def class_layers(self, session: Session, class_bytes: Array, starts: np.ndarray) -> list[class_layer.ClassLayer]:
        blank = class_layer.blank_records(session.to_host(class_bytes), np)
        return class_layer.class_layers(*self.compress(session, blank, class_layer.POINT_FORMAT, starts))

    def columns(
        self, session: Session, records: np.ndarray, fields: Sequence[Field], features: Array
    ) -> list[np.ndarray]:
        values = session.to_host(features)
        with session.meter.stage("encode"):
            own = host.parallel(lambda field: field.values(records), fields)
            return own + host.parallel(np.ascontiguousarray, values.T)


class HostCodec(Codec):
    name = "host"

    def supports(self, source: Source) -> bool:
        return True

    def decode(self, session: Session, source: Source, chunks: slice, recipe: Recipe, xy_only: bool = False) -> Points:
        with session.meter.stage("decode"):
            xyz, tags, class_bytes = read_points(source, chunks, recipe, xy_only)
        return Points(xyz, tags, {} if class_bytes is None else {CLASS_BYTES: class_bytes}).each(session.upload)

    def ready_to_copy(self, source: Source, room: int) -> Source:
        check_count(source)
        return with_records(source, room)

    def record_codec(self, source: Source) -> RecordCodec:
        return HostRecords()

    def encode_layers(self, session: Session, rows: Array, tags: Array, starts: np.ndarray) -> NewLayers:
        from .layer_encoder import encode_layers  # numba is slow to import, and the GPU engine has its own encoder

        with session.meter.stage("encode"):
            rows = session.to_host(rows)
            sizes, layers = encode_layers(rows, session.to_host(tags), starts)
        return NewLayers(rows[starts[:-1]].view(np.uint8), sizes, session.upload(layers))
