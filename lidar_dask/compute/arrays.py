"""The path of an array: check it, put it on a grid, compute, and hand back columns."""

import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..engines.base import Array, NeighbourTable, Points, Search, Session
from ..errors import RequestError
from ..machine import host
from ..machine.metrics import Meter
from ..spec.features import Needs
from ..spec.grid import DECIMALS, FINE_STEPS, MAX_COORDINATE, Metric
from ..spec.recipe import GROUND, IGNORED, Column, Recipe
from ..spec.settings import METRES_PER_UNIT
from .executor import Executor, Workload

MAX_POINTS = 2**31 - 1
HOST_BATCH_BYTES = 1 << 27  # small enough for a download to overlap the next batch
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
        lists = 0 if given.neighbors is None else 8 * given.neighbors.shape[1]
        load = Workload(count, lists + (0 if on_gpu(given.xyz) else 8 * len(columns)), wide=True)
        executor.run(partial(_compute, executor, given, load, results), meter, *executor.demand(load))
    if half:
        results = [_narrowed(column, values) for column, values in zip(columns, results, strict=True)]
    return {column.name: values for column, values in zip(columns, results, strict=True)}


def _always_fits_half(column: Column, bounded: bool) -> bool:
    feature = column.feature
    return not feature.is_count and feature.name not in UNBOUNDED and (bounded or not feature.unit)


def _narrowed(column: Column, values: Array) -> Array:
    limit = HALF_MAX_COUNT if column.feature.is_count else HALF_MAX
    return values if values.dtype == np.float16 or (abs(values) > limit).any() else values.astype(np.float16)


def _compute(executor: Executor, given: Input, load: Workload, results: list[Array], session: Session) -> None:
    narrow = replace(load, wide=False)
    points, metric = _on_grid(executor, session, given, executor.fits(session, narrow))
    load = load if points.xyz.dtype == np.int64 or executor.is_wide(metric) else narrow
    search: Search
    if executor.fits(session, load):
        search = executor.search(
            session, points, metric, None if given.neighbors is None else NeighbourTable(given.neighbors, False)
        )
    elif given.neighbors is None:
        points = Points(session.to_host(points.xyz), session.to_host(points.tags))
        search = executor.search_in_pieces(session, points, len(points), metric, None)
    else:
        raise RequestError(
            f"With neighbors given, all {len(points):,} points must fit on the GPU at once. "
            "Raise vram_limit, or choose the device cpu."
        )
    direct = isinstance(results[0], session.xp.ndarray)
    rows = executor.batch_rows(session, load, search)
    if not direct and executor.settings.chunk_size is None:
        rows = min(rows, max(HOST_BATCH_BYTES // (4 * len(results)), len(points) // 8))
    for part in host.slices(len(points), rows):
        targets = [result[part] for result in results]
        if direct:
            session.split_columns(search.rows(part.start, part.stop), targets)
        else:
            _download(session, search.rows(part.start, part.stop), targets)
        session.meter.batches += 1
    if Needs.HEIGHT in executor.recipe.needs and not (points.tags & np.uint8(GROUND)).any():
        session.meter.notes.append(executor.recipe.no_ground())


def _on_grid(executor: Executor, session: Session, given: Input, fits: bool) -> tuple[Points, Metric]:
    """On the coarsest decimal grid that holds the points, else on the fine one; on the host if they do not fit."""
    if fits:
        worker, xyz = session, session.upload(given.xyz)
    else:
        worker, xyz = executor.on_host(session), given.xyz.get() if on_gpu(given.xyz) else given.xyz
    extent = worker.inspect(xyz, find_grid=True)
    if extent.misses >> DECIMALS or max(-extent.low.min(), extent.high.max()) > MAX_COORDINATE:
        raise RequestError("xyz holds NaN, infinite or absurdly large values. Remove those points first.")
    decimals = next((d for d in range(DECIMALS) if not extent.misses >> d & 1), None)
    per_unit = FINE_STEPS if decimals is None else 10.0**decimals
    origin = np.zeros(3) if decimals is None else extent.low
    wide = decimals is None or bool((extent.high - extent.low).max() * per_unit >= 2**31 - 1)
    snapped = worker.snap(xyz, np.array([origin, np.full(3, per_unit), np.zeros(3)]), wide)
    if given.tags is None:
        tags = worker.xp.zeros(len(xyz), np.uint8)
    else:
        tags = session.upload(given.tags) if fits else session.to_host(given.tags)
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
