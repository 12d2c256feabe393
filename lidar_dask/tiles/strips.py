"""Border strips: the points of a tile that can change its neighbours' features."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from ..compute.memory import cutting_bytes
from ..compute.steps import tag_far_points
from ..engines.base import Points, Session
from ..spec.grid import Frame
from ..spec.recipe import Recipe
from .footprints import Footprint, covered_share, grown, ordered, widened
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
    extremes: np.ndarray  # of shape (2, 3): a box that holds them all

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
        """What a cut around this footprint alone gives. One on a guess, or for several neighbours, gives more.

        The further points are in no neighbourhood, but they would count in the choice of a grid, and as copies.
        """
        xyz, tags = self.points.xyz, self.points.tags
        low, high = self.extremes[:, :2]
        boxes, insides = _reach_boxes(recipe, self.frame, footprint), []
        for box in boxes[(boxes[:, :2] <= high).all(axis=1) & (boxes[:, 2:4] >= low).all(axis=1)].tolist():
            # Each pass over the points gives up the GIL, and most sides of a box pass the strip by.
            tests = [tags & box[4] == box[4]] if box[4] else []
            tests += [xyz[:, axis] >= box[axis] for axis in (0, 1) if box[axis] > low[axis]]
            tests += [xyz[:, axis] <= box[2 + axis] for axis in (0, 1) if box[2 + axis] < high[axis]]
            if not tests:
                return self
            insides.append(reduce(np.logical_and, tests))
        rows = np.flatnonzero(reduce(np.logical_or, insides) if insides else [])
        return self if len(rows) == len(tags) else Strip.of(self.frame, self.points.take(rows))


@dataclass(frozen=True)
class TrimmedStrips(Sequence[Strip]):
    """The strips for one tile. Each is trimmed as it is taken, which is then a part of the work on that tile."""

    strips: list[Strip]
    footprint: Footprint
    recipe: Recipe

    def __len__(self) -> int:
        return len(self.strips)

    def __getitem__(self, place: Any) -> Any:
        return self.strips[place].within_reach(self.footprint, self.recipe)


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
    for _, points in tile.decode_chunks(session, wanted, cutting_bytes(tile.recipe)):
        cutter.add(points)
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
        for part, points in tile.decode_in_parts(session, row_bytes=cutting_bytes(tile.recipe)):
            starts = tile.source.chunks.starts[part.start : part.stop + 1]
            cutter.add_chunks(points, starts - starts[0])
            whole.extend([points] if cache and part == tile.all_chunks else [])
            yield part, points
        strips.update(cutter.strips())

    location = find_location(session, tile, decode_and_cut)
    return Cut(strips, location, bool(whole) and session.cache(tile.points_key, whole[0]))


class _Cutter:
    """Gathers for each neighbour, given its footprint, at least the tile's points that can change its features."""

    def __init__(self, session: Session, tile: InputTile, own: Footprint, neighbours: dict[int, Footprint]) -> None:
        self._session, self._frame, self._recipe = session, tile.frame, tile.recipe
        self._boxes = {
            group: reach_boxes(tile, [box for number in group for box in neighbours[number]])
            for group in _sharing_groups(own, neighbours, tile.recipe.ground_reach)
        }
        self.reach = np.vstack([np.empty((0, 5), np.int64), *self._boxes.values()])[:, :4]
        self._found: dict[tuple[int, ...], list[Points]] = defaultdict(list)

    def add(self, points: Points) -> None:
        """It may change their tags."""
        tag_far_points(self._session, points, self._frame, self._recipe)
        for group, found in zip(self._boxes, self._session.select(points, list(self._boxes.values())), strict=True):
            self._found[group].append(found)

    def add_chunks(self, points: Points, starts: np.ndarray) -> None:
        """Leaves the points as they are. Tags that thin a halo are slow to find, so only near chunks get them."""
        if not self._recipe.halo_is_thinned:
            return self.add(points)
        own = self._session.chunk_boxes(points.xyz, starts)[:, None]
        meet = (own[..., :2] <= self.reach[:, 2:]) & (own[..., 2:] >= self.reach[:, :2])
        is_near = np.any(meet[..., 0] & meet[..., 1], axis=1)
        runs = starts[np.flatnonzero(np.diff(is_near, prepend=False, append=False))].reshape(-1, 2).tolist()
        if runs:
            self.add(points.each(lambda array: self._session.xp.concatenate([array[a:b] for a, b in runs])))

    def strips(self) -> dict[int, Strip]:
        strips = {group: Strip.of(self._frame, Points.joined(np, parts)) for group, parts in self._found.items()}
        return {number: strip for group, strip in strips.items() for number in group}


def _sharing_groups(footprint: Footprint, neighbours: dict[int, Footprint], reach: float) -> list[tuple[int, ...]]:
    parts = {number: covered_share(footprint, grown(boxes, reach)) for number, boxes in neighbours.items()}
    large = tuple(number for number, part in parts.items() if part > LARGE_PART)
    if sum(parts[number] for number in large) <= MOST_PARTS:
        large = ()
    return [(number,) for number in neighbours if number not in large] + [large] * bool(large)


def reach_boxes(tile: InputTile, footprint: Footprint) -> np.ndarray:
    """For `Session.select`: boxes around the footprint for any point, and wider ones for those that reach far."""
    return _reach_boxes(tile.recipe, tile.frame, footprint)


def _reach_boxes(recipe: Recipe, frame: Frame, footprint: Footprint) -> np.ndarray:
    reaches = recipe.reaches
    boxes = [[*box, tag] for tag, reach in reaches.items() for box in widened(footprint, reach, frame).tolist()]
    return np.array(boxes, np.int64).reshape(-1, 5)
