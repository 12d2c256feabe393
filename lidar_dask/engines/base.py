"""What an engine offers. The code above it is written once, against these classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..errors import RequestError
from ..formats.class_layer import ClassLayer
from ..formats.records import Field
from ..formats.source import Source
from ..machine.metrics import Meter
from ..models.forest import Forest
from ..models.network import Network
from ..spec.features import MAX_NEIGHBOURS, Needs
from ..spec.grid import Metric
from ..spec.recipe import Recipe
from ..spec.tags import IGNORED, NOISE
from .network import Layers, OnMap
from .tin import Tin

Array = Any  # a NumPy or a CuPy array, whichever the engine works on
Launch = Callable[..., None]  # takes a kernel's name, its number of threads, and its arguments
Consumer = Callable[[int, np.ndarray], None]
CELL_TABLE_SIDE = 256
POINT_BYTES = 13  # three 32-bit coordinates and a tag
CORE = IGNORED | NOISE  # no decoder sets both. A core point gets features, and is in no neighbourhood, even its own


@dataclass
class Points:
    xyz: Array  # (n, 3) integers
    tags: Array  # (n,) uint8, with the bits of spec/tags.py
    fields: dict[str, Array] = field(default_factory=dict)  # those that the recipe carries, each of shape (n,)

    def __len__(self) -> int:
        return len(self.xyz)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.xyz, self.tags, *self.fields.values()))

    def each(self, change: Callable[[Array], Array]) -> "Points":
        """With each of its arrays changed alike."""
        return Points(change(self.xyz), change(self.tags), {name: change(self.fields[name]) for name in self.fields})

    def take(self, rows: Array | slice) -> "Points":
        if isinstance(rows, np.ndarray) and isinstance(self.xyz, np.ndarray):
            return self.each(lambda array: array.take(rows, 0))  # far quicker than indexing, for rows of three
        return self.each(lambda array: array[rows])

    @staticmethod
    def joined(xp: ModuleType, parts: Sequence["Points"]) -> "Points":
        if len(parts) == 1:
            return parts[0]
        xyz, tags = xp.concatenate([part.xyz for part in parts]), xp.concatenate([part.tags for part in parts])
        return Points(xyz, tags, {name: xp.concatenate([p.fields[name] for p in parts]) for name in parts[0].fields})


class Demand(NamedTuple):
    """Bytes of an engine's memory that a call asks for."""

    least: int  # with less, its cloud is cut into pieces
    most: int  # with this much, it takes one batch


class NewLayers(NamedTuple):
    first_rows: np.ndarray  # these two have a row for each chunk, and a column for each byte
    sizes: np.ndarray
    data: Array  # the layers end to end, on the engine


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
        "Use a smaller `radius`, or give `k` as well."
    )


def uses_nearest_ground(recipe: Recipe) -> bool:
    return any(column.feature.needs & (Needs.HEIGHT | Needs.TERRAIN) == Needs.HEIGHT for column in recipe.columns)


def lone_row(recipe: Recipe) -> np.ndarray:
    """The features of a core point in a cloud with no points to search."""
    zero = ("neighbor_count", "num_points_2m", "density")
    return np.array([0 if column.feature.name in zero else np.nan for column in recipe.columns], np.float32)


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
        """Limits how many tiles compute at once. If all did, they would all finish, and write, at the same time."""

    def kernels(self, file: str, constants: dict[str, int | float | str]) -> Launch | None:
        """Launches the kernels of a CUDA file whose constants belong to a higher layer. None if it runs no CUDA."""
        return None

    def give_back(self, spare: int) -> None:
        """Lets other calls have up to this much of its `memory`, which then shrinks. It holds on to its fair share."""
        return None

    def carving(self, size: int) -> AbstractContextManager[Any]:
        """Gives up so much of its `memory`, to allocate arrays more quickly. None of them may outlive the session."""
        return nullcontext()

    def can_cache(self, count: int) -> bool:
        """Whether the engine has spare memory now for this many decoded points."""
        return False

    def cache(self, key: Hashable, points: Points) -> bool:
        """Holds the points for a later session if it can, and says whether it did. They must not change afterwards."""
        return False

    def take_cached(self, key: Hashable) -> Points | None:
        """Removes these points from the cache and returns them, or None if they are not there."""
        return None

    @abstractmethod
    def upload(self, array: Array) -> Array:
        """The array on the engine; itself if it is there already."""

    @abstractmethod
    def download(self, array: Array, consume: Consumer, threads: int | None = None) -> None:
        """Hands a contiguous array's bytes to `consume(offset, block)`, on other threads, in any order."""

    @abstractmethod
    def wait(self) -> None:
        """Returns once every download has been consumed."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """The array on the host; itself if it is there already."""

    @abstractmethod
    def inspect(self, xyz: Array, find_grid: bool = False) -> Extent:
        """The points' bounds and, with `find_grid`, which decimal grids they lie on."""

    @abstractmethod
    def snap(self, xyz: Array, terms: np.ndarray, wide: bool) -> Array:
        """`rint((xyz - terms[0]) * terms[1] + terms[2])`, as int64 if `wide`, else int32."""

    def upload_joined(self, arrays: Sequence[np.ndarray]) -> Array:
        """Some arrays of the host, end to end on the engine."""
        return self.upload(np.concatenate(arrays))

    def snap_joined(self, runs: Sequence[np.ndarray], terms: np.ndarray, wide: bool) -> Array:
        """Some runs of int32 coordinates on the host, end to end on the engine, each snapped with its own terms."""
        return self.xp.concatenate([self.snap(self.upload(run), terms[at], wide) for at, run in enumerate(runs)])

    def count_values(self, values: Array, counts: Array) -> None:
        """Adds to the int64 `counts` how often each of their places occurs among some int32."""
        counts += np.bincount(values, minlength=len(counts))

    @abstractmethod
    def cell_boxes(self, xyz: Array, shifts: Sequence[int], boxes: Array) -> None:
        """Widens the XY box of each point's cell, in a table of CELL_TABLE_SIDE squared that wraps around."""

    @abstractmethod
    def count_tags(self, tags: Array, bits: int, wanted: int) -> Array:
        """How many tags have these bits as wanted. The number stays on the engine."""

    @abstractmethod
    def chunk_boxes(self, xyz: Array, starts: np.ndarray) -> np.ndarray:
        """The XY box of each run of points, on the host. The last entry of `starts` is where the last run ends."""

    @abstractmethod
    def select(self, points: Points, box_sets: Sequence[np.ndarray]) -> list[Points]:
        """For each set, the points in any of its boxes, on the host, less the ignored.

        A box is x0, y0, x1, y1 and the tag bits needed.
        """

    @abstractmethod
    def search(self, points: Points, metric: Metric, recipe: Recipe, lists: NeighbourTable | None = None) -> Search: ...

    @abstractmethod
    def tin(self, xyz: Array, max_gap: int) -> Tin:
        """The TIN of some C-contiguous int32 points, less the triangles whose circle is over `max_gap` steps wide."""

    @abstractmethod
    def count_nan(self, column: Array, total: Array) -> None:
        """Adds the number of NaN among some float32 to `total`, which holds one uint64."""

    @abstractmethod
    def split_columns(self, rows: Array, columns: Sequence[Array]) -> None:
        """Copies each column of `rows` into an array of float32 or float16."""

    @abstractmethod
    def predict(self, forest: Forest, rows: Array) -> Array:
        """Probabilities as float32 of shape (n, classes), from C-contiguous float32 rows of shape (n, inputs).

        The forest takes its `engine_bytes` of the memory until the session ends.
        """

    @abstractmethod
    def network_inputs(
        self, features: Array, table: Array, places: OnMap, return_number: Array, number_of_returns: Array
    ) -> Array:
        """The bytes that a network reads, from C-contiguous float32 rows, their `coding_table` and uint8 returns."""

    @abstractmethod
    def layers(self, network: Network) -> Layers:
        """The network, ready to run in this session."""


class RecordCodec(ABC):
    """Works on whole point records, for outputs that cannot be spliced.

    Records are bytes of shape (points, record length), and stay where this codec keeps them. Features are the engine's.
    """

    name: str  # where it runs, for the report: "gpu" or "host"

    @abstractmethod
    def read(self, session: Session, source: Source, chunks: slice, fields: Sequence[Field] | None = None) -> Array:
        """The records of some chunks. If some standard `fields` are given, only those and the returns need be right."""

    @abstractmethod
    def pack(self, session: Session, records: Array, kept: np.ndarray, features: Array) -> Array:
        """New records: the bytes of the old ones that `kept` lists, followed by the bytes of a row of `features`."""

    @abstractmethod
    def compress(
        self, session: Session, records: Array, point_format: int, starts: np.ndarray
    ) -> tuple[list[int], Array]:
        """LAZ chunks that begin at `starts` (whose last entry is the end): their sizes, and their bytes end to end."""

    @abstractmethod
    def class_layers(self, session: Session, class_bytes: Array, starts: np.ndarray) -> list[ClassLayer]:
        """Of such chunks, only the layer of classes, from the points' CLASS_BYTES on the engine."""

    @abstractmethod
    def columns(self, session: Session, records: Array, fields: Sequence[Field], features: Array) -> list[np.ndarray]:
        """An array on the host for each of the records' fields, and then for each feature."""


class Codec(ABC):
    """Turns a file's bytes into points, and features into compressed bytes."""

    name: str  # where it runs, for the report: "gpu" or "host"

    @abstractmethod
    def supports(self, source: Source) -> bool:
        """Whether it can decode this file."""

    @abstractmethod
    def decode(self, session: Session, source: Source, chunks: slice, recipe: Recipe, xy_only: bool = False) -> Points:
        """The points of some chunks, on the session's engine. With `xy_only`, Z and the tags are meaningless.

        They have the field CLASS_BYTES if the recipe decodes that.
        """

    @abstractmethod
    def ready_to_copy(self, source: Source, room: int) -> Source:
        """The file, about to be decoded and then written out. It may keep `room` bytes of host memory for that."""

    @abstractmethod
    def record_codec(self, source: Source) -> RecordCodec:
        """What works on this file's whole records."""

    @abstractmethod
    def encode_layers(self, session: Session, rows: Array, tags: Array, starts: np.ndarray) -> NewLayers:
        """LAZ layers for each byte of `rows`, in chunks that begin at `starts` (whose last entry is the end)."""


class Engine(ABC):
    name: str
    description: str
    codecs: tuple[Codec, ...]  # the fastest first; the last supports every file

    def codec_for(self, source: Source) -> Codec:
        return next(codec for codec in self.codecs if codec.supports(source))

    @abstractmethod
    def session(self, meter: Meter, demand: Demand) -> AbstractContextManager[Session]:
        """Waits until the least memory of the demand is free, or all there is if that is less."""

    @abstractmethod
    def is_ruined(self) -> bool:
        """After an error: whether only a new process can use the device again."""
