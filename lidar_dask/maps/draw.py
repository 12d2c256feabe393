"""The rasters of a tile and its halo. An ordinary tile is one block; one that is too large or too wide is halved."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..engines.base import Array, Points, Session
from ..engines.tin import MOST_COORDINATE
from ..spec.grid import Frame
from ..spec.maps import MapRequest
from ..spec.tags import GROUND
from .block import BlockPoints, draw_block
from .territory import Territory
from .window import Window, in_steps, step_terms

MOST_BLOCK_CELLS = 1 << 24
SMALLEST_BLOCK = 32.0  # metres. Halving it again would leave it with nearly as much halo


@dataclass(frozen=True)
class Rasters:
    window: Window
    values: dict[str, np.ndarray]  # float32, with NaN for no data


@dataclass(frozen=True)
class Cloud:
    holder: Session  # of its arrays: the engine's session, or else the host's
    points: Points
    fields: dict[str, Array]
    frame: Frame


def draw(
    session: Session, request: MapRequest, territory: Territory, cloud: Cloud, fits: Callable[[int, int], bool]
) -> Rasters | None:
    """They span the footprint, and whatever data lies beyond it. `fits` is given a block's points and cells."""
    parts = []
    for window, points in _Blocks(session, request, territory, cloud, fits):
        padded = window.grown(request.fill_rounds)
        values = draw_block(session, request, territory, padded, points)
        parts += _trimmed(window, {name: raster[window.within(padded)] for name, raster in values.items()})
    inside = (Window.centred_in(box, territory.grid) for box in territory.boxes)
    windows = [window for window in (*inside, *(part.window for part in parts)) if window.size]
    if not windows:
        return None
    whole = Window.around(windows)
    values = {name: np.full(whole.shape, np.nan, np.float32) for name in request.products}
    for part in parts:
        for name, raster in part.values.items():
            values[name][part.window.within(whole)] = raster
    return Rasters(whole, values)


def _trimmed(window: Window, values: dict[str, np.ndarray]) -> list[Rasters]:
    """Without the rim that has no data; nothing if that is all."""
    has_data = np.logical_or.reduce([raster == raster for raster in values.values()])
    rows, columns = (np.flatnonzero(has_data.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        return []
    west, south = window.west, window.south
    inner = Window(west + columns[0], south + rows[0], west + columns[-1] + 1, south + rows[-1] + 1)
    return [Rasters(inner, {name: raster[inner.within(window)] for name, raster in values.items()})]


class _Blocks:
    def __init__(
        self,
        session: Session,
        request: MapRequest,
        territory: Territory,
        cloud: Cloud,
        fits: Callable[[int, int], bool],
    ) -> None:
        self._session, self._cloud, self._fits, self._grid = session, cloud, fits, territory.grid
        self._rim = request.fill_rounds
        self._gap = math.ceil(self._grid.steps(request.max_gap)) if request.uses_tin else 0
        self._terms = step_terms(cloud.frame, self._grid.unit, np.zeros(2))
        extent = cloud.holder.inspect(cloud.points.xyz)
        self._z_range = extent.low[2], extent.high[2]
        corners = np.sort(np.rint([extent.low, extent.high] * self._terms[1] + self._terms[2]), axis=0)
        self._box = corners[:, :2].reshape(-1).astype(np.int64)  # of the cloud
        # A spot in a triangle is within half its circle's width of a corner, whose tile answers for it.
        beyond = self._gap // 2 // self._grid.cell + 1 if "dtm" in request.products else 0
        self._window = territory.window.grown(max(beyond, self._rim)) & Window.touching(self._box, self._grid)

    def __iter__(self) -> Iterator[tuple[Window, BlockPoints]]:
        corner = np.tile(self._window.box(self._grid)[:2], 2)
        has_far_strays = np.abs(self._box - corner).max() > MOST_COORDINATE - self._rim * self._grid.cell
        if not has_far_strays and self._is_block(self._window, len(self._cloud.points)):
            yield self._window, self._gathered(self._window, slice(None))
        else:
            yield from self._halved(self._window, self._cloud.holder.xp.arange(len(self._cloud.points), dtype=np.int32))

    def _halved(self, window: Window, rows: Array) -> Iterator[tuple[Window, BlockPoints]]:
        rows = self._within_reach(window, rows)
        if len(rows) and self._is_block(window, len(rows)):
            yield window, self._gathered(window, rows)
        elif len(rows):
            for half in window.halves():
                yield from self._halved(half, rows)

    def _is_block(self, window: Window, points: int) -> bool:
        padded, side = window.grown(self._rim), max(window.shape)
        if padded.size > MOST_BLOCK_CELLS or max(padded.shape) * self._grid.cell + 2 * self._gap > MOST_COORDINATE:
            return False
        return self._fits(points, padded.size) or side == 1 or side * self._grid.cell_metres <= SMALLEST_BLOCK

    def _within_reach(self, window: Window, rows: Array) -> Array:
        points, box = self._cloud.points, window.grown(self._rim).box(self._grid).reshape(2, 2)
        for axis in (0, 1):
            values, inside = points.xyz[rows, axis], []
            for reach in (1, self._gap + 1):
                low, high = sorted((box[:, axis] + [-reach, reach] - self._terms[2, axis]) / self._terms[1, axis])
                inside.append((values >= np.float64(low)) & (values <= np.float64(high)))
            rows = rows[inside[0] | inside[1] & (points.tags[rows] & np.uint8(GROUND) != 0)]
        return rows

    def _gathered(self, window: Window, rows: Array | slice) -> BlockPoints:
        cloud, upload = self._cloud, self._session.upload
        terms = step_terms(cloud.frame, self._grid.unit, window.grown(self._rim).box(self._grid)[:2])
        xyz = in_steps(self._session, upload(cloud.points.xyz[rows]), terms, self._z_range)
        fields = {name: upload(values[rows]) for name, values in cloud.fields.items()}
        return BlockPoints(xyz, upload(cloud.points.tags[rows]), fields)
