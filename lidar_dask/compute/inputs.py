"""A caller's arrays, checked and in one form."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..engines.base import CORE, Array
from ..errors import RequestError
from ..machine import host
from ..spec.features import Needs
from ..spec.grid import DECIMAL_TOLERANCE, DECIMALS
from ..spec.recipe import IGNORED, MULTIPLE, Recipe
from .interchange import is_cupy

MAX_POINTS = 2**31 - 1
CHECKED_ROWS = 1 << 18  # at a time, so that a pass over the cloud takes little memory
SLOTS_PER_CORE_POINT = 16


def module_of(array: Any) -> Any:
    return sys.modules["cupy"] if is_cupy(array) else np


def has_mask(*arrays: Any) -> bool:
    return any(isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array) for array in arrays)


@dataclass(frozen=True)
class Input:
    xyz: Array
    tags: Array | None
    neighbors: Array | None
    precision: np.dtype | None  # the coordinates' type, if they are floats of fewer than 64 bits
    queries: int  # the first rows, for which results are wanted
    answered_by: np.ndarray | None = None  # for each query, the one whose results it gets, if that may be another

    @classmethod
    def checked(
        cls, recipe: Recipe, xyz: Any, classification: Any, withheld: Any, neighbors: Any, number_of_returns: Any
    ) -> "Input":
        """A point whose coordinates or class are masked is ignored, as a withheld one is."""
        masks = [np.ma.getmaskarray(xyz).any(axis=-1)] if has_mask(xyz) else []
        xyz, precision = _coordinates(xyz)
        xp, tags = module_of(xyz), None
        if recipe.uses_classes:
            classes = per_point(xyz, classification, "classification", "Heights and ignore_classes need")
            if len(classes) and (classes.dtype.kind not in "iu" or classes.min() < 0 or classes.max() > 255):
                raise RequestError("classification must hold whole numbers from 0 to 255.")
            tags = xp.asarray(recipe.tag_table()[0])[classes] if len(classes) else None
            masks += [np.ma.getmaskarray(classification)] if has_mask(classification) else []
        if recipe.ignore_withheld:
            masks.append(per_point(xyz, withheld, "withheld", "ignore_withheld needs").astype(bool))
        if Needs.RETURNS in recipe.needs:
            returns = per_point(xyz, number_of_returns, "number_of_returns", "The share of multiple returns needs")
            multiple = (returns > 1) * np.uint8(MULTIPLE)
            tags = multiple if tags is None else tags | multiple
        for mask in masks:
            tags = xp.where(xp.asarray(mask), np.uint8(IGNORED), np.uint8(0) if tags is None else tags)
        if neighbors is not None:
            neighbors = _array(neighbors, masked=-1)
            if len(neighbors) != len(xyz):
                raise RequestError(f"neighbors has {len(neighbors)} rows, and there are {len(xyz)} points.")
            if neighbors.size and not -1 <= int(neighbors.min()) <= int(neighbors.max()) <= len(xyz):
                raise RequestError(f"neighbors must be row numbers of xyz, with -1 or {len(xyz)} for a missing one.")
        return cls(xyz, tags, neighbors, precision, len(xyz))

    def with_core_points(self, at: Any, recipe: Recipe) -> "Input":
        """Puts these points first, as the only queries. They are in no neighbourhood, unless they are the cloud's."""
        xp, (cores, precision) = module_of(self.xyz), _coordinates(at, "at")
        if len(cores) + len(self.xyz) > MAX_POINTS:
            raise RequestError(f"One call takes at most {MAX_POINTS:,} points. Give fewer in `at`.")
        own = xp.full(len(cores), CORE, np.uint8)
        if has_mask(at):
            own = xp.where(xp.asarray(np.ma.getmaskarray(at).any(axis=1)), np.uint8(IGNORED), own)
        tags = xp.zeros(len(self.xyz), np.uint8) if self.tags is None else self.tags
        joined = replace(
            self,
            xyz=xp.concatenate([_on_grid_of(self.xyz, _beside(self.xyz, cores)), self.xyz]),
            tags=xp.concatenate([own, tags]),
            precision=self.precision or precision,
            queries=len(cores),
        )
        knows_itself = bool(recipe.needs & (Needs.HEIGHT | Needs.TERRAIN)) or "mean_distance" in recipe.features
        return joined._with_own_points_first() if knows_itself and len(cores) else joined

    def _with_own_points_first(self) -> "Input":
        """A core point that is a point of the cloud takes that one's place in it.

        Otherwise it would not be ground, and would have that point as a neighbour other than itself.
        """
        assert self.tags is not None
        xp, (cores, rows) = module_of(self.xyz), _equal_points(self.xyz, self.tags, self.queries)
        rows, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
        answered_by = np.arange(self.queries)
        answered_by[cores] = cores[first][inverse]  # a point may be asked for twice, and is in the cloud once
        tags = self.tags.copy()
        tags[xp.asarray(cores[first])] = tags[xp.asarray(rows)]
        tags[xp.asarray(rows)] = IGNORED
        return replace(self, tags=tags, answered_by=answered_by if len(rows) < len(cores) else None)

    def answers(self, values: Array) -> Array:
        """A column of results, as the caller is to get it."""
        return values if self.answered_by is None else values[module_of(values).asarray(self.answered_by)]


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


def _coordinates(given: Any, name: str = "xyz") -> tuple[Array, np.dtype | None]:
    xyz = _array(given)
    if xyz.dtype == object and hasattr(given, "dtypes"):  # a frame of pandas' nullable or Arrow columns
        kinds = [getattr(kind, "numpy_dtype", kind) for kind in given.dtypes]
        if all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in kinds):
            xyz = given.to_numpy(np.result_type(np.float32, *kinds), na_value=np.nan)
    xyz = xyz.reshape(0, 3) if xyz.shape == (0,) else xyz
    if xyz.ndim != 2 or xyz.shape[1] != 3 or xyz.dtype.kind not in "fiu":
        raise RequestError(f"{name} must be numbers of shape (n, 3), not {xyz.dtype} of shape {xyz.shape}.")
    if len(xyz) > MAX_POINTS:
        raise RequestError(f"One call takes at most {MAX_POINTS:,} points. Write tiles, and submit those.")
    if has_mask(given):  # what lies under a mask must not choose the grid
        masked = np.ma.getmaskarray(given).any(axis=1, keepdims=True)
        xyz = np.where(masked, xyz[np.argmin(masked)], xyz)
    precision = xyz.dtype.newbyteorder("=") if xyz.dtype.kind == "f" and xyz.itemsize < 8 else None
    return xyz if xyz.dtype in (np.float64, np.float32) else xyz.astype(np.float64), precision


def _array(values: Any, masked: int = 0) -> Array:
    if has_mask(values):
        return values.astype(np.int64 if masked < 0 else values.dtype).filled(masked)
    return values if is_cupy(values) else np.asarray(values)


def per_point(xyz: Array, values: Any, name: str, who: str) -> Array:
    if values is None:
        raise RequestError(f"{who} each point's {name}: pass {name}=las.{name}.")
    values = _array(values)
    if values.shape != (len(xyz),):
        raise RequestError(f"{name} must have the shape ({len(xyz)},), not {values.shape}.")
    return _beside(xyz, values)


def _beside(xyz: Array, values: Array) -> Array:
    """The values, on the host or on the GPU as `xyz` is."""
    return module_of(xyz).asarray(values.get() if is_cupy(values) and not is_cupy(xyz) else values)
