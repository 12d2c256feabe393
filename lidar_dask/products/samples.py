"""The product of `train` and `sample`: some points of each class with their features, in a temporary file a tile."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import text
from ..compute import memory
from ..engines.base import Session
from ..formats.header import Header
from ..formats.provenance import PARQUET_KEY, Provenance
from ..machine import host
from ..planning.product import About, Product
from ..planning.tile import PlannedTile
from ..spec.classes import CLASS_CODES
from ..spec.tags import IGNORED
from ..storage.atomic import PartialFile
from ..tiles.output import Output
from ..tiles.reader import InputTile
from ..tiles.records import RecordReader
from ..tiles.stages import Batch, Sink
from .point_formats import check_has_fields

LOT = "lot"  # a column of random numbers: the points with the lowest are chosen
FORMAT = "samples"
USUAL_CLASSES = 10  # in a tile


@dataclass(frozen=True)
class Sampling(Product):
    """Its last step, which reads the files, is `learning`'s."""

    fields: tuple[str, ...]  # of the tiles, which the samples carry beside the features
    seed: int
    per_class: int  # over all tiles
    tiles: int = 1
    command = "train"
    suffixes = (f".{FORMAT}",)
    can_resume = False

    @property
    def per_tile(self) -> int:
        """Of each class. Each tile gives an equal share, so the samples are about as many however many the tiles."""
        return -(-self.per_class // self.tiles)

    def summary(self) -> str:
        samples = text.counted(self.per_tile, "sample")
        return f"{text.counted(len(self.columns), 'column')}; up to {samples} of each class from each tile"

    def about(self) -> About:
        return About(activity="sampling", has_temporary_folder=True)

    def reported_settings(self) -> dict[str, Any]:
        purpose = {"fields": self.fields, "seed": self.seed, "per_class": self.per_tile}
        return super().reported_settings() | {"purpose": purpose}

    def plan_output(self, tile: PlannedTile, header: Header, is_copc: bool) -> str:
        check_has_fields(tile.name, header, self.fields)
        tile.format = FORMAT
        return f"{tile.name}.{FORMAT}"

    def for_tiles(self, tiles: list[PlannedTile]) -> Self:
        return replace(self, tiles=sum(not tile.context for tile in tiles))

    def estimate(self, tile: PlannedTile) -> int:
        row_bytes = tile.record_length + sum(column.dtype.itemsize for column in self.columns)
        return min(tile.points, USUAL_CLASSES * self.per_tile) * row_bytes

    def deciding_values(self) -> dict[str, Any]:
        return {"samples": [self.per_tile, self.seed, *self.fields]}

    def output(self, tile: InputTile, format: str) -> Output:
        return SampleFile(tile, self)


class SampleFile(Output):
    def __init__(self, tile: InputTile, sampling: Sampling) -> None:
        super().__init__(tile)
        self._sampling = sampling

    @property
    def fields_read(self) -> tuple[str, ...]:
        return "x", "y", "z", "classification", "withheld", *self._sampling.fields

    @property
    def row_bytes(self) -> int:
        return memory.sampling_bytes(self.tile.source, len(self._sampling.columns))

    @contextmanager
    def sink(self, session: Session, reader: RecordReader, file: PartialFile, provenance: Provenance) -> Iterator[Sink]:
        yield (samples := SamplingSink(session, self.tile, reader, self._sampling))
        samples.write(file, provenance)


class SamplingSink(Sink):
    """Which points it chooses follows from the seed and the tile's points alone, however they are saved or batched."""

    def __init__(self, session: Session, tile: InputTile, reader: RecordReader, sampling: Sampling) -> None:
        self._session, self._tile, self._reader, self._sampling = session, tile, reader, sampling
        self._random = np.random.default_rng([sampling.seed, len(tile)])
        self._points = np.zeros(CLASS_CODES, np.int64)  # by class
        names = ("x", "y", "z", "classification", *sampling.fields, *(column.name for column in tile.recipe.columns))
        self._chosen = {name: np.empty(0, np.uint8) for name in (LOT, *names)}  # the narrowest type, which any replaces

    def batches(self, most_rows: int) -> list[slice]:
        return host.slices(
            len(self._tile), min(most_rows, memory.host_batch_rows(self._tile.source.header.record_length))
        )

    def encode(self, batch: Batch) -> Callable[[], None]:
        return partial(self._take, batch)

    def _take(self, batch: Batch) -> None:
        session, field = self._session, partial(self._reader.field, self._reader.read(batch.rows))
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
        joined = {name: np.concatenate([old, new[name]]) for name, old in self._chosen.items()}
        best = self._lowest(joined["classification"], joined[LOT])
        self._chosen = {name: values[best] for name, values in joined.items()}

    def _lowest(self, classes: np.ndarray, lots: np.ndarray) -> np.ndarray:
        """The rows with each class's lowest lots, in their order."""
        lowest, most = [np.empty(0, np.int64)], self._sampling.per_tile
        for code in np.flatnonzero(np.bincount(classes)):
            rows = np.flatnonzero(classes == code)
            lowest.append(rows[np.argpartition(lots[rows], most)[:most]] if len(rows) > most else rows)
        return np.sort(np.concatenate(lowest))

    def write(self, file: PartialFile, provenance: Provenance) -> None:
        """Each point's weight is the number of the tile's points that it stands for."""
        columns: dict[str, np.ndarray] = {name: values for name, values in self._chosen.items() if name != LOT}
        classes = columns["classification"]
        columns["weight"] = self._points[classes] / np.bincount(classes)[classes]
        stream = pa.BufferOutputStream()
        pq.write_table(pa.table(columns, metadata={PARQUET_KEY: provenance.text()}), stream)
        file.write(0, [memoryview(stream.getvalue()).cast("B")])
