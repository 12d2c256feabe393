"""A tile's halo: how the strips of its neighbours join its own points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..engines.base import Points, Session
from ..formats.crs.decision import Placement
from ..spec.grid import Frame, Metric, common_frame
from . import copies
from .footprints import Footprint, widened
from .location import INT32
from .reader import InputTile
from .strips import Strip

SURELY_WHOLE = 0.25  # a shift so near a whole number of steps rounds every point as that number does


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
        self._handle_copies(session, own, footprint)
        kind = np.int64 if self.wide else np.int32
        if self.frame != self._tile.frame:
            terms = np.array([np.zeros(3), *self._tile.frame.conversion(self.frame)])
            own = replace(own, xyz=session.snap(own.xyz, terms, True))
        own = replace(own, xyz=own.xyz.astype(kind, copy=False))
        if not len(self):
            return own
        xyz, end = np.empty((len(self), 3), kind), 0
        for strip in self._strips:
            start, end = end, end + len(strip.points)
            _put_on_grid(strip, self.frame, xyz[start:end])
        tags = np.concatenate([strip.points.tags for strip in self._strips])
        fields = {name: np.concatenate([strip.points.fields[name] for strip in self._strips]) for name in own.fields}
        return Points.joined(session.xp, [own, Points(xyz, tags, fields).each(session.upload)])

    def _handle_copies(self, session: Session, own: Points, footprint: Footprint) -> None:
        """Removes the points that the halo has twice, or shares with the tile; without `buffered`, only notes them."""
        frame = self._tile.frame

        def select_own(boxes: Footprint) -> Strip:
            return Strip.of(frame, *session.select(own, [np.insert(widened(boxes, 0, frame), 4, 0, 1)]))

        if self._tile.recipe.buffered:
            strips, ground_differs = copies.without_copies(footprint, select_own, self._strips)
            self._strips = [strip for strip in strips if len(strip.points)]
            session.meter.notes += [copies.GROUND_DIFFERS] if ground_differs else []
        elif note := copies.note_on_copies(footprint, select_own, self._strips):
            self.has_copies = True
            session.meter.notes.append(note)


def _put_on_grid(strip: Strip, frame: Frame, target: np.ndarray) -> None:
    """An axis at a time, since NumPy is slow over rows of three."""
    if strip.frame == frame:
        target[:] = strip.points.xyz
        return
    for source, axis, factor, shift in zip(strip.points.xyz.T, target.T, *strip.frame.conversion(frame), strict=True):
        if factor == 1 and abs(shift - round(shift)) < SURELY_WHOLE:
            np.add(source, np.int64(round(shift)), out=axis, casting="unsafe")
        else:
            axis[:] = np.rint(source * factor + shift)


def _exceeds_32_bits(strip: Strip, frame: Frame) -> bool:
    factor, shift = strip.frame.conversion(frame)
    return strip.frame != frame and bool(np.abs(np.rint(strip.extremes * factor + shift)).max() > INT32.max)
