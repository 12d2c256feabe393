"""Adds layers to the chunks of point formats 6 to 10, and can replace the class layer. No other old byte changes.

An output chunk is: first record | its new bytes | count | old sizes | new sizes | old layers | new layers
"""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from . import class_layer
from .container import Container
from .extra_bytes import Schema
from .laz import BASE_LAYERS
from .source import Source


class Splicer:
    def __init__(self, container: Container, source: Source, schema: Schema) -> None:
        self._container, self._source, self.file = container, source, container.file
        self._end = container.start
        self._sizes: list[int] = []
        base = BASE_LAYERS[source.header.point_format]
        self._bytes = np.concatenate([np.arange(schema.base_length), schema.base_length + schema.carried_bytes])
        self._layers = np.concatenate([np.arange(base), base + schema.carried_bytes])
        later = self._layers[class_layer.LAYER + 1 :]
        runs = np.split(later, np.flatnonzero(np.diff(later) > 1) + 1)
        self._runs = [(run[0], run[-1] + 1) for run in runs]  # runs of old layers to copy, after the class layer

    def add(
        self, part: slice, first_rows: np.ndarray, sizes: np.ndarray, classes: list[class_layer.ClassLayer] | None
    ) -> Callable[[int, np.ndarray], None]:
        """Lays out the next chunks, given their first points' new bytes, their new layers' sizes, and any new classes.

        Returns a function that writes a block of the new layers, with the old bytes that belong in it.
        """
        source = self._source
        old_sizes = source.layers.sizes[part].copy()
        old_start, old_end = source.chunks.offsets[[part.start, part.stop]]
        old_chunks = source.data[old_start:old_end]
        edges = np.cumsum(np.column_stack([source.layers.starts[part] - old_start, old_sizes]), axis=1)
        firsts = old_chunks[source.chunks.offsets[part, None] - old_start + self._bytes]
        if classes is not None:
            old_sizes[:, class_layer.LAYER] = [len(layer.data) for layer in classes]
            firsts[:, class_layer.AT_CLASS] = [layer.first for layer in classes]
        table = np.column_stack([source.chunks.counts[part], old_sizes[:, self._layers], sizes]).astype("<u4", "C")
        heads = np.ascontiguousarray(np.hstack([firsts, first_rows, table.view(np.uint8)]))
        new = sizes.sum(axis=1, dtype=np.int64)
        old = heads.shape[1] + old_sizes[:, self._layers].sum(axis=1)
        # Each chunk's old part goes in front of this byte of the new layers.
        places = (np.cumsum(new) - new).tolist()
        old_before = np.concatenate([[0], np.cumsum(old)]).tolist()
        start, total, data = self._end, int(new.sum()), old_chunks.data
        self._sizes += (old + new).tolist()
        self._end += old_before[-1] + total

        def write(offset: int, block: np.ndarray) -> None:
            first = bisect_left(places, offset)
            end = len(places) if offset + len(block) == total else bisect_left(places, offset + len(block))
            buffers, done, view = [], 0, block.data
            for chunk in range(first, end):
                buffers += [view[done : places[chunk] - offset], heads[chunk].data]
                at = edges[chunk].tolist()
                old_classes = data[at[class_layer.LAYER] : at[class_layer.LAYER + 1]]
                buffers += [data[at[0] : at[class_layer.LAYER]], classes[chunk].data if classes else old_classes]
                buffers += [data[at[a] : at[b]] for a, b in self._runs]
                done = places[chunk] - offset
            self.file.write(start + offset + old_before[first], [*buffers, view[done:]])

        if total == 0:
            write(0, np.empty(0, np.uint8))
        return write

    def finish(self) -> None:
        self._container.finish(self._end, self._source.chunks.counts.tolist(), self._sizes)
