"""Lays points out on the nested rasters of a `Cloud`."""

import numpy as np

from ..engines.base import Array
from .cells import BLOCK, CELL, MILLIMETRES, Cells, Cloud, Extent

MARGIN = 16  # metres of empty raster around the points. More would change no result
HIGHEST_Z = 2**29  # millimetres either way; beyond it are only strays

Box = tuple[np.ndarray, np.ndarray]  # the lowest and the highest coordinates of some points


def on_raster(xyz: Array, multiple: Array, side: int, extent: Extent) -> Cells:
    """`xyz` are int64 millimetres in the CRS, and lie within the extent."""
    x, y = ((xyz[:, axis] - edge).astype(np.int32) for axis, edge in enumerate((extent.west, extent.south)))
    return Cells(side, extent, x, y, np.clip(xyz[:, 2], -HIGHEST_Z, HIGHEST_Z).astype(np.int32), multiple)


def nested_extents(own: Box, whole: Box, reaches: tuple[float, float, float]) -> list[Extent]:
    """Of a cloud's three rasters. Each reaches so many metres beyond the box `own`, unless `whole` ends before."""
    lows = (np.maximum(own[0] - reach * MILLIMETRES, whole[0] - MARGIN * MILLIMETRES) for reach in reaches)
    highs = (np.minimum(own[1] + reach * MILLIMETRES, whole[1] + MARGIN * MILLIMETRES) for reach in reaches)
    return [Extent.around(low, high) for low, high in zip(lows, highs, strict=True)]


def place_cloud(xyz: Array, multiple: Array, queries: int, extents: list[Extent]) -> tuple[Cloud, Array]:
    """The near points are the first `queries`, and then those of the rows that it also returns."""
    x, y = xyz[queries:, 0], xyz[queries:, 1]
    near, middle, far = ((x >= west) & (x < east) & (y >= south) & (y < north) for west, south, east, north in extents)
    rows = [queries + np.flatnonzero(inside) for inside in (near, middle & ~near, far & ~middle)]
    parts = [(xyz[chosen], multiple[chosen]) for chosen in rows]
    if len(rows[0]) == len(xyz) - queries:
        parts[0] = xyz, multiple
    else:
        parts[0] = np.concatenate([xyz[:queries], parts[0][0]]), np.concatenate([multiple[:queries], parts[0][1]])
    layouts = zip(parts, (CELL, CELL, BLOCK), extents, strict=True)
    return Cloud(*(on_raster(*part, side, extent) for part, side, extent in layouts)), rows[0]


def whole_cloud(xyz: np.ndarray, multiple: np.ndarray | None = None, margin: int = MARGIN) -> Cloud:
    """All of a cloud, given in metres on the host, as near points."""
    steps = np.rint(np.asarray(xyz) * MILLIMETRES).astype(np.int64)
    extent = Extent.around(steps.min(axis=0) - margin * MILLIMETRES, steps.max(axis=0) + margin * MILLIMETRES)
    multiple = np.zeros(len(steps), bool) if multiple is None else np.asarray(multiple)
    return place_cloud(steps, multiple, len(steps), [extent] * 3)[0]
