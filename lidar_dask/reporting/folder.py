"""How the latest job in an output folder stands, from that folder alone."""

import os
import time
from dataclasses import dataclass
from typing import Any, Self

from .. import text
from ..errors import RequestError
from ..storage import store_for
from ..storage.store import Life
from . import log, report
from .progress import Phase, Progress
from .report import MOST_SHOWN, Report
from .summary import Summary

FATES = {Life.ALIVE: None, Life.GONE: Phase.KILLED, Life.SILENT: Phase.UNRESPONSIVE}
EXPLANATIONS = {
    Phase.KILLED: "It is gone, and left no word of its end: it was killed, or could write no more to this folder. "
    "To resume, run the same command again.",
    Phase.UNRESPONSIVE: "It shows no sign of life: it was killed or is suspended, or its host is down. "
    "Once it is surely gone, run the same command again to resume.",
}


@dataclass(frozen=True)
class FolderStatus:
    folder: str
    summary: Summary
    progress: Progress
    time: float  # of the look
    other_job: str | None  # one that is alive in the folder too, as when it can write no log

    @classmethod
    def read(cls, folder: str) -> Self:
        """Takes a few seconds if it has to wait for a sign of life."""
        summary, lives = _latest_job(folder), dict[str, Life]()
        while summary is not None and summary.end is None and summary.job not in lives:
            lives[summary.job] = _life_of(summary.job, folder)
            summary = _latest_job(folder)  # again, since that job may have ended meanwhile, and another begun
        others = [job for job in store_for(folder).claimants(folder) if summary is None or job != summary.job]
        other = others[0] if others and _life_of(others[0], folder) == Life.ALIVE else None
        if summary is None:
            raise RequestError(
                f"Job {other} is running in {folder}, but has no {log.FILE_NAME} yet. Try again in a moment."
                if other
                else f"{folder} has no {log.FILE_NAME} or {report.FILE_NAME} of a job. Give a job's output folder."
            )
        fate = None if summary.end else FATES[lives[summary.job]]
        return cls(folder, summary, summary.progress(fate), time.time(), other)

    def _age(self, when: float) -> float:
        return max(0.0, self.time - when)  # another host's clock may be ahead

    def to_dict(self) -> dict[str, Any]:
        """A job in `status DIR --json`."""
        summary = self.summary
        return self.progress.to_dict() | {
            "folder": self.folder,
            "started": log.timestamp(summary.start.time),
            "seconds_since_progress": self._age(summary.last_progress),
            "other_job": self.other_job,
            "traceback": summary.end and summary.end.traceback,
            "failed_tiles": [
                {"tile": own.tile, "error": own.error, "traceback": own.traceback} for own in summary.failures.values()
            ],
            "seam_tiles": [
                {"tile": own.tile, "missing_neighbors": own.missing_neighbors} for own in summary.seams.values()
            ],
            "in_hand": [
                {"tile": own.tile, "step": own.step, "worker": own.worker, "seconds": self._age(own.time)}
                for own in summary.in_hand.values()
            ],
            "troubled_workers": [
                {"worker": own.worker, "event": own.name, "seconds": self._age(own.time)}
                for own in summary.troubled_workers.values()
            ],
        }

    def __str__(self) -> str:
        summary, progress = self.summary, self.progress

        def ago(when: float) -> str:
            return f"{text.duration(self._age(when))} ago"

        start, end = summary.start, summary.end
        where = f", in process {start.process} on {start.host}" if start.host else ""
        last = f"Ended {ago(end.time)}." if end else f"Last progress {ago(summary.last_progress)}."
        lines = [*progress.lines(self.folder), f"Started {ago(start.time)}{where}. {last}"]
        lines += [EXPLANATIONS[progress.state]] if progress.state in EXPLANATIONS else []
        lines += [f"Another job, {self.other_job}, is running in this folder."] if self.other_job else []
        lines += _listed("Failed", [f"{own.tile}: {own.error}" for own in summary.failures.values()])
        lines += _listed(
            "With a seam",
            [f"{own.tile}: lacks a halo from {text.some(own.missing_neighbors)}" for own in summary.seams.values()],
        )
        oldest_first = sorted(summary.in_hand.values(), key=lambda begun: begun.time)
        lines += _listed(
            "In hand" if progress.active else "In hand when last heard of",
            [f"{own.tile}: {own.step} on {own.worker}, begun {ago(own.time)}" for own in oldest_first],
        )
        lines += _listed("Workers in trouble", [f"{ago(own.time)}: {own}" for own in summary.troubled_workers.values()])
        lines += end.traceback.splitlines() if end and end.traceback else []
        return "\n".join(map(text.printable, lines))


def _life_of(job: str, folder: str) -> Life:
    store = store_for(folder)
    return store.probe_claim(folder, job) if job in store.claimants(folder) else Life.GONE


def _listed(title: str, items: list[str]) -> list[str]:
    more = [f"... and {len(items) - MOST_SHOWN:,} more, which --json lists"] if len(items) > MOST_SHOWN else []
    return [f"{title} ({len(items):,}):", *(f"  {item}" for item in items[:MOST_SHOWN] + more)] if items else []


def _latest_job(folder: str) -> Summary | None:
    """From the log, unless the report knows better: its job kept no log, or could not finish it."""
    logged, path = log.read_latest_job(folder), os.path.join(folder, report.FILE_NAME)
    if store_for(path).stat(path) is None:
        return logged
    try:
        reported = _reported_job(path)
    except RequestError:
        if logged is None:
            raise
        return logged
    if logged is None:
        return reported
    if reported.job == logged.job:
        return logged if logged.end else reported
    return reported if reported.start.time > logged.start.time else logged


def _reported_job(path: str) -> Summary:
    found = Report.load(path)
    try:
        return Summary.of_report(found)
    except (KeyError, TypeError, ValueError) as error:
        raise RequestError(f"{path} is damaged ({error!r}). Run the job again to get a report.") from None
