"""The two things done to a divided file: compute each part, and write the output from all of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..compute import memory
from ..compute.executor import Executor
from ..compute.memory import Workload
from ..engines.base import Points, Session
from ..machine import host
from ..machine.metrics import Meter
from ..storage import store_for
from ..tiles.halo import Halo
from ..tiles.pipeline import FeatureSource, write_output
from ..tiles.reader import InputTile
from ..tiles.strips import Strip
from ..tiles.task import TileResult, TileTask
from .gather import gather
from .stored import ReadFeatures, StoredPart


class Part(NamedTuple):
    box: np.ndarray  # these two as in `Division`
    chunks: np.ndarray
    path: str  # for its features


class PartResult(NamedTuple):
    stored: StoredPart
    halo_points: int  # from other tiles
    has_copies: bool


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
    stored, halo = StoredPart.of(part.path, len(tile.recipe.columns), rows, len(tile)), Halo(tile, strips)
    metric = halo.metric(placement)
    workload = Workload(tile.recipe, len(cloud) + len(halo), halo.wide or executor.is_wide(metric))

    def compute(session: Session) -> None:
        holder = executor.holder(session, workload)
        points = Points(holder.upload(cloud.xyz), holder.upload(cloud.tags))
        tile.check_extent(holder, points)
        points = halo.add_to(holder, points, footprint)
        search = executor.index(session, workload, points, halo.frame, metric, len(rows), spill_folder=file.folder)
        stored.write_points(file, rows, session.to_host(points.tags[: len(rows)]))
        for batch in host.slices(len(rows), workload.batch_rows(session)):
            with session.turn():
                values = search.rows(batch.start, batch.stop)
            write_block = meter.stage("write")(stored.values_writer(file, batch.start))
            session.download(values, write_block, file.writing_threads)
        session.wait()

    if len(rows):
        with store_for(part.path).create(part.path, task.job) as file:
            executor.run(compute, meter, workload.demand())
    return PartResult(stored, len(halo), halo.has_copies)


def join_parts(executor: Executor, meter: Meter, task: TileTask, parts: Sequence[PartResult]) -> TileResult:
    assert task.location is not None
    footprint = task.location.footprint

    def features(session: Session, folder: str) -> FeatureSource:
        stage = ReadFeatures(session, [part.stored for part in parts])
        halo_points, has_copies = min(part.halo_points for part in parts), any(part.has_copies for part in parts)
        return FeatureSource(stage, footprint, halo_points, has_copies)

    with InputTile.opened(executor, meter, task.path, task.location.digest, task.location.stamp) as opened:
        output = task.output_of(opened.ready_to_copy(executor, meter), task.format)
        rows = min(executor.settings.part_points, memory.joining_rows(opened.recipe))
        meter.notes.append("The file is so large that it was computed in parts, which changes no value.")
        workload = Workload(opened.recipe, rows, False, output.row_bytes, most_rows=rows)
        return write_output(executor, meter, task, output, workload, features)
