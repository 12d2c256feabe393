"""Border strips: the points of a tile that can change its neighbours' features."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ..compute.memory import tagging_rows
from ..compute.steps import tag_far_points
from ..engines.base import Points, Session
from ..machine import host
from ..spec.grid import Frame
from ..spec.recipe import Recipe
from .footprints import Footprint, covered_share, grown, most_covered_shares, ordered, widened
from .location import Location, find_location
from .reader import InputTile

# Where tiles overlap, as scans of one site do, a strip for each neighbour would hold the tile many times over.
# So neighbours that each need a large part of it get one strip between them, once their parts add up to this much.
LARGE_PART, MOST_PARTS = 0.25, 2.0
ROWS_SIDE_BY_SIDE = 32  # NumPy finds the extremes of long rows far sooner than of rows of three


@dataclass(frozen=True)
class Strip:
    """Some of a tile's points, in that tile's own integers."""

    frame: Frame
    points: Points
    extremes: np.ndarray  # of shape (2, 3): a box that holds them all. Once the strip is trimmed, the least

    @classmethod
    def of(cls, frame: Frame, points: Points) -> "Strip":
        xyz = points.xyz if len(points) else np.zeros((1, 3), np.int32)
        whole = len(xyz) // ROWS_SIDE_BY_SIDE * ROWS_SIDE_BY_SIDE
        if whole:
            wide = xyz[:whole].reshape(-1, 3 * ROWS_SIDE_BY_SIDE)
            xyz = np.concatenate([wide.min(axis=0), wide.max(axis=0), xyz[whole:].reshape(-1)]).reshape(-1, 3)
        return cls(frame, points, np.array([xyz.min(axis=0), xyz.max(axis=0)]))

    @cached_property
    def box(self) -> np.ndarray:
        """In metres."""
        return np.concatenate(ordered(*(self.extremes[:, :2] * self.frame.step[:2] + self.frame.origin[:2])))

    @property
    def nbytes(self) -> int:
        return self.points.nbytes

    def within_reach(self, footprint: Footprint, recipe: Recipe) -> "Strip":
        """What a cut around this footprint alone gives. One on a guess, or for several neighbours, gives more."""
        xyz, tags = self.points.xyz, self.points.tags
        low, high = self.extremes[:, :2]
        boxes, insides = reach_boxes(recipe, self.frame, footprint), []
        for box in boxes[(boxes[:, :2] <= high).all(axis=1) & (boxes[:, 2:4] >= low).all(axis=1)].tolist():
            # Each pass over the points gives up the GIL, and most sides of a box pass the strip by.
            tests = [tags & box[4] == box[4]] if box[4] else []
            tests += [xyz[:, axis] >= box[axis] for axis in (0, 1) if box[axis] > low[axis]]
            tests += [xyz[:, axis] <= box[2 + axis] for axis in (0, 1) if box[2 + axis] < high[axis]]
            if not tests:
                return Strip.of(self.frame, self.points)
            insides.append(reduce(np.logical_and, tests))
        rows = np.flatnonzero(reduce(np.logical_or, insides) if insides else [])
        return Strip.of(self.frame, self.points if len(rows) == len(tags) else self.points.take(rows))


class Cut(NamedTuple):
    """What one reading of a tile gives."""

    strips: dict[int, Strip]  # by neighbour
    location: Location
    is_cached: bool = False  # whether the engine still has the decoded tile

    @property
    def nbytes(self) -> int:
        return sum({id(strip): strip.nbytes for strip in self.strips.values()}.values())  # some are shared


def cut_from_border(session: Session, tile: InputTile, location: Location, neighbours: dict[int, Footprint]) -> Cut:
    """Decodes only the chunks that come near a neighbour."""
    cutter, wanted = _Cutter(session, tile, location.footprint, neighbours), np.ones(len(tile.source.chunks), bool)
    if location.chunks:
        wanted = location.chunks_meeting(cutter.reach, tile.frame)
    for numbers, points in tile.decode_chunks(session, wanted):
        cutter.add(points, np.cumsum([0, *tile.source.chunks.counts[numbers]]))
    return Cut(cutter.strips(), location)


def locate_and_cut(
    session: Session, tile: InputTile, claimed: Footprint, neighbours: dict[int, Footprint], cache: bool
) -> Cut:
    """Decodes the whole tile, once for both. With `cache`, the engine may hold its points until it is enriched."""
    strips: dict[int, Strip] = {}
    whole: list[Points] = []

    def decode_and_cut() -> Iterator[tuple[slice, Points]]:
        cutter = _Cutter(session, tile, claimed, neighbours)
        whole.clear()
        for part, points in tile.decode_in_parts(session, xy_only=not (neighbours or cache)):
            starts = tile.source.chunks.starts[part.start : part.stop + 1]
            cutter.add(points, starts - starts[0])
            whole.extend([points] if cache and part == tile.all_chunks else [])
            yield part, points
        strips.update(cutter.strips())

    location = find_location(session, tile, decode_and_cut)
    return Cut(strips, location, bool(whole) and session.cache(tile.points_key, whole[0]))


class _Cutter:
    """Gathers for each neighbour, given its footprint, at least the tile's points that can change its features."""

    def __init__(self, session: Session, tile: InputTile, own: Footprint, neighbours: dict[int, Footprint]) -> None:
        self._session, self._frame, self._recipe = session, tile.frame, tile.recipe
        self._groups = _sharing_groups(own, neighbours, tile.recipe.ground_reach)
        footprints = [[box for number in group for box in neighbours[number]] for group in self._groups]
        boxes = reach_boxes(tile.recipe, tile.frame, [box for footprint in footprints for box in footprint])
        ends = list(accumulate((len(footprint) * len(tile.recipe.reaches) for footprint in footprints), initial=0))
        self._boxes, self.reach = [boxes[start:end] for start, end in pairwise(ends)], boxes[:, :4]
        self._found: list[list[Points]] = []  # for each selection, the points of each group
        self._corners: list[np.ndarray] = []  # of the points that each was made from

    def add(self, points: Points, starts: np.ndarray) -> None:
        """Leaves the points as they are. Tags that thin a halo are slow to find, so only near chunks get them."""
        session = self._session
        if not self._groups or not len(points):
            return None
        points = Points(points.xyz, points.tags, {name: points.fields[name] for name in self._recipe.halo_fields})
        if not self._recipe.halo_is_thinned:
            return self._select(points)
        own = session.chunk_boxes(points.xyz, starts)[:, None]
        meet = (own[..., :2] <= self.reach[:, 2:]) & (own[..., 2:] >= self.reach[:, :2])
        is_near = np.any(meet[..., 0] & meet[..., 1], axis=1)
        runs = starts[np.flatnonzero(np.diff(is_near, prepend=False, append=False))].reshape(-1, 2).tolist()
        for group in _in_groups(runs, tagging_rows(session, self._recipe, points.nbytes)):
            near = Points.joined(session.xp, [points.take(rows) for rows in group])
            near.tags = near.tags.copy()
            tag_far_points(session, near, self._frame, self._recipe)
            self._select(near)
            del near
        return None

    def _select(self, points: Points) -> None:
        extent = self._session.inspect(points.xyz)
        self._corners += [extent.low, extent.high]
        self._found.append(self._session.select(points, self._boxes))

    def strips(self) -> dict[int, Strip]:
        if not self._found:
            nothing = Strip.of(self._frame, Points(np.empty((0, 3), np.int32), np.empty(0, np.uint8)))
            return {number: nothing for group in self._groups for number in group}
        # A strip lies within the tile and within its boxes. That is known without a pass over its points.
        corners = np.array(self._corners, np.int64)
        low, high = corners.min(axis=0), corners.max(axis=0)
        extremes = np.tile([low, high], (len(self._groups), 1, 1))
        has_boxes = np.flatnonzero(counts := np.array([len(boxes) for boxes in self._boxes]))
        firsts = (np.cumsum(counts) - counts)[has_boxes]
        extremes[has_boxes, 0, :2] = np.maximum(low[:2], np.minimum.reduceat(self.reach[:, :2], firsts))
        extremes[has_boxes, 1, :2] = np.minimum(high[:2], np.maximum.reduceat(self.reach[:, 2:], firsts))
        parts = zip(*self._found, strict=True)
        strips = [Strip(self._frame, Points.joined(np, own), box) for own, box in zip(parts, extremes, strict=True)]
        return {number: strip for group, strip in zip(self._groups, strips, strict=True) for number in group}


def _in_groups(runs: list[list[int]], most_rows: int) -> Iterator[list[slice]]:
    """The rows between each start and stop, in groups of at most so many."""
    group, room = list[slice](), most_rows
    for start, stop in runs:
        for part in host.slices(stop - start, most_rows):
            if part.stop - part.start > room:
                yield group
                group, room = [], most_rows
            group.append(slice(start + part.start, start + part.stop))
            room -= part.stop - part.start
    yield from [group] if group else []


def _sharing_groups(footprint: Footprint, neighbours: dict[int, Footprint], reach: float) -> list[tuple[int, ...]]:
    large: tuple[int, ...] = ()
    at_most = most_covered_shares(footprint, list(neighbours.values()), reach)
    if at_most[at_most > LARGE_PART].sum() > MOST_PARTS:
        parts = {number: covered_share(footprint, grown(boxes, reach)) for number, boxes in neighbours.items()}
        large = tuple(number for number, part in parts.items() if part > LARGE_PART)
        large = large if sum(parts[number] for number in large) > MOST_PARTS else ()
    return [(number,) for number in neighbours if number not in large] + [large] * bool(large)


def reach_boxes(recipe: Recipe, frame: Frame, footprint: Footprint) -> np.ndarray:
    """For `Session.select`: around each of the footprint's boxes, one for any point, and wider ones for far reaches."""
    boxes = np.empty((len(footprint), len(recipe.reaches), 5), np.int64)
    for at, (tag, reach) in enumerate(recipe.reaches.items()):
        boxes[:, at, :4], boxes[:, at, 4] = widened(footprint, reach, frame), tag
    return boxes.reshape(-1, 5)
