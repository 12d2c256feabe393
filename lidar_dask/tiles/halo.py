"""A tile's halo: the border strips that its neighbours cut for it, and how their points join its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..engines.base import Points, Session
from ..spec.grid import Frame, Metric, common_frame
from ..spec.recipe import GROUND
from .footprints import Footprint, widened
from .location import INT32, Location
from .reader import InputTile


@dataclass(frozen=True)
class Strip:
    """Some of a tile's points, in that tile's own integers."""

    frame: Frame
    points: Points

    @property
    def nbytes(self) -> int:
        return self.points.xyz.nbytes + self.points.tags.nbytes


def select_strips(
    session: Session, tile: InputTile, location: Location, neighbours: dict[int, Footprint]
) -> dict[int, Strip]:
    """For each neighbour, given its footprint, the tile's points that can change its features."""
    boxes = {number: _reach_boxes(tile, footprint) for number, footprint in neighbours.items()}
    if location.chunks:
        wanted = location.chunks_meeting(np.vstack(list(boxes.values()))[:, :4], tile.frame)
        tile = replace(tile, source=tile.source.only(wanted))
    found: dict[int, list[Points]] = {number: [] for number in neighbours}
    for _, points in tile.decode_in_parts(session):
        for number, parts in found.items():
            parts.append(session.select(points, boxes[number]))
    return {number: Strip(tile.frame, Points.joined(np, parts)) for number, parts in found.items() if parts}


def _reach_boxes(tile: InputTile, footprint: Footprint) -> np.ndarray:
    """What `Session.select` takes: boxes around the footprint for any point, and wider ones for ground."""
    recipe = tile.recipe
    reaches = {0: recipe.reach} if recipe.reach else {}
    reaches |= {GROUND: recipe.ground_reach} if recipe.ground_reach > recipe.reach else {}
    return np.vstack([np.insert(widened(footprint, reach, tile.frame), 4, tag, 1) for tag, reach in reaches.items()])


class Halo:
    """The neighbours' points, on a grid that they share with the tile."""

    def __init__(self, tile: InputTile, strips: Sequence[Strip]) -> None:
        own, strips = tile.frame, [strip for strip in strips if len(strip.points)]
        frame = common_frame([own, *(strip.frame for strip in strips)], tile.crs.unit)
        self.metric: Metric = frame.metric()
        self._terms = None if frame == own else np.array([np.zeros(3), *own.conversion(frame)])
        nothing = Points(np.empty((0, 3), np.int32), np.empty(0, np.uint8))
        self._points = Points.joined(np, [nothing, *(_on_grid(strip, frame) for strip in strips)])
        xyz = self._points.xyz
        self.wide = self._terms is not None or (xyz.dtype == np.int64 and bool(np.abs(xyz).max() > INT32.max))
        self._points.xyz = xyz.astype(np.int64 if self.wide else np.int32, copy=False)

    def __len__(self) -> int:
        return len(self._points)

    def add_to(self, session: Session, own: Points) -> Points:
        """The tile's points, followed by the halo's."""
        if self.wide:
            xyz = own.xyz.astype(np.int64) if self._terms is None else session.snap(own.xyz, self._terms, True)
            own = Points(xyz, own.tags)
        if not len(self):
            return own
        halo = Points(session.upload(self._points.xyz), session.upload(self._points.tags))
        return Points.joined(session.xp, [own, halo])


def _on_grid(strip: Strip, frame: Frame) -> Points:
    if strip.frame == frame:
        return strip.points
    factor, shift = strip.frame.conversion(frame)
    return Points(np.rint(strip.points.xyz * factor + shift).astype(np.int64), strip.points.tags)
