"""Border strips: the points of a tile that can change its neighbours' features."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ..compute.rasterize import tag_extremes
from ..engines.base import Points, Session
from ..spec.grid import Frame
from ..spec.recipe import EXTREME, GROUND
from .footprints import Footprint, covered_share, grown, widened
from .location import Location
from .reader import InputTile

# Where tiles overlap, as scans of one site do, a strip for each neighbour would hold the tile many times over.
# So neighbours that each need a large part of it get one strip between them, once their parts add up to this much.
LARGE_PART, MOST_PARTS = 0.25, 2.0


@dataclass(frozen=True)
class Strip:
    """Some of a tile's points, in that tile's own integers."""

    frame: Frame
    points: Points
    box: np.ndarray  # holds them all, in metres

    @classmethod
    def of(cls, frame: Frame, points: Points) -> "Strip":
        axes = [points.xyz[:, 0], points.xyz[:, 1]] if len(points) else [np.zeros(1)] * 2
        corners = np.array([[pick(axis) for axis in axes] for pick in (np.min, np.max)])
        return cls(frame, points, np.sort(corners * frame.step[:2] + frame.origin[:2], axis=0).ravel())

    @property
    def nbytes(self) -> int:
        return self.points.xyz.nbytes + self.points.tags.nbytes


def select_strips(
    session: Session, tile: InputTile, location: Location, neighbours: dict[int, Footprint]
) -> dict[int, Strip]:
    """For each neighbour, given its footprint, at least the tile's points that can change its features."""
    groups = _sharing_groups(location.footprint, neighbours, tile.recipe.halo_reach)
    boxes = {group: reach_boxes(tile, [box for number in group for box in neighbours[number]]) for group in groups}
    wanted = np.ones(len(tile.source.chunks), bool)
    if location.chunks:
        wanted = location.chunks_meeting(np.vstack(list(boxes.values()))[:, :4], tile.frame)
    found: dict[tuple[int, ...], list[Points]] = defaultdict(list)
    for _, points in tile.decode_chunks(session, wanted):
        if tile.recipe.raster_reach > tile.recipe.reach and len(points):
            tag_extremes(session, points, tile.frame)
        for group in groups:
            found[group].append(session.select(points, boxes[group]))
    strips = {group: Strip.of(tile.frame, Points.joined(np, parts)) for group, parts in found.items()}
    return {number: strip for group, strip in strips.items() for number in group}


def _sharing_groups(footprint: Footprint, neighbours: dict[int, Footprint], reach: float) -> list[tuple[int, ...]]:
    parts = {number: covered_share(footprint, grown(boxes, reach)) for number, boxes in neighbours.items()}
    large = tuple(number for number, part in parts.items() if part > LARGE_PART)
    if sum(parts[number] for number in large) <= MOST_PARTS:
        large = ()
    return [(number,) for number in neighbours if number not in large] + [large] * bool(large)


def reach_boxes(tile: InputTile, footprint: Footprint) -> np.ndarray:
    """For `Session.select`: boxes around the footprint for any point, and wider ones for those that reach far."""
    recipe = tile.recipe
    reaches = {0: recipe.reach} if recipe.reach else {}
    far = {GROUND: recipe.ground_reach, EXTREME: recipe.raster_reach}
    reaches |= {tag: reach for tag, reach in far.items() if reach > recipe.reach}
    return np.vstack([np.insert(widened(footprint, reach, tile.frame), 4, tag, 1) for tag, reach in reaches.items()])
