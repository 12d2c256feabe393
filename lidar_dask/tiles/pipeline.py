"""The three things done to a tile: locate it, cut strips for its neighbours' halos, and enrich it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..compute.executor import Executor
from ..compute.memory import Workload, decoding_demand
from ..engines.base import Array, Session
from ..formats.crs.decision import Placement
from ..machine.metrics import Meter
from ..spec.purposes import Classifying
from ..storage import store_for
from .classify import Classify
from .footprints import Footprint, area
from .halo import Halo
from .location import Location, find_location
from .output import Output
from .reader import InputTile
from .records import RecordReader
from .stages import Batch, ComputeFeatures, CountUndefined, Sink, Stage, count_suspect_points
from .strips import Strip, select_strips
from .task import TileResult, TileTask

CELLS_ON_THE_MAP = (
    "The ground filter and the windows of raster features count metres on the map, which this projection stretches. "
    "For metres on the ground, reproject the tiles."
)


def enrich(executor: Executor, meter: Meter, task: TileTask, strips: Sequence[Strip]) -> TileResult:
    """The path of a tile: read, add the halo, index, run the stages over batches, and write to a sink."""
    digest = task.location.digest if task.location else None
    tile = InputTile.read(executor, meter, task.path, digest).ready_to_copy(executor, meter)
    halo = Halo(tile, strips)
    output = Output(tile, task.format, executor.settings)
    wide = halo.wide or executor.is_wide(halo.metric(Placement()))
    workload = Workload(tile.recipe, len(tile) + len(halo), wide, output.row_bytes, tile.source)

    def index(session: Session, reader: RecordReader) -> tuple[Footprint, Array, list[Stage]]:
        holder = executor.holder(session, workload)
        points = tile.decode(session, holder)
        footprint = (task.location or find_location(holder, tile, lambda: [(tile.all_chunks, points)])).footprint
        points, metric = halo.add_to(holder, points, footprint), halo.metric(tile.placement(footprint))
        search = executor.index(session, workload, points, halo.frame, metric, len(tile), spill_folder=file.folder)
        tags = points.tags[: len(tile)]
        stages = [ComputeFeatures(search), CountUndefined(session, tile.recipe, tags)]
        if isinstance(executor.settings.purpose, Classifying):
            stages.append(Classify(session, executor.settings, reader, len(tile) / area(footprint)))
        return footprint, tags, stages

    def compute(session: Session) -> TileResult:
        reader = RecordReader(session, tile)
        footprint, tags, stages = index(session, reader) if len(tile) else ([], np.empty(0, np.uint8), [])
        provenance = task.provenance(tile, footprint, executor.engine.name, halo.has_copies)
        with output.sink(session, reader, file, provenance) as sink:
            for rows in sink.batches(workload.batch_rows(session)):
                records = reader.read(rows) if executor.settings.purpose else None
                _run_batch(session, Batch(rows, tags[rows], records), stages, sink)
        placement = tile.placement(footprint)
        meter.notes += [*tile.notes, *placement.notes, *output.schema.notes]
        meter.notes += [CELLS_ON_THE_MAP] if placement.is_scaled and tile.recipe.uses_rasters else []
        meter.notes += [note for stage in stages for note in stage.notes()]
        codecs = tile.codec.name, output.encoder(executor.engine.name)
        figures = {name: value for stage in stages for name, value in stage.figures().items()}
        suspects = count_suspect_points(tile.recipe, tags)
        return TileResult(len(halo), file.size(), *codecs, footprint, *suspects, **figures)

    with store_for(task.output).create(task.output, task.job) as file:
        result = executor.run(compute, meter, workload.demand())
        flushing = time.time()
    meter.spans.append(("write", flushing, time.time()))
    return result


def _run_batch(session: Session, batch: Batch, stages: list[Stage], sink: Sink) -> None:
    with session.turn():
        for stage in stages:
            stage.apply(batch)
        write = sink.encode(batch)
    write()
    session.meter.batches += 1


def locate(executor: Executor, meter: Meter, path: str, known: Location | None) -> Location:
    """Decodes nothing if the file is still the one that was `known`, and reads nothing if its stamp shows that."""
    with store_for(path).open(path) as file:
        stamp = file.stamp
    if known is not None and stamp and stamp == known.stamp:
        return known
    tile = InputTile.read(executor, meter, path, None)
    if known is None or known.digest != tile.source.digest:
        known = executor.run(
            lambda session: find_location(session, tile, partial(tile.decode_in_parts, session, xy_only=True)),
            meter,
            decoding_demand(tile.source),
        )
    return replace(known, stamp=stamp)


def cut_strips(
    executor: Executor, meter: Meter, path: str, location: Location, neighbours: dict[int, Footprint]
) -> dict[int, Strip]:
    """The tile's part of each neighbour's halo."""
    tile = InputTile.read(executor, meter, path, location.digest)
    return executor.run(
        lambda session: select_strips(session, tile, location, neighbours), meter, decoding_demand(tile.source)
    )
