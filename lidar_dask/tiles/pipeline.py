"""The three things done to a tile: locate it, cut strips for its neighbours' halos, and enrich it."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import pyarrow as pa

from ..compute.executor import Executor
from ..compute.memory import CARVED_BYTES, Workload, cutting_demand, decoding_demand
from ..compute.steps import run_steps
from ..engines.base import Demand, Points, Session
from ..formats.crs.decision import Placement
from ..formats.provenance import Provenance
from ..machine.baton import baton
from ..machine.metrics import Meter
from ..spec.steps import CLASS_BYTES
from ..storage import store_for
from ..storage.atomic import PartialFile
from .footprints import Footprint
from .given import Giver, Tile
from .halo import Halo
from .location import Location, find_location
from .margin import index_tile
from .output import Cloud, CloudOutput, FunctionOutput, NewValues, Output, Piece
from .reader import InputTile
from .records import RecordReader
from .stages import Batch, ComputeFeatures, CountTags, CountUndefined, Sink, Stage, TakeRows
from .strips import Cut, Strip, cut_from_border, locate_and_cut
from .task import MappedResult, TileResult, TileTask

BOUND_BY_PYTHON = 8_000_000  # points. A GPU does a smaller tile's work sooner than a worker's threads can launch it
FILLING_ROWS = 1_000_000  # a smaller batch does not fill the engine for long, so it needs no turn
CELLS_ON_THE_MAP = (
    "The ground filter and the windows of raster features count metres on the map, which this projection stretches. "
    "For metres on the ground, reproject the tiles."
)
ROWS_IN_BUFFERS = (
    "A point that two buffered tiles hold is each one's own, so rows made from it are in both tables. Drop the "
    "duplicates when you read them."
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
    halo = Halo(tile, strips, task.location, task.halo_footprint)
    output = task.output_of(tile, task.format)
    if isinstance(output, CloudOutput):
        return _enrich_whole(executor, meter, task, halo, output)
    if isinstance(output, FunctionOutput):
        return _map(executor, meter, task, halo, output)
    workload = workload_of(executor, task, tile, halo, output)

    def index(session: Session, folder: str) -> FeatureSource:
        if not len(tile):
            return FeatureSource(None, [], len(halo), False)
        holder = executor.holder(session, workload)
        points, footprint = _with_halo(session, holder, task, tile, halo)
        metric = halo.metric(tile.placement(footprint))
        search = index_tile(executor, session, workload, points, len(tile), halo.frame, metric, footprint, None, folder)
        return FeatureSource(ComputeFeatures(session, search, points), footprint, len(halo), halo.has_copies)

    return write_output(executor, meter, task, output, workload, index)


def workload_of(
    executor: Executor, task: TileTask, tile: InputTile, halo: Halo, output: Output | None = None
) -> Workload:
    wide = halo.wide or executor.is_wide(halo.metric(Placement()))
    workload = Workload(
        tile.recipe, len(tile) + len(halo), wide, source=tile.source, metres=task.metres + 2 * tile.recipe.margin
    )
    return replace(workload, row_bytes=output.row_bytes, codes_records=output.codes_records) if output else workload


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


def _map(executor: Executor, meter: Meter, task: TileTask, halo: Halo, output: FunctionOutput) -> TileResult:
    """The path of a tile through a user's function. New values stay on the engine until they are encoded."""
    tile, path = output.tile, output.destinations(task.output, task.name).points
    workload = workload_of(executor, task, tile, halo, output.point_file({}))

    def compute(session: Session) -> TileResult | tuple[list[pa.Table], FeatureSource]:
        given, whole, footprint = give_tile(executor, session, task, tile, halo, workload, output.reach)
        answer, source = (
            output.call(session, given, len(tile)),
            FeatureSource(None, footprint, len(halo), halo.has_copies),
        )
        del given
        if not isinstance(answer, NewValues):
            return [] if answer is None else [answer], source
        whole.values, whole.classes, points = answer.values, answer.classes, output.point_file(answer.types)
        session.memory -= answer.values.nbytes
        writing, source = workload_of(executor, task, tile, halo, points), source._replace(stage=TakeRows(whole))
        return write_rows(executor, session, task, points, writing, file(), source, [])

    with ExitStack() as flushing:  # which comes once the engine is free
        file = cache(lambda: flushing.enter_context(store_for(path).create(path, task.job)))
        found = (
            executor.run(compute, meter, workload.demand()) if len(tile) else ([], FeatureSource(None, [], 0, False))
        )
    if isinstance(found, TileResult):
        return mapped(task, output, path, found)
    return write_tables(executor, meter, task, output, *found)


def give_tile(
    executor: Executor, session: Session, task: TileTask, tile: InputTile, halo: Halo, workload: Workload, reach: float
) -> tuple[Tile, Batch, Footprint]:
    """What a function is given, what a sink needs of the own points, and where they lie."""
    points, footprint = _with_halo(session, executor.holder(session, workload), task, tile, halo)
    given = Giver(executor, task.name, tile, halo, reach).give(session, workload, points, len(tile), footprint)
    return given, for_sink(session, points, len(tile)), footprint


def for_sink(session: Session, points: Points, own: int) -> Batch:
    class_bytes = session.upload(points.fields[CLASS_BYTES][:own])
    return Batch(slice(0, own), session.upload(points.tags[:own]), {CLASS_BYTES: class_bytes})


def write_tables(
    executor: Executor,
    meter: Meter,
    task: TileTask,
    output: FunctionOutput,
    tables: list[pa.Table],
    source: FeatureSource,
) -> TileResult:
    """With no tables, it writes only the record that the tile is done."""
    destinations = output.destinations(task.output, task.name)
    path = destinations.table if tables else destinations.nothing
    meter.notes += [ROWS_IN_BUFFERS] if tables and output.tile.recipe.buffered else []

    def files(provenance: Provenance) -> list[tuple[str, bytes]]:
        return [(path, output.table_file(tables, provenance) if tables else provenance.text())]

    return mapped(task, output, path, _write_whole(executor, meter, task, output.tile, files, source))


def mapped(task: TileTask, output: FunctionOutput, path: str, result: TileResult) -> MappedResult:
    """Ends the path of a tile whose function's answer is now at `path`."""
    output.remove_replaced([other for other in output.destinations(task.output, task.name) if other != path])
    return MappedResult(**vars(result), output=path)


def write_files(
    executor: Executor,
    meter: Meter,
    task: TileTask,
    output: CloudOutput,
    pieces: Iterable[Piece],
    source: FeatureSource,
) -> TileResult:
    return _write_whole(
        executor, meter, task, output.tile, lambda made: output.files(pieces, task.output, made, meter), source
    )


def _write_whole(
    executor: Executor,
    meter: Meter,
    task: TileTask,
    tile: InputTile,
    files: Callable[[Provenance], Iterable[tuple[str, bytes]]],
    source: FeatureSource,
) -> TileResult:
    size = 0
    provenance = task.provenance(tile, source.footprint, executor.engine.name, source.has_copies)
    for path, data in files(provenance):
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

    least, most = workload.demand()
    for_carving = CARVED_BYTES * _is_bound_by_python(output.tile)

    def compute(session: Session) -> TileResult:
        with session.carving(min(for_carving, session.memory - most)):
            source = features_of(session, file.folder)
            stages = stages_after_features(session, output, source.footprint)
            return write_rows(executor, session, task, output, workload, file, source, stages)

    with store_for(task.output).create(task.output, task.job) as file:
        if output.is_bound_by_writing and len(output.tile) > executor.settings.huge_points:
            file.expect_huge()
        with baton.held(_is_bound_by_python(output.tile)):
            result = executor.run(compute, meter, Demand(least, most + for_carving))
        flushing = time.time()
    meter.spans.append(("write", flushing, time.time()))
    return result


def _is_bound_by_python(tile: InputTile) -> bool:
    return tile.codec.name == "gpu" and len(tile) < BOUND_BY_PYTHON


def write_rows(
    executor: Executor,
    session: Session,
    task: TileTask,
    output: Output,
    workload: Workload,
    file: PartialFile,
    source: FeatureSource,
    stages: list[Stage],
) -> TileResult:
    """Takes each batch from the source, through the stages, to the output's sink."""
    tile, meter, (first, footprint, halo_points, has_copies, part_counts) = output.tile, session.meter, source
    reader = RecordReader(session, tile, output.fields_read)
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


def stages_after_features(session: Session, output: Output, footprint: Footprint) -> list[Stage]:
    recipe = output.tile.recipe
    tags = CountTags(session, recipe)
    return [tags, CountUndefined(session, recipe, tags), *output.stages(session, footprint)] if footprint else [tags]


def _run_batch(session: Session, batch: Batch, stages: list[Stage], sink: Sink) -> None:
    with session.turn() if batch.rows.stop - batch.rows.start >= FILLING_ROWS else nullcontext():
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

        with baton.held(_is_bound_by_python(tile)):
            return executor.run(cut, meter, cutting_demand(tile.source, tile.recipe))
