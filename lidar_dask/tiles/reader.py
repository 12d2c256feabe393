"""An input tile that a worker has open, and its points."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from ..compute import memory
from ..compute.executor import Executor
from ..engines.base import Codec, Points, Session
from ..formats import copc
from ..formats.crs import Crs, read_crs
from ..formats.crs.decision import Placement
from ..formats.source import Source, read_head, read_source
from ..formats.streamed import is_huge, stream_source
from ..machine.metrics import Meter
from ..spec.grid import Frame
from ..spec.recipe import Recipe
from ..spec.steps import CLASS_BYTES
from ..storage import store_for
from .fields import carried_values, from_class_bytes
from .footprints import Footprint, main_box

OUTSIDE = "Points lie outside the header's bounds: the header is wrong, which is harmless, or the file is damaged."


@dataclass(frozen=True)
class InputTile:
    source: Source
    crs: Crs
    codec: Codec
    recipe: Recipe
    most_rows: int  # to decode at once, if it need not be decoded whole
    stamp: str = ""  # of the file before it was read, if it was `opened`

    @classmethod
    def read(cls, executor: Executor, meter: Meter, path: str, digest: str | None) -> "InputTile":
        """The file must have the `digest`, if one is given."""
        with meter.stage("read"):
            source = read_source(path, digest)
        return cls._of(executor, source, max(source.header.count, 1))

    @classmethod
    @contextmanager
    def opened(
        cls, executor: Executor, meter: Meter, path: str, digest: str | None, stamp: str
    ) -> Iterator["InputTile"]:
        """As `read`, but a huge file is streamed. `stamp` is the one that it had when its digest was found."""
        with store_for(path).open(path) as file:
            if is_huge(read_head(file), executor.settings.huge_points):
                with meter.stage("read"):
                    source = stream_source(file, digest, stamp)
                on_gpu = executor.engine.codec_for(source).name == "gpu"
                most_rows = memory.streamed_rows(source, executor.settings.part_points, on_gpu)
                yield replace(cls._of(executor, source, most_rows), stamp=file.stamp)
                return
            present = file.stamp
        yield replace(cls.read(executor, meter, path, digest), stamp=present)

    @classmethod
    def _of(cls, executor: Executor, source: Source, most_rows: int) -> "InputTile":
        crs = read_crs(source.header, executor.recipe.units)
        return cls(source, crs, executor.engine.codec_for(source), executor.recipe, most_rows)

    def ready_to_copy(self, executor: Executor, meter: Meter) -> "InputTile":
        """The tile, checked for points that its header does not count, and with its records cached if that pays."""
        room = memory.host_share(executor.settings.tiles_in_flight) if self.source.is_in_memory else 0
        with meter.stage("decode"):
            return replace(self, source=self.codec.ready_to_copy(self.source, room))

    def __len__(self) -> int:
        return self.source.header.count

    @property
    def frame(self) -> Frame:
        return Frame.of(self.source.header.scale, self.source.header.offset, self.crs.unit)

    @property
    def all_chunks(self) -> slice:
        return slice(0, len(self.source.chunks))

    @property
    def points_key(self) -> tuple[str, bytes, tuple[str, ...]]:
        """All that its decoded points depend on, for `Session.cache`."""
        return self.source.digest, self.recipe.tag_table().tobytes(), self.recipe.carried_fields

    @property
    def notes(self) -> list[str]:
        header = self.source.header
        return [*header.notes, *self.crs.notes, *copc.notes(header, self.source.hierarchy)]

    def placement(self, footprint: Footprint) -> Placement:
        """Raises TileError if features cannot be computed where the tile lies."""
        placement = self.crs.at(main_box(footprint) if footprint else None)
        placement.check()
        return placement

    def decode_in_parts(self, session: Session, xy_only: bool = False) -> Iterator[tuple[slice, Points]]:
        """Runs of chunks with their points, in as few parts as the memory allows."""
        row_bytes = 0 if xy_only else memory.carrying_bytes(self.recipe, self.source)
        rows = min(self.most_rows, memory.decoding_rows(session, self.source, row_bytes))
        for part in self.source.chunks.batches(rows):
            yield part, self._decoded(session, part, xy_only)

    def _decoded(self, session: Session, chunks: slice, xy_only: bool = False) -> Points:
        points = self.codec.decode(session, self.source, chunks, self.recipe, xy_only)
        if xy_only:
            return points
        class_bytes, others = points.fields.pop(CLASS_BYTES, None), self.recipe.fields_from_records
        points.fields = carried_values(session, self.codec, self.source, chunks, others) if others else {}
        for name in self.recipe.carried_fields:
            if name not in others:
                points.fields[name] = from_class_bytes(class_bytes, self.source.header, name)
        return points

    def decode_chunks(self, session: Session, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Points]]:
        """The chunks that the mask selects, some at a time: their numbers, and their points."""
        numbers, counts = np.flatnonzero(wanted), self.source.chunks.counts[wanted]
        groups = np.split(numbers, np.flatnonzero(np.diff((np.cumsum(counts) - 1) // self.most_rows)) + 1)
        for group in filter(len, groups):
            with session.meter.stage("read"):
                subset = replace(self, source=self.source.only(np.isin(np.arange(len(wanted)), group)))
            for part, points in subset.decode_in_parts(session):
                yield group[part], points

    def decode(self, session: Session, holder: Session) -> Points:
        """All points, decoded by `session` and held by `holder`: the same session, or else the host's."""
        if holder is session:
            points = session.take_cached(self.points_key)
            if points is None:
                points = self._decoded(session, self.all_chunks)
        else:
            parts = (part for _, part in self.decode_in_parts(session))
            points = Points.joined(np, [part.each(session.to_host) for part in parts])
        self.check_extent(holder, points)
        return points

    def check_extent(self, session: Session, points: Points) -> None:
        extent = session.inspect(points.xyz)
        header = self.source.header
        self.crs.check_not_geocentric(extent.high * header.scale + header.offset)
        if not header.holds(extent.low, extent.high):
            session.meter.notes.append(OUTSIDE)
