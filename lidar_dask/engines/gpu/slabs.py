"""Carves a session's arrays of middling size out of a few large blocks.

RMM gives up the GIL several times for each array, and the rasters of one small tile take over a hundred.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import cupy as cp

from .memory import SMALL_BYTES, Allocator

SLAB_BYTES = 1 << 27
CARVED_SIZES = range(SMALL_BYTES, SLAB_BYTES // 2)
ALIGNMENT = 512


class _Piece(NamedTuple):
    slab: Any  # which lasts as long as any of its pieces
    address: int


class Slabs:
    """An allocator for arrays of one stream. A piece that is freed goes to the next array of its size."""

    def __init__(self, allocate: Allocator, most_slabs: int) -> None:
        self._allocate, self._slabs_left = allocate, most_slabs
        self._slab: Any = None
        self._carved = SLAB_BYTES  # of the latest slab
        self._spare: dict[int, list[_Piece]] = defaultdict(list)  # single operations on a list need no lock

    def __call__(self, size: int) -> Any:
        if size not in CARVED_SIZES:
            return self._allocate(size)
        spare = self._spare[size]
        if (piece := spare.pop() if spare else self._carve(size)) is None:
            return self._allocate(size)
        memory = cp.cuda.UnownedMemory(piece.address, size, _Loan(piece, spare), piece.slab.device_id)
        return cp.cuda.MemoryPointer(memory, 0)

    def _carve(self, size: int) -> _Piece | None:
        """None once the slabs are used up."""
        if self._carved + size > SLAB_BYTES:
            if not self._slabs_left:
                return None
            self._slab, self._carved = self._allocate(SLAB_BYTES), 0
            self._slabs_left -= 1
        piece = _Piece(self._slab, self._slab.ptr + self._carved)
        self._carved += -(-size // ALIGNMENT) * ALIGNMENT
        return piece


class _Loan:
    def __init__(self, piece: _Piece, spare: list[_Piece]) -> None:
        self._piece, self._spare = piece, spare

    def __del__(self) -> None:
        self._spare.append(self._piece)
