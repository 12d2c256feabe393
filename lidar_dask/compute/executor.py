"""Fits a recipe into an engine's memory: whole or in pieces, in batches, and again after a MemoryError."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..engines.base import POINT_BYTES, WIDE_POINT_BYTES, Engine, NeighbourTable, Points, Search, Session
from ..errors import RequestError
from ..machine import devices, host
from ..machine.metrics import Meter
from ..spec.features import Needs
from ..spec.grid import NARROW_REACH, Metric
from ..spec.settings import Settings
from . import cuml_search
from .partition import StoredRows, cut, gathered

Result = TypeVar("Result")
RETRIES = 4
SMALLEST_BATCH = 100_000
SORT_BYTES = 44  # for each point while it is sorted: keys and order, and the sort's copies of both
QUERY_BYTES = 24  # for each query: its place, the sort's copy, and count, drop and height


@dataclass(frozen=True)
class Workload:
    """The size of one call."""

    points: int
    row_bytes: int  # for each row of a batch, by the caller
    wide: bool  # whether coordinates take 64 bits


class Executor:
    def __init__(self, settings: Settings, gpu: int | None = None) -> None:
        self.settings, self.recipe = settings, settings.recipe()
        kind, self.reason = devices.choose(settings.device)
        if self.recipe.search == "cuml":
            cuml_search.require_cuml()
            if kind == "cpu":
                raise RequestError(f"search = cuml needs the GPU, and the CPU was chosen: {self.reason}.")
            cuml_search.load_cuml()
        self.engine = _engine(kind, settings, gpu)

    @property
    def host_share(self) -> int:
        """Bytes of host memory that one call may keep for its records, or its results."""
        return host.memory() // 4 // (self.settings.tiles_in_flight or 1)

    def run(self, work: Callable[[Session], Result], meter: Meter, least: int, most: int) -> Result:
        """Calls `work`, and again with half the memory to plan with each time that it runs out."""
        for attempt in range(RETRIES + 1):
            try:
                with self.engine.session(meter, least, most) as session:
                    session.memory >>= attempt
                    return work(session)
            except MemoryError as error:
                if attempt == RETRIES:
                    raise
                meter.notes.append(f"Out of memory ({str(error).strip()}); retried with smaller pieces.")
        raise AssertionError("The last attempt returns or raises.")

    def demand(self, load: Workload) -> tuple[int, int]:
        """The bytes without which a call would be cut in space, and those with which it takes one batch."""
        building, resident = self._point_bytes(load)
        least, most = (
            max(load.points * building, load.points * resident + rows * self._row_bytes(load))
            for rows in (min(load.points, SMALLEST_BATCH), load.points)
        )
        return least, most

    def is_wide(self, metric: Metric) -> bool:
        return bool(metric.steps(self.recipe.bound).max() > NARROW_REACH)

    def on_host(self, session: Session) -> Session:
        """For passes over points that do not fit the engine."""
        from ..engines.cpu.engine import CpuSession

        return CpuSession(session.meter)

    def fits(self, session: Session, load: Workload) -> bool:
        return not session.splits or self.demand(load)[0] <= session.memory

    def batch_rows(self, session: Session, load: Workload, search: Search | None) -> int:
        resident = (
            self._point_bytes(load)[1] * load.points if session.splits and not isinstance(search, StoredRows) else 0
        )
        return max(1, min(session.batch_limit, (session.memory - resident) // self._row_bytes(load)))

    def _point_bytes(self, load: Workload) -> tuple[int, int]:
        """For each point: while the index is built, and afterwards."""
        recipe = self.recipe
        tree = 35 if load.wide else 18
        held = (WIDE_POINT_BYTES + 16 if load.wide else POINT_BYTES + 4) + (tree if Needs.HEIGHT in recipe.needs else 0)
        held += 4 * recipe.ks[-1] + SORT_BYTES if recipe.search == "cuml" else 0
        normals = 8 * recipe.output_scales if Needs.NORMALS in recipe.needs else 0
        return held + SORT_BYTES, held + tree + normals

    def _row_bytes(self, load: Workload) -> int:
        return 4 * len(self.recipe.columns) + QUERY_BYTES + load.row_bytes

    def search(self, session: Session, points: Points, metric: Metric, lists: NeighbourTable | None = None) -> Search:
        points = Points(session.upload(points.xyz), session.upload(points.tags))
        if lists is None and self.recipe.search == "cuml":
            lists = cuml_search.find_neighbours(session, points, metric, self.recipe)
        return session.search(points, metric, self.recipe, lists)

    def search_in_pieces(
        self, session: Session, points: Points, queries: int, metric: Metric, spill_folder: str | None
    ) -> Search:
        """For the first `queries` of host points that do not fit the engine together."""
        stored = StoredRows(session, queries, self.recipe, self.host_share, spill_folder)
        wide = points.xyz.dtype == np.int64 or self.is_wide(metric)

        def load(count: int) -> Workload:
            return Workload(count, 0, wide)

        def compute(own: int, rows: np.ndarray) -> None:
            search = self.search(session, gathered(points, rows), metric)
            for part in host.slices(own, self.batch_rows(session, load(len(rows)), search)):
                stored.put(rows[part], session.to_host(search.rows(part.start, part.stop)))

        session.meter.pieces = 0
        reaches = self.recipe.reach, self.recipe.ground_reach
        for own, rows in cut(
            session, points, queries, metric, reaches, lambda count, _: self.fits(session, load(count))
        ):
            compute(own, rows)
            session.meter.pieces += 1
        return stored


def _engine(kind: str, settings: Settings, gpu: int | None) -> Engine:
    if kind == "cpu":
        from ..engines.cpu.engine import CpuEngine

        return CpuEngine()
    from ..engines.gpu.engine import GpuEngine, absence

    if cause := absence():
        raise RequestError(f"The GPU cannot be used: {cause}. See `lidar-dask doctor`, or choose the device cpu.")
    return GpuEngine(settings, gpu)
