"""The step that gives each point its height above the ground's TIN."""

import numpy as np

from ..engines.base import CORE, Array, Extent, Points, Session
from ..engines.tin import NO_LEVEL
from ..maps.block import ground_tin, heights_above
from ..maps.window import in_steps, step_terms
from ..spec.grid import Frame, Metric, Triple, is_whole, triple
from ..spec.maps import MAX_GAP, STEPS, Grid
from ..spec.recipe import Recipe
from ..spec.steps import CloudStep
from ..spec.tags import IGNORED
from ..spec.units import METRES_PER_UNIT
from .columns import rounded
from .partition import cut

BLOCK_METRES = 10_000  # a wider cloud is taken a block at a time, so that its steps fit in 32 bits


def compute_tin_heights(
    holder: Session, points: Points, frame: Frame, queries: int, recipe: Recipe, step: CloudStep
) -> dict[str, Array]:
    xp, metric, extent = holder.xp, Metric.of(np.abs(frame.step)), holder.inspect(points.xyz)
    if ((extent.high - extent.low) * np.abs(frame.step))[:2].max() <= BLOCK_METRES:
        heights = _heights(holder, points, frame, queries, extent)
    else:
        heights = xp.empty(queries, np.float32)
        for count, rows in cut(holder, points, queries, metric, (0, MAX_GAP), lambda _, side: side <= BLOCK_METRES):
            block = points.take(rows)
            heights[rows[:count]] = _heights(holder, block, frame, count, holder.inspect(block.xyz))
    is_ignored = points.tags[:queries] & np.uint8(CORE) == np.uint8(IGNORED)
    return {step.columns[0]: rounded(xp, xp.where(is_ignored, np.float32(np.nan), heights), recipe.dropped_bits)}


def _heights(holder: Session, points: Points, frame: Frame, queries: int, extent: Extent) -> Array:
    unit = _unit_of(frame)
    terms = step_terms(frame, unit, np.zeros(2))
    corner = np.floor(extent.low * terms[1] + terms[2])[:2]
    xyz = in_steps(holder, points.xyz, step_terms(frame, unit, corner), (extent.low[2], extent.high[2]))
    tin = ground_tin(holder, xyz, points.tags, Grid(STEPS, (0, 0), unit).steps(MAX_GAP))
    heights = heights_above(holder, tin, xyz[:queries])
    return holder.xp.where(heights == NO_LEVEL, np.float32(np.nan), (heights * (unit[2] / STEPS)).astype(np.float32))


def _unit_of(frame: Frame) -> Triple:
    """In metres: a foot if the frame's step is a decimal share of one, so that its points lie on whole steps."""
    feet = [METRES_PER_UNIT["ft"], METRES_PER_UNIT["us-ft"]]
    across, up = (next((foot for foot in feet if is_whole(np.array(s / foot * 1e7))), 1.0) for s in frame.step[::2])
    return triple([across, across, up])
