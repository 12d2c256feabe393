"""A tile's whole records, batch by batch, and their fields."""

from collections.abc import Sequence

import numpy as np

from ..engines.base import Array, Session
from ..formats.records import standard_fields
from .fields import field_values
from .reader import InputTile


class RecordReader:
    """Records stay where their codec keeps them: on the engine or, if it cannot decode them, on the host."""

    def __init__(self, session: Session, tile: InputTile, wanted: Sequence[str] | None = None) -> None:
        """If only some fields are `wanted`, the others may be left undecoded."""
        self._session, self._source, self.codec = session, tile.source, tile.codec.record_codec(tile.source)
        self._fields = standard_fields(tile.source.header)
        self._wanted = None if wanted is None else [self._fields[name] for name in wanted]
        self._on_host = self.codec.name == "host"
        self._spare: tuple[int, Array] = 0, ()  # the first row and the records of a chunk that spans many batches

    def read(self, rows: slice) -> Array:
        first, records = self._spare
        if rows.stop > first + len(records):
            starts = self._source.chunks.starts
            chunks = slice(int(starts.searchsorted(rows.start, "right")) - 1, int(starts.searchsorted(rows.stop)))
            first = int(starts[chunks.start])
            records = self.codec.read(self._session, self._source, chunks, self._wanted)
        covers_next = first + len(records) - rows.stop >= rows.stop - rows.start
        self._spare = (first, records) if covers_next else (0, ())
        return records[rows.start - first : rows.stop - first]

    def field(self, records: Array, name: str) -> Array:
        """A standard field of some records, on the engine."""
        return field_values(self._session, records, self._fields[name])

    def with_classes(self, records: Array, classes: Array, withhold: Array | None) -> Array:
        """A copy with these classes, and the withheld flag set where a mask says. Other flags are as they were."""
        field, records = self._fields["classification"], records.copy()
        place = self._session.to_host if self._on_host else self._session.upload
        records[:, field.start] = records[:, field.start] & np.uint8(0xFF ^ field.mask) | place(classes)
        if withhold is not None:
            flag = self._fields["withheld"]
            records[:, flag.start] = records[:, flag.start] | place(withhold) * np.uint8(flag.mask)
        return records
