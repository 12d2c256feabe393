"""A tile's halo: how the strips of its neighbours join its own points."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..engines.base import Points, Session
from ..formats.crs.decision import Placement
from ..machine.baton import baton
from ..spec.grid import Metric, common_frame
from . import copies
from .footprints import Footprint, widened
from .location import INT32, Location
from .reader import InputTile
from .strips import Strip


class Halo:
    """The neighbours' points, on a grid that they share with the tile.

    A strip may have points that are out of reach. They change no value, unless they decide the grid or count as
    copies, so it is trimmed only if they might. A small tile has dozens of strips, which are handled all at once.
    """

    def __init__(self, tile: InputTile, strips: Sequence[Strip], location: Location | None, around: Footprint) -> None:
        """The strips have at least the points within reach of the footprint `around`."""
        self._tile = tile
        self._take(strips)
        footprint = location.footprint if location else []
        may_matter = np.ones(len(self._strips), bool) if self.wide else copies.may_overlap(footprint, self._strips)
        self._may_have_copies = bool(may_matter.any())
        if self._may_have_copies:
            trim = partial(Strip.within_reach, footprint=around, recipe=tile.recipe)
            self._take([trim(strip) if may_matter[at] else strip for at, strip in enumerate(self._strips)])
        self.has_copies = False  # known once it is added to the tile

    def _take(self, strips: Sequence[Strip]) -> None:
        tile, self._strips = self._tile, [strip for strip in strips if len(strip.points)]
        self.frame = common_frame([tile.frame, *(strip.frame for strip in self._strips)], tile.crs.unit)
        terms, extremes = self._terms(), np.reshape([strip.extremes for strip in self._strips], (-1, 2, 3))
        on_grid = np.rint(extremes * terms[:, 1:2] + terms[:, 2:])
        self.wide = self.frame != tile.frame or bool(((on_grid < INT32.min) | (on_grid > INT32.max)).any())

    def _terms(self) -> np.ndarray:
        """For `Session.snap`, those that take each strip to the grid."""
        frames = np.reshape([(strip.frame.step, strip.frame.origin) for strip in self._strips], (-1, 2, 3))
        factors, shifts = frames[:, 0] / self.frame.step, (frames[:, 1] - self.frame.origin) / self.frame.step
        return np.stack([np.zeros_like(factors), factors, shifts], axis=1)

    def __len__(self) -> int:
        return sum(len(strip.points) for strip in self._strips)

    def metric(self, placement: Placement) -> Metric:
        """From the grid to metres on the ground."""
        return Metric.of(np.abs(self.frame.step) / [*placement.scale, 1])

    def add_to(self, session: Session, own: Points, footprint: Footprint) -> Points:
        """The tile's points, followed by the halo's."""
        if self._may_have_copies:
            self._handle_copies(session, own, footprint)
        kind = np.int64 if self.wide else np.int32
        if self.frame != self._tile.frame:
            terms = np.array([np.zeros(3), *self._tile.frame.conversion(self.frame)])
            own = replace(own, xyz=session.snap(own.xyz, terms, True))
        own = replace(own, xyz=own.xyz.astype(kind, copy=False))
        if not len(self):
            return own
        parts = [strip.points for strip in self._strips]
        terms = self._terms()
        with baton.passed_on():  # once for all the copies
            xyz = session.snap_joined([part.xyz for part in parts], terms, self.wide)
            tags = session.upload_joined([part.tags for part in parts])
            fields = {
                name: session.upload_joined([part.fields[name] for part in parts])
                if name in self._tile.recipe.halo_fields
                else session.xp.zeros(len(tags), values.dtype)
                for name, values in own.fields.items()
            }
        return Points.joined(session.xp, [own, Points(xyz, tags, fields)])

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
