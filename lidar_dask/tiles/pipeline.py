"""The three things done to a tile: locate it, cut strips for its neighbours' halos, and enrich it."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ..compute.executor import Executor
from ..compute.memory import Workload, cutting_bytes, decoding_demand
from ..compute.steps import run_steps
from ..engines.base import Points, Session
from ..formats.crs.decision import Placement
from ..machine.metrics import Meter
from ..storage import store_for
from .footprints import Footprint
from .halo import Halo
from .location import Location, find_location
from .output import Cloud, CloudOutput, Output, Piece
from .reader import InputTile
from .records import RecordReader
from .stages import Batch, ComputeFeatures, CountTags, CountUndefined, Sink, Stage
from .strips import Cut, Strip, cut_from_border, locate_and_cut
from .task import TileResult, TileTask

CELLS_ON_THE_MAP = (
    "The ground filter and the windows of raster features count metres on the map, which this projection stretches. "
    "For metres on the ground, reproject the tiles."
)


class FeatureSource(NamedTuple):
    """Where a tile's features come from."""

    stage: Stage | None  # gives each batch its values and tags. A tile without points has none
    footprint: Footprint
    halo_points: int
    has_copies: bool
    part_counts: Sequence[list[dict[Any, Any]]] = ()  # if parts have run the later stages: each part's counts, by stage


def enrich(executor: Executor, meter: Meter, task: TileTask, strips: Sequence[Strip]) -> TileResult:
    """The path of a tile: read, add the halo, index, and then run the stages over batches, and write to a sink."""
    digest = task.location.digest if task.location else None
    tile = InputTile.read(executor, meter, task.path, digest).ready_to_copy(executor, meter)
    halo = Halo(tile, strips)
    output = task.output_of(tile, task.format)
    if isinstance(output, CloudOutput):
        return _enrich_whole(executor, meter, task, halo, output)
    wide = halo.wide or executor.is_wide(halo.metric(Placement()))
    count = len(tile) + len(halo)
    workload = Workload(
        tile.recipe, count, wide, output.row_bytes, tile.source, codes_records=output.codes_records, metres=task.metres
    )

    def index(session: Session, folder: str) -> FeatureSource:
        if not len(tile):
            return FeatureSource(None, [], len(halo), False)
        holder = executor.holder(session, workload)
        points, footprint = _with_halo(session, holder, task, tile, halo)
        metric = halo.metric(tile.placement(footprint))
        search = executor.index(session, workload, points, halo.frame, metric, len(tile), spill_folder=folder)
        return FeatureSource(ComputeFeatures(session, search, points), footprint, len(halo), halo.has_copies)

    return write_output(executor, meter, task, output, workload, index)


def _with_halo(
    session: Session, holder: Session, task: TileTask, tile: InputTile, halo: Halo
) -> tuple[Points, Footprint]:
    points = tile.decode(session, holder)
    footprint = (task.location or find_location(holder, tile, lambda: [(tile.all_chunks, points)])).footprint
    return halo.add_to(holder, points, footprint), footprint


def _enrich_whole(executor: Executor, meter: Meter, task: TileTask, halo: Halo, output: CloudOutput) -> TileResult:
    """The path of a tile whose output is not made of its rows: run the steps, and hand the cloud to the product."""
    tile = output.tile
    workload = Workload(tile.recipe, len(tile) + len(halo), halo.wide, source=tile.source, metres=task.metres)

    def compute(session: Session) -> tuple[list[Piece], Footprint]:
        holder = executor.holder(session, workload)
        points, footprint = _with_halo(session, holder, task, tile, halo)
        columns = run_steps(holder, points, halo.frame, len(tile), tile.recipe)
        cloud = Cloud(holder, points, len(tile), halo.frame, columns, footprint, task.neighbour_boxes)
        return output.compute(session, cloud), footprint

    pieces, footprint = executor.run(compute, meter, workload.demand()) if len(tile) else ([], [])
    return write_files(
        executor, meter, task, output, pieces, FeatureSource(None, footprint, len(halo), halo.has_copies)
    )


def write_files(
    executor: Executor,
    meter: Meter,
    task: TileTask,
    output: CloudOutput,
    pieces: Iterable[Piece],
    source: FeatureSource,
) -> TileResult:
    tile, size = output.tile, 0
    provenance = task.provenance(tile, source.footprint, executor.engine.name, source.has_copies)
    for path, data in output.files(pieces, task.output, provenance, meter):
        with meter.stage("write"), store_for(path).create(path, task.job) as file:
            size += file.write(0, [data])
    meter.notes += [*tile.notes, *tile.placement(source.footprint).notes]
    digest = None if task.location else tile.source.digest
    return TileResult(source.halo_points, size, tile.codec.name, "host", source.footprint, digest=digest)


def write_output(
    executor: Executor,
    meter: Meter,
    task: TileTask,
    output: Output,
    workload: Workload,
    features_of: Callable[[Session, str], FeatureSource],
) -> TileResult:
    """`features_of` is also given a folder for temporary files."""
    tile = output.tile

    def compute(session: Session) -> TileResult:
        reader = RecordReader(session, tile, output.fields_read)
        first, footprint, halo_points, has_copies, part_counts = features_of(session, file.folder)
        stages = stages_after_features(session, output, footprint)
        for stage, *counts in zip(stages, *part_counts, strict=True) if part_counts else ():
            stage.counts = {key: sum(part[key] for part in counts) for key in stage.counts}
        running = [first, *([] if part_counts else stages)] if first else []
        provenance = task.provenance(tile, footprint, executor.engine.name, has_copies)
        file.clear()  # of an attempt that ran out of memory
        with output.sink(session, reader, file, provenance) as sink:
            for rows in sink.batches(workload.release_sorting_memory(session)):
                _run_batch(session, Batch(rows), running, sink)
        placement = tile.placement(footprint)
        meter.notes += [*tile.notes, *placement.notes, *output.notes()]
        meter.notes += [CELLS_ON_THE_MAP] if placement.is_scaled and tile.recipe.uses_rasters else []
        meter.notes += [note for stage in stages for note in stage.notes()]
        codecs = tile.codec.name, output.encoder(executor.engine.name)
        figures = {name: value for stage in stages for name, value in stage.figures().items()}
        digest = None if task.location else tile.source.digest
        return TileResult(halo_points, file.size(), *codecs, footprint, digest=digest, **figures)

    with store_for(task.output).create(task.output, task.job) as file:
        result = executor.run(compute, meter, workload.demand())
        flushing = time.time()
    meter.spans.append(("write", flushing, time.time()))
    return result


def stages_after_features(session: Session, output: Output, footprint: Footprint) -> list[Stage]:
    recipe = output.tile.recipe
    tags = CountTags(session, recipe)
    return [tags, CountUndefined(session, recipe, tags), *output.stages(session, footprint)] if footprint else [tags]


def _run_batch(session: Session, batch: Batch, stages: list[Stage], sink: Sink) -> None:
    with session.turn():
        for stage in stages:
            stage.apply(batch)
        write = sink.encode(batch)
    write()
    session.meter.batches += 1


def locate(executor: Executor, meter: Meter, path: str, known: Location | None) -> Location:
    """Decodes nothing if the file is still the one that was `known`, and reads nothing if its stamp shows that."""
    if known is not None and known.stamp:
        with store_for(path).open(path) as file:
            if file.stamp == known.stamp:
                return known
    with InputTile.opened(executor, meter, path, None, "") as tile:
        if known is not None and known.digest == tile.source.digest:
            return replace(known, stamp=tile.stamp)
        return executor.run(
            lambda session: find_location(session, tile, partial(tile.decode_in_parts, session, xy_only=True)),
            meter,
            decoding_demand(tile.source),
        )


def cut_strips(
    executor: Executor, meter: Meter, path: str, location: Location, neighbours: dict[int, Footprint], cache: bool
) -> Cut:
    """The tile's part of each neighbour's halo, and its true location if the given one is only claimed.

    `cache` says that the tile is to be enriched soon, so the engine may hold on to its decoded points.
    """
    with InputTile.opened(executor, meter, path, location.digest or None, location.stamp) as tile:
        cache = cache and tile.source.is_in_memory

        def cut(session: Session) -> Cut:
            if location.digest and not (cache and session.can_cache(len(tile))):
                return cut_from_border(session, tile, location, neighbours)
            return locate_and_cut(session, tile, location.footprint, neighbours, cache)

        return executor.run(cut, meter, decoding_demand(tile.source, cutting_bytes(tile.recipe)))
