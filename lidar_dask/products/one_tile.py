"""One tile as a user's function gets it, read in the caller's own process."""

import os
import tempfile
from dataclasses import replace
from typing import Any

from ..compute.executor import Executor
from ..engines.base import Session
from ..errors import RequestError, TileError
from ..machine.metrics import Meter
from ..planning.guess import STRETCH
from ..planning.layout import lay_out
from ..planning.plan import Plan, make_plan
from ..planning.tile import PlannedTile
from ..tiles import pipeline
from ..tiles.footprints import Footprint, are_near
from ..tiles.given import Tile
from ..tiles.halo import Halo
from ..tiles.reader import InputTile
from .functions import Functions


def read_tile(
    path: str | os.PathLike[str], *, reach: float = 0, config: str | os.PathLike[str] | None = None, **options: Any
) -> Tile:
    """The tile that `map_tiles` would give its function, to call and debug the function without a cluster.

    The options are those of `map_tiles`. `context` names the tiles that the halo comes from.
    """
    with tempfile.TemporaryDirectory() as unused:
        product = Functions.of(len, {**options, "output": unused}, config, reach)
        plan = make_plan([path], product)
    if (count := sum(not tile.context for tile in plan.tiles)) != 1:
        raise RequestError(f"{path} names {count} tiles. Give one, and the others as `context`.")
    try:
        return _read(plan, product)
    except TileError as error:
        raise RequestError(f"{plan.tiles[0].name} cannot be read with its halo. {error}") from None


def _read(plan: Plan, product: Functions) -> Tile:
    executor, meter, recipe = Executor(product.settings, None, product.recipe), Meter(), product.recipe
    first, *others = plan.tiles
    if first.error or not first.points:
        raise TileError(first.error or "It has no points, so a job would skip it.")
    location, far = pipeline.locate(executor, meter, first.path, None), STRETCH * recipe.halo_reach
    others = [other for other in others if _may_be_near(other, location.footprint, far)]
    found = dict(enumerate([location, *(pipeline.locate(executor, meter, tile.path, None) for tile in others)]))
    plan = replace(plan, tiles=[first, *others])
    layout = lay_out(plan, found)
    task = layout.tasks[0]
    strips = [
        pipeline.cut_strips(executor, meter, plan.tiles[other].path, found[other], {0: task.halo_footprint}, False)
        for other in layout.neighbours[0]
    ]
    tile = InputTile.read(executor, meter, first.path, location.digest)
    halo = Halo(tile, [cut.strips[0] for cut in strips], task.location, task.halo_footprint)
    workload = pipeline.workload_of(executor, task, tile, halo)

    def give(session: Session) -> Tile:
        return pipeline.give_tile(executor, session, task, tile, halo, workload, product.needed.reach)[0]

    return executor.run(give, meter, workload.demand())


def _may_be_near(tile: PlannedTile, footprint: Footprint, metres: float) -> bool:
    return not (tile.claimed_box and tile.header_fits) or are_near([tile.claimed_box], footprint, metres)
