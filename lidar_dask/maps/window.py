"""Rectangles of cells, and coordinates in steps from their corner."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from ..engines.base import Array, Session
from ..engines.tin import MOST_COORDINATE
from ..spec.grid import Frame, Triple
from ..spec.maps import STEPS, Grid

# Added before rounding. No decimal grid then has a point on a tie, which each origin would settle anew.
TIE_BREAKER = 0.067853219
# x and y are rounded down, so that no point changes its cell.
ROUNDING = np.array([TIE_BREAKER - 0.5, TIE_BREAKER - 0.5, TIE_BREAKER])


@dataclass(frozen=True)
class Window:
    """The columns from `west` up to `east`, and the rows from `south` up to `north`. Its arrays begin in the south."""

    west: int
    south: int
    east: int
    north: int

    @classmethod
    def touching(cls, box: np.ndarray, grid: Grid) -> "Window":
        """The cells that meet a box of steps."""
        west, south, east, north = ((box - np.tile(grid.shift, 2)) // grid.cell).tolist()
        return cls(west, south, east + 1, north + 1)

    @classmethod
    def centred_in(cls, box: np.ndarray, grid: Grid) -> "Window":
        """The cells whose centre lies in a box of steps."""
        x0, y0, x1, y1 = (box - np.tile(grid.shift, 2) - grid.cell // 2).tolist()
        return cls(-(-x0 // grid.cell), -(-y0 // grid.cell), x1 // grid.cell + 1, y1 // grid.cell + 1)

    @classmethod
    def around(cls, windows: Sequence["Window"]) -> "Window":
        west, south, east, north = zip(*map(astuple, windows), strict=True)
        return cls(min(west), min(south), max(east), max(north))

    def __and__(self, other: "Window") -> "Window":
        west, south, east, north = zip(astuple(self), astuple(other), strict=True)
        return Window(max(west), max(south), min(east), min(north))

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.north - self.south, 0), max(self.east - self.west, 0)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def grown(self, cells: int) -> "Window":
        return Window(self.west - cells, self.south - cells, self.east + cells, self.north + cells)

    def halves(self) -> tuple["Window", "Window"]:
        west, south, east, north = self.west, self.south, self.east, self.north
        if east - west >= north - south:
            return Window(west, south, (west + east) // 2, north), Window((west + east) // 2, south, east, north)
        return Window(west, south, east, (south + north) // 2), Window(west, (south + north) // 2, east, north)

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Where in an array of the outer window the cells that both have are."""
        rows = slice(max(self.south - outer.south, 0), max(self.north - outer.south, 0))
        return rows, slice(max(self.west - outer.west, 0), max(self.east - outer.west, 0))

    def box(self, grid: Grid) -> np.ndarray:
        """Its edges, in steps."""
        return np.array([self.west, self.south, self.east, self.north]) * grid.cell + np.tile(grid.shift, 2)


def step_terms(frame: Frame, unit: Triple, corner: np.ndarray) -> np.ndarray:
    """For `Session.snap`: from the frame's integers to steps, with x and y measured from the corner."""
    factor, shift = np.divide([frame.step, frame.origin], unit) * STEPS
    return np.array([np.zeros(3), factor, shift - [*corner, 0] + ROUNDING])


def in_steps(session: Session, xyz: Array, terms: np.ndarray, z_range: tuple[float, float]) -> Array:
    """As int32. x and y must fit; z is cut off at MOST_COORDINATE, beyond which are only strays."""
    if np.abs(np.multiply(z_range, terms[1, 2]) + terms[2, 2]).max() < MOST_COORDINATE:
        return session.snap(xyz, terms, False)
    return session.xp.clip(session.snap(xyz, terms, True), -MOST_COORDINATE, MOST_COORDINATE).astype(np.int32)
