"""A caller's arrays, checked and in one form."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engines.base import Array
from ..errors import RequestError
from ..spec.recipe import Recipe
from ..spec.tags import IGNORED, MULTIPLE
from .interchange import is_cupy

MAX_POINTS = 2**31 - 1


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
        xyz, precision = coordinates(xyz)
        xp, tags = module_of(xyz), None
        if recipe.uses_classes:
            classes = per_point(xyz, classification, "classification", "Heights and ignore_classes need")
            if len(classes) and (classes.dtype.kind not in "iu" or classes.min() < 0 or classes.max() > 255):
                raise RequestError("classification must hold whole numbers from 0 to 255.")
            tags = xp.asarray(recipe.tag_table()[0])[classes] if len(classes) else None
            masks += [np.ma.getmaskarray(classification)] if has_mask(classification) else []
        if recipe.ignore_withheld:
            masks.append(per_point(xyz, withheld, "withheld", "ignore_withheld needs").astype(bool))
        if recipe.tags_returns:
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

    def answers(self, values: Array) -> Array:
        """A column of results, as the caller is to get it."""
        return values if self.answered_by is None else values[module_of(values).asarray(self.answered_by)]


def coordinates(given: Any, name: str = "xyz") -> tuple[Array, np.dtype | None]:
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
    return beside(xyz, values)


def beside(xyz: Array, values: Array) -> Array:
    """The values, on the host or on the GPU as `xyz` is."""
    return module_of(xyz).asarray(values.get() if is_cupy(values) and not is_cupy(xyz) else values)
