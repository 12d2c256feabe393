"""What a product gives a tile's path: the stages that follow the features, and the sink that takes the batches."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from ..engines.base import Session
from ..formats.provenance import Provenance
from ..storage.atomic import PartialFile
from .footprints import Footprint
from .reader import InputTile
from .records import RecordReader
from .stages import Sink, Stage


class Output(ABC):
    """One tile's output in the making."""

    stages_read_records = False  # whether each batch comes with the input's records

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

    def stages(self, session: Session, reader: RecordReader, footprint: Footprint) -> list[Stage]:
        """They are not asked for if the tile has no points."""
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
