"""A tile's margin: the points of its halo that get features too, since a function or a network reads them."""

import numpy as np

from ..compute.executor import Executor
from ..compute.memory import Workload
from ..compute.network import NetworkRun
from ..engines.base import Points, Search, Session
from ..spec.grid import Frame, Metric
from .footprints import MARGIN, Footprint, grown, ordered


def near_first(
    holder: Session,
    points: Points,
    own: int,
    frame: Frame,
    footprint: Footprint,
    part: list[float] | None,
    reach: float,
) -> tuple[Points, int]:
    """Puts the halo's points within reach before its others, which only shape their features.

    The own points lie in the footprint and, if given, in the part's box. Also returns where the others begin.
    """
    if len(points) == own:
        return points, own
    boxes = grown(_inside(footprint, part) if part else footprint, reach + MARGIN)
    xp, x, y = holder.xp, points.xyz[own:, 0], points.xyz[own:, 1]
    is_near = xp.zeros(len(x), np.bool_)
    for corners in (np.reshape(boxes, (-1, 2, 2)) - frame.origin[:2]) / frame.step[:2]:
        (x0, y0), (x1, y1) = ordered(*corners)
        is_near = is_near | (x >= x0) & (x <= x1) & (y >= y0) & (y <= y1)
    near = xp.flatnonzero(is_near)
    if len(near) < len(x):
        order = xp.concatenate([near, xp.flatnonzero(~is_near)])
        points = points.each(lambda array: xp.concatenate([array[:own], array[own:][order]]))
    return points, own + len(near)


def _inside(footprint: Footprint, box: list[float]) -> Footprint:
    cut = [[*map(max, each[:2], box[:2]), *map(min, each[2:], box[2:])] for each in footprint]
    return [[x0, y0, x1, y1] for x0, y0, x1, y1 in cut if x0 <= x1 and y0 <= y1]


def index_tile(
    executor: Executor,
    session: Session,
    workload: Workload,
    points: Points,
    own: int,
    frame: Frame,
    metric: Metric,
    footprint: Footprint,
    part: list[float] | None,
    spill_folder: str,
) -> Search:
    """Makes the recipe's `batch_columns` of the own points available. It may reorder the halo in `points`."""
    if executor.recipe.network is None:
        return executor.index(session, workload, points, frame, metric, own, spill_folder=spill_folder)
    holder = executor.holder(session, workload)
    reordered, near = near_first(holder, points, own, frame, footprint, part, executor.recipe.margin)
    points.xyz, points.tags, points.fields = reordered.xyz, reordered.tags, reordered.fields  # frees the old arrays
    run = NetworkRun(executor, session, workload, points, frame, own, near)
    run.encode(executor.index(session, workload, points, frame, metric, near, spill_folder=spill_folder), spill_folder)
    return run.classify()
