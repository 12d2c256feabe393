"""Jobs share a cluster, except while one runs its suspects: a worker's death must then have only one possible cause."""

import time

SILENT_SECONDS = 60  # after which a job, perhaps on a suspended laptop, no longer holds up the others


class Isolation:
    def __init__(self) -> None:
        self._heard: dict[str, float] = {}
        self._queue: list[str] = []  # the jobs that want the cluster to themselves
        self._running: set[str] = set()  # those that have tasks, or may start some

    def ask(self, job: str, alone: bool, busy: bool) -> bool:
        """Whether the job may start tasks, until it asks again. `busy` says that it has some now."""
        now = self._heard[job] = time.monotonic()
        for silent in [other for other, heard in self._heard.items() if now - heard > SILENT_SECONDS]:
            self.leave(silent)
        if alone and job not in self._queue:
            self._queue.append(job)
        elif not alone and job in self._queue:
            self._queue.remove(job)
        may = not self._queue or (self._queue[0] == job and self._running <= {job})
        if may or busy:
            self._running.add(job)
        else:
            self._running.discard(job)
        return may

    def leave(self, job: str) -> None:
        self._heard.pop(job, None)
        self._running.discard(job)
        self._queue = [other for other in self._queue if other != job]
