"""Finds where a tile lies. That comes from its points, since headers can be wrong."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ..engines.base import CELL_TABLE_SIDE, Points, Session
from ..spec.grid import Frame
from . import footprints
from .footprints import Footprint
from .reader import InputTile

INT32 = np.iinfo(np.int32)
RASTER_SIDE = 256  # so that a chunk's box takes four bytes
# The table of cells wraps around, so a far stray can share a cell with real points. Then larger cells are tried.
COARSER_CELLS = (0, 3, 6)  # doublings of their side
Decode = Callable[[], Iterable[tuple[slice, Points]]]  # gives all of a tile's points, in runs of chunks


@dataclass(frozen=True)
class Location:
    """Where the points of a file with this digest lie."""

    digest: str  # empty if the footprint is only what the header claims
    footprint: Footprint
    chunks: bytes = b""  # if known, each chunk's box in a raster over the footprint
    stamp: str = ""  # of the file when it was read; while the file has that stamp, it has this digest

    def chunks_meeting(self, boxes: np.ndarray, frame: Frame) -> np.ndarray:
        """A mask of the chunks that may have points in some boxes, which are in the frame's integers."""
        own = np.frombuffer(self.chunks, np.uint8).reshape(-1, 1, 4)
        wanted = _in_raster(boxes, self.footprint, frame)
        meet = (own[..., :2] <= wanted[:, 2:]) & (own[..., 2:] >= wanted[:, :2])
        return np.any(meet[..., 0] & meet[..., 1], axis=1)


def find_location(session: Session, tile: InputTile, decode: Decode) -> Location:
    frame = tile.frame
    for coarser in COARSER_CELLS:
        shifts = [min(shift + coarser, 31) for shift in footprints.cell_shifts(frame)]
        cells, boxes = _bound_points(session, tile, decode, shifts)
        if ((cells[:, 2:].astype(np.int64) - cells[:, :2]) >> shifts <= 0).all():
            break
    footprint = footprints.from_cells(cells, frame)
    tile.placement(footprint)  # a tile that is refused must be nobody's neighbour
    chunks = _in_raster(np.vstack(boxes), footprint, frame).astype(np.uint8).tobytes() if boxes else b""
    return Location(tile.source.digest, footprint, chunks, tile.stamp)


def _bound_points(
    session: Session, tile: InputTile, decode: Decode, shifts: list[int]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The box of the points in each cell that has any, and in each chunk."""
    cells = session.xp.full((CELL_TABLE_SIDE**2, 4), INT32.max, np.int32)
    cells[:, 2:] = INT32.min
    boxes = []
    for part, points in decode():
        session.cell_boxes(points.xyz, shifts, cells)
        starts = tile.source.chunks.starts[part.start : part.stop + 1]
        boxes.append(session.chunk_boxes(points.xyz, starts - starts[0]))
    cells = session.to_host(cells)
    return cells[cells[:, 0] <= cells[:, 2]], boxes


def _in_raster(boxes: np.ndarray, footprint: Footprint, frame: Frame) -> np.ndarray:
    """The boxes in cells of a raster over the footprint. Boxes that meet still meet afterwards."""
    ((*low, x1, y1),) = footprints.widened([footprints.hull(np.array(footprint)).tolist()], 0, frame)
    return (boxes - np.tile(low, 2)) * RASTER_SIDE // np.tile([x1 - low[0] + 1, y1 - low[1] + 1], 2)
