"""Runs a recipe on an engine: on the whole cloud if it fits, else in pieces, and again after a MemoryError."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..engines.base import Demand, Engine, NeighbourTable, Points, Search, Session
from ..errors import RequestError
from ..machine import devices, host
from ..machine.metrics import Meter
from ..rasters import fused
from ..spec.grid import NARROW_REACH, Frame, Metric
from ..spec.recipe import Recipe
from ..spec.settings import Settings
from . import cuml_search, memory
from .memory import Workload
from .partition import StoredRows, cut, gathered
from .steps import WithStepColumns, run_steps

Result = TypeVar("Result")
RETRIES = 4
STEPS_ON_THE_HOST = (
    "The tile does not fit in the GPU's memory at once, so its ground and rasters were computed on the CPU. That is "
    "much slower, and changes no value. Raise `vram_limit`, or cut the tile with `part_size`."
)


class Executor:
    def __init__(self, settings: Settings, gpu: int | None = None, recipe: Recipe | None = None) -> None:
        """`recipe` is given if it is not simply the one that the settings describe."""
        self.settings, self.recipe = settings, recipe or settings.recipe()
        kind, self.reason = devices.choose(settings.device)
        if self.recipe.search == "cuml":
            cuml_search.require_cuml()
            if kind == "cpu":
                raise RequestError(f"search = cuml needs the GPU, and the CPU was chosen: {self.reason}.")
            cuml_search.load_cuml()
        self.engine = _engine(kind, settings, self.recipe, gpu)

    def run(self, work: Callable[[Session], Result], meter: Meter, demand: Demand) -> Result:
        """Calls `work`, and again each time that it runs out of memory, planning with half as much of what it gets.

        Those attempts ask for twice as much. If the pool was only in fragments, the same plan then has room.
        """
        for attempt in range(RETRIES + 1):
            try:
                with self.engine.session(meter, demand) as session:
                    session.memory >>= attempt
                    return work(session)
            except MemoryError as error:
                if attempt == RETRIES:
                    raise
                demand = demand if attempt else Demand(2 * demand.least, 2 * demand.most)
                meter.notes.append(f"Out of memory ({str(error).strip()}); retried with smaller pieces.")
        raise AssertionError("The last attempt returns or raises.")

    def is_wide(self, metric: Metric) -> bool:
        """Whether the grid is so fine that a neighbourhood needs 64-bit coordinates."""
        return bool(metric.steps(self.recipe.bound).max() > NARROW_REACH)

    def holder(self, session: Session, workload: Workload) -> Session:
        """The session that holds the whole cloud until it is indexed: the engine's if it fits, else the host's."""
        if workload.fits(session):
            return session
        from ..engines.cpu.engine import CpuSession  # numba is slow to import, and the GPU engine rarely needs it

        if workload.recipe.feature_steps and STEPS_ON_THE_HOST not in session.meter.notes:
            session.meter.notes.append(STEPS_ON_THE_HOST)
        return CpuSession(session.meter)

    def index(
        self,
        session: Session,
        workload: Workload,
        points: Points,
        frame: Frame,
        metric: Metric,
        queries: int,
        table: NeighbourTable | None = None,
        spill_folder: str | None = None,
    ) -> Search:
        """Makes the features of the first `queries` points available. Points that do not fit move to the host."""
        recipe, searched, holder = self.recipe, self.recipe.searched, self.holder(session, workload)
        if holder is not session:
            if table is not None:
                raise RequestError(
                    f"With neighbors given, all {len(points):,} points must fit on the GPU at once. "
                    "Raise vram_limit, or choose the device cpu."
                )
            points.xyz, points.tags = session.to_host(points.xyz), session.to_host(points.tags)
        columns, search = run_steps(holder, points, frame, queries, recipe), None
        if searched is not None and holder is session:
            search = _index_whole(session, searched, points, metric, table)
        elif searched is not None:
            search = self._compute_in_pieces(session, searched, points, metric, queries, spill_folder)
        return search if search is not None and not columns else WithStepColumns(session, recipe, search, columns)

    def _compute_in_pieces(
        self, session: Session, recipe: Recipe, points: Points, metric: Metric, queries: int, spill_folder: str | None
    ) -> Search:
        room = memory.host_share(self.settings.tiles_in_flight)
        stored = StoredRows(session, queries, recipe, room, spill_folder)
        wide = points.xyz.dtype == np.int64 or self.is_wide(metric)

        def fits(count: int, width: float) -> bool:
            return Workload(recipe, count, wide).fits(session)

        def compute(own: int, rows: np.ndarray) -> None:
            search = _index_whole(session, recipe, gathered(points, rows), metric, None)
            for part in host.slices(own, Workload(recipe, len(rows), wide).batch_rows(session)):
                stored.put(rows[part], session.to_host(search.rows(part.start, part.stop)))

        session.meter.pieces = 0
        for own, rows in cut(session, points, queries, metric, (recipe.reach, recipe.ground_reach), fits):
            compute(own, rows)
            session.meter.pieces += 1
        return stored


def _index_whole(
    session: Session, recipe: Recipe, points: Points, metric: Metric, table: NeighbourTable | None
) -> Search:
    points = Points(session.upload(points.xyz), session.upload(points.tags))
    if table is None and recipe.search == "cuml":
        table = cuml_search.find_neighbours(session, points, metric, recipe)
    return session.search(points, metric, recipe, table)


def _engine(kind: str, settings: Settings, recipe: Recipe, gpu: int | None) -> Engine:
    if kind == "cpu":
        from ..engines.cpu.engine import CpuEngine

        return CpuEngine()
    from ..engines.gpu.engine import GpuEngine, why_no_gpu

    if cause := why_no_gpu():
        raise RequestError(f"The GPU cannot be used: {cause}. See `lidar-dask doctor`, or give `device='cpu'`.")
    return GpuEngine(settings, recipe, gpu, fused.kernels_for(recipe))
