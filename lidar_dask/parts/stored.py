"""A part's results on their way to the output, in a temporary file.

That holds its rows, and then each array that the stages have left in its batches; or else the pieces of an output
that is made from whole clouds.
"""

import io
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from ..engines.base import Array, Session
from ..errors import FileNotVisibleError, OutputError
from ..formats.streamed import FileBytes
from ..machine import host
from ..storage import store_for
from ..storage.atomic import PATTERN, PartialFile
from ..tiles.output import Piece
from ..tiles.stages import Batch, Stage

VALUE_BYTES, ROW_BYTES = 4, 8
OTHER_BYTES = 7  # at most, for a point's tag, class, flag and class bytes
BATCH_ARRAYS = ("values", "tags", "classes", "withhold")
INDEX_ROWS = 50_000
FILLED_ROWS = 250_000  # of a batch, by each thread


def part_path(folder: str, job: str, tile: int, part: int) -> str:
    """The name marks it as unfinished work, which the end of the job or the start of the next one clears away."""
    return os.path.join(folder, PATTERN.replace("*", f"{job}-{tile}-{part}"))


def stored_bytes(points: int, columns: int) -> int:
    return points * (VALUE_BYTES * columns + ROW_BYTES + OTHER_BYTES)


def _arrays_of(batch: Batch) -> dict[str, Array]:
    """What the stages have left for the sink."""
    arrays = {name: getattr(batch, name) for name in BATCH_ARRAYS} | batch.fields
    return {name: array for name, array in arrays.items() if array is not None}


@dataclass
class StoredPart:
    path: str
    before: np.ndarray  # how many of its points come before each multiple of INDEX_ROWS in the input, and in all
    layouts: dict[str, np.ndarray] = field(default_factory=dict)  # for each array of a batch, one like it with no rows

    @classmethod
    def of(cls, path: str, rows: np.ndarray, file_points: int) -> "StoredPart":
        return cls(path, np.searchsorted(rows, np.arange(0, file_points + INDEX_ROWS, INDEX_ROWS)))

    @property
    def row_bytes(self) -> int:
        return ROW_BYTES + sum(width for _, _, width in self._places())

    def _places(self) -> Iterator[tuple[str, int, int]]:
        """Each array's name, where it starts in the file, and its bytes for each point."""
        start = int(self.before[-1]) * ROW_BYTES
        for name, layout in self.layouts.items():
            if width := layout.itemsize * math.prod(layout.shape[1:]):
                yield name, start, width
            start += int(self.before[-1]) * width

    def write(self, session: Session, file: PartialFile, batch: Batch) -> None:
        """The file begins with the part's rows in the input, which the caller writes."""
        arrays = _arrays_of(batch)
        self.layouts = {name: np.empty((0, *array.shape[1:]), array.dtype) for name, array in arrays.items()}
        for name, start, width in self._places():
            write = session.meter.stage("write")(partial(_write_block, file, start + batch.rows.start * width))
            session.download(session.xp.ascontiguousarray(arrays[name]), write, file.writing_threads)

    def fill(self, wanted: slice, arrays: dict[str, np.ndarray]) -> None:
        """Puts what it has of these rows of the input in its places."""
        first, end = self.before[[wanted.start // INDEX_ROWS, -(-wanted.stop // INDEX_ROWS)]].tolist()
        if first == end:
            return
        with store_for(self.path).open(self.path) as file:
            data = FileBytes(file)
            rows = data[first * ROW_BYTES : end * ROW_BYTES].view(np.int64)
            low, high = np.searchsorted(rows, [wanted.start, wanted.stop]).tolist()
            places, first, end = rows[low:high] - wanted.start, first + low, first + high
            for name, start, width in self._places():
                target = arrays[name].reshape(-1).view(np.uint8).view(f"V{width}")
                target[places] = data[start + first * width : start + end * width].view(f"V{width}")


def _write_block(file: PartialFile, start: int, offset: int, block: np.ndarray) -> None:
    file.write(start + offset, [block.data])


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


def piece_of(table: pa.Table) -> Piece:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return {"table": np.frombuffer(stream.getvalue(), np.uint8)}


def table_of(piece: Piece) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(piece["table"])).read_all()


def _gone(path: str) -> OutputError:
    return OutputError(
        f"The part {path} is gone, or {os.uname().nodename} cannot see it. Every worker must see "
        "the same output folder, and nothing else may clear it while a job runs."
    )


class ReadParts(Stage):
    """Takes the place of all the other stages, which the parts have run."""

    def __init__(self, session: Session, parts: Sequence[StoredPart]) -> None:
        super().__init__()
        self._session, self._parts = session, parts

    def apply(self, batch: Batch) -> None:
        first, count = batch.rows.start, batch.rows.stop - batch.rows.start
        layouts = self._parts[0].layouts
        arrays = {name: np.empty((count, *layout.shape[1:]), layout.dtype) for name, layout in layouts.items()}

        def fill(piece: slice) -> None:
            targets = {name: array[piece] for name, array in arrays.items()}
            for part in self._parts:
                try:
                    part.fill(slice(first + piece.start, first + piece.stop), targets)
                except FileNotVisibleError:
                    raise _gone(part.path) from None

        with self._session.meter.stage("read"):
            host.parallel(fill, host.slices(count, FILLED_ROWS))
        for name, array in arrays.items():
            on_engine = self._session.upload(array) if array.size else self._session.xp.empty(array.shape, array.dtype)
            (vars(batch) if name in BATCH_ARRAYS else batch.fields)[name] = on_engine
