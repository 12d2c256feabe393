"""Feeds tasks to the cluster a few at a time, so that the scheduler never holds the whole job."""

import pickle
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Protocol

from distributed import Client, Future, KilledWorker, get_worker

from ..cluster import compat, scheduler_plugin
from ..cluster.launch import OwningClient
from ..cluster.monitor import task_key
from ..cluster.scheduler_plugin import CLUSTER_GONE, patiently
from ..errors import ClusterLostError
from ..reporting import log
from .outcome import Outcome

ROUND_SECONDS = 0.01  # the tasks that end within it share their calls to the scheduler
IDLE_ROUNDS = 25  # after which the job is heard again, though no task has ended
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


@dataclass(frozen=True)
class Task:
    kind: str
    calls: dict[int, Callable[[], Outcome]]  # by tile number
    # If given, each outcome stays on its worker. This much of it comes back, with a future that holds the whole.
    receipt: Receipt | None = None
    worker: str | None = None  # where it would be quickest
    may_move: bool = False  # whether it goes to any worker if that one has many tasks waiting


class Submitter:
    def __init__(self, client: Client, job: str, supervisor: Supervisor) -> None:
        self._client, self._job, self._supervisor = client, job, supervisor
        self._submitted = self.threads = 0
        self.threads_of: dict[str, int] = {}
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
                running.update(zip(self._submit(batch), batch, strict=True))
                if not running and not waits:
                    return
                for future, result in self._collect(running).items():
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
        calls: dict[compat.Key, Callable[[], Outcomes]] = {}
        priorities, workers = {}, {}
        for task in batch:
            self._submitted += 1
            key = task_key(task.kind, self._job, self._submitted, task.calls)
            calls[key] = partial(
                _call, compat.dumps((task.calls, task.receipt))
            )  # as bytes, the scheduler only passes it on
            priorities[key] = -self._submitted  # Dask's own order is arbitrary
            workers[key] = [task.worker] if task.worker else []
        return compat.submit(self._client, calls, priorities, workers) if calls else []

    def _collect(self, running: dict[Future, Task]) -> dict[Future, Outcomes | Outcome | None]:
        """For each task that has ended: its outcomes, or why it has none.

        The scheduler got them with the news of the task's end. No worker is asked, so a frozen one holds up nothing.
        """
        done = _wait_for_any(running)
        self._check(done)
        results: dict[Future, Outcomes | Outcome | None] = {f: _failure(f) for f in done if f.status == "error"}
        ended = [future for future in done if future not in results]
        for future, outcomes in zip(
            ended, scheduler_plugin.receipts(self._client, [f.key for f in ended]), strict=True
        ):
            results[future] = outcomes
            if running[future].receipt:
                for outcome in outcomes.values():
                    outcome.held = Future(future.key, self._client)  # the result stays until each of them is released
        for future in done:
            future.release()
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


def _wait_for_any(futures: Collection[Future]) -> list[Future]:
    """Those that are done, or none after a while. To look at them all costs less than a callback for each."""
    for _ in range(IDLE_ROUNDS):
        time.sleep(ROUND_SECONDS)
        if done := [future for future in futures if future.done()]:
            return done
    return []


def _call(pickled: bytes) -> Outcomes:
    """Runs a task on its worker. Returns what is to stay there."""
    calls, receipt = pickle.loads(pickled)
    held, sent = Outcomes(), Outcomes()
    for number, call in calls.items():
        try:
            outcome = call()
        except Exception as error:  # noqa: BLE001  (it fails its tile, with the traceback, and no other of the task's)
            sent[number] = _outcome_of(error)
        else:
            sent[number] = receipt(outcome) if receipt else outcome
            held |= {number: outcome} if receipt else {}
    compat.leave_receipt(get_worker(), sent)
    return held


def _failure(future: Future) -> Outcome | None:
    """None if its worker died."""
    error = future.exception()
    return None if isinstance(error, KilledWorker) else _outcome_of(error.with_traceback(future.traceback()))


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
