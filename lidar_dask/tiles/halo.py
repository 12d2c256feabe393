"""Footprints and border strips: what a tile tells its neighbours, and how their points join its own."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..engines.base import CELL_TABLE_SIDE, POINT_BYTES, Array, Points, Session
from ..errors import TileError
from ..formats.crs import Crs
from ..formats.source import Source
from ..spec.grid import Frame, Metric, common_frame
from ..spec.recipe import GROUND, Recipe
from . import footprints

MODEL_BYTES = 800_000  # of memory asked for each chunk, so that all can be decoded at once
STREAMING_BYTES = 1 << 26
INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class Location:
    """Where the points of a file with this digest lie."""

    digest: str
    footprint: footprints.Footprint
    chunks: bytes = b""  # if known, each chunk's box in a raster of 256 by 256 over the footprint
    stamp: str = ""  # of the file when it was read; while that holds, so does the digest


@dataclass(frozen=True)
class Strip:
    """Some of a tile's points, in its own integers."""

    frame: Frame
    points: Points

    @property
    def nbytes(self) -> int:
        return POINT_BYTES * len(self.points)


def frame_of(source: Source, crs: Crs) -> Frame:
    return Frame.of(source.header.scale, source.header.offset, crs.unit)


def streaming_demand(source: Source) -> tuple[int, int]:
    most = 2 * (POINT_BYTES * source.header.count + len(source.data)) + MODEL_BYTES * len(source.chunks)
    return min(most, STREAMING_BYTES), most


def stream(session: Session, source: Source, recipe: Recipe, flat: bool = False) -> Iterator[tuple[slice, Points]]:
    """A tile's points, in as few parts as memory allows. The caller may still hold one while the next is made."""
    count = max(source.header.count, 1)
    each = POINT_BYTES + len(source.data) / count
    rows = count if 1.5 * each * count <= session.memory else int(session.memory / 3 / each)
    for part in source.chunks.batches(max(1, rows if session.splits else min(rows, session.batch_limit))):
        yield part, session.decode(source, part, recipe, flat)


def locate(session: Session, source: Source, crs: Crs, parts: Iterable[tuple[slice, Points]]) -> Location:
    """From a tile's points, given in runs of chunks."""
    frame = frame_of(source, crs)
    cells = session.xp.full((CELL_TABLE_SIDE**2, 4), INT32.max, np.int32)
    cells[:, 2:] = INT32.min
    boxes = []
    for part, points in parts:
        session.cell_boxes(points.xyz, footprints.cell_shifts(frame), cells)
        starts = source.chunks.starts[part.start : part.stop + 1]
        boxes.append(session.chunk_boxes(points.xyz, starts - starts[0]))
    footprint = footprints.footprint(session.to_host(cells), frame)
    if crs.claims_degrees and footprint and (np.abs(footprint) <= [360, 90, 360, 90]).all():
        raise TileError(
            "Its coordinates are degrees, in which distances mean nothing. Reproject it first, for instance with "
            "`pdal translate in.laz out.laz reprojection --filters.reprojection.out_srs=EPSG:<code>`."
        )
    chunks = _rastered(np.vstack(boxes), footprint, frame).astype(np.uint8).tobytes() if boxes else b""
    return Location(source.digest, footprint, chunks)


def _rastered(boxes: np.ndarray, footprint: footprints.Footprint, frame: Frame) -> np.ndarray:
    """Boxes that meet still meet afterwards."""
    ((*low, x1, y1),) = footprints.widened([footprints.hull(np.array(footprint)).tolist()], 0, frame)
    return (boxes - np.tile(low, 2)) * 256 // np.tile([x1 - low[0] + 1, y1 - low[1] + 1], 2)


def cut_strips(
    session: Session, source: Source, place: Location, crs: Crs, recipe: Recipe, wants: dict[int, footprints.Footprint]
) -> dict[int, Strip]:
    """For each neighbour, given its footprint, the points that can change its features."""
    frame = frame_of(source, crs)
    reaches = {0: recipe.reach} if recipe.reach else {}
    reaches |= {GROUND: recipe.ground_reach} if recipe.ground_reach > recipe.reach else {}
    boxes = {
        tile: np.vstack(
            [np.insert(footprints.widened(footprint, reach, frame), 4, tag, axis=1) for tag, reach in reaches.items()]
        )
        for tile, footprint in wants.items()
    }
    found: dict[int, list[Points]] = {tile: [] for tile in wants}
    if place.chunks:
        own = np.frombuffer(place.chunks, np.uint8).reshape(-1, 1, 4)
        wanted = _rastered(np.vstack(list(boxes.values()))[:, :4], place.footprint, frame)
        meet = (own[..., :2] <= wanted[:, 2:]) & (own[..., 2:] >= wanted[:, :2])
        source = source.only(np.any(meet[..., 0] & meet[..., 1], axis=1))
    for _, points in stream(session, source, recipe):
        for tile, parts in found.items():
            parts.append(session.select(points, boxes[tile]))
    return {tile: Strip(frame, joined(np, parts)) for tile, parts in found.items() if parts}


def joined(xp: Array, parts: Sequence[Points]) -> Points:
    if len(parts) == 1:
        return parts[0]
    return Points(xp.concatenate([part.xyz for part in parts]), xp.concatenate([part.tags for part in parts]))


class Halo:
    """The neighbours' points, on a grid that they share with the tile."""

    def __init__(self, own: Frame, crs: Crs, strips: Sequence[Strip]) -> None:
        strips = [strip for strip in strips if len(strip.points)]
        frame = common_frame([own, *(strip.frame for strip in strips)], crs.unit)
        self.metric: Metric = frame.metric()
        self._terms = None if frame == own else np.array([np.zeros(3), *own.conversion(frame)])
        parts = [Points(np.empty((0, 3), np.int32), np.empty(0, np.uint8))]
        for strip in strips:
            factor, shift = strip.frame.conversion(frame)
            xyz = strip.points.xyz
            parts.append(
                Points(
                    xyz if strip.frame == frame else np.rint(xyz * factor + shift).astype(np.int64), strip.points.tags
                )
            )
        self._points = joined(np, parts)
        xyz = self._points.xyz
        self.wide = self._terms is not None or (xyz.dtype == np.int64 and bool(np.abs(xyz).max() > INT32.max))
        self._points.xyz = xyz.astype(np.int64 if self.wide else np.int32, copy=False)

    def __len__(self) -> int:
        return len(self._points)

    def around(self, session: Session, own: Points) -> Points:
        """The tile's points, then the halo's."""
        if self.wide:
            own = Points(
                own.xyz.astype(np.int64) if self._terms is None else session.snap(own.xyz, self._terms, True), own.tags
            )
        if not len(self):
            return own
        return joined(session.xp, [own, Points(session.upload(self._points.xyz), session.upload(self._points.tags))])
