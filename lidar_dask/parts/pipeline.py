"""The two things done to a divided file: compute each part, and write the output from all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..compute import memory
from ..compute.executor import Executor
from ..compute.memory import Workload
from ..compute.steps import run_steps
from ..engines.base import Array, Demand, Points, Session
from ..machine import host
from ..machine.metrics import Meter
from ..spec.grid import Metric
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
from .gather import Region, gather
from .stored import ReadParts, StoredPart, StoredPieces, piece_of, table_of

Result = TypeVar("Result")


class Part(NamedTuple):
    region: Region
    path: str  # for its features


class Loaded(NamedTuple):
    """A part's cloud, ready to be computed."""

    workload: Workload
    holder: Session
    points: Points  # its own, then its halo from this file and from others
    rows: Array  # of its own points in the file


class PartResult(NamedTuple):
    stored: StoredPart | StoredPieces
    halo_points: int  # from other tiles
    has_copies: bool
    counts: list[dict[Any, Any]] | None = None  # of each stage, if the part has points and they pass through stages
    types: dict[str, str] | None = None  # of the new dimensions, if a user's function has given its points values


def compute_part(executor: Executor, meter: Meter, task: TileTask, part: Part, strips: Sequence[Strip]) -> PartResult:
    """It takes the whole file's strips and ground scale, so its points lie on the grid that the whole file's would."""
    assert task.location is not None
    with InputTile.opened(executor, meter, task.path, task.location.digest, task.location.stamp) as tile:
        halo, output = Halo(tile, strips, task.location, task.halo_footprint), task.output_of(tile, task.format)
        run = _PartRun(executor, meter, task, part, tile, halo, task.location.footprint)
        if isinstance(output, FunctionOutput):
            return run.through_function(output)
        return run.to_pieces(output) if isinstance(output, CloudOutput) else run.through_stages(output)


@dataclass(frozen=True)
class _PartRun:
    executor: Executor
    meter: Meter
    task: TileTask
    part: Part
    tile: InputTile
    halo: Halo
    footprint: Footprint  # of the whole file

    def through_stages(self, output: Output) -> PartResult:
        executor, halo, footprint, path = self.executor, self.halo, self.footprint, self.part.path

        def compute(session: Session, loaded: Loaded) -> PartResult:
            workload, _, points, rows = loaded
            stored, box = StoredPart.of(path, len(rows), len(self.tile)), _in_metres(self.part, self.tile)
            search = index_tile(
                executor, session, workload, points, len(rows), halo.frame, self._metric, footprint, box, file.folder
            )
            stages = stages_after_features(session, output, footprint)
            running = [ComputeFeatures(session, search, points), *stages]
            for batch in map(Batch, host.slices(len(rows), workload.batch_rows(session))):
                with session.turn():
                    for stage in running:
                        stage.apply(batch)
                stored.write(session, file, batch, rows[batch.rows])
            session.wait()
            counts = [{key: session.to_host(count) for key, count in stage.counts.items()} for stage in stages]
            return self._result(stored, counts)

        with store_for(path).create(path, self.task.job) as file:
            result = self._run(compute, output.row_bytes)
        return result or self._result(StoredPieces(path, []))

    def to_pieces(self, output: CloudOutput) -> PartResult:
        frame, box, neighbours = self.halo.frame, _in_metres(self.part, self.tile), self.task.neighbour_boxes

        def compute(session: Session, loaded: Loaded) -> list[Piece]:
            _, holder, points, rows = loaded
            columns = run_steps(holder, points, frame, len(rows), self.tile.recipe)
            cloud = Cloud(holder, points, len(rows), frame, columns, self.footprint, neighbours, box)
            return output.compute(session, cloud)

        pieces = self._run(compute, needs_own=False) or []
        with self.meter.stage("write"):
            return self._result(StoredPieces.write(self.part.path, self.task.job, pieces))

    def through_function(self, output: FunctionOutput) -> PartResult:
        path, job, box = self.part.path, self.task.job, _in_metres(self.part, self.tile)
        giver = Giver(self.executor, self.task.name, self.tile, self.halo, output.reach)

        def compute(session: Session, loaded: Loaded) -> PartResult:
            workload, _, points, rows = loaded
            own = len(rows)
            answer = output.call(session, giver.give(session, workload, points, own, self.footprint, box), own)
            if not isinstance(answer, NewValues):
                return self._result(StoredPieces.write(path, job, [] if answer is None else [piece_of(answer)]), [])
            stored = StoredPart.of(path, own, len(self.tile))
            batch = replace(for_sink(session, points, own), values=answer.values, classes=answer.classes)
            with store_for(path).create(path, job) as file:
                stored.write(session, file, batch, rows)
                session.wait()
            return self._result(stored, [])._replace(types=answer.types)

        return self._run(compute) or self._result(StoredPieces(path, []))

    @property
    def _metric(self) -> Metric:
        return self.halo.metric(self.tile.placement(self.footprint))

    def _result(self, stored: StoredPart | StoredPieces, counts: list[dict[Any, Any]] | None = None) -> PartResult:
        return PartResult(stored, len(self.halo), self.halo.has_copies, counts)

    def _run(
        self, work: Callable[[Session, Loaded], Result], row_bytes: int = 0, needs_own: bool = True
    ) -> Result | None:
        """Gathers the cloud, and works on it in the same session. None if there is nothing to work on."""
        tile, halo, region = self.tile, self.halo, self.part.region
        wide = halo.wide or self.executor.is_wide(self._metric)
        expected = Workload(tile.recipe, region.points + len(halo), wide, row_bytes)
        held, computing = memory.gathered_bytes(tile.recipe, region.points), expected.demand()
        least = max(computing.least, memory.decoding_demand(tile.source).least) + held

        def load(session: Session) -> Loaded | None:
            on_engine = session.memory >= computing.least + held
            session.memory -= held * on_engine
            cloud, rows = gather(session, tile, region, tile.placement(self.footprint), on_engine)
            session.memory += (held - rows.nbytes) * on_engine
            if not len(rows if needs_own else cloud):
                return None
            workload = replace(expected, points=len(cloud) + len(halo))
            holder = self.executor.holder(session, workload)
            cloud = cloud.each(session.upload if holder is session else session.to_host)
            tile.check_extent(holder, cloud)
            return Loaded(workload, holder, halo.add_to(holder, cloud, self.footprint), rows)

        def load_and_work(session: Session) -> Result | None:
            return work(session, loaded) if (loaded := load(session)) else None

        return self.executor.run(load_and_work, self.meter, Demand(least, max(least, computing.most + held)))


def _in_metres(part: Part, tile: InputTile) -> list[float]:
    """Its box, with half a step more, so that the parts meet."""
    corners = (part.region.box.reshape(2, 2) + np.array([[-0.5], [0.5]])) * tile.frame.step[:2] + tile.frame.origin[:2]
    return np.sort(corners, axis=0).ravel().tolist()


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
    return memory.joining(output.tile.recipe, executor.settings.part_points, part.row_bytes, output.row_bytes)


def join_parts(executor: Executor, meter: Meter, task: TileTask, parts: Sequence[PartResult]) -> TileResult:
    assert task.location is not None
    halo_points, has_copies = min(part.halo_points for part in parts), any(part.has_copies for part in parts)
    source, stored = FeatureSource(None, task.location.footprint, halo_points, has_copies), [p.stored for p in parts]

    with_rows = [part for part in stored if isinstance(part, StoredPart)]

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
