"""The rasters of one block of the map, from points that the engine holds."""

import math

import numpy as np

from ..engines.base import Array, Points, Session
from ..engines.tin import NO_LEVEL, Tin
from ..spec.maps import LAYERS, STEPS, MapRequest
from ..spec.tags import GROUND, IGNORED
from .holes import filled
from .statistics import CellPoints, Statistics
from .territory import Territory
from .window import Window


def ground_tin(session: Session, xyz: Array, tags: Array, max_gap: float) -> Tin:
    """`max_gap` is in steps."""
    return session.tin(xyz[session.xp.flatnonzero(tags & np.uint8(GROUND))], math.floor(max_gap))


def heights_above(session: Session, tin: Tin, xyz: Array) -> Array:
    """In steps, or NO_LEVEL."""
    levels = tin.levels(xyz)
    return session.xp.where(levels == NO_LEVEL, levels, xyz[:, 2] - levels)


def draw_block(
    session: Session, request: MapRequest, territory: Territory, window: Window, points: Points
) -> dict[str, np.ndarray]:
    """Each product on the host, with NaN for no data. Holes are filled wrongly on a rim of `request.fill_rounds`.

    The points are in int32 steps, with x and y from the window's corner.
    """
    xp, grid = session.xp, territory.grid
    is_open, is_near = territory.open(window), territory.near(window, request.fill_rounds)
    tin = ground_tin(session, points.xyz, points.tags, grid.steps(request.max_gap)) if request.uses_tin else None
    rasters = {}
    if tin is not None and "dtm" in request.products:
        anchors = territory.boxes - np.tile(window.box(grid)[:2], 2)
        levels = xp.full(window.size, NO_LEVEL, np.int32)
        for marks, boxes in ((is_open & is_near, None), (is_open & ~is_near, anchors)):
            if marks.any():
                cells = xp.flatnonzero(session.upload(marks.reshape(-1)))
                levels[cells] = tin.levels(_centres(session, cells, window, grid.cell), boxes)
        terrain = xp.where(levels == NO_LEVEL, np.float32(np.nan), (levels / STEPS).astype(np.float32))
        rasters["dtm"] = terrain.reshape(window.shape)
    if others := [name for name in request.products if name != "dtm"]:
        wanted = territory.near(window, 2 * request.fill_rounds)
        in_cells = _in_cells(session, points, wanted, grid.cell, tin if request.uses_heights else None)
        statistics, is_given = Statistics(in_cells, grid, request.min_height), session.upload(is_open & is_near)
        with session.stage("features"):
            for name in others:
                values = statistics.values(name).reshape(window.shape)
                values = filled(xp, values, request.fill_rounds) if LAYERS[name].can_be_filled else values
                rasters[name] = xp.where(is_given, values, np.float32(np.nan))
    return dict(zip(rasters, session.to_host(xp.stack(list(rasters.values()))), strict=True))


def _centres(session: Session, cells: Array, window: Window, cell: int) -> Array:
    centres, columns = session.xp.zeros((len(cells), 3), np.int32), window.shape[1]
    centres[:, 0], centres[:, 1] = cells % columns * cell + cell // 2, cells // columns * cell + cell // 2
    return centres


def _in_cells(session: Session, points: Points, wanted: np.ndarray, cell: int, tin: Tin | None) -> CellPoints:
    """The points in the wanted cells, less the ignored."""
    xp, (rows, columns) = session.xp, wanted.shape
    with session.stage("features"):
        x, y = (xp.clip(points.xyz[:, axis] // cell, -1, size) for axis, size in enumerate((columns, rows)))
        with_rim = session.upload(np.pad(wanted, 1).reshape(-1))
        chosen = xp.flatnonzero(
            with_rim[y * (columns + 2) + x + (columns + 3)] & (points.tags & np.uint8(IGNORED) == 0)
        )
        cells, xyz = (y * columns + x)[chosen], points.xyz[chosen]
        del x, y
        is_ground = points.tags[chosen] & np.uint8(GROUND) != 0
        classes, returns = (
            points.fields[name][chosen] if name in points.fields else None
            for name in ("classification", "return_number")
        )
    heights = None if tin is None else heights_above(session, tin, xyz)
    return CellPoints(xp, wanted.size, cells, xyz[:, 2], is_ground, heights, classes, returns)
