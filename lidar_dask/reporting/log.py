"""A folder's log: the events of every job that has run there, as lines of JSON. docs/unattended.md describes it."""

import json
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import fields
from datetime import UTC, datetime
from functools import cache
from types import UnionType
from typing import Any, get_origin

from ..errors import RequestError, TileError
from ..storage import store_for
from ..storage.store import InputFile
from .events import EVENTS, Event, JobStarted, TileFailed, TileReady
from .records import Status
from .summary import Summary

FORMAT_VERSION = 1
FILE_NAME = "_log.jsonl"  # readers of a folder of Parquet files pass over names that begin with an underscore
IDLE_SHARE = 10  # times as long as the last write took, which in a bucket grows with the log
LONGEST_PAUSE = 60
READ_BYTES = 1 << 20


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


class LogWriter:
    """Follows a job's growing list of events from a thread, so that a slow or full disk never holds up the job."""

    def __init__(self, folder: str, job: str, events: list[Event]) -> None:
        self._path, self._job, self._events = os.path.join(folder, FILE_NAME), job, events
        self._lines = bytearray()  # that the disk has yet to take
        self._encoded = 0
        self._error: OSError | None = None
        self._closing = threading.Event()
        self._write()
        self._thread = threading.Thread(target=self._follow, name=f"lidar-dask-log-{job}", daemon=True)
        self._thread.start()

    def close(self) -> OSError | None:
        """Writes the rest. Returns what keeps the log from being whole, if anything does."""
        self._closing.set()
        self._thread.join()
        self._write()
        return self._error

    def _follow(self) -> None:
        least = pause = store_for(self._path).append_seconds
        while not self._closing.wait(pause):
            start = time.monotonic()
            self._write()
            pause = max(least, min(IDLE_SHARE * (time.monotonic() - start), LONGEST_PAUSE))

    def _write(self) -> None:
        new = self._events[self._encoded :]
        self._encoded += len(new)
        self._lines += b"".join(_line_of(event, self._job) for event in new)
        if not self._lines:
            return
        try:
            store_for(self._path).append_lines(self._path, bytes(self._lines))
        except OSError as error:
            self._error = error
        else:
            self._lines, self._error = bytearray(), None


def _line_of(event: Event, job: str) -> bytes:
    entry = {"version": FORMAT_VERSION, "time": timestamp(event.time), "job": job, "event": event.name}
    return json.dumps(entry | {key: value for key, value in vars(event).items() if key != "time"}).encode() + b"\n"


def read_latest_job(folder: str) -> Summary | None:
    """Reads from the end back to that job's start, so earlier jobs cost nothing. None if the log has no job."""
    path = os.path.join(folder, FILE_NAME)
    if store_for(path).stat(path) is None:
        return None
    later: list[tuple[str, Event]] = []
    try:
        with store_for(path).open(path) as file:
            for job, event in filter(None, (_parse(line, path) for line in _lines_backwards(file))):
                if isinstance(event, JobStarted):
                    return Summary.of_events(job, event, (own for owner, own in reversed(later) if owner == job))
                later.append((job, event))
    except (TileError, OSError) as error:
        raise RequestError(f"{path} cannot be read. {error}") from None
    return None


def _lines_backwards(file: InputFile) -> Iterator[bytes]:
    first = b""  # the end of a line that begins in an earlier block
    for start in reversed(range(0, file.size, READ_BYTES)):
        first, *lines = (file.read(start, min(READ_BYTES, file.size - start)) + first).split(b"\n")
        yield from reversed(lines)
    yield first


def _parse(line: bytes, path: str) -> tuple[str, Event] | None:
    """A line's job and event. None for one that a crash has torn, or an event that a later release has added."""
    try:
        entry = json.loads(line)
        if entry["version"] == FORMAT_VERSION:
            return str(entry["job"]), _event_of(entry)
    except (ValueError, KeyError, TypeError):
        return None
    raise RequestError(f"{path} has format version {entry['version']}. Upgrade lidar-dask to read it.")


def _event_of(entry: dict[str, Any]) -> Event:
    """Raises ValueError, KeyError or TypeError if the entry is not one."""
    kind, types = EVENTS[entry["event"]], _field_types(entry["event"])
    values = {key: entry[key] for key in types if key in entry}
    values["time"] = datetime.fromisoformat(entry["time"]).timestamp()
    event = kind(**values)
    if not (
        all(isinstance(value, types[key]) for key, value in values.items())
        and (not isinstance(event, TileFailed) or event.was in (None, *Status))
        and (not isinstance(event, TileReady) or all(isinstance(name, str) for name in event.missing_neighbors))
    ):
        raise TypeError(entry)
    return event


@cache
def _field_types(event: str) -> dict[str, Any]:
    """In a form that `isinstance` takes."""

    def plain(annotation: Any) -> Any:
        if annotation is float:
            return int | float
        return annotation if isinstance(annotation, UnionType) else get_origin(annotation) or annotation

    return {own.name: plain(own.type) for own in fields(EVENTS[event])}
