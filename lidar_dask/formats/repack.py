"""Writes whole records, plain or compressed on the host, where layers cannot be spliced in."""

import numpy as np

from ..machine import host
from ..machine.metrics import Meter
from . import laz
from .container import Container
from .extra_bytes import Schema
from .records import compress, points_per_call


class Repacker:
    def __init__(self, container: Container, point_format: int, schema: Schema, compressed: bool, meter: Meter) -> None:
        self._container, self._format, self._compressed, self._meter = container, point_format, compressed, meter
        self._runs = [(0, schema.base_length)]
        for dimension in schema.kept:
            start = schema.base_length + dimension.start
            joined = self._runs.pop()[0] if self._runs[-1][1] == start else start
            self._runs.append((joined, start + dimension.size))
        self._waiting = np.empty((0, schema.record_length), np.uint8)  # less than a chunk
        self._end, self._count = container.start, 0
        self._sizes: list[int] = []

    def add(self, records: np.ndarray, rows: np.ndarray) -> None:
        with self._meter.stage("encode"):
            packed = np.empty((len(self._waiting) + len(records), self._waiting.shape[1]), np.uint8)
            packed[: len(self._waiting)] = self._waiting
            target, fields = (
                packed[len(self._waiting) :],
                [*(records[:, a:b] for a, b in self._runs), rows.view(np.uint8)],
            )

            def pack(part: slice) -> None:
                at = 0
                for field in fields:
                    width = field.shape[1]
                    target[part, at : at + width].view(f"V{width}")[:] = field[part].view(f"V{width}")
                    at += width

            host.parallel(pack, host.slices(len(records), 1 << 14))
        ready = len(packed) // laz.CHUNK_POINTS * laz.CHUNK_POINTS if self._compressed else len(packed)
        self._waiting = packed[ready:].copy()
        self._write(packed[:ready])

    def _write(self, packed: np.ndarray) -> None:
        for part in host.slices(len(packed), points_per_call()):
            data = packed[part].reshape(-1).data
            if self._compressed:
                with self._meter.stage("encode"):
                    data, sizes = compress(packed[part], self._format)
                self._sizes += sizes
            with self._meter.stage("write"):
                self._end = self._container.file.write(self._end, [data])
        self._count += len(packed)

    def finish(self) -> None:
        self._write(self._waiting)
        self._container.finish(self._end, laz.fixed_counts(self._count, laz.CHUNK_POINTS).tolist(), self._sizes)
