"""The path of an array: put it on a grid, compute, and hand back columns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType

import numpy as np

from ..engines.base import Array, Extent, NeighbourTable, Points, Search, Session
from ..errors import RequestError
from ..machine import host
from ..machine.metrics import Meter
from ..spec.features import Needs
from ..spec.grid import DECIMALS, FINE_STEPS, MAX_COORDINATE, Frame, Metric, fine_steps, triple
from ..spec.recipe import Column
from ..spec.tags import GROUND
from ..spec.units import metres_per_unit
from . import memory
from .executor import Executor
from .inputs import Input
from .interchange import is_cupy
from .memory import Workload

HALF_MAX, HALF_MAX_COUNT = 65504, 2048
COARSE_METRES = 0.001
Warn = Callable[[str], None]  # takes a doubt about the values
UNBOUNDED = ("density", "height_above_ground", "height_above_tin")


def compute_columns(
    executor: Executor, given: Input, xp: ModuleType, half: bool, meter: Meter, warn: Warn
) -> dict[str, Array]:
    """The columns are arrays of `xp`, which is NumPy or CuPy."""
    columns, count = executor.recipe.columns, given.queries
    check_place(executor, given)
    bounded = given.neighbors is None
    results = [xp.empty(count, np.float16 if half and _always_fits_half(c, bounded) else np.float32) for c in columns]
    if count:
        row_bytes = memory.DOWNLOAD_BYTES_PER_COLUMN * len(columns) if xp is np else 0
        if given.neighbors is not None:
            row_bytes += memory.TABLE_BYTES_PER_NEIGHBOUR * given.neighbors.shape[1]
        workload = Workload(executor.recipe, len(given.xyz), True, row_bytes)  # wide, since the grid is not known yet
        executor.run(partial(_compute, executor, given, workload, results, warn), meter, workload.demand())
    if half:
        results = [_narrowed(column, values) for column, values in zip(columns, results, strict=True)]
    return {column.name: values for column, values in zip(columns, results, strict=True)}


def check_place(executor: Executor, given: Input) -> None:
    if executor.engine.name == "cpu" and (is_cupy(given.xyz) or is_cupy(given.neighbors)):
        raise RequestError("The CPU engine takes NumPy arrays. Pass xyz.get(), or choose the device gpu.")


def _always_fits_half(column: Column, bounded: bool) -> bool:
    feature = column.feature
    bounded = bounded and Needs.RASTER not in feature.needs
    return not feature.is_count and feature.name not in UNBOUNDED and (bounded or not feature.unit)


def _narrowed(column: Column, values: Array) -> Array:
    limit = HALF_MAX_COUNT if column.feature.is_count else HALF_MAX
    return values if values.dtype == np.float16 or (abs(values) > limit).any() else values.astype(np.float16)


def index_array(
    executor: Executor, session: Session, given: Input, workload: Workload, warn: Warn
) -> tuple[Search, Points, Frame, Workload]:
    """The workload comes back as wide only if the points' grid is."""
    holder = executor.holder(session, replace(workload, wide=False))
    points, frame = _on_grid(executor, session, holder, given, warn)
    metric = Metric.of(frame.step)
    workload = replace(workload, wide=points.xyz.dtype == np.int64 or executor.is_wide(metric))
    table = None if given.neighbors is None else NeighbourTable(given.neighbors, bounded=False)
    return executor.index(session, workload, points, frame, metric, given.queries, table), points, frame, workload


def _compute(
    executor: Executor, given: Input, workload: Workload, results: list[Array], warn: Warn, session: Session
) -> None:
    search, points, _, workload = index_array(executor, session, given, workload, warn)
    direct = isinstance(results[0], session.xp.ndarray)
    rows = workload.batch_rows(session)
    if not direct and executor.settings.chunk_size is None:
        rows = min(rows, memory.download_batch_rows(given.queries, len(results)))
    for part in host.slices(given.queries, rows):
        targets = [result[part] for result in results]
        if direct:
            session.split_columns(search.rows(part.start, part.stop), targets)
        else:
            _download(session, search.rows(part.start, part.stop), targets)
        session.meter.batches += 1
    needs_ground = executor.recipe.needs & (Needs.HEIGHT | Needs.TIN)
    if needs_ground and not executor.holder(session, workload).count_tags(points.tags, GROUND, GROUND):
        warn(executor.recipe.no_ground())


def _on_grid(executor: Executor, session: Session, holder: Session, given: Input, warn: Warn) -> tuple[Points, Frame]:
    """The points on the coarsest decimal grid that holds them, else on a fine one, in the holder's memory."""
    move = session.upload if holder is session else session.to_host
    xyz = move(given.xyz)
    extent = holder.inspect(xyz, find_grid=True)
    if extent.misses >> DECIMALS or max(-extent.low.min(), extent.high.max()) > MAX_COORDINATE:
        name = "xyz" if given.queries == len(xyz) else "xyz or at"
        raise RequestError(f"{name} holds NaN, infinite or absurdly large values. Remove those points first.")
    units = np.array(metres_per_unit(executor.recipe.units or "m"))
    if given.precision is not None:
        _check_rounding(warn, given.precision, extent, units)
    span = float((extent.high - extent.low).max())
    # Points that all lie within the tolerance of one node of a grid are not on that grid.
    decimals = next((d for d in range(DECIMALS) if not extent.misses >> d & 1 and not 0 < span * 10**d < 0.5), None)
    per_unit = fine_steps(span) if decimals is None else 10.0**decimals
    origin = np.zeros(3) if per_unit == FINE_STEPS else extent.low
    wide = decimals is None or span * per_unit >= 2**31 - 1
    snapped = holder.snap(xyz, np.array([origin, np.full(3, per_unit), np.zeros(3)]), wide)
    tags = holder.xp.zeros(len(xyz), np.uint8) if given.tags is None else move(given.tags)
    return Points(snapped, tags), Frame(triple(units / per_unit), triple(origin * units))


def _check_rounding(warn: Warn, precision: np.dtype, extent: Extent, units: np.ndarray) -> None:
    farthest = np.maximum(np.abs(extent.low), np.abs(extent.high))
    step = float((2.0 ** np.floor(np.log2(np.maximum(farthest, 1))) * np.finfo(precision).eps * units).max())
    if step > COARSE_METRES:
        warn(
            f"The coordinates are {precision}, which this far from the origin has already rounded them to "
            f"{step:.2g} m, and the features with them. Pass float64, or subtract a nearby origin before converting."
        )


def _download(session: Session, rows: Array, targets: list[np.ndarray]) -> None:
    """Brings all columns of a batch down as one buffer."""
    views = [target.view(np.uint8) for target in targets]
    starts = np.cumsum([0, *(-(-len(view) // 4) * 4 for view in views)]).tolist()
    buffer = session.xp.empty(starts[-1], np.uint8)
    places = list(zip(starts, views, strict=False))
    session.split_columns(
        rows,
        [buffer[start : start + len(view)].view(t.dtype) for (start, view), t in zip(places, targets, strict=True)],
    )

    def deal(offset: int, block: np.ndarray) -> None:
        for start, view in places:
            first, end = max(offset, start), min(offset + len(block), start + len(view))
            if first < end:
                np.copyto(view[first - start : end - start], block[first - offset : end - offset])

    session.download(buffer, deal)
