"""A part's results on their way to the output, in a temporary file.

That holds each array that the stages have left in its batches, and its points' rows in the input; or else the pieces
of an output that is made from whole clouds.
"""

import io
import math
import os
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from ..engines.base import Array, Session
from ..errors import FileNotVisibleError, OutputError
from ..formats.streamed import FileBytes
from ..storage import store_for
from ..storage.atomic import PATTERN, PartialFile
from ..tiles.output import Piece
from ..tiles.stages import Batch, Stage

VALUE_BYTES, ROW_BYTES = 4, 4
OTHER_BYTES = 7  # at most, for a point's tag, class, flag and class bytes
BATCH_ARRAYS = ("values", "tags", "classes", "withhold")
INDEX_ROWS = 50_000
ROWS = "rows in the input"  # only their low 32 bits, since the index has the rest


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
    points: int
    before: np.ndarray  # the index: how many of them come before each multiple of INDEX_ROWS in the input
    layouts: dict[str, np.ndarray] = field(default_factory=dict)  # for each array of a batch, one like it with no rows

    @classmethod
    def of(cls, path: str, points: int, file_points: int) -> "StoredPart":
        return cls(path, points, np.zeros(-(-file_points // INDEX_ROWS) + 1, np.int64))

    @property
    def row_bytes(self) -> int:
        return sum(width for _, width in self._places().values())

    def _places(self) -> dict[str, tuple[int, int]]:
        """Where each array starts in the file, and its bytes for each point."""
        widths = {name: layout.itemsize * math.prod(layout.shape[1:]) for name, layout in self.layouts.items()}
        places, start = dict[str, tuple[int, int]](), 0
        for name, width in ({ROWS: ROW_BYTES} | widths).items():
            places |= {name: (start, width)} if width else {}
            start += self.points * width
        return places

    def write(self, session: Session, file: PartialFile, batch: Batch, rows: Array) -> None:
        """`rows` are those of the batch's points in the input."""
        arrays, rows = _arrays_of(batch), session.upload(rows)
        self.layouts = {name: np.empty((0, *array.shape[1:]), array.dtype) for name, array in arrays.items()}
        marks = session.upload(np.arange(len(self.before)) * INDEX_ROWS)
        self.before += session.to_host(session.xp.searchsorted(rows, marks))
        arrays[ROWS] = rows.astype(np.uint32)
        for name, (start, width) in sorted(self._places().items(), key=lambda item: item[1][1]):  # the longest last
            write = session.meter.stage("write")(partial(_write_block, file, start + batch.rows.start * width))
            session.download(session.xp.ascontiguousarray(arrays[name]), write, file.writing_threads)

    def fill(self, session: Session, wanted: slice, arrays: dict[str, Array]) -> None:
        """Puts what it has of these rows of the input in its places, in arrays on the engine."""
        first, end = self.before[[wanted.start // INDEX_ROWS, -(-wanted.stop // INDEX_ROWS)]].tolist()
        if first == end:
            return

        def read(name: str, first: int, end: int) -> np.ndarray:
            start, width = self._places()[name]
            with session.meter.stage("read"):
                return FileBytes(file)[start + first * width : start + end * width]

        with store_for(self.path).open(self.path) as file:
            rows, origin = read(ROWS, first, end).view(np.uint32), wanted.start // INDEX_ROWS * INDEX_ROWS
            low, high = (
                bisect_left(rows, row - origin, key=lambda bits: (int(bits) - origin) % 2**32)
                for row in (wanted.start, wanted.stop)
            )
            if low == high:
                return
            places = session.upload(rows[low:high]) - np.uint32(wanted.start % 2**32)
            for name in self._places().keys() - {ROWS}:
                values = read(name, first + low, first + high).view(self.layouts[name].dtype)
                arrays[name][places] = session.upload(values.reshape(-1, *self.layouts[name].shape[1:]))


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
        count, xp = batch.rows.stop - batch.rows.start, self._session.xp
        arrays = {name: xp.empty((count, *like.shape[1:]), like.dtype) for name, like in self._parts[0].layouts.items()}
        for part in self._parts:
            try:
                part.fill(self._session, batch.rows, arrays)
            except FileNotVisibleError:
                raise _gone(part.path) from None
        for name, array in arrays.items():
            (vars(batch) if name in BATCH_ARRAYS else batch.fields)[name] = array
