"""Launches the rasters' kernels over cells or points, and makes the arrays that they fill."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...engines.base import Array, Launch, Session
from ...spec.raster_step import RASTERS
from ...spec.recipe import Recipe
from ..cells import CELL, Extent
from .constants import CONSTANTS, FILE

Shape = tuple[int, int]


class New(NamedTuple):
    """As an argument, an array that is to be made: a value for each cell or point, or several layers of them."""

    dtype: type
    layers: int = 0
    fill: int | None = None  # what it holds at first. Without one, the kernel has to write all of it


FLOATS, INTS, MARKS, COUNTS = New(np.float32), New(np.int32), New(np.bool_), New(np.int32, fill=0)


def kernels_for(recipe: Recipe) -> list[tuple[str, str, dict[str, int | float | str]]]:
    """What to compile ahead. One kernel stands for its whole file."""
    return [(FILE, "place_points", CONSTANTS) for step in recipe.steps if step.name == RASTERS]


@dataclass(frozen=True)
class Kernels:
    session: Session
    launch: Launch

    @classmethod
    def of(cls, session: Session) -> "Kernels | None":
        """None if the engine has no kernels."""
        launch = session.kernels(FILE, CONSTANTS)
        return cls(session, launch) if launch else None

    def over(self, shape: Shape, name: str, *arguments: Any) -> Any:
        """Runs a thread for each cell. Returns the `New` array, or a list of them if there are several."""
        return self.run(name, shape[0] * shape[1], shape, *shape, *arguments)

    def run(self, name: str, threads: int, shape: tuple[int, ...], *arguments: Any) -> Any:
        """As `over`. The `shape` is that of the new arrays."""
        made = {at: self.array(shape, new) for at, new in enumerate(arguments) if isinstance(new, New)}
        self.launch(name, threads, *(made.get(at, argument) for at, argument in enumerate(arguments)))
        arrays = list(made.values())
        return arrays[0] if len(arrays) == 1 else arrays

    def array(self, shape: tuple[int, ...], new: New) -> Array:
        xp, shape = self.session.xp, (new.layers, *shape) if new.layers else shape
        array = xp.empty(shape, new.dtype)
        if new.fill is not None:
            array.fill(new.fill)  # far less Python than `full`
        return array

    def read_count(self, count: Array) -> int:
        """Waits for the kernel that counts."""
        return int(self.session.to_host(count)[0])

    def mean_around(self, values: Array, steps: tuple[int, int, int]) -> Array:
        """As that of `morphology.py`, for float32."""
        (rows, columns), reach = values.shape, sum(steps)
        wider = rows + reach, columns + reach
        half = self.over(wider, "add_three_steps", values, rows, columns, reach, *steps, 1, FLOATS)
        return self.over((rows, columns), "add_three_steps", half, *wider, 0, *steps, 16 ** len(steps), FLOATS)


@dataclass(frozen=True)
class FusedCloud:
    """Points on three nested rasters. All keep their rows. One that is ignored, or not near, has a negative x."""

    kernels: Kernels
    extents: list[Extent]  # near, middle and far
    xyz: Array  # layers of int32 millimetres. x and y are from the near raster's south-west corner
    tags: Array
    lowest: Array  # int32 rasters of the near cells
    highest: Array
    counts: Array
    middle_lowest: Array  # of the points that are in no smaller raster
    middle_highest: Array
    far_lowest: Array

    @property
    def shape(self) -> Shape:
        return self.extents[0].shape(CELL)

    def over_cells(self, name: str, *arguments: Any) -> Any:
        return self.kernels.over(self.shape, name, *arguments)

    def over_points(self, name: str, *arguments: Any) -> Any:
        count = self.xyz.shape[1]
        return self.kernels.run(name, count, (count,), *self.shape, np.int64(count), self.xyz, *arguments)

    def scatter(self, name: str, *arguments: Any) -> Array:
        """Runs over the points, to fill a raster. Its `New` is the last argument."""
        raster = self.kernels.array(self.shape, arguments[-1])
        self.over_points(name, *arguments[:-1], raster)
        return raster
