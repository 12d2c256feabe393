"""A huge input, which stays open and is read a few chunks at a time."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from ..machine import host
from ..storage.store import InputFile
from . import laz
from .header import Header
from .source import READ_BLOCK, Outline, Source, changed, digest_of, read_exactly


class FileBytes:
    """Stands in for the array of a file's bytes. Each slice of it is read when it is asked for."""

    def __init__(self, file: InputFile) -> None:
        self._file = file

    def __len__(self) -> int:
        return self._file.size

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(len(self))
        return self.joined([(start, max(start, stop))])

    def joined(self, runs: Sequence[tuple[int, int]]) -> np.ndarray:
        """The bytes between each start and stop, end to end. Several threads read them."""
        data, blocks, at = host.recycled_bytes(sum(stop - start for start, stop in runs)), [], 0
        for start, stop in runs:
            blocks += [(start + part.start, data[at:][part]) for part in host.slices(stop - start, READ_BLOCK)]
            at += stop - start
        host.parallel(lambda block: read_exactly(self._file, *block), blocks)
        if self._file.has_changed():
            raise changed()
        return data


def is_huge(header: Header, most_points: int) -> bool:
    """Whether to split the file into parts. The oldest kind of LAZ has no chunks, and can only be read whole."""
    return header.count > most_points and not (header.compressed and laz.Laszip.of(header).compressor == laz.UNCHUNKED)


def stream_source(file: InputFile, digest: str | None, stamp: str) -> Source:
    """Opens a file for streaming. It is read through and checked against `digest`, unless its `stamp` is unchanged."""
    data = FileBytes(file)
    if not (digest and stamp and stamp == file.stamp):
        found = digest_of(file.size, data.__getitem__)
        if digest not in (None, found):
            raise changed()
        digest = found
    assert digest is not None
    return Source(*Outline.parts(file.read, file.size), cast(np.ndarray, data), digest)
