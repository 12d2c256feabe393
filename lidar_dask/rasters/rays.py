"""Rays along the rows, columns and diagonals of a raster of blocks, and the walls that they cross."""

from types import ModuleType

from ..engines.base import Array
from .morphology import ZERO, neighbours

WALL = 800  # millimetres. A step between blocks is a wall if it exceeds the slope on either side by this much
SLOPE_CHANGE = 1.5  # allows for a slope that steepens


def walls_along(xp: ModuleType, rise: Array, row: int, column: int) -> Array:
    """`rise` where it is a wall and 0 where it continues a slope, for steps along one line. NaN at a gap."""
    rise_at = neighbours(xp, rise, 2)
    before = rise_at(-row, -column), rise_at(-2 * row, -2 * column)
    after = rise_at(row, column), rise_at(2 * row, 2 * column)
    up = xp.fmax(xp.fmax(xp.fmin(*before), xp.fmin(*after)), ZERO)  # the slope that two steps in a row keep up
    down = xp.fmin(xp.fmin(xp.fmax(*before), xp.fmax(*after)), ZERO)
    least = round(WALL * (row * row + column * column) ** 0.5)
    return xp.where((rise <= SLOPE_CHANGE * up + least) & (rise >= SLOPE_CHANGE * down - least), ZERO, rise)


class Rays:
    """One from every block, all in one direction. A long ray is two short ones joined, so it takes few operations.

    Its rasters start with a rim ahead of the rays, which each join uses up a part of.
    """

    def __init__(self, xp: ModuleType, shape: tuple[int, int], row: int, column: int) -> None:
        self._xp, self._shape, self._steps = xp, shape, (row, column)

    def start(self, raster: Array, length: int, rim: float) -> Array:
        """The values of rays of one block, with room for them to grow to `length`."""
        shape = tuple(size + abs(step) * (length - 1) for size, step in zip(self._shape, self._steps, strict=True))
        wider = self._xp.full(shape, rim, raster.dtype)
        wider[self._part(shape, self._shape, 0)] = raster
        return wider

    def halves(self, head: Array, tail: Array, length: int) -> tuple[Array, Array]:
        """For each block, the value of its own `head` ray of that length, and of the `tail` ray that follows it."""
        shape = tuple(size - abs(step) * length for size, step in zip(tail.shape, self._steps, strict=True))
        return head[self._part(head.shape, shape, 0)], tail[self._part(tail.shape, shape, length)]

    def _part(self, whole: tuple[int, ...], shape: tuple[int, ...], ahead: int) -> tuple[slice, ...]:
        sides = zip(whole, shape, self._steps, strict=True)
        starts = [step * ahead if step >= 0 else outer - size - ahead for outer, size, step in sides]
        return tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))
