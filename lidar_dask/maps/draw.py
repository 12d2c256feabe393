"""The rasters of a tile and its halo. An ordinary tile is one block; one that is too large or too wide is halved."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..engines.base import Array, Points, Session
from ..engines.tin import MOST_COORDINATE
from ..spec.grid import Frame
from ..spec.maps import MapRequest
from ..spec.tags import GROUND
from ..spec.tin_step import MOST_BLOCK_CELLS
from .block import draw_block
from .territory import Territory
from .window import Window, in_steps, step_terms

SMALLEST_BLOCK = 32.0  # metres. Halving it again would leave it with nearly as much halo


@dataclass(frozen=True)
class Patch:
    window: Window
    values: dict[str, np.ndarray]  # float32 for each product, with NaN for no data


def pasted(patches: Sequence[Patch], product: str, window: Window) -> np.ndarray:
    """Where patches overlap, those that have data agree."""
    raster = np.full(window.shape, np.nan, np.float32)
    for patch in patches:
        values = patch.values[product]
        np.copyto(raster[patch.window.within(window)], values, where=values == values)
    return raster


class Drawing:
    def __init__(
        self, request: MapRequest, territory: Territory, holder: Session, points: Points, frame: Frame
    ) -> None:
        """The `holder` has the points: it is the engine's session, or else the host's."""
        self._request, self._territory, self._grid = request, territory, territory.grid
        self._holder, self._points, self._frame = holder, points, frame
        self._rim = request.fill_rounds
        self._gap = math.ceil(self._grid.steps(request.max_gap)) if request.uses_tin else 0
        self._terms = step_terms(frame, self._grid.unit, np.zeros(2))
        extent = holder.inspect(points.xyz)
        self._z_range = extent.low[2], extent.high[2]
        corners = np.sort(np.rint([extent.low, extent.high] * self._terms[1] + self._terms[2]), axis=0)
        self._box = corners[:, :2].reshape(-1).astype(np.int64)  # of all the points

    def patches(self, session: Session, fits: Callable[[int, int], bool]) -> Iterator[Patch]:
        """One for each block that has data. `fits` is given a block's points and cells."""
        for window, rows in self._blocks(fits):
            padded, points = window.grown(self._rim), self._points.take(rows).each(session.upload)
            terms = step_terms(self._frame, self._grid.unit, padded.box(self._grid)[:2])
            points.xyz = in_steps(session, points.xyz, terms, self._z_range)
            values = draw_block(session, self._request, self._territory, padded, points)
            del points
            yield from _trimmed(window, {name: raster[window.within(padded)] for name, raster in values.items()})

    def _blocks(self, fits: Callable[[int, int], bool]) -> Iterator[tuple[Window, Array | slice]]:
        # A spot in a triangle is within half its circle's width of a corner, whose tile answers for it.
        beyond = self._gap // 2 // self._grid.cell + 1 if "dtm" in self._request.products else 0
        window = self._territory.window.grown(max(beyond, self._rim)) & Window.touching(self._box, self._grid)
        corner, is_block = np.tile(window.grown(self._rim).box(self._grid)[:2], 2), partial(self._is_block, fits)
        if not window.size:
            return
        if np.abs(self._box - corner).max() < MOST_COORDINATE and is_block(window, len(self._points)):
            yield window, slice(None)
            return
        waiting = [(window, self._holder.xp.arange(len(self._points), dtype=np.int32))]
        while waiting:
            window, rows = waiting.pop()
            rows = self._within_reach(window, rows)
            if len(rows) and is_block(window, len(rows)):
                yield window, rows
            elif len(rows):
                waiting += [(half, rows) for half in window.halves()]

    def _is_block(self, fits: Callable[[int, int], bool], window: Window, points: int) -> bool:
        padded, side = window.grown(self._rim), max(window.shape)
        if padded.size > MOST_BLOCK_CELLS or max(padded.shape) * self._grid.cell + 2 * self._gap > MOST_COORDINATE:
            return False
        return fits(points, padded.size) or side == 1 or side * self._grid.cell_metres <= SMALLEST_BLOCK

    def _within_reach(self, window: Window, rows: Array) -> Array:
        """Those in the window, and the ground around it."""
        box = window.grown(self._rim).box(self._grid).reshape(2, 2)
        for axis in (0, 1):
            values, inside = self._points.xyz[rows, axis], []
            for reach in (1, self._gap + 1):
                edges = (box[:, axis] + [-reach, reach] - self._terms[2, axis]) / self._terms[1, axis]
                inside.append((values >= edges.min()) & (values <= edges.max()))
            rows = rows[inside[0] | inside[1] & (self._points.tags[rows] & np.uint8(GROUND) != 0)]
        return rows


def _trimmed(window: Window, values: dict[str, np.ndarray]) -> list[Patch]:
    """Without the rim that has no data; nothing if that is all."""
    has_data = np.logical_or.reduce([raster == raster for raster in values.values()])
    rows, columns = (np.flatnonzero(has_data.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        return []
    west, south = window.west, window.south
    inner = Window(west + columns[0], south + rows[0], west + columns[-1] + 1, south + rows[-1] + 1)
    return [Patch(inner, {name: raster[inner.within(window)] for name, raster in values.items()})]
