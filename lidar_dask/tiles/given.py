"""The tile that a user's function is given: its points and those within reach, with their fields and features."""

from collections.abc import Iterator, Mapping
from types import ModuleType

import numpy as np

from ..compute import memory
from ..compute.executor import Executor
from ..compute.memory import Workload
from ..engines.base import Array, Points, Session
from ..machine import host
from ..spec.grid import Frame, Triple, is_whole
from ..spec.steps import CLASS_BYTES
from ..text import suggestion
from .footprints import Footprint
from .halo import Halo
from .margin import near_first
from .reader import InputTile
from .stages import Batch, CountTags, CountUndefined

FEWEST_BATCHES = 4  # so that one batch of features takes little memory beside all of them


class Tile:
    """A tile's own points in the file's order, and then its halo's in no set order.

    `tile[name]` is a field or a feature. The arrays are those of `xp`: CuPy on a GPU, and NumPy on a CPU.
    """

    def __init__(
        self, name: str, tile: InputTile, xp: ModuleType, xyz: Array, own: Array, columns: Mapping[str, Array]
    ) -> None:
        self.name, self.xp, self._columns = name, xp, columns
        self.xyz = xyz  # float64 of shape (points, 3), in the units of the CRS
        self.own = own  # False for the points of the halo
        self.crs = tile.crs.wkt
        self.unit = tile.crs.unit  # metres in one unit of x, y and z

    def __len__(self) -> int:
        return len(self.xyz)

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __getitem__(self, name: str) -> Array:
        if (key := str(name).lower()) not in self._columns:
            raise KeyError(
                f"{name} was not asked for{suggestion(key, self._columns)}. Name it in `fields` or `features`. "
                f"The tile has: {', '.join(self._columns) or 'only xyz'}."
            )
        return self._columns[key]

    def __repr__(self) -> str:
        return f"<Tile {self.name}: {len(self):,} points with {', '.join(['xyz', *self._columns])}>"


class Giver:
    """Makes the `Tile` of one tile, or of one part of a huge file."""

    def __init__(self, executor: Executor, name: str, tile: InputTile, halo: Halo, reach: float) -> None:
        self._executor, self._name, self._tile, self._halo, self._reach = executor, name, tile, halo, reach

    def give(
        self,
        session: Session,
        workload: Workload,
        points: Points,
        own: int,
        footprint: Footprint,
        part: list[float] | None = None,
    ) -> Tile:
        """The first `own` of the points are not halo. They lie in the footprint and, if given, in the part's box."""
        tile, frame, xp = self._tile, self._halo.frame, session.xp
        placement = tile.placement(footprint)
        holder, reach = self._executor.holder(session, workload), self._reach * max(*placement.scale, 1)
        points, count = near_first(holder, points, own, frame, footprint, part, reach)
        columns = {name: session.upload(array[:count]) for name, array in points.fields.items() if name != CLASS_BYTES}
        if tile.recipe.columns:
            metric = self._halo.metric(placement)
            search = self._executor.index(session, workload, points, frame, metric, count)
            features = [xp.empty(count, np.float32) for _ in tile.recipe.columns]
            tags = CountTags(session, tile.recipe)
            undefined = CountUndefined(session, tile.recipe, tags)
            most_rows = min(workload.batch_rows(session), max(count // FEWEST_BATCHES, memory.SMALLEST_BATCH))
            for rows in host.slices(count, most_rows):
                with session.turn():
                    batch = Batch(rows, session.upload(points.tags[rows]), values=search.rows(rows.start, rows.stop))
                    session.split_columns(batch.values, [feature[rows] for feature in features])
                    tags.apply(batch)
                    undefined.apply(batch)
            del search, batch
            session.meter.notes += undefined.notes()
            columns |= {column.name: feature for column, feature in zip(tile.recipe.columns, features, strict=True)}
        is_own = xp.zeros(count, np.bool_)
        is_own[:own] = True
        xyz = _coordinates(session, points.xyz[:count], frame, tile.crs.unit)
        return Tile(self._name, tile, xp, xyz, is_own, columns)


def _coordinates(session: Session, steps: Array, frame: Frame, unit: Triple) -> Array:
    """On a decimal grid each is one whole number divided by another, and so the same bits from any tile's offset."""
    terms = np.array([np.divide(frame.origin, frame.step), np.divide(unit, frame.step)])
    for term in np.ndindex(terms.shape):
        terms[term] = np.rint(terms[term]) if is_whole(terms[term]) else terms[term]
    terms = session.upload(terms)
    xyz = session.upload(steps) + terms[0]
    xyz /= terms[1]
    return xyz
