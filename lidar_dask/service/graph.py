"""Feeds a job's tasks to the cluster, a window at a time.

The scheduler then holds the job's front, not the whole job. A tile's strips are cut when the first tile
that needs them enters the window, and released when the last one has.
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
TASKS_PER_THREAD = 3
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
        self._counted = 0.0
        self._loans: dict[int, Any] = {}
        self.most_loans = 0

    def locate(self, known: dict[int, Place | None]) -> Iterator[tuple[int, Outcome]]:
        def task(number: int) -> Any:
            return self._delayed(
                "locate", partial(self._work.locate, self._plan.settings, self._plan.tiles[number].path, known[number])
            )

        yield from self._run(
            list(known), lambda numbers: self._compute([task(number) for number in numbers]), lambda number: None
        )

    def enrich(self, layout: Layout, places: dict[int, Any]) -> Iterator[tuple[int, Outcome]]:
        plan, loans = self._plan, self._loans
        waiting: dict[int, dict[int, None]] = defaultdict(dict)  # for each lender, its borrowers not yet submitted
        for number, lenders in layout.lenders.items():
            for lender in lenders:
                waiting[lender][number] = None

        def lend(lender: int) -> Any:
            wants = {number: places[number].footprint for number in waiting[lender]}
            return self._delayed(
                "lend", partial(self._work.lend, plan.settings, plan.tiles[lender].path, places[lender], wants)
            )

        def submit(numbers: list[int]) -> list[Future]:
            new = list(
                dict.fromkeys(lender for number in numbers for lender in layout.lenders[number] if lender not in loans)
            )
            loans.update(zip(new, self._compute([lend(lender) for lender in new], priority=1), strict=True))
            self.most_loans = max(self.most_loans, len(loans))
            pairs = [(number, lender) for number in numbers for lender in layout.lenders[number]]
            picks = [self._delayed("pick", partial(tasks.pick, number), loans[lender]) for number, lender in pairs]
            strips, batch = dict(zip(pairs, self._compute(picks, priority=2), strict=True)), []
            for number in numbers:
                lenders = layout.lenders[number]
                work = partial(self._work.enrich, plan.settings, plan.id, number, layout.orders[number], lenders)
                batch.append(self._delayed("enrich", work, *(strips[number, lender] for lender in lenders)))
            futures = self._compute(batch)
            for number, lender in pairs:
                del waiting[lender][number]
                if not waiting[lender]:
                    del waiting[lender], loans[lender]
            return futures

        killers: dict[int, Any] = {}

        def isolate(number: int) -> None:
            """Cuts a suspect's strips one by one, so that a neighbour that kills workers is told from it."""
            for lender in layout.lenders[number]:
                waiting[lender][number] = None
                if lender not in killers:
                    (loans[lender],) = self._compute([lend(lender)])
                    self._await(loans[lender])
                    if loans[lender].status == "error":
                        failure = _failure(loans[lender]) or Outcome(error=KILLED)
                        (killers[lender],) = self._compute([self._delayed("lend", partial(_same, failure))])
                loans[lender] = killers.get(lender, loans.get(lender))

        def forget_broken_loans() -> None:
            for lender in [lender for lender, loan in loans.items() if loan.status == "error"]:
                del loans[lender]

        try:
            yield from self._run(list(layout.orders), submit, isolate, forget_broken_loans)
        finally:
            loans.clear()

    def _run(
        self,
        numbers: list[int],
        submit: Callable[[list[int]], list[Future]],
        isolate: Callable[[int], None],
        recover: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[int, Outcome]]:
        """When a worker dies, Dask blames every task on it. Those run again alone, once the rest have drained."""
        pending, suspects = deque(numbers), deque[int]()
        running: dict[Future, int] = {}
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        alone = False
        try:
            while (proceeding := self._proceed()) and (pending or suspects) or running:  # noqa: RUF021
                batch = []
                if proceeding and suspects and not running:
                    batch, alone = [suspects.popleft()], True
                    isolate(batch[0])
                elif proceeding and not suspects and not (alone and running):
                    room, alone = self._window() - len(running), False
                    batch = [pending.popleft() for _ in range(min(room, len(pending)))]
                    recover()
                for number, future in zip(batch, submit(batch), strict=True):
                    running[future] = number
                    future.add_done_callback(finished.put)
                done = _drain(finished)
                self._check(done)
                good = [future for future in done if future.status != "error"]
                results = dict(zip(good, self._client.gather(good, direct=False), strict=True))
                for future in done:
                    number, outcome = running.pop(future), results.get(future) or _failure(future)
                    future.release()
                    if outcome is None and not alone:
                        suspects.append(number)
                    else:
                        yield number, outcome or Outcome(error=KILLED)
        finally:
            if running and self._client.status == "running":
                self._client.cancel(list(running))

    def _await(self, future: Future) -> None:
        while not future.done():
            self._proceed()
            self._check([])
            time.sleep(POLL_SECONDS / 10)

    def _check(self, done: list[Future]) -> None:
        if self._client.status != "running" or any(future.cancelled() for future in done):
            raise ClusterLost

    def _window(self) -> int:
        if time.monotonic() - self._counted > 1:
            self._threads, self._counted = sum(self._client.nthreads().values()), time.monotonic()
        return TASKS_PER_THREAD * self._threads + 1

    def _delayed(self, kind: str, work: Callable[..., Outcome], *inputs: Future) -> Any:
        self._submitted += 1
        key = (f"{kind}-{self._plan.id}0", self._submitted)  # Dask takes a last word with a digit for an id
        return delayed(work, name=kind, traverse=False)(*inputs, dask_key_name=key)

    def _compute(self, batch: list[Any], priority: int = 0) -> list[Future]:
        if not batch:
            return []
        return self._client.compute(batch, optimize_graph=False, traverse=False, fifo_timeout="0s", priority=priority)


def _same(outcome: Outcome) -> Outcome:
    return outcome


def _drain(finished: "queue.SimpleQueue[Future]") -> list[Future]:
    try:
        done = [finished.get(timeout=POLL_SECONDS)]
    except queue.Empty:
        return []
    return done + [finished.get() for _ in range(finished.qsize())]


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
    return Outcome(
        error=f"Unexpected {type(error).__name__}{place}: {cause}. This is a bug in lidar-dask; please report it."
    )
