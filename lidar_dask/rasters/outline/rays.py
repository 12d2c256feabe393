"""Rays along the rows, columns and diagonals of a raster of blocks, and the walls that they cross."""

from dataclasses import dataclass

import numpy as np

from ...engines.base import Array
from ..morphology import ZERO, neighbours

WALL = 800  # millimetres. A step between blocks is a wall if it exceeds the slope on either side by this much
SLOPE_CHANGE = 1.5  # allows for a slope that steepens


@dataclass(frozen=True)
class Rays:
    """One from every block in each of several directions, which take few operations.

    A stack of mirror images of the raster makes all of those directions the same. And a long ray is two short ones
    joined, so the stack starts with a rim ahead of the rays, of which each join uses up a part.
    """

    row: int  # a step in the stack
    column: int
    mirrors: tuple[tuple[int, int], ...]  # the order of each image's rows and columns. Opposite ones are in pairs

    @property
    def least_wall(self) -> int:
        return round(WALL * (self.row + self.column) ** 0.5)

    def mirrored(self, raster: Array) -> Array:
        return np.stack([raster[::rows, ::columns] for rows, columns in self.mirrors])

    def restored(self, stack: Array) -> list[Array]:
        """A raster for each direction."""
        return [stack[image, ::rows, ::columns] for image, (rows, columns) in enumerate(self.mirrors)]

    def ahead(self, stack: Array, steps: int) -> Array:
        return neighbours(stack, steps)(self.row * steps, self.column * steps)

    def walls(self, rise: Array) -> Array:
        """The `rise` of each step where it is a wall, and 0 where it continues a slope. NaN at a gap."""
        rise_at = neighbours(rise, 2)
        before, after = (
            [rise_at(self.row * steps, self.column * steps) for steps in side] for side in ((-1, -2), (1, 2))
        )
        up = np.fmax(np.fmax(np.fmin(*before), np.fmin(*after)), ZERO)  # the slope that two steps in a row keep up
        down = np.fmin(np.fmin(np.fmax(*before), np.fmax(*after)), ZERO)
        least = self.least_wall
        return np.where((rise <= SLOPE_CHANGE * up + least) & (rise >= SLOPE_CHANGE * down - least), ZERO, rise)

    def start(self, stack: Array, length: int, rim: float) -> Array:
        """The values of rays of one block, with room for them to grow to `length`."""
        images, rows, columns = stack.shape
        wider = np.full(
            (images, rows + self.row * (length - 1), columns + self.column * (length - 1)), rim, stack.dtype
        )
        wider[:, :rows, :columns] = stack
        return wider

    def halves(self, head: Array, tail: Array, length: int) -> tuple[Array, Array]:
        """For each block, the value of its own `head` ray of that length, and of the `tail` ray that follows it."""
        tail = tail[:, self.row * length :, self.column * length :]
        return head[:, : tail.shape[1], : tail.shape[2]], tail


EIGHT_DIRECTIONS = (
    Rays(0, 1, ((1, 1), (1, -1))),
    Rays(1, 0, ((1, 1), (-1, 1))),
    Rays(1, 1, ((1, 1), (-1, -1), (1, -1), (-1, 1))),
)
