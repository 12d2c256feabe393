"""An input tile in a worker's memory, and its points."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..compute import memory
from ..compute.executor import Executor
from ..engines.base import Codec, Points, Session
from ..formats import copc
from ..formats.crs import Crs, read_crs
from ..formats.crs.decision import Placement
from ..formats.source import Source, read_source
from ..machine.metrics import Meter
from ..spec.grid import Frame
from ..spec.recipe import Recipe
from .footprints import Footprint, main_box

OUTSIDE = "Points lie outside the header's bounds: the header is wrong, which is harmless, or the file is damaged."


@dataclass(frozen=True)
class InputTile:
    source: Source
    crs: Crs
    codec: Codec
    recipe: Recipe

    @classmethod
    def read(cls, executor: Executor, meter: Meter, path: str, digest: str | None) -> "InputTile":
        """The file must have the `digest`, if one is given."""
        with meter.stage("read"):
            source = read_source(path, digest)
        crs = read_crs(source.header, executor.recipe.units)
        return cls(source, crs, executor.engine.codec_for(source), executor.recipe)

    def ready_to_copy(self, executor: Executor, meter: Meter) -> "InputTile":
        """The tile, checked for points that its header does not count, and with its records kept if that pays."""
        room = memory.host_share(executor.settings.tiles_in_flight)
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
    def notes(self) -> list[str]:
        header = self.source.header
        return [*header.notes, *self.crs.notes, *copc.notes(header, self.source.hierarchy)]

    def placement(self, footprint: Footprint) -> Placement:
        """Raises TileError if features cannot be computed where the tile lies."""
        placement = self.crs.at(main_box(footprint) if footprint else None)
        placement.check()
        return placement

    def decode_in_parts(self, session: Session, xy_only: bool = False) -> Iterator[tuple[slice, Points]]:
        """Runs of chunks with their points, in as few parts as memory allows."""
        for part in self.source.chunks.batches(memory.decoding_rows(session, self.source)):
            yield part, self.codec.decode(session, self.source, part, self.recipe, xy_only)

    def decode(self, session: Session, holder: Session) -> Points:
        """All points, decoded by `session` and held by `holder`: the same session, or else the host's."""
        if holder is session:
            points = self.codec.decode(session, self.source, self.all_chunks, self.recipe)
        else:
            parts = (part for _, part in self.decode_in_parts(session))
            points = Points.joined(np, [Points(session.to_host(p.xyz), session.to_host(p.tags)) for p in parts])
        extent = holder.inspect(points.xyz)
        header = self.source.header
        self.crs.check_not_geocentric(extent.high * header.scale + header.offset)
        if not header.holds(extent.low, extent.high):
            session.meter.notes.append(OUTSIDE)
        return points
