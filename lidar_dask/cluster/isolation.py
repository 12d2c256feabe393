"""Gives one job the whole cluster while it reruns the tasks of a dead worker, so that a second death has one cause."""

import time

SILENT_SECONDS = 60  # a job that is silent for this long, as on a suspended laptop, stops blocking the others


class Isolation:
    def __init__(self) -> None:
        self._heard: dict[str, float] = {}
        self._queue: list[str] = []  # the jobs that want the cluster to themselves
        self._running: set[str] = set()  # those that have tasks, or may submit some

    def ask(self, job: str, alone: bool, busy: bool) -> bool:
        """Whether the job may submit tasks, until it asks again.

        `alone` says that it wants the cluster to itself, and `busy` that it has tasks running now.
        """
        now = self._heard[job] = time.monotonic()
        for silent in [other for other, heard in self._heard.items() if now - heard > SILENT_SECONDS]:
            self.leave(silent)
        if alone and job not in self._queue:
            self._queue.append(job)
        elif not alone and job in self._queue:
            self._queue.remove(job)
        may_submit = not self._queue or (self._queue[0] == job and self._running <= {job})
        if may_submit or busy:
            self._running.add(job)
        else:
            self._running.discard(job)
        return may_submit

    def leave(self, job: str) -> None:
        self._heard.pop(job, None)
        self._running.discard(job)
        self._queue = [other for other in self._queue if other != job]
