"""A tile's halo: how the strips of its neighbours join its own points."""

from collections.abc import Sequence

import numpy as np

from ..engines.base import Points, Session
from ..formats.crs.decision import Placement
from ..spec.grid import Frame, Metric, common_frame
from . import copies
from .footprints import Footprint, widened
from .location import INT32
from .reader import InputTile
from .strips import Strip


class Halo:
    """The neighbours' points, on a grid that they share with the tile."""

    def __init__(self, tile: InputTile, strips: Sequence[Strip]) -> None:
        self._tile, self._strips = tile, [strip for strip in strips if len(strip.points)]
        self.frame = frame = common_frame([tile.frame, *(strip.frame for strip in self._strips)], tile.crs.unit)
        self.wide = frame != tile.frame or any(_exceeds_32_bits(strip, frame) for strip in self._strips)
        self.has_copies = False  # known once it is added to the tile

    def __len__(self) -> int:
        return sum(len(strip.points) for strip in self._strips)

    def metric(self, placement: Placement) -> Metric:
        """From the grid to metres on the ground."""
        return Metric.of(np.abs(self.frame.step) / [*placement.scale, 1])

    def add_to(self, session: Session, own: Points, footprint: Footprint) -> Points:
        """The tile's points, followed by the halo's."""
        self._settle_copies(session, own, footprint)
        kind = np.int64 if self.wide else np.int32
        if self.frame != self._tile.frame:
            terms = np.array([np.zeros(3), *self._tile.frame.conversion(self.frame)])
            own = Points(session.snap(own.xyz, terms, True), own.tags)
        own = Points(own.xyz.astype(kind, copy=False), own.tags)
        if not len(self):
            return own
        xyz = np.concatenate(
            [_on_grid(strip.points.xyz, strip.frame, self.frame) for strip in self._strips],
            dtype=kind,
            casting="unsafe",
        )
        tags = np.concatenate([strip.points.tags for strip in self._strips])
        return Points.joined(session.xp, [own, Points(session.upload(xyz), session.upload(tags))])

    def _settle_copies(self, session: Session, own: Points, footprint: Footprint) -> None:
        """Removes the points that the halo has twice, or shares with the tile; without `buffered`, only notes them."""
        frame = self._tile.frame

        def select_own(boxes: Footprint) -> Strip:
            return Strip.of(frame, *session.select(own, [np.insert(widened(boxes, 0, frame), 4, 0, 1)]))

        if self._tile.recipe.buffered:
            strips, ground_differs = copies.without_copies(footprint, select_own, self._strips)
            self._strips = [strip for strip in strips if len(strip.points)]
            session.meter.notes += [copies.GROUND_DIFFERS] if ground_differs else []
        elif copies.has_copies(footprint, select_own, self._strips):
            self.has_copies = True
            session.meter.notes.append(copies.SHARED)


def _on_grid(xyz: np.ndarray, source: Frame, target: Frame) -> np.ndarray:
    if source == target:
        return xyz
    factor, shift = source.conversion(target)
    return np.rint(xyz * factor + shift)


def _exceeds_32_bits(strip: Strip, frame: Frame) -> bool:
    extremes = np.array([[pick(axis) for axis in strip.points.xyz.T] for pick in (np.min, np.max)], np.int64)
    return strip.frame != frame and bool(np.abs(_on_grid(extremes, strip.frame, frame)).max() > INT32.max)
