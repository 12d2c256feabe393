"""Collects a part's points, and the file's other points around them, from the chunks that may hold any."""

from typing import NamedTuple

import numpy as np

from ..compute.steps import tag_far_points
from ..engines.base import Array, Points, Session
from ..formats.crs.decision import Placement
from ..tiles.footprints import grown, hull, widened
from ..tiles.reader import InputTile
from ..tiles.strips import reach_boxes


class Region(NamedTuple):
    """Where a part lies in its file."""

    box: np.ndarray  # x0, y0, x1, y1 in the file's integers. It includes its edges
    chunks: np.ndarray  # the numbers of those that may have points in it, or in its halo
    points: int  # about how many those are; rather more than fewer


class Gathered(NamedTuple):
    points: Points  # the part's own, then those around them
    rows: Array  # of its own points in the file, in rising order


def gather(session: Session, tile: InputTile, region: Region, placement: Placement, on_engine: bool) -> Gathered:
    """What it gathers is on the host, unless it is to stay `on_engine`."""
    around, chunks, xp = _around(tile, region.box, placement), tile.source.chunks, session.xp
    keep = session.upload if on_engine else session.to_host
    x0, y0, x1, y1 = region.box.tolist()
    own, others, rows = [], list[Points](), [keep(np.empty(0, np.int64))]
    for numbers, points in tile.decode_chunks(session, np.isin(np.arange(len(chunks)), region.chunks)):
        x, y = points.xyz[:, 0], points.xyz[:, 1]
        is_inside = (x >= x0) & (x <= x1) & (y >= y0) & (y <= y1)
        inside = xp.flatnonzero(is_inside)
        own.append(points.take(inside).each(keep))
        ends = np.cumsum(chunks.counts[numbers])
        skipped = session.upload(chunks.starts[numbers + 1] - ends)  # the rows before each chunk that were not decoded
        rows.append(keep(inside + skipped[xp.searchsorted(session.upload(ends), inside, side="right")]))
        if len(outside := points.take(xp.flatnonzero(~is_inside))):
            tag_far_points(session, outside, tile.frame, tile.recipe)
            others += (found.each(keep) for found in session.select(outside, [around]))
        del outside
    nothing = Points(np.empty((0, 3), np.int32), np.empty(0, np.uint8)).each(keep)
    keeper = xp if on_engine else np
    return Gathered(Points.joined(keeper, own + others or [nothing]), keeper.concatenate(rows))


def halo_box(tile: InputTile, box: np.ndarray, placement: Placement) -> np.ndarray:
    """One box that holds a part and all of its halo."""
    return hull(_around(tile, box, placement)[:, :4])


def _around(tile: InputTile, box: np.ndarray, placement: Placement) -> np.ndarray:
    """The boxes of the part's halo, for `Session.select`."""
    frame, reach = tile.frame, tile.recipe.halo_reach
    in_metres = np.sort(box.reshape(2, 2) * frame.step[:2] + frame.origin[:2], axis=0).reshape(1, 4).tolist()
    on_the_map = grown(in_metres, reach * max(*placement.scale, 1) - reach)
    if tile.recipe.buffered:  # any of the file's points may have a copy in a neighbour's strip
        return np.insert(widened(on_the_map, reach, frame), 4, 0, 1)
    return reach_boxes(tile.recipe, frame, on_the_map)
