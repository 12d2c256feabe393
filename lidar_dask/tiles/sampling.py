"""The sink of a training job: it keeps some points of each class, with their features, as a Parquet file."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..compute import memory
from ..engines.base import Session
from ..formats.provenance import PARQUET_KEY, Provenance
from ..machine import host
from ..spec.purposes import CLASS_CODES, Sampling
from ..spec.recipe import IGNORED
from ..storage.atomic import PartialFile
from .reader import InputTile
from .records import RecordReader
from .stages import Batch, Sink

LOT = "lot"  # a column of random numbers: the points with the lowest are kept


class SamplingSink(Sink):
    """Which points it keeps follows from the seed and the tile's points alone, however they are saved or batched."""

    def __init__(self, session: Session, tile: InputTile, reader: RecordReader, sampling: Sampling) -> None:
        self._session, self._tile, self._reader, self._sampling = session, tile, reader, sampling
        self._random = np.random.default_rng([sampling.seed, len(tile)])
        self._points = np.zeros(CLASS_CODES, np.int64)  # by class
        names = ("x", "y", "z", "classification", *sampling.fields, *(column.name for column in tile.recipe.columns))
        self._kept = {name: np.empty(0, np.uint8) for name in (LOT, *names)}  # the narrowest type, which any replaces

    def batches(self, most_rows: int) -> list[slice]:
        return host.slices(
            len(self._tile), min(most_rows, memory.host_batch_rows(self._tile.source.header.record_length))
        )

    def encode(self, batch: Batch) -> Callable[[], None]:
        return partial(self._take, batch)

    def _take(self, batch: Batch) -> None:
        session, field = self._session, partial(self._reader.field, batch.records)
        classes, lots = session.to_host(field("classification")), self._random.random(len(batch.tags))
        usable = np.flatnonzero(session.to_host(field("withheld") | batch.tags & np.uint8(IGNORED)) == 0)
        self._points += np.bincount(classes[usable], minlength=CLASS_CODES)
        rows = usable[self._lowest(classes[usable], lots[usable])]
        if not len(rows):
            return
        on_engine, unit = session.upload(rows), dict(zip("xyz", self._tile.crs.unit, strict=True))
        new = {LOT: lots[rows], "classification": classes[rows]}
        new |= {axis: session.to_host(field(axis)[on_engine]) * metres for axis, metres in unit.items()}
        new |= {name: session.to_host(field(name)[on_engine]) for name in self._sampling.fields}
        features = session.to_host(batch.values[on_engine])
        new |= {column.name: features[:, at] for at, column in enumerate(self._tile.recipe.columns)}
        joined = {name: np.concatenate([old, new[name]]) for name, old in self._kept.items()}
        best = self._lowest(joined["classification"], joined[LOT])
        self._kept = {name: values[best] for name, values in joined.items()}

    def _lowest(self, classes: np.ndarray, lots: np.ndarray) -> np.ndarray:
        """The rows with each class's lowest lots, in their order."""
        chosen, most = [np.empty(0, np.int64)], self._sampling.per_class
        for code in np.flatnonzero(np.bincount(classes)):
            rows = np.flatnonzero(classes == code)
            chosen.append(rows[np.argpartition(lots[rows], most)[:most]] if len(rows) > most else rows)
        return np.sort(np.concatenate(chosen))

    def write(self, file: PartialFile, provenance: Provenance) -> None:
        """Each point's weight is the number of the tile's points that it stands for."""
        columns: dict[str, np.ndarray] = {name: values for name, values in self._kept.items() if name != LOT}
        classes = columns["classification"]
        columns["weight"] = self._points[classes] / np.bincount(classes)[classes]
        stream = pa.BufferOutputStream()
        pq.write_table(pa.table(columns, metadata={PARQUET_KEY: provenance.text()}), stream)
        file.write(0, [memoryview(stream.getvalue()).cast("B")])
