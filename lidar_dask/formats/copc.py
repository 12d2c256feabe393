"""COPC's hierarchy: pages of entries that point at chunks and at other pages."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .header import Header, Key, Record
from .laz import Chunks

INFO: Key = ("copc", 1)
HIERARCHY: Key = ("copc", 1000)
USERS = ("copc", "entwine")  # user IDs of COPC's records; the draft specification used "entwine"
INFO_SIZE, AT_ROOT = 160, 40
ENTRY = np.dtype([("key", "<i4", 4), ("offset", "<u8"), ("size", "<i4"), ("count", "<i4")])


@dataclass(frozen=True)
class Hierarchy:
    root: int
    pages: dict[int, np.ndarray]  # by offset in the input

    def patches(
        self, info: Record, chunks: Chunks, offsets: np.ndarray, moved: Callable[[int], int]
    ) -> list[tuple[int, bytes]]:
        """Returns (offset, bytes) pairs that point the hierarchy at the output's chunks, which lie at `offsets`."""
        patches = [(moved(info.start + AT_ROOT), struct.pack("<Q", moved(self.root)))]
        for start, old in self.pages.items():
            page = old.copy()
            filled, links = old["count"] > 0, old["count"] == -1
            numbers = np.searchsorted(chunks.offsets, old["offset"][filled].astype(np.int64))
            page["offset"][filled], page["size"][filled] = offsets[numbers], np.diff(offsets)[numbers]
            page["offset"][links] = [moved(int(offset)) for offset in old["offset"][links]]
            patches.append((moved(start), page.tobytes()))
        return patches


def notes(header: Header, hierarchy: Hierarchy | None) -> list[str]:
    stale = hierarchy is None and any(record.key[0] in USERS for record in header.vlrs + header.evlrs)
    return ["The input's COPC records are not valid COPC 1.0, so the output is not COPC."] if stale else []


def read_hierarchy(header: Header, chunks: Chunks) -> Hierarchy | None:
    """Returns None unless the file is COPC 1.0 and its hierarchy lists exactly the file's chunks."""
    if not header.vlrs or header.vlrs[0].key != INFO or header.vlrs[0].size != INFO_SIZE or len(header.raw) != 375:
        return None
    root, size = struct.unpack_from("<QQ", header.vlrs[0].data, AT_ROOT)
    records = header.records(HIERARCHY)
    unread = sum(len(record.data) for record in records)
    pages: dict[int, np.ndarray] = {}
    pending = [(root, size)]
    while pending:
        start, size = pending.pop()
        record = next((r for r in records if r.holds(start) and start + size <= r.start + len(r.data)), None)
        if record is None or start in pages or size % ENTRY.itemsize or not 0 <= size <= unread:
            return None
        unread -= size
        page = pages[start] = np.frombuffer(record.data, ENTRY, size // ENTRY.itemsize, start - record.start)
        pending += [(int(link["offset"]), int(link["size"])) for link in page[page["count"] == -1]]
    entries = np.concatenate(list(pages.values()))
    filled = np.sort(entries[entries["count"] > 0], order="offset")
    matches = np.array_equal(filled["offset"], chunks.offsets[:-1]) and np.array_equal(filled["count"], chunks.counts)
    return Hierarchy(root, pages) if matches else None
