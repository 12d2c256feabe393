"""What a job's events add up to. The driver keeps one summary as they happen, and `status` makes one from the log."""

import time
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, Self

from . import events
from .events import Event, Step
from .progress import Phase, Progress
from .records import Status, TileRecord
from .report import Report


class Stretch(NamedTuple):
    """The time for which a job has had the workers to itself. Only its pace then says how long the rest will take."""

    start: float = 0.0
    worked_before: float = 0.0  # seconds
    points_before: int = 0  # of the tiles that were done, or begun, before its start


class Summary:
    """One thread adds events. Any may ask for the progress."""

    def __init__(self, job: str, start: events.JobStarted) -> None:
        self.job, self.start = job, start
        self.failures: dict[int, events.TileFailed] = {}  # these two by tile number
        self.seams: dict[int, events.TileReady] = {}
        self.in_hand: dict[tuple[int, str], events.TileBegun] = {}  # by tile number and step
        self.troubled_workers: dict[str, events.WorkerEvent] = {}  # the latest on each that is silent or gone
        self.stop_reason: str | None = None
        self.end: events.JobEnded | None = None
        self.last_progress = self.last_event = start.time
        self.located = self.to_locate = 0
        self.waiting_since: float | None = None
        self.sharing = False
        self.finishing: str | None = None  # what a long last step is doing
        self._finishing_since: float | None = None
        self._running_since: float | None = None
        self._waited = 0.0  # since then
        self._alone = Stretch()
        self._counts = Counter({Status.PENDING: start.tiles})
        self._points = Counter({Status.PENDING: start.points})

    @classmethod
    def of_events(cls, job: str, start: events.JobStarted, later: Iterable[Event]) -> Self:
        summary = cls(job, start)
        for event in later:
            summary.add(event)
        return summary

    @classmethod
    def of_report(cls, report: Report) -> Self:
        """A job of which only the report is left."""
        data, records = report.to_dict(), list(map(TileRecord.of_entry, report.tiles))
        started = datetime.fromisoformat(data["started"]).timestamp()
        swept, own = started + data["seconds"], [record for record in records if not record.context]
        ended, failed = swept + data.get("last_step_seconds", 0), data.get("last_step_failed", False)
        start = events.JobStarted(
            time=started,
            software=data["software"],
            host="",
            process=0,
            tiles=len(own),
            points=sum(record.points for record in own),
            settings=data["settings"],
            command=data.get("command"),
            model=data.get("model"),
        )
        later = [
            events.JobRunning(time=started, kept=0, kept_points=0),
            *(
                settling(number, record, Status.PENDING, swept)
                for number, record in enumerate(records)
                if record.status != Status.PENDING
            ),
            *([events.JobFinishing(time=swept, doing="")] if ended > swept else []),
            events.JobEnded(time=ended, stopped=data["stopped"], traceback=data.get("traceback"), failed=failed),
        ]
        return cls.of_events(data["job"], start, later)

    @property
    def has_pending_tiles(self) -> bool:
        return self._counts[Status.PENDING] > 0

    @property
    def last_step_seconds(self) -> float:
        """Of a job that has ended. A step that announces nothing is quick, and counts as 0."""
        return self.last_event - self._finishing_since if self._finishing_since else 0.0

    def add(self, event: Event) -> None:
        self.last_event = max(self.last_event, event.time)
        match event:
            case events.JobLocating():
                self.located, self.to_locate = event.located, event.to_locate
                self._advance(event.time)
            case events.JobRunning():
                self._move(Status.PENDING, Status.KEPT, event.kept_points, tiles=event.kept)
                self._advance(event.time)
                if self._running_since is None:
                    self._running_since, self._waited = event.time, 0.0
            case events.JobWaiting():
                self.waiting_since = event.time
            case events.JobSharing():
                self.sharing = event.sharing
                self._alone = Stretch(event.time, self._seconds_worked(event.time), self._points[Status.DONE])
            case events.JobFinishing():
                self._finishing_since = self._finishing_since or self.last_progress  # the step began before it spoke
                self._end_wait(self._finishing_since)
                self._advance(event.time)
                self.finishing, self.sharing = event.doing, False
            case events.JobStopping():
                self.stop_reason = event.reason
            case events.JobEnded():
                self._end_wait(event.time)
                self.in_hand, self.stop_reason, self.end = {}, event.stopped, event
            case events.TileBegun():
                self.in_hand[event.number, event.step] = event
                self._end_wait(event.time)
            case events.StepEnded():
                self.in_hand.pop((event.number, event.step), None)
                self._advance(event.time)
            case events.TileReady():
                self._add_ready(event)
            case events.TileReopened():
                self._move(Status.KEPT if event.was_kept else Status.DONE, Status.PENDING, event.points)
                self.seams.pop(event.number, None)
            case events.TileFailed():
                self._add_failure(event)
            case events.WorkerBack():
                self.troubled_workers.pop(event.replaces or event.worker, None)
            case events.WorkerSilent() | events.WorkerFrozen():
                self.troubled_workers[event.worker] = event
            case events.WorkerLost():
                self.troubled_workers[event.worker] = event
                self.in_hand = {key: begun for key, begun in self.in_hand.items() if begun.worker != event.worker}

    def _add_ready(self, event: events.TileReady) -> None:
        if isinstance(event, events.TileDone):
            self._end_wait(event.time - event.seconds)  # a quick tile can be done before it is heard to begin
            if event.time - event.seconds < self._alone.start:
                self._alone = self._alone._replace(points_before=self._alone.points_before + event.points)
        self._move(Status.PENDING, Status.DONE if isinstance(event, events.TileDone) else Status.KEPT, event.points)
        if event.missing_neighbors:
            self.seams[event.number] = event
        self.in_hand.pop((event.number, Step.ENRICH), None)
        self._advance(event.time)

    def _add_failure(self, event: events.TileFailed) -> None:
        self._move(None if event.was is None else Status(event.was), Status.FAILED, event.points)
        self.failures[event.number] = event
        self.seams.pop(event.number, None)
        self.in_hand.pop((event.number, Step.ENRICH), None)
        self._advance(event.time)

    def _move(self, old: Status | None, new: Status, points: int, tiles: int = 1) -> None:
        self._counts[new] += tiles
        if old is not None:
            self._counts[old] -= tiles
            self._points[old] -= points
            self._points[new] += points

    def _advance(self, when: float) -> None:
        self._end_wait(when)
        self.last_progress = max(self.last_progress, when)

    def _end_wait(self, when: float) -> None:
        if self.waiting_since is not None:
            self._waited += max(0.0, when - self.waiting_since)
            self.waiting_since = None

    def _phase(self) -> Phase:
        if self.end is None:
            return Phase.LOCATING if self._running_since is None else Phase.RUNNING
        if self.end.stopped:
            return Phase.FAILED if self.end.failed else Phase.STOPPED
        return Phase.FAILED if self.failures else Phase.DONE

    def _seconds_worked(self, now: float) -> float:
        """On tiles: waiting and a long last step do not count."""
        until = self._finishing_since or self.waiting_since or now
        return max(0.0, until - self._running_since - self._waited) if self._running_since else 0.0

    def _seconds_left(self, worked: float) -> float | None:
        """None while it depends on other jobs or on the last step, of which nothing is known."""
        alone = self._alone
        points, seconds = self._points[Status.DONE] - alone.points_before, worked - alone.worked_before
        if self.sharing or self.finishing or points <= 0 or seconds <= 0:
            return None
        return self._points[Status.PENDING] * seconds / points

    def progress(self, fate: Phase | None = None) -> Progress:
        """`fate` is the state of a job that has fallen silent before its end."""
        over = self.end is not None or fate is not None
        now = self.last_event if over else max(self.last_event, time.time())
        done, left = self._points[Status.DONE], self._points[Status.PENDING]
        worked = self._seconds_worked(now)
        rate = done / worked if done and worked > 0 else None
        return Progress(
            id=self.job,
            state=fate or self._phase(),
            tiles=sum(self._counts[status] for status in Status),
            done=self._counts[Status.DONE],
            kept=self._counts[Status.KEPT],
            failed=self._counts[Status.FAILED],
            seams=len(self.seams),
            located=self.located,
            to_locate=self.to_locate,
            points_done=done,
            points_left=left,
            points_per_second=rate,
            seconds=now - self.start.time,
            seconds_left=0.0 if over else self._seconds_left(worked),
            waiting=self.waiting_since is not None and not over,
            stopped=self.end.stopped if self.end else None if fate else self.stop_reason,
            sharing=self.sharing and not over,
            finishing=None if over else self.finishing,
            command=self.start.command,
            activity=self.start.activity,
            model=self.start.model,
            temporary_folder=self.start.temporary_folder,
        )


def settling(number: int, record: TileRecord, was: Status, when: float, traceback: str | None = None) -> Event:
    """The event of a tile's getting its present status."""
    if record.status == Status.FAILED:
        return events.TileFailed(
            time=when,
            number=number,
            tile=record.name,
            points=record.points,
            was=None if record.context else was.value,
            error=record.error or "",
            traceback=traceback,
        )
    if record.status == Status.KEPT:
        return events.TileKept(
            time=when, number=number, tile=record.name, points=record.points, missing_neighbors=record.missing_neighbors
        )
    return events.TileDone(
        time=when,
        number=number,
        tile=record.name,
        points=record.points,
        missing_neighbors=record.missing_neighbors,
        worker=record.worker,
        seconds=round(sum(record.seconds.values()), 3),
    )
