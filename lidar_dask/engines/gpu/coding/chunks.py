"""Launches the kernels that take a warp through a LAZ chunk, with as much room for models as each chunk needs."""

from typing import Any

import cupy as cp
import numpy as np

from ....formats.header import BASE_LENGTHS
from ....machine import host
from ...base import Array
from ..kernels import WARP, Kernel
from ..session import GpuSession

# These match chunk.cuh and models.cuh.
MOST_STREAMS = 11
CHUNK = np.dtype(
    [(name, "i8") for name in ("offset", "row", "count", "status")]
    + [(name, "i8", MOST_STREAMS) for name in ("start", "size")]
)
OVERRAN, ARENA_FULL = 1, 2
UNIT_BYTES = 128
BYTE_MODEL_UNITS = 13  # of a model with 256 symbols
BYTE_TABLE_WORDS = 256 * WARP  # an encoder's models of 32 extra bytes
MOST_EXTRA_BYTES = 512  # that can be decoded in formats 0 to 3

# Room for one chunk's models: enough for most surveys, for busy ones, and for every model that the format defines.
POINT_ARENA_UNITS, RECORD_ARENA_UNITS = (1536, 4096, 16384), (3072, 8192, 26624)
MODEL_BYTES_PER_ROW, LEAST_MODEL_BYTES = 16, 1 << 22
FIRST_LAYERED_FORMAT = 6
NO_POINTS = None, None, None, None


def model_room(rows: int) -> int:
    """Bytes for the models of a batch's chunks."""
    return max(rows * MODEL_BYTES_PER_ROW, LEAST_MODEL_BYTES)


class ChunkKernel:
    def __init__(self, point_format: int, record_length: int, encoding: bool, whole: bool) -> None:
        """Without `whole`, it decodes to the search's points, or encodes the classes alone."""
        self._format, self._length, self._stage = point_format, record_length, "encode" if encoding else "decode"
        constants = {"ENCODING": int(encoding), "WHOLE": int(whole)}
        if point_format >= FIRST_LAYERED_FORMAT:
            self._kernel = Kernel("layered", "code_chunks", **constants)
            self._arena_units = list(RECORD_ARENA_UNITS if whole else POINT_ARENA_UNITS)
            return
        self._kernel = Kernel("pointwise", "code_chunks", **constants, MOST_EXTRA_BYTES=MOST_EXTRA_BYTES)
        extra = record_length - BASE_LENGTHS[point_format]
        extra_units = -(-extra // WARP) * BYTE_TABLE_WORDS * 4 // UNIT_BYTES if encoding else extra * BYTE_MODEL_UNITS
        self._arena_units = [units + extra_units for units in RECORD_ARENA_UNITS]

    def run(
        self,
        session: GpuSession,
        data: Array,
        table: np.ndarray,
        room: int,
        records: Array,
        points: tuple[Any, ...] = NO_POINTS,
    ) -> np.ndarray:
        """Returns the table of chunks as the kernel leaves it. Their models take at most `room` bytes at once.

        `points` are the recipe's table of tags, and the arrays of coordinates, of tags and of class bytes, or None.
        """
        results = table.copy()
        numbers = np.argsort(-table["count"], kind="stable")  # the longest first, since it sets the time
        for units in self._arena_units:
            at_once = min(len(numbers), max(1, room // (units * UNIT_BYTES)))
            arenas = cp.empty(at_once * units * UNIT_BYTES, np.uint8)
            work = session.upload(table[numbers].view(np.int64).reshape(len(numbers), -1))
            with session.stage(self._stage):
                for group in host.slices(len(numbers), at_once):
                    arguments = data, work[group], arenas, units, records, self._length, self._format, *points
                    self._kernel((group.stop - group.start) * WARP, *arguments, block=WARP)
            results[numbers] = session.to_host(work).view(CHUNK)[:, 0]
            del arenas
            numbers = numbers[results["status"][numbers] == ARENA_FULL]
            if not len(numbers):
                return results
        raise AssertionError("The largest arena holds every model.")
