"""Collects a part's points, and the file's other points around them, from the chunks that may hold any."""

from typing import NamedTuple

import numpy as np

from ..compute.steps import tag_far_points
from ..engines.base import Points, Session
from ..formats.crs.decision import Placement
from ..spec.tags import IGNORED
from ..tiles.footprints import grown, widened
from ..tiles.reader import InputTile
from ..tiles.strips import reach_boxes


class Gathered(NamedTuple):
    points: Points  # on the host: the part's own, then those around them
    rows: np.ndarray  # of its own points in the file, in rising order


def gather(session: Session, tile: InputTile, box: np.ndarray, chunks: np.ndarray, placement: Placement) -> Gathered:
    """`box` and `chunks` are as in `Division`."""
    around, xp = _around(tile, box, placement), session.xp
    widest = np.concatenate([around[:, :2].min(axis=0), around[:, 2:4].max(axis=0)])
    wanted = np.all((chunks[:, :2] <= widest[2:]) & (chunks[:, 2:] >= widest[:2]), axis=1)
    x0, y0, x1, y1 = box.tolist()
    own, others, rows = [], [], [np.empty(0, np.int64)]
    for numbers, points in tile.decode_chunks(session, wanted):
        x, y = points.xyz[:, 0], points.xyz[:, 1]
        inside = xp.flatnonzero((x >= x0) & (x <= x1) & (y >= y0) & (y <= y1))
        own.append(points.take(inside).each(session.to_host))
        rows.append(tile.source.chunks.rows_in_file(numbers, session.to_host(inside)))
        points.tags[inside] = IGNORED  # so that they are not selected a second time
        tag_far_points(session, points, tile.frame, tile.recipe)
        others += session.select(points, [around])
    nothing = Points(np.empty((0, 3), np.int32), np.empty(0, np.uint8))
    return Gathered(Points.joined(np, own + others or [nothing]), np.concatenate(rows))


def _around(tile: InputTile, box: np.ndarray, placement: Placement) -> np.ndarray:
    """The boxes of the part's halo, for `Session.select`."""
    frame, reach = tile.frame, tile.recipe.halo_reach
    in_metres = np.sort(box.reshape(2, 2) * frame.step[:2] + frame.origin[:2], axis=0).reshape(1, 4).tolist()
    on_the_map = grown(in_metres, reach * max(*placement.scale, 1) - reach)
    if tile.recipe.buffered:  # any of the file's points may have a copy in a neighbour's strip
        return np.insert(widened(on_the_map, reach, frame), 4, 0, 1)
    return reach_boxes(tile.recipe, frame, on_the_map)
