"""Feeds tasks to the cluster a few at a time, so that the scheduler never holds the whole job."""

import queue
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Protocol

from dask import annotate, delayed
from distributed import Client, Future, KilledWorker, get_worker

from ..cluster import compat, scheduler_plugin
from ..cluster.launch import OwningClient
from ..cluster.monitor import task_key
from ..cluster.scheduler_plugin import CLUSTER_GONE, patiently
from ..errors import ClusterLostError
from ..reporting import log
from .outcome import Outcome

POLL_SECONDS = 0.25
FETCH_SECONDS = 3
RESTART_SECONDS = 120  # for which a cluster of our own may have no worker
TASKS_PER_THREAD = 3
PLACED_PER_THREAD = 1.5  # tasks that may ask for one worker; more would wait there while others are idle
KILLED = (
    "It killed its worker, also when run alone; most likely the machine ran out of memory. "
    "Give the job more memory or fewer --workers, or cut the tile with --part-size."
)
SUSPECT = "Its worker died, or the task that it shared failed, so it runs alone."
Outcomes = dict[int, Outcome]  # by tile number
Receipt = Callable[[Outcome], Outcome]


class Supervisor(Protocol):
    """What the submitter asks of its job, in every round of its loop."""

    def may_submit(self, alone: bool, busy: bool) -> bool:
        """Whether tasks may be submitted now. The arguments are those of `Isolation.ask`."""

    def last_tiles(self) -> set[int] | None:
        """None while the job goes on. Once it is stopped, the tiles in hand, which may finish."""

    def note_retry(self, number: int, cause: str) -> None:
        """Hears that a tile's task is submitted again."""


class Interrupted(Exception):
    """Leaves the job without waiting for the tiles in hand."""


class TaskFault(Exception):
    """Carries a task's unforeseen error from its worker as an outcome, since Dask would drop a long traceback."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return str(self.outcome.error)[:200]  # Dask replaces an exception whose text is long


@dataclass(frozen=True)
class Task:
    kind: str
    calls: dict[int, Callable[[], Outcome]]  # by tile number
    # If given, each outcome stays on its worker. This much of it comes back, with the future that holds the whole.
    receipt: Receipt | None = None
    worker: str | None = None  # where it would be quickest
    may_move: bool = False  # whether it goes to any worker if that one has many tasks waiting


class Submitter:
    def __init__(self, client: Client, job: str, supervisor: Supervisor) -> None:
        self._client, self._job, self._supervisor = client, job, supervisor
        self._submitted = self.threads = 0
        self.threads_of: dict[str, int] = {}
        self._held_up: set[compat.Key] = set()  # tasks whose results could not be fetched at first
        self._counted_threads, self._had_workers = 0.0, time.monotonic()

    @property
    def half_of_the_threads(self) -> int:
        """Half of each worker's, and at least one."""
        return sum(max(1, threads // 2) for threads in self.threads_of.values())

    def run(self, next_task: Callable[[], Task | None]) -> Iterator[tuple[Task, int, Outcome]]:
        """Runs tasks until `next_task` has none and none is running. Yields each with its tile and outcome.

        When a worker dies, Dask blames every task on it. These suspects run again one by one, with nothing else.
        """
        running: dict[Future, Task] = {}
        suspects: deque[Task] = deque()
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        alone = False
        try:
            while True:
                self._check([])
                batch: list[Task] = []
                isolating = bool(suspects or (alone and running))
                waits = not self._supervisor.may_submit(isolating, bool(running))
                if (in_hand := self._supervisor.last_tiles()) is not None:
                    self._withdraw(running, in_hand)
                    waits = False
                elif not waits and not isolating:
                    batch, alone = self._fill(next_task, running.values()), False
                elif not waits and not running:
                    batch, alone = [suspects.popleft()], True
                    self._supervisor.note_retry(next(iter(batch[0].calls)), SUSPECT)
                batch += self._take_back_stranded(running)
                for task, future in zip(batch, self._submit(batch), strict=True):
                    running[future] = task
                    future.add_done_callback(finished.put)
                if not running and not waits:
                    return
                for future, result in self._collect(finished, running).items():
                    task = running.pop(future)
                    if isinstance(result, dict):
                        yield from ((task, number, outcome) for number, outcome in result.items())
                    elif len(task.calls) > 1 or (result is None and not alone):
                        suspects += [replace(task, calls={n: call}, worker=None) for n, call in task.calls.items()]
                    else:
                        yield task, next(iter(task.calls)), result or Outcome(error=KILLED)
        finally:
            if running and self._client.status == "running":
                self._client.cancel(list(running))

    def _fill(self, next_task: Callable[[], Task | None], running: Collection[Task]) -> list[Task]:
        room, batch = TASKS_PER_THREAD * self.threads + 1 - len(running), list[Task]()
        if room > self.threads // 4:  # each submission has a cost of its own
            placed = Counter(task.worker for task in running if task.may_move)
            while len(batch) < room and (task := next_task()):
                most = int(PLACED_PER_THREAD * self.threads_of.get(task.worker or "", 0))
                batch.append(replace(task, worker=None) if task.may_move and placed[task.worker] >= most else task)
                placed[batch[-1].worker] += task.may_move
        return batch

    def _take_back_stranded(self, running: dict[Future, Task]) -> list[Task]:
        """The tasks that wait for a worker which is gone, now free to run on any.

        Dask moves such a task only to a worker that is there at that moment, and never to one that joins later.
        """
        orphans = [future for future, task in running.items() if task.worker and task.worker not in self.threads_of]
        if not orphans:
            return []
        assigned = set(chain(*patiently(self._client, self._client.processing).values()))
        stranded = [future for future in orphans if future.key not in assigned and not future.done()]
        if stranded:
            self._client.cancel(stranded)
        return [replace(running.pop(future), worker=None) for future in stranded]

    def _submit(self, batch: list[Task]) -> list[Future]:
        lazy = []
        for task in batch:
            self._submitted += 1
            key = task_key(task.kind, self._job, self._submitted, task.calls)
            call = delayed(partial(_call, task.calls, task.receipt), name=str(task.kind), traverse=False)
            place = {"workers": [task.worker], "allow_other_workers": True} if task.worker else {}
            with annotate(priority=-self._submitted, **place):  # Dask's own order is arbitrary
                lazy.append(call(dask_key_name=key))
        return self._client.compute(lazy, optimize_graph=False, traverse=False, fifo_timeout="0s") if lazy else []

    def _collect(
        self, finished: "queue.SimpleQueue[Future]", running: dict[Future, Task]
    ) -> dict[Future, Outcomes | Outcome | None]:
        """For each task that has ended: its outcomes, or why it has none."""
        try:
            done = [finished.get(timeout=POLL_SECONDS)]
        except queue.Empty:
            return {}
        done = [future for future in done + [finished.get() for _ in range(finished.qsize())] if future in running]
        self._check(done)
        results: dict[Future, Outcomes | Outcome | None] = {f: _failure(f) for f in done if f.status == "error"}
        held = [future for future in done if future not in results and running[future].receipt]
        results |= self._fetch([future for future in done if future not in results and future not in held], finished)
        for future in results:
            future.release()
        for future, receipts in zip(held, scheduler_plugin.receipts(self._client, [f.key for f in held]), strict=True):
            results[future] = {number: replace(receipt, held=future) for number, receipt in receipts.items()}
        return results

    def _fetch(self, wanted: list[Future], finished: "queue.SimpleQueue[Future]") -> dict[Future, Outcomes]:
        """Those that cannot be had now are put back, and later fetched singly: one frozen worker holds up no other."""
        fresh = [future for future in wanted if future.key not in self._held_up]
        groups = deque([fresh] if fresh else [])
        groups += [[future] for future in wanted if future.key in self._held_up]
        results: dict[Future, Outcomes] = {}
        while groups:
            group = groups.popleft()
            try:
                results.update(zip(group, compat.gather_within(self._client, group, FETCH_SECONDS), strict=True))
            except (OSError, KilledWorker):  # the scheduler or a worker is stalled, or Dask makes a lost result again
                self._held_up.update(future.key for future in group)
                for future in chain(*groups, group):
                    future.add_done_callback(finished.put)
                break
        return results

    def _withdraw(self, running: dict[Future, Task], in_hand: set[int]) -> None:
        """Cancels every task that cannot lead to an output any more."""
        idle = [future for future, task in running.items() if task.receipt or in_hand.isdisjoint(task.calls)]
        for future in idle:
            del running[future]
        if idle:
            self._client.cancel(idle)

    def _check(self, done: list[Future]) -> None:
        if self._client.status != "running" or any(future.cancelled() for future in done):
            raise ClusterLostError(CLUSTER_GONE)
        now = time.monotonic()
        if now - self._counted_threads > 1:
            self.threads_of, self._counted_threads = patiently(self._client, self._client.nthreads), now
            self.threads = sum(self.threads_of.values())
        if self.threads:
            self._had_workers = now
        elif isinstance(self._client, OwningClient) and now - self._had_workers > RESTART_SECONDS:
            raise ClusterLostError("the workers died, and did not start again. See `lidar-dask doctor`.")


def _call(calls: dict[int, Callable[[], Outcome]], receipt: Receipt | None) -> Outcomes:
    try:
        outcomes = {number: call() for number, call in calls.items()}
        if receipt:
            compat.leave_receipt(get_worker(), {number: receipt(outcome) for number, outcome in outcomes.items()})
        return outcomes
    except Exception as error:  # noqa: BLE001  (raised below, where it is not the fault's context and need not pickle)
        fault = TaskFault(_outcome_of(error))
    raise fault


def _failure(future: Future) -> Outcome | None:
    """None if its worker died."""
    error = future.exception()
    if isinstance(error, KilledWorker):
        return None
    return error.outcome if isinstance(error, TaskFault) else _outcome_of(error.with_traceback(future.traceback()))


def _outcome_of(error: BaseException) -> Outcome:
    """An exception that leaves a task is our bug or a broken installation, unless the cluster is gone."""
    if isinstance(error, ClusterLostError):
        return Outcome(error=str(error), stops_job=True)
    whole = "".join(traceback.format_exception(error))
    if isinstance(error, ImportError):
        cause = f"A worker lacks a package ({error}). Install lidar-dask on every worker."
        return Outcome(error=cause, traceback=whole, stops_job=True)
    where = traceback.extract_tb(error.__traceback__)[-1:]
    place = f" at {where[0].filename.rpartition('/')[2]}:{where[0].lineno}" if where else ""
    cause = str(error).partition("\n")[0]
    return Outcome(
        error=f"Unexpected {type(error).__name__}{place}: {cause}. "
        f"This is a bug; please report it, with its traceback from {log.FILE_NAME}.",
        traceback=whole,
    )
