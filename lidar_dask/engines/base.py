"""What an engine offers. The code above it is written once, against these classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import RequestError
from ..formats.source import Source
from ..machine.metrics import Meter
from ..spec.features import MAX_NEIGHBOURS
from ..spec.grid import Metric
from ..spec.recipe import Recipe

Array = Any  # a NumPy or a CuPy array, whichever the engine works on
Consumer = Callable[[int, np.ndarray], None]
CELL_TABLE_SIDE = 256
POINT_BYTES, WIDE_POINT_BYTES = 13, 25  # in `Points`, with coordinates of 32 and of 64 bits


@dataclass
class Points:
    xyz: Array  # (n, 3) integers
    tags: Array  # (n,) uint8, with the bits of recipe.py

    def __len__(self) -> int:
        return len(self.xyz)


@dataclass(frozen=True)
class NeighbourTable:
    """Neighbours found elsewhere: a row of point numbers for each point, with -1 where there is none."""

    table: Array
    bounded: bool  # whether the recipe's radius applies to them

    @staticmethod
    def bounds(lists: "NeighbourTable | None", recipe: Recipe, metric: Metric) -> np.ndarray:
        """Each scale's bound: squared on the grid, and in metres."""
        bounds = np.array([(metric.squared(bound), bound) for _, bound in recipe.scales])
        return bounds if lists is None or lists.bounded else np.full_like(bounds, np.inf)


@dataclass(frozen=True)
class Extent:
    low: np.ndarray
    high: np.ndarray
    misses: int  # bit d: not on the grid of step 10^-d from the first point. Bit DECIMALS: not finite

    @classmethod
    def of(cls, parts: np.ndarray) -> "Extent":
        """From rows of three lows, three highs and the misses."""
        misses = int(np.bitwise_or.reduce(parts[:, 6].astype(np.int64)))
        return cls(parts[:, :3].min(axis=0), parts[:, 3:6].max(axis=0), misses)


def crowded(recipe: Recipe) -> RequestError:
    return RequestError(
        f"A neighbourhood of radius {recipe.bound:g} m holds more than {MAX_NEIGHBOURS:,} points. "
        "Use a smaller radius, or give k as well."
    )


class Search(ABC):
    """An indexed cloud."""

    @abstractmethod
    def rows(self, start: int, stop: int) -> Array:
        """The features of these points, as float32 of shape (points, columns)."""


class Session(ABC):
    """One call's use of an engine, from one thread."""

    xp: ModuleType
    meter: Meter
    memory: int  # bytes to plan with
    batch_limit: int  # rows
    splits: bool  # whether a cloud too large for `memory` gains from being cut up

    @abstractmethod
    def stage(self, name: str) -> AbstractContextManager[None]:
        """Times the engine's work."""

    @abstractmethod
    def turn(self) -> AbstractContextManager[Any]:
        """Waits for a turn to compute. Tiles that shared the engine evenly would all end, and write, at once."""

    @abstractmethod
    def upload(self, array: Array) -> Array:
        """The array on the engine; itself if it is there already."""

    @abstractmethod
    def download(self, array: Array, consume: Consumer, threads: int | None = None) -> None:
        """Hands a contiguous array's bytes to `consume(offset, block)`, on other threads, in any order."""

    @abstractmethod
    def wait(self) -> None:
        """Until every download is consumed."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def inspect(self, xyz: Array, find_grid: bool = False) -> Extent: ...

    @abstractmethod
    def snap(self, xyz: Array, terms: np.ndarray, wide: bool) -> Array:
        """`rint((xyz - terms[0]) * terms[1] + terms[2])`, as int64 if `wide`, else int32."""

    @abstractmethod
    def decode(self, source: Source, chunks: slice, recipe: Recipe, flat: bool = False) -> Points:
        """The points of some chunks. With `flat`, only X and Y are meaningful."""

    @abstractmethod
    def cell_boxes(self, xyz: Array, shifts: Sequence[int], boxes: Array) -> None:
        """Widens the XY box of each point's cell, in a table of CELL_TABLE_SIDE squared that wraps around."""

    @abstractmethod
    def chunk_boxes(self, xyz: Array, starts: np.ndarray) -> np.ndarray:
        """To the host, the XY box of each run of points. `starts` ends with the end of the last."""

    @abstractmethod
    def select(self, points: Points, boxes: np.ndarray) -> Points:
        """To the host, the points that count and are in a box: x0, y0, x1, y1, and the tag bits needed."""

    @abstractmethod
    def search(self, points: Points, metric: Metric, recipe: Recipe, lists: NeighbourTable | None = None) -> Search: ...

    @abstractmethod
    def split_columns(self, rows: Array, columns: Sequence[Array]) -> None:
        """Copies each column of `rows` into an array of float32 or float16."""

    @abstractmethod
    def encode(self, rows: Array, tags: Array, starts: np.ndarray) -> tuple[np.ndarray, Array]:
        """LAZ layers for each byte of `rows`, in chunks that begin at `starts` (the last is the end).

        Returns their sizes, of shape (chunks, bytes), and the layers end to end.
        """


class Engine(ABC):
    name: str
    description: str

    @abstractmethod
    def session(self, meter: Meter, least: int, most: int) -> AbstractContextManager[Session]:
        """Waits for `least` bytes, or for all there is if that is less. More than `most` is of no use."""

    @abstractmethod
    def decodes(self, source: Source) -> bool:
        """Whether it has a decoder of its own for this file."""

    @abstractmethod
    def is_ruined(self) -> bool:
        """After an error: whether only a new process can use the device again."""
