"""Runs a recipe's steps over the whole cloud, and joins their columns with those of the search."""

from collections.abc import Callable

from ..engines.base import Array, Points, Search, Session
from ..maps.shores import tag_shores
from ..spec.grid import Frame
from ..spec.raster_step import RASTERS
from ..spec.recipe import Recipe
from ..spec.steps import CloudStep
from ..spec.tin_step import TIN
from .columns import alone, side_by_side
from .rasterize import compute_rasters, tag_extremes
from .tin_heights import compute_tin_heights

Columns = dict[str, Array]
# Each gives its step's columns for the cloud's first points, of which it is told the number. It may change the tags.
RUNNERS: dict[str, Callable[[Session, Points, Frame, int, Recipe, CloudStep], Columns]] = {
    RASTERS: compute_rasters,
    TIN: compute_tin_heights,
}


def run_steps(holder: Session, points: Points, frame: Frame, queries: int, recipe: Recipe) -> Columns:
    columns: Columns = {}
    for step in recipe.feature_steps:
        with holder.stage("features"):
            columns |= RUNNERS[step.name](holder, points, frame, queries, recipe, step)
    return columns


def tag_far_points(session: Session, points: Points, frame: Frame, recipe: Recipe) -> None:
    """Tags the points that the far part of a halo is thinned to."""
    if recipe.halo_has_extremes and len(points):
        tag_extremes(session, points, frame)
    if recipe.halo_has_shores and len(points):
        tag_shores(session, points, frame)


class WithStepColumns(Search):
    """All of a recipe's columns: those of a search, if it has any, and those that its steps computed."""

    def __init__(self, session: Session, recipe: Recipe, search: Search | None, columns: Columns) -> None:
        self._session, self._recipe, self._search, self._columns = session, recipe, search, columns

    def rows(self, start: int, stop: int) -> Array:
        session, recipe = self._session, self._recipe
        places = {name: alone(session.upload(values[start:stop])) for name, values in self._columns.items()}
        if self._search is not None and recipe.searched is not None:
            searched = self._search.rows(start, stop)
            places |= {column.name: (searched, at) for at, column in enumerate(recipe.searched.columns)}
        with session.stage("features"):
            return side_by_side(session.xp, [places[column.name] for column in recipe.columns])
