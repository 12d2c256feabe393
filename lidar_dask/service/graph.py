"""Feeds a job's tasks to the cluster, a window at a time.

The scheduler then holds the job's front, not the whole job. A tile's strips are cut when the first tile
that needs them enters the window, and each parcel of them is released once its tiles are done.
"""

import queue
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from dask import delayed
from distributed import Client, Future, KilledWorker

from ..halo import Place
from . import tasks
from .layout import Layout
from .plan import Plan
from .tasks import Outcome

POLL_SECONDS = 0.25
FETCH_SECONDS = 3
RESTART_SECONDS = 120  # for which a cluster of our own may have no worker
TASKS_PER_THREAD = 3
# Strips travel in parcels. One for all would go whole to eight workers; one for each would swamp the scheduler.
PARCEL_STRIPS = 3
KILLED = (
    "It killed its worker, also when run alone; most likely the machine ran out of memory. "
    "Give the job more memory or fewer --workers, or split the tile."
)


class ClusterLost(Exception):
    pass


class Graph:
    def __init__(self, client: Client, plan: Plan, proceed: Callable[[], bool], work: Any = tasks) -> None:
        """`proceed` is asked often, and returns whether new tasks may start. `work` has the three tasks."""
        self._client, self._plan, self._proceed, self._work = client, plan, proceed, work
        self._submitted = self._threads = 0
        self._counted, self._staffed = 0.0, time.monotonic()
        self.most_strips = 0

    def locate(self, known: dict[int, Place | None]) -> Iterator[tuple[int, Outcome]]:
        def task(number: int) -> Any:
            path = self._plan.tiles[number].path
            return self._delayed("locate", partial(self._work.locate, self._plan.settings, path, known[number]))

        yield from self._run(list(known), lambda numbers, alone: self._compute(list(map(task, numbers))))

    def enrich(self, layout: Layout, places: dict[int, Any]) -> Iterator[tuple[int, Outcome]]:
        plan = self._plan
        waiting: dict[int, dict[int, None]] = defaultdict(dict)  # for each lender, its borrowers not yet submitted
        strips: dict[tuple[int, int], Future] = {}  # by borrower and lender
        killers: dict[int, Outcome] = {}
        for number, lenders in layout.lenders.items():
            for lender in lenders:
                waiting[lender][number] = None

        def cut(lenders: list[int]) -> None:
            parcels, picks = [], []
            for lender in lenders:
                wants = {number: places[number].footprint for number in waiting[lender]}
                work = partial(self._work.lend, plan.settings, plan.tiles[lender].path, places[lender], wants)
                loan = self._delayed("lend", partial(_same, killers[lender]) if lender in killers else work)
                for start in range(0, len(wants), PARCEL_STRIPS):
                    parcels.append((list(wants)[start : start + PARCEL_STRIPS], lender))
                    picks.append(self._delayed("pick", partial(tasks.pick, parcels[-1][0]), loan))
            for (numbers, lender), future in zip(parcels, self._compute(picks, priority=1), strict=True):
                strips.update({(number, lender): future for number in numbers})
            self.most_strips = max(self.most_strips, len(strips))

        def isolate(number: int) -> None:
            """Cuts a suspect's strips one by one, so that a neighbour that kills workers is told from it."""
            for lender in layout.lenders[number]:
                waiting[lender][number] = None
                cut([lender])
                while not strips[number, lender].done():
                    self._proceed()
                    self._check([])
                    time.sleep(POLL_SECONDS / 10)
                if strips[number, lender].status == "error":
                    killers[lender] = _failure(strips[number, lender]) or Outcome(error=KILLED)
                    cut([lender])

        def submit(numbers: list[int], alone: bool) -> list[Future]:
            if alone:
                isolate(numbers[0])
            pairs = [(number, lender) for number in numbers for lender in layout.lenders[number]]
            cut(list({pair[1]: None for pair in pairs if pair not in strips or strips[pair].status == "error"}))
            batch = []
            for number in numbers:
                lenders = layout.lenders[number]
                work = partial(self._work.enrich, plan.settings, plan.id, number, layout.orders[number], lenders)
                batch.append(self._delayed("enrich", work, *(strips[number, lender] for lender in lenders)))
            futures = self._compute(batch)
            for number, lender in pairs:
                del waiting[lender][number], strips[number, lender]
            return futures

        try:
            yield from self._run(list(layout.orders), submit)
        finally:
            strips.clear()

    def _run(
        self, numbers: list[int], submit: Callable[[list[int], bool], list[Future]]
    ) -> Iterator[tuple[int, Outcome]]:
        """When a worker dies, Dask blames every task on it. Those run again alone, once the rest have drained."""
        pending, suspects = deque(numbers), deque[int]()
        running: dict[Future, int] = {}
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        alone = False
        try:
            while pending or suspects or running:
                self._check([])
                batch = []
                if not self._proceed():
                    pending.clear()
                    suspects.clear()
                    self._withdraw(running)
                elif suspects and not running:
                    batch, alone = [suspects.popleft()], True
                elif not suspects and not (alone and running):
                    room, alone = TASKS_PER_THREAD * self._threads + 1 - len(running), False
                    if room > self._threads // 4:  # each submission has a cost of its own
                        batch = [pending.popleft() for _ in range(min(room, len(pending)))]
                for number, future in zip(batch, submit(batch, alone) if batch else [], strict=True):
                    running[future] = number
                    future.add_done_callback(finished.put)
                for future, outcome in self._collect(finished, running).items():
                    number = running.pop(future)
                    future.release()
                    if outcome is None and not alone:
                        suspects.append(number)
                    else:
                        yield number, outcome or Outcome(error=KILLED)
        finally:
            if running and self._client.status == "running":
                self._client.cancel(list(running))

    def _collect(
        self, finished: "queue.SimpleQueue[Future]", running: dict[Future, int]
    ) -> dict[Future, Outcome | None]:
        try:
            done = [finished.get(timeout=POLL_SECONDS)]
        except queue.Empty:
            return {}
        done = [future for future in done + [finished.get() for _ in range(finished.qsize())] if future in running]
        self._check(done)
        outcomes = {future: _failure(future) for future in done if future.status == "error"}
        good = [future for future in done if future not in outcomes]
        try:
            fetch = partial(self._client.gather, good, direct=False, asynchronous=True)
            outcomes.update(zip(good, self._client.sync(fetch, callback_timeout=FETCH_SECONDS), strict=True))
        except (TimeoutError, KilledWorker):  # a worker died holding a result, which Dask makes again
            for future in good:
                future.add_done_callback(finished.put)
        return outcomes

    def _withdraw(self, running: dict[Future, int]) -> None:
        """Cancels the tasks that no worker has begun."""
        begun = {key for keys in self._client.run(_begun, on_error="ignore").values() for key in keys}
        idle = [future for future in running if future.key not in begun and not future.done()]
        for future in idle:
            del running[future]
        self._client.cancel(idle)

    def _check(self, done: list[Future]) -> None:
        if self._client.status != "running" or any(future.cancelled() for future in done):
            raise ClusterLost("the cluster went away.")
        now = time.monotonic()
        if now - self._counted > 1:
            self._threads, self._counted = sum(self._client.nthreads().values()), now
        if self._threads:
            self._staffed = now
        elif getattr(self._client, "owned", None) and now - self._staffed > RESTART_SECONDS:
            raise ClusterLost("the workers died, and did not start again. See `lidar-dask doctor`.")

    def _delayed(self, kind: str, work: Callable[..., Outcome], *inputs: Any) -> Any:
        self._submitted += 1
        key = (f"{kind}-{self._plan.id}0", self._submitted)  # Dask takes a last word with a digit for an id
        return delayed(work, name=kind, traverse=False)(*inputs, dask_key_name=key)

    def _compute(self, batch: list[Any], priority: int = 0) -> list[Future]:
        if not batch:
            return []
        return self._client.compute(batch, optimize_graph=False, traverse=False, fifo_timeout="0s", priority=priority)


def _same(outcome: Outcome) -> Outcome:
    return outcome


def _begun(dask_worker: Any) -> list[Any]:
    return [*(task.key for task in dask_worker.state.executing), *dask_worker.data]


def _failure(future: Future) -> Outcome | None:
    """None if its worker died. Anything else that a task raises is a fault of ours, or of the installation."""
    error = future.exception()
    if isinstance(error, KilledWorker):
        return None
    if isinstance(error, ImportError):
        return Outcome(error=f"A worker lacks a package ({error}). Install lidar-dask on every worker.", stops_job=True)
    where = traceback.extract_tb(future.traceback())[-1:]
    place = f" at {where[0].filename.rpartition('/')[2]}:{where[0].lineno}" if where else ""
    cause = str(error).partition("\n")[0]
    return Outcome(error=f"Unexpected {type(error).__name__}{place}: {cause}. This is a bug; please report it.")
