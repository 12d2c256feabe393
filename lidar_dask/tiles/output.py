"""What a product gives a tile's path: stages and a sink for its rows, work on its whole cloud, or a function."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from ..engines.base import Array, Points, Session
from ..errors import TileError
from ..formats.provenance import Provenance
from ..machine.metrics import Meter
from ..spec.grid import Frame
from ..storage.atomic import PartialFile
from .footprints import Footprint
from .given import Tile
from .reader import InputTile
from .records import RecordReader
from .stages import Sink, Stage

Piece = dict[str, np.ndarray]  # some of what an output is made from, on the host


class Output(ABC):
    """One tile's output in the making."""

    is_bound_by_writing = False  # whether one GPU computes it faster than one task can write it

    def __init__(self, tile: InputTile) -> None:
        self.tile = tile
        self.record_codec = tile.codec.record_codec(tile.source)

    @property
    def fields_read(self) -> tuple[str, ...] | None:
        """Of the input's records. None stands for all their bytes."""
        return None

    @property
    def codes_records(self) -> bool:
        """Whether the engine decodes or encodes whole records for each batch."""
        return self.record_codec.name != "host"

    @property
    @abstractmethod
    def row_bytes(self) -> int:
        """The engine's memory that each row of a batch needs on its way to the file, beyond its features."""

    def stages(self, session: Session, footprint: Footprint) -> list[Stage]:
        """They are not asked for if the tile has no points. Each part of a huge file runs them for itself."""
        return []

    @abstractmethod
    def sink(
        self, session: Session, reader: RecordReader, file: PartialFile, provenance: Provenance
    ) -> AbstractContextManager[Sink]:
        """The file is empty when the block begins, and complete when it ends."""

    def encoder(self, engine: str) -> str:
        """Where the output is encoded, for the report."""
        return "host"

    def notes(self) -> list[str]:
        return []


@dataclass(frozen=True)
class Cloud:
    """A tile's points, or those of one part of a huge file, followed by their halo. The recipe's steps have run."""

    holder: Session  # of its arrays: the engine's session if they fit there, else the host's
    points: Points
    own: int  # how many of them are not halo
    frame: Frame
    columns: dict[str, Array]  # that the steps gave the own points
    footprint: Footprint  # of the whole file
    neighbours: Footprint  # the main box of each tile that gave it a halo
    part: list[float] | None = None  # its box in metres, if it is a part. Together the parts cover the footprint


class CloudOutput(ABC):
    """One tile's files, made from its whole cloud. The product's step declares the halo and the memory for that."""

    is_bound_by_writing = False

    def __init__(self, tile: InputTile) -> None:
        self.tile = tile

    @abstractmethod
    def compute(self, session: Session, cloud: Cloud) -> list[Piece]:
        """Called for each part of a huge file, on any worker, and never for a tile without points."""

    @abstractmethod
    def files(
        self, pieces: Iterable[Piece], output: str, provenance: Provenance, meter: Meter
    ) -> Iterator[tuple[str, bytes]]:
        """The path and the contents of each file, from all the pieces. The engine is free for other tiles by then."""


class FunctionError(TileError):
    """A user's function raised an error on a tile, or returned what cannot be written."""

    def __init__(self, message: str, traceback: str | None = None) -> None:
        super().__init__(message)
        self.traceback = traceback


class NewValues(NamedTuple):
    """What a user's function gave a tile's own points, on the engine."""

    types: dict[str, str]  # of the new dimensions, by name
    values: Array  # their bytes, with a row for each point
    classes: Array | None


Answer: TypeAlias = NewValues | pa.Table | None


class Destinations(NamedTuple):
    """The file that each kind of answer goes to."""

    points: str
    table: str
    nothing: str  # it holds only the provenance, so that the job can resume


class FunctionOutput(ABC):
    """One tile's file, whose kind and columns are known only once a user's function has answered."""

    is_bound_by_writing = False

    def __init__(self, tile: InputTile, reach: float) -> None:
        self.tile, self.reach = tile, reach

    @abstractmethod
    def call(self, session: Session, given: Tile, own: int) -> Answer:
        """Called for each part of a huge file, on any worker, and never without own points."""

    @abstractmethod
    def destinations(self, output: str, name: str) -> Destinations: ...

    @abstractmethod
    def point_file(self, types: Mapping[str, str]) -> Output: ...

    @abstractmethod
    def table_file(self, tables: list[pa.Table], provenance: Provenance) -> bytes: ...

    @abstractmethod
    def remove_replaced(self, paths: list[str]) -> None:
        """Removes what the function has written for this tile before, if that was of another kind."""


AnyOutput = Output | CloudOutput | FunctionOutput
