"""The path of an array: check it, put it on a grid, compute, and hand back columns."""

import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..engines.base import Array, NeighbourTable, Points, Session
from ..errors import RequestError
from ..machine import host
from ..machine.metrics import Meter
from ..spec.features import Needs
from ..spec.grid import DECIMALS, FINE_STEPS, MAX_COORDINATE, Metric
from ..spec.recipe import GROUND, IGNORED, Column, Recipe
from ..spec.settings import METRES_PER_UNIT
from . import memory
from .executor import Executor
from .memory import Workload

MAX_POINTS = 2**31 - 1
HALF_MAX, HALF_MAX_COUNT = 65504, 2048
UNBOUNDED = ("density", "height_above_ground")


def on_gpu(array: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def _module(array: Any) -> Any:
    return sys.modules["cupy"] if on_gpu(array) else np


@dataclass(frozen=True)
class Input:
    xyz: Array
    tags: Array | None
    neighbors: Array | None

    @classmethod
    def checked(cls, recipe: Recipe, xyz: Any, classification: Any, withheld: Any, neighbors: Any) -> "Input":
        xyz = _array(xyz)
        if xyz.ndim != 2 or xyz.shape[1] != 3 or xyz.dtype.kind not in "fiu":
            raise RequestError(f"xyz must be numbers of shape (n, 3), not {xyz.dtype} of shape {xyz.shape}.")
        if len(xyz) > MAX_POINTS:
            raise RequestError(f"One call takes at most {MAX_POINTS:,} points. Write tiles, and submit those.")
        if xyz.dtype not in (np.float64, np.float32):
            xyz = xyz.astype(np.float64)
        xp, tags = _module(xyz), None
        if recipe.uses_classes:
            classes = _per_point(xyz, classification, "classification", "Heights and ignore_classes need")
            if len(classes) and (classes.dtype.kind not in "iu" or classes.min() < 0 or classes.max() > 255):
                raise RequestError("classification must hold whole numbers from 0 to 255.")
            tags = xp.asarray(recipe.class_tags())[classes]
        if recipe.ignore_withheld:
            marked = _per_point(xyz, withheld, "withheld", "ignore_withheld needs").astype(bool)
            tags = xp.where(marked, np.uint8(IGNORED), np.uint8(0) if tags is None else tags)
        if neighbors is not None:
            neighbors = _array(neighbors)
            if len(neighbors) != len(xyz):
                raise RequestError(f"neighbors has {len(neighbors)} rows, and there are {len(xyz)} points.")
            if neighbors.size and not -1 <= int(neighbors.min()) <= int(neighbors.max()) <= len(xyz):
                raise RequestError(f"neighbors must be row numbers of xyz, with -1 or {len(xyz)} for a missing one.")
        return cls(xyz, tags, neighbors)


def _array(values: Any) -> Array:
    return values if on_gpu(values) else np.asarray(values)


def _per_point(xyz: Array, values: Any, name: str, who: str) -> Array:
    if values is None:
        raise RequestError(f"{who} each point's {name}: pass {name}=las.{name}.")
    values = _array(values)
    if values.shape != (len(xyz),):
        raise RequestError(f"{name} must have the shape ({len(xyz)},), not {values.shape}.")
    return _module(xyz).asarray(values.get() if on_gpu(values) and not on_gpu(xyz) else values)


def compute_columns(executor: Executor, given: Input, half: bool, meter: Meter) -> dict[str, Array]:
    columns, count = executor.recipe.columns, len(given.xyz)
    if executor.engine.name == "cpu" and (on_gpu(given.xyz) or on_gpu(given.neighbors)):
        raise RequestError("The CPU engine takes NumPy arrays. Pass xyz.get(), or choose the device gpu.")
    xp = _module(given.xyz)
    bounded = given.neighbors is None
    results = [xp.empty(count, np.float16 if half and _always_fits_half(c, bounded) else np.float32) for c in columns]
    if count:
        row_bytes = 0 if on_gpu(given.xyz) else memory.DOWNLOAD_BYTES_PER_COLUMN * len(columns)
        if given.neighbors is not None:
            row_bytes += memory.TABLE_BYTES_PER_NEIGHBOUR * given.neighbors.shape[1]
        workload = Workload(executor.recipe, count, True, row_bytes)  # wide, since the grid is not known yet
        executor.run(partial(_compute, executor, given, workload, results), meter, workload.demand())
    if half:
        results = [_narrowed(column, values) for column, values in zip(columns, results, strict=True)]
    return {column.name: values for column, values in zip(columns, results, strict=True)}


def _always_fits_half(column: Column, bounded: bool) -> bool:
    feature = column.feature
    return not feature.is_count and feature.name not in UNBOUNDED and (bounded or not feature.unit)


def _narrowed(column: Column, values: Array) -> Array:
    limit = HALF_MAX_COUNT if column.feature.is_count else HALF_MAX
    return values if values.dtype == np.float16 or (abs(values) > limit).any() else values.astype(np.float16)


def _compute(executor: Executor, given: Input, workload: Workload, results: list[Array], session: Session) -> None:
    holder = executor.holder(session, replace(workload, wide=False))
    points, metric = _on_grid(executor, session, holder, given)
    workload = replace(workload, wide=points.xyz.dtype == np.int64 or executor.is_wide(metric))
    table = None if given.neighbors is None else NeighbourTable(given.neighbors, bounded=False)
    search = executor.index(session, workload, points, metric, len(points), table)
    direct = isinstance(results[0], session.xp.ndarray)
    rows = workload.batch_rows(session)
    if not direct and executor.settings.chunk_size is None:
        rows = min(rows, memory.download_batch_rows(len(points), len(results)))
    for part in host.slices(len(points), rows):
        targets = [result[part] for result in results]
        if direct:
            session.split_columns(search.rows(part.start, part.stop), targets)
        else:
            _download(session, search.rows(part.start, part.stop), targets)
        session.meter.batches += 1
    if Needs.HEIGHT in executor.recipe.needs and not (points.tags & np.uint8(GROUND)).any():
        session.meter.notes.append(executor.recipe.no_ground())


def _on_grid(executor: Executor, session: Session, holder: Session, given: Input) -> tuple[Points, Metric]:
    """The points on the coarsest decimal grid that holds them, else on the fine one, in the holder's memory."""
    move = session.upload if holder is session else session.to_host
    xyz = move(given.xyz)
    extent = holder.inspect(xyz, find_grid=True)
    if extent.misses >> DECIMALS or max(-extent.low.min(), extent.high.max()) > MAX_COORDINATE:
        raise RequestError("xyz holds NaN, infinite or absurdly large values. Remove those points first.")
    decimals = next((d for d in range(DECIMALS) if not extent.misses >> d & 1), None)
    per_unit = FINE_STEPS if decimals is None else 10.0**decimals
    origin = np.zeros(3) if decimals is None else extent.low
    wide = decimals is None or bool((extent.high - extent.low).max() * per_unit >= 2**31 - 1)
    snapped = holder.snap(xyz, np.array([origin, np.full(3, per_unit), np.zeros(3)]), wide)
    tags = holder.xp.zeros(len(xyz), np.uint8) if given.tags is None else move(given.tags)
    return Points(snapped, tags), Metric.of(np.full(3, METRES_PER_UNIT[executor.recipe.units or "m"] / per_unit))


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
