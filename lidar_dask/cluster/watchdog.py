"""Reports workers that fall silent, and replaces those that are frozen.

Silence alone proves nothing: a tile that holds the GIL stops a healthy worker's heartbeats. So the worker's
nanny is asked for the state of the process. Silence is counted in rounds of checking and not by the clock, so that
a stall of the scheduler itself is not blamed on the workers.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from distributed import Scheduler

from ..reporting.events import WorkerBack, WorkerEvent, WorkerFrozen, WorkerSilent
from . import compat
from .compat import ProcessState, WorkerState

ROUND_SECONDS = 1.0
SILENT_ROUNDS = 15  # a worker that is silent for this long is reported
STOPPED_ROUNDS = 30  # a worker that is silent for this long is replaced, if its process is stopped
UNREACHABLE_ROUNDS = 120  # a worker is dropped if its nanny is also silent for this long
ANSWER_SECONDS = 5
BUSY_SHARE = 0.1  # a process that uses more than this share of a core counts as computing


@dataclass
class Watched:
    heartbeat: float
    rounds: int = 0  # without a heartbeat
    named: bool = False
    given_up: bool = False
    process: ProcessState | None = None  # the nanny's last answer
    answered: int = 0  # the round of that answer
    examination: asyncio.Task[None] | None = None


class Watchdog:
    def __init__(self, scheduler: Scheduler, tell: Callable[[WorkerEvent], None]) -> None:
        self._scheduler, self._tell = scheduler, tell
        self._watched: dict[str, Watched] = {}

    def look(self) -> None:
        """Checks every worker once. It runs on the scheduler's event loop."""
        before, self._watched = self._watched, {}
        for worker in compat.worker_states(self._scheduler):
            watched = before.get(worker.address)
            if watched is None or (watched.heartbeat != worker.heartbeat and not watched.given_up):
                if watched is not None and watched.named:
                    self._tell(WorkerBack(worker=worker.address))
                watched = Watched(worker.heartbeat)
            self._watched[worker.address] = watched
            watched.rounds += 1
            if watched.rounds > SILENT_ROUNDS and (watched.examination is None or watched.examination.done()):
                watched.examination = asyncio.create_task(self._examine(worker, watched))

    async def _examine(self, worker: WorkerState, watched: Watched) -> None:
        scheduler, address = self._scheduler, worker.address
        process = await compat.ask_nanny(scheduler, worker.nanny, ANSWER_SECONDS) if worker.nanny else None
        if self._watched.get(address) is not watched or watched.given_up:  # it answered or left meanwhile
            return
        if not watched.named:
            watched.named = True
            self._tell(WorkerSilent(worker=address, finding=_finding(worker, process)))
        rounds = watched.rounds - watched.answered
        if process is None:
            if worker.nanny and rounds > UNREACHABLE_ROUNDS:
                self._give_up(address, watched, "its machine does not answer, so its tiles run elsewhere.")
                await compat.drop_worker(scheduler, address)
            return
        last, watched.process, watched.answered = watched.process, process, watched.rounds
        if last is None:
            return
        if last.stopped and process.stopped and watched.rounds > STOPPED_ROUNDS:
            self._give_up(address, watched, f"its process {process.id} stays stopped, so it is replaced.")
            await compat.replace_worker(scheduler, address)
        elif process.cpu_seconds - last.cpu_seconds > BUSY_SHARE * rounds * ROUND_SECONDS:
            compat.vouch_for_worker(scheduler, address)

    def _give_up(self, address: str, watched: Watched, finding: str) -> None:
        watched.given_up = True
        self._tell(WorkerFrozen(worker=address, finding=finding))


def _finding(worker: WorkerState, process: ProcessState | None) -> str:
    if process is None:
        return "its machine does not answer either." if worker.nanny else "it has no nanny that could say why."
    if process.stopped:
        return f"its process {process.id} is stopped, as by SIGSTOP. If it stays frozen, it will be replaced."
    return f"its process {process.id} runs, perhaps on a slow tile, and is left to go on."
