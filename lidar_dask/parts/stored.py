"""A part's results on their way to the output, in a temporary file.

That holds its features, then its rows, then its tags; or else the pieces of an output that is made from whole clouds.
"""

import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..engines.base import Session
from ..errors import FileNotVisibleError, OutputError
from ..formats.streamed import FileBytes
from ..machine import host
from ..storage import store_for
from ..storage.atomic import PATTERN, PartialFile
from ..tiles.output import Piece
from ..tiles.stages import Batch, Stage

VALUE_BYTES, ROW_BYTES, TAG_BYTES = 4, 8, 1
INDEX_ROWS = 50_000
FILLED_ROWS = 250_000  # of a batch, by each thread


def part_path(folder: str, job: str, tile: int, part: int) -> str:
    """The name marks it as unfinished work, which the end of the job or the start of the next one clears away."""
    return os.path.join(folder, PATTERN.replace("*", f"{job}-{tile}-{part}"))


def stored_bytes(points: int, columns: int) -> int:
    return points * (VALUE_BYTES * columns + ROW_BYTES + TAG_BYTES)


@dataclass(frozen=True)
class StoredPart:
    path: str
    columns: int
    before: np.ndarray  # how many of its points come before each multiple of INDEX_ROWS in the input, and in all

    @classmethod
    def of(cls, path: str, columns: int, rows: np.ndarray, file_points: int) -> "StoredPart":
        return cls(path, columns, np.searchsorted(rows, np.arange(0, file_points + INDEX_ROWS, INDEX_ROWS)))

    @property
    def _rows_start(self) -> int:
        return int(self.before[-1]) * VALUE_BYTES * self.columns

    @property
    def _tags_start(self) -> int:
        return self._rows_start + int(self.before[-1]) * ROW_BYTES

    def write_points(self, file: PartialFile, rows: np.ndarray, tags: np.ndarray) -> None:
        file.write(self._rows_start, [rows.view(np.uint8).data, tags.data])

    def values_writer(self, file: PartialFile, first: int) -> Callable[[int, np.ndarray], None]:
        """Takes the bytes of the values from the part's point `first` on, in blocks."""

        def write(offset: int, block: np.ndarray) -> None:
            file.write(first * VALUE_BYTES * self.columns + offset, [block.data])

        return write

    def fill(self, wanted: slice, values: np.ndarray, tags: np.ndarray) -> None:
        """Puts what it has of these rows of the input in its places."""
        first, end = self.before[[wanted.start // INDEX_ROWS, -(-wanted.stop // INDEX_ROWS)]].tolist()
        if first == end:
            return
        with store_for(self.path).open(self.path) as file:
            data, width = FileBytes(file), VALUE_BYTES * self.columns
            rows = data[self._rows_start + first * ROW_BYTES : self._rows_start + end * ROW_BYTES].view(np.int64)
            low, high = np.searchsorted(rows, [wanted.start, wanted.stop]).tolist()
            places, first, end = rows[low:high] - wanted.start, first + low, first + high
            values.view(f"V{width}")[places, 0] = data[first * width : end * width].view(f"V{width}")
            tags[places] = data[self._tags_start + first : self._tags_start + end]


@dataclass(frozen=True)
class StoredPieces:
    path: str
    names: list[list[str]]  # of each piece's arrays, which follow each other in NumPy's format

    @classmethod
    def write(cls, path: str, job: str | None, pieces: Sequence[Piece]) -> "StoredPieces":
        data = io.BytesIO()
        for array in (array for piece in pieces for array in piece.values()):
            np.save(data, array, allow_pickle=False)
        if pieces:
            with store_for(path).create(path, job) as file:
                file.write(0, [data.getbuffer()])
        return cls(path, [list(piece) for piece in pieces])

    def read(self) -> list[Piece]:
        if not self.names:
            return []
        try:
            with store_for(self.path).open(self.path) as file:
                data = io.BytesIO(FileBytes(file)[0 : file.size].data)
        except FileNotVisibleError:
            raise _gone(self.path) from None
        return [{name: np.load(data) for name in names} for names in self.names]


def _gone(path: str) -> OutputError:
    return OutputError(
        f"The part {path} is gone, or {os.uname().nodename} cannot see it. Every worker must see "
        "the same output folder, and nothing else may clear it while a job runs."
    )


class ReadFeatures(Stage):
    """Takes the place of `ComputeFeatures`, once the parts are computed."""

    def __init__(self, session: Session, parts: Sequence[StoredPart]) -> None:
        self._session, self._parts = session, parts

    def apply(self, batch: Batch) -> None:
        first, count = batch.rows.start, batch.rows.stop - batch.rows.start
        values, tags = np.empty((count, self._parts[0].columns), np.float32), np.empty(count, np.uint8)

        def fill(piece: slice) -> None:
            for part in self._parts:
                try:
                    part.fill(slice(first + piece.start, first + piece.stop), values[piece], tags[piece])
                except FileNotVisibleError:
                    raise _gone(part.path) from None

        with self._session.meter.stage("read"):
            host.parallel(fill, host.slices(count, FILLED_ROWS))
        batch.values, batch.tags = self._session.upload(values), self._session.upload(tags)
