"""Hands parts of a task's result from worker to worker. As a Dask dependency, all of it would go to every reader."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from dask.typing import Key
from distributed import Worker
from distributed.protocol import to_serialize
from distributed.utils import sync

OPERATION = "lidar_dask_parts"
ANSWER_SECONDS = 20
Holders = dict[Key, list[str]]  # the workers that have each result


def offer(worker: Worker, part_of: Callable[[Any, int], Any]) -> None:
    """From now on, the worker answers `fetch` with `part_of(result, number)`."""

    def parts(keys: list[Key], number: int) -> Any:
        return to_serialize({key: part_of(worker.data[key], number) for key in keys if key in worker.data})

    worker.handlers[OPERATION] = parts


def fetch(worker: Worker, holders: Holders, number: int) -> dict[Key, Any]:
    """Called in a task. Leaves out the results that no worker can give now, as after a worker's death."""
    return sync(worker.loop, _fetch, worker, holders, number) if holders else {}


async def _fetch(worker: Worker, holders: Holders, number: int) -> dict[Key, Any]:
    by_holder = defaultdict(list)
    for key, addresses in holders.items():
        if addresses:
            by_holder[addresses[0]].append(key)

    async def ask(holder: str) -> dict[Key, Any]:
        if holder == worker.address and OPERATION in worker.handlers:
            return worker.handlers[OPERATION](by_holder[holder], number).data
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await getattr(worker.rpc(holder), OPERATION)(keys=by_holder[holder], number=number) or {}
        except OSError:  # timeouts too
            return {}

    return {key: part for parts in await asyncio.gather(*map(ask, by_holder)) for key, part in parts.items()}
