"""Core points: the chosen points at which features are wanted, from the neighbourhoods of a whole cloud."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..engines.base import CORE, Array
from ..errors import RequestError
from ..machine import host
from ..spec.features import Needs
from ..spec.grid import DECIMAL_TOLERANCE, DECIMALS
from ..spec.recipe import Recipe
from ..spec.tags import IGNORED
from .inputs import MAX_POINTS, Input, beside, coordinates, has_mask, module_of
from .interchange import is_cupy

CHECKED_ROWS = 1 << 18  # at a time, so that a pass over the cloud takes little memory
SLOTS_PER_CORE_POINT = 16


def with_core_points(given: Input, at: Any, recipe: Recipe) -> Input:
    """Puts these points first, as the only queries. They are in no neighbourhood, unless they are the cloud's."""
    xp, (cores, precision) = module_of(given.xyz), coordinates(at, "at")
    if len(cores) + len(given.xyz) > MAX_POINTS:
        raise RequestError(f"One call takes at most {MAX_POINTS:,} points. Give fewer in `at`.")
    own = xp.full(len(cores), CORE, np.uint8)
    if has_mask(at):
        own = xp.where(xp.asarray(np.ma.getmaskarray(at).any(axis=1)), np.uint8(IGNORED), own)
    tags = xp.zeros(len(given.xyz), np.uint8) if given.tags is None else given.tags
    joined = replace(
        given,
        xyz=xp.concatenate([_on_grid_of(given.xyz, beside(given.xyz, cores)), given.xyz]),
        tags=xp.concatenate([own, tags]),
        precision=given.precision or precision,
        queries=len(cores),
    )
    knows_itself = bool(recipe.needs & (Needs.HEIGHT | Needs.TERRAIN)) or "mean_distance" in recipe.features
    return _with_own_points_first(joined) if knows_itself and len(cores) else joined


def _with_own_points_first(given: Input) -> Input:
    """A core point that is a point of the cloud takes that one's place in it.

    Otherwise it would not be ground, and would have that point as a neighbour other than itself.
    """
    assert given.tags is not None
    xp, (cores, rows) = module_of(given.xyz), _equal_points(given.xyz, given.tags, given.queries)
    rows, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    answered_by = np.arange(given.queries)
    answered_by[cores] = cores[first][inverse]  # a point may be asked for twice, and is in the cloud once
    tags = given.tags.copy()
    tags[xp.asarray(cores[first])] = tags[xp.asarray(rows)]
    tags[xp.asarray(rows)] = IGNORED
    return replace(given, tags=tags, answered_by=answered_by if len(rows) < len(cores) else None)


def _equal_points(xyz: Array, tags: Array, queries: int) -> tuple[np.ndarray, np.ndarray]:
    """The core points that lie exactly on a point of the cloud which is not ignored, and the first such row of each."""
    xp, slots = module_of(xyz), max(SLOTS_PER_CORE_POINT * queries, 1 << 20) | 1

    def slots_of(points: Array) -> Array:
        """Equal points share a slot, and few others do."""
        x, y, z = (points[:, axis].astype(np.float64) for axis in range(3))
        return (x + y * math.pi + z * math.e + 1).view(np.int64) % slots

    is_wanted = xp.zeros(slots, bool)
    with np.errstate(invalid="ignore", over="ignore"):  # such coordinates are refused later
        is_wanted[slots_of(xyz[:queries])] = True
        blocks = host.slices(len(xyz), CHECKED_ROWS)
        is_near = xp.concatenate([is_wanted[slots_of(xyz[block])] for block in blocks])
    is_core = tags == CORE
    rows = xp.flatnonzero(is_near & (is_core | (tags & np.uint8(IGNORED) == 0)))
    rows, points = (own.get() if is_cupy(own) else own for own in (rows, xyz[rows]))
    order = np.lexsort([rows < queries, *points.T])  # equal points follow each other, those of the cloud first
    rows, points = rows[order], points[order]
    begins = np.concatenate([[True], (points[1:] != points[:-1]).any(axis=1)])[: len(rows)]
    first = rows[begins][np.cumsum(begins) - 1]
    found = (rows < queries) & (first >= queries)
    return rows[found], first[found]


def _on_grid_of(xyz: Array, cores: Array) -> Array:
    """Core points are rounded to the finest decimal grid, if the cloud lies on that.

    One of them off it would have the whole cloud rounded to a binary grid, which breaks its ties another way.
    """
    if not len(xyz) or not len(cores):
        return cores
    xp, origin, per_unit = module_of(xyz), xyz[0].astype(np.float64), 10.0 ** (DECIMALS - 1)

    def rounded(points: Array) -> Array:
        return origin + xp.rint((points - origin) * per_unit) / per_unit

    def fit(points: Array) -> Array:
        return abs(rounded(points) - points) <= DECIMAL_TOLERANCE

    with np.errstate(invalid="ignore", over="ignore"):  # such coordinates are refused later
        if fit(cores).all() or not all(fit(xyz[block]).all() for block in host.slices(len(xyz), CHECKED_ROWS)):
            return cores
        return xp.where(fit(cores), cores, rounded(cores))
