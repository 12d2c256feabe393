"""Writes an output from whole records, as plain LAS or new LAZ chunks, when layers cannot be spliced in."""

from collections.abc import Callable, Sequence

import numpy as np

from . import laz
from .container import Container
from .extra_bytes import Schema


class Repacker:
    def __init__(self, container: Container, count: int, schema: Schema) -> None:
        self._container, self._count, self.file = container, count, container.file
        self._end = container.start
        self._sizes: list[int] = []
        # Which bytes of an old record go into the new one.
        self.carried_bytes = np.concatenate([np.arange(schema.base_length), schema.base_length + schema.carried_bytes])

    def add(self, sizes: Sequence[int]) -> Callable[[int, np.ndarray], None]:
        """Makes room for the next chunks, or runs of plain records. Returns a function that writes a block of them."""
        start = self._end
        self._sizes += sizes
        self._end += sum(sizes)

        def write(offset: int, block: np.ndarray) -> None:
            self.file.write(start + offset, [block.data])

        return write

    def finish(self) -> None:
        self._container.finish(self._end, laz.fixed_counts(self._count, laz.CHUNK_POINTS).tolist(), self._sizes)
