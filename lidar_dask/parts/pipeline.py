"""The two things done to a divided file: compute each part, and write the output from all of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..compute import memory
from ..compute.executor import Executor
from ..compute.memory import Workload
from ..compute.steps import run_steps
from ..engines.base import Points, Session
from ..machine import host
from ..machine.metrics import Meter
from ..storage import store_for
from ..tiles.footprints import Footprint
from ..tiles.given import Giver
from ..tiles.halo import Halo
from ..tiles.margin import index_tile
from ..tiles.output import Cloud, CloudOutput, FunctionError, FunctionOutput, NewValues, Output, Piece
from ..tiles.pipeline import (
    FeatureSource,
    for_sink,
    mapped,
    stages_after_features,
    write_files,
    write_output,
    write_rows,
    write_tables,
)
from ..tiles.reader import InputTile
from ..tiles.stages import Batch, ComputeFeatures
from ..tiles.strips import Strip
from ..tiles.task import TileResult, TileTask
from .gather import Gathered, gather
from .stored import ReadParts, StoredPart, StoredPieces, piece_of, table_of


class Part(NamedTuple):
    box: np.ndarray  # these two as in `Division`
    chunks: np.ndarray
    path: str  # for its features


class PartResult(NamedTuple):
    stored: StoredPart | StoredPieces
    halo_points: int  # from other tiles
    has_copies: bool
    counts: list[dict[Any, Any]] | None = None  # of each stage, if the part has points and they pass through stages
    types: dict[str, str] | None = None  # of the new dimensions, if a user's function has given its points values


def compute_part(executor: Executor, meter: Meter, task: TileTask, part: Part, strips: Sequence[Strip]) -> PartResult:
    """It takes the whole file's strips and ground scale, so its points lie on the grid that the whole file's would."""
    assert task.location is not None
    footprint = task.location.footprint
    with InputTile.opened(executor, meter, task.path, task.location.digest, task.location.stamp) as tile:
        placement = tile.placement(footprint)
        cloud, rows = executor.run(
            lambda session: gather(session, tile, part.box, part.chunks, placement),
            meter,
            memory.decoding_demand(tile.source),
        )
    halo, output = Halo(tile, strips, task.location, task.halo_footprint), task.output_of(tile, task.format)
    if isinstance(output, FunctionOutput):
        return _map_part(executor, meter, task, part, Gathered(cloud, rows), halo, output)
    if isinstance(output, CloudOutput):
        pieces = _compute_pieces(executor, meter, task, part, Gathered(cloud, rows), halo, output)
        with meter.stage("write"):
            return PartResult(StoredPieces.write(part.path, task.job, pieces), len(halo), halo.has_copies)
    stored, metric = StoredPart.of(part.path, rows, len(tile)), halo.metric(placement)
    workload = Workload(tile.recipe, len(cloud) + len(halo), halo.wide or executor.is_wide(metric), output.row_bytes)

    def compute(session: Session) -> list[dict[Any, Any]]:
        holder = executor.holder(session, workload)
        points = _with_halo(holder, cloud, tile, halo, footprint)
        box, folder = _in_metres(part, tile), file.folder
        search = index_tile(executor, session, workload, points, len(rows), halo.frame, metric, footprint, box, folder)
        stages = stages_after_features(session, output, footprint)
        running = [ComputeFeatures(session, search, points), *stages]
        file.write(0, [rows.view(np.uint8).data])
        for batch in map(Batch, host.slices(len(rows), workload.batch_rows(session))):
            with session.turn():
                for stage in running:
                    stage.apply(batch)
            stored.write(session, file, batch)
        session.wait()
        return [{key: session.to_host(count) for key, count in stage.counts.items()} for stage in stages]

    if not len(rows):
        return PartResult(stored, len(halo), halo.has_copies)
    with store_for(part.path).create(part.path, task.job) as file:
        counts = executor.run(compute, meter, workload.demand())
    return PartResult(stored, len(halo), halo.has_copies, counts)


def _with_halo(holder: Session, gathered: Points, tile: InputTile, halo: Halo, footprint: Footprint) -> Points:
    points = gathered.each(holder.upload)
    tile.check_extent(holder, points)
    return halo.add_to(holder, points, footprint)


def _compute_pieces(
    executor: Executor, meter: Meter, task: TileTask, part: Part, gathered: Gathered, halo: Halo, output: CloudOutput
) -> list[Piece]:
    assert task.location is not None
    tile, footprint, own = output.tile, task.location.footprint, len(gathered.rows)
    workload = Workload(tile.recipe, len(gathered.points) + len(halo), halo.wide)
    box = _in_metres(part, tile)

    def compute(session: Session) -> list[Piece]:
        holder = executor.holder(session, workload)
        points = _with_halo(holder, gathered.points, tile, halo, footprint)
        columns = run_steps(holder, points, halo.frame, own, tile.recipe)
        cloud = Cloud(holder, points, own, halo.frame, columns, footprint, task.neighbour_boxes, box)
        return output.compute(session, cloud)

    return executor.run(compute, meter, workload.demand()) if len(gathered.points) else []


def _in_metres(part: Part, tile: InputTile) -> list[float]:
    """Its box, with half a step more, so that the parts meet."""
    corners = (part.box.reshape(2, 2) + np.array([[-0.5], [0.5]])) * tile.frame.step[:2] + tile.frame.origin[:2]
    return np.sort(corners, axis=0).ravel().tolist()


def _map_part(
    executor: Executor, meter: Meter, task: TileTask, part: Part, gathered: Gathered, halo: Halo, output: FunctionOutput
) -> PartResult:
    assert task.location is not None
    tile, footprint, own = output.tile, task.location.footprint, len(gathered.rows)
    wide = halo.wide or executor.is_wide(halo.metric(tile.placement(footprint)))
    workload = Workload(tile.recipe, len(gathered.points) + len(halo), wide)

    def compute(session: Session) -> tuple[StoredPart | StoredPieces, dict[str, str] | None]:
        holder, giver = executor.holder(session, workload), Giver(executor, task.name, tile, halo, output.reach)
        points = _with_halo(holder, gathered.points, tile, halo, footprint)
        answer = output.call(
            session, giver.give(session, workload, points, own, footprint, _in_metres(part, tile)), own
        )
        if not isinstance(answer, NewValues):
            return StoredPieces.write(part.path, task.job, [] if answer is None else [piece_of(answer)]), None
        stored = StoredPart.of(part.path, gathered.rows, len(tile))
        batch = replace(for_sink(session, points, own), values=answer.values, classes=answer.classes)
        with store_for(part.path).create(part.path, task.job) as file:
            file.write(0, [gathered.rows.view(np.uint8).data])
            stored.write(session, file, batch)
            session.wait()
        return stored, answer.types

    stored, types = executor.run(compute, meter, workload.demand()) if own else (StoredPieces(part.path, []), None)
    return PartResult(stored, len(halo), halo.has_copies, [] if own else None, types)


def _join_answers(
    executor: Executor,
    meter: Meter,
    task: TileTask,
    output: FunctionOutput,
    parts: Sequence[PartResult],
    source: FeatureSource,
) -> TileResult:
    answered = [part for part in parts if part.counts is not None]
    with_rows, types = [part.stored for part in answered if isinstance(part.stored, StoredPart)], answered[0].types
    kinds = {(*part.types.items(),) if part.types is not None else None for part in answered}
    if len(kinds) > 1 or len({tuple(stored.layouts) for stored in with_rows}) > 1:
        raise FunctionError(
            "The function gave the parts of this huge file results that differ in their kind, names or types. "
            "Return the same for every tile, or keep the file whole with a larger `part_size`."
        )
    if types is None:
        pieces = (piece for part in parts if isinstance(part.stored, StoredPieces) for piece in part.stored.read())
        return write_tables(executor, meter, task, output, list(map(table_of, pieces)), source)
    points, path = output.point_file(types), output.destinations(task.output, task.name).points
    workload = _joining(executor, points, with_rows[0])

    def write(session: Session) -> TileResult:
        read = source._replace(stage=ReadParts(session, with_rows))
        return write_rows(executor, session, task, points, workload, file, read, [])

    with store_for(path).create(path, task.job) as file:
        result = executor.run(write, meter, workload.demand())
    return mapped(task, output, path, result)


def _joining(executor: Executor, output: Output, part: StoredPart) -> Workload:
    rows = min(executor.settings.part_points, memory.joining_rows(part.row_bytes))
    return Workload(output.tile.recipe, rows, False, output.row_bytes, most_rows=rows)


def join_parts(executor: Executor, meter: Meter, task: TileTask, parts: Sequence[PartResult]) -> TileResult:
    assert task.location is not None
    halo_points, has_copies = min(part.halo_points for part in parts), any(part.has_copies for part in parts)
    source, stored = FeatureSource(None, task.location.footprint, halo_points, has_copies), [p.stored for p in parts]

    with_rows = [part for part in stored if isinstance(part, StoredPart) and part.layouts]

    def features(session: Session, folder: str) -> FeatureSource:
        return source._replace(stage=ReadParts(session, with_rows), part_counts=[p.counts for p in parts if p.counts])

    with InputTile.opened(executor, meter, task.path, task.location.digest, task.location.stamp) as opened:
        output = task.output_of(opened.ready_to_copy(executor, meter), task.format)
        meter.notes.append("The file is so large that it was computed in parts, which changes no value.")
        if isinstance(output, CloudOutput):
            pieces = (piece for part in stored if isinstance(part, StoredPieces) for piece in part.read())
            return write_files(executor, meter, task, output, pieces, source)
        if isinstance(output, FunctionOutput):
            return _join_answers(executor, meter, task, output, parts, source)
        return write_output(executor, meter, task, output, _joining(executor, output, with_rows[0]), features)
