"""A cloud's inputs for training a network, from the code that classification uses."""

import numpy as np

from ...engines.base import Session
from ...machine.metrics import Meter
from ...models.network_inputs import FEATURES, FIELDS, KS, WIDTH
from ...spec.settings import Settings
from ..arrays import index_array
from ..executor import Executor
from ..inputs import Input
from ..memory import Workload
from .inputs import input_batches, on_map


def input_executor(device: str = "auto", threads: int = 1) -> Executor:
    """For `network_inputs`. So many threads may use it at once, each with its share of a GPU's memory."""
    return Executor(Settings(features=FEATURES, k=KS, ground="auto", device=device, tiles_in_flight=threads))


def network_inputs(
    executor: Executor, xyz: np.ndarray, return_number: np.ndarray | None, number_of_returns: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's WIDTH bytes, and its cell in the CRS as int64 east and north. All arrays are on the host.

    `xyz` is in metres, and is quickest if it is rounded to millimetres. Without returns, each point is an only return.
    """
    given = Input.checked(executor.recipe, xyz, None, None, None, None)
    count, whole = given.queries, Workload(executor.recipe, given.queries, True, 2 * WIDTH)
    inputs, cells = np.empty((count, WIDTH), np.uint8), np.empty((count, 2), np.int64)
    returns = [np.ones(count) if values is None else values for values in (return_number, number_of_returns)]
    fields = {name: np.ascontiguousarray(values, np.uint8) for name, values in zip(FIELDS, returns, strict=True)}

    def compute(session: Session) -> None:
        search, points, frame, workload = index_array(executor, session, given, whole, lambda doubt: None)
        points.fields = fields
        for batch in input_batches(
            session, executor.recipe, search, points, frame, count, workload.batch_rows(session)
        ):
            inputs[batch.rows] = session.to_host(batch.inputs)
        cells[:] = on_map(points.xyz, frame).cells(session.to_host(points.xyz))

    if count:
        executor.run(compute, Meter(), whole.demand())
    return inputs, cells
