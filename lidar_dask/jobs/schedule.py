"""A job's tasks, in the order in which they may run.

A tile's strips are cut when the sweep nears it. They stay on the worker that cut them, and are released once the
last neighbour is done. Dask sees no dependencies, so it gives each task to the next free thread.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from distributed import Client, Future

from ..planning.layout import Layout
from ..planning.plan import Plan
from ..tiles.halo import Location
from . import tasks
from .submitter import Overseer, Submitter, Task
from .tasks import HeldStrips, Outcome

# Locating is so quick that on a large cluster a task for each tile would swamp the scheduler.
THREADS_PER_LOCATED, MOST_LOCATED = 8, 8


class Schedule:
    def __init__(self, client: Client, plan: Plan, overseer: Overseer, work: Any = tasks) -> None:
        """`work` has the three tasks."""
        self._window, self._plan, self._work = Submitter(client, plan.id, overseer), plan, work
        self.most_loans = 0

    def locate(self, known: dict[int, Location | None]) -> Iterator[tuple[int, Outcome]]:
        plan, pending = self._plan, deque(known)

        def take() -> Task | None:
            threads = max(1, self._window.threads)
            size = min(MOST_LOCATED, threads // THREADS_PER_LOCATED, len(pending) // (3 * threads))  # few at the end
            numbers = [pending.popleft() for _ in range(min(max(1, size), len(pending)))]
            calls = {n: partial(self._work.locate, plan.settings, plan.tiles[n].path, known[n]) for n in numbers}
            return Task("locate", dict(calls)) if calls else None

        for _, number, outcome in self._window.run(take):
            yield number, outcome

    def enrich(self, layout: Layout, places: dict[int, Any]) -> Iterator[tuple[int, Outcome]]:
        plan = self._plan
        borrowers: dict[int, list[int]] = defaultdict(list)
        for number, lenders in layout.lenders.items():
            for lender in lenders:
                borrowers[lender].append(number)
        uncut = deque(borrowers)
        lacking = {number: len(lenders) for number, lenders in layout.lenders.items()}
        ready = deque(number for number, count in lacking.items() if not count)
        owed = {lender: len(numbers) for lender, numbers in borrowers.items()}
        held: dict[int, Future] = {}
        failed: dict[int, Outcome] = {}

        def loan(lender: int) -> HeldStrips | Outcome:
            return failed.get(lender) or HeldStrips(held[lender].key, plan.tiles[lender].path, places[lender].digest)

        def take() -> Task | None:
            if ready:
                number = ready.popleft()
                loans = {lender: loan(lender) for lender in layout.lenders[number]}
                work = partial(self._work.enrich, plan.settings, plan.id, number, layout.orders[number], loans)
                return Task("enrich", {number: work})
            if uncut:
                lender = uncut.popleft()
                wants = {number: places[number].footprint for number in borrowers[lender]}
                work = partial(self._work.lend, plan.settings, plan.tiles[lender].path, places[lender], wants)
                return Task("lend", {lender: work}, stays=True)
            return None

        try:
            for kind, number, outcome in self._window.run(take):
                if kind == "enrich":
                    for lender in layout.lenders[number]:
                        owed[lender] -= 1
                        if not owed[lender] and lender in held:
                            held.pop(lender).release()
                    yield number, outcome
                    continue
                if outcome.error:
                    failed[number] = outcome
                else:
                    held[number] = outcome.value
                    self.most_loans = max(self.most_loans, len(held))
                for borrower in borrowers[number]:
                    lacking[borrower] -= 1
                    if not lacking[borrower]:
                        ready.append(borrower)
        finally:
            for future in held.values():
                future.release()
