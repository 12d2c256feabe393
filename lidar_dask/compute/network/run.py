"""Takes an indexed cloud through a network: first each point to its code, and then the map, a patch at a time.

Between the two the search is let go, and of its features only those remain that later stages read.
"""

import numpy as np

from ...engines.base import Array, Points, Search, Session
from ...engines.network import CODE_BYTES, Window
from ...models.network import Network
from ...models.reading import stored_model
from ...spec.grid import Frame
from ...spec.recipe import Recipe
from .. import memory
from ..columns import side_by_side
from ..executor import Executor
from ..memory import Workload
from ..partition import StoredRows
from ..rasterize import patches
from .inputs import input_batches, on_map
from .step import ROW_BYTES


class NetworkRun:
    """The first `own` points get a class. The first `near` get a code: those, and the halo's within the margin.

    If the cloud does not fit the GPU, that still makes the codes, and the host does the rest, as for other steps.
    """

    def __init__(
        self,
        executor: Executor,
        session: Session,
        workload: Workload,
        points: Points,
        frame: Frame,
        own: int,
        near: int,
    ) -> None:
        step = executor.recipe.network
        assert step is not None
        network = stored_model(step.model, step.digest)
        assert isinstance(network, Network)
        self._executor, self._session, self._workload = executor, session, workload
        self._points, self._frame, self._own, self._near = points, frame, own, near
        self._holder = holder = executor.holder(session, workload)
        self._layers = session.layers(network)
        self._holders_layers = self._layers if holder is session else holder.layers(network)

    def encode(self, search: Search, spill_folder: str | None = None) -> None:
        """`search` has the features of the near points. Nothing else should hold it afterwards."""
        session, recipe, holder = self._session, self._executor.recipe, self._holder
        move = session.upload if holder is session else session.to_host
        room = memory.host_share(self._executor.settings.tiles_in_flight)
        row_bytes = ROW_BYTES + memory.VALUE_BYTES * len(recipe.passed_on.columns)
        most_rows = self._workload.coding_rows(session, row_bytes)
        self._codes = holder.xp.empty((self._near, CODE_BYTES), np.uint8)
        self._passed_on = _PassedOn(session, holder, recipe, self._own, room, spill_folder)
        for batch in input_batches(session, recipe, search, self._points, self._frame, self._near, most_rows):
            self._codes[batch.rows] = move(self._layers.encode(batch.inputs))
            self._passed_on.put(batch.rows.start, batch.features[: max(self._own - batch.rows.start, 0)])
            del batch

    def classify(self) -> Search:
        """The recipe's `batch_columns` for the own points, once they are encoded."""
        holder, frame, margin = self._holder, self._frame, self._executor.recipe.margin
        near = Points(self._points.xyz[: self._near], self._points.tags[: self._near])
        chosen = holder.xp.zeros((self._own, 2), np.float32)
        for patch in patches(holder, near, frame, self._own, margin, skips_ignored=True):
            places, extent = on_map(patch.points.xyz, frame), holder.inspect(patch.points.xyz[: patch.queries])
            window = Window.around(places.cells(np.array([extent.low, extent.high])))
            chosen[patch.in_cloud(slice(0, patch.queries))] = self._holders_layers.classify(
                self._codes[patch.in_cloud(slice(None))], places, patch.points.tags, window, patch.queries
            )
        del self._codes
        return _WithChoices(self._session, self._passed_on, chosen)


class _PassedOn(Search):
    """The features that later stages read. On the host they go to disk if they are too many."""

    def __init__(
        self, session: Session, holder: Session, recipe: Recipe, count: int, room: int, spill_folder: str | None
    ) -> None:
        names, wanted = [column.name for column in recipe.columns], recipe.passed_on
        self._session, self._places = session, [names.index(column.name) for column in wanted.columns]
        self._on_host = StoredRows(session, count, wanted, room, spill_folder) if holder.xp is np else None
        self._table: Array = None if self._on_host else session.xp.empty((count, len(self._places)), np.float32)

    def put(self, start: int, features: Array) -> None:
        if not len(features):
            return
        values = side_by_side(self._session.xp, [(features, place) for place in self._places])
        if self._on_host:
            self._on_host.put(np.arange(start, start + len(values)), self._session.to_host(values))
        else:
            self._table[start : start + len(values)] = values

    def rows(self, start: int, stop: int) -> Array:
        return self._on_host.rows(start, stop) if self._on_host else self._table[start:stop]


class _WithChoices(Search):
    def __init__(self, session: Session, passed_on: Search, chosen: Array) -> None:
        self._session, self._passed_on, self._chosen = session, passed_on, chosen

    def rows(self, start: int, stop: int) -> Array:
        parts = self._passed_on.rows(start, stop), self._session.upload(self._chosen[start:stop])
        with self._session.stage("features"):
            return side_by_side(self._session.xp, [(part, at) for part in parts for at in range(part.shape[1])])
