"""The CPU engine. Its arrays are on the host already, so nothing is transferred."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from ...machine import host
from ...machine.metrics import Meter
from ...models.forest import Forest
from ...models.network import Network
from ...spec.grid import Metric
from ...spec.recipe import Recipe
from ..base import Array, Consumer, Demand, Engine, Extent, NeighbourTable, Points, Search, Session
from ..host_codec import HostCodec
from ..network import Layers, OnMap
from ..packed_forest import check_rows
from ..tin import Tin
from . import points as passes
from .network.inputs import code_inputs
from .network.layers import CpuLayers
from .predict import predict
from .search import CpuSearch
from .tin import CpuTin

BLOCK_BYTES = 1 << 24
BATCH_ROWS = 1 << 21
MEMORY_SHARE = 8  # a call plans with one part in this many of the host's memory


class CpuSession(Session):
    xp = np
    splits = False
    batch_limit = BATCH_ROWS

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.memory = host.memory() // MEMORY_SHARE

    def stage(self, name: str) -> AbstractContextManager[None]:
        return self.meter.stage(name)

    def turn(self) -> AbstractContextManager[None]:
        return nullcontext()  # the pool of threads is a queue already

    def upload(self, array: Array) -> np.ndarray:
        return array

    def download(self, array: np.ndarray, consume: Consumer, threads: int | None = None) -> None:
        data = array.reshape(-1).view(np.uint8)
        host.parallel(lambda part: consume(part.start, data[part]), host.slices(len(data), BLOCK_BYTES))

    def wait(self) -> None:
        """Downloads are consumed before they return."""

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def inspect(self, xyz: np.ndarray, find_grid: bool = False) -> Extent:
        return passes.inspect(xyz, find_grid)

    def snap(self, xyz: np.ndarray, terms: np.ndarray, wide: bool) -> np.ndarray:
        return passes.snap(xyz, terms, wide)

    def cell_boxes(self, xyz: np.ndarray, shifts: Sequence[int], boxes: np.ndarray) -> None:
        passes.bound_cells(xyz, shifts[0], shifts[1], boxes)

    def count_tags(self, tags: np.ndarray, bits: int, wanted: int) -> Array:
        return np.count_nonzero(tags & np.uint8(bits) == wanted)

    def chunk_boxes(self, xyz: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [pick.reduceat(xyz[:, axis], starts[:-1]) for pick in (np.minimum, np.maximum) for axis in (0, 1)]
        )

    def select(self, points: Points, box_sets: Sequence[np.ndarray]) -> list[Points]:
        return host.parallel(lambda boxes: passes.select(points, boxes), box_sets)

    def search(self, points: Points, metric: Metric, recipe: Recipe, lists: NeighbourTable | None = None) -> Search:
        return CpuSearch(points, metric, recipe, lists, self.meter)

    def tin(self, xyz: np.ndarray, max_gap: int) -> Tin:
        return CpuTin(xyz, max_gap, self.meter)

    def count_nan(self, column: np.ndarray, total: np.ndarray) -> None:
        total += np.uint64(np.count_nonzero(np.isnan(column)))

    def split_columns(self, rows: np.ndarray, columns: Sequence[np.ndarray]) -> None:
        passes.split_columns(rows, columns)

    def predict(self, forest: Forest, rows: np.ndarray) -> np.ndarray:
        check_rows(forest, rows)
        with self.stage("features"):
            return predict(forest, rows)

    def network_inputs(
        self, features: Array, table: Array, places: OnMap, return_number: Array, number_of_returns: Array
    ) -> Array:
        with self.stage("features"):
            return code_inputs(features, table, places, return_number, number_of_returns)

    def layers(self, network: Network) -> Layers:
        return CpuLayers(network, self.meter)


class CpuEngine(Engine):
    name = "cpu"
    codecs = (HostCodec(),)

    def __init__(self) -> None:
        self.description = f"CPU, {host.cores()} threads"

    @contextmanager
    def session(self, meter: Meter, demand: Demand) -> Iterator[Session]:
        yield CpuSession(meter)

    def is_ruined(self) -> bool:
        return False
